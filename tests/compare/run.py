"""Compares the output of check, render, plan, capacity, explain and audit between a commit and the checkout.

    python -m tests.compare.run --base d81dca5 --seeds 200

It prints how many outputs differ in each field, with examples, and exits with 1 if any do.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.compare.inputs import every_input
from tests.support.files import ROOT

_JSON = ("--format", "json")


def commands_for(given, folder):
    """Writes an input's files, and returns its command lines by name."""

    def path_of(objects, role):
        if isinstance(objects, Path):
            return str(objects)
        path = folder / f"{given.name.replace('/', '-')}-{role}.json"
        path.write_text("".join(f"{json.dumps(obj)}\n" for obj in objects))
        return str(path)

    view = ["--cluster", path_of(given.cluster, "cluster"), *(["-n", given.namespace] if given.namespace else [])]
    manifests = [path_of(given.manifests, "manifests")] if given.manifests else []
    commands = {
        "plan": ["plan", *manifests, *given.question, *view, *_JSON],
        "capacity": ["capacity", *view, *_JSON],
        "audit": ["audit", *view, *_JSON],
    }
    if manifests:
        base = ["--base", path_of(given.base, "base")] if given.base else []
        commands["check"] = ["check", *manifests, *base, "--allow-empty", *view, *_JSON]
        commands["render"] = ["render", *manifests, *view]
        commands["explain"] = ["explain", *manifests, *view, *_JSON]
    return {f"{command} {given.name}": arguments for command, arguments in commands.items()}


def answers(sources, commands, folder):
    """Runs the commands under each source tree, side by side."""
    listing = folder / "commands.json"
    listing.write_text(json.dumps(commands))
    outputs = [folder / f"answers-{number}.json" for number in range(len(sources))]
    running = []
    for source, output in zip(sources, outputs, strict=True):
        environment = os.environ | {"PYTHONPATH": str(source), "PYTHONHASHSEED": "1", "DESKFIT_DEBUG": "1"}
        with output.open("w") as stream:
            command = [sys.executable, Path(__file__).with_name("answer.py"), listing]
            running.append(subprocess.Popen(command, stdout=stream, env=environment))
    if any([process.wait() for process in running]):  # noqa: C419
        sys.exit("a command ended in a traceback")
    return [json.loads(output.read_text()) for output in outputs]


def differences(old, new, field=""):
    """Yields each field that differs, with both values. The entries of a list share one name."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from differences(old.get(key), new.get(key), f"{field}.{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for before, after in zip(old, new, strict=True):
            yield from differences(before, after, field)
    elif old != new:
        yield field, old, new


def by_field(old, new):
    """Groups the differences by command and field, and then by input."""
    found = {}
    for name in old:
        command, given = name.split(" ", 1)
        for field, before, after in differences(old[name], new[name]):
            found.setdefault(command + field.removeprefix(".output"), {}).setdefault(given, (before, after))
    return found


def report(found, total, examples):
    for field, inputs in sorted(found.items()):
        print(f"{field}: {len(inputs)}")
        for given, (before, after) in list(inputs.items())[:examples]:
            print(f"    {given}: {json.dumps(before)[:200]} -> {json.dumps(after)[:200]}")
    changed = {(field.partition(".")[0], given) for field, inputs in found.items() for given in inputs}
    print(f"{len(changed)} of {total} outputs differ")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--base", required=True, help="the commit to compare with")
    parser.add_argument("--seeds", type=int, default=200, help="how many seeded clusters of each kind")
    parser.add_argument("--examples", type=int, default=3, help="how many to show of each difference")
    parser.add_argument("--keep", type=Path, help="a folder in which the inputs and the answers stay")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="deskfit-compare-") as name:
        folder = options.keep or Path(name)
        folder.mkdir(exist_ok=True)
        archive = subprocess.check_output(["git", "archive", options.base, "app"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        commands = {}
        for given in every_input(range(options.seeds)):
            commands |= commands_for(given, folder)
        found = by_field(*answers([folder / "app", ROOT / "app"], commands, folder))
    report(found, len(commands), options.examples)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
