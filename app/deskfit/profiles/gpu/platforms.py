"""Which label schemes a Pod's node affinity is written in.

GKE Autopilot wants one kind of card named by a node selector, and allows only listed keys in node affinity.
"""

from typing import NamedTuple

from deskfit.fleet.nodes import NodeIndex
from deskfit.model.selectors import Requirement
from deskfit.profiles.gpu.data import GFD, Scheme
from deskfit.profiles.gpu.naming import DEFAULT_RESOURCE, model_key
from deskfit.profiles.gpu.node_groups import NodeGroups
from deskfit.profiles.gpu.spec import Gpu
from deskfit.profiles.hardware import Hardware, objection

GKE_ACCELERATOR = "cloud.google.com/gke-accelerator"
_AUTOPILOT_NODE_PREFIX = "gk3-"  # a Standard cluster's nodes begin with gke-
# The cards that it can add, the cheapest first.
_AUTOPILOT_OFFERS = (
    "nvidia-tesla-t4",
    "nvidia-l4",
    "nvidia-tesla-a100",
    "nvidia-rtx-pro-6000",
    "nvidia-a100-80gb",
    "nvidia-h100-80gb",
    "nvidia-h200-141gb",
    "nvidia-b200",
)
AUTOPILOT_UNSHARED = tuple(
    Requirement(f"cloud.google.com/gke-gpu-{name}", "DoesNotExist") for name in ("sharing-strategy", "partition-size")
)


class Platforms(NamedTuple):
    hardware: Hardware
    schemes: tuple[Scheme, ...]  # each gets terms of its own
    karpenter: bool = False  # whether Karpenter may have to start a machine for the terms
    # Whether the terms must rule out nodes with no GPU, or too few. That takes labels which the template of an
    # autoscaled group may lack, and the resource request does it anyway, except in what a spread constraint counts.
    exact: bool = False

    @property
    def marking(self) -> list[Scheme]:
        """The schemes whose sharing labels the terms use to exclude nodes."""
        return [scheme for scheme in self.hardware.marking if scheme.name == GFD or scheme in self.schemes]


def platforms_of(groups: NodeGroups, gpu: Gpu, *, spreads: bool) -> Platforms:
    """Picks the label schemes to write terms in: the settings', else the fleet's, or all if there is no fleet."""
    hardware, fleet = groups.hardware, groups.fleet
    possible = [scheme for scheme in hardware.schemes if gpu.vendor in scheme.vendors]
    has_view = bool(fleet.nodes.known or fleet.pools)
    keys = _label_keys(groups)
    shown = [scheme for scheme in possible if _is_shown(scheme, keys)]
    named = any(key.startswith(scheme.model) for scheme in shown if scheme.model for key in keys)
    if hardware.named_schemes or not has_view:
        schemes = possible
    else:
        # Until a card is named, nothing shows that no labeller will run; and only a labeller tells sharing.
        labellers_may_run = not named or gpu.sharing != "exclusive"
        wanted = {*shown, *hardware.custom_schemes}
        schemes = [scheme for scheme in possible if scheme in wanted or (labellers_may_run and not scheme.cloud)]
    karpenter = any(pool.is_karpenter for pool in groups.pools) or any(scheme.karpenter for scheme in schemes)
    may_grow = fleet.pools or fleet.autoscaler_status or any(scheme.cloud for scheme in schemes)
    return Platforms(hardware, tuple(schemes), karpenter, exact=spreads or (named and not may_grow))


def _label_keys(groups: NodeGroups) -> set[str]:
    keys = set(groups.nodes.labels)
    for pool in groups.pools:
        for variant in (pool, *pool.gpu_variants):
            keys.update(variant.labels, (rule.key for rule in variant.requirements))
    return keys


def _is_shown(scheme: Scheme, keys: set[str]) -> bool:
    """Whether the label keys show a scheme in use. Its sharing marks do not count, as Karpenter invents those."""
    telling = (
        scheme.model,
        scheme.memory,
        scheme.count,
        *scheme.shown_by,
        *(key for key in scheme.present if "/" in key),
    )
    beginnings = tuple(filter(None, telling))
    return any(key.startswith(beginnings) for key in keys)


def is_autopilot(nodes: NodeIndex) -> bool:
    first = next(nodes.each(nodes.known), None)
    return (
        first is not None
        and first.name.startswith(_AUTOPILOT_NODE_PREFIX)
        and "cloud.google.com/gke-nodepool" in first.labels
    )


def autopilot_accelerators(hardware: Hardware, gpu: Gpu) -> list[str]:
    """The gke-accelerator values of the suitable whole cards that Autopilot offers, the best first."""
    devices = {
        value: hardware.read({GKE_ACCELERATOR: value}, DEFAULT_RESOURCE["nvidia"]) for value in _AUTOPILOT_OFFERS
    }
    fitting = [
        value for value in _AUTOPILOT_OFFERS if gpu.vendor == "nvidia" and objection(gpu, devices[value]) is None
    ]
    preferred = [
        value for model in gpu.preferred_models for value in fitting if model_key(model) in devices[value].names
    ]
    return list(dict.fromkeys(preferred + fitting))
