"""Turns a template into the Pod that the webhook sees: the controller's additions, then the API server's defaults.

Nothing here writes to its input: what changes is copied, and the rest is shared.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import NamedTuple

import orjson

from deskfit.fleet.bits import Bits
from deskfit.fleet.fleet import Fleet
from deskfit.model.fields import InvalidObject, Json, Path, each_map, get_labels, get_list, get_map
from deskfit.model.nodes import BUILT_IN_PREFIX
from deskfit.model.pods import PodShape
from deskfit.model.resources import container_totals, format_units, is_pod_level, to_units
from deskfit.model.workloads import Workload
from deskfit.profiles.choices import Choice

_DAEMON_TOLERATIONS = [
    {"key": BUILT_IN_PREFIX + key, "operator": "Exists", "effect": effect}
    for effect, keys in (
        ("NoExecute", ("not-ready", "unreachable")),
        ("NoSchedule", ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable", "network-unavailable")),
    )
    for key in keys
]
_GRACE = [
    {"key": BUILT_IN_PREFIX + key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
    for key in ("not-ready", "unreachable")
]


def revision_of(workload: Workload) -> str:
    """A stand-in for the controller's template hash: it changes with the template, and never equals a real one."""
    try:
        encoded = orjson.dumps(workload.template, default=str, option=orjson.OPT_SORT_KEYS | orjson.OPT_NON_STR_KEYS)
    except orjson.JSONEncodeError as error:
        raise InvalidObject(workload.template_path, f"cannot be sent to Kubernetes: {error}") from None
    return "a" + blake2b(encoded, digest_size=5).hexdigest()[:9]


def make_pod(workload: Workload, fleet: Fleet, revision: str | None = None) -> Json:
    at = workload.template_path
    metadata, spec = dict(get_map(workload.template, "metadata", at)), dict(get_map(workload.template, "spec", at))
    labels = get_labels(metadata, "labels", (*at, "metadata"))
    metadata["namespace"] = workload.namespace
    if not workload.adapter.is_pod:
        name, added, owner = workload.adapter.pod_identity(
            workload.manifest, workload.name, revision or revision_of(workload)
        )
        metadata["name"], metadata["labels"] = name, labels | added
        metadata["ownerReferences"] = [{"kind": owner.kind, "name": owner.name, "controller": True}]
    at = (*at, "spec")
    if workload.adapter.per_node:
        added_tolerations = _DAEMON_TOLERATIONS if spec.get("hostNetwork") else _DAEMON_TOLERATIONS[:-1]
        spec["tolerations"] = get_list(spec, "tolerations", at) + added_tolerations
    namespace = workload.namespace
    if workload.adapter.is_virtual_machine:
        spec["volumes"] = _without_awaited_claims(get_list(spec, "volumes", at), workload, fleet)
        namespace = ""  # the controller fills in the amounts that a LimitRange would
    spec = with_defaults(spec, at, namespace, fleet, is_template=not workload.adapter.is_pod)
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _without_awaited_claims(volumes: list[Json], workload: Workload, fleet: Fleet) -> list[Json]:
    """Blanks the volumes whose claims the controller provides and that are not bound yet: they tie the pod nowhere."""
    held = fleet.claims.get(workload.namespace, {})
    provided = workload.adapter.provided_claims(workload.manifest)
    awaited = {name for name in provided if name not in held or not held[name].volume}
    return [
        {"name": volume["name"]} if volume.get("persistentVolumeClaim", {}).get("claimName") in awaited else volume
        for volume in volumes
    ]


def with_defaults(spec: Json, at: Path, namespace: str, fleet: Fleet, *, is_template: bool) -> Json:
    spec = dict(spec)
    if "resources" in spec and get_map(spec, "resources", at):
        spec["resources"] = _pod_level_resources(spec, at)
    defaults = _limit_range_defaults(fleet, namespace)
    for key in ("initContainers", "containers"):
        if spec.get(key):
            spec[key] = [_with_resources(raw, where, defaults) for raw, where in each_map(spec, key, at)]
    has_priority = not is_template and spec.get("priority") is not None  # so it is a Pod that was admitted before
    if not has_priority and not spec.get("priorityClassName") and (name := default_class(fleet)):
        spec["priorityClassName"] = name
    spec["tolerations"] = _with_grace([raw for raw, _ in each_map(spec, "tolerations", at)])
    return spec


