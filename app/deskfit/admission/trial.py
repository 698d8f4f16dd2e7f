"""Whether a pod still gets a node once the pods ahead of it have theirs.

Where they go is up to the scheduler, so this is a guess. If it proves wrong, `deskfit reseat` corrects the choice.
"""

from collections import Counter
from contextlib import suppress

import numpy as np

from deskfit.admission.queue import Ahead
from deskfit.fleet.bits import Bits, Mask, from_mask
from deskfit.model.device_claims import ClaimSpec
from deskfit.model.pod_info import PodInfo
from deskfit.model.pods import PodShape
from deskfit.scheduler.devices.cel import Unmodelled
from deskfit.scheduler.devices.needs import needs_of
from deskfit.scheduler.devices.room import selected_by
from deskfit.scheduler.filtering import FilterResults
from deskfit.scheduler.framework import PASSES
from deskfit.scheduler.plugins.dynamic_resources import DynamicResources
from deskfit.scheduler.plugins.node_resources_fit import demands
from deskfit.scheduler.plugins.node_volume_limits import NodeVolumeLimits
from deskfit.scheduler.scenario import Scenario
from deskfit.solver.choices import fitting
from deskfit.solver.joint_problem import JointProblem, Link, Option, PodClass, PodGroup
from deskfit.solver.problem import UNLIMITED, Problem
from deskfit.solver.simulation import Simulation

# Claimed devices and attached volumes are not among a node's resources, so they get names that none can have.
_CLAIMED, _ATTACHED = "claimed devices", "attached volumes"
_STEPS_PER_PLACING = 12
_RULES_PER_STEP = 4
_Needs = tuple[tuple[str, int], ...]


