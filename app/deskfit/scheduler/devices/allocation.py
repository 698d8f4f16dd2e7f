"""The result of the DynamicResources filter for a pod with claims."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from deskfit.fleet.bits import Bits, Mask, from_mask, union
from deskfit.fleet.pods import as_column
from deskfit.model import kinds
from deskfit.model.device_claims import MOST_DEVICES, MOST_USERS, Alternative, ClaimSpec, ResourceClaim
from deskfit.model.findings import RuleId
from deskfit.model.names import HOSTNAME
from deskfit.model.pods import PodShape
from deskfit.scheduler.devices.cel import Unmodelled
from deskfit.scheduler.devices.expressions import Field
from deskfit.scheduler.devices.needs import MOST_CLAIMS, Needs, needs_of, template_of
from deskfit.scheduler.devices.room import Claims, Room, device_room, selected_by
from deskfit.scheduler.devices.table import ABSENT
from deskfit.scheduler.devices.view import DeviceView, yet_to_publish
from deskfit.scheduler.framework import PASSES, Blame, CycleState, FilterResult, Reason, Rejection, Supply
from deskfit.scheduler.scenario import Scenario
from deskfit.solver.problem import UNLIMITED, SelfAffinity

_RULE = RuleId.DEVICE_UNAVAILABLE


class DeviceReason(Reason):
    ABSENT = "{}", "wait for a device claim: {}", _RULE, Blame.VOLUMES
    OVERSIZED = (
        f"number of requested devices {{}} exceeds the claim limit of {MOST_DEVICES}",
        "are not tried",
        _RULE,
        Blame.VOLUMES,
    )
    ELSEWHERE = "resourceclaim not available on the node", "are out of reach of claim {}", _RULE, Blame.VOLUMES
    CANNOT_ALLOCATE = "cannot allocate all claims", "cannot allocate the devices", _RULE, Blame.ROOM


class DeviceState(NamedTuple):
    needs: Needs
    view: DeviceView
    free: Mask
    failing: Bits  # nodes on which the allocator may end in an error


def allocate(pod: PodShape, at: Scenario, cycle: CycleState) -> FilterResult:
    """Works out which nodes can serve a pod's claims, and for how many replicas. Raises Unmodelled."""
    needs, nodes = needs_of(at, pod.namespace, pod.device_claims), at.fleet.nodes
    if needs.oversized:
        return FilterResult((Rejection(DeviceReason.OVERSIZED, at.nodes, needs.oversized),))
    if needs.absent:  # it may be created at any moment, and then ask for anything
        rejections = [Rejection(DeviceReason.ABSENT, at.nodes, what) for what in needs.absent]
        return PASSES if at.targets_arrive else FilterResult(tuple(rejections))
    if needs.to_allocate:
        _require_view(at)
    rejections = [
        Rejection(DeviceReason.ELSEWHERE, at.nodes & ~nodes.matching_any(claim.nodes), claim.name)
        for claim in needs.pinned
    ]
    view = DeviceView(at)
    _refuse_unmodelled_devices(view, needs, cycle.attracted & ~cycle.tainted)
    free = view.free | view.held_by(needs.once)
    at_least, at_most = _room(view, needs, free)
    failing = _failing(view, needs, free) & cycle.eligible
    if failing or (needs.once and (at_most > 0)[at_least == 0].any()):
        at_least = np.zeros_like(at_least)
    elif view.table.updating:  # Kubernetes 1.34 allocates from such a pool, and later versions do not
        at_least = at_least * ~nodes.mask(view.named(view.table.updating))
    if full := from_mask(at_most == 0) & at.nodes:
        rejections.append(Rejection(DeviceReason.CANNOT_ALLOCATE, full))
    others = [len(claim.users) - _own_users(at, claim) for claim in needs.pinned if not at.others_leave]
    return FilterResult(
        rejections=tuple(rejections),
        capacity=at_most,
        sure_capacity=None if np.array_equal(at_least, at_most) else at_least,
        constraints=(SelfAffinity(HOSTNAME, np.arange(nodes.size)),) if _follow_the_first(needs) else (),
        limit=max(0, MOST_USERS - max(others, default=0)) if needs.once or needs.pinned else None,
        supply=_supply(view, needs, free),
        state=DeviceState(needs, view, free, failing),
    )


def _require_view(at: Scenario) -> None:
    fleet = at.fleet
    if kinds.RESOURCE_SLICE.name not in fleet.listed:
        raise Unmodelled("the view has no ResourceSlices, which tell the devices that these pods claim")
    # A file without claims, like one without pods, shows an idle cluster.
    unread = kinds.RESOURCE_CLAIM in fleet.sync_status.states or "ResourceClaim" in fleet.sync_status.incomplete
    if unread and kinds.RESOURCE_CLAIM.name not in fleet.listed:
        raise Unmodelled("the view lacks ResourceClaims, which tell the devices that are taken")


