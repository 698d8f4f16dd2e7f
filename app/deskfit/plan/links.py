"""Which rules of a plan's pods select other pods of the plan. A rule that selects none is already in the filters."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from deskfit.fleet.fleet import Fleet
from deskfit.model.affinity import SpreadConstraint
from deskfit.model.pods import PodShape
from deskfit.model.resources import Port
from deskfit.model.selectors import Selector
from deskfit.plan.pod_sets import PodSet
from deskfit.scheduler.plugins.inter_pod_affinity import selects
from deskfit.solver.joint_problem import PER_NODE, Link


class Links(NamedTuple):
    repels: frozenset[Link]
    follows: tuple[Link, ...]
    spreads: frozenset[Link]
    selected_by: frozenset[Link]


def spread_link(pod: PodShape, constraint: SpreadConstraint) -> Link:
    return Link(constraint.key, ("spread", pod.namespace, constraint.selector))


class LinkIndex:
    """Indexes which pod sets each rule selects. A profile's choices do not differ in this, so the first is used."""

    def __init__(self, fleet: Fleet, pod_sets: Sequence[PodSet]) -> None:
        self._fleet = fleet
        self._pods = {pod_set: pod_set.variants[0].pod for pod_set in pod_sets if pod_set.variants}
        self._labelled: dict[tuple[str, str], list[PodSet]] = {}
        self._with_port: dict[tuple[int, str], list[PodSet]] = {}
        for pod_set, pod in self._pods.items():
            for label in pod.labels.items():
                self._labelled.setdefault(label, []).append(pod_set)
            for number_and_protocol in {port[:2] for port in pod.ports}:
                self._with_port.setdefault(number_and_protocol, []).append(pod_set)
        self.selected: dict[Link, list[PodSet]] = {}
        held = {pod_set: self._held(pod_set, pod) for pod_set, pod in self._pods.items()}
        selected_by: dict[PodSet, set[Link]] = {pod_set: set() for pod_set in self._pods}
        for link in {link for rules in held.values() for links in rules for link in links}:
            for pod_set in self.selected[link]:
                selected_by[pod_set].add(link)
        self.links = {
            pod_set: Links(frozenset(repels), tuple(follows), frozenset(spreads), frozenset(selected_by[pod_set]))
            for pod_set, (repels, follows, spreads) in held.items()
        }

    def selects_others(self, link: Link, pod_set: PodSet) -> bool:
        return any(other is not pod_set for other in self.selected.get(link, ()))

    def _held(self, pod_set: PodSet, pod: PodShape) -> list[list[Link]]:
        repels, follows, spreads = [], [], []
        for port in pod.ports:
            repels.append(link := Link(PER_NODE, port))
            if link not in self.selected:
                self.selected[link] = [one for one in self._with_port[port[:2]] if self._clashes(one, port)]
        for term in pod.anti_affinity:
            repels.append(link := Link(term.key, term))
            if link not in self.selected:
                candidates = self._candidates(term.selector)
                self.selected[link] = [a for a, p in candidates if selects(self._fleet, term, p.namespace, p.labels)]
        for key in dict.fromkeys(term.key for term in pod.affinity):
            follows.append(link := Link(key, ("affinity", pod.affinity)))
            if link not in self.selected:
                self.selected[link] = [
                    one
                    for one, other in self._candidates(pod.affinity[0].selector)
                    if all(selects(self._fleet, term, other.namespace, other.labels) for term in pod.affinity)
                ]
        for constraint in pod.hard_spreads:
            spreads.append(link := spread_link(pod, constraint))
            if link not in self.selected:
                self.selected[link] = [
                    one
                    for one, other in self._candidates(constraint.selector or None)
                    if other.namespace == pod.namespace and constraint.counts(other.labels)
                ]
        return [[link for link in links if self._binds(link, pod_set)] for links in (repels, follows, spreads)]

    def _binds(self, link: Link, pod_set: PodSet) -> bool:
        return self.selects_others(link, pod_set) or (pod_set.count > 1 and bool(self.selected[link]))

    def _clashes(self, pod_set: PodSet, port: Port) -> bool:
        return any(port[:2] == other[:2] and port.clashes(other) for other in self._pods[pod_set].ports)

    def _candidates(self, selector: Selector | None) -> Iterable[tuple[PodSet, PodShape]]:
        """Returns the pod sets that a selector may match: those that meet its rarest `In` requirement."""
        if selector is None:
            return ()
        meeting = [
            [pod_set for value in set(values) for pod_set in self._labelled.get((key, value), ())]
            for key, operator, values in selector
            if operator == "In"
        ]
        return ((pod_set, self._pods[pod_set]) for pod_set in min(meeting, key=len, default=self._pods))
