"""Indexes for the volume plugins. Each is built again when its store or a node changes."""

from bisect import bisect_right
from itertools import accumulate
from operator import or_
from typing import NamedTuple

import numpy as np

from deskfit.fleet.bits import Bits, Column
from deskfit.fleet.fleet import Fleet, derived_from
from deskfit.model import kinds

_NO_LIMIT = 2**62


@derived_from(kinds.VOLUME)
def classes_on_offer(fleet: Fleet) -> frozenset[str | None]:
    """Returns the StorageClasses that have an unclaimed volume."""
    return frozenset(volume.offered_in for volume in fleet.volumes.values())


@derived_from(kinds.CSI_NODE)
def attach_limits(fleet: Fleet) -> dict[str, Column]:
    """Returns each node's attach limit, for each CSI driver that has a limit somewhere."""
    nodes = fleet.nodes
    columns: dict[str, Column] = {}
    for name, limits in fleet.store(kinds.CSI_NODE).items():
        for driver, limit in limits.items() if name in nodes.slot_of else ():
            if driver not in columns:
                columns[driver] = np.full(nodes.size, _NO_LIMIT)
            columns[driver][nodes.slot_of[name]] = limit
    return columns


class StoragePool(NamedTuple):
    """One CSIStorageCapacity. Sizes are in bytes."""

    nodes: Bits
    largest: int
    free: int | None


class StoragePools:
    """The storage pools of one StorageClass, sorted by the largest volume that each can make."""

    def __init__(self, pools: list[StoragePool]) -> None:
        self._pools = sorted(pools, key=lambda pool: -pool.largest)
        self._reach = list(accumulate((pool.nodes for pool in self._pools), or_, initial=0))

    def _count(self, size: int) -> int:
        return bisect_right(self._pools, -size, key=lambda pool: -pool.largest)

    def holding(self, size: int) -> list[StoragePool]:
        return self._pools[: self._count(size)]

    def nodes_with(self, size: int) -> Bits:
        return self._reach[self._count(size)]


NO_POOLS = StoragePools([])


@derived_from(kinds.STORAGE_CAPACITY)
def storage_pools(fleet: Fleet) -> dict[str, StoragePools]:
    """Groups the CSIStorageCapacity objects by StorageClass."""
    pools: dict[str, list[StoragePool]] = {}
    for capacities in fleet.by_namespace(kinds.STORAGE_CAPACITY).values():
        for storage_class, selector, largest, free in capacities.values():
            if selector is not None:
                pools.setdefault(storage_class, []).append(StoragePool(fleet.nodes.matching(selector), largest, free))
    return {storage_class: StoragePools(found) for storage_class, found in pools.items()}
