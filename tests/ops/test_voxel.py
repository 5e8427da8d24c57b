import math

import pytest
import torch

from pyg_hep import ops


@pytest.mark.parametrize("seed", range(5))
def test_voxels_are_sorted_half_open_cells_of_each_event(seed):
    torch.manual_seed(seed)
    pos, batch = torch.randint(-9, 9, (80, 2)).float(), torch.randint(3, (80,)) * 2 + 1
    rows = zip(batch.tolist(), pos.tolist(), strict=True)
    keys = [(event, math.floor(x / 3), math.floor(y / 4)) for event, (x, y) in rows]
    distinct = sorted(set(keys))
    voxel, voxel_batch = ops.assign_voxels(pos, (3, 4), batch)
    assert voxel.tolist() == [distinct.index(key) for key in keys]
    assert voxel_batch.tolist() == [key[0] for key in distinct]


def test_keys_that_would_overflow_are_refused():
    with pytest.raises(ValueError, match="too many"):
        ops.assign_voxels(torch.tensor([[-1e6] * 3, [1e6] * 3]), 1e-3)
    assert ops.assign_voxels(torch.tensor([[-1e6, 0], [1e6, 1e6]]), 1e-3).voxel.tolist() == [0, 1]


@pytest.mark.parametrize("size", [0, -1, (1, 2, 3)])
def test_a_bad_size_is_refused(size):
    with pytest.raises(ValueError, match="positive sizes"):
        ops.assign_voxels(torch.zeros(2, 2), size)
