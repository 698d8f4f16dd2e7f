"""One greedy run, which places pods one by one as a scheduler might. It gives an estimate, not a bound."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from deskfit.fleet.bits import Bits, Column, Mask, from_mask
from deskfit.fleet.nodes import NodeIndex
from deskfit.solver.choices import fitting
from deskfit.solver.joint_problem import PER_NODE, JointProblem, Link, Option, PodClass, PodGroup
from deskfit.solver.problem import UNLIMITED, Problem, totals

Landing = tuple[int, int]  # the node's slot, and the index of the option
# Scores these nodes for a pod, given what is free on each. The pod takes the one with the highest score.
Score = Callable[[Option, Column, Mapping[str, Column]], np.ndarray]
_BEST = 100
# The fractional parts of its multiples are spread evenly, so no group always goes first.
_GOLDEN = 0.6180339887


def likely_landings(problem: JointProblem, first: set[PodGroup]) -> dict[PodGroup, list[Landing]]:
    """Places the groups' pods evenly mixed, by the scheduler's scores. Those in `first` are waiting already."""
    turns = [
        (bool(group.follows), group not in first, (number + index * _GOLDEN % 1) / group.count, index)
        for index, group in enumerate(problem.groups)
        for number in range(min(group.count, problem.seats(group)))
    ]
    run = Simulation(problem)
    run.place([problem.groups[turn[-1]] for turn in sorted(turns)], partial(_scheduler_score, problem.nodes))
    return run.landings


def can_be_starved(problem: JointProblem, victim: PodGroup) -> bool:
    """Looks for an order that leaves a group short: the others come first, the choosiest ahead, and take its nodes."""
    wanted = problem.usable(victim)
    rivals = [group for group in problem.groups if group is not victim]
    rivals.sort(key=lambda group: (bool(group.follows), (problem.usable(group) & wanted).bit_count()))
    run, score = Simulation(problem), problem.nodes.mask(wanted)
    for groups in (rivals, [victim]):
        turns = [group for group in groups for _ in range(min(group.count, problem.seats(group)))]
        run.place(turns, lambda _option, rows, _free: score[rows])
    return len(run.landings[victim]) < victim.count


def one_placement(nodes: NodeIndex, problem: Problem, wanted: int, score: Column) -> list[int]:
    """Returns the node slots that a workload's replicas get in one run. Of equal nodes it takes the roomiest."""
    links = [Link(rule.key, index) for index, rule in enumerate(problem.spreads)]
    seat = PodClass(from_mask(problem.room > 0), 0, {"pods": 1}, {"pods": 1})
    option = Option(seat, spreads=tuple(zip(links, problem.spreads, strict=True)), together=problem.self_affinity)
    group = PodGroup(wanted, (option,), problem.anti_affinity, selected_by=frozenset(links))
    run = Simulation(JointProblem(nodes, {"pods": problem.room}, {}, {}, [group]))
    if group.has_rules or problem.room.sum() > wanted:
        run.place([group] * wanted, lambda _option, rows, free: score[rows] * UNLIMITED + free["pods"][rows])
    else:
        run.fill(group, score)
    return [slot for slot, _ in run.landings[group]]


def _scheduler_score(nodes: NodeIndex, option: Option, rows: Column, free: Mapping[str, Column]) -> np.ndarray:
    """Adds LeastAllocated and BalancedAllocation, over cpu and memory, to the pod's preferences."""
    left = [
        (free[name][rows] - option.pod_class.requests.get(name, 0)) / np.maximum(nodes.allocatable[name][rows], 1)
        for name in ("cpu", "memory")
        if name in free and name in nodes.allocatable
    ]
    # The scheduler breaks ties at random, which tends to the nodes with the fewest pods.
    score: np.ndarray = free["pods"][rows] * 1e-6 + (option.preference()[rows] if option.preference else 0)
    if len(left) == 2:
        score += _BEST * ((left[0] + left[1]) / 2 - np.abs(left[0] - left[1]) / 2)
    return score


