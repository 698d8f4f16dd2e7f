"""Parses YAML into plain values with their lines, from libyaml's events.

PyYAML's own composer recurses in C without a limit, keeps no lines, and holds a whole List in memory.
"""

import base64
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import yaml
from yaml import AliasEvent, MappingEndEvent, MappingStartEvent, ScalarEvent, SequenceEndEvent, SequenceStartEvent

from deskfit.manifests import limits
from deskfit.manifests.document import Document, Duplicate, Layout, Piece
from deskfit.manifests.text import Source

_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_UNPRINTABLE = "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]"
_CHARACTERS_PER_VALUE = 100
Scalar = str | int | float | bool | None

FALSE_SPACES = ("\xa0", "\u3000", "\u200b", "\ufeff")  # they look like indentation, and are not

_WORDS: dict[str, Scalar] = {
    **dict.fromkeys(("y", "Y", "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON"), True),
    **dict.fromkeys(("n", "N", "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF"), False),
    **dict.fromkeys(("", "~", "null", "Null", "NULL"), None),
}
_NUMBER_STARTS = frozenset("+-.0123456789")
_INTEGER = re.compile(r"[-+]?(?:0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|(?P<octal>0[0-7]*)|[1-9][0-9]{0,19})")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")
_STANDARD_TAG = "tag:yaml.org,2002:"
_TAGGED_TYPES = {"int": (int,), "float": (int, float), "bool": (bool,), "null": (type(None),)}


class _Merged(int):
    """The line of a key that came from a merge, and which may therefore be given again."""


def read_yaml(source: Source) -> Iterator[Piece]:
    return YamlReader(source, source).pieces()


