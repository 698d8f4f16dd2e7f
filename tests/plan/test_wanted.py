"""Desktops that start together, and nodes that are added."""

import pytest

from deskfit.model.names import ZONE
from tests.devices import builders as dra
from tests.plan.builders import cluster, desktop, machine, placed, running
from tests.support import engine as build
from tests.support.engine import GPU, bound_claim, l4, node, profile, quota, thing, workload

FLEET = [machine("l40s-a", 4), machine("t4-b", 4)]
POOL = thing(
    "DesktopPool", "big", "deskfit.io/v1alpha1",
    spec={"labels": l4("46068", "NVIDIA-L40S"), "allocatable": {GPU: 4}, "zones": ["a", "b"], "maxNodes": 2},
)  # fmt: skip


@pytest.mark.parametrize(
    ("others", "want", "verdict", "bounds"),
    [
        pytest.param([], {"any": 3, "ultra": 1}, "fits", [(3, 3), (1, 1)], id="room in any order"),
        pytest.param([], {"any": 4, "ultra": 4}, "may-fit", [(4, 4), (0, 4)], id="any card can be the only card"),
        pytest.param([], {"any": 6, "ultra": 3}, "falls-short", [(5, 6), (0, 3)], id="nine for eight"),
        pytest.param([], {"flex": 9}, "falls-short", [(8, 8)], id="a fallback adds its seats"),
        pytest.param(
            [profile("small", gpu={"models": ["T4"]})], {"flex": 4, "small": 4}, "fits", [(4, 4), (4, 4)],
            id="no fallback is taken while the first tier has room",
        ),
        pytest.param([], {"apart": 8}, "fits", [(8, 8)], id="separate desktops are not one group"),
        pytest.param(
            [profile("apart", gpu={}, ha={"level": "zone", "groupBy": "profile"})], {"apart": 3}, "falls-short",
            [(2, 2)], id="unless the profile groups them",
        ),
        pytest.param(
            [quota({f"requests.{GPU}": "3"})], {"any": 2, "ultra": 2}, "falls-short", [(1, 2), (1, 2)],
            id="one quota for two profiles",
        ),
        pytest.param(
            [profile("lite", gpu={}, fallback={"cpu": True}), node("cpu", gpus=0), quota({f"requests.{GPU}": "1"})],
            {"lite": 20}, "fits", [(20, 20)], id="a quota on GPUs leaves the fallback",
        ),
        pytest.param([POOL], {"flex": 6}, "may-fit", [(4, 6)], id="the webhook waits for a pool that can grow"),
        pytest.param(
            running(FLEET, "old", "ultra", None, None), {"ultra": 3}, "may-fit", [(2, 3)], id="Pending pods compete"
        ),
        pytest.param([], {"any": 0}, "fits", [(0, 0)], id="none"),
    ],
)  # fmt: skip
def test_wanted_desktops(others, want, verdict, bounds):
    plan = cluster(*FLEET, *others).plan(want=want)
    assert (plan.verdict, list(placed(plan).values())) == (verdict, bounds)
    assert all(one.placed.at_least <= one.likely <= one.placed.at_most for one in plan.wanted)


def test_the_profiles_that_compete_are_named_with_the_cards_at_stake():
    [found] = cluster(*FLEET).plan(want={"any": 4, "ultra": 4}).competition
    assert (found.names, found.nodes, found.models, found.free_gpus) == (
        ("any", "ultra"),
        ("l40s-a",),
        ("NVIDIA-L40S",),
        4,
    )


@pytest.mark.parametrize(("liked", "likely"), [("T4", 4), ("L40S", 2)])
def test_the_estimate_follows_preferences(liked, likely):
    picky = profile("any", gpu={"preferredModels": [liked]})
    assert cluster(*FLEET, picky).plan(want={"any": 4, "ultra": 4}).wanted[1].likely == likely


