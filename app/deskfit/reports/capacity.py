"""A profile's seats: in all and free, where they are on the map of the fleet, and what a failure would leave."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from deskfit.checks.seats import ProfileSeats, Seats, left_if_emptied, left_now
from deskfit.context import Context
from deskfit.fleet.bits import Bits, Column, from_mask, slots, union
from deskfit.model.fields import Json
from deskfit.model.findings import RuleId
from deskfit.model.names import PROFILE_LABEL, ZONE
from deskfit.model.nodes import Node
from deskfit.model.pods import PodShape
from deskfit.model.resources import format_units
from deskfit.model.wording import counted, listed, saying
from deskfit.plan.recreation import Lookup, nothing_known
from deskfit.profiles.gpu.devices import Device
from deskfit.profiles.gpu.naming import format_size
from deskfit.reports.attempt import obstacles
from deskfit.reports.losses import Loss, Losses, Strandings, ZoneLoss
from deskfit.reports.status import count_desktops
from deskfit.scheduler.devices.wording import claimed_models, per_class
from deskfit.scheduler.filtering import by_first_obstacle, first_refusals
from deskfit.scheduler.framework import Obstacle
from deskfit.scheduler.pending import queue_of
from deskfit.scheduler.plugins.dynamic_resources import DynamicResources

_MOST_REASONS = 4


class SeatGroup(NamedTuple):
    """The room on the nodes of one zone or one GPU model. The name is None for nodes that do not tell."""

    name: str | None
    nodes: int
    total: int
    free: int


class ChoiceSeats(NamedTuple):
    """The seats that one choice of GPU adds to those before it."""

    tier: int  # 0 for the profile's gpu section; its fallbacks follow
    resource: str  # empty for no GPU, and for a GPU that comes through a claim
    description: str
    total: int
    free: int


@dataclass(frozen=True)
class Capacity:
    name: str
    requests: dict[str, str]  # of one seat, on the first choice that has any
    eligible_nodes: int
    running: int
    pending: int
    fallback: int
    total: int
    free: int
    choices: tuple[ChoiceSeats, ...]
    zones: tuple[SeatGroup, ...]
    models: tuple[SeatGroup, ...]
    worst_node: Loss | None
    worst_zone: Loss | None
    zone_losses: tuple[ZoneLoss, ...]
    notes: tuple[str, ...]
    queued: tuple[str, ...] = field(default=(), kw_only=True)  # NAMESPACE/NAME, in the order in which they are served
    # For the map, by the slots of the nodes. These three are not public.
    total_room: Column = field(compare=False, repr=False)
    free_room: Column = field(compare=False, repr=False)
    # Disjoint sets of the nodes with no free seat, each with a plural predicate.
    why_not: tuple[tuple[str, Bits], ...] = field(compare=False, repr=False)

    def to_json(self) -> Json:
        return {
            "name": self.name,
            "requests": self.requests,
            "eligibleNodes": self.eligible_nodes,
            "running": self.running,
            "pending": self.pending,
            "queued": list(self.queued),
            "fallback": self.fallback,
            "total": self.total,
            "free": self.free,
            "choices": [choice._asdict() for choice in self.choices],
            "zones": [share._asdict() for share in self.zones],
            "models": [share._asdict() for share in self.models],
            "worstNode": self.worst_node._asdict() if self.worst_node else None,
            "worstZone": self.worst_zone._asdict() if self.worst_zone else None,
            "zoneLosses": [loss.to_json() for loss in self.zone_losses],
            "notes": list(self.notes),
        }


class NodeSurvey:
    """The nodes, their devices and the node losses, worked out once for the counts of all profiles."""

    def __init__(self, context: Context, lookup: Lookup = nothing_known) -> None:
        nodes = context.fleet.nodes
        self.strandings = Strandings(context, lookup)
        self.nodes: dict[int, Node] = {nodes.slot_of[node.name]: node for node in nodes.each(nodes.present)}
        self.devices = {slot: context.hardware.describe(node) for slot, node in self.nodes.items()}


def count_seats(
    context: Context, survey: NodeSurvey, name: str, namespace: str | None = None, *, losses: bool = True
) -> Capacity:
    profile_seats = ProfileSeats(context, name, namespace)
    now, emptied = profile_seats.now(), profile_seats.emptied()
    free, desktops, why_not = now.count(left_now), count_desktops(profile_seats), _why_not(context, profile_seats, now)
    choices = tuple(_choices(context, profile_seats, now, emptied))
    shown = next(
        (kind.pod for kind, seats in zip(profile_seats.kinds, choices, strict=True) if seats.total), profile_seats.pod
    )
    failures = Losses(profile_seats, now, emptied, survey.strandings) if losses else None
    in_zones = [
        (slot, survey.nodes[slot].labels.get(ZONE), total, left) for slot, total, left in _rows(emptied.room, now.room)
    ]
    return Capacity(
        name=name,
        requests=_requests(shown, context),
        eligible_nodes=int(np.count_nonzero(emptied.room)),
        running=desktops.running,
        pending=desktops.pending,
        queued=tuple(
            f"{pod.namespace}/{pod.name}" for pod in queue_of(context.fleet) if pod.labels.get(PROFILE_LABEL) == name
        ),
        fallback=desktops.fallback,
        # Desktops that are unevenly spread can leave more seats than an even start would.
        total=max(emptied.count(left_if_emptied), free),
        free=free,
        choices=choices,
        zones=_shares(in_zones),
        models=_shares(_by_model(survey, profile_seats, now, emptied)),
        worst_node=failures.worst_node() if failures else None,
        worst_zone=failures.worst_zone() if failures else None,
        zone_losses=tuple(failures.by_zone()) if failures else (),
        notes=tuple(_notes(profile_seats, now, emptied, why_not)),
        total_room=emptied.room,
        free_room=now.room,
        why_not=why_not,
    )


def _requests(pod: PodShape, context: Context) -> dict[str, str]:
    """Formats a pod's requests as quantities. Claimed devices are listed under their DeviceClass."""
    amounts = pod.requests | per_class(pod, context.fleet)
    return {name: format_units(name, amount) for name, amount in sorted(amounts.items())}


