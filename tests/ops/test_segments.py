import pytest
import torch
from torch.testing import assert_close
from torch_geometric.utils import scatter, softmax

from pyg_hep import ops


@pytest.mark.parametrize("shape", [(40,), (40, 1), (40, 7), (40, 131), (40, 2, 3), (0, 7)], ids=str)
@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_sums_and_means_equal_pyg_s(shape, reduce, backend, device):
    rows = torch.randn(shape, device=device, requires_grad=True)
    index = torch.randint(1, 9, shape[:1], device=device)
    outputs = (
        getattr(ops, f"segment_{reduce}")(rows, index, 10),
        scatter(rows, index, 0, 10, reduce),
    )
    assert_close(*outputs)
    assert_close(*(torch.autograd.grad(out.sin().sum(), rows) for out in outputs))


def test_the_softmax_equals_pyg_s_on_large_logits():
    logits, index = 300 * torch.randn(40, 2), torch.randint(9, (40,))
    assert_close(ops.segment_softmax(logits, index, 9), softmax(logits, index))


@pytest.mark.parametrize("index", [-1, 3])
def test_an_index_of_no_segment_is_refused(index):
    with pytest.raises(IndexError, match="does not exist"):
        ops.segment_sum(torch.ones(1, 2), torch.tensor([index]), 3)
