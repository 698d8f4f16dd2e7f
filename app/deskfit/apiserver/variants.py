"""Other pods that the cluster may make of a template, by means that no object shows. A verdict holds for all."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from deskfit.apiserver.plugins import doubts
from deskfit.apiserver.resolved import ResolvedWorkload
from deskfit.context import Context
from deskfit.fleet.fleet import Fleet
from deskfit.model.pods import PodShape
from deskfit.model.taints import Toleration

_MANAGED_CLOUD_LABELS = (
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "eks.amazonaws.com/compute-type",
    "kubernetes.azure.com/cluster",
)


class PodVariant(NamedTuple):
    resolved: ResolvedWorkload
    doubt: str  # follows "it depends on whether"
    field: tuple[str, ...] = ()  # of the pod's spec
    hints: tuple[str, ...] = ()
    only_helps: bool = False


def other_variants(context: Context, resolved: ResolvedWorkload) -> Iterator[PodVariant]:
    for index, (doubt, _) in enumerate(doubts(resolved.pod, context.fleet, context.settings)):
        yield PodVariant(resolved.with_pods(partial(_doubted, context, index)), doubt)
    if context.settings.extended_resource_toleration == "detect" and is_managed_cloud(context.fleet):
        yield PodVariant(
            resolved.with_pods(with_device_tolerations),
            "this cloud adds the GPU toleration by itself",
            ("tolerations",),
            ("set extendedResourceToleration to present or absent",),
            only_helps=True,
        )


def _doubted(context: Context, index: int, pod: PodShape) -> PodShape:
    """A choice with no GPU has other tolerations, so it can have other doubts."""
    found = doubts(pod, context.fleet, context.settings)
    return found[min(index, len(found) - 1)][1] if found else pod


def with_device_tolerations(pod: PodShape) -> PodShape:
    """As the ExtendedResourceToleration admission plugin would leave the pod."""
    added = [Toleration(name, "Exists", "", "NoSchedule") for name in pod.requests if "/" in name]
    return replace(pod, tolerations=(*pod.tolerations, *added))


def is_managed_cloud(fleet: Fleet) -> bool:
    return any(key in fleet.nodes.having for key in _MANAGED_CLOUD_LABELS)
