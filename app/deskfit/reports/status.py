"""A profile's seats and desktops in figures, for its status and the metrics."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from deskfit.checks.seats import ProfileSeats, left_if_emptied, left_now
from deskfit.context import Context
from deskfit.model.fields import Json
from deskfit.model.names import ZONE
from deskfit.profiles.record import read_record
from deskfit.solver.problem import totals


class Desktops(NamedTuple):
    """The pods that carry a profile's label."""

    pods: int
    running: int  # have a node, and are not terminating
    pending: int
    fallback: int
    outdated: int
    queued: int  # of the pending


def count_desktops(profile_seats: ProfileSeats) -> Desktops:
    index, profile, slots = profile_seats.scenario.fleet.pods, profile_seats.profile, profile_seats.desktops
    staying = slots[~index.terminating[slots]]
    running = int((index.node_of[staying] >= 0).sum())
    fallback = outdated = 0
    for annotation, number in Counter(pod.applied for pod in index.each(slots.tolist())).items():
        record = read_record(annotation)
        fallback += number if record and record.tier else 0
        outdated += 0 if record and record.profile == profile.name and profile.made(record.digest) else number
    queued = np.isin(slots, [slot for members in index.queued.values() for slot in members]).sum()
    return Desktops(len(slots), running, len(staying) - running, fallback, outdated, int(queued))


def profile_status(context: Context, name: str) -> Json:
    """Returns a profile's status. The figures of a zone are the room on its nodes, before HA."""
    seats = ProfileSeats(context, name)
    now, emptied = seats.now(), seats.emptied()
    zones, desktops, free = context.fleet.nodes.domains(ZONE), count_desktops(seats), now.count(left_now)
    in_zones = (totals(zones.codes, one.room, len(zones.names)).tolist() for one in (emptied, now))
    tiers = [
        {"tier": index, "gpu": gpu.summary if gpu else "no GPU", "totalSeats": 0, "freeSeats": 0}
        for index, gpu in enumerate(seats.profile.spec.tiers)
    ]
    for kind, total, left in zip(seats.kinds, emptied.by_choice(left_if_emptied), now.by_choice(left_now), strict=True):
        tier: Json = tiers[kind.choice.tier]
        tier["totalSeats"], tier["freeSeats"] = tier["totalSeats"] + max(total, left), tier["freeSeats"] + left
    return {
        "eligibleNodes": int(np.count_nonzero(emptied.room)),
        "totalSeats": max(emptied.count(left_if_emptied), free),
        "freeSeats": free,
        "pods": desktops.pods,
        "pendingPods": desktops.pending,
        "queuedPods": desktops.queued,
        "fallbackPods": desktops.fallback,
        "outdatedPods": desktops.outdated,
        "tiers": tiers,
        "zones": [
            {"name": zone, "totalSeats": total, "freeSeats": left}
            for zone, total, left in sorted(zip(zones.names, *in_zones, strict=True))
            if total
        ],
    }
