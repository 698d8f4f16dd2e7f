"""Tries every order of a small problem in which only room decides. The flows are loose where pods differ in size."""

from deskfit.fleet.bits import slots, union
from deskfit.solver.joint_problem import JointProblem, Option, PodGroup

_MOST_PODS = 24
_MOST_NODES = 24
_MOST_STATES = 4_000

# The footprints that a node allows, as bits, and what it has free of each resource.
_Node = tuple[int, tuple[int, ...]]


def _is_plain(option: Option) -> bool:
    footprint = option.footprint
    is_certain = option.sure and footprint.nodes == footprint.reach and footprint.requests == footprint.smallest
    return is_certain and not option.charges and not footprint.shares


def _flows_are_exact(problem: JointProblem, demands: list[PodGroup]) -> bool:
    """Every pod takes one card, and nothing else runs out on a node before its cards do."""
    footprints = [option.footprint for demand in demands for option in demand.options]
    return len(footprints) == len(demands) and all(
        one.device == footprints[0].device
        and one.requests.get(one.device) == 1
        and (problem.room(one) == problem.free[one.device] * problem.nodes.mask(one.reach)).all()
        for one in footprints
    )


def endings(problem: JointProblem) -> list[dict[PodGroup, int]] | None:
    """The pods placed of each demand, for each way in which a run can end. None if no search is made, or finishes."""
    demands = [demand for demand in problem.demands if demand.options]
    if len(demands) < 2 or sum(demand.count for demand in demands) > _MOST_PODS:
        return None
    if any(demand.has_rules or not all(map(_is_plain, demand.options)) for demand in demands):
        return None
    usable = union(map(problem.usable, demands))
    if usable.bit_count() > _MOST_NODES or _flows_are_exact(problem, demands):
        return None
    found = _Search(problem, demands).run(list(slots(usable)))
    return None if found is None else [dict(zip(demands, placed, strict=True)) for placed in found]


class _Search:
    def __init__(self, problem: JointProblem, demands: list[PodGroup]) -> None:
        self._problem, self._counts = problem, tuple(demand.count for demand in demands)
        self._footprints = list(dict.fromkeys(option.footprint for demand in demands for option in demand.options))
        self._resources = sorted({name for footprint in self._footprints for name in footprint.requests})
        self._needs = [tuple(one.requests.get(name, 0) for name in self._resources) for one in self._footprints]
        self._choices = [[self._footprints.index(option.footprint) for option in one.options] for one in demands]
        self._after: dict[tuple[_Node, int], _Node] = {}

    def run(self, rows: list[int]) -> set[tuple[int, ...]] | None:
        start = tuple(sorted(map(self._node, rows))), (0,) * len(self._counts)
        seen, stack, found = {start}, [start], set()
        while stack:
            if len(seen) > _MOST_STATES:
                return None
            nodes, placed = stack.pop()
            ended = True
            for index, choices in enumerate(self._choices):
                if placed[index] < self._counts[index]:
                    further = (*placed[:index], placed[index] + 1, *placed[index + 1 :])
                    for following in self._landings(nodes, choices):
                        ended = False
                        if (state := (following, further)) not in seen:
                            seen.add(state)
                            stack.append(state)
            if ended:
                found.add(placed)
        return found

    def _node(self, row: int) -> _Node:
        allowed = sum(bool(self._problem.room(one)[row]) << index for index, one in enumerate(self._footprints))
        return allowed, tuple(int(self._problem.free[name][row]) for name in self._resources)

    def _landings(self, nodes: tuple[_Node, ...], choices: list[int]) -> list[tuple[_Node, ...]]:
        """The nodes after one more pod, for each kind of node that its first choice with a seat can use."""
        for choice in choices:
            places = {node: place for place, node in enumerate(nodes) if node[0] >> choice & 1}
            if places:
                return [
                    tuple(sorted((*nodes[:place], self._taken(node, choice), *nodes[place + 1 :])))
                    for node, place in places.items()
                ]
        return []

    def _taken(self, node: _Node, choice: int) -> _Node:
        if (node, choice) not in self._after:
            left = tuple(free - need for free, need in zip(node[1], self._needs[choice], strict=True))
            fitting = sum(all(map(int.__le__, needs, left)) << index for index, needs in enumerate(self._needs))
            self._after[node, choice] = (node[0] & fitting, left) if node[0] & fitting else (0, ())
        return self._after[node, choice]
