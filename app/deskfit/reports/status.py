"""A profile's seats and desktops in figures, for its status and the metrics."""

from collections import Counter
from dataclasses import dataclass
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


def count_desktops(profile_seats: ProfileSeats) -> Desktops:
    index, profile, slots = profile_seats.scenario.fleet.pods, profile_seats.profile, profile_seats.desktops
    staying = slots[~index.terminating[slots]]
    running = int((index.node_of[staying] >= 0).sum())
    fallback = outdated = 0
    for annotation, number in Counter(pod.applied for pod in index.each(slots.tolist())).items():
        record = read_record(annotation)
        fallback += number if record and record.tier else 0
        outdated += 0 if record and (record.profile, record.digest) == (profile.name, profile.digest) else number
    return Desktops(len(slots), running, len(staying) - running, fallback, outdated)


class ZoneFigures(NamedTuple):
    name: str
    total: int
    free: int


@dataclass(frozen=True, slots=True)
class SeatFigures:
    """What a profile's status and the metrics show."""

    total: int
    free: int
    pods: int
    pending: int
    fallback: int
    outdated: int
    eligible_nodes: int
    zones: tuple[ZoneFigures, ...]  # the room on their nodes, before HA

    def to_status(self) -> Json:
        return {
            "eligibleNodes": self.eligible_nodes,
            "totalSeats": self.total,
            "freeSeats": self.free,
            "pods": self.pods,
            "pendingPods": self.pending,
            "fallbackPods": self.fallback,
            "outdatedPods": self.outdated,
            "zones": [{"name": zone.name, "totalSeats": zone.total, "freeSeats": zone.free} for zone in self.zones],
        }


def profile_figures(context: Context, name: str) -> SeatFigures:
    profile_seats = ProfileSeats(context, name)
    now, emptied = profile_seats.now(), profile_seats.emptied()
    zones, desktops, free = context.fleet.nodes.domains(ZONE), count_desktops(profile_seats), now.count(left_now)
    in_zones = (totals(zones.codes, seats.room, len(zones.names)).tolist() for seats in (emptied, now))
    return SeatFigures(
        total=max(emptied.count(left_if_emptied), free),
        free=free,
        pods=desktops.pods,
        pending=desktops.pending,
        fallback=desktops.fallback,
        outdated=desktops.outdated,
        eligible_nodes=int(np.count_nonzero(emptied.room)),
        zones=tuple(sorted(zone for zone in map(ZoneFigures, zones.names, *in_zones) if zone.total)),
    )


def profile_status(context: Context, name: str) -> Json:
    """What `kubectl get desktopprofiles` shows."""
    return profile_figures(context, name).to_status()
