"""Keeps the cache in step with the API server, and writes back the profiles' statuses and the record of nodes."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from deskfit.autoscaler.stalled_pools import stalled_pools
from deskfit.engine.engine import Engine
from deskfit.fleet.fleet import State
from deskfit.kube.cache import ClusterCache
from deskfit.kube.cache_lock import CacheLock
from deskfit.kube.client import Api, ApiError, NotFound, retry_after
from deskfit.kube.reflector import Reflector
from deskfit.kube.vanished import NodeRecord
from deskfit.model.fields import Json
from deskfit.model.kinds import NODE, PLACEMENT_KINDS, PROFILE, WORKLOAD_KINDS, AnyKind
from deskfit.reports.status import profile_status

log = logging.getLogger(__name__)

T = TypeVar("T")

_LARGE_OBJECT = 64 << 10  # bytes of JSON
_SHORTEST_REST = 1.0
_REST_PER_SECOND_OF_WORK = 50  # so that a chore takes 2% of the time, however large the cluster
_LONGEST_REST = 60.0
_LOOK_AT_RECORD_EVERY = 5.0


class LiveCluster:
    """Runs the reflectors and the chores. Without `with_profiles`, DesktopProfiles are neither read nor written."""

    def __init__(
        self,
        api: Api,
        engine: Engine,
        lock: CacheLock,
        *,
        with_profiles: bool = True,
        record: NodeRecord | None = None,
    ) -> None:
        kinds = [kind for kind in (*PLACEMENT_KINDS, *WORKLOAD_KINDS) if with_profiles or kind is not PROFILE]
        self.api = api
        self.view = ClusterCache(engine, kinds)
        self.reflectors = {kind: Reflector(api, kind, self) for kind in kinds}
        self.failures: Counter[str] = Counter({"status": 0, "state": 0})
        self.seats: dict[str, Json] = {}  # each profile's status as last counted here; replaced, never changed
        self._lock = lock
        self._record = record
        self._recalled = False
        self._next_look = 0.0
        self._saved_at = self._counted_at = -1  # the count of changes when each chore was last done

    def start(self, stop: threading.Event) -> None:
        tasks = {kind.name: partial(reflector.run, stop) for kind, reflector in self.reflectors.items()}
        tasks["status"] = partial(self._repeat, "status", self._publish_statuses, stop)
        tasks["state"] = partial(self._repeat, "state", self._tend_nodes, stop)
        tasks["pools"] = partial(self._repeat, "pools", self._note_stalled_pools, stop)
        for name, task in tasks.items():
            threading.Thread(target=task, name=name, daemon=True).start()

    # The reflectors' sink

    def held(self, kind: AnyKind) -> dict[str, set[str]]:
        return self._lock.fetch(partial(self.view.held, kind))

    def put(self, kind: AnyKind, obj: Json, size: int) -> None:
        if size <= _LARGE_OBJECT:
            self._lock.submit(partial(self.view.put, kind, obj))
            return
        # Parsed on this thread, so that requests pass meanwhile; and waited for, so that few are in memory at once.
        self._lock.submit(self.view.prepared_put(kind, obj))
        self._lock.flush()

    def remove(self, kind: AnyKind, namespace: str, name: str) -> None:
        self._lock.submit(partial(self.view.remove, kind, namespace, name))

    def listed(self, kind: AnyKind) -> None:
        if kind is NODE and self._record and not self._recalled:
            saved, vanished, now = self._record.load(), self.view.vanished, time.time()
            for sighting in saved.sightings:
                self._lock.submit(partial(vanished.recall, sighting, now))
            for name in self._lock.fetch(partial(vanished.unseen, saved)):
                self._lock.submit(partial(vanished.welcome, name, now))
            self._recalled = True

    def report(self, kind: AnyKind, state: State) -> None:
        self._lock.submit(partial(self.view.report, kind, state))

    # Chores

    def _repeat(self, name: str, chore: Callable[[], float], stop: threading.Event) -> None:
        """Runs a chore until stopped, resting in proportion to its work. A chore returns its CPU time on the worker."""
        rest = _SHORTEST_REST
        while not stop.wait(rest):
            started = time.thread_time()
            try:
                on_worker = chore()
            except Exception as error:
                if stop.is_set():
                    return
                self.failures[name] += 1
                expected = isinstance(error, ApiError)
                cause = error if expected else "internal error"
                log.warning("cannot write the %s: %s", name, cause, exc_info=None if expected else error)
                rest = max(min(rest * 2, _LONGEST_REST), retry_after(error))
            else:
                worked = time.thread_time() - started + on_worker
                rest = min(max(_SHORTEST_REST, worked * _REST_PER_SECOND_OF_WORK), _LONGEST_REST)

    def _publish_statuses(self) -> float:
        """Counts each profile's seats, and patches its status if that differs. Every replica does this."""
        if self.view.engine.blind:
            self.seats, self._counted_at = {}, -1
            return 0.0
        changes, worked = self.view.changes, 0.0
        if changes != self._counted_at:
            seats = {}
            for name in list(self.view.engine.profiles):
                status, seconds = self._lock.fetch(partial(_timed, partial(self._count_seats, name)))
                worked += seconds
                if status:
                    seats[name] = status
            self.seats = seats
            for name, status in seats.items():
                stored = self.view.statuses.get(name)  # None for a profile from a file
                if stored is not None and any(stored.get(key) != value for key, value in status.items()):
                    with suppress(NotFound):
                        self.api.patch(f"{PROFILE.path(name=name)}/status", {"status": status})
            self._counted_at = changes
        return worked

    def _count_seats(self, name: str) -> Json | None:
        engine = self.view.engine
        return profile_status(engine.context(), name) if name in engine.profiles and not engine.blind else None

    def _note_stalled_pools(self) -> float:
        engine, now = self.view.engine, time.time()
        if not engine.fleet.pools:
            return 0.0
        stalled, worked = self._lock.fetch(partial(_timed, lambda: stalled_pools(engine.context(), now)))
        self._lock.submit(partial(engine.fleet.note_stalled, stalled, now, engine.settings.pool_timeout_seconds))
        return worked

    def _tend_nodes(self) -> float:
        self._lock.submit(self.view.expire)
        if self._record is None or self.view.sync_status.states[NODE] is not State.CURRENT:
            return 0.0
        changes = self.view.vanished.changes
        if changes == self._saved_at and not self._has_lost(self._record):
            return 0.0
        self._saved_at = -1
        sightings, worked = self._lock.fetch(partial(_timed, self.view.vanished.sightings))
        self._record.save(sightings)
        self._saved_at = changes
        return worked

    def _has_lost(self, record: NodeRecord) -> bool:
        if time.monotonic() < self._next_look:
            return False
        self._next_look = time.monotonic() + _LOOK_AT_RECORD_EVERY
        return not record.is_intact()


def _timed(work: Callable[[], T]) -> tuple[T, float]:
    started = time.thread_time()
    return work(), time.thread_time() - started
