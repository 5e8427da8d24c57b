"""A command replaces only its own kind of output, and writes it only under a name that fits."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import h5py

from pyg_hep.errors import InputError
from pyg_hep.io.hdf5 import HDF5File
from pyg_hep.io.input_file import InputFile
from pyg_hep.io.origin import Origin
from pyg_hep.io.outputs import PathLike, real_path, require_writable

__all__ = ["IMAGE_MARK", "is_own_output", "require_own_output"]

IMAGE_MARK = "a figure by pyg_hep"
"""Our figures have this in their metadata."""

_SUFFIXES = {
    "HDF5": (".h5", ".hdf5", ".hdf"),
    "CSV": (".csv",),
    "Parquet": (".parquet", ".pq"),
    "ONNX": (".onnx",),
    "safetensors": (".safetensors",),
    "JSON": (".json",),
    "an image": (".png", ".pdf", ".svg", ".jpg", ".jpeg"),
    "other data": (".root", ".npy", ".npz", ".pt", ".pkl", ".gz", ".zip", ".xlsx", ".tsv"),
    "other text": (".yaml", ".yml", ".xml", ".py"),
}
_PEEK_BYTES = 1 << 20


def require_own_output(
    path: PathLike, command: str, kind: str, overwrite: bool, inputs: Iterable[PathLike] = ()
) -> None:
    """Refuse a name that promises another format than `kind`, or a file that is not `command`'s.

    One of `inputs` is refused even with `overwrite`.
    """
    require_writable([path], inputs)
    suffix = Path(path).suffix.casefold()
    if any(suffix in own for name, own in _SUFFIXES.items() if name != kind):
        raise InputError(
            f"{path}: this output is {kind}, not {suffix}; end its name in {_SUFFIXES[kind][0]}"
        )
    target = real_path(path)
    is_free = not target.is_file() or not target.stat().st_size
    if overwrite or is_free or is_own_output(target, command, kind):
        return
    way_out = "overwrite=True" if kind == "safetensors" else "--overwrite"
    raise InputError(
        f"{path}: exists, and is not an output of {command}; choose another name, or give {way_out}"
    )


def is_own_output(path: Path, command: str, kind: str) -> bool:
    """Whether there is a file, and it bears the mark of `command`'s outputs of that kind."""
    with suppress(InputError, ValueError, OSError):
        return _IS_OWN[kind](InputFile(path), command)
    return False


def _head(file: InputFile) -> bytes:
    return file.read_bytes(0, _PEEK_BYTES)


def _tail(file: InputFile) -> bytes:
    return file.read_bytes(max(file.absolute.stat().st_size - _PEEK_BYTES, 0))


def _is_own_hdf5(file: InputFile, command: str) -> bool:
    return h5py.is_hdf5(file.absolute) and Origin.of(HDF5File(file.path)).command == command


def _is_own_parquet(file: InputFile, _command: str) -> bool:
    from pyarrow import parquet

    stored = parquet.read_metadata(file.absolute)
    if b"pyg_hep" not in (stored.metadata or {}):
        return False
    if not stored.num_rows:
        return True
    first, second = (stored.row_group(0).column(n).compression for n in range(2))
    return (first, second) == ("UNCOMPRESSED", "SNAPPY")


def _is_own_json(file: InputFile, _command: str) -> bool:
    scores = json.loads(file.read_bytes())
    return isinstance(scores, dict) and "format_version" in scores


_IS_OWN: dict[str, Callable[[InputFile, str], bool]] = {
    "HDF5": _is_own_hdf5,
    "JSON": _is_own_json,
    # These have no place for an origin, so marks have to do. See `TableWriter` for tables'.
    "CSV": lambda file, _: _head(file).startswith(b'event,"'),
    "an image": lambda file, _: IMAGE_MARK.encode() in _head(file) + _tail(file),
    "Parquet": _is_own_parquet,
    "ONNX": lambda file, _: (
        file.read_bytes(0, 1) == b"\x08" and b"\n\x0eformat_version" in _tail(file)
    ),
    "safetensors": lambda file, _: (
        (head := file.read_bytes(8, _PEEK_BYTES)).startswith(b"{")
        and b'"format_version"' in head
        and b'"training_state' not in head
    ),
}
