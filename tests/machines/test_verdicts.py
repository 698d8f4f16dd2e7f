"""KubeVirt's kinds are judged by their launcher Pod, and denied only for what no setting of KubeVirt changes."""

import pytest

from deskfit.model.fields import InvalidObject, dotted
from deskfit.model.names import PROFILE_LABEL, ZONE
from tests.devices.builders import CLASSES, KVM, VGPU, engine_of, machine, template, uses, virtual_machine
from tests.support import engine as build
from tests.support.engine import assert_fixes_work, finding, outcome, rules_of

SCHEDULABLE = {"kubevirt.io/schedulable": "true"}
DOMAIN = "spec.template.spec.domain"


def host(name="host", zone="a", labels=SCHEDULABLE, resources=None, **more):
    return build.node(name, zone, 0, labels=labels, resources=resources or {VGPU: "1", KVM: "1000"}, **more)


def launcher(on="host"):
    pod = build.running("virt-launcher-win-x", on, owner=("VirtualMachineInstance", "win"))
    pod["spec"]["containers"][0]["resources"] = {"limits": {VGPU: "1"}}
    return pod


def limit_range(**limits):
    return build.thing("LimitRange", "limits", namespace="default", spec={"limits": [{"type": "Container", **limits}]})


def vm(gpus=1, **domain):
    return virtual_machine(gpus, domain=domain)


VERDICTS = {
    "its GPU is free": ([host()], vm(), "fits"),
    "each GPU is one of the resource": ([host()], vm(2), "impossible"),
    "so is a host device": (
        [host()],
        vm(devices={"hostDevices": [{"name": "d", "deviceName": "example.org/usb"}]}),
        "impossible",
    ),
    "an instance": ([host()], virtual_machine(2, kind="VirtualMachineInstance"), "impossible"),
    "its own launcher holds its GPU": ([host(), launcher()], vm(), "fits"),
    "KubeVirt runs on no node": ([host(labels={})], vm(), "waits"),
    "KubeVirt is not responding on the node": ([host(labels={"kubevirt.io/schedulable": "false"})], vm(), "waits"),
    "a request for memory is proof": ([host()], vm(resources={"requests": {"memory": "65Gi"}}), "impossible"),
    "so is a limit": ([host()], vm(resources={"limits": {"cpu": "17"}}), "impossible"),
    "guest memory may be overcommitted": ([host()], vm(memory={"guest": "100Gi"}), "may-fit"),
    "the overhead is an estimate": ([host()], vm(resources={"requests": {"memory": "64Gi"}}), "may-fit"),
    "a guest's CPUs are shared": ([host()], vm(cpu={"cores": 32}), "fits"),
    "dedicated ones are not": (
        [host()],
        vm(cpu={"cores": 4, "sockets": 4, "dedicatedCpuPlacement": True, "isolateEmulatorThread": True}),
        "impossible",
    ),
    "KVM may be emulated": ([host(resources={VGPU: "1"})], vm(), "may-fit"),
    "huge pages": (
        [host()],
        vm(memory={"hugepages": {"pageSize": "1Gi"}}, resources={"requests": {"memory": "8Gi"}}),
        "impossible",
    ),
    "a CPU model": ([host()], vm(cpu={"model": "Icelake-Server"}), "waits"),
    "a disk in another zone": (
        [host(), *build.bound_claim("c", ZONE, "b")],
        virtual_machine(spec={"volumes": [{"name": "c", "dataVolume": {"name": "c"}}]}),
        "impossible",
    ),
    "a disk that KubeVirt will make": (
        [host()],
        virtual_machine(
            spec={"volumes": [{"name": "c", "dataVolume": {"name": "c"}}]},
            dataVolumeTemplates=[{"metadata": {"name": "c"}}],
        ),
        "fits",
    ),
    "a quota on its GPU": ([host(), build.quota({f"requests.{VGPU}": "0"})], vm(), "impossible"),
    "KubeVirt sets the limits that a quota needs": ([host(), build.quota({"limits.memory": "1Ti"})], vm(), "fits"),
    "and the requests that a LimitRange needs": (
        [host(), limit_range(min={"cpu": "50m"}, default={"memory": "1Ti"})],
        vm(),
        "fits",
    ),
    "its instance type is not in the view": (
        [host()],
        virtual_machine(0, instancetype={"name": "u1.large"}),
        "unknown",
    ),
    "a RuntimeClass may bring a toleration": (
        [
            host(taints=["vms"]),
            build.thing(
                "RuntimeClass",
                "vm",
                "node.k8s.io/v1",
                scheduling={"tolerations": [{"key": "vms", "operator": "Exists"}]},
            ),
        ],
        vm(),
        "unknown",
    ),
    "a GPU through a claim": (
        [*CLASSES, *machine("host", "L4", labels=SCHEDULABLE, resources={KVM: "9"}), template()],
        virtual_machine(
            domain={"devices": {"gpus": [{"name": "g", "claimName": "gpu", "requestName": "r0"}]}},
            spec={"resourceClaims": uses()},
        ),
        "fits",
    ),
}


