"""The controller that gives a waiting desktop whichever seat comes free. `admission/reseating.py` decides."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from deskfit.admission.reseating import Action, Move, Reseating, waiting_desktops
from deskfit.admission.when_full import before_injection, may_be_made_anew
from deskfit.context import Context
from deskfit.controllers import pod_actions
from deskfit.controllers.events import Events, PodReference
from deskfit.controllers.move_tracker import AWAITED_SECONDS, MoveTracker, PlannedMove
from deskfit.controllers.pod_actions import BarePods
from deskfit.kube.client import Api, ApiError, Conflict, NotFound
from deskfit.kube.locked_view import LockedView
from deskfit.model.fields import Json, descend
from deskfit.model.kinds import POD
from deskfit.model.names import PROFILE_LABEL, QUEUED_AT_ANNOTATION
from deskfit.model.pod_info import PodInfo, PodKey, parse_pod_info
from deskfit.model.waiting import format_time
from deskfit.profiles.choices import Choice
from deskfit.profiles.record import read_record
from deskfit.scheduler.pending import places_in_queue, turn_of

log = logging.getLogger(__name__)

_SHORTEST_REST, _LONGEST_REST = 0.05, 1.0
_WEBHOOKS_HEAD_START = 3.0  # seconds; they must pass over a pool before a Pod is made anew, or it waits again
_MOST_MOVES = 50  # in one pass, so that none rests on an old view


class Reseater:
    """`report` is told of each move, and of its GPU. With no `events` it is a dry run, which writes nothing."""

    def __init__(
        self,
        api: Api,
        view: LockedView,
        events: Events | None,
        bare_pods: BarePods | None,
        report: Callable[[Move, str], None],
    ) -> None:
        self.moves: Counter[str] = Counter(dict.fromkeys(("lifted", "made-anew", "failed"), 0))
        self.tracker = MoveTracker()
        self.pass_seconds = 0.0  # of CPU, for the last pass
        self._api, self._view, self._events, self._bare_pods, self._report = api, view, events, bare_pods, report
        self._assumed = view.engine.holds
        view.on_pod = self._observe

    def run(self, may_act: Callable[[], bool], stop: threading.Event) -> None:
        """Makes a pass whenever the cluster has changed, and at least once a second."""
        was_active = False
        while not stop.is_set():
            self._view.changed.wait(_LONGEST_REST)
            self._view.changed.clear()
            started = time.thread_time()
            try:
                if (is_active := may_act()) and not was_active and self._bare_pods and self._events:
                    self._bare_pods.recall()
                if was_active := is_active:
                    self.one_pass(may_act)
            except Exception as error:
                self.moves["failed"] += 1
                expected = isinstance(error, ApiError)
                log.warning(
                    "a pass failed: %s", error if expected else "internal error", exc_info=None if expected else error
                )
                stop.wait(_LONGEST_REST)
            self.pass_seconds = time.thread_time() - started
            stop.wait(min(max(_SHORTEST_REST, self.pass_seconds), _LONGEST_REST))

    def one_pass(
        self, may_act: Callable[[], bool], most: int | None = _MOST_MOVES, actions: Collection[Action] = tuple(Action)
    ) -> None:
        if self._bare_pods and self._events:
            self._bare_pods.finish()
        with self._view.lock:
            context = self._view.engine.context(time=time.time())
            if context.blind:
                return
            self.tracker.expire()
            self._view.engine.note_stalled_pools(time.time() - _WEBHOOKS_HEAD_START)
            planned = [self._planned(context, move) for move in islice(self._decide(context), most)]
            moving = {one.uid for one in (*planned, *self.tracker.under_way) if one.move.action is not Action.TELL}
            places = {self._reference(key): place for key, place in places_in_queue(context.fleet).items()}
        for one in planned:
            if one.move.action in actions and may_act() and not self._view.engine.blind:
                self._carry_out(one)
        if self._events:
            self._events.tell_places({pod: place for pod, place in places.items() if pod.uid not in moving})
            self._write_places()

    def hand_on_seats(self) -> None:
        """Ends a single pass: waits for the successors of deleted Pods, and lifts the gates of those that get one."""
        deadline = time.monotonic() + AWAITED_SECONDS
        while time.monotonic() < deadline and any(
            one.move.action is Action.MAKE_ANEW for one in self.tracker.under_way
        ):
            time.sleep(_SHORTEST_REST)
        self.one_pass(lambda: True, most=None, actions=(Action.LIFT_GATE,))

    # Under the view's lock

    def _decide(self, context: Context) -> Iterator[Move]:
        tracker, slot_of = self.tracker, context.fleet.pods.slot_of
        in_view = [one.move.pod for one in tracker.under_way if tracker.uids.get(one.move.pod.key) == one.uid]

        def may_make_anew(pod: PodInfo) -> bool:
            return may_be_made_anew(pod, bare_pods=self._bare_pods is not None) and not tracker.is_backing_off(pod)

        def turn(pod: PodInfo) -> tuple[int, float]:
            priority, since, *_ = turn_of(pod)
            return priority, tracker.places.get(pod.key, since)

        reseating = Reseating(
            context,
            self._assumed,
            may_make_anew=may_make_anew,
            was_told=lambda pod: tracker.uids[pod.key] in tracker.told or tracker.is_backing_off(pod),
            holds=[hold for one in tracker.under_way for hold in one.holds],
            under_way=[slot_of[pod.namespace][pod.name] for pod in in_view],
        )
        return reseating.moves(sorted(waiting_desktops(context.fleet), key=turn))

    def _planned(self, context: Context, move: Move) -> PlannedMove:
        profile, gpu = context.profiles.get(move.pod.labels[PROFILE_LABEL]), ""
        if profile and move.candidate:
            gpu = context.injector.describe(profile, move.candidate.choice)
        return PlannedMove(move, self.tracker.uids[move.pod.key], gpu, move.hold)

    def _observe(self, key: PodKey, obj: Json | None) -> None:
        pod = self._view.engine.fleet.pods.get(*key)
        if obj is None or pod is None or PROFILE_LABEL not in pod.labels:
            self.tracker.forget(key)
            return
        if earlier := self.tracker.observe(pod, obj["metadata"]["uid"]):
            why = f"to take a seat that came free: {earlier.gpu}" if earlier.gpu else "to keep off unsuitable nodes"
            self._say(pod, "Reseated", f"This desktop was started again, {why}.")
        if pod.node and descend(obj, "status").get("phase") == "Pending":
            self._tell_of_fallback(pod)

    def _tell_of_fallback(self, pod: PodInfo) -> None:
        engine, record = self._view.engine, read_record(pod.applied)
        profile = engine.profiles.get(record.profile) if record else None
        if record and profile and 0 < record.tier < len(profile.spec.tiers) and profile.made(record.digest):
            gpu = engine.injector.describe(profile, Choice(record.tier, record.resource))
            self._say(pod, "GpuFallback", f"The first choice of GPU was not free, so this desktop runs with {gpu}.")

    def _reference(self, key: PodKey) -> PodReference:
        return PodReference(*key, self.tracker.uids.get(key, ""))

    def _say(self, pod: PodInfo, reason: str, message: str, *, warning: bool = False) -> None:
        if self._events:
            self._events.say(self._reference(pod.key), reason, message, warning=warning)

    # Outside the lock

    def _carry_out(self, planned: PlannedMove) -> None:
        if planned.move.action is Action.TELL:
            self.tracker.told.add(planned.uid)
            message = (
                f"A seat with {planned.gpu} is free, but this Pod cannot change its GPU. Stop it and start it again."
            )
            self._say(planned.move.pod, "SeatElsewhere", message, warning=True)
        elif self._events and not self._write(planned):
            return
        self._report(planned.move, planned.gpu)

    def _write(self, planned: PlannedMove) -> bool:
        """Returns whether the move was made. It is not if the Pod has changed since the view saw it."""
        action, pod, seat = planned.move
        try:
            current = POD.stamp(self._api.get(POD.path(*pod.key)))
            if current["metadata"]["uid"] != planned.uid or not _is_unchanged(parse_pod_info(current), pod):
                return False
            with self._view.lock:
                self.tracker.begin(planned)
                fresh = before_injection(self._view.engine.context(), current)
            if action is Action.LIFT_GATE:
                pod_actions.lift_gate(self._api, current)
            elif self._bare_pods and pod.owner.kind == "Pod":
                successor = pod_actions.successor_of(current, fresh)
                self._bare_pods.make_anew(current, successor if seat else pod_actions.allowed_to_wait(successor))
            else:
                pod_actions.delete(self._api, current)
        except ApiError as error:
            has_failed = not isinstance(error, Conflict | NotFound)
            with self._view.lock:
                self.tracker.give_up(planned, is_a_miss=has_failed)
            if has_failed:  # the error's text can quote the Pod, and so is not logged
                self.moves["failed"] += 1
                log.warning("cannot reseat Pod %s/%s: HTTP %s", *pod.key, error.status)
            return False
        self.moves["lifted" if action is Action.LIFT_GATE else "made-anew"] += 1
        return True

    def _write_places(self) -> None:
        """Writes the place that a controller's new Pod has inherited into its annotation, to outlast this process."""
        for key, since in list(self.tracker.places.items()):
            with self._view.lock:
                waiting = pod.waiting if (pod := self._view.engine.fleet.pods.get(*key)) else None
            if waiting is None or waiting.since <= since:
                self.tracker.places.pop(key, None)
            elif waiting.is_queued or waiting.tried:
                with suppress(NotFound):
                    annotations = {QUEUED_AT_ANNOTATION: format_time(since)}
                    self._api.patch(POD.path(*key), {"metadata": {"annotations": annotations}})


def _is_unchanged(current: PodInfo | None, seen: PodInfo) -> bool:
    if current is None or current.waiting is None or seen.waiting is None or current.terminating:
        return False
    state = replace(current.waiting, tried=seen.waiting.tried).state
    return current.signature == seen.signature and state == seen.waiting.state
