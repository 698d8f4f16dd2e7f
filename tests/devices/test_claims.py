"""Verdicts, rollouts and words for pods that claim devices."""

import pytest

from deskfit.model.fields import InvalidObject
from deskfit.model.pod_info import Owner
from deskfit.model.pods import parse_pod
from deskfit.scheduler.filtering import FilterResults
from deskfit.scheduler.scenario import Scenario
from tests.devices.builders import (
    API,
    ATTRIBUTES,
    CLASSES,
    NIC,
    PCIE_ROOT,
    allocated,
    asking,
    claim,
    desktops,
    engine_of,
    gpu,
    holder,
    is_model,
    machine,
    nic,
    resource_slice,
    template,
    uses,
)
from tests.devices.scenarios import DEVICE_QUOTA
from tests.support import engine as build
from tests.support.engine import assert_fixes_work, finding, outcome

ANY, L4, BIG, ALL = asking(), asking(is_model("L4")), asking(is_model("L40S")), asking(count=None)
TWO_L4 = machine("a", "L4", "L4")
MIXED = machine("a", "L40S", "L40S", "T4", "T4")
ROOTS = [*machine("a", gpu("L4", 1), gpu("L4", 2), gpu("L4")), resource_slice("a", [nic(2), nic(3)], NIC)]
SHARED = claim(ANY)
TAINTED = {"taints": [{"key": "hot", "effect": "NoSchedule"}]}
NOT_READY = ["node.kubernetes.io/not-ready"]


def judge(objects, manifest, **options):
    engine = engine_of(*CLASSES, *objects)
    judgement = engine.judge(manifest, **options)
    assert_fixes_work(engine, manifest, judgement, **options)
    return judgement


def words(judgement):
    return "\n".join(line for one in judgement.findings for line in (one.message, *one.details, *one.hints))


