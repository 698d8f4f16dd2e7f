"""Kubernetes' quantity and semver functions for CEL.

The interpreter takes no values of other types than its own, so each of the two is a list of a tag and a canonical
text. That makes == right, and leaves < and > undefined, as they are in Kubernetes.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from deskfit.model.quantity import parse_milli

Tagged = list[str]

_NUMBER = r"0|[1-9][0-9]{0,18}"
_PART = rf"(?:{_NUMBER}|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_SEMVER = re.compile(rf"({_NUMBER})\.({_NUMBER})\.({_NUMBER})(?:-({_PART}(?:\.{_PART})*))?(?:\+[0-9A-Za-z.-]+)?")
_LONGEST = 256


def from_milli(amount: int) -> Tagged:
    return ["quantity", str(amount)]


def quantity(text: str) -> Tagged:
    return from_milli(-parse_milli(text[1:]) if text.startswith("-") else parse_milli(text))


def semver(text: str, normalise: bool = False) -> Tagged:
    if normalise:
        parts = [re.sub(r"^0+(?=[0-9])", "", part) for part in text.removeprefix("v").split(".", 2)]
        text = ".".join(parts + ["0"] * (3 - len(parts)))
    if len(text) > _LONGEST or not _SEMVER.fullmatch(text):
        raise ValueError("not a semantic version")
    return ["semver", text.partition("+")[0]]


def _milli(value: Tagged) -> int:
    if value[0] != "quantity":
        raise ValueError("not a quantity")
    return int(value[1])


def _precedence(value: Tagged) -> tuple[Any, ...]:
    """Major, minor and patch, and then what orders pre-releases."""
    match = _SEMVER.fullmatch(value[1])
    if value[0] != "semver" or match is None:
        raise ValueError("not a semantic version")
    pre_release = [(0, int(part)) if part.isdigit() else (1, part) for part in (match[4] or "").split(".")]
    return int(match[1]), int(match[2]), int(match[3]), not match[4], pre_release


def _compare(left: Tagged, right: Tagged) -> int:
    key: Callable[[Tagged], Any] = _milli if left[0] == "quantity" else _precedence
    return int(key(left) > key(right)) - int(key(left) < key(right))


def _as_integer(value: Tagged) -> int:
    whole, fraction = divmod(_milli(value), 1000)
    if fraction:
        raise ValueError("not a whole number")
    return whole


def _parses(parse: Callable[..., object]) -> Callable[..., bool]:
    def parses(*arguments: object) -> bool:
        try:
            parse(*arguments)
        except ValueError:
            return False
        return True

    return parses


class Overload(NamedTuple):
    """Types are given by their names in the interpreter."""

    name: str
    parameters: str
    result: str
    function: Callable[..., object]

    @property
    def is_method(self) -> bool:
        return self.parameters.startswith("LIST")


OVERLOADS = (
    Overload("quantity", "STRING", "LIST", quantity),
    Overload("isQuantity", "STRING", "BOOL", _parses(quantity)),
    Overload("semver", "STRING", "LIST", semver),
    Overload("semver", "STRING BOOL", "LIST", semver),
    Overload("isSemver", "STRING", "BOOL", _parses(semver)),
    Overload("isSemver", "STRING BOOL", "BOOL", _parses(semver)),
    Overload("compareTo", "LIST LIST", "INT", _compare),
    Overload("isGreaterThan", "LIST LIST", "BOOL", lambda left, right: _compare(left, right) > 0),
    Overload("isLessThan", "LIST LIST", "BOOL", lambda left, right: _compare(left, right) < 0),
    Overload("major", "LIST", "INT", lambda version: _precedence(version)[0]),
    Overload("minor", "LIST", "INT", lambda version: _precedence(version)[1]),
    Overload("patch", "LIST", "INT", lambda version: _precedence(version)[2]),
    Overload("asInteger", "LIST", "INT", _as_integer),
    Overload("isInteger", "LIST", "BOOL", lambda amount: _milli(amount) % 1000 == 0),
    Overload("asApproximateFloat", "LIST", "DOUBLE", lambda amount: _milli(amount) / 1000),
    Overload("add", "LIST LIST", "LIST", lambda left, right: from_milli(_milli(left) + _milli(right))),
    Overload("add", "LIST INT", "LIST", lambda left, right: from_milli(_milli(left) + 1000 * right)),
    Overload("sub", "LIST LIST", "LIST", lambda left, right: from_milli(_milli(left) - _milli(right))),
    Overload("sub", "LIST INT", "LIST", lambda left, right: from_milli(_milli(left) - 1000 * right)),
)
