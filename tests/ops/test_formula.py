import numpy as np
import pytest
import torch
from torch.testing import assert_close

from pyg_hep.ops.formula import formula, pair_features, row_features


@formula
def each_method(a, b):
    x, y = a[0], b[1]
    return (
        2 - x / y,
        x.log(),
        x.log1p(),
        y.exp(),
        x.sqrt() * y.sign(),
        3 * x.rsqrt(),
        y.abs() + y.square(),
        x.maximum(y),
        x.minimum(y),
    )


@pytest.mark.parametrize("count", [0, 1, 3, 16, 1001])
def test_a_formula_gives_numpy_s_values(count, backend):
    table = torch.stack([torch.logspace(-20, 20, 300), torch.linspace(-30, 30, 300)], dim=1)
    pairs = torch.randint(300, (2, count))
    x, y = table.double().numpy()[pairs, [[0], [1]]]
    expected = [2 - x / y, np.log(x), np.log1p(x), np.exp(y), x**0.5 * np.sign(y), 3 * x**-0.5]
    expected += [abs(y) + y * y, np.maximum(x, y), np.minimum(x, y)]
    found = pair_features(each_method, table, pairs)
    np.testing.assert_allclose(found, np.stack(expected, axis=1), rtol=3e-6, atol=5e-7)


@formula
def sum_and_product(row):
    return row[0] + row[2], row[1] * row[2]


@pytest.mark.parametrize("count", [0, 1, 3, 16, 37])
def test_a_formula_of_single_rows(count, backend):
    table = torch.randn(count, 3)
    a, b, c = table.numpy().T
    np.testing.assert_array_equal(row_features(sum_and_product, table).T, [a + c, b * c])


def test_a_table_that_needs_a_gradient_gets_it():
    table = torch.tensor([[4.0, 1.0]], requires_grad=True)
    pair_features(each_method, table, torch.tensor([[0], [0]]))[0, 1].backward()
    assert_close(table.grad, torch.tensor([[1 / 4, 0]]))


@pytest.mark.parametrize("row", [-1, 2])
def test_a_pair_with_no_row_is_refused(row):
    with pytest.raises(IndexError, match="does not exist"):
        pair_features(each_method, torch.ones(2, 2), torch.tensor([[0], [row]]))
