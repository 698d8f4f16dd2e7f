"""A file's text with some of its objects changed. Comments, order and style stay wherever that is safe."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import yaml

from deskfit.manifests.document import Document
from deskfit.manifests.objects import is_envelope
from deskfit.manifests.reading import read_manifests
from deskfit.manifests.splicing import disarmed, spliced
from deskfit.manifests.text import Buffer
from deskfit.manifests.yaml_writer import to_yaml
from deskfit.model.escaping import escape_quoted, printable, to_json
from deskfit.model.fields import Json

_BEFORE_SEPARATOR = re.compile(r"^(?=---(?:\s|$))", re.MULTILINE)
_HEADER = re.compile(r"(?:---[ \t]*(?:#.*)?\n)?(?:[ \t]*(?:#.*)?\n)*")


class Rewrite(NamedTuple):
    document: Document
    new: Json  # the document's own object if nothing changes
    prerequisites: tuple[Json, ...] = ()  # objects to write before it


def rewritten(changes: Sequence[Rewrite]) -> str:
    """`changes` has every object of the input, in order. Several files become one stream."""
    by_source: dict[object, list[Rewrite]] = {}
    for change in changes:
        by_source.setdefault(change.document.source, []).append(change)
    parts = [part for of_file in by_source.values() for part in _parts(of_file) if part.strip()]
    # kubectl reads a stream that starts with a brace as JSON, to its end.
    is_json = len(parts) > 1 and parts[0].lstrip().startswith(("{", "["))
    return "".join(
        f"---\n{part}" if (index or is_json) and not part.startswith("---") else part
        for index, part in enumerate(parts)
    )


def _parts(changes: list[Rewrite]) -> Iterator[str]:
    """The YAML documents of one file."""
    pending, line = list(reversed(changes)), 1
    for text in _BEFORE_SEPARATOR.split(changes[0].document.source.head):
        line += _terminated(text).count("\n")
        own = []
        while pending and pending[-1].document.first_line < line:
            own.append(pending.pop())
        yield from (f"---\n{to_yaml(obj)}" for change in own for obj in change.prerequisites)
        yield _document(text, own)


def _terminated(text: str) -> str:
    return text if not text or text.endswith("\n") else text + "\n"


def _document(text: str, changes: list[Rewrite]) -> str:
    """The edited text is believed only if it reads back as the new objects. Else they are written anew."""
    try:
        edited = disarmed(_edited(_terminated(text), changes))
        if (edited == text and not _is_json_stream(text, changes)) or _reads_as(edited, changes):
            return edited
    except (yaml.YAMLError, ValueError, RecursionError):
        if not changes:
            return escape_quoted(text)
    header = _HEADER.match(text)
    comments = "".join(f"{printable(line.strip())}\n" for line in (header[0] if header else "").splitlines())
    return comments + "---\n".join(to_yaml(change.new) for change in changes)


def _edited(text: str, changes: list[Rewrite]) -> str:
    """Raises ValueError for JSON objects in a row, which cannot be part of a YAML stream."""
    if all(change.new == change.document.obj for change in changes) and not _is_json_stream(text, changes):
        return text
    old, new = [change.document.obj for change in changes], [change.new for change in changes]
    if text.lstrip().startswith(('{"', "{\n", "[")):
        return to_json(_holding(json.loads(text), new), indent=2) + "\n"
    envelope = yaml.load(text, yaml.BaseLoader)
    return spliced(text, _holding(envelope, old), _holding(envelope, new))


def _is_json_stream(text: str, changes: list[Rewrite]) -> bool:
    return len(changes) > 1 and text.lstrip().startswith("{")


def _holding(envelope: Any, objects: list[Json]) -> Any:
    """A document's value with these objects in it: the one object itself, or a List of them."""
    if isinstance(envelope, list):
        return objects
    if isinstance(envelope, dict) and str(envelope.get("kind")).endswith("List") and envelope.get("items"):
        return {**envelope, "items": objects}
    [only] = objects
    return only


def _reads_as(text: str, changes: list[Rewrite]) -> bool:
    found = read_manifests([Buffer("", text.encode(errors="replace"))])
    read = [document.obj for document in found.documents if not is_envelope(document.obj)]
    return not found.errors and read == [change.new for change in changes]
