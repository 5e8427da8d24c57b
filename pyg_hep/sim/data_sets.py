"""Finds Geant4 and its data sets without importing it, since that would offer to download them."""

import os
from pathlib import Path

from pyg_hep.errors import InputError, require_extra

__all__ = ["geant4_environment"]

# What FTFP_BERT reads. Geant4 calls the folders G4EMLOW8.8 and so on; conda-forge drops the G4.
_DATA_SETS = {
    "G4LEDATA": "EMLOW",
    "G4ENSDFSTATEDATA": "ENSDFSTATE",
    "G4PARTICLEXSDATA": "PARTICLEXS",
    "G4LEVELGAMMADATA": "PhotonEvaporation",
    "G4SAIDXSDATA": "SAIDDATA",
}
_HOW = (
    "get them (2.5 GB) with `micromamba create -y -p ~/geant4 -c conda-forge 'geant4=11.4.2=noqt*'`"
    ", then `export GEANT4_DATA_DIR=~/geant4/share/Geant4/data`"
)


def geant4_environment() -> dict[str, str]:
    """The variables under which Geant4 finds its data sets and downloads nothing.

    Raises:
        InputError: Geant4 or a data set is missing. The message says how to get it.
    """
    require_extra("sim", "simulation", "geant4_pybind")
    folder = Path(os.environ.get("GEANT4_DATA_DIR") or "~/.geant4_pybind").expanduser()
    environment = {}
    for variable, name in _DATA_SETS.items():
        options = [os.environ.get(variable), *sorted(folder.glob(f"*{name}*"), reverse=True)]
        found = next((Path(path) for path in options if path and Path(path).is_dir()), None)
        if found is None:
            raise InputError(f"Geant4's data sets are missing (no {name} in {folder}); {_HOW}")
        environment[variable] = str(found)
    return environment | {"GEANT4_DATA_DIR": str(Path(environment["G4LEDATA"]).parent)}
