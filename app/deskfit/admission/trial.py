"""Whether a pod still gets a node once the pods ahead of it have theirs.

Where they go is up to the scheduler. So one function bounds the harm that they can do, and another places them out of
the pod's way.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from deskfit.admission.assumed_pods import QueuedPod
from deskfit.admission.queue import claim_templates
from deskfit.fleet.bits import Bits, Column, Mask, from_mask, union
from deskfit.fleet.nodes import NodeIndex
from deskfit.model.pod_info import PodInfo
from deskfit.model.pods import PodShape
from deskfit.scheduler.filtering import FilterResults
from deskfit.scheduler.framework import PASSES
from deskfit.scheduler.plugins.dynamic_resources import DynamicResources
from deskfit.scheduler.plugins.node_resources_fit import demands
from deskfit.scheduler.plugins.node_volume_limits import NodeVolumeLimits
from deskfit.scheduler.scenario import Scenario
from deskfit.solver.choices import fitting
from deskfit.solver.joint_problem import JointProblem, Link, Option, PodClass, PodGroup
from deskfit.solver.problem import UNLIMITED, totals
from deskfit.solver.simulation import Simulation

# Claimed devices are not among a node's resources. Each pod with a claim is taken to use one seat's worth of them.
_CLAIMED = "claimed devices"
# So it is with attached volumes. Another pod's may be of another driver, so they count only in the worst case.
_ATTACHED = "attached volumes"
_STEPS_PER_PLACING = 12
_RULES_PER_STEP = 4
_Needs = tuple[tuple[str, int], ...]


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


def may_have_a_seat(filtered: FilterResults, ahead: Sequence[QueuedPod]) -> bool:
    """Tells whether a seat is left if the pods ahead keep out of the way. True if the budget runs out."""
    trial = _Trial(filtered, ahead, at_worst=False)
    if not trial.can_afford():
        return True
    # Those with the fewest nodes go first: in another order, some would get none and so take nothing.
    for group in sorted(trial.groups, key=lambda one: (not one.has_rules, one.options[0].pod_class.nodes.bit_count())):
        trial.run.fill(group, -trial.harm(group))
    return bool(trial.usable().any())


def surely_has_a_seat(filtered: FilterResults, ahead: Sequence[QueuedPod]) -> bool:
    """Tells whether it would take more pods to close all of its nodes than there are. False if the budget runs out."""
    trial, nodes = _Trial(filtered, ahead, at_worst=True), filtered.scenario.fleet.nodes
    if not trial.can_afford():
        return False
    for group in trial.groups:
        if group.has_rules and not group.repels:  # a spread counts them
            trial.run.fill(group, trial.harm(group))
    usable, free = trial.usable(), trial.run.free
    # On each node: the pods that it takes to leave no room, and those that can come.
    enough, coming, rooms = np.full(len(usable), UNLIMITED), np.zeros(len(usable), np.int64), []
    for group in (group for group in trial.groups if not group.has_rules):
        needs = group.options[0].pod_class.requests
        room = fitting(free, needs) * (nodes.mask(group.options[0].pod_class.nodes) & usable)
        for name in needs.keys() & trial.needs.keys():
            np.minimum(enough, (free[name] - trial.needs[name]) // needs[name] + 1, out=enough, where=room > 0)
        coming += np.minimum(room, group.count)
        rooms.append((room, group.count))
    cost = np.where(coming >= enough, enough, UNLIMITED) * usable
    at_hand = sum(min(number, int(np.minimum(room, cost).sum())) for room, number in rooms)
    return _cost_beside_siblings(nodes, cost, [group for group in trial.groups if group.repels]) > at_hand


def _cost_beside_siblings(nodes: NodeIndex, cost: Column, repelling: list[PodGroup]) -> int:
    """Returns what is left of the nodes' cost once each sibling has closed the dearest domain that it can."""
    if not repelling:
        return int(cost.sum())
    wide = {link.key for group in repelling for link in group.repels if not nodes.is_per_node(link.key)}
    if len(wide) > 1:
        return 0
    codes = nodes.domains(wide.pop()).codes if wide else np.full(len(cost), -1)
    codes = np.where(codes < 0, np.arange(len(codes)) + codes.max() + 1, codes)  # such a node is a domain by itself
    by_domain = totals(codes, cost)
    reached = np.unique(codes[nodes.mask(union(group.options[0].pod_class.nodes for group in repelling))])
    return int(by_domain.sum() - np.sort(by_domain[reached])[-sum(group.count for group in repelling) :].sum())


