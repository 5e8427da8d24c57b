import numpy as np
import pytest

import pyg_hep
from pyg_hep import InputError
from pyg_hep.geometry import EPIC, Grid
from pyg_hep.io.formats.epic_cells import EpicCellsWriter
from pyg_hep.io.formats.epic_images import EpicImagesWriter
from tests.helpers import read, sample_columns, write


def test_cells_are_the_rows_under_the_mask(tmp_path):
    columns = sample_columns("calorimeter", 6)
    columns["hcal_cells"][[0, 3, 5], :, 4] = 0
    columns["hcal_cells"][1, 2, 4] = 0
    showers = pyg_hep.open_dataset(write(tmp_path / "a.h5", columns))
    for shower, rows, cluster in zip(
        showers, columns["hcal_cells"], columns["cluster"], strict=True
    ):
        assert shower.node_types == ["cell"]
        assert np.array_equal(shower["cell"].x, rows[rows[:, 4] > 0, :1])
        assert np.array_equal(shower["cell"].pos, rows[rows[:, 4] > 0, 1:4])
        assert [shower.momentum.item(), shower.theta.item()] == cluster[:2].tolist()


@pytest.mark.parametrize("flat", [False, True])
def test_images_are_in_z_x_y_order(tmp_path, flat):
    images = np.zeros((1, 11, 11, 11))
    images[0, 1, 5, 10] = 0.5
    columns = {
        "calo_images": images.reshape(1, -1) if flat else images,
        "truth_features": [[9, 17]],
    }
    cells = pyg_hep.open_dataset(write(tmp_path / "a.h5", columns))[0]["cell"]
    assert cells.pos[0].tolist() == pytest.approx([0, 2500, 3821.5 + 7 * 23.4])
    assert cells.x.tolist() == [[0.5]]


@pytest.mark.parametrize("writer", [EpicCellsWriter, EpicImagesWriter])
def test_what_is_written_is_read_back_with_its_grid_however_many_cells(tmp_path, writer):
    grid = Grid(shape=(9, 12, 20), origin=(-40, -55, 900), pitch=(10, 10, 7), threshold=0.01)
    random, parts = np.random.default_rng(0), []
    with writer(tmp_path / "a.h5", grid) as file:
        for deposits in 10, 2000, 0:
            cell = random.integers(0, grid.shape, (deposits, 3))
            parts.append(grid.read_out(np.ones(deposits, int), cell, random.random(deposits)))
            file.append({"momentum": [3, 4], "theta": [1, 2], "phi": [-5, 5]}, *parts[-1])
    showers = pyg_hep.open_dataset(tmp_path / "a.h5")
    assert showers.geometry == grid
    assert showers.sizes[3] > 512
    assert showers.batch(range(6)).phi.tolist() == [-5, 5] * 3
    for number, expected in enumerate(parts):
        found = showers.cells(showers.columns([2 * number, 2 * number + 1]), grid)
        assert all(map(np.array_equal, found, expected, strict=True))


def test_the_written_layout_is_the_sample_s(tmp_path):
    showers = pyg_hep.open_dataset(pyg_hep.sample_path("calorimeter"))
    columns = showers.columns(range(30))
    with EpicCellsWriter(tmp_path / "a.h5", EPIC) as file:
        file.append(columns.events | {"phi": np.zeros(30)}, *showers.cells(columns, EPIC))
    ours, theirs = read(tmp_path / "a.h5"), sample_columns("calorimeter", 30)
    np.testing.assert_allclose(ours["cluster"], theirs["cluster"], rtol=1e-5)
    np.testing.assert_array_equal(*(np.sort(c["hcal_cells"], axis=1) for c in (ours, theirs)))


@pytest.mark.parametrize(
    ("name", "place", "value", "cause"),
    [
        ("hcal_cells", (2, 0, 0), np.nan, "shower 2 has a NaN or infinite cell"),
        ("hcal_cells", (2, 0, 3), np.inf, "shower 2 has a NaN or infinite cell"),
        ("hcal_cells", (1, 0, 0), -1, "shower 1 has a negative energy"),
        ("hcal_cells", (1, 0, 4), np.nan, "no mask"),
        ("hcal_cells", (1, 0, 1), 9000, r"the cell at \(9000, .* is off the grid of 55 x 55 x 55"),
        ("cluster", (3, 1), np.nan, "shower 3 has a NaN or infinite momentum or angle"),
        ("cluster", (0, 0), 0, "shower 0 has a momentum that is not above 0"),
    ],
)
def test_a_bad_number_is_reported_with_its_shower(tmp_path, name, place, value, cause):
    columns = sample_columns("calorimeter", 4)
    columns[name][place] = value
    with pytest.raises(InputError, match=rf"bad\.h5: .*{cause}"):
        pyg_hep.info(write(tmp_path / "bad.h5", columns))


def test_a_bad_layout_is_refused_on_opening(tmp_path):
    cells, cluster = (sample_columns("calorimeter", 4)[key] for key in ("hcal_cells", "cluster"))
    for columns, attributes, cause in (
        ({"hcal_cells": cells}, {}, "no cluster"),
        ({"hcal_cells": cells, "cluster": cluster[:3]}, {}, "unequal length"),
        ({"hcal_cells": cells[..., :4], "cluster": cluster}, {}, r"\(showers, slots, 5\)"),
        ({"hcal_cells": cells, "cluster": cluster}, {"grid": "{}"}, "grid: shape"),
        ({"hcal_cells": cells, "cluster": cluster}, {"format_version": 3}, "upgrade pyg_hep"),
    ):
        with pytest.raises(InputError, match=cause):
            pyg_hep.open_dataset(write(tmp_path / "bad.h5", columns, **attributes))
