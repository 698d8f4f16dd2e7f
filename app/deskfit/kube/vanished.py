"""Nodes that are gone but expected back, and the ConfigMap that remembers them across restarts.

A new node takes the place of a vanished one of its kind. So the present and the vanished nodes of a kind are never more
than it had at once, however many an autoscaler has got through.

The ConfigMap also holds the present nodes, room permitting: the outage that takes a zone may take deskfit with it.
"""

import base64
import gzip
import io
import itertools
import logging
import math
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson

from deskfit.fleet.nodes import NodeIndex
from deskfit.kube.client import Api, Conflict, Forbidden, NotFound
from deskfit.model.kinds import KINDS
from deskfit.model.names import ZONE
from deskfit.model.nodes import Node, Taint, node_manifest, parse_node

log = logging.getLogger(__name__)

MOST_VANISHED = 5000  # Kubernetes' largest cluster; an autoscaler can get through more names than that in a day
_EXPIRED_AT_ONCE = 20
_KEY = "nodes.jsonl.gz"
_MOST_BYTES = 800 << 10  # a ConfigMap holds 1 MiB, and the compressor keeps some of its output back
_LONGEST_LINE = 64 << 10
_CONFIG_MAP = KINDS["ConfigMap"]
# Labels that identify one machine or report its state, and so say nothing of its kind.
_PERSONAL_KEY = re.compile(
    r"deskfit\.io/gpu-.*|.*(hostname|instance-id|node-id|serial|timestamp|uuid|network-node-layer-\d+)", re.IGNORECASE
)
_NEVER_PERSONAL = ("zone", "region", "instance-type", "nodepool", "nodegroup", "product")
_VALUES_OF_A_PERSONAL_KEY = 6
_SIZE_TOLERANCE = 0.1  # machines of one type differ a little in their memory and disks


class Sighting(NamedTuple):
    node: Node
    gone_since: float | None  # in seconds since 1970; None while it is present


class SavedNodes(NamedTuple):
    sightings: list[Sighting]
    is_complete: bool  # no node was left out for want of room


@dataclass
class _Newcomer:
    """A node that came while others were gone. It gains its labels and devices only some time after it has joined."""

    arrived: float
    # Its resources' names each time it took a place: once before its drivers started, perhaps, and once after.
    replaced_as: set[frozenset[str]] = field(default_factory=set)


class VanishedNodes:
    """Keeps deleted nodes in the index until they are replaced or expire. It writes, so use it on the event loop."""

    def __init__(self, nodes: NodeIndex, hours: float) -> None:
        self.changes = 0  # rises when a node comes, goes or changes
        self._nodes = nodes
        self._seconds = hours * 3600
        self._since: dict[str, float] = {}  # in the order of their going
        self._newcomers: dict[str, _Newcomer] = {}

    def put(self, node: Node, now: float) -> None:
        """Records a node as present. A new one may replace one that has vanished."""
        earlier = self._nodes.get(node.name)
        came_back = self._since.pop(node.name, None) is not None
        if node == earlier and not came_back:
            return
        self._nodes.put(node)
        self.changes += 1
        if earlier is None and self._since:
            self._newcomers[node.name] = _Newcomer(now)
        if node.name in self._newcomers:
            self._take_a_place(node)

    def leave(self, name: str, now: float) -> None:
        self._newcomers.pop(name, None)
        if name not in self._since and (node := self._nodes.get(name)):
            self._nodes.remove(name)
            self.recall(Sighting(node, now), now)

    def recall(self, sighting: Sighting, now: float) -> None:
        """Adds a node as vanished, unless it is known or expired. One last seen present counts as gone since now."""
        node, since = sighting.node, min(sighting.gone_since or now, now)
        self.changes += 1
        if self._nodes.get(node.name) is None and now - since < self._seconds:
            self._nodes.put(node, vanished=True)
            self._since[node.name] = since
            if len(self._since) > MOST_VANISHED:
                self._forget(min(self._since, key=self._since.__getitem__))

    def unseen(self, saved: SavedNodes) -> list[str]:
        """The present nodes that came after the record was written."""
        seen = {sighting.node.name for sighting in saved.sightings}
        present = self._nodes.each(self._nodes.present) if saved.is_complete else ()
        return [node.name for node in present if node.name not in seen]

    def welcome(self, name: str, now: float) -> None:
        """Treats one of the `unseen` nodes as new, so that it may replace a vanished one. Call it after `recall`."""
        if self._since and name not in self._since and (node := self._nodes.get(name)):
            self._newcomers[name] = _Newcomer(now)
            self._take_a_place(node)

    def _take_a_place(self, node: Node) -> None:
        """Counts a new node as the replacement of the one of its kind that vanished last.

        Taking the latest lets the rest of a pool that has shrunk for good expire.
        """
        newcomer, resources = self._newcomers[node.name], frozenset(filter(node.capacity.get, node.capacity))
        if resources in newcomer.replaced_as:
            return
        zone = node.labels.get(ZONE)
        for name, since in reversed(self._since.items()):
            gone = self._nodes.get(name)
            is_candidate = gone is not None and since <= newcomer.arrived and gone.labels.get(ZONE) == zone
            if gone and is_candidate and is_same_kind(node, gone, self._nodes):
                newcomer.replaced_as.add(resources)
                self._forget(name)
                return

    def expire(self, now: float) -> None:
        """Forgets a few of the vanished nodes that are overdue. Call it often."""
        overdue = (name for name, since in self._since.items() if now - since >= self._seconds)
        for name in list(itertools.islice(overdue, _EXPIRED_AT_ONCE)):
            self._forget(name)
        if not self._since:
            self._newcomers.clear()

    def sightings(self) -> list[Sighting]:
        """All known nodes, those most worth keeping first: the vanished, from the latest on, then the present."""
        found = [Sighting(node, self._since.get(node.name)) for node in self._nodes.each(self._nodes.known)]
        return sorted(found, key=lambda sighting: -(sighting.gone_since or 0))

    def _forget(self, name: str) -> None:
        del self._since[name]
        self._nodes.remove(name)
        self.changes += 1


