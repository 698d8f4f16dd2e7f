"""A file or standard input as text, whichever editor or shell wrote it, and the error that reading it can raise."""

import codecs
import io
import json
import os
import re
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import BinaryIO

from deskfit.manifests.limits import MIB, InputLimits

STDIN = "-"
_STDIN_NAME = "<stdin>"
CHUNK = 4 * MIB
# Bytes read so far, and the size of the file if it has one.
Progress = Callable[[int, int | None], None]

_TEMPLATE_ACTION = re.compile(r"\{\{-?\s*(?:[.$(\"]|/\*|[A-Za-z_]\w*[\s.}|])")
UNRENDERED = "this is an unrendered template; render it first, as in `helm template CHART | deskfit check -`"
_LIKELY_REASONS = (
    (" *\t", "is indented with a tab; YAML allows only spaces"),
    ("<{7}|={7}|>{7}", "holds an unresolved merge conflict"),
    ("```", "holds a Markdown code fence"),
    (" *(//|/\\*)", "holds a comment that neither JSON nor YAML allows"),
    ("[^#:]*:[\xa0\u3000]", "has a character after the colon that only looks like a space"),
)


class InputError(Exception):
    """A file that cannot be read or understood. `line` is None if the whole file is at fault."""

    def __init__(self, file: str, line: int | None, cause: str) -> None:
        super().__init__(f"{file}:{line}: {cause}" if line else f"{file}: {cause}")
        self.file = file
        self.line = line
        self.cause = cause

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.file, self.line, self.cause)


@dataclass(frozen=True, eq=False)
class Buffer:
    """Bytes in memory that are read as a file of this name would be."""

    name: str
    content: bytes = field(repr=False)


Input = Path | str | Buffer


class Source:
    """Text that is read once, a chunk at a time. A file of one chunk, or any that is asked to, is kept whole."""

    def __init__(self, name: str, stream: BinaryIO, limits: InputLimits, progress: Progress | None = None) -> None:
        self.name = name
        self.limits = limits
        self._stream = stream
        self._progress = progress
        self._size = _size_of(stream)
        self._consumed = 0
        self._check_size(self._size or 0)
        head = self._read_bytes()
        # As in kubectl, bytes that are not UTF-8 become U+FFFD, so a comment in a legacy code page does no harm.
        decoder = codecs.getincrementaldecoder(json.detect_encoding(head))("replace")
        self._decoder = io.IncrementalNewlineDecoder(decoder, translate=False)  # it keeps a CRLF in one chunk
        self._crlf_lines: set[int] = set()
        self._lines_kept: int | None = 0  # None once the text is read on without being kept
        self.whole = len(head) < CHUNK
        self.head = self._decode(head, final=self.whole)
        self._unread = self.head

    def keep_whole(self) -> None:
        self.head = self._unread = "".join(iter(partial(self.read, keeping=True), ""))
        self.whole = True

    def rest_as_utf8(self) -> bytearray:
        text = bytearray()
        for chunk in iter(self.read, ""):
            text += chunk.encode()
        return text

    def rewind(self) -> None:
        """Starts reading from the beginning again. Works only for a source that is kept whole."""
        self._unread = self.head

    def read(self, _size: int = -1, *, keeping: bool = False) -> str:
        """The next chunk, or nothing at the end. The YAML parser calls this, and takes more than it asks for."""
        chunk, self._unread = self._unread, ""
        while not chunk and not self.whole:
            data, self._lines_kept = self._read_bytes(), self._lines_kept if keeping else None
            chunk = self._decode(data, final=not data)
            if not data:
                break
        return chunk

    def line(self, number: int) -> str:
        """The text of a line, counted from 1. Empty if that part of the text was not kept."""
        return self._lines[number - 1] if 0 < number <= len(self._lines) else ""

    def line_end(self, number: int) -> str:
        """How a line of a text that is kept whole was ended."""
        return "\r\n" if number in self._crlf_lines else "\n"

    def error(self, line: int | None, cause: str) -> InputError:
        return InputError(self.name, line, cause)

    def syntax_error(self, line: int, cause: str) -> InputError:
        """Builds a syntax error that names the likely cause, such as a tab, where the parser sees only its effect."""
        for number in range(line, max(line - 4, 0), -1):
            text = self.line(number)
            if looks_like_template(text) and not text.lstrip().startswith("#"):
                return self.error(number, UNRENDERED)
        if "JSON" not in cause:
            for number in (line, line - 1, line - 2):
                for pattern, reason in _LIKELY_REASONS:
                    if re.match(pattern, self.line(number)):
                        return self.error(number, reason)
        return self.error(line, cause)

    @cached_property
    def _lines(self) -> list[str]:
        return self.head.split("\n")

    def _decode(self, data: bytes, *, final: bool) -> str:
        text = self._decoder.decode(data, final)
        if self._lines_kept is not None:
            ends = re.findall("\r\n|\r|\n", text)
            self._crlf_lines.update(number for number, end in enumerate(ends, self._lines_kept + 1) if end == "\r\n")
            self._lines_kept += len(ends)
        # Files that were joined with cat keep their byte-order marks.
        return text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")

    def _read_bytes(self) -> bytes:
        try:
            data = self._stream.read(CHUNK)
        except OSError as error:
            raise unreadable(self.name, error) from None
        self._consumed += len(data)
        self._check_size(self._consumed)
        if self._progress:
            self._progress(self._consumed, self._size)
        return data

    def _check_size(self, size: int) -> None:
        if size > self.limits.size:
            raise self.error(None, f"is larger than {self.limits.size // MIB} MiB, which is the limit")


@contextmanager
def open_source(path: Input, limits: InputLimits, progress: Progress | None = None) -> Iterator[Source]:
    name = display_name(path)
    if isinstance(path, Buffer):
        yield Source(name, io.BytesIO(path.content), limits, progress)
        return
    if str(path) == STDIN and sys.stdin is None:
        raise InputError(name, None, "is closed")
    try:
        opened = nullcontext(sys.stdin.buffer) if str(path) == STDIN else open(path, "rb")  # noqa: SIM115
    except OSError as error:
        raise unreadable(name, error) from None
    with opened as stream:
        yield Source(name, stream, limits, progress)


def display_name(path: Input) -> str:
    if isinstance(path, Buffer):
        return path.name
    return _STDIN_NAME if str(path) == STDIN else Path(path).as_posix()


def repository_path(name: str) -> str | None:
    """A display name as CI systems want it: from the working folder if it is inside. None for standard input."""
    if name == _STDIN_NAME:
        return None
    path = Path(os.path.abspath(name))
    return (path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path).as_posix()


def unreadable(name: str, error: OSError) -> InputError:
    return InputError(name, None, f"cannot be read: {(error.strerror or str(error)).lower()}")


def looks_like_template(text: str) -> bool:
    return _TEMPLATE_ACTION.search(text) is not None


def _size_of(stream: BinaryIO) -> int | None:
    try:
        status = os.fstat(stream.fileno())
    except OSError:
        return None
    return status.st_size if stat.S_ISREG(status.st_mode) else None
