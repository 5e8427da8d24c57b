"""Small calorimeters for the `voxels` design, and showers whose distribution is known."""

import numpy as np
import torch

import pyg_hep
from pyg_hep.geometry import Cylinder, Grid, Layer
from pyg_hep.io.formats.calo_challenge import CaloChallengeWriter
from pyg_hep.io.formats.epic_cells import EpicCellsWriter
from pyg_hep.models import GeneratorConfig, ShowerGenerator
from pyg_hep.models.generation import Cells, Particles

THRESHOLD = 0.001
SMALL = {"voxels": {"width": 20, "screen_width": 5, "components": 3}}
CALORIMETERS = {
    "round": Cylinder(layers=(Layer(r_edges=(0, 1, 2, 3), sectors=8),) * 6, threshold=THRESHOLD),
    "ragged": Cylinder(
        layers=(
            Layer(r_edges=(0, 5, 30)),
            Layer(r_edges=(0, 1, 2, 4, 20), sectors=10),
            Layer(r_edges=(0,)),
            Layer(r_edges=(0, 3.5, 9), sectors=5),
            Layer(r_edges=(0, 50)),
        ),
        threshold=THRESHOLD,
    ),
    "boxes": Grid(shape=(7, 6, 5), origin=(-30, -25, 50), pitch=(10, 10, 10), threshold=THRESHOLD),
}


def all_cells(grid):
    shapes = enumerate(grid.layer_shapes)
    return np.array([(*across, layer) for layer, shape in shapes for across in np.ndindex(*shape)])


def random_showers(grid, count, lit_share=0.3, seed=0):
    """Each voxel is lit by chance, and its energy is e to 10 thresholds."""
    random, cell = np.random.default_rng(seed), all_cells(grid)
    shower, voxel = np.nonzero(random.random((count, len(cell))) < lit_share)
    tilt = isinstance(grid, Grid)
    particles = {
        "momentum": random.uniform(1, 10, count),
        "theta": tilt * random.uniform(0, 12, count),
        "phi": tilt * random.uniform(-180, 180, count),
    }
    return particles, (shower, cell[voxel], THRESHOLD * random.uniform(np.e, 10, len(shower)))


def as_tensors(particles, cells):
    shower, cell, energy = map(torch.from_numpy, cells)
    columns = (torch.from_numpy(column).float() for column in particles.values())
    return Particles(*columns), Cells(shower, cell, energy.float())


def shower_file(path, grid, particles, cells):
    writer = EpicCellsWriter if isinstance(grid, Grid) else CaloChallengeWriter
    with writer(path, grid, has_phi=True) as file:
        file.append(particles, *cells)
    return pyg_hep.open_dataset(path)


def small_voxels(grid):
    """Untrained, but with no layer at zero, so that every input matters."""
    model = ShowerGenerator(GeneratorConfig(**SMALL), grid).eval()
    particles, cells = as_tensors(*random_showers(grid, 200))
    model.design.fit(particles, cells)
    model.particles.fit(particles)
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model
