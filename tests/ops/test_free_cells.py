import pytest
import torch

from pyg_hep import ops


def test_the_later_point_moves_to_the_nearest_free_cell():
    pos = torch.tensor([[2.0, 2], [2.3, 2.1], [2, 3], [2.1, 2.4], [2.3, 2.1], [-5, 9]])
    cell = ops.snap_to_free_cells(pos, torch.tensor([0, 0, 0, 0, 1, 1]), (5, 6))
    assert cell.tolist() == [[2, 2], [3, 2], [2, 3], [3, 3], [2, 2], [0, 5]]


@pytest.mark.parametrize("seed", range(4))
def test_a_full_plane_is_filled_and_other_groups_do_not_matter(seed):
    torch.manual_seed(seed)
    pos, group = torch.randn(40, 2), (torch.arange(40) >= 30).long()
    cell = ops.snap_to_free_cells(pos, group, (5, 6))
    assert sorted(cell[:30].tolist()) == [[x, y] for x in range(5) for y in range(6)]
    assert torch.equal(cell[30:], ops.snap_to_free_cells(pos[30:], group[30:], (5, 6)))


def test_more_points_than_cells_are_refused():
    with pytest.raises(ValueError, match="more points than its 1 x 2 cells"):
        ops.snap_to_free_cells(torch.zeros(3, 2), torch.zeros(3, dtype=torch.long), (1, 2))


def test_a_nan_is_refused():
    with pytest.raises(ValueError, match="NaN"):
        ops.snap_to_free_cells(torch.tensor([[torch.nan, 0]]), torch.tensor([0]), (3, 3))
