"""What drivers publish: devices in ResourceSlices, and the DeviceClasses that name sets of them."""

import sys
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

from deskfit.model.fields import InvalidObject, Json, Path, descend, each_map, get_bool, get_map, get_str, wrong_type
from deskfit.model.resources import get_quantities

# Fields that change what a device can serve, in ways that deskfit does not model.
_UNMODELLED_FIELDS = {
    "allowMultipleAllocations": "can be shared between claims",
    "bindingConditions": "has binding conditions",
}
_ATTRIBUTE_TYPES = {"string": (str, "a string"), "version": (str, "a string"), "int": (int, "a whole number"),
                    "bool": (bool, "true or false")}  # fmt: skip


class Version(NamedTuple):
    """An attribute's value that is a semantic version, and so equals no string."""

    text: str


Attribute = str | int | bool | Version
Counters = tuple[tuple[str, str, int], ...]  # each with its set, its name and an amount


class PublishedDevice(NamedTuple):
    """A device in a ResourceSlice. Attributes and capacities are keyed by full name: gpu.nvidia.com/productName."""

    id: str  # driver/pool/name
    driver: str
    node: str  # empty if several nodes can reach it
    attributes: dict[str, Attribute]
    capacity: dict[str, int]  # in thousandths
    unmodelled: str = ""  # a phrase that follows "the device"
    tainted: bool = False
    shareable: bool = False
    draws: Counters = ()  # of one counter set


@dataclass(frozen=True, slots=True, eq=False)
class ResourceSlice:
    """A parsed ResourceSlice. Compared by identity, so that a tuple of all slices is a cheap cache key."""

    driver: str
    node: str
    pool: str
    generation: int
    slices_in_pool: int
    devices: tuple[PublishedDevice, ...]
    counters: Counters = ()  # that the pool's devices share

    def on_node(self, node: str) -> "ResourceSlice":
        """The slice as a copy of its node, with the given name, would publish it."""
        pool = f"{self.pool} on {node}"
        devices = (
            device._replace(id=device_id(self.driver, pool, device.id.rpartition("/")[2]), node=node)
            for device in self.devices
        )
        return replace(self, node=node, pool=pool, devices=tuple(devices))


class DeviceClass(NamedTuple):
    selectors: tuple[str, ...]  # CEL expressions
    extended_resource: str  # the resource name that the class also serves, if any


class TaintRule(NamedTuple):
    """A DeviceTaintRule. An empty part stands for any."""

    driver: str
    pool: str
    device: str
    bars: bool  # it selects devices, and its effect keeps claims off them


def current(slices: Collection[ResourceSlice]) -> list[ResourceSlice]:
    """The slices of each pool's highest generation. Older ones do not count."""
    newest: dict[tuple[str, str], int] = {}
    for one in slices:
        newest[one.driver, one.pool] = max(one.generation, newest.get((one.driver, one.pool), 0))
    return [one for one in slices if one.generation == newest[one.driver, one.pool]]


def device_id(driver: str, pool: str, name: str) -> str:
    return sys.intern(f"{driver}/{pool}/{name}")


def get_expressions(parent: Json, at: Path) -> tuple[str, ...]:
    """The CEL expressions in a list of device selectors."""
    return tuple(
        sys.intern(get_str(get_map(selector, "cel", where), "expression", (*where, "cel")))
        for selector, where in each_map(parent, "selectors", at)
    )


def get_long(parent: Json, key: str, at: Path, default: int) -> int:
    """Reads a non-negative int64."""
    value = parent.get(key)
    if value is None:
        return default
    if type(value) is not int:
        raise wrong_type((*at, key), "a whole number", value)
    if not 0 <= value < 2**63:
        raise InvalidObject((*at, key), f"must be between 0 and {2**63 - 1}")
    return value


def parse_device_class(obj: Json) -> DeviceClass:
    spec = get_map(obj, "spec", ())
    return DeviceClass(get_expressions(spec, ("spec",)), get_str(spec, "extendedResourceName", ("spec",)))


