import pytest
import torch
from torch.testing import assert_close

from pyg_hep.ops.linear import large_linears, linear, on_padded_rows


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


@pytest.mark.parametrize("rows", [64, 65])
def test_the_result_may_be_changed_in_place_with_or_without_padding(rows):
    x = torch.randn(rows, 8, requires_grad=True)
    with torch.autocast("cpu"):
        out = linear(x, torch.eye(8), None).relu_()
    out.sum().backward()
    assert_close(x.grad, (x > 0).float())


@pytest.mark.parametrize("rows", [64, 65])
def test_the_precision_does_not_depend_on_whether_rows_are_padded(rows):
    x = torch.randn(rows, 1, requires_grad=True)
    with torch.autocast("cpu"):
        out = on_padded_rows(lambda table: 2 * table[:, 0], x)
    assert_close(out, 2 * x[:, 0].bfloat16(), atol=0, rtol=0)
    out.sum().backward()
    assert_close(x.grad, torch.full_like(x, 2))


def test_large_linears_give_a_batched_jacobian_of_one_output():
    weights = list(torch.randn(2, 4, 3))
    biases = list(torch.randn(2, 4))

    def second_output(x):
        return large_linears(x, weights, biases)[1].sum(dim=0)

    found = torch.autograd.functional.jacobian(second_output, torch.randn(5, 3), vectorize=True)
    assert_close(found, weights[1][:, None].expand(4, 5, 3))
