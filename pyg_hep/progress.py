"""The one progress bar."""

from typing import Any

from tqdm.auto import tqdm

__all__ = ["progress_bar"]


def progress_bar(show: bool, label: str, total: float, **style: Any) -> tqdm[Any]:
    """A bar that appears only once a job has taken a second, so quick jobs stay silent."""
    style = {"unit": " events", **style}
    return tqdm(total=total, desc=label, disable=not show, delay=1, mininterval=0.5, **style)
