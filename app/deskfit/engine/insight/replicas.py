"""Finds the first replica of a workload that gets no node, by placing those before it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from deskfit.fleet.bits import Column
from deskfit.model.running import Owner, RunningPod
from deskfit.placement.assessment import Assessment
from deskfit.placement.counting import one_placement
from deskfit.placement.problem import Problem
from deskfit.placement.survey import Survey
from deskfit.placement.volumes import Ties


@contextmanager
def first_unplaced(assessment: Assessment) -> Iterator[tuple[int, Survey]]:
    """Its number, from 1, and the fleet as it finds it. If one valid run places them all, it is the first replica.

    The replicas before it stand in the fleet until the block ends.
    """
    pods = assessment.world.fleet.pods
    stand_ins: list[RunningPod] = []
    try:
        found = _fill(assessment, stand_ins) if assessment.on_nodes.at_least < assessment.wanted else None
        if found:
            yield found
    finally:
        for pod in stand_ins:
            pods.remove(pod.namespace, pod.name)
    if not found:
        yield 1, Survey(assessment.world, assessment.pod, _batches(assessment)[0][1])


def _batches(assessment: Assessment) -> list[tuple[int, Ties]]:
    """Consecutive replicas whose volumes allow the same nodes."""
    shared = assessment.ties
    return [
        (size, Ties(shared.places | own.places, shared.zones | own.zones, shared.blocked + own.blocked))
        for size, own in assessment.ordinals
    ] or [(assessment.wanted - len(assessment.kept), shared)]


def _fill(assessment: Assessment, stand_ins: list[RunningPod]) -> tuple[int, Survey] | None:
    fleet, pod = assessment.world.fleet, assessment.pod
    own = set(assessment.world.without)
    world = replace(assessment.world, without=own.difference(assessment.kept))
    # Where replicas run already is the likeliest placement.
    homes = fleet.pods.node_of[list(own)]
    cost = (~np.isin(np.arange(fleet.nodes.size), homes)).astype(np.int64)
    for size, ties in _batches(assessment):
        placed = _run(Survey(world, pod, ties).problems()[0], 0 if ties.blocked else size, cost)
        for slot in np.repeat(np.arange(len(placed)), placed).tolist():
            node = fleet.nodes.records[slot]
            assert node
            stand_ins.append(_stand_in(assessment, len(assessment.kept) + len(stand_ins) + 1, node.name))
            fleet.pods.put(stand_ins[-1])
        if placed.sum() < size:
            return len(assessment.kept) + len(stand_ins) + 1, Survey(world, pod, ties)
    return None


def _run(problem: Problem, wanted: int, cost: Column) -> Column:
    independent = not (problem.apart or problem.even or problem.together)
    return problem.room if independent and problem.room.sum() <= wanted else one_placement(problem, wanted, cost)


def _stand_in(assessment: Assessment, number: int, node: str) -> RunningPod:
    name = f"{assessment.subject.workload.name} (replica {number})"  # no real pod's name has a space
    return assessment.pod.on_node(node, name, Owner("Pod", name))
