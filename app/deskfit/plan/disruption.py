"""Works out what happens when nodes are lost or drained, and their pods compete with the wanted ones for room."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from deskfit.context import Context
from deskfit.fleet.bits import Bits
from deskfit.fleet.fleet import Fleet
from deskfit.model import kinds
from deskfit.model.names import PROFILE_LABEL
from deskfit.model.nodes import CORDON, Node
from deskfit.model.pod_info import Owner, PodInfo, PodKey
from deskfit.plan.budgets import Evictions
from deskfit.plan.pod_sets import PodSet, Replacement, refuses_eviction, replacement_for
from deskfit.plan.reasons import Reasons
from deskfit.plan.recreation import Lookup
from deskfit.plan.results import Displaced, Outcome
from deskfit.plan.solution import Solution
from deskfit.profiles.record import read_record
from deskfit.scheduler import quota
from deskfit.scheduler.devices.needs import charged_for_old_pods, is_claim_key
from deskfit.scheduler.pending import pending_pods
from deskfit.scheduler.scenario import Scenario, Stored
from deskfit.workloads.own_pods import ordinal_of

_MOST_SHOWN_PENDING = 10_000


class Replacements:
    """A cache of the pod that would replace each pod, which does not depend on which nodes go."""

    def __init__(self, context: Context, lookup: Lookup) -> None:
        self.context, self.lookup = context, lookup
        self._known: dict[Hashable, Replacement] = {}

    def of(self, pod: PodInfo) -> Replacement:
        """Returns a pod's replacement. Replicas that are alike get the same object."""
        if (key := (pod.owner, pod.signature, bool(pod.node))) not in self._known:
            self._known[key] = replacement_for(self.context.with_new_budget(), pod, self.lookup)
        return self._known[key]


def movable_pods(fleet: Fleet, nodes: Bits) -> list[PodInfo]:
    """Returns the pods on these nodes, except terminating ones and the DaemonSet and static pods, which never move."""
    pods = fleet.pods.each(slot for node in fleet.nodes.each(nodes) for slot in fleet.pods.on_node(node.name))
    # The Pod of a hot-plugged disk follows its machine.
    moving = (pod for pod in pods if not pod.terminating and pod.labels.get("kubevirt.io") != "hotplug-disk")
    return sorted((pod for pod in moving if not pod.owner.is_per_node), key=lambda pod: pod.key)


