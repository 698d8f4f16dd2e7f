"""Lower bounds for a plan: how many pods of each group get a node in every order.

`VolumeProof` settles most groups quickly. The rest need a `WorstCase`.
"""

from collections import Counter
from collections.abc import Hashable

import numpy as np

from deskfit.fleet.bits import Bits, Column
from deskfit.solver.budget import StepBudget
from deskfit.solver.joint_problem import JointProblem, Link, PodClass, PodGroup
from deskfit.solver.worst_case import PodKind, WorstCase

_STEPS_PER_RIVAL = 20
_MARGIN = 1 + 1e-9  # sums of floating-point shares must not tip a comparison


class LowerBounds:
    def __init__(self, problem: JointProblem, budget: StepBudget) -> None:
        self._problem, self._budget = problem, budget
        self.out_of_budget = False
        self._volumes = VolumeProof(problem)
        self._known: dict[Hashable, int] = {}
        self._contested: dict[Hashable, dict[PodKind, Bits]] = {}
        self._charged: Counter[Hashable] = Counter()
        members: dict[PodKind, list[PodGroup]] = {}
        for group in problem.groups:
            members.setdefault(PodKind(problem.classes(group)), []).append(group)
            self._charged.update(_highest_charges(group))
        self._members = {kind: frozenset(groups) for kind, groups in members.items()}
        self._count_choices({group: np.full(len(group.options), group.count) for group in problem.groups})
        self._count_choices({group: self._overflow(group) for group in problem.groups})

    def at_least(self, group: PodGroup) -> int:
        return self._placed_before_closing(group, len(group.options))

    def rivals(self, group: PodGroup) -> list[tuple[frozenset[PodGroup], Bits]]:
        """Returns the sets of like groups that can cost this one a seat, each with the nodes on which they can."""
        if (key := (self._problem.classes(group), group.count)) not in self._contested:
            case = self._worst_case(group, len(group.options), {})
            self._contested[key] = case.contested() if case else {}
        return [(self._members[kind], nodes) for kind, nodes in self._contested[key].items()]

    def _count_choices(self, counts: dict[PodGroup, Column]) -> None:
        """Notes the most pods of each group that get as far as each of its choices."""
        self._counts = counts
        self._totals = {kind: np.sum([counts[one] for one in groups], axis=0) for kind, groups in self._members.items()}
        self._known.clear()

    def _overflow(self, group: PodGroup) -> Column:
        """Bounds the pods that get as far as each choice: a fallback is taken only once those before it are full."""
        seated = [self._placed_before_closing(group, choices) for choices in range(len(group.options))]
        return group.count - np.maximum.accumulate(np.array(seated, np.int64))

    def _placed_before_closing(self, group: PodGroup, choices: int) -> int:
        """Bounds the pods of a group that are placed before one finds its first few choices closed."""
        options, classes = group.options[:choices], self._problem.classes(group)
        if not any(option.sure for option in options):
            return 0
        if self._volumes.fits(group, choices):
            return group.count
        linked = self._linked(group)
        rules = (*(rule.key for rule in group.apart), *group.follows, *(option.rules for option in options))
        rivals = frozenset((kind, *counts) for kind, counts in linked.items())
        if (key := (classes, group.count, rules, rivals)) not in self._known:
            case = self._worst_case(group, choices, linked)
            self._known[key] = case.fewest_placed() if case else 0
            self.out_of_budget |= not case or case.out_of_budget
        return self._known[key]

    def _linked(self, group: PodGroup) -> dict[PodKind, Column]:
        """Counts the other pods that repel the group's, or that its spreads count."""
        repels: dict[PodGroup, set[str]] = {}
        counted: dict[PodGroup, set[Link]] = {}
        for key, other in self._problem.repelling(group):
            repels.setdefault(other, set()).add(key)
        for link in {link for option in group.options for link, _ in option.spreads}:
            for other in self._problem.selected(link):
                counted.setdefault(other, set()).add(link)
        linked: dict[PodKind, Column] = {}
        for other in self._problem.in_order({*repels, *counted} - {group}):
            keys, links = frozenset(repels.get(other, ())), frozenset(counted.get(other, ()))
            kind = PodKind(self._problem.classes(other), keys, links, other.homes)
            linked[kind] = linked.get(kind, 0) + self._counts[other]
        return linked

    def _worst_case(self, group: PodGroup, choices: int, linked: dict[PodKind, Column]) -> WorstCase | None:
        """Builds the WorstCase of a group against all other pods. Returns None past the budget."""
        self._budget.begin()
        kinds = len(self._totals) + len(linked)
        if not self._budget.spend(kinds * _STEPS_PER_RIVAL * (1 + self._problem.nodes.size // 1000)):
            return None
        rivals = dict(self._totals)
        for kind, counts in (*linked.items(), (PodKind(self._problem.classes(group)), self._counts[group])):
            rivals[PodKind(kind.classes)] = rivals[PodKind(kind.classes)] - counts
        # A pod counts against a quota from its creation, whether or not it gets a node.
        own = _highest_charges(group)
        quotas = {entry: max(0, self._problem.quotas[entry] - self._charged[entry] + own[entry]) for entry in own}
        return WorstCase(self._problem, group, choices, rivals | linked, quotas, self._budget)


class VolumeProof:
    """Proves that a group fits, because all pods of the plan together are too small to close every node to it."""

    def __init__(self, problem: JointProblem) -> None:
        self._problem = problem
        self._known: dict[PodClass, tuple[np.ndarray, float]] = {}
        self._uses: dict[str, np.ndarray] = {}
        self._kinds = [problem.classes(group) for group in problem.groups]
        self._counts = np.array([group.count for group in problem.groups], float)

    def fits(self, group: PodGroup, choices: int | None = None) -> bool:
        """Tells whether all its pods are sure of a node under one of its first few choices."""
        problem, repelling = self._problem, Counter({rule.key: group.count - 1 for rule in group.apart})
        for key, other in problem.repelling(group):
            repelling[key] += other.count
        for option, pod_class in zip(group.options[:choices], problem.classes(group), strict=False):
            if option.sure and not (option.charges or option.spreads or option.together):
                if pod_class not in self._known:
                    self._known[pod_class] = self._weigh(pod_class)
                to_close, weight = self._known[pod_class]
                for key, pods in (+repelling).items():  # each such pod closes one domain, at worst the largest
                    weight += np.sort(np.bincount(problem.codes(key) + 1, to_close)[1:])[-pods:].sum()
                if weight * _MARGIN < to_close.sum():
                    return True
        return False

    def _weigh(self, pod_class: PodClass) -> tuple[np.ndarray, float]:
        """Returns the weight that closes each node, and that of all pods. A pod weighs its largest share of a node."""
        problem, usable = self._problem, self._problem.sure_room(pod_class) > 0
        present = {kind: any(problem.room(one)[usable].any() for one in kind) for kind in set(self._kinds)}
        weights, to_close = np.zeros(len(self._counts)), np.where(usable, np.inf, 0)
        for name, (free, need) in problem.needs(pod_class).items() if usable.any() else ():
            average = free[usable].mean(dtype=float)
            # Under a plugin, each pod takes a seat even if it uses up nothing of what others need.
            weights = np.maximum(weights, self._largest_uses(name).clip(name in pod_class.shares) / average)
            to_close = np.minimum(to_close, (free - need + 1).clip(0) / average)
        return to_close, float((weights * self._counts) @ [present[kind] for kind in self._kinds])

    def _largest_uses(self, name: str) -> np.ndarray:
        if name not in self._uses:
            uses = ([option.pod_class.most_use(name) for option in group.options] for group in self._problem.groups)
            self._uses[name] = np.array([max(each, default=0) for each in uses], float)
        return self._uses[name]


def _highest_charges(group: PodGroup) -> dict[Hashable, int]:
    """Returns the most that a group's pods take of each quota together."""
    entries = dict.fromkeys(entry for option in group.options for entry in option.charges)
    return {entry: group.count * max(option.charges.get(entry, 0) for option in group.options) for entry in entries}
