"""Which container is the desktop, what the Pod asks for already, and the resources that a profile adds."""

import re
from typing import NamedTuple

from deskfit.fleet.fleet import Fleet
from deskfit.model.fields import InvalidObject, Json, Labels, Path, get_list, get_map, get_str, wrong_type
from deskfit.model.names import CONTAINER_ANNOTATION
from deskfit.model.resources import get_quantities, to_units
from deskfit.profiles.gpu.naming import vendor_of
from deskfit.profiles.gpu.spec import Gpu, resource_objection
from deskfit.profiles.pod_edit import PodEdit
from deskfit.profiles.schema import DesktopProfile, Resources

_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
_LONGEST_NAME = 63
# Containers that meshes, agents and log shippers add, by their names or those of their images.
_SIDECAR = re.compile(
    "(.*[-_])?(proxy|proxyv2|sidecar|exporter|collector|reloader)"
    "|envoy|nginx|haproxy|caddy|traefik|coturn|guacd|cloudflared|tailscale|consul-dataplane|kuma-dp|daprd"
    "|(vault|jaeger|datadog|elastic|grafana|cloudwatch)-agent|otc-container|otel.*|xray-daemon"
    "|fluent-?bit|fluentd|filebeat|promtail|alloy|vector|git-sync"
)
_ANNOTATION = "kubernetes.io/limit-ranger"
_LIMIT_SET = re.compile(r"(.+) limit for (?:init )?container (.+)")


class ProfileConflict(Exception):
    """The Pod contradicts its profile."""

    def __init__(self, path: Path, message: str) -> None:
        super().__init__(message)
        self.path = path


class Container(NamedTuple):
    name: str
    at: Path
    stays: bool  # false for an init container that ends before the desktop starts
    requests: Json
    limits: Json
    image: object = None

    def mentions(self, resource: str) -> bool:
        return resource in self.limits or resource in self.requests

    @property
    def is_sidecar(self) -> bool:
        image = self.image[-512:] if isinstance(self.image, str) else ""
        repository = image.partition("@")[0].rpartition("/")[2].partition(":")[0]
        return bool(_SIDECAR.fullmatch(self.name) or _SIDECAR.fullmatch(repository))

    def place(self, resource: str) -> Path:
        return (*self.at, "resources", "limits" if resource in self.limits else "requests", resource)

    def amount(self, resource: str) -> int:
        side = "limits" if resource in self.limits else "requests"
        entry = {side: {resource: self.limits.get(resource, self.requests.get(resource))}}
        return to_units(resource, get_quantities(entry, side, (*self.at, "resources"))[resource])


def read_containers(spec: Json) -> list[Container]:
    """Reads a Pod's containers, followed by its init containers."""
    found = []
    for key in ("containers", "initContainers") if "initContainers" in spec else ("containers",):
        for index, raw in enumerate(get_list(spec, key, ("spec",))):
            found.append(_read_container(raw, ("spec", key, index)))
        if not found:
            raise InvalidObject(("spec", "containers"), "a pod needs at least one container")
    return found


def _read_container(raw: object, at: Path) -> Container:
    if not isinstance(raw, dict):
        raise wrong_type(at, "a mapping", raw)
    if len(name := get_str(raw, "name", at)) > _LONGEST_NAME:
        raise InvalidObject((*at, "name"), f"is longer than {_LONGEST_NAME} characters")
    requests: Json = {}
    limits: Json = {}
    if resources := get_map(raw, "resources", at):
        where = (*at, "resources")
        requests, limits = get_map(resources, "requests", where), get_map(resources, "limits", where)
    stays = at[1] == "containers" or raw.get("restartPolicy") == "Always"
    return Container(name, at, stays, requests, limits, raw.get("image"))


class Request(NamedTuple):
    container: Container
    resource: str
    amount: int


def device_requests(containers: list[Container], named: frozenset[str]) -> list[Request]:
    """Lists the containers' GPU requests, 0 included. `named` holds further resources to count as GPUs."""
    return [
        Request(container, name, container.amount(name))
        for container in containers
        if container.limits or container.requests
        for name in container.limits | container.requests
        if name not in ("cpu", "memory") and (name in named or vendor_of(str(name)))
    ]


