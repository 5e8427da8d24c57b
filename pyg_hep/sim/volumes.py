"""The segmented detectors as Geant4 volumes, in mm. Import this only under `geant4_environment`."""

import math
from functools import partial
from itertools import pairwise
from typing import Any

import geant4_pybind as g4
import numpy as np

from pyg_hep.geometry import Cylinder, Grid
from pyg_hep.geometry.cylinder import Layer
from pyg_hep.sim.transport import Transport

__all__ = ["box", "calorimeter_transport", "nova_transport", "place", "tungsten_transport"]

_LEAST_SIDE = 200.0  # of the tungsten, which holds an electromagnetic shower


def calorimeter_transport(grid: Grid, scintillator: float, air: float) -> Transport:
    """Layers of iron, a sheet of scintillator tiles, and air. Cells are numbered (z, x, y)."""
    nx, ny, nz = grid.shape
    return Transport(partial(_build_calorimeter, grid, scintillator, air), (nz, nx, ny), (3, 1, 0))


def nova_transport(planes: int, cells: int, depth: float, width: float) -> Transport:
    """Planes of oil-filled PVC cells. Even planes measure x, and odd planes y."""
    return Transport(
        partial(_build_nova, planes, cells, depth, width), (1, planes, cells), (0, 2, 1)
    )


def tungsten_transport(grid: Cylinder, sheets: int, tungsten: float, silicon: float) -> Transport:
    """Sheets of tungsten and silicon, from z = 0 on. Cells are numbered (layer, sector, ring)."""
    rings, sectors, layers = grid.shape
    build = partial(_build_tungsten, grid, sheets, tungsten, silicon)
    return Transport(build, (layers, sectors, rings), (4, 1, 0))


def box(name: str, material: Any, x: float, y: float, z: float) -> Any:
    """A logical volume with these sides, of a material or of its NIST name."""
    if isinstance(material, str):
        material = g4.G4NistManager.Instance().FindOrBuildMaterial(material)
    return g4.G4LogicalVolume(g4.G4Box(name, x / 2, y / 2, z / 2), material, name)


def place(
    child: Any, mother: Any, x: float = 0, y: float = 0, z: float = 0, number: int = 0
) -> Any:
    """Put a volume into another, as the copy `number`. The world has the mother None."""
    return g4.G4PVPlacement(
        None, g4.G4ThreeVector(x, y, z), child, child.GetName(), mother, False, number
    )


def _build_calorimeter(grid: Grid, scintillator: float, air: float) -> tuple[Any, Any]:
    nx, ny, nz = grid.shape
    dx, dy, dz = grid.pitch
    width = nx * dx
    height = ny * dy
    depth = nz * dz
    iron = dz - scintillator - air
    x = grid.origin[0] + (width - dx) / 2
    y = grid.origin[1] + (height - dy) / 2
    front = grid.origin[2] - iron - scintillator / 2
    reach = width + 2 * abs(x) + 10, height + 2 * abs(y) + 10, 2 * (abs(front) + depth) + 10
    world = box("world", "G4_Galactic", *reach)
    stack = box("stack", "G4_AIR", width, height, depth)
    layer = box("layer", "G4_AIR", width, height, dz)
    sheet = box("sheet", "G4_POLYSTYRENE", width, height, scintillator)
    column = box("column", "G4_POLYSTYRENE", dx, height, scintillator)
    tile = box("tile", "G4_POLYSTYRENE", dx, dy, scintillator)
    place(stack, world, x, y, front + depth / 2)
    g4.G4PVReplica("layer", layer, stack, g4.kZAxis, nz, dz)
    place(box("absorber", "G4_Fe", width, height, iron), layer, z=(iron - dz) / 2)
    place(sheet, layer, z=iron + (scintillator - dz) / 2)
    g4.G4PVReplica("column", column, sheet, g4.kXAxis, nx, dx)
    g4.G4PVReplica("tile", tile, column, g4.kYAxis, ny, dy)
    return place(world, None), [tile]


