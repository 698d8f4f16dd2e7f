"""Taints, shared counters, shareable cards and classes that serve plain requests. These rest on reading the source."""

import json

import pytest

from deskfit.api.rendering import claim_templates
from tests.devices.builders import API, CLASSES, NVIDIA, asking, desktops, engine_of, gpu, holder, machine, template
from tests.support.cases import CASES, Case
from tests.support.engine import GPU, node, outcome, profile, quota, thing, workload
from tests.support.files import objects
from tests.support.seats import LABEL, SHARED, FrontDesk, gfd, gpu_of, pool_of_a10, t4, tier_of

TO_SLICES = {"gpus": [{"models": ["T4"], "sharing": "time-slicing"}]}


def judged(*objects, replicas=1, request=None):
    return outcome(engine_of(*CLASSES, template(request or asking()), *objects).judge(desktops(replicas)))


def front_desk(*objects):
    front = FrontDesk()
    front.engine = engine_of(*objects)
    return front


def of_profile(section, *cards):
    engine = engine_of(*CLASSES, *machine("a", *cards), profile("desk", gpu={"allocation": "dra", **section}))
    return engine.judge(workload(kind="Pod", gpus=0, labels={LABEL: "desk"})).verdict


@pytest.mark.parametrize(("effect", "verdict"), [("NoSchedule", "waits"), ("NoExecute", "waits"), ("None", "fits")])
def test_a_taint_bars_a_device_for_now(effect, verdict):
    tainted = machine("a", gpu(taints=[{"key": "xid", "effect": effect}]))
    assert judged(*tainted)[0] == verdict
    tolerant = asking(tolerations=[{"operator": "Exists"}])
    assert judged(*tainted, request=tolerant)[0] == ("fits" if effect == "None" else "unknown")


@pytest.mark.parametrize(
    ("selector", "free"),
    [(None, 3), ({}, 0), ({"pool": "a"}, 1), ({"driver": NVIDIA, "device": "dev-1"}, 2), ({"driver": "x"}, 3)],
)
def test_a_rule_taints_the_devices_that_it_selects(selector, free):
    rule = thing("DeviceTaintRule", "r", API, spec={"deviceSelector": selector, "taint": {"effect": "NoSchedule"}})
    assert judged(*machine("a", "L4", "L4"), *machine("b", "L4"), rule, replicas=3)[1] == (free, free)


def partitioned(*draws):
    """Devices that draw these amounts on one counter of 4."""
    cards = [gpu(consumesCounters=[{"counterSet": "card", "counters": {"parts": {"value": str(n)}}}]) for n in draws]
    host, published = machine("a", *cards)
    published["spec"]["sharedCounters"] = [{"name": "card", "counters": {"parts": {"value": "4"}}}]
    return host, published


def test_one_device_of_a_counter_set_is_sure_and_none_beside_one_that_drains_it():
    assert judged(*partitioned(4, 2, 2)) == ("fits", (1, 1))
    assert judged(*partitioned(4, 2, 2), replicas=2) == ("may-fit", (1, 2))
    assert judged(*partitioned(4, 2, 2), *holder("whole", "a", 0)) == ("waits", (0, 0))
    assert judged(*partitioned(4, 2, 2), *holder("half", "a", 1), replicas=2) == ("waits", (1, 1))


def test_an_exclusive_desktop_shares_no_card_and_only_a_cluster_that_can_share_is_asked():
    shareable = gpu(allowMultipleAllocations=True)
    assert (of_profile({}, shareable), of_profile({}, shareable, "L4")) == ("impossible", "fits")
    engine = engine_of(*CLASSES, *machine("a", "L4"), profile("desk", gpu={"allocation": "dra"}))
    rendered = engine.render(workload(kind="Pod", gpus=0, labels={LABEL: "desk"})).pod
    assert "allowMultiple" not in json.dumps(claim_templates(engine, rendered, "default"))


@pytest.mark.parametrize(
    ("capability", "verdict"),
    [("8.0.0", "impossible"), ("8.9.0", "fits"), ("10.3.0", "impossible"), ("12.0.0", "fits")],
)
def test_a_card_that_no_list_has_renders_unless_its_chip_is_for_compute(capability, verdict):
    card = gpu(("NVIDIA X900", "80Gi"), attributes={"cudaComputeCapability": {"version": capability}})
    assert of_profile({"graphics": True}, card) == verdict


@pytest.mark.parametrize("name", ["GRID A100-4C", "NVIDIA A10-24Q", "NVIDIA H100XM-1-10C"])
def test_an_exclusive_desktop_gets_no_vgpu(name):
    assert of_profile({}, gpu((name, "24Gi"))) == "impossible"


SERVING = [
    one | {"spec": one["spec"] | {"extendedResourceName": GPU}} for one in CLASSES if one["metadata"]["name"] == NVIDIA
]


def test_a_class_serves_plain_requests_until_its_cards_are_taken():
    cards = machine("a", "L4", "L4", labels=gfd("NVIDIA-L4", 23034, 2))
    plugin = node("p", labels=gfd("NVIDIA-L4", 23034, 1))
    front = front_desk(*SERVING, *cards, plugin, t4("t"), profile("desk", gpu={"models": ["L4"]}, fallback=TO_SLICES))
    front.run("p")
    assert [gpu_of(front.admit()) for _ in range(3)] == [GPU, GPU, SHARED]


def test_a_quota_that_may_count_claims_makes_a_sure_fallback_come_first():
    desk = profile("desk", gpu={"allocation": "dra"}, fallback=TO_SLICES)
    for used, tier in [(0, 0), (1, 1)]:
        limit = quota({f"requests.{GPU}": 1}, {f"requests.{GPU}": used})
        assert tier_of(front_desk(*SERVING, *machine("a", "L4"), t4("t"), desk, limit).admit()) == tier


@pytest.mark.parametrize(("allocatable", "tier"), [({GPU: 1}, 1), ({"cpu": 8}, 0)])
def test_a_claim_does_not_wait_for_a_pool_whose_cards_a_device_plugin_serves(allocatable, tier):
    desk = profile("desk", gpu={"allocation": "dra"}, fallback=TO_SLICES)
    assert tier_of(front_desk(*CLASSES, pool_of_a10(allocatable=allocatable), t4("t"), desk).admit()) == tier


@pytest.mark.parametrize(("stored", "rollout"), [({}, "uncertain"), ({"uid": "1"}, "completes")])
def test_a_stateful_sets_max_unavailable_counts_once_it_is_stored(stored, rollout):
    case = Case(CASES / "dra-and-quotas/statefulset-max-unavailable")
    (manifest,) = objects((case.folder / "manifest.yaml").read_text())
    manifest["metadata"] |= stored
    assert engine_of(*case.cluster).judge(manifest).rollout == rollout
