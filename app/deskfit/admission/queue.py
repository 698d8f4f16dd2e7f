"""The pods that are ahead of a new one: Pending pods, and those that were just admitted.

Most choices need only their number. Each is looked at closely only when seats are scarce, and then within limits.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from deskfit.admission.assumed_pods import AssumedPod, AssumedPods, AssumedSnapshot, QueuedPod
from deskfit.autoscaler.node_templates import node_templates
from deskfit.context import Context
from deskfit.fleet.bits import Bits, union
from deskfit.model.lazy import lazy
from deskfit.model.names import PROFILE_LABEL
from deskfit.model.pod_info import Owner, PodInfo
from deskfit.model.pods import DEFAULT_SCHEDULER, PodShape
from deskfit.model.waiting import Waiting
from deskfit.profiles.choices import Choice
from deskfit.profiles.record import read_record
from deskfit.scheduler.filtering import FilterResults
from deskfit.scheduler.framework import Blame
from deskfit.scheduler.pending import MOST_PENDING, filter_pending, open_nodes, pending_pods
from deskfit.scheduler.scenario import Scenario
from deskfit.solver.budget import TooMuchWork

_MOST_RECHECKS = 12
_MOST_ENTRIES = 128  # labels, and the namespaces and values of anti-affinity terms
_STEPS_PER_FILTERING = 20
_BYTES_PER_STEP = 100


def claim_templates(pod: PodShape) -> tuple[str, ...]:
    return tuple([claim.template for claim in pod.device_claims])


def as_queued_pod(filtered: FilterResults) -> QueuedPod:
    shape = filtered.pod
    pod = _slimmed(shape.on_node("", "", Owner("Pod", "")))
    if shape.gated or shape.scheduler != DEFAULT_SCHEDULER:
        return QueuedPod(pod, 0)  # nothing says that it will ever be placed
    if shape.device_claims:
        reach = filtered.feasible
    else:
        reach = filtered.eligible & ~filtered.rejected(Blame.PORTS, Blame.OTHER_PODS)
    try:
        pools = frozenset((node.pool.kind, node.pool.name) for node in node_templates(filtered) if node.room)
    except TooMuchWork:  # the pod is sound, and only the budget is short: it may then take any pool's node
        pools = frozenset(filtered.scenario.fleet.pools)
    return QueuedPod(pod, reach, pools, claim_templates(shape))


def _slimmed(pod: PodInfo) -> PodInfo:
    """Contenders are kept in numbers. An unusually large one takes room like any other, but is nobody's sibling."""
    size = len(pod.labels)
    for term in pod.anti_affinity:
        rules = (*(term.selector or ()), *(term.namespace_selector or ()))
        size += len(term.namespaces) + sum(1 + len(rule.values) for rule in rules)
    if size > _MOST_ENTRIES:
        pod = pod._replace(labels={}, anti_affinity=())
    mounts_any = ("",) if pod.claims else ()  # of its claims, only that counts
    return pod._replace(ports=(), claims=mounts_any) if pod.ports or pod.claims else pod


