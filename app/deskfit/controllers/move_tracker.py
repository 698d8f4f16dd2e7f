"""Follows the moves of `deskfit reseat` through the watch: who succeeds a deleted Pod, and if it gets a node."""

import logging
import time
from dataclasses import dataclass, field

from deskfit.admission.assumed_pods import AssumedPod
from deskfit.admission.reseating import Action, Move
from deskfit.model.pod_info import Owner, PodInfo, PodKey

log = logging.getLogger(__name__)

AWAITED_SECONDS = 10.0  # how long a seat is kept for a move whose result has not shown
_LONGEST_BACKOFF = 600.0
_NAMED_AFTER_MISSES = 3
OwnerKey = tuple[str, Owner]


@dataclass(eq=False)
class PlannedMove:
    move: Move
    uid: str
    gpu: str  # in words
    holds: list[AssumedPod]
    until: float = 0  # when its result is given up on


@dataclass
class _Misses:
    """How often in a row an owner's new Pods got no node after all."""

    count: int = 0
    last_try: float = field(default_factory=time.monotonic)
    successors: set[str] = field(default_factory=set)  # the uids of those that have no node yet


class MoveTracker:
    """Use it under the view's lock."""

    def __init__(self) -> None:
        self.uids: dict[PodKey, str] = {}  # of the desktops
        self.under_way: list[PlannedMove] = []  # made, with a result that the view does not show yet
        self.places: dict[PodKey, float] = {}  # that successors have inherited, until their annotation says so
        self.told: set[str] = set()  # the uids of those that were told of a seat elsewhere
        self._misses: dict[OwnerKey, _Misses] = {}

    @property
    def named_owners(self) -> list[OwnerKey]:
        return [key for key, misses in list(self._misses.items()) if misses.count >= _NAMED_AFTER_MISSES]

    def is_backing_off(self, pod: PodInfo) -> bool:
        """Tells whether the pod's owner has to wait for its next try. The wait doubles with each miss."""
        misses = self._misses.get((pod.namespace, pod.owner))
        if misses is None or not misses.count:
            return False
        return time.monotonic() < misses.last_try + min(2.0 ** min(misses.count, 20), _LONGEST_BACKOFF)

    def begin(self, planned: PlannedMove) -> None:
        planned.until = time.monotonic() + AWAITED_SECONDS
        self.under_way.append(planned)
        if planned.move.action is Action.MAKE_ANEW:
            misses = self._misses_of(planned.move.pod)
            misses.last_try = time.monotonic()
            if planned.uid in misses.successors:
                misses.successors.discard(planned.uid)
                self._count_miss(planned.move.pod)

    def give_up(self, planned: PlannedMove, *, is_a_miss: bool) -> None:
        if planned in self.under_way:
            self.under_way.remove(planned)
        if is_a_miss:
            self._count_miss(planned.move.pod)

    def expire(self) -> None:
        now = time.monotonic()
        for planned in [one for one in self.under_way if now > one.until]:
            self.give_up(planned, is_a_miss=planned.move.action is Action.MAKE_ANEW)
        self._misses = {key: one for key, one in self._misses.items() if now < one.last_try + 2 * _LONGEST_BACKOFF}

    def forget(self, key: PodKey) -> None:
        self.told.discard(self.uids.pop(key, ""))
        self.places.pop(key, None)

    def observe(self, pod: PodInfo, uid: str) -> PlannedMove | None:
        """Notes a desktop of the watch. Returns the move whose successor it is, if it is a new one."""
        is_new, self.uids[pod.key] = self.uids.get(pod.key) != uid, uid
        if not (pod.waiting and pod.waiting.is_queued):
            self.under_way = [one for one in self.under_way if (one.uid, one.move.action) != (uid, Action.LIFT_GATE)]
        if earlier := next((one for one in self.under_way if is_new and _succeeds(pod, one.move)), None):
            self.under_way.remove(earlier)
            self._misses_of(pod).successors.add(uid)
            if pod.waiting and earlier.move.pod.waiting:
                self.places[pod.key] = earlier.move.pod.waiting.since
        if pod.node and (misses := self._misses.get((pod.namespace, pod.owner))) and uid in misses.successors:
            misses.successors.discard(uid)
            misses.count = 0
        return earlier

    def _misses_of(self, pod: PodInfo) -> _Misses:
        return self._misses.setdefault((pod.namespace, pod.owner), _Misses())

    def _count_miss(self, pod: PodInfo) -> None:
        misses = self._misses_of(pod)
        misses.count, misses.last_try = misses.count + 1, time.monotonic()
        if misses.count >= _NAMED_AFTER_MISSES:
            fields = {"namespace": pod.namespace, "owner": "/".join(pod.owner), "misses": misses.count}
            log.warning("an owner's Pods keep missing their seat, so it is tried less often", extra={"fields": fields})


def _succeeds(pod: PodInfo, move: Move) -> bool:
    old = move.pod
    has_its_name = old.name == pod.name or old.owner.kind != "StatefulSet"
    return move.action is Action.MAKE_ANEW and (old.namespace, old.owner) == (pod.namespace, pod.owner) and has_its_name
