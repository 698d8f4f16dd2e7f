"""Splits a drain into batches. Each batch's nodes come back, empty, before the next is drained."""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from deskfit.fleet.bits import Bits, union
from deskfit.fleet.fleet import Fleet
from deskfit.model.names import HOSTNAME, ZONE
from deskfit.model.nodes import Node
from deskfit.model.pod_info import PodInfo
from deskfit.plan.disruption import Disruption, movable_pods
from deskfit.plan.results import Wave
from deskfit.scheduler.scenario import Scenario


class Drain(Protocol):
    def __call__(self, fleet: Fleet, nodes: Bits, also: Sequence[PodInfo] = ()) -> Disruption: ...


@dataclass
class Schedule:
    waves: list[tuple[Wave, Disruption]] = field(default_factory=list)  # each as if it were the first
    refused: list[tuple[Node, Disruption]] = field(default_factory=list)  # each on its own


def schedule(fleet: Fleet, drained: Bits, drain: Drain, progress: Callable[[int], object]) -> Schedule:
    """Splits a drain into waves. Each fits the cluster as it is now, and as earlier waves are likely to leave it.

    A node that cannot be drained now is tried again on what those waves are likely to leave. Its wave is not certain.
    """
    found, waiting = Schedule(), sorted(fleet.nodes.each(drained), key=lambda node: node.name)
    refusals: dict[str, Disruption] = {}
    while waiting:
        planner = _Planner(fleet, drain, is_now=not found.waves)
        if not (left := planner.drainable(waiting)):
            refusals = planner.refusals | refusals
            break
        waiting, refusals = [node for node in waiting if node.name in planner.refusals], planner.refusals | refusals
        while left:
            progress(drained.bit_count() - len(left) - len(waiting))
            found.waves.append(planner.next_wave(left))
            left = [node for node in left if node.name not in found.waves[-1][0].nodes]
        fleet = planner.likely
    found.refused = [(node, refusals[node.name]) for node in waiting]
    return found


class _Planner:
    def __init__(self, fleet: Fleet, drain: Drain, *, is_now: bool) -> None:
        self._now, self.likely, self._drain = fleet, fleet, drain
        self._done: Bits = 0
        self._is_now = is_now
        self.refusals: dict[str, Disruption] = {}

    def _bits(self, nodes: list[Node]) -> Bits:
        return union(self._now.nodes.named(node.name) for node in nodes)

    def drainable(self, nodes: list[Node]) -> list[Node]:
        """Returns the nodes that can each be drained, by halving: those that can go together can also go alone."""
        alone = self._drain(self._now, self._bits(nodes))
        if alone.all_placed:
            return nodes
        if len(nodes) == 1:
            self.refusals[nodes[0].name] = alone
            return []
        return self.drainable(nodes[: len(nodes) // 2]) + self.drainable(nodes[len(nodes) // 2 :])

    def next_wave(self, left: list[Node]) -> tuple[Wave, Disruption]:
        batch: list[Node] = []
        for alike in self._groups(left):
            batch += alike[: _longest(len(alike), lambda size: self._fits(batch + alike[:size]))]  # noqa: B023
        batch = batch or left[:1]
        # A somewhat smaller wave that is certain is worth more than one that has to be checked again.
        certain = self._is_certain(batch)
        if not certain and 2 * (size := _longest(len(batch) - 1, lambda n: self._is_certain(batch[:n]))) >= len(batch):
            batch, certain = batch[:size], True
        bits = self._bits(batch)
        first = self._drain(self._now, bits)
        wave = Wave(
            tuple(sorted(node.name for node in batch)),
            len(first.displaced),
            certain and first.all_placed and self._is_now,
        )
        self._advance(bits)
        return wave, first

    def _groups(self, nodes: list[Node]) -> Iterator[list[Node]]:
        """Groups nodes by hardware and zone, the emptiest first. A group's nodes need the same room elsewhere."""
        groups: dict[Hashable, list[Node]] = {}
        for node in nodes:
            models = frozenset(item for item in node.labels.items() if "gpu" in item[0] and item[0] != HOSTNAME)
            devices = frozenset(item for item in node.allocatable.items() if "/" in item[0])
            groups.setdefault((node.labels.get(ZONE), devices, models, node.taints), []).append(node)
        for group in groups.values():
            yield sorted(group, key=lambda node: len(self.likely.pods.on_node(node.name)))

    def _fits(self, batch: list[Node]) -> bool:
        fleets = dict.fromkeys((self.likely, self._now))
        return all(self._drain(fleet, self._bits(batch)).all_placed for fleet in fleets)

    def _is_certain(self, batch: list[Node]) -> bool:
        """Whether the batch fits wherever earlier waves' pods went, even onto its nodes. It places them all anew."""
        bits = self._bits(batch)
        return self._drain(self._now, bits, movable_pods(self._now, self._done)).all_placed

    def _advance(self, bits: Bits) -> None:
        self._done |= bits
        moved = self._drain(self.likely, bits).moved
        self.likely = Scenario(self.likely).assume(pods=moved.values()).fleet


def _longest(most: int, fits: Callable[[int], bool]) -> int:
    """Bisects for a size up to `most` that fits, or 0. It is the largest, if all smaller ones fit too."""
    if most < 1 or not fits(1):
        return 0
    if most == 1 or fits(most):
        return most
    return 1 + bisect_left(range(2, most), True, key=lambda size: not fits(size))
