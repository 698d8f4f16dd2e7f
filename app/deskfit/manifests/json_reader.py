"""Parses JSON, a List's items one at a time. Parsed all at once, a large cluster would take ten times its size.

msgspec finds where each item starts and ends without building it. The standard library then decodes the item.
"""

import json
import re
from collections.abc import Iterator
from functools import partial
from typing import Any, NoReturn

import msgspec

from deskfit.manifests import limits
from deskfit.manifests.document import Document, Layout, Piece
from deskfit.manifests.text import InputError, Source
from deskfit.manifests.yaml_reader import YamlReader, plain_scalar

_Text = bytes | bytearray

_SPACE = re.compile(r"[ \t\n]*")
_SEPARATOR = re.compile(rb"[ \t\n,]*")
# Escaped backslashes and whole surrogate pairs are matched only to be passed over.
_SURROGATES = re.compile(rb"(\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w)|\\u[dD][89a-fA-F][0-9a-fA-F]{2}")
# What JSON allows and libyaml does not: escaped surrogates, and some raw characters.
_NOT_YAML = r"(?<!\\)\\u[dD][89a-fA-F][0-9a-fA-F]{2}|[\x7f-\x9f\u2028\u2029\ufffe\uffff]"


class NotJson(InputError):
    """The text is not valid JSON. It may still be YAML."""


def _refuse_constant(_name: str) -> NoReturn:
    raise ValueError


_split = msgspec.json.Decoder(dict[str, msgspec.Raw] | list[msgspec.Raw]).decode
_decode = json.JSONDecoder(parse_float=plain_scalar, parse_constant=_refuse_constant).decode
_skip = json.JSONDecoder(object_pairs_hook=len, parse_constant=_refuse_constant).raw_decode


def read_json(source: Source) -> Iterator[Piece]:
    text: _Text = source.rest_as_utf8()
    if b"\\ud" in text or b"\\uD" in text:
        # Half a surrogate pair becomes U+FFFD, as in Go; Python would keep it and fail to print it.
        text = _SURROGATES.sub(lambda found: found[1] or rb"\ufffd", text)
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        for value, line in _values_in_a_row(source, text.decode()):
            yield from _pieces(source, value.encode(), line)
    else:
        yield from _pieces(source, text, 1)


def _values_in_a_row(source: Source, text: str) -> Iterator[tuple[str, int]]:
    """Splits JSON values in a row, as kubectl does, each with its line. Also finds the line of a syntax error."""
    end, line = 0, 1
    while (start := _after(_SPACE.match(text, end))) < len(text):
        line += text.count("\n", end, start)
        if text[start] not in "{[":
            raise _not_json(source, line, "expected an object")
        try:
            end = _skip(text, start)[1]
        except json.JSONDecodeError as error:
            cause = "the text ends too early" if error.pos >= len(text) else error.msg.removesuffix(" at").lower()
            raise _not_json(source, error.lineno, cause) from None
        except (RecursionError, ValueError) as error:
            raise _unreadable_value(source, line, error) from None
        yield text[start:end], line
        line += text.count("\n", start, end)


def _pieces(source: Source, text: _Text, line: int) -> Iterator[Piece]:
    """Yields the pieces of one valid object or array, whose text starts on this line."""
    start = _after(_SEPARATOR.match(text))
    first_line = line + text.count(b"\n", 0, start)
    try:
        members = _split(text)
    except RecursionError as error:
        raise _unreadable_value(source, first_line, error) from None
    if isinstance(members, list):
        yield from _items(source, text, members, start, first_line, {})
        return
    array = memoryview(members.get("items", b""))
    if bytes(array[:1]) != b"[":
        yield Piece(_document(source, memoryview(text)[start:], first_line))
        return
    at = text.find(array[:4096], start)
    envelope = {key: _document(source, raw, first_line).obj for key, raw in members.items() if key != "items"}
    yield from _items(source, text, list(_split(array)), at, line + text.count(b"\n", 0, at), envelope)
    # For its layout, the List is written again without its items. Its other fields keep their lines.
    end = at + len(array)
    emptied = (text[start:at] + b"[]" + b"\n" * text.count(b"\n", at, end) + text[end:]).decode()
    yield Piece(Document(source, {**envelope, "items": []}, first_line, partial(_layout, source, emptied, first_line)))


def _items(
    source: Source, text: _Text, items: list[Any], bracket: int, line: int, within: dict[str, Any]
) -> Iterator[Piece]:
    counted, end = bracket, bracket + 1
    for item in items:
        start = _after(_SEPARATOR.match(text, end))
        line += text.count(b"\n", counted, start)
        counted, end = start, start + len(item)
        yield Piece(_document(source, item, line), within)


def _document(source: Source, raw: msgspec.Raw | memoryview, line: int) -> Document:
    if len(raw) > limits.OBJECT_SIZE:
        raise source.error(line, f"one value is larger than {limits.OBJECT_SIZE // limits.MIB} MiB")
    text = str(raw, "utf-8")
    try:
        return Document(source, _decode(text), line, partial(_layout, source, text, line))
    except (RecursionError, ValueError) as error:
        raise _unreadable_value(source, line, error) from None


def _layout(source: Source, text: str, first_line: int) -> Layout:
    """Finds the lines and repeated keys of JSON text with the YAML reader, since JSON is nearly YAML."""
    try:
        reader = YamlReader(source, re.sub(_NOT_YAML, "?", text).replace("\t", " "), first_line)
        return next(reader.pieces(split_lists=False)).document.layout
    except InputError as error:
        if error.cause == limits.TOO_DEEP:
            raise
        return Layout()


def _after(match: re.Match[Any] | None) -> int:
    assert match, "these patterns match the empty text"
    return match.end()


def _unreadable_value(source: Source, line: int, error: Exception) -> InputError:
    if isinstance(error, RecursionError):
        return source.error(line, limits.TOO_DEEP)
    return _not_json(source, line, "a number in this value is out of range")


def _not_json(source: Source, line: int, cause: str) -> InputError:
    error = source.syntax_error(line, f"is not valid JSON: {cause}")
    return NotJson(error.file, error.line, error.cause)
