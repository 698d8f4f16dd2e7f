"""Models the rest of admission: a Pod's classes, its Namespace's annotations, and other webhooks.

Two admission plugins read those annotations. Both are off by default, and no object shows whether they are on. Unless
the settings say, each combination is a variant of the pod, and a verdict has to hold for all of them.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from deskfit.apiserver.templates import ResolvedWorkload
from deskfit.context import Context
from deskfit.engine.settings import Settings
from deskfit.fleet.fleet import Fleet
from deskfit.model import kinds
from deskfit.model.fields import Json, get_labels, get_list, get_str
from deskfit.model.findings import Finding, RuleId, Severity
from deskfit.model.nodes import BUILT_IN_PREFIX, Toleration
from deskfit.model.pods import DEFAULT_SCHEDULER, PodShape
from deskfit.model.policies import Namespace, PriorityClass
from deskfit.model.selectors import equalities

_AT = ("spec",)
_PLAIN = Namespace({})
_MEMORY_PRESSURE = Toleration(BUILT_IN_PREFIX + "memory-pressure", "Exists", "", "NoSchedule")
_SYSTEM_CLASSES = {
    "system-cluster-critical": PriorityClass(2_000_000_000),
    "system-node-critical": PriorityClass(2_000_001_000),
}
# A class that is not in the view could have any value that users may give.
_UNKNOWN_CLASS = PriorityClass(1_000_000_000)
_MANAGED_CLOUD_LABELS = (
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "eks.amazonaws.com/compute-type",
    "kubernetes.azure.com/cluster",
)


def admitted(pod: Json, namespace: str, fleet: Fleet, settings: Settings) -> Json:
    """An injected Pod as the scheduler will see it; the same pod if nothing changes it."""
    spec = pod["spec"]
    changes = _priority(spec, fleet) if "priorityClassName" in spec else {}
    if "runtimeClassName" in spec:
        changes |= _runtime(spec, fleet)
    if added := settings.added_tolerations:
        changes["tolerations"] = _merged(get_list(spec | changes, "tolerations", _AT), list(added))
    if settings.pod_node_selector == "present" and (pairs := _namespace(fleet, namespace).node_selector):
        changes["nodeSelector"] = {**dict(pairs), **get_labels(spec | changes, "nodeSelector", _AT)}
    if settings.pod_toleration_restriction == "present":
        defaults = [toleration.to_json() for toleration in _namespace(fleet, namespace).default_tolerations]
        changes["tolerations"] = _merged(get_list(spec | changes, "tolerations", _AT), defaults)
    if spec.get("schedulerName") in settings.scheduler_names:
        changes["schedulerName"] = DEFAULT_SCHEDULER
    return {**pod, "spec": spec | changes} if changes else pod


def _priority(spec: Json, fleet: Fleet) -> Json:
    """The fields that the pod's PriorityClass fills in. As with a RuntimeClass, the pod's own values are kept."""
    name = get_str(spec, "priorityClassName", _AT)
    if not name:
        return {}
    found = fleet.priority_classes.get(name) or _SYSTEM_CLASSES.get(name, _UNKNOWN_CLASS)
    given = {"priority": found.value, "preemptionPolicy": found.preemption_policy}
    return {field: value for field, value in given.items() if spec.get(field) in (None, "")}


def _runtime(spec: Json, fleet: Fleet) -> Json:
    """The fields that the pod's RuntimeClass adds. The pod's conflicting values stay, so the refusal can be named."""
    runtime = fleet.runtime_classes.get(get_str(spec, "runtimeClassName", _AT))
    if runtime is None:
        return {}
    return {
        "overhead": spec.get("overhead") or runtime.overhead,
        "nodeSelector": {**runtime.node_selector, **get_labels(spec, "nodeSelector", _AT)},
        "tolerations": _merged(get_list(spec, "tolerations", _AT), runtime.tolerations),
    }


def _merged(own: list[Json], added: list[Json]) -> list[Json]:
    return own + [extra for extra in added if extra not in own]


def _namespace(fleet: Fleet, name: str) -> Namespace:
    return fleet.store(kinds.NAMESPACE).get(name, _PLAIN)


def namespace_refusals(pod: PodShape, fleet: Fleet, settings: Settings) -> list[Finding]:
    """The refusals of the Namespace plugins that the settings declare to be on. Paths are relative to the Pod."""
    if "present" not in (settings.pod_node_selector, settings.pod_toleration_restriction):
        return []
    namespace, reasons = _namespace(fleet, pod.namespace), []
    if settings.pod_node_selector == "present" and (conflict := _selector_conflict(pod, namespace)):
        reasons.append(("nodeSelector", conflict))
    if settings.pod_toleration_restriction == "present" and (forbidden := _forbidden_toleration(pod, namespace)):
        reasons.append(("tolerations", forbidden))
    message = "the API server would refuse every pod"
    return [Finding(RuleId.POD_REFUSED, Severity.ERROR, (*_AT, field), message, (why,)) for field, why in reasons]


def _selector_conflict(pod: PodShape, namespace: Namespace) -> str | None:
    wanted = dict(namespace.node_selector)
    for key, _, (value,) in pod.node_selector:
        if wanted.get(key, value) != value:
            return f"nodeSelector {key}={value} conflicts with the Namespace's {key}={wanted[key]}"
    return None


def _forbidden_toleration(pod: PodShape, namespace: Namespace) -> str | None:
    """Why the Namespace's tolerationsWhitelist refuses the pod, if it does.

    The plugin adds a memory-pressure toleration to a pod that asks for CPU or memory, and checks that one too.
    """
    if not namespace.allowed_tolerations:
        return None
    burstable = any(name in pod.requests or name in pod.limits for name in ("cpu", "memory"))
    for toleration in (*pod.tolerations, *([_MEMORY_PRESSURE] if burstable else [])):
        if not any(allowed.covers(toleration) for allowed in namespace.allowed_tolerations):
            return f"the Namespace's tolerationsWhitelist lacks the toleration of {toleration.key or 'every taint'}"
    return None


def doubts(pod: PodShape, fleet: Fleet, settings: Settings) -> list[tuple[str, PodShape]]:
    """The pod as plugins that may be on would leave it, each time with a clause that follows "whether".

    One that they would refuse matches no node.
    """
    namespace = _namespace(fleet, pod.namespace)
    if not (namespace.node_selector or namespace.default_tolerations or namespace.allowed_tolerations):
        return []
    variants = []
    if settings.pod_toleration_restriction == "unknown" and (tolerant := _under_restriction(pod, namespace)):
        variants.append((_clause("PodTolerationRestriction", "tolerations", "podTolerationRestriction"), tolerant))
    if settings.pod_node_selector == "unknown" and namespace.node_selector:
        clause = _clause("PodNodeSelector", "node selector", "podNodeSelector")
        added = tuple(rule for rule in equalities(dict(namespace.node_selector)) if rule not in pod.node_selector)
        shapes = [pod, *(shape for _, shape in variants)] if added else []
        variants += [(clause, replace(shape, node_selector=shape.node_selector + added)) for shape in shapes]
    return variants


def _under_restriction(pod: PodShape, namespace: Namespace) -> PodShape | None:
    """The pod as the PodTolerationRestriction plugin would leave it. None if the plugin makes no difference."""
    added = tuple(toleration for toleration in namespace.default_tolerations if toleration not in pod.tolerations)
    tolerant = replace(pod, tolerations=pod.tolerations + added) if added else pod
    if _forbidden_toleration(tolerant, namespace):
        return replace(tolerant, node_terms=())
    return tolerant if added else None


def _clause(plugin: str, subject: str, setting: str) -> str:
    return f"the {plugin} plugin applies the Namespace's {subject} (the setting {setting} can say)"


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
    """The pod under its nth doubt, or its last if it has fewer: a choice with no GPU has other tolerations."""
    found = doubts(pod, context.fleet, context.settings)
    return found[min(index, len(found) - 1)][1] if found else pod


def with_device_tolerations(pod: PodShape) -> PodShape:
    """The pod with the tolerations that the ExtendedResourceToleration admission plugin would add."""
    added = [Toleration(name, "Exists", "", "NoSchedule") for name in pod.requests if "/" in name]
    return replace(pod, tolerations=(*pod.tolerations, *added))


def is_managed_cloud(fleet: Fleet) -> bool:
    return any(key in fleet.nodes.having for key in _MANAGED_CLOUD_LABELS)
