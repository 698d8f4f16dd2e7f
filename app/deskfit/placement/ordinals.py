"""A StatefulSet's replicas each have claims of their own, which can tie each of them to other nodes."""

from typing import NamedTuple

from deskfit.fleet.fleet import Fleet
from deskfit.model.fields import descend, each_map, get_int, get_str
from deskfit.model.storage import Claim, parse_claim
from deskfit.model.workloads import Workload
from deskfit.placement.volumes import Ties

# Later ordinals are taken to have no claims yet.
_MOST_ORDINALS = 10_000


class Ordinals(NamedTuple):
    """Consecutive replicas whose claims allow the same nodes."""

    size: int
    ties: Ties


def claim_templates(workload: Workload) -> dict[str, Claim]:
    if workload.like != "StatefulSet":
        return {}
    return {
        get_str(descend(raw, "metadata", at=at), "name", at): parse_claim(raw, at)._replace(planned=True)
        for raw, at in each_map(workload.spec, "volumeClaimTemplates", ("spec",))
    }


def ordinals(fleet: Fleet, workload: Workload, wanted: int) -> list[Ordinals]:
    templates = claim_templates(workload)
    if not templates:
        return []
    existing = fleet.claims.get(workload.namespace, {})
    fresh = Ties()
    for name, claim in templates.items():
        fresh.add(fleet, name, claim)
    start = get_int(descend(workload.spec, "ordinals", at=("spec",)), "start", ("spec", "ordinals"), 0)
    looked_at = min(wanted, _MOST_ORDINALS // len(templates)) if existing else 0
    runs: list[Ordinals] = []
    for ordinal in range(start, start + looked_at):
        names = {f"{name}-{workload.name}-{ordinal}": claim for name, claim in templates.items()}
        ties = fresh
        if any(name in existing for name in names):
            ties = Ties()
            for name, claim in names.items():
                ties.add(fleet, name, existing.get(name, claim))
        _extend(runs, 1, ties)
    if wanted > looked_at:
        _extend(runs, wanted - looked_at, fresh)
    return runs


def _extend(runs: list[Ordinals], size: int, ties: Ties) -> None:
    if runs and runs[-1].ties is ties:
        size += runs.pop().size
    runs.append(Ordinals(size, ties))
