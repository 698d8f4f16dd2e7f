"""Counts pods that each get one of several GPU choices. `check`, `plan`, `capacity` and the webhook all count here.

The webhook gives a pod the first choice that has a seat. So pods fall short only when every choice is full.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from deskfit.fleet.bits import Column
from deskfit.model.lazy import lazy
from deskfit.solver.problem import UNLIMITED, Problem, Spread

_Key = TypeVar("_Key")
Charges = Mapping[Hashable, int]  # by the entry of a quota


class ChoiceRoom(NamedTuple):
    """One choice of a pod, in numbers."""

    problem: Problem  # its rules, and the most pods on each node if no other choice is taken
    sure: Column  # the pods that each node surely takes
    requests: Mapping[str, int]  # with the pod slot
    device: str  # the GPU resource; empty for no GPU, and for one that comes through a claim
    charges: Charges


def fitting(free: Mapping[str, Column], requests: Mapping[str, int]) -> Column:
    """Counts the pods with these requests that each node has room for. The requests include the pod slot."""
    room = np.minimum(free["pods"], UNLIMITED)
    for name, amount in requests.items():
        np.minimum(room, free[name] if amount == 1 else free[name] // amount, out=room)
    return np.maximum(room, 0, out=room)


def admitted(charges: Charges, quotas: Charges) -> int:
    """Counts the pods with these charges that what is left of the quotas admits."""
    return min([UNLIMITED, *(max(0, quotas[entry]) // each for entry, each in charges.items())])


def admitted_together(choices: Sequence[Charges], quotas: Charges) -> int:
    """Bounds the pods that the quotas admit over all choices. Choices with the same tightest entry share it."""
    by_entry: dict[Hashable, int] = {}
    for charges in choices:
        if not charges:
            return UNLIMITED
        entry = min(charges, key=lambda entry: quotas[entry] // charges[entry])
        by_entry[entry] = max(by_entry.get(entry, 0), admitted(charges, quotas))
    return min(sum(by_entry.values()), admitted(_least_of_each(choices), quotas))


class Choices:
    """A pod's choices in the webhook's order, with what is free on each node and left of each quota."""

    def __init__(self, choices: Sequence[ChoiceRoom], free: Mapping[str, Column], quotas: Charges) -> None:
        self._all, self._free, self._quotas = choices, free, quotas
        self._usable = [one for one in choices if one.problem.room.any() and admitted(one.charges, quotas)]
        self._spreads = _joint_spreads([one.problem for one in self._usable])

    def first(self, number: int) -> "Choices":
        return Choices(self._all[:number], self._free, self._quotas) if number < len(self._all) else self

    def room_by_choice(self) -> list[Column]:
        """Returns the room that each choice adds on each node once those before it are full, before HA and quotas."""
        rooms, free = [], self._free
        for one in self._all:
            rooms.append(np.minimum(one.sure, fitting(free, one.requests)))
            free = _after(free, one, rooms[-1])
        return rooms

    @lazy
    def widest(self) -> Problem:
        """The problem that gives an upper bound. Different GPUs add up on a node, until the rest of it runs out."""
        first = (self._usable or self._all)[0].problem
        if len(self._usable) < 2:
            return first if self._usable else first._replace(room=np.zeros_like(first.room))
        by_device: dict[Hashable, Column] = {}
        for index, one in enumerate(self._usable):
            key = one.device or index
            by_device[key] = np.maximum(by_device.get(key, 0), one.problem.room)
        shared = fitting(self._free, _least_of_each([one.requests for one in self._usable]))
        room = np.minimum(np.sum(list(by_device.values()), axis=0), np.max([shared, *by_device.values()], axis=0))
        together = min((one.problem.self_affinity for one in self._usable), key=len)
        return Problem(room, first.anti_affinity, self._spreads or (), together)

    @property
    def limit(self) -> int:
        """An upper bound on all the pods. Each choice is limited by its quotas or its room, whichever is less."""
        by_room, held_back = 0, []
        for one in self._usable:
            if (room := int(one.problem.room.sum())) <= admitted(one.charges, self._quotas):
                by_room += room
            else:
                held_back.append(one.charges)
        by_all = admitted_together([one.charges for one in self._usable], self._quotas)
        return min(by_all, by_room + admitted_together(held_back, self._quotas))

    def surest(self, wanted: int) -> Problem:
        """Returns a problem whose lower bound holds, whichever pod gets which choice.

        A choice whose quota runs out leaves some of its seats over. It counts only if it does not matter which.
        """
        room, free, quotas = np.zeros_like(self.widest.room), self._free, dict(self._quotas)
        for one in self._deciding:
            # A pod beyond those that are counted costs the other choices one seat, or more if it is larger.
            is_larger = any(_exceeds(one.requests, other.requests) for other in self._deciding)
            if admitted(one.charges, quotas) < min(wanted, one.sure.sum()) and self._bears_on_others(one):
                free = _after(free, one, is_larger * one.problem.room.clip(max=admitted(one.charges, quotas)))
                quotas |= dict.fromkeys(one.charges, 0)
                continue
            own = np.minimum(one.sure, fitting(free, one.requests))
            seats = min(wanted, int(own.sum()))
            number = min(seats, admitted(one.charges, quotas))
            quotas |= {entry: quotas[entry] - number * each for entry, each in one.charges.items()}
            if number < seats:
                own = np.diff(np.minimum(own.cumsum(), number), prepend=0)
            room, free = room + own, _after(free, one, own + is_larger * (one.problem.room - one.sure))
        return self._with_strictest_rules(room)

    def at_least(self, wanted: int, count: Callable[[Problem], int]) -> int:
        """Bounds the pods that get a node in any order. `count` gives the lower bound of one problem."""
        least = count(self.surest(wanted))
        if least == wanted or not any(one.charges for one in self._deciding):
            return least
        # A run ends either with all room taken, or with a quota used up.
        used_up = min(admitted(_most_of_each([one.charges for one in self._usable]), self._quotas), wanted)
        unlimited = Choices([one._replace(charges={}) for one in self._usable], self._free, {})
        return max(least, min(used_up, count(unlimited.surest(wanted)))) if used_up > least else least

    @property
    def _deciding(self) -> list[ChoiceRoom]:
        """The choices that lower bounds use: all, or only the roomiest if their spreads partly overlap.

        One alone is sound, since a pod waits only when it has no seat under any choice.
        """
        if self._spreads is None:
            return [max(self._usable, key=lambda one: min(int(one.sure.sum()), admitted(one.charges, self._quotas)))]
        return self._usable

    def _with_strictest_rules(self, room: Column) -> Problem:
        """Builds the lower bound's problem on this room. Returns `widest` if that is no looser, to save a count."""
        widest = self.widest
        spreads = self._deciding[0].problem.spreads if self._spreads is None else widest.spreads
        together = max([widest.self_affinity, *(one.problem.self_affinity for one in self._usable)], key=len)
        if spreads is widest.spreads and together is widest.self_affinity and (room >= widest.room).all():
            return widest
        return Problem(room, widest.anti_affinity, spreads, together)

    def _bears_on_others(self, choice: ChoiceRoom) -> bool:
        """Tells whether it matters to other pods where the pods of one choice go."""
        if choice.problem.anti_affinity or choice.problem.spreads or choice.problem.self_affinity:
            return True
        others = [one for one in self._deciding if one is not choice]
        before, after = (
            Choices(others, free, self._quotas).room_by_choice()
            for free in (self._free, _after(self._free, choice, choice.sure))
        )
        return not np.array_equal(before, after)


