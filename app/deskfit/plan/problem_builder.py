"""Runs the filters for each arrival, and poses them all as one problem in which alike pods are one demand."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from deskfit.autoscaler.node_templates import node_templates
from deskfit.fleet.bits import Bits, Column, union
from deskfit.model.pods import PodShape
from deskfit.plan.links import LinkIndex, spread_link
from deskfit.plan.pod_sets import PodSet
from deskfit.profiles.hardware import Hardware
from deskfit.scheduler import quota
from deskfit.scheduler.filtering import FilterResults
from deskfit.scheduler.framework import Blame
from deskfit.scheduler.ordinals import Ordinals
from deskfit.scheduler.plugins.node_affinity import breaks_scoring
from deskfit.scheduler.plugins.node_resources_fit import NodeResourcesFit, demands
from deskfit.scheduler.plugins.pod_topology_spread import SpreadReason
from deskfit.scheduler.plugins.volume_binding import VolumeBinding
from deskfit.scheduler.quota import QuotaEntry
from deskfit.scheduler.scenario import Scenario
from deskfit.scheduler.scores import WEIGHTS, scores
from deskfit.scheduler.volume_indexes import NO_POOLS, storage_pools
from deskfit.scheduler.volumes import Provisioning, VolumeConstraints
from deskfit.solver.budget import StepBudget, TooMuchWork
from deskfit.solver.joint_problem import PER_NODE, JointProblem, Link, Option, PodClass, PodGroup, Share
from deskfit.solver.problem import HOST_PORT, UNLIMITED, AntiAffinity, Spread


class ProblemBuilder:
    def __init__(self, scenario: Scenario, hardware: Hardware, arrivals: Sequence[PodSet]) -> None:
        self._scenario, self._hardware = scenario, hardware
        self._index = LinkIndex(scenario.fleet, arrivals)
        self._footprints: dict[Hashable, PodClass] = {}
        self._free: dict[str, Column] = {}
        self._supplies: dict[str, Column] = {}
        self._quotas: dict[Hashable, int] = {}
        self._claim_users = Counter(
            (arrival.namespace, claim)
            for arrival in arrivals
            for one in arrival.variants[:1]
            for claim in one.pod.claims
        )
        self._provisioning: dict[str, list[tuple[PodSet, Provisioning]]] = {}
        self.eligible: dict[PodSet, Bits] = {}  # whatever runs on those nodes
        self.has_unknown_volumes = False
        self.doubts: dict[PodSet, str] = {}
        self.unknown = {arrival: arrival.unknown for arrival in arrivals if arrival.unknown}
        self.demand_of: dict[PodSet, PodGroup] = {}
        self.charges = self._tight_charges(arrivals)
        merged: dict[Hashable, PodGroup] = {}
        for arrival in arrivals:
            try:
                demand, key = self._demand(arrival)
            except TooMuchWork as error:
                self.unknown[arrival], self.eligible[arrival] = error.cause, 0
                demand, key = PodGroup(arrival.count, ()), arrival
            if (first := merged.setdefault(key, demand)) is not demand:
                first.count, first.homes = first.count + demand.count, first.homes | demand.homes
            self.demand_of[arrival] = first
        self._doubt_scarce_storage()
        nodes = scenario.fleet.nodes
        # The trial scores cpu and memory, whether or not a pod asks for them.
        for name in {"cpu", "memory", "pods", *(name for one in arrivals for name in one.usual)} - self._free.keys():
            self._free[name] = nodes.allocatable.get(name, 0) - scenario.used(name)
        free = {name: np.maximum(column, 0) for name, column in self._free.items()}
        self.problem = JointProblem(nodes, free, self._supplies, self._quotas, list(merged.values()))

    def _tight_charges(self, arrivals: Sequence[PodSet]) -> dict[PodSet, list[dict[Hashable, int]]]:
        """What each variant takes of the quotas that the plan's pods could use up."""
        charges: dict[PodSet, list[dict[Hashable, int]]] = {}
        most: Counter[Hashable] = Counter()
        for arrival in arrivals:
            charges[arrival], highest = [], Counter[Hashable]()
            for pod, _ in arrival.variants:
                charged: dict[Hashable, int] = {}
                for one in self._allowances(arrival, pod):
                    entry = QuotaEntry(pod.namespace, one.quota, one.key)
                    charged[entry], self._quotas[entry] = one.each, max(0, one.hard - one.others)
                charges[arrival].append(charged)
                highest |= Counter(charged)
            most.update({entry: each * arrival.count for entry, each in highest.items()})
        self._quotas = {entry: left for entry, left in self._quotas.items() if most[entry] > left}
        return {
            arrival: [{entry: each for entry, each in one.items() if entry in self._quotas} for one in variants]
            for arrival, variants in charges.items()
        }

    def _filtered(self, pod: PodShape) -> FilterResults:
        return FilterResults(replace(self._scenario, budget=StepBudget()), pod)

    def _allowances(self, arrival: PodSet, pod: PodShape) -> list[quota.Allowance]:
        if arrival.admitted or pod.namespace not in self._scenario.fleet.quotas:
            return []
        found = quota.allowances(self._scenario, pod, pod.spec)
        if arrival.replaces:  # its claims take the place of its predecessor's
            return found
        fresh = (
            [Ordinals(arrival.count, VolumeConstraints(), dict(pod.planned_claims or {}))] if arrival.separate else []
        )
        return found + quota.claim_allowances(self._scenario, pod, fresh)

    def _demand(self, arrival: PodSet) -> tuple[PodGroup, Hashable]:
        """The key is the same for arrivals that can be one demand."""
        if not arrival.variants:
            return PodGroup(arrival.count, ()), arrival
        links = self._index.links[arrival]
        results = [self._filtered(pod) for pod, _ in arrival.variants]
        if why := next((why for filtered in results for _, why in filtered.unknown()), None):
            self.unknown.setdefault(arrival, why)
        self.eligible[arrival] = union(filtered.eligible for filtered in results)
        self.has_unknown_volumes |= bool(results[0].volumes.unchecked)
        options, waits_for_a_pool = [], False
        for index, filtered in enumerate(results):
            option = self._option(arrival, index, filtered)
            options.append(replace(option, sure=False) if waits_for_a_pool else option)
            waits_for_a_pool = waits_for_a_pool or (filtered is not results[-1] and self._pool_can_grow(filtered.pod))
        linked = {HOST_PORT if link.key == PER_NODE else link.key for link in links.repels & links.selected_by}
        apart = tuple(rule for rule in results[0].anti_affinity if arrival.count > 1 or rule.key in linked)
        if arrival.among != -1:
            apart += (AntiAffinity(PER_NODE, np.arange(self._scenario.fleet.nodes.size), per_node=True),)
        homes = arrival.homes if arrival.may_stay else 0
        demand = PodGroup(arrival.count, tuple(options), apart, links.repels, links.follows, links.selected_by, homes)
        # Rules that no link stands for bind only the arrival's own pods.
        followed = {link.key for link in links.follows}
        private = any(rule.key not in linked for rule in apart) or arrival in self.unknown
        private = private or any(rule.key not in followed for option in options for rule in option.together)
        return demand, arrival if private else (links, arrival.admitted, *map(_option_key, options))

    def _option(self, arrival: PodSet, index: int, filtered: FilterResults) -> Option:
        pod, links, charges = filtered.pod, self._index.links[arrival], self.charges[arrival][index]
        nodes, reach = self._nodes(arrival, filtered)
        spreading = filtered.spread_states
        for other in (reading[index] for reading in arrival.readings):
            read = replace(pod, tolerations=other.tolerations, node_selector=other.node_selector)
            if (found := self._nodes(arrival, self._filtered(read))) != (nodes, reach):
                nodes, reach, spreading = 0 if spreading else nodes & found[0], reach | found[1], []
        limit = self._limit(arrival, filtered)
        if arrival in self.unknown:
            reach = self._scenario.nodes
        elif not limit:
            nodes = reach = 0
        elif limit < arrival.count:
            self._quotas[arrival, id(pod)] = limit
            charges = {**charges, (arrival, id(pod)): 1}
        spreads = tuple(
            (link, self._with_lingering(link, state.rule, honours_taints=state.constraint.honours_taints))
            for state in spreading
            if state.rule and (link := spread_link(pod, state.constraint)) in links.spreads
        )
        together = filtered.problems()[0].self_affinity if arrival.count > 1 or links.follows else ()
        footprint = self._footprint(arrival, filtered, nodes, reach)
        return Option(footprint, charges, spreads, together, preference=partial(_preference, filtered, reach))

    def _nodes(self, arrival: PodSet, filtered: FilterResults) -> tuple[Bits, Bits]:
        """Those that pass whatever other pods of the plan do, but for taking room; and those that could pass."""
        links, pod = self._index.links[arrival], filtered.pod
        counting = {
            id(state) for state in filtered.spread_states if spread_link(pod, state.constraint) in links.spreads
        }
        follows_others = any(self._index.selects_others(link, arrival) for link in links.follows)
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
        reach = self._scenario.nodes & arrival.among & ~closed
        if any(state.rule is None and id(state) in counting for state in filtered.spread_states):
            return 0, reach  # a spread that counts other pods, and not these, can close any domain
        return reach & ~for_now & filtered.alternatives[0].nodes, reach

    def _limit(self, arrival: PodSet, filtered: FilterResults) -> int:
        """On the arrival's pods, wherever they would go."""
        pod, volumes = filtered.pod, filtered.volumes
        if pod.gated or (volumes.blocked and not pod.node_name):
            return 0
        for claim in (*volumes.exclusive, *volumes.unsettled, *volumes.single_node):
            if self._claim_users[pod.namespace, claim] > 1 or (arrival.count > 1 and claim not in volumes.exclusive):
                self.doubts[arrival] = f"claim {claim} serves one node, and goes to whichever pod comes first"
        for provisioning in volumes.provisioning.values():
            self._provisioning.setdefault(provisioning.storage_class, []).append((arrival, provisioning))
        if breaks_scoring(pod):
            self.doubts[arrival] = "a preferred term cannot be parsed, so scoring fails"
        return min(filtered.limit, 1 if volumes.exclusive else UNLIMITED)

    def _doubt_scarce_storage(self) -> None:
        """Nodes share a storage pool, so it is counted on only if it could hold the new volumes of all arrivals."""
        for storage_class, users in self._provisioning.items():
            pools = storage_pools(self._scenario.fleet).get(storage_class, NO_POOLS)
            needed = sum(arrival.count * one.size for arrival, one in dict.fromkeys(users))
            for arrival, one in users if len({arrival for arrival, _ in users}) > 1 else ():
                if any(pool.free is not None and pool.free < needed for pool in pools.holding(one.size)):
                    self.doubts[arrival] = f"other new volumes can use up StorageClass {storage_class} first"

    def _with_lingering(self, link: Link, rule: Spread, *, honours_taints: bool) -> Spread:
        """A pod counts until its eviction, and may raise the minimum meanwhile."""
        lingering = [one for one in self._index.selected[link] if one.homes]
        if honours_taints or not lingering:
            return rule
        homes = rule.codes[self._scenario.fleet.nodes.mask(union(one.homes for one in lingering))]
        there = np.isin(np.arange(len(rule.lift)), homes)
        return rule._replace(lift=rule.lift + there * sum(one.count for one in lingering))

    def _footprint(self, arrival: PodSet, filtered: FilterResults, nodes: Bits, reach: Bits) -> PodClass:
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
                seats = anywhere if result.capacity is None or arrival in self.unknown else result.capacity
                sure = seats if result.sure_capacity is None else result.sure_capacity
                _, least, most = result.supply or (None, 0, 0 if plugin is VolumeBinding else UNLIMITED)
                if result.supply and most:
                    # What replicas share on a node, the pods of different arrivals do not.
                    sure = np.minimum(sure, result.supply.free // most)
                shares[plugin.__name__] = Share(seats, sure, least, most)
                if result.supply:
                    known = self._supplies.get(plugin.__name__, 0)
                    self._supplies[plugin.__name__] = np.maximum(known, result.supply.free)
        shared = tuple((name, one.seats.tobytes(), one.sure.tobytes(), *one[2:]) for name, one in shares.items())
        largest = {name: max(requests.get(name, 0), arrival.usual.get(name, 0)) for name in {*requests, *arrival.usual}}
        key = (nodes, reach, frozenset(requests.items()), frozenset(largest.items()), shared)
        return self._footprints.setdefault(key, PodClass(nodes, reach, largest, requests, device, shares))

    def _pool_can_grow(self, pod: PodShape) -> bool:
        """Then the webhook keeps to this choice, and the pod waits for a new node."""
        if not self._scenario.fleet.pools:
            return False
        return any(
            one.room
            for one in node_templates(FilterResults(replace(self._scenario.at_best(), budget=StepBudget()), pod))
        )


def _option_key(option: Option) -> Hashable:
    spreads = tuple(
        (link, rule.skew, rule.too_few, rule.codes.tobytes(), rule.counts.tobytes(), rule.lift.tobytes())
        for link, rule in option.spreads
    )
    return option.footprint, frozenset(option.charges.items()), spreads, bool(option.together), option.sure


def _preference(filtered: FilterResults, among: Bits) -> Column:
    nodes = filtered.scenario.fleet.nodes
    rows = np.flatnonzero(nodes.mask(among) & (filtered.room > 0))
    total = np.zeros(nodes.size, np.int64)
    for plugin, column in scores(filtered, rows).items():
        total[rows] += WEIGHTS[plugin] * column
    return total
