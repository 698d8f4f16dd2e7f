"""Whether a pod still gets a node once the pods ahead of it have theirs.

Where they go is up to the scheduler. So one function bounds the harm that they can do, and another places them out of
the pod's way.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from deskfit.admission.assumed_pods import QueuedPod
from deskfit.admission.queue import claim_templates
from deskfit.fleet.bits import Bits, Column, Mask, union
from deskfit.fleet.fleet import Fleet
from deskfit.model.pod_info import PodInfo
from deskfit.model.pods import PodShape
from deskfit.scheduler.filtering import FilterResults
from deskfit.scheduler.framework import PASSES
from deskfit.scheduler.plugins.node_resources_fit import demands
from deskfit.scheduler.plugins.node_volume_limits import NodeVolumeLimits
from deskfit.scheduler.scenario import Scenario
from deskfit.solver.choices import fitting
from deskfit.solver.problem import UNLIMITED, Problem, totals

# Claimed devices are not among a node's resources. Each pod with a claim is taken to use one seat's worth of them.
_CLAIMED = "claimed devices"
# So it is with attached volumes. Another pod's may be of another driver, so they count only in the worst case.
_ATTACHED = "attached volumes"
_STEPS_PER_PLACING = 12
_RULES_PER_STEP = 4


def repelling_keys(at: Scenario, pod: PodShape, other: PodInfo) -> set[str]:
    """The topology keys over which two pods must stay apart. Anti-affinity binds in both directions."""
    at.budget.charge(1 + (len(pod.anti_affinity) + len(other.anti_affinity)) // _RULES_PER_STEP)
    ours, theirs = (at.fleet.namespace_labels(each.namespace) for each in (pod, other))
    keys = {term.key for term in pod.anti_affinity if term.selects(other.namespace, theirs, other.labels)}
    return keys | {term.key for term in other.anti_affinity if term.selects(pod.namespace, ours, pod.labels)}


def is_counted(pod: PodShape, other: PodInfo) -> bool:
    """Whether a hard spread of the pod counts the other."""
    return other.namespace == pod.namespace and any(spread.counts(other.labels) for spread in pod.hard_spreads)


def is_sibling(at: Scenario, pod: PodShape, other: PodInfo) -> bool:
    """Whether the other pod bears on this one by more than the room that it takes."""
    if other.namespace != pod.namespace:
        return False
    at.budget.charge(len(pod.spreads) // _RULES_PER_STEP)
    return is_counted(pod, other) or bool(repelling_keys(at, pod, other))


def surely_has_a_seat(filtered: FilterResults, siblings: Sequence[QueuedPod], others: Sequence[QueuedPod]) -> bool:
    """Whether it would take more pods to close all of its nodes than there are. False if the budget runs out."""
    fleet, pod = filtered.scenario.fleet, filtered.pod
    nodes, alike = _Nodes(filtered), _alike(others, _needs_at_worst)
    if not _can_afford(filtered, len(siblings) + len(alike)):
        return False
    repelling: list[tuple[QueuedPod, set[str]]] = []
    for sibling in siblings:
        if keys := repelling_keys(filtered.scenario, pod, sibling.pod):
            repelling.append((sibling, keys))
        else:
            nodes.place_sibling(sibling, in_the_way=True)
    usable = nodes.usable()
    # On each node: the pods that it takes to leave no room, and those that can come.
    enough, coming = np.full(len(usable), UNLIMITED), np.zeros(len(usable), np.int64)
    reaches = []
    for (needs, reach), number in alike.items():
        room = nodes.room(dict(needs)) * (fleet.nodes.mask(reach) & usable)
        np.minimum(enough, nodes.enough_to_fill(dict(needs)), out=enough, where=room > 0)
        coming += np.minimum(room, number)
        reaches.append((room, number))
    cost = np.where(coming >= enough, enough, UNLIMITED) * usable
    at_hand = sum(min(number, int(np.minimum(room, cost).sum())) for room, number in reaches)
    return _cost_beside_siblings(fleet, cost, repelling) > at_hand


def _cost_beside_siblings(fleet: Fleet, cost: Column, repelling: list[tuple[QueuedPod, set[str]]]) -> int:
    """What is left of the nodes' cost once each sibling has closed the dearest domain that it can."""
    if not repelling:
        return int(cost.sum())
    wide = {key for _, keys in repelling for key in keys if not fleet.nodes.is_per_node(key)}
    if len(wide) > 1:
        return 0
    codes = fleet.nodes.domains(wide.pop()).codes if wide else np.full(len(cost), -1)
    codes = np.where(codes < 0, np.arange(len(codes)) + codes.max() + 1, codes)  # such a node is a domain by itself
    by_domain = totals(codes, cost)
    reached = np.unique(codes[fleet.nodes.mask(union(sibling.reach for sibling, _ in repelling))])
    return int(by_domain.sum() - np.sort(by_domain[reached])[-len(repelling) :].sum())


