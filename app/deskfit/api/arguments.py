"""What callers pass in: objects, paths, names, and what makes a run fail."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import orjson

from deskfit.engine.settings import Mode
from deskfit.kube.client import Api
from deskfit.manifests.text import Buffer, Input, InputError
from deskfit.model.findings import RULES, Finding, Severity, Verdict
from deskfit.model.names import NAMESPACE_RULE, is_namespace_name
from deskfit.model.wording import nearest

PathLike = str | os.PathLike[str]
# A Kubernetes object, or the path of a file or a folder of them.
Manifest = Mapping[str, Any] | PathLike
Manifests = Manifest | Iterable[Manifest]

CAN_FAIL_ON = (*(verdict.value for verdict in Verdict if verdict is not Verdict.FITS), *RULES)


def checked_namespace(name: str | None) -> str | None:
    if name not in (None, "") and not is_namespace_name(name):
        raise InputError("namespace", None, NAMESPACE_RULE)
    return name or None


def as_names(given: str | Iterable[str], argument: str) -> list[str]:
    names: list[Any] = (
        list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping) else [given]
    )
    if not all(isinstance(name, str) for name in names):
        raise InputError(argument, None, "takes a string, or a list of them")
    return names


def as_counts(given: Mapping[str, int] | None, argument: str) -> dict[str, int]:
    if given is not None and not isinstance(given, Mapping):
        raise InputError(argument, None, "takes a mapping of names to numbers")
    return dict(given or {})


def as_input(given: Manifest, name: str) -> Input:
    """Turns a path or an object into an Input. An object is copied, and checked by the same reader as a file."""
    if not isinstance(given, str | os.PathLike):
        return as_buffer([given], name)
    if "\0" in os.fspath(given):
        raise InputError(name, None, "a path cannot hold a NUL character")
    if isinstance(given, str) and "\n" in given and not os.path.lexists(given):
        raise InputError(name, None, "a string is taken as a path; parse YAML text into objects first")
    return Path(given)


def as_inputs(given: Manifests, noun: str) -> list[Input]:
    several = isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping)
    items: list[Any] = list(given) if several else [given]  # type: ignore[arg-type]
    # An empty document, as at the end of Helm's output, is parsed as None.
    return [as_input(item, f"<{noun} {number}>") for number, item in enumerate(items, 1) if item is not None]


def as_buffer(objects: Iterable[object], name: str) -> Buffer:
    """Writes objects as JSON, one to a line, so that the line in an error is the object's number."""
    lines = []
    for number, obj in enumerate(objects, 1):
        if obj is not None and not isinstance(obj, Mapping):
            raise InputError(name, number, f"expected a Kubernetes object as a dict, found {type(obj).__name__}")
        try:
            lines.append(b"" if obj is None else orjson.dumps(obj, default=_plain, option=orjson.OPT_NON_STR_KEYS))
        except orjson.JSONEncodeError as error:
            raise InputError(name, number, f"cannot be written as JSON: {error}") from None
    return Buffer(name, b"\n".join(lines))


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError


class Policy(NamedTuple):
    strict: bool = False
    fail_on: frozenset[str] = frozenset()  # verdicts and rule ids

    @classmethod
    def of(cls, strict: bool, fail_on: str | Iterable[str]) -> Self:
        names = as_names(fail_on, "fail_on")
        for name in names:
            if name not in CAN_FAIL_ON:
                close = nearest(name, CAN_FAIL_ON, 0.5)
                advice = f"; did you mean {close}?" if close else ""
                raise InputError("fail_on", None, f"{name!r} is not a failing verdict or a rule id{advice}")
        return cls(strict, frozenset(names))

    def blocks(self, finding: Finding, mode: Mode = "enforce") -> bool:
        """Whether a finding fails the run. `strict` and `fail_on` hold in every mode: the caller asked for them."""
        if finding.rule in self.fail_on:
            return True
        if self.strict:
            return finding.severity is not Severity.NOTE
        return finding.severity is Severity.ERROR and mode == "enforce"

    def refuses(self, verdict: Verdict) -> bool:
        return verdict.value in self.fail_on


def logged_in(kubeconfig: PathLike | None, context: str | None) -> Api:
    """Raises InputError for a wrong type, and ApiError."""
    if not isinstance(kubeconfig, str | os.PathLike | None) or not isinstance(context, str | None):
        raise InputError("kubeconfig", None, "takes a path, and a context's name as a string")
    return Api.from_kubeconfig(Path(kubeconfig) if kubeconfig else None, context)
