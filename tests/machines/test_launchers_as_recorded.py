"""Machines against the launchers that the real KubeVirt made of them, and the seats that they count as."""

import copy
import json

import pytest

from deskfit.apiserver.launchers import with_node_labels, with_overhead
from deskfit.apiserver.preparation import prepare
from deskfit.model.resources import usage
from deskfit.model.workloads import parse_workload
from tests.devices.builders import KVM, VGPU, virtual_machine
from tests.support.engine import ZONE, engine_of, node, outcome, profile, rules_of, running, thing
from tests.support.files import CLUSTERS, ROOT, objects, run
from tests.support.insight import as_json
from tests.support.seats import LABEL, FrontDesk, bound

RECORDED = [json.loads(line) for line in (ROOT / "tests/data/launchers.jsonl").read_text().splitlines()]
WIN, LABELLED = profile("win", gpu={"sharing": "vgpu"}), {LABEL: "win"}
OF_ANY_HOST = ("devices.kubevirt.io/tun", "devices.kubevirt.io/vhost-net")
NO_PODS = thing("PodList", "")


def host(name, zone="a", seats=4, labels=None, memory="64Gi"):
    devices = {KVM: "1k", VGPU: str(seats)}
    labels = {"kubevirt.io/schedulable": "true", "machine-type.node.kubevirt.io/q35": "true"} | (labels or {})
    return node(name, zone, 0, labels=labels, resources=devices | {"memory": memory})


def launcher(machine, on=None, labels=None):
    pod = running(
        f"virt-launcher-{machine}", on, owner=("VirtualMachineInstance", machine), resources={"limits": {VGPU: "1"}}
    )
    pod["metadata"]["labels"] = {"kubevirt.io": "virt-launcher", **LABELLED, **(labels or {})}
    return pod


@pytest.mark.parametrize("recorded", RECORDED, ids=lambda one: one["name"])
def test_the_estimate_is_at_or_a_little_above_the_real_launcher_and_the_proof_below_it(recorded):
    engine = engine_of(*recorded["related"], host("a"))
    resolved = prepare(engine.context(), parse_workload(recorded["vm"])).resolved
    least, real = resolved.written.requests, usage(recorded["launcher"], ()).requests
    estimate = with_overhead(resolved.workload, resolved.written).requests
    for name in real.keys() - {"ephemeral-storage", *OF_ANY_HOST}:
        assert least.get(name, 0) <= real[name] <= estimate[name], name
    assert estimate["memory"] - real["memory"] < 2**27 + real["memory"] / 400
    expected = with_node_labels(engine.fleet, resolved.workload, resolved.written).node_selector
    assert {rule.key for rule in expected} <= recorded["launcher"]["nodeSelector"].keys()


@pytest.mark.parametrize("kind", ["VirtualMachineInstancetype", None])
def test_an_instance_type_that_is_not_in_the_view_gives_unknown(kind):
    machine = virtual_machine(0, labels=LABELLED, instancetype={"name": "desk", "kind": kind})
    judgement = engine_of(host("a"), WIN).judge(machine)
    assert (judgement.verdict, rules_of(judgement)) == ("unknown", [])
    spec = {"cpu": {"guest": 2}, "memory": {"guest": "4Gi"}, "gpus": [{"name": "card", "deviceName": VGPU}]}
    found = thing(
        kind or "VirtualMachineClusterInstancetype", "desk", "instancetype.kubevirt.io/v1beta1", "default", spec=spec
    )
    assert engine_of(host("a"), WIN, found).judge(machine).verdict == "fits"


@pytest.mark.parametrize("name", ["GA107GL_A2_A16", "GA107GL_A2___A16"])
@pytest.mark.parametrize(("model", "verdict"), [("A2", "fits"), ("A16", "fits"), ("A10", "impossible")])
def test_a_pci_name_that_two_cards_share_meets_a_profile_for_either(name, model, verdict):
    def renamed(obj):
        return json.loads(json.dumps(obj).replace(VGPU, f"nvidia.com/{name}"))

    engine = engine_of(renamed(host("a")), profile("win", gpu={"models": [model]}))
    assert engine.judge(renamed(virtual_machine(labels=LABELLED))).verdict == verdict


def test_the_machines_of_a_pool_are_one_ha_group_and_its_own_do_not_block_it():
    zonal = profile("win", gpu={"sharing": "vgpu"}, ha={"level": "zone"})
    front = FrontDesk(host("a", "a"), host("b", "b"), zonal)
    for number, on in enumerate("ab"):
        pod = launcher(f"desk-{number}", labels={"kubevirt.io/vm-pool-revision-name": f"desk-{number + 1}"})
        pod = front.engine.injector.inject(pod, front.engine.profiles["win"], "default").pod
        assert pod["metadata"]["labels"]["deskfit.io/group"] == "virtualmachinepool.desk"
        assert ZONE in json.dumps(pod["spec"]["affinity"]["podAntiAffinity"])
        front.engine.put(bound(pod, on))
    template = {"spec": virtual_machine(labels=LABELLED)["spec"]}
    two, three = (
        thing(
            "VirtualMachinePool",
            "desk",
            "pool.kubevirt.io/v1beta1",
            spec={"replicas": size, "virtualMachineTemplate": template},
        )
        for size in (2, 3)
    )
    assert outcome(front.engine.judge(two)) == ("fits", (2, 2))
    assert outcome(front.engine.judge(three, old=two)) == ("impossible", (2, 2))


