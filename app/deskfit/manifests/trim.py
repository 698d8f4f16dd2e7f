"""Cuts an object down to the fields that the table of kinds keeps."""

from deskfit.fleet.fleet import stored_kind
from deskfit.model import kept_fields, kinds
from deskfit.model.fields import Json, descend, each_map, get_map
from deskfit.model.kept_fields import keep, project
from deskfit.model.pod_info import controller_of, parse_pod_info
from deskfit.model.pods import parse_pod
from deskfit.model.resources import usage
from deskfit.model.workloads import is_workload, parse_workload

# The built-in kinds whose pods run until they are replaced.
WORKLOAD_KINDS = tuple(
    kind.name
    for kind in kinds.WORKLOAD_KINDS
    if kind.adapter and not kind.adapter.runs_in_waves and "." not in kind.group
)
_ENVELOPE = keep("apiVersion kind")


def trim(obj: Json) -> Json | None:
    """None for an object that placement has no use for. Raises InvalidObject."""
    kind = kinds.kind_of(obj)
    if kind is None or kind.kept is None or (kind.parse and not stored_kind(obj)):
        return None
    if kind is kinds.POD:
        return _trim_pod(obj)
    kept: Json = project(obj, _ENVELOPE | kind.kept)
    if kind.adapter:
        if not is_workload(obj) or _is_history(obj):
            return None
        workload = parse_workload(obj)
        parse_pod(workload.template, workload.namespace, workload.template_path)  # for its checks of types
        _drop_idle_parts(descend(kept, *kind.adapter.template_path, "spec"))
    return kept


def _is_history(obj: Json) -> bool:
    """A Job that has ended, or a ReplicaSet that its owner keeps only for a rollback."""
    if obj["kind"] == "Job":
        conditions = each_map(get_map(obj, "status", ()), "conditions", ("status",))
        return any(one.get("type") in ("Complete", "Failed") and one.get("status") == "True" for one, _ in conditions)
    return obj["kind"] == "ReplicaSet" and descend(obj, "spec").get("replicas") == 0 and controller_of(obj) is not None


def _trim_pod(pod: Json) -> Json | None:
    """A pod that has a node keeps its scheduling rules all the same: they say where it could go after a drain."""
    if (info := parse_pod_info(pod)) is None:
        return None
    fields = _ENVELOPE | (kept_fields.POD if info.node else kept_fields.UNBOUND_POD)
    if info.node and info.owner.is_per_node:
        fields["spec"] = kept_fields.PINNED_POD_SPEC
    spec, status = get_map(pod, "spec", ()), get_map(pod, "status", ())
    if usage(spec, ("spec",), status) != usage(spec, ("spec",)):
        fields["status"] = kept_fields.RESIZING_STATUS
    kept: Json = project(pod, fields)
    _drop_idle_parts(kept.get("spec", {}))
    return kept


def _drop_idle_parts(spec: Json) -> None:
    """Ports that take nothing of the node, and volumes that are not claims."""
    if "containers" not in spec:
        return  # not a pod's spec
    _keep_having(spec, "volumes", "persistentVolumeClaim", "ephemeral")
    if not spec.get("hostNetwork"):
        for container in (*spec.get("containers", ()), *spec.get("initContainers", ())):
            _keep_having(container, "ports", "hostPort")


def _keep_having(parent: Json, key: str, *fields: str) -> None:
    if left := [item for item in parent.pop(key, ()) if any(item.get(field) for field in fields)]:
        parent[key] = left