def _choices(context: Context, profile_seats: ProfileSeats, now: Seats, emptied: Seats) -> Iterator[ChoiceSeats]:
    counts = zip(profile_seats.kinds, emptied.by_choice(left_if_emptied), now.by_choice(left_now), strict=True)
    for kind, total, free in counts:
        yield ChoiceSeats(
            *kind.choice, context.injector.describe(profile_seats.profile, kind.choice), max(total, free), free
        )


def model_name(device: Device) -> str:
    return " ".join(filter(None, (device.model, device.slice)))


def _rows(total: Column, free: Column) -> Iterator[tuple[int, int, int]]:
    """The slot, the seats and the free seats of each node that has any."""
    slots = np.flatnonzero(total | free)
    return zip(slots.tolist(), total[slots].tolist(), free[slots].tolist(), strict=True)


def _by_model(
    survey: NodeSurvey, profile_seats: ProfileSeats, now: Seats, emptied: Seats
) -> Iterator[tuple[int, str | None, int, int]]:
    for kind, filtered, whole, left in zip(
        profile_seats.kinds, now.results, emptied.room_by_choice, now.room_by_choice, strict=True
    ):
        resource = kind.choice.resource
        claimed = claimed_models(state.view, state.needs) if (state := filtered.state(DynamicResources)) else {}
        for slot, total, free in _rows(whole, left) if resource or claimed else ():
            names = (model_name(one) for one in survey.devices[slot] if one.resource == resource)
            yield slot, claimed.get(slot) or next(names, "") or None, total, free


def _shares(rows: Iterable[tuple[int, str | None, int, int]]) -> tuple[SeatGroup, ...]:
    """Sums rows into one SeatGroup for each name. A row is a node's slot, the name, its seats and its free seats."""
    members: dict[str | None, list[tuple[int, int, int]]] = {}
    for slot, name, total, free in rows:
        members.setdefault(name, []).append((slot, total, free))
    shares = []
    for name, found in members.items():
        slots, totals, frees = zip(*found, strict=True)
        shares.append(SeatGroup(name, len(set(slots)), sum(totals), sum(frees)))
    return tuple(sorted(shares, key=lambda share: (share.name is None, share.name)))


def _why_not(context: Context, profile_seats: ProfileSeats, now: Seats) -> tuple[tuple[str, Bits], ...]:
    """Says why nodes have no free seat. A node's reason is that of the first choice whose hardware it has."""
    refused: list[Obstacle] = []
    wrong_hardware: list[tuple[str, Bits]] = []
    for kind, filtered in zip(profile_seats.kinds, now.results, strict=True):
        excluded = context.injector.exclusions(profile_seats.profile, kind.choice)
        wrong_hardware = wrong_hardware or excluded
        for refusal in first_refusals(filtered, ~union(bits for _, bits in excluded)):
            refused += obstacles(excluded, filtered, refusal)
    # A node with no GPU is not worth untainting, so its hardware comes first.
    unsuited = [Obstacle(text, bits & ~union(one.nodes for one in refused)) for text, bits in wrong_hardware]
    full = profile_seats.scenario.nodes & from_mask(now.room == 0)
    return tuple(by_first_obstacle(full, [*unsuited, *refused, Obstacle("are ruled out otherwise", -1)]).items())


