"""The snapshot format: JSON, with a header and then one trimmed object a line, sorted."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from deskfit.model.escaping import escape_quoted
from deskfit.model.fields import InvalidObject, Json, get_bool, get_int, get_str, get_strings, identity

KIND = "ClusterSnapshot"
# Raise it only when an older deskfit would misread the file; new kinds and fields are passed over by themselves.
VERSION = 1


class Header(NamedTuple):
    taken_at: datetime
    listed: set[str]  # kinds of which it holds every object
    incomplete: set[str]  # kinds that could not be read, or not all of them
    has_pod_rules: bool = True  # in older snapshots, a pod that has a node has lost its own scheduling rules


def read_header(obj: Json) -> Header | None:
    """None if the items are yet to be read, as the rest of the header may follow them."""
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
