"""A Pod as it arrives for injection, read once."""

from typing import NamedTuple

from deskfit.fleet.fleet import Fleet
from deskfit.model import kinds
from deskfit.model.fields import Json, Labels, get_labels, get_list, get_map
from deskfit.model.names import APPLIED_ANNOTATION
from deskfit.profiles.claims import has_shareable_devices, own_gpu_claim
from deskfit.profiles.containers import Container, Request, defaulted, device_requests, read_containers
from deskfit.profiles.hardware import Hardware
from deskfit.profiles.record import Record, read_record, withdraw
from deskfit.profiles.schema import DesktopProfile


class IncomingPod(NamedTuple):
    pod: Json  # without what another profile, or an earlier version of this one, gave it for its GPU
    withdrawn: list[Json]  # the patch that took that out
    namespace: str
    spec: Json
    labels: Labels
    annotations: Labels
    containers: list[Container]
    gpu_requests: list[Request]  # for more than 0, and not a LimitRange's
    defaults: list[Request]  # the amounts of devices that a LimitRange filled in
    gpu_claim: str | None  # the name of its own claim for a GPU
    earlier: Record | None  # what a first pass with this very profile left
    is_launcher: bool  # of a KubeVirt VM; anyone can claim that by a label, so it excuses nothing
    sees_shareable_devices: bool = False

    @property
    def spreads(self) -> bool:
        """Whether it has a hard spread constraint."""
        if "topologySpreadConstraints" not in self.spec:
            return False
        rules = get_list(self.spec, "topologySpreadConstraints", ("spec",))
        return any(isinstance(r, dict) and r.get("whenUnsatisfiable") != "ScheduleAnyway" for r in rules)

    def is_default(self, container: Container, resource: str) -> bool:
        return any(each.container is container and each.resource == resource for each in self.defaults)


def read_pod(pod: Json, profile: DesktopProfile, namespace: str, hardware: Hardware, fleet: Fleet) -> IncomingPod:
    """Reads a Pod for injection, first undoing the GPU of another profile or version. Raises InvalidObject."""
    metadata, spec = get_map(pod, "metadata", ()), get_map(pod, "spec", ())
    labels = get_labels(metadata, "labels", ("metadata",))
    annotations = get_labels(metadata, "annotations", ("metadata",))
    earlier = read_record(annotations[APPLIED_ANNOTATION]) if APPLIED_ANNOTATION in annotations else None
    if earlier and (earlier.profile != profile.name or earlier.digest != profile.digest):
        fresh = withdraw(pod, hardware)
        return read_pod(fresh.pod, profile, namespace, hardware, fleet)._replace(withdrawn=fresh.patch)
    containers, wanted = read_containers(spec), profile.spec
    requests = device_requests(containers, wanted.device_names) if wanted.gpu or wanted.networks else []
    asked: list[Request] = []
    defaults: list[Request] = []
    if requests:
        defaults = defaulted(requests, containers, annotations, fleet, namespace)
        defaults = [
            each for each in defaults if not (earlier and each.amount and _was_injected(each, earlier, profile))
        ]
        asked = _own_gpu_requests(requests, defaults, profile)
    claim = own_gpu_claim(pod, namespace, fleet) if wanted.gpu and spec.get("resourceClaims") else None
    is_launcher = labels.get("kubevirt.io") == "virt-launcher"
    shareable = bool(fleet.store(kinds.RESOURCE_SLICE)) and has_shareable_devices(fleet)
    return IncomingPod(
        pod,
        [],
        namespace,
        spec,
        labels,
        annotations,
        containers,
        asked,
        defaults,
        claim,
        earlier,
        is_launcher,
        shareable,
    )


def _own_gpu_requests(requests: list[Request], defaults: list[Request], profile: DesktopProfile) -> list[Request]:
    skipped, networks = set(map(id, defaults)), profile.spec.network_resources
    own = [each for each in requests if each.amount and id(each) not in skipped and each.resource not in networks]
    return own if profile.spec.gpu else []


def _was_injected(request: Request, earlier: Record, profile: DesktopProfile) -> bool:
    """Whether a first pass wrote this request over a default. LimitRanger's annotation still calls it a default."""
    is_gpu = (request.container.name, request.resource) == (earlier.container, earlier.resource)
    return is_gpu or request.resource in profile.spec.network_resources