class YamlReader:
    """Builds documents from parser events. `text` is the source, or a part of it that starts on `first_line`."""

    def __init__(self, source: Source, text: Source | str, first_line: int = 1) -> None:
        self._source = source
        self._text = text if isinstance(text, str) else source.head
        self._next: Callable[[], Any] = _Parser(text).get_event
        self._first_line = first_line
        self._layout = Layout()
        self._path: list[str | int] = []
        self._anchors: dict[str, tuple[Any, Layout]] = {}
        self._aliased_in_file = self._aliased_in_object = 0

    def pieces(self, *, split_lists: bool = True) -> Iterator[Piece]:
        try:
            while (event := self._next()) is not None:
                if type(event) is yaml.DocumentStartEvent:
                    self._anchors.clear()
                    event = self._next()
                    if split_lists and type(event) is MappingStartEvent and not event.anchor:
                        yield from self._top_mapping(event)
                    else:
                        yield Piece(self._document(event))
        except yaml.MarkedYAMLError as error:
            raise self._syntax_error(error) from None
        except yaml.YAMLError:
            found = re.search(_UNPRINTABLE, self._text)
            line = self._first_line + self._text.count("\n", 0, found.start()) if found else None
            what = f"the control character U+{ord(found[0]):04X}" if found else "a control character"
            raise self._source.error(line, f"holds {what}, so it is not YAML text") from None

    def _top_mapping(self, start: Any) -> Iterator[Piece]:
        mapping: dict[str, Any] = {}
        lines: dict[str, int] = {}
        layout = self._begin()
        while type(event := self._next()) is not MappingEndEvent:
            value = self._next() if type(event) is ScalarEvent and event.value == "items" else None
            if value and type(value) is SequenceStartEvent and not value.anchor:
                if "items" in mapping:
                    raise self._source.error(self._line(event), "items: duplicate key; is a `---` missing above?")
                while type(item := self._next()) is not SequenceEndEvent:
                    yield Piece(self._document(item), mapping)
                mapping["items"], lines["items"], self._layout = [], self._line(event), layout
            else:
                self._entry(mapping, lines, event, value)
        layout.root, layout.lines[id(mapping)] = mapping, lines
        yield Piece(Document(self._source, mapping, self._line(start), layout))

    def _begin(self) -> Layout:
        self._layout, self._aliased_in_object = Layout(), 0
        return self._layout

    def _document(self, event: Any) -> Document:
        layout = self._begin()
        layout.root = self._value(event)
        return Document(self._source, layout.root, self._line(event), layout)

    def _line(self, event: Any) -> int:
        line: int = event.start_mark.line + self._first_line
        return line

    def _value(self, event: Any) -> Any:
        kind = type(event)
        value: Any
        if kind is ScalarEvent:
            value = self._tagged(event) if event.tag else event.value if event.style else plain_scalar(event.value)
        elif kind is AliasEvent:
            if event.anchor not in self._anchors:
                raise self._source.error(self._line(event), "an alias names no complete anchor earlier in its document")
            return self._copy(*self._anchors[event.anchor], event, len(self._path))
        elif len(self._path) >= limits.NESTING:
            raise self._source.error(self._line(event), limits.TOO_DEEP)
        else:
            value = self._mapping() if kind is MappingStartEvent else self._sequence()
        if event.anchor:
            self._anchors[event.anchor] = value, self._layout
        return value

    def _tagged(self, event: Any) -> Any:
        try:
            return tagged_scalar(event.tag, event.value)
        except ValueError:
            raise self._source.error(self._line(event), "a value is not of the type that its tag says") from None

    def _sequence(self) -> list[Any]:
        items: list[Any] = []
        lines = []
        while type(event := self._next()) is not SequenceEndEvent:
            lines.append(event.start_mark.line + self._first_line)
            self._path.append(len(items))
            items.append(self._value(event))
            self._path.pop()
        self._layout.lines[id(items)] = lines
        return items

    def _mapping(self) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        lines: dict[str, int] = {}
        while type(event := self._next()) is not MappingEndEvent:
            self._entry(mapping, lines, event, None)
        self._layout.lines[id(mapping)] = lines
        return mapping

    def _entry(self, mapping: dict[str, Any], lines: dict[str, int], event: Any, value_event: Any) -> None:
        line = event.start_mark.line + self._first_line
        is_scalar = type(event) is ScalarEvent
        key = self._value(event) if is_scalar or type(event) is AliasEvent else {}
        if type(key) is not str:
            if isinstance(key, dict | list):
                raise self._source.syntax_error(line, "a key must be a string, not a mapping or a list")
            key = as_key(key)
        elif key.startswith(FALSE_SPACES) and is_scalar and not event.style:
            raise self._source.error(line, f"is indented with U+{ord(key[0]):04X}, which only looks like a space")
        self._path.append(key)
        value = self._value(value_event or self._next())
        self._path.pop()
        if key == "<<" and is_scalar and not event.style:
            self._merge(mapping, lines, value, line)
            return
        if key in mapping and type(lines[key]) is not _Merged:
            self._layout.duplicates.append(Duplicate((*self._path, key), line, lines[key], mapping[key] != value))
        mapping[key], lines[key] = value, line

    def _merge(self, mapping: dict[str, Any], lines: dict[str, int], value: Any, line: int) -> None:
        for other in reversed(value) if isinstance(value, list) else [value]:
            if not isinstance(other, dict):
                raise self._source.error(line, "<< needs a mapping, or a list of mappings")
            for key, merged in other.items():
                # Against the YAML specification, kubectl lets a merge overwrite the keys above it.
                if key in mapping and type(lines[key]) is not _Merged and mapping[key] != merged:
                    self._layout.duplicates.append(Duplicate((*self._path, key), line, lines[key], True))
                mapping[key], lines[key] = merged, _Merged(self._layout.lines[id(other)][key])

    def _copy(self, value: Any, origin: Layout, alias: Any, depth: int) -> Any:
        """Copies an anchored value for an alias, so that a patch of one place does not change the others."""
        cost = 1 + len(value) // _CHARACTERS_PER_VALUE if isinstance(value, str) else 1
        self._aliased_in_object += cost
        self._aliased_in_file += cost
        if self._aliased_in_object > limits.ALIASED_IN_OBJECT:
            raise self._too_many(alias, limits.ALIASED_IN_OBJECT, "object")
        if self._aliased_in_file > self._source.limits.aliased:
            raise self._too_many(alias, self._source.limits.aliased, "file")
        if not isinstance(value, dict | list):
            return value
        if depth >= limits.NESTING:
            raise self._source.error(self._line(alias), limits.TOO_DEEP)
        copy: Any
        if isinstance(value, dict):
            copy = {key: self._copy(item, origin, alias, depth + 1) for key, item in value.items()}
        else:
            copy = [self._copy(item, origin, alias, depth + 1) for item in value]
        self._layout.lines[id(copy)] = origin.lines[id(value)]
        return copy

    def _too_many(self, alias: Any, limit: int, where: str) -> Exception:
        return self._source.error(
            self._line(alias), f"aliases add more than {limit:,} values to one {where}, the limit"
        )

    def _syntax_error(self, error: yaml.MarkedYAMLError) -> Exception:
        mark, start = error.problem_mark, error.context_mark
        line = self._first_line + (mark.line if mark else 0)
        if "nesting depth" in str(error.problem):  # newer libyaml has a limit too, which its look-ahead reaches first
            return self._source.error(line, limits.TOO_DEEP)
        cause = f"is not valid YAML: {error.problem}"
        if start and (began := self._first_line + start.line) != line:
            if "scanning" in (error.context or "") and "tab" not in cause:
                line = began  # an open quote or a key with no colon is noticed only later
            else:
                cause += f" ({error.context} that starts on line {began})"
        return self._source.syntax_error(line, cause)


def plain_scalar(text: str) -> Scalar:
    """Parses an unquoted scalar as kubectl does. `.inf` and `.nan`, which JSON cannot hold, stay strings."""
    if text[:1] not in _NUMBER_STARTS:
        return _WORDS.get(text, text)
    digits = text if text.startswith("._") else text.replace("_", "")
    if match := _INTEGER.fullmatch(digits):
        number = int(digits, 8 if match["octal"] else 0)
        if -(2**63) <= number < 2**64:
            return number
    if _FLOAT.fullmatch(digits) and math.isfinite(value := float(digits)):
        return json_number(value)
    return text


def json_number(value: float) -> int | float:
    """Turns a whole float into an int. Go writes 2.0 as 2, so the API server takes it as a whole number."""
    return int(value) if value.is_integer() and abs(value) < 2**63 else value


def tagged_scalar(tag: str, text: str) -> Scalar:
    """Parses a scalar with an explicit tag. A tag that YAML does not define leaves a string. Raises ValueError."""
    name = tag.removeprefix(_STANDARD_TAG)
    if name == "binary":
        return base64.b64decode(text).decode(errors="replace")
    if name not in _TAGGED_TYPES:
        return text
    value = plain_scalar(text)
    if type(value) not in _TAGGED_TYPES[name]:
        raise ValueError(name)
    return value


def as_key(value: Scalar) -> str:
    """Turns a scalar into a string, since JSON has no other keys."""
    if value is None:
        return "null"
    return str(value).lower() if isinstance(value, bool) else str(value)