class Disruption:
    """One loss or drain of nodes, and where the displaced, Pending and wanted pods can then go.

    The `wanted` take the place of the `replaced`, and `also` are displaced from nodes that stay.
    With `desktops_only`, no other displaced pod competes: then only the upper bounds hold.
    """

    def __init__(
        self,
        replacements: Replacements,
        fleet: Fleet,
        *,
        lost: Bits = 0,
        drained: Bits = 0,
        wanted: Sequence[PodSet] = (),
        replaced: Collection[PodInfo] = (),
        also: Sequence[PodInfo] = (),
        desktops_only: bool = False,
        with_pending: bool = True,
    ) -> None:
        self._replacements, self.before = replacements, fleet
        self.lost, self.drained, self.wanted = lost, drained, wanted
        gone = {pod.key for pod in replaced}
        everyone = [*movable_pods(fleet, lost | drained), *also]
        self.displaced = [pod for pod in everyone if pod.key not in gone]
        if desktops_only:
            self.displaced = [pod for pod in self.displaced if PROFILE_LABEL in pod.labels]
        pending = sorted(pending_pods(fleet), key=lambda pod: pod.key) if with_pending else []
        self.pending = [pod for pod in pending if pod.key not in gone and not pod.owner.is_per_node]
        self._held_back: dict[PodKey, str] = {}
        self._likely_tiers: dict[PodKey, int] = {}
        evicted = [pod for pod in self.displaced if fleet.nodes.named(pod.node) & drained]
        self._evictions = Evictions(fleet, evicted)
        for pod in (pod for pod in evicted if refuses_eviction(pod, replacements.lookup)):
            self._evictions.blocked[pod.key] = "its evictionStrategy is LiveMigrate, and it cannot migrate, so stop it"
        self.leaving = [pod for pod in self.displaced if pod.key not in self._evictions.blocked]
        self.pod_set_of = self._pod_sets()
        context = replacements.context
        scenario = Scenario(fleet, passing_taints=context.settings.passing_taints, lost=lost, cordoned=drained)
        scenario = self._without(scenario, [*self.leaving, *replaced])
        self.after = scenario.fleet
        self.solution = Solution(scenario, context.hardware, [*wanted, *dict.fromkeys(self.pod_set_of.values())])
        self.reasons = Reasons(self.solution)

    def _pod_sets(self) -> dict[PodKey, PodSet]:
        alike: dict[PodSet, list[PodInfo]] = {}
        for pod in (*self.leaving, *self.pending):
            alike.setdefault(self._replacements.of(pod).pod_set, []).append(pod)
        rationed = self._evictions.held_up({pod.key for pod in self.leaving})
        found: dict[PodKey, PodSet] = {}
        for one, pods in alike.items():
            homes = sum({self.before.nodes.named(pod.node) for pod in pods}) & self.drained
            may_stay = any(pod.key in rationed for pod in pods)
            found |= dict.fromkeys(
                (pod.key for pod in pods), replace(one, count=len(pods), homes=homes, may_stay=may_stay)
            )
        return found

    def _without(self, scenario: Scenario, pods: list[PodInfo]) -> Scenario:
        """Frees the room and the quota that these pods hold. The scenario already hides those on lost nodes."""
        by_namespace: dict[str, list[PodInfo]] = {pod_set.namespace: [] for pod_set in self.wanted}
        for pod in pods:
            by_namespace.setdefault(pod.namespace, []).append(pod)
        return scenario.assume(
            gone=[pod for pod in pods if pod.node and not self.before.nodes.named(pod.node) & self.lost],
            records=[one for namespace, own in by_namespace.items() for one in self._refunded(namespace, own)],
        )

    def _refunded(self, namespace: str, leaving: list[PodInfo]) -> Iterator[Stored]:
        for name, held in self.before.quotas.get(namespace, {}).items():
            used = dict(held.used or {})
            going = [pod for pod in leaving if quota.counts(held.scopes, pod)]
            for key in held.hard:
                if key not in used and (now := quota.used_by_pods(self.before, namespace, held, key)):
                    used[key] = now
                if key in used:
                    used[key] = max(0, used[key] - self._returned(key, going))
            yield kinds.QUOTA, namespace, name, held._replace(used=used)

    def _returned(self, key: str, pods: list[PodInfo]) -> int:
        if not is_claim_key(key):
            return quota.total_charge(key, pods)
        shapes = [shape for pod in pods for shape, _ in self._replacements.of(pod).pod_set.variants[:1]]
        return sum(charged_for_old_pods(self.before, key, shapes[0], pods)) if shapes else 0

    @property
    def needed(self) -> list[PodSet]:
        """The pod sets that the verdict is about: the wanted and the displaced, but not the Pending."""
        return [*self.wanted, *dict.fromkeys(self.pod_set_of[pod.key] for pod in self.leaving)]

    @cached_property
    def outcomes(self) -> dict[PodKey, Outcome]:
        alone = {pod_set: self._outcome(pod_set) for pod_set in dict.fromkeys(self.pod_set_of.values())}
        outcomes = {key: alone[pod_set] for key, pod_set in self.pod_set_of.items()}
        outcomes |= dict.fromkeys(self._evictions.blocked, Outcome.BLOCKED)
        for key in self._behind_an_ordinal(outcomes):
            outcomes[key], self._held_back[key] = (
                Outcome.MAY_MOVE,
                "its StatefulSet starts it only after lower ordinals",
            )
        stuck = {pod.key for pod in self.leaving if outcomes[pod.key] is not Outcome.MOVES}
        for key, why in self._evictions.held_up(stuck).items():
            outcomes[key] = Outcome.BLOCKED if outcomes[key] is Outcome.STRANDED else Outcome.MAY_MOVE
            self._held_back[key] = why
        return outcomes

    def _outcome(self, pod_set: PodSet) -> Outcome:
        if self.solution.at_least([pod_set]) == pod_set.count:
            return Outcome.MOVES
        return Outcome.MAY_MOVE if self.solution.at_most([pod_set]) else Outcome.STRANDED

    def _behind_an_ordinal(self, outcomes: dict[PodKey, Outcome]) -> list[PodKey]:
        first_stuck: dict[Hashable, int] = {}
        for pod in (*self.leaving, *self.pending):
            if outcomes[pod.key] is not Outcome.MOVES:
                owner = (pod.namespace, pod.owner)
                first_stuck[owner] = min(ordinal_of(pod), first_stuck.get(owner, ordinal_of(pod)))
        return [
            pod.key
            for pod in self.leaving
            if outcomes[pod.key] is Outcome.MOVES and self._replacements.of(pod).ordered
            if ordinal_of(pod) > first_stuck.get((pod.namespace, pod.owner), ordinal_of(pod))
        ]

    @property
    def all_placed(self) -> bool:
        """Whether everything that is needed gets a node, in any order."""
        if self._evictions.blocked or self.solution.at_least(self.wanted) < sum(one.count for one in self.wanted):
            return False
        return all(self.outcomes[pod.key] is Outcome.MOVES for pod in self.displaced)

    @cached_property
    def moved(self) -> dict[PodKey, PodInfo]:
        """The displaced and Pending pods that the simulation placed, as they are on their new nodes."""
        landings = {pod_set: iter(self.solution.landings[pod_set]) for pod_set in self.pod_set_of.values()}
        found = {}
        for pod in (*self.leaving, *self.pending):
            key, pod_set = pod.key, self.pod_set_of[pod.key]
            if self.outcomes[key] is not Outcome.BLOCKED and (landing := next(landings[pod_set], None)):
                node, shape = self._node_name(landing[0]), pod_set.variants[landing[1]].pod
                self._likely_tiers[key] = pod_set.variants[landing[1]].tier
                found[key] = pod._replace(
                    node=node,
                    requests=shape.requests,
                    limits=shape.limits,
                    waiting=None,
                    unallocated=shape.device_claims,
                )
        return found

    def _node_name(self, slot: int) -> str:
        return next(self.after.nodes.each(1 << slot)).name

    def describe(self, pod: PodInfo) -> Displaced:
        key = pod.key
        outcome = self.outcomes[key]
        causes = [self._evictions.blocked.get(key)]
        if pod_set := self.pod_set_of.get(key):
            causes += [self.reasons.of([pod_set]), self._held_back.get(key)]
        cause = "; ".join(filter(None, causes)) or "it finds a node in any order"
        reason = self.reasons.with_claims(cause, pod_set) if pod_set and outcome is not Outcome.MOVES else cause
        profile, likely = pod.labels.get(PROFILE_LABEL), self.moved[key].node if key in self.moved else None
        restarts, record = pod.owner.kind != "Pod" or not pod.node, read_record(pod.applied)
        is_lesser = bool(pod.node and likely) and self._likely_tiers[key] > (record.tier if record else 0)
        return Displaced(*key, pod.node or None, outcome, reason, profile, likely, cause, restarts, is_lesser)

    def likely_fleet(self) -> Fleet:
        """Returns the fleet with the nodes gone or cordoned, and each pod where the simulation put it, or Pending."""
        fleet, pods = self.after, []
        lost = list(fleet.nodes.each(self.lost))
        for pod in (*self.leaving, *self.pending):
            stays = self.outcomes[pod.key] is Outcome.BLOCKED
            pods.append(self.moved.get(pod.key) or (pod if stays else pod._replace(node="")))
        for index, pod_set in enumerate(self.wanted):
            landings = self.solution.landings[pod_set]
            for number in range(min(pod_set.count, len(landings) + _MOST_SHOWN_PENDING) if pod_set.variants else 0):
                name = f"wanted {index} {number}"  # no real pod's name has a space
                slot, variant = landings[number] if number < len(landings) else (None, 0)
                home = "" if slot is None else self._node_name(slot)
                pods.append(pod_set.variants[variant].pod.on_node(home, name, Owner("Pod", name)))
        gone = fleet.pods.each(slot for node in lost for slot in fleet.pods.on_node(node.name))
        cordoned = [_cordoned(node) for node in fleet.nodes.each(self.drained)]
        return self.solution.scenario.assume(gone=[*gone, *lost], nodes=cordoned, pods=pods).fleet


def _cordoned(node: Node) -> Node:
    return node._replace(cordoned=True, taints=tuple(dict.fromkeys((*node.taints, CORDON))))
