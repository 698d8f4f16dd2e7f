"""The GPU machine types of Karpenter's providers. A NodePool often picks them by family, and names no GPU."""

from collections.abc import Iterator
from typing import NamedTuple

from deskfit.model.fields import Labels

INSTANCE_TYPE = "node.kubernetes.io/instance-type"
_ARCH = "kubernetes.io/arch"


class MachineType(NamedTuple):
    labels: Labels  # those by which a pool can pick it
    gpu: Labels  # those that tell which device it has
    cards: int  # 0 for a fraction of a card that offers no GPU resource
    cpus: int
    gib: int  # of memory; an upper bound


class Provider(NamedTuple):
    domain: str  # of its labels and its node classes
    model: str  # label keys
    vendor: str
    cards: str
    machine_class: str
    gpu_classes: tuple[str, ...]  # the values of that label that come with GPUs
    gpu_prefixes: dict[str, tuple[str, ...]]  # labels that name types, each with how the names of GPU types begin
    machine_types: tuple[MachineType, ...]


_G4_SIZES = {"xlarge": 1, "2xlarge": 1, "4xlarge": 1, "8xlarge": 1, "16xlarge": 1, "12xlarge": 4}
_G5_SIZES = _G4_SIZES | {"24xlarge": 4, "48xlarge": 8}
_G7_SIZES = {"2xlarge": 1, "4xlarge": 1, "8xlarge": 1, "12xlarge": 2, "24xlarge": 4, "48xlarge": 8}
# From karpenter-provider-aws's list of instance types: family, GPU, MiB, and the cards of each size.
_AWS_FAMILIES = (
    ("g4ad", "radeon-pro-v520", 8192, {"xlarge": 1, "2xlarge": 1, "4xlarge": 1, "8xlarge": 2, "16xlarge": 4}),
    ("g4dn", "t4", 16384, _G4_SIZES | {"metal": 8}),
    ("g5", "a10g", 22888, _G5_SIZES),
    ("g5g", "t4g", 16384, {"xlarge": 1, "2xlarge": 1, "4xlarge": 1, "8xlarge": 1, "16xlarge": 2, "metal": 2}),
    ("g6", "l4", 22888, _G5_SIZES),
    ("g6e", "l40s", 45776, _G5_SIZES),
    ("g6f", "l4", 2861, {"large": 0, "xlarge": 0}),
    ("g6f", "l4", 5722, {"2xlarge": 0}),
    ("g6f", "l4", 11444, {"4xlarge": 0}),
    ("g7", "rtx-pro-4500", 32768, _G7_SIZES),
    ("g7e", "rtx-pro-server-6000", 98304, _G7_SIZES),
    ("gr6", "l4", 22888, {"4xlarge": 1, "8xlarge": 1}),
    ("gr6f", "l4", 11444, {"4xlarge": 0}),
    ("p3dn", "v100", 32768, {"24xlarge": 8}),
    ("p4d", "a100", 40960, {"24xlarge": 8}),
    ("p4de", "a100", 81920, {"24xlarge": 8}),
    ("p5", "h100", 81920, {"4xlarge": 1, "48xlarge": 8}),
    ("p5e", "h200", 144384, {"48xlarge": 8}),
    ("p5en", "h200", 144384, {"48xlarge": 8}),
    ("p6-b200", "b200", 183359, {"48xlarge": 8}),
    ("p6-b300", "b300", 275040, {"48xlarge": 8}),
)
# GPU, version, and the cards of each size. The smallest sizes of two series are fractions, each offered as one GPU.
_AZURE_SERIES = (
    ("T4", "v3", {"NC4as": 1, "NC8as": 1, "NC16as": 1, "NC64as": 4}),
    ("A10", "v5", {"NV6ads": 1, "NV12ads": 1, "NV18ads": 1, "NV36ads": 1, "NV36adms": 1, "NV72ads": 2}),
    ("A100", "v4", {"NC24ads": 1, "NC48ads": 2, "NC96ads": 4, "ND96amsr": 8}),
    ("H100", "v5", {"NC40ads": 1, "NC80adis": 2, "ND96isr": 8}),
    ("H200", "v5", {"ND96isr": 8}),
    ("RTXPRO6000BSE", "v6", {"NC36ds_xl": 1, "NC72ds_xl": 1, "NC144ds_xl": 1, "NC288ds_xl": 2}),
)
_SOLD_IN_FRACTIONS = ("A10", "RTXPRO6000BSE")
_AWS_GIB_PER_CPU = {
    "g5g": 2,
    **dict.fromkeys(("g4ad", "g4dn", "g5", "g6", "g6f"), 4),
    **dict.fromkeys(("g6e", "gr6"), 8),
}
_MOST_GIB_PER_CPU = 24