def _pod_level_resources(spec: Json, at: Path) -> Json:
    """Defaults pod-level requests, if there is a pod-level limit: to the containers' total, or else to the limit."""
    resources, where = spec["resources"], (*at, "resources")
    limits = get_map(resources, "limits", where)
    if not limits:
        return dict(resources)
    of_containers = {
        name: _quantity(name, milli)
        for name, milli in container_totals(spec, at)[0].items()
        if name in ("cpu", "memory")
    }
    of_limits = {name: limit for name, limit in limits.items() if is_pod_level(str(name))}
    return {**resources, "requests": of_limits | of_containers | get_map(resources, "requests", where)}


def _quantity(resource: str, milli: int) -> str:
    return format_units(resource, to_units(resource, milli))


def _limit_range_defaults(fleet: Fleet, namespace: str) -> tuple[Json, Json]:
    requests: Json = {}
    limits: Json = {}
    for limit_range in fleet.limit_ranges.get(namespace, {}).values():
        for found, amounts in ((requests, limit_range.default_requests), (limits, limit_range.default_limits)):
            for name, milli in amounts.items():
                found.setdefault(name, _quantity(name, milli))
    return requests, limits


def _with_resources(container: Json, at: Path, defaults: tuple[Json, Json]) -> Json:
    """Defaults a container's resources. A missing request takes its own limit before a LimitRange's default."""
    resources, at = get_map(container, "resources", at), (*at, "resources")
    own_limits = get_map(resources, "limits", at)
    if not own_limits and not any(defaults):
        return container
    requests, limits = defaults[0] | own_limits | get_map(resources, "requests", at), defaults[1] | own_limits
    return {**container, "resources": {**resources, "requests": requests, **({"limits": limits} if limits else {})}}


def default_class(fleet: Fleet) -> str:
    """The name of the default PriorityClass, or "". If a race has left two defaults, the lower one counts."""
    defaults = [(found.value, name) for name, found in fleet.priority_classes.items() if found.default]
    return min(defaults)[1] if defaults else ""


def _with_grace(tolerations: list[Json]) -> list[Json]:
    """Adds what DefaultTolerationSeconds does: five minutes on a node that is not ready or is unreachable."""
    if not tolerations:
        return list(_GRACE)
    covered = [raw.get("key") or None for raw in tolerations if raw.get("effect") in (None, "", "NoExecute")]
    return tolerations + [grace for grace in _GRACE if grace["key"] not in covered and None not in covered]


@dataclass(frozen=True, slots=True)
class ResolvedWorkload:
    workload: Workload
    written: PodShape  # before injection: its rules stand in the manifest, in the same order
    pod: PodShape  # as the scheduler will see it, with the choice that a pod gets when no seat is free
    spec: Json  # of that pod
    choices: tuple[tuple[Choice, PodShape], ...] = ()  # every pod that a replica can become, in the order of taking

    @property
    def spec_path(self) -> Path:
        return (*self.workload.template_path, "spec")

    def with_pods(self, change: Callable[[PodShape], PodShape]) -> "ResolvedWorkload":
        pod = change(self.pod)
        choices = tuple((choice, pod if shape is self.pod else change(shape)) for choice, shape in self.choices)
        return replace(self, pod=pod, choices=choices)


class AppliedProfile(NamedTuple):
    """The profile that a workload's pods get. The costly parts are computed only when replicas fall short."""

    name: str
    has_fallback: bool
    grouped_by: str | None  # the label whose value makes an HA group
    exclusions: Callable[[], list[tuple[str, Bits]]]
    relatives: Callable[[], list[tuple[str, str]]]  # other profiles, each with the HA field in which alone it differs
