"""Closed forms and bounds for a Problem without self affinity. Nothing here depends on the order of placement.

Lower bounds hold for every state in which no node takes another replica, however that state was reached. That is
why they also prove that a rollout cannot stall.
"""

from itertools import combinations

import numpy as np

from deskfit.fleet.bits import Column
from deskfit.solver.budget import StepBudget
from deskfit.solver.problem import UNLIMITED, AntiAffinity, Problem, Spread, joint_codes, totals

# Pairs of rules are tried only among this many.
_MOST_PAIRED = 4


def contract(problem: Problem, codes: Column, quota: Column | int) -> Problem | None:
    """Turns each domain into one row that takes at most its quota. None if a remaining rule splits a domain."""
    if not len(codes):
        return problem
    inside = codes >= 0
    if isinstance(quota, int) and not (problem.anti_affinity or problem.spreads or problem.self_affinity):
        return Problem(np.concatenate([np.minimum(totals(codes, problem.room), quota), problem.room[~inside]])).usable()
    room = totals(codes, problem.room)
    member = np.zeros(len(room) + 1, np.int64)
    member[codes] = np.arange(len(codes))
    others = [rule.codes for rule in problem.anti_affinity] + [rule.codes for rule in problem.spreads]
    if others:
        leader = member[codes]
        if any(((other != other[leader]) & inside).any() for other in others):
            return None
    room = np.minimum(room, quota if isinstance(quota, int) else quota[: len(room)])
    kept, exempt = np.flatnonzero(room), np.flatnonzero(~inside)
    return problem.take(np.concatenate([member[kept], exempt]), np.concatenate([room[kept], problem.room[exempt]]))


def simplify(problem: Problem) -> Problem:
    """Returns an equivalent problem on the usable rows, with every nested anti-affinity folded into the room."""
    room = problem.room
    for rule in problem.anti_affinity:
        if rule.per_node:
            room = np.minimum(room, 1 + UNLIMITED * (rule.codes < 0))
    wider = tuple([rule for rule in problem.anti_affinity if not rule.per_node])
    problem = Problem(room, wider, problem.spreads, problem.self_affinity).usable()
    return problem if problem.self_affinity else _fold(problem, None)


def _fold(problem: Problem, kept: Spread | None, *, freeze: bool = False) -> Problem:
    """Contracts rules for as long as one nests in all the others. With `freeze`, spreads too, but for the kept one."""
    while True:
        for index, apart in enumerate(problem.anti_affinity):
            rest = problem._replace(anti_affinity=problem.anti_affinity[:index] + problem.anti_affinity[index + 1 :])
            if smaller := contract(rest, apart.codes, 1):
                break
        else:
            for index, even in enumerate(problem.spreads if freeze else ()):
                rest = problem._replace(spreads=problem.spreads[:index] + problem.spreads[index + 1 :])
                if (kept is None or even.key != kept.key) and (smaller := contract(rest, even.codes, even.quotas())):
                    break
            else:
                return problem
        problem = smaller


def closed_form(problem: Problem) -> int | None:
    """Counts a simplified problem exactly. Returns None if anti-affinity or more than one spread is left."""
    if problem.anti_affinity or len(problem.spreads) > 1:
        return None
    if not problem.spreads:
        return int(problem.room.sum())
    rule = problem.spreads[0]
    room = totals(rule.codes, problem.room, len(rule.counts))
    return _levelled(rule, room) + int(problem.room[rule.codes < 0].sum())


def _levelled(rule: Spread, room: Column) -> int:
    """Counts the replicas under one spread. The first full domain fixes the minimum; the rest stop maxSkew above it."""
    return int(np.minimum(np.maximum(rule.minimum(room) + rule.skew - rule.counts, 0), room).sum())


def upper_bound(problem: Problem, wanted: int, budget: StepBudget) -> int:
    """Bounds the count from above by single rules, and by pairs of rules that include an anti-affinity."""
    best = wanted
    for apart in problem.anti_affinity:
        best = min(best, closed_form(_fold(Problem(problem.room, (apart,)), None)) or 0)
    for even in problem.spreads:
        for beside in ((), *((apart,) for apart in problem.anti_affinity[:_MOST_PAIRED])):
            alone = closed_form(_fold(Problem(problem.room, beside, (even,)), None))
            best = best if alone is None else min(best, alone)
    for first, second in combinations(problem.anti_affinity[:_MOST_PAIRED], 2):
        matched = largest_matching(first.codes, second.codes, problem.room, best, budget)
        best = best if matched is None else min(best, matched)
    return best


