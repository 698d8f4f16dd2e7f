"""What a pod's claims demand of its node, worked out once for all of the volume plugins."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count, islice
from typing import NamedTuple

from deskfit.fleet.bits import Bits
from deskfit.fleet.fleet import Fleet
from deskfit.fleet.nodes import NodeIndex
from deskfit.model import kinds
from deskfit.model.pods import PodShape
from deskfit.model.resources import format_units
from deskfit.model.selectors import NodeTerm, Requirement, Selector
from deskfit.model.storage import LEGACY_TOPOLOGY, TOPOLOGY_LABELS, Claim, StorageClass, Volume, ephemeral_claims
from deskfit.model.workloads import Workload, ordinal_range, volume_claim_templates
from deskfit.scheduler.scenario import Scenario
from deskfit.scheduler.volume_indexes import NO_POOLS, classes_on_offer, storage_pools


class Provisioning(NamedTuple):
    """A volume that is yet to be made, by a driver that reports where it has room."""

    storage_class: str
    size: int
    nodes: Bits  # those that have room for it

    def __str__(self) -> str:
        return f"{format_units('storage', self.size)} free in StorageClass {self.storage_class}"


@dataclass
class VolumeConstraints:
    """The claims of one pod, added up. The mappings are by the name of the claim."""

    places: dict[str, tuple[NodeTerm, ...]] = field(default_factory=dict)  # one term of each must hold
    zones: dict[str, Selector] = field(default_factory=dict)  # from its volume's labels
    provisioning: dict[str, Provisioning] = field(default_factory=dict)
    blocked: list[str] = field(default_factory=list)  # why no pod can be placed for now
    unmodelled: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)  # claims whose volume is not known
    # Claims of which each replica has its own. The fields below hold only the others, which the replicas share.
    private: set[str] = field(default_factory=set)
    exclusive: list[str] = field(default_factory=list)  # they admit one pod
    unsettled: list[str] = field(default_factory=list)  # they will be bound near the first pod to use them
    # They are attached to one node at a time. False: unless a CSIDriver that is not in the view says otherwise.
    single_node: dict[str, bool] = field(default_factory=dict)

    def add(self, fleet: Fleet, name: str, claim: Claim | None) -> None:
        if claim is None:
            if kinds.VOLUME_CLAIM.name in fleet.listed:
                self.blocked.append(f"claim {name} does not exist")
            else:
                self.unchecked.append(name)
            return
        if claim.single_pod and name not in self.private:
            self.exclusive.append(name)
        if claim.deleted:
            self.blocked.append(f"claim {name} is being deleted")
        elif not claim.volume:
            self._add_unbound(fleet, name, claim)
        elif (volume := fleet.volumes.get(claim.volume)) is None:
            self.unchecked.append(name)
        else:
            if volume.node_terms:
                self.places[name] = volume.node_terms
            if volume.zones:
                self.zones[name] = volume.zones
            if volume.single_node:
                self._add_single_node(fleet, name, claim, volume.driver)

    def _add_single_node(self, fleet: Fleet, name: str, claim: Claim, driver: str) -> None:
        """Notes a shared claim that attaches to one node at a time. CSI volumes attach unless a CSIDriver says no."""
        if not driver or claim.single_pod or name in self.private:
            return
        declared = fleet.store(kinds.CSI_DRIVER).get(driver)
        if declared is None:
            self.single_node[name] = bool(claim.volume) and kinds.CSI_DRIVER.name in fleet.listed
        elif declared.attaches:
            self.single_node[name] = True

    def _add_unbound(self, fleet: Fleet, name: str, claim: Claim) -> None:
        class_name = class_of(fleet, claim)
        storage = fleet.storage_classes.get(class_name)
        if storage is None:
            self._add_classless(fleet, name, claim, class_name)
            return
        if claim.single_node:
            self._add_single_node(fleet, name, claim, storage.driver)
        if not storage.waits_for_pod:
            if claim.planned:
                self.unchecked.append(name)
            else:
                self.blocked.append(f"claim {name} is not bound yet")
        elif not storage.provisions:
            self.unmodelled.append(f"claim {name} waits to be matched with a ready-made volume")
        else:
            self._add_provisioned(fleet, name, claim, class_name, storage)

    def _add_classless(self, fleet: Fleet, name: str, claim: Claim, class_name: str) -> None:
        """Adds a claim with no known StorageClass. Nothing provisions it, but it may bind to an existing volume."""
        if kinds.STORAGE_CLASS.name not in fleet.listed or (claim.planned and class_name in classes_on_offer(fleet)):
            self.unchecked.append(name)
        elif class_name:
            self.blocked.append(f"StorageClass {class_name} of claim {name} does not exist")
        elif claim.planned and kinds.VOLUME.name not in fleet.listed:
            self.unchecked.append(name)
        else:
            default = "" if claim.storage_class == "" else ", the cluster has no default one"
            self.blocked.append(f"claim {name} names no StorageClass{default}, and it has no volume yet")

    def _add_provisioned(self, fleet: Fleet, name: str, claim: Claim, class_name: str, storage: StorageClass) -> None:
        if name not in self.private:
            self.unsettled.append(name)
        provisioning = _provisioning(fleet, class_name, storage, claim.size)
        if storage.node_terms is None and provisioning is None:
            return
        # The scheduler tries the class's unclaimed volumes first, and those need neither topology nor capacity.
        if class_name in classes_on_offer(fleet):
            self.unchecked.append(name)
            return
        if storage.node_terms:
            self.places[name] = storage.node_terms
        if provisioning and not claim.selected_node:  # otherwise the room is being taken for this very claim
            self.provisioning[name] = provisioning

    def by_affinity(self, nodes: NodeIndex) -> Bits:
        bits = nodes.known
        for terms in self.places.values():
            bits &= nodes.matching_any(terms)
        return bits

    def by_zone(self, nodes: NodeIndex) -> Bits:
        bits = nodes.known
        for rules in self.zones.values():
            bits &= in_zones(nodes, rules)
        return bits

    def allowed(self, nodes: NodeIndex) -> Bits:
        return self.by_affinity(nodes) & self.by_zone(nodes)

    def open_nodes(self, at: Scenario) -> Bits:
        """Returns the nodes that the claims allow. At best, what is missing is made, and others give storage back."""
        bits = self.allowed(at.fleet.nodes)
        if at.others_leave:
            return bits
        for provisioning in self.provisioning.values():
            bits &= provisioning.nodes
        return 0 if self.blocked else bits

    @property
    def restricts(self) -> bool:
        return bool(self.places or self.zones or self.provisioning or self.blocked)

    def shortages(self) -> list[str]:
        """Lists what keeps the pod off some or all nodes for now."""
        needs = [f"claim {name} needs a node with {wanted}" for name, wanted in self.provisioning.items()]
        return self.blocked + needs


def in_zones(nodes: NodeIndex, rules: Selector) -> Bits:
    """Returns the nodes that a volume's zone and region labels allow. A node with no such label at all passes."""
    bits = nodes.known
    for key, _, values in rules:
        met = nodes.meeting(Requirement(key, "In", values))
        if key in LEGACY_TOPOLOGY:
            met |= nodes.meeting(Requirement(LEGACY_TOPOLOGY[key], "In", values)) & ~nodes.having.get(key, 0)
        bits &= met
    return bits | nodes.matching(tuple(Requirement(key, "DoesNotExist") for key in TOPOLOGY_LABELS))


