"""Sets of nodes as integers: bit n stands for the node in slot n."""

from collections.abc import Iterable, Iterator
from functools import reduce
from operator import or_
from typing import Any, Protocol, Self, TypeVar

import numpy as np

_Key = TypeVar("_Key")
_Item = TypeVar("_Item", bound=np.generic)
_Inner = TypeVar("_Inner", bound="_Copyable")
_Array = np.ndarray[tuple[Any, ...], np.dtype[_Item]]  # numpy.typing's NDArray, without that slow import

Bits = int
Mask = _Array[np.bool_]
Column = _Array[np.int64]


class _Copyable(Protocol):
    def copy(self) -> Self: ...


def to_mask(bits: Bits, size: int) -> Mask:
    packed = np.frombuffer(bits.to_bytes((size + 7) // 8, "little"), np.uint8)
    return np.unpackbits(packed, count=size, bitorder="little").view(np.bool_)


def from_mask(mask: Mask) -> Bits:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


def slots(bits: Bits) -> Iterator[int]:
    """Yields the slots in a set, lowest first. It is lazy, so taking a few from a large set is cheap."""
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


def toggle(index: dict[_Key, Bits], key: _Key, bit: Bits) -> None:
    """Adds a node to an entry, or removes it if it is there. Deletes an entry that becomes empty."""
    if remaining := index.get(key, 0) ^ bit:
        index[key] = remaining
    else:
        del index[key]


def copy_nested(index: dict[_Key, _Inner]) -> dict[_Key, _Inner]:
    """A copy of a mapping and of each of its values."""
    return {key: inner.copy() for key, inner in index.items()}


def grown(array: _Array[_Item], size: int, fill: int = 0) -> _Array[_Item]:
    larger = np.full(size, fill, array.dtype)
    larger[: len(array)] = array
    return larger


def union(sets: Iterable[Bits]) -> Bits:
    return reduce(or_, sets, 0)