class NodeRecord:
    """The ConfigMap that remembers nodes. Every replica sees the same nodes, so any of them may write last."""

    def __init__(self, api: Api, namespace: str, name: str) -> None:
        self._api = api
        self._namespace, self._name = namespace, name
        self._path = _CONFIG_MAP.path(namespace, name)
        self._version: str | None = None  # at which it was last known to hold a record

    def load(self) -> SavedNodes:
        """Reads the saved nodes, the earliest to vanish first. Raises ApiError if it is worth trying again."""
        try:
            packed = base64.b64decode(self._api.get(self._path).get("binaryData", {}).get(_KEY, ""))
            sightings = sorted(unpack(packed), key=lambda sighting: sighting.gone_since or math.inf)
            return SavedNodes(sightings, 0 < len(packed) <= _MOST_BYTES)
        except NotFound:
            pass
        except Forbidden as error:
            log.warning("nodes that vanished before this start are not known: %s", error)
        except (OSError, EOFError, zlib.error, ValueError, LookupError, TypeError, AttributeError):
            log.warning("the ConfigMap %s is damaged; it will be written afresh", self._name)
        return SavedNodes([], False)

    def save(self, sightings: Iterable[Sighting]) -> None:
        content = {"binaryData": {_KEY: base64.b64encode(pack(sightings)).decode()}}
        try:
            stored = self._api.patch(self._path, content)
        except NotFound:
            try:
                collection = _CONFIG_MAP.path(self._namespace)
                stored = self._api.create(collection, {"metadata": {"name": self._name}, **content})
            except Conflict:  # another replica has just done so
                stored = self._api.patch(self._path, content)
        self._version = stored["metadata"].get("resourceVersion")

    def is_intact(self) -> bool:
        """Whether the ConfigMap still exists and holds a record. The content is fetched only if it has changed."""
        try:
            if self._api.get(self._path, metadata_only=True)["metadata"].get("resourceVersion") == self._version:
                return True
            stored = self._api.get(self._path)
        except NotFound:
            return False
        self._version = stored["metadata"].get("resourceVersion") if _KEY in stored.get("binaryData", {}) else None
        return self._version is not None


def pack(sightings: Iterable[Sighting]) -> bytes:
    """Encodes as many sightings as fit in a ConfigMap, as gzipped JSON lines."""
    packed = io.BytesIO()
    with gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=6, mtime=0) as lines:
        for node, since in sightings:
            if packed.tell() > _MOST_BYTES:
                log.info("the ConfigMap of nodes is full; the rest are remembered until the next restart only")
                break
            line = orjson.dumps({"goneSince": since, "node": node_manifest(node)}) + b"\n"
            if len(line) <= _LONGEST_LINE:
                lines.write(line)
    return packed.getvalue()


def unpack(packed: bytes) -> Iterator[Sighting]:
    with gzip.GzipFile(fileobj=io.BytesIO(packed)) as lines:
        for line in itertools.islice(iter(lambda: lines.readline(_LONGEST_LINE), b""), 4 * MOST_VANISHED):
            entry = orjson.loads(line)
            yield Sighting(parse_node(entry["node"]), entry["goneSince"] and float(entry["goneSince"]))


def is_same_kind(new: Node, old: Node, nodes: NodeIndex) -> bool:
    """Whether two nodes have the same labels (but for per-node ones), lasting taints and size. The zone counts too."""
    differing = {key for key, _ in new.labels.items() ^ old.labels.items()}
    return (
        all(_is_personal(key, new, nodes) for key in differing)
        and _lasting_taints(new) == _lasting_taints(old)
        and all(_is_near(new.capacity.get(name, 0), old.capacity.get(name, 0)) for name in new.capacity | old.capacity)
    )


def _is_personal(key: str, node: Node, nodes: NodeIndex) -> bool:
    """Whether each node has a value of its own: by the key's name, or by what the fleet shows."""
    if key.endswith(_NEVER_PERSONAL):
        return False
    if _PERSONAL_KEY.fullmatch(key) or node.labels.get(key) == node.name:
        return True
    return len(nodes.labels.get(key, ())) >= _VALUES_OF_A_PERSONAL_KEY and nodes.is_per_node(key)


def _lasting_taints(node: Node) -> set[Taint]:
    return {taint for taint in node.taints if not taint.passing}


def _is_near(one: int, other: int) -> bool:
    return abs(one - other) <= max(one, other) * _SIZE_TOLERANCE
