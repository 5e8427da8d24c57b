"""NuGraph's labels: the class and the prong of each Geant4 particle, from its ancestry."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyg_hep.schema import NONE, WIRE_CLASSES

__all__ = ["Particles", "label_particles", "shower_heads"]

_MUON, _PION, _KAON, _HADRON, _SHOWER, _MICHEL, _DIFFUSE = (
    WIRE_CLASSES.index(name)
    for name in ("muon", "pion", "kaon", "hadron", "shower", "michel", "diffuse")
)
_ELECTRON_CODE = 11
_MUON_CODE = 13
_TAU_CODE = 15
_PHOTON_CODE = 22
_PION_CODE = 211
_KAON_CODE = 321
_PROTON_CODE = 2212
_LEAST_SHOWER_GEV = 0.02
_LEAST_PROTON_GEV = 0.2
_DELTA_RAYS = b"muIoni", b"hIoni"
_MUON_ENDS = b"Decay", b"muMinusCaptureAtRest", b"muPlusCaptureAtRest"


class Particles(NamedTuple):
    """One row per particle."""

    parent: NDArray
    """The row of its parent, or -1."""
    code: NDArray
    """Its PDG code, without the sign."""
    momentum: NDArray
    """In GeV/c."""
    process: NDArray
    """The Geant4 process that made it, as bytes."""


def label_particles(particles: Particles) -> tuple[NDArray, NDArray]:
    """Each particle's class, and the row of the particle whose prong it is in, or -1."""
    parent, code, momentum, process = particles
    has_parent = parent != NONE
    is_electron = code == _ELECTRON_CODE
    electromagnetic = is_electron | (code == _PHOTON_CODE)
    from_muon = has_parent & (code[parent] == _MUON_CODE) & np.isin(process, _MUON_ENDS)
    showers = (momentum >= _LEAST_SHOWER_GEV) | (is_electron & (process == b"primary"))
    rules = {
        _MUON: code == _MUON_CODE,
        _PION: code == _PION_CODE,
        _KAON: code == _KAON_CODE,
        _HADRON: (code == _TAU_CODE) | ((code == _PROTON_CODE) & (momentum >= _LEAST_PROTON_GEV)),
        _MICHEL: is_electron & from_muon,
        _SHOWER: electromagnetic & showers,
    }
    label = np.select(list(rules.values()), list(rules), _DIFFUSE)
    is_delta_ray = has_parent & is_electron & np.isin(process, _DELTA_RAYS)
    # All that descends from an electron or a photon is part of it, whatever its kind.
    in_cascade = _any_ancestor(parent, electromagnetic)
    head = _heads(parent, is_delta_ray | in_cascade)
    return label[head], np.where(label[head] == _DIFFUSE, NONE, head)


def shower_heads(parent: NDArray, code: NDArray) -> NDArray:
    """Each particle's first ancestor in an unbroken line of electrons and photons, or itself."""
    electromagnetic = np.isin(code, (_ELECTRON_CODE, _PHOTON_CODE))
    return _heads(parent, (parent != NONE) & electromagnetic & electromagnetic[parent])


def _heads(parent: NDArray, joins_parent: NDArray) -> NDArray:
    head = np.where(joins_parent, parent, np.arange(len(parent)))
    for _ in range(len(parent).bit_length()):  # bounded, since a damaged file may have a cycle
        if np.array_equal(further := head[head], head):
            break
        head = further
    return head


def _any_ancestor(parent: NDArray, marked: NDArray) -> NDArray:
    """Whether a particle descends from a marked one."""
    nearest = _heads(parent, (parent != NONE) & ~marked)
    return (parent != NONE) & marked[nearest[parent]]