class _Trial:
    """Sets up a simulation of the pods ahead of a new one. Its siblings are taken to have its own HA rules."""

    def __init__(self, filtered: FilterResults, ahead: Sequence[QueuedPod], *, at_worst: bool) -> None:
        self._filtered, self._at_worst = filtered, at_worst
        at, pod, problem = filtered.scenario, filtered.pod, filtered.problems()[0]
        self._spreads = tuple((Link(rule.key, index), rule) for index, rule in enumerate(problem.spreads))
        self.needs = demands(pod.requests)
        wanted, free = problem.room > 0, {}
        if pod.device_claims:
            self.needs[_CLAIMED], free[_CLAIMED] = 1, np.where(wanted, problem.room, UNLIMITED)
        if supply := filtered.results.get(NodeVolumeLimits, PASSES).supply:
            self.needs[_ATTACHED] = 1
            free[_ATTACHED] = np.where(wanted, np.maximum(supply.free // supply.most, 1), UNLIMITED)
        self.groups = [self._group(*kind, count) for kind, count in Counter(map(self._kind, ahead)).items()]
        keys = frozenset(link.key for group in self.groups for link in group.repels)
        self._own = self._group(tuple(self.needs.items()), from_mask(wanted), keys, True, 1)
        for group in (self._own, *self.groups):
            for name in group.options[0].pod_class.requests.keys() - free.keys():
                free[name] = at.fleet.nodes.allocatable.get(name, 0) - at.used(name)
        self.run = Simulation(JointProblem(at.fleet.nodes, free, {}, {}, [*self.groups, self._own]))

    def _kind(self, other: QueuedPod) -> tuple[_Needs, Bits, frozenset[str], bool]:
        """Returns what a pod ahead needs, where it can go, the keys over which it repels, and whether it is counted."""
        at, pod, needs = self._filtered.scenario, self._filtered.pod, demands(other.pod.requests)
        # A claim from another template need not get the devices that this pod wants.
        if _CLAIMED in self.needs and other.device_claims and not self._has_its_devices(other.pod):
            needs |= {_CLAIMED: 1} if self._at_worst or other.device_claims == claim_templates(pod) else {}
        if _ATTACHED in self.needs and other.pod.claims and self._at_worst:
            needs[_ATTACHED] = 1
        keys = repelling_keys(at, pod, other.pod) if other.pod.namespace == pod.namespace else ()
        return tuple(needs.items()), other.reach, frozenset(keys), is_counted(pod, other.pod)

    def _has_its_devices(self, pod: PodInfo) -> bool:
        """The scheduler allocates a pod's claims a moment before it binds the pod. Those devices count as taken."""
        state = self._filtered.state(DynamicResources)
        return bool(state and state.view.claims_of(pod.namespace, pod.name))

    def _group(self, needs: _Needs, reach: Bits, keys: frozenset[str], is_counted: bool, count: int) -> PodGroup:
        apart, spreads = frozenset(Link(key, "apart") for key in keys), self._spreads if is_counted else ()
        option = Option(PodClass(reach, reach, dict(needs), dict(needs)), spreads=spreads)
        return PodGroup(count, (option,), repels=apart, selected_by=apart.union(link for link, _ in spreads))

    def can_afford(self) -> bool:
        budget = self._filtered.scenario.budget
        budget.begin()
        return budget.spend(_STEPS_PER_PLACING * sum(group.count if group.has_rules else 1 for group in self.groups))

    def usable(self) -> Mask:
        return self.run.feasible(self._own, self._own.options[0])

    def harm(self, group: PodGroup) -> Column:
        """Returns 1 for the nodes on which a pod of this group is in the new pod's way, and 0 for the others."""
        usable = harmful = self.usable()
        for link in group.repels:
            codes = self._filtered.scenario.fleet.nodes.domains(link.key).codes
            harmful = harmful | ((codes >= 0) & np.isin(codes, codes[usable]))
        return harmful.astype(np.int64)
