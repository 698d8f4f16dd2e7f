"""What the bound pods request on each node."""

import numpy as np

from deskfit.fleet.bits import Column, copy_nested, grown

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