def may_have_a_seat(filtered: FilterResults, siblings: Sequence[QueuedPod], others: Sequence[QueuedPod]) -> bool:
    """Whether one is left if the contenders keep out of its way. True if the budget runs out."""
    # A claim from another template need not get the devices that this pod wants.
    own_claims = claim_templates(filtered.pod)
    nodes = _Nodes(filtered)
    alike = _alike(others, lambda other: _needs(other.pod.requests, other.device_claims == own_claims != ()))
    if not _can_afford(filtered, len(siblings) + len(alike)):
        return True
    for sibling in siblings:
        nodes.place_sibling(sibling, in_the_way=False)
    # Those with the fewest nodes go first: in another order, some would get none and so take nothing.
    for (needs, reach), number in sorted(alike.items(), key=lambda item: item[0][1].bit_count()):
        nodes.place_elsewhere(dict(needs), reach, number)
    return bool(nodes.usable().any())


def _alike(
    contenders: Sequence[QueuedPod], needs: Callable[[QueuedPod], dict[str, int]]
) -> Counter[tuple[tuple[tuple[str, int], ...], Bits]]:
    """Counted by what they need and where they can go."""
    return Counter((tuple(needs(one).items()), one.reach) for one in contenders)


def _can_afford(filtered: FilterResults, placings: int) -> bool:
    filtered.scenario.budget.begin()
    return filtered.scenario.budget.spend(placings * _STEPS_PER_PLACING)


class _Nodes:
    """What is left for one pod on each node, as contenders are placed."""

    def __init__(self, filtered: FilterResults) -> None:
        self._scenario, self._pod, self._problem = filtered.scenario, filtered.pod, filtered.problems()[0]
        self._nodes = filtered.scenario.fleet.nodes
        self._needs = _needs(self._pod.requests, bool(self._pod.device_claims))
        self._wanted: Mask = self._problem.room > 0
        self._closed: Mask = np.zeros(self._nodes.size, np.bool_)
        self._counted: Column = np.zeros(self._nodes.size, np.int64)
        self._free = {_CLAIMED: np.where(self._wanted & (_CLAIMED in self._needs), self._problem.room, UNLIMITED)}
        self._free[_ATTACHED] = np.full(self._nodes.size, UNLIMITED)
        if supply := filtered.results.get(NodeVolumeLimits, PASSES).supply:
            self._needs[_ATTACHED] = 1
            self._free[_ATTACHED][self._wanted] = np.maximum(supply.free // supply.most, 1)[self._wanted]

    def usable(self) -> Mask:
        usable: Mask = self._wanted & (self.room(self._needs) > 0) & self._open()
        return usable

    def room(self, needs: dict[str, int]) -> Column:
        for name in needs.keys() - self._free.keys():
            self._free[name] = self._nodes.allocatable.get(name, 0) - self._scenario.used(name)
        return fitting(self._free, needs)

    def enough_to_fill(self, needs: dict[str, int]) -> Column:
        """How many pods with these needs leave this one no room."""
        shared = needs.keys() & self._needs.keys()  # a pod slot, at least
        each = [(self._free[name] - self._needs[name]) // needs[name] + 1 for name in shared]
        enough: Column = np.maximum(reduce(np.minimum, each), 1)
        return enough

    def place_elsewhere(self, needs: dict[str, int], reach: Bits, number: int) -> None:
        """On the nodes that this pod cannot use, and then on as few of the others as possible."""
        room, usable = self.room(needs) * self._nodes.mask(reach), self.usable()
        rows = np.concatenate([np.flatnonzero(room * ~usable), np.flatnonzero(room * usable)])
        before = np.cumsum(room[rows]) - room[rows]
        self._take(needs, rows, np.clip(number - before, 0, room[rows]))

    def place_sibling(self, sibling: QueuedPod, *, in_the_way: bool) -> None:
        needs = _needs_at_worst(sibling) if in_the_way else _needs(sibling.pod.requests, bool(sibling.device_claims))
        keys = repelling_keys(self._scenario, self._pod, sibling.pod)
        is_open = self._open()
        possible = (self.room(needs) > 0) & self._nodes.mask(sibling.reach) & is_open
        harmful = self._around(self._wanted & is_open, keys)
        preferred = possible & (harmful if in_the_way else ~harmful)
        rows = np.flatnonzero(preferred if preferred.any() else possible)[:1]
        self._take(needs, rows, 1)
        self._counted[rows] += is_counted(self._pod, sibling.pod)
        if keys:
            there = np.zeros(self._nodes.size, np.bool_)
            there[rows] = True
            self._closed |= self._around(there, keys)

    def _take(self, needs: dict[str, int], rows: Column, pods: Column | int) -> None:
        for name, amount in needs.items():
            self._free[name][rows] -= pods * amount

    def _open(self) -> Mask:
        """The nodes that the siblings' places leave open, whatever their room."""
        if not self._problem.spreads:
            return ~self._closed
        spreads_alone = Problem(np.full(self._nodes.size, UNLIMITED), spreads=self._problem.spreads)
        return spreads_alone.open_rows(self._counted) & ~self._closed

    def _around(self, nodes: Mask, keys: set[str]) -> Mask:
        """These nodes, and those that share a domain with one."""
        found = nodes.copy()
        for key in keys:
            codes = self._nodes.domains(key).codes
            found |= (codes >= 0) & np.isin(codes, codes[nodes])
        return found


def _needs(requests: dict[str, int], takes_devices: bool) -> dict[str, int]:
    return demands(requests) | ({_CLAIMED: 1} if takes_devices else {})


def _needs_at_worst(contender: QueuedPod) -> dict[str, int]:
    needs = _needs(contender.pod.requests, bool(contender.device_claims))
    return needs | {_ATTACHED: 1} if contender.pod.claims else needs
