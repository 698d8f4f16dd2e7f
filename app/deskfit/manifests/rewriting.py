"""Writes YAML: whole objects, and edits to a file that keep its comments and layout."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import yaml
from yaml.nodes import CollectionNode, MappingNode, Node, ScalarNode

from deskfit.manifests.document import Document
from deskfit.manifests.objects import is_envelope
from deskfit.manifests.reading import read_manifests
from deskfit.manifests.text import Buffer
from deskfit.manifests.yaml_reader import FALSE_SPACES, plain_scalar
from deskfit.model.fields import Json
from deskfit.model.wording import escape_quoted, is_active, printable, to_json

_BEFORE_SEPARATOR = re.compile(r"^(?=---(?:\s|$))", re.MULTILINE)
_HEADER = re.compile(r"(?:---[ \t]*(?:#.*)?\n)?(?:[ \t]*(?:#.*)?\n)*")


class Rewrite(NamedTuple):
    document: Document
    new: Json  # the document's own object if nothing changes
    prerequisites: tuple[Json, ...] = ()  # objects to write before it


def rewritten(changes: Sequence[Rewrite]) -> str:
    """Returns the input's text with the changes made, as one stream. `changes` has every input object, in order."""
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
    """The YAML documents of one file, with its line ends."""
    pending, line, source = list(reversed(changes)), 1, changes[0].document.source
    for text in _BEFORE_SEPARATOR.split(source.head):
        first, line = line, line + _terminated(text).count("\n")
        own = []
        while pending and pending[-1].document.first_line < line:
            own.append(pending.pop())
        written, ends = _document(text, own), [source.line_end(number) for number in range(first, line)]
        usual = "\r\n" if 2 * ends.count("\r\n") > len(ends) else "\n"
        yield from (f"---\n{to_yaml(obj)}".replace("\n", usual) for change in own for obj in change.prerequisites)
        if written == _terminated(text):
            yield "".join(map(str.__add__, written.split("\n"), ends))
        else:
            yield written.replace("\n", usual)


def _terminated(text: str) -> str:
    return text if not text or text.endswith("\n") else text + "\n"


def _document(text: str, changes: list[Rewrite]) -> str:
    """Edits one document in place. If the result does not read back as the new objects, writes them anew."""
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
    """Makes the changes in a document's text. Raises ValueError for JSON objects in a row, which YAML cannot hold."""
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


class _Edit(NamedTuple):
    start: int
    end: int
    text: str


def spliced(text: str, old: Any, new: Any) -> str:
    """Edits `text`, one document that reads as `old` and ends in a newline, to read as `new`. Raises YAMLError."""
    root = yaml.compose(text, yaml.SafeLoader)
    if root is None:
        return text + to_yaml(new)
    if _can_enter(root, old, new, after=0):
        return _applied(text, list(_Splicer(text).edits(root, old, new)))
    return text[: root.start_mark.index] + to_yaml(new)


def disarmed(text: str) -> str:
    """The same document, with nothing that a CI runner or a terminal would act on. Raises YAMLError."""
    if not _is_armed(text):
        return text
    edits = []
    for token in yaml.scan(text, yaml.SafeLoader):
        start, end = token.start_mark.index, token.end_mark.index
        if isinstance(token, yaml.ScalarToken) and _is_armed(text[start:end]):
            # A block scalar owns the line break at its end.
            edits.append(_Edit(start, end, to_json(token.value) + "\n" * (token.style in ("|", ">"))))
    return "\t".join(map(escape_quoted, _applied(text, edits).split("\t")))  # what is left is in comments


def _is_armed(text: str) -> bool:
    return is_active(text.replace("\t", " "))


def _applied(text: str, edits: list[_Edit]) -> str:
    """Applies the edits, which must be in the order of the text."""
    pieces: list[str] = []
    position = 0
    for edit in edits:
        pieces += text[position : edit.start], edit.text
        position = edit.end
    return "".join((*pieces, text[position:]))


def _can_enter(node: Node, old: Any, new: Any, after: int) -> bool:
    """Whether a value can be changed entry by entry. An alias is a node that starts before its own place."""
    if not isinstance(node, CollectionNode) or node.flow_style or node.start_mark.index < after:
        return False
    if isinstance(node, MappingNode):
        return isinstance(old, dict) and isinstance(new, dict) and bool(old.keys() & new.keys())
    if not (isinstance(old, list) and isinstance(new, list) and len(node.value) == len(old) <= len(new)):
        return False
    starts = [node.start_mark.index, *(item.start_mark.index for item in node.value)]
    return all(earlier < later for earlier, later in pairwise(starts))


