"""Showers as images in the particle's own frame, where it runs along the middle of each layer.

Images have the shape (voxels, showers), in the order of `Rings` and in units of the threshold.
"""

import math
from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from pyg_hep.geometry import Calorimeter, Cylinder, Grid
from pyg_hep.models.generation.cells import Cells, Particles
from pyg_hep.models.generation.voxels.rings import NO_VOXEL, Rings

__all__ = ["Frame", "new_frame"]

# A sample is lopsided if a harmonic of its energy in angle is this many standard errors from 0.
_LOPSIDED = 4.5
_HARMONICS = 4


class Frame(nn.Module, ABC):
    """Turns a calorimeter's cells into images, and back."""

    cell: Tensor
    """The indices of each voxel."""
    voxel: Tensor
    """The voxel of each cell number."""

    def __init__(self, calorimeter: Calorimeter, rings: Rings) -> None:
        super().__init__()
        self.grid: Grid = calorimeter.lattice
        voxel = np.full(calorimeter.size, NO_VOXEL)
        voxel[calorimeter.cell_numbers(0, rings.cell)] = np.arange(len(rings))
        self.register_buffer("cell", torch.from_numpy(rings.cell), persistent=False)
        self.register_buffer("voxel", torch.from_numpy(voxel), persistent=False)

    def fit(self, particles: Particles, cells: Cells) -> None:
        """Learn the frame's symmetries from a sample of showers."""

    def drift(self, particles: Particles) -> Tensor | None:
        """How far the particle's line is off each layer's middle, (layers, showers, 2), if ever."""
        return None

    def images(self, particles: Particles, cells: Cells) -> Tensor:
        """The images of a batch of showers."""
        voxel = self._own_voxel(particles, cells.shower, cells.cell)
        images = cells.energy.new_zeros(len(self.cell), len(particles.phi))
        return images.index_put_((voxel, cells.shower), cells.energy / self.grid.threshold)

    def cells(self, particles: Particles, images: Tensor) -> Cells:
        """The lit voxels of `images`, in the order of `Binning.cell_numbers`."""
        energy = self._in_calorimeter(particles, images).T.flatten()
        lit = energy.nonzero().squeeze(1)
        voxels = self.cell.size(0)
        cell = self.cell.index_select(0, lit % voxels)
        return Cells(lit // voxels, cell, self.grid.threshold * energy.index_select(0, lit))

    def _own_voxel(self, particles: Particles, shower: Tensor, cell: Tensor) -> Tensor:
        own_cell = self._own_cell(particles, shower, cell)
        return self.voxel.index_select(0, self.grid.cell_numbers(0, own_cell))

    @abstractmethod
    def _own_cell(self, particles: Particles, shower: Tensor, cell: Tensor) -> Tensor:
        """The indices that cells of the calorimeter have in their showers' frames."""

    @abstractmethod
    def _in_calorimeter(self, particles: Particles, images: Tensor) -> Tensor:
        """The images in the calorimeter's frame."""


class CylinderFrame(Frame):
    """A cylinder is in that frame already. Training turns and mirrors a sample that is round."""

    sectors: Tensor
    is_round: Tensor

    def __init__(self, calorimeter: Cylinder, rings: Rings) -> None:
        super().__init__(calorimeter, rings)
        sectors = calorimeter.layer_shapes[:, 1]
        self.turns = math.gcd(*sectors[sectors > 1]) or 1
        self.register_buffer("sectors", torch.from_numpy(sectors), persistent=False)
        self.register_buffer("is_round", torch.tensor(False))

    def fit(self, particles: Particles, cells: Cells) -> None:
        """A barrel or a magnetic field makes the mean shower lopsided, in one layer or in all."""
        _, sector, layer = cells.cell.unbind(1)
        sectors = self.sectors[layer].unsqueeze(1)
        harmonic = torch.arange(1, _HARMONICS + 1)
        angle = 2 * torch.pi * harmonic * (sector.unsqueeze(1) + 0.5) / sectors
        is_resolved = harmonic % sectors != 0
        waves = torch.cat([angle.cos() * is_resolved, angle.sin() * is_resolved], dim=1)
        share = cells.energy / particles.momentum[cells.shower]
        showers = len(particles.phi)
        by_layer = [cells.sum_by_layer(share * wave, showers, self.grid) for wave in waves.T]
        moments = torch.cat([*by_layer, torch.stack(by_layer).sum(dim=2).T], dim=1)
        standard_error = moments.std(dim=0, correction=0) / math.sqrt(showers)
        self.is_round.copy_((moments.mean(dim=0).abs() <= _LOPSIDED * standard_error + 1e-7).all())

    def _own_cell(self, particles: Particles, shower: Tensor, cell: Tensor) -> Tensor:
        if not (self.training and self.is_round):
            return cell
        ring, sector, layer = cell.unbind(1)
        choice = torch.randint_like(particles.phi, 2 * self.turns, dtype=torch.long)[shower]
        sectors = self.sectors[layer]
        turned = sector + choice // 2 * (sectors // self.turns)
        mirrored = torch.where(choice % 2 == 0, turned, -1 - turned)
        return torch.stack([ring, mirrored % sectors, layer], dim=1)

    def _in_calorimeter(self, particles: Particles, images: Tensor) -> Tensor:
        return images


class BoxFrame(Frame):
    """Each layer is rolled by whole cells. What leaves one side enters at the other, so no cell is
    lost.
    """

    def drift(self, particles: Particles) -> Tensor:
        """What the roll leaves, in cells."""
        return (particles.crossings(self.grid) - self._crossed_cell(particles)).transpose(0, 1)

    def _own_cell(self, particles: Particles, shower: Tensor, cell: Tensor) -> Tensor:
        sides = cell.new_tensor(self.grid.shape[:2])
        shower_layer = shower * self.grid.shape[2] + cell[:, 2]
        crossed = self._crossed_cell(particles).flatten(0, 1).index_select(0, shower_layer)
        across = (cell[:, :2] - crossed + sides // 2) % sides
        return torch.cat([across, cell[:, 2:]], dim=1)

    def _in_calorimeter(self, particles: Particles, images: Tensor) -> Tensor:
        voxels, showers = images.shape
        shower = torch.arange(showers, device=images.device).repeat(voxels)
        cell = self.cell.unsqueeze(1).expand(-1, showers, -1).flatten(0, 1)
        return images.gather(0, self._own_voxel(particles, shower, cell).view(voxels, showers))

    def _crossed_cell(self, particles: Particles) -> Tensor:
        return (particles.crossings(self.grid) + 0.5).floor().long()


def new_frame(calorimeter: Calorimeter, rings: Rings) -> Frame:
    """The frame that suits this calorimeter."""
    if isinstance(calorimeter, Cylinder):
        return CylinderFrame(calorimeter, rings)
    return BoxFrame(calorimeter, rings)
