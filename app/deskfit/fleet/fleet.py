"""One cluster as placement sees it, and how much of it has been seen. Objects are put and removed one at a time."""

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import StrEnum
from functools import wraps
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from deskfit.fleet.bits import copy_nested
from deskfit.fleet.nodes import NodeIndex, PredictCapacity
from deskfit.fleet.pod_groups import CHECKS_PER_STEP, Charge, free_of_charge
from deskfit.fleet.pods import PodIndex
from deskfit.model import kinds
from deskfit.model.device_claims import get_claim_references, made_claims
from deskfit.model.fields import InvalidObject, Json, Labels, identity
from deskfit.model.kinds import KINDS, NODE, NODE_POOL, POD, POOLS, AnyKind, Kind, Record, kind_of
from deskfit.model.names import NAMESPACE_NAME
from deskfit.model.nodes import parse_node
from deskfit.model.pod_info import PodInfo, parse_pod_info
from deskfit.model.pools import Pool, PoolKey, parse_karpenter_pool
from deskfit.model.selectors import MergedSelector, Selector

NO_CLUSTER = "no cluster was given"
_INDEXED = (NODE, POD, NODE_POOL)  # every other kind with a parser has a plain store
_revisions = itertools.count(1)


class State(StrEnum):
    LOADING = "loading"
    CURRENT = "current"
    BEHIND = "behind"  # changes may have been missed
    ABSENT = "absent"  # the API server does not serve the kind
    UNREADABLE = "unreadable"


class SyncStatus:
    def __init__(self) -> None:
        self.states: dict[AnyKind, State] = {}
        # The namespace and name of each object that could not be parsed.
        self.rejected: dict[AnyKind, set[tuple[str, str]]] = {}
        self.listed: set[str] = set()  # kinds of which every object is held, so an absent one does not exist
        self.incomplete: set[str] = set()  # kinds of which some objects are known to be missing
        self.blind: str | None = NO_CLUSTER  # why there is no current view of the cluster

    def copy(self) -> "SyncStatus":
        twin = copy.copy(self)
        twin.states, twin.rejected = self.states.copy(), copy_nested(self.rejected)
        twin.listed, twin.incomplete = self.listed.copy(), self.incomplete.copy()
        return twin

    @property
    def hides_nodes(self) -> bool:
        """Whether some nodes or pools could not be read, so that there may be unseen room, as under an autoscaler."""
        return any(kind.name in self.incomplete for kind in (NODE, *POOLS))

    def expect(self, kinds: Iterable[AnyKind]) -> None:
        """Marks these kinds as loading, before they are read from an API server."""
        for kind in kinds:
            self.report(kind, State.LOADING)

    def report(self, kind: AnyKind, state: State) -> None:
        self.states[kind] = state
        self.rejected.setdefault(kind, set())
        self._classify(kind)
        self.blind = self._why_blind()

    def report_rejected(self, kind: AnyKind, key: tuple[str, str], rejected: bool) -> None:
        keys = self.rejected[kind]
        if (key in keys) != rejected:
            keys ^= {key}
            self._classify(kind)

    def report_file(self, listed: Iterable[str], incomplete: Iterable[str]) -> None:
        """Records which kinds a cluster file listed, and which it has only in part. A file is never behind."""
        self.listed, self.incomplete = set(listed), set(incomplete) & KINDS.keys()
        self.blind = None

    def _classify(self, kind: AnyKind) -> None:
        state = self.states[kind]
        # A missing pod only makes room, whereas a missing volume or class would be taken not to exist.
        incomplete = state is State.UNREADABLE or (bool(self.rejected[kind]) and kind is not POD)
        is_read = state is not State.LOADING if kind.essential else state is State.CURRENT
        for names, holds in ((self.incomplete, incomplete), (self.listed, is_read and not incomplete)):
            (names.add if holds else names.discard)(kind.name)

    def _why_blind(self) -> str | None:
        states = {state for kind, state in self.states.items() if kind.essential}
        if self.states.get(NODE) in (State.UNREADABLE, State.ABSENT):
            return "deskfit cannot list the nodes"
        if State.LOADING in states:
            return "deskfit has not finished reading the cluster"
        if State.BEHIND in states:
            return "deskfit lost touch with the API server and has not caught up yet"
        return None


def stored_kind(obj: Json) -> AnyKind | None:
    """The object's kind, if a fleet has a use for the object."""
    kind = kind_of(obj)
    if kind is None or kind.parse is None or (kind.only and identity(obj)[1] != kind.only[1]):
        return None
    return kind


