"""Timing, peak memory and tables, for every benchmark."""

import argparse
import ctypes
import gc
import re
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

Job = Callable[[], object]


def argument_parser(doc: str | None) -> argparse.ArgumentParser:
    """A parser whose help is a script's docstring."""
    layout = argparse.RawDescriptionHelpFormatter
    return argparse.ArgumentParser(description=doc, formatter_class=layout)


def seconds(job: Job, device: str = "cpu") -> float:
    """The time of one call."""
    start = time.perf_counter()
    job()
    if device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start


def median_seconds(jobs: Sequence[Job], device: str = "cpu", rounds: int = 3) -> list[float]:
    """The median time of each job. They take turns, so that a busy moment slows them all."""
    for job in jobs:
        seconds(job, device)
    repeats = [max(1, min(round(0.03 / seconds(job, device)), 100)) for job in jobs]
    times: list[list[float]] = [[] for _ in jobs]
    for _ in range(rounds):
        for job, count, own in zip(jobs, repeats, times, strict=True):
            own += [seconds(job, device) for _ in range(count)]
    return [statistics.median(own) for own in times]


def peak_megabytes(job: Job, device: str = "cpu") -> float:
    """How far `job` raises the process's resident memory, or the GPU's. It needs Linux."""
    gc.collect()
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        job()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    ctypes.CDLL(None).malloc_trim(0)  # or the job would reuse freed pages unseen
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = _high_water_mark()
    job()
    return max(_high_water_mark() - before, 0) / 1e6


def _high_water_mark() -> int:
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kilobytes)


def print_row(cells: Sequence[object]) -> None:
    """One line of a Markdown table."""
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_table(header: str, rows: Sequence[Sequence[object]] = ()) -> None:
    """A Markdown table, whose column names are separated by semicolons."""
    names = header.split("; ")
    print()
    for line in names, ["---"] * len(names), *rows:
        print_row(line)


def verdict(value: float, target: float, at_most: bool = False) -> str:
    """Whether a target is met."""
    met = value <= target if at_most else value >= target
    return f"{'at most ' * at_most}{target:.3g}: {'met' if met else 'MISSED'}"
