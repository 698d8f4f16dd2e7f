"""Finds the cards behind a label's value, and the values that stand for a card."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache

from deskfit.model.fields import Json
from deskfit.profiles.gpu.data import GFD, Card, Scheme, shipped
from deskfit.profiles.gpu.devices import Device
from deskfit.profiles.gpu.naming import DEFAULT_RESOURCE, REPLICATED, model_key, without_build
from deskfit.profiles.hardware import Hardware
from deskfit.profiles.values import LABEL_VALUE

_LABEL_VALUE = re.compile(LABEL_VALUE)


class Catalogue:
    def __init__(self, additions: Iterable[Json] = ()) -> None:
        """An addition with a known name changes the fields that it gives, and adds its spellings."""
        cards = {model_key(entry["name"]): Card(**entry) for entry in shipped("cards")}
        self._unspelt = set()
        for entry in additions:
            key = model_key(entry["name"])
            if known := cards.get(key):
                spellings = dict(known.spellings)
                for scheme, values in entry.get("spellings", {}).items():
                    spellings[scheme] = [*spellings.get(scheme, ()), *values]
                cards[key] = replace(known, **{**entry, "name": known.name, "spellings": spellings})
            else:
                cards[key] = Card(**entry)
                if not entry.get("spellings"):
                    self._unspelt.add(cards[key])
        self.cards = list(cards.values())
        self._shipped_schemes = {entry["name"] for entry in shipped("schemes")}
        self._spelt: dict[tuple[str, str], list[Card]] = {}
        self._named: dict[str, list[Card]] = {}
        self._boards = {model_key(board): card for card in self.cards for board in card.vgpu}
        for card in self.cards:
            for key in card.keys:
                self._named.setdefault(key, []).append(card)
        names = set(self._named)
        for card in self.cards:
            for scheme, values in card.spellings.items():
                for value in values:
                    self._spelt.setdefault((scheme, value), []).append(card)
                    # A site's own value, such as "large", means nothing under another label.
                    if scheme in self._shipped_schemes and model_key(value) not in names:
                        self._named.setdefault(model_key(value), []).append(card)

    def find(self, scheme: Scheme, value: str) -> list[Card]:
        """Several, if the value does not tell the variants apart."""
        return (
            self._spelt.get((scheme.spelt_like or scheme.name, value))
            or self.named(value)
            or self.named(without_build(value))
        )

    def named(self, model: str) -> list[Card]:
        return self._named.get(model_key(model), [])

    def behind_vgpu(self, board: str) -> list[Card]:
        card = self._boards.get(model_key(board))
        return [card] if card else self.named(board.replace("GRID-RTX-", ""))

    def spellings(self, scheme: Scheme, card: Card) -> list[str]:
        """None where a platform does not offer the card."""
        name = scheme.spelt_like or scheme.name
        if name in card.spellings:
            return card.spellings[name]
        if name in self._shipped_schemes and card not in self._unspelt:
            return []
        return [value for model in (card.name, card.family) if model for value in scheme.guesses(model)]


def is_label_value(text: str) -> bool:
    """A longer product name is never published, and the API server refuses it in a rule."""
    return bool(text) and _LABEL_VALUE.fullmatch(text) is not None


def vgpu_sizes(card: Card) -> list[int]:
    """A card is split evenly, into 32 at most."""
    return sorted({size for parts in range(1, 33) if (size := int(card.memory // parts)) * parts == card.memory})


@lru_cache(maxsize=256)
def spellings(hardware: Hardware, scheme: Scheme, vendor: str, sharing: str) -> dict[str, list[Device]]:
    """Each value with what it can stand for. Only GPU Feature Discovery names more than the card."""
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