class Fleet:
    def __init__(self, pending_capacity: PredictCapacity | None = None) -> None:
        self.nodes = NodeIndex(pending_capacity)
        self.pods = PodIndex(self.nodes)
        self.pools: dict[tuple[str, str], Pool] = {}  # by kind and name
        self.stalled_pools: dict[PoolKey, float] = {}  # each with the time at which it is tried again
        self.sync_status = SyncStatus()
        self._pool_changes = 0
        # By kind, namespace (empty if the kind has none) and name.
        self._stores: dict[AnyKind, dict[str, dict[str, Any]]] = {
            kind: {} if kind.namespaced else {"": {}} for kind in kinds.ALL if kind.parse and kind not in _INDEXED
        }
        self._revisions = dict.fromkeys(self._stores, 0)
        self._name_stores()

    def _name_stores(self) -> None:
        """Sets attributes as short names for the stores that are read most. Only the fleet writes to them."""
        self.namespaces = self.store(kinds.NAMESPACE)
        self.volumes = self.store(kinds.VOLUME)
        self.storage_classes = self.store(kinds.STORAGE_CLASS)
        self.runtime_classes = self.store(kinds.RUNTIME_CLASS)
        self.priority_classes = self.store(kinds.PRIORITY_CLASS)
        self.claims = self.by_namespace(kinds.VOLUME_CLAIM)
        self.quotas = self.by_namespace(kinds.QUOTA)
        self.limit_ranges = self.by_namespace(kinds.LIMIT_RANGE)
        self.autoscaler_status = self.by_namespace(kinds.AUTOSCALER_STATUS)

    # Reading

    @property
    def version(self) -> int:
        """A counter that rises whenever a node or a pool changes. Changes of pods do not raise it."""
        return self.nodes.version + self._pool_changes

    @property
    def listed(self) -> set[str]:
        """The kinds of which the fleet holds every object, so that an absent one is known not to exist."""
        return self.sync_status.listed

    def store(self, kind: Kind[Record], namespace: str = "") -> dict[str, Record]:
        """The records of a kind by name: those of one namespace, if the kind is namespaced."""
        return self._stores[kind].get(namespace, {})

    def by_namespace(self, kind: Kind[Record]) -> dict[str, dict[str, Record]]:
        return self._stores[kind]

    def revision(self, kind: AnyKind) -> int:
        """A number that changes with a kind's store. Two fleets with the same revision hold the same records of it."""
        return self._revisions[kind]

    def names(self, kind_name: str) -> Iterator[tuple[str, str]]:
        """The namespace (empty if the kind has none) and name of each object held. Vanished nodes are left out."""
        kind = KINDS.get(kind_name)
        if kind is NODE:
            return (("", node.name) for node in self.nodes.each(self.nodes.present))
        if kind is None or kind in kinds.POOLS:
            return (("", name) for pool_kind, name in self.pools if pool_kind == kind_name)
        stores = self.pods.slot_of if kind is POD else self._stores.get(kind, {})
        return ((namespace, name) for namespace, store in stores.items() for name in store)

    def namespace_labels(self, name: str) -> Labels:
        namespace = self.namespaces.get(name)
        return namespace.labels if namespace else {NAMESPACE_NAME: name}

    def namespaces_matching(self, selector: Selector, charge: Charge = free_of_charge) -> list[str]:
        """The names of the namespaces that match the selector, among those that have pods."""
        charge(len(self.pods.slot_of) + sum(1 + len(rule.values) // CHECKS_PER_STEP for rule in selector))
        merged = MergedSelector(selector)
        return [name for name in self.pods.slot_of if merged.matches(self.namespace_labels(name))]

    # Writing

    def put(self, obj: Json) -> None:
        """Adds or replaces an object; other kinds are ignored. Raises InvalidObject before anything changes."""
        kind = stored_kind(obj)
        if kind is POD:
            if pod := parse_pod_info(obj):
                self.pods.put(self._with_unseen_devices(pod, obj))
            else:
                self.pods.remove(*identity(obj))
        elif kind is NODE:
            self.nodes.put(parse_node(obj))
        elif kind is NODE_POOL:
            self.put_pool(parse_karpenter_pool(obj))
        elif kind and kind.parse:
            self.put_record(kind, *identity(obj), record := kind.parse(obj))
            allocated = kind is kinds.RESOURCE_CLAIM and record.allocated
            if allocated and (pod := self.pods.get(record.namespace, record.owner)) and pod.node:
                self.pods.put(pod._replace(unallocated=()))

    def _with_unseen_devices(self, pod: PodInfo, obj: Json) -> PodInfo:
        """Lets a bound pod hold devices until the watch on claims, which may be behind, shows their allocation."""
        if not pod.node or kinds.RESOURCE_CLAIM not in self.sync_status.states or "resourceClaims" not in obj["spec"]:
            return pod
        claims = self.store(kinds.RESOURCE_CLAIM, pod.namespace)
        made = [one.claim for one in made_claims(obj) if one.claim]
        if kinds.RESOURCE_CLAIM.name not in self.listed or all(
            name in claims and claims[name].allocated for name in made
        ):
            return pod
        return pod._replace(unallocated=get_claim_references(obj["spec"], ("spec",)))

    def put_record(self, kind: Kind[Record], namespace: str, name: str, record: Record) -> None:
        store = self._stores[kind].setdefault(namespace if kind.namespaced else "", {})
        if name not in store or store[name] != record:
            store[name] = record
            self._revisions[kind] = next(_revisions)

    def put_pool(self, pool: Pool) -> None:
        if self.pools.get(pool.key) != pool:
            self.pools[pool.kind, pool.name] = pool
            self._pool_changes += 1

    def note_stalled(self, pools: Iterable[PoolKey], time: float, seconds: float) -> None:
        """Notes that these pools do not deliver, for so many seconds, and forgets those whose time is up."""
        stalled = {key: until for key, until in self.stalled_pools.items() if until > time}
        stalled |= dict.fromkeys(pools, time + seconds)
        self._pool_changes += stalled.keys() != self.stalled_pools.keys()
        self.stalled_pools = stalled

    def remove(self, kind_name: str, namespace: str, name: str) -> None:
        kind = KINDS.get(kind_name)
        if kind is POD:
            self.pods.remove(namespace, name)
        elif kind is NODE:
            self.nodes.remove(name)
        elif kind in self._stores:
            self._remove_record(kind, namespace if kind.namespaced else "", name)
        elif self.pools.pop((kind_name, name), None):
            self._pool_changes += 1

    def _remove_record(self, kind: AnyKind, namespace: str, name: str) -> None:
        stores = self._stores[kind]
        if name in stores.get(namespace, ()):
            del stores[namespace][name]
            self._revisions[kind] = next(_revisions)
            if kind.namespaced and not stores[namespace]:
                del stores[namespace]

    def clear(self, kind: AnyKind) -> None:
        """Removes every object of a kind."""
        for namespace, name in list(self.names(kind.name)):
            self.remove(kind.name, namespace, name)

    # What if

    def copy(self, *, share_indexes: bool = False) -> "Fleet":
        """Returns a writable copy with the same slots. Records are shared, as they never change.

        With `share_indexes` it costs little, but no node or pod may be put into it or removed from it.
        """
        twin = copy.copy(self)
        if not share_indexes:
            twin.nodes = self.nodes.copy()
            twin.pods = self.pods.copy(twin.nodes)
        twin.pools, twin.sync_status = self.pools.copy(), self.sync_status.copy()
        twin._stores = {kind: copy_nested(stores) for kind, stores in self._stores.items()}
        twin._revisions = self._revisions.copy()
        twin._name_stores()
        return twin

    def with_manifests(self, manifests: Sequence[Json], namespace: str) -> tuple["Fleet", dict[int, InvalidObject]]:
        """The fleet as it will be once the claims, quotas, classes and the like among these are applied.

        It shares this fleet's nodes and pods. The faults come with it, by the index of their manifest.
        """
        twin, faults = self.copy(share_indexes=True), {}
        for index, manifest in enumerate(manifests):
            try:
                twin.lay_over(manifest, namespace)
            except InvalidObject as fault:
                faults[index] = fault
        return twin, faults

    def lay_over(self, manifest: Json, default_namespace: str) -> None:
        """Like `put`, but keeps what the cluster knows of the object's state. Nodes and pods are passed over."""
        kind = stored_kind(manifest)
        if kind is None or kind.parse is None or kind.overlay is None:
            return
        if kind is NODE_POOL:
            self.put(manifest)
            return
        namespace, name = identity(manifest, default_namespace)
        declared = kind.parse({**manifest, "metadata": {**(manifest.get("metadata") or {}), "namespace": namespace}})
        held = self.store(kind, namespace if kind.namespaced else "").get(name)
        self.put_record(kind, namespace, name, kind.overlay(held, declared))


_Index = TypeVar("_Index")


def derived_from(kind: AnyKind) -> Callable[[Callable[[Fleet], _Index]], Callable[[Fleet], _Index]]:
    """Caches what a function makes of a fleet, until the kind's store or a node changes."""

    def decorate(build: Callable[[Fleet], _Index]) -> Callable[[Fleet], _Index]:
        latest: WeakKeyDictionary[NodeIndex, tuple[object, _Index]] = WeakKeyDictionary()

        @wraps(build)
        def current(fleet: Fleet) -> _Index:
            version = fleet.revision(kind), fleet.nodes.version, fleet.nodes.size
            held = latest.get(fleet.nodes)
            if held is None or held[0] != version:
                held = latest[fleet.nodes] = version, build(fleet)
            return held[1]

        return current

    return decorate
