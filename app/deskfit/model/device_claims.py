"""What pods ask for: ResourceClaims, their templates, and a pod's references to them."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from deskfit.model.device_slices import device_id, get_expressions, get_long
from deskfit.model.fields import (
    InvalidObject,
    Json,
    Path,
    descend,
    each_map,
    get_bool,
    get_list,
    get_map,
    get_str,
    get_strings,
    identity,
)
from deskfit.model.selectors import NodeTerm, get_node_terms

# The API server's limits.
MOST_DEVICES = 32  # in one claim; also the most requests, selectors of a request, and constraints
MOST_ALTERNATIVES = 8
MOST_USERS = 256  # pods that share one claim

_MOST_TEXT = 64 << 10  # the most selector text that is kept of one claim; a legal one can have a megabyte
POD_CLAIM_NAME = "resource.kubernetes.io/pod-claim-name"


class Alternative(NamedTuple):
    """One way to meet a request: its `exactly`, or one entry of its `firstAvailable`."""

    name: str  # REQUEST or REQUEST/ENTRY, as constraints call it
    device_class: str
    selectors: tuple[str, ...]
    amount: int | None  # None for allocationMode: All
    admin_access: bool = False
    has_tolerations: bool = False


Request = tuple[Alternative, ...]


class MatchAttribute(NamedTuple):
    attribute: str
    requests: tuple[str, ...]  # none means all

    def covers(self, alternative: Alternative) -> bool:
        names = self.requests
        return not names or alternative.name in names or alternative.name.partition("/")[0] in names


class ClaimSpec(NamedTuple):
    requests: tuple[Request, ...]
    constraints: tuple[MatchAttribute, ...] = ()
    unmodelled: str = ""  # a phrase that follows "the claim"

    @property
    def alternatives(self) -> list[Alternative]:
        return [alternative for request in self.requests for alternative in request]


@dataclass(frozen=True, slots=True, eq=False)
class ResourceClaim:
    """A parsed ResourceClaim. Compared by identity, so that a tuple of all claims is a cheap cache key."""

    namespace: str
    name: str
    spec: ClaimSpec
    allocated: bool
    devices: tuple[str, ...]  # the ids of those that it keeps from other claims
    nodes: tuple[NodeTerm, ...] | None  # where the allocation can be used; None is anywhere
    users: tuple[str, ...]  # the pods that it is reserved for; "" stands for a user of another kind
    owner: str  # the pod that it was made for from a template, if any
    entry: str  # its name in that pod's spec.resourceClaims
    terminating: bool


class ClaimReference(NamedTuple):
    """An entry of a pod's spec.resourceClaims. It names a template or a claim."""

    name: str
    template: str
    claim: str
    planned: ClaimSpec | None = None  # what it asks for, if that is known without a look at the cluster


def get_claim_references(spec: Json, at: Path) -> tuple[ClaimReference, ...]:
    if "resourceClaims" not in spec:
        return ()
    references = []
    for raw, where in each_map(spec, "resourceClaims", at):
        name = get_str(raw, "name", where)
        if "source" in raw:  # as it was written before Kubernetes 1.31
            raw, where = get_map(raw, "source", where), (*where, "source")
        template, claim = get_str(raw, "resourceClaimTemplateName", where), get_str(raw, "resourceClaimName", where)
        references.append(ClaimReference(name, template, claim))
    return tuple(references)


def with_templates(references: tuple[ClaimReference, ...], templates: Iterable[Json]) -> tuple[ClaimReference, ...]:
    """Fills in each reference's spec from the ResourceClaimTemplates that will be created along with the pod."""
    specs = {identity(template)[1]: parse_claim_template(template) for template in templates}
    return tuple(one._replace(planned=specs.get(one.template, one.planned)) for one in references)


def parse_claim_template(obj: Json) -> ClaimSpec:
    return _claim_spec(descend(obj, "spec", "spec"), ("spec", "spec"))


