"""DeviceClasses that also serve a plain resource request, as they do by default from Kubernetes 1.36."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from deskfit.fleet.bits import union
from deskfit.fleet.fleet import Fleet
from deskfit.model import kinds
from deskfit.model.device_claims import Alternative, ClaimReference, ClaimSpec
from deskfit.model.pods import PodShape
from deskfit.scheduler.devices.needs import PER_CLASS, charged_for_pod
from deskfit.scheduler.filtering import FilterResults
from deskfit.solver.problem import UNLIMITED

_IMPLICIT = "deviceclass.resource.kubernetes.io/"  # before a class's name, it is a resource that the class serves


def serving_class(fleet: Fleet, resource: str) -> str | None:
    classes = fleet.store(kinds.DEVICE_CLASS).items()
    return next((name for name, found in classes if resource in (found.extended_resource, _IMPLICIT + name)), None)


def served_by_class(filtered: FilterResults) -> Iterator[str]:
    """Yields the pod's resources that a DeviceClass could provide on nodes that do not list them."""
    fleet = filtered.scenario.fleet
    for resource in filter(lambda name: serving_class(fleet, name), filtered.pod.requests):
        offering = fleet.nodes.offering.get(resource, 0)
        others = filtered.attracted & ~offering
        if offering and kinds.RESOURCE_SLICE.name in fleet.listed:
            homes = {one.node for one in fleet.store(kinds.RESOURCE_SLICE).values()}
            others &= -1 if "" in homes else union(map(fleet.nodes.named, homes))
        if others or not offering:
            yield resource


def as_claim(fleet: Fleet, pod: PodShape, resource: str) -> PodShape | None:
    """Returns the pod with the claim that the scheduler would make in place of a request, if a class serves that."""
    if resource not in pod.requests or (device_class := serving_class(fleet, resource)) is None:
        return None
    spec = ClaimSpec(((Alternative("extended", device_class, (), pod.requests[resource]),),))
    requests = {name: amount for name, amount in pod.requests.items() if name != resource}
    return replace(pod, requests=requests, device_claims=(*pod.device_claims, ClaimReference("", "", "", spec)))


def admitted_from_1_36(fleet: Fleet, pod: PodShape) -> int:
    """Counts the further pods that quotas admit where a claim is also charged as its class's extended resource."""
    quotas = [one for one in fleet.quotas.get(pod.namespace, {}).values() if not one.scopes]
    charges = charged_for_pod(fleet, pod.namespace, pod.device_claims) if quotas and pod.device_claims else Counter()
    return min(
        (
            max(0, quota.hard[key] - (quota.used or {}).get(key, 0)) // each
            for name, found in fleet.store(kinds.DEVICE_CLASS).items()
            if (each := charges[name + PER_CLASS])
            for quota in quotas
            for key in quota.hard.keys() & {f"requests.{found.extended_resource}", f"requests.{_IMPLICIT}{name}"}
        ),
        default=UNLIMITED,
    )
