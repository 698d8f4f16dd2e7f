"""Why devices are lacking, in words. Only `explain` and `capacity` name the pods that hold them."""

from collections import Counter
from collections.abc import Iterator
from heapq import nsmallest
from typing import NamedTuple

import numpy as np

from deskfit.fleet.bits import Bits, Column, Mask, from_mask
from deskfit.fleet.fleet import Fleet
from deskfit.model.device_claims import ClaimSpec, Request
from deskfit.model.device_slices import PublishedDevice
from deskfit.model.pods import PodShape
from deskfit.model.wording import counted, listed, nearest
from deskfit.scheduler.devices.cel import Match, quoted
from deskfit.scheduler.devices.needs import Needs, template_of
from deskfit.scheduler.devices.room import selected_by
from deskfit.scheduler.devices.view import DeviceView
from deskfit.scheduler.framework import Diagnosis, Obstacle
from deskfit.scheduler.scenario import MOST_NAMED
from deskfit.solver.problem import UNLIMITED

_MOST_LOOKED_AT = 2000  # devices, for a few examples


def device_summary(device: PublishedDevice) -> str:
    """Describes a device, as in "NVIDIA L4 with 23034Mi". One with no product name is named by its driver."""
    product, profile = (device.attributes.get(f"{device.driver}/{name}", "") for name in ("productName", "profile"))
    memory = device.capacity.get(f"{device.driver}/memory")
    name = f"{product} {profile}".strip() or device.driver
    return f"{name} with {memory // 1000 >> 20}Mi" if memory else name


def _examples(view: DeviceView, devices: Mask, most: int) -> str:
    rows = np.flatnonzero(devices)[:_MOST_LOOKED_AT].tolist()
    return listed(Counter(device_summary(view.table.devices[row]) for row in rows), most)


def _requests(needs: Needs) -> list[Request]:
    return [request for spec in needs.to_allocate for request in spec.requests]


def _classes(request: Request) -> str:
    return " or ".join(dict.fromkeys(alternative.device_class for alternative in request))


def _asked(request: Request) -> str:
    amounts = {alternative.amount for alternative in request}
    if amounts == {None}:
        return f"all of a node's matching devices of class {_classes(request)}"
    least = min(amount or 1 for amount in amounts)
    return f"{'at least ' if len(amounts) > 1 else ''}{counted(least, 'device')} of class {_classes(request)}"


def claimed(needs: Needs) -> str:
    """Words what a pod claims, as in "1 device of class gpu.nvidia.com"."""
    asked = " and ".join(map(_asked, _requests(needs)[:3]))
    attributes = {constraint.attribute for spec in needs.to_allocate for constraint in spec.constraints}
    return f"{asked}, alike in {listed(attributes, 2)}" if attributes else asked


def per_class(pod: PodShape, fleet: Fleet) -> dict[str, int]:
    """Counts the devices that a pod's templates take by class, if each request gets its last alternative."""
    found: Counter[str] = Counter()
    for spec in filter(None, (template_of(fleet, pod.namespace, one) for one in pod.device_claims)):
        for request in spec.requests:
            found[request[-1].device_class] += request[-1].amount or 1
    return found


def _members(view: DeviceView, request: Request) -> Mask:
    members: Mask = np.logical_or.reduce([view.select(alternative).of_class for alternative in request])
    return members


def obstacles(view: DeviceView, needs: Needs, free: Mask, nodes: Bits, *, named: bool) -> Iterator[Obstacle]:
    """Yields why these nodes lack devices, with each node in one obstacle. The lasting ones come first."""
    for predicate, bits, unfit, wanted in _shortages(view, needs, free):
        if not (here := bits & nodes):
            continue
        nodes &= ~here
        if named and unfit is not None:
            predicate += f" ({_examples(view, unfit & view.on(here), 3)})"
        holders = set(view.holders(wanted & view.on(here))) if named and wanted is not None else ()
        yield Obstacle(predicate, here, tuple(nsmallest(MOST_NAMED, holders)))


class _Shortage(NamedTuple):
    predicate: str
    nodes: Bits
    unfit: Mask | None = None  # the devices that are there instead
    wanted: Mask | None = None  # the devices that would do, were they free


