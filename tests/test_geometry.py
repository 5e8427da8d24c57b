import numpy as np
import pytest

from pyg_hep import InputError
from pyg_hep.geometry import EPIC


def test_voxels_sum_blocks_of_five_cubed():
    random = np.random.default_rng(0)
    cell, energy, shower = random.integers(0, 55, (500, 3)), random.random(500), np.arange(500) % 2
    dense = np.zeros((2, 55, 55, 55))
    np.add.at(dense, (shower, cell[:, 2], cell[:, 0], cell[:, 1]), energy)
    expected = dense.reshape(2, 11, 5, 11, 5, 11, 5).sum(axis=(2, 4, 6))
    np.testing.assert_allclose(EPIC.voxelize(shower, cell, energy, 2), expected, rtol=1e-5)
    assert EPIC.voxels().origin == pytest.approx((-2500, -2500, 3821.5 + 2 * 23.4))


def test_the_read_out_merges_before_it_applies_the_threshold():
    cell = np.array([[1, 1, 1], [2, 2, 2], [1, 1, 1], [1, 1, 1], [0, 0, 0]])
    shower, cell, energy = EPIC.read_out(
        np.array([0, 0, 0, 1, 0]), cell, np.r_[2, 2, 2, 2, 3] * 1e-4
    )
    assert (shower.tolist(), cell.tolist()) == ([0, 0], [[0, 0, 0], [1, 1, 1]])
    assert energy == pytest.approx([3e-4, 4e-4])


def test_centres_and_smeared_positions_are_located():
    random = np.random.default_rng(0)
    cell = random.integers(0, 55, (1000, 3))
    smear = random.uniform(-0.499, 0.499, cell.shape) * EPIC.pitch
    assert np.array_equal(EPIC.locate(EPIC.centres(cell)), cell)
    assert np.array_equal(EPIC.locate(EPIC.centres(cell) + smear), cell)


@pytest.mark.parametrize(("rows", "shift"), [(slice(None), 37), (slice(1), 37), (slice(1), 6000)])
def test_another_lattice_or_a_stray_cell_is_refused(rows, shift):
    pos = EPIC.centres(np.random.default_rng(0).integers(10, 40, (1000, 3)))
    pos[rows, 0] += shift
    with pytest.raises(InputError, match="is off the grid"):
        EPIC.locate(pos)


def test_one_track_on_another_lattice_is_refused():
    track = EPIC.centres(np.column_stack([np.full((20, 2), 30), np.arange(20)]))
    with pytest.raises(InputError, match="is off the grid"):
        EPIC.locate(track + np.array([0, 0, 9]))
