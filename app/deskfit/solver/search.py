"""Tries every order in which the scheduler could place the replicas.

Rows that no rule tells apart are merged into units. Units that differ only in name are twins: they sit side by side,
and a state keeps them sorted, so that mirror images are visited once.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from deskfit.fleet.bits import Column, Mask
from deskfit.model.findings import Bounds
from deskfit.solver.budget import StepBudget
from deskfit.solver.problem import UNLIMITED, AntiAffinity, Problem, SelfAffinity, Spread, joint_codes, totals

# Past this, even the first few replicas cost more than the whole budget.
MOST_UNITS = 300
# A state holds one number for each unit: old pods * OLD + new pods.
OLD = 1 << 32
State = tuple[int, ...]


class CountedConstraint(NamedTuple):
    """A rule, and whose pods it counts."""

    rule: AntiAffinity | Spread | SelfAffinity
    sees_old: bool = False
    sees_new: bool = True


def counted_constraints(problem: Problem) -> list[CountedConstraint]:
    return [
        CountedConstraint(rule)
        for rules in (problem.anti_affinity, problem.spreads, problem.self_affinity)
        for rule in rules
    ]


class _Check(NamedTuple):
    """A CountedConstraint as plain lists over the units. Domain 0 is for the exempt ones."""

    kind: type
    sees_old: bool
    sees_new: bool
    domain: list[int]
    counts: list[int]
    lifted: list[tuple[int, int]]  # the binding domains, each with its lift
    ceiling: int  # the minimum over the binding domains that have no unit
    skew: int


class StateSpace:
    def __init__(
        self, rules: Sequence[CountedConstraint], amounts: list[Column], traits: list[Column], *, pods: int, merge: bool
    ):
        """Builds the units. `amounts` add up in a merge, `traits` keep rows apart, and at most `pods` are placed."""
        rows = np.arange(len(amounts[0]))
        if merge:
            merged = joint_codes([*(counted.rule.codes for counted in rules), *traits], len(rows))
            rows = np.unique(merged, return_index=True)[1]
            amounts = [totals(merged, amount) for amount in amounts]
        amounts = [np.minimum(amount, pods) for amount in amounts]
        features = [*amounts, *(trait[rows] for trait in traits)]
        for counted in rules:
            features += _features(counted.rule, counted.rule.codes[rows])
        kinds = joint_codes(features, len(rows))
        order = np.argsort(kinds, kind="stable")
        rank = np.arange(len(order)) - np.searchsorted(kinds[order], kinds[order])
        order, rank = order[rank <= pods], rank[rank <= pods]
        self.size = len(order)
        self.rows: Column = rows[order]
        self.amounts = [amount[order] for amount in amounts]
        self._first: list[int] = (np.arange(self.size) - rank).tolist()
        self._end: list[int] = np.searchsorted(kinds[order], kinds[order], side="right").tolist()

    def checks(self, rules: Sequence[CountedConstraint]) -> list[_Check]:
        found = []
        for rule, sees_old, sees_new in rules:
            present, domain = np.unique(np.append(rule.codes[self.rows], -1), return_inverse=True)
            counts, lifted, ceiling, skew = [0] * len(present), [], 0, 0
            if isinstance(rule, Spread):
                present, skew = present[1:], rule.skew
                counts[1:] = rule.counts[present].tolist()
                lifted = [(at, int(rule.lift[code])) for at, code in enumerate(present, 1) if rule.binding[code]]
                # Twins that were left out count here too. One like them always stays empty, so nothing changes.
                elsewhere = np.zeros(len(rule.counts), np.int64)
                elsewhere[present] = 2 * UNLIMITED
                ceiling = rule.minimum(elsewhere)
            found.append(_Check(type(rule), sees_old, sees_new, domain[:-1].tolist(), counts, lifted, ceiling, skew))
        return found

    def open_units(self, state: State, checks: list[_Check], room: list[list[int]]) -> list[int]:
        """Lists the units that take a new pod. `room[k][unit]` is how many new pods fit there beside k old ones."""
        first = self._first
        units = [
            unit
            for unit, value in enumerate(state)
            if value % OLD < room[value // OLD][unit] and (first[unit] == unit or value != state[unit - 1])
        ]
        occupied = [(unit, *divmod(value, OLD)) for unit, value in enumerate(state) if value]
        for kind, sees_old, sees_new, domain, counts, lifted, ceiling, skew in checks:
            tally = counts.copy()
            for unit, old, new in occupied:
                tally[domain[unit]] += old * sees_old + new * sees_new
            tally[0] = 0
            if kind is AntiAffinity:
                units = [unit for unit in units if not tally[domain[unit]]]
            elif kind is Spread:
                limit = min([ceiling, *[tally[at] + lift for at, lift in lifted]]) + skew
                units = [unit for unit in units if tally[domain[unit]] < limit]
            elif any(tally):
                units = [unit for unit in units if tally[domain[unit]]]
        return units

    def steps(self, successors: int) -> int:
        """Returns the steps that it costs to visit one state."""
        return 6 + self.size + successors * (1 + self.size // 50)

    def moved(self, state: State, unit: int, change: int) -> State:
        first, end = self._first[unit], self._end[unit]
        values = list(state)
        values[unit] += change
        if end - first > 1:
            values[first:end] = sorted(values[first:end], reverse=True)
        return tuple(values)


def _features(rule: AntiAffinity | Spread | SelfAffinity, codes: Column) -> list[Column]:
    """Returns the columns by which a rule tells rows apart. A domain's name matters only if another row shares it."""
    shared = np.bincount(codes + 1)[codes + 1] > 1
    features = [np.where(shared | (codes < 0), codes, -2)]
    if isinstance(rule, Spread):
        features += [np.append(values, 0)[codes] for values in (rule.counts, rule.lift, rule.binding)]
    return features


class Batch(NamedTuple):
    """Replicas that their volumes confine to the same rows."""

    size: int
    rows: Mask


def narrow(
    problem: Problem, batches: list[Batch], known: Bounds, budget: StepBudget, *, in_order: bool = False
) -> Bounds:
    """Searches for the exact range of replicas placed. Returns `known` past the budget.

    With `in_order`, a replica that waits holds back all later ones.
    """
    wanted = sum(batch.size for batch in batches)
    rules = counted_constraints(problem)
    traits = [batch.rows.astype("int64") for batch in batches]
    space = StateSpace(rules, [problem.room], traits, pods=min(wanted, known.at_most), merge=True)
    if space.size > MOST_UNITS:
        return known
    checks, room = space.checks(rules), [space.amounts[0].tolist()]
    allowed = [batch.rows[space.rows].tolist() for batch in batches]
    start: tuple[State, State] = ((0,) * space.size, (0,) * len(batches))
    seen, stack = {start}, [start]
    fewest, most = wanted, 0
    budget.begin()
    while stack and not (fewest <= known.at_least and most >= known.at_most):
        state, done = stack.pop()
        placed = sum(done)
        units = space.open_units(state, checks, room) if placed < known.at_most else []
        if not budget.spend(space.steps(len(units) * len(batches))):
            return known
        moves = 0
        for index, batch in enumerate(batches):
            if done[index] == batch.size:
                continue
            further = (*done[:index], done[index] + 1, *done[index + 1 :])
            for unit in units:
                if allowed[index][unit]:
                    moves += 1
                    if (following := (space.moved(state, unit, 1), further)) not in seen:
                        seen.add(following)
                        stack.append(following)
            if in_order:
                break
        if not moves:
            fewest, most = min(fewest, placed), max(most, placed)
    return Bounds(fewest, most)
