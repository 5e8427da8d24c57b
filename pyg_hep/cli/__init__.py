"""The `pyg-hep` command."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from pyg_hep.cli.parser import build_parser
from pyg_hep.errors import InputError
from pyg_hep.signals import QUEUE_SIGNALS

__all__ = ["main", "program", "run_reporting_errors"]

_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def program() -> int:
    """`main`, for a process that ends with it.

    Taking torch's modules apart would be a fifth of a short command. So after `predict` or
    `generate` has closed its file, the process ends as soon as all exit handlers have run.
    """
    status = None

    @atexit.register  # first, so that it runs last
    def end_now() -> None:
        options = build_parser().parse_args() if status == 0 else None
        if options and options.command in ("predict", "generate") and not options.plugin:
            print(end="", flush=True)  # unlike `sys.stdout.flush`, this allows for a closed one
            os._exit(0)

    status = main()
    return status


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    options = build_parser().parse_args(arguments)
    if arguments is None:
        # A batch queue's signals must unwind the stack, or scratch files would stay behind.
        for number in QUEUE_SIGNALS:
            signal.signal(number, lambda number, _frame: sys.exit(128 + number))
        # Python would spend a fifth of a short command searching torch's modules for garbage.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    if options.threads:
        _limit_threads(options.threads)

    def job() -> None:
        for plugin in getattr(options, "plugin", None) or ():
            _import_file(Path(plugin).expanduser())
        options.run(options)

    return run_reporting_errors(job)


def _import_file(path: Path) -> None:
    """As a module of its folder, so that worker processes can import it too."""
    if path.suffix != ".py" or not path.is_file():
        raise InputError(f"{path}: no such Python file")
    sys.path.append(str(path.resolve().parent))
    found = None if "." in path.stem else find_spec(path.stem)
    if not (
        found and found.origin and os.path.isfile(found.origin) and path.samefile(found.origin)
    ):
        raise InputError(f"{path}: its name is another module's, or has a dot; rename the file")
    import_module(path.stem)


def _limit_threads(threads: int) -> None:
    """Libraries read these variables when they are imported, which not every command does."""
    for name in "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS":
        os.environ[name] = str(threads)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(threads)


def run_reporting_errors(job: Callable[[], object]) -> int:
    """Run `job`. Bad input becomes one line on standard error and a non-zero status."""
    try:
        job()
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    return 0
