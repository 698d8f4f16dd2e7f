"""Everything that deskfit knows about GPUs: the catalogue, the label schemes and the settings' additions."""

from functools import cached_property, lru_cache

from deskfit.model.fields import Json, Labels
from deskfit.model.instance_types import INSTANCE_TYPE
from deskfit.model.names import MIG_CHANGING, MIG_STATE
from deskfit.model.nodes import Node, PendingCapacity
from deskfit.model.wording import counted
from deskfit.profiles.gpu import naming
from deskfit.profiles.gpu.catalogue import Catalogue
from deskfit.profiles.gpu.data import GFD, Scheme, parse_gpu_settings, shipped, snake_keys
from deskfit.profiles.gpu.devices import (
    ENCODERS,
    MIG_CAPABLE,
    PCI_CLASS,
    SLICE_ATTRIBUTES,
    Device,
    Reader,
    marked,
    number,
    values_of,
)
from deskfit.profiles.gpu.naming import DEFAULT_RESOURCE, RENAMED, REPLICATED, SLICE_PREFIX
from deskfit.profiles.gpu.spec import OFFERS, Gpu

Signature = tuple[tuple[str, str], ...]  # those of a node's labels that Hardware reads, sorted

_HAMI = "HAMi's scheduler shares it out, and nodes do not list it"
_UNMODELLED = {
    "nvidia.com/gpumem": _HAMI,
    "nvidia.com/gpumem-percentage": _HAMI,
    "nvidia.com/gpucores": _HAMI,
    "nvidia.com/priority": _HAMI,
    "aliyun.com/gpu-mem": "a scheduler extension shares it out card by card",
    "aliyun.com/gpu-core.percentage": "a scheduler extension shares it out card by card",
}
# For a starting node whose labels give no number. Too few would make "impossible" of what only waits.
_MOST_CARDS = 16
_MOST_SLICES = 7
_MOST_REPLICAS = 48
# The GPU Operator's labels, which say what it runs on a node.
_WORKLOAD = "nvidia.com/gpu.workload.config"
_DEPLOY = "nvidia.com/gpu.deploy."
_PCI_DEVICES = tuple(f"feature.node.kubernetes.io/pci-{kind}10de.present" for kind in ("", "0300_", "0302_"))
_DISCOVERED = ("nvidia.com/gpu.", "nvidia.com/cuda.", "nvidia.com/mig.", "nvidia.com/vgpu.")
# Drivers report less than the nominal size: down to 0.92 of it among known cards. One size down is at most 0.85.
TOLERANCE = 0.90


