"""What a pod's claims ask for, and what they count against a ResourceQuota."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from deskfit.fleet.fleet import Fleet
from deskfit.fleet.pods import as_column
from deskfit.model import kinds
from deskfit.model.device_claims import MOST_DEVICES, ClaimReference, ClaimSpec, ResourceClaim
from deskfit.model.kinds import AnyKind
from deskfit.model.pod_info import PodInfo
from deskfit.model.pods import PodShape
from deskfit.scheduler.devices.cel import Unmodelled
from deskfit.scheduler.scenario import Scenario

MOST_CLAIMS = 16
MOST_OPTIONS = 60  # alternatives in all of them
CLAIMS = "count/resourceclaims.resource.k8s.io"
PER_CLASS = ".deviceclass.resource.k8s.io/devices"


class Needs(NamedTuple):
    each: tuple[ClaimSpec, ...] = ()  # from templates: every replica gets its own
    once: tuple[ResourceClaim, ...] = ()  # shared, and allocated for the first replica
    pinned: tuple[ResourceClaim, ...] = ()  # shared, and allocated for pods that stay
    absent: tuple[str, ...] = ()  # what has to be created first, in words

    @property
    def to_allocate(self) -> list[ClaimSpec]:
        return [*(claim.spec for claim in self.once), *self.each]

    @property
    def oversized(self) -> int:
        """The size of a claim that asks for more devices than one can hold, if there is one."""
        sizes = (sum(min(one.amount or 1 for one in request) for request in spec.requests) for spec in self.to_allocate)
        return next((size for size in sizes if size > MOST_DEVICES), 0)


def template_of(fleet: Fleet, namespace: str, reference: ClaimReference) -> ClaimSpec | None:
    return reference.planned or fleet.store(kinds.CLAIM_TEMPLATE, namespace).get(reference.template)


def needs_of(at: Scenario, namespace: str, references: Iterable[ClaimReference]) -> Needs:
    """Resolves a pod's claim references into what must be allocated, is allocated or is missing. Raises Unmodelled."""
    fleet = at.fleet
    each: list[ClaimSpec] = []
    shared: dict[str, ResourceClaim] = {}
    absent: list[str] = []
    for reference in references:
        if len(each) + len(shared) + len(absent) >= MOST_CLAIMS:
            raise Unmodelled(f"the pod has more than {MOST_CLAIMS} device claims")
        if spec := template_of(fleet, namespace, reference):
            each.append(spec)
        elif reference.template:
            absent.append(_absent(fleet, kinds.CLAIM_TEMPLATE, reference.template))
        elif (claim := fleet.store(kinds.RESOURCE_CLAIM, namespace).get(reference.claim)) is None:
            absent.append(_absent(fleet, kinds.RESOURCE_CLAIM, reference.claim))
        elif claim.terminating:
            absent.append(f"ResourceClaim {claim.name} is being deleted")
        elif claim.owner and not claim.allocated:  # it was made for the one Pod that is being explained
            each.append(claim.spec)
        else:
            shared[claim.name] = claim
    pinned = tuple(claim for claim in shared.values() if claim.allocated and stays_reserved(at, claim))
    needs = Needs(tuple(each), tuple(claim for claim in shared.values() if claim not in pinned), pinned)
    alternatives = [alternative for spec in needs.to_allocate for alternative in spec.alternatives]
    if len(alternatives) > MOST_OPTIONS:
        raise Unmodelled(f"the pod's claims hold more than {MOST_OPTIONS} requests and alternatives")
    if phrase := next((spec.unmodelled for spec in needs.to_allocate if spec.unmodelled), None):
        raise Unmodelled(f"a device claim {phrase}")
    if len({alternative.admin_access for alternative in alternatives}) > 1:
        raise Unmodelled("the pod's claims mix adminAccess with ordinary requests")
    classes = {alternative.device_class for alternative in alternatives} - fleet.store(kinds.DEVICE_CLASS).keys()
    absent += [_absent(fleet, kinds.DEVICE_CLASS, name) for name in sorted(classes)]
    return needs._replace(absent=tuple(absent))


def _absent(fleet: Fleet, kind: AnyKind, name: str) -> str:
    if kind.name not in fleet.listed:
        raise Unmodelled(f"{kind.name} {name[:253]} is not in the view, and it decides where these pods can run")
    return f"{kind.name} {name[:253]} does not exist" + (" in this namespace" if kind.namespaced else "")


def stays_reserved(at: Scenario, claim: ResourceClaim) -> bool:
    """Tells whether a claim surely keeps its devices, which it does until its last user has gone."""
    known = at.fleet.pods.slot_of.get(claim.namespace, {})
    slots = [known[user] for user in claim.users if user in known]
    # A pod that a view of all pods lacks has gone, or a what-if has taken it away.
    unseen = "" in claim.users or (len(slots) < len(claim.users) and kinds.POD.name not in at.fleet.listed)
    return (unseen and not at.others_leave) or bool(slots and staying(at, slots))


