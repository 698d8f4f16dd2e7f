"""The Kubernetes objects in a text, with Lists taken apart."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from deskfit.manifests.document import Document, Layout, Piece
from deskfit.manifests.json_reader import NotJson, read_json
from deskfit.manifests.text import InputError, Source
from deskfit.manifests.yaml_reader import read_yaml
from deskfit.model import kinds
from deskfit.model.fields import InvalidObject, Json, Path, wrong_type

_JSON_START = re.compile(r"\s*[{\[]")
_ENVELOPE = frozenset({"apiversion", "kind", "metadata", "spec"})
_LIKENESS = 0.85
_BY_SPELLING = {name.lower(): name for name in kinds.KINDS}


def parse(source: Source) -> Iterable[Piece]:
    """Parses a source as YAML or JSON. Text that starts like JSON is read as JSON or, failing that, as flow YAML."""
    if not _JSON_START.match(source.head):
        return read_yaml(source)
    if not source.whole:
        return read_json(source)
    try:
        return list(read_json(source))
    except NotJson as error:
        source.rewind()
        try:
            return list(read_yaml(source))
        except InputError as other:
            raise (error if re.match(r'\s*\[?\s*\{\s*"', source.head) else other) from None


def each_object(pieces: Iterable[Piece]) -> Iterator[Document | InputError]:
    """Every object, with a string for its kind. A List follows its items, and precedes them too if its kind does.

    Other YAML that lies among manifests, such as a chart's values, is passed over. Broken syntax is raised, as it ends
    the text; an error in one object is yielded.
    """
    kindless: list[Document] = []
    announced = None
    for document, within in pieces:
        if within is None:
            for item in kindless:
                yield from _take_apart(item, document.obj)
            kindless.clear()
        elif "kind" in within and within is not announced:
            announced = within
            yield from _take_apart(Document(document.source, dict(within), document.first_line, Layout()), None)
        if within and "kind" not in within and isinstance(document.obj, dict) and "kind" not in document.obj:
            kindless.append(document)  # with sorted keys, a NodeList says what it is only after its items
        else:
            yield from _take_apart(document, within)


def _take_apart(document: Document, within: Any) -> Iterator[Document | InputError]:
    obj = document.obj
    list_kind = within.get("kind") if isinstance(within, dict) else None
    in_list = isinstance(list_kind, str) and list_kind.endswith("List")
    if isinstance(obj, list) and within is None:
        yield from _items(document, (), {})
    elif not isinstance(obj, dict):
        if obj is not None and (within is None or in_list):
            yield document.source.syntax_error(document.first_line, wrong_type((), "a Kubernetes object", obj).cause)
    elif not _settle_kind(obj, within if in_list else None):
        if obj.get("kind") is not None and ("apiVersion" in obj or "metadata" in obj):
            yield document.error(wrong_type(("kind",), "the name of a kind", obj["kind"]))
        elif "items" in obj and "apiVersion" in obj:
            yield document.error(
                InvalidObject(("kind",), "is missing; kubectl prints it last, so was the file cut off?")
            )
        elif in_list or len(_ENVELOPE & {key.lower() for key in obj}) > 1:
            yield document.error(InvalidObject(("kind",), "is missing"))
    elif obj["kind"].endswith("List") and obj.get("items"):
        if isinstance(obj["items"], list):
            yield from _items(document, ("items",), obj)
        else:
            yield document.error(wrong_type(("items",), "a list", obj["items"]))
    else:
        yield document.error(problem) if (problem := misnamed(obj)) else document


def _settle_kind(obj: dict[str, Any], within: dict[str, Any] | None) -> bool:
    """Fills in an item's kind from its typed list, as the API server leaves it out. Returns whether it has a kind."""
    if within and obj.get("kind") is None:
        obj["kind"] = within["kind"].removesuffix("List") or None
        obj.setdefault("apiVersion", within.get("apiVersion"))
    return isinstance(obj.get("kind"), str) and bool(obj["kind"])


def _items(document: Document, path: Path, within: dict[str, Any]) -> Iterator[Document | InputError]:
    """Yields the objects of a list that the parser left whole: a nested one, an anchored one, or a bare array."""
    layout, depth = document.layout, len(path) + 1
    items = document.obj["items"] if path else document.obj
    written = layout.root.get("items") if path and layout.root else layout.root
    for index, item in enumerate(items):
        at: Path = (*path, index)
        duplicates = [
            found._replace(path=found.path[depth:]) for found in layout.duplicates if found.path[:depth] == at
        ]
        own = Layout(written[index] if written else None, layout.lines, duplicates)
        yield from _take_apart(Document(document.source, item, document.line(at), own), within)


def misnamed(obj: Json) -> InvalidObject | None:
    version = obj.get("apiVersion")
    if not isinstance(version, str) or kinds.kind_of(obj):
        return None
    return _misnamed(obj["kind"], version)


@lru_cache(maxsize=256)
def _misnamed(name: str, version: str) -> InvalidObject | None:
    group = version.rpartition("/")[0]
    # Every custom resource has a dot in its group, and may be called anything.
    if ("." in group and group != kinds.PROFILE.group) or name.endswith("List"):
        return None
    if kind := kinds.KINDS.get(name):
        return InvalidObject(("apiVersion",), f"a {name} is in {kind.api_version}")
    spelling = unicodedata.normalize("NFKC", name[:63]).strip().lower()
    if close := get_close_matches(spelling, _BY_SPELLING, 1, _LIKENESS):
        return InvalidObject(("kind",), f"{name[:63]!r} is not a kind; did you mean {_BY_SPELLING[close[0]]}?")
    return None


def is_envelope(obj: Json) -> bool:
    """Whether the object is only what is left of a List once its items have been read."""
    return obj["kind"].endswith("List") and obj.keys() <= {"apiVersion", "kind", "metadata", "items"}