class Hardware:
    def __init__(self, settings: Json | None = None) -> None:
        """Takes the `gpu` section of the settings. Raises InvalidObject."""
        self._settings: Json = parse_gpu_settings(settings) if settings else {}
        self.device = lru_cache(maxsize=4096)(self._device)

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue(self._settings.get("cards", ()))

    @cached_property
    def _all_schemes(self) -> list[Scheme]:
        entries = [*shipped("schemes"), *self._settings.get("customSchemes", ())]
        return [Scheme(**snake_keys(entry)) for entry in entries]

    @cached_property
    def schemes(self) -> list[Scheme]:
        """The label schemes by which nodes are read."""
        return [scheme for scheme in self._all_schemes if not self.named_schemes or scheme.name in self.named_schemes]

    @cached_property
    def named_schemes(self) -> list[str]:
        """The names of the schemes that the settings list. With none, the fleet shows which are in use."""
        return list(self._settings.get("schemes", ()))

    @cached_property
    def custom_schemes(self) -> list[Scheme]:
        return self._all_schemes[len(shipped("schemes")) :]

    @cached_property
    def marking(self) -> list[Scheme]:
        """The schemes whose marks of sharing count. GPU Feature Discovery can run anywhere, so its marks always do."""
        return [scheme for scheme in self._all_schemes if scheme.name == GFD or scheme in self.schemes]

    @cached_property
    def gfd(self) -> Scheme:
        return next(scheme for scheme in self._all_schemes if scheme.name == GFD)

    @cached_property
    def _reader(self) -> Reader:
        return Reader(self.catalogue, self.schemes, self.marking)

    @cached_property
    def _read_keys(self) -> frozenset[str]:
        keys = {PCI_CLASS, MIG_CAPABLE, ENCODERS, _WORKLOAD}
        for scheme in self.marking:
            keys.update((scheme.model, scheme.memory, scheme.replicas, scheme.mig_profile), scheme.driver)
            keys.update((scheme.count,), scheme.present, *scheme.marks.values())
        return frozenset(keys - {""})

    @cached_property
    def _key_prefixes(self) -> tuple[str, ...]:
        return tuple(f"{key}." for s in self.schemes if s.value_in_key for key in (s.model, s.memory) if key)

    def read(self, labels: Labels, resource: str) -> Device:
        """What one unit of a resource is on a node with these labels."""
        return self._reader.read(labels, resource)

    def _device(self, signature: Signature, resource: str) -> Device:
        return self.read(dict(signature), resource)

    def reads(self, key: str) -> bool:
        """Whether a label can change what `read` answers."""
        is_slice_label = key.startswith(SLICE_PREFIX) and key.endswith(SLICE_ATTRIBUTES)
        return is_slice_label or key in self._read_keys or key.startswith(self._key_prefixes)

    def significant(self, key: str, value: str) -> str | None:
        """Returns a label's value as it stands in a signature; None if it says nothing about the GPU."""
        if key == INSTANCE_TYPE and not any(value in scheme.fractions for scheme in self.marking):
            return None
        return naming.INVENTED if naming.is_invented(value) else value

    def cards(self, labels: Labels) -> int | None:
        """The number of cards, or of slices under MIG's single strategy."""
        keys = (scheme.count for scheme in self.marking)
        return number(labels, *(key for key in keys if not naming.is_invented(labels.get(key, ""))))

    def whole_cards(self, labels: Labels, device: Device) -> int | None:
        """The number of cards on a node, if the device is a whole card under the vendor's usual resource name."""
        is_plain = device.sharing == "exclusive" and device.resource in DEFAULT_RESOURCE.values()
        return self.cards(labels) if is_plain else None

    def inconsistency(self, node: Node) -> str | None:
        """How a node's labels contradict what it offers, as a phrase that follows its name."""
        if naming.parse_product(node.labels.get(self.gfd.model, "")).slice == "INVALID":
            return "is labelled MIG-INVALID: MIG's single strategy needs all its cards split, and alike"
        for device in self.describe(node):
            if device.sharing == "oversubscribed":
                cards = counted(self.cards(node.labels) or 0, "unshared card")
                return f"offers {device.count} {device.resource}, but its labels say {cards}"
        return None

    def is_gpu_resource(self, name: str) -> bool:
        return naming.vendor_of(name) is not None

    def is_gpu_label(self, key: str) -> bool:
        """Whether a label tells a GPU's model, memory or vendor."""
        if key.startswith(self._key_prefixes) or (
            key.startswith(SLICE_PREFIX) and key.endswith((".product", ".memory"))
        ):
            return True
        return any(key in (s.model, s.memory, s.vendor, *s.present) for s in self._all_schemes) and bool(key)

    def unmodelled(self, resource: str) -> str | None:
        """Why nothing can be said about a pod that asks for this resource."""
        return _UNMODELLED.get(resource)

    def describe(self, node: Node) -> list[Device]:
        """A device for each GPU resource that the node offers. While its driver starts they have a count of 0."""
        amounts = self._offered(node) or dict.fromkeys(self.expected(node.labels), 0)
        devices = [self.read(node.labels, name)._replace(count=count) for name, count in sorted(amounts.items())]
        for index, device in enumerate(devices):
            cards = self.whole_cards(node.labels, device)
            if cards is not None and device.count > cards:
                devices[index] = device._replace(sharing="oversubscribed", replicas=None)
        return devices

    def pending_capacity(self, node: Node) -> PendingCapacity | None:
        """What a GPU node may offer once its driver has started, or its cards are partitioned anew."""
        labels = node.labels
        if not _runs_device_plugin(labels):
            return None
        repartitioning = labels.get(MIG_STATE) in MIG_CHANGING
        if self._offered(node) and not repartitioning:
            return PendingCapacity({}, _DISCOVERED) if self._awaits_labels(labels) else None
        if not (vendor := self._vendor(labels)):
            return None
        expected = self.expected(labels)
        if repartitioning or not self._is_named(labels):
            coming = _coming_slices(labels) if repartitioning else []
            most = dict.fromkeys([DEFAULT_RESOURCE[vendor], *coming], _MOST_CARDS * _MOST_SLICES)
            return PendingCapacity(expected | most, (DEFAULT_RESOURCE[vendor].removesuffix("gpu"),))
        # Capacity outlasts a restart of the device plugin, and is exact.
        amounts = {name: node.capacity.get(name) or count for name, count in expected.items()}
        return PendingCapacity(amounts) if amounts else None

    def expected(self, labels: Labels) -> dict[str, int]:
        """The GPU resources that these labels promise, at most."""
        vendor = self._vendor(labels)
        if vendor is None:
            return {}
        expected = dict(self._expected_slices(labels))
        resource = DEFAULT_RESOURCE[vendor]
        device = self.read(labels, resource)
        count = self.cards(labels)
        if count is None:
            count = _MOST_CARDS * (_MOST_SLICES if device.slice else 1)
        if device.sharing != "partitioned" and count > 0:
            product = labels.get(self.gfd.model)
            if product and (number(labels, self.gfd.replicas) or 1) > 1 and not naming.parse_product(product).shared:
                resource += RENAMED
            expected[resource] = count * (device.replicas or _MOST_REPLICAS)
        return expected

    def _offered(self, node: Node) -> dict[str, int]:
        return {name: count for name, count in node.allocatable.items() if count and self.is_gpu_resource(name)}

    def _awaits_labels(self, labels: Labels) -> bool:
        """Whether GPU Feature Discovery has yet to label this node. The device plugin is often up before it."""
        marks = self.gfd.present | {key: ["true"] for key in _PCI_DEVICES}
        wanted = labels.get(f"{_DEPLOY}gpu-feature-discovery") != "false"
        return marked(marks, labels) and wanted and not self._is_named(labels)

    def _is_named(self, labels: Labels) -> bool:
        return any(self._names_a_card(scheme, labels) for scheme in self.schemes)

    def _names_a_card(self, scheme: Scheme, labels: Labels) -> bool:
        return bool(values_of(scheme, scheme.model, labels) or values_of(scheme, scheme.memory, labels))

    def _vendor(self, labels: Labels) -> str | None:
        for scheme in self.schemes:
            if self._names_a_card(scheme, labels) or marked(scheme.present, labels):
                vendor = labels.get(scheme.vendor, scheme.vendors[0])
                return vendor if vendor in DEFAULT_RESOURCE else None
        return None

    def _expected_slices(self, labels: Labels) -> list[tuple[str, int]]:
        slices = []
        for key in labels:
            if key.startswith(SLICE_PREFIX) and key.endswith(".count") and (count := number(labels, key)):
                name = key.removesuffix(".count")
                replicas = number(labels, f"{name}.replicas") or 1
                shared = replicas > 1 or labels.get(f"{name}.sharing-strategy") in REPLICATED
                renamed = shared and not labels.get(f"{name}.product", "").endswith("-SHARED")
                slices.append((name + RENAMED * renamed, count * replicas))
        return slices