def test_capacity_and_plan_count_vgpus_without_a_resource_name():
    view = ("--cluster", CLUSTERS / "vm-seats.yaml", "--format", "json")
    assert run("capacity", *view).report["profiles"][0]["free"] == 12
    assert run("plan", "--want", "win=13", *view).report["wanted"][0]["placed"] == {"atLeast": 12, "atMost": 12}


@pytest.mark.parametrize("named", [{}, {"resourceName": VGPU}])
def test_seats_need_a_node_that_runs_machines_and_room_for_the_overhead(named):
    sized = profile("win", gpu={"sharing": "vgpu", **named}, resources={"requests": {"memory": "8Gi"}})
    cluster = [host("small", seats=8, memory="32Gi"), host("down", labels={"kubevirt.io/schedulable": "false"}), sized]
    assert as_json(cluster, "capacity")["profiles"][0]["total"] == 3
    assert as_json(cluster, "plan", "--want", "win=10")["wanted"][0]["placed"] == {"atLeast": 3, "atMost": 3}


@pytest.mark.parametrize(
    ("domain", "limits", "rule"),
    [
        ({"machine": {"type": "pc-q35-rhel8.4.0"}}, None, "node-unavailable"),
        ({"machine": {"type": "q35"}}, {"max": {"memory": "16Gi"}}, None),
        ({}, {"max": {"memory": "8Gi"}}, "pod-refused"),
        ({}, {"default": {"memory": "2Gi"}}, "pod-refused"),
    ],
)
def test_a_machine_that_would_never_start_gets_a_warning(domain, limits, rule):
    ranges = (
        [thing("LimitRange", "team", namespace="default", spec={"limits": [{"type": "Container", **limits}]})]
        if limits
        else []
    )
    judgement = engine_of(host("a"), WIN, *ranges).judge(virtual_machine(labels=LABELLED, domain=domain))
    assert (rules_of(judgement, "warning"), rules_of(judgement, "error")) == ([rule] if rule else [], [])
    assert (judgement.verdict == "fits") == (rule is None)


def test_audit_takes_a_migration_for_one_machine():
    assert not run("audit", "--cluster", CLUSTERS / "vm-migrating.yaml", "--format", "json").report["findings"]
    twins = copy.deepcopy(objects((CLUSTERS / "vm-migrating.yaml").read_text()))
    twins[-1]["metadata"]["ownerReferences"][0]["name"] = "bob"
    assert "replicas-share-domain" in [one["rule"] for one in as_json(twins, "audit")["findings"]]


@pytest.mark.parametrize("kind", ["VirtualMachine", "VirtualMachineInstance"])
def test_audit_names_a_machine_that_has_no_launcher(kind):
    def named(*more):
        found = as_json([host("a"), WIN, virtual_machine(kind=kind, labels=LABELLED), *more], "audit")["findings"]
        return [(one["kind"], one["name"]) for one in found if one["rule"] == "desktop-pending"]

    assert (named(NO_PODS), named(launcher("win", "a"))) == ([(kind, "win")], [])


@pytest.mark.parametrize(("strategy", "expected"), [("LiveMigrate", "blocked"), ("None", "moves")])
def test_a_drain_is_blocked_by_a_machine_that_cannot_migrate_and_ignores_hot_plug_pods(strategy, expected):
    instance = virtual_machine(kind="VirtualMachineInstance", labels=LABELLED, spec={"evictionStrategy": strategy})
    hot_plug = running(
        "hp-volume-x", "a", 0, labels={"kubevirt.io": "hotplug-disk"}, owner=("Pod", "virt-launcher-win")
    )
    plan = as_json([host("a"), host("b"), WIN, instance, launcher("win", "a"), hot_plug], "plan", "--drain", "node/a")
    assert [(one["name"], one["outcome"]) for one in plan["displaced"]] == [("virt-launcher-win", expected)]


@pytest.mark.parametrize("when_full", ["deny", "queue"])
def test_a_launcher_waits_and_gets_no_runtime_class_or_hint_about_fallbacks(when_full):
    strict = profile("win", gpu={"sharing": "vgpu"}, whenFull=when_full, runtimeClassName="nvidia")
    front = FrontDesk(host("a", seats=1), strict, launcher("other", "a"))
    decision = front.review(launcher("win"))
    assert decision.allowed and not {"/spec/runtimeClassName", "/spec/schedulingGates"} & {
        op["path"] for op in decision.patch
    }
    judgement = front.engine.judge(virtual_machine(labels=LABELLED))
    assert judgement.verdict == "waits" and "fallback" not in json.dumps(judgement.to_json())