def _build_nova(planes: int, cells: int, depth: float, width: float) -> tuple[Any, Any]:
    density = 0.862 * g4.g / g4.cm3
    side = cells * width
    oil = g4.G4NistManager.Instance().BuildMaterialWithNewDensity("oil", "G4_PARAFFIN", density)
    world = box("world", "G4_Galactic", side + 10, side + 10, planes * depth + 10)
    plane = box("plane", "G4_POLYVINYL_CHLORIDE", side, side, depth)
    cell = box("cell", "G4_POLYVINYL_CHLORIDE", width, side, depth)
    liquid = box("liquid", oil, 35.6, side, 56.0)
    g4.G4PVReplica("cell", cell, plane, g4.kXAxis, cells, width)
    place(liquid, cell)
    for number in range(planes):
        turn = g4.G4RotationMatrix()
        turn.rotateZ(number % 2 * 90 * g4.deg)
        at = g4.G4ThreeVector(0, 0, (number + 0.5 - planes / 2) * depth)
        g4.G4PVPlacement(g4.G4Transform3D(turn, at), plane, "plane", world, False, number)
    return place(world, None), [liquid]


def _build_tungsten(
    grid: Cylinder, sheets: int, tungsten: float, silicon: float
) -> tuple[Any, Any]:
    """Equal parts are replicas. Placing them one by one lowers the response by about 1%."""
    pitch = tungsten + silicon
    depth = sheets * pitch
    side = max(_LEAST_SIDE, 2 * max(layer.r_edges[-1] for layer in grid.layers) + 10)
    world = box("world", "G4_Galactic", side + 10, side + 10, 2 * depth + 10)
    stack = box("stack", "G4_W", side, side, depth)
    place(stack, world, z=depth / 2)
    built = {layer: _binned_sheet(layer, side, silicon) for layer in dict.fromkeys(grid.layers)}

    def slab(layer: Layer, count: int) -> Any:
        volume = box("layer", "G4_W", side, side, count * pitch)
        for number in range(count):
            place(built[layer][0], volume, z=(number - count / 2) * pitch + tungsten + silicon / 2)
        return volume

    layers = len(grid.layers)
    if len(built) == 1 and sheets % layers == 0:
        volume = slab(grid.layers[0], sheets // layers)
        g4.G4PVReplica("layer", volume, stack, g4.kZAxis, layers, depth / layers)
    else:
        for number, layer in enumerate(grid.layers):
            first = sheets * number // layers
            last = sheets * (number + 1) // layers
            z = ((first + last) * pitch - depth) / 2
            # A cell's layer counts only those that have cells.
            place(slab(layer, last - first), stack, z=z, number=int((grid.depths < number).sum()))
    return place(world, None), [voxel for _, voxels in built.values() for voxel in voxels]


def _binned_sheet(layer: Layer, side: float, thickness: float) -> tuple[Any, list[Any]]:
    """A sheet of silicon that holds the layer's sectors, and the voxels within a sector."""
    sheet = box("sheet", "G4_Si", side, side, thickness)
    edges = layer.r_edges
    rings = len(edges) - 1
    if not rings:
        return sheet, []
    angle = 2 * math.pi / layer.sectors

    def wedge(inner: float, outer: float, start: float = -angle / 2, width: float = angle) -> Any:
        solid = g4.G4Tubs("wedge", inner, outer, thickness / 2, start, width)
        return g4.G4LogicalVolume(solid, sheet.GetMaterial(), "wedge")

    disc = wedge(edges[0], edges[-1], 0, 2 * math.pi)
    sector = wedge(edges[0], edges[-1])
    place(disc, sheet)
    if layer.sectors == 1:
        place(sector, disc)
    else:
        g4.G4PVReplica("sector", sector, disc, g4.kPhi, layer.sectors, angle)
    if np.allclose(edges, np.linspace(0, edges[-1], rings + 1)):
        voxel = wedge(0, edges[1])
        g4.G4PVReplica("ring", voxel, sector, g4.kRho, rings, edges[1])
        return sheet, [voxel]
    voxels = [wedge(inner, outer) for inner, outer in pairwise(edges)]
    for number, voxel in enumerate(voxels):
        place(voxel, sector, number=number)
    return sheet, voxels