def test_a_sleeping_workload_wakes_beside_its_home_volume():
    claims = [{"metadata": {"name": "home"}, "spec": {}}]
    asleep = [desktop(f"d{n}", "any", "StatefulSet", 0, outer={"volumeClaimTemplates": claims}) for n in range(5)]
    homes = [one for n in range(5) for one in bound_claim(f"home-d{n}-0", ZONE, "b")]
    plan = cluster(*FLEET, *homes).plan(asleep)
    assert (plan.verdict, plan.shortfall, set(placed(plan).values())) == ("falls-short", 1, {(0, 1)})


def test_a_workload_that_runs_adds_only_its_further_replicas():
    there = running(FLEET, "cad", "ultra", "l40s-a", "l40s-a")
    [wanted] = cluster(*FLEET, *there).plan(desktop("cad", "ultra", replicas=5)).wanted
    assert (wanted.count, tuple(wanted.placed)) == (3, (2, 2))


def test_an_ordinal_that_gets_no_node_holds_back_the_later_ones():
    claims = [{"metadata": {"name": "home"}, "spec": {}}]
    homes = [one for n, zone in enumerate("axb") for one in bound_claim(f"home-s-{n}", ZONE, zone)]
    for policy, count in (("OrderedReady", 1), ("Parallel", 2)):
        outer = {"volumeClaimTemplates": claims, "podManagementPolicy": policy}
        plan = cluster(*FLEET, *homes).plan(desktop("s", "any", "StatefulSet", 3, outer=outer))
        assert placed(plan) == {"s": (count, count)}


