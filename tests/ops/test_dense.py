import pytest
import torch
from torch import nn
from torch.testing import assert_close

from pyg_hep.ops.dense import Residual, Rows, in_turn, side_by_side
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
@pytest.mark.parametrize("rows", [0, 3, 50])
def test_a_long_program_with_every_kind_of_step(rows, monkeypatch):
    norm, perceptron = layers(10, 21)
    widen = Linear(3, 10)
    x = torch.randn(rows, 3)
    table = torch.randn(4, 20)[:, 5:15]
    index = torch.randint(4, (rows,))
    first = nn.functional.gelu(widen(x) + table[index])
    second = first + perceptron(norm(first))
    expected = second + perceptron(second)
    monkeypatch.delattr(torch.nn.functional, "linear")
    steps = Rows(table, index), nn.GELU(), Residual((norm, perceptron)), Residual((perceptron,))
    assert_close(in_turn(x, widen, *steps), expected, atol=1e-4, rtol=1e-5)


@torch.no_grad()
def test_layers_side_by_side_each_read_the_input():
    linears = [Linear(5, 6), Linear(5, 6, bias=False)]
    x = torch.randn(19, 5)
    assert_close(side_by_side(x, linears, (2, 3)), [layer(x).view(19, 2, 3) for layer in linears])
    assert side_by_side(x, linears, (2, 2)) == []


@torch.no_grad()
def test_the_kernel_sees_weights_that_were_changed_or_replaced():
    layer = Linear(4, 4)
    x = torch.randn(3, 4)
    in_turn(x, layer)
    layer.bias += 1
    layer.weight = nn.Parameter(torch.randn(4, 4).T)
    assert_close(in_turn(x, layer), layer(x))


@torch.no_grad()
def test_gelu_is_right_far_out_and_keeps_a_nan_in_its_row():
    x = torch.cat([torch.linspace(-12, 12, 999), torch.tensor([-1e30, 1e30, torch.nan])])[:, None]
    expected = x.double() * torch.special.ndtr(x.double())
    assert_close(in_turn(x, nn.GELU()).double(), expected, atol=1e-6, rtol=1e-6, equal_nan=True)


@torch.no_grad()
def test_silu_is_right_far_out_and_keeps_a_nan_in_its_row():
    x = torch.tensor([[-100, -20, -1e-8, 0, 0.5, 20, 100, 1e30, torch.nan]]).T
    found = in_turn(x, nn.SiLU())
    assert_close(found, x * x.sigmoid(), atol=1e-30, rtol=3e-6, equal_nan=True)


@torch.no_grad()
@pytest.mark.parametrize("change", ["hook", "inner hook", "epsilon", "activation", "tanh", "row"])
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
    elif change == "tanh":
        perceptron[1] = nn.GELU("tanh")
    assert torch.equal(in_turn(x, norm, perceptron, added), added + perceptron(norm(x)))


@torch.no_grad()
@pytest.mark.parametrize(
    "step",
    [
        Linear(4, 2),
        Linear(5, 2).double(),
        nn.LayerNorm(4),
        torch.ones(2, 5),
        Residual((Linear(5, 2),)),
        Rows(torch.ones(2, 4), torch.tensor([0, 1, 1])),
        Rows(torch.ones(2, 5), torch.tensor([0, 1])),
        Rows(torch.ones(2, 5), torch.tensor([0, 1, 2])),
        Rows(torch.ones(2, 5), torch.tensor([0, 1, -1])),
    ],
)
def test_a_step_that_does_not_fit_is_refused(step):
    with pytest.raises((RuntimeError, IndexError), match=r"shape|dtype|must match|does not exist"):
        in_turn(torch.randn(3, 5), step)
