"""The nodes that a pod's volumes can reach: by a volume's node affinity, or by where its class can make one."""

from collections.abc import Iterable

import numpy as np

from deskfit.fleet.bits import Bits, Column
from deskfit.model.findings import RuleId
from deskfit.model.names import HOSTNAME, ZONE
from deskfit.model.pods import PodShape
from deskfit.model.selectors import NodeTerm, Selector
from deskfit.model.storage import LEGACY_TOPOLOGY
from deskfit.model.wording import listed
from deskfit.scheduler.framework import (
    Blame,
    CycleState,
    Diagnosis,
    FilterPlugin,
    FilterResult,
    Obstacle,
    Reason,
    Rejection,
    Shortage,
)
from deskfit.scheduler.node_template import ANY_NODE, NodeTemplate
from deskfit.scheduler.scenario import Scenario
from deskfit.scheduler.volume_indexes import NO_POOLS, storage_pools
from deskfit.scheduler.volumes import VolumeConstraints, has_volumes, private_claims, volume_constraints
from deskfit.solver.problem import UNLIMITED

_NO_VOLUMES = FilterResult(state=VolumeConstraints())


class BindingReason(Reason):
    NODE_AFFINITY = (
        "node(s) didn't match PersistentVolume's node affinity",
        "are out of reach of a volume",
        RuleId.VOLUME_CONFLICT,
        Blame.VOLUMES,
    )
    NO_STORAGE = (
        "node(s) did not have enough free storage",
        "have too little free storage for claim {}",
        RuleId.VOLUME_CONFLICT,
        Blame.VOLUMES,
    )


class VolumeBinding(FilterPlugin[VolumeConstraints]):
    reads = ("PersistentVolumeClaim", "PersistentVolume", "StorageClass", "CSIDriver", "CSIStorageCapacity")
    field = ("volumes",)
    capacity_rule = RuleId.VOLUME_CONFLICT
    kubelet_checks = True  # for its state alone

    def filter(self, pod: PodShape, at: Scenario, cycle: CycleState) -> FilterResult:
        if not has_volumes(pod):
            return _NO_VOLUMES
        volumes, nodes = volume_constraints(at.fleet, pod), at.fleet.nodes
        if pod.node_name:
            return FilterResult(state=volumes)
        rejections = [
            Rejection(BindingReason.NODE_AFFINITY, at.nodes & ~nodes.matching_any(terms), claim)
            for claim, terms in volumes.places.items()
        ]
        if at.others_leave:  # the pods that leave give their storage back
            return FilterResult(tuple(rejections), state=volumes)
        rejections += [
            Rejection(BindingReason.NO_STORAGE, at.nodes & ~provisioning.nodes, claim)
            for claim, provisioning in volumes.provisioning.items()
        ]
        return FilterResult(tuple(rejections), sure_capacity=_sure_capacity(pod, at, cycle), state=volumes)

    def on_new_node(self, node: NodeTemplate, cycle: CycleState) -> int:
        volumes = cycle.state(VolumeBinding)
        zones = _in_pool_terms(node, tuple(rule for rules in volumes.zones.values() for rule in rules))
        places = [
            tuple(NodeTerm(_in_pool_terms(node, term.labels) + ANY_NODE[0].labels, term.names) for term in terms)
            for terms in volumes.places.values()
        ]
        return UNLIMITED if all(node.could_meet(zones, terms) for terms in places or [ANY_NODE]) else 0

    def describe(self, why: Rejection, cycle: CycleState) -> Iterable[Obstacle]:
        if why.reason is BindingReason.NO_STORAGE:
            wanted = cycle.state(VolumeBinding).provisioning[why.subject]
            return [Obstacle(f"do not have {wanted}, for claim {why.subject}", why.nodes)]
        terms = cycle.state(VolumeBinding).places[why.subject]
        needs = listed((str(rule) for term in terms for rule in term.labels + term.names), 2)
        return [Obstacle(f"are out of reach of claim {why.subject}, which needs {needs}", why.nodes)]

    def diagnose(self, shortage: Shortage, cycle: CycleState) -> Diagnosis:
        if any(why.reason is BindingReason.NO_STORAGE for why in shortage.rejections):
            hints = ["ask for a smaller volume, or add storage where the eligible nodes are"]
            return Diagnosis(cycle.state(VolumeBinding).shortages()[:6], hints, self.field)
        details, ties = [reason for each in shortage.volumes for reason in each.shortages()], []
        for each in shortage.volumes:
            places = [(claim, terms[0].labels + terms[0].names) for claim, terms in each.places.items()]
            for claim, rules in (*places, *each.zones.items()):
                ties.append(f"claim {claim} ties its pod to {listed(map(str, rules), 2)}")
        hints = ["move the volume, or add a suitable node where it is"] if ties else []
        return Diagnosis([*details, *ties][:6], hints, self.field)


def _sure_capacity(pod: PodShape, at: Scenario, cycle: CycleState) -> Column | None:
    """Returns the replicas on each node whose new volumes surely fit, or None if no storage capacity limits them.

    The scheduler reserves no storage, so new volumes can outgrow a pool that is large enough for each of them.
    """
    private = VolumeConstraints()
    for name, claim in private_claims(at.fleet, pod).items():
        private.add(at.fleet, name, claim)
    if not private.provisioning:
        return None
    sizes: dict[str, list[int]] = {}
    for storage_class, size, _ in private.provisioning.values():
        sizes.setdefault(storage_class, []).append(size)
    is_open = at.nodes & ~cycle.rejected(Blame.NODE_RULES, Blame.OTHER_PODS)
    sure: Column = np.minimum.reduce([_dealt_out(at, name, wanted, is_open) for name, wanted in sizes.items()])
    return sure


def _dealt_out(at: Scenario, storage_class: str, sizes: list[int], among: Bits) -> Column:
    """Divides the pods that each storage pool holds among the open nodes it reaches. A pod has volumes of `sizes`."""
    nodes = at.fleet.nodes
    pools = storage_pools(at.fleet).get(storage_class, NO_POOLS).holding(max(sizes))
    at.budget.begin()
    at.budget.spend(len(pools))  # only so that an impatient budget can give up here
    shares = np.zeros(nodes.size, np.int64)
    for pool in pools:
        reached = pool.nodes & among
        pods = UNLIMITED if pool.free is None else min(pool.free // sum(sizes), UNLIMITED)
        if reached.bit_count() == 1:
            shares[reached.bit_length() - 1] += pods
        elif reached:
            slots = np.flatnonzero(nodes.mask(reached))
            each, extra = divmod(pods, len(slots))
            shares[slots] += each
            shares[slots[:extra]] += 1
    return shares


def _in_pool_terms(node: NodeTemplate, rules: Selector) -> Selector:
    """Rewrites a volume's node rules in a pool's labels. Drivers have their own zone keys, which no pool declares."""
    zoned = (rule._replace(key=ZONE) if rule.key.endswith("/zone") else rule for rule in rules)
    renamed = (rule._replace(key=LEGACY_TOPOLOGY.get(rule.key, rule.key)) for rule in zoned)
    return tuple(rule for rule in renamed if rule.key in (ZONE, HOSTNAME) or rule.key in node.pool.labels)
