"""What one unit of a GPU resource is on a node with given labels."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from deskfit.model.fields import Labels
from deskfit.model.selectors import parse_integer
from deskfit.profiles.gpu import naming
from deskfit.profiles.gpu.catalogue import Catalogue
from deskfit.profiles.gpu.data import GFD, Card, Marks, Scheme
from deskfit.profiles.gpu.naming import RENAMED, REPLICATED, SLICE_PREFIX, Product, VgpuType, model_key

PCI_CLASS = "nvidia.com/gpu.mode"
MIG_CAPABLE = "nvidia.com/mig.capable"
ENCODERS = "nvidia.com/gpu.engines.encoder"
SLICE_ATTRIBUTES = (".count", ".replicas", ".sharing-strategy", ".engines.encoder")
# What a card reports, as a share of its nominal size. Outside this range it is a variant that the catalogue lacks.
_PLAUSIBLE = (0.88, 1.08)


class Device(NamedTuple):
    model: str  # as labelled, without the suffixes of sharing; empty if no label tells
    resource: str
    # One of a profile's modes, or what none asks for: "shared mig", "shared vgpu", "partitioned", "oversubscribed".
    sharing: str
    size: float | None  # GiB of the card, the slice or the vGPU
    nominal: bool  # whether the size is the one on the box, and not a reported one
    replicas: int | None = 1  # desktops on each; None if it is shared and no label says how
    slice: str = ""
    names: frozenset[str] = frozenset()  # the model keys that it answers to
    graphics: bool | None = None  # None if no label tells the model
    encoder: bool | None = None
    driver: int | None = None
    count: int = 0  # type: ignore[assignment]  # units on the node; hides tuple.count

    @property
    def memory(self) -> float | None:
        """GiB that one desktop gets."""
        return self.size / self.replicas if self.size and self.replicas else None


class _Identity(NamedTuple):
    product: Product
    cards: Sequence[Card]
    vgpu: VgpuType | None = None


def marked(marks: Marks, labels: Labels) -> bool:
    return any(key in labels and (not values or labels[key] in values) for key, values in marks.items())


def number(labels: Labels, *keys: str) -> int | None:
    """The first of these labels that is a whole number."""
    return next((found for key in keys if (found := parse_integer(labels.get(key, ""))) is not None), None)


def values_of(scheme: Scheme, key: str, labels: Labels) -> list[str]:
    """Returns a label's values: several only where the value is part of the key, on a node with unlike cards."""
    if key and scheme.value_in_key:
        return sorted(name.removeprefix(f"{key}.") for name in labels if name.startswith(f"{key}."))
    return [labels[key]] if labels.get(key) else []


