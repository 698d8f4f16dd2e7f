"""Decides what `deskfit reseat` does for each waiting desktop, in their order. It changes nothing itself."""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

import numpy as np

from deskfit.admission.assumed_pods import AssumedKey, AssumedPod, AssumedPods, QueuedPod
from deskfit.admission.candidates import GpuCandidate, NewPod, Seat, spare_nodes
from deskfit.admission.queue import as_queued_pod
from deskfit.admission.select_gpu import choose, new_pod_of
from deskfit.admission.when_full import before_injection, may_be_made_anew, wherever_it_could_go
from deskfit.autoscaler.node_templates import may_grow_unseen
from deskfit.context import Context
from deskfit.fleet.bits import Bits, from_mask, union
from deskfit.fleet.fleet import Fleet
from deskfit.model.fields import InvalidObject, Json
from deskfit.model.findings import Severity
from deskfit.model.names import PROFILE_LABEL
from deskfit.model.pod_info import PodInfo
from deskfit.model.pods import DEFAULT_SCHEDULER, parse_pod
from deskfit.model.selectors import NodeTerm
from deskfit.model.waiting import Waiting, without_gate
from deskfit.profiles.choices import Choice
from deskfit.profiles.record import read_record
from deskfit.profiles.schema import DesktopProfile
from deskfit.scheduler.devices.extended import serving_class
from deskfit.scheduler.pending import pending_pods, turn_of
from deskfit.scheduler.scenario import Scenario


class Action(Enum):
    LIFT_GATE = auto()
    MAKE_ANEW = auto()
    TELL = auto()  # a seat of another choice is free, and the Pod may not be made anew


class Move(NamedTuple):
    action: Action
    pod: PodInfo
    candidate: GpuCandidate | None = None  # the seat; None if the move is not for one

    @property
    def hold(self) -> list[AssumedPod]:
        """What keeps the seat from later desktops until the view shows the result."""
        if self.candidate is None:
            return []
        return [AssumedPod(AssumedKey(self.pod.namespace, self.pod.name), 0, as_queued_pod(self.candidate.filtered))]


