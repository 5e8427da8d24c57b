"""The segmented detectors as Geant4 volumes, in mm. Import this only under `geant4_environment`."""

from functools import partial
from typing import Any

import geant4_pybind as g4

from pyg_hep.geometry import Grid
from pyg_hep.sim.transport import Transport

__all__ = ["box", "calorimeter_transport", "nova_transport", "place"]


def calorimeter_transport(grid: Grid, scintillator: float, air: float) -> Transport:
    """Layers of iron, a sheet of scintillator tiles, and air. Cells are numbered (z, x, y)."""
    nx, ny, nz = grid.shape
    return Transport(partial(_build_calorimeter, grid, scintillator, air), (nz, nx, ny), (3, 1, 0))


def nova_transport(planes: int, cells: int, depth: float, width: float) -> Transport:
    """Planes of oil-filled PVC cells. Even planes measure x, and odd planes y."""
    return Transport(
        partial(_build_nova, planes, cells, depth, width), (1, planes, cells), (0, 2, 1)
    )


def box(name: str, material: Any, x: float, y: float, z: float) -> Any:
    """A logical volume with these sides, of a material or of its NIST name."""
    if isinstance(material, str):
        material = g4.G4NistManager.Instance().FindOrBuildMaterial(material)
    return g4.G4LogicalVolume(g4.G4Box(name, x / 2, y / 2, z / 2), material, name)


def place(child: Any, mother: Any, x: float = 0, y: float = 0, z: float = 0) -> Any:
    """Put a volume into another. The world has the mother None."""
    return g4.G4PVPlacement(
        None, g4.G4ThreeVector(x, y, z), child, child.GetName(), mother, False, 0
    )


def _build_calorimeter(grid: Grid, scintillator: float, air: float) -> tuple[Any, Any]:
    (nx, ny, nz) = grid.shape
    (dx, dy, dz) = grid.pitch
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
    return place(world, None), tile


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
    return place(world, None), liquid
