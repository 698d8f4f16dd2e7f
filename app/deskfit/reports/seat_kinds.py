"""The kinds of seat in a fleet: devices that are alike in model, size and sharing."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from deskfit.context import Context
from deskfit.fleet.fleet import Fleet
from deskfit.model import kinds
from deskfit.model.device_slices import PublishedDevice
from deskfit.model.names import ZONE
from deskfit.model.nodes import Node
from deskfit.profiles.claims import DRIVERS
from deskfit.profiles.gpu import naming
from deskfit.profiles.gpu.devices import Device
from deskfit.profiles.gpu.naming import format_size
from deskfit.profiles.gpu.node_groups import NodeGroups
from deskfit.profiles.gpu.spec import OFFERS
from deskfit.profiles.hardware import Hardware
from deskfit.scheduler.devices.table import device_table, holdings


class ZoneSeats(NamedTuple):
    name: str | None  # None for nodes without the label
    seats: int


@dataclass(frozen=True, kw_only=True)
class SeatKind:
    """Devices alike in model, size and sharing. A seat here is one whole card, or one share or slice of a card."""

    vendor: str
    model: str | None  # None if no label tells
    sharing: str
    mig_profile: str | None
    memory: float | None  # GiB that one seat gets
    allocation: str  # device-plugin or dra
    graphics: bool | None
    encoder: bool | None
    resources: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    seats: int = 0
    used: int = 0
    unavailable: int = 0  # seats on nodes that are cordoned or under a temporary taint
    zones: tuple[ZoneSeats, ...] = ()
    pools: tuple[str, ...] = ()  # that can add more

    @property
    def size(self) -> str | None:
        """The memory of one seat as a quantity, such as 24Gi."""
        return format_size(self.memory) if self.memory else None

    def __str__(self) -> str:
        each = f", {self.size} each" if self.size else ""
        return f"{OFFERS.get(self.sharing, self.sharing)} of {self.model or 'an unknown model'}{each}"


class _Offer(NamedTuple):
    node: Node
    device: Device
    used: int
    allocation: str = "device-plugin"


@dataclass
class _Tally:
    offers: list[_Offer] = field(default_factory=list)
    pools: set[str] = field(default_factory=set)
    resources: set[str] = field(default_factory=set)


def seat_kinds(context: Context) -> list[SeatKind]:
    """Lists the fleet's kinds of seat, sorted by vendor, model and sharing, and then the smallest first."""
    tallies: dict[SeatKind, _Tally] = {}

    def tally_of(device: Device, allocation: str) -> _Tally:
        tally = tallies.setdefault(_kind_of(context.hardware, device, allocation), _Tally())
        tally.resources.add(device.resource)
        return tally

    for offer in _offers(context):
        tally_of(offer.device, offer.allocation).offers.append(offer)
    for future in NodeGroups(context.hardware, context.fleet).future_nodes:
        for resource in filter(context.hardware.is_gpu_resource, future.resources):
            tally_of(context.hardware.device(future.signature, resource), "device-plugin").pools.add(future.pool.name)
    kinds = [_counted(kind, tally, context.settings.passing_taints) for kind, tally in tallies.items()]
    return sorted(kinds, key=lambda kind: (kind.vendor, kind.model or "~", kind.sharing, kind.memory or 0, kind.nodes))


def _offers(context: Context) -> Iterator[_Offer]:
    nodes, pods = context.fleet.nodes, context.fleet.pods
    published = set()
    for name, device, held in published_gpus(context.hardware, context.fleet):
        if node := nodes.get(name):
            published.add(name)
            yield _Offer(node, device._replace(count=1), int(held), "dra")
    for node in nodes.each(nodes.present):
        for device in context.hardware.describe(node):
            # A node that a DRA driver serves may have a GPU's labels, but it awaits no device plugin.
            if device.count or node.name not in published:
                yield _Offer(node, device, int(pods.used(device.resource)[nodes.slot_of[node.name]]))


