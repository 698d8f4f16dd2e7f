"""Poses a rolling update: what the old pods are, and which of the rules see them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from deskfit.fleet.bits import Column
from deskfit.model.fields import Labels
from deskfit.model.names import REVISION_HASH, TEMPLATE_HASH
from deskfit.model.pods import PodShape
from deskfit.model.running import RunningPod
from deskfit.placement.board import Watch
from deskfit.placement.pod_affinity import apart_rule, selects
from deskfit.placement.problem import HOST_PORT, Problem
from deskfit.placement.rollout import RoomBeside
from deskfit.placement.room import demands
from deskfit.placement.survey import Survey


class Predecessors(NamedTuple):
    rules: list[Watch]
    placement: Problem | Column
    room_beside: RoomBeside | None
    alike: bool  # if not, each old pod stands for the worst of them, and only "completes" is proven
    modelled: bool


def same_shape(survey: Survey, problem: Problem) -> Predecessors:
    """The old pods differ in their revision alone. Their rules mirror the new pods', so those need no second look."""
    labels = {key: "earlier" if key in (TEMPLATE_HASH, REVISION_HASH) else v for key, v in survey.pod.labels.items()}
    return _relate(survey, problem, [labels], [], problem)


def earlier_template(survey: Survey, problem: Problem, earlier: Survey) -> Predecessors:
    return _relate(survey, problem, [earlier.pod.labels], [earlier.pod], earlier.problems()[0])


def running_pods(survey: Survey, problem: Problem, pods: list[RunningPod]) -> Predecessors:
    nodes = survey.world.fleet.nodes
    placement = np.bincount([nodes.slot_of[pod.node] for pod in pods], minlength=nodes.size)
    # Replicas share their equal parts, which makes telling their kinds apart cheap.
    kinds = list({(id(pod.requests), id(pod.anti_affinity), pod.ports): pod for pod in pods}.values())
    return _relate(survey, problem, list({id(pod.labels): pod.labels for pod in pods}.values()), kinds, placement)


def _relate(
    survey: Survey,
    problem: Problem,
    labels: list[Labels],
    old: Sequence[PodShape | RunningPod],
    placement: Problem | Column,
) -> Predecessors:
    fleet, pod = survey.world.fleet, survey.pod
    here = fleet.namespace_labels(pod.namespace)
    alike = modelled = True

    def any_of(answers: list[bool]) -> bool:
        nonlocal alike
        alike = alike and any(answers) == all(answers)
        return any(answers)

    repelled = {
        term.key for term in pod.anti_affinity if any_of([selects(fleet, term, pod.namespace, one) for one in labels])
    }
    # Old pods keep their old rules, and those bind the new pods too.
    keys = [{term.key for term in one.anti_affinity if term.selects(pod.namespace, here, pod.labels)} for one in old]
    repelled |= {key for key in set().union(*keys) if any_of([key in held for held in keys])}
    if pod.node_name:
        repelled.clear()
    clashes = [any(port.clashes(held) for port in pod.ports for held in one.ports) for one in old]
    if pod.ports and (not old or any_of(clashes)):
        repelled.add(HOST_PORT)
    rules = [Watch(rule, rule.key in repelled) for rule in problem.apart]
    for key in sorted(repelled - {rule.key for rule in problem.apart}):
        rules.append(Watch(apart_rule(fleet, key), sees_old=True, sees_new=False))

    for spreading in survey.spreadings:
        sees_old = any_of([spreading.constraint.counts(one) for one in labels])
        if spreading.rule:
            rules.append(Watch(spreading.rule, sees_old))
        modelled = modelled and (spreading.rule is not None or not sees_old)
    if pod.affinity:
        attract = any_of([all(selects(fleet, term, pod.namespace, one) for term in pod.affinity) for one in labels])
        rules += [Watch(rule, attract) for rule in problem.together]
        # Old pods beside another target open no further domain; old pods elsewhere would, for a while.
        if attract and not problem.together and old:
            where = placement.room if isinstance(placement, Problem) else placement
            modelled = modelled and not where[~fleet.nodes.mask(survey.attractions[0].nodes)].any()
    modelled = modelled and (alike or not (problem.even or problem.together))

    wanted = demands(pod.requests)
    held = [{name: demands(one.requests).get(name, 0) for name in wanted} for one in old] or [wanted]
    largest = {name: max(one[name] for one in held) for name in wanted}
    alike = alike and all(one == largest for one in held)
    room_beside = None if largest == wanted else RoomBeside(survey.free, wanted, largest)
    return Predecessors(rules, placement, room_beside, alike, modelled)
