"""Describes the old pods of a rolling update: where they are, what they hold, and which rules count them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from deskfit.fleet.bits import Column
from deskfit.model.device_claims import ClaimSpec
from deskfit.model.fields import Labels
from deskfit.model.pod_info import PodInfo
from deskfit.model.pods import PodShape
from deskfit.scheduler.devices.allocation import DeviceState
from deskfit.scheduler.devices.cel import Unmodelled
from deskfit.scheduler.devices.needs import needs_of
from deskfit.scheduler.devices.room import selected_by
from deskfit.scheduler.filtering import FilterResults
from deskfit.scheduler.plugins.dynamic_resources import DynamicResources
from deskfit.scheduler.plugins.inter_pod_affinity import anti_affinity_over, selects
from deskfit.scheduler.plugins.node_resources_fit import NodeResourcesFit, demands
from deskfit.solver.problem import HOST_PORT, Problem
from deskfit.solver.rollout import RoomBeside
from deskfit.solver.search import CountedConstraint
from deskfit.workloads.replica_fit import ReplicaFit

_COUNTED_APART = (NodeResourcesFit, DynamicResources)  # for these, what an old pod holds is known
_PLACES = "places on devices"  # as a resource, of which a new pod takes one


class Predecessors(NamedTuple):
    rules: list[CountedConstraint]
    placement: Problem | Column
    room_beside: RoomBeside | None
    alike: bool  # if not, each old pod stands for the worst of them, and only "completes" is proven
    modelled: bool


def same_shape(new: ReplicaFit, problem: Problem) -> Predecessors:
    """Describes old pods that differ only in revision. Their rules mirror the new pods', so they are not read again."""
    revision = new.resolved.workload.adapter.revision_label
    return _relate(new, problem, [{**new.pod.labels, revision: "earlier"}], [], problem)


def earlier_template(new: ReplicaFit, problem: Problem, earlier: ReplicaFit) -> Predecessors:
    pods = [choice.pod for choice in earlier.choices] or [earlier.pod]
    return _relate(new, problem, [earlier.pod.labels], pods, earlier.problem)


def running_pods(new: ReplicaFit, problem: Problem, pods: list[PodInfo]) -> Predecessors:
    nodes = new.scenario.fleet.nodes
    placement = np.bincount([nodes.slot_of[pod.node] for pod in pods], minlength=nodes.size)
    # Replicas share one object for each equal part, so comparing ids finds the distinct pods cheaply.
    kinds = list({(id(pod.requests), id(pod.anti_affinity), pod.ports): pod for pod in pods}.values())
    return _relate(new, problem, list({id(pod.labels): pod.labels for pod in pods}.values()), kinds, placement)


def _relate(
    new: ReplicaFit,
    problem: Problem,
    labels: list[Labels],
    old: Sequence[PodShape | PodInfo],
    placement: Problem | Column,
) -> Predecessors:
    filtered, choices = new.now, [choice.pod for choice in new.choices]
    fleet, pod = filtered.scenario.fleet, filtered.pod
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
    rules = [CountedConstraint(rule, rule.key in repelled) for rule in problem.anti_affinity]
    for key in sorted(repelled - {rule.key for rule in problem.anti_affinity}):
        rules.append(CountedConstraint(anti_affinity_over(fleet, key), sees_old=True, sees_new=False))

    for state in filtered.spread_states:
        sees_old = any_of([state.constraint.counts(one) for one in labels])
        if state.rule:
            rules.append(CountedConstraint(state.rule, sees_old))
        modelled = modelled and (state.rule is not None or not sees_old)
    if pod.affinity:
        attract = any_of([all(selects(fleet, term, pod.namespace, one) for term in pod.affinity) for one in labels])
        rules += [CountedConstraint(rule, attract) for rule in problem.self_affinity]
        # Old pods beside another target open no further domain; old pods elsewhere would, for a while.
        if attract and not problem.self_affinity and old:
            where = placement.room if isinstance(placement, Problem) else placement
            modelled = modelled and not where[~fleet.nodes.mask(filtered.alternatives[0].nodes)].any()
    modelled = modelled and (alike or not (problem.spreads or problem.self_affinity))

    room_beside, same_size, bounded = _room_beside(filtered, old, choices)
    modelled = modelled and bounded and len(problem.spreads) == len(filtered.spreads)
    return Predecessors(rules, placement, room_beside, alike and same_size, modelled)