class Reader:
    def __init__(self, catalogue: Catalogue, schemes: Sequence[Scheme], marking: Sequence[Scheme]) -> None:
        """Reads models and sizes by `schemes`, and how a card is shared by `marking`."""
        self._catalogue = catalogue
        self._schemes = schemes
        self._marking = marking
        self._gfd = next(scheme for scheme in marking if scheme.name == GFD)

    def read(self, labels: Labels, resource: str) -> Device:
        if name := naming.vm_device(resource):
            # The name tells all. Such a node's labels, if it has any, are from before it was set up for VMs.
            labels = {self._gfd.model: name}
            product, cards, vgpu = self._identify_product(self._gfd, name)
            cards = cards or self._sharing_a_pci_name(name)
        else:
            labels = {key: value for key, value in labels.items() if not naming.is_invented(value)}
            product, cards, vgpu = self._identify(labels)
        reported = self._reported(labels) or naming.size_in_name(product.card)
        modes, replicas = self._sharing(labels, resource, product, vgpu)
        profile = naming.slice_of(resource) or product.slice or self._partition(labels)
        size: float | None
        if "mig" in modes or vgpu:
            size = vgpu.memory if vgpu else naming.size_in_name(profile)
        else:
            fitting = [card for card in cards if _plausible(reported or card.memory, card)]
            size = min((card.memory for card in fitting), default=None) if reported or "vgpu" not in modes else None
            cards = fitting or cards
        names = {model_key(product.card), model_key(naming.without_build(product.card))} - {""}
        # A PCI name stands for each of its cards, whereas a label that fits several tells only what they share.
        names |= (
            (frozenset.union if name else frozenset.intersection)(*(card.keys for card in cards)) if cards else set()
        )
        graphics, encoder = _abilities(product.card, cards, labels)
        if vgpu:
            names.add(model_key(vgpu.board))
            graphics = vgpu.series.startswith(("Q", "B", "A"))
        elif "mig" in modes:
            graphics = profile.endswith(".gfx")
            mixed = naming.slice_of(resource)
            engines = number(labels, f"{SLICE_PREFIX}{mixed}.engines.encoder" if mixed else ENCODERS)
            encoder = bool(encoder) and not profile.endswith("-me") if engines is None else engines > 0
        return Device(
            model=product.card,
            resource=resource,
            sharing=_mode(modes),
            size=size or reported,
            nominal=size is not None,
            replicas=replicas,
            slice=profile,
            names=frozenset(names),
            graphics=graphics,
            encoder=encoder,
            driver=number(labels, *(key for scheme in self._marking for key in scheme.driver)),
        )

    def _identify(self, labels: Labels) -> _Identity:
        for scheme in self._marking:
            for key in scheme.marks.get("vgpu", ()):
                if fraction := scheme.fractions.get(labels.get(key, "")):
                    model = fraction["model"]
                    return _Identity(
                        Product(model), self._catalogue.named(model), VgpuType(model, fraction["memory"], "Q")
                    )
        unknown = None
        for scheme in self._schemes:
            values = values_of(scheme, scheme.model, labels)
            # A value such as "nvidia" names the maker alone.
            if len(values) != 1 or not model_key(values[0]):
                continue
            if scheme.names_products:
                return self._identify_product(scheme, values[0])
            if cards := self._catalogue.find(scheme, values[0]):
                return _Identity(Product(values[0]), cards)
            unknown = unknown or _Identity(Product(values[0]), ())
        return unknown or _Identity(Product(""), ())

    def _identify_product(self, scheme: Scheme, value: str) -> _Identity:
        product = naming.parse_product(value)
        if cards := self._catalogue.find(scheme, product.card):
            return _Identity(product, cards)
        vgpu = naming.parse_vgpu(product.card)
        cards = self._catalogue.behind_vgpu(vgpu.board) if vgpu else []
        return _Identity(product, cards, vgpu if vgpu and (vgpu.series or cards) else None)

    def _sharing_a_pci_name(self, name: str) -> list[Card]:
        """Finds the cards behind a name such as A2-A16, which the PCI database writes as "A2 / A16"."""
        halves = [(name[: gap.start()], name[gap.end() :], gap[0]) for gap in re.finditer("-+", name)]
        for first, second, gap in halves:
            one, other = (self._catalogue.find(self._gfd, half) for half in (first, second))
            if (one and other) or gap == "---":
                return [*one, *other]
        return []

    def _reported(self, labels: Labels) -> float | None:
        for scheme in self._schemes:
            if sizes := [
                size for text in values_of(scheme, scheme.memory, labels) if (size := naming.parse_size(text))
            ]:
                return min(sizes)
        return None

    def _partition(self, labels: Labels) -> str:
        return naming.slice_name(next((labels[s.mig_profile] for s in self._marking if s.mig_profile in labels), ""))

    def _sharing(
        self, labels: Labels, resource: str, product: Product, vgpu: VgpuType | None
    ) -> tuple[set[str], int | None]:
        modes = {mode for scheme in self._marking for mode, marks in scheme.marks.items() if marked(marks, labels)}
        if mixed := naming.slice_of(resource):
            # The gpu.* labels of such a node are about its whole cards.
            modes = {"mig"} | (modes & {"vgpu"})
            modes |= {labels.get(f"{SLICE_PREFIX}{mixed}.sharing-strategy", "")} & set(REPLICATED)
            replicas = number(labels, f"{SLICE_PREFIX}{mixed}.replicas") or 1
        else:
            replicas = max(number(labels, scheme.replicas) or 1 for scheme in self._marking)
            if product.slice == "INVALID" or "_nps" in resource.replace("spx_nps", ""):
                return {"partitioned"}, 1
            if product.slice or self._partition(labels):
                modes.add("mig")
        if vgpu:
            modes = (modes - {"mig"}) | {"vgpu"}
        # Before sharing-strategy was labelled, time-slicing was the only way to share.
        if "mps" not in modes and (replicas > 1 or resource.endswith(RENAMED) or (product.shared and not mixed)):
            modes.add("time-slicing")
        return modes, None if replicas <= 1 and not modes.isdisjoint(REPLICATED) else max(replicas, 1)


def _plausible(reported: float, card: Card) -> bool:
    return _PLAUSIBLE[0] <= reported / card.memory <= _PLAUSIBLE[1]


def _abilities(model: str, cards: Sequence[Card], labels: Labels) -> tuple[bool | None, bool | None]:
    """Whether a whole card renders, and whether it encodes. An unknown model does both, unless a compute card."""
    if cards:
        return all(card.graphics for card in cards), all(card.encoder for card in cards)
    if not model:
        return None, None
    able = labels.get(PCI_CLASS) == "graphics" or not (labels.get(MIG_CAPABLE) == "true" or "instinct" in model.lower())
    return able, able


def _mode(modes: set[str]) -> str:
    for fraction in ("vgpu", "mig"):
        if fraction in modes:
            return fraction if modes.isdisjoint(REPLICATED) else f"shared {fraction}"
    return next((mode for mode in ("mps", "time-slicing", "partitioned") if mode in modes), "exclusive")
