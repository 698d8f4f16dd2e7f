"""Existing pods, indexed by label, owner, node, claim and host port, with what they use on each node."""

import copy
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from deskfit.fleet.anti_affinity_index import AntiAffinityIndex
from deskfit.fleet.bits import Column, copy_nested, grown
from deskfit.fleet.nodes import LARGEST_AMOUNT, NodeIndex
from deskfit.fleet.pod_groups import (
    CHECKS_PER_STEP,
    PODS_PER_STEP,
    Charge,
    Condition,
    LabelIndex,
    Slots,
    candidates_of,
    copy_groups,
    enter,
    free_of_charge,
    leave,
)
from deskfit.fleet.pod_records import NodeUsage, PodRecords
from deskfit.model.pod_info import Owner, PodInfo
from deskfit.model.resources import ANY_ADDRESS, Port
from deskfit.model.selectors import Selector, merge_by_key

UNBOUND = -1
_NO_PODS: Column = np.zeros(0, np.int64)
_MOUNTS = " mounts"  # counted like a resource, under a name that none can have


class PodIndex:
    def __init__(self, nodes: NodeIndex) -> None:
        self.records = PodRecords()
        self.slot_of: dict[str, dict[str, int]] = {}  # by namespace, then name
        self.node_of: Column = np.full(8, UNBOUND, np.int64)
        self.terminating = np.zeros(8, np.bool_)
        self.priority: Column = np.zeros(8, np.int64)
        self.priorities: dict[int, int] = {}  # how many bound pods have each
        self.unbound: dict[int, None] = {}
        # Those of them that are not terminating, in sets of like pods. The set that changed last comes last.
        self.pending: dict[Hashable, Slots] = {}
        self.stuck: dict[Hashable, Slots] = {}  # but those that the scheduler has refused, or a gate holds, are here
        self.queued: dict[Hashable, Slots] = {}  # and those behind deskfit's gate here
        self.stuck_changes = 0
        self.unallocated: dict[int, None] = {}  # assumed on a node, with device claims that hold nothing yet
        self.anti_affinity_index = AntiAffinityIndex()
        self._nodes = nodes
        self._labels = LabelIndex()
        self._usage, self._daemons_usage = NodeUsage(), NodeUsage()
        self._namespace_of: Column = np.zeros(8, np.int64)
        self._namespace_codes: dict[str, int] = {}
        self._codes_given = 0
        self._owned: dict[tuple[str, Owner], Slots] = {}
        self._on_node: dict[int, Slots] = {}
        self._mounting: dict[tuple[str, str], Slots] = {}  # by namespace and claim
        self._ports: dict[tuple[int, str], dict[str, Slots]] = {}  # by number and protocol, then address
        self._free: list[int] = []

    def __len__(self) -> int:
        return len(self.records) - len(self._free)

    def copy(self, nodes: NodeIndex) -> "PodIndex":
        """Returns a copy that refers to `nodes`, which must be a copy of this index's nodes."""
        twin = copy.copy(self)
        twin._nodes = nodes
        twin.records, twin.slot_of, twin._free = self.records.copy(), copy_nested(self.slot_of), self._free.copy()
        twin.node_of, twin.terminating = self.node_of.copy(), self.terminating.copy()
        twin.priority, twin.priorities = self.priority.copy(), self.priorities.copy()
        twin.unbound, twin.anti_affinity_index = self.unbound.copy(), self.anti_affinity_index.copy()
        twin.pending, twin.queued = copy_groups(self.pending), copy_groups(self.queued)
        twin.stuck = copy_groups(self.stuck)
        twin.unallocated = self.unallocated.copy()
        twin._labels, twin._usage = self._labels.copy(), self._usage.copy()
        twin._daemons_usage = self._daemons_usage.copy()
        twin._namespace_of, twin._namespace_codes = self._namespace_of.copy(), self._namespace_codes.copy()
        twin._owned, twin._on_node = copy_groups(self._owned), copy_groups(self._on_node)
        twin._mounting = copy_groups(self._mounting)
        twin._ports = {key: copy_groups(held) for key, held in self._ports.items()}
        return twin

    # Writing

    def put(self, pod: PodInfo) -> None:
        if self.get(pod.namespace, pod.name) == pod:
            return
        self.remove(pod.namespace, pod.name)
        slot = self._free.pop() if self._free else self._new_slot()
        if pod.namespace not in self.slot_of:
            self._codes_given += 1
            self.slot_of[pod.namespace], self._namespace_codes[pod.namespace] = {}, self._codes_given
        siblings = self._owned.get((pod.namespace, pod.owner))
        pod = self.records.put(slot, pod, next(reversed(siblings)) if siblings else None)
        self.slot_of[pod.namespace][pod.name] = slot
        self._namespace_of[slot] = self._namespace_codes[pod.namespace]
        self.terminating[slot] = pod.terminating
        self.priority[slot] = pod.priority
        self._labels.add(pod.labels, slot)
        enter(self._owned, (pod.namespace, pod.owner), slot)
        for claim in set(pod.claims):
            enter(self._mounting, (pod.namespace, claim), slot)
        if pod.node:
            self._bind(slot, pod)
        else:
            self.unbound[slot] = None
            self._file_waiting(pod, slot, enter)

    def remove(self, namespace: str, name: str) -> None:
        slot = self.slot_of.get(namespace, {}).pop(name, None)
        if slot is None or (pod := self.records[slot]) is None:
            return
        if pod.node:
            self._unbind(slot, pod)
        else:
            del self.unbound[slot]
            self._file_waiting(pod, slot, leave)
        self._labels.discard(pod.labels, slot)
        leave(self._owned, (namespace, pod.owner), slot)
        for claim in set(pod.claims):
            leave(self._mounting, (namespace, claim), slot)
        if not self.slot_of[namespace]:
            del self.slot_of[namespace], self._namespace_codes[namespace]
        self.records.clear(slot)
        self._namespace_of[slot] = 0
        self._free.append(slot)

    def _file_waiting(self, pod: PodInfo, slot: int, change: Callable[[dict[Any, Slots], Any, int], None]) -> None:
        if pod.waiting and not pod.terminating:
            is_stuck = pod.waiting.tried or pod.waiting.gates
            groups = self.queued if pod.waiting.is_queued else self.stuck if is_stuck else self.pending
            self.stuck_changes += groups is self.stuck
            change(groups, key := (hash(pod.signature), pod.owner.kind, pod.waiting.state), slot)
            if change is enter:
                groups[key] = groups.pop(key)

    def _bind(self, slot: int, pod: PodInfo) -> None:
        node = self.node_of[slot] = self._nodes.hold(pod.node)
        enter(self._on_node, node, slot)
        for number, protocol, address in set(pod.ports):
            enter(self._ports.setdefault((number, protocol), {}), address, slot)
        if pod.anti_affinity:
            self.anti_affinity_index.add(pod.anti_affinity, slot)
        if pod.unallocated:
            self.unallocated[slot] = None
        self._count(pod, node, 1)

    def _unbind(self, slot: int, pod: PodInfo) -> None:
        node = self._nodes.slot_of[pod.node]
        leave(self._on_node, node, slot)
        for number, protocol, address in set(pod.ports):
            leave(self._ports[number, protocol], address, slot)
            if not self._ports[number, protocol]:
                del self._ports[number, protocol]
        if pod.anti_affinity:
            self.anti_affinity_index.discard(pod.anti_affinity, slot)
        self.unallocated.pop(slot, None)
        self._count(pod, node, -1)
        self._nodes.release(pod.node)
        self.node_of[slot] = UNBOUND

    def _count(self, pod: PodInfo, node: int, sign: int) -> None:
        for usage in (self._usage, self._daemons_usage) if pod.owner.is_per_node else (self._usage,):
            for name, amount in (*pod.requests.items(), ("pods", 1), (_MOUNTS, len(pod.claims))):
                if amount:
                    usage.change(name, pod.priority, node, sign * min(amount, LARGEST_AMOUNT), self._nodes.size)
        self.priorities[pod.priority] = self.priorities.get(pod.priority, 0) + sign
        if not self.priorities[pod.priority]:
            del self.priorities[pod.priority]

    def _new_slot(self) -> int:
        slot = self.records.add_slot()
        if len(self.records) > len(self.node_of):
            size = len(self.records) * 5 // 4
            self.node_of = grown(self.node_of, size, UNBOUND)
            self.terminating, self.priority = grown(self.terminating, size), grown(self.priority, size)
            self._namespace_of = grown(self._namespace_of, size)
        return slot

    # Reading

    @property
    def labels(self) -> dict[str, dict[str, Slots]]:
        """The pods that have each label, by its key and then its value."""
        return self._labels.by_value

    def used(self, resource: str, *, from_priority: int | None = None, daemons: bool = False) -> Column:
        """What the pods on each node request; with `daemons`, only DaemonSet and static pods. Do not write to it."""
        return (self._daemons_usage if daemons else self._usage).of(resource, from_priority, self._nodes.size)

    def mounts(self) -> Column:
        """How many claims the pods on each node mount. A shared claim counts once for each pod."""
        return self.used(_MOUNTS)

    def using_claim(self, namespace: str, name: str) -> Collection[int]:
        """The pods, bound or not, that mount a claim."""
        return self._mounting.get((namespace, name), ())

    def get(self, namespace: str, name: str) -> PodInfo | None:
        slot = self.slot_of.get(namespace, {}).get(name)
        return None if slot is None else self.records[slot]

    def each(self, slots: Iterable[int] | None = None) -> Iterator[PodInfo]:
        return filter(None, self.records if slots is None else map(self.records.__getitem__, slots))

    def in_namespace(self, namespace: str) -> Collection[int]:
        return self.slot_of.get(namespace, {}).values()

    def owned_by(self, namespace: str, owner: Owner) -> Collection[int]:
        return self._owned.get((namespace, owner), ())

    def on_node(self, name: str) -> Collection[int]:
        return self._on_node.get(self._nodes.slot_of.get(name, UNBOUND), ())

    def clashing(self, port: Port, charge: Charge = free_of_charge) -> Collection[Collection[int]]:
        """The groups of pods that hold a host port."""
        held = self._ports.get(port[:2], {})
        addresses = held if port.address == ANY_ADDRESS else held.keys() & {port.address, ANY_ADDRESS}
        charge(len(addresses) // CHECKS_PER_STEP)
        holders = candidates_of([held[address] for address in addresses])
        charge(holders.size // PODS_PER_STEP)
        return holders.groups

    def selected(
        self, selector: Selector | None, namespaces: Iterable[str] | None, charge: Charge = free_of_charge
    ) -> Column:
        """The slots of the pods that match, bound or not; None stands for every namespace."""
        if selector is None:
            return _NO_PODS
        values = 0
        for key, operator, wanted in selector:
            # The usual case: a new workload, or a new revision, names a label that no pod has yet.
            if operator == "In" and self.labels.get(key, {}).keys().isdisjoint(wanted):
                charge(1 + values // CHECKS_PER_STEP)
                return _NO_PODS
            values += CHECKS_PER_STEP + len(wanted)
        charge(values // CHECKS_PER_STEP)
        conditions = [
            condition
            for key, rule in merge_by_key(selector).items()
            for condition in self._labels.conditions(key, rule)
        ]
        conditions.sort(key=lambda condition: (not condition.keeps, condition.pods.size))
        narrowest = conditions[0].pods if conditions and conditions[0].keeps else None
        if namespaces is None:
            if narrowest is None:
                return self._all_but(conditions, charge)
            return self._narrowed(narrowest.gathered(charge), conditions[1:], charge)
        if narrowest and not narrowest.size:
            return _NO_PODS
        distinct = set(namespaces)
        charge(len(distinct) // CHECKS_PER_STEP)
        names = [name for name in distinct if name in self.slot_of]
        scope = candidates_of([self.slot_of[name].values() for name in names])
        if narrowest is None or scope.size < narrowest.size:
            return self._narrowed(scope.gathered(charge), conditions, charge)
        slots = self._narrowed(narrowest.gathered(charge), conditions[1:], charge)
        codes, here = [self._namespace_codes[name] for name in names], self._namespace_of[slots]
        return slots[here == codes[0] if len(codes) == 1 else np.isin(here, codes)]

    def _narrowed(self, found: set[int], conditions: list[Condition], charge: Charge) -> Column:
        for condition in conditions:
            found = condition.narrow(found, self.records.labels, charge)
        return as_column(found)

    def _all_but(self, dropping: list[Condition], charge: Charge) -> Column:
        charge(len(self) // PODS_PER_STEP // 4)  # numpy is quicker than sets
        keep = self._namespace_of > 0
        for condition in dropping:
            keep[as_column(condition.pods.gathered(charge))] = False
        return np.flatnonzero(keep)


def as_column(slots: Collection[int]) -> Column:
    return np.fromiter(slots, np.int64, len(slots))