def _kind_of(hardware: Hardware, device: Device, allocation: str) -> SeatKind:
    return SeatKind(
        vendor=naming.vendor_of(device.resource) or "nvidia",
        model=_model_name(hardware, device),
        sharing=device.sharing,
        mig_profile=device.slice or None,
        memory=device.memory,
        allocation=allocation,
        graphics=device.graphics,
        encoder=device.encoder,
    )


def _model_name(hardware: Hardware, device: Device) -> str | None:
    """Names a device's model as the catalogue does, which is the same on every platform, or else as its label does."""
    known = [card for card in hardware.catalogue.cards if naming.model_key(card.name) in device.names]
    if known:
        return max(known, key=lambda card: len(card.name)).name
    families = {card.family for card in hardware.catalogue.cards if naming.model_key(card.family) in device.names}
    return max(families, key=len, default=None) or naming.without_maker(device.model) or None


def _is_closed(node: Node, passing_taints: tuple[str, ...]) -> bool:
    return node.cordoned or any(one.blocks and (one.passing or one.key in passing_taints) for one in node.taints)


def _counted(kind: SeatKind, tally: _Tally, passing_taints: tuple[str, ...]) -> SeatKind:
    zones: Counter[str | None] = Counter()
    for offer in tally.offers:
        zones[offer.node.labels.get(ZONE)] += offer.device.count
    return replace(
        kind,
        resources=tuple(sorted(tally.resources)) if kind.allocation != "dra" else (),
        nodes=tuple(sorted({offer.node.name for offer in tally.offers})),
        seats=zones.total(),
        used=sum(offer.used for offer in tally.offers),
        unavailable=sum(offer.device.count for offer in tally.offers if _is_closed(offer.node, passing_taints)),
        zones=tuple(ZoneSeats(name, zones[name]) for name in sorted(zones, key=lambda name: (name is None, name))),
        pools=tuple(sorted(tally.pools)),
    )


class PublishedGpu(NamedTuple):
    node: str
    device: Device  # its resource is the vendor's plain one, or a MIG slice's; no node offers that
    held: bool


def published_gpus(hardware: Hardware, fleet: Fleet) -> Iterator[PublishedGpu]:
    """Yields the whole cards and MIG slices that ResourceSlices publish for the present nodes."""
    table = device_table(tuple(fleet.store(kinds.RESOURCE_SLICE).values()))
    claims = (claim for store in fleet.by_namespace(kinds.RESOURCE_CLAIM).values() for claim in store.values())
    held = holdings(table, tuple(claims)).held
    for device, is_taken in zip(table.devices, (held | table.counters.starved(held)).tolist(), strict=True):
        if fleet.nodes.named(device.node) & fleet.nodes.present and (described := _described(hardware, device)):
            yield PublishedGpu(device.node, described, is_taken)


def _described(hardware: Hardware, device: PublishedDevice) -> Device | None:
    """Describes a DRA device by the labels that a node with just this card would have."""
    kind, product, profile = (
        str(device.attributes.get(f"{device.driver}/{name}", "")) for name in ("type", "productName", "profile")
    )
    mebibytes = device.capacity.get(f"{device.driver}/memory", 0) // 1000 >> 20
    if (device.driver, kind) == (DRIVERS["amd"], "amdgpu"):
        labels = {"amd.com/gpu.product-name": product.replace(" ", "_"), "amd.com/gpu.vram": f"{mebibytes >> 10}G"}
        resource = naming.DEFAULT_RESOURCE["amd"]
    elif device.driver == DRIVERS["nvidia"] and kind in ("gpu", "mig"):
        labels = {hardware.gfd.model: product.replace(" ", "-")}
        if kind == "gpu":
            labels[hardware.gfd.memory], resource = str(mebibytes), naming.DEFAULT_RESOURCE["nvidia"]
        else:
            resource = naming.SLICE_PREFIX + naming.slice_name(profile)
    else:
        return None
    return hardware.device(tuple(sorted(labels.items())), resource)
