"""A loaded cluster with its profiles and settings, and the file or API server that it came from."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, Protocol

from deskfit.engine.engine import Engine
from deskfit.kube.client import Api, ApiError, Forbidden, NotFound
from deskfit.kube.listing import each_object, load_live
from deskfit.manifests.document import Document
from deskfit.manifests.load import load_cluster
from deskfit.manifests.reading import ClusterFile
from deskfit.manifests.snapshot import AUDITED_KINDS, trim
from deskfit.manifests.store import Key, ManifestStore, key_of
from deskfit.manifests.text import STDIN, Buffer, Input, InputError
from deskfit.model.fields import InvalidObject, Json, identity
from deskfit.model.findings import Finding, RuleId, Severity
from deskfit.model.kinds import KINDS, POD
from deskfit.model.names import PROFILE_LABEL
from deskfit.model.wording import listed, nearest
from deskfit.model.workloads import Workload, parse_workload

# Given a description of some long work, a context in which to report the amount done and, if known, the total.
Progress = Callable[[str], AbstractContextManager[Callable[[int, int | None], None]]]
READING = "Reading the cluster"
_LIVE = "the cluster"
STALE_AFTER = timedelta(days=14)


@contextmanager
def no_progress(_description: str) -> Iterator[Callable[[int, int | None], None]]:
    yield lambda _done, _total: None


class Listed(NamedTuple):
    manifests: list[Json]
    kinds: set[str]  # of which these are all that the cluster has


class Origin(Protocol):
    name: str
    taken_at: datetime | None

    def get(self, kind: str, namespace: str, name: str, *, optional: bool = False) -> Json | None:
        """Fetches a Pod or a workload. With `optional`, one that may not be read counts as absent."""

    def lookup(self, kind: str, namespace: str, name: str) -> Json | None:
        """Like `get`, but cheap enough for thousands of calls. For a running pod, a sibling may stand in."""

    def workloads(self, kinds: tuple[str, ...]) -> Listed: ...

    def failed_desktops(self) -> list[Json]:
        """The labelled Pods that have failed. A fleet and a snapshot hold no finished pod."""

    def lacks(self, kind: str) -> bool:
        """Whether objects of this kind were left out altogether."""

    def left_out(self, manifest: Json, problem: InvalidObject) -> str:
        """Returns a warning about an unreadable workload, or raises InputError if the user could mend it."""


class FileOrigin:
    """A cluster from a file. It is read again only for a running pod that the store left out, or an error's line."""

    def __init__(self, engine: Engine, path: Input, progress: Progress) -> None:
        self._path = path if isinstance(path, Buffer) else os.path.abspath(path)
        self._can_reread = isinstance(path, Buffer) or (str(path) != STDIN and os.path.isfile(path))
        self._store = ManifestStore(engine.fleet, every_pod=not self._can_reread)
        with progress(READING) as advance:
            self._file = load_cluster(engine, path, progress=advance, watch=self._store.keep)
        self.name, self.taken_at = self._file.name, self._file.taken_at

    def _reread(self, key: Key) -> Document | None:
        documents = ClusterFile(self._path).documents() if self._can_reread else ()
        return next((found for found in documents if found.obj["kind"] == key[0] and key_of(found.obj) == key), None)

    def get(self, kind: str, namespace: str, name: str, *, optional: bool = False) -> Json | None:
        key = kind, namespace, name
        if kept := self._store.get(key):
            return kept
        found = self._reread(key) if self._store.is_running_pod(key) else None
        return found.obj if found else None

    def lookup(self, kind: str, namespace: str, name: str) -> Json | None:
        key = kind, namespace, name
        if not self._file.has_pod_rules and self._store.is_running_pod(key):
            return None  # an older snapshot has cut its rules away
        return self._store.get_or_sibling(key)

    def workloads(self, kinds: tuple[str, ...]) -> Listed:
        return Listed(self._store.of_kinds(kinds), self._file.listed.intersection(kinds))

    def failed_desktops(self) -> list[Json]:
        return self._store.failed_desktops

    def lacks(self, kind: str) -> bool:
        return kind not in self._file.listed

    def left_out(self, manifest: Json, problem: InvalidObject) -> str:
        found = self._reread(key_of(manifest))
        raise InputError(self.name, found.line(problem.path) if found else None, f"{_title(manifest)}: {problem}")


