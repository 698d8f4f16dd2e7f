"""Nodes with several kinds of seat, and a front desk that admits Pods without a cluster."""

import itertools
import json
from functools import partial

import jsonpatch

from deskfit.admission.mutate import mutate
from deskfit.admission.reseating import Reseating, waiting_desktops
from deskfit.admission.when_full import may_be_made_anew
from tests.support.engine import GPU, engine_of, node, profile, thing, workload

LABEL = "deskfit.io/profile"
SHARED = "nvidia.com/gpu.shared"
SMALL, MEDIUM, LARGE = (f"nvidia.com/mig-{size}" for size in ("1g.10gb", "2g.20gb", "3g.40gb"))
_SLICE_MEMORY = {SMALL: "9984", MEDIUM: "20096", LARGE: "40320"}
A10_THEN_T4 = {"gpu": {"models": ["A10"]}, "fallback": {"gpus": [{"models": ["T4"], "sharing": "time-slicing"}]}}
ANY_SLICE = {"gpu": {"sharing": "mig", "minMemory": "10Gi"}}


def gfd(product, memory, count, replicas=1, strategy="none"):
    values = {"product": product, "memory": memory, "count": count, "replicas": replicas, "sharing-strategy": strategy}
    return {f"{GPU}.{key}": str(value) for key, value in values.items()}


def a10(name, cards=1, zone=None, *, labels=None, **more):
    return node(name, zone, cards, labels=gfd("NVIDIA-A10", 23028, cards) | (labels or {}), taints=[GPU], **more)


def whole_l4(name, cards=1, zone=None, **more):
    return node(name, zone, cards, labels=gfd("NVIDIA-L4", 23034, cards), taints=[GPU], **more)


def t4(name, slices=2, zone=None, **more):
    labels = gfd("Tesla-T4", 15360, 1, slices, "time-slicing")
    return node(name, zone, 0, labels=labels, taints=[GPU], resources={SHARED: str(slices)}, **more)


def mig(name, slices, zone=None, **more):
    """`slices` gives the number of each resource."""
    labels = gfd("NVIDIA-H100-80GB-HBM3", 81559, 8, 0) | {"nvidia.com/mig.strategy": "mixed"}
    for resource, count in slices.items():
        product = f"NVIDIA-H100-80GB-HBM3-MIG-{resource.rpartition('-')[2]}"
        values = {"count": count, "memory": _SLICE_MEMORY[resource], "product": product, "replicas": 1}
        labels |= {f"{resource}.{key}": str(value) for key, value in {**values, "sharing-strategy": "none"}.items()}
    resources = {resource: str(count) for resource, count in slices.items()}
    return node(name, zone, 0, labels=labels, taints=[GPU], resources=resources, **more)


def desk(name="desk", **spec):
    return profile(name, **(A10_THEN_T4 | spec))


def gpu_of(pod):
    """The resource that a Pod asks for; empty for none."""
    limits = pod["spec"]["containers"][0].get("resources", {}).get("limits", {})
    return next((name for name in limits if "/" in name), "")


def tier_of(pod):
    return json.loads(pod["metadata"]["annotations"]["deskfit.io/applied"]).get("tier", 0)


def refused_by_scheduler(pod, message="0/1 nodes are available: 1 Insufficient nvidia.com/gpu."):
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
    return {**pod, "status": {"phase": "Pending", "conditions": [condition]}}


def bound(pod, on):
    return {**pod, "spec": {**pod["spec"], "nodeName": on}}


class FrontDesk:
    """The mutating webhook over an engine, with a clock that the test moves."""

    def __init__(self, *objects, **settings):
        self.engine, self.now = engine_of(*objects, **settings), 100.0
        self._serial = itertools.count()

    def pod(self, of="desk", *, name=None, owner=None, labels=None, namespace="default", gpus=0, **spec):
        """With `owner`, as that Deployment's ReplicaSet would send it."""
        name = name or f"desktop-{next(self._serial)}"
        pod = workload(kind="Pod", name=name, gpus=gpus, labels={LABEL: of, **(labels or {})}, **spec)
        metadata = pod["metadata"]
        metadata["namespace"] = namespace
        if owner:
            del metadata["name"]
            metadata["generateName"] = f"{owner}-5d8f-"
            metadata["labels"] |= {"app": owner, "pod-template-hash": "5d8f"}
            metadata["ownerReferences"] = [{"kind": "ReplicaSet", "name": f"{owner}-5d8f", "controller": True}]
        return pod

    def review(self, pod, *, budget=None, **fields):
        namespace = pod["metadata"]["namespace"]
        request = {"uid": f"uid-{next(self._serial)}", "operation": "CREATE", "namespace": namespace, "object": pod}
        return mutate(self.engine.context(budget, self.now), self.engine.holds, request | fields, now=self.now)

    def admit(self, *arguments, **options):
        """The Pod as the API server would store it. The watch has not shown it yet."""
        pod = self.pod(*arguments, **options)
        decision = self.review(pod)
        assert decision.allowed, decision.message
        pod = jsonpatch.apply_patch(pod, json.loads(json.dumps(decision.patch)))
        pod["metadata"].setdefault("name", f"{pod['metadata'].get('generateName')}{next(self._serial):05}")
        return pod

    def burst(self, number, *arguments, **options):
        return [gpu_of(self.admit(*arguments, **options)) for _ in range(number)]

    def run(self, on, *arguments, **options):
        pod = bound(self.admit(*arguments, **options), on)
        self.engine.put(pod)
        return pod

    def next_gpu(self, *arguments, **options):
        """What a Pod would get, by a dry run."""
        pod = self.pod(*arguments, **options)
        decision = self.review(pod, dryRun=True)
        return gpu_of(jsonpatch.apply_patch(pod, json.loads(json.dumps(decision.patch)))) if decision.allowed else None


def pool_of_a10(**spec):
    declared = {"labels": gfd("NVIDIA-A10", 23028, 1) | {"pool": "a10"}, "allocatable": {GPU: 1}, "maxNodes": 3}
    return thing("DesktopPool", "a10", "deskfit.io/v1alpha1", spec=declared | spec)


def moves(front, *, bare_pods=False):
    """What `deskfit reseat` would do now: the action, the Pod's name and the resource of its seat."""
    context = front.engine.context()
    reseating = Reseating(context, front.engine.holds, may_make_anew=partial(may_be_made_anew, bare_pods=bare_pods))
    found = reseating.moves(waiting_desktops(context.fleet))
    return [(move.action, move.pod.name, move.candidate and move.candidate.choice.resource) for move in found]