@pytest.mark.parametrize(("objects", "manifest", "verdict"), VERDICTS.values(), ids=VERDICTS)
def test_verdict(objects, manifest, verdict):
    engine = engine_of(*objects)
    judgement = engine.judge(manifest)
    assert judgement.verdict == verdict, judgement.findings
    assert_fixes_work(engine, manifest, judgement)


@pytest.mark.parametrize("stopped", [{"runStrategy": "Halted"}, {"runStrategy": "Manual"}, {"running": False}])
def test_a_stopped_machine_is_judged_as_it_will_start(stopped):
    engine = engine_of(host())
    assert not rules_of(engine.judge(virtual_machine(1, **stopped)))
    judgement = engine.judge(virtual_machine(2, **stopped))
    assert rules_of(judgement, "warning") == ["sleeping-workload"] and not judgement.having("error")


def test_findings_and_fixes_point_at_the_machines_own_fields():
    engine = engine_of(host(taints=["vms"]), build.profile("win"))
    assert dotted(finding(engine_of(host()).judge(vm(2)), "insufficient-resources").path) == f"{DOMAIN}.devices.gpus"
    hungry = engine_of(host()).judge(vm(0, resources={"requests": {"memory": "65Gi"}}))
    assert dotted(finding(hungry, "insufficient-resources").path) == f"{DOMAIN}.resources"
    [fix] = finding(engine.judge(vm()), "untolerated-taint").fixes
    assert fix.patch[0]["path"] == "/spec/template/spec/tolerations"
    misspelt = engine.judge(virtual_machine(kind="VirtualMachineInstance", labels={PROFILE_LABEL: "wim"}))
    assert finding(misspelt, "unknown-profile").path == ("metadata", "labels", PROFILE_LABEL)
    large = finding(engine_of(host()).judge(vm(memory={"guest": "100Gi"})), "insufficient-resources")
    assert (large.severity, dotted(large.path)) == ("warning", DOMAIN)


def test_a_machine_gets_its_profiles_tolerations_and_is_held_to_its_count():
    win = build.profile("win", gpu={"sharing": "vgpu", "resourceName": VGPU})
    node = host(
        labels=SCHEDULABLE | {"nvidia.com/gpu.workload.config": "vm-vgpu"},
        taints=[build.GPU],
        resources={VGPU: "8", KVM: "9"},
    )
    engine, labels = engine_of(node, win), {PROFILE_LABEL: "win"}
    assert outcome(engine.judge(virtual_machine(1, labels=labels))) == ("fits", (1, 1))
    conflict = finding(engine.judge(virtual_machine(4, labels=labels)), "profile-conflict")
    assert (conflict.severity, dotted(conflict.path)) == ("error", f"{DOMAIN}.devices.gpus")


def test_a_malformed_machine_names_its_field():
    with pytest.raises(InvalidObject, match=r"spec.template.spec.domain.memory.guest: 'lots' is not a quantity"):
        engine_of(host()).judge(vm(memory={"guest": "lots"}))
