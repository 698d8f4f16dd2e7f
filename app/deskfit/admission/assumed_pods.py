"""Seats of Pods that were just admitted. The watch shows a Pod a moment later, and a burst of logins does not wait.

The engine has no clock: times are seconds on any scale that the caller keeps to.
"""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

from deskfit.fleet.bits import Bits
from deskfit.fleet.pods import PodIndex
from deskfit.model.fields import Json, descend, identity
from deskfit.model.names import PROFILE_LABEL
from deskfit.model.pod_info import PodInfo
from deskfit.model.pools import PoolKey
from deskfit.model.waiting import Waiting

# A Pod made with generateName has no name yet when it is admitted, so it is given this to be known by.
HOLD_ANNOTATION = "deskfit.io/admission"
HOLD_SECONDS = 5.0
MOST_HOLDS = 512
_DISTRUST_SECONDS = 60.0


class QueuedPod(NamedTuple):
    """A pod that has no node yet, and may take a seat first."""

    pod: PodInfo
    reach: Bits  # the nodes that would take it, if they have room
    pools: frozenset[PoolKey] = frozenset()  # those that could add a node for it
    nominated: bool = False  # the scheduler keeps room for it on its one node
    in_kueue: bool = False  # it waits behind Kueue's gate, so it is ahead of Kueue's later Pods alone


class AssumedKey(NamedTuple):
    namespace: str
    name: str  # or the value of the annotation


@dataclass(slots=True)
class AssumedPod:
    key: AssumedKey
    since: float
    # A Pod that had no choice to make is looked at only if another Pod's choice comes to depend on it.
    holder: QueuedPod | Waiting


class AssumedSnapshot(NamedTuple):
    """The holds that one new Pod has to respect."""

    holds: Sequence[AssumedPod] = ()
    version: int = 0  # how many holds had been added when it was taken


NOTHING_ASSUMED = AssumedSnapshot()


class AssumedPods:
    """Safe to use from several threads.

    A namespace whose Pods were admitted and never came is not trusted to keep others from their seats.
    """

    def __init__(self) -> None:
        # Where Pending pods can go, with the fleet's version then. An entry goes with its pod's record.
        self.examined: WeakKeyDictionary[Waiting, tuple[int, QueuedPod | None]] = WeakKeyDictionary()
        self.under_any_choice: WeakKeyDictionary[Waiting, tuple[Hashable, QueuedPod]] = WeakKeyDictionary()
        self.stuck_rivals: dict[Hashable, list[tuple[QueuedPod, int]]] = {}  # replaced, and never written to
        self._lock = threading.Lock()
        self._version = 0
        self._holds: OrderedDict[AssumedKey, AssumedPod] = OrderedDict()
        self._trusted: dict[AssumedKey, AssumedPod] = {}
        self._by_namespace: dict[str, dict[AssumedKey, AssumedPod]] = {}
        self._leaked_at: OrderedDict[str, float] = OrderedDict()  # by namespace

    def __len__(self) -> int:
        return len(self._holds)

    def add(self, hold: AssumedPod, seen: AssumedSnapshot = NOTHING_ASSUMED) -> bool:
        """Holds a seat. Returns False if another hold was added since the snapshot that the seat was chosen by."""
        key = hold.key
        with self._lock:
            self._drop(key)
            self._version += 1
            self._holds[key] = self._by_namespace.setdefault(key.namespace, {})[key] = hold
            if key.namespace not in self._leaked_at:
                self._trusted[key] = hold
            if len(self._holds) > MOST_HOLDS:
                self._drop(next(iter(self._holds)))
            return self._version == seen.version + 1

    def forget(self, key: AssumedKey) -> None:
        with self._lock:
            self._drop(key)

    def against(self, key: AssumedKey, now: float) -> AssumedSnapshot:
        """Returns the holds that bind a Pod. Its own is left out, since this may be a second pass or another try."""
        with self._lock:
            self._expire(now)
            holds, version = self._trusted | self._by_namespace.get(key.namespace, {}), self._version
        holds.pop(key, None)
        return AssumedSnapshot(list(holds.values()), version)

    def settle(self, pod: Json, known: PodIndex) -> None:
        """Call with each Pod of the watch, before it is put into the index."""
        if not self._holds or PROFILE_LABEL not in descend(pod, "metadata", "labels"):
            return
        namespace, name = identity(pod)
        if known.get(namespace, name):
            return  # news of an earlier Pod; a StatefulSet's next one has the same name
        token = str(descend(pod, "metadata", "annotations").get(HOLD_ANNOTATION))
        with self._lock:
            if not self._drop(AssumedKey(namespace, name)):
                self._drop(AssumedKey(namespace, token))

    def _drop(self, key: AssumedKey) -> bool:
        if self._holds.pop(key, None) is None:
            return False
        self._trusted.pop(key, None)
        del self._by_namespace[key.namespace][key]
        if not self._by_namespace[key.namespace]:
            del self._by_namespace[key.namespace]
        return True

    def _expire(self, now: float) -> None:
        while self._holds and (oldest := next(iter(self._holds.values()))).since + HOLD_SECONDS <= now:
            self._drop(oldest.key)
            self._leaked_at.pop(oldest.key.namespace, None)
            self._leaked_at[oldest.key.namespace] = oldest.since
        while self._leaked_at and (
            len(self._leaked_at) > MOST_HOLDS or next(iter(self._leaked_at.values())) + _DISTRUST_SECONDS <= now
        ):
            self._leaked_at.popitem(last=False)
