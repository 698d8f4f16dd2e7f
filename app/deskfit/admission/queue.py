"""The pods that are ahead of a new one: Pending pods, and those that were just admitted.

Most choices need only their number. Each is looked at only when seats are scarce, and what was found is kept.
"""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import islice

from deskfit.admission.assumed_pods import HOLD_SECONDS, AssumedPod, AssumedPods, QueuedPod
from deskfit.autoscaler.node_templates import node_templates
from deskfit.context import Context
from deskfit.fleet.pod_groups import Slots
from deskfit.model import kinds
from deskfit.model.lazy import lazy
from deskfit.model.names import PROFILE_LABEL, is_kueues
from deskfit.model.pod_info import Owner, PodInfo, parse_pod_info
from deskfit.model.pods import DEFAULT_SCHEDULER
from deskfit.model.waiting import Waiting
from deskfit.scheduler.devices.needs import why_no_claim
from deskfit.scheduler.devices.room import selected_by
from deskfit.scheduler.filtering import FilterResults
from deskfit.scheduler.framework import Blame
from deskfit.scheduler.pending import filter_pending
from deskfit.scheduler.plugins.dynamic_resources import DynamicResources
from deskfit.scheduler.plugins.node_resources_fit import large_enough
from deskfit.scheduler.scenario import Scenario
from deskfit.solver.budget import TooMuchWork
from deskfit.solver.problem import UNLIMITED

MOST_SETS = 256  # of like Pending pods; a review looks at those that changed last
_MOST_NEWLY_REFUSED = 12
_MOST_KEPT = 8  # lists of stuck pods
_MOST_ENTRIES = 128  # labels, and the namespaces and values of anti-affinity terms
_STEPS_PER_FILTERING = 20
_BYTES_PER_STEP = 100
Ahead = list[tuple[QueuedPod, int]]  # each with the number of pods that are like it


def as_queued_pod(filtered: FilterResults, waiting: Waiting | None = None) -> QueuedPod:
    """Works out where a pod could take a seat. One that could not take any gets no reach and no pool."""
    shape, nodes = filtered.pod, filtered.scenario.fleet.nodes
    pod = _slimmed(shape.on_node("", "", Owner("Pod", "")))
    # The claims of a Pod that is being admitted are often created in the same moment, and not in the view yet.
    lacks_a_claim = waiting and (
        filtered.volumes.blocked or filtered.rejected(Blame.VOLUMES) == filtered.scenario.nodes
    )
    in_kueue = shape.gated and is_kueues(shape.labels)
    if (shape.gated and not in_kueue) or shape.scheduler != DEFAULT_SCHEDULER or lacks_a_claim:
        return QueuedPod(pod, 0)
    if waiting and waiting.nominated:
        return QueuedPod(pod, nodes.named(waiting.nominated), nominated=True)
    reach = filtered.eligible & large_enough(filtered) & ~filtered.rejected(Blame.PORTS, Blame.OTHER_PODS)
    if (state := filtered.state(DynamicResources)) and state.needs.to_allocate:
        reach &= state.view.nodes_with(selected_by(state.view, state.needs.to_allocate))
    if waiting and waiting.tried:  # where the scheduler has said no and deskfit cannot tell, the scheduler is right
        is_doubtful = filtered.unknown() or filtered.volumes.unmodelled or not filtered.limit
        reach &= 0 if is_doubtful else ~filtered.rejected(Blame.NEXT_REPLICA)
    pools = frozenset(one.pool.key for one in node_templates(filtered) if one.room)
    return QueuedPod(pod, reach, pools, in_kueue=in_kueue)


def _slimmed(pod: PodInfo) -> PodInfo:
    """Cuts a record down, since many are kept. A very large pod takes room like any other, but is nobody's sibling."""
    size = len(pod.labels)
    for term in pod.anti_affinity:
        rules = (*(term.selector or ()), *(term.namespace_selector or ()))
        size += len(term.namespaces) + sum(1 + len(rule.values) for rule in rules)
    if size > _MOST_ENTRIES:
        pod = pod._replace(labels={}, anti_affinity=())
    mounts_any = ("",) if pod.claims else ()  # of its claims, only that counts
    return pod._replace(ports=(), claims=mounts_any) if pod.ports or pod.claims else pod


