"""Small pieces of English that findings share."""

from collections.abc import Iterable
from difflib import get_close_matches
from heapq import nsmallest

_SINGULAR = {"have": "has", "are": "is", "do": "does", "lack": "lacks", "offer": "offers", "run": "runs"}


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def saying(number: int, predicate: str) -> str:
    """A count and a plural predicate, made to agree: "1 has no GPU"."""
    verb, _, rest = predicate.partition(" ")
    return f"{number} {_SINGULAR.get(verb, verb) if number == 1 else verb} {rest}".rstrip()


def listed(names: Iterable[str], most: int = 6) -> str:
    first = nsmallest(most + 1, names)
    return ", ".join(first[:most]) + (", ..." if len(first) > most else "")


def nearest(word: str, known: Iterable[str], cutoff: float = 0.7) -> str | None:
    """The known word closest to this one. None if none is close, or if comparing them all would be slow."""
    candidates = list(known)
    close = get_close_matches(word, candidates, 1, cutoff) if len(candidates) <= 300 and len(word) < 320 else []
    return close[0] if close else None
