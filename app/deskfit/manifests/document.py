"""One object of a file, which can tell the line of any of its fields."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from deskfit.manifests.text import UNRENDERED, InputError, Source, looks_like_template
from deskfit.model.fields import InvalidObject, Path, dotted


class Duplicate(NamedTuple):
    """A key whose earlier value is dropped."""

    path: Path
    line: int
    dropped_line: int
    differs: bool


@dataclass(slots=True)
class Layout:
    """The lines on which a value's fields were written, and its repeated keys."""

    root: Any = None
    lines: dict[int, Any] = field(default_factory=dict)  # by the id of a mapping or a list: the lines of its entries
    duplicates: list[Duplicate] = field(default_factory=list)


class Document:
    """A value at the top of a file, or an item of a List. The layout may be left to be worked out on demand."""

    __slots__ = ("_layout", "first_line", "obj", "source")

    def __init__(self, source: Source, obj: Any, first_line: int, layout: Layout | Callable[[], Layout]) -> None:
        self.source = source
        self.obj = obj
        self.first_line = first_line
        self._layout = layout

    @property
    def file(self) -> str:
        return self.source.name

    @property
    def layout(self) -> Layout:
        if not isinstance(self._layout, Layout):
            self._layout = self._layout()
        return self._layout

    def line(self, path: Path) -> int:
        """The line of a field, or of the nearest field around it that was written."""
        value, line = self.layout.root, self.first_line
        for step in path:
            try:
                value, line = value[step], self.layout.lines[id(value)][step]
            except (LookupError, TypeError):
                break
        return line

    def error(self, problem: InvalidObject) -> InputError:
        line = self.line(problem.path)
        is_template = bool(problem.path) and looks_like_template(self.source.line(line)[:200])
        return self.source.error(line, f"{problem} ({UNRENDERED})" if is_template else str(problem))

    @contextmanager
    def located(self) -> Iterator[None]:
        """Turns an InvalidObject about this object into an InputError with its line."""
        try:
            yield
        except InvalidObject as problem:
            raise self.error(problem) from None

    def refuse_duplicates(self) -> None:
        """Raises InputError if a repeated key drops a different value. For files that get no findings to report it."""
        for duplicate in self.layout.duplicates:
            if duplicate.differs:
                cause = f"{dotted(duplicate.path)}: duplicate key; it drops the value on line {duplicate.dropped_line}"
                raise self.source.error(duplicate.line, cause)


class Piece(NamedTuple):
    """One value from a parser. A List's items come one at a time, and then the List itself without them."""

    document: Document
    within: dict[str, Any] | None = None  # for an item: the fields of its List that have been read so far
