"""Manifests as text, and ways to read them and to run commands on them."""

import io
import json
import re
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import yaml

from deskfit.cli.main import main
from deskfit.manifests.reading import read_manifests

ROOT = Path(__file__).parents[2]
EXAMPLES, CLUSTERS = ROOT / "examples", ROOT / "tests/data/clusters"
ON_FLEET = ("--profiles", ROOT / "policies", "--cluster", EXAMPLES / "fleet.yaml")
DESKFIT = Path(sys.executable).with_name("deskfit")

# One replica for each zone of the example fleet. `replicas` is on line 7.
SPREAD = """\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  namespace: studio
spec:
  replicas: 3
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app: web
  template:
    metadata:
      labels:
        app: web
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - topologyKey: topology.kubernetes.io/zone
            labelSelector:
              matchLabels:
                app: web
      containers:
      - name: main
        image: web
        resources:
          requests:
            cpu: "2"
"""
TOO_MANY = SPREAD.replace("replicas: 3", "replicas: 4")


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def report(self):
        return json.loads(self.out)

    @property
    def verdicts(self):
        return {workload["name"]: workload["verdict"] for workload in self.report["workloads"]}

    @property
    def rules(self):
        return {finding["rule"] for workload in self.report["workloads"] for finding in workload["findings"]}


def run(*arguments, stdin=""):
    """Runs a command in this process. An unexpected exception fails the test."""
    out, err = io.StringIO(), io.StringIO()
    given = io.TextIOWrapper(io.BytesIO(as_bytes(stdin)))
    with redirect_stdout(out), redirect_stderr(err), patch("sys.stdin", given):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as end:
            status = end.code
    assert "internal error" not in err.getvalue()
    return Result(status or 0, out.getvalue(), err.getvalue())


def check(manifests, *options):
    """The JSON report on manifests, on the example fleet."""
    return run("check", "-", *ON_FLEET, "--format", "json", *options, stdin=manifests)


def as_bytes(content):
    if isinstance(content, dict | list):
        content = yaml.safe_dump_all(content if isinstance(content, list) else [content])
    return content.encode() if isinstance(content, str) else content


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(as_bytes(content))
    return path


def read(content):
    with patch("sys.stdin", io.TextIOWrapper(io.BytesIO(as_bytes(content)))):
        return read_manifests(["-"])


def objects(content):
    found = read(content)
    assert not found.errors
    return [document.obj for document in found.documents]


def write_chart(folder):
    """A chart whose one workload is SPREAD, with the value `replicas`."""
    write(folder / "Chart.yaml", "apiVersion: v2\nname: web\nversion: 1.0.0\n")
    write(folder / "values.yaml", "replicas: 3\n")
    write(folder / "templates/web.yaml", SPREAD.replace("replicas: 3", "replicas: {{ .Values.replicas }}"))
    write(folder / "templates/service.yaml", "apiVersion: v1\nkind: Service\nmetadata: {name: web}\n")
    return folder


def recipe(word, page="recipes.md"):
    """The one code block of a page of the manual that has this word."""
    blocks = re.findall(r"```\w*\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    [block] = (text for text in blocks if word in text)
    return block
