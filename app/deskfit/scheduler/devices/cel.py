"""Evaluates a device selector as the scheduler does, with the CEL project's interpreter (the extra `dra`).

The interpreter takes no values of other types than its own, so Kubernetes' quantities and semantic versions are lists
of a tag and a canonical text. That makes == right, and leaves < and > undefined, as they are in Kubernetes.
"""

import re
from collections.abc import Callable
from enum import IntEnum
from functools import cache, lru_cache
from importlib import import_module
from itertools import groupby
from typing import Any, NamedTuple

from deskfit.model.device_slices import PublishedDevice, Version
from deskfit.model.fields import Json
from deskfit.model.resources import parse_milli
from deskfit.scheduler.devices.expressions import LONGEST, Field, analyse, is_cheap_to_compile

Tagged = list[str]

_NUMBER = r"0|[1-9][0-9]{0,18}"
_PART = rf"(?:{_NUMBER}|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_SEMVER = re.compile(rf"({_NUMBER})\.({_NUMBER})\.({_NUMBER})(?:-({_PART}(?:\.{_PART})*))?(?:\+[0-9A-Za-z.-]+)?")
_LONGEST = 256
MISSING_EXTRA = "device selectors are written in CEL, which needs deskfit to be installed with its extra: deskfit[dra]"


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
    """Returns a version's sort key: major, minor and patch, and then what orders pre-releases."""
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
    """One signature of a function that Kubernetes adds to CEL. Types are given by their names in the interpreter."""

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


class Unmodelled(Exception):
    """Raised when deskfit does not model something that decides the allocation. The argument tells the user what."""


class Match(IntEnum):
    NO = 0
    YES = 1
    FAILS = 2  # an error, which stops the scheduler's attempt on every node


class _Interpreter(NamedTuple):
    environment: Any
    types: Any


@cache
def _interpreter() -> _Interpreter | None:
    """Loads the CEL interpreter, or returns None if it is not installed. It takes 15 MiB, so it loads on first use."""
    try:
        cel = import_module("cel_expr_python.cel")
        extensions = [
            getattr(import_module(f"cel_expr_python.ext.ext_{name.lower()}"), f"Ext{name}")()
            for name in ("Bindings", "Optional", "Strings")
        ]
    except ImportError:
        return None
    types = cel.Type

    def declared(overload: Overload) -> Any:
        return cel.Overload(
            f"{overload.name} {overload.parameters}",
            return_type=getattr(types, overload.result),
            parameters=[getattr(types, name) for name in overload.parameters.split()],
            is_member=overload.is_method,
            impl=overload.function,
        )

    functions = [
        cel.FunctionDecl(name, [declared(overload) for overload in overloads])
        for name, overloads in groupby(OVERLOADS, lambda overload: overload.name)
    ]
    variables = {"device": types.Map(types.STRING, types.DYN)}
    return _Interpreter(cel.NewEnv(variables=variables, extensions=extensions, functions=functions), types)


class DeviceSelector:
    """A compiled expression."""

    def __init__(self, expression: str, interpreter: _Interpreter) -> None:
        self.expression = expression
        self._types = interpreter.types
        try:
            self._program = interpreter.environment.compile(expression)
        except (RuntimeError, TypeError, ValueError):
            raise Unmodelled(f"deskfit cannot compile the selector {quoted(expression)}") from None
        self.fields, self.drivers, self.steps = analyse(expression)

    def lacking(self, device: PublishedDevice) -> list[Field]:
        """Lists the fields that the expression reads and the device does not have."""
        return [field for field in self.fields or () if field.name not in getattr(device, field.section)]

    def evaluate(self, device: PublishedDevice) -> Match:
        try:
            value = self._program.eval(data={"device": self._variable(device)})
        except (RuntimeError, TypeError, ValueError):
            raise Unmodelled(f"deskfit cannot evaluate the selector {quoted(self.expression)}") from None
        if value.type() == self._types.BOOL:
            return Match.YES if value.value() else Match.NO
        # Any other error could come from a function that Kubernetes has and this interpreter lacks.
        if value.type() == self._types.ERROR and not self.lacking(device):
            raise Unmodelled(f"the selector {quoted(self.expression)} ends in an error, perhaps in the scheduler too")
        return Match.FAILS

    def _variable(self, device: PublishedDevice) -> Json:
        variable: Json = {
            "driver": device.driver,
            "allowMultipleAllocations": device.shareable,
            "attributes": {},
            "capacity": {},
        }
        fields = self.fields
        if fields is None:
            fields = (
                *(Field("attributes", n) for n in device.attributes),
                *(Field("capacity", n) for n in device.capacity),
            )
        for section, full_name in fields:
            domain, _, name = full_name.partition("/")
            # A domain that the device lacks reads as an empty map.
            values = variable[section].setdefault(domain, {})
            if section == "capacity" and full_name in device.capacity:
                values[name] = from_milli(device.capacity[full_name])
            elif section == "attributes" and full_name in device.attributes:
                value = device.attributes[full_name]
                values[name] = semver(value.text) if isinstance(value, Version) else value
        return variable


@lru_cache(maxsize=64)
def compiled(expression: str) -> DeviceSelector:
    interpreter = _interpreter()
    if interpreter is None:
        raise Unmodelled(MISSING_EXTRA)
    if len(expression) > LONGEST:
        raise Unmodelled(f"a selector is longer than the {LONGEST} bytes that Kubernetes allows")
    if not is_cheap_to_compile(expression):
        raise Unmodelled(f"the selector {quoted(expression)} takes more work to compile than deskfit allows")
    return DeviceSelector(expression, interpreter)


def quoted(expression: str) -> str:
    """Quotes an expression on one line, cut short enough for a message."""
    text = " ".join(expression[:1000].split())
    return f"`{text if len(text) <= 160 else text[:157] + '...'}`"
