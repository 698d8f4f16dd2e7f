"""GKE Autopilot, which wants one kind of card named by a node selector, and allows only listed keys in node rules."""

from deskfit.fleet.nodes import NodeIndex
from deskfit.model.selectors import Requirement
from deskfit.profiles.gpu.devices import objection
from deskfit.profiles.gpu.naming import DEFAULT_RESOURCE, model_key
from deskfit.profiles.gpu.spec import Gpu
from deskfit.profiles.hardware import Hardware

ACCELERATOR = "cloud.google.com/gke-accelerator"
_NODE_PREFIX = "gk3-"  # a Standard cluster's nodes begin with gke-
# The cards that it can add, the cheapest first.
_OFFERED = (
    "nvidia-tesla-t4",
    "nvidia-l4",
    "nvidia-tesla-a100",
    "nvidia-rtx-pro-6000",
    "nvidia-a100-80gb",
    "nvidia-h100-80gb",
    "nvidia-h200-141gb",
    "nvidia-b200",
)
UNSHARED = tuple(
    Requirement(f"cloud.google.com/gke-gpu-{name}", "DoesNotExist") for name in ("sharing-strategy", "partition-size")
)


def is_autopilot(nodes: NodeIndex) -> bool:
    first = next(nodes.each(nodes.known), None)
    return first is not None and first.name.startswith(_NODE_PREFIX) and "cloud.google.com/gke-nodepool" in first.labels


def accelerators(hardware: Hardware, gpu: Gpu) -> list[str]:
    """The whole cards that will do, the best first."""
    devices = {value: hardware.read({ACCELERATOR: value}, DEFAULT_RESOURCE["nvidia"]) for value in _OFFERED}
    fitting = [value for value in _OFFERED if gpu.vendor == "nvidia" and objection(gpu, devices[value]) is None]
    preferred = [
        value for model in gpu.preferred_models for value in fitting if model_key(model) in devices[value].names
    ]
    return list(dict.fromkeys(preferred + fitting))