def _after(free: Mapping[str, Column], choice: ChoiceRoom, pods: Column) -> dict[str, Column]:
    return {**free, **{name: free[name] - pods * amount for name, amount in choice.requests.items()}}


def _exceeds(these: Mapping[str, int], those: Mapping[str, int]) -> bool:
    return any(amount > those[name] for name, amount in these.items() if name in those)


def _least_of_each(amounts: Sequence[Mapping[_Key, int]]) -> dict[_Key, int]:
    return {key: least for first in amounts[:1] for key in first if (least := min(one.get(key, 0) for one in amounts))}


def _most_of_each(amounts: Sequence[Charges]) -> Charges:
    return {key: max(one.get(key, 0) for one in amounts) for each in amounts for key in each}


def _joint_spreads(problems: Sequence[Problem]) -> tuple[Spread, ...] | None:
    """Joins the spreads of the choices, each of which counts only its own nodes. None if those partly overlap."""
    distinct: list[Problem] = []
    for problem in problems:
        unlike = [other for other in problems if not _same_domains(problem.spreads, other.spreads)]
        if any((rule.codes[other.room > 0] >= 0).any() for rule in problem.spreads for other in unlike):
            return None
        if not any(_same_domains(problem.spreads, other.spreads) for other in distinct):
            distinct.append(problem)
    return tuple(rule for problem in distinct for rule in problem.spreads)


def _same_domains(these: tuple[Spread, ...], those: tuple[Spread, ...]) -> bool:
    return len(these) == len(those) and all(np.array_equal(a.codes, b.codes) for a, b in zip(these, those, strict=True))