def _runs_device_plugin(labels: Labels) -> bool:
    """Whether a node may run the device plugin. One set up for VMs or DRA never gets its resources, or GPU labels."""
    if labels.get(f"{_DEPLOY}device-plugin") == "true":
        return True
    for_others = labels.get(_WORKLOAD, "").startswith("vm-") or labels.get(f"{_DEPLOY}dra-driver") == "true"
    return not for_others


def _coming_slices(labels: Labels) -> list[str]:
    """Names the resource that a MIG change will bring, if the GPU Operator's configuration is named for its slice."""
    size = labels.get("nvidia.com/mig.config", "").removeprefix("all-")
    is_mixed = labels.get("nvidia.com/mig.strategy") == "mixed"
    return [SLICE_PREFIX + size] if is_mixed and naming.slice_of(SLICE_PREFIX + size) else []


def objection(gpu: Gpu, device: Device) -> str | None:
    """Says why a device does not meet a GPU section, as a phrase that follows a count of nodes; else None."""
    if device.sharing != gpu.sharing:
        return f"offer {OFFERS[device.sharing]}, not {OFFERS[gpu.sharing]}"
    name = device.model or "GPU"
    if not device.model and (gpu.models or (gpu.graphics and device.graphics is None)):
        return "have no label that tells the GPU model"
    if gpu.models and gpu.model_keys.isdisjoint(device.names):
        return f"have another model ({name})"
    if gpu.slice and device.slice != gpu.slice:
        return f"have no {gpu.slice} slices"
    name = f"{name} {device.slice}".strip()
    if gpu.floor:
        if device.memory is None:
            return "have no label that tells the GPU memory" + (f" ({name})" if device.model else "")
        if device.memory < gpu.floor * (1 if device.nominal else TOLERANCE):
            shares = f" / {device.replicas}" if device.replicas != 1 else ""
            return f"have less than {gpu.min_memory} ({name}, {naming.format_size(device.size or 0)}{shares})"
    if gpu.graphics and not device.graphics:
        return f"cannot render ({name})"
    if gpu.encoder and not device.encoder:
        return f"have no video encoder ({name})" if device.model else "have no label that tells the GPU model"
    if gpu.min_driver and device.driver is not None and device.driver < gpu.min_driver:
        return f"have a driver older than {gpu.min_driver} ({device.driver})"
    return None


def vm_objection(hardware: Hardware, gpu: Gpu, resource: str) -> str | None:
    """Like `objection`, for a VM's resource. Its name tells the device, whatever a node's labels say."""
    return objection(gpu, hardware.device((), resource)) if naming.vm_device(resource) else None
