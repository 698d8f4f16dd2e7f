"""Follows one kind on a thread of its own: a paged list, then watches, and a list again when those cannot resume."""

import logging
import random
import threading
import time
from dataclasses import dataclass
from typing import Protocol

from deskfit.fleet.fleet import State
from deskfit.kube.client import Api, ApiError, Expired, Forbidden, NotFound, retry_after
from deskfit.kube.listing import ServedOtherwise, key_of, list_pages
from deskfit.model.fields import Json
from deskfit.model.kinds import INJECTION_KINDS, AnyKind

log = logging.getLogger(__name__)

_WATCH_SECONDS = (40, 60)  # also about how long a connection that died in silence goes unnoticed
_CATCH_UP_SECONDS = 1
_MOST_CATCH_UPS = 10
_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = {State.BEHIND: 4.0, State.ABSENT: 5.0, State.UNREADABLE: 30.0}
# An API server that is starting refuses for a moment what it allowed before.
_REFUSALS_TO_BELIEVE = 3
_RESUMABLE = (0, 401, 429, 503)  # HTTP statuses that say nothing against the resourceVersion


class Sink(Protocol):
    """Receives what a reflector reads. Calls take effect in the order in which they are made."""

    def held(self, kind: AnyKind) -> dict[str, set[str]]:
        """The names of the kind's objects that it holds now, by namespace."""

    def put(self, kind: AnyKind, obj: Json, size: int) -> None:
        """Adds or replaces an object. `size` is about how many bytes of JSON it took."""

    def remove(self, kind: AnyKind, namespace: str, name: str) -> None: ...

    def listed(self, kind: AnyKind) -> None:
        """Called once a whole list has been put. May raise ApiError, to have the list done again."""

    def report(self, kind: AnyKind, state: State) -> None: ...


@dataclass
class _Streak:
    """The latest failures in a row that point to the same state."""

    meaning: State = State.CURRENT
    failures: int = 0

    def count_one(self, meaning: State) -> int:
        self.failures = self.failures + 1 if meaning is self.meaning else 1
        self.meaning = meaning
        return self.failures


class Reflector:
    def __init__(self, api: Api, kind: AnyKind, sink: Sink) -> None:
        self.lists = 0
        self.failures = 0
        self._api = api
        self._kind = kind
        self._sink = sink
        self._state = State.LOADING
        self._version: str | None = None
        self._streak = _Streak()

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                self._follow()
            except Exception as error:  # if this thread ended, the view would go stale without a word
                if not stop.is_set():
                    stop.wait(self._recover(error))

    def _follow(self) -> None:
        started = time.monotonic()
        if self._version is None:
            self._list()
            if time.monotonic() - started > _CATCH_UP_SECONDS:
                self._catch_up()
        elif self._state is State.CURRENT:
            self._watch(random.randint(*_WATCH_SECONDS))
            self._streak = _Streak()
            time.sleep(max(0, started + _FIRST_PAUSE - time.monotonic()))  # a proxy may end each watch at once
        else:
            self._catch_up()
        self._become(State.CURRENT)

    def _catch_up(self) -> None:
        """Runs short watches until one ends on time, which is the only sign that missed events have been delivered."""
        for _ in range(_MOST_CATCH_UPS):
            started = time.monotonic()
            self._watch(_CATCH_UP_SECONDS)
            if time.monotonic() - started < 2 * _CATCH_UP_SECONDS:
                return

    def _list(self) -> None:
        gone = self._sink.held(self._kind)
        for page in list_pages(self._api, self._kind):
            for obj in page.items:
                namespace, name = key_of(obj)
                gone.get(namespace, set()).discard(name)
                self._sink.put(self._kind, self._kind.stamp(obj), page.size // len(page.items))
        self._remove(gone)
        self._sink.listed(self._kind)
        self._version = page.resource_version
        self.lists += 1

    def _watch(self, seconds: int) -> None:
        for event in self._api.watch(self._kind.path(), self._version or "", self._kind.query, seconds=seconds):
            if event.type == "DELETED":
                self._sink.remove(self._kind, *key_of(event.object))
            elif event.type != "BOOKMARK":
                self._sink.put(self._kind, self._kind.stamp(event.object), event.size)
            self._version = event.object["metadata"]["resourceVersion"]

    def _remove(self, names: dict[str, set[str]]) -> None:
        for namespace, gone in names.items():
            for name in gone:
                self._sink.remove(self._kind, namespace, name)

    def _recover(self, error: Exception) -> float:
        """Records a failure, and returns how many seconds to wait before the next try."""
        if not isinstance(error, ApiError) or error.status not in _RESUMABLE:
            self._version = None  # so the next try starts with a list
        if not isinstance(error, NotFound | Expired | ServedOtherwise):
            self.failures += 1
        meaning = _meaning(error)
        in_a_row = self._streak.count_one(meaning)
        self._note_failure(error, meaning, in_a_row)
        backoff: float = min(_FIRST_PAUSE * 2 ** min(in_a_row - 1, 10), _LONGEST_PAUSE[meaning])
        return max(backoff * random.uniform(0.5, 1), retry_after(error))

    def _note_failure(self, error: Exception, meaning: State, in_a_row: int) -> None:
        before = self._state
        if before is State.CURRENT:
            self._become(State.BEHIND, error)
        is_believed = in_a_row >= _REFUSALS_TO_BELIEVE or before is State.LOADING
        is_news = isinstance(error, Expired) or (before is State.LOADING and in_a_row == 1)
        if meaning is not State.BEHIND and is_believed:
            self._give_up(meaning, error)
        elif is_news and before is not State.CURRENT:  # a change of state has been logged already
            self._log(before, error)

    def _give_up(self, state: State, error: Exception) -> None:
        # What cannot be kept current could prove the wrong thing. Injection is better off with it than without.
        if state is not self._state and (state is State.ABSENT or self._kind not in INJECTION_KINDS):
            self._remove(self._sink.held(self._kind))
        self._become(state, error)

    def _become(self, state: State, error: Exception | None = None) -> None:
        if state is not self._state:
            if (self._state, state) != (State.LOADING, State.CURRENT):
                self._log(state, error)
            self._state = state
            self._sink.report(self._kind, state)

    def _log(self, state: State, error: Exception | None) -> None:
        routine = state in (State.CURRENT, State.ABSENT) or isinstance(error, Expired)
        log.log(
            logging.INFO if routine else logging.WARNING,
            "the view of %s is %s%s",
            self._kind.name,
            state,
            f": {error}" if isinstance(error, ApiError) else "",
            exc_info=None if isinstance(error, ApiError) else error,
        )


def _meaning(error: Exception) -> State:
    if isinstance(error, NotFound):
        return State.ABSENT
    # One kind that always fails, as behind a broken conversion webhook, must not blind the whole view.
    lasting = isinstance(error, Forbidden | ServedOtherwise) or (isinstance(error, ApiError) and error.status == 500)
    return State.UNREADABLE if lasting else State.BEHIND
