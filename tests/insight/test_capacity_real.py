"""The free seats of `capacity` against the Pods that the real webhook and scheduler then place; and a live audit."""

from pathlib import Path

import pytest

from testbed import Refused, chart, serve, wait_for
from tests.support.cluster import deployment, pod, profile
from tests.support.engine import GPU, quota
from tests.support.files import run

FLEETS = Path(__file__).parents[1] / "data" / "fleets"
SLICED = {"sharing": "time-slicing"}
PROFILES = {
    "whole": {"gpu": {"minMemory": "24Gi"}, "ha": {"level": "zone"}},
    "two-cards": {"gpu": {"count": 2}},
    "sliced": {"gpu": SLICED, "resources": {"requests": {"cpu": 6}}},
    "mps": {"gpu": {"sharing": "mps", "models": ["L40S"]}},
    "mig": {"gpu": {"sharing": "mig", "minMemory": "24Gi", "graphics": True}},
    "vgpu": {"gpu": {"sharing": "vgpu", "minMemory": "4Gi"}},
    "one-a-host": {"gpu": {}, "ha": {"level": "host", "groupBy": "profile"}},
    "balanced": {"gpu": SLICED, "ha": {"level": "zone", "mode": "balanced", "groupBy": "profile"}},
    "near": {"gpu": {}, "near": [{"matchLabels": {"app": "busy-0"}, "level": "zone", "mode": "required"}]},
}
BUSY = {
    "whole-l4-1": {GPU: "3"},
    "whole-l40s-1": {GPU: "1"},
    "slice-t4-1": {"cpu": "20"},
    "slice-t4-2": {GPU: "1"},
    "mps-l40s-1": {GPU: "5"},
    "vgpu-a10-4q-1": {GPU: "1"},
    "mixed-pro6000-1": {"nvidia.com/mig-1g.24gb.gfx": "1"},
}


@pytest.fixture(scope="module", autouse=True)
def webhook(plane):
    for name in ("whole", "timeslice", "mps", "mig-mixed", "vgpu"):
        plane.add_nodes(FLEETS / f"gfd-{name}.yaml")
    chart.install_crds(plane)
    for name, spec in PROFILES.items():
        plane.create(profile(name, **spec))
    with serve(plane):
        yield


@pytest.fixture
def busy(plane, namespace):
    # So that the webhook warns of a Pod too many, and leaves the answer to the scheduler.
    plane.patch("Namespace", namespace, {"metadata": {"labels": {"deskfit.io/mode": "warn"}}})
    for index, (node, limits) in enumerate(BUSY.items()):
        container = {"name": "main", "image": "desktop", "resources": {"limits": limits}}
        plane.create(pod(f"busy-{index}", namespace, nodeName=node, containers=[container]))
    return namespace


def live(plane, *arguments):
    return run(*arguments, "--kubeconfig", plane.kubeconfig, "--format", "json").report


def seats(plane, name, *options):
    return live(plane, "capacity", name, *options)["profiles"][0]


def place(plane, namespace, name, count, prefix="seat"):
    """Creates bare Pods, and counts those that get a node."""
    created = []
    for index in range(count):
        try:
            created.append(plane.create(pod(f"{prefix}-{index}", namespace, name))["metadata"]["name"])
        except Refused as refusal:
            assert "exceeded quota" in str(refusal)

    def decided():
        pods = [one for one in plane.list("Pod", namespace) if one["metadata"]["name"] in created]
        return all(one["status"].get("conditions") for one in pods) and pods

    return sum("nodeName" in one["spec"] for one in wait_for(decided, "every pod's turn"))


@pytest.mark.parametrize("name", PROFILES)
def test_the_scheduler_fills_exactly_the_free_seats(plane, busy, name):
    assert place(plane, busy, name, 1, "first") == 1
    before = seats(plane, name, "-n", busy)
    assert 0 < before["free"] < before["total"]
    assert place(plane, busy, name, before["free"] + 2) == before["free"]
    after = seats(plane, name, "-n", busy)
    assert (after["free"], after["total"]) == (0, before["total"])
    assert (after["running"], after["pending"]) == (before["free"] + 1, 2)


def test_a_quota_holds_the_seats_of_its_namespace_down(plane, busy):
    plane.create(quota({f"requests.{GPU}": "14"}, namespace=busy))
    wait_for(lambda: plane.get("ResourceQuota", "team", busy)["status"].get("used"), "the quota's use")
    assert seats(plane, "whole")["free"] > 3
    assert seats(plane, "whole", "-n", busy)["free"] == place(plane, busy, "whole", 5) == 3


def test_the_status_of_each_profile_agrees(plane, busy):
    def statuses():
        found = {one["metadata"]["name"]: one.get("status", {}) for one in plane.list("DesktopProfile")}
        return {name: (status.get("eligibleNodes"), status.get("freeSeats")) for name, status in found.items()}

    counted = {one["name"]: (one["eligibleNodes"], one["free"]) for one in live(plane, "capacity")["profiles"]}
    assert wait_for(lambda: statuses() == counted, "the statuses")


def test_a_rollout_that_the_audit_warns_of_hangs_until_its_fix_is_applied(plane, namespace):
    def audit():
        return live(plane, "audit", "-n", namespace)["findings"]

    def running():
        return [one["status"]["phase"] for one in plane.list("Pod", namespace)].count("Running")

    selector = {"kubernetes.io/hostname": "whole-t4-1"}
    plane.create(deployment("pair", namespace, "two-cards", nodeSelector=selector))
    wait_for(lambda: running() == 1, "the replica")
    [stuck] = audit()
    assert stuck["rule"] == "rollout-stuck"

    plane.kubectl("rollout", "restart", "deployment/pair", "-n", namespace)
    wait_for(lambda: "Insufficient" in plane.kubectl("get", "pods", "-n", namespace, "-o", "yaml").stdout, "the hang")
    plane.patch("Deployment", "pair", stuck["fixes"][0]["patch"], namespace)
    plane.kubectl("rollout", "status", "deployment/pair", "-n", namespace, "--timeout=90s")
