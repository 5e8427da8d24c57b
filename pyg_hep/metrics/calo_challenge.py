"""The CaloChallenge's high-level features of showers in a cylinder, and its scores of them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyg_hep.geometry import Cylinder
from pyg_hep.metrics.physics_distances import frechet_distance, kernel_distance
from pyg_hep.metrics.two_sample import MIN_SHOWERS, strong_auc

__all__ = ["Features", "challenge_scores", "high_level_features", "separation_power"]

Features = dict[str, NDArray]
"""Each has one row per shower, and one column per layer or one in all."""

_BINS = 50
_MEV = 1000.0
_EMPTY_LAYER_MEV = 1e-8
# These make up the vector that the challenge's classifier, FPD and KPD see.
_VECTOR = "incident_energy", "layer_energy", "centre_eta", "centre_phi", "width_eta", "width_phi"


def high_level_features(
    grid: Cylinder, momentum: NDArray, shower: NDArray, cell: NDArray, energy: NDArray
) -> Features:
    """From the particles and the result of `read_out`. Energies are log10 of MeV, and lengths mm.

    The challenge calls the two axes across the cylinder eta and phi. It gives those only for layers
    that have several sectors.
    """
    rings, sectors = grid.layer_shapes.T
    shape = len(momentum), len(rings)
    place = shower * len(rings) + cell[:, 2]

    def by_layer(values: NDArray | None) -> NDArray:
        return np.bincount(place, values, shape[0] * shape[1]).reshape(shape)

    layer_energy = by_layer(energy)
    share = energy / layer_energy.ravel()[place]
    features = {
        "incident_energy": np.log10(_MEV * momentum[:, None]),
        "response": layer_energy.sum(axis=1, keepdims=True) / momentum[:, None],
        "layer_energy": np.log10(_MEV * layer_energy + _EMPTY_LAYER_MEV),
        "sparsity": 1 - by_layer(None) / (rings * sectors),
    }
    eta, phi, _ = grid.centres(cell).astype(np.float64).T
    for axis, coordinate in ("eta", eta), ("phi", phi), ("r", np.hypot(eta, phi)):
        layers = slice(None) if axis == "r" else sectors > 1
        centre = by_layer(share * coordinate)
        width = np.sqrt(by_layer(share * (coordinate - centre.ravel()[place]) ** 2))
        features[f"centre_{axis}"] = centre[:, layers]
        features[f"width_{axis}"] = width[:, layers]
    return {name: values.astype(np.float32) for name, values in features.items()}


def challenge_scores(real: Features, other: Features) -> dict[str, Any] | None:
    """None for samples too small to score."""
    vectors = [np.column_stack([own[name] for name in _VECTOR]) for own in (real, other)]
    if min(map(len, vectors)) < MIN_SHOWERS:
        return None
    auc = strong_auc(*vectors)
    assert auc is not None
    powers = {
        name: [separation_power(*pair) for pair in zip(real[name].T, other[name].T, strict=True)]
        for name in real
    }
    return {
        "high_level_classifier": auc._asdict(),
        "fpd": frechet_distance(*vectors)._asdict(),
        "kpd": kernel_distance(*vectors)._asdict(),
        "separation_power": {name: float(np.mean(own)) for name, own in powers.items() if own},
        "separation_power_by_layer": {name: own for name, own in powers.items() if len(own) > 1},
    }


def separation_power(real: NDArray, other: NDArray) -> float:
    """Half the sum of (p - q)^2 / (p + q) over the bins: 0 for like histograms, and at most 1.

    The bins span the range of `real`, with one more on each side for what lies outside it.
    """
    edges = np.linspace(float(real.min()), float(real.max()), _BINS + 1)
    edges[-1] = np.nextafter(edges[-1], np.inf)
    p, q = (
        np.bincount(np.digitize(own.astype(np.float64), edges), minlength=_BINS + 2) / len(own)
        for own in (real, other)
    )
    used = p + q > 0
    return float(np.sum((p - q)[used] ** 2 / (p + q)[used]) / 2)
