"""JSON to plain values, a List's items one at a time, so that a cluster of gigabytes is never in memory whole."""

import json
import re
from collections.abc import Iterator
from functools import partial
from typing import Any, NoReturn

from deskfit.sources.files import limits
from deskfit.sources.files.document import Document, Layout, Piece
from deskfit.sources.files.errors import InputError
from deskfit.sources.files.scalars import plain_scalar
from deskfit.sources.files.text import Source
from deskfit.sources.files.yaml_reader import YamlReader

_SPACE = re.compile(r"[ \t\n]*")
# What JSON allows and libyaml does not: halves of surrogate pairs, and some raw characters.
_NOT_YAML = r"(?<!\\)\\u[dD][89a-fA-F][0-9a-fA-F]{2}|[\x7f-\x9f\u2028\u2029\ufffe\uffff]"
# Longer than any number or escape, so a failure further from the end of the buffer is not for want of more text.
_MARGIN = 1024


class NotJson(InputError):
    """The text may still be YAML."""


def _refuse_constant(_name: str) -> NoReturn:
    raise ValueError


_decode = json.JSONDecoder(parse_float=plain_scalar, parse_constant=_refuse_constant).raw_decode


def read_json(source: Source) -> Iterator[Piece]:
    """Like kubectl, it takes several objects in a row."""
    reader = _Reader(source)
    while first := reader.peek():
        if first == "{":
            yield from reader.top_mapping()
        elif first == "[":
            yield from reader.items({})
        else:
            raise reader.unexpected("an object")


def _layout(source: Source, text: str, first_line: int) -> Layout:
    """JSON is YAML, near enough for the YAML reader to find its lines and repeated keys."""
    try:
        reader = YamlReader(source, re.sub(_NOT_YAML, "?", text).replace("\t", " "), first_line)
        return next(reader.pieces(split_lists=False)).document.layout
    except InputError as error:
        if error.cause == limits.TOO_DEEP:
            raise
        return Layout()


def _whole_characters(value: Any) -> Any:
    """Half a surrogate pair becomes U+FFFD, as in Go; Python would keep it and fail to print it."""
    return json.loads(
        json.dumps(value, ensure_ascii=False).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    )


class _Reader:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._buffer = ""
        self._at = 0
        self._line = 1
        self._passed: list[str] | None = None  # the text of the top mapping so far, without its items

    def top_mapping(self) -> Iterator[Piece]:
        mapping: dict[str, Any] = {}
        first_line = self._line
        passed = self._passed = []
        for _ in self._members("}"):
            if self.peek() != '"':
                raise self.unexpected("a key in double quotes")
            key = self._value()[0]
            if self.peek() != ":":
                raise self.unexpected("a colon")
            self._advance(self._at + 1)
            if self.peek() == "[" and key == "items":
                before, self._passed = self._line, None
                yield from self.items(mapping)
                passed.append("[]" + "\n" * (self._line - before))
                mapping[key], self._passed = [], passed
            else:
                mapping[key] = self._value()[0]
        self._passed = None
        yield Piece(self._document(mapping, "".join(passed), first_line))

    def items(self, within: dict[str, Any]) -> Iterator[Piece]:
        for _ in self._members("]"):
            line = self._line
            yield Piece(self._document(*self._value(), line), within)

    def peek(self) -> str:
        """The next character that is not a space; empty at the end."""
        while True:
            self._advance(_SPACE.match(self._buffer, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._buffer) or not self._fill():
                return self._buffer[self._at : self._at + 1]

    def unexpected(self, expected: str) -> InputError:
        return self._not_json(self._line, f"expected {expected}" if self.peek() else "the text ends too early")

    def _members(self, closer: str) -> Iterator[None]:
        """Stops at the start of each member of an object or an array."""
        self._advance(self._at + 1)
        if self.peek() != closer:
            yield
            while self.peek() == ",":
                self._advance(self._at + 1)
                self.peek()
                yield
            if self.peek() != closer:
                raise self.unexpected(f"a comma or {closer}")
        self._advance(self._at + 1)

    def _value(self) -> tuple[Any, str]:
        while True:
            try:
                value, end = _decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                cut_off = error.pos > len(self._buffer) - _MARGIN or error.msg.startswith("Unterminated")
                line = self._line + self._buffer.count("\n", self._at, error.pos)
                if not (cut_off and self._fill()):
                    raise self._not_json(line, error.msg.removesuffix(" at").lower()) from None
            except RecursionError:
                raise self._source.error(self._line, limits.TOO_DEEP) from None
            except ValueError:
                raise self._not_json(self._line, "a number in this value is out of range") from None
            else:
                if end < len(self._buffer) - _MARGIN or not self._fill():
                    text = self._buffer[self._at : end]
                    self._advance(end)
                    return _whole_characters(value) if "\\ud" in text or "\\uD" in text else value, text

    def _advance(self, to: int) -> None:
        self._line += self._buffer.count("\n", self._at, to)
        if self._passed is not None:
            self._passed.append(self._buffer[self._at : to])
        self._at = to

    def _fill(self) -> bool:
        if not (chunk := self._source.read()):
            return False
        if len(self._buffer) - self._at > limits.OBJECT_SIZE:
            raise self._source.error(self._line, f"one value is larger than {limits.OBJECT_SIZE // limits.MIB} MiB")
        self._buffer, self._at = self._buffer[self._at :] + chunk, 0
        return True

    def _document(self, value: Any, text: str, line: int) -> Document:
        return Document(self._source, value, line, partial(_layout, self._source, text, line))

    def _not_json(self, line: int, cause: str) -> InputError:
        error = self._source.syntax_error(line, f"is not valid JSON: {cause}")
        return NotJson(error.file, error.line, error.cause)
