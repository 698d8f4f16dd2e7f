"""Writes cluster files, and times commands as whole processes."""

import compileall
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import orjson

import deskfit
from bench.fleet import Json

LOAD = (sys.executable, "-c", "import sys, deskfit; deskfit.Cluster.from_files(sys.argv[1])")


class Cost(NamedTuple):
    seconds: float
    peak: float  # MiB

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.peak:.0f} MiB at the peak"

    def beside(self, other: "Cost") -> str:
        longer, larger = self.seconds / other.seconds, self.peak / other.peak
        return f"{self}; {longer:.1f} times the time, {larger:.1f} times the memory"


def compile_source() -> None:
    """As pip does. A checkout may have no bytecode."""
    compileall.compile_dir(Path(deskfit.__file__).parent, quiet=1)


def write_list(path: Path, objects: Iterable[Json]) -> Path:
    with path.open("wb") as file:
        file.write(b'{"apiVersion":"v1","items":[')
        file.writelines(b"," * bool(index) + orjson.dumps(obj) for index, obj in enumerate(objects))
        file.write(b'],"kind":"List"}')
    return path


def cost_of(*command: str | Path, runs: int = 3) -> Cost:
    """The median time and memory. Linux counts the caller's peak memory in the command's, so keep the caller small."""
    costs = []
    for _ in range(runs):
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert os.waitstatus_to_exitcode(status) in (0, 1), command
        costs.append(Cost(time.perf_counter() - started, usage.ru_maxrss / 1024))
    return Cost(*map(statistics.median, zip(*costs, strict=True)))
