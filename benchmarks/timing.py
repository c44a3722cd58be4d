"""What the timings share. It imports no PyTorch, so that a script can first limit the instructions."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

# These make oneDNN, PyTorch's own kernels and MKL behave as on a CPU with neither AVX-512 nor bfloat16.
AVX2 = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
# A child starts with its parent's peak memory, so a small process stands between. It prints seconds and KiB.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Run(NamedTuple):
    seconds: float
    peak_gb: float


def restart_limited_to_avx2() -> None:
    """Start this script again with the limit, unless it has it. The libraries read it when they are imported."""
    if not AVX2.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | AVX2)


def measure(command: Sequence[object], folder: Path | None = None, environment: dict[str, str] | None = None) -> Run:
    """Run a whole command in `folder`, with these further variables. Linux only."""
    words = [sys.executable, "-c", _MEASURE, *map(str, command)]
    seconds, peak_kib = subprocess.check_output(words, cwd=folder, env=os.environ | (environment or {})).split()
    return Run(float(seconds), int(peak_kib) * 1024 / 1e9)


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def warm_seconds(work: Callable[[], object], count: int = 5) -> float:
    """The median of `count` calls, after one that is not counted."""
    work()
    return statistics.median(seconds_of(work) for _ in range(count))


def print_table(corner: str, columns: dict[str, dict[str, str]]) -> None:
    """As Markdown. Each column maps the rows' names to its cells."""
    print("|", " | ".join([corner, *columns]), "|")
    print("|---" * (len(columns) + 1) + "|")
    for row in dict.fromkeys(row for column in columns.values() for row in column):
        print("|", " | ".join([row, *(column.get(row, "") for column in columns.values())]), "|", flush=True)