def lower_bound(problem: Problem, wanted: int, budget: StepBudget) -> int:
    """Bounds the count from below. It freezes spreads into fixed quotas, which is safe as a minimum only rises."""
    exact = closed_form(problem)
    if exact is not None:
        return min(wanted, exact)
    best = 0
    for kept in problem.spreads[:_MOST_PAIRED] or (None,):
        folded = _fold(problem, kept, freeze=True)
        nested = closed_form(folded)
        best = max(best, _beside_a_crossing_key(folded, wanted) if nested is None else nested)
        if best >= wanted:
            return wanted
    return min(wanted, max(best, _share_of_any_placement(problem, wanted, budget)))


def _quotas(rule: AntiAffinity | Spread) -> Column:
    return rule.quotas() if isinstance(rule, Spread) else np.ones(int(rule.codes.max(initial=0)) + 1, np.int64)


def _beside_a_crossing_key(problem: Problem, wanted: int) -> int:
    """Gives a lower bound for exactly two rules. One cannot close a domain that meets `wanted` of its open domains."""
    rules: list[AntiAffinity | Spread] = [*problem.anti_affinity, *problem.spreads]
    if len(rules) != 2:
        return 0
    best = 0
    for main, other in (rules, rules[::-1]):
        rows = np.flatnonzero((main.codes >= 0) & np.append(_quotas(other) > 0, False)[other.codes])
        pairs = joint_codes([main.codes[rows], other.codes[rows]], len(rows))
        met = np.bincount(main.codes[rows[np.unique(pairs, return_index=True)[1]]], minlength=len(_quotas(main)))
        room = np.where(met >= wanted, wanted, 0)
        best = max(best, _levelled(main, room) if isinstance(main, Spread) else int(np.count_nonzero(room)))
    return best


def _share_of_any_placement(problem: Problem, wanted: int, budget: StepBudget) -> int:
    """Gives a lower bound of 1/k of one valid placement: under k rules, a replica displaces at most k of that one's."""
    rules: list[AntiAffinity | Spread] = [*problem.anti_affinity, *problem.spreads]
    if len(problem.anti_affinity) == len(rules) == 2:
        matched = largest_matching(rules[0].codes, rules[1].codes, problem.room, 2 * wanted, budget)
        return -(-(matched or 0) // 2)
    left = [np.append(_quotas(rule), wanted * len(rules)) for rule in rules]
    room, found = problem.room.copy(), 0
    budget.begin()
    while found < wanted * len(rules) and len(room) and budget.spend(len(rules) * (2 + len(room) // 500)):
        for rule, quota in zip(rules, left, strict=True):
            room = np.minimum(room, quota[rule.codes])
        row = int(room.argmax())
        if not (taken := int(room[row])):
            break
        found, room[row] = found + taken, 0
        for rule, quota in zip(rules, left, strict=True):
            quota[rule.codes[row]] -= taken
    return -(-found // len(rules))


def largest_matching(first: Column, second: Column, room: Column, enough: int, budget: StepBudget) -> int | None:
    """Counts the most replicas that two anti-affinity keys allow, up to `enough`. Returns None past the budget."""
    exempt = (first < 0) & (second < 0)
    size = int(room[exempt].sum())
    rows = np.flatnonzero(~exempt)
    # A node that lacks one key has a domain of its own on that side.
    left, right = (np.where(codes[rows] < 0, -1 - rows, codes[rows]) for codes in (first, second))
    distinct = np.unique(joint_codes([left, right], len(rows)), return_index=True)[1]
    budget.begin()
    if not budget.spend(len(distinct) // 10):
        return None
    edges: dict[int, list[int]] = {}
    for one, other in zip(left[distinct].tolist(), right[distinct].tolist(), strict=True):
        edges.setdefault(one, []).append(other)
    partner: dict[int, int] = {}
    for start in edges:
        if size >= enough:
            break
        grew, steps = _augment(start, edges, partner)
        if not budget.spend(1 + steps // 10):
            return None
        size += grew
    return min(size, enough)


def _augment(start: int, edges: dict[int, list[int]], partner: dict[int, int]) -> tuple[bool, int]:
    """Flips an alternating path from a left vertex to a free right one. Returns whether it found one, and its steps."""
    came_from: dict[int, tuple[int, int | None]] = {}
    queue: list[tuple[int, int | None]] = [(start, None)]
    steps = 0
    for vertex, through in queue:
        for other in edges[vertex]:
            steps += 1
            if other in came_from:
                continue
            came_from[other] = vertex, through
            if other in partner:
                queue.append((partner[other], other))
                continue
            end: int | None = other
            while end is not None:
                partner[end], end = came_from[end]
            return True, steps
    return False, steps
