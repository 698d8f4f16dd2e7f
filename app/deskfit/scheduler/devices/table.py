"""All published devices as columns, so that a selector runs once for each kind of device and not for each device."""

from collections import Counter
from collections.abc import Hashable, Iterable
from functools import lru_cache
from itertools import product

import numpy as np

from deskfit.fleet.bits import Column, Mask
from deskfit.fleet.pods import as_column
from deskfit.model.device_claims import ResourceClaim
from deskfit.model.device_slices import ResourceSlice, TaintRule, current
from deskfit.model.lazy import memoized
from deskfit.scheduler.devices.expressions import Field
from deskfit.solver.problem import joint_codes

ABSENT = -1


def _codes(values: Iterable[Hashable]) -> Column:
    numbers: dict[Hashable, int] = {None: ABSENT}
    return np.array([numbers.setdefault(value, len(numbers) - 1) for value in values], np.int64)


class SharedCounters:
    """What partitionable devices draw on, such as a card and its possible slices. Masks have a row for each device."""

    def __init__(self, slices: list[ResourceSlice]) -> None:
        totals = {(one.driver, one.pool, *key): amount for one in slices for *key, amount in one.counters}
        index = {key: number for number, key in enumerate(totals)}
        devices = [(one, device) for one in slices for device in one.devices]
        draws = [
            (row, index.get((one.driver, one.pool, *key), ABSENT), amount)
            for row, (one, device) in enumerate(devices)
            for *key, amount in device.draws
        ]
        self._rows, self._counters = (as_column([draw[part] for draw in draws]) for part in (0, 1))
        self._amounts = np.array([draw[2] for draw in draws], object)  # thousandths of bytes can pass 64 bits
        self._totals = np.array([*totals.values(), 0], object)
        self.sets = _codes(
            (one.driver, one.pool, device.draws[0][0]) if device.draws else None for one, device in devices
        )
        self.unpublished = self._mask(self._rows[self._counters == ABSENT])

    def _mask(self, rows: Column) -> Mask:
        mask: Mask = np.bincount(rows, minlength=len(self.sets)) > 0
        return mask

    def starved(self, held: Mask) -> Mask:
        """Returns the devices for which the held ones leave too little of a counter."""
        left, taken = self._totals.copy(), held[self._rows]
        np.subtract.at(left, self._counters[taken], self._amounts[taken])
        return self._mask(self._rows[self._amounts > left[self._counters]])

    def one_of_each_set(self, devices: Mask) -> Mask:
        """Keeps one device of each counter set, since the first that is taken may starve the rest."""
        rows = np.flatnonzero(devices & (self.sets != ABSENT))
        kept: Mask = devices & (self.sets == ABSENT) | self._mask(
            rows[np.unique(self.sets[rows], return_index=True)[1]]
        )
        return kept


class DeviceTable:
    """A row for each device of each pool's newest generation. It never changes: other slices make another table."""

    def __init__(self, slices: tuple[ResourceSlice, ...]) -> None:
        newest = current(slices)
        self.devices = [device for one in newest for device in one.devices]
        self.row_of = {device.id: row for row, device in enumerate(self.devices)}
        self.node_names = list(dict.fromkeys(device.node for device in self.devices if device.node))
        # For each row, an index into node_names; ABSENT if several nodes can reach the device.
        self.homes = _codes(device.node or None for device in self.devices)
        self.unmodelled: Mask = np.array([bool(d.unmodelled or not d.node) for d in self.devices], np.bool_)
        self.publishers: dict[str, set[str]] = {}  # for each driver, the nodes that it has published slices for
        for one in newest:
            self.publishers.setdefault(one.driver, set()).update({one.node, *(device.node for device in one.devices)})
        seen = Counter((one.driver, one.pool) for one in newest)
        # Nodes whose driver is in the middle of publishing: a slice is missing, or a device is listed twice.
        self.updating = {one.node for one in newest if seen[one.driver, one.pool] != one.slices_in_pool}
        self.updating |= {device.node for row, device in enumerate(self.devices) if self.row_of[device.id] != row}
        self.counters = SharedCounters(newest)
        self.unmodelled |= self.counters.unpublished
        self._tainted: Mask = np.array([device.tainted for device in self.devices], np.bool_)
        self._pools = [one.pool for one in newest for _ in one.devices]
        self._drivers = _codes((device.driver, device.shareable) for device in self.devices)
        self._fields = {Field("attributes", name) for name in set().union(*(d.attributes for d in self.devices))}
        self._fields |= {Field("capacity", name) for name in set().union(*(d.capacity for d in self.devices))}
        self._columns: dict[Field, Column] = {}

    def __len__(self) -> int:
        return len(self.devices)

    def column(self, field: Field) -> Column:
        """Returns a code for each device's value of a field. Equal values have equal codes."""
        if field not in self._fields:
            return np.full(len(self), ABSENT, np.int64)
        if field not in self._columns:
            values = (getattr(device, field.section).get(field.name) for device in self.devices)
            # In Python true equals 1; in CEL it does not.
            self._columns[field] = _codes(("bool", value) if isinstance(value, bool) else value for value in values)
        return self._columns[field]

    def kinds(self, fields: tuple[Field, ...] | None) -> Column:
        """Numbers the devices from 0, alike if they have one driver and agree in these fields. None is all fields."""
        return self._kinds(frozenset(self._fields if fields is None else self._fields.intersection(fields)))

    @memoized(16)
    def _kinds(self, fields: frozenset[Field]) -> Column:
        return joint_codes([self._drivers, *map(self.column, sorted(fields))], len(self))

    @memoized(2)
    def tainted(self, rules: frozenset[TaintRule]) -> Mask:
        """Returns the devices that their own taints, or these rules, keep claims off."""
        if not rules:
            return self._tainted
        names = (
            (one.driver, pool, one.id.rpartition("/")[2]) for one, pool in zip(self.devices, self._pools, strict=True)
        )
        ruled = [any((*parts, True) in rules for parts in product(*((part, "") for part in name))) for name in names]
        tainted: Mask = self._tainted | np.array(ruled, np.bool_)
        return tainted


class Holdings:
    """Which claim holds which device."""

    def __init__(self, table: DeviceTable, claims: tuple[ResourceClaim, ...]) -> None:
        self._table = table
        self.claims = [claim for claim in claims if claim.devices]
        self.held = self.mask(self.claims)
        self.by_user: dict[str, dict[str, list[ResourceClaim]]] = {}  # by the pod's namespace, then name
        for claim in self.claims:
            for user in claim.users or (claim.owner,):
                self.by_user.setdefault(claim.namespace, {}).setdefault(user, []).append(claim)

    def mask(self, claims: Iterable[ResourceClaim]) -> Mask:
        rows = self._table.row_of
        held = np.zeros(len(self._table), np.bool_)
        held[[rows[device] for claim in claims for device in claim.devices if device in rows]] = True
        return held


# Two of each: the cluster's, and that of one what-if.
@lru_cache(maxsize=2)
def device_table(slices: tuple[ResourceSlice, ...]) -> DeviceTable:
    return DeviceTable(slices)


@lru_cache(maxsize=2)
def holdings(table: DeviceTable, claims: tuple[ResourceClaim, ...]) -> Holdings:
    return Holdings(table, claims)
