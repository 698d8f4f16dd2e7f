"""How many replicas get a node, over all of the scheduler's possible choices."""

from collections.abc import Callable

import numpy as np

from deskfit.model.findings import Bounds
from deskfit.solver.bounds import closed_form, lower_bound, simplify, upper_bound
from deskfit.solver.budget import StepBudget
from deskfit.solver.problem import Problem, joint_codes, totals
from deskfit.solver.search import Batch, narrow

_STEPS_PER_GROUP = 40


def count(problem: Problem, wanted: int, budget: StepBudget, *, search: bool = True) -> Bounds:
    """Bounds the replicas that get a node. Exact if a closed form applies or the search ends within the budget."""
    return _by_group(problem, wanted, budget, lambda group: _count(group, wanted, budget, search, True))


def at_most(problem: Problem, wanted: int, budget: StepBudget) -> int:
    return _by_group(problem, wanted, budget, lambda group: _count(group, wanted, budget, True, False)).at_most


def _count(problem: Problem, wanted: int, budget: StepBudget, search: bool, both_ends: bool) -> Bounds:
    exact = closed_form(problem)
    if exact is not None:
        return Bounds(min(wanted, exact), min(wanted, exact))
    least = lower_bound(problem, wanted, budget)
    known = Bounds(least, wanted if least == wanted else upper_bound(problem, wanted, budget))
    if known.at_least == known.at_most or not search:
        return known
    # Told that any run is bad enough, the search stops at the first one that reaches the upper bound.
    goal = known if both_ends else Bounds(wanted, known.at_most)
    found = narrow(problem, [Batch(wanted, np.ones(len(problem.room), np.bool_))], goal, budget)
    return known if found is goal else found


def _by_group(problem: Problem, wanted: int, budget: StepBudget, solve: Callable[[Problem], Bounds]) -> Bounds:
    """Solves each domain that self affinity could pick. The first pod picks without regard to room for the rest."""
    if not wanted:
        return Bounds(0, 0)
    problem = simplify(problem)
    if not problem.self_affinity:
        return solve(problem)
    groups = joint_codes([rule.codes for rule in problem.self_affinity], len(problem.room))
    problem = problem._replace(self_affinity=())
    reachable = np.flatnonzero(np.bincount(groups[problem.open_rows()]))
    if not len(reachable):
        return Bounds(0, 0)
    room = np.minimum(totals(groups, problem.room)[reachable], wanted)
    if not problem.anti_affinity and not problem.spreads:
        return Bounds(int(room.min()), int(room.max()))
    budget.begin()
    if not budget.spend(len(reachable) * _STEPS_PER_GROUP):
        return Bounds(1, int(room.max()))
    results = [solve(simplify(problem.take(np.flatnonzero(groups == group)))) for group in reachable]
    return Bounds(max(1, min(result.at_least for result in results)), max(result.at_most for result in results))


def count_batches(problem: Problem, batches: list[Batch], budget: StepBudget, *, in_order: bool) -> Bounds:
    """Bounds the replicas that get a node, when each batch of them is tied to its own nodes."""
    wanted = sum(batch.size for batch in batches)
    budget.begin()
    if not budget.spend(len(batches) * _STEPS_PER_GROUP):
        return Bounds(0, at_most(problem, wanted, budget))
    # Replicas elsewhere can raise a spread's minimum, so a batch on its own is bounded without the spreads.
    alone = [Problem(problem.room * batch.rows, problem.anti_affinity) for batch in batches]
    most = sum(at_most(part, batch.size, budget) for part, batch in zip(alone, batches, strict=True))
    known = Bounds(0, min(most, count(problem, wanted, budget, search=False).at_most))
    # With one wide key at most, each rival takes one place from a batch at most.
    if (
        not problem.spreads
        and not problem.self_affinity
        and sum(not rule.per_node for rule in problem.anti_affinity) <= 1
    ):
        rivals = _rivals(alone, batches)
        if all(count(part, n, budget, search=False).at_least >= n for part, n in zip(alone, rivals, strict=True)):
            return Bounds(wanted, wanted)
    rows = np.flatnonzero(problem.room)
    narrowed = [Batch(batch.size, batch.rows[rows]) for batch in batches]
    return narrow(problem.take(rows), narrowed, known, budget, in_order=in_order)


def _rivals(alone: list[Problem], batches: list[Batch]) -> list[int]:
    """Counts, for each batch, the replicas that could use its rows or its domains, its own included."""
    usable = np.array([part.room > 0 for part in alone])
    reach = usable.copy()
    for rule in alone[0].anti_affinity:
        if not rule.per_node:
            reach |= np.array([np.isin(rule.codes, rule.codes[rows & (rule.codes >= 0)]) for rows in usable])
    meets = (reach.astype(np.float32) @ usable.T.astype(np.float32) > 0) | np.eye(len(batches), dtype=np.bool_)
    rivals: list[int] = (meets @ np.array([batch.size for batch in batches])).tolist()
    return rivals