VERDICTS = {
    "a device for each": ([*TWO_L4, template()], 2, "fits", (2, 2)),
    "too few devices": ([*TWO_L4, template()], 3, "impossible", (2, 2)),
    "a count is met on one node": (
        [*machine("a", "L4"), *machine("b", "L4"), template(asking(count=2))],
        1,
        "impossible",
        (0, 0),
    ),
    "a held device": ([*TWO_L4, *holder("x", "a", 0), template()], 2, "waits", (1, 1)),
    "a DaemonSet's device is held for good": (
        [*TWO_L4, *holder("x", "a", 0, owner=("DaemonSet", "d")), template()],
        2,
        "impossible",
        (1, 1),
    ),
    "a device whose pod has gone": ([*TWO_L4, holder("x", "a", 0)[1], template()], 2, "fits", (2, 2)),
    "admin access holds nothing": (
        [*TWO_L4, allocated(claim(name="x"), "a", [0], ["x"], adminAccess=True), template()],
        2,
        "fits",
        (2, 2),
    ),
    "admin access needs nothing free": (
        [*TWO_L4, *holder("x", "a", 0, 1), template(ALL | {"adminAccess": True})],
        5,
        "fits",
        (5, 5),
    ),
    "all takes the node": ([*TWO_L4, *machine("b"), template(ALL)], 2, "impossible", (1, 1)),
    "all waits for the last": ([*TWO_L4, *holder("x", "a", 0), template(ALL)], 1, "waits", (0, 0)),
    "alternatives add up at best": ([*MIXED, template([BIG, asking(count=2)])], 3, "may-fit", (2, 3)),
    "the first alternative binds for now only": ([*TWO_L4, template([asking(count=2), ANY])], 2, "waits", (1, 1)),
    "the order of devices decides": ([*MIXED, template(ANY, BIG)], 2, "may-fit", (1, 2)),
    "the search backtracks": ([*machine("a", "L40S", "T4"), template(ANY, BIG)], 1, "fits", (1, 1)),
    "a match across drivers": (
        [*ROOTS, template(ANY, asking(device_class=NIC), match=PCIE_ROOT)],
        2,
        "impossible",
        (1, 1),
    ),
    "a match skips what lacks the attribute": ([*ROOTS, template(match=PCIE_ROOT)], 3, "impossible", (2, 2)),
    "an error may stop the pod": (
        [*ROOTS, template(asking("device.attributes['resource.kubernetes.io'].pcieRoot != ''"))],
        1,
        "may-fit",
        (0, 1),
    ),
    "all against a constraint is an error": (
        [*ROOTS, *machine("b", gpu("L4", 1)), template(ALL, match=PCIE_ROOT)],
        1,
        "may-fit",
        (0, 1),
    ),
    "more than a claim holds": ([*machine("a", *["L4"] * 40), template(asking(count=33))], 1, "impossible", (0, 0)),
    "only the newest generation": (
        [*TWO_L4, resource_slice("a", [gpu()], name="new", generation=2), template()],
        2,
        "impossible",
        (1, 1),
    ),
    "a pool that lacks a slice": (
        [TWO_L4[0], resource_slice("a", [gpu()], resourceSliceCount=2), template()],
        2,
        "waits",
        (0, 1),
    ),
    "no slice at all": ([build.node("a", gpus=0), template()], 1, "waits", (0, 0)),
    "no template yet": (TWO_L4, 9, "waits", (0, 0)),
    "no class yet": ([*TWO_L4, template(asking(device_class="other"))], 1, "waits", (0, 0)),
    "a driver that runs nowhere yet": ([*TWO_L4, template(asking(device_class=NIC))], 1, "waits", (0, 0)),
    "a GPU node whose driver restarts": (
        [*TWO_L4, build.node("b", gpus=0, labels={"nvidia.com/gpu.present": "true"}), template()],
        3,
        "waits",
        (2, 2),
    ),
    "a GPU node of the device plugin": (
        [*TWO_L4, build.node("b", labels={"nvidia.com/gpu.present": "true"}), template()],
        3,
        "impossible",
        (2, 2),
    ),
    "a node that is starting": ([*TWO_L4, build.node("b", gpus=0, taints=NOT_READY), template()], 3, "waits", (2, 2)),
    "a cordoned node without devices": (
        [*TWO_L4, build.node("b", gpus=0, cordoned=True), template()],
        3,
        "impossible",
        (2, 2),
    ),
    "a quota on devices": ([*TWO_L4, template(), build.quota({DEVICE_QUOTA: "1"})], 2, "impossible", (1, 1)),
    "a quota that others use": (
        [*MIXED, *holder("x", "a", 0), template(), build.quota({DEVICE_QUOTA: "2"})],
        2,
        "waits",
        (1, 1),
    ),
    "all costs 32": ([*TWO_L4, template(ALL), build.quota({DEVICE_QUOTA: "31"})], 1, "impossible", (0, 0)),
    "alternatives cost the largest": (
        [*MIXED, template([ANY, asking(count=2)]), build.quota({DEVICE_QUOTA: "3"})],
        2,
        "impossible",
        (1, 1),
    ),
    "a quota on claims": (
        [*TWO_L4, template(), build.quota({"count/resourceclaims.resource.k8s.io": "1"})],
        2,
        "impossible",
        (1, 1),
    ),
    "a quota on the plain resource": (
        [*TWO_L4, template(), build.quota({"requests.nvidia.com/gpu": "0"})],
        2,
        "fits",
        (2, 2),
    ),
}


@pytest.mark.parametrize(("objects", "replicas", "verdict", "placed"), VERDICTS.values(), ids=VERDICTS)
def test_verdict(objects, replicas, verdict, placed):
    assert outcome(judge(objects, desktops(replicas))) == (verdict, placed)


@pytest.mark.parametrize(
    ("objects", "replicas", "expected"),
    [
        pytest.param([SHARED], 4, ("fits", (4, 4)), id="one device serves them all"),
        pytest.param([SHARED], 6, ("may-fit", (4, 6)), id="they follow the first"),
        pytest.param([SHARED], 9, ("impossible", (4, 8)), id="onto one node"),
        pytest.param(
            [allocated(SHARED, "a", [0], ["x"]), build.running("x", "a", 0)], 6, ("waits", (4, 4)), id="or its users"
        ),
        pytest.param([], 1, ("waits", (0, 0)), id="it may be created yet"),
    ],
)
def test_replicas_that_share_a_claim(objects, replicas, expected):
    nodes = [*machine("a", "L4", cpu="4"), *machine("b", "L4", cpu="8")]
    manifest = desktops(replicas, shared=True, resources={"requests": {"cpu": "1"}})
    assert outcome(judge([*nodes, *objects], manifest)) == expected


