"""Who is queued, and who gets a seat that comes free. No cluster is involved."""

import pytest

from deskfit.admission.reseating import Action
from deskfit.model.names import ZONE
from tests.support.engine import GPU, bound_claim, mounting, quota, thing
from tests.support.insight import as_json, on_cluster
from tests.support.seats import SHARED, FrontDesk, a10, desk, moves, refused_by_scheduler, t4

LIFT, ANEW, TELL = Action.LIFT_GATE, Action.MAKE_ANEW, Action.TELL
GATE = {"name": "deskfit.io/queue"}


def full_house(when_full="queue", *more, **settings):
    """One A10 in zone a and one slice in zone b, both taken."""
    front = FrontDesk(a10("a", zone="a"), t4("t", 1, zone="b"), desk(whenFull=when_full), *more, **settings)
    front.taken = [front.run("a", name="on-a10"), front.run("t", name="on-slice")]
    return front


def arrive(front, name, **options):
    front.now += 1
    pod = front.admit(name=name, **options)
    pod["metadata"]["name"] = name
    front.engine.put(pod if is_queued(pod) else refused_by_scheduler(pod))
    front.now += 10  # past any hold
    return pod


def leave(front, name):
    front.engine.remove("Pod", "default", name)


def is_queued(pod):
    return GATE in pod["spec"].get("schedulingGates", ())


def test_a_full_profile_queues_with_a_time_in_milliseconds():
    front = full_house()
    front.now = 1_000.123
    pod = front.admit()
    assert is_queued(pod) and pod["metadata"]["annotations"]["deskfit.io/queued-at"] == "1970-01-01T00:16:40.123Z"
    assert moves(front) == []


def test_a_late_comer_queues_behind_a_desktop_that_waits_for_the_free_seat():
    front = full_house()
    arrive(front, "first", owner="first")
    leave(front, "on-slice")
    assert is_queued(arrive(front, "late", owner="late"))
    assert moves(front) == [(ANEW, "first", SHARED)]


def test_the_highest_priority_is_served_first_and_then_the_oldest():
    front = full_house()
    for name, priority in [("z-oldest", 0), ("a-younger", 0), ("m-urgent", 5)]:
        arrive(front, name, owner=name, priority=priority, preemptionPolicy="Never")
    leave(front, "on-a10")
    assert moves(front) == [(LIFT, "m-urgent", GPU)]
    leave(front, "on-slice")
    assert moves(front) == [(LIFT, "m-urgent", GPU), (ANEW, "z-oldest", SHARED)]


def test_a_desktop_whose_volume_is_elsewhere_holds_up_nobody():
    front = full_house("queue", *bound_claim("home", ZONE, "a"))
    arrive(front, "far", owner="far", volumes=mounting("home"))
    leave(front, "on-slice")
    assert moves(front) == []
    assert not is_queued(front.admit())


def test_the_seat_of_a_terminating_desktop_goes_to_the_first_in_the_queue():
    claims = (*bound_claim("one", ZONE, "b"), *bound_claim("two", ZONE, "b"))
    front = full_house("queue", t4("out-of-reach", 1, zone="a"), *claims)
    arrive(front, "first", owner="first", volumes=mounting("one"))
    fixed = front.admit(name="second", volumes=mounting("two"))
    fixed["metadata"]["annotations"]["deskfit.io/reseat"] = "false"
    front.engine.put(fixed)
    front.taken[1]["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    front.engine.put(front.taken[1])
    assert moves(front) == [(LIFT, "first", SHARED)]


def test_a_queued_desktop_is_served_though_its_quota_was_lowered_since():
    front = full_house()
    arrive(front, "first", owner="first")
    front.engine.put(quota({f"requests.{GPU}": 0}, {f"requests.{GPU}": 1}))
    leave(front, "on-a10")
    assert moves(front) == [(LIFT, "first", GPU)]


def test_a_bare_pod_that_may_not_be_made_anew_holds_up_nobody():
    front = full_house()
    arrive(front, "bare")
    arrive(front, "owned", owner="owned")
    leave(front, "on-slice")
    assert moves(front) == [(TELL, "bare", SHARED), (ANEW, "owned", SHARED)]
    assert moves(front, bare_pods=True) == [(ANEW, "bare", SHARED)]


@pytest.mark.parametrize("kind", ["Job", "VirtualMachineInstance", "opted out"])
def test_what_may_not_be_made_anew_is_told_of_the_seat(kind):
    front = full_house("wait")
    pod = refused_by_scheduler(front.admit(name="waiting"))
    if kind == "opted out":
        pod["metadata"]["annotations"]["deskfit.io/reseat"] = "false"
    else:
        pod["metadata"]["ownerReferences"] = [{"kind": kind, "name": "owner", "controller": True}]
    front.engine.put(pod)
    leave(front, "on-slice")
    assert moves(front, bare_pods=True) == [(TELL, "waiting", SHARED)]


def test_a_pod_behind_another_gate_is_not_made_anew():
    front = full_house("wait")
    front.engine.put(front.admit(owner="web", schedulingGates=[{"name": "example.org/wait"}]))
    leave(front, "on-slice")
    assert ANEW not in [action for action, *_ in moves(front, bare_pods=True)]


def test_a_pending_pod_whose_own_seat_is_free_is_left_to_the_scheduler():
    front = full_house("wait")
    arrive(front, "waiting", owner="web")
    leave(front, "on-slice")
    assert moves(front) == [(ANEW, "waiting", SHARED)]
    leave(front, "on-a10")
    assert moves(front) == []


def test_the_gate_is_lifted_once_the_profile_stops_queueing_or_has_gone():
    front = full_house()
    arrive(front, "queued")
    front.engine.put(desk(whenFull="wait"))
    assert moves(front) == [(LIFT, "queued", None)]
    front.engine.remove("DesktopProfile", "", "desk")
    assert moves(front) == [(LIFT, "queued", None)]


def test_without_the_controller_nothing_is_gated():
    assert not is_queued(full_house(reseat=False).admit())


def test_capacity_and_explain_show_the_queue_and_each_tier():
    front = full_house()
    queued = [arrive(front, name) for name in ("z-first", "a-second")]
    objects = [a10("a", zone="a"), t4("t", 1, zone="b"), desk(whenFull="queue"), *front.taken, *queued]
    (seats,) = as_json([*objects, thing("ResourceQuotaList", "")], "capacity")["profiles"]
    assert seats["queued"] == ["default/z-first", "default/a-second"]
    assert "2 queued" in on_cluster(objects, "capacity").out
    assert "number 2" in on_cluster(objects, "explain", "pod/a-second").out
