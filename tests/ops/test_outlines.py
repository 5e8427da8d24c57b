import numpy as np
import pytest
import torch
from torch.testing import assert_close

from pyg_hep import ops
from pyg_hep.ops.outlines import Outline, outlines


def test_the_outline_of_a_line_by_hand(backend):
    """It runs from (10, 50) to (40, 10), so it is 50 long."""
    pos = torch.tensor([10.0, 50]) + torch.arange(11.0)[:, None] * torch.tensor([3.0, -4])
    table = outlines(pos, torch.full((11,), 2.0), torch.zeros(11, dtype=torch.long), 1)
    line = Outline(*table[0].tolist())
    assert line[:4] == pytest.approx((25, 30, 0.6, -0.8), abs=1e-3)
    assert line[4:10] == pytest.approx((10, 10, -25, 40, 50, 25), abs=1e-3)
    assert line[10:] == pytest.approx((10, 50, 40, 10, 11, 22, 1), abs=3e-3)


def test_the_axis_is_the_main_eigenvector(backend):
    pos = torch.randn(200, 2) @ torch.tensor([[30.0, 10], [5, 8]])
    index = torch.randint(4, (200,))
    found = Outline(*outlines(pos, torch.ones(200), index, 4).T)
    for group in range(4):
        _, axes = np.linalg.eigh(np.cov(pos[index == group].numpy().T))
        assert abs(axes[:, 1] @ [found.cos[group], found.sin[group]]) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("groups", [1, 7, 150])
def test_the_kernel_gives_the_definition_s_table(groups):
    index = torch.arange(300)[torch.randperm(300)] % groups
    arguments = torch.randint(9, (300, 2)).float(), torch.rand(300), index, groups
    with ops.plain_torch():
        expected = outlines(*arguments)
    # A cosine near 0 is the root of a small difference, which magnifies rounding.
    assert_close(outlines(*arguments), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("group", [-1, 1])
def test_a_group_that_does_not_exist_is_refused(group):
    with pytest.raises(IndexError, match="does not exist"):
        outlines(torch.ones(1, 2), torch.ones(1), torch.tensor([group]), 1)