def _refuse_unmodelled_devices(view: DeviceView, needs: Needs, nodes: Bits) -> None:
    within_reach = view.on(nodes) | (view.table.homes == ABSENT)
    if (odd := selected_by(view, needs.to_allocate) & view.table.unmodelled & within_reach).any():
        device = view.table.devices[odd.argmax()]
        why = "draws on counters that are not in the view" if device.node else "can be reached from several nodes"
        raise Unmodelled(f"device {device.id} {device.unmodelled or why}")
    alternatives = [one for spec in needs.to_allocate for one in spec.alternatives]
    if any(
        (view.select(one).matching & view.tainted & within_reach).any()
        for one in alternatives
        if one.has_tolerations or one.admin_access
    ):
        raise Unmodelled("a device is tainted, and the claim has tolerations or adminAccess")


def _room(view: DeviceView, needs: Needs, free: Mask) -> Room:
    at = view.at
    room = device_room(view, needs, free, _assumed_claims(at))
    counters, wanted = view.table.counters, free & selected_by(view, needs.to_allocate)
    if (wanted & (counters.sets != ABSENT)).any():
        has_one_request = sum(len(spec.requests) for spec in needs.to_allocate) == 1
        sure = counters.one_of_each_set(wanted) if has_one_request else free & (counters.sets == ABSENT)
        room = room._replace(at_least=device_room(view, needs, sure, _assumed_claims(at)).at_least)
    if at.evict_below is not None and not at.others_leave:
        # No pod is evicted for its devices. But one that is evicted for other room leaves them to later replicas.
        unaided = DeviceView(replace(at, evict_below=None))
        opened = device_room(unaided, needs, unaided.free | unaided.held_by(needs.once), {}).at_most > 0
        room = Room(room.at_least * opened, room.at_most * opened)
    if at.nodes_recover and (starting := _starting(view, needs)):
        room = room._replace(at_most=np.where(at.fleet.nodes.mask(starting), UNLIMITED, room.at_most))
    return room


def _starting(view: DeviceView, needs: Needs) -> Bits:
    """Returns the nodes on which some request's devices are still to come, and every other request has some."""
    awaited, possible = 0, -1
    classes = {one.device_class for spec in needs.to_allocate for one in spec.alternatives}
    coming = {name: yet_to_publish(view, name) for name in classes}
    for request in (request for spec in needs.to_allocate for request in spec.requests):
        nodes = union(coming[one.device_class] for one in request)
        awaited |= nodes
        possible &= nodes | union(view.nodes_with(view.select(one).matching) for one in request)
    return awaited & possible


def _assumed_claims(at: Scenario) -> dict[int, list[Claims]]:
    """Returns, by node, the claims of pods that a what-if has put there. No ResourceClaim holds their devices."""
    pods, found = at.fleet.pods, defaultdict(list)
    classes = at.fleet.store(kinds.DEVICE_CLASS)
    for slot in at.split(as_column(pods.unallocated))[0].tolist():
        for pod in pods.each([slot]):
            specs = filter(None, (template_of(at.fleet, pod.namespace, one) for one in pod.unallocated[:MOST_CLAIMS]))
            taking = (s for s in specs if all(o.device_class in classes and not o.admin_access for o in s.alternatives))
            found[int(pods.node_of[slot])].append(tuple(taking))
    return found


def _failing(view: DeviceView, needs: Needs, free: Mask) -> Bits:
    """Returns the nodes on which the allocator may hit an error, depending on the order of the devices.

    One error on one node stops the pod everywhere.
    """
    found = 0
    for spec in needs.to_allocate:
        for one in spec.alternatives:
            selection = view.select(one)
            tested = selection.failing if one.amount is None or one.admin_access else selection.failing & free
            found |= view.nodes_with(tested) | (-1 if (tested & (view.table.homes == ABSENT)).any() else 0)
            if one.amount is None:
                found |= _failing_for_all(view, spec, one, selection.matching)
    return found


def _failing_for_all(view: DeviceView, spec: ClaimSpec, alternative: Alternative, matching: Mask) -> Bits:
    """Returns the nodes where allocationMode: All is an error: too many devices, a pool in flux, or a constraint."""
    counts = view.per_node(matching)
    found = from_mask(counts + sum(request[0].amount or 0 for request in spec.requests) > MOST_DEVICES)
    found |= view.named(view.table.updating)
    for constraint in spec.constraints:
        if constraint.covers(alternative):
            bound = [one for one in spec.alternatives if constraint.covers(one)]
            rows = selected_by(view, [ClaimSpec((tuple(bound),))]) & view.local
            values = view.table.column(Field("attributes", constraint.attribute))
            example = np.full(len(counts), ABSENT, np.int64)
            example[view.slots[rows]] = values[rows]
            found |= view.nodes_with(rows & ((values == ABSENT) | (values != example[view.slots])))
    return found


def _supply(view: DeviceView, needs: Needs, free: Mask) -> Supply | None:
    """Returns the free devices and how many one pod takes, or None if that number is not fixed beforehand."""
    alternatives = [one for spec in needs.each for one in spec.alternatives]
    if needs.once or any(one.amount is None for one in alternatives):
        return None
    amounts = [
        [0 if one.admin_access else one.amount or 0 for one in request]
        for spec in needs.each
        for request in spec.requests
    ]
    return Supply(view.per_node(free), sum(map(min, amounts)), sum(map(max, amounts)))


def _own_users(at: Scenario, claim: ResourceClaim) -> int:
    return len({pod.name for pod in at.fleet.pods.each(at.without)}.intersection(claim.users))


def _follow_the_first(needs: Needs) -> bool:
    return any(claim.spec.requests for claim in needs.once)
