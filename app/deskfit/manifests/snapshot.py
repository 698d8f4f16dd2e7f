"""The snapshot format: JSON, with a header and then one trimmed object a line, sorted."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from deskfit.fleet.fleet import stored_kind
from deskfit.model import kept_fields, kinds
from deskfit.model.fields import (
    InvalidObject,
    Json,
    descend,
    each_map,
    get_bool,
    get_int,
    get_map,
    get_str,
    get_strings,
    identity,
)
from deskfit.model.kept_fields import keep, project
from deskfit.model.pod_info import controller_of, parse_pod_info
from deskfit.model.pods import parse_pod
from deskfit.model.resources import usage
from deskfit.model.wording import escape_quoted
from deskfit.model.workloads import is_workload, parse_workload

KIND = "ClusterSnapshot"
# Raise it only when an older deskfit would misread the file; new kinds and fields are passed over by themselves.
VERSION = 1
# The built-in kinds whose pods run until they are replaced.
AUDITED_KINDS = tuple(
    kind.name
    for kind in kinds.WORKLOAD_KINDS
    if kind.adapter and not kind.adapter.runs_in_waves and "." not in kind.group
)
_ENVELOPE = keep("apiVersion kind")


class Header(NamedTuple):
    taken_at: datetime
    listed: set[str]  # kinds of which it holds every object
    incomplete: set[str]  # kinds that could not be read, or not all of them
    has_pod_rules: bool = True  # in older snapshots, a pod that has a node has lost its own scheduling rules


def read_header(obj: Json) -> Header | None:
    """Parses a snapshot's header. None if the items are yet to be read, as the rest of the header may follow them."""
    if (version := get_int(obj, "version", (), 0)) > VERSION:
        cause = f"this is a version {version} snapshot, and this deskfit reads up to version {VERSION}; upgrade deskfit"
        raise InvalidObject(("version",), cause)
    if "items" not in obj:
        return None
    if not version:
        raise InvalidObject(("version",), "is missing from the snapshot")
    written = get_str(obj, "takenAt", ())
    try:
        taken_at = datetime.fromisoformat(written)
    except ValueError:
        raise InvalidObject(("takenAt",), "must be a time such as 2026-01-31T12:00:00Z") from None
    listed, incomplete = (set(get_strings(obj, key, ())) for key in ("listed", "incomplete"))
    taken_at = taken_at if taken_at.tzinfo else taken_at.replace(tzinfo=UTC)
    return Header(taken_at, listed, incomplete, get_bool(obj, "podRules", ()))


class SnapshotWriter:
    """Collects trimmed objects as text, which takes a fraction of their memory."""

    def __init__(self) -> None:
        self._lines: dict[tuple[str, str, str], str] = {}

    def __len__(self) -> int:
        return len(self._lines)

    def add(self, obj: Json) -> None:
        self._lines[obj["kind"], *identity(obj, "")] = escape_quoted(
            json.dumps(obj, sort_keys=True, separators=(",", ":"))
        )

    def text(self, header: Header) -> Iterator[str]:
        fields = {
            "apiVersion": "deskfit.io/v1alpha1",
            "kind": KIND,
            "version": VERSION,
            "takenAt": header.taken_at.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            "listed": sorted(header.listed),
            "incomplete": sorted(header.incomplete),
            "podRules": header.has_pod_rules,
        }
        yield "{\n"
        yield from (f"{json.dumps(key)}: {json.dumps(value)},\n" for key, value in fields.items())
        yield '"items": ['
        for index, key in enumerate(sorted(self._lines)):
            yield (",\n" if index else "\n") + self._lines[key]
        yield "\n]\n}\n"


def trim(obj: Json) -> Json | None:
    """Trims an object to what a snapshot keeps. None if placement has no use for it. Raises InvalidObject."""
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
    """Whether it is a Job that has ended, or a ReplicaSet that its owner keeps only for a rollback."""
    if obj["kind"] == "Job":
        conditions = each_map(get_map(obj, "status", ()), "conditions", ("status",))
        return any(one.get("type") in ("Complete", "Failed") and one.get("status") == "True" for one, _ in conditions)
    return obj["kind"] == "ReplicaSet" and descend(obj, "spec").get("replicas") == 0 and controller_of(obj) is not None


def _trim_pod(pod: Json) -> Json | None:
    """Trims a Pod. A bound one that can move keeps its scheduling rules, which say where it could go after a drain."""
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
    """Removes ports that are not host ports, and volumes that are not claims, from a pod's spec."""
    if "containers" not in spec:
        return  # not a pod's spec
    _keep_having(spec, "volumes", "persistentVolumeClaim", "ephemeral")
    if not spec.get("hostNetwork"):
        for container in (*spec.get("containers", ()), *spec.get("initContainers", ())):
            _keep_having(container, "ports", "hostPort")


def _keep_having(parent: Json, key: str, *fields: str) -> None:
    if left := [item for item in parent.pop(key, ()) if any(item.get(field) for field in fields)]:
        parent[key] = left
