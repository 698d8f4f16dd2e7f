"""The worst that the other pods of a plan can do to one group.

When the first of its pods has to wait, every node is closed to that pod. So the bound is the fewest of the group's own
pods that can have been placed in such a state.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from deskfit.fleet.bits import Bits, Column, Mask, from_mask
from deskfit.solver.budget import StepBudget
from deskfit.solver.choices import Charges, ChoiceRoom, Choices
from deskfit.solver.counting import count
from deskfit.solver.joint_problem import JointProblem, Link, Option, PodClass, PodGroup
from deskfit.solver.problem import UNLIMITED, Problem, Spread
from deskfit.solver.programme import NodeClasses, Programme

_FEW_DOMAINS = 16  # over more, a spread's minimum is taken to stay where it is
_STEPS_PER_VARIABLE = 8
_SMALLEST_WEIGHT = 1e-6  # the solver would drop a much smaller one
_STAYING = PodClass(0, 0, {}, {})  # a pod whose eviction is refused takes no new room


class PodKind(NamedTuple):
    """Pods as one group sees them: their classes, and how they bear on it besides taking room."""

    classes: tuple[PodClass, ...]
    repels: frozenset[str] = frozenset()  # topology keys
    counted: frozenset[Link] = frozenset()  # by these spreads of the group
    homes: Bits = 0  # nodes on which they may stay


class _Entry(NamedTuple):
    """The pods of a kind that take one of its choices."""

    kind: PodKind
    pod_class: PodClass
    most: int  # that take this choice or a later one
    room: Column


class _Dimension(NamedTuple):
    """Something that closes a node to a pod once too little of it is left."""

    free: Column
    need: int
    uses: Sequence[int]  # by one pod of each entry
    nodes: Mask  # those that it can close


class WorstCase:
    """A lower bound on one group's pods, under its first `choices` options, when all other pods do their worst.

    `rivals` has, for each kind, the most pods that get as far as each choice. `quotas` is what they leave.
    """

    def __init__(
        self,
        problem: JointProblem,
        group: PodGroup,
        choices: int,
        rivals: Mapping[PodKind, Column],
        quotas: Charges,
        budget: StepBudget,
    ) -> None:
        self._problem, self._group, self._quotas, self._budget = problem, group, quotas, budget
        self.out_of_budget = False
        self._options = [option for option in group.options[:choices] if option.sure]
        links = frozenset(link for option in self._options for link, _ in option.spreads)
        own = PodKind(problem.classes(group), frozenset(rule.key for rule in group.apart), links)
        classes = own.classes[: len(self._options)]
        self._rooms = [problem.sure_room(one) for one in classes]
        usable: Mask = np.any([*self._rooms, np.zeros(problem.nodes.size)], axis=0)
        self._own = [_Entry(own, one, group.count, problem.room(one).clip(max=group.count)) for one in classes]
        self._rivals = []
        for kind, counts in rivals.items():
            if kind.homes:
                self._rivals.append(_Entry(kind, _STAYING, counts[0], problem.nodes.mask(kind.homes) * counts[0]))
            for pod_class, most in zip(kind.classes, counts.tolist(), strict=True):
                room = problem.room(pod_class).clip(max=most)
                if (room := room if kind.repels or kind.counted else room * usable).any():
                    self._rivals.append(_Entry(kind, pod_class, most, room))
        self._entries = [*self._own, *self._rivals]

    def fewest_placed(self) -> int:
        is_alone = not self.contested() and not any(one.kind.repels or one.kind.counted for one in self._rivals)
        least = self._by_room_left(is_alone=is_alone)
        if is_alone or least == self._group.count or any(option.together for option in self._options):
            return least
        return max(least, self._by_programme())

    def contested(self) -> dict[PodKind, Bits]:
        """Returns the kinds of pod that can take room from the group, each with the nodes on which they can."""
        found: dict[PodKind, Bits] = {}
        for own, room in zip(self._own, self._rooms, strict=True):
            for name, (free, need) in self._problem.needs(own.pod_class).items():
                at_risk = self._left(free, name, self._rivals) // need < room
                for rival in self._rivals if at_risk.any() else ():
                    if rival.pod_class.most_use(name) and (nodes := from_mask(at_risk & (rival.room > 0))):
                        found[rival.kind] = found.get(rival.kind, 0) | nodes
        return found

    def _left(self, free: Column, name: str, entries: Sequence[_Entry]) -> Column:
        """Returns what is left of a resource if each node gets as many of these pods as it can take."""
        used = np.zeros(len(free))
        for device in {entry.pod_class.device for entry in entries}:
            users = [entry for entry in entries if entry.pod_class.device == device]
            most = np.sum([entry.room * float(entry.pod_class.most_use(name)) for entry in users], axis=0)
            if device:
                per_unit = max(entry.pod_class.most_use(name) / entry.pod_class.smallest[device] for entry in users)
                most = np.minimum(most, self._problem.free[device] * per_unit + 1e-3)
            used += most
        left: Column = free - np.minimum(used, free).astype(np.int64)
        return left

    def _by_room_left(self, *, is_alone: bool) -> int:
        """Counts as `check` does, on the room that is left if every node loses all that it can."""
        problem, group = self._problem, self._group
        closed = np.zeros(problem.nodes.size, np.bool_)
        for rival in self._rivals:
            for codes in map(problem.codes, rival.kind.repels):
                closed |= (codes >= 0) & np.isin(codes, codes[rival.room > 0])
        free, rooms = {}, []
        for option, own, room in zip(self._options, self._own, self._rooms, strict=True):
            sure = np.minimum(room, option.left) * ~closed
            for name, (before, need) in problem.needs(own.pod_class).items():
                free[name] = self._left(before, name, self._rivals)
                sure = np.minimum(sure, free[name] // need)
            if not is_alone and self._depends_on_where_others_go(option):
                sure = np.zeros_like(sure)
            spreads = tuple(rule.without_lift() for _, rule in option.spreads)
            rules = Problem(problem.room(own.pod_class), group.apart, spreads, option.together)
            rooms.append(ChoiceRoom(rules, sure, own.pod_class.requests, own.pod_class.device, option.charges))
        is_certain = is_alone and not any(rule.lift.any() for option in self._options for _, rule in option.spreads)
        least = Choices(rooms, free, self._quotas).at_least(
            group.count, lambda one: count(one, group.count, self._budget, search=is_certain).at_least
        )
        return min(least, self._before_others_fill_the_domain(rooms))

    def _depends_on_where_others_go(self, option: Option) -> bool:
        """Tells whether rivals can affect the option's rules by more than leaving less room on each node."""
        wide = [rule for rule in self._group.apart if not rule.per_node]
        crossing = len(wide) + len(option.spreads) + (bool(option.together) and bool(option.spreads)) > 1
        return crossing or any(one.kind.counted for one in self._rivals)

    def _before_others_fill_the_domain(self, rooms: list[ChoiceRoom]) -> int:
        """Limits the bound under self affinity, where the first pod picks a domain for all, unless another pod has."""
        if not any(option.together for option in self._options):
            return UNLIMITED
        if any(other is not self._group for link in self._group.follows for other in self._problem.selected(link)):
            return 0
        return UNLIMITED if all(one.sure[one.problem.room > 0].all() for one in rooms) else 1

    def _by_programme(self) -> int:
        problem, entries, own = self._problem, self._entries, range(len(self._own))
        dimensions = [list(self._dimensions(index)) for index in own]
        spreads = [rule for option in self._options for _, rule in option.spreads if not self._is_per_node(rule)]
        keys = sorted({key for entry in entries for key in entry.kind.repels if not problem.is_per_node(key)})
        every = [one for found in dimensions for one in found]
        traits = [*(one.room > 0 for one in entries), *(one.nodes for one in every), *map(problem.codes, keys)]
        amounts = [one.free * one.nodes for one in every]
        among = np.any([one.room for one in entries], axis=0)
        nodes = NodeClasses(among, [*traits, *(rule.codes for rule in spreads)], amounts, len(entries))
        self._budget.begin()
        if not self._budget.spend(len(nodes.sizes) * len(entries) * _STEPS_PER_VARIABLE):
            self.out_of_budget = True
            return 0
        programme = Programme(problem, nodes, [(one.pod_class, one.room) for one in entries])
        placed = programme.everywhere(dict.fromkeys(own, 1))
        programme.at_most(placed, self._group.count - 1)
        for first, entry in enumerate(self._rivals, len(own)):
            later = [index for index in range(first, len(entries)) if entries[index].kind is entry.kind]
            programme.at_most(programme.everywhere(dict.fromkeys(later, 1)), entry.most)
        repelled = [(problem.codes(key), self._repelled_flags(programme, key)) for key in keys]
        for index, option in enumerate(self._options):
            skewed = [
                (rule.codes, self._skewed_flags(programme, link, rule))
                for link, rule in option.spreads
                if not self._is_per_node(rule)
            ]
            used_up = (np.zeros(problem.nodes.size, np.int64), self._quota_flags(programme, option))
            _close_every_node(programme, dimensions[index], [*repelled, *skewed, used_up])
        return int(np.clip(programme.minimum(placed, self._group.count), 0, self._group.count))

    def _dimensions(self, index: int) -> Iterator[_Dimension]:
        """Yields what can close a node to one option. It leaves out what cannot run out before the seats do."""
        problem, entries, room = self._problem, self._entries, self._rooms[index]
        own, usable = entries[index], room > 0
        others = [entry for entry in entries if entry is not own]
        covered = ~usable
        for name, (free, need) in problem.needs(own.pod_class).items():
            if (at_risk := self._left(free, name, others) // need < room).any():
                uses = [need if entry is own else entry.pod_class.most_use(name) for entry in entries]
                yield _Dimension(free, need, uses, at_risk)
                covered |= at_risk & (free // need == room)
        yield _Dimension(room, 1, [entry is own for entry in entries], ~covered)
        for key in sorted({key for entry in entries for key in entry.kind.repels if problem.is_per_node(key)}):
            uses = [key in entry.kind.repels for entry in entries]
            yield _Dimension(np.ones_like(room), 1, uses, usable & (problem.codes(key) >= 0))
        for link, rule in self._options[index].spreads:
            if self._is_per_node(rule):
                quotas = np.append(rule.without_lift().quotas(), UNLIMITED)[rule.codes]
                yield _Dimension(quotas, 1, [link in entry.kind.counted for entry in entries], usable)

    def _is_per_node(self, rule: Spread) -> bool:
        return len(rule.counts) > _FEW_DOMAINS and self._problem.is_per_node(rule.key)

    def _repelled_flags(self, programme: Programme, key: str) -> dict[int, list[int]]:
        """Adds a flag for each domain, which can be set only if a pod that repels the group's is there."""
        repelling = [key in entry.kind.repels for entry in self._entries]
        flags = {}
        for domain, pods in programme.by_domain(self._problem.codes(key), repelling).items():
            flags[domain] = [flag := programme.flag()]
            programme.at_least({**pods, flag: -1}, 0)
        return flags

    def _skewed_flags(self, programme: Programme, link: Link, rule: Spread) -> dict[int, list[int]]:
        """Adds a flag for each domain, which can be set only if it is maxSkew above the spread's minimum."""
        counted = programme.by_domain(rule.codes, [link in entry.kind.counted for entry in self._entries])
        lowest = min(rule.without_lift().minimum(), UNLIMITED)
        large = int(rule.counts.max(initial=0)) + rule.skew + sum(entry.most for entry in self._entries)
        can_rise = not rule.too_few and 0 < rule.binding.sum() <= _FEW_DOMAINS
        rise = programme.variable(large * can_rise)
        emptiest = {domain: programme.flag() for domain in np.flatnonzero(rule.binding * can_rise).tolist()}
        programme.at_least(dict.fromkeys(emptiest.values(), 1), int(can_rise))
        for domain, flag in emptiest.items():
            programme.at_most({**counted.get(domain, {}), rise: -1, flag: large}, large + lowest - rule.counts[domain])
        flags = {}
        for domain, pods in counted.items():
            flags[domain] = [flag := programme.flag()]
            needed = lowest + rule.skew - int(rule.counts[domain])
            programme.at_least({**pods, rise: -1, flag: -(large + max(needed, 0))}, min(needed, 0) - large)
        return flags

    def _quota_flags(self, programme: Programme, option: Option) -> dict[int, list[int]]:
        """Adds a flag for each quota, which can be set only if the group's own pods have used it up."""
        flags = []
        for entry, each in option.charges.items():
            to_use_up = max(self._quotas[entry] - each + 1, 0)
            charges = {index: one.charges.get(entry, 0) / each for index, one in enumerate(self._options)}
            flags.append(flag := programme.flag())
            programme.at_least({**programme.everywhere(charges), flag: -to_use_up / each}, 0)
        return {0: flags}


def _close_every_node(
    programme: Programme, dimensions: list[_Dimension], flags: list[tuple[Column, dict[int, list[int]]]]
) -> None:
    """Requires of each usable node that a flag of one of its domains is set, or that a dimension has run out."""
    nodes = programme.nodes
    domains = [(nodes.each(np.minimum, codes), by_domain) for codes, by_domain in flags]
    columns = [(one, nodes.each(np.minimum, one.nodes), nodes.each(np.minimum, one.free)) for one in dimensions]
    for index, size in enumerate(nodes.sizes):
        found = [_weights(one, free[index]) for one, applies, free in columns if applies[index] and free[index]]
        if not found or any(applies[index] and not free[index] for _, applies, free in columns):
            continue
        excused = {flag: size for codes, by_domain in domains for flag in by_domain.get(codes[index], ())}
        # No pod helps to close two nodes, each through another dimension.
        for weights in np.max(found, axis=0).tolist():
            programme.at_least(programme.on(index, weights) | excused, size)
        if len(found) > 1:
            closed = [programme.variable(size) for _ in found]
            programme.at_least(dict.fromkeys(closed, 1) | excused, size)
            for variable, by_unit in zip(closed, found, strict=True):
                for weights in by_unit.tolist():
                    programme.at_least(programme.on(index, weights) | {variable: -1}, 0)


def _weights(dimension: _Dimension, free: int) -> np.ndarray:
    """Weighs one pod of each entry, so that pods which close a node weigh 1 or more.

    It does so in three ways, by rounding up to different units. Together they keep fractions of pods from doing much.
    """
    to_close = free - dimension.need + 1
    uses = np.minimum(dimension.uses, to_close)
    units = np.array([[1], [dimension.need], [max(uses.max(), 1)]])
    weights: np.ndarray = np.maximum(-(-uses // units) / -(-to_close // units), _SMALLEST_WEIGHT * (uses > 0))
    return weights