class LiveOrigin:
    """A cluster from an API server. Nodes and pods are read once, and workloads when they are asked for."""

    def __init__(self, engine: Engine, api: Api, progress: Progress) -> None:
        self.name = _LIVE
        self.taken_at: datetime | None = datetime.now(UTC)
        self._api, self._progress = api, progress
        self._store = ManifestStore(engine.fleet)
        self._workloads: dict[str, dict[Key, Json]] = {}  # by kind, once one of it is looked up
        with progress(READING) as advance, api_errors_as_input():
            self.warnings = load_live(engine, api, lambda _kind, count: advance(count, None), watch=self._store.keep)

    def get(self, kind: str, namespace: str, name: str, *, optional: bool = False) -> Json | None:
        if kind not in KINDS:
            return None
        absent = (NotFound, Forbidden) if optional else (NotFound,)
        with api_errors_as_input():
            try:
                return KINDS[kind].stamp(self._api.get(KINDS[kind].path(namespace, name)))
            except absent:
                return None

    def lookup(self, kind: str, namespace: str, name: str) -> Json | None:
        key = kind, namespace, name
        if kind == "Pod":
            return self._store.get_or_sibling(key)
        if kind not in self._workloads and kind in KINDS and KINDS[kind].kept and kind != "ReplicaSet":
            self._workloads[kind] = {key_of(obj): obj for obj in self.workloads((kind,)).manifests}
        return self._workloads.get(kind, {}).get(key)

    def failed_desktops(self) -> list[Json]:
        query = {"labelSelector": PROFILE_LABEL, "fieldSelector": "status.phase=Failed"}
        with api_errors_as_input():
            return [pod for page in self._api.pages(POD.path(), query) for pod in page.items]

    def workloads(self, kinds: tuple[str, ...]) -> Listed:
        with self._progress(READING) as advance, api_errors_as_input():
            listing = each_object(self._api, kinds, lambda _kind, count: advance(count, None))
            return Listed(list(listing), listing.listed)

    def lacks(self, kind: str) -> bool:
        return False

    def left_out(self, manifest: Json, problem: InvalidObject) -> str:
        return f"left out {_title(manifest)}: {problem}"


class ClusterUnreadable(InputError):
    """The live cluster cannot be read. The client's message names the server or the kubeconfig already."""

    def __str__(self) -> str:
        return self.cause


@contextmanager
def api_errors_as_input() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        raise ClusterUnreadable(_LIVE, None, str(error)) from error


def _title(manifest: Json) -> str:
    return f"{manifest['kind']} {'/'.join(identity(manifest))}"


@dataclass(frozen=True)
class RunningWorkloads:
    workloads: list[Workload]
    unlisted: list[str]  # kinds
    warnings: list[str]


@dataclass(frozen=True, kw_only=True)
class View:
    engine: Engine
    origin: Origin | None  # None if no cluster was given
    namespace: str  # of objects that name none
    profile_documents: tuple[Document, ...]  # those that were given beside the cluster
    warnings: tuple[str, ...]
    progress: Progress

    @property
    def taken_at(self) -> datetime | None:
        return self.origin.taken_at if self.origin else None

    def lookup(self, kind: str, namespace: str, name: str) -> Json | None:
        return self.require_cluster().lookup(kind, namespace, name)

    def require_cluster(self) -> Origin:
        if self.origin is None:
            raise InputError("the cluster", None, "none was given")
        return self.origin

    def error(self, cause: str) -> InputError:
        return InputError(self.require_cluster().name, None, cause)

    def staleness(self) -> tuple[Finding, ...]:
        if not isinstance(self.origin, FileOrigin) or not self.taken_at:
            return ()
        if (age := datetime.now(UTC) - self.taken_at) <= STALE_AFTER:
            return ()
        message = f"the snapshot is {age.days} days old, so the verdicts may be out of date"
        hints = ("run deskfit snapshot again",)
        return self.engine.adjust(
            [Finding(RuleId.STALE_SNAPSHOT, Severity.WARNING, ("takenAt",), message, hints=hints)]
        )

    def stale_warnings(self) -> tuple[str, ...]:
        """The stale snapshot finding as a plain warning, for reports that have no findings about their input."""
        return tuple(finding.message for finding in self.staleness())

    def require_profile(self, name: str) -> None:
        if name not in self.engine.profiles:
            close = nearest(name, self.engine.profiles)
            known = f"did you mean {close}?" if close else f"there are {listed(self.engine.profiles, 10) or 'none'}"
            raise self.error(f"there is no profile {name!r}; {known}")

    def running_workloads(
        self, namespace: str | None = None, wanted: tuple[str, ...] = AUDITED_KINDS
    ) -> RunningWorkloads:
        """Lists the cluster's workloads, trimmed as in a snapshot so that every origin gives the same answers."""
        origin = self.require_cluster()
        manifests, kinds = origin.workloads(wanted)
        workloads, warnings = [], []
        for manifest in manifests:
            try:
                if namespace in (None, identity(manifest)[0]) and (trimmed := trim(manifest)):
                    workloads.append(parse_workload(trimmed))
            except InvalidObject as problem:
                warnings.append(origin.left_out(manifest, problem))
        return RunningWorkloads(workloads, [kind for kind in wanted if kind not in kinds], warnings)