def _room_beside(
    filtered: FilterResults, old: Sequence[PodShape | PodInfo], choices: Sequence[PodShape]
) -> tuple[RoomBeside | None, bool, bool]:
    """Returns the room that old pods leave, whether that is exact, and whether it is safe to count on.

    The room is None if each old pod takes one new pod's place.
    """
    if choices:
        names = {name for choice in choices for name in choice.requests}
        held = [{name: amount for name, amount in one.requests.items() if name in names} for one in old]
        exact = all(any(one == choice.requests for choice in choices) for one in held)
        return None, exact, all(any(_within(one, choice.requests) for choice in choices) for one in held)
    wanted = demands(filtered.pod.requests)
    held = [{name: demands(one.requests).get(name, 0) for name in wanted} for one in old] or [wanted]
    largest = {name: max(one[name] for one in held) for name in wanted}
    others = [result.capacity for plugin, result in filtered.results.items() if plugin not in _COUNTED_APART]
    capacities = tuple(capacity for capacity in others if capacity is not None)
    beside = None if largest == wanted else RoomBeside(filtered.free, wanted, largest, capacities)
    return beside, all(one == largest for one in held), True


def _within(requests: dict[str, int], most: dict[str, int]) -> bool:
    return all(amount <= most.get(name, 0) for name, amount in requests.items())


class _Cost(NamedTuple):
    """The places that one old pod takes from new ones."""

    places: int
    exact: bool  # if not, `places` is an upper bound


def holding_devices(
    old: Predecessors, choices: Sequence[FilterResults], earlier: PodShape | None, running: Sequence[PodInfo]
) -> Predecessors:
    """Adds the devices that old pods hold. With no running pods or earlier template, they have the new pods' claims."""
    claiming = [one for one in choices if one.state(DynamicResources)]
    if not claiming:
        return old
    costs = [_cost(one, earlier, running) for one in claiming]
    filtered, cost, result = claiming[0], costs[0], claiming[0].results[DynamicResources]
    if len(choices) > 1:  # each old pod is counted as one seat of any choice, which is enough if it holds no more
        holds_one = all(one and one.places <= 1 for one in costs) and not result.constraints
        return old._replace(alike=False, modelled=old.modelled and holds_one)
    if cost is None or result.capacity is None:
        return old._replace(modelled=False)
    if not filtered.pod.affinity:  # under pod affinity they are counted already
        old = old._replace(rules=[*old.rules, *(CountedConstraint(rule, True) for rule in result.constraints)])
    if cost == _Cost(1, exact=True) and result.sure_capacity is None and old.room_beside is None:
        return old
    wanted = demands(filtered.pod.requests)
    beside = old.room_beside or RoomBeside(filtered.free, wanted, wanted)
    places = result.capacity if result.sure_capacity is None else result.sure_capacity
    return old._replace(
        room_beside=RoomBeside(
            beside.free | {_PLACES: places}, beside.new | {_PLACES: 1}, beside.old | {_PLACES: cost.places}
        ),
        alike=old.alike and cost.exact and result.sure_capacity is None,
    )


def _cost(filtered: FilterResults, earlier: PodShape | None, running: Sequence[PodInfo]) -> _Cost | None:
    state: DeviceState = filtered.results[DynamicResources].state
    try:
        cost = _of_running(state, running) if running else _of_template(state, earlier or filtered.pod)
    except Unmodelled:
        return None
    # Another device can starve those that the new pods select.
    may_starve = (state.view.table.counters.sets[selected_by(state.view, state.needs.each)] >= 0).any()
    return None if may_starve and cost != _Cost(1, exact=True) else cost


def _of_template(state: DeviceState, before: PodShape) -> _Cost | None:
    view, needs = state.view, state.needs
    then = needs_of(view.at, before.namespace, before.device_claims)
    if then.absent or then.once != needs.once:
        return None
    if then.each == needs.each:
        return _Cost(1, exact=True)
    theirs, ours = selected_by(view, then.each), selected_by(view, needs.each)
    if not (theirs & ours).any():
        return _Cost(0, exact=True)
    if any(one.amount is None for spec in then.each for one in spec.alternatives):
        return None
    most = sum(max(one.amount or 0 for one in request) for spec in then.each for request in spec.requests)
    return _Cost(most, exact=most == 1 and _takes_one(needs.each) and not (theirs & ~ours).any())


def _of_running(state: DeviceState, running: Sequence[PodInfo]) -> _Cost | None:
    view, needs = state.view, state.needs
    if not all(pod.name in claim.users for claim in needs.once for pod in running):
        return None
    wanted = selected_by(view, needs.each)
    costs = set()
    for pod in running:
        claims = [claim for claim in view.claims_of(pod.namespace, pod.name) if claim not in needs.once + needs.pinned]
        rows = [view.table.row_of.get(device) for claim in claims for device in claim.devices]
        held = sum(row is not None and bool(wanted[row]) for row in rows)
        if held and len(claims) == len(needs.each) and {claim.spec for claim in claims} == set(needs.each):
            costs.add(_Cost(1, exact=True))
        else:
            costs.add(_Cost(held, exact=not held or _takes_one(needs.each)))
    return costs.pop() if len(costs) == 1 else _Cost(max(costs).places, exact=False)


def _takes_one(claims: Sequence[ClaimSpec]) -> bool:
    requests = [request for spec in claims for request in spec.requests]
    plain = not any(spec.constraints for spec in claims)
    return plain and len(requests) == 1 and all(one.amount == 1 for one in requests[0])
