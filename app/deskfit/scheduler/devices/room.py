"""How many pods with given claims each node's devices serve.

The scheduler gives a pod the first devices that will do, and drivers list them in any order. So the answer is a range.
It is exact for the usual claims: a number of like devices, or one device with preferences.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from itertools import chain, combinations
from typing import NamedTuple

import numpy as np

from deskfit.fleet.bits import Column, Mask
from deskfit.model.device_claims import MOST_DEVICES, Alternative, ClaimSpec, MatchAttribute, Request
from deskfit.scheduler.devices.expressions import Field
from deskfit.scheduler.devices.needs import Needs
from deskfit.scheduler.devices.table import ABSENT
from deskfit.scheduler.devices.view import DeviceView
from deskfit.solver.problem import UNLIMITED, joint_codes, totals

Claims = tuple[ClaimSpec, ...]  # of one pod
_MOST_REQUESTS = 5  # a pod with more is not sure of its devices
_ROWS_PER_STEP = 1000
_Tally = Callable[[Mask], Column]  # counts devices: on each node, or in each part of one


class Room(NamedTuple):
    """The pods that each node serves. The two differ where it may matter which devices a pod is given."""

    at_least: Column
    at_most: Column


def device_room(view: DeviceView, needs: Needs, free: Mask, earlier: Mapping[int, Sequence[Claims]]) -> Room:
    """Bounds the pods with these needs that each node's free devices serve.

    `earlier` holds, by node, the claims of pods that are taken to be there but hold no devices yet.
    """
    first = tuple(spec for spec in needs.to_allocate if spec.requests)
    later = tuple(spec for spec in needs.each if spec.requests)
    if not first:
        unlimited = np.full(view.at.fleet.nodes.size, UNLIMITED, np.int64)
        return Room(unlimited, unlimited)
    if first[0].alternatives[0].admin_access:  # it may use any device, and takes none
        free, earlier, later = np.ones(len(free), np.bool_), {}, ()
    at_least, at_most = _room(view, first, free)
    if later != first:  # shared claims are allocated once
        at_most = (at_most > 0) * (_room(view, later, free).at_most if later else UNLIMITED)
    wanted = selected_by(view, first) & free
    cost_of = cache(lambda claims: _most_taken(view, claims, wanted, view.per_node))
    for slot, pods in earlier.items():
        alike = sum(claims == first for claims in pods)
        at_least[slot] -= alike + sum(cost_of(claims)[slot] for claims in pods if claims != first)
        at_most[slot] -= alike
    return Room(at_least.clip(0) if later else (at_least > 0) * UNLIMITED, at_most.clip(0))


def selected_by(view: DeviceView, claims: Sequence[ClaimSpec]) -> Mask:
    """Returns the devices that any request of these claims could get."""
    return _matching(view, (alternative for spec in claims for alternative in spec.alternatives))


def _matching(view: DeviceView, alternatives: Iterable[Alternative]) -> Mask:
    found = np.zeros(len(view.table), np.bool_)
    for alternative in alternatives:
        found |= view.select(alternative).matching
    return found


def _room(view: DeviceView, claims: Claims, free: Mask) -> Room:
    """Bounds the pods with these claims. A constraint splits a node into parts, of which a pod uses one."""
    requests = [request for spec in claims for request in spec.requests]
    view.spend(
        sum(map(len, requests)) * 2 ** min(len(requests), _MOST_REQUESTS) * (1 + len(view.table) // _ROWS_PER_STEP)
    )
    at_most = _at_most(view, requests, free, view.per_node)
    constraints = [(spec, constraint) for spec in claims for constraint in spec.constraints]
    for spec, constraint in constraints:
        if bound := [request for request in spec.requests if all(map(constraint.covers, request))]:
            at_most = np.minimum(at_most, _by_part(view, [constraint], partial(_at_most, view, bound, free)))
    if len(requests) == 1 and not constraints and not view.at.others_leave and view.at.evict_below is None:
        at_most = np.minimum(at_most, _at_most_in_order(view, requests[0], free))
    at_least = _by_part(view, [one for _, one in constraints], partial(_at_least, view, claims, free))
    if any(len(claims) > 1 or not all(map(one.covers, spec.alternatives)) for spec, one in constraints):
        at_least = at_least.clip(max=1)  # the first pod may take devices from several parts
    return Room(at_least, at_most)


def _by_part(view: DeviceView, constraints: list[MatchAttribute], count: Callable[[_Tally], Column]) -> Column:
    """Counts in each part of a node whose devices agree in these attributes, and adds the parts up."""
    if not constraints:
        return count(view.per_node)
    view.spend(len(constraints) * (1 + len(view.table) // _ROWS_PER_STEP))
    values = [view.table.column(Field("attributes", one.attribute)) for one in constraints]
    rows = np.flatnonzero(view.local & np.all([column != ABSENT for column in values], axis=0))
    parts = joint_codes([column[rows] for column in (view.slots, *values)], len(rows))
    homes = view.slots[rows[np.unique(parts, return_index=True)[1]]]
    counts = count(lambda devices: np.bincount(parts[devices[rows]], minlength=len(homes)))
    return totals(homes, counts, view.at.fleet.nodes.size)


def _amount(view: DeviceView, alternative: Alternative, tally: _Tally) -> Column:
    """Counts the devices that an alternative takes. allocationMode: All takes all that it selects."""
    selected = tally(view.select(alternative).matching)
    return np.full_like(selected, alternative.amount) if alternative.amount else selected.clip(1)


def _at_most(view: DeviceView, requests: Sequence[Request], free: Mask, tally: _Tally) -> Column:
    """Bounds the pods from above, by what each request allows alone and what all allow together."""
    least = [np.min([_amount(view, one, tally) for one in request], axis=0) for request in requests]
    bounds = [tally(_matching(view, chain(*requests)) & free) // sum(least)]
    for request, amount in zip(requests, least, strict=True):
        bounds.append(tally(_matching(view, request) & free) // amount)
        served = [tally(view.select(one).matching & free) // _amount(view, one, tally) for one in request]
        bounds.append(np.sum(served, axis=0))
    bound: Column = np.min(bounds, axis=0)
    return bound


def _at_most_in_order(view: DeviceView, request: Request, free: Mask) -> Column:
    """Bounds one request on devices that nothing else takes or frees: an alternative gets what earlier ones leave."""
    served = left_over = np.zeros(view.at.fleet.nodes.size, np.int64)
    for index, alternative in enumerate(request):
        own, earlier = view.select(alternative).matching & free, _matching(view, request[:index])
        devices = view.per_node(own & ~earlier) + np.minimum(view.per_node(own & earlier), left_over)
        amount = _amount(view, alternative, view.per_node)
        served, left_over = served + devices // amount, left_over + (amount - 1 if index else devices % amount)
    return served


def _at_least(view: DeviceView, claims: Claims, free: Mask, tally: _Tally) -> Column:
    """Counts the pods that are served even if each takes all that it can of the devices that later ones need.

    A pod is served if every set of its requests has as many devices left as it needs together (Hall's theorem).
    """

    def served(requests: Sequence[Request]) -> Column:
        devices = _matching(view, chain(*requests)) & free
        # A request is met once more devices are left than its alternatives can leave over between them.
        left_over = [
            np.minimum(_amount(view, one, tally) - 1, tally(view.select(one).matching & free))
            for one in chain(*requests)
        ]
        spare = tally(devices) - sum(left_over) - len(requests)
        return np.where(spare < 0, 0, 1 + spare // _most_taken(view, claims, devices, tally).clip(1))

    requests = [request for spec in claims for request in spec.requests]
    if len(requests) > _MOST_REQUESTS:
        return np.zeros_like(tally(free))
    sets = (chosen for size in range(len(requests)) for chosen in combinations(requests, size + 1))
    bound: Column = np.min(list(map(served, sets)), axis=0)
    for one in requests[0] if len(requests) == 1 and len(requests[0]) > 1 else ():
        bound = np.maximum(bound, served([(one,)]))
    for spec in claims:
        bound *= _most_taken(view, (spec,), free, tally) <= MOST_DEVICES
    return bound


def _most_taken(view: DeviceView, claims: Claims, devices: Mask, tally: _Tally) -> Column:
    """Bounds how many of these devices one pod takes."""
    taken = np.zeros_like(tally(devices))
    for request in (request for spec in claims for request in spec.requests):
        amounts = [_amount(view, one, tally) * (tally(view.select(one).matching & devices) > 0) for one in request]
        taken += np.max(amounts, axis=0)
    return taken
