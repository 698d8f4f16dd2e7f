"""Why pods are not sure of a node, in one line, and who competes with whom."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from deskfit.fleet.bits import Bits, from_mask, slots, union
from deskfit.model.policies import quota_resource
from deskfit.model.resources import format_units
from deskfit.model.wording import counted, listed, saying
from deskfit.plan.pod_sets import PodSet
from deskfit.plan.results import Competition
from deskfit.plan.solution import Solution
from deskfit.profiles.hardware import Hardware
from deskfit.scheduler.filtering import FilterResults, by_first_obstacle, summaries
from deskfit.scheduler.framework import Obstacle
from deskfit.scheduler.quota import QuotaEntry
from deskfit.scheduler.volumes import volume_constraints
from deskfit.solver.budget import StepBudget
from deskfit.solver.joint_problem import PER_NODE, PodGroup


class Reasons:
    def __init__(self, solution: Solution) -> None:
        self._solution, self._problem = solution, solution.builder.problem
        self.names: Mapping[PodSet, str] = {}  # for pod sets without a profile
        self._causes: dict[tuple[PodGroup, str], tuple[str | None, ...]] = {}
        self._contested: dict[PodGroup, dict[str, Bits]] = {}
        self._counted: dict[frozenset[PodGroup], Counter[str]] = {}

    def name(self, pod_set: PodSet) -> str:
        name = pod_set.profile or self.names.get(pod_set, "other pods")
        return f"{name} (Pending)" if pod_set.admitted else name

    def of(self, pod_sets: Sequence[PodSet]) -> str | None:
        """Says why these pods are not sure of a node. Returns None if they all get one in any order."""
        solution = self._solution
        if solution.at_least(pod_sets) == sum(one.count for one in pod_sets):
            return None
        pod_set = min(pod_sets, key=lambda one: solution.at_least([one]) - one.count)
        group, most = solution.builder.group_of[pod_set], solution.at_most([pod_set])
        if not most:
            return self.no_seat(pod_set)
        if doubt := solution.doubt(pod_set):
            return doubt
        if solution.evicts_below is not None and most > self._problem.seats(group):
            return "it needs room that pods of a lower priority hold, and preemption may not free it"
        if (key := (group, self.name(pod_set))) not in self._causes:
            self._causes[key] = self._quota(group), self._rule(group), self._room(pod_set, group)
        causes = self._causes[key]
        return (
            "; ".join(filter(None, (*causes, self._volumes(pod_set)[0])))
            or "an early choice of the scheduler can block a later pod"
        )

    def no_seat(self, pod_set: PodSet) -> str:
        """Says why a pod set gets no node in any order."""
        return pod_set.refusal or self._quota(self._solution.builder.group_of[pod_set]) or self._no_node(pod_set)

    def _quota(self, group: PodGroup) -> str | None:
        for option in group.options:
            for entry, each in option.charges.items():
                if isinstance(entry, QuotaEntry):
                    resource = quota_resource(entry.key)
                    left, amount = (format_units(resource, one) for one in (self._problem.quotas[entry], each))
                    if self._problem.usable(group) or each > self._problem.quotas[entry]:
                        return f"quota {entry.quota} has {left} {entry.key} left, and each pod takes {amount}"
        return None

    def _rule(self, group: PodGroup) -> str | None:
        usable = self._problem.usable
        keys = {rule.key for rule in group.apart}
        keys |= {key for key, other in self._problem.repelling(group) if usable(other) or other.homes}
        if keys:
            return f"anti-affinity allows one for each {listed(key if key != PER_NODE else 'node' for key in keys)}"
        if keys := {link.key for option in group.options for link, _ in option.spreads}:
            return f"they must stay evenly spread over {listed(keys)}"
        if group.follows:
            return "they must be near other pods of this plan"
        if not all(option.sure for option in group.options):
            return "a pool can grow, so the webhook waits for it before it takes a fallback"
        return None

    def _room(self, pod_set: PodSet, group: PodGroup) -> str | None:
        seats, rivals = self._problem.seats(group), self.contested(pod_set)
        others = sorted(rivals.keys() - {self.name(pod_set)})
        room = f"there {'is' if seats == 1 else 'are'} {counted(seats, 'free seat')}"
        if seats < group.count:
            room += f" for {counted(group.count, 'such pod')}"
        elif not rivals:
            return None
        if others:
            return f"{room}, which {listed(others, 4)} can take too"
        return room if seats < group.count else f"{room}, which other pods can take too"

    def contested(self, pod_set: PodSet) -> dict[str, Bits]:
        """Names the rivals that can cost a pod set a seat, each with the nodes on which they can."""
        group = self._solution.builder.group_of[pod_set]
        if group not in self._contested:
            own = self._names_in(frozenset([group]))
            usable = self._problem.usable(group) if own.total() > 1 else 0
            found = self._contested[group] = dict.fromkeys(own, usable) if usable else {}
            for alike, nodes in self._solution.lower.rivals(group) if group.options else ():
                for name in self._names_in(alike) - own if group in alike else self._names_in(alike):
                    found[name] = found.get(name, 0) | nodes
        return self._contested[group]

    def _names_in(self, groups: frozenset[PodGroup]) -> Counter[str]:
        """Counts these groups' pod sets by name. It is cached, as thousands of groups can have the same rivals."""
        if groups not in self._counted:
            members = self._solution.members
            self._counted[groups] = Counter(self.name(one) for group in groups for one in members[group])
        return self._counted[groups]

    def _volumes(self, pod_set: PodSet) -> tuple[str | None, list[str]]:
        """Says what a pod set's volumes require of a node, and names the claims that require it."""
        if not pod_set.variants or not pod_set.variants[0].pod.claims:
            return None, []
        volumes = volume_constraints(self._solution.scenario.fleet, pod_set.variants[0].pod)
        rules = {rule for terms in volumes.places.values() for term in terms for rule in term.labels + term.names}
        rules.update(*volumes.zones.values())
        return f"its volume needs {listed(map(str, rules), 2)}" if rules else None, [*volumes.places | volumes.zones]

    def with_claims(self, cause: str, pod_set: PodSet) -> str:
        claims = self._volumes(pod_set)[1]
        return f"{cause} (claim {listed(claims, 3)})" if claims else cause

    def _no_node(self, pod_set: PodSet) -> str:
        """Counts the nodes that suit the pod and its volumes, under the first obstacle that each has."""
        scenario = replace(self._solution.scenario, budget=StepBudget())
        obstacles: list[Obstacle] = []
        seen = without_a_gpu = 0
        for pod, _ in pod_set.variants:
            volumes = volume_constraints(scenario.fleet, pod)
            if pod.gated or (volumes.blocked and not pod.node_name):
                return "a scheduling gate holds it back" if pod.gated else volumes.blocked[0]
            if not (reached := volumes.allowed(scenario.fleet.nodes) & scenario.nodes & ~scenario.cordoned):
                seen = scenario.nodes
                break  # a zone's loss strands thousands in this way, so it runs no filter
            filtered = FilterResults(scenario, pod)
            own = filtered.attracted & pod_set.among & ~seen
            seen |= own
            own &= reached
            obstacles += [one._replace(nodes=one.nodes & own) for one in summaries(filtered)]
            for name in filter(self._solution.hardware.is_gpu_resource, pod.requests):
                offering = own & filtered.eligible & scenario.fleet.nodes.offering.get(name, 0)
                without_a_gpu |= offering & from_mask(filtered.free[name] <= 0)
        tied, refused = self._volumes(pod_set)[0], by_first_obstacle(-1, obstacles)
        lead, there = (f"{tied}, and ", " there") if tied else ("", "")
        if not refused:
            return f"{lead}no node{there} that suits it is left" if seen or scenario.lost else "no node suits it"
        if union(refused.values()) == without_a_gpu:
            return lead + _all_full(without_a_gpu.bit_count(), self._models(without_a_gpu), there)
        parts = [saying(bits.bit_count(), predicate) for predicate, bits in refused.items()]
        return f"{lead}of the nodes{there} that suit it, {', '.join(parts[:4])}{', ...' * (len(parts) > 4)}"

    def _models(self, nodes: Bits) -> str:
        """Names the GPU model of these nodes, if they all have the same."""
        devices = (one for node in self._problem.nodes.each(nodes) for one in self._solution.hardware.describe(node))
        models = {one.model for one in devices}
        return (models.pop() if len(models) == 1 else None) or "suitable"

    def competition(self, pod_sets: Sequence[PodSet], hardware: Hardware) -> list[Competition]:
        """Groups the names that are linked by contested room, starting from these pod sets."""
        groups: list[tuple[set[str], Bits]] = []
        for pod_set in pod_sets:
            rivals = {name: bits for name, bits in self.contested(pod_set).items() if name != self.name(pod_set)}
            if not rivals:
                continue
            names, nodes = {self.name(pod_set), *rivals}, 0
            for bits in (*rivals.values(), *(theirs for others, theirs in groups if others & names)):
                nodes |= bits
            names = names.union(*(others for others, _ in groups if others & names))
            groups = [*((others, theirs) for others, theirs in groups if not others & names), (names, nodes)]
        return sorted((self._described(*one, hardware) for one in groups), key=lambda one: one.names)

    def _described(self, names: set[str], contested: Bits, hardware: Hardware) -> Competition:
        solution, nodes = self._solution, self._problem.nodes
        group_of = solution.builder.group_of
        members = [one for one in solution.pod_sets if self.name(one) in names and self._problem.usable(group_of[one])]
        devices = {option.pod_class.device for one in members for option in group_of[one].options} - {""}
        free = sum(int(self._problem.free[device][list(slots(contested))].sum()) for device in devices)
        found = (device for node in nodes.each(contested) for device in hardware.describe(node))
        models = {" ".join(filter(None, (one.model, one.slice))) for one in found if one.resource in devices} - {""}
        homes = sorted(node.name for node in nodes.each(contested))
        pods = sum(one.count for one in members)
        return Competition(tuple(sorted(names)), pods, tuple(homes), tuple(sorted(models)), free)


def _all_full(nodes: int, kind: str, there: str) -> str:
    return f"all {nodes} {kind} nodes{there} are full" if nodes > 1 else f"the one {kind} node{there} is full"
