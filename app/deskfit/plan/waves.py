"""Splits a drain into batches. Each batch's nodes come back, empty, before the next is drained."""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple, Protocol, Self

from deskfit.fleet.bits import Bits, union
from deskfit.fleet.fleet import Fleet
from deskfit.model.names import HOSTNAME, ZONE
from deskfit.model.nodes import Node
from deskfit.model.pod_info import PodInfo
from deskfit.plan.disruption import Disruption, movable_pods
from deskfit.plan.results import Displaced, Wave
from deskfit.scheduler.scenario import Scenario

_MOST_TRIED_TOGETHER = 16
_MOST_KEPT = 4  # drains that were tried; each holds a copy of the fleet


class Drain(Protocol):
    def __call__(self, fleet: Fleet, nodes: Bits, also: Sequence[PodInfo] = ()) -> Disruption: ...


class Summary(NamedTuple):
    """What a plan needs of a drain that was tried. The Disruption itself holds a copy of the fleet."""

    displaced: list[Displaced]
    shortfall: int
    is_unknown: bool
    has_unknown_volumes: bool

    @classmethod
    def of(cls, state: Disruption) -> Self:
        solution, blocked = state.solution, len(state.displaced) - len(state.leaving)
        return cls(
            displaced=list(map(state.describe, state.displaced)),
            shortfall=0 if state.all_placed else solution.shortfall(state.needed).pods + blocked,
            is_unknown=any(map(solution.is_unknown, state.needed)),
            has_unknown_volumes=solution.builder.has_unknown_volumes,
        )


@dataclass
class Schedule:
    waves: list[tuple[Wave, Summary]] = field(default_factory=list)  # each as if it were the first
    refused: list[tuple[Node, Summary]] = field(default_factory=list)  # each on its own


def schedule(fleet: Fleet, drained: Bits, drain: Drain, progress: Callable[[int], object]) -> Schedule:
    """Splits a drain into waves. Each fits the cluster as it is now, and as earlier waves are likely to leave it.

    A node that cannot be drained now is tried again on what those waves are likely to leave. Its wave is not certain.
    """
    found, waiting = Schedule(), sorted(fleet.nodes.each(drained), key=lambda node: node.name)
    refusals: dict[str, Summary] = {}
    while waiting:
        planner = _Planner(fleet, drain, is_now=not found.waves)
        if not (left := planner.drainable(waiting)):
            refusals = planner.refusals | refusals
            break
        waiting, refusals = [node for node in waiting if node.name in planner.refusals], planner.refusals | refusals
        while left and (wave := planner.next_wave(left)):
            found.waves.append(wave)
            left = [node for node in left if node.name not in wave[0].nodes]
            progress(drained.bit_count() - len(left) - len(waiting))
        found.waves += map(planner.on_its_own, left)
        fleet = planner.likely
    found.refused = [(node, refusals[node.name]) for node in waiting]
    return found