class Reseating:
    """One pass over the waiting desktops. `under_way` are earlier moves whose result the view does not show yet."""

    def __init__(
        self,
        context: Context,
        assumed: AssumedPods,
        *,
        may_make_anew: Callable[[PodInfo], bool],
        was_told: Callable[[PodInfo], bool] = lambda _: False,
        holds: Sequence[AssumedPod] = (),
        under_way: Collection[int] = (),
    ) -> None:
        self._context, self._assumed = context, assumed
        self._may_make_anew, self._was_told = may_make_anew, was_told
        self._holds, self._gone = list(holds), set(under_way)
        self._spare_nodes = cache(self._spare_after_holds)
        self._may_grow_unseen = may_grow_unseen(context)
        nodes = context.fleet.nodes
        self._pools_below_size = {
            key
            for key, pool in context.fleet.pools.items()
            if pool.max_nodes is None or (nodes.matching(pool.members) & nodes.present).bit_count() < pool.max_nodes
        }

    def moves(self, desktops: Sequence[PodInfo]) -> Iterator[Move]:
        """Yields the moves for these desktops. Each seat goes to the first of them that can use it."""
        stuck: set[Hashable] = set()
        for pod in desktops:
            slot = self._context.fleet.pods.slot_of[pod.namespace][pod.name]
            alike = pod.signature, self._may_make_anew(pod), self._was_told(pod), pod.waiting and pod.waiting.state
            if slot in self._gone or alike in stuck:
                continue
            move = None
            with suppress(InvalidObject):
                move = self._move(pod, slot)
            if move is None:
                stuck.add(alike)
            else:
                yield move

    def _move(self, pod: PodInfo, slot: int) -> Move | None:
        context, waiting = self._context.with_new_budget(), pod.waiting
        profile, record = context.profiles.get(pod.labels.get(PROFILE_LABEL, "")), read_record(pod.applied)
        if waiting is None or waiting.nominated:
            return None
        manifest = waiting.manifest
        if not (profile and record and manifest and record.tier < len(profile.spec.tiers)) or (
            waiting.is_queued and profile.spec.when_full != "queue"
        ):
            return Move(Action.LIFT_GATE, pod) if waiting.is_queued else None
        has, is_settled = Choice(record.tier, record.resource), self._was_told(pod) and not self._may_make_anew(pod)
        if is_settled and not waiting.is_queued:
            return None
        if not waiting.is_queued and self._may_make_anew(pod) and self._feeds_a_wrong_pool(manifest, profile, has):
            return Move(Action.MAKE_ANEW, pod)
        if not self._is_worth_a_look(
            pod, waiting, profile, (has,) if is_settled else context.injector.choices(profile)
        ):
            return None

        def new_pod(manifest: Json) -> NewPod:
            without, assumed = {*self._gone, slot}, self._assumed
            return new_pod_of(
                context,
                manifest,
                profile,
                pod.namespace,
                assumed=assumed,
                holds=self._holds,
                without=without,
                whole=True,
            )

        own = GpuCandidate(new_pod(without_gate(manifest)), has, stored=waiting)
        if waiting.is_queued and own.is_free:
            return self._reserve(Move(Action.LIFT_GATE, pod, own), slot)
        if not waiting.is_queued and _is_up_to_the_scheduler(own):
            return None
        best = choose(new_pod(before_injection(context, manifest)), always=True)
        is_refused = any(finding.severity is Severity.ERROR for finding in best.injection.findings)
        better = best.candidate if best.candidate and not is_refused and not best.others else None
        if better and (better.is_free or (better.grows and not own.grows)) and self._may_make_anew(pod):
            return self._reserve(Move(Action.MAKE_ANEW, pod, better), slot)
        if waiting.is_queued and not own.is_surely_full:
            return self._reserve(Move(Action.LIFT_GATE, pod, own), slot)
        if better and self._may_make_anew(pod):  # a seat is coming free, and no later desktop may count on it
            self._reserve(Move(Action.MAKE_ANEW, pod, better), slot)
        return Move(Action.TELL, pod, better) if better and better.is_free else None

    def _feeds_a_wrong_pool(self, manifest: Json, profile: DesktopProfile, choice: Choice) -> bool:
        """Tells whether a Pod's rules let in a pool that new Pods exclude, so that machines are launched in vain."""
        wrong = self._context.injector.wrong_pools(profile, choice)
        terms = (parse_pod(manifest, "").node_terms or (NodeTerm(()),)) if wrong else ()
        return any(
            all(rule.key != one.key or rule.accepts(one.name) for rule in term.labels)
            for one in wrong
            for term in terms
        )

    def _reserve(self, move: Move, slot: int) -> Move:
        self._holds += move.hold
        self._gone.add(slot)
        self._spare_nodes.cache_clear()
        return move

    def _is_worth_a_look(
        self, pod: PodInfo, waiting: Waiting, profile: DesktopProfile, choices: Sequence[Choice]
    ) -> bool:
        """Rules out most waiting desktops at little cost: wherever they could go, every GPU is taken."""
        nodes = union(self._spare_nodes(profile, choice, pod.priority) for choice in choices)
        if self._may_grow_unseen or not (nodes or self._pools_below_size):
            return self._may_grow_unseen
        if len(choices) > 1 and not may_be_made_anew(pod, bare_pods=True):
            return True  # it may have to be told of a seat that it cannot go to
        anywhere = wherever_it_could_go(self._context.with_new_budget(), self._assumed, pod, waiting)
        return anywhere is None or bool(anywhere.reach & nodes or anywhere.pools & self._pools_below_size)

    def _spare_after_holds(self, profile: DesktopProfile, choice: Choice, priority: int) -> Bits:
        """Returns the nodes on which a GPU may be free, once terminating pods have gone and held seats are taken."""
        pods = self._context.fleet.pods
        leaving = set(np.flatnonzero(pods.terminating & (pods.node_of >= 0)).tolist())
        scenario, resource = replace(Scenario.of(self._context, leaving), evict_below=priority), choice.resource
        nodes, spare = scenario.fleet.nodes, spare_nodes(self._context, scenario, profile, choice)
        if (
            resource not in nodes.offering
            or serving_class(scenario.fleet, resource)
            or profile.spec.fallback.when_can_preempt == "preempt"
        ):
            return spare
        left = (nodes.allocatable[resource] - scenario.used(resource)) * nodes.mask(spare)
        for holder in (hold.holder for hold in self._holds if isinstance(hold.holder, QueuedPod)):
            left[np.flatnonzero(nodes.mask(holder.reach) & (left > 0))[:1]] -= holder.pod.requests.get(resource, 0)
        return from_mask(left > 0)


def _is_up_to_the_scheduler(own: GpuCandidate) -> bool:
    """Tells whether a Pending pod needs no help: a node would take it, or it lacks what no other GPU brings."""
    filtered = own.filtered
    if filtered.unknown() or filtered.volumes.blocked or filtered.pod.scheduler != DEFAULT_SCHEDULER:
        return True
    return own.within_quota is not Seat.NONE and bool(filtered.problems()[0].open_rows().any())


def waiting_desktops(fleet: Fleet) -> list[PodInfo]:
    """Lists the desktops that have no node: the highest priority first, and then the oldest."""
    return sorted((pod for pod in pending_pods(fleet) if PROFILE_LABEL in pod.labels), key=turn_of)
