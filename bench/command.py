"""`deskfit check`, timed as a whole process."""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import orjson
import yaml

from bench import fleet, reviews
from bench.report import target
from testbed.server import DESKFIT

_ROOT = Path(__file__).parents[1]
_RUNS = 60
_IMPORTS = "import pydantic, typer, yaml, numpy"


def _timed(*command: str | Path) -> tuple[float, float]:
    """Seconds, and peak MiB."""
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=_ROOT)
    _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) in (0, 1), command
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def run(nodes: int) -> None:
    print("\ndeskfit check, whole process")
    compileall.compile_dir(_ROOT / "app", quiet=1)  # as pip does; a checkout may have no bytecode
    check = [DESKFIT, "check", "examples/bad/too-few-domains.yaml", "--profiles", "policies/cad.yaml"]
    with tempfile.TemporaryDirectory(prefix="deskfit-bench-") as name:
        folder = Path(name)
        plain = reviews.deployment(1)
        del plain["spec"]["template"]["metadata"]["labels"]["deskfit.io/profile"]
        (folder / "plain.yaml").write_text(yaml.safe_dump(plain))
        commands = {
            "imports alone": [sys.executable, "-c", _IMPORTS],
            "imports and one model": [sys.executable, "-c", f"{_IMPORTS}\nclass One(pydantic.BaseModel): field: int"],
            "a file with no profile": [DESKFIT, "check", folder / "plain.yaml", "--cluster", "examples/fleet.yaml"],
            "a denied file with its profile": [*check, "--cluster", "examples/fleet.yaml"],
        }
        rounds = [[_timed(*command)[0] for command in commands.values()] for _ in range(_RUNS + 1)][1:]
        medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
        print(f"  imports alone: {medians[0] * 1000:.0f} ms; with one pydantic model: {medians[1] * 1000:.0f} ms")
        for what, median in list(zip(commands, medians, strict=True))[2:]:
            target(f"{what}, {median * 1000:.0f} ms, over the imports", median / medians[0], at_most=1.5)
        _many_workloads(folder, nodes)


def _many_workloads(folder: Path, nodes: int) -> None:
    cluster = folder / "cluster.json"
    with cluster.open("wb") as file:
        file.write(b'{"apiVersion":"v1","items":[')
        file.writelines(b"," * bool(index) + orjson.dumps(obj) for index, obj in enumerate(fleet.everything(nodes)))
        file.write(b'],"kind":"List"}')
    for count in (1, 1000):
        manifests = folder / "workloads.yaml"
        manifests.write_text(yaml.safe_dump_all([*fleet.profiles(), *map(reviews.deployment, range(count))]))
        seconds, peak = _timed(DESKFIT, "check", manifests, "--cluster", cluster)
        size = cluster.stat().st_size >> 20
        print(f"  {count} workloads on {nodes} nodes ({size} MiB of JSON): {seconds:.1f} s, {peak:.0f} MiB at the peak")
    profiles = folder / "profiles.yaml"
    profiles.write_text(yaml.safe_dump_all(fleet.profiles()))
    manifests.write_text(yaml.safe_dump(reviews.deployment(9)))
    for command in (["explain", manifests], ["capacity", "--html", folder / "page.html"], ["audit"]):
        seconds, peak = _timed(DESKFIT, *command, "--profiles", profiles, "--cluster", cluster)
        print(f"  {command[0]} on the same fleet: {seconds:.1f} s, {peak:.0f} MiB at the peak")
