"""Placing identical replicas, reduced to numbers: room on each row, and the rules that replicas impose on each other.

A row is a node, or several nodes that no rule tells apart. In a column of domain codes, -1 exempts the row.
"""

from typing import NamedTuple

import numpy as np

from deskfit.fleet.bits import Column, Mask

# More than any replica count, and small enough to be summed over a fleet.
UNLIMITED = 2**31
HOST_PORT = "host port"


class AntiAffinity(NamedTuple):
    """An anti-affinity rule between the replicas: at most one in a domain."""

    key: str
    codes: Column
    per_node: bool = False


class Spread(NamedTuple):
    """A hard spread constraint that counts the replicas themselves. All but `codes` are indexed by domain."""

    key: str
    codes: Column
    skew: int
    counts: Column  # matching pods that are there
    lift: Column  # matching pods that may be there: they can raise the minimum, and never block
    binding: Mask  # domains that hold the minimum down
    too_few: bool  # fewer domains than minDomains, so the minimum stays 0

    def without_lift(self) -> "Spread":
        """Returns the rule for a lower bound, which cannot count on pods that only may be there."""
        return self._replace(lift=np.zeros_like(self.lift))

    def minimum(self, added: Column | int = 0) -> int:
        if self.too_few:
            return 0
        return int((self.counts + self.lift + added).min(where=self.binding, initial=UNLIMITED * 2))

    def quotas(self, added: Column | int = 0) -> Column:
        """Returns how many more replicas each domain takes before the minimum has to rise."""
        quotas: Column = np.maximum(self.minimum(added) + self.skew - self.counts - added, 0)
        return quotas


class SelfAffinity(NamedTuple):
    """Pod affinity of the replicas to each other, with no target yet: all follow the first into its domain."""

    key: str
    codes: Column


Constraint = AntiAffinity | Spread | SelfAffinity


class Problem(NamedTuple):
    room: Column
    anti_affinity: tuple[AntiAffinity, ...] = ()
    spreads: tuple[Spread, ...] = ()
    self_affinity: tuple[SelfAffinity, ...] = ()

    def take(self, rows: Column, room: Column | None = None) -> "Problem":
        return Problem(
            self.room[rows] if room is None else room,
            tuple([AntiAffinity(rule.key, rule.codes[rows], rule.per_node) for rule in self.anti_affinity]),
            tuple([rule._replace(codes=rule.codes[rows]) for rule in self.spreads]),
            tuple([SelfAffinity(rule.key, rule.codes[rows]) for rule in self.self_affinity]),
        )

    def usable(self) -> "Problem":
        return self.take((self.room > 0).nonzero()[0])

    def open_rows(self, placed: Column | None = None) -> Mask:
        """Returns the rows that would take the next replica, once `placed` are on each row."""
        is_open = self.room > (0 if placed is None else placed)
        for even in self.spreads:
            added = 0 if placed is None else totals(even.codes, placed, len(even.counts))
            is_open &= np.append(even.quotas(added) > 0, True)[even.codes]
        if placed is not None and placed.any():
            for apart in self.anti_affinity:
                is_open &= (apart.codes < 0) | ~np.isin(apart.codes, apart.codes[placed > 0])
            for together in self.self_affinity:
                is_open &= together.codes == together.codes[placed.argmax()]
        return is_open


def totals(codes: Column, amounts: Column, domains: int = 0) -> Column:
    """Sums the amounts in each domain."""
    return np.bincount(codes + 1, amounts, domains + 1)[1:].astype(np.int64)


def joint_codes(columns: list[Column], rows: int) -> Column:
    """Numbers the distinct combinations of several columns, from 0."""
    joint = np.zeros(rows, np.int64)
    span = 1
    for column in columns:
        low, high = int(column.min(initial=0)), int(column.max(initial=0))
        if span * (high - low + 1) >= 2**62:
            joint, span = np.unique(joint, return_inverse=True)[1], rows
        joint, span = joint * (high - low + 1) + (column - low), span * (high - low + 1)
    return np.unique(joint, return_inverse=True)[1]