def _notes(
    profile_seats: ProfileSeats, now: Seats, emptied: Seats, why_not: tuple[tuple[str, Bits], ...]
) -> Iterator[str]:
    for finding in profile_seats.refusals:
        yield "; ".join((finding.message, *finding.details))
    yield from (finding.message for finding in profile_seats.findings if finding.rule == RuleId.NOT_MODELLED)
    if profile_seats.refusals:
        return
    if not emptied.room.any():
        reasons = [saying(bits.bit_count(), predicate) for predicate, bits in why_not]
        yield f"no node has a seat: {', '.join(reasons[:_MOST_REASONS])}{', ...' * (len(reasons) > _MOST_REASONS)}"
    yield from _ha_notes(profile_seats, now, emptied)
    if (free := now.count(left_now)) < now.count(None):
        yield f"quota {listed(_tightest_quotas(profile_seats))} admits {free} more"
    if profile_seats.needs_namespace:
        yield "a near rule looks in the desktop's own namespace, and is left out until one is named"
    if resting := union(filtered.attracted & ~filtered.tainted & filtered.unavailable for filtered in now.results):
        yield f"left out while cordoned or under a passing taint: {counted(resting.bit_count(), 'node')}"


def _tightest_quotas(profile_seats: ProfileSeats) -> set[str]:
    names = set()
    for kind in profile_seats.kinds:
        least = min((entry.now for entry in kind.allowances), default=0)
        names |= {entry.quota for entry in kind.allowances if entry.now == least}
    return names


def _ha_notes(profile_seats: ProfileSeats, now: Seats, emptied: Seats) -> Iterator[str]:
    room, ha, bound = int(now.room.sum()), profile_seats.profile.spec.ha, bool(now.anti_affinity or now.spreads)
    if (placed := now.count(None)) < room:
        rule = f"HA over {ha.key}" if bound else "a near rule"
        yield f"the nodes have room for {room} more, but {rule} holds a namespace to {placed}"
    elif not room and bound and emptied.room.any():
        yield f"HA over {ha.key} binds all of a namespace's desktops"
    if ha.key and ha.mode == "required" and ha.group_by != "profile" and emptied.room.any():
        domains = np.unique(profile_seats.scenario.fleet.nodes.domains(ha.key).codes[emptied.room > 0])
        yield f"one workload can have at most {counted(len(domains), 'replica')}, one for each {ha.key}"


def fleet_map(context: Context, survey: NodeSurvey, found: list[Capacity]) -> Json:
    order = sorted(survey.nodes, key=lambda slot: survey.nodes[slot].name)
    return {
        "nodes": [_node(context, survey, slot) for slot in order],
        "profiles": [_profile(one, order) for one in found],
    }


def map_of_all_profiles(context: Context, namespace: str | None) -> Json:
    survey = NodeSurvey(context)
    found = [count_seats(context, survey, name, namespace, losses=False) for name in sorted(context.profiles)]
    return fleet_map(context, survey, found)


def _node(context: Context, survey: NodeSurvey, slot: int) -> Json:
    node = survey.nodes[slot]
    gpus = [
        {
            "model": model_name(device) or device.resource,
            "memory": format_size(device.memory) if device.memory else None,
            "sharing": device.sharing,
            "count": device.count,
            "used": int(context.fleet.pods.used(device.resource)[slot]),
        }
        for device in survey.devices[slot]
    ]
    return {"name": node.name, "zone": node.labels.get(ZONE), "cordoned": node.cordoned, "gpus": gpus}


def _profile(found: Capacity, order: list[int]) -> Json:
    """Returns a profile's entry in the map. Its columns follow `order`; `why` points into `reasons`, or is -1."""
    why = {slot: index for index, (_, bits) in enumerate(found.why_not) for slot in slots(bits)}
    return {
        **found.to_json(),
        "totalOn": found.total_room[order].tolist(),
        "freeOn": found.free_room[order].tolist(),
        "reasons": [saying(1, predicate).removeprefix("1 ") for predicate, _ in found.why_not],
        "why": [why.get(slot, -1) for slot in order],
    }
