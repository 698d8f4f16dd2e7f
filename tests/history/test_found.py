"""What the histories found, each as a small case."""

import pytest

from tests.devices import builders as dra
from tests.support.engine import engine_of, finding, node, replica, rolling, running, thing, workload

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
