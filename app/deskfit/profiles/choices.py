"""A choice is the one GPU resource that a Pod requests, which cannot change, and the profile tier that it meets."""

from typing import NamedTuple

from deskfit.profiles.gpu.spec import Gpu, resource_objection
from deskfit.profiles.hardware import Hardware, vm_objection
from deskfit.profiles.incoming import IncomingPod
from deskfit.profiles.schema import DesktopProfile


class Choice(NamedTuple):
    tier: int  # an index into the profile's tiers: 0 is its gpu section, and its fallbacks follow
    resource: str  # empty for no GPU, and for a GPU that comes through a claim


NO_GPU = Choice(0, "")


def settled_choice(
    pod: IncomingPod, profile: DesktopProfile, offered: tuple[Choice, ...], hardware: Hardware
) -> Choice | None:
    """The choice that the Pod's own request, or a first pass, has made already."""
    tiers, earlier = profile.spec.tiers, pod.earlier
    recorded = earlier.tier if earlier and earlier.tier < len(tiers) else None
    if pod.gpu_requests:
        _, resource, amount = pod.gpu_requests[0]
        amount = sum(each.amount for each in pod.gpu_requests if each.container.stays) or amount
        possible = [
            Choice(tier, resource) for tier, gpu in enumerate(tiers) if _allows(gpu, resource, amount, hardware)
        ]
        # With none, the first tier's own check says what is wrong with the request.
        return min(possible, key=lambda each: (each.tier != recorded, each not in offered), default=Choice(0, resource))
    if pod.gpu_claim:
        return Choice(0, "")
    if pod.is_launcher:
        # Only its VM can name a device, so there is nothing to choose.
        return offered[-1] if tiers[-1] is None else offered[0]
    if recorded is None:
        return None
    # Anyone can write the annotation, so it settles only a tier that leaves no request to show for it.
    gpu = tiers[recorded]
    if gpu is None or gpu.uses_dra:
        return next(each for each in offered if each.tier == recorded)
    return None


def _allows(gpu: Gpu | None, resource: str, amount: int, hardware: Hardware) -> bool:
    if gpu is None or gpu.uses_dra or amount != gpu.count:
        return False
    if vm_objection(hardware, gpu, resource):
        return False
    return gpu.resource_name in (None, resource) and resource_objection(gpu, resource) is None