def test_two_workloads_cannot_share_a_host_port():
    both = [workload(1, 0, name=name) for name in "ab"]
    for one in both:
        one["spec"]["template"]["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
    assert cluster(node("only")).plan(both).shortfall == 1


def test_preemption_is_allowed_for_but_never_promised():
    high = thing("PriorityClass", "high", "scheduling.k8s.io/v1", value=10)
    full = [*FLEET, high, build.running("batch", "l40s-a", 4)]
    plan = cluster(*full, profile("vip", gpu={"models": ["L40S"]}, priorityClassName="high")).plan(want={"vip": 2})
    assert (plan.verdict, placed(plan)) == ("may-fit", {"vip": (0, 2)})
    assert "preempt" in plan.wanted[0].reason


def test_a_victim_on_an_unsuitable_node_changes_nothing():
    spare = build.running("spare", "t4-b", priority=-10)
    plan = cluster(*FLEET, spare, quota({f"requests.{GPU}": "3"})).plan(want={"ultra": 3})
    assert placed(plan) == {"ultra": (2, 2)}


def test_virtual_machines_compete_for_a_passthrough_card():
    host = node("host", gpus=0, resources={dra.VGPU: "1", dra.KVM: "9"}, labels={"kubevirt.io/schedulable": "true"})
    machines = [dra.virtual_machine(namespace=name, runStrategy="Halted") for name in "ab"]
    plan = cluster(host).plan(machines)
    assert (plan.shortfall, [one.placed for one in plan.wanted]) == (1, [(0, 1), (0, 1)])
    assert cluster(host).plan(machines[0]).verdict == "fits"


@pytest.mark.parametrize(("nodes", "verdict"), [(5, "fits"), (3, "falls-short")])
def test_pods_of_many_sizes_are_bounded_in_groups(nodes, verdict):
    varied = [workload(name=f"w{n}", resources={"requests": {"cpu": f"{500 + 10 * n}m"}}) for n in range(70)]
    assert cluster(*(node(f"n{n}") for n in range(nodes))).plan(varied).verdict == verdict


def test_another_schedulers_pods_are_unknown_and_still_take_room():
    plan = cluster(*FLEET).plan(workload(2, schedulerName="volcano"), want={"ultra": 4})
    assert (plan.verdict, placed(plan)) == ("unknown", {"ultra": (2, 4), "desk": (0, 2)})


def test_a_namespace_that_may_not_use_a_profile_gets_none():
    closed = cluster(
        *FLEET, thing("Namespace", "lab"), profile("any", gpu={}, namespaceSelector={"matchLabels": {"a": "b"}})
    )
    assert placed(closed.plan(want={"any": 2})) == {"any": (2, 2)}
    [wanted] = closed.plan(want={"any": 2}, namespace="lab").wanted
    assert wanted.placed == (0, 0) and "may not use" in wanted.reason


def test_copies_of_a_node_come_with_its_daemon_pods_and_without_its_desktops():
    agent = build.running("agent", "l40s-a", owner=("DaemonSet", "agent"))
    before = cluster(*FLEET, agent, *running(FLEET, "cad", "ultra", "l40s-a"))
    plan = before.plan(add={"node/l40s-a": 2})
    assert plan.added == ("l40s-a-new-1", "l40s-a-new-2")
    assert {one.profile: (one.before, one.after) for one in plan.seats}["ultra"] == (2, 8)
    assert before.capacity("ultra").results[0].free == 2


def test_a_pools_new_nodes_go_to_its_emptiest_zone_and_take_pending_desktops():
    waiting = running(FLEET, "late", "ultra", None, zone="b")
    plan = cluster(*FLEET, POOL, *waiting).plan(add={"big": 3})
    assert [(one.outcome, one.likely_node) for one in plan.pending] == [("moves", "big-new-1")]
    assert "its limit is 2" in plan.notes[0]


def test_desktops_compete_for_attachments():
    limit = thing(
        "CSINode", "l40s-a", "storage.k8s.io/v1", spec={"drivers": [{"name": "disk", "allocatable": {"count": 1}}]}
    )
    fleet = [*FLEET, limit]
    there = [one for name in "xy" for one in running(FLEET, name, "any", "t4-b", zone="a")]
    for volume in (one for one in there if one["kind"] == "PersistentVolume"):
        volume["spec"]["csi"] = {"driver": "disk"}
    assert cluster(*fleet, *there).plan(lose="node/t4-b").shortfall == 1


@pytest.mark.parametrize(
    ("counts", "verdict", "bounds"),
    [((1, 1), "may-fit", [(1, 1), (0, 1)]), ((3, 1), "falls-short", [(2, 3), (0, 1)])],
)
def test_device_claims_compete_for_single_cards(counts, verdict, bounds):
    templates = [dra.template(dra.asking(), name="any"), dra.template(dra.asking(dra.is_model("L4")), name="l4")]
    fleet = cluster(*dra.CLASSES, *dra.machine("mixed", "L4", "T4", "T4"), *templates)
    plan = fleet.plan(
        [dra.desktops(count, name, using=name) for name, count in zip(("any", "l4"), counts, strict=True)]
    )
    assert (plan.verdict, list(placed(plan).values())) == (verdict, bounds)


@pytest.mark.parametrize("limited", [False, True], ids=["beside a rival", "under a quota"])
def test_one_pod_of_a_larger_choice_can_take_the_seats_of_its_fallback(limited):
    big = profile("big", gpu={"count": 4}, fallback={"gpus": [{"count": 1}]})
    objects = [machine("l4-a", 4), big, *([machine("l4-b", 4), quota({f"requests.{GPU}": "7"})] if limited else [])]
    plan = cluster(*objects).plan(want={"big": 5} if limited else {"big": 3, "any": 1}, namespace="default")
    assert plan.wanted[0].placed.at_least <= (4 if limited else 1)


def test_a_spreads_minimum_rises_beside_a_rival():
    even = profile("even", gpu={}, ha={"level": "zone", "mode": "balanced", "groupBy": "profile"})
    plan = cluster(*(machine(f"l4-{zone}", 4) for zone in "abc"), even).plan(want={"even": 11, "any": 1})
    assert placed(plan)["even"] == (11, 11)
