"""A StatefulSet's replicas each have claims of their own, which can tie each of them to other nodes."""

from itertools import count, islice
from typing import NamedTuple

from deskfit.fleet.fleet import Fleet
from deskfit.model.storage import Claim
from deskfit.model.workloads import Workload, ordinal_range, volume_claim_templates
from deskfit.scheduler.volumes import VolumeConstraints, outside_limit_ranges

# Later ordinals are taken to have no claims yet.
_MOST_ORDINALS = 10_000


class Ordinals(NamedTuple):
    """Consecutive replicas whose claims allow the same nodes."""

    size: int
    volumes: VolumeConstraints
    claims: dict[str, Claim]  # of the first of them, by name, each with its template


def ordinals(fleet: Fleet, workload: Workload, wanted: int, placed: frozenset[int] = frozenset()) -> list[Ordinals]:
    """The first `wanted` that are not among the `placed`."""
    templates = volume_claim_templates(workload)
    if not templates:
        return []

    def claims_of(ordinal: int) -> dict[str, Claim]:
        return {f"{name}-{workload.name}-{ordinal}": claim for name, claim in templates.items()}

    existing = fleet.claims.get(workload.namespace, {})
    fresh = VolumeConstraints(private=set(templates))
    for name, claim in templates.items():
        fresh.add(fleet, name, claim)
    fresh.blocked += outside_limit_ranges(fleet, workload.namespace, templates)
    looked_at = min(wanted, _MOST_ORDINALS // len(templates)) if existing else 0
    runs: list[Ordinals] = []
    numbers = (ordinal for ordinal in count(ordinal_range(workload).start) if ordinal not in placed)
    for ordinal in islice(numbers, looked_at):
        names = claims_of(ordinal)
        volumes = fresh
        if any(name in existing for name in names):
            volumes = VolumeConstraints(private=set(names))
            for name, claim in names.items():
                volumes.add(fleet, name, existing.get(name, claim))
        _extend(runs, 1, volumes, names)
    if wanted > looked_at:
        _extend(runs, wanted - looked_at, fresh, claims_of(next(numbers)))
    return runs


def _extend(runs: list[Ordinals], size: int, volumes: VolumeConstraints, claims: dict[str, Claim]) -> None:
    if runs and runs[-1].volumes is volumes:
        runs[-1] = runs[-1]._replace(size=runs[-1].size + size)
    else:
        runs.append(Ordinals(size, volumes, claims))
