"""What is left of a profile's seats when a node or a zone is gone, and who is stranded by that."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from deskfit.checks.seats import ProfileSeats, Seats, left_if_emptied, left_now
from deskfit.context import Context
from deskfit.fleet.bits import Bits, Column
from deskfit.fleet.fleet import Fleet
from deskfit.model.fields import Json
from deskfit.model.names import PROFILE_LABEL, ZONE
from deskfit.model.pod_info import PodInfo
from deskfit.plan.disruption import Disruption, Replacements
from deskfit.plan.pod_sets import PodSet
from deskfit.plan.recreation import Lookup
from deskfit.scheduler.plugins.inter_pod_affinity import selected_pods
from deskfit.scheduler.volumes import VolumeConstraints
from deskfit.solver.problem import joint_codes, totals

# Each node or zone that is tried costs a run of the filters over the fleet.
_MOST_TRIED = 32
# Each node that is tried for its desktops' volumes costs a plan.
_MOST_WITH_VOLUMES = 6


class Stranded(NamedTuple):
    """A desktop that no other node can take."""

    namespace: str
    name: str
    node: str
    reason: str


class LostNodes:
    def __init__(self, replacements: Replacements, lost: Bits) -> None:
        self._state = Disruption(
            replacements, replacements.context.fleet, lost=lost, desktops_only=True, with_pending=False
        )

    def _pod_sets(self, profile: str) -> list[PodSet]:
        pods = (pod for pod in self._state.displaced if pod.labels[PROFILE_LABEL] == profile)
        return list(dict.fromkeys(self._state.pod_set_of[pod.key] for pod in pods))

    def shortfall(self, profile: str) -> int:
        """Returns a lower bound on the profile's desktops that get no node, even if they come first."""
        return self._state.solution.shortfall(self._pod_sets(profile)).pods

    @cached_property
    def joint_shortfall(self) -> int:
        """The shortfall of the desktops of all profiles together."""
        return self._state.solution.shortfall(self._state.needed).pods

    def stranded(self, profile: str) -> tuple[Stranded, ...]:
        state = self._state
        hopeless = {
            one: state.reasons.with_claims(state.reasons.no_seat(one), one)
            for one in self._pod_sets(profile)
            if not state.solution.at_most([one])
        }
        return tuple(
            Stranded(pod.namespace, pod.name, pod.node, hopeless[pod_set])
            for pod in state.displaced
            if (pod_set := state.pod_set_of[pod.key]) in hopeless
        )


class Strandings:
    """A cache of what each loss of nodes strands, as the profiles all ask about the same zones."""

    def __init__(self, context: Context, lookup: Lookup) -> None:
        self._replacements = Replacements(context, lookup)
        self._losses: dict[Bits, LostNodes] = {}

    def after_losing(self, nodes: Bits) -> LostNodes:
        if nodes not in self._losses:
            self._losses[nodes] = LostNodes(self._replacements, nodes)
        return self._losses[nodes]


class Loss(NamedTuple):
    name: str
    total: int
    free: int
    displaced: int  # the profile's desktops that run there; they would want some of the free seats
    stranded: int  # at least so many of those get no node, in any order


class ZoneLoss(NamedTuple):
    name: str
    displaced: int
    stranded: int
    desktops: tuple[Stranded, ...]  # those that are sure to be among the stranded
    stranded_in_all: int  # of every profile, as they compete for the same seats

    def to_json(self) -> Json:
        return {
            "name": self.name,
            "displaced": self.displaced,
            "stranded": self.stranded,
            "desktops": [desktop._asdict() for desktop in self.desktops],
            "strandedInAll": self.stranded_in_all,
        }


