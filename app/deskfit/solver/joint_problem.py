"""Placing different pods together, reduced to numbers. `problem` does the same for one workload."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from deskfit.fleet.bits import Bits, Column, from_mask, union
from deskfit.fleet.nodes import NodeIndex
from deskfit.solver.choices import Charges, ChoiceRoom, Choices, fitting
from deskfit.solver.problem import HOST_PORT, UNLIMITED, AntiAffinity, Problem, SelfAffinity, Spread

PER_NODE = ""  # in place of a topology key: each node is a domain
MOST_CLASSES = 48  # past this, pod classes of a similar size are merged


class Share(NamedTuple):
    """A pod's use of something that a filter plugin counts, such as devices or attached volumes."""

    seats: Column  # such pods that each node can take
    sure: Column  # those that it surely takes, whatever the plugin chooses
    least: int  # units that one pod takes
    most: int  # units that one pod takes at most; each costs any other pod one seat at most


@dataclass(frozen=True, eq=False)
class PodClass:
    """Where a pod can go, and what it takes there. Pods that are equal in both share one object."""

    nodes: Bits  # they pass every filter that is not about resources
    reach: Bits  # the same, if other pods of the plan help: as affinity targets, or by evening out a spread
    requests: Mapping[str, int]  # with the pod slot
    smallest: Mapping[str, int]  # less for a virtual machine, and where one class stands for several
    device: str = ""  # the resource that differs between a profile's choices
    shares: Mapping[str, Share] = field(default_factory=dict)  # by plugin

    def least_use(self, name: str) -> int:
        """Returns the least that one pod takes of a resource, or of a plugin's supply."""
        return self.shares[name].least if name in self.shares else self.smallest.get(name, 0)

    def most_use(self, name: str) -> int:
        return self.shares[name].most if name in self.shares else self.requests.get(name, 0)


class Link(NamedTuple):
    """A rule of one pod that selects other pods of the plan."""

    key: str
    rule: Hashable


@dataclass(frozen=True, eq=False)
class Option:
    """One GPU choice of a pod group: the pod's class, quota charges and rules under that choice."""

    pod_class: PodClass
    charges: Charges = field(default_factory=dict)
    spreads: tuple[tuple[Link, Spread], ...] = ()
    together: tuple[SelfAffinity, ...] = ()
    sure: bool = True  # a pod waits only if this option has no seat
    left: Column | int = UNLIMITED  # the seats that pods of the options before it leave of the plugins' supplies
    preference: Callable[[], Column] | None = None  # the scheduler's score for each node, apart from resources

    @cached_property
    def rules(self) -> Hashable:
        """A comparable key of everything besides the class that affects the bounds."""
        spreads = tuple(
            (link, rule.skew, rule.too_few, rule.codes.tobytes(), rule.counts.tobytes(), rule.lift.tobytes())
            for link, rule in self.spreads
        )
        return frozenset(self.charges.items()), spreads, tuple(rule.key for rule in self.together), self.sure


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
        """Whether affinity, anti-affinity, host ports or spreads involve these pods."""
        own = self.apart or self.repels or self.follows or self.selected_by
        return bool(own) or any(option.spreads or option.together for option in self.options)


