"""Replicas that each get one of several GPU choices, by free room, posed as one counting problem.

The webhook gives a pod a choice that has a seat, if any has. So replicas fall short only when every choice is full.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from deskfit.fleet.bits import Bits, Column, union
from deskfit.model.pods import PodShape
from deskfit.scheduler.filtering import FilterResults
from deskfit.scheduler.plugins.node_resources_fit import NodeResourcesFit, replicas_per_node
from deskfit.solver.problem import UNLIMITED, Problem, Spread


class Option(NamedTuple):
    """One choice, with the replicas that quotas on its own resource admit."""

    resource: str  # empty for no GPU, and for one that comes through a claim
    filtered: FilterResults
    admitted: int


def shared_requests(pods: Sequence[PodShape]) -> dict[str, int]:
    """What a replica takes whichever choice it gets."""
    first, *others = (pod.requests for pod in pods)
    return {name: amount for name, amount in first.items() if all(other.get(name) == amount for other in others)}


def loosest(pods: Sequence[PodShape]) -> PodShape:
    """A pod that fits wherever one of these does."""
    terms = None if any(pod.node_terms is None for pod in pods) else tuple(t for p in pods for t in p.node_terms or ())
    tolerations = tuple(dict.fromkeys(toleration for pod in pods for toleration in pod.tolerations))
    spec = {key: value for key, value in pods[0].spec.items() if all(pod.spec.get(key) == value for pod in pods)}
    return replace(
        pods[0], requests=shared_requests(pods), node_terms=terms, tolerations=tolerations, spreads=(), spec=spec
    )


class ChoiceResults:
    """Stands in for one FilterResults where replicas are counted."""

    def __init__(self, options: list[Option], wanted: int) -> None:
        self.scenario = options[0].filtered.scenario
        # Findings speak of the choice that has the most nodes.
        self.primary = max(options, key=lambda option: _reach(option).bit_count()).filtered
        self.options = [option for option in options if option.admitted and option.filtered.feasible]
        self.all_results = [option.filtered for option in options]
        self._wanted = wanted
        self._rooms = [option.filtered.problems()[0].room for option in self.options]
        shared = shared_requests([option.filtered.pod for option in options])
        self._shared_room = replicas_per_node(self.primary.free, shared)
        self._spreads = self._joint_spreads()

    @property
    def limit(self) -> int:
        """Choices of one resource share its quota."""
        most: dict[object, int] = {}
        for number, (resource, filtered, admitted) in enumerate(self.options):
            key = resource if resource and admitted < UNLIMITED else number
            own = admitted if key == resource else min(filtered.limit, int(self._rooms[number].sum()))
            most[key] = max(most.get(key, 0), own)
        return min(UNLIMITED, sum(most.values()))

    def problems(self, among: Bits = -1) -> list[Problem]:
        """For an upper bound."""
        mask, primary = self.scenario.fleet.nodes.mask, self.primary
        room = self._added(self._rooms, by_name=np.maximum, unnamed=np.add)
        return [
            Problem(
                room * mask(among & nodes & self.scenario.nodes), primary.anti_affinity, self._spreads or (), together
            )
            for nodes, together in primary.alternatives
        ]

    def surely(self, problem: Problem) -> Problem:
        """For a lower bound. It is the same problem if nothing depends on which replica gets which choice."""
        rooms = [self._sure_room(number) for number in range(len(self.options))]
        spreads, self_affinity = problem.spreads, problem.self_affinity
        if self._spreads is None:
            # A replica that waits has no seat under any choice, so the bound of any one of them holds.
            best = max(range(len(rooms)), key=lambda number: int(rooms[number].sum()))
            room, spreads = rooms[best], self.options[best].filtered.spreads
        else:
            room = np.minimum(self._added(rooms, by_name=_least_positive, unnamed=np.maximum), self._other_limits())
        for option in self.options:
            self_affinity = max(self_affinity, option.filtered.problems()[0].self_affinity, key=len)
        if spreads is problem.spreads and self_affinity is problem.self_affinity and (room >= problem.room).all():
            return problem
        return Problem(np.minimum(room, problem.room), problem.anti_affinity, spreads, self_affinity)

    def _added(
        self,
        rooms: list[Column],
        *,
        by_name: Callable[[Column, Column], Column],
        unnamed: Callable[[Column, Column], Column],
    ) -> Column:
        """Different resources add up on a node, until what every replica takes runs out."""
        groups: dict[str, Column] = {}
        for (resource, _, _), room in zip(self.options, rooms, strict=True):
            groups[resource] = (
                (by_name if resource else unnamed)(groups[resource], room) if resource in groups else room
            )
        return np.minimum(sum(groups.values(), np.zeros_like(self._shared_room)), self._shared_room)

    def _sure_room(self, number: int) -> Column:
        _, filtered, admitted = self.options[number]
        room = filtered.surely(Problem(self._rooms[number])).room
        admitted = min(admitted, filtered.limit)
        if admitted >= min(self._wanted, int(room.sum())):
            return room
        # Its quota runs out first. Which of its seats are left over matters only if they bear on other replicas.
        others = [other for index, other in enumerate(self._rooms) if index != number]
        entangled = filtered.anti_affinity or filtered.spreads or any((other[room > 0] > 0).any() for other in others)
        shares = sum(option.resource == self.options[number].resource for option in self.options) > 1
        first_seats: Column = np.diff(np.minimum(room.cumsum(), 0 if entangled or shares else admitted), prepend=0)
        return first_seats

    def _other_limits(self) -> Column | int:
        """A capacity that every choice has, such as a node's volume attachments, is used up by them together."""
        limit: Column | int = UNLIMITED
        for plugin in self.primary.results.keys() - {NodeResourcesFit}:
            columns = [option.filtered.results[plugin].capacity for option in self.options]
            if columns and len(found := [column for column in columns if column is not None]) == len(columns):
                limit = np.minimum(limit, reduce(np.maximum, found))
        return limit

    def _joint_spreads(self) -> tuple[Spread, ...] | None:
        """A spread counts only the nodes of a pod's own choice. None if those of two choices partly overlap."""
        distinct: list[tuple[Bits, tuple[Spread, ...]]] = []
        for _, filtered, _ in self.options:
            if not any(_same(filtered.spreads, spreads) for _, spreads in distinct):
                if filtered.attracted & union(nodes for nodes, _ in distinct):
                    return None
                distinct.append((filtered.attracted, filtered.spreads))
        mask = self.scenario.fleet.nodes.mask
        if len(distinct) > 1 and any((s.codes[~mask(nodes)] >= 0).any() for nodes, each in distinct for s in each):
            return None
        return tuple(spread for _, spreads in distinct for spread in spreads)


def _reach(option: Option) -> Bits:
    nodes = option.filtered.scenario.fleet.nodes
    return option.filtered.attracted & (nodes.offering.get(option.resource, 0) if option.resource else -1)


def _least_positive(one: Column, other: Column) -> Column:
    return np.where((one > 0) & (other > 0), np.minimum(one, other), one + other)


def _same(these: tuple[Spread, ...], those: tuple[Spread, ...]) -> bool:
    return len(these) == len(those) and all(np.array_equal(a.codes, b.codes) for a, b in zip(these, those, strict=True))
