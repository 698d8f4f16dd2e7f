"""The most pods that any order places: of each demand, and of all together."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from deskfit.fleet.bits import Column
from deskfit.plan.flow import SINK, SOURCE, Network
from deskfit.solver.budget import StepBudget
from deskfit.solver.counting import at_most as most_replicas
from deskfit.solver.joint_problem import JointProblem, Link, PodClass, PodGroup, node_classes
from deskfit.solver.problem import UNLIMITED, Problem, Spread, totals

_SHARED = ("cpu", "memory", "pods")
# Past this many kinds of pod, only the most numerous are held against each other.
_MOST_KINDS = 200


def at_most(problem: JointProblem, demand: PodGroup, budget: StepBudget) -> int:
    """Its pods come first, and whatever other pods can do for them is done."""
    options = demand.options
    if not options:
        return 0
    rooms = [problem.room(option.footprint) for option in options]
    admitted = [_admitted(problem, option.charges) for option in options]
    common = {entry: min(one.charges.get(entry, 0) for one in options) for entry in options[0].charges}
    most = min(
        demand.count,
        _admitted(problem, {entry: each for entry, each in common.items() if each}),
        sum(min(int(room.sum()), limit) for room, limit in zip(rooms, admitted, strict=True)),
    )
    usable = [
        (option, room) for option, room, limit in zip(options, rooms, admitted, strict=True) if room.any() and limit
    ]
    if len(usable) > 1:
        return most_replicas(
            Problem(problem.joint_room([one.footprint for one, _ in usable]), demand.apart), most, budget
        )
    if not usable:
        return 0
    [(option, room)] = usable
    even = tuple(_lifted(problem, demand, link, rule) for link, rule in option.spreads)
    helped = any(other is not demand for link in demand.follows for other in problem.selected(link))
    return most_replicas(Problem(room, demand.apart, even, () if helped else option.together), most, budget)


def _admitted(problem: JointProblem, charges: Mapping[Hashable, int]) -> int:
    return min((problem.quotas[entry] // each for entry, each in charges.items()), default=UNLIMITED)


def _lifted(problem: JointProblem, demand: PodGroup, link: Link, rule: Spread) -> Spread:
    """Other pods that the constraint counts can raise its minimum."""
    lift = rule.lift
    for other in problem.selected(link):
        if other is not demand:
            room = np.sum([problem.room(option.footprint) for option in other.options], axis=0)
            lift = lift + np.minimum(totals(rule.codes, room, len(lift)), other.count)
    return rule._replace(lift=lift)


class Shortfall(NamedTuple):
    pods: int  # at least so many get no node
    demands: list[PodGroup]  # those that cannot all be served


def shortfall(problem: JointProblem, most: dict[PodGroup, int]) -> Shortfall:
    """What these demands lack together, beyond what each lacks alone. `most` holds what each could get alone."""
    if len(most) < 2:
        return Shortfall(0, [])
    kinds: dict[tuple[PodClass, ...], list[PodGroup]] = {}
    for demand, limit in most.items():
        if limit:
            kinds.setdefault(tuple(option.footprint for option in demand.options), []).append(demand)
    sizes = {kind: sum(most[demand] for demand in members) for kind, members in kinds.items()}
    sizes = dict(sorted(sizes.items(), key=lambda item: -item[1])[:_MOST_KINDS])
    found = [_over_quotas(problem, most), _over_domains(problem, most)]
    for resource in ("", *_SHARED):
        for weighted in (False, True):
            pods, short = _over_room(problem, sizes, resource, weighted=weighted)
            found.append(Shortfall(pods, [demand for kind in short for demand in kinds[kind]] if pods else []))
    return max(found, key=lambda one: one.pods)


def _taken(problem: JointProblem, footprint: PodClass, resource: str) -> tuple[str, int]:
    """What such a pod is counted by: the resource, or if that is empty, its device."""
    if not resource:
        if footprint.device:
            return footprint.device, footprint.smallest[footprint.device]
        for name, share in reversed(list(footprint.shares.items())):
            if share.least and name in problem.supplies:
                return name, share.least
    return (resource, footprint.smallest[resource]) if resource in footprint.smallest else ("", 0)


def _over_room(
    problem: JointProblem, sizes: dict[tuple[PodClass, ...], int], resource: str, *, weighted: bool
) -> tuple[int, list[tuple[PodClass, ...]]]:
    """A flow of pods, each taken to be as small as the smallest, or `weighted`, a flow of the resource itself."""
    taken = {one: _taken(problem, one, resource) for kind in sizes for one in kind}
    # A kind with a choice that needs none of it is not held back by it.
    weights = {kind: weight for kind in sizes if (weight := min(taken[one][1] for one in kind))}
    footprints = list(dict.fromkeys(one for kind in weights for one in kind))
    if not weights or (weighted and len({taken[one][1] for one in footprints}) == 1):
        return 0, []
    limits: dict[Hashable, Column] = {one: problem.room(one) for one in footprints}
    for name in {taken[one][0] for one in footprints}:
        users = [one for one in footprints if taken[one][0] == name]
        free = problem.supplies[name] if name in problem.supplies else problem.free[name]
        smallest = np.min([np.where(limits[one] > 0, taken[one][1], free + 1) for one in users], axis=0)
        limits[name] = free * (smallest <= free) if weighted else free // smallest
    demanded = {kind: sizes[kind] * (weight if weighted else 1) for kind, weight in weights.items()}
    if all(_has_ample_room(limits, kind, sum(sizes.values()), taken, weighted) for kind in weights):
        return 0, []
    columns, counts = node_classes(list(limits.values()))
    network = Network()
    for what, column in zip(limits, columns, strict=True):
        for group, (amount, count) in enumerate(zip(column, counts, strict=True)):
            if isinstance(what, PodClass):
                name, each = taken[what]
                network.connect(what, (group, name), amount * count * (each if weighted else 1))
            else:
                network.connect((group, what), SINK, amount * count)
    for kind, amount in demanded.items():
        network.connect(SOURCE, kind, amount)
        for footprint in kind:
            network.connect(kind, footprint, amount)
    lacking = sum(demanded.values()) - network.maximize()
    behind = network.bottlenecked()
    short = [kind for kind in weights if kind in behind]
    largest = max((weights[kind] for kind in short), default=1) if weighted else 1
    return -(-lacking // largest), short


def _has_ample_room(
    limits: dict[Hashable, Column],
    kind: tuple[PodClass, ...],
    pods: int,
    taken: dict[PodClass, tuple[str, int]],
    weighted: bool,
) -> bool:
    """Saves the flow where it is plain that it would find nothing. Skipping it is never unsound."""
    largest = max(each for _, each in taken.values()) if weighted else 1
    return any(int(limits[one].sum()) * (taken[one][1] if weighted else 1) >= pods * largest for one in kind)


def _over_quotas(problem: JointProblem, most: dict[PodGroup, int]) -> Shortfall:
    """The cheapest pods are admitted first. Entries that bind different pods add up."""
    charged: dict[Hashable, list[tuple[int, PodGroup]]] = {}
    for demand, limit in most.items():
        for entry in demand.options[0].charges if limit else ():
            if each := min(option.charges.get(entry, 0) for option in demand.options):
                charged.setdefault(entry, []).append((each, demand))
    found = []
    for entry, users in charged.items():
        left, refused = problem.quotas[entry], 0
        for each, demand in sorted(users, key=lambda user: user[0]):
            admitted = min(most[demand], left // each)
            left, refused = left - admitted * each, refused + most[demand] - admitted
        found.append(Shortfall(refused, [demand for _, demand in users]))
    return _added_up(found)


def _over_domains(problem: JointProblem, most: dict[PodGroup, int]) -> Shortfall:
    """Pods of several demands that all repel each other need a domain each."""
    groups: dict[Link, list[PodGroup]] = {}
    for demand, limit in most.items():
        for link in demand.repels & demand.selected_by if limit else ():
            groups.setdefault(link, []).append(demand)
    found = []
    for link, members in groups.items():
        if len(members) < 2:
            continue
        codes, network = problem.codes(link.key), Network()
        domains: set[int] = set()
        for demand in members:
            network.connect(SOURCE, demand, most[demand])
            usable = np.any([problem.room(option.footprint) for option in demand.options], axis=0)
            for code in np.unique(codes[usable]).tolist():
                network.connect(demand, code, most[demand])
                domains.add(code)
        for code in domains:
            network.connect(code, SINK, 1 if code >= 0 else UNLIMITED)
        found.append(Shortfall(sum(most[demand] for demand in members) - network.maximize(), members))
    return _added_up(found)


def _added_up(found: list[Shortfall]) -> Shortfall:
    pods, seen = 0, dict[PodGroup, None]()
    for one in sorted(found, key=lambda one: -one.pods):
        if one.pods and seen.keys().isdisjoint(one.demands):
            pods += one.pods
            seen |= dict.fromkeys(one.demands)
    return Shortfall(pods, list(seen))