class _Planner:
    def __init__(self, fleet: Fleet, drain: Drain, *, is_now: bool) -> None:
        self._now, self.likely = fleet, fleet
        self._drain, self._drain_with = lru_cache(_MOST_KEPT)(drain), drain
        self._done: Bits = 0
        self._may_be_certain = is_now
        self._last_size = _MOST_TRIED_TOGETHER
        self._alone: dict[str, Summary] = {}  # for each drainable node, a drain of it and some others
        self.refusals: dict[str, Summary] = {}

    def _bits(self, nodes: list[Node]) -> Bits:
        return union(self._now.nodes.named(node.name) for node in nodes)

    def drainable(self, nodes: list[Node]) -> list[Node]:
        """Returns the nodes that can each be drained, by halving: those that can go together can also go alone."""
        if len(nodes) <= _MOST_TRIED_TOGETHER and (alone := self._drain(self._now, self._bits(nodes))).all_placed:
            self._alone |= dict.fromkeys((node.name for node in nodes), Summary.of(alone))
            return nodes
        if len(nodes) == 1:
            self.refusals[nodes[0].name] = Summary.of(alone)
            return []
        return self.drainable(nodes[: len(nodes) // 2]) + self.drainable(nodes[len(nodes) // 2 :])

    def next_wave(self, left: list[Node]) -> tuple[Wave, Summary] | None:
        """Returns None if no node fits the cluster as the earlier waves are likely to leave it."""
        order = self._in_turns(left)
        batch = self._longest_start(self._now, self._longest_start(self.likely, order))
        if not batch or not self._drain(self.likely, self._bits(batch)).all_placed:
            return None
        # Once no wave is certain, no later one is either.
        self._may_be_certain = bool(sure := self._certain_size(batch) if self._may_be_certain else 0)
        batch = batch[:sure] if sure else batch
        bits = self._bits(batch)
        first = self._drain(self._now, bits)
        wave = Wave(tuple(sorted(node.name for node in batch)), len(first.displaced), bool(sure) and first.all_placed)
        self._advance(bits)
        return wave, Summary.of(first)

    def on_its_own(self, node: Node) -> tuple[Wave, Summary]:
        """Returns a wave of one node, which fits the cluster as it is now and has to be checked again in its turn."""
        tried = self._alone[node.name]
        displaced = [pod for pod in tried.displaced if pod.node == node.name]
        return Wave((node.name,), len(displaced), False), tried._replace(displaced=displaced)

    def _certain_size(self, batch: list[Node]) -> int:
        """A wave of half the size that is certain is worth more than one that has to be checked again. 0 if none is."""
        half = (len(batch) + 1) // 2
        if self._is_certain(batch):
            return len(batch)
        if half == len(batch) or not self._is_certain(batch[:half]):
            return 0
        return half + bisect_left(range(half + 1, len(batch)), True, key=lambda n: not self._is_certain(batch[:n]))

    def _in_turns(self, nodes: list[Node]) -> list[Node]:
        """Orders nodes so that each start of the list has a like share of every group that can go at all."""
        groups = [group for group in self._groups(nodes) if self._drain(self.likely, self._bits(group[:1])).all_placed]
        shares = [(index / len(group), node) for group in groups for index, node in enumerate(group)]
        return [node for _, node in sorted(shares, key=lambda share: share[0])]

    def _groups(self, nodes: list[Node]) -> Iterator[list[Node]]:
        """Groups nodes by hardware and zone, the emptiest first. A group's nodes need the same room elsewhere."""
        groups: dict[Hashable, list[Node]] = {}
        for node in nodes:
            models = frozenset(item for item in node.labels.items() if "gpu" in item[0] and item[0] != HOSTNAME)
            devices = frozenset(item for item in node.allocatable.items() if "/" in item[0])
            groups.setdefault((node.labels.get(ZONE), devices, models, node.taints), []).append(node)
        for group in groups.values():
            yield sorted(group, key=lambda node: len(self.likely.pods.on_node(node.name)))

    def _longest_start(self, fleet: Fleet, nodes: list[Node]) -> list[Node]:
        """Returns the longest start of the list that can be drained, searching from the size that was last found."""
        self._last_size = _longest(
            len(nodes), lambda size: self._drain(fleet, self._bits(nodes[:size])).all_placed, guess=self._last_size
        )
        return nodes[: self._last_size]

    def _is_certain(self, batch: list[Node]) -> bool:
        """Whether the batch fits wherever earlier waves' pods went, even onto its nodes. It places them all anew."""
        bits = self._bits(batch)
        return self._drain_with(self._now, bits, movable_pods(self._now, self._done)).all_placed

    def _advance(self, bits: Bits) -> None:
        self._done |= bits
        moved = self._drain(self.likely, bits).moved
        self.likely = Scenario(self.likely).assume(pods=moved.values()).fleet


def _longest(most: int, fits: Callable[[int], bool], guess: int) -> int:
    """Finds a size up to `most` that fits, or 0. Below 16 it is the largest, and above that within an eighth of it.

    Trying a size costs time in proportion to it, so the steps away from `guess` start small, and double.
    """
    low, high, size, step = 0, most + 1, min(max(guess, 1), most), max(1, guess // 4)
    while high - low > (1 if high > most else max(1, low // 8)):
        low, high, size = (size, high, min(size + step, most)) if fits(size) else (low, size, size - step)
        size, step = size if low < size < high else (low + high) // 2, 2 * step
    return low
