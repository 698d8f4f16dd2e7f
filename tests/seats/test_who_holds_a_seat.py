"""Preemption, quotas and pods that could take no seat."""

import pytest

from deskfit.model.names import ZONE
from deskfit.model.waiting import format_time
from tests.devices import builders
from tests.support.engine import GPU, bound_claim, engine_of, mounting, node, profile, quota, running, thing, workload
from tests.support.insight import on_cluster
from tests.support.seats import A10_THEN_T4, SHARED, FrontDesk, a10, desk, refused_by_scheduler, t4, tier_of

CLASS_QUOTA = f"{builders.NVIDIA}.deviceclass.resource.k8s.io/devices"
BY_CLAIM = profile("desk", gpu={"allocation": "dra"}, fallback=A10_THEN_T4["fallback"])


def claiming(*objects):
    front = FrontDesk()
    front.engine = builders.engine_of(*builders.CLASSES, t4("t", 4), BY_CLAIM, *objects)
    return front


def test_a_pod_that_pod_security_will_refuse_holds_no_seat():
    strict = thing("Namespace", "strict", metadata={"labels": {"pod-security.kubernetes.io/enforce": "restricted"}})
    front = FrontDesk(a10("a"), strict, desk(whenFull="deny"))
    front.admit(namespace="strict")
    assert front.next_gpu() == GPU


@pytest.mark.parametrize(("policy", "expected"), [("next-tier", [SHARED, SHARED]), ("preempt", [GPU, SHARED])])
def test_two_preemptors_do_not_count_on_one_victim(policy, expected):
    of = desk(fallback=A10_THEN_T4["fallback"] | {"whenCanPreempt": policy})
    assert FrontDesk(a10("a"), t4("t"), of, running("victim", "a")).burst(2, priority=10) == expected


@pytest.mark.parametrize(("devices", "tier"), [(3, 0), (4, 1)])
def test_a_claim_for_four_devices_holds_four_seats(devices, tier):
    pending = builders.desktops(kind="Pod", name="trainer")
    front = claiming(*builders.machine("a", *["L4"] * 4), builders.template(builders.asking(count=devices)), pending)
    assert tier_of(front.admit()) == tier


def test_a_pod_that_lacks_its_template_holds_no_seat():
    assert tier_of(claiming(*builders.machine("a", "L4"), builders.desktops(kind="Pod", name="stuck")).admit()) == 0


def test_a_burst_does_not_overrun_a_quota_on_devices():
    front = claiming(*builders.machine("a", *["L4"] * 4), quota({CLASS_QUOTA: 2}, {CLASS_QUOTA: 0}))
    assert [tier_of(front.admit()) for _ in range(4)] == [0, 0, 1, 1]


def test_under_a_full_quota_on_devices_a_restarted_desktop_gets_its_own_seat_back():
    _, claim = builders.holder("desk-0", "a", 0)  # its Pod has gone, and it has not yet
    front = claiming(*builders.machine("a", "L4"), claim, quota({CLASS_QUOTA: 1}, {CLASS_QUOTA: 1}))
    assert tier_of(front.admit(name="desk-0")) == 0


def test_a_quota_that_lags_sends_no_pod_to_a_full_tier():
    lagging = quota({f"requests.{GPU}": 1}, {f"requests.{GPU}": 1})
    taken = running("other", "t", resources={"limits": {SHARED: "1"}}, namespace="other")
    assert FrontDesk(a10("a"), t4("t", 1), taken, desk(), lagging).next_gpu(owner="web") == GPU


def test_the_tries_that_a_lagging_quota_refuses_hold_nothing():
    lagging = quota({f"requests.{GPU}": 2}, {f"requests.{GPU}": 2})
    assert FrontDesk(a10("a", 2), t4("t"), desk(), lagging).burst(5, owner="web") == [GPU] * 5


