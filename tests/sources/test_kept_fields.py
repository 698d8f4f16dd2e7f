"""A snapshot keeps every field that is read: on each recorded case, the commands answer as on the whole cluster."""

import json

import pytest

from deskfit.manifests.reading import ClusterFile
from tests.support.files import ROOT, run, write

CASES = sorted(path.parent for path in (ROOT / "tests/data/cases").glob("*/*/cluster.yaml"))


def answers(case, cluster):
    base = ("--base", case / "base.yaml") if (case / "base.yaml").exists() else ()
    commands = [("check", case / "manifest.yaml", "--allow-empty", *base), ("capacity",), ("audit",)]
    results = [run(*command, "--cluster", cluster, "--format", "json") for command in commands]
    return [(result.status, result.out and result.report) for result in results]


def test_there_are_cases_with_running_pods_and_with_devices():
    assert {"running", "devices"} <= {case.parent.name for case in CASES}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_snapshot_gives_the_answers_of_its_cluster(case, tmp_path):
    # A snapshot is sorted, and the order of nodes decides which examples a message names.
    objects = [document.obj for document in ClusterFile(case / "cluster.yaml").documents()]
    objects.sort(key=lambda obj: (obj["kind"], obj["metadata"].get("namespace", ""), obj["metadata"]["name"]))
    empty = [{"apiVersion": "v1", "kind": f"{kind}List", "items": []} for kind in listed_in(case / "cluster.yaml")]
    cluster = write(tmp_path / "cluster", "\n".join(map(json.dumps, [*empty, *objects])))
    whole = answers(case, cluster)
    assert run("snapshot", "--cluster", cluster, "-o", tmp_path / "snapshot").status == 0
    (tmp_path / "snapshot").replace(cluster)
    assert answers(case, cluster) == whole


def listed_in(path):
    file = ClusterFile(path)
    list(file.documents())
    return file.listed


def test_a_snapshot_of_version_0_1_says_that_its_pods_have_lost_their_rules(tmp_path):
    old = ROOT / "tests/data/snapshots/version-1.json"
    again = write(tmp_path / "again.json", run("snapshot", "--cluster", old).out)
    new = write(tmp_path / "new.json", run("snapshot", "--cluster", ROOT / "examples/fleet.yaml").out)
    files = [ClusterFile(path) for path in (old, again, new)]
    assert all(list(file.documents()) for file in files)
    assert [file.has_pod_rules for file in files] == [False, False, True]
    assert not {"CSINode", "ResourceSlice", "PodDisruptionBudget"} & (files[0].listed | files[0].incomplete)