def parse_resource_claim(obj: Json) -> ResourceClaim:
    metadata, status = get_map(obj, "metadata", ()), get_map(obj, "status", ())
    allocation, at = get_map(status, "allocation", ("status",)), ("status", "allocation")
    results = each_map(get_map(allocation, "devices", at), "results", (*at, "devices"))
    owners = each_map(metadata, "ownerReferences", ("metadata",))
    namespace, name = identity(obj)
    return ResourceClaim(
        namespace=sys.intern(namespace),
        name=name,
        spec=_claim_spec(get_map(obj, "spec", ()), ("spec",)),
        allocated=status.get("allocation") is not None,
        devices=tuple(
            device_id(*(get_str(result, key, where) for key in ("driver", "pool", "device")))
            for result, where in results
            if not get_bool(result, "adminAccess", where)
        ),
        nodes=get_node_terms(allocation, "nodeSelector", at),
        users=tuple(
            get_str(user, "name", where) if user.get("resource") == "pods" else ""
            for user, where in each_map(status, "reservedFor", ("status",))
        ),
        owner=next((get_str(owner, "name", where) for owner, where in owners if owner.get("kind") == "Pod"), ""),
        entry=get_str(descend(obj, "metadata", "annotations"), POD_CLAIM_NAME, ("metadata", "annotations")),
        terminating=metadata.get("deletionTimestamp") is not None,
    )


def _claim_spec(spec: Json, at: Path) -> ClaimSpec:
    devices, at = get_map(spec, "devices", at), (*at, "devices")
    _limit(devices, "requests", at, MOST_DEVICES)
    _limit(devices, "constraints", at, MOST_DEVICES)
    unmodelled = "is written for an alpha version of the API" if "resourceClassName" in spec else ""
    requests = []
    for raw, where in each_map(devices, "requests", at):
        entries = _entries(raw, where)
        requests.append(tuple(_alternative(*entry) for entry in entries))
        if any(entry.get("capacity") for _, entry, _ in entries):
            unmodelled = "asks for a share of a device's capacity"
        if any(entry.get("allocationMode") not in (None, "", "ExactCount", "All") for _, entry, _ in entries):
            unmodelled = "has an allocation mode of a newer Kubernetes"
        if any(entry.get("derivedAttributes") for _, entry, _ in entries):
            unmodelled = "derives attributes"
    constraints = []
    for raw, where in each_map(devices, "constraints", at):
        if attribute := get_str(raw, "matchAttribute", where):
            constraints.append(MatchAttribute(attribute, get_strings(raw, "requests", where)))
        else:
            unmodelled = "has a constraint other than matchAttribute"
    parsed = ClaimSpec(tuple(requests), tuple(constraints), unmodelled)
    size = sum(len(text) + 1 for one in parsed.alternatives for text in (one.name, *one.selectors))
    if size > _MOST_TEXT:  # the counts are kept, for quotas
        bare = tuple(tuple(one._replace(selectors=()) for one in request) for request in requests)
        return ClaimSpec(bare, (), f"has more than {_MOST_TEXT >> 10} KiB of selectors")
    return _first_equal(parsed)


@lru_cache(maxsize=128)
def _first_equal(spec: ClaimSpec) -> ClaimSpec:
    """Interns a spec, so that the claims made from one template share one record."""
    return spec


def _entries(request: Json, at: Path) -> list[tuple[str, Json, Path]]:
    """A request's alternatives, each with its name and path."""
    name = get_str(request, "name", at)
    _limit(request, "firstAvailable", at, MOST_ALTERNATIVES)
    if request.get("firstAvailable"):
        listed = each_map(request, "firstAvailable", at)
        return [(f"{name}/{get_str(entry, 'name', where)}", entry, where) for entry, where in listed]
    if "exactly" in request:
        return [(name, get_map(request, "exactly", at), (*at, "exactly"))]
    return [(name, request, at)]  # v1beta1 has the fields on the request itself


def _alternative(name: str, raw: Json, at: Path) -> Alternative:
    device_class = get_str(raw, "deviceClassName", at)
    if not device_class:
        raise InvalidObject((*at, "deviceClassName"), "a request for devices needs a class")
    _limit(raw, "selectors", at, MOST_DEVICES)
    amount = None if raw.get("allocationMode") == "All" else get_long(raw, "count", at, 1) or 1
    return Alternative(
        name,
        device_class,
        get_expressions(raw, at),
        amount,
        get_bool(raw, "adminAccess", at),
        bool(raw.get("tolerations")),
    )


def _limit(parent: Json, key: str, at: Path, most: int) -> None:
    if (found := len(get_list(parent, key, at))) > most:
        raise InvalidObject((*at, key), f"has {found} items; Kubernetes allows {most}")


def made_claims(pod: Json) -> list[ClaimReference]:
    """Returns a Pod's claim references, with the claim that was made from each template where there is one."""
    statuses = each_map(get_map(pod, "status", ()), "resourceClaimStatuses", ("status",))
    made = {get_str(status, "name", at): get_str(status, "resourceClaimName", at) for status, at in statuses}
    return [
        ClaimReference(one.name, "", made[one.name]) if made.get(one.name) else one
        for one in get_claim_references(get_map(pod, "spec", ()), ("spec",))
    ]
