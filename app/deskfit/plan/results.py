"""The answer to a plan. These types are public."""

from dataclasses import dataclass
from enum import StrEnum

from deskfit.model.fields import Json
from deskfit.model.findings import Bounds
from deskfit.model.wording import counted, listed

_MOST_NAMES = 6


class PlanVerdict(StrEnum):
    FITS = "fits"  # everything, in any order
    MAY_FIT = "may-fit"
    FALLS_SHORT = "falls-short"  # in every order
    UNKNOWN = "unknown"


class Outcome(StrEnum):
    MOVES = "moves"
    MAY_MOVE = "may-move"
    STRANDED = "stranded"
    BLOCKED = "blocked"


@dataclass(frozen=True, slots=True)
class Wanted:
    """Desktops of a profile, or with a `kind`, the replicas of a workload."""

    profile: str | None
    count: int
    placed: Bounds
    likely: int  # an estimate
    likely_on_fallback: int
    reason: str | None  # why not all of them are sure of a node
    namespace: str
    kind: str | None = None
    name: str | None = None

    def to_json(self) -> Json:
        return {
            "profile": self.profile,
            "count": self.count,
            "placed": _bounds(self.placed),
            "likely": self.likely,
            "likelyOnFallback": self.likely_on_fallback,
            "reason": self.reason,
            "namespace": self.namespace,
            "kind": self.kind,
            "name": self.name,
        }


@dataclass(frozen=True, slots=True)
class Displaced:
    """A pod that needs a node. `node` is the one that it leaves, or None if it is already Pending."""

    namespace: str
    name: str
    node: str | None
    outcome: Outcome
    reason: str
    profile: str | None
    likely_node: str | None  # an estimate
    cause: str  # the reason without the names of its claims, so that pods can be grouped by it
    restarts: bool = True  # false for a bare Pod, which nothing starts again: `outcome` is then for one that is
    likely_on_lesser_gpu: bool = False  # an estimate: it comes back on a later tier than it has now

    def to_json(self) -> Json:
        return {
            "namespace": self.namespace,
            "name": self.name,
            "node": self.node,
            "outcome": self.outcome.value,
            "reason": self.reason,
            "profile": self.profile,
            "likelyNode": self.likely_node,
            "restarts": self.restarts,
            "likelyOnLesserGpu": self.likely_on_lesser_gpu,
        }


@dataclass(frozen=True, slots=True)
class Competition:
    """Profiles, and workloads that have none, that can take each other's room."""

    names: tuple[str, ...]
    pods: int
    nodes: tuple[str, ...]  # those that more than one of them can use
    models: tuple[str, ...]  # of those nodes' GPUs
    free_gpus: int

    def __str__(self) -> str:
        names = self.names
        if len(names) > _MOST_NAMES:
            names = (*names[: _MOST_NAMES - 1], counted(len(names) - _MOST_NAMES + 1, "other"))
        models = f" ({listed(self.models, 4)})" if self.models else ""
        room = f"the same {counted(self.free_gpus, 'free GPU')}{models}" if self.free_gpus else "room"
        return f"{', '.join(names[:-1])} and {names[-1]} compete for {room} on {counted(len(self.nodes), 'node')}"

    def to_json(self) -> Json:
        return {
            "names": list(self.names),
            "pods": self.pods,
            "nodes": list(self.nodes),
            "models": list(self.models),
            "freeGpus": self.free_gpus,
        }


@dataclass(frozen=True, slots=True)
class FreeSeats:
    profile: str
    before: int
    after: int  # once the plan's pods are where they are likely to go

    def to_json(self) -> Json:
        return {"profile": self.profile, "before": self.before, "after": self.after}


@dataclass(frozen=True, slots=True)
class Wave:
    """Nodes that can be drained together, once those of the earlier waves are back."""

    nodes: tuple[str, ...]
    pods: int  # that run there now
    certain: bool  # it holds wherever the pods of the earlier waves have gone

    def to_json(self) -> Json:
        return {"nodes": list(self.nodes), "pods": self.pods, "certain": self.certain}


@dataclass(frozen=True, slots=True)
class Undrainable:
    node: str
    reason: str

    def to_json(self) -> Json:
        return {"node": self.node, "reason": self.reason}


@dataclass(frozen=True, kw_only=True)
class Plan:
    verdict: PlanVerdict
    shortfall: int  # of the wanted and the displaced, at least so many get no node in any order
    likely_shortfall: int  # an estimate
    wanted: tuple[Wanted, ...] = ()
    displaced: tuple[Displaced, ...] = ()
    pending: tuple[Displaced, ...] = ()  # they compete too, but have no part in the verdict
    competition: tuple[Competition, ...] = ()
    seats: tuple[FreeSeats, ...] = ()
    lost: tuple[str, ...] = ()
    drained: tuple[str, ...] = ()
    added: tuple[str, ...] = ()
    waves: tuple[Wave, ...] | None = None
    undrainable: tuple[Undrainable, ...] = ()
    notes: tuple[str, ...] = ()
    unchecked: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()  # about the view of the cluster
    maps: tuple[Json, ...] = ()  # the fleet now, and once the pods are where they are likely to go

    def to_json(self) -> Json:
        return {
            "verdict": self.verdict.value,
            "shortfall": self.shortfall,
            "likelyShortfall": self.likely_shortfall,
            "wanted": [one.to_json() for one in self.wanted],
            "displaced": [one.to_json() for one in self.displaced],
            "pending": [one.to_json() for one in self.pending],
            "competition": [one.to_json() for one in self.competition],
            "seats": [one.to_json() for one in self.seats],
            "lost": list(self.lost),
            "drained": list(self.drained),
            "added": list(self.added),
            "waves": None if self.waves is None else [one.to_json() for one in self.waves],
            "undrainable": [one.to_json() for one in self.undrainable],
            "notes": list(self.notes),
            "unchecked": list(self.unchecked),
        }


def _bounds(placed: Bounds) -> Json:
    return {"atLeast": placed.at_least, "atMost": placed.at_most}
