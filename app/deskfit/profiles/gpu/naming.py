"""The grammar of GPU names: models, product labels, MIG profiles, sizes and resources."""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

Vendor = Literal["nvidia", "amd"]
Sharing = Literal["exclusive", "time-slicing", "mps", "mig", "vgpu"]

# Each is also the key of the vendor's usual taint.
DEFAULT_RESOURCE: dict[str, str] = {"nvidia": "nvidia.com/gpu", "amd": "amd.com/gpu"}
SLICE_PREFIX = "nvidia.com/mig-"
RENAMED = ".shared"
REPLICATED = ("time-slicing", "mps")
# Stands for any of the random numbers that Karpenter gives a label for which a Pod had only NotIn.
INVENTED = "9" * 13
MIG_PROFILE = r"([0-9]c\.)?[0-9]g\.[0-9]{1,3}gb([.+-][a-z]{1,8}){0,2}"

_MAKERS = re.compile(r"^(?:(?:nvidia|tesla|grid|geforce|amd|instinct|radeon)[-_. ]*)+", re.IGNORECASE)
_BUILD = re.compile(r"[-_ ](?:sxm[0-9]?|pcie|hbm[0-9]e?|[0-9]+gb?|oam|vf|vws|generation)(?=$|[-_ ])", re.IGNORECASE)
_PRODUCT = re.compile(r"(.*?)(?:-MIG-(.+?))?(-SHARED)?", re.DOTALL)
_VGPU = re.compile(r"(.+?)(?:-[0-9])?-([0-9]{1,3})(Q|A|B[0-9]?|C|CME)?")
_SIZE = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,6})?)[ _-]?(?:([gm])i?b?)?", re.IGNORECASE)
_SIZE_IN_NAME = re.compile(r"(?<![0-9a-z])([0-9]{1,4})gb", re.IGNORECASE)
_NO_GPU = "(?!.*(?:AUDIO|USB|NVSWITCH))"  # a card's other PCI functions, which are passed through with it
_NVIDIA_RESOURCE = re.compile(rf"nvidia\.com/(?:p?gpu(?:\.shared)?|mig-.{{1,63}}|{_NO_GPU}[A-Z].{{0,62}})")
# The sandbox device plugin names a passed-through card as the PCI database does, after its chip; a vGPU by its type.
_VM_RESOURCE = re.compile(rf"nvidia\.com/{_NO_GPU}(?:[A-Z]{{2}}[0-9]{{3}}[A-Z]{{0,3}}_(?=.))?([A-Z].*)")
_INVENTED = re.compile("[0-9]{13,19}")
_AMD_RESOURCE = re.compile(r"amd\.com/(?:gpu|[a-z]px_nps[0-9])")


class Product(NamedTuple):
    """A value of nvidia.com/gpu.product, taken apart."""

    card: str
    slice: str = ""
    shared: bool = False


class VgpuType(NamedTuple):
    board: str
    memory: int
    series: str


def without_maker(name: str) -> str:
    return _MAKERS.sub("", name.strip())


@lru_cache(maxsize=4096)
def model_key(name: str) -> str:
    """Normalises a model's name, dropping case, separators and the maker's prefixes."""
    return re.sub("[^a-z0-9]", "", without_maker(name).lower())


def without_build(name: str) -> str:
    """Strips the form factor, memory and the like from a model's name: A100-SXM4-40GB becomes A100."""
    return _BUILD.sub("", name)


def parse_product(value: str) -> Product:
    match = _PRODUCT.fullmatch(value)
    return Product(match[1], match[2] or "", bool(match[3])) if match else Product(value)


def parse_vgpu(name: str) -> VgpuType | None:
    match = _VGPU.fullmatch(name)
    return VgpuType(match[1], int(match[2]), match[3] or "") if match else None


def slice_name(profile: str) -> str:
    """A MIG profile as resources and labels spell it."""
    return re.sub(r"[+-]gfx$", ".gfx", profile).replace("+", ".")


def slice_of(resource: str) -> str:
    """The MIG profile in a resource's name, if there is one."""
    return resource.removeprefix(SLICE_PREFIX).removesuffix(RENAMED) if resource.startswith(SLICE_PREFIX) else ""


def size_in_name(name: str) -> int | None:
    match = _SIZE_IN_NAME.search(name)
    return int(match[1]) if match else None


def parse_size(text: str) -> float | None:
    """Parses a size into GiB. G and GB mean Gi, as on a card's box; a bare number's magnitude tells its unit."""
    match = _SIZE.fullmatch(text)
    if not match or not (number := float(match[1])):
        return None
    if match[2]:
        return number if match[2].lower() == "g" else number / 1024
    return number if number < 512 else number / 1024 if number < 2**24 else number / 2**30


def format_size(gib: float) -> str:
    return f"{round(gib, 1):g}Gi"


def vendor_of(resource: str) -> str | None:
    """The vendor of a GPU resource; None for any other resource."""
    if _NVIDIA_RESOURCE.fullmatch(resource):
        return "nvidia"
    return "amd" if _AMD_RESOURCE.fullmatch(resource) else None


def vm_device(resource: str) -> str:
    """The card or the vGPU type behind a resource for virtual machines, spelt as a product; else empty."""
    match = _VM_RESOURCE.fullmatch(resource)
    return match[1].replace("_", "-") if match else ""


def is_invented(value: str) -> bool:
    """Whether Karpenter made up this label value. No true GPU label has so many digits, not even a size in bytes."""
    return len(value) > 12 and _INVENTED.fullmatch(value) is not None
