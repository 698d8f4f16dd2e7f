"""Checks the `gpu` section of the settings."""

from typing import Annotated, Literal

from pydantic import Field

from deskfit.model.fields import InvalidObject, Json
from deskfit.profiles.gpu.data import shipped
from deskfit.profiles.gpu.naming import Vendor, model_key, slice_name
from deskfit.profiles.values import LabelKey, LabelValue, MigProfile, ModelName, Section, read

_Marks = dict[LabelKey, list[LabelValue]]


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
    """The section without its nulls. Raises InvalidObject."""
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
