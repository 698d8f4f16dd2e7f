"""Runs each command of a JSON file, and prints the outputs as JSON. It works with any release on the Python path."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path

import yaml

from deskfit.cli.main import main


def answer(arguments):
    out, err, status = io.StringIO(), io.StringIO(), None
    with redirect_stdout(out), redirect_stderr(err):
        try:
            main(arguments)
        except SystemExit as end:
            status = end.code
    output = out.getvalue()
    with suppress(ValueError):
        output = json.loads(output) if "--format" in arguments else list(yaml.load_all(output, yaml.CSafeLoader))
    return {"status": status, "output": output, "errors": err.getvalue().splitlines()}


if __name__ == "__main__":
    commands = json.loads(Path(sys.argv[1]).read_text())
    json.dump({name: answer(arguments) for name, arguments in commands.items()}, sys.stdout, default=str)