class Simulation:
    def __init__(self, problem: JointProblem) -> None:
        self.landings: dict[PodGroup, list[Landing]] = {group: [] for group in problem.groups}
        self.free = {name: column.copy() for name, column in problem.free.items()}
        self._nodes, self._quotas = problem.nodes, dict(problem.quotas)
        self._taken: dict[str, Column] = {}  # by plugin
        self._held: dict[Link, Bits] = {}  # the domains of the pods that have a rule
        self._met: dict[Link, Bits] = {}  # the domains of the pods that a rule selects
        self._counted: dict[Link, list[int]] = {}

    def place(self, turns: list[PodGroup], score: Score) -> None:
        """Places one pod for each turn. One that a spread or its affinity held back tries again after the others."""
        while 0 < len(again := self._place_each(turns, score)) < len(turns):
            turns = again

    def fill(self, group: PodGroup, score: np.ndarray) -> None:
        """Places all pods of a group with one option and no quota, filling the nodes in the order of a fixed score."""
        if group.has_rules:
            for _ in range(group.count):
                if not self._place_one(group, lambda _option, rows, _free: score[rows]):
                    break
            return
        [option] = group.options
        rows = np.flatnonzero(self.feasible(group, option))
        rows = rows[np.argsort(-score[rows], kind="stable")]
        room = fitting(self.free, option.pod_class.requests)[rows].clip(max=group.count)
        pods = np.clip(group.count - (room.cumsum() - room), 0, room)
        self.landings[group] += [(row, 0) for row in np.repeat(rows, pods).tolist()]
        for name, amount in option.pod_class.requests.items():
            self.free[name][rows] -= pods * amount

    def _place_each(self, turns: list[PodGroup], score: Score) -> list[PodGroup]:
        """Tries to place one pod for each turn. Returns the failed turns that are worth another try."""
        again: list[PodGroup] = []
        full: set[PodGroup] = set()
        for group in turns:
            if group not in full and not self._place_one(group, score):
                if group.follows or any(option.spreads for option in group.options):
                    again.append(group)
                else:
                    full.add(group)
        return again

    def _place_one(self, group: PodGroup, score: Score) -> bool:
        for index, option in enumerate(group.options):
            if option.sure and all(self._quotas[entry] >= each for entry, each in option.charges.items()):
                rows = np.flatnonzero(self.feasible(group, option))
                if len(rows):
                    self._land(group, index, int(rows[score(option, rows, self.free).argmax()]))
                    return True
        return False

    def feasible(self, group: PodGroup, option: Option) -> Mask:
        """Returns the nodes that would take the next pod of a group."""
        pod_class, mine = option.pod_class, [row for row, _ in self.landings[group][: None if group.apart else 1]]
        nodes = pod_class.reach if group.follows else pod_class.nodes or pod_class.reach
        if group.follows:
            beside = -1
            for link in group.follows:
                beside &= self._met.get(link, 0)
            nodes &= beside if beside and option.together else pod_class.nodes | beside
        for link in group.repels:
            nodes &= ~self._met.get(link, 0)
        for link in group.selected_by:
            nodes &= ~self._held.get(link, 0)
        feasible = self._nodes.mask(nodes)
        for name, amount in pod_class.requests.items():
            feasible = feasible & (self.free[name] >= amount)
        for name, share in pod_class.shares.items():
            feasible &= share.seats > self._taken.get(name, 0) // max(1, share.least)
        for link, rule in option.spreads:
            counted = np.bincount(self._counted.get(link, []), minlength=self._nodes.size)
            even = rule.without_lift()
            feasible &= np.append(even.quotas(totals(rule.codes, counted, len(rule.counts))) > 0, True)[rule.codes]
        if mine:
            for apart in group.apart:
                feasible &= (apart.codes < 0) | ~np.isin(apart.codes, apart.codes[mine])
            for together in option.together:
                feasible &= together.codes == together.codes[mine[0]]
        return feasible

    def _land(self, group: PodGroup, index: int, row: int) -> None:
        option = group.options[index]
        self.landings[group].append((row, index))
        for name, amount in option.pod_class.requests.items():
            self.free[name][row] -= amount
        for name, share in option.pod_class.shares.items():
            self._taken.setdefault(name, np.zeros(self._nodes.size, np.int64))[row] += max(1, share.least)
        for entry, each in option.charges.items():
            self._quotas[entry] -= each
        for link in group.repels:
            self._held[link] = self._held.get(link, 0) | self._domain(link.key, row)
        for link in group.selected_by:
            self._met[link] = self._met.get(link, 0) | self._domain(link.key, row)
            self._counted.setdefault(link, []).append(row)

    def _domain(self, key: str, row: int) -> Bits:
        node = self._nodes.records[row]
        if key == PER_NODE or node is None:
            return 1 << row
        return self._nodes.labels[key][node.labels[key]] if key in node.labels else 0
