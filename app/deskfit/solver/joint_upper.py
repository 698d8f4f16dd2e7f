"""Upper bounds for a plan: the most pods that any order places, of each group and of several together."""

from collections import Counter
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from deskfit.solver import counting
from deskfit.solver.budget import StepBudget
from deskfit.solver.choices import Choices
from deskfit.solver.joint_problem import MOST_CLASSES, JointProblem, Link, PodClass, PodGroup
from deskfit.solver.problem import Problem, Spread, totals
from deskfit.solver.programme import NodeClasses, Programme

# Past this many kinds of pod, only the most numerous go into the programme.
_MOST_KINDS = 200


def at_most(problem: JointProblem, group: PodGroup, budget: StepBudget) -> int:
    """Bounds a group's pods from above: they come first, and other pods do all they can for their rules."""
    is_helped = any(other is not group for link in group.follows for other in problem.selected(link))
    rooms = []
    for option in group.options:
        spreads = tuple(_lifted(problem, group, link, rule) for link, rule in option.spreads)
        own = Problem(problem.room(option.pod_class), group.apart, spreads, () if is_helped else option.together)
        rooms.append(problem.choice(option.pod_class, own)._replace(charges=option.charges))
    if not rooms:
        return 0
    choices = Choices(rooms, problem.free, problem.quotas)
    return counting.at_most(choices.widest, min(group.count, choices.limit), budget)


def _lifted(problem: JointProblem, group: PodGroup, link: Link, rule: Spread) -> Spread:
    """Lets the other pods that a spread counts raise its minimum."""
    lift = rule.lift
    for other in problem.selected(link):
        if other is not group and other.options:
            room = np.sum([problem.room(option.pod_class) for option in other.options], axis=0)
            lift = lift + np.minimum(totals(rule.codes, room, len(lift)), other.count)
    return rule._replace(lift=lift)


class _Kind(NamedTuple):
    """Groups that the programme does not tell apart."""

    classes: tuple[PodClass, ...]
    charges: tuple[frozenset[tuple[Hashable, int]], ...]  # for each class
    cliques: frozenset[Link]  # anti-affinity rules; a domain takes only one of the pods that share a rule


def shortfall(problem: JointProblem, most: Mapping[PodGroup, int]) -> tuple[int, list[PodGroup]]:
    """Returns how many pods these groups lack together, and which groups those are. `most` is what each gets alone."""
    kinds = _kinds(problem, most)
    if sum(map(len, kinds.values())) < 2:
        return 0, []
    entries = [(kind, index) for kind in kinds for index in range(len(kind.classes))]
    sizes = {kind: sum(most[group] for group in groups) for kind, groups in kinds.items()}
    rooms = [(kind.classes[at], np.minimum(problem.room(kind.classes[at]), sizes[kind])) for kind, at in entries]
    cliques = list(dict.fromkeys(link for kind in kinds for link in sorted(kind.cliques, key=str)))
    traits = [room > 0 for _, room in rooms] + [problem.domains(key) for key in sorted({one.key for one in cliques})]
    amounts = [
        np.minimum(free, sum(room * float(pod_class.least_use(name)) for pod_class, room in rooms))
        for name, free in {**problem.free, **problem.supplies}.items()
    ]
    nodes = NodeClasses(np.any([room for _, room in rooms], axis=0), traits, amounts, len(rooms))
    programme = Programme(problem, nodes, rooms)
    for entry, left in problem.quotas.items():
        charges = (dict(kind.charges[at]).get(entry, 0) for kind, at in entries)
        if charged := {index: each for index, each in enumerate(charges) if each}:
            unit = min(charged.values())
            programme.at_most(programme.everywhere({at: each / unit for at, each in charged.items()}), left / unit)
    for link in cliques:
        _one_in_each_domain(problem, programme, link.key, [link in kind.cliques for kind, _ in entries])
    shared = [terms.keys() for terms, _, _ in programme.rows]
    pods = {kind: programme.everywhere({at: 1 for at, one in enumerate(entries) if one[0] is kind}) for kind in kinds}
    for kind, terms in pods.items():
        programme.at_most(terms, sizes[kind])
    lacking = sum(sizes.values()) + programme.minimum({one: -1 for terms in pods.values() for one in terms})
    if lacking <= 0:
        return 0, []
    # The kinds that have pods left over, and those whose pods are in their way.
    used = {kind: {one for one in terms if programme.values[one] > 0.01} for kind, terms in pods.items()}
    short = [kind for kind in kinds if sum(programme.values[one] for one in pods[kind]) < sizes[kind] - 0.01]
    for kind in short:
        beside = set().union(*(row for row in shared if not row.isdisjoint(pods[kind])))
        short += [other for other in kinds if other not in short and used[other] & beside]
    return int(lacking), [group for kind in short for group in kinds[kind]]


def _kinds(problem: JointProblem, most: Mapping[PodGroup, int]) -> dict[_Kind, list[PodGroup]]:
    groups = [group for group, limit in most.items() if limit]
    members = Counter(link for group in groups for link in group.repels & group.selected_by)
    is_varied = len({option.pod_class for group in groups for option in group.options}) > _MOST_KINDS
    kinds: dict[_Kind, list[PodGroup]] = {}
    for group in groups:
        classes = problem.classes(group) if is_varied else tuple(option.pod_class for option in group.options)
        # `most` already counts a group's anti-affinity to itself, so among many groups only shared rules get rows.
        cliques = {link for link in group.repels & group.selected_by if members[link] > 1 or len(groups) < MOST_CLASSES}
        charges = tuple(frozenset(option.charges.items()) for option in group.options)
        kinds.setdefault(_Kind(classes, charges, frozenset(cliques)), []).append(group)
    return dict(sorted(kinds.items(), key=lambda item: -sum(most[group] for group in item[1]))[:_MOST_KINDS])


def _one_in_each_domain(problem: JointProblem, programme: Programme, key: str, members: list[bool]) -> None:
    if not problem.is_per_node(key):
        for terms in programme.by_domain(problem.codes(key), members).values():
            programme.at_most(terms, 1)
        return
    for index, code in enumerate(programme.nodes.each(np.minimum, problem.codes(key))):
        if code >= 0:
            programme.at_most(programme.on(index, members), programme.nodes.sizes[index])