def _aws_cpus(family: str, size: str) -> int:
    if size.endswith("xlarge"):
        return 4 * int(size.removesuffix("xlarge") or 1)
    return 2 if size == "large" else 64 if family == "g5g" else 96  # the rest are bare metal


def _aws(domain: str) -> Provider:
    key = f"{domain}/instance-"

    def machine_types() -> Iterator[MachineType]:
        for family, model, memory, sizes in _AWS_FAMILIES:
            category = "gr" if family.startswith("gr") else family[0]
            vendor = "amd" if model.startswith("radeon") else "nvidia"
            gpu = {f"{key}gpu-name": model, f"{key}gpu-manufacturer": vendor, f"{key}gpu-memory": str(memory)}
            for size, cards in sizes.items():
                labels = {
                    INSTANCE_TYPE: f"{family}.{size}",
                    _ARCH: "arm64" if family == "g5g" else "amd64",
                    f"{key}category": category,
                    f"{key}generation": family[len(category)],
                    f"{key}family": family,
                    f"{key}size": size,
                    f"{key}gpu-count": str(cards),
                    f"{key}cpu": str(cpus := _aws_cpus(family, size)),
                }
                yield MachineType(
                    labels | gpu, gpu, cards, cpus, cpus * _AWS_GIB_PER_CPU.get(family, _MOST_GIB_PER_CPU)
                )

    return Provider(
        domain=domain,
        model=f"{key}gpu-name",
        vendor=f"{key}gpu-manufacturer",
        cards=f"{key}gpu-count",
        machine_class=f"{key}category",
        gpu_classes=("g", "gr", "p"),
        gpu_prefixes={INSTANCE_TYPE: ("g", "p"), f"{key}family": ("g", "p"), f"{key}gpu-name": ("",)},
        machine_types=tuple(machine_types()),
    )


def _azure(domain: str) -> Provider:
    key = f"{domain}/sku-"

    def machine_types() -> Iterator[MachineType]:
        for model, version, sizes in _AZURE_SERIES:
            for size, cards in sizes.items():
                name = f"Standard_{size}_{model}_{version}"
                # The name is all that tells a fraction from a whole card.
                gpu = {f"{key}gpu-name": model, f"{key}gpu-manufacturer": "nvidia"}
                gpu |= {f"{key}name": name} if model in _SOLD_IN_FRACTIONS else {}
                labels = {
                    INSTANCE_TYPE: name,
                    _ARCH: "amd64",
                    f"{key}name": name,
                    f"{key}family": "N",
                    f"{key}series": f"{''.join(filter(str.isalpha, size))}_{version}",
                    f"{key}version": version.removeprefix("v"),
                    f"{key}gpu-count": str(cards),
                }
                cpus = int("".join(filter(str.isdigit, size)))
                yield MachineType(labels | gpu, gpu, cards, cpus, cpus * _MOST_GIB_PER_CPU)

    by_name = ("Standard_N",)
    return Provider(
        domain=domain,
        model=f"{key}gpu-name",
        vendor=f"{key}gpu-manufacturer",
        cards=f"{key}gpu-count",
        machine_class=f"{key}family",
        gpu_classes=("N",),
        gpu_prefixes={INSTANCE_TYPE: by_name, f"{key}name": by_name, f"{key}series": ("N",), f"{key}gpu-name": ("",)},
        machine_types=tuple(machine_types()),
    )


PROVIDERS = (_aws("karpenter.k8s.aws"), _aws("eks.amazonaws.com"), _azure("karpenter.azure.com"))
