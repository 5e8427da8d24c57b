"""The kinds of particle that start showers: their PDG codes, and Geant4's names for them."""

from collections.abc import Iterable
from numbers import Integral

from pyg_hep.errors import InputError

__all__ = ["MAX_CODE", "PDG_CODES", "UNKNOWN", "Particle", "code_of", "name_of", "names_of"]

Particle = str | int
"""A name or a PDG code."""

UNKNOWN = 0
"""The code of a shower whose particle is not known. No particle has it."""
MAX_CODE = 2**31 - 1

PDG_CODES = {
    "pi+": 211,
    "pi-": -211,
    "e-": 11,
    "e+": -11,
    "gamma": 22,
    "mu-": 13,
    "mu+": -13,
    "proton": 2212,
    "neutron": 2112,
    "kaon+": 321,
    "kaon-": -321,
    "kaon0L": 130,
}
_NAMES = {code: name for name, code in PDG_CODES.items()} | {UNKNOWN: "unknown"}
_CODES = {name: code for code, name in _NAMES.items()}


def code_of(particle: Particle) -> int:
    """The PDG code for a name, or for a code that is given as a number or as text."""
    if isinstance(particle, str) and particle in _CODES:
        return _CODES[particle]
    is_number = isinstance(particle, str) and particle.removeprefix("-").isdecimal()
    if (is_number or isinstance(particle, Integral)) and abs(int(particle)) <= MAX_CODE:
        return int(particle)
    raise InputError(f"the particle {particle} is no PDG code, and none of {', '.join(PDG_CODES)}")


def name_of(code: int) -> str:
    """The reverse of `code_of`. A rarer particle goes by its code."""
    return _NAMES.get(int(code), str(int(code)))


def names_of(codes: Iterable[int]) -> str:
    """The different particles among `codes`, for a message."""
    return ", ".join(map(name_of, sorted({int(code) for code in codes})))