def test_a_try_that_is_refused_while_its_predecessor_fills_the_quota_holds_nothing():
    front = FrontDesk(a10("a", 2), t4("t"), desk(), quota({f"requests.{GPU}": 1}, {f"requests.{GPU}": 0}))
    leaving = front.run("a", owner="web")
    leaving["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    front.engine.put(leaving)
    front.engine.put(quota({f"requests.{GPU}": 1}, {f"requests.{GPU}": 1}))
    assert front.burst(3, owner="web") == [GPU] * 3


def test_a_pod_that_claims_a_device_that_no_node_has_holds_no_cpu():
    large = {"resources": {"requests": {"cpu": "10"}}}
    stuck = builders.desktops(kind="Pod", name="stuck", tolerations=[{"operator": "Exists"}], **large)
    front = claiming(builders.template(), refused_by_scheduler(stuck))
    assert front.next_gpu(**large) == SHARED


def test_a_pod_that_seems_past_its_quota_in_every_tier_gets_one_with_room_in_case_it_is_admitted():
    front = FrontDesk(a10("a"), t4("t"), desk(), running("other", "a"), quota({"pods": 1}, {"pods": 1}))
    assert front.next_gpu(owner="web") == SHARED


@pytest.mark.parametrize("stage", ["its claim is charged", "its claim is allocated"])
def test_a_sibling_that_is_about_to_be_bound_with_its_claim_holds_its_zone(stage):
    tiers = {"gpu": {"allocation": "dra"}, "fallback": A10_THEN_T4["fallback"] | {"cpu": True}}
    machine = builders.machine("a", "L4")
    machine[0]["metadata"]["labels"][ZONE] = "a"
    front = claiming(*machine, t4("t", zone="a"), node("plain", "b", 0), profile("desk", **tiers, ha={"level": "zone"}))
    first = front.admit(owner="web")
    first["metadata"]["creationTimestamp"] = format_time(front.now)
    front.engine.put(builders.template(name=first["spec"]["resourceClaims"][0]["resourceClaimTemplateName"]))
    front.engine.put(first)
    charged, allocated = (
        quota({CLASS_QUOTA: 1}, {CLASS_QUOTA: 1}),
        builders.holder(first["metadata"]["name"], "a", 0)[1],
    )
    front.engine.put(charged if stage == "its claim is charged" else allocated)
    assert tier_of(front.admit(owner="web")) == 2


def test_a_pod_that_has_no_choice_and_is_past_its_quota_holds_nothing():
    full = quota({f"requests.{GPU}": 0}, {f"requests.{GPU}": 0})
    plain = profile("plain", gpu={"models": ["A10"]})
    front = FrontDesk(a10("a"), t4("t"), desk(), plain, full)
    front.admit(labels={"deskfit.io/profile": "plain"}, owner="web")
    assert not front.engine.holds


def test_past_its_quota_a_controllers_pod_does_not_wait_for_a_gpu_that_no_node_has():
    front = FrontDesk(t4("t"), desk(), quota({f"requests.{SHARED}": 1}, {f"requests.{SHARED}": 0}))
    assert front.burst(2, owner="web") == [SHARED, SHARED]


def test_a_desktop_whose_zone_is_down_is_not_told_to_try_again():
    nodes = a10("a", zone="a", cordoned=True), a10("b", zone="b"), node("cpu", gpus=0)
    front = FrontDesk(*nodes, *bound_claim("home", ZONE, "a"), desk(whenFull="deny", fallback=None))
    message = front.review(front.pod(volumes=mounting("home"))).message
    assert "a node has to come back" in message and "try again" not in message


def test_explain_does_not_call_a_stateful_set_that_waits_a_stuck_update():
    cluster = [a10("a"), running("other", "a"), desk(fallback=None)]
    manifest = workload(1, 0, kind="StatefulSet", labels={"deskfit.io/profile": "desk"})
    pod = engine_of(*cluster).render(manifest).pod
    pod["metadata"]["ownerReferences"] = [{"kind": "StatefulSet", "name": "desk", "controller": True}]
    text = on_cluster([*cluster, manifest, refused_by_scheduler(pod)], "explain", "sts/desk").out
    assert "waits" in text and "never finish" not in text
