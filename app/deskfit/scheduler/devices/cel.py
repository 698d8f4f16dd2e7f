"""Evaluates a device selector as the scheduler does, with the CEL project's interpreter (the extra `dra`)."""

from enum import IntEnum
from functools import cache, lru_cache
from importlib import import_module
from itertools import groupby
from typing import Any, NamedTuple

from deskfit.model.device_slices import PublishedDevice, Version
from deskfit.model.fields import Json
from deskfit.scheduler.devices import cel_library
from deskfit.scheduler.devices.expressions import LONGEST, Field, analyse

MISSING_EXTRA = "device selectors are written in CEL, which needs deskfit to be installed with its extra: deskfit[dra]"


class Unmodelled(Exception):
    """Something that decides the allocation is beyond deskfit. The argument says what, for the user."""


class Match(IntEnum):
    NO = 0
    YES = 1
    FAILS = 2  # an error, which stops the scheduler's attempt on every node


class _Interpreter(NamedTuple):
    environment: Any
    types: Any


@cache
def _interpreter() -> _Interpreter | None:
    """Loaded at the first selector: it is optional, and takes 15 MiB."""
    try:
        cel = import_module("cel_expr_python.cel")
        extensions = [
            getattr(import_module(f"cel_expr_python.ext.ext_{name.lower()}"), f"Ext{name}")()
            for name in ("Bindings", "Optional", "Strings")
        ]
    except ImportError:
        return None
    types = cel.Type

    def declared(overload: cel_library.Overload) -> Any:
        return cel.Overload(
            f"{overload.name} {overload.parameters}",
            return_type=getattr(types, overload.result),
            parameters=[getattr(types, name) for name in overload.parameters.split()],
            is_member=overload.is_method,
            impl=overload.function,
        )

    functions = [
        cel.FunctionDecl(name, [declared(overload) for overload in overloads])
        for name, overloads in groupby(cel_library.OVERLOADS, lambda overload: overload.name)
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
        """The fields that the expression reads and the device does not have."""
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
        variable: Json = {"driver": device.driver, "allowMultipleAllocations": False, "attributes": {}, "capacity": {}}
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
                values[name] = cel_library.from_milli(device.capacity[full_name])
            elif section == "attributes" and full_name in device.attributes:
                value = device.attributes[full_name]
                values[name] = cel_library.semver(value.text) if isinstance(value, Version) else value
        return variable


@lru_cache(maxsize=64)
def compiled(expression: str) -> DeviceSelector:
    interpreter = _interpreter()
    if interpreter is None:
        raise Unmodelled(MISSING_EXTRA)
    if len(expression) > LONGEST:
        raise Unmodelled(f"a selector is longer than the {LONGEST} bytes that Kubernetes allows")
    return DeviceSelector(expression, interpreter)


def quoted(expression: str) -> str:
    """On one line, and short enough for a message."""
    text = " ".join(expression[:1000].split())
    return f"`{text if len(text) <= 160 else text[:157] + '...'}`"
