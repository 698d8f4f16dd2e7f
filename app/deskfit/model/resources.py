"""Quantities as the API server reads them, and what a pod takes from its node: its requests and host ports."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from deskfit.model.fields import (
    InvalidObject,
    Json,
    Path,
    descend,
    each_map,
    get_bool,
    get_int,
    get_map,
    get_str,
    wrong_type,
)

_FORM = re.compile(r"([+-]?)([0-9]*)(?:\.([0-9]*))?(?:([KMGTPE]i)|[eE]([+-]?[0-9]+)|([numkMGTPE]))?")
_BINARY = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
_DECIMAL = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_MAX_LENGTH = 100
_LARGEST = (2**63 - 1) * 1000
ANY_ADDRESS = "0.0.0.0"
Amounts = dict[str, int]  # by resource, in thousandths


@lru_cache(maxsize=8192)
def parse_milli(text: str) -> int:
    """Parses a quantity into thousandths of a unit, rounded up. Raises ValueError."""
    stripped = text.strip()
    match = _FORM.fullmatch(stripped) if stripped and len(text) <= _MAX_LENGTH else None
    if match is None:
        raise ValueError(f"{text[:40]!r} is not a quantity such as 500m, 2 or 8Gi")
    sign, whole, fraction, binary, exponent, decimal = match.groups("")
    digits = int(whole + fraction or "0") << _BINARY.get(binary, 0)
    if sign == "-" and digits:
        raise ValueError(f"{text[:40]!r} is negative")
    power = (int(exponent) if exponent else _DECIMAL.get(decimal, 0)) + 3 - len(fraction)
    scale: int = 10 ** min(abs(power), 2 * _MAX_LENGTH)
    return min(digits * scale if power >= 0 else -(-digits // scale), _LARGEST)


def get_quantities(parent: Json, key: str, at: Path) -> dict[str, int]:
    """Reads a resource list, in thousandths."""
    amounts: dict[str, int] = {}
    if key not in parent:
        return amounts
    for name, value in get_map(parent, key, at).items():
        if not isinstance(value, str):
            if value is not None and type(value) not in (int, float):
                raise wrong_type((*at, key, name), "a quantity", value)
            value = str(value or 0)
        try:
            amounts[name] = parse_milli(value)
        except ValueError as error:
            raise InvalidObject((*at, key, name), str(error)) from None
    return amounts


def to_units(resource: str, milli: int) -> int:
    """Converts thousandths to the scheduler's units: millicores of cpu, and whole units of anything else."""
    return milli if resource == "cpu" else -(-milli // 1000)


def format_units(resource: str, units: int) -> str:
    """Formats an amount in the scheduler's units as a quantity that parses back to the same amount."""
    if resource == "cpu":
        return f"{units}m" if units % 1000 else str(units // 1000)
    if units and ("memory" in resource or "storage" in resource or "hugepages-" in resource):
        for suffix, shift in reversed(_BINARY.items()):
            if units % (1 << shift) == 0:
                return f"{units >> shift}{suffix}"
    return str(units)


class Port(NamedTuple):
    number: int
    protocol: str
    address: str

    def clashes(self, other: "Port") -> bool:
        return self[:2] == other[:2] and (self.address == other.address or ANY_ADDRESS in (self.address, other.address))


class Usage(NamedTuple):
    """What a pod takes from its node. Amounts are in the scheduler's units, and zero requests are left out."""

    requests: dict[str, int]
    limits: dict[str, int]
    ports: tuple[Port, ...]


def is_extended(resource: str) -> bool:
    """Whether it is an extended resource: a device, or anything else that a node counts in whole units."""
    return "/" in resource and "kubernetes.io/" not in resource


def is_pod_level(resource: str) -> bool:
    """Whether `spec.resources` may name it."""
    return resource in ("cpu", "memory") or resource.startswith("hugepages-")


def all_containers(spec: Json, at: Path) -> Iterable[tuple[Json, Path]]:
    """The init containers and then the containers, in their starting order, each with its path."""
    containers = each_map(spec, "containers", at)
    return [*each_map(spec, "initContainers", at), *containers] if "initContainers" in spec else containers


def container_amounts(container: Json, at: Path) -> tuple[Amounts, Amounts]:
    """A container's requests and limits, in thousandths. A missing request defaults to the limit."""
    resources, at = get_map(container, "resources", at), (*at, "resources")
    if not resources:
        return {}, {}
    limits = get_quantities(resources, "limits", at)
    return limits | get_quantities(resources, "requests", at), limits


class _Total:
    """Adds containers in their starting order: plain init containers run one by one, beside the earlier sidecars."""

    __slots__ = ("peak", "running")

    def __init__(self) -> None:
        self.running: dict[str, int] = {}
        self.peak: dict[str, int] = {}

    def add(self, amounts: dict[str, int], stays: bool) -> None:
        if stays and not self.peak:  # most pods have one container
            self.running, self.peak = dict(amounts), dict(amounts)
            return
        for name, amount in amounts.items():
            total = self.running.get(name, 0) + amount
            if stays:
                self.running[name] = total
            self.peak[name] = max(self.peak.get(name, 0), total)


def _stays(container: Json, at: Path) -> bool:
    """Whether a container keeps running. False for an init container that ends before the others start."""
    return at[-2] == "containers" or container.get("restartPolicy") == "Always"


def container_totals(spec: Json, at: Path) -> tuple[Amounts, Amounts]:
    """The requests and limits of all containers together."""
    requests, limits = _Total(), _Total()
    for container, where in all_containers(spec, at):
        wanted, ceiling = container_amounts(container, where)
        requests.add(wanted, _stays(container, where))
        limits.add(ceiling, _stays(container, where))
    return requests.peak, limits.peak


def pod_amounts(spec: Json, at: Path) -> tuple[Amounts, Amounts]:
    """The pod's requests and limits as a LimitRange sees them: with no overhead."""
    requests, limits = container_totals(spec, at)
    _apply_pod_level(get_map(spec, "resources", at), (*at, "resources"), requests, limits)
    return requests, limits


def usage(spec: Json, at: Path, status: Json | None = None) -> Usage:
    """Sums a pod's requests, limits and host ports. With a status, what is being resized counts its larger request."""
    requests, limits = _Total(), _Total()
    ports: list[Port] = []
    granted = _granted(status) if status else {}
    for container, where in all_containers(spec, at):
        stays = _stays(container, where)
        wanted, ceiling = container_amounts(container, where)
        if granted and stays and (held := granted.get(get_str(container, "name", where))):
            asked = {} if _resize_refused(status or {}) else wanted
            wanted = asked | {name: max(amount, asked.get(name, 0)) for name, amount in held.items()}
        requests.add(wanted, stays)
        limits.add(ceiling, stays)
        if stays and "ports" in container:
            ports += _host_ports(container, where, host_network=get_bool(spec, "hostNetwork", at))
    if "resources" in spec:
        _apply_pod_level(get_map(spec, "resources", at), (*at, "resources"), requests.peak, limits.peak)
        if status and spec["resources"] and status.get("resources") is not None:
            for name, amount in _held(status, ("status",)).items():
                if is_pod_level(name):
                    requests.peak[name] = max(amount, 0 if _resize_refused(status) else requests.peak.get(name, 0))
    for name, amount in get_quantities(spec, "overhead", at).items() if "overhead" in spec else ():
        requests.peak[name] = requests.peak.get(name, 0) + amount
        if name in limits.peak:
            limits.peak[name] += amount
    return Usage(_in_units(requests.peak), _in_units(limits.peak), tuple(ports))


def _host_ports(container: Json, at: Path, *, host_network: bool) -> Iterator[Port]:
    for port, here in each_map(container, "ports", at):
        number = get_int(port, "hostPort", here, 0) or (host_network and get_int(port, "containerPort", here, 0))
        if number:
            yield Port(number, get_str(port, "protocol", here, "TCP"), get_str(port, "hostIP", here, ANY_ADDRESS))


def _apply_pod_level(resources: Json, at: Path, requests: dict[str, int], limits: dict[str, int]) -> None:
    for name, amount in get_quantities(resources, "limits", at).items():
        limits[name] = amount
        if name not in requests or name.startswith("hugepages-"):
            requests[name] = amount
    requests.update(get_quantities(resources, "requests", at))


def _granted(status: Json) -> dict[str, dict[str, int]]:
    granted = {}
    for key in ("initContainerStatuses", "containerStatuses"):
        for entry, at in each_map(status, key, ("status",)):
            if entry.get("resources") is not None:
                granted[get_str(entry, "name", at)] = _held(entry, at)
    return granted


def _held(status: Json, at: Path) -> dict[str, int]:
    """What a pod or a container has by its status: the larger of what is allocated and what is in force."""
    held = get_quantities(descend(status, "resources", at=at), "requests", (*at, "resources"))
    for name, amount in get_quantities(status, "allocatedResources", at).items():
        held[name] = max(amount, held.get(name, 0))
    return held


def _resize_refused(status: Json) -> bool:
    return any(
        condition.get("type") == "PodResizePending" and condition.get("reason") == "Infeasible"
        for condition, _ in each_map(status, "conditions", ("status",))
    )


def _in_units(amounts: dict[str, int]) -> dict[str, int]:
    return {name: to_units(name, amount) for name, amount in amounts.items() if amount}
