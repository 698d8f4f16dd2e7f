"""The devices of a fleet in one scenario: where they are, which are free, and which of them a request selects."""

from collections.abc import Iterable, Iterator
from itertools import chain, filterfalse
from typing import NamedTuple

import numpy as np

from deskfit.fleet.bits import Bits, Column, Mask, from_mask, union
from deskfit.fleet.pods import as_column
from deskfit.model import kinds
from deskfit.model.device_claims import Alternative, ResourceClaim
from deskfit.model.device_slices import PublishedDevice
from deskfit.model.lazy import lazy
from deskfit.model.nodes import CORDON
from deskfit.model.selectors import Requirement
from deskfit.scheduler.devices.cel import DeviceSelector, Match, Unmodelled, compiled, quoted
from deskfit.scheduler.devices.expressions import Field
from deskfit.scheduler.devices.needs import staying, stays_reserved
from deskfit.scheduler.devices.table import ABSENT, Holdings, device_table, holdings
from deskfit.scheduler.scenario import Scenario

_ROWS_PER_STEP = 100  # of work on whole columns
_BYTES_PER_STEP = 4  # of an expression that is compiled
_INSTANCE_TYPE = "node.kubernetes.io/instance-type"
# The labels that show a driver's hardware on a node, and the resource of the device plugin that would serve it instead.
_HARDWARE = {
    "gpu.nvidia.com": (
        ("nvidia.com/gpu.deploy.dra-driver", "nvidia.com/gpu.present", "feature.node.kubernetes.io/pci-10de.present"),
        "nvidia.com/",
    ),
    "gpu.amd.com": (("feature.node.kubernetes.io/amd-gpu",), "amd.com/"),
}


class Selection(NamedTuple):
    """The devices that one alternative of a request selects."""

    matching: Mask
    failing: Mask  # a selector ends in an error on these
    of_class: Mask
    failure: tuple[DeviceSelector, PublishedDevice] | None  # one such error


def _spend(at: Scenario, steps: int) -> None:
    if not at.budget.spend(steps):
        raise Unmodelled("the pod's device claims take more work than deskfit allows for one review")


