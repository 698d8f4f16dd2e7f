"""Maximum flow, by Dinic's method. The networks are small, since alike nodes are one vertex."""

from collections import deque
from collections.abc import Hashable
from itertools import pairwise

SOURCE, SINK = "source", "sink"


class Network:
    def __init__(self) -> None:
        self._left: dict[Hashable, dict[Hashable, int]] = {SOURCE: {}, SINK: {}}

    def connect(self, start: Hashable, end: Hashable, capacity: int) -> None:
        if capacity > 0:
            arcs = self._left.setdefault(start, {})
            arcs[end] = arcs.get(end, 0) + capacity
            self._left.setdefault(end, {}).setdefault(start, 0)

    def maximize(self) -> int:
        """The value of the flow. The network is left with its residual capacities."""
        total = 0
        while SINK in (depth := self._depths()):
            onward = {
                vertex: [end for end in self._left[vertex] if depth.get(end) == level + 1]
                for vertex, level in depth.items()
            }
            while pushed := self._push(onward):
                total += pushed
        return total

    def bottlenecked(self) -> set[Hashable]:
        """After `maximize`: the vertices on the source's side of the smallest cut."""
        return set(self._depths())

    def _depths(self) -> dict[Hashable, int]:
        depth: dict[Hashable, int] = {SOURCE: 0}
        queue: deque[Hashable] = deque([SOURCE])
        while queue:
            vertex = queue.popleft()
            for end, left in self._left[vertex].items():
                if left and end not in depth:
                    depth[end] = depth[vertex] + 1
                    queue.append(end)
        return depth

    def _push(self, onward: dict[Hashable, list[Hashable]]) -> int:
        """Saturates one shortest path. Arcs that lead nowhere are dropped from `onward`."""
        path: list[Hashable] = [SOURCE]
        while path[-1] != SINK:
            vertex, ends = path[-1], onward[path[-1]]
            if not ends:
                path.pop()
                if not path:
                    return 0
                onward[path[-1]].pop()
            elif self._left[vertex][ends[-1]]:
                path.append(ends[-1])
            else:
                ends.pop()
        arcs = list(pairwise(path))
        amount = min(self._left[start][end] for start, end in arcs)
        for start, end in arcs:
            self._left[start][end] -= amount
            self._left[end][start] += amount
        return amount
