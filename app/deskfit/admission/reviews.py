"""Reads the request of an AdmissionReview: its objects, and what else has to be fetched to judge them."""

from collections.abc import Container
from typing import NamedTuple

from deskfit.model.fields import InvalidObject, Json, descend, get_int, get_map, get_str
from deskfit.model.workloads import is_autoscaler, profile_named_by

DEFINITIONS = ("DesktopProfile", "DesktopPool")
_SCALABLE = {
    "deployments": "Deployment",
    "statefulsets": "StatefulSet",
    "replicasets": "ReplicaSet",
    "replicationcontrollers": "ReplicationController",
    "rollouts": "Rollout",
    "clonesets": "CloneSet",
}


class ScaleTarget(NamedTuple):
    api_version: str
    kind: str
    namespace: str
    name: str


def object_of(request: Json, key: str = "object") -> Json:
    """With its kind, which a request may give only in its header."""
    obj = get_map(request, key, ("request",))
    if obj and "kind" not in obj and (kind := descend(request, "kind").get("kind")):
        return {**obj, "kind": kind}
    return obj


def namespace_of(request: Json, obj: Json) -> str:
    return get_str(request, "namespace", ("request",)) or get_str(descend(obj, "metadata"), "namespace", (), "default")


def title_of(obj: Json, namespace: str) -> str:
    metadata = descend(obj, "metadata")
    name = metadata.get("name") or metadata.get("generateName") or ""
    return f"{obj.get('kind')} {name}" if obj.get("kind") in DEFINITIONS else f"{obj.get('kind')} {namespace}/{name}"


def wanted_profile(known: Container[str], request: Json) -> str | None:
    """A profile that the request names and the engine lacks."""
    try:
        name = profile_named_by(object_of(request))
    except InvalidObject:
        return None
    return name if name and name not in known else None


def wanted_target(request: Json) -> ScaleTarget | None:
    """The workload that an autoscaler or a scale-up is about."""
    try:
        obj = object_of(request)
        if is_autoscaler(obj):
            return _autoscaler_target(request, obj)
        if obj.get("kind") == "Scale" and scales_up(request):
            return _scale_parent(request, obj)
    except InvalidObject:
        pass
    return None


def _autoscaler_target(request: Json, autoscaler: Json) -> ScaleTarget | None:
    reference = descend(autoscaler, "spec", "scaleTargetRef")
    version, kind, name = (get_str(reference, key, ()) for key in ("apiVersion", "kind", "name"))
    if kind not in _SCALABLE.values() or not name:
        return None
    return ScaleTarget(version or "apps/v1", kind, namespace_of(request, autoscaler), name)


def _scale_parent(request: Json, scale: Json) -> ScaleTarget | None:
    resource = descend(request, "resource")
    group, version, plural = (get_str(resource, key, ()) for key in ("group", "version", "resource"))
    if plural not in _SCALABLE:
        return None
    name = get_str(request, "name", ()) or get_str(descend(scale, "metadata"), "name", ())
    return ScaleTarget(f"{group}/{version}".removeprefix("/"), _SCALABLE[plural], namespace_of(request, scale), name)


def replicas_in_scale(request: Json, key: str) -> int:
    """A Scale omits its replicas at zero, where a workload that omits them has one."""
    return get_int(descend(request, key, "spec"), "replicas", ("spec",), 0)


def scales_up(request: Json) -> bool:
    return replicas_in_scale(request, "object") > replicas_in_scale(request, "oldObject")
