"""Decides whether a rolling update ends with every replica replaced.

It stalls in a state where fewer than all new pods run, no further old pod may go, and no node takes another new one.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from deskfit.fleet.bits import Column
from deskfit.model.findings import Rollout
from deskfit.model.lazy import lazy
from deskfit.solver.bounds import simplify
from deskfit.solver.budget import StepBudget
from deskfit.solver.counting import at_most, count
from deskfit.solver.problem import UNLIMITED, AntiAffinity, Problem, SelfAffinity, Spread, totals
from deskfit.solver.search import MOST_UNITS, OLD, CountedConstraint, State, StateSpace, counted_constraints

# Old pods on one node, beyond which their effect on its room is not tabulated.
_MOST_BESIDE = 128


@dataclass(frozen=True)
class Update:
    """A rolling update in numbers. `new` leaves the old pods out, and the other fields say what those change."""

    new: Problem
    rules: list[CountedConstraint]  # all that bind the new pods
    old: Problem | Column  # how the old pods would be placed, or how many are on each node
    room_beside: "RoomBeside | None"  # None if an old pod takes what a new one does
    replicas: int
    to_replace: int
    surge: int
    unavailable: int

    @property
    def peak(self) -> int:
        """The number of pods, old and new, that no stalled state reaches."""
        return self.replicas + (not self.unavailable)

    @lazy
    def most_old(self) -> Column:
        if not isinstance(self.old, Problem):
            return self.old
        most = np.minimum(self.old.room, self.replicas)
        for rule in self.old.anti_affinity:
            most = np.where(rule.codes >= 0, np.minimum(most, 1), most)
        return most

    def room(self, old: Column | int) -> Column:
        left = self.new.room - old if self.room_beside is None else self.room_beside(old)
        room: Column = np.clip(left, 0, self.new.room)
        return room


@dataclass(frozen=True)
class RoomBeside:
    free: dict[str, Column]
    new: dict[str, int]
    old: dict[str, int]
    capacities: tuple[Column, ...] = ()  # of the other filters; an old pod is taken to use one replica's share

    def __call__(self, old: Column | int) -> Column:
        fits = [(self.free[name] - old * self.old.get(name, 0)) // amount for name, amount in self.new.items()]
        fits += [capacity - old for capacity in self.capacities]
        room: Column = np.maximum(np.min(fits, axis=0), 0)
        return room


def ending(update: Update, budget: StepBudget) -> Rollout:
    if _cannot_stall(update, budget):
        return Rollout.COMPLETES
    if _cannot_begin(update, budget):
        return Rollout.STUCK
    endings = _endings(update, budget)
    return endings.pop() if len(endings) == 1 else Rollout.UNCERTAIN


def _cannot_stall(update: Update, budget: StepBudget) -> bool:
    """Tries to prove that no order stalls, with old pods blocking all they can. A stall then needs a full fleet."""
    new, rules = update.new, update.rules
    if new.self_affinity and (new.spreads or not isinstance(update.old, Problem) or update.room_beside):
        return False
    room = new.room
    if update.room_beside:
        if (deepest := int(update.most_old.max(initial=0))) > _MOST_BESIDE:
            return False
        for beside in range(1, deepest + 1):
            room = np.where(update.most_old >= beside, np.minimum(room, beside + update.room(beside)), room)
    anti_affinity = tuple([counted.rule for counted in rules if isinstance(counted.rule, AntiAffinity)])
    spreads, seats, lost = _with_host_spreads_frozen(update, room)
    strictest = Problem(
        seats,
        anti_affinity,
        tuple(counted.rule for counted in spreads if isinstance(counted.rule, Spread)),
        new.self_affinity,
    )
    # An old pod where no new one can go could close a domain of each key at once.
    keys = sum(not rule.per_node for rule in anti_affinity) + len(spreads) + len(new.self_affinity)
    if keys <= 1 or update.old is new or not update.most_old[room == 0].any():
        if all(counted.sees_old for counted in spreads):
            if count(strictest, update.peak, budget, search=False).at_least >= update.peak:
                return True
        elif len(spreads) == 1 and _spread_cannot_stall(update, strictest, update.most_old if anti_affinity else lost):
            return True

    # Or there is room for all the new pods while every old one stays.
    if any(counted.sees_old and not isinstance(counted.rule, AntiAffinity) for counted in rules):
        return False
    return count(_beside_old(update), update.to_replace, budget, search=False).at_least >= update.to_replace


def _with_host_spreads_frozen(update: Update, room: Column) -> tuple[list[CountedConstraint], Column, Column]:
    """Turns spreads over single nodes into a fixed limit for each node, which is safe as a minimum only rises.

    Returns the other spreads, the pods that then close each node, and how many of those places old pods can take.
    """
    spreads = [counted for counted in update.rules if isinstance(counted.rule, Spread)]
    wide, seats, sees_old = [], room, False
    for counted in spreads:
        rule = counted.rule
        if len(spreads) > 1 and isinstance(rule, Spread) and np.bincount(rule.codes + 1)[1:].max(initial=0) <= 1:
            seats = np.minimum(seats, np.append(rule.quotas(), UNLIMITED)[rule.codes])
            sees_old = sees_old or counted.sees_old
        else:
            wide.append(counted)
    # Unless the spread counts them, old pods first use up the room that it leaves idle.
    return wide, seats, update.most_old if sees_old else np.clip(update.most_old - (room - seats), 0, seats)


def _spread_cannot_stall(update: Update, strictest: Problem, lost: Column) -> bool:
    """Tries to prove that a spread which counts only the new revision cannot stall the rollout.

    A stall needs one domain full, and the others maxSkew above its new pods.
    """
    problem = simplify(strictest)
    if problem.anti_affinity or problem.spreads[0].too_few:
        return False
    rule, codes = problem.spreads[0], strictest.spreads[0].codes
    room, counts = totals(rule.codes, problem.room, len(rule.counts))[rule.binding], rule.counts[rule.binding]
    suspects = np.flatnonzero(room < update.peak)
    if not len(room) or len(suspects) * len(room) > 10**6:
        return False
    old = totals(codes, lost, len(rule.counts))[rule.binding]
    if update.old is update.new:
        # The old pods are spread too, and each takes at most this share of a place.
        in_one_domain = (update.replicas + counts.sum()) // len(room) + rule.skew
        old = np.minimum(old, (in_one_domain * lost // np.clip(update.most_old, 1, None)).max(initial=0))
    level = (counts + np.maximum(room - old, 0))[suspects] + rule.skew
    needed = np.clip(level[:, None] - counts, 0, room)
    needed[np.arange(len(suspects)), suspects] = room[suspects]
    return bool((needed.sum(axis=1) >= update.peak).all())


def _beside_old(update: Update) -> Problem:
    """Returns the new pods' problem with as many old pods as there can be on every node."""
    old = update.most_old
    room, even = update.room(old), []
    for rule, sees_old, _ in update.rules:
        if isinstance(rule, Spread):
            even.append(rule._replace(counts=rule.counts + totals(rule.codes, old * sees_old, len(rule.counts))))
        elif sees_old and (taken := rule.codes[(old > 0) & (rule.codes >= 0)]).size:
            room = room * (np.isin(rule.codes, taken) == isinstance(rule, SelfAffinity))
    return Problem(room, update.new.anti_affinity, tuple(even), update.new.self_affinity)