def parse_taint_rule(obj: Json) -> TaintRule:
    spec, selector = descend(obj, "spec"), descend(obj, "spec", "deviceSelector")
    driver, pool, device = (get_str(selector, key, ("spec", "deviceSelector")) for key in ("driver", "pool", "device"))
    return TaintRule(driver, pool, device, spec.get("deviceSelector") is not None and _bars(descend(spec, "taint")))


def _bars(taint: Json) -> bool:
    return taint.get("effect") in ("NoSchedule", "NoExecute")


def parse_slice(obj: Json) -> ResourceSlice:
    spec, at = get_map(obj, "spec", ()), ("spec",)
    pool, in_pool = descend(obj, "spec", "pool"), ("spec", "pool")
    driver, node = sys.intern(get_str(spec, "driver", at)), sys.intern(get_str(spec, "nodeName", at))
    if not driver:
        raise InvalidObject((*at, "driver"), "a ResourceSlice needs a driver")
    name = get_str(pool, "name", in_pool)
    return ResourceSlice(
        driver=driver,
        node=node,
        pool=name,
        generation=get_long(pool, "generation", in_pool, 0),
        slices_in_pool=get_long(pool, "resourceSliceCount", in_pool, 1),
        devices=tuple(_device(raw, where, driver, name, node) for raw, where in each_map(spec, "devices", at)),
        counters=_counters(spec, "sharedCounters", "name", at),
    )


def _device(raw: Json, at: Path, driver: str, pool: str, node: str) -> PublishedDevice:
    name = get_str(raw, "name", at)
    if "basic" in raw:  # v1beta1 nests the fields
        raw, at = get_map(raw, "basic", at), (*at, "basic")

    unmodelled = next((phrase for field, phrase in _UNMODELLED_FIELDS.items() if raw.get(field)), "")
    attributes: dict[str, Attribute] = {}
    listed, where = get_map(raw, "attributes", at), (*at, "attributes")
    for key in listed:
        value = _attribute(get_map(listed, key, where), (*where, key))
        if value is None:
            unmodelled = unmodelled or "has an attribute of a newer type"
        else:
            attributes[_full_name(key, driver)] = value
    capacity = {_full_name(key, driver): amount for key, amount in _values(raw, "capacity", at).items()}
    node = node or sys.intern(get_str(raw, "nodeName", at))
    draws = _counters(raw, "consumesCounters", "counterSet", at)
    if len({counter_set for counter_set, _, _ in draws}) > 1:
        unmodelled = "draws on several sets of counters"
    tainted = any(_bars(taint) for taint, _ in each_map(raw, "taints", at))
    shareable = get_bool(raw, "allowMultipleAllocations", at)
    return PublishedDevice(
        device_id(driver, pool, name), driver, node, attributes, capacity, unmodelled, tainted, shareable, draws
    )


def _counters(parent: Json, key: str, set_field: str, at: Path) -> Counters:
    return tuple(
        (sys.intern(get_str(raw, set_field, where)), sys.intern(name), amount)
        for raw, where in each_map(parent, key, at)
        for name, amount in _values(raw, "counters", where).items()
    )


def _values(parent: Json, key: str, at: Path) -> dict[str, int]:
    """Reads a mapping whose entries each hold a quantity as their `value`."""
    listed = get_map(parent, key, at)
    return get_quantities({key: {name: get_map(listed, name, (*at, key)).get("value") for name in listed}}, key, at)


def _full_name(name: str, driver: str) -> str:
    return sys.intern(name if "/" in name else f"{driver}/{name}")


def _attribute(raw: Json, at: Path) -> Attribute | None:
    for field, (expected, described) in _ATTRIBUTE_TYPES.items():
        value: str | int | None = raw.get(field)
        if value is None:
            continue
        if type(value) is not expected:
            raise wrong_type((*at, field), described, value)
        if isinstance(value, str):
            return Version(sys.intern(value)) if field == "version" else sys.intern(value)
        if not -(2**63) <= value < 2**63:
            raise InvalidObject((*at, field), "does not fit in 64 bits")
        return value
    return None
