"""How the views of a detector see space."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat, model_validator

from pyg_hep.settings import Settings

__all__ = ["DETECTORS", "Detector"]

Vector = tuple[float, float, float]


class Detector(Settings):
    """Each view projects space onto the shared axis, and onto an axis of its own.

    A config may instead give a name from `DETECTORS`.

    Attributes:
        pitch: Centimetres per unit of `pos`, along the shared axis and across it.
        shared_axis: Its direction in space.
        view_axes: The direction in which each view's second coordinate grows.
        views_share_charge: Whether each view gets a part of a particle's charge, as NOvA's
            alternating planes do. In a wire chamber, every view sees all of it.
    """

    pitch: tuple[PositiveFloat, PositiveFloat]
    shared_axis: Vector
    view_axes: tuple[Vector, ...] = Field(min_length=2)
    views_share_charge: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if value.casefold() not in DETECTORS:
            raise ValueError(f"expected {' or '.join(DETECTORS)}, or the detector's settings")
        return DETECTORS[value.casefold()].model_dump()

    @model_validator(mode="after")
    def _check_axes(self) -> Self:
        shared = np.array(self.shared_axis)
        across = np.array(self.view_axes)
        lengths = np.linalg.norm([shared, *across], axis=1)
        if not (np.allclose(lengths, 1, atol=0.01) and np.allclose(across @ shared, 0, atol=0.01)):
            raise ValueError("expected unit vectors, with view_axes at right angles to shared_axis")
        return self

    def charge(self, value: NDArray, seen: NDArray) -> NDArray:
        """Whole charges, from the `value` (N, views) of the views where each is `seen`."""
        return value.sum(axis=1) / (1 if self.views_share_charge else seen.sum(axis=1))

    def displacement(self, steps: NDArray) -> NDArray:
        """The vectors (N, 3) in cm that best explain `steps` (N, views, 2), in units of `pos`.

        A view may be NaN. Unless two views with different axes are left, so is the vector.
        """
        seen = np.isfinite(steps).all(axis=2)
        along, across = np.moveaxis(np.nan_to_num(steps) * self.pitch, 2, 0)
        axes = seen[:, :, None] * np.array(self.view_axes)
        enough = np.linalg.matrix_rank(axes, tol=0.01) == 2
        sideways = np.einsum("nav,nv->na", np.linalg.pinv(axes, rtol=0.01), across)
        forward = (along * seen).sum(axis=1) / np.maximum(seen.sum(axis=1), 1)
        return np.where(enough[:, None], sideways + np.outer(forward, self.shared_axis), np.nan)


DETECTORS = {
    "nova": Detector(
        pitch=(13.28, 3.97),
        shared_axis=(0, 0, 1),
        view_axes=((1, 0, 0), (0, 1, 0)),
        views_share_charge=True,
    ),
    "microboone": Detector(
        pitch=(0.0549, 0.3),
        shared_axis=(1, 0, 0),
        view_axes=((0, -0.866, 0.5), (0, 0.866, 0.5), (0, 0, 1)),
    ),
}
