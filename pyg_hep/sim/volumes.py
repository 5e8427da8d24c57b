"""The segmented detectors as Geant4 volumes, in mm. Import this only under `geant4_environment`."""

import math
from functools import partial
from itertools import pairwise
from typing import Any

import geant4_pybind as g4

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
    """Sheets of tungsten and silicon, from z = 0 on. Cells are numbered (layer, ring, sector)."""
    rings, sectors, layers = grid.shape
    build = partial(_build_tungsten, grid, sheets, tungsten, silicon)
    return Transport(build, (layers, rings, sectors), (2, 1, 0))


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
    pitch = tungsten + silicon
    depth = sheets * pitch
    side = max(_LEAST_SIDE, 2 * max(layer.r_edges[-1] for layer in grid.layers) + 10)
    world = box("world", "G4_Galactic", side + 10, side + 10, 2 * depth + 10)
    stack = box("stack", "G4_W", side, side, depth)
    place(stack, world, z=depth / 2)
    built = {layer: _binned_sheet(layer, side, silicon) for layer in dict.fromkeys(grid.layers)}
    for sheet in range(sheets):
        layer = sheet * len(grid.layers) // sheets
        # A cell's layer counts only those that have cells.
        number = int((grid.depths < layer).sum())
        z = sheet * pitch + tungsten + (silicon - depth) / 2
        place(built[grid.layers[layer]][0], stack, z=z, number=number)
    return place(world, None), [voxel for _, voxels in built.values() for voxel in voxels]


def _binned_sheet(layer: Layer, side: float, thickness: float) -> tuple[Any, list[Any]]:
    """A sheet of silicon that holds the layer's rings, and the sector that each ring repeats."""
    sheet = box("sheet", "G4_Si", side, side, thickness)
    angle = 2 * math.pi / layer.sectors
    voxels = []
    for number, edges in enumerate(pairwise(layer.r_edges)):
        whole = g4.G4Tubs("ring", *edges, thickness / 2, 0, 2 * math.pi)
        ring = g4.G4LogicalVolume(whole, sheet.GetMaterial(), "ring")
        sector = g4.G4Tubs("voxel", *edges, thickness / 2, -angle / 2, angle)
        voxel = g4.G4LogicalVolume(sector, sheet.GetMaterial(), "voxel")
        place(ring, sheet, number=number)
        if layer.sectors == 1:
            place(voxel, ring)
        else:
            g4.G4PVReplica("sector", voxel, ring, g4.kPhi, layer.sectors, angle)
        voxels.append(voxel)
    return sheet, voxels
