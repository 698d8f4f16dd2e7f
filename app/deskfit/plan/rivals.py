"""How much of one demand's room the other pods can take, in the worst order.

Each rival pod is given a price in the demand's seats, node by node, so that the prices of any pods on a node add up to
no less than the seats that they cost. The most that all rivals can cost is then a maximum flow. Where every pod takes
one card, each price is 1 and the flow is exact.
"""

from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from deskfit.fleet.bits import Bits, Column, Mask, from_mask
from deskfit.fleet.nodes import LARGEST_AMOUNT
from deskfit.plan.flow import SINK, SOURCE, Network
from deskfit.solver.joint_problem import JointProblem, PodClass, node_classes
from deskfit.solver.problem import UNLIMITED


class Rival(NamedTuple):
    """Pods with the same footprints, whatever their other rules."""

    footprints: tuple[PodClass, ...]
    counts: tuple[int, ...]  # for each footprint, the most pods that take it or a later one


class _Dimension(NamedTuple):
    """Something of which each seat needs an amount."""

    free: Column
    need: int
    uses: Mapping[PodClass, Column | int]  # by one pod of each rival


class Exposure:
    """The seats of a pod with these footprints, and what the rivals can do to them."""

    def __init__(self, problem: JointProblem, footprints: tuple[PodClass, ...], rivals: list[Rival]) -> None:
        self._problem = problem
        self.rivals = rivals
        self._counts: dict[PodClass, int] = {}
        for rival in rivals:
            for footprint, count in zip(*rival, strict=True):
                self._counts[footprint] = self._counts.get(footprint, 0) + count
        self._most = {one: np.minimum(problem.room(one), count) for one, count in self._counts.items() if count}
        self.room: Column = np.zeros(problem.nodes.size, np.int64)
        self.at_risk: Column = self.room.copy()  # the most that each node can lose
        self.prices = {footprint: self.room.copy() for footprint in self._most}
        for alike in _by_shares(footprints):
            self._add(list(self._dimensions(alike)), self.room == 0)

    def _add(self, dimensions: list[_Dimension], among: Mask) -> None:
        room = np.min([one.free // one.need for one in dimensions], axis=0).clip(max=UNLIMITED) * among
        self.room += room
        if not self._most:
            return
        left = room
        for free, need, uses in dimensions:
            # What the seats leave over is shared out among the most rivals that the node can get.
            allowance = (free - room * need) // self._crowd
            used = np.zeros(len(room))
            for footprint, use in uses.items():
                most, price = self._most[footprint], self.prices[footprint]
                np.maximum(price, np.minimum(-((allowance - use) // need), room) * (most > 0), out=price)
                used += most * np.asarray(use, float)
            left = np.minimum(left, (free - np.minimum(used, free).astype(np.int64)) // need)
        self.at_risk += room - left

    def _dimensions(self, footprints: list[PodClass]) -> Iterator[_Dimension]:
        free, mask = self._problem.free, self._problem.nodes.mask
        needs: dict[str, int] = {}
        nodes: dict[str, Bits] = {}
        for footprint in footprints:
            nodes[footprint.device] = nodes.get(footprint.device, 0) | footprint.nodes
            for name, amount in footprint.requests.items():
                needs[name] = max(needs.get(name, 0), amount)
        devices = {name: mask(bits) for name, bits in nodes.items() if name}
        for name, need in needs.items():
            if name not in devices:
                yield _Dimension(free[name], need, {one: one.requests[name] for one in self._using(name)})
        # A seat needs any one of the devices, so they are counted in seats.
        seats = LARGEST_AMOUNT * mask(nodes.get("", 0))
        uses: dict[PodClass, Column | int] = {}
        for name, usable in devices.items():
            seats = seats + free[name] // needs[name] * usable
            for one in self._using(name):
                uses[one] = uses.get(one, 0) + -(-one.requests[name] // needs[name]) * usable
        yield _Dimension(seats, 1, uses)
        for name, share in footprints[0].shares.items():
            yield _Dimension(share.sure, 1, {one: one.shares[name].most for one in self._most if name in one.shares})

    def _using(self, resource: str) -> list[PodClass]:
        return [footprint for footprint in self._most if resource in footprint.requests]

    @cached_property
    def _crowds(self) -> dict[str, Column]:
        """For each device, the most rivals that can ask for it on each node."""
        crowds = {}
        for device in {footprint.device for footprint in self._most}:
            users = [footprint for footprint in self._most if footprint.device == device]
            common = set.intersection(*(set(one.smallest) for one in users))
            room = self._problem.fitting({name: min(one.smallest[name] for one in users) for name in common})
            crowds[device] = np.minimum(room, np.sum([self._most[one] for one in users], axis=0))
        return crowds

    @cached_property
    def _crowd(self) -> Column:
        crowd: Column = np.sum(list(self._crowds.values()), axis=0)
        return crowd.clip(1, max(1, sum(rival.counts[0] for rival in self.rivals)))

    def contested(self, footprint: PodClass) -> Bits:
        """The nodes on which such a rival can cost a seat."""
        return from_mask((self.prices[footprint] > 0) & (self.at_risk > 0)) if footprint in self.prices else 0

    def rough_loss(self) -> int:
        """An upper bound that takes no flow."""
        priced = sum(rival.counts[0] * self._highest_price(rival, slice(None)) for rival in self.rivals)
        return min(priced, int(self.at_risk.sum()))

    def _highest_price(self, rival: Rival, rows: Column | slice) -> int:
        return max((int(self.prices[one][rows].max()) for one in rival.footprints if one in self.prices), default=0)

    def loss(self, among: Mask | None = None) -> int:
        """The most seats that the rivals can cost, on these nodes."""
        rows = np.flatnonzero(self.at_risk if among is None else self.at_risk * among)
        if not len(rows):
            return 0
        footprints = [footprint for footprint, price in self.prices.items() if price[rows].any()]
        limits: dict[Hashable, Column] = {one: self.prices[one][rows] * self._most[one][rows] for one in footprints}
        for device in {footprint.device for footprint in footprints}:
            highest = np.max([self.prices[one][rows] for one in footprints if one.device == device], axis=0)
            limits[device] = highest * self._crowds[device][rows]
        at_risk = self.at_risk[rows]
        (losable, *columns), sizes = node_classes([at_risk, *(np.minimum(one, at_risk) for one in limits.values())])
        network = Network()
        for group, size in enumerate(sizes):
            network.connect(group, SINK, losable[group] * size)
            for what, column in zip(limits, columns, strict=True):
                if isinstance(what, PodClass):
                    network.connect(what, (group, what.device), column[group] * size)
                else:
                    network.connect((group, what), group, column[group] * size)
        for index, rival in enumerate(self.rivals):
            price = self._highest_price(rival, rows)
            earlier: Hashable = SOURCE
            for place, (footprint, count) in enumerate(zip(*rival, strict=True)):
                network.connect(earlier, ("rival", index, place), count * price)
                earlier = ("rival", index, place)
                network.connect(earlier, footprint, count * price)
        return network.maximize()


def _by_shares(footprints: tuple[PodClass, ...]) -> list[list[PodClass]]:
    """Seats on one node add up only between footprints to which the plugins give the same room."""
    groups: dict[Hashable, list[PodClass]] = {}
    for footprint in footprints:
        key = tuple((name, share.sure.tobytes()) for name, share in footprint.shares.items())
        groups.setdefault(key, []).append(footprint)
    return list(groups.values())


def coarsened(footprints: list[PodClass], bits: int) -> dict[PodClass, PodClass]:
    """Lets one footprint stand for all that differ only in requests of a like size: within a factor of 2**bits."""
    groups: dict[Hashable, list[PodClass]] = {}
    for one in footprints:
        sizes = frozenset((name, amount.bit_length() // bits) for name, amount in one.requests.items())
        key = (
            one
            if one.shares or one.smallest != one.requests
            else (one.nodes, one.reach, one.device, one.requests.get(one.device), sizes)
        )
        groups.setdefault(key, []).append(one)
    found: dict[PodClass, PodClass] = {}
    for first, *rest in groups.values():
        largest, smallest = (
            {name: pick(one.requests[name] for one in (first, *rest)) for name in first.requests} for pick in (max, min)
        )
        whole = PodClass(first.nodes, first.reach, largest, smallest, first.device) if rest else first
        found |= dict.fromkeys((first, *rest), whole)
    return found
