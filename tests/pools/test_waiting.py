"""No desktop waits for a pool that will not deliver, and none makes an autoscaler launch without end."""

import pytest

from deskfit.admission.reseating import Action
from tests.support import karpenter
from tests.support.engine import GPU, node, profile, thing
from tests.support.insight import as_json, on_cluster
from tests.support.seats import SHARED, FrontDesk, a10, bound, desk, gfd, moves, pool_of_a10, refused_by_scheduler, t4

POOL = "karpenter.sh/nodepool"
NEW_DRIVER = profile("desk", gpu={"minDriver": 570})


def node_pool(name="gpu", family="g6", **fields):
    return karpenter.AWS.pool(name, instance_family=[family], **fields)


def started(name, driver, pool="gpu"):
    labels = karpenter.AWS.machines[3][0] | gfd("NVIDIA-L4", 23034, 1) | {POOL: pool}
    return node(name, "a", labels=labels | {"nvidia.com/cuda.driver-version.major": str(driver)})


def pending_since_1970(front):
    pod = refused_by_scheduler(front.admit(owner="web"))
    pod["metadata"]["creationTimestamp"] = "1970-01-01T00:01:00Z"
    front.engine.put(pod)
    return pod


def audited(objects, rule):
    return [one for one in as_json([*objects, thing("PodList", "")], "audit")["findings"] if one["rule"] == rule]


def test_a_pool_is_passed_over_after_the_timeout_and_tried_again_later():
    front = FrontDesk(pool_of_a10(), t4("t"), desk(), pool_timeout_seconds=600)
    pod = pending_since_1970(front)
    front.engine.note_stalled_pools(659)
    assert (front.next_gpu(), moves(front)) == (GPU, [])
    front.engine.note_stalled_pools(661)
    assert (front.next_gpu(), moves(front)) == (SHARED, [(Action.MAKE_ANEW, pod["metadata"]["name"], SHARED)])
    front.engine.remove("Pod", "default", pod["metadata"]["name"])
    front.engine.note_stalled_pools(1260)
    assert front.next_gpu() == SHARED
    front.engine.note_stalled_pools(1262)
    assert front.next_gpu() == GPU


def test_a_stalled_pool_is_no_reason_to_refuse():
    front = FrontDesk(pool_of_a10(), desk(whenFull="deny"))
    pending_since_1970(front)
    front.engine.note_stalled_pools(10_000)
    assert front.next_gpu() == GPU


@pytest.mark.parametrize(("ready", "gets"), [("True", GPU), ("False", SHARED)])
def test_a_node_pool_that_is_not_ready_is_passed_over(ready, gets):
    pool = node_pool() | {"status": {"conditions": [{"type": "Ready", "status": ready}]}}
    objects = [pool, t4("t"), desk(gpu={"models": ["L4"]})]
    assert FrontDesk(*objects).next_gpu() == gets
    assert len(audited(objects, "pool-not-delivering")) == (ready == "False")


def test_a_pool_with_an_old_driver_is_excluded_and_the_desktop_that_waits_is_renewed():
    pools = [node_pool(), node_pool("other", "g5")]
    front = FrontDesk(*pools, NEW_DRIVER)
    before = pending_since_1970(front)
    assert karpenter.launch(before, pools, karpenter.AWS)["metadata"]["labels"][POOL] == "gpu"
    front.engine.put(started("old", 550))
    assert moves(front) == [(Action.MAKE_ANEW, before["metadata"]["name"], None)]
    front.engine.remove("Pod", "default", before["metadata"]["name"])
    after = pending_since_1970(front)
    assert karpenter.launch(after, pools, karpenter.AWS)["metadata"]["labels"][POOL] == "other"
    assert moves(front) == []


@pytest.mark.parametrize(("drivers", "named"), [([550], ["gpu"]), ([550, 580], []), ([580], [])])
def test_audit_names_a_pool_none_of_whose_nodes_meets_the_profile(drivers, named):
    objects = [node_pool(), NEW_DRIVER, *(started(f"n{driver}", driver) for driver in drivers)]
    assert [one["name"] for one in audited(objects, "pool-outside-profile")] == named


@pytest.mark.parametrize("protects", [True, False])
def test_do_not_disrupt_sets_the_annotations_and_audit_warns_without_them(protects):
    objects = [node_pool(), started("n", 580), profile("desk", gpu={}, doNotDisrupt=protects)]
    pod = bound(FrontDesk(*objects).admit(), "n")
    expected = {
        "karpenter.sh/do-not-disrupt": "true",
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
        "descheduler.alpha.kubernetes.io/prefer-no-eviction": "true",
    }
    assert (expected.items() <= pod["metadata"]["annotations"].items()) == protects
    assert len(audited([*objects, pod], "may-be-evicted")) == (not protects)


def test_cluster_autoscaler_is_said_to_evict_only_what_a_controller_owns():
    objects = [thing("ConfigMap", "cluster-autoscaler-status", namespace="kube-system"), a10("a", 2), desk()]
    front = FrontDesk(*objects)
    (found,) = audited([*objects, front.run("a"), front.run("a", owner="web")], "may-be-evicted")
    assert "Cluster Autoscaler may evict 1 desktop" in found["message"]


@pytest.mark.parametrize(("most", "domains"), [(3, 3), (0, None)])
def test_a_zone_that_can_get_no_node_does_not_block_a_balanced_spread(most, domains):
    balanced = desk(ha={"level": "zone", "mode": "balanced"}, fallback=None)
    pod = FrontDesk(a10("a", zone="a"), pool_of_a10(zones=["b", "c"], maxNodes=most), balanced).admit(owner="web")
    (spread,) = [one for one in pod["spec"]["topologySpreadConstraints"] if one["whenUnsatisfiable"] == "DoNotSchedule"]
    assert spread.get("minDomains") == domains


def test_plan_says_what_it_lacks_to_add_to_a_node_pool_at_zero():
    result = on_cluster([node_pool(), node("cpu", gpus=0), NEW_DRIVER], "plan", "--want", "desk=2", "--add", "gpu=2")
    assert result.status == 2 and "describe one in a DesktopPool" in result.err