def _shortages(view: DeviceView, needs: Needs, free: Mask) -> Iterator[_Shortage]:
    requests = [(request, selected_by(view, [ClaimSpec((request,))])) for request in _requests(needs)]
    for request, matching in requests:
        members, least = _members(view, request), min(alternative.amount or 1 for alternative in request)
        yield _Shortage(f"have no device of class {_classes(request)}", ~view.nodes_with(members))
        yield _Shortage("have no device that the selectors accept", ~view.nodes_with(matching), unfit=members)
        yield _Shortage(f"have fewer than {least} matching devices", from_mask(view.per_node(matching) < least))
        if not view.at.nodes_recover:
            yield _Shortage("have only tainted devices that would do", ~view.nodes_with(matching & ~view.tainted))
    attributes = {constraint.attribute for spec in needs.to_allocate for constraint in spec.constraints}
    for request, matching in requests:
        least = min(alternative.amount or UNLIMITED for alternative in request)
        short = from_mask(view.per_node(matching & free) < np.minimum(least, view.per_node(matching)))
        lacking = "no free device" if least == 1 else "too few free devices"
        # With one plain request, what is left can only be the devices that assumed pods take.
        short = short if attributes or len(requests) > 1 else -1
        yield _Shortage(f"have {lacking} of class {_classes(request)} that will do", short, wanted=matching)
    state = "" if view.at.others_leave else "free "
    rest = f"agree in {listed(attributes, 2)}" if attributes else "serve all requests at once"
    yield _Shortage(f"have no {state}devices that {rest}", -1, wanted=selected_by(view, needs.to_allocate))


def diagnosis(view: DeviceView, needs: Needs, capacity: Column, eligible: Bits) -> Diagnosis:
    within = view.on(eligible)
    for request in _requests(needs):
        members = _members(view, request) & within
        if not members.any():
            detail = f"no node that meets the pod's node rules has a device of class {_classes(request)}"
            return Diagnosis([detail], ["add such a node, or see that its DRA driver runs"])
        if not (selected_by(view, [ClaimSpec((request,))]) & within).any():
            if any((view.select(alternative).failing & within).any() for alternative in request):
                return failure(view, needs)
            details = [f"no device of class {_classes(request)} meets {_culprit(view, request, members)}"]
            return Diagnosis([*details, f"the eligible nodes have {_examples(view, members, 6)}"], [])
    served = counted(int(capacity[view.at.fleet.nodes.mask(eligible)].sum()), "pod")
    state = "matching" if view.at.others_leave else "free"
    return Diagnosis(
        [f"each pod claims {claimed(needs)}; the {state} devices of the eligible nodes serve {served}"], []
    )


def _culprit(view: DeviceView, request: Request, members: Mask) -> str:
    """Quotes the selector that rules out the last devices of the request's last alternative."""
    for expression in request[-1].selectors:
        members = members & (view.outcomes(expression) == Match.YES)
        if not members.any():
            return quoted(expression)
    return "the selectors"


def failure(view: DeviceView, needs: Needs) -> Diagnosis:
    stops = "the scheduler takes that for an error, which stops the pod on every node"
    for spec in needs.to_allocate:
        for alternative in spec.alternatives:
            if found := view.select(alternative).failure:
                selector, device = found
                if not (lacking := selector.lacking(device)):
                    return Diagnosis([f"the selector {quoted(selector.expression)} is not true or false", stops], [])
                name = lacking[0].name
                similar = nearest(name, getattr(device, lacking[0].section), 0.95)
                hint = f"did you mean {similar}?" if similar else "guard the read with has(), or use .?name.orValue()"
                return Diagnosis([f"a selector reads {name[:320]}, which device {device.id} lacks", stops], [hint])
    return Diagnosis(["allocationMode: All meets a node whose devices cannot all go into the claim", stops], [])


def claimed_models(view: DeviceView, needs: Needs) -> dict[int, str]:
    """Names the GPU models that claims could get, by the slots of the nodes. No node label tells them."""
    names: dict[int, set[str]] = {}
    for row in np.flatnonzero(selected_by(view, needs.to_allocate) & view.local).tolist():
        if name := _model_name(view.table.devices[row]):
            names.setdefault(int(view.slots[row]), set()).add(name)
    return {slot: " + ".join(sorted(found)) for slot, found in names.items()}


def _model_name(device: PublishedDevice) -> str:
    """Names a device's model as GPU Feature Discovery would, so that a model is one row however it is allocated."""
    product, profile = (str(device.attributes.get(f"{device.driver}/{key}", "")) for key in ("productName", "profile"))
    return f"{product.replace(' ', '-')} {profile}".strip()
