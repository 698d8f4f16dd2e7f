"""The choice, `capacity` and `explain` where GPUs come through claims, and for virtual machines."""

import pytest

from deskfit.admission.assumed_pods import HOLD_SECONDS
from deskfit.fleet.fleet import State
from deskfit.model import kinds
from deskfit.profiles.claims import claim_template
from deskfit.reports.capacity import NodeSurvey, count_seats
from deskfit.reports.explain import explain_manifest
from tests.devices import builders
from tests.support.engine import node, profile
from tests.support.seats import FrontDesk, bound, tier_of

BY_CLAIM = profile(
    "desk",
    gpu={"allocation": "dra", "minMemory": "20Gi"},
    fallback={"gpus": [{"allocation": "dra", "models": ["T4"]}]},
    whenFull="deny",
)


def front_desk(*objects):
    front = FrontDesk()
    front.engine = builders.engine_of(*builders.CLASSES, *objects, BY_CLAIM)
    return front


@pytest.mark.parametrize("seen", [False, True], ids=["held", "pending"])
def test_a_burst_takes_the_claimed_devices_tier_by_tier(seen):
    front = front_desk(*builders.machine("a", "L4", "T4"), *builders.machine("b", "L4"))
    tiers = []
    for _ in range(3):
        tiers.append(tier_of(pod := front.admit()))
        if seen:
            front.engine.put(pod)
    assert tiers == [0, 0, 1]
    assert "0 of 3 seats free" in front.review(front.pod()).message


def test_a_claim_for_one_card_of_a_node_does_not_hold_its_other():
    front = front_desk(*builders.machine("a", "L4", "T4"))
    assert [tier_of(front.admit()) for _ in range(2)] == [0, 1]


def test_a_device_that_two_tiers_accept_is_one_seat():
    either = profile("desk", gpu={"allocation": "dra", "models": ["L4"]}, fallback={"gpus": [{"allocation": "dra"}]})
    engine = builders.engine_of(*builders.CLASSES, *builders.machine("a", "L4", "T4", "L4"), either)
    assert [one.total for one in count_seats(engine.context(), NodeSurvey(engine.context()), "desk").choices] == [2, 1]


def test_capacity_counts_claimed_devices_by_model():
    held = builders.holder("other", "b", 0)
    engine = front_desk(*builders.machine("a", "L4", "T4"), *builders.machine("b", "L4", "L4"), *held).engine
    found = count_seats(engine.context(), NodeSurvey(engine.context()), "desk")
    assert (found.requests, found.total, found.free) == ({builders.NVIDIA: "1"}, 4, 3)
    assert [(share.name, share.total, share.free) for share in found.models] == [
        ("NVIDIA-L4", 3, 2),
        ("Tesla-T4", 1, 1),
    ]


def test_a_virtual_machine_is_explained_by_its_launcher():
    found = explain_manifest(builders.engine_of(node("plain", gpus=0)).context(), builders.virtual_machine())
    assert found.judgement.kind == "VirtualMachine" and found.attempt.reasons and not found.attempt.ranking


@pytest.mark.parametrize("seen_first", ["the allocation", "the binding"])
def test_a_device_is_counted_once_whichever_watch_is_ahead(seen_first):
    front = front_desk(*builders.machine("a", "L4", "L4", "T4"))
    front.engine.fleet.sync_status.report(kinds.RESOURCE_CLAIM, State.CURRENT)
    front.engine.blind = None
    pod = front.admit(name="first")
    [entry] = pod["spec"]["resourceClaims"]
    pod["status"] = {"resourceClaimStatuses": [{"name": entry["name"], "resourceClaimName": "made"}]}
    made = builders.claim(name="made")
    events = [builders.allocated(made, "a", [0], ["first"], owner="first"), bound(pod, "a")]
    template = claim_template(front.engine.profiles["desk"].spec.gpu, front.engine.hardware.catalogue, "default")
    for obj in (template, pod, made):
        front.engine.put(obj)
    for event in events if seen_first == "the allocation" else reversed(events):
        front.engine.put(event)
        front.now += HOLD_SECONDS
        assert [tier_of(front.admit()) for _ in range(2)] == [0, 1]
