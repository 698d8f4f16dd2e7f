"""A profile's `gpu` section as CEL selectors over what NVIDIA's and AMD's DRA drivers publish.

Every read is guarded: one device that lacks an attribute would otherwise stop the Pod on every node.
"""

import re
from collections.abc import Iterable, Iterator

from deskfit.profiles.gpu import naming
from deskfit.profiles.gpu.catalogue import Catalogue
from deskfit.profiles.gpu.data import GFD, Card
from deskfit.profiles.gpu.devices import TOLERANCE
from deskfit.profiles.gpu.spec import Gpu

DRIVERS = {"nvidia": "gpu.nvidia.com", "amd": "gpu.amd.com"}  # each is also the name of its class of whole cards
MIG_CLASS = "mig.nvidia.com"
_MOST_PREFERENCES = 7  # firstAvailable holds eight entries, and the last takes any device that will do
_REPORTED_AT_MOST = 1.08  # of the nominal size
_MAKERS = "((nvidia|tesla|geforce|amd|instinct|radeon)[-_ ]*)*"
_BUILD = "([-_ ](sxm[0-9]?|pcie|hbm[0-9]e?|[0-9]+gb?|oam|vf|generation))*"


def requirements(gpu: Gpu, catalogue: Catalogue) -> list[str]:
    """A device must meet them all."""
    found = []
    if gpu.vendor == "amd":  # its class holds partitions too
        found.append(_attribute(gpu, "type", " == 'amdgpu'"))
    if gpu.models:
        found.append(_is_model(gpu, catalogue, gpu.models))
    if gpu.floor:
        found.append(_capacity(gpu, "memory", f"compareTo({_mebibytes(_least_reported(gpu, catalogue))}) >= 0"))
    found += _for_slices(gpu, catalogue) if gpu.sharing == "mig" else _for_whole_cards(gpu, catalogue)
    if gpu.min_driver:
        found.append(_attribute(gpu, "driverVersion", f".major() >= {gpu.min_driver}"))
    return found


def preferences(gpu: Gpu, catalogue: Catalogue) -> list[str]:
    """Further conditions, the best first: the preferred models, or else sizes that double from the smallest."""
    if gpu.preferred_models:
        return [_is_model(gpu, catalogue, [model]) for model in gpu.preferred_models[:_MOST_PREFERENCES]]
    sizes = sorted(size for size in _sizes(gpu, _allowed(gpu, catalogue)) if size >= gpu.floor)
    if gpu.slice or not sizes:
        return []
    ceilings = {max(size for size in sizes if size <= sizes[0] * factor) for factor in (1, 2, 4)} - {sizes[-1]}
    limits = [_mebibytes(size * _REPORTED_AT_MOST) for size in sorted(ceilings)]
    return [_capacity(gpu, "memory", f"isLessThan({limit})") for limit in limits]


def _for_whole_cards(gpu: Gpu, catalogue: Catalogue) -> Iterator[str]:
    """No attribute says whether a card renders, so the catalogue's unfit cards are ruled out by name."""
    least = _least_reported(gpu, catalogue)
    unfit = [
        card
        for card in _allowed(gpu, catalogue)
        if card.memory >= least
        and (card.memory < gpu.floor or (gpu.graphics and not card.graphics) or (gpu.encoder and not card.encoder))
    ]
    if names := _product_names(unfit):
        yield f"!({_is_among(gpu, names)})"
    if gpu.vendor == "amd" and (gpu.graphics or gpu.encoder):
        yield "!({})".format(_attribute(gpu, "productName", ".contains('Instinct')"))


def _for_slices(gpu: Gpu, catalogue: Catalogue) -> Iterator[str]:
    least = _least_reported(gpu, catalogue)
    if gpu.slice:
        yield _attribute(gpu, "profile", f".replace('+', '.') == '{gpu.slice}'")
    elif too_small := sorted(size for size in _sizes(gpu, _allowed(gpu, catalogue)) if least <= size < gpu.floor):
        sizes = "|".join(f"{size:g}" for size in too_small)
        yield "!({})".format(_attribute(gpu, "profile", f".matches('g[.]({sizes})gb')"))
    if gpu.graphics:
        yield _attribute(gpu, "profile", ".endsWith('gfx')")
    if gpu.encoder:
        yield _capacity(gpu, "encoders", "isGreaterThan(quantity('0'))")


def _allowed(gpu: Gpu, catalogue: Catalogue) -> list[Card]:
    if gpu.models:
        return [card for model in gpu.models for card in catalogue.named(model)]
    return [card for card in catalogue.cards if card.vendor == gpu.vendor]


def _sizes(gpu: Gpu, cards: Iterable[Card]) -> set[float]:
    """The nominal sizes of these cards, or of their slices."""
    if gpu.sharing == "mig":
        return {size for card in cards for profile in card.mig if (size := naming.size_in_name(profile))}
    return {card.memory for card in cards}


def _least_reported(gpu: Gpu, catalogue: Catalogue) -> float:
    """Drivers report less than the size on the box: a card of 24 GiB shows 22.5."""
    sizes = _sizes(gpu, (card for card in catalogue.cards if card.vendor == gpu.vendor))
    smallest = min((size for size in sizes if size >= gpu.floor), default=gpu.floor)
    return min(gpu.floor, smallest * TOLERANCE)


def _is_model(gpu: Gpu, catalogue: Catalogue, models: Iterable[str]) -> str:
    """By the catalogue's spellings, or by a pattern for a model that it has none for."""
    tests, cards, patterns = [], [], []
    for model in models:
        known = [card for card in catalogue.named(model) if _product_names([card])]
        cards += known
        if not known:
            patterns.append("[-_. ]*".join(re.findall("[a-z]+|[0-9]+", naming.without_maker(model).lower())))
    if cards:
        tests.append(_is_among(gpu, _product_names(cards)))
    if patterns:
        tests.append(_attribute(gpu, "productName", f".matches('(?i)^{_MAKERS}({'|'.join(patterns)}){_BUILD}$')"))
    return " || ".join(tests)


def _product_names(cards: Iterable[Card]) -> list[str]:
    """As the node labellers spell them. The list's own notation is CEL's."""
    names = {name for card in cards for name in card.spellings.get(GFD if card.vendor == "nvidia" else "amd", ())}
    return sorted(name for name in names if re.fullmatch("[A-Za-z0-9._-]+", name))


def _is_among(gpu: Gpu, names: list[str]) -> str:
    separator = "-" if gpu.vendor == "nvidia" else "_"
    return _attribute(gpu, "productName", f".replace(' ', '{separator}') in {names}")


def _attribute(gpu: Gpu, name: str, test: str) -> str:
    """Not with orValue: the API server cannot bound its result's length, and refuses the selector as too costly."""
    value = f"device.attributes['{DRIVERS[gpu.vendor]}'].{name}"
    return f"has({value}) && {value}{test}"


def _capacity(gpu: Gpu, name: str, test: str) -> str:
    amount = f"device.capacity['{DRIVERS[gpu.vendor]}'].{name}"
    return f"has({amount}) && {amount}.{test}"


def _mebibytes(gibibytes: float) -> str:
    return f"quantity('{int(gibibytes * 1024)}Mi')"