class SchedulingQueue:
    """For one choice of one Pod. The pods of `scenario.without` are left out."""

    def __init__(self, context: Context, scenario: Scenario, assumed: AssumedPods, snapshot: AssumedSnapshot) -> None:
        self._context, self._scenario, self._assumed, self.snapshot = context, scenario, assumed, snapshot
        self._rechecked: dict[Hashable, QueuedPod | None] = {}
        self._allowed: dict[str, Bits] = {}

    @property
    def at_most(self) -> int:
        """No more than this many can take a seat, the other replica's among them."""
        holds, _, racing, _ = self.snapshot
        return len(holds) * (2 if racing else 1) + len(self._context.fleet.pods.unbound)

    @lazy
    def pending(self) -> list[PodInfo]:
        return pending_pods(self._context.fleet, self._scenario.without, MOST_PENDING)

    @lazy
    def held(self) -> list[QueuedPod]:
        return self._holders(self.snapshot.holds)

    @lazy
    def held_in_namespace(self) -> list[PodInfo]:
        return [queued.pod for queued in self._holders(self.snapshot.in_namespace)]

    def _holders(self, holds: Sequence[AssumedPod]) -> list[QueuedPod]:
        found = (hold.holder if isinstance(hold.holder, QueuedPod) else self._once(hold.holder) for hold in holds)
        return list(filter(None, found))

    def waiting_for(self, resource: str, nodes: Bits) -> list[QueuedPod]:
        """The Pending pods that could take room on these nodes from a pod that asks for this GPU resource."""
        found = []
        for pod in reversed(self.pending):
            if pod.waiting and _competes(pod, resource) and self._profile_allows(pod) & nodes:
                queued = self._again(pod, pod.waiting) if pod.waiting.tried else self._once(pod.waiting)
                if queued and queued.reach & nodes:
                    found.append(queued._replace(pod=pod))
        return found[::-1]

    def asking_for(self, resource: str) -> Iterator[QueuedPod]:
        """All that want this GPU resource, or no GPU, wherever they can go."""
        is_gpu = self._context.hardware.is_gpu_resource

        def asks(pod: PodInfo) -> bool:
            return resource in pod.requests if resource else not any(map(is_gpu, pod.requests))

        yield from (queued for queued in self.held if asks(queued.pod))
        yield from filter(None, (self._once(pod.waiting) for pod in self.pending if pod.waiting and asks(pod)))

    def _profile_allows(self, pod: PodInfo) -> Bits:
        """The nodes that a pod's profile leaves it, which is known without reading the pod."""
        if pod.applied not in self._allowed:
            record = read_record(pod.applied)
            profile = self._context.profiles.get(record.profile) if record else None
            excluded = 0
            if record and profile and profile.digest == record.digest and record.tier < len(profile.spec.tiers):
                choice = Choice(record.tier, record.resource)
                if choice in self._context.injector.choices(profile):
                    excluded = union(bits for _, bits in self._context.injector.exclusions(profile, choice))
            self._allowed[pod.applied] = ~excluded
        return self._allowed[pod.applied]

    def _once(self, waiting: Waiting) -> QueuedPod | None:
        """The scheduler is about to try this pod, and its record changes when it does."""
        known = self._assumed.examined
        try:
            return known[waiting]
        except KeyError:
            if not self._can_afford(waiting):
                return None
        filtered = filter_pending(self._context, replace(self._scenario, without=()), waiting)
        queued = known[waiting] = as_queued_pod(filtered) if filtered else None
        return queued

    def _again(self, pod: PodInfo, waiting: Waiting) -> QueuedPod | None:
        """A pod that the scheduler has refused holds a seat only if one has opened for it since.

        That includes the seat of the new Pod's predecessor: it goes to the pod that has waited longest.
        """
        if (siblings := pod.signature) not in self._rechecked:
            unreadable = self._assumed.examined.get(waiting, True) is None
            if unreadable or len(self._rechecked) >= _MOST_RECHECKS or not self._can_afford(waiting):
                return None
            if (found := filter_pending(self._context, self._scenario, waiting)) is None:
                self._assumed.examined[waiting] = None
            # Where the scheduler has said no and deskfit cannot tell, the scheduler is right.
            reach = open_nodes(found) if found and not (found.unknown() or found.volumes.unmodelled) else 0
            self._rechecked[siblings] = as_queued_pod(found)._replace(reach=reach) if found else None
        return self._rechecked[siblings]

    def _can_afford(self, waiting: Waiting) -> bool:
        self._context.budget.begin()
        return self._context.budget.spend(_STEPS_PER_FILTERING + len(waiting.encoded) // _BYTES_PER_STEP)


def _competes(pod: PodInfo, resource: str) -> bool:
    return PROFILE_LABEL in pod.labels or resource in pod.requests
