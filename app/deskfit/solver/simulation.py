"""One run that follows the scheduler's scores, with the groups' pods evenly mixed. It is an estimate, not a bound."""

import numpy as np

from deskfit.fleet.bits import Bits, Column, Mask
from deskfit.solver.joint_problem import PER_NODE, JointProblem, Link, Option, PodGroup
from deskfit.solver.problem import totals

Landing = tuple[int, int]  # the node's slot, and the index of the option
_BEST = 100
# The fractional parts of its multiples are spread evenly, so no group always goes first.
_GOLDEN = 0.6180339887


def run_trial(problem: JointProblem, first: set[PodGroup]) -> dict[PodGroup, list[Landing]]:
    """The groups in `first` are waiting already. Pods that follow others come last."""
    turns = [
        (bool(group.follows), group not in first, (number + index * _GOLDEN % 1) / group.count, index)
        for index, group in enumerate(problem.groups)
        for number in range(min(group.count, problem.seats(group)))
    ]
    run = _Run(problem)
    run.place_all([problem.groups[turn[-1]] for turn in sorted(turns)])
    return run.landings


def can_be_starved(problem: JointProblem, victim: PodGroup) -> bool:
    """Looks for an order that leaves it short: the others come first, the choosiest ahead, and take its nodes."""
    wanted = problem.usable(victim)
    rivals = [group for group in problem.groups if group is not victim]
    rivals.sort(key=lambda group: (bool(group.follows), (problem.usable(group) & wanted).bit_count()))
    run = _Run(problem, problem.nodes.mask(wanted))
    for groups in (rivals, [victim]):
        run.place_all([group for group in groups for _ in range(min(group.count, problem.seats(group)))])
    return len(run.landings[victim]) < victim.count


class _Run:
    def __init__(self, problem: JointProblem, coveted: Mask | None = None) -> None:
        """With `coveted`, pods take those nodes first, whatever they prefer."""
        self._nodes, self._coveted = problem.nodes, coveted
        self.landings: dict[PodGroup, list[Landing]] = {group: [] for group in problem.groups}
        self._free = {name: column.copy() for name, column in problem.free.items()}
        self._quotas = dict(problem.quotas)
        self._taken: dict[str, Column] = {}  # by plugin
        self._held: dict[Link, Bits] = {}  # the domains of the pods that have a rule
        self._met: dict[Link, Bits] = {}  # and of those that it selects
        self._counted: dict[Link, list[int]] = {}
        self._preferences: dict[Option, Column] = {}

    def place_all(self, turns: list[PodGroup]) -> None:
        """A pod that a spread or its affinity held back gets another turn once others have landed."""
        while 0 < len(again := self._place_each(turns)) < len(turns):
            turns = again

    def _place_each(self, turns: list[PodGroup]) -> list[PodGroup]:
        """Returns the turns that are worth another try."""
        again: list[PodGroup] = []
        full: set[PodGroup] = set()
        for group in turns:
            if group not in full and not self._place(group):
                if group.follows or any(option.spreads for option in group.options):
                    again.append(group)
                else:
                    full.add(group)
        return again

    def _place(self, group: PodGroup) -> bool:
        for index, option in enumerate(group.options):
            if option.sure and all(self._quotas[entry] >= each for entry, each in option.charges.items()):
                rows = np.flatnonzero(self._feasible(group, option))
                if len(rows):
                    self._land(group, index, int(rows[self._scores(option, rows).argmax()]))
                    return True
        return False

    def _feasible(self, group: PodGroup, option: Option) -> Mask:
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
            feasible = feasible & (self._free[name] >= amount)
        for name, share in pod_class.shares.items():
            feasible &= share.seats > self._taken.get(name, 0) // max(1, share.least)
        for link, rule in option.spreads:
            counted = np.bincount(self._counted.get(link, []), minlength=self._nodes.size)
            even = rule._replace(lift=np.zeros_like(rule.lift))
            feasible &= np.append(even.quotas(totals(rule.codes, counted, len(rule.counts))) > 0, True)[rule.codes]
        if mine:
            for apart in group.apart:
                feasible &= (apart.codes < 0) | ~np.isin(apart.codes, apart.codes[mine])
            for together in option.together:
                feasible &= together.codes == together.codes[mine[0]]
        return feasible

    def _scores(self, option: Option, rows: Column) -> np.ndarray:
        """The pod's preferences, with LeastAllocated and BalancedAllocation over cpu and memory."""
        if self._coveted is not None:
            return self._coveted[rows]
        if option not in self._preferences:
            nothing = np.zeros(self._nodes.size, np.int64)
            self._preferences[option] = option.preference() if option.preference else nothing
        left = []
        for name in ("cpu", "memory"):
            if name in self._free and name in self._nodes.allocatable:
                after = self._free[name][rows] - option.pod_class.requests.get(name, 0)
                left.append(after / np.maximum(self._nodes.allocatable[name][rows], 1))
        # The scheduler breaks ties at random, which tends to the nodes with the fewest pods.
        score: np.ndarray = self._preferences[option][rows] + self._free["pods"][rows] * 1e-6
        if len(left) == 2:
            score += _BEST * ((left[0] + left[1]) / 2 - np.abs(left[0] - left[1]) / 2)
        return score

    def _land(self, group: PodGroup, index: int, row: int) -> None:
        option = group.options[index]
        self.landings[group].append((row, index))
        for name, amount in option.pod_class.requests.items():
            self._free[name][row] -= amount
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
