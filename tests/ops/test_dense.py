import pytest
import torch
from torch import nn
from torch.testing import assert_close

from pyg_hep.ops import dense
from pyg_hep.ops.dense import in_turn
from pyg_hep.ops.linear import Linear


def layers(width, hidden):
    norm = nn.LayerNorm(width)
    for parameter in norm.parameters():
        nn.init.normal_(parameter)
    return norm, nn.Sequential(Linear(width, hidden), nn.SiLU(), Linear(hidden, width, bias=False))


@torch.no_grad()
@pytest.mark.parametrize("rows", [0, 1, 5, 16, 35])
@pytest.mark.parametrize(("width", "hidden"), [(1, 2), (7, 1), (48, 97)])
def test_the_kernel_gives_what_torch_s_layers_do(rows, width, hidden, monkeypatch):
    norm, perceptron = layers(width, hidden)
    x = torch.randn(width, rows).T
    expected = x + perceptron(norm(x))
    monkeypatch.delattr(torch.nn.functional, "linear")
    assert_close(in_turn(x, norm, perceptron, x), expected, atol=1e-4, rtol=1e-5)


@torch.no_grad()
def test_silu_is_right_far_out_and_keeps_a_nan_in_its_row():
    x = torch.tensor([[-100, -20, -1e-8, 0, 0.5, 20, 100, 1e30, torch.nan]]).T
    found = in_turn(x, nn.SiLU())
    assert_close(found, x * x.sigmoid(), atol=1e-30, rtol=3e-6, equal_nan=True)


@torch.no_grad()
@pytest.mark.parametrize("change", ["hook", "inner hook", "epsilon", "activation", "many", "row"])
def test_what_the_kernel_cannot_do_is_left_to_torch(change):
    norm, perceptron = layers(6, 9)
    x = torch.randn(20, 6)
    added = x[0] if change == "row" else x
    if change.endswith("hook"):
        hooked = perceptron if change == "hook" else perceptron[0]
        hooked.register_forward_hook(lambda _layer, _inputs, out: 2 * out)
    elif change == "epsilon":
        norm.eps = 0.5
    elif change == "activation":
        perceptron[1] = nn.ReLU()
    elif change == "many":
        perceptron.extend([nn.SiLU()] * dense._MOST_STEPS)
    assert torch.equal(in_turn(x, norm, perceptron, added), added + perceptron(norm(x)))


@torch.no_grad()
def test_a_layer_of_another_width_is_refused():
    with pytest.raises(ValueError, match="do not match"):
        in_turn(torch.randn(3, 5), Linear(4, 2))
