"""How many pods with given claims each node's devices serve."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from deskfit.fleet.bits import Column, Mask
from deskfit.model.device_claims import MOST_DEVICES, Alternative, ClaimSpec
from deskfit.scheduler.devices.allocator import Allocator, Claim, Demand, Option, Stock, TooMuchWork
from deskfit.scheduler.devices.cel import Unmodelled
from deskfit.scheduler.devices.expressions import Field
from deskfit.scheduler.devices.needs import MOST_OPTIONS, Needs
from deskfit.scheduler.devices.table import ABSENT
from deskfit.scheduler.devices.view import DeviceView
from deskfit.solver.problem import UNLIMITED

Claims = tuple[ClaimSpec, ...]  # of one pod


class Room(NamedTuple):
    """For each node. The two differ where the order of the devices matters, or the search ran out of steps."""

    at_least: Column
    at_most: Column


def device_room(view: DeviceView, needs: Needs, free: Mask, earlier: Mapping[int, Sequence[Claims]]) -> Room:
    """`earlier` holds, by node, the claims of pods that are taken to be there but hold no devices yet."""
    first = tuple(spec for spec in needs.to_allocate if spec.requests)
    later = tuple(spec for spec in needs.each if spec.requests)
    if not first:
        unlimited = np.full(view.at.fleet.nodes.size, UNLIMITED, np.int64)
        return Room(unlimited, unlimited)
    if first[0].alternatives[0].admin_access:  # it may use any device, and takes none
        free, earlier, later = np.ones(len(free), np.bool_), {}, ()
    at_most = _upper_bound(view, first, later, free)
    at_least = at_most.copy()
    if not _bound_is_exact(view, first, later):
        slots = np.flatnonzero(at_most)
    else:
        slots = np.array([slot for slot in earlier if at_most[slot]], np.int64)
    if len(slots):
        at_least[slots] = 0
        _search(view, first, later, free, earlier, slots, Room(at_least, at_most))
    if not later:
        return Room(at_least * UNLIMITED, at_most * UNLIMITED)
    return Room(at_least, at_most)


def selected_by(view: DeviceView, claims: Sequence[ClaimSpec]) -> Mask:
    """The devices that any request could get."""
    found = np.zeros(len(view.table), np.bool_)
    for spec in claims:
        for alternative in spec.alternatives:
            found |= view.select(alternative).matching
    return found


def _upper_bound(view: DeviceView, first: Claims, later: Claims, free: Mask) -> Column:
    """As if each request had the node to itself."""
    bound = np.full(view.at.fleet.nodes.size, UNLIMITED if later else 1, np.int64)
    for position, spec in enumerate(first):
        for request in spec.requests:
            usable = selected_by(view, [ClaimSpec((request,))]) & free
            served = view.per_node(usable) // min(min(one.amount or 1 for one in request), MOST_DEVICES + 1)
            shared = position < len(first) - len(later)
            bound = np.minimum(bound, np.where(served > 0, UNLIMITED, 0) if shared else served)
    return bound


def _bound_is_exact(view: DeviceView, first: Claims, later: Claims) -> bool:
    """So it is for the usual claim: a number of alike devices, or one device with preferences."""
    if len(first) > 1 or len(first[0].requests) > 1 or first[0].constraints:
        return False
    request = first[0].requests[0]
    amounts = {alternative.amount for alternative in request}
    if len(amounts) > 1 or None in amounts:
        return False
    # Several devices come from one alternative, so one of them has to select all that the others do.
    everything = selected_by(view, first)
    return amounts == {1} or any(np.array_equal(view.select(one).matching, everything) for one in request)


class _Numbering:
    """Gives each distinct selection a bit, and each constraint an index."""

    def __init__(self, view: DeviceView) -> None:
        self._view = view
        self._bits: dict[tuple[str, tuple[str, ...]], int] = {}
        self._claims: dict[ClaimSpec, Claim] = {}
        self.selected_by = np.zeros(len(view.table), np.int64)
        self.values: list[Column] = []

    def demand(self, claims: Claims) -> Demand:
        for spec in claims:
            if spec not in self._claims:
                self._claims[spec] = self._claim(spec)
        return tuple(self._claims[spec] for spec in claims)

    def _claim(self, spec: ClaimSpec) -> Claim:
        numbered = list(enumerate(spec.constraints, len(self.values)))
        self._view.spend(len(numbered) * (1 + len(self._view.table) // 100))
        self.values += [self._view.table.column(Field("attributes", one.attribute)) for one in spec.constraints]
        return tuple(
            tuple(
                Option(self._bit(one), one.amount, tuple(index for index, rule in numbered if rule.covers(one)))
                for one in request
            )
            for request in spec.requests
        )

    def _bit(self, alternative: Alternative) -> int:
        key = alternative.device_class, alternative.selectors
        if key not in self._bits:
            if len(self._bits) > MOST_OPTIONS:
                raise Unmodelled("too many different device claims compete for these nodes")
            self._bits[key] = 1 << len(self._bits)
            self.selected_by |= self._view.select(alternative).matching * self._bits[key]
        return self._bits[key]


def _search(
    view: DeviceView,
    first: Claims,
    later: Claims,
    free: Mask,
    earlier: Mapping[int, Sequence[Claims]],
    slots: Column,
    room: Room,
) -> None:
    """Narrows `room` on these nodes, for as long as the budget lasts. Alike nodes are searched once."""
    numbering, budget = _Numbering(view), view.at.budget
    pods_may_leave = view.at.others_leave or view.at.evict_below is not None
    own = numbering.demand(first), numbering.demand(later)
    before = {slot: tuple(map(numbering.demand, claims)) for slot, claims in earlier.items()}
    rows = np.flatnonzero((numbering.selected_by != 0) & view.local & np.isin(view.slots, slots))
    budget.begin()
    if not budget.spend(len(rows) * (2 + len(numbering.values)) // 4):
        return
    devices: dict[int, list[tuple[int, ...]]] = {}
    columns = [view.slots, numbering.selected_by, free, *numbering.values]
    for slot, *traits in zip(*(column[rows].tolist() for column in columns), strict=True):
        devices.setdefault(slot, []).append(tuple(traits))
    alike: dict[tuple[tuple[Stock, ...], tuple[Demand, ...]], list[int]] = {}
    stocks_of = cache(_stocks)
    for slot, found in devices.items():
        alike.setdefault((stocks_of(tuple(found)), before.get(slot, ())), []).append(slot)
    for (stocks, demands), members in sorted(alike.items(), key=lambda item: (len(item[0][0]), -len(item[1]))):
        try:
            allocator = Allocator(stocks, budget, any_alternative=pods_may_leave)
            room.at_least[members], room.at_most[members] = allocator.count(demands, *own)
        except TooMuchWork:
            return


def _stocks(devices: tuple[tuple[int, ...], ...]) -> tuple[Stock, ...]:
    """A constraint only compares values within the node, so they are numbered anew: a parent's UUID becomes 0 or 1."""
    numbers: dict[tuple[int, int], int] = {}
    total: Counter[tuple[int, tuple[int, ...]]] = Counter()
    spare = total.copy()
    for selected, is_free, *values in devices:
        local = tuple(
            ABSENT if item[1] == ABSENT else numbers.setdefault(item, len(numbers)) for item in enumerate(values)
        )
        total[selected, local] += 1
        spare[selected, local] += is_free
    return tuple(sorted(Stock(*key, count, spare[key]) for key, count in total.items()))