class Losses:
    """Finds a profile's worst node and zone to lose: by most desktops stranded, then by fewest seats to spare."""

    def __init__(self, seats: ProfileSeats, now: Seats, emptied: Seats, strandings: Strandings) -> None:
        self._seating, self._strandings = seats, strandings
        self._nodes, pods = seats.scenario.fleet.nodes, seats.scenario.fleet.pods
        running = seats.scenario.split(seats.desktops)[0]
        self._desktops = running = running[~pods.terminating[running]]
        at_home = np.isin(running, list(pods.in_namespace(seats.pod.namespace)))
        self._running = np.bincount(pods.node_of[running], minlength=self._nodes.size)
        self._charged = np.bincount(pods.node_of[running[at_home]], minlength=self._nodes.size)
        self._at_stake, self._size = now.room + self._running, emptied.room
        self._rules = [rule.codes for rule in now.anti_affinity] + [rule.codes for rule in now.spreads]
        # Without rules between pods, seats simply add up, and the largest loss leaves the fewest.
        self._entangled = bool(self._rules or seats.pod.affinity)

    def worst_node(self) -> Loss | None:
        rows = _largest_first(self._at_stake, self._size)
        if self._entangled:
            # The largest node of each HA domain, after those on which a near rule depends.
            first = np.unique(joint_codes(self._rules, self._nodes.size)[rows], return_index=True)[1]
            rows = np.concatenate([self._near_targets()[: _MOST_TRIED // 2], rows[np.sort(first)]])
        tried = [*rows[: _MOST_TRIED if self._entangled else 1].tolist(), *self._tied_by_volumes()]
        nodes = filter(None, (self._nodes.records[row] for row in tried))
        return self._worst({node.name: self._nodes.named(node.name) for node in nodes})

    def worst_zone(self) -> Loss | None:
        return self._worst(self._zones())

    def by_zone(self) -> Iterator[ZoneLoss]:
        """Yields what losing a zone strands, for the zones in which the profile has desktops."""
        profile = self._seating.profile.name
        for name, lost in sorted(self._zones().items()):
            if displaced := int(self._running[self._nodes.mask(lost)].sum()):
                after = self._strandings.after_losing(lost)
                yield ZoneLoss(
                    name, displaced, after.shortfall(profile), after.stranded(profile), after.joint_shortfall
                )

    def _zones(self) -> dict[str, Bits]:
        zones = self._nodes.domains(ZONE)
        at_stake, size = (totals(zones.codes, column, len(zones.names)) for column in (self._at_stake, self._size))
        names = [zones.names[code] for code in _largest_first(at_stake, size)[:_MOST_TRIED].tolist()]
        return {name: self._nodes.labels[ZONE][name] & self._nodes.present for name in names}

    def _near_targets(self) -> Column:
        scenario = self._seating.scenario
        targets = [scenario.split(selected_pods(scenario.fleet, term))[0] for term in self._seating.pod.affinity]
        return np.unique(scenario.fleet.pods.node_of[np.concatenate([np.zeros(0, np.int64), *targets])])

    def _tied_by_volumes(self) -> list[int]:
        """The nodes on which most desktops outnumber the free seats that their volumes can reach elsewhere."""
        fleet, free = self._seating.scenario.fleet, self._at_stake - self._running
        tied: dict[tuple[int, Bits], int] = {}
        for pod in fleet.pods.each(self._desktops.tolist()):
            if pod.claims:
                key = self._nodes.slot_of[pod.node], _reached_by_volumes(fleet, pod)
                tied[key] = tied.get(key, 0) + 1
        within = {reach: int(free[self._nodes.mask(reach)].sum()) for reach in {reach for _, reach in tied}}
        lacking = np.zeros(self._nodes.size, np.int64)
        for (row, reach), desktops in tied.items():
            lacking[row] += max(0, desktops - (within[reach] - free[row] * (reach >> row & 1)))
        return [row for row in np.argsort(-lacking, kind="stable")[:_MOST_WITH_VOLUMES].tolist() if lacking[row]]

    def _worst(self, candidates: dict[str, Bits]) -> Loss | None:
        losses = [self._free_after(name, lost) for name, lost in candidates.items()]
        if not losses:
            return None
        worst = min(losses, key=lambda loss: (-loss.stranded, loss.free - loss.displaced))
        total = self._seating.emptied(lost=candidates[worst.name]).count(left_if_emptied)
        return worst._replace(total=max(total, worst.free))

    def _free_after(self, name: str, lost: Bits) -> Loss:
        """Works out a loss, except its `total`. The desktops on the lost nodes give their quota back."""
        there = self._nodes.mask(lost)
        returned, displaced = int(self._charged[there].sum()), int(self._running[there].sum())
        free = self._seating.now(lost=lost).count(lambda entry: max(0, left_now(entry)) + returned * entry.each)
        stranded = self._strandings.after_losing(lost).shortfall(self._seating.profile.name) if displaced else 0
        return Loss(name, 0, free, displaced, stranded)


def _reached_by_volumes(fleet: Fleet, pod: PodInfo) -> Bits:
    volumes, claims = VolumeConstraints(), fleet.claims.get(pod.namespace, {})
    for name in pod.claims:
        volumes.add(fleet, name, claims.get(name))
    return volumes.allowed(fleet.nodes)


def _largest_first(at_stake: Column, size: Column) -> Column:
    order = np.lexsort((-size, -at_stake))
    return order[(at_stake + size)[order] > 0]
