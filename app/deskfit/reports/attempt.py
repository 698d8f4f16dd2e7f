"""One pod's turn in the scheduler: which nodes refuse it and why, which come closest, and which are left."""

from collections.abc import Iterator, Sequence
from heapq import nsmallest
from typing import NamedTuple

import numpy as np

from deskfit.fleet.bits import Bits, slots, union
from deskfit.model.fields import Json
from deskfit.model.wording import saying
from deskfit.scheduler.filtering import FilterResults, Refusal, first_refusals, refusals
from deskfit.scheduler.framework import Blame, Obstacle
from deskfit.scheduler.scores import WEIGHTS, scores

_MOST_MISSES = 3
_MOST_OF_A_REASON = 8

# The nodes that a profile's GPU section rules out, each set with a plural predicate.
Exclusions = Sequence[tuple[str, Bits]]


class Detail(NamedTuple):
    message: str
    pods: tuple[str, ...]


class FilterReason(NamedTuple):
    filter: str
    reason: str  # in the scheduler's words
    nodes: tuple[str, ...]
    details: tuple[Detail, ...]


class Miss(NamedTuple):
    node: str
    details: tuple[Detail, ...]  # from every filter that refuses it, not just the first


class Candidate(NamedTuple):
    node: str
    score: int
    scores: dict[str, int]


class Attempt(NamedTuple):
    nodes: int  # how many were tried
    reasons: tuple[FilterReason, ...]
    misses: tuple[Miss, ...]
    ranking: tuple[Candidate, ...]

    @property
    def message(self) -> str:
        """The summary line, worded as in a FailedScheduling event."""
        return _summary(len(self.ranking), self.nodes, [(len(one.nodes), one.reason) for one in self.reasons])

    def to_json(self) -> Json:
        def with_details(one: FilterReason | Miss) -> Json:
            return {**one._asdict(), "details": [detail._asdict() for detail in one.details]}

        return {
            "message": self.message,
            "reasons": list(map(with_details, self.reasons)),
            "nearestMisses": list(map(with_details, self.misses)),
            "ranking": [one._asdict() for one in self.ranking],
        }


def _summary(available: int, nodes: int, reasons: list[tuple[int, str]]) -> str:
    """Words the scheduler's "0/3 nodes are available" line. Like the scheduler, it sorts the reasons as text."""
    joined = ", ".join(sorted(f"{number} {reason}" for number, reason in reasons))
    return f"{available}/{nodes} nodes are available" + (f": {joined}." if joined else ".")


def scheduler_summary(filtered: FilterResults) -> str:
    """Returns just an attempt's `message`, which takes far less work than the whole attempt."""
    nodes = filtered.scenario.nodes
    found = first_refusals(filtered, nodes)
    left = nodes & ~union(refusal.nodes for refusal in found)
    return _summary(left.bit_count(), nodes.bit_count(), [(one.nodes.bit_count(), one.message) for one in found])


def attempt(excluded: Exclusions, filtered: FilterResults, among: Bits = -1) -> Attempt:
    nodes = filtered.scenario.fleet.nodes
    among &= filtered.scenario.nodes
    reasons = []
    for refusal in first_refusals(filtered, among):
        found = obstacles(excluded, filtered, refusal)
        details = tuple(Detail(saying(one.nodes.bit_count(), one.predicate), one.pods) for one in found)
        names = tuple(sorted(node.name for node in nodes.each(refusal.nodes)))
        reasons.append(FilterReason(refusal.plugin.name, refusal.message, names, details))
    every = refusals(filtered, among)
    left = among & ~union([refusal.nodes for refusal in every])
    misses = _nearest_misses(excluded, filtered, every)
    return Attempt(among.bit_count(), tuple(reasons), misses, _ranking(filtered, left))


def _nearest_misses(excluded: Exclusions, filtered: FilterResults, every: list[Refusal]) -> tuple[Miss, ...]:
    nodes = filtered.scenario.fleet.nodes
    distance = np.zeros(nodes.size)
    for refusal in every:
        for why in refusal.rejections:
            distance += refusal.plugin.distance(why, filtered) * nodes.mask(why.nodes)
    refused = (node.name for node in nodes.each(union([refusal.nodes for refusal in every])))
    misses = []
    for name in nsmallest(_MOST_MISSES, refused, lambda name: (distance[nodes.slot_of[name]], name)):
        found = [
            one for refusal in refusals(filtered, nodes.named(name)) for one in obstacles(excluded, filtered, refusal)
        ]
        details = [Detail(saying(1, one.predicate).removeprefix("1 "), one.pods) for one in found]
        misses.append(Miss(name, tuple(dict.fromkeys(details))))
    return tuple(misses)


def _ranking(filtered: FilterResults, left: Bits) -> tuple[Candidate, ...]:
    by_plugin = {name: column.tolist() for name, column in scores(filtered, np.fromiter(slots(left), np.int64)).items()}
    candidates = []
    for row, node in enumerate(filtered.scenario.fleet.nodes.each(left)):
        own = {plugin: column[row] for plugin, column in by_plugin.items()}
        candidates.append(Candidate(node.name, sum(WEIGHTS[plugin] * score for plugin, score in own.items()), own))
    return tuple(sorted(candidates, key=lambda candidate: (-candidate.score, candidate.node)))


def obstacles(excluded: Exclusions, filtered: FilterResults, refusal: Refusal) -> list[Obstacle]:
    """Describes what stops a refusal's nodes, and no others: cut down to one node, it gives that node's numbers."""
    found = (one for one in _each(excluded, filtered, refusal) if one.nodes)
    return nsmallest(_MOST_OF_A_REASON, found, lambda one: -one.nodes.bit_count())


def _each(excluded: Exclusions, filtered: FilterResults, refusal: Refusal) -> Iterator[Obstacle]:
    for why in refusal.rejections:
        left = why.nodes
        # A profile can say what its injected node rules mean.
        for predicate, bits in excluded if why.reason.blame is Blame.NODE_RULES else ():
            yield Obstacle(predicate, left & bits)
            left &= ~bits
        for one in refusal.plugin.describe(why._replace(nodes=left), filtered):
            yield one._replace(nodes=one.nodes & left)
            left &= ~one.nodes