def class_of(fleet: Fleet, claim: Claim) -> str:
    """Returns the name of a claim's StorageClass: its own, else the newest default, else an empty string."""
    if claim.storage_class is not None:
        return claim.storage_class
    defaults = sorted(name for name, found in fleet.storage_classes.items() if found.default)
    return max(defaults, key=lambda name: fleet.storage_classes[name].created, default="")


def driver_of(fleet: Fleet, claim: Claim) -> str:
    source: Volume | StorageClass | None = fleet.volumes.get(claim.volume)
    source = source or fleet.storage_classes.get(class_of(fleet, claim))
    return source.driver if source else ""


def _provisioning(fleet: Fleet, class_name: str, storage: StorageClass, size: int) -> Provisioning | None:
    driver = fleet.store(kinds.CSI_DRIVER).get(storage.driver)
    if not size or not driver or not driver.reports_capacity or kinds.STORAGE_CAPACITY.name not in fleet.listed:
        return None
    return Provisioning(class_name, size, storage_pools(fleet).get(class_name, NO_POOLS).nodes_with(size))


def outside_limit_ranges(fleet: Fleet, namespace: str, claims: Mapping[str, Claim]) -> Iterator[str]:
    """Yields why a LimitRange would refuse any of these claims that does not exist yet."""
    for range_name, limit_range in fleet.limit_ranges.get(namespace, {}).items():
        for item in (item for item in limit_range.items if item.type == kinds.VOLUME_CLAIM.name):
            for name, claim in claims.items():
                milli, about = claim.size * 1000, f"claim {name} of {format_units('storage', claim.size)}"
                if claim.planned and milli < item.least.get("storage", 0):
                    yield f"{about} is below the minimum of LimitRange {range_name}"
                elif claim.planned and milli > item.most.get("storage", milli):
                    yield f"{about} is above the maximum of LimitRange {range_name}"


