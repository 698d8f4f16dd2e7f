"""The cache of a watched cluster. It runs on the event loop, and each method makes one small change to the engine."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import orjson

from deskfit.engine.engine import Engine
from deskfit.fleet.fleet import State
from deskfit.kube.listing import key_of
from deskfit.kube.vanished import VanishedNodes
from deskfit.model.fields import InvalidObject, Json, descend, only, put_or_clip
from deskfit.model.kept_fields import WORKLOAD_STATUS, project
from deskfit.model.kinds import NODE, POD, PROFILE, WORKLOAD_KINDS, AnyKind
from deskfit.model.names import PROFILE_LABEL
from deskfit.model.nodes import parse_node
from deskfit.model.pod_info import PodInfo, parse_pod_info

_METADATA = ("name", "namespace", "labels", "resourceVersion", "deletionTimestamp", "ownerReferences")
_CONTAINER = ("name", "image", "resources", "ports", "restartPolicy")
_VOLUMES_THAT_FIT_ANYWHERE = ("configMap", "secret", "projected", "downwardAPI")
log = logging.getLogger(__name__)

# An object that was fetched ahead of its watch may have been deleted since, and then no event will ever name it.
_LOAN_SECONDS = 10


class _Stored(NamedTuple):
    profile: str
    manifest: bytes


class Workloads:
    def __init__(self) -> None:
        self._stored: dict[AnyKind, dict[tuple[str, str], _Stored]] = {}

    def put(self, kind: AnyKind, obj: Json) -> None:
        """Stores a trimmed copy of a workload as JSON. Modifies `obj` in doing so."""
        template = descend(obj, *kind.adapter.template_path) if kind.adapter else {}
        profile = descend(template, "metadata", "labels").get(PROFILE_LABEL, "")
        _trim_pod(descend(template, "spec"))
        metadata = only(obj["metadata"], _METADATA)
        annotations = descend(obj, "metadata", "annotations")
        metadata["annotations"] = {key: text for key, text in annotations.items() if key.startswith("deskfit.io/")}
        status = project(obj.get("status"), WORKLOAD_STATUS)
        trimmed = orjson.dumps(kind.stamp({"metadata": metadata, "spec": obj["spec"], "status": status}))
        # A copy, since orjson leaves spare room behind what it wrote.
        self._stored.setdefault(kind, {})[key_of(obj)] = _Stored(profile, bytes(memoryview(trimmed)))

    def remove(self, kind: AnyKind, namespace: str, name: str) -> None:
        self._stored.get(kind, {}).pop((namespace, name), None)

    def names(self, kind: AnyKind) -> Iterator[tuple[str, str]]:
        return iter(self._stored.get(kind, ()))

    def get(self, kind: AnyKind, namespace: str, name: str) -> Json | None:
        stored = self._stored.get(kind, {}).get((namespace, name))
        return orjson.loads(stored.manifest) if stored else None

    def using(self, profile: str) -> list[Json]:
        return [
            orjson.loads(stored.manifest)
            for of_kind in self._stored.values()
            for stored in of_kind.values()
            if stored.profile == profile
        ]


def _trim_pod(spec: Json) -> None:
    for key in spec.keys() & {"containers", "initContainers"}:
        spec[key] = [only(container, _CONTAINER) for container in spec[key]]
    for volume in spec.get("volumes", ()):
        volume.update({key: {} for key in _VOLUMES_THAT_FIT_ANYWHERE if key in volume})


class ClusterCache:
    def __init__(self, engine: Engine, kinds: Iterable[AnyKind]) -> None:
        self.engine = engine
        self.changes = 0  # how many objects have been put or removed
        self.sync_status = engine.fleet.sync_status
        self.sync_status.expect(kinds)
        self.workloads = Workloads()
        self.vanished = VanishedNodes(engine.fleet.nodes, engine.settings.vanished_node_hours)
        self.statuses: dict[str, Json] = {}  # of each profile, as the API server has it
        self.clipped: set[tuple[str, str, str]] = set()  # the objects that were too large to hold whole
        self._from_files: set[tuple[str, str]] = set()  # kinds and names that the cluster has no say in
        self._blind_since: float | None = time.monotonic()
        self._loans: dict[tuple[AnyKind, str], float] = {}

    @property
    def age(self) -> float:
        """Seconds since the view was last current."""
        return 0 if self._blind_since is None else time.monotonic() - self._blind_since

    def has_read(self, kinds: Iterable[AnyKind]) -> bool:
        return all(self.sync_status.states.get(kind) is not State.LOADING for kind in kinds)

    def put(self, kind: AnyKind, obj: Json) -> None:
        self._apply(kind, obj, partial(put_or_clip, partial(self._store, kind), obj))

    def prepared_put(self, kind: AnyKind, obj: Json) -> Callable[[], None]:
        """Parses an object now, on any thread, and returns the rest of `put`. Parsing a large object is slow."""
        if not (kind.namespaced and kind.parse):
            return partial(self.put, kind, obj)
        prepared: list[Callable[[], None]] = []
        try:
            was_clipped = put_or_clip(lambda whole: prepared.append(self._prepare(kind, whole)), obj)
        except Exception:
            return partial(self.put, kind, obj)  # it fails again in its turn, and is reported then

        def store() -> bool:
            prepared[0]()
            return was_clipped

        return partial(self._apply, kind, obj, store)

    def _prepare(self, kind: AnyKind, obj: Json) -> Callable[[], None]:
        if kind is POD and (pod := parse_pod_info(obj)):
            return partial(self._store_parsed_pod, obj, pod)
        if kind.namespaced and kind.parse and kind is not POD:
            return partial(self.engine.fleet.put_record, kind, *key_of(obj), kind.parse(obj))
        return partial(self._store, kind, obj)

    def _store_parsed_pod(self, obj: Json, pod: PodInfo) -> None:
        self.engine.holds.settle(obj, self.engine.fleet.pods)
        self.engine.fleet.pods.put(pod)

    def _apply(self, kind: AnyKind, obj: Json, store: Callable[[], bool]) -> None:
        key = key_of(obj)
        if (kind.name, key[1]) in self._from_files:
            return
        self.changes += 1
        self._loans.pop((kind, key[1]), None)
        try:
            self.clipped.discard((kind.name, *key))
            if store():
                self.clipped.add((kind.name, *key))
        except Exception as error:
            self._reject(kind, key, error)
        else:
            self.sync_status.report_rejected(kind, key, False)

    def remove(self, kind: AnyKind, namespace: str, name: str) -> None:
        if (kind.name, name) in self._from_files:
            return
        self.changes += 1
        self.sync_status.report_rejected(kind, (namespace, name), False)
        self.clipped.discard((kind.name, namespace, name))
        if kind is NODE:
            self.vanished.leave(name, time.time())
        else:
            self._discard(kind, namespace, name)

    def report(self, kind: AnyKind, state: State) -> None:
        was_blind = self.engine.blind
        self.sync_status.report(kind, state)
        if not self.engine.blind and was_blind:
            self._blind_since = None
            log.info("the view of the cluster is current")
        elif self.engine.blind and not was_blind:
            self._blind_since = time.monotonic()

    def held(self, kind: AnyKind) -> dict[str, set[str]]:
        """The names of a kind's objects by namespace, rejected ones included. A long read."""
        names: dict[str, set[str]] = {}
        stored = self.workloads.names(kind) if kind in WORKLOAD_KINDS else self.engine.names(kind.name)
        for keys in (stored, self.sync_status.rejected[kind]):
            for namespace, name in keys:
                names.setdefault(namespace, set()).add(name)
        return names

    def adopt(self, files: Engine) -> None:
        """Takes the profiles and pools of an engine that was filled from files, in place of those taken before."""
        self.changes += 1
        earlier = self._from_files
        self._from_files = {(PROFILE.name, name) for name in files.profiles} | files.fleet.pools.keys()
        for kind, name in earlier - self._from_files:
            self.engine.remove(kind, "", name)
        self.engine.profiles.update(files.profiles)
        for pool in list(files.fleet.pools.values()):
            self.engine.fleet.put_pool(pool)

    def borrow(self, kind: AnyKind, obj: Json) -> None:
        """Holds a profile or a namespace for a short time, until its watch delivers it. Raises InvalidObject."""
        name = key_of(obj)[1]
        if name not in (self.engine.profiles if kind is PROFILE else self.engine.fleet.namespaces):
            self.engine.put(obj)
            self._loans[kind, name] = time.monotonic() + _LOAN_SECONDS

    def expire(self) -> None:
        """Drops overdue borrowed objects and vanished nodes. A borrowed one stays while its kind's watch is behind."""
        for (kind, name), due in list(self._loans.items()):
            if due < time.monotonic() and self.sync_status.states[kind] is not State.BEHIND:
                del self._loans[kind, name]
                self._discard(kind, "", name)
        self.vanished.expire(time.time())

    def _store(self, kind: AnyKind, obj: Json) -> None:
        if kind in WORKLOAD_KINDS:
            self.workloads.put(kind, obj)
            return
        if kind is NODE:
            self.vanished.put(parse_node(obj), time.time())
            return
        self.engine.put(obj)
        if kind is PROFILE:
            self.statuses[key_of(obj)[1]] = obj.get("status") or {}

    def _discard(self, kind: AnyKind, namespace: str, name: str) -> None:
        if kind in WORKLOAD_KINDS:
            self.workloads.remove(kind, namespace, name)
            return
        self.engine.remove(kind.name, namespace, name)
        if kind is PROFILE:
            self.statuses.pop(name, None)

    def _reject(self, kind: AnyKind, key: tuple[str, str], error: Exception) -> None:
        """Logs an unparsable object and drops its older version, so that all replicas agree, whenever they started."""
        if key not in self.sync_status.rejected[kind]:
            expected = isinstance(error, InvalidObject)
            name, cause = "/".join(filter(None, key)), error if expected else "internal error"
            log.warning("left out %s %s: %s", kind.name, name, cause, exc_info=None if expected else error)
        self.sync_status.report_rejected(kind, key, True)
        self._discard(kind, *key)