class _Splicer:
    def __init__(self, text: str) -> None:
        self._text = text
        blocks = (one for one in yaml.scan(text, yaml.SafeLoader) if getattr(one, "style", None) in ("|", ">"))
        self._block_ends = {one.end_mark.index for one in blocks}  # a line of a block scalar is never a comment

    def edits(self, node: Node, old: Any, new: Any) -> Iterator[_Edit]:
        return self._mapping(node, old, new) if isinstance(node, MappingNode) else self._sequence(node, old, new)

    def _mapping(self, node: Node, old: dict[str, Any], new: dict[str, Any]) -> Iterator[_Edit]:
        keys: list[Node] = [key for key, _ in node.value]
        limits = [*(key.start_mark.index for key in keys[1:]), node.end_mark.index]
        for (key, value), limit in zip(node.value, limits, strict=True):
            name = key.value if isinstance(key, ScalarNode) else None
            if name not in old or old[name] == new.get(name, ...):
                continue
            if name not in new:
                yield _Edit(self._line_start(key.start_mark.index), self._content_end(limit), "")
            elif _can_enter(value, old[name], new[name], after=key.end_mark.index):
                yield from self.edits(value, old[name], new[name])
            else:
                yield self._replaced(key, value, limit, {name: new[name]})
        written = {key.value for key in keys if isinstance(key, ScalarNode)}
        if added := {name: value for name, value in new.items() if name not in written and old.get(name, ...) != value}:
            yield self._appended(node, keys[0].start_mark.column, added)

    def _sequence(self, node: Node, old: list[Any], new: list[Any]) -> Iterator[_Edit]:
        limits = [*(item.start_mark.index for item in node.value[1:]), node.end_mark.index]
        for item, limit, before, after in zip(node.value, limits, old, new, strict=False):
            if before == after:
                continue
            if _can_enter(item, before, after, after=0):
                yield from self.edits(item, before, after)
            else:
                yield self._replaced(item, item, limit, after)
        if len(new) > len(old):
            first = node.value[0].start_mark
            dash = self._text.rfind("-", 0, first.index)
            yield self._appended(node, dash - self._line_start(dash), new[len(old) :])

    def _replaced(self, first: Node, value: Node, limit: int, content: Any) -> _Edit:
        """An edit that replaces from `first` to the end of `value`. A comment beside it stays on the first line."""
        start, end = first.start_mark.index, self._content_end(limit)
        head, _, rest = _indented(content, first.start_mark.column).lstrip(" ").partition("\n")
        beside = self._text[value.end_mark.index : end].rstrip("\n") if value.end_mark.index > start else ""
        comment = beside if beside.lstrip(" ").startswith("#") and "\n" not in beside else ""
        return _Edit(start, end, f"{head}{comment}\n{rest}")

    def _appended(self, node: Node, column: int, content: Any) -> _Edit:
        end = self._content_end(node.end_mark.index)
        return _Edit(end, end, _indented(content, column))

    def _line_start(self, index: int) -> int:
        return self._text.rfind("\n", 0, index) + 1

    def _content_end(self, limit: int) -> int:
        """Where an entry ends, given where the next one starts. The comments between them belong to the next one."""
        end = self._line_start(limit)
        while end and end not in self._block_ends:
            previous = self._line_start(end - 1)
            if self._text[previous:end].strip()[:1] not in ("", "#"):
                break
            end = previous
        return end


def _indented(content: Any, column: int) -> str:
    lines = to_yaml(content).removesuffix("...\n").removesuffix("\n").split("\n")
    return "".join(f"{' ' * column}{line}\n" if line else "\n" for line in lines)


_NOT_A_NUMBER = re.compile(r"[-+]?\.(?:inf|nan)", re.IGNORECASE)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # PyYAML quotes what it would itself misread, which leaves out y, 1e3 and 08.
        style = '"' if plain_scalar(data) is not data or _NOT_A_NUMBER.fullmatch(data) else None
        if (
            is_active(data)
            or data.startswith(FALSE_SPACES)
            or any(separator in data for separator in "\x85\u2028\u2029")
        ):
            style = '"'
        elif "\n" in data:
            style = "|"
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


def to_yaml(value: Any) -> str:
    return escape_quoted(yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=float("inf")))
