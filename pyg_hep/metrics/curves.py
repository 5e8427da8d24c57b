"""Scores of single prongs, against their size and their neutrino's energy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyg_hep.metrics.prong_matching import Matches
from pyg_hep.prong_table import Prongs
from pyg_hep.schema import MAX_EVENT_HITS, NONE

__all__ = ["ENERGY_EDGES", "ProngCurves"]

SIZE_EDGES = 2 ** np.arange(MAX_EVENT_HITS.bit_length() + 1)
ENERGY_EDGES = np.array([0, 0.5, 0.75, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 32])
"""In GeV. The last bin also takes all higher energies."""

# Errors are counted in fine bins, so memory does not grow with the file.
_ERROR_EDGES = {
    "direction_error_degrees": np.linspace(0, 180, 3601),
    "length_error": np.linspace(0, 4, 4001),
    "charge_error": np.linspace(0, 4, 4001),
}


class ProngCurves:
    """Compares each true prong with the predicted one that it is matched to."""

    def __init__(self) -> None:
        sizes = len(SIZE_EDGES) - 1
        # Rows of: prongs, their hits, those in the matched prong, and all of that prong's.
        self._by_size = np.zeros((4, sizes))
        self._by_energy = np.zeros((4, len(ENERGY_EDGES) - 1))
        self._errors = {n: np.zeros((sizes, len(e) - 1), np.int64) for n, e in _ERROR_EDGES.items()}

    def update(self, matches: Matches, energy: NDArray | None) -> None:
        """Add true prongs. `energy` is each event's, if it is known."""
        counts = np.ones(len(matches.size)), matches.size, matches.shared, matches.matched_size
        np.add.at(self._by_size.T, _bin(matches.size, SIZE_EDGES), np.column_stack(counts))
        if energy is not None:
            known = (own := energy[matches.event]) > 0
            rows = np.column_stack(counts)[known]
            np.add.at(self._by_energy.T, _bin(own[known], ENERGY_EDGES), rows)

    def update_geometry(self, matches: Matches, true: Prongs, found: Prongs) -> None:
        """Add how the matched prongs differ from what the true prongs' hits and vertex give."""
        own = np.flatnonzero(matches.matched != NONE)
        other = matches.matched[own]
        cosine = (true.direction_3d[own] * found.direction_3d[other]).sum(axis=1)
        with np.errstate(divide="ignore", invalid="ignore"):
            errors = {
                "direction_error_degrees": np.degrees(np.arccos(cosine.clip(-1, 1))),
                "length_error": np.abs(found.length[other] / true.length[own] - 1),
                "charge_error": np.abs(found.charge[other] / true.charge[own] - 1),
            }
        size = _bin(matches.size[own], SIZE_EDGES)
        for name, error in errors.items():
            defined = np.isfinite(error)
            np.add.at(
                self._errors[name], (size[defined], _bin(error[defined], _ERROR_EDGES[name])), 1
            )

    def medians(self) -> dict[str, float | None]:
        """Over all prongs, of the errors that any prong defines."""
        totals = {name: counts.sum(axis=0) for name, counts in self._errors.items() if counts.any()}
        return {f"prong_{name}": _median(name, counts) for name, counts in totals.items()}

    def by_size(self) -> dict[str, Any]:
        """A list for each score, with a value for each bin of true hits up to the largest used."""
        used = int(np.flatnonzero(self._by_size[0]).max(initial=-1)) + 1
        curves = {"edges": SIZE_EDGES[: used + 1].tolist(), **_shares(self._by_size[:, :used])}
        for name, counts in self._errors.items():
            if counts.any():
                curves[name] = [_median(name, own) for own in counts[:used]]
        return curves

    def by_energy(self) -> dict[str, Any]:
        """The same for the neutrino's true energy."""
        return {"edges": ENERGY_EDGES.tolist(), **_shares(self._by_energy)}


def _bin(values: NDArray, edges: NDArray) -> NDArray:
    return np.digitize(values, edges[1:-1])


def _shares(sums: NDArray) -> dict[str, list[Any]]:
    prongs, hits, shared, matched = sums.tolist()
    return {
        "prongs": [int(count) for count in prongs],
        "segmentation_accuracy": [s / n if n else None for s, n in zip(shared, hits, strict=True)],
        "matched_purity": [s / n if n else None for s, n in zip(shared, matched, strict=True)],
    }


def _median(name: str, counts: NDArray) -> float | None:
    """The lower edge of the bin that holds it."""
    if not counts.any():
        return None
    return float(_ERROR_EDGES[name][np.searchsorted(counts.cumsum(), counts.sum() / 2)])
