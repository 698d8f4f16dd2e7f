"""What KubeVirt makes of a machine beyond its own fields: its instance type, and its launcher's usual additions."""

from dataclasses import replace

from deskfit.fleet.fleet import Fleet
from deskfit.model import kinds
from deskfit.model.fields import Json, get_map, get_str
from deskfit.model.kubevirt import POOL, with_instance_type
from deskfit.model.names import PROFILE_LABEL
from deskfit.model.pods import PodShape
from deskfit.model.selectors import equalities
from deskfit.model.workloads import Workload, parse_workload
from deskfit.profiles.choices import Choice
from deskfit.profiles.schema import DesktopProfile


def as_expanded(fleet: Fleet, machine: Workload) -> Workload:
    """Writes a machine's instance type into it, if that is in the view."""
    spec, at = machine.adapter.settings(machine.manifest)
    reference, where = get_map(spec, "instancetype", at), (*at, "instancetype")
    is_namespaced = get_str(reference, "kind", where).lower().removesuffix("s") == kinds.INSTANCE_TYPE.name.lower()
    known = (
        fleet.store(kinds.INSTANCE_TYPE, machine.namespace)
        if is_namespaced
        else fleet.store(kinds.CLUSTER_INSTANCE_TYPE)
    )
    if (found := known.get(get_str(reference, "name", where))) is None:
        return machine
    manifest = with_instance_type(machine.manifest, machine.adapter.template_path[:-1], found)
    return replace(machine, manifest=manifest, template=machine.adapter.template(manifest))


def with_node_labels(fleet: Fleet, machine: Workload, pod: PodShape) -> PodShape:
    labels = machine.adapter.awaited_labels(machine.manifest, fleet.nodes.labels.keys())
    return replace(pod, node_selector=pod.node_selector + equalities(labels))


def with_overhead(machine: Workload, pod: PodShape) -> PodShape:
    usual = machine.adapter.usual_amounts(machine.manifest)
    return replace(pod, requests=_larger(pod.requests, usual.requests), limits=_larger(pod.limits, usual.limits))


def _larger(one: dict[str, int], other: dict[str, int]) -> dict[str, int]:
    return {name: amount for name in one | other if (amount := max(one.get(name, 0), other.get(name, 0)))}


def probe_machine(profile: DesktopProfile, choice: Choice, namespace: str) -> Workload:
    """Returns a pool of one machine with a choice's device. The profile's requests stand for the size of its guest."""
    gpu = profile.spec.tiers[choice.tier]
    devices = [{"name": f"gpu{index}", "deviceName": choice.resource} for index in range(gpu.count if gpu else 0)]
    requests = {name: amount for name, side, amount in profile.spec.resources.amounts if side == "requests"}
    instance: Json = {
        "metadata": {"labels": {PROFILE_LABEL: profile.name}},
        "spec": {"domain": {"devices": {"gpus": devices}, "resources": {"requests": requests}}},
    }
    spec = {"virtualMachineTemplate": {"spec": {"runStrategy": "Always", "template": instance}}}
    return parse_workload({"kind": POOL, "metadata": {"name": "deskfit-probe"}, "spec": spec}, namespace)
