"""The real scheduler refuses a node for its volumes when deskfit does, and in the same words."""

import pytest

from deskfit.model.pods import parse_pod
from deskfit.scheduler.filtering import FilterResults
from deskfit.scheduler.scenario import Scenario
from testbed import wait_for
from tests.support.engine import mounting, node, running, workload
from tests.support.storage import (
    WITH_CSI,
    attach_limit,
    capacity,
    claim,
    disk,
    driver,
    storage_class,
    storage_engine,
    volume,
)


def holder(claim_name):
    return running("holder", "n0", 0, volumes=mounting(claim_name))


FULL, TRACKED = [attach_limit("n0", 1), holder("other")], [driver(capacity=True), storage_class()]
CASES = {
    "the attach limit": ([*disk("other"), *disk("home"), *FULL], "max volume count"),
    "a volume that is attached already": ([*disk("home"), attach_limit("n0", 1), holder("home")], None),
    "another driver": ([*disk("other", by="nfs.example.org"), *disk("home"), *FULL], None),
    "a volume that is yet to be made": ([storage_class(), *disk("other"), claim("home"), *FULL], "max volume count"),
    "too little storage": ([*TRACKED, capacity("n0", "5Gi"), claim("home")], "free storage"),
    "no capacity reported": ([*TRACKED, claim("home")], "free storage"),
    "the largest volume": ([*TRACKED, capacity("n0", "1Ti", maximumVolumeSize="5Gi"), claim("home")], "free storage"),
    "a ready-made volume": ([*TRACKED, volume("spare"), claim("home")], None),
    "ReadWriteOncePod": ([*disk("home", "ReadWriteOncePod"), holder("home")], "ReadWriteOncePod"),
}


@pytest.fixture
def cluster(plane):
    plane.create(node("n0"))
    yield plane
    kinds = ("Pod", "PersistentVolumeClaim", "PersistentVolume", "CSINode", "CSIDriver", "CSIStorageCapacity")
    for kind in (*kinds, "StorageClass", "Node"):
        plane.delete(kind)
    wait_for(lambda: not any(map(plane.list, kinds)), "the volumes to go")


@pytest.mark.cluster
@pytest.mark.parametrize(("objects", "words"), CASES.values(), ids=CASES)
def test_the_scheduler_agrees(cluster, objects, words):
    def bound():
        claims = cluster.list("PersistentVolumeClaim")
        return all(one["status"]["phase"] == "Bound" for one in claims if "volumeName" in one["spec"])

    def outcome():
        pod = cluster.get("Pod", "desk")
        conditions = pod["status"].get("conditions", ())
        said = next((one["message"] for one in conditions if one.get("reason") == "Unschedulable"), "")
        # The scheduler's caches may be a moment behind, so it is given time to reach the expected end.
        return "placed" if pod["spec"].get("nodeName") else said if words and words in said else None

    for obj in objects:
        cluster.create(obj)
    wait_for(bound)
    engine = storage_engine(*(obj for kind in ("Node", *WITH_CSI) for obj in cluster.list(kind)))
    manifest = workload(kind="Pod", volumes=mounting("home"))
    filtered = FilterResults(Scenario(engine.fleet), parse_pod(manifest, "default"))
    reasons = [why.message for why in filtered.rejections if why.nodes]
    cluster.create(manifest)
    real = wait_for(outcome)
    if words:
        assert len(reasons) == 1 and words in reasons[0]
        # The words for ReadWriteOncePod differ between versions.
        assert (words if words == "ReadWriteOncePod" else f"1 {reasons[0]}.") in real
    else:
        assert (real, reasons) == ("placed", [])
