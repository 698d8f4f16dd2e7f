"""How the pod index stores pods: the record in each slot, and the sums of their requests on each node."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from deskfit.fleet.bits import Column, copy_nested, grown
from deskfit.model.fields import Labels
from deskfit.model.pod_info import PodInfo

# The sibling, then the pod's own name and node, and then the amounts of its requests unless they are the sibling's.
# It takes a fifth of the memory of a PodInfo with requests of its own.
_Replica = tuple[Any, ...]


class PodRecords:
    def __init__(self) -> None:
        self._stored: list[PodInfo | _Replica | None] = []

    def copy(self) -> "PodRecords":
        twin = PodRecords()
        twin._stored = self._stored.copy()
        return twin

    def __len__(self) -> int:
        return len(self._stored)

    def __iter__(self) -> Iterator[PodInfo | None]:
        return map(_expanded, self._stored)

    def __getitem__(self, slot: int) -> PodInfo | None:
        return _expanded(self._stored[slot])

    def labels(self, slot: int) -> Labels:
        pod = self._whole(slot)
        return pod.labels if pod else {}

    def add_slot(self) -> int:
        self._stored.append(None)
        return len(self._stored) - 1

    def clear(self, slot: int) -> None:
        self._stored[slot] = None

    def put(self, slot: int, pod: PodInfo, sibling_slot: int | None) -> PodInfo:
        """Stores a pod, sharing equal parts with its sibling. Returns an equal pod made of the stored parts."""
        sibling = None if sibling_slot is None else self._whole(sibling_slot)
        if sibling is None:
            self._stored[slot] = pod
            return pod
        pod = PodInfo._make([old if old == new else new for old, new in zip(sibling, pod, strict=True)])
        is_alike = pod._replace(name=sibling.name, node=sibling.node, requests=sibling.requests) == sibling
        if is_alike and list(pod.requests) == list(sibling.requests):
            amounts = () if pod.requests is sibling.requests else pod.requests.values()
            self._stored[slot] = (sibling, pod.name, pod.node, *amounts)
        else:
            self._stored[slot] = pod
        return pod

    def _whole(self, slot: int) -> PodInfo | None:
        """The slot's pod, or the sibling that it is stored against."""
        stored = self._stored[slot]
        return stored if stored is None or isinstance(stored, PodInfo) else stored[0]


def _expanded(stored: PodInfo | _Replica | None) -> PodInfo | None:
    if stored is None or isinstance(stored, PodInfo):
        return stored
    sibling: PodInfo = stored[0]
    _, name, node, *amounts = stored
    requests = dict(zip(sibling.requests, amounts, strict=True)) if amounts else sibling.requests
    return sibling._replace(name=name, node=node, requests=requests)


# Whose requests are summed: the pods of one priority, or with None all of them.
Share = int | None

# Any tenant can name new resources and use every priority, so a column is made only for what many nodes have.
_NODES_FOR_A_COLUMN = 32


class _Amounts:
    """The requests of one resource by one share of the pods: a dict by node slot while few have any, then a column."""

    __slots__ = ("column", "sparse", "users")

    def __init__(self) -> None:
        self.users = 0
        self.sparse: dict[int, int] = {}
        self.column: Column | None = None

    def copy(self) -> "_Amounts":
        twin = _Amounts()
        twin.users, twin.sparse = self.users, self.sparse.copy()
        twin.column = None if self.column is None else self.column.copy()
        return twin

    def add(self, node: int, amount: int, size: int) -> None:
        if self.column is not None or len(self.sparse) > max(_NODES_FOR_A_COLUMN, size // 16):
            self.column, self.sparse = self.dense(size), {}
            self.column[node] += amount
        elif total := self.sparse.get(node, 0) + amount:
            self.sparse[node] = total
        else:
            del self.sparse[node]

    def dense(self, size: int) -> Column:
        if self.column is not None:
            return self.column if len(self.column) == size else grown(self.column, size)
        column = np.zeros(size, np.int64)
        column[list(self.sparse)] = list(self.sparse.values())
        return column


class NodeUsage:
    def __init__(self) -> None:
        self.amounts: dict[str, dict[Share, _Amounts]] = {}  # by resource

    def copy(self) -> "NodeUsage":
        twin = NodeUsage()
        twin.amounts = {resource: copy_nested(shares) for resource, shares in self.amounts.items()}
        return twin

    def change(self, resource: str, priority: int, node: int, amount: int, size: int) -> None:
        """Adds one pod's request to a node, or subtracts it if it is negative. `size` is the number of node slots."""
        held = self.amounts.setdefault(resource, {})
        for share in (None, priority):
            amounts = held.get(share) or held.setdefault(share, _Amounts())
            amounts.users += 1 if amount > 0 else -1
            if amounts.users:
                amounts.add(node, amount, size)
            else:
                del held[share]
        if not held:
            del self.amounts[resource]

    def of(self, resource: str, from_priority: int | None, size: int) -> Column:
        shares = self.amounts.get(resource)
        if shares is None:
            return np.zeros(size, np.int64)
        total = shares[None].dense(size)
        for priority, amounts in shares.items() if from_priority is not None else ():
            if priority is not None and priority < (from_priority or 0):
                total = total - amounts.dense(size)
        return total