def repelling_keys(at: Scenario, pod: PodShape, other: PodInfo) -> set[str]:
    """The topology keys over which two pods must stay apart. Anti-affinity binds in both directions."""
    if other.namespace != pod.namespace or not (pod.anti_affinity or other.anti_affinity):
        return set()
    at.budget.charge(1 + (len(pod.anti_affinity) + len(other.anti_affinity)) // _RULES_PER_STEP)
    ours, theirs = (at.fleet.namespace_labels(each.namespace) for each in (pod, other))
    keys = {term.key for term in pod.anti_affinity if term.selects(other.namespace, theirs, other.labels)}
    return keys | {term.key for term in other.anti_affinity if term.selects(pod.namespace, ours, pod.labels)}


def has_a_seat(filtered: FilterResults, problem: Problem, ahead: Ahead, *, in_the_way: bool) -> bool:
    """Places the pods ahead in this pod's way, or out of it, and tells whether a node is left for it."""
    trial = _Trial(filtered, problem, ahead, in_the_way=in_the_way)
    budget = filtered.scenario.budget
    budget.begin()
    if not budget.spend(_STEPS_PER_PLACING * sum(group.count if group.has_rules else 1 for group in trial.groups)):
        return not in_the_way
    # Those with the fewest nodes go first: in another order, some would get none and so take nothing.
    for group in sorted(trial.groups, key=lambda one: (not one.has_rules, one.options[0].pod_class.nodes.bit_count())):
        trial.place(group)
    return bool(trial.usable().any())


class _Trial:
    """A simulation of the pods ahead of a new one. Its siblings are taken to have its own HA rules."""

    def __init__(self, filtered: FilterResults, problem: Problem, ahead: Ahead, *, in_the_way: bool) -> None:
        self._filtered, self._in_the_way = filtered, in_the_way
        self._spreads = tuple((Link(rule.key, index), rule) for index, rule in enumerate(problem.spreads))
        self._needs, self._devices = demands(filtered.pod.requests), filtered.state(DynamicResources)
        at, wanted, free = filtered.scenario, problem.room > 0, {}
        claimed = filtered.results[DynamicResources]
        if claimed.supply and claimed.supply.least and claimed.capacity is not None:
            self._needs[_CLAIMED] = claimed.supply.least
            seats = claimed.sure_capacity if in_the_way and claimed.sure_capacity is not None else claimed.capacity
            free[_CLAIMED] = np.where(wanted, seats * claimed.supply.least, UNLIMITED)
        if supply := filtered.results.get(NodeVolumeLimits, PASSES).supply:
            self._needs[_ATTACHED] = 1
            free[_ATTACHED] = np.where(wanted, np.maximum(supply.free // supply.most, 1), UNLIMITED)
        kinds: Counter[tuple[_Needs, Bits, frozenset[str], bool]] = Counter()
        nominated, nodes = [], from_mask(wanted)
        for other, number in ahead:
            keys, is_counted = frozenset(repelling_keys(at, filtered.pod, other.pod)), self._counts(other.pod)
            if other.nominated:
                nominated.append((self._needs_of(other.pod), other.reach, number))
            elif other.reach & nodes or keys or is_counted:  # a sibling can close a domain from any of its nodes
                kinds[self._needs_of(other.pod), other.reach, keys, is_counted] += number
        self.groups = [self._group(*kind, number) for kind, number in kinds.items()]
        self._own = self._group(
            tuple(self._needs.items()), nodes, frozenset().union(*(kind[2] for kind in kinds)), True, 1
        )
        for group in (self._own, *self.groups):
            for name in group.options[0].pod_class.requests.keys() - free.keys():
                free[name] = at.fleet.nodes.allocatable.get(name, 0) - at.used(name)
        for needs, node, number in nominated:  # the scheduler keeps their room, even while victims still hold it
            free |= {
                name: free[name] - at.fleet.nodes.mask(node) * amount * number for name, amount in needs if name in free
            }
        self._run = Simulation(JointProblem(at.fleet.nodes, free, {}, {}, [*self.groups, self._own]))

    def _counts(self, other: PodInfo) -> bool:
        """Tells whether a hard spread of the new pod counts the other."""
        pod = self._filtered.pod
        return other.namespace == pod.namespace and any(spread.counts(other.labels) for spread in pod.hard_spreads)

    def _needs_of(self, other: PodInfo) -> _Needs:
        needs = demands(other.requests)
        if _CLAIMED in self._needs and (devices := self._devices_of(other)):
            needs[_CLAIMED] = devices
        if _ATTACHED in self._needs and other.claims and self._in_the_way:  # they may be of another driver
            needs[_ATTACHED] = 1
        return tuple(needs.items())

    def _devices_of(self, other: PodInfo) -> int:
        """Counts the devices that another pod takes of those that the new one could have."""
        assert self._devices
        view, taken = self._devices.view, 0
        with suppress(Unmodelled):
            ours = selected_by(view, self._devices.needs.each)
            for spec in needs_of(view.at, other.namespace, other.unallocated).each:
                for request in spec.requests:
                    theirs = selected_by(view, [ClaimSpec((request,))])
                    is_rival = (theirs & ours).any() if self._in_the_way else not (theirs & ~ours).any()
                    taken += int(is_rival) * min(one.amount or 1 for one in request)
        return taken

    def _group(self, needs: _Needs, reach: Bits, keys: frozenset[str], is_counted: bool, count: int) -> PodGroup:
        apart, spreads = frozenset(Link(key, "apart") for key in keys), self._spreads if is_counted else ()
        option = Option(PodClass(reach, reach, dict(needs), dict(needs)), spreads=spreads)
        return PodGroup(count, (option,), repels=apart, selected_by=apart.union(link for link, _ in spreads))

    def usable(self) -> Mask:
        return self._run.feasible(self._own, self._own.options[0])

    def place(self, group: PodGroup) -> None:
        """Prefers, or avoids, the nodes on which a pod of this group is in the new pod's way; the fullest first."""
        usable = harmful = self.usable()
        for link in group.repels:
            codes = self._filtered.scenario.fleet.nodes.domains(link.key).codes
            harmful = harmful | ((codes >= 0) & np.isin(codes, codes[usable]))
        score = harmful * UNLIMITED - fitting(self._run.free, self._needs) if self._in_the_way else -1 * harmful
        self._run.fill(group, score)
