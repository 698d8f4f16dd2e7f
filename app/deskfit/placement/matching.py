"""Two crossing anti-affinity keys: each node is an edge between its two domains, and a placement is a matching."""

import numpy as np

from deskfit.fleet.bits import Column
from deskfit.placement.budget import Budget
from deskfit.placement.problem import joint_codes


def largest_matching(first: Column, second: Column, room: Column, enough: int, budget: Budget) -> int | None:
    """The most replicas that the two keys allow, up to `enough`. None past the budget."""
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
    """Looks for an alternating path from a left vertex to a free right one, and flips it. Also gives its work."""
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