def desktop_container(
    containers: list[Container], annotations: Labels, asking: list[Container], earlier: str
) -> list[Container]:
    """Returns the desktop's container or, if that has to be guessed, all candidates, with the guess first.

    `earlier` is the choice of a first pass: another webhook may have put a container in front since.
    """
    if named := annotations.get(CONTAINER_ANNOTATION):
        for container in containers:
            if container.name == named and container.stays:
                return [container]
        names = ", ".join(container.name for container in containers[:8] if container.stays)
        path = ("metadata", "annotations", CONTAINER_ANNOTATION)
        raise ProfileConflict(
            path, f"{CONTAINER_ANNOTATION} names the container {named[:63]!r}, but the pod has {names}"
        )
    if asking:
        return asking[:1]
    for name in (earlier, annotations.get(_DEFAULT_CONTAINER)):
        for container in containers if name else ():
            if container.name == name and container.stays:
                return [container]
    if len(containers) == 1:
        return containers
    ordinary = [container for container in containers if container.at[1] == "containers"]
    return [container for container in ordinary if not container.is_sidecar] or ordinary


def check_requests(asked: list[Request], desktop: Container, profile: DesktopProfile, gpu: Gpu) -> None:
    resource, total = asked[0].resource, sum(each.amount for each in asked if each.container.stays)
    elsewhere = all(each.container is not desktop for each in asked)
    for container, name, amount in asked:
        reason = "gives it a claim for its GPU" if gpu.uses_dra else resource_objection(gpu, name)
        if name != (gpu.resource_name or resource):
            reason = reason or (f"asks for {gpu.resource_name}" if gpu.resource_name else f"gives it {resource} alone")
        elif amount > gpu.count or (container.stays and total != gpu.count):
            reason = reason or f"gives the pod {gpu.count}" + (f", not {total}" if total > amount else "")
        elif container.stays and elsewhere:
            reason = reason or f"gives the GPU to container {desktop.name}, which {CONTAINER_ANNOTATION} names"
        if reason:
            message = f"container {container.name} asks for {amount} {name}, but profile {profile.name} {reason}"
            raise ProfileConflict(container.place(name), message)


def device_amounts(resource: str, count: int) -> Json:
    """Builds an equal request and limit for a device, as the API server would write them."""
    return {"limits": {resource: str(count)}, "requests": {resource: str(count)}}


def set_device(draft: PodEdit, container: Container, resource: str, count: int) -> None:
    draft.merge(container.at, "resources", device_amounts(resource, count))


def own_amount_conflict(container: Container, resource: str, count: int, profile: DesktopProfile) -> ProfileConflict:
    asked = f"container {container.name} asks for {container.amount(resource)} {resource}"
    return ProfileConflict(container.place(resource), f"{asked}, but profile {profile.name} needs {count}")


def add_defaults(amounts: Json, spec: Json, each: list[Container], container: Container, defaults: Resources) -> None:
    """Adds the profile's defaults to `amounts`, except beside a user's request or limit, which they may contradict."""
    for name, side, amount in defaults.amounts:
        if not container.mentions(name) and not ("resources" in spec and _set_for_pod(spec, each, name)):
            amounts.setdefault(side, {})[name] = amount


def _set_for_pod(spec: Json, containers: list[Container], name: str) -> bool:
    """Whether pod-level resources set this resource. The containers' requests may not exceed those."""
    if not (whole := get_map(spec, "resources", ("spec",))):
        return False
    requests, limits = (get_map(whole, side, ("spec", "resources")) for side in ("requests", "limits"))
    # Once a pod has any limit of its own, the API server gives it the sum of its containers' requests.
    summed = bool(limits) and any(container.mentions(name) for container in containers)
    return name in requests or name in limits or summed


def defaulted(
    requests: list[Request], containers: list[Container], annotations: Labels, fleet: Fleet, namespace: str
) -> list[Request]:
    """Returns the device requests that a LimitRange filled in as defaults."""
    if note := annotations.get(_ANNOTATION):
        noted = _noted(note)
        return [each for each in requests if (each.container.name, each.resource) in noted]
    # A Pod that no API server has seen has no such note. A default is then what every container has alike.
    found = []
    for limit_range in fleet.limit_ranges.get(namespace, {}).values():
        for resource, milli in limit_range.default_limits.items():
            alike = [each for each in requests if each.resource == resource and each.amount * 1000 == milli]
            found += alike if len(alike) == len(containers) or not milli else []
    return found


def _noted(note: str) -> set[tuple[str, str]]:
    """Parses LimitRanger's annotation into the container and resource of each limit that it set.

    It reads "LimitRanger plugin set: cpu, memory request for container a; cpu limit for container a".
    """
    parts = (_LIMIT_SET.fullmatch(part) for part in note.partition(": ")[2].split("; ") if len(part) < 2048)
    return {(part[2], resource) for part in parts if part for resource in part[1].split(", ")}
