"""Cards and label schemes as records. The shipped files and the settings' `gpu` section have the same form."""

import re
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import Field

from deskfit.model.fields import InvalidObject, Json
from deskfit.profiles.gpu.naming import Vendor, model_key, slice_name, without_maker
from deskfit.profiles.values import LabelKey, LabelValue, MigProfile, ModelName, Section, read

GFD = "gfd"
# Label keys, each with the values that count; none means any value.
Marks = dict[str, list[str]]
_Marks = dict[LabelKey, list[LabelValue]]


@dataclass(frozen=True, eq=False)
class Card:
    name: str
    memory: float  # GiB, as on the box
    vendor: Vendor = "nvidia"
    family: str = ""
    aliases: list[str] = field(default_factory=list)
    graphics: bool = True
    encoder: bool = True
    mig: list[str] = field(default_factory=list)
    vgpu: list[str] = field(default_factory=list)
    spellings: dict[str, list[str]] = field(default_factory=dict)  # values of the model label, by scheme

    @cached_property
    def keys(self) -> frozenset[str]:
        """The names that a profile may call it by."""
        return frozenset(model_key(name) for name in (self.name, self.family, *self.aliases) if name)


@dataclass(frozen=True, eq=False)
class Scheme:
    """The node labels with which one platform or labeller describes GPUs. Most plain strings are label keys."""

    name: str
    vendors: list[Vendor] = field(default_factory=lambda: ["nvidia"])
    vendor: str = ""
    model: str = ""
    memory: str = ""
    memory_unit: Literal["", "MiB", "GiB"] = ""  # needed only to match nodes that the fleet has not shown
    memory_suffix: str = ""
    count: str = ""
    replicas: str = ""
    mig_profile: str = ""
    driver: list[str] = field(default_factory=list)
    present: Marks = field(default_factory=dict)
    marks: dict[str, Marks] = field(default_factory=dict)  # by sharing mode
    patterns: list[str] = field(default_factory=lambda: ["{upper}", "{lower}"])
    spelt_like: str = ""
    cloud: bool = False  # a node has the labels of one cloud at most
    value_in_key: bool = False
    shown_by: list[str] = field(default_factory=list)  # beginnings of labels that the platform puts on any node
    karpenter: str = ""  # the domain of the Karpenter provider that writes these labels
    fractions: dict[str, Json] = field(default_factory=dict)  # the model and GiB behind some of the vgpu marks

    @property
    def names_products(self) -> bool:
        """Whether the model label holds the driver's own name for the device, which also tells slices and vGPUs."""
        return GFD in (self.name, self.spelt_like)

    def guesses(self, model: str) -> list[str]:
        """How this scheme would spell a model that the catalogue has no spelling for."""
        name = re.sub(r"[^A-Za-z0-9.]+", "-", without_maker(model)).strip("-.")
        return [pattern.replace("{upper}", name.upper()).replace("{lower}", name.lower()) for pattern in self.patterns]


def snake_keys(entry: Json) -> Json:
    return {re.sub("([A-Z])", r"_\1", key).lower(): value for key, value in entry.items()}


@cache
def shipped(name: str) -> Any:
    text = (Path(__file__).parent.parent / "data" / f"{name}.yaml").read_bytes()
    return yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))


class _Card(Section):
    name: ModelName
    memory: Annotated[float, Field(gt=0, lt=512)] | None = None
    vendor: Vendor | None = None
    family: ModelName | None = None
    aliases: list[ModelName] | None = None
    graphics: bool | None = None
    encoder: bool | None = None
    mig: list[MigProfile] | None = None
    vgpu: list[LabelValue] | None = None
    spellings: dict[str, list[LabelValue]] | None = None


class _Scheme(Section):
    name: ModelName
    vendors: Annotated[list[Vendor], Field(min_length=1)] | None = None
    model: LabelKey | None = None
    memory: LabelKey | None = None
    memory_unit: Literal["MiB", "GiB"] | None = None
    memory_suffix: Annotated[str, Field(pattern="^[GMgm][Ii]?[Bb]?$", description="G, GB, Gi or MiB")] | None = None
    count: LabelKey | None = None
    replicas: LabelKey | None = None
    mig_profile: LabelKey | None = None
    marks: dict[Literal["time-slicing", "mps", "mig", "vgpu"], _Marks] | None = None
    patterns: list[str] | None = None
    spelt_like: str | None = None


class _Settings(Section):
    schemes: list[str] = Field(default=[])
    custom_schemes: list[_Scheme] = Field(default=[])
    cards: list[_Card] = Field(default=[])


def parse_gpu_settings(section: Json) -> Json:
    """Validates the settings' `gpu` section, and returns it without nulls. Raises InvalidObject."""
    settings = read(_Settings, section, ("gpu",))
    names = [entry["name"] for entry in shipped("schemes")]
    for index, scheme in enumerate(settings.custom_schemes):
        at = ("gpu", "customSchemes", index)
        if scheme.name in names:
            raise InvalidObject((*at, "name"), f"there is a scheme named {scheme.name} already")
        if not (scheme.model or scheme.memory or scheme.marks):
            raise InvalidObject(at, "needs a model label, a memory label or marks")
        if scheme.memory_suffix and not scheme.memory_unit:
            raise InvalidObject((*at, "memorySuffix"), "needs memoryUnit")
        _check_scheme_name(scheme.spelt_like or names[0], names, (*at, "speltLike"))
        names.append(scheme.name)
    for index, name in enumerate(settings.schemes):
        _check_scheme_name(name, names, ("gpu", "schemes", index))
    cards = {model_key(entry["name"]) for entry in shipped("cards")}
    for index, card in enumerate(settings.cards):
        if card.memory is None and model_key(card.name) not in cards:
            raise InvalidObject(("gpu", "cards", index, "memory"), "is required for a card that the catalogue lacks")
        for name in card.spellings or ():
            _check_scheme_name(name, names, ("gpu", "cards", index, "spellings", name))
    parsed = settings.model_dump(by_alias=True, exclude_none=True)
    for entry in parsed["cards"]:
        if "mig" in entry:
            entry["mig"] = list(map(slice_name, entry["mig"]))
    return parsed


def _check_scheme_name(name: str, names: list[str], at: tuple[str | int, ...]) -> None:
    if name not in names:
        raise InvalidObject(at, f"{name[:63]!r} is not one of {', '.join(names)}")
