"""A plain copy of the scheduler's search, tried on every order of a node's devices, stays within the bounds."""

import random
from dataclasses import replace
from functools import cache
from itertools import combinations, permutations

import pytest

from deskfit.model.pods import parse_pod
from deskfit.scheduler.filtering import FilterResults
from deskfit.scheduler.scenario import Scenario
from tests.devices.builders import (
    ATTRIBUTES,
    CLASSES,
    PCIE_ROOT,
    asking,
    engine_of,
    gpu,
    holder,
    machine,
    template,
    uses,
)
from tests.support import engine as build


class Case:
    """One node. A request is a list of alternatives: the indexes that it selects, and a count or None for all."""

    def __init__(self, seed):
        rng = random.Random(seed)
        size = rng.randint(2, 5)
        self.roots = [rng.choice((1, 1, 2, None)) for _ in range(size)]
        self.held = {index for index in range(size) if rng.random() < 0.15}
        self.matching = rng.random() < 0.3
        counts = (1, 1, 1, 2) if self.matching else (1, 1, 1, 2, None)  # `All` against a constraint is an error

        def alternative():
            return frozenset(rng.sample(range(size), rng.randint(1, size))), rng.choice(counts)

        self.requests = [[alternative() for _ in range(rng.choice((1, 1, 2)))] for _ in range(rng.choice((1, 2, 2)))]
        self.free = frozenset(range(size)) - self.held

    def first_solution(self, order, step=0, taken=()):
        if step == len(self.requests):
            return taken
        for selected, count in self.requests[step]:
            usable = [index for index in order if index in selected and index not in taken]
            for more in combinations(usable, count or len(selected)):
                roots = {self.roots[index] for index in taken + more}
                agrees = not self.matching or (len(roots) == 1 and None not in roots)
                if agrees and (found := self.first_solution(order, step + 1, taken + more)):
                    return found
        return None

    def reach(self):
        @cache
        def served(free):
            solutions = {frozenset(self.first_solution(order) or ()) for order in permutations(free)}
            return {0} if not any(solutions) else {1 + more for one in solutions for more in served(free - one)}

        return min(served(self.free)), max(served(self.free))

    def room(self, **relaxed):
        def written(selected, count):
            return asking(f"{ATTRIBUTES}.index in {sorted(selected)}", count=count)

        cards = [gpu(root=root, attributes={"index": {"int": index}}) for index, root in enumerate(self.roots)]
        requests = [[written(*one) for one in request] for request in self.requests]
        objects = [*machine("a", *cards), template(*requests, match=PCIE_ROOT if self.matching else None)]
        holders = [obj for index in self.held for obj in holder(f"h{index}", "a", index)]
        scenario = replace(Scenario(engine_of(*CLASSES, *objects, *holders).fleet), **relaxed)
        filtered = FilterResults(scenario, parse_pod({"spec": build.pod_spec(0, resourceClaims=uses())}, "default"))
        [problem] = filtered.problems()
        return int(filtered.surely(problem).room.sum()), int(problem.room.sum())


@pytest.mark.parametrize("seeds", [range(100), range(100, 200)], ids=str)
def test_all_orders_end_within_the_bounds_and_relaxing_never_lowers_them(seeds):
    exact = 0
    for seed in seeds:
        case = Case(seed)
        (fewest, most), (at_least, at_most) = case.reach(), case.room()
        assert at_least <= fewest and most <= at_most, seed
        exact += (at_least, at_most) == (fewest, most)
        assert at_most <= case.room(evict_below=1)[1] <= case.room(others_leave=True)[1], seed
    assert exact >= 0.85 * len(seeds)
