"""Pods that have no node yet, and where each of them can go."""

from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from deskfit.apiserver.preparation import scheduler_sees
from deskfit.context import Context
from deskfit.fleet.bits import Bits, from_mask
from deskfit.fleet.fleet import Fleet
from deskfit.model.fields import InvalidObject, identity
from deskfit.model.names import PROFILE_LABEL
from deskfit.model.pod_info import PodInfo
from deskfit.model.pods import DEFAULT_SCHEDULER, PodShape
from deskfit.model.waiting import Waiting
from deskfit.scheduler.filtering import FilterResults
from deskfit.scheduler.framework import Blame
from deskfit.scheduler.scenario import Scenario
from deskfit.solver.budget import QUICK_STEPS, StepBudget

MOST_PENDING = 2048  # a review looks at the newest, since the scheduler has yet to get to them


def pending_pods(fleet: Fleet, without: Collection[int] = (), most: int | None = None) -> list[PodInfo]:
    """Lists the pods that wait for a node, oldest first. With `most`, it lists only so many of the newest."""
    gone = set(without)
    newest = fleet.pods.each(slot for slot in islice(reversed(fleet.pods.unbound), most) if slot not in gone)
    return [pod for pod in newest if not pod.terminating][::-1]


def shape_of(context: Context, waiting: Waiting | None) -> PodShape | None:
    """Reads a Pending pod as the scheduler sees it. Returns None if it is too large or malformed."""
    known: dict[Waiting | None, PodShape | None] = context.memo.setdefault(PodShape, {})
    if waiting and waiting not in known and (manifest := waiting.manifest):
        with suppress(InvalidObject):
            known[waiting] = scheduler_sees(context, manifest, identity(manifest)[0])
    return known.get(waiting)


def filter_pending(
    context: Context, scenario: Scenario, waiting: Waiting | None, steps: int = QUICK_STEPS
) -> FilterResults | None:
    """Runs the filters for a Pending pod, on a budget of its own: another tenant's rules must cost a review little."""
    try:
        shape = shape_of(context, waiting)
        return FilterResults(replace(scenario, budget=StepBudget(steps)), shape) if shape else None
    except InvalidObject:
        return None


def is_held_back(filtered: FilterResults) -> bool:
    """Tells whether something other than the nodes keeps the default scheduler from placing a pod."""
    pod = filtered.pod
    return pod.gated or pod.scheduler != DEFAULT_SCHEDULER or bool(filtered.volumes.blocked) or not filtered.limit


def open_nodes(filtered: FilterResults) -> Bits:
    """Returns the nodes that would take the pod now."""
    return 0 if is_held_back(filtered) else from_mask(filtered.problems()[0].open_rows())


class RefusedPods:
    """The pods that the scheduler has refused, or that wait for a claim: one of each set of like pods."""

    def __init__(self, fleet: Fleet) -> None:
        pending = pending_pods(fleet, most=MOST_PENDING)
        refused = (pod for pod in pending if pod.waiting and (pod.waiting.tried or pod.unallocated))
        self._pods = list({(pod.owner, pod.signature): pod for pod in refused}.values())
        self._nodes = [(-1, -1)] * len(self._pods)  # for each, those that have room for it, and all that suit it

    @classmethod
    def of(cls, context: Context) -> "RefusedPods":
        if cls not in context.memo:
            context.memo[cls] = cls(context.fleet)
        found: RefusedPods = context.memo[cls]
        return found

    def examine(self, context: Context) -> None:
        """Runs the filters for each, so that `that_may_take` can leave most out. This pays before many judgements."""
        for index, pod in enumerate(self._pods):
            filtered = filter_pending(context, Scenario.of(context), pod.waiting)
            suiting = filtered.eligible if filtered and not is_held_back(filtered) else 0
            self._nodes[index] = suiting & ~filtered.rejected(Blame.ROOM) if filtered else 0, suiting

    def that_may_take(self, nodes: Bits, vacated: Bits) -> list[PodInfo]:
        """Lists those that could get one of `nodes`, once pods have left the `vacated` ones."""
        pairs = zip(self._pods, self._nodes, strict=True)
        return [pod for pod, (with_room, suiting) in pairs if (with_room | suiting & vacated) & nodes]


def queue_of(fleet: Fleet) -> list[PodInfo]:
    """Lists the queued desktops in the order in which they are served."""
    return sorted(fleet.pods.each(slot for slots in fleet.pods.queued.values() for slot in slots), key=turn_of)


def turn_of(pod: PodInfo) -> tuple[int, float, str, str]:
    return -pod.priority, pod.waiting.since if pod.waiting else 0, pod.namespace, pod.name


def places_in_queue(fleet: Fleet) -> dict[tuple[str, str], int]:
    """Gives each queued desktop its place among those of its profile, from 1."""
    places, seen = {}, Counter[str | None]()
    for pod in queue_of(fleet):
        seen[profile := pod.labels.get(PROFILE_LABEL)] += 1
        places[pod.namespace, pod.name] = seen[profile]
    return places
