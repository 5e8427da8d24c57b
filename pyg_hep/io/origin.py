"""What made an output. This one record settles what may be replaced, and what may be joined."""

import hashlib
import json
import secrets
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from pyg_hep.errors import InputError
from pyg_hep.io.hdf5 import HDF5File
from pyg_hep.io.input_file import InputFile
from pyg_hep.settings import Settings

__all__ = ["Origin", "chosen_seed", "digest", "in_job_order"]

_ATTRIBUTE = "origin"


class Origin(Settings):
    """An HDF5 output stores it as JSON, in its attribute `origin`.

    Attributes:
        command: The one that wrote it. Another tool's file has none.
        model: A digest of the model's weights.
        request: A digest of the input and the settings, which all jobs of an array share.
        seed: Of its random numbers.
        particle: A digest of the settings that, with the seed, decide each shower of a gun.
        job: Its number in an array, and how many jobs that has.
    """

    command: str | None = None
    model: str | None = None
    request: str | None = None
    seed: int | None = None
    particle: str | None = None
    job: tuple[int, int] = (0, 1)

    @classmethod
    def of(cls, file: InputFile) -> Self:
        """What a file stores. Up to release 0.3.0 that was only its job."""
        if not isinstance(file, HDF5File):
            return cls()
        ours = file.attribute("format_version") is not None
        job = file.attribute("job")
        if ours and (stored := file.texts(_ATTRIBUTE)) is not None:
            try:
                return cls.read(json.loads(stored[0]), f"{file.path}: {_ATTRIBUTE}")
            except IndexError, json.JSONDecodeError:
                raise file.error(f"its attribute {_ATTRIBUTE} is damaged") from None
        values: dict[str, Any] = {"job": np.ravel(job).tolist()} if np.size(job) == 2 else {}
        if ours and "class_probability" in file.names():
            values["command"] = "predict"
        elif ours and values:
            values["command"] = "generate"
        return cls.read(values, file.path)

    def is_other_share(self, other: Self) -> bool:
        """Whether the two are from different jobs of one array."""
        same_array = (self.request, self.job[1]) == (other.request, other.job[1])
        return same_array and self.job != other.job

    def attributes(self) -> dict[str, Any]:
        """What to store. The job and the seed also stand alone, for a reader with no JSON."""
        seed = {} if self.seed is None else {"seed": self.seed}
        return {_ATTRIBUTE: self.model_dump_json(exclude_none=True), "job": self.job, **seed}


def chosen_seed(seed: int | None) -> int:
    """The user's seed, or else a fresh one, so that two runs never repeat each other by default."""
    if seed is not None and not 0 <= seed < 2**63:
        raise InputError(f"expected a seed from 0 to 2**63 - 1, got {seed}")
    return secrets.randbits(63) if seed is None else int(seed)


def digest(*parts: Any) -> str:
    """A short fingerprint of arrays and of plain values."""
    state = hashlib.sha256()
    for part in parts:
        state.update(part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode())
    return state.hexdigest()[:16]


def in_job_order(files: Sequence[InputFile], one_result: bool = False) -> list[int]:
    """The places of the files, with the shares of each array put in order.

    An array must be complete, though one share may be opened alone. With `one_result`, that is
    refused too, and all files must come from one model.
    """
    origins = [Origin.of(file) for file in files]
    order = list(range(len(files)))
    arrays: dict[Any, list[int]] = defaultdict(list)
    drawn: dict[Any, dict[tuple[int, int], int]] = defaultdict(dict)
    for place, (file, origin) in enumerate(zip(files, origins, strict=True)):
        file.close()
        if one_result and origin.model != origins[0].model:
            raise file.error(f"is from another model than {files[0].path}; score them apart")
        alike = drawn[origin.model, origin.particle or origin.request, origin.seed]
        other = alike.get(origin.job, next(iter(alike.values()), place))
        if origin.seed is not None and other != place and not origin.is_other_share(origins[other]):
            raise file.error(
                f"has the same seed and settings as {files[other].path}, so the same events; "
                f"leave one out"
            )
        alike[origin.job] = place
        if origin.job[1] > 1 and (one_result or len(files) > 1):
            arrays[origin.model, origin.request].append(place)
    for places in arrays.values():
        by_job = sorted(places, key=lambda place: origins[place].job)
        found = [origins[place].job for place in by_job]
        # Arrays with other seeds are further samples of the same thing.
        jobs = found[0][1]
        repeats = max(len(found) // found[0][1], 1)
        if found != [(job, jobs) for job in range(jobs) for _ in range(repeats)]:
            listed = ", ".join(f"{job}/{count}" for job, count in found[:12])
            if len(found) > 12:
                listed += ", ..."
            raise files[places[0]].error(
                f"expected one file from each job of its array, but got the jobs {listed}; "
                f"run the missing jobs, or leave out the files of other arrays"
            )
        for place, other in zip(places, by_job, strict=True):
            order[place] = other
    return order
