"""Upgrades the chart and the stored data of 0.2.0 with `--reuse-values`, which knows no value of the controller."""

import json
import os
from pathlib import Path

import pytest

from testbed import chart, wait_for
from testbed.release import Release
from testbed.server import DESKFIT
from tests.devices.builders import CLASSES, HAS_DRA, machine
from tests.support.cluster import pod
from tests.support.files import run
from tests.support.seats import GPU, SHARED, a10, gpu_of, t4

RELEASED = Path(__file__).with_name("0.2.0")
VALUES = {"replicas": 1, "shutdownDelaySeconds": 1, "dra": {"createTemplates": True}}
NODES = [a10("a10", 1, "a"), t4("t4", 1, "b"), *machine("dra", "L40S", "L40S"), *CLASSES]


def stored(*kinds):
    objects = map(json.loads, (RELEASED / "stored.jsonl").read_text().splitlines())
    return [obj for obj in objects if obj["kind"] in kinds]


@pytest.fixture(scope="module")
def upgraded(plane):
    if not HAS_DRA:
        pytest.skip("the stored data has a claim template")
    for name in (chart.NAMESPACE, "desks"):
        plane.add_namespace(name)
    plane.kubectl("create", "-f", RELEASED / "chart" / "crds")
    for obj in (*NODES, *stored("ConfigMap", "DesktopProfile", "DesktopPool", "ResourceClaimTemplate")):
        obj["metadata"].get("labels", {}).pop("app.kubernetes.io/version", None)  # Helm has to own it
        plane.create(obj)
    for obj in stored("Pod"):
        plane.create(obj)
    with Release(plane, VALUES, RELEASED / "chart", Path(os.environ.get("DESKFIT_RELEASE") or DESKFIT)) as release:
        plane.kubectl("apply", "--server-side", "--force-conflicts", "-f", chart.CHART / "crds")
        assert release.upgrade({}, "--reuse-values") == [0]
        release.start_controller()
        release.wait_until_reseating()
        yield release


def test_no_desktop_is_outdated_and_each_can_be_applied_again(plane, upgraded):
    for name, pods in (("desk", 3), ("claims", 1)):
        wait_for(lambda: plane.get("DesktopProfile", name).get("status", {}).get("pods") == pods, name)  # noqa: B023
        assert plane.get("DesktopProfile", name)["status"]["outdatedPods"] == 0
    for obj in stored("Pod"):
        manifest = obj["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"]
        plane.kubectl("apply", "-f", "-", stdin=manifest)


def test_claims_of_the_old_template_and_of_a_new_one_are_served(plane, upgraded):
    plane.create(pod("newer", "desks", "claims"))
    assert plane.node_of("claimant", "desks") == plane.node_of("newer", "desks") == "dra"


def test_a_desktop_that_waited_under_the_old_release_gets_the_seat_that_comes_free(plane, upgraded):
    upgraded.stop_controller()
    upgraded.upgrade({"reseat": {"barePods": True}})
    upgraded.start_controller()
    assert [gpu_of(plane.get("Pod", name, "desks")) for name in ("first", "second", "third")] == [GPU, SHARED, GPU]
    plane.delete("Pod", "second", "desks")
    wait_for(lambda: plane.list("Pod", "desks", fields="spec.nodeName=t4,metadata.name=third"), "the slice")
    for process in (upgraded.controller, upgraded.replicas[0].process):
        assert "forbidden" not in process.output().lower()


def test_its_snapshot_opens_whole():
    result = run("capacity", "--cluster", RELEASED / "snapshot.json", "--format", "json")
    found = {one["name"]: (one["running"], one["pending"], one["free"]) for one in result.report["profiles"]}
    assert (found, "left out" in result.err) == ({"claims": (1, 0, 1), "desk": (2, 1, 0)}, False)
