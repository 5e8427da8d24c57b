import pytest
import torch
from torch.testing import assert_close

from pyg_hep.ops.linear import linear, on_padded_rows


@pytest.mark.parametrize("rows", [0, 1, 64, 65, 700])
def test_padding_in_autocast_changes_neither_values_nor_gradients(rows):
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((rows, 8), (5, 8), (5,))]
    with torch.autocast("cpu"):
        ours, theirs = linear(*inputs), torch.nn.functional.linear(*inputs)
    grad = torch.randn_like(ours)
    assert_close(ours, theirs)
    found, expected = (torch.autograd.grad(out, inputs, grad) for out in (ours, theirs))
    assert_close(found, expected, atol=0.05, rtol=0.02)


def test_few_sizes_are_ever_multiplied():
    seen = set()
    with torch.autocast("cpu"):
        for rows in range(1025, 2049, 7):
            on_padded_rows(lambda x: seen.add(len(x)) or x, torch.zeros(rows, 1))
    assert seen == {1280, 1536, 1792, 2048}
