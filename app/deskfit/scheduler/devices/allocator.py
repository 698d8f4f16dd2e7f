"""How many pods one node's devices serve, over every order in which the scheduler could look at them.

The scheduler searches depth-first and keeps the first solution, without regard to later pods. Drivers may list their
devices in any order, so every solution is a possible first one, and the answer is a range.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from deskfit.model.device_claims import MOST_DEVICES
from deskfit.model.findings import Bounds
from deskfit.scheduler.devices.table import ABSENT
from deskfit.solver.budget import StepBudget

Free = tuple[int, ...]  # how many of each stock's devices are free
Chosen = frozenset[tuple[int, int]]  # constraints whose value is settled, with that value


class Stock(NamedTuple):
    """The devices of a node that neither a request nor a constraint tells apart."""

    selected_by: int  # a bit for each option
    values: tuple[int, ...]  # the code of each constraint's attribute
    total: int
    free: int


class Option(NamedTuple):
    """An alternative of a request, in numbers."""

    bit: int
    amount: int | None  # None is all that it selects
    constraints: tuple[int, ...]


Claim = tuple[tuple[Option, ...], ...]  # the options of each request
Demand = tuple[Claim, ...]  # the claims of one pod


class TooMuchWork(Exception):
    pass


class _Partial(NamedTuple):
    """A pod's allocation so far."""

    free: Free
    chosen: Chosen = frozenset()
    in_claim: int = 0  # devices that the present claim has


class Allocator:
    def __init__(self, stocks: Sequence[Stock], budget: StepBudget, *, any_alternative: bool) -> None:
        """With `any_alternative` the order of firstAvailable does not bind, as when other pods come and go."""
        self._stocks, self._budget, self._any_alternative = stocks, budget, any_alternative

    def count(self, earlier: Sequence[Demand], first: Demand, later: Demand) -> Bounds:
        """The pods served after the `earlier` ones of other workloads. `later` must take at least one device."""
        states = {tuple(stock.free for stock in self._stocks)}
        for demand in earlier:
            # One that finds nothing would have gone to another node.
            states = {after for free in states for after in self.outcomes(free, demand) or (free,)}
        served, fewest = 0, None
        while True:
            following: set[Free] = set()
            for free in states:
                outcomes = self.outcomes(free, later if served else first)
                if not outcomes and fewest is None:
                    fewest = served
                following |= outcomes
            if not following or (served == 0 and not any(later)):
                served += bool(following)
                return Bounds(served if fewest is None else fewest, served)
            states, served = following, served + 1

    def outcomes(self, free: Free, demand: Demand) -> set[Free]:
        """What can be left after one pod; nothing if it cannot be served."""
        steps = [(options, position == 0) for claim in demand for position, options in enumerate(claim)]
        known: dict[tuple[int, _Partial], set[Free]] = {}

        def complete(step: int, partial: _Partial) -> set[Free]:
            if step == len(steps):
                return {partial.free}
            options, new_claim = steps[step]
            partial = _Partial(partial.free) if new_claim else partial
            if (step, partial) not in known:
                found: set[Free] = set()
                for option in options:
                    for after in self._ways(option, partial):
                        rest = complete(step + 1, after)
                        self._spend(1 + len(rest) // 8)
                        found |= rest
                    if found and not self._any_alternative:
                        break
                known[step, partial] = found
            return known[step, partial]

        return complete(0, _Partial(free))

    def _ways(self, option: Option, partial: _Partial) -> Iterator[_Partial]:
        """Every way to meet one option."""
        self._spend(2 + len(self._stocks) * (1 + len(option.constraints)) // 4)
        selected = [index for index, stock in enumerate(self._stocks) if stock.selected_by & option.bit]
        wanted = option.amount or sum(self._stocks[index].total for index in selected)
        if not wanted or partial.in_claim + wanted > MOST_DEVICES:
            return
        settled = dict(partial.chosen)
        groups: dict[Chosen, list[int]] = {}
        for index in selected:
            values = {constraint: self._stocks[index].values[constraint] for constraint in option.constraints}
            agrees = all(value != ABSENT and settled.get(key, value) == value for key, value in values.items())
            if agrees and partial.free[index]:
                groups.setdefault(partial.chosen.union(values.items()), []).append(index)
        for chosen, members in groups.items():
            for free in self._takings(partial.free, members, wanted):
                yield _Partial(free, chosen, partial.in_claim + wanted)

    def _takings(self, free: Free, members: list[int], wanted: int) -> Iterator[Free]:
        """What is left after each way of taking `wanted` devices from these stocks."""
        stack = [(free, 0, wanted, sum(free[index] for index in members))]
        while stack:
            left, position, missing, within_reach = stack.pop()
            if not missing:
                yield left
            elif missing <= within_reach:
                index = members[position]
                here = left[index]
                self._spend(min(here, missing) * (1 + len(free) // 32))
                for taken in range(min(here, missing) + 1):
                    after = (*left[:index], here - taken, *left[index + 1 :])
                    stack.append((after, position + 1, missing - taken, within_reach - here))

    def _spend(self, steps: int) -> None:
        if not self._budget.spend(steps):
            raise TooMuchWork
