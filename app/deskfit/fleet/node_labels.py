"""Indexes over one node label: its values as topology domains, and as numbers for Gt and Lt."""

import copy
from bisect import bisect_left, bisect_right
from itertools import accumulate
from operator import or_

import numpy as np

from deskfit.fleet.bits import Bits, Column
from deskfit.model.selectors import parse_integer

NO_DOMAIN = -1


class Domains:
    def __init__(self, size: int) -> None:
        self.codes: Column = np.full(size, NO_DOMAIN, np.int64)
        self.names: list[str] = []
        self.code_of: dict[str, int] = {}
        self._free: list[int] = []

    def copy(self) -> "Domains":
        twin = copy.copy(self)
        twin.codes, twin.names = self.codes.copy(), self.names.copy()
        twin.code_of, twin._free = self.code_of.copy(), self._free.copy()
        return twin

    def join(self, slot: int, value: str) -> None:
        if value not in self.code_of:
            if self._free:
                self.code_of[value] = self._free.pop()
                self.names[self.code_of[value]] = value
            else:
                self.code_of[value] = len(self.names)
                self.names.append(value)
        self.codes[slot] = self.code_of[value]

    def leave(self, slot: int, value: str, *, last: bool) -> None:
        self.codes[slot] = NO_DOMAIN
        if last:
            self._free.append(self.code_of.pop(value))


class NumberedNodes:
    def __init__(self, by_value: dict[str, Bits]) -> None:
        pairs = sorted((number, bits) for text, bits in by_value.items() if (number := parse_integer(text)) is not None)
        self._numbers = [number for number, _ in pairs]
        self._first = [0, *accumulate((bits for _, bits in pairs), or_)]  # the nodes of the first n numbers

    def below(self, bound: int) -> Bits:
        return self._first[bisect_left(self._numbers, bound)]

    def above(self, bound: int) -> Bits:
        return self._first[-1] ^ self._first[bisect_right(self._numbers, bound)]
