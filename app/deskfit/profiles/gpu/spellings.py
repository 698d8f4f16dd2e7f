"""The values that a scheme's model label takes for the catalogue's cards, slices and vGPUs."""

import re
from collections.abc import Iterator
from functools import lru_cache

from deskfit.profiles.gpu.data import GFD, Card, Scheme
from deskfit.profiles.gpu.devices import Device
from deskfit.profiles.gpu.naming import DEFAULT_RESOURCE, REPLICATED
from deskfit.profiles.hardware import Hardware
from deskfit.profiles.values import LABEL_VALUE

_LABEL_VALUE = re.compile(LABEL_VALUE)


def is_label_value(text: str) -> bool:
    """Whether the text is a valid, non-empty label value. The API server refuses a longer product name in a rule."""
    return bool(text) and _LABEL_VALUE.fullmatch(text) is not None


def vgpu_sizes(card: Card) -> list[int]:
    """The vGPU sizes of a card, in GiB. A card is split evenly, into 32 at most."""
    return sorted({size for parts in range(1, 33) if (size := int(card.memory // parts)) * parts == card.memory})


@lru_cache(maxsize=256)
def spellings(hardware: Hardware, scheme: Scheme, vendor: str, sharing: str) -> dict[str, list[Device]]:
    """Maps each value of a model label to its devices. Only GPU Feature Discovery names more than the card."""
    found: dict[str, list[Device]] = {}
    for card in hardware.catalogue.cards:
        if card.vendor != vendor or not scheme.model:
            continue
        for value in filter(is_label_value, _values(hardware, scheme, card, sharing)):
            device = device_for(hardware, scheme, value, vendor)
            if device.sharing not in ("mig", "vgpu"):
                device = device._replace(size=card.memory, nominal=True, names=device.names | card.keys)
            found.setdefault(value, []).append(device)
    return found


def device_for(hardware: Hardware, scheme: Scheme, value: str, vendor: str) -> Device:
    labels = {f"{scheme.model}.{value}": "1"} if scheme.value_in_key else {scheme.model: value}
    return hardware.read(labels, DEFAULT_RESOURCE[vendor])


def with_suffixes(scheme: Scheme, names: list[str], sharing: str) -> list[str]:
    shared = scheme.name == GFD and sharing in REPLICATED
    return [name + suffix for name in names for suffix in (("", "-SHARED") if shared else ("",))]


def _values(hardware: Hardware, scheme: Scheme, card: Card, sharing: str) -> Iterator[str]:
    names = hardware.catalogue.spellings(scheme, card)
    if scheme.name == GFD and sharing == "vgpu":
        for size in vgpu_sizes(card):
            series = ["Q", "A", *["B"] * (size <= 2)] if card.graphics else []
            yield from (f"{board}-{size}{letter}" for board in card.vgpu for letter in series + ["C"] * (size >= 4))
    elif scheme.name == GFD and sharing == "mig":
        yield from (f"{name}-MIG-{profile}" for name in names for profile in card.mig)
    elif sharing != "mig" or card.mig:
        yield from with_suffixes(scheme, names, sharing)
