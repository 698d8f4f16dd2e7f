"""Placing different pods together, reduced to numbers. `placement.problem` does the same for one workload."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from deskfit.fleet.bits import Bits, Column, from_mask, union
from deskfit.fleet.nodes import NodeIndex
from deskfit.solver.problem import UNLIMITED, AntiAffinity, SelfAffinity, Spread, joint_codes

PER_NODE = ""  # in place of a topology key: each node is a domain


class Share(NamedTuple):
    """A pod's use of something that a filter plugin counts, such as devices or attached volumes."""

    seats: Column  # such pods that each node can take
    sure: Column  # the same, whatever the plugin chooses
    least: int  # units that one pod takes
    most: int  # one unit costs any other pod one seat at most


@dataclass(frozen=True, eq=False)
class PodClass:
    """Where a pod can go, and what it takes there. Pods with equal footprints share one object."""

    nodes: Bits  # they pass every filter that is not about resources
    reach: Bits  # the same, if other pods of the plan help: as affinity targets, or by evening out a spread
    requests: Mapping[str, int]  # with the pod slot
    smallest: Mapping[str, int]  # less for a virtual machine, and where one footprint stands for several
    device: str = ""  # the resource that differs between a profile's choices
    shares: Mapping[str, Share] = field(default_factory=dict)  # by plugin


class Link(NamedTuple):
    """A rule of one pod that selects other pods of the plan."""

    key: str
    rule: Hashable


@dataclass(frozen=True, eq=False)
class Option:
    """A pod as one of its profile's choices makes it."""

    footprint: PodClass
    charges: Mapping[Hashable, int] = field(default_factory=dict)  # by entry of a quota
    spreads: tuple[tuple[Link, Spread], ...] = ()
    together: tuple[SelfAffinity, ...] = ()
    sure: bool = True  # a pod waits only if this option has no seat
    preference: Callable[[], Column] | None = None  # the scheduler's score for each node, apart from resources


@dataclass(eq=False)
class PodGroup:
    """Pods that the scheduler cannot tell apart."""

    count: int
    options: tuple[Option, ...]  # in the order in which the webhook takes them
    apart: tuple[AntiAffinity, ...] = ()  # among these pods
    repels: frozenset[Link] = frozenset()  # anti-affinity and host ports
    follows: tuple[Link, ...] = ()  # required affinity, one for each topology key
    selected_by: frozenset[Link] = frozenset()
    homes: Bits = 0  # nodes on which these pods may stay, since a budget may stop their eviction

    @property
    def has_rules(self) -> bool:
        """Whether anything but room decides."""
        own = self.apart or self.repels or self.follows or self.selected_by
        return bool(own) or any(option.spreads or option.together for option in self.options)


@dataclass(eq=False)
class JointProblem:
    nodes: NodeIndex
    free: Mapping[str, Column]  # by resource; never negative
    supplies: Mapping[str, Column]  # by plugin: the units that `Share`s take from
    quotas: Mapping[Hashable, int]  # what is left of each entry that these pods could use up
    demands: list[PodGroup]
    _rooms: dict[PodClass, Column] = field(default_factory=dict)

    def room(self, footprint: PodClass) -> Column:
        """The most such pods on each node. Do not write to it."""
        if footprint not in self._rooms:
            room = self.fitting(footprint.smallest) * self.nodes.mask(footprint.reach)
            for share in footprint.shares.values():
                room = np.minimum(room, share.seats)
            self._rooms[footprint] = room
        return self._rooms[footprint]

    def usable(self, demand: PodGroup) -> Bits:
        return union(from_mask(self.room(option.footprint) > 0) for option in demand.options)

    def joint_room(self, footprints: Sequence[PodClass]) -> Column:
        """For pods with any of these. Choices of one device share its room, and all share the rest of the node."""
        by_device: dict[Hashable, Column] = {}
        for footprint in footprints:
            key = footprint.device or footprint
            by_device[key] = np.maximum(by_device.get(key, 0), self.room(footprint))
        needs = [footprint.smallest for footprint in footprints]
        common = {name: min(one[name] for one in needs) for name in needs[0] if all(name in one for one in needs)}
        room: Column = np.minimum(np.sum(list(by_device.values()), axis=0), self.fitting(common))
        return room

    def seats(self, demand: PodGroup) -> int:
        """By room alone."""
        return int(self.joint_room([option.footprint for option in demand.options]).sum()) if demand.options else 0

    def fitting(self, requests: Mapping[str, int]) -> Column:
        room = np.full(self.nodes.size, UNLIMITED)
        for name, amount in requests.items():
            np.minimum(room, self.free[name] // amount, out=room)
        return room

    def codes(self, key: str) -> Column:
        return np.arange(self.nodes.size) if key == PER_NODE else self.nodes.domains(key).codes

    def selected(self, link: Link) -> list[PodGroup]:
        return self._selected.get(link, [])

    def repelling(self, demand: PodGroup) -> Iterator[tuple[str, PodGroup]]:
        """The other demands that cannot share a domain with this one, each with the topology key."""
        found = [(link.key, other) for link in demand.repels for other in self.selected(link)]
        found += [(link.key, other) for link in demand.selected_by for other in self._holders.get(link, ())]
        return (pair for pair in dict.fromkeys(found) if pair[1] is not demand)

    @cached_property
    def _selected(self) -> dict[Link, list[PodGroup]]:
        return _index((link, demand) for demand in self.demands for link in demand.selected_by)

    @cached_property
    def _holders(self) -> dict[Link, list[PodGroup]]:
        return _index((link, demand) for demand in self.demands for link in demand.repels)


def _index(pairs: Iterable[tuple[Link, PodGroup]]) -> dict[Link, list[PodGroup]]:
    found: dict[Link, list[PodGroup]] = {}
    for link, demand in pairs:
        found.setdefault(link, []).append(demand)
    return found


def node_classes(columns: list[Column]) -> tuple[list[list[int]], list[int]]:
    """Rows that are equal in every column are one class: each column's value in each class, and the classes' sizes."""
    small = [one if one.max(initial=0) <= UNLIMITED else np.unique(one, return_inverse=True)[1] for one in columns]
    _, first, sizes = np.unique(joint_codes(small, len(columns[0])), return_index=True, return_counts=True)
    return [column[first].tolist() for column in columns], sizes.tolist()