def staying(at: Scenario, slots: Collection[int]) -> list[int]:
    """Returns the pods among these that surely keep their node. A DaemonSet's does, as it would come back at once."""
    sure, unsure = (column.tolist() for column in at.split(as_column(slots)))
    pods = zip(unsure, at.fleet.pods.each(unsure), strict=True) if at.others_leave else ()
    return [*sure, *(slot for slot, pod in pods if pod.owner.is_per_node and slot not in at.lingering)]


def is_claim_key(key: str) -> bool:
    return key == CLAIMS or key.endswith(PER_CLASS)


def _charges(specs: Iterable[ClaimSpec]) -> Counter[str]:
    """Adds up what claims cost under each quota key. A request costs its largest count in every class that it names."""
    total: Counter[str] = Counter()
    for spec, claims in Counter(specs).items():
        total[CLAIMS] += claims
        for request in spec.requests:
            largest: Counter[str] = Counter()
            for alternative in request:
                largest |= {alternative.device_class + PER_CLASS: claims * (alternative.amount or MOST_DEVICES)}
            total.update(largest)
    return total


def charged_for_pod(fleet: Fleet, namespace: str, references: tuple[ClaimReference, ...]) -> Counter[str]:
    """Returns the quota charges for the claims that one new pod gets from its templates."""
    return _charges(filter(None, (template_of(fleet, namespace, one) for one in references[:MOST_CLAIMS])))


def claim_usage(at: Scenario, pod: PodShape, key: str, used: int | None) -> tuple[int, int, int] | None:
    """Returns what one pod takes of a quota's entry, what others use, and what the workload's own pods use."""
    fleet, pods = at.fleet, at.fleet.pods
    each = charged_for_pod(fleet, pod.namespace, pod.device_claims)[key]
    if not each:
        return None
    claims = fleet.store(kinds.RESOURCE_CLAIM, pod.namespace).values()
    at.budget.charge(len(claims) // 10)
    names = {own.name for own in pods.each(at.without)}
    own = _charges(claim.spec for claim in claims if claim.owner in names)[key]
    if used is None:
        used = _charges(claim.spec for claim in claims)[key]
    for assumed in pods.each(pods.unallocated.keys() - set(at.without)):
        if assumed.namespace == pod.namespace:
            used += charged_for_pod(fleet, pod.namespace, assumed.unallocated)[key]
    return each, max(0, used - own), own


def charged_for_old_pods(fleet: Fleet, key: str, before: PodShape, running: Sequence[PodInfo]) -> list[int]:
    """Returns each running pod's charge under a quota key or, with none running, that of the earlier template."""
    if not running:
        return [charged_for_pod(fleet, before.namespace, before.device_claims)[key]]
    owned: dict[str, list[ClaimSpec]] = {pod.name: [] for pod in running}
    for claim in fleet.store(kinds.RESOURCE_CLAIM, before.namespace).values():
        owned.get(claim.owner, []).append(claim.spec)
    return [_charges(specs)[key] for specs in owned.values()]


def why_no_claim(fleet: Fleet, namespace: str, reference: ClaimReference) -> str | None:
    """Says what keeps a pod's claim from being made from its template, if anything does."""
    if template_of(fleet, namespace, reference) is None:
        return f"ResourceClaimTemplate {reference.template} does not exist in this namespace"
    charges = charged_for_pod(fleet, namespace, (reference,))
    for name, quota in fleet.store(kinds.QUOTA, namespace).items():
        for key in filter(is_claim_key, quota.hard):
            used, hard = (quota.used or {}).get(key, 0), quota.hard[key]
            if not quota.scopes and charges[key] and used + charges[key] > hard:
                return f"quota {name} has {used} of {hard} {key} in use, and the claim takes {charges[key]}"
    return None


def claims_in_view(fleet: Fleet, namespace: str, key: str, pods: Iterable[PodInfo]) -> int:
    """Adds up what these pods' claims take of a quota's entry, made or not, and what claims of no pod take."""
    owned: dict[str, list[ClaimSpec]] = {}
    for claim in fleet.store(kinds.RESOURCE_CLAIM, namespace).values():
        owned.setdefault(claim.owner, []).append(claim.spec)
    charges = [_charges(owned.pop("", ()))]
    for pod in pods:
        charges.append(
            _charges(owned[pod.name]) if pod.name in owned else charged_for_pod(fleet, namespace, pod.unallocated)
        )
    return sum(one[key] for one in charges)