@dataclass(eq=False)
class JointProblem:
    nodes: NodeIndex
    free: Mapping[str, Column]  # by resource; never negative
    supplies: Mapping[str, Column]  # by plugin: the units that `Share`s take from
    quotas: Charges  # what is left of each entry that these pods could use up
    groups: list[PodGroup]
    _rooms: dict[PodClass, Column] = field(default_factory=dict)

    def room(self, pod_class: PodClass) -> Column:
        """Returns the most such pods on each node. Do not write to it."""
        if pod_class not in self._rooms:
            room = fitting(self.free, pod_class.smallest) * self.nodes.mask(pod_class.reach)
            for share in pod_class.shares.values():
                room = np.minimum(room, share.seats)
            self._rooms[pod_class] = room
        return self._rooms[pod_class]

    def sure_room(self, pod_class: PodClass) -> Column:
        """Returns the pods that each node takes at least, as long as no other pod comes."""
        room: Column = np.min([free // need for free, need in self.needs(pod_class).values()], axis=0)
        return np.where(self.nodes.mask(pod_class.nodes), room.clip(max=UNLIMITED), 0)

    def needs(self, pod_class: PodClass) -> dict[str, tuple[Column, int]]:
        """Returns what is free of each thing that such a pod needs, with the most that it needs of it."""
        resources = {name: (self.free[name], amount) for name, amount in pod_class.requests.items()}
        return resources | {name: (share.sure, 1) for name, share in pod_class.shares.items()}

    def usable(self, group: PodGroup) -> Bits:
        return union(from_mask(self.room(option.pod_class) > 0) for option in group.options)

    def seats(self, group: PodGroup) -> int:
        """Counts a group's seats by room alone."""
        rooms = [self.choice(option.pod_class, Problem(self.room(option.pod_class))) for option in group.options]
        return int(Choices(rooms, self.free, {}).widest.room.sum()) if rooms else 0

    def choice(self, pod_class: PodClass, problem: Problem) -> ChoiceRoom:
        """Wraps an option's problem as a ChoiceRoom for an upper bound, with the smallest requests and no quota."""
        return ChoiceRoom(problem, problem.room, pod_class.smallest, pod_class.device, {})

    def is_per_node(self, key: str) -> bool:
        return key in (PER_NODE, HOST_PORT) or self.nodes.is_per_node(key)

    def codes(self, key: str) -> Column:
        return np.arange(self.nodes.size) if key in (PER_NODE, HOST_PORT) else self.nodes.domains(key).codes

    def domains(self, key: str) -> Column:
        """Returns each node's domain for a programme. For a per-node key, it tells only whether the node has it."""
        return self.codes(key).clip(max=0) if self.is_per_node(key) else self.codes(key)

    def selected(self, link: Link) -> list[PodGroup]:
        return self._selected.get(link, [])

    def repelling(self, group: PodGroup) -> Iterator[tuple[str, PodGroup]]:
        """Yields the other groups that cannot share a domain with this one, each with the topology key."""
        found = [(link.key, other) for link in group.repels for other in self.selected(link)]
        found += [(link.key, other) for link in group.selected_by for other in self._holders.get(link, ())]
        return (pair for pair in dict.fromkeys(found) if pair[1] is not group)

    def classes(self, group: PodGroup) -> tuple[PodClass, ...]:
        """Returns the classes that stand for a group's options in a programme."""
        return tuple(self._stand_ins[option.pod_class] for option in group.options)

    def in_order(self, groups: Iterable[PodGroup]) -> list[PodGroup]:
        """Sorts groups as the problem lists them, so that the solver is given the same programme in every run."""
        return sorted(groups, key=self._places.__getitem__)

    @cached_property
    def _places(self) -> dict[PodGroup, int]:
        return {group: place for place, group in enumerate(self.groups)}

    @cached_property
    def _stand_ins(self) -> dict[PodClass, PodClass]:
        found = {option.pod_class: option.pod_class for group in self.groups for option in group.options}
        for bits in (1, 3, 64):
            if len(set(found.values())) > MOST_CLASSES:
                found = _coarsened(found, bits)
        return found

    @cached_property
    def _selected(self) -> dict[Link, list[PodGroup]]:
        return _index((link, group) for group in self.groups for link in group.selected_by)

    @cached_property
    def _holders(self) -> dict[Link, list[PodGroup]]:
        return _index((link, group) for group in self.groups for link in group.repels)


def _index(pairs: Iterable[tuple[Link, PodGroup]]) -> dict[Link, list[PodGroup]]:
    found: dict[Link, list[PodGroup]] = {}
    for link, group in pairs:
        found.setdefault(link, []).append(group)
    return found


def _coarsened(classes: Iterable[PodClass], bits: int) -> dict[PodClass, PodClass]:
    """Lets one class stand for all that differ only in requests of a like size: within a factor of 2**bits."""
    alike: dict[Hashable, list[PodClass]] = {}
    for one in classes:
        sizes = frozenset((name, amount.bit_length() // bits) for name, amount in one.requests.items())
        key = (one.nodes, one.reach, one.device, one.requests.get(one.device), sizes)
        alike.setdefault(one if one.shares or one.smallest != one.requests else key, []).append(one)
    found: dict[PodClass, PodClass] = {}
    for first, *rest in alike.values():
        largest, smallest = (
            {name: pick(one.requests[name] for one in (first, *rest)) for name in first.requests} for pick in (max, min)
        )
        whole = PodClass(first.nodes, first.reach, largest, smallest, first.device) if rest else first
        found |= dict.fromkeys((first, *rest), whole)
    return found