def test_a_claim_serves_256_pods():
    objects = [*machine("a", "L4", resources={"pods": "500"}), SHARED]
    assert outcome(judge(objects, desktops(300, shared=True))) == ("impossible", (256, 256))


def test_no_pod_is_evicted_for_its_devices():
    objects = [*TWO_L4, *holder("x", "a", 0, 1), template()]
    assert outcome(judge(objects, desktops(priority=1000))) == ("waits", (0, 0))


def test_a_vanished_node_may_bring_its_devices_back():
    engine = engine_of(*CLASSES, *TWO_L4, build.node("b", gpus=0), template())
    assert engine.judge(desktops(3)).verdict == "impossible"
    engine.fleet.nodes.put(engine.fleet.nodes.get("b"), vanished=True)
    assert engine.judge(desktops(3)).verdict == "waits"


def test_a_pool_may_add_nodes_with_devices():
    pool = build.thing("DesktopPool", "more", "deskfit.io/v1alpha1", spec={"labels": {"pool": "more"}, "maxNodes": 2})
    judgement = judge([*TWO_L4, template(), pool], desktops(3))
    assert judgement.verdict == "waits" and finding(judgement, "needs-scale-up")


def network_attached():
    attached = resource_slice("a", [gpu()], name="fabric")
    return attached | {"spec": attached["spec"] | {"nodeName": None, "allNodes": True, "pool": {"name": "fabric"}}}


@pytest.mark.parametrize(
    ("objects", "said"),
    [
        ([*machine("a", gpu(**TAINTED)), template(asking(tolerations=[{"operator": "Exists"}]))], "is tainted"),
        ([*machine("a", gpu(consumesCounters=[{"counterSet": "x", "counters": {"a": {}}}])), template()], "counters"),
        ([*machine("a", gpu(allowMultipleAllocations=True)), template()], "shared between claims"),
        ([*TWO_L4, network_attached(), template()], "several nodes"),
        ([*TWO_L4, template(asking(capacity={"requests": {"memory": "1Gi"}}))], "share of a device"),
        ([*TWO_L4, template(asking(allocationMode="Most"))], "newer Kubernetes"),
        ([*TWO_L4, template(asking(*["true" + " " * 10_000] * 7))], "64 KiB of selectors"),
        ([*TWO_L4, template(asking("'\ud800' == ''"))], "cannot compile"),
    ],
)
def test_what_is_not_modelled_is_unknown(objects, said):
    judgement = judge(objects, desktops(9))
    assert judgement.verdict == "unknown" and said in words(judgement)


def test_an_unmodelled_device_that_no_request_selects_does_not_matter():
    assert judge([*machine("a", "L4", gpu("T4", **TAINTED)), template(L4)], desktops()).verdict == "fits"


@pytest.mark.parametrize("unlisted", ["DeviceClass", "ResourceSlice", "ResourceClaimTemplate"])
def test_what_the_view_lacks_is_not_taken_to_be_absent(unlisted):
    objects = [obj for obj in (*CLASSES, *TWO_L4, template()) if obj["kind"] != unlisted]
    judgement = engine_of(*objects, listed={obj["kind"] for obj in objects}).judge(desktops())
    assert judgement.verdict == "unknown" and unlisted in words(judgement)


def test_a_class_that_serves_a_plain_resource_matters_only_where_there_are_devices():
    serving = build.thing("DeviceClass", "plain", API, spec={"extendedResourceName": build.GPU})
    plugin_nodes = [serving, build.node("p"), build.node("cpu", gpus=0)]
    assert judge(plugin_nodes, build.workload(2)).verdict == "impossible"
    assert judge([*plugin_nodes, *TWO_L4], build.workload(2)).verdict == "unknown"


def running_replicas(request=ANY):
    return [obj for n in range(2) for obj in holder(f"desk-{n}", "a", n, make=build.replica, request=request)]


