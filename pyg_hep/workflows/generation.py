"""Generates showers into a file."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pyg_hep.data import EventDataset, Source
from pyg_hep.errors import InputError, naming
from pyg_hep.geometry import Cylinder
from pyg_hep.io.formats.calo_challenge import CaloChallengeWriter
from pyg_hep.io.formats.epic_cells import EpicCellsWriter
from pyg_hep.io.formats.epic_images import EpicImagesWriter
from pyg_hep.io.formats.padded_showers import ShowerWriter
from pyg_hep.io.origin import Origin, chosen_seed, digest
from pyg_hep.io.outputs import PathLike, atomic_file
from pyg_hep.io.replacing import require_own_output
from pyg_hep.io.species import UNKNOWN, Particle, code_of
from pyg_hep.models import Model, ShowerGenerator
from pyg_hep.models.generation.generator import DrawnShowers
from pyg_hep.pretrained import DEFAULT_GENERATOR
from pyg_hep.pretrained.model_file import model_digest
from pyg_hep.progress import progress_bar
from pyg_hep.workflows.jobs import Job, job_share
from pyg_hep.workflows.models import generator_for, resolve_model
from pyg_hep.workflows.threads import map_in_threads

__all__ = ["generate"]


def generate(
    out: PathLike,
    model: Model | PathLike | None = None,
    *,
    like: Source | None = None,
    momentum: float | None = None,
    theta: float | None = None,
    phi: float | None = None,
    particle: Particle | None = None,
    events: int | None = None,
    seed: int | None = None,
    steps: int | None = None,
    job: Job = (0, 1),
    device: str | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Path:
    """Write showers as ePIC cells, as ePIC images for an image model, or as a CaloChallenge file.

    Args:
        out: The HDF5 file to write.
        model: A generator, or anything that `load_model` takes. The default is the bundled one for
            the calorimeter of `like`, or else `epic-showers`.
        like: Files of showers. Each gives its particle, with its momentum and angles, to one new
            shower, in order.
        momentum: Or this momentum, in GeV, for `events` showers.
        theta: With `momentum`, in degrees. The default is drawn as in training.
        phi: In degrees. The default is what `like` stores, or else drawn as in training.
        particle: A name such as `e-`, or a PDG code. A model of one species needs none. With
            `like`, it is the option of `open_dataset`, for files that store no code.
        events: How many showers have `momentum`.
        seed: The same seed gives the same showers. The default is a fresh one, which the file
            stores.
        steps: For a diffusion model. The default is its own.
        job: For an array: this job's number, from 0, and how many jobs share the showers.
            With one seed, they give the showers of one job.
        device: `cpu`, `cuda` or `cuda:N`. By default a model stays where it is, and a file is
            loaded onto the GPU if there is one.
        overwrite: Replace `out` even if it is not an earlier output of this call.
        progress: Show a progress bar.

    Returns:
        `out`.

    Raises:
        InputError: A particle is more than 1% outside the training range, the model has not
            learned its species, or `like` has cells that are off the model's grid.
    """
    if any(np.ndim(value) for value in (momentum, theta, phi) if value is not None):
        raise InputError(
            "expected one momentum, theta and phi; ShowerGenerator.generate takes many"
        )
    if like is not None and momentum is None and theta is None and events is None:
        generator, dataset, inputs = generator_for(like, model, device)
        events = len(dataset)
        asked = _particles_like(dataset.with_particle(particle), generator, phi)
    elif like is None and momentum is not None and events is not None and events > 0:
        generator, inputs = resolve_model(model or DEFAULT_GENERATOR, ShowerGenerator, device)
        pdg = torch.tensor([UNKNOWN if particle is None else code_of(particle)])
        generator.species.require_on_record(pdg)
        given = {"momentum": momentum, "theta": theta, "phi": phi}
        asked = {name: np.float64(value) for name, value in given.items() if value is not None}
        asked["pdg"] = generator.species.checked(pdg).numpy()
    else:
        raise InputError("expected either like, or a momentum and a number of events above 0")
    require_own_output(out, "generate", "HDF5", overwrite, inputs)
    share = job_share(job, out, events)
    seed = chosen_seed(seed)
    settings = [*asked, *map(np.asarray, asked.values()), steps]
    origin = Origin(
        command="generate",
        model=model_digest(generator),
        request=digest(*settings, events),
        seed=seed,
        particle=digest(*settings) if like is None else None,
        job=job,
    )

    size = generator.design.showers_per_draw
    threads = torch.get_num_threads() if generator.particles.quantiles.is_cpu else 1

    def draw(first: int) -> DrawnShowers:
        rows = slice(first, min(first + size, share.stop))
        own = {name: np.broadcast_to(values, events)[rows].copy() for name, values in asked.items()}
        angles = own.get("theta"), own.get("phi")
        return generator.draw(own["momentum"], *angles, seed, first, steps, own["pdg"])

    with (
        atomic_file(out, inputs) as scratch,
        _writer_class(generator)(scratch, generator.output_grid, has_phi=True) as writer,
        progress_bar(progress, "generating", len(share), unit=" showers") as bar,
    ):
        writer.set_attributes(**origin.attributes())
        with map_in_threads(draw, share[::size], threads) as batches:
            for particles, cells in batches:
                writer.append(particles, *cells)
                bar.update(len(particles["phi"]))
    return Path(out).expanduser()


def _writer_class(generator: ShowerGenerator) -> type[ShowerWriter]:
    if isinstance(generator.grid, Cylinder):
        return CaloChallengeWriter
    return EpicCellsWriter if generator.output_grid == generator.grid else EpicImagesWriter


def _particles_like(
    dataset: EventDataset, generator: ShowerGenerator, phi: float | None
) -> dict[str, Any]:
    """Checks the whole file first, so that a refusal does not come after hours of work."""
    grid = dataset.require_grid("generating")
    blocks = defaultdict(list)
    for block in dataset.blocks():
        events = block.events
        own_phi = events.get("phi") if phi is None else phi
        with naming(dataset.name):
            checked = generator.check(events["momentum"], events["theta"], own_phi, block.pdg)
            grid.locate(block.hits["pos"])
        for name, values in checked.items():
            blocks[name].append(values.cpu().numpy())
    return {name: np.concatenate(parts) for name, parts in blocks.items()}