class DeviceView:
    """The device table as one scenario sees it. Each mask has an entry for each row of the table."""

    def __init__(self, at: Scenario) -> None:
        # Charged first, so that an impatient caller does not wait for the table or the holdings to be built.
        slices, claims = at.fleet.store(kinds.RESOURCE_SLICE), at.fleet.by_namespace(kinds.RESOURCE_CLAIM)
        _spend(at, len(slices) // 2 + sum(map(len, claims.values())) // 20)
        self.at, self.table = at, device_table(tuple(slices.values()))
        self._selections: dict[tuple[str, tuple[str, ...]], Selection] = {}
        self._outcomes: dict[str, Column] = {}
        nodes = at.fleet.nodes
        slots = [nodes.slot_of.get(name, ABSENT) for name in self.table.node_names]
        self.slots: Column = as_column([*slots, ABSENT])[self.table.homes]  # of each device's node
        self.local: Mask = (self.slots >= 0) & nodes.mask(at.nodes)[self.slots]

    def spend(self, steps: int) -> None:
        """Spends these steps and those of one pass over the table. Raises Unmodelled past the budget."""
        _spend(self.at, steps + len(self.table) // _ROWS_PER_STEP)

    def per_node(self, devices: Mask) -> Column:
        return np.bincount(self.slots[devices & self.local], minlength=self.at.fleet.nodes.size)

    def nodes_with(self, devices: Mask) -> Bits:
        return from_mask(self.per_node(devices) > 0)

    def on(self, nodes: Bits) -> Mask:
        found: Mask = self.local & self.at.fleet.nodes.mask(nodes & self.at.nodes)[self.slots]
        return found

    def named(self, names: Iterable[str]) -> Bits:
        nodes = self.at.fleet.nodes
        found = np.zeros(nodes.size, np.bool_)
        found[[nodes.slot_of[name] for name in names if name in nodes.slot_of]] = True
        return from_mask(found)

    # Which are free

    @lazy
    def _holdings(self) -> Holdings:
        stores = self.at.fleet.by_namespace(kinds.RESOURCE_CLAIM).values()
        return holdings(self.table, tuple(chain.from_iterable(store.values() for store in stores)))

    @lazy
    def held(self) -> Mask:
        """The devices that are sure to stay allocated."""
        at, found, pods = self.at, self._holdings, self.at.fleet.pods
        if at.others_leave or at.evict_below is not None:
            self.spend(len(found.claims) // 10)
            users = {
                pods.slot_of[namespace][name]: by_name[name]
                for namespace, by_name in found.by_user.items()
                for name in by_name.keys() & pods.slot_of.get(namespace, {}).keys()
            }
            kept = found.mask(claim for slot in staying(at, users) for claim in users[slot])
            return kept if at.others_leave else kept | found.mask(filter(self._stays, self._of_absent_pods()))
        own = [claim for pod in pods.each(at.without) for claim in self.claims_of(pod.namespace, pod.name)]
        return found.held & ~found.mask(filterfalse(self._stays, [*own, *self._of_absent_pods()]))

    @lazy
    def tainted(self) -> Mask:
        return self.table.tainted(frozenset(self.at.fleet.store(kinds.TAINT_RULE).values()))

    @lazy
    def free(self) -> Mask:
        """The devices that a claim could get. A taint may be lifted, as a node may recover."""
        free = ~self.held & ~self.table.counters.starved(self.held)
        return free if self.at.nodes_recover else free & ~self.tainted

    def _stays(self, claim: ResourceClaim) -> bool:
        return stays_reserved(self.at, claim)

    def _of_absent_pods(self) -> Iterator[ResourceClaim]:
        known = self.at.fleet.pods.slot_of
        for namespace, by_name in self._holdings.by_user.items():
            for name in by_name.keys() - known.get(namespace, {}).keys():
                yield from by_name[name]

    def held_by(self, claims: Iterable[ResourceClaim]) -> Mask:
        return self._holdings.mask(claims)

    def claims_of(self, namespace: str, pod: str) -> list[ResourceClaim]:
        """Returns the claims of a pod that hold devices."""
        return self._holdings.by_user.get(namespace, {}).get(pod, [])

    def holders(self, devices: Mask) -> Iterator[str]:
        """Yields the pods that hold any of these devices, as NAMESPACE/NAME."""
        ids = {self.table.devices[row].id for row in np.flatnonzero(devices & self.held).tolist()}
        for claim in self._holdings.claims:
            if not ids.isdisjoint(claim.devices):
                yield from (f"{claim.namespace}/{user}" for user in claim.users if user)

    # Which are selected

    def selector(self, expression: str) -> DeviceSelector:
        if expression not in self._outcomes:
            self.spend(len(expression) // _BYTES_PER_STEP)
            self._outcomes[expression] = np.zeros(0, np.int64)
        return compiled(expression)

    def class_selectors(self, name: str) -> tuple[str, ...]:
        return self.at.fleet.store(kinds.DEVICE_CLASS)[name].selectors

    def drivers(self, device_class: str) -> set[str]:
        """Returns the drivers that a class's selectors name or, if they name none, those of its devices."""
        named = {driver for text in self.class_selectors(device_class) for driver in self.selector(text).drivers}
        if named:
            return named
        members = self.select(Alternative("", device_class, (), 1)).matching
        return {self.table.devices[row].driver for row in self.examples(members, ())}

    def examples(self, devices: Mask, fields: tuple[Field, ...] | None) -> list[int]:
        """Returns one row for each kind of device among these."""
        rows = np.flatnonzero(devices)
        found: list[int] = rows[np.unique(self.table.kinds(fields)[rows], return_index=True)[1]].tolist()
        return found

    def select(self, alternative: Alternative) -> Selection:
        """Applies the class's selectors and then the request's. A device that one rules out never reaches the next."""
        key = alternative.device_class, alternative.selectors
        if key not in self._selections:
            everything = np.ones(len(self.table), np.bool_)
            members = self._narrowed(Selection(everything, ~everything, everything, None), self.class_selectors(key[0]))
            self._selections[key] = self._narrowed(members._replace(of_class=members.matching), alternative.selectors)
        return self._selections[key]

    def outcomes(self, expression: str) -> Column:
        """Returns a selector's Match for each device, or ABSENT where it has not been evaluated."""
        outcomes: Column = self._outcomes[expression][self.table.kinds(compiled(expression).fields)]
        return outcomes

    def _narrowed(self, selection: Selection, expressions: tuple[str, ...]) -> Selection:
        left, failing, of_class, failure = selection
        for selector in map(self.selector, expressions):
            outcomes = self._evaluate(selector, left)
            if (fails := left & (outcomes == Match.FAILS)).any():
                failing, failure = failing | fails, failure or (selector, self.table.devices[fails.argmax()])
            left = left & (outcomes == Match.YES)
        return Selection(left, failing, of_class, failure)

    def _evaluate(self, selector: DeviceSelector, among: Mask) -> Column:
        """Evaluates a selector for at least these devices, once for each kind, and returns all outcomes."""
        kinds_of = self.table.kinds(selector.fields)
        known = self._outcomes[selector.expression]
        if not len(known):
            known = self._outcomes[selector.expression] = np.full(len(self.table), ABSENT, np.int64)
        rows = self.examples(among & (known[kinds_of] == ABSENT), selector.fields)
        if not self.at.budget.spend(len(rows) * selector.steps + len(self.table) // _ROWS_PER_STEP):
            raise Unmodelled(f"the selector {quoted(selector.expression)} takes more work than deskfit allows")
        for row in rows:
            known[kinds_of[row]] = selector.evaluate(self.table.devices[row])
        outcomes: Column = known[kinds_of]
        return outcomes


def yet_to_publish(view: DeviceView, device_class: str) -> Bits:
    """Returns the nodes on which devices of this class may still appear."""
    at, nodes = view.at, view.at.fleet.nodes
    drivers = view.drivers(device_class)
    if not drivers or not drivers <= view.table.publishers.keys():
        return at.nodes  # the driver runs nowhere, so nothing tells where it will
    away = nodes.vanished | union(bits for taint, bits in nodes.taints.items() if at.passes(taint) and taint != CORDON)
    found = view.named(view.table.updating)
    for driver in drivers:
        publishing = view.named(view.table.publishers[driver])
        labels, prefix = _HARDWARE.get(driver, ((), ""))
        marked = union(nodes.meeting(Requirement(label, "In", ("true",))) for label in labels)
        served = union(bits for name, bits in nodes.offering.items() if prefix and name.startswith(prefix))
        types = nodes.labels.get(_INSTANCE_TYPE, {}).values()
        alike = ~nodes.having.get(_INSTANCE_TYPE, 0) | union(bits for bits in types if bits & publishing)
        # A vanished node may have been the last of its type, so only labels that its peers carry can rule it out.
        unmarked = nodes.known & ~marked if marked & publishing else 0
        found |= (marked | (away & alike) | (nodes.vanished & ~unmarked)) & ~publishing & ~served
    return found & at.nodes