def has_volumes(pod: PodShape) -> bool:
    return bool(pod.claims or pod.planned_claims or pod.spec.get("volumes"))


def private_claims(fleet: Fleet, pod: PodShape) -> Mapping[str, Claim]:
    """Returns the claims of which each replica has its own: a StatefulSet's, and those of ephemeral volumes."""
    existing = fleet.claims.get(pod.namespace, {})
    planned = {name: existing.get(name, claim) for name, claim in (pod.planned_claims or {}).items()}
    return planned | ephemeral_claims(pod.spec, ("spec",))


def volume_constraints(fleet: Fleet, pod: PodShape) -> VolumeConstraints:
    """Adds up a pod's claims. A StatefulSet's differ for each replica, so they count only if mounted by name."""
    volumes = VolumeConstraints()
    existing, ephemeral = fleet.claims.get(pod.namespace, {}), ephemeral_claims(pod.spec, ("spec",))
    planned = pod.planned_claims or {}
    volumes.private = {*planned, *ephemeral}
    for name in dict.fromkeys(pod.claims):
        volumes.add(fleet, name, existing.get(name) or planned.get(name))
    for name, claim in ephemeral.items():
        volumes.add(fleet, name, claim)
    return volumes


# Later ordinals are taken to have no claims yet.
_MOST_ORDINALS = 10_000


class Ordinals(NamedTuple):
    """Consecutive replicas whose claims allow the same nodes."""

    size: int
    volumes: VolumeConstraints
    claims: dict[str, Claim]  # of the first of them, by name, each with its template


def ordinals(fleet: Fleet, workload: Workload, wanted: int, placed: frozenset[int] = frozenset()) -> list[Ordinals]:
    """Groups a StatefulSet's first `wanted` ordinals outside `placed` into runs, by what their claims allow."""
    templates = volume_claim_templates(workload)
    if not templates:
        return []

    def claims_of(ordinal: int) -> dict[str, Claim]:
        return {f"{name}-{workload.name}-{ordinal}": claim for name, claim in templates.items()}

    existing = fleet.claims.get(workload.namespace, {})
    fresh = VolumeConstraints(private=set(templates))
    for name, claim in templates.items():
        fresh.add(fleet, name, claim)
    fresh.blocked += outside_limit_ranges(fleet, workload.namespace, templates)
    looked_at = min(wanted, _MOST_ORDINALS // len(templates)) if existing else 0
    runs: list[Ordinals] = []
    numbers = (ordinal for ordinal in count(ordinal_range(workload).start) if ordinal not in placed)
    for ordinal in islice(numbers, looked_at):
        names = claims_of(ordinal)
        volumes = fresh
        if any(name in existing for name in names):
            volumes = VolumeConstraints(private=set(names))
            for name, claim in names.items():
                volumes.add(fleet, name, existing.get(name, claim))
        _extend(runs, 1, volumes, names)
    if wanted > looked_at:
        _extend(runs, wanted - looked_at, fresh, claims_of(next(numbers)))
    return runs


def _extend(runs: list[Ordinals], size: int, volumes: VolumeConstraints, claims: dict[str, Claim]) -> None:
    if runs and runs[-1].volumes is volumes:
        runs[-1] = runs[-1]._replace(size=runs[-1].size + size)
    else:
        runs.append(Ordinals(size, volumes, claims))