@pytest.mark.parametrize(
    ("objects", "manifest", "rollout"),
    [
        pytest.param([*TWO_L4, template()], desktops(2), "stuck", id="no spare device"),
        pytest.param([*MIXED, template()], desktops(2), "completes", id="a spare one"),
        pytest.param([*TWO_L4, template()], desktops(2, outer=build.rolling(0, 1)), "completes", id="no surge"),
        pytest.param([*TWO_L4, template()], desktops(2, kind="StatefulSet"), "completes", id="a StatefulSet"),
        pytest.param([*machine("a", "L4"), SHARED], desktops(2, shared=True), "completes", id="a shared claim"),
        pytest.param([*MIXED, template(), build.quota({DEVICE_QUOTA: "2"})], desktops(2), "stuck", id="no spare quota"),
        pytest.param([*TWO_L4, *running_replicas(), template()], desktops(2), "stuck", id="running pods hold them"),
        pytest.param([*TWO_L4, *running_replicas(L4), template()], desktops(2), "stuck", id="under another claim too"),
        pytest.param(
            [*MIXED, *running_replicas(BIG), template(asking(is_model("T4")))], desktops(2), "completes", id="or others"
        ),
        pytest.param(
            [*TWO_L4, build.replica("desk-0", "a", 0), build.replica("desk-1", "a", 0), template()],
            desktops(2),
            "completes",
            id="or none",
        ),
    ],
)
def test_rollout(objects, manifest, rollout):
    judgement = judge(objects, manifest)
    assert (judgement.verdict, judgement.rollout) == ("fits", rollout)


def test_a_pod_that_a_what_if_puts_on_a_node_takes_devices():
    fleet = engine_of(*CLASSES, *machine("a", "L40S", "T4"), template(BIG), template(name="any")).fleet
    big, other = (
        parse_pod({"spec": build.pod_spec(0, resourceClaims=uses(name))}, "default") for name in ("gpu", "any")
    )

    def room(rival):
        filtered = FilterResults(Scenario(fleet).assume(pods=[rival.on_node("a", "x", Owner("Pod", "x"))]), big)
        [problem] = filtered.problems()
        return int(filtered.surely(problem).room.sum()), int(problem.room.sum())

    assert (room(big), room(other)) == ((0, 0), (0, 1))


@pytest.mark.parametrize(
    ("objects", "said"),
    [
        ([*MIXED, template(L4)], ["== 'NVIDIA L4'`", "NVIDIA L40S with 46068Mi, Tesla T4 with 15360Mi"]),
        ([*TWO_L4, template(asking(f"{ATTRIBUTES}.productname == ''"))], ["did you mean gpu.nvidia.com/productName?"]),
        ([*TWO_L4, *holder("secret", "a", 0, 1, namespace="hidden"), template()], ["1 has no free device of class"]),
        ([*ROOTS, template(asking(count=2), match=PCIE_ROOT)], [f"agree in {PCIE_ROOT}"]),
        (TWO_L4, ["ResourceClaimTemplate gpu does not exist in this namespace"]),
    ],
)
def test_a_finding_says_what_is_lacking_and_names_no_other_namespace(objects, said):
    judgement = judge(objects, desktops())
    assert finding(judgement, "device-unavailable").path == ("spec", "template", "spec", "resourceClaims")
    assert all(part in words(judgement) for part in said), words(judgement)
    assert "secret" not in words(judgement) and "hidden" not in words(judgement)


def test_many_unlike_requests_give_wider_bounds():
    """32 requests that each select another part of 60 devices."""
    cards = [gpu(attributes={"index": {"int": index}}) for index in range(60)]
    requests = [asking(f"({ATTRIBUTES}.index * {n + 3}) % 61 < 40") for n in range(32)]
    engine = engine_of(*CLASSES, *machine("a", *cards), template(*requests))
    assert outcome(engine.judge(desktops(kind="Pod"))) == ("may-fit", (0, 1))


@pytest.mark.parametrize(
    ("obj", "path"),
    [
        (template(asking(count="two")), "requests[0].exactly.count: expected a whole number"),
        (template({"count": 1}), "deviceClassName: a request for devices needs a class"),
        (template(*[ANY] * 33), "requests: has 33 items; Kubernetes allows 32"),
        (resource_slice("a", [gpu(("L4", "lots"))]), "devices[0].capacity.memory: 'lots' is not a quantity"),
        (resource_slice("a", [gpu(attributes={"type": "gpu"})]), "attributes.type: expected a mapping"),
    ],
)
def test_a_malformed_object_names_its_field(obj, path):
    with pytest.raises(InvalidObject) as refused:
        engine_of(obj)
    assert path in str(refused.value)