class SchedulingQueue:
    """The pods that are ahead of one Pod. Those of `scenario.without` are left out."""

    def __init__(
        self,
        context: Context,
        scenario: Scenario,
        namespace: str,
        assumed: AssumedPods,
        holds: Sequence[AssumedPod],
        *,
        whole: bool,
    ) -> None:
        """With `whole`, it looks at every Pending pod, however long that takes."""
        self._context, self._scenario, self._assumed, self._holds = context, scenario, assumed, holds
        self._namespace, self._is_complete = namespace, True
        self._most_sets = None if whole else MOST_SETS
        self._refused_left = UNLIMITED if whole else _MOST_NEWLY_REFUSED

    @property
    def at_most(self) -> int:
        """No more than this many can take a seat."""
        return len(self._holds) + len(self._context.fleet.pods.unbound)

    @lazy
    def held(self) -> list[QueuedPod]:
        """The Pods that were just admitted."""
        holders = (hold.holder for hold in self._holds)
        found = (one if isinstance(one, QueuedPod) else self._examine(one) for one in holders)
        return list(filter(None, found))

    @lazy
    def ahead(self) -> Ahead:
        """The Pods that were just admitted, and the Pending pods that may want a GPU."""
        held = [(one, 1) for one in self.held if one.reach or one.pools]
        return held + self._rivals(self._context.fleet.pods.pending) + self._stuck_rivals()

    def _rivals(self, groups: dict[Hashable, Slots]) -> Ahead:
        found: list[tuple[QueuedPod, int]] = []
        for pod, slots in self._sets(groups):
            is_rival = PROFILE_LABEL in pod.labels or pod.unallocated or any("/" in name for name in pod.requests)
            if pod.waiting and is_rival and (one := self._examine(pod.waiting)) and (one.reach or one.pools):
                if self._gets_no_claim(one.pod, pod.waiting):
                    continue
                if allocated := self._allocated(pod, slots):  # they still need their CPU and their HA domain
                    found.append((one._replace(pod=one.pod._replace(unallocated=())), allocated))
                found.append((one, len(slots) - allocated))
        return [(one, number) for one, number in found if number]

    def _gets_no_claim(self, pod: PodInfo, waiting: Waiting) -> bool:
        # A quota is charged for a sibling's claim a moment before the sibling is told of it.
        now = self._context.time
        is_new = now is not None and abs(now - waiting.since) < HOLD_SECONDS
        if waiting.has_claims or (is_new and pod.namespace == self._namespace):
            return False
        return any(why_no_claim(self._context.fleet, pod.namespace, one) for one in pod.unallocated if one.template)

    def _stuck_rivals(self) -> Ahead:
        """Stuck pods can be many, and seldom change. So their list is kept, with other namespaces' pods merged."""
        fleet, kept = self._context.fleet, self._assumed.stuck_rivals
        leaves_one_out = any(slot in fleet.pods.unbound for slot in self._scenario.without)
        if leaves_one_out or not (fleet.pods.stuck and self._most_sets):
            return self._rivals(fleet.pods.stuck)
        revisions = fleet.revision(kinds.QUOTA), fleet.revision(kinds.CLAIM_TEMPLATE)
        version = fleet.version, fleet.pods.stuck_changes, revisions
        if (known := kept.get((self._namespace, version))) is not None:
            return known
        merged: dict[Hashable, tuple[QueuedPod, int]] = {}
        self._is_complete = True
        for one, number in self._rivals(fleet.pods.stuck):
            pod = one.pod
            needs = frozenset(pod.requests.items()), pod.namespace, pod.priority, pod.claims, pod.unallocated
            key = id(one) if pod.namespace == self._namespace else (needs, one[1:])
            merged[key] = one, number + (merged[key][1] if key in merged else 0)
        if self._is_complete:
            latest = dict(islice(kept.items(), _MOST_KEPT))
            self._assumed.stuck_rivals = {(self._namespace, version): list(merged.values()), **latest}
        return list(merged.values())

    def admitted_to(self, namespace: str) -> Iterator[PodInfo]:
        """Yields the Pods that were just admitted to a namespace, whether or not they can take a seat."""
        for holder in (hold.holder for hold in self._holds if hold.key.namespace == namespace):
            if isinstance(holder, QueuedPod):
                yield holder.pod
            elif (manifest := holder.manifest) and (pod := parse_pod_info(manifest)):
                yield pod

    def queued(self) -> Iterator[tuple[PodInfo, Waiting]]:
        """Yields the desktops behind deskfit's gate: the first of each set of like pods."""
        for pod, _ in self._sets(self._context.fleet.pods.queued):
            if pod.waiting:
                yield pod, pod.waiting
        for hold in self._holds:
            if isinstance(hold.holder, Waiting) and hold.holder.is_queued and (manifest := hold.holder.manifest):
                yield from ((pod, hold.holder) for pod in [parse_pod_info(manifest)] if pod)

    def _sets(self, groups: dict[Hashable, Slots]) -> Iterator[tuple[PodInfo, Collection[int]]]:
        gone, pods = self._scenario.without, self._context.fleet.pods
        for members in islice(reversed(groups.values()), self._most_sets):
            slots = [slot for slot in members if slot not in gone] if any(slot in members for slot in gone) else members
            yield from ((pod, slots) for pod in pods.each(islice(slots, 1)))

    def _allocated(self, pod: PodInfo, slots: Collection[int]) -> int:
        """Counts those whose devices are taken already: the scheduler allocates them a moment before it binds a pod."""
        if not pod.unallocated:
            return 0
        names = {one.name for one in self._context.fleet.pods.each(islice(slots, MOST_SETS))}
        return len(names.intersection(self._claim_owners(pod.namespace)))

    @lazy
    def _claim_owners(self) -> Callable[[str], set[str]]:
        store = partial(self._context.fleet.store, kinds.RESOURCE_CLAIM)
        return cache(lambda namespace: {claim.owner for claim in store(namespace).values() if claim.allocated})

    def _examine(self, waiting: Waiting) -> QueuedPod | None:
        """Runs the filters for a Pending pod, once for each version of the nodes. None if that costs too much."""
        if waiting.is_queued:
            return None
        context, version = self._context, self._context.fleet.version
        if (known := self._assumed.examined.get(waiting)) and known[0] == version:
            return known[1]
        self._refused_left -= waiting.tried
        if (waiting.tried and self._refused_left < 0) or not can_afford(context, waiting):
            self._is_complete = False
            return None
        found = None
        with suppress(TooMuchWork):
            filtered = filter_pending(context, replace(self._scenario, without=()), waiting)
            found = as_queued_pod(filtered, waiting) if filtered else None
        self._assumed.examined[waiting] = version, found
        return found


def can_afford(context: Context, waiting: Waiting, filterings: int = 1) -> bool:
    context.budget.begin()
    return context.budget.spend(filterings * (_STEPS_PER_FILTERING + len(waiting.encoded) // _BYTES_PER_STEP))
