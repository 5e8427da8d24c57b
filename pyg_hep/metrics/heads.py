"""The score of a user's extra head."""

import numpy as np
from numpy.typing import NDArray

__all__ = ["HeadScore"]


class HeadScore:
    """Accuracy if the result has a column for each class, and otherwise the RMS error.

    Rows whose truth is NaN, or a negative class, are left out.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._kind = "rms_error"
        self._total = 0.0
        self._count = 0

    def update(self, result: NDArray, truth: NDArray) -> None:
        """Add rows. A result whose shape fits neither kind of score adds nothing."""
        if result.size == truth.size:
            errors = result.astype(np.float64).ravel() - truth.ravel()
            terms = errors[~np.isnan(truth.ravel())] ** 2
        elif result.ndim == 2 and truth.size == len(result):
            self._kind = "accuracy"
            terms = (result.argmax(axis=1) == truth.ravel())[truth.ravel() >= 0]
        else:
            return
        self._total += float(terms.sum())
        self._count += len(terms)

    def headline(self) -> dict[str, float | None]:
        """The score, as `head_NAME_accuracy` or `head_NAME_rms_error`. With no truth it is None."""
        power = 1 if self._kind == "accuracy" else 0.5
        score = (self._total / self._count) ** power if self._count else None
        return {f"head_{self.name}_{self._kind}": score}
