"""Runs the filters for each pod set, and builds one joint problem in which pods that are alike form one group."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from deskfit.autoscaler.node_templates import node_templates
from deskfit.fleet.bits import Bits, Column, union
from deskfit.model.pods import PodShape
from deskfit.plan.links import LinkIndex, spread_link
from deskfit.plan.pod_sets import PodSet
from deskfit.profiles.hardware import Hardware
from deskfit.scheduler import quota
from deskfit.scheduler.choices import left_by_earlier_choices
from deskfit.scheduler.filtering import FilterResults
from deskfit.scheduler.framework import Blame
from deskfit.scheduler.plugins.node_affinity import breaks_scoring
from deskfit.scheduler.plugins.node_resources_fit import NodeResourcesFit, demands
from deskfit.scheduler.plugins.pod_topology_spread import SpreadReason
from deskfit.scheduler.plugins.volume_binding import VolumeBinding
from deskfit.scheduler.quota import QuotaEntry
from deskfit.scheduler.scenario import Scenario
from deskfit.scheduler.scores import WEIGHTS, scores
from deskfit.scheduler.volume_indexes import NO_POOLS, storage_pools
from deskfit.scheduler.volumes import Ordinals, Provisioning, VolumeConstraints
from deskfit.solver.budget import StepBudget, TooMuchWork
from deskfit.solver.joint_problem import PER_NODE, JointProblem, Link, Option, PodClass, PodGroup, Share
from deskfit.solver.problem import HOST_PORT, UNLIMITED, AntiAffinity, Spread


class ProblemBuilder:
    def __init__(self, scenario: Scenario, hardware: Hardware, pod_sets: Sequence[PodSet]) -> None:
        self._scenario, self._hardware = scenario, hardware
        self._index = LinkIndex(scenario.fleet, pod_sets)
        self._pod_classes: dict[Hashable, PodClass] = {}
        self._free: dict[str, Column] = {}
        self._supplies: dict[str, Column] = {}
        self._quotas: dict[Hashable, int] = {}
        self._claim_users = Counter(
            (pod_set.namespace, claim)
            for pod_set in pod_sets
            for one in pod_set.variants[:1]
            for claim in one.pod.claims
        )
        self._provisioning: dict[str, list[tuple[PodSet, Provisioning]]] = {}
        self.eligible: dict[PodSet, Bits] = {}  # the nodes that suit each set, whatever runs on them
        self.has_unknown_volumes = False
        self.doubts: dict[PodSet, str] = {}
        self.unknown = {pod_set: pod_set.unknown for pod_set in pod_sets if pod_set.unknown}
        self.group_of: dict[PodSet, PodGroup] = {}
        self.charges = self._tight_charges(pod_sets)
        merged: dict[Hashable, PodGroup] = {}
        for pod_set in pod_sets:
            try:
                group, key = self._group(pod_set)
            except TooMuchWork as error:
                self.unknown[pod_set], self.eligible[pod_set] = error.cause, 0
                group, key = PodGroup(pod_set.count, ()), pod_set
            if (first := merged.setdefault(key, group)) is not group:
                first.count, first.homes = first.count + group.count, first.homes | group.homes
            self.group_of[pod_set] = first
        self._doubt_scarce_storage()
        nodes = scenario.fleet.nodes
        # The simulation scores cpu and memory, whether or not a pod asks for them.
        for name in {"cpu", "memory", "pods", *(name for one in pod_sets for name in one.usual)} - self._free.keys():
            self._free[name] = nodes.allocatable.get(name, 0) - scenario.used(name)
        free = {name: np.maximum(column, 0) for name, column in self._free.items()}
        self.problem = JointProblem(nodes, free, self._supplies, self._quotas, list(merged.values()))

    def _tight_charges(self, pod_sets: Sequence[PodSet]) -> dict[PodSet, list[dict[Hashable, int]]]:
        """What each variant takes of the quotas that the plan's pods could use up."""
        charges: dict[PodSet, list[dict[Hashable, int]]] = {}
        most: Counter[Hashable] = Counter()
        for pod_set in pod_sets:
            charges[pod_set], highest = [], Counter[Hashable]()
            for pod, _ in pod_set.variants:
                charged: dict[Hashable, int] = {}
                for one in self._allowances(pod_set, pod):
                    entry = QuotaEntry(pod.namespace, one.quota, one.key)
                    charged[entry], self._quotas[entry] = one.each, max(0, one.hard - one.others)
                charges[pod_set].append(charged)
                highest |= Counter(charged)
            most.update({entry: each * pod_set.count for entry, each in highest.items()})
        self._quotas = {entry: left for entry, left in self._quotas.items() if most[entry] > left}
        return {
            pod_set: [{entry: each for entry, each in one.items() if entry in self._quotas} for one in variants]
            for pod_set, variants in charges.items()
        }

    def _filtered(self, pod: PodShape) -> FilterResults:
        return FilterResults(replace(self._scenario, budget=StepBudget()), pod)

    def _allowances(self, pod_set: PodSet, pod: PodShape) -> list[quota.Allowance]:
        if pod_set.admitted or pod.namespace not in self._scenario.fleet.quotas:
            return []
        found = quota.allowances(self._scenario, pod)
        if pod_set.replaces:  # its claims take the place of its predecessor's
            return found
        fresh = (
            [Ordinals(pod_set.count, VolumeConstraints(), dict(pod.planned_claims or {}))] if pod_set.separate else []
        )
        return found + quota.claim_allowances(self._scenario, pod, fresh)

    def _group(self, pod_set: PodSet) -> tuple[PodGroup, Hashable]:
        """Builds a pod set's group, and a key that is the same for pod sets that can be merged."""
        if not pod_set.variants:
            return PodGroup(pod_set.count, ()), pod_set
        links = self._index.links[pod_set]
        results = [self._filtered(pod) for pod, _ in pod_set.variants]
        if why := next((why for filtered in results for _, why in filtered.unknown()), None):
            self.unknown.setdefault(pod_set, why)
        self.eligible[pod_set] = union(filtered.eligible for filtered in results)
        self.has_unknown_volumes |= bool(results[0].volumes.unchecked)
        options, waits_for_a_pool = [], False
        for index, (filtered, left) in enumerate(zip(results, left_by_earlier_choices(results), strict=True)):
            options.append(replace(self._option(pod_set, index, filtered), sure=not waits_for_a_pool, left=left))
            waits_for_a_pool = waits_for_a_pool or (filtered is not results[-1] and self._pool_can_grow(filtered.pod))
        linked = {HOST_PORT if link.key == PER_NODE else link.key for link in links.repels & links.selected_by}
        apart = tuple(rule for rule in results[0].anti_affinity if pod_set.count > 1 or rule.key in linked)
        if pod_set.among != -1:
            apart += (AntiAffinity(PER_NODE, np.arange(self._scenario.fleet.nodes.size), per_node=True),)
        homes = pod_set.homes if pod_set.may_stay else 0
        group = PodGroup(pod_set.count, tuple(options), apart, links.repels, links.follows, links.selected_by, homes)
        # Rules that no link stands for bind only the set's own pods.
        followed = {link.key for link in links.follows}
        private = any(rule.key not in linked for rule in apart) or pod_set in self.unknown
        private = private or any(rule.key not in followed for option in options for rule in option.together)
        return group, pod_set if private else (
            links,
            pod_set.admitted,
            *((one.pod_class, one.rules) for one in options),
        )

    def _option(self, pod_set: PodSet, index: int, filtered: FilterResults) -> Option:
        pod, links, charges = filtered.pod, self._index.links[pod_set], self.charges[pod_set][index]
        nodes, reach = self._nodes(pod_set, filtered)
        spreading = filtered.spread_states
        for other in (variation[index] for variation in pod_set.variations):
            read = replace(pod, tolerations=other.tolerations, node_selector=other.node_selector)
            if (found := self._nodes(pod_set, self._filtered(read))) != (nodes, reach):
                nodes, reach, spreading = 0 if spreading else nodes & found[0], reach | found[1], []
        limit = self._limit(pod_set, filtered)
        if pod_set in self.unknown:
            reach = self._scenario.nodes
        elif not limit:
            nodes = reach = 0
        elif limit < pod_set.count:
            self._quotas[pod_set, id(pod)] = limit
            charges = {**charges, (pod_set, id(pod)): 1}
        spreads = tuple(
            (link, self._with_lingering(link, state.rule, honours_taints=state.constraint.honours_taints))
            for state in spreading
            if state.rule and (link := spread_link(pod, state.constraint)) in links.spreads
        )
        together = filtered.problems()[0].self_affinity if pod_set.count > 1 or links.follows else ()
        pod_class = self._pod_class(pod_set, filtered, nodes, reach)
        return Option(pod_class, charges, spreads, together, preference=cache(partial(_preference, filtered, reach)))

    def _nodes(self, pod_set: PodSet, filtered: FilterResults) -> tuple[Bits, Bits]:
        """Returns the nodes that pass whatever the plan's other pods do (room aside), and those that could pass."""
        links, pod = self._index.links[pod_set], filtered.pod
        counting = {
            id(state) for state in filtered.spread_states if spread_link(pod, state.constraint) in links.spreads
        }
        follows_others = any(self._index.selects_others(link, pod_set) for link in links.follows)
        closed = for_now = 0
        for plugin, result in filtered.results.items():
            for reason, bits, subject in result.rejections if plugin is not NodeResourcesFit else ():
                if reason is SpreadReason.AHEAD and id(subject) in counting:
                    continue
                if (reason is SpreadReason.SKEWED and id(subject) in counting) or (
                    reason.blame is Blame.AFFINITY and follows_others
                ):
                    for_now |= bits
                elif reason.blame is not Blame.NEXT_REPLICA or reason is SpreadReason.AHEAD:
                    closed |= bits
        reach = self._scenario.nodes & pod_set.among & ~closed
        if any(state.rule is None and id(state) in counting for state in filtered.spread_states):
            return 0, reach  # a spread that counts other pods, and not these, can close any domain
        return reach & ~for_now & filtered.alternatives[0].nodes, reach

    def _limit(self, pod_set: PodSet, filtered: FilterResults) -> int:
        """Returns how many of the set's pods can run on any nodes at all, and records doubts about them."""
        pod, volumes = filtered.pod, filtered.volumes
        if pod.gated or (volumes.blocked and not pod.node_name):
            return 0
        for claim in (*volumes.exclusive, *volumes.unsettled, *volumes.single_node):
            if self._claim_users[pod.namespace, claim] > 1 or (pod_set.count > 1 and claim not in volumes.exclusive):
                self.doubts[pod_set] = f"claim {claim} serves one node, and goes to whichever pod comes first"
        for provisioning in volumes.provisioning.values():
            self._provisioning.setdefault(provisioning.storage_class, []).append((pod_set, provisioning))
        if breaks_scoring(pod):
            self.doubts[pod_set] = "a preferred term cannot be parsed, so scoring fails"
        return min(filtered.limit, 1 if volumes.exclusive else UNLIMITED)

    def _doubt_scarce_storage(self) -> None:
        """Records a doubt where a storage pool, which nodes share, cannot hold the new volumes of all pod sets."""
        for storage_class, users in self._provisioning.items():
            pools = storage_pools(self._scenario.fleet).get(storage_class, NO_POOLS)
            needed = sum(pod_set.count * one.size for pod_set, one in dict.fromkeys(users))
            for pod_set, one in users if len({pod_set for pod_set, _ in users}) > 1 else ():
                if any(pool.free is not None and pool.free < needed for pool in pools.holding(one.size)):
                    self.doubts[pod_set] = f"other new volumes can use up StorageClass {storage_class} first"

    def _with_lingering(self, link: Link, rule: Spread, *, honours_taints: bool) -> Spread:
        """Lets pods on drained nodes raise a spread's minimum, as they count until they are evicted."""
        lingering = [one for one in self._index.selected[link] if one.homes]
        if honours_taints or not lingering:
            return rule
        homes = rule.codes[self._scenario.fleet.nodes.mask(union(one.homes for one in lingering))]
        there = np.isin(np.arange(len(rule.lift)), homes)
        return rule._replace(lift=rule.lift + there * sum(one.count for one in lingering))

    def _pod_class(self, pod_set: PodSet, filtered: FilterResults, nodes: Bits, reach: Bits) -> PodClass:
        requests = demands(filtered.pod.requests)
        # For a pod that names its node, the filter passes over resources that the node does not list.
        self._free = filtered.free | self._free if filtered.pod.node_name else self._free | filtered.free
        extended = sorted(name for name in requests if "/" in name)
        device = next(filter(self._hardware.is_gpu_resource, extended), "")
        shares = {}
        for plugin, result in filtered.results.items():
            counted = result.capacity is not None or result.sure_capacity is not None
            if plugin is not NodeResourcesFit and (counted or result.unknown):
                anywhere = np.full(self._scenario.fleet.nodes.size, UNLIMITED)
                seats = anywhere if result.capacity is None or pod_set in self.unknown else result.capacity
                sure = seats if result.sure_capacity is None else result.sure_capacity
                _, least, most = result.supply or (None, 0, 0 if plugin is VolumeBinding else UNLIMITED)
                if result.supply and most:
                    # What replicas share on a node, the pods of different sets do not.
                    sure = np.minimum(sure, result.supply.free // most)
                shares[plugin.__name__] = Share(seats, sure, least, most)
                if result.supply:
                    known = self._supplies.get(plugin.__name__, 0)
                    self._supplies[plugin.__name__] = np.maximum(known, result.supply.free)
        shared = tuple((name, one.seats.tobytes(), one.sure.tobytes(), *one[2:]) for name, one in shares.items())
        largest = {name: max(requests.get(name, 0), pod_set.usual.get(name, 0)) for name in {*requests, *pod_set.usual}}
        key = (nodes, reach, frozenset(requests.items()), frozenset(largest.items()), shared)
        return self._pod_classes.setdefault(key, PodClass(nodes, reach, largest, requests, device, shares))

    def _pool_can_grow(self, pod: PodShape) -> bool:
        """Whether a pool can add a node for the pod. If so, the webhook keeps to this choice and the pod waits."""
        if not self._scenario.fleet.pools:
            return False
        return any(
            one.room
            for one in node_templates(FilterResults(replace(self._scenario.at_best(), budget=StepBudget()), pod))
        )


def _preference(filtered: FilterResults, among: Bits) -> Column:
    nodes = filtered.scenario.fleet.nodes
    rows = np.flatnonzero(nodes.mask(among) & (filtered.room > 0))
    total = np.zeros(nodes.size, np.int64)
    for plugin, column in scores(filtered, rows).items():
        total[rows] += WEIGHTS[plugin] * column
    return total
