"""What the histories found, each as a small case."""

import pytest

from tests.devices import builders as dra
from tests.support.engine import apart, engine_of, finding, node, quota, replica, rolling, running, thing, workload
from tests.support.seats import FrontDesk, a10, desk

RECREATE = {"strategy": {"type": "Recreate"}}


def refused(name, **spec):
    pod = running(name, None, **spec)
    return pod | {"status": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}}


@pytest.mark.parametrize(
    ("others", "outer", "rollout"),
    [
        pytest.param([refused("rival")], RECREATE, "uncertain", id="Recreate"),
        pytest.param([refused("rival")], rolling(0, 1), "uncertain", id="the old pod goes first"),
        pytest.param([refused("rival", nodeSelector={"pool": "other"})], RECREATE, "completes", id="it cannot use it"),
        pytest.param(
            [node("spare", labels={"pool": "spare"}), refused("rival", nodeSelector={"kubernetes.io/hostname": "n"})],
            rolling(1, 0),
            "completes",
            id="the new pod comes first",
        ),
    ],
)
def test_a_pending_pod_can_take_the_seat_that_an_update_frees(others, outer, rollout):
    engine = engine_of(node("n"), replica("desk-0", "n"), *others)
    old = workload(outer=outer)
    judgement = engine.judge(workload(outer=outer, labels={"version": "2"}), old=old)
    assert judgement.rollout == rollout
    if rollout == "uncertain":
        assert "rival" not in str(finding(judgement, "rollout-uncertain"))


def test_a_high_priority_does_not_win_back_a_device_that_an_update_frees():
    high = thing("PriorityClass", "high", "scheduling.k8s.io/v1", value=100)
    old_pod = dra.holder("desk-0", "a", 0, make=replica, priority=100)
    rival = refused("rival", gpus=0, resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "gpu"}])
    engine = dra.engine_of(*dra.CLASSES, *dra.machine("a", "L4"), dra.template(), high, *old_pod, rival)
    old, new = (dra.desktops(outer=RECREATE, priorityClassName="high", labels={"version": one}) for one in "12")
    assert engine.judge(new, old=old).rollout == "uncertain"


def test_a_pod_whose_claim_a_quota_refuses_can_take_the_device_that_an_update_frees():
    key = f"{dra.NVIDIA}.deviceclass.resource.k8s.io/devices"
    old_pod = dra.holder("desk-0", "a", 0, make=replica)
    rival = running("rival", None, gpus=0, resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "gpu"}])
    cluster = (*dra.CLASSES, *dra.machine("a", "L4"), dra.template(), quota({key: 1}, {key: 1}), *old_pod)
    old, new = (dra.desktops(outer=RECREATE, labels={"version": one}) for one in "12")
    assert dra.engine_of(*cluster).judge(new, old=old).rollout == "completes"
    assert dra.engine_of(*cluster, rival).judge(new, old=old).rollout == "uncertain"


def test_a_queued_desktop_gets_the_seat_that_an_update_frees():
    front = FrontDesk(a10("a"), desk(fallback=None, whenFull="queue"))
    front.run("a", owner="desk")
    old, new = (workload(1, 0, outer=RECREATE, labels={"deskfit.io/profile": "desk", "v": one}) for one in "12")
    assert front.engine.judge(new, old=old).rollout == "completes"
    front.engine.put(front.admit())
    assert front.engine.judge(new, old=old).rollout == "uncertain"


def test_a_rollback_does_not_fit_for_sure_where_the_pods_that_stay_repel_the_new_ones():
    own_revision = {"matchLabels": {"pod-template-hash": "5d8f"}}
    stays = replica("desk-0", "a", affinity=apart("kubernetes.io/hostname", selector=own_revision))
    later = running(
        "desk-1", "b", labels={"app": "desk", "pod-template-hash": "77c4"}, owner=("ReplicaSet", "desk-77c4")
    )
    engine = engine_of(node("a", gpus=2), node("b"), stays, later)
    judgement = engine.judge(workload(3, outer=rolling(0, 1)), old=workload(3, outer=rolling(0, 1), labels={"v": "2"}))
    assert (judgement.verdict, judgement.placed, judgement.rollout) == ("may-fit", (2, 3), "uncertain")


def test_a_stateful_set_that_falls_short_is_sure_of_nothing_past_its_pending_ordinal():
    def stateful(replicas):
        return workload(replicas, 0, kind="StatefulSet", labels={"deskfit.io/profile": "desk"})

    first = refused("desk-0", labels={"app": "desk"}, owner=("StatefulSet", "desk"), nodeSelector={"is": "gone"})
    judgement = engine_of(a10("a", 2), desk(fallback=None), first).judge(stateful(3), old=stateful(1))
    assert (judgement.verdict, judgement.placed) == ("impossible", (0, 2))
