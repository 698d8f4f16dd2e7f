"""The running workloads that choose their GPU by hand, and the drafts that could do it for them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from deskfit.context import Context
from deskfit.fleet.bits import Bits, union
from deskfit.model.fields import InvalidObject, Json
from deskfit.model.names import PROFILE_LABEL
from deskfit.model.pod_info import Owner, PodInfo
from deskfit.model.pods import PodShape, parse_pod
from deskfit.model.workloads import Workload
from deskfit.reports.drafts import Draft

# The manifest of an object of the cluster, by its kind, namespace and name.
Lookup = Callable[[str, str, str], Json | None]


@dataclass(frozen=True, kw_only=True)
class HandWritten:
    kind: str
    namespace: str
    name: str
    rules: tuple[str, ...]  # its GPU requests, and the GPU labels that its node rules name
    drafts: tuple[str, ...]  # for the seats that it runs on or, with no running pod, could run on


def hand_written(
    context: Context, drafts: Sequence[Draft], workloads: Sequence[Workload], lookup: Lookup
) -> Iterator[HandWritten]:
    """Bare Pods and the pods of other controllers count too. DaemonSets, such as the drivers, are no desktops."""
    pods: dict[tuple[str, Owner], list[PodInfo]] = {}
    for pod in context.fleet.pods.each():
        if not pod.terminating and not pod.owner.is_per_node and PROFILE_LABEL not in pod.labels:
            pods.setdefault((pod.namespace, pod.owner), []).append(pod)
    templates = {
        (workload.namespace, Owner(workload.kind, workload.name)): workload.template
        for workload in workloads
        if not workload.adapter.per_node
    }
    matcher = _Matcher(context, drafts)
    for namespace, owner in sorted({*templates, *pods}):
        own = pods.get((namespace, owner), [])
        template = templates.get((namespace, owner))
        shape = _shape(lookup("Pod", namespace, own[0].name) if template is None else template, namespace)
        if shape and PROFILE_LABEL in shape.labels:
            continue
        requests = shape.requests if shape else own[0].requests if own else {}
        asked = {name: amount for name, amount in requests.items() if amount and context.hardware.is_gpu_resource(name)}
        keys = sorted(filter(context.hardware.is_gpu_label, _label_keys(shape)))
        if asked or keys:
            rules = (*(f"{name}: {amount}" for name, amount in sorted(asked.items())), *keys)
            names = matcher.drafts_for(shape, set(asked), {pod.node for pod in own if pod.node})
            yield HandWritten(kind=owner.kind, namespace=namespace, name=owner.name, rules=rules, drafts=names)


def _shape(manifest: Json | None, namespace: str) -> PodShape | None:
    try:
        return parse_pod(manifest, namespace) if manifest else None
    except InvalidObject:
        return None


def _label_keys(shape: PodShape | None) -> set[str]:
    if shape is None:
        return set()
    terms = (*(shape.node_terms or ()), *(term for _, term in shape.preferred_nodes))
    selectors = (shape.node_selector, *(selector for term in terms for selector in term))
    return {requirement.key for selector in selectors for requirement in selector}


class _Matcher:
    def __init__(self, context: Context, drafts: Sequence[Draft]) -> None:
        self._nodes = context.fleet.nodes
        self._drafts = [(draft.name, draft.kind, self._named(draft.kind.nodes)) for draft in drafts if draft.name]

    def _named(self, names: Iterable[str]) -> Bits:
        return union([self._nodes.named(name) for name in names])

    def drafts_for(self, shape: PodShape | None, resources: set[str], running_on: set[str]) -> tuple[str, ...]:
        nodes = self._named(running_on)
        if not nodes and shape:
            nodes = self._nodes.matching(shape.node_selector) & self._nodes.matching_any(shape.node_terms)
        return tuple(
            name
            for name, kind, offering in self._drafts
            if offering & nodes and (not resources or resources.intersection(kind.resources))
        )
