"""Reads the objects of manifest files, of folders and of cluster files. One broken file does not hide the others."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from deskfit.manifests import limits, snapshot
from deskfit.manifests.document import Document
from deskfit.manifests.objects import each_object, parse
from deskfit.manifests.text import STDIN, Buffer, Input, InputError, Progress, display_name, open_source, unreadable

_SUFFIXES = (".yaml", ".yml", ".json")


@dataclass
class Manifests:
    documents: list[Document] = field(default_factory=list)
    errors: list[InputError] = field(default_factory=list)


def read_manifests(paths: Iterable[Input]) -> Manifests:
    """Reads the objects in files, folders or `-`. A file that is reached twice is read once."""
    found = Manifests()
    seen = set()
    for given in paths:
        for path in _files(given, found.errors):
            if (real := _identity(path)) not in seen:
                seen.add(real)
                try:
                    _read(path, found)
                except InputError as error:
                    found.errors.append(error)
    # One slip can trip the parser twice.
    found.errors = list({str(error): error for error in found.errors}.values())
    return found


def _identity(path: Input) -> Input:
    if isinstance(path, Buffer):
        return path
    return STDIN if str(path) == STDIN else os.path.realpath(path)


def _read(path: Input, found: Manifests) -> None:
    with open_source(path, limits.MANIFESTS) as source:
        source.keep_whole()
    for item in each_object(parse(source)):
        if isinstance(item, InputError):
            found.errors.append(item)
        else:
            _ = item.layout  # for JSON, this is where the nesting is checked
            found.documents.append(item)


def _files(path: Input, errors: list[InputError]) -> Iterator[Input]:
    """Yields a file, or a folder's manifests. Skips hidden names, such as the `..data` of a mounted ConfigMap."""
    if isinstance(path, Buffer) or str(path) == STDIN or not os.path.isdir(path):
        yield path
        return

    def report(error: OSError) -> None:
        errors.append(unreadable(display_name(error.filename), error))

    visited = set()
    for folder, folders, names in os.walk(path, onerror=report, followlinks=True):
        visited.add(os.path.realpath(folder))
        shown = (name for name in folders if not name.startswith("."))
        folders[:] = sorted(name for name in shown if os.path.realpath(Path(folder, name)) not in visited)
        for name in sorted(names):
            file = Path(folder, name)
            # A pipe would block for ever; a broken link is reported when it is opened.
            if (
                name.lower().endswith(_SUFFIXES)
                and name[0] != "."
                and (os.path.isfile(file) or not os.path.exists(file))
            ):
                yield file


class ClusterFile:
    """A snapshot or a kubectl dump. The attributes, those of a snapshot's header, are set by reading the documents."""

    def __init__(self, path: Input, progress: Progress | None = None) -> None:
        self.name = display_name(path)
        self.listed: set[str] = set()
        self.incomplete: set[str] = set()
        self.taken_at: datetime | None = None  # only a snapshot tells
        self.has_pod_rules = True  # whether bound pods have their node selectors, affinity and tolerations
        self._path = path
        self._progress = progress

    def documents(self) -> Iterator[Document]:
        """Yields each object. Raises InputError at the first fault, since an incomplete view could deny what fits."""
        header = None
        with open_source(self._path, limits.CLUSTER, self._progress) as source:
            for document in each_object(parse(source)):
                if isinstance(document, InputError):
                    raise document
                kind = document.obj["kind"]
                if kind == snapshot.KIND:
                    with document.located():
                        header = snapshot.read_header(document.obj)
                    continue
                if kind != "List":
                    self.listed.add(kind.removesuffix("List"))
                if not kind.endswith("List"):
                    if source.whole:
                        document.refuse_duplicates()
                    yield document
        if header:
            self.taken_at, self.listed, self.incomplete, self.has_pod_rules = header
