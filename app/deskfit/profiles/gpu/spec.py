"""The `gpu` section of a profile, and of each of its fallbacks."""

from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from deskfit.profiles.gpu import naming
from deskfit.profiles.values import (
    NUMBER_AS_TEXT,
    Contradiction,
    MigProfile,
    ModelName,
    ObjectName,
    ResourceName,
    Section,
    text,
)

_Size = Annotated[
    str,
    text(r"([1-9][0-9]{0,5}(\.[0-9]{1,3})?|0\.[1-9][0-9]{0,2}) ?[GM]i?B?", "a size such as 24Gi", 16),
    NUMBER_AS_TEXT,
]
_SHARED = "has(self.sharing) && self.sharing != 'exclusive'"
_MIG = "has(self.sharing) && self.sharing == 'mig'"
_AMD = "has(self.vendor) && self.vendor == 'amd'"
_DRA = "has(self.allocation) && self.allocation == 'dra'"
OFFERS = {
    "exclusive": "whole cards",
    "time-slicing": "time slices",
    "mps": "MPS shares",
    "mig": "MIG slices",
    "vgpu": "vGPUs",
    "shared mig": "time-sliced MIG slices",
    "shared vgpu": "time-sliced vGPUs",
    "partitioned": "partitioned cards",
    "oversubscribed": "more GPUs than they have cards",
}


class Gpu(Section):
    """The device that each desktop gets."""

    vendor: naming.Vendor = Field(default="nvidia", description="Who makes the card.")
    models: list[ModelName] = Field(default=[], max_length=32, description="Allowed models; empty means any.")
    preferred_models: list[ModelName] = Field(
        default=[], max_length=8, description="Best first; by default the smallest."
    )
    min_memory: _Size | None = Field(
        default=None, description="What one desktop gets, as on the card's box, such as 24Gi."
    )
    count: int = Field(default=1, ge=1, le=64, description="Whole cards for each desktop.")
    sharing: naming.Sharing = Field(default="exclusive", description="A whole card, or which kind of share of one.")
    mig_profile: MigProfile | None = Field(
        default=None, description="With sharing: mig; by default any slice that will do."
    )
    graphics: bool = Field(default=False, description="Only devices that can render.")
    encoder: bool = Field(default=False, description="Only devices with a video encoder.")
    min_driver: int | None = Field(
        default=None, ge=1, le=9999, description="The oldest NVIDIA driver branch, such as 550."
    )
    resource_name: ResourceName | None = Field(
        default=None, description="The resource to ask for; by default from the fleet."
    )
    allocation: Literal["device-plugin", "dra"] = Field(
        default="device-plugin", description="Whether the Pod gets a resource request, or a claim for a device."
    )
    align_with: ObjectName | None = Field(
        default=None, description="With allocation: dra, also claim one device of this class on the same PCIe root."
    )

    rules = (
        (f"!has(self.migProfile) || ({_MIG})", "migProfile", "needs sharing: mig"),
        (f"!(has(self.count) && self.count > 1 && {_SHARED})", "count", "may be more than 1 only for whole cards"),
        (f"!({_AMD} && {_SHARED})", "sharing", "must be exclusive for vendor amd"),
        (f"!({_AMD} && has(self.minDriver))", "minDriver", "is only for vendor nvidia"),
        (
            "!(has(self.migProfile) && has(self.graphics) && self.graphics) || self.migProfile.endsWith('gfx')",
            "graphics",
            "needs a migProfile that ends in +gfx; other slices cannot render",
        ),
        (
            "!(has(self.migProfile) && has(self.minMemory)) || double(self.minMemory.find('[0-9.]+'))"
            " <= double(self.migProfile.find('[0-9]+gb').find('[0-9]+'))"
            " * (self.minMemory.contains('M') ? 1024.0 : 1.0)",
            "minMemory",
            "is more than a slice of that migProfile has",
        ),
        (
            f"!(has(self.resourceName) && self.resourceName.startsWith('{naming.SLICE_PREFIX}')) || ({_MIG})",
            "resourceName",
            "names a MIG slice, so it needs sharing: mig",
        ),
        (
            f"!(has(self.resourceName) && self.resourceName.endsWith('{naming.RENAMED}'))"
            " || (has(self.sharing) && self.sharing in ['time-slicing', 'mps'])",
            "resourceName",
            "names a shared device, so it needs sharing: time-slicing or mps",
        ),
        (f"!({_DRA} && {_SHARED}) || ({_MIG})", "allocation", "can be dra only with sharing: exclusive or mig"),
        (f"!({_DRA} && has(self.resourceName))", "resourceName", "cannot be given with allocation: dra"),
        (f"!has(self.alignWith) || ({_DRA})", "alignWith", "needs allocation: dra"),
    )

    @cached_property
    def uses_dra(self) -> bool:
        return self.allocation == "dra"

    @cached_property
    def floor(self) -> float:
        """`minMemory` in GiB; 0 if it is not set."""
        return naming.parse_size(self.min_memory or "") or 0

    @cached_property
    def slice(self) -> str:
        return naming.slice_name(self.mig_profile or "")

    @cached_property
    def model_keys(self) -> frozenset[str]:
        return frozenset(map(naming.model_key, self.models))

    @cached_property
    def takes_any_card(self) -> bool:
        return self.sharing == "exclusive" and not (self.models or self.floor or self.graphics or self.encoder)

    @cached_property
    def summary(self) -> str:
        """A short description, such as "time slices of T4 or L4"."""
        models = f" of {' or '.join(self.models[:4])}" if self.models else ""
        return OFFERS[self.sharing] + models + (f" with {self.min_memory}" if self.min_memory else "")

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        shared, amd = self.sharing != "exclusive", self.vendor == "amd"
        self.refuse(
            self.slice and self.sharing != "mig",
            shared and self.count > 1,
            amd and shared,
            amd and self.min_driver,
            self.slice and self.graphics and not self.slice.endswith("gfx"),
            self.slice and self.floor > (naming.size_in_name(self.slice) or 0),
            naming.slice_of(self.resource_name or "") and self.sharing != "mig",
            (self.resource_name or "").endswith(naming.RENAMED) and self.sharing not in naming.REPLICATED,
            self.uses_dra and shared and self.sharing != "mig",
            self.uses_dra and self.resource_name,
            self.align_with and not self.uses_dra,
        )
        if self.resource_name and (reason := resource_objection(self, self.resource_name)):
            raise Contradiction("resourceName", f"is {self.resource_name}, but the profile {reason}")
        return self


def resource_objection(gpu: Gpu, resource: str) -> str | None:
    """Why a resource, by its name alone, cannot be what the profile asks for."""
    vendor, profile = naming.vendor_of(resource), naming.slice_of(resource)
    if vendor not in (None, gpu.vendor):
        return f"asks for vendor {gpu.vendor}"
    if bool(profile) > (gpu.sharing == "mig") or resource.endswith(naming.RENAMED) > (gpu.sharing in naming.REPLICATED):
        return f"asks for {OFFERS[gpu.sharing]} (sharing: {gpu.sharing})"
    if not profile:
        return None
    if gpu.slice and profile != gpu.slice:
        return f"asks for {gpu.slice} slices"
    if (naming.size_in_name(profile) or gpu.floor) < gpu.floor:
        return f"asks for at least {gpu.min_memory}"
    if gpu.graphics and not profile.endswith(".gfx"):
        return "asks for graphics, which only +gfx slices have"
    return None