def _cannot_begin(update: Update, budget: StepBudget) -> bool:
    if not isinstance(update.old, Problem):
        may_go = update.old.sum() > update.replicas - update.unavailable
        return not may_go and not _beside_old(update).open_rows().any()
    if update.unavailable or update.old is not update.new:
        return False
    shared = [counted.rule for counted in update.rules if counted.sees_old and counted.sees_new]
    both = Problem(
        update.new.room,
        tuple(rule for rule in shared if isinstance(rule, AntiAffinity)),
        tuple(rule for rule in shared if isinstance(rule, Spread)),
        tuple(rule for rule in shared if isinstance(rule, SelfAffinity)),
    )
    return at_most(both, update.peak, budget) < update.peak


def _endings(update: Update, budget: StepBudget) -> set[Rollout]:
    """Searches all orders of placements and removals for the endings they reach. Returns both past the budget."""
    both = {Rollout.COMPLETES, Rollout.STUCK}
    old, replicas = update.old, update.replicas
    rows = np.flatnonzero((update.new.room > 0) | (update.most_old > 0))
    rules = [counted._replace(rule=counted.rule._replace(codes=counted.rule.codes[rows])) for counted in update.rules]
    old_rules = counted_constraints(old.take(rows)) if isinstance(old, Problem) else []
    old_amount = (old.room if isinstance(old, Problem) else old)[rows]
    pods = replicas + (replicas if isinstance(old, Problem) else int(old.sum()))
    room = update.new.room[rows]
    additive = update.room_beside is None and (old is update.new or not isinstance(old, Problem))
    deepest = int(update.most_old.max(initial=0))
    if additive:
        # Room adds up over merged rows, except where more old pods run than would fit again.
        traits = [np.where(old_amount > room, rows, -1)]
    elif deepest <= _MOST_BESIDE:
        traits = [np.minimum(update.room(beside)[rows], replicas) for beside in range(deepest + 1)]
    else:
        return both
    space = StateSpace(rules + old_rules, [old_amount, room], traits, pods=pods, merge=additive)
    budget.begin()
    if space.size > MOST_UNITS or not budget.spend(pods * (1 + space.size // 20)):
        return both
    if additive:
        table = [np.maximum(space.amounts[1] - beside, 0).tolist() for beside in range(pods + 1)]
    else:
        table = [trait[space.rows].tolist() for trait in traits]
    checks = space.checks(rules)
    # A terminating pod still attracts, so under self affinity new pods see more old ones than the surge suggests.
    surge = pods if update.new.self_affinity else update.surge

    endings: set[Rollout] = set()
    seen: set[State] = set()
    for start in _starts(update, space, old_rules, budget):
        if start is None:
            return both
        stack = [start]
        while stack:
            state = stack.pop()
            left, running = divmod(sum(state), OLD)
            if running >= update.to_replace:
                endings.add(Rollout.COMPLETES)
            else:
                following = []
                if left > replicas - update.unavailable - running:
                    following = [space.moved(state, unit, -OLD) for unit, value in enumerate(state) if value >= OLD]
                if running < replicas + surge - left:
                    following += [space.moved(state, unit, 1) for unit in space.open_units(state, checks, table)]
                if not following:
                    endings.add(Rollout.STUCK)
                if not budget.spend(space.steps(len(following))):
                    return both
                fresh = [state for state in dict.fromkeys(following) if state not in seen]
                seen.update(fresh)
                stack += fresh
            if len(endings) == 2:
                return both
    return endings


def _starts(
    update: Update, space: StateSpace, rules: list[CountedConstraint], budget: StepBudget
) -> Iterator[State | None]:
    """Yields the placements that the old pods can have. It yields None once it is past the budget."""
    if not isinstance(update.old, Problem):
        yield tuple((space.amounts[0] * OLD).tolist())
        return
    checks, room = space.checks(rules), [space.amounts[0].tolist()]
    stack = [(0,) * space.size]
    seen = set(stack)
    while stack:
        state = stack.pop()
        full = sum(state) == update.replicas
        units = [] if full else space.open_units(state, checks, room)
        if not budget.spend(space.steps(len(units))):
            yield None
        # A new workload is judged from the runs that placed it whole; an earlier revision may have fallen short.
        if full or (not units and update.old is not update.new):
            yield tuple(value * OLD for value in state)
        fresh = [following for unit in units if (following := space.moved(state, unit, 1)) not in seen]
        seen.update(fresh)
        stack += fresh
