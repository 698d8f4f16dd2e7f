"""Nodes that a plan adds: more of a pool, or copies of a node. Each comes with its DaemonSet pods and its devices."""

from collections.abc import Iterator, Mapping
from itertools import count, islice

from deskfit.fleet.fleet import Fleet
from deskfit.model import kinds
from deskfit.model.device_slices import ResourceSlice
from deskfit.model.names import HOSTNAME, ZONE
from deskfit.model.nodes import Node
from deskfit.model.pod_info import PodInfo
from deskfit.model.pools import Pool
from deskfit.model.wording import counted
from deskfit.plan.node_selection import NODE_PREFIX, BadQuestion, named_node, suggestion
from deskfit.scheduler.scenario import Scenario, Stored

MOST_ADDED = 10_000
_Slices = dict[str, list[tuple[str, ResourceSlice]]]  # by node, each with its name


def add_nodes(fleet: Fleet, add: Mapping[str, int]) -> tuple[Fleet, list[str], list[str]]:
    """Returns the fleet with the new nodes, their names, and notes."""
    if sum(add.values()) > MOST_ADDED:
        raise BadQuestion("add", f"at most {MOST_ADDED:,} nodes can be added")
    plans = [(_models(fleet, source), number) for source, number in add.items()]
    notes = [note for source, number in add.items() for note in _past_its_size(fleet, source, number)]
    published: _Slices = {}
    for slice_name, one in fleet.store(kinds.RESOURCE_SLICE).items():
        published.setdefault(one.node, []).append((slice_name, one))
    unseen = [stem for (stem, models), _ in plans if published and not models[0][1]]
    notes += [f"pool {stem} has no node to go by, so its new nodes get no devices through DRA" for stem in unseen]
    nodes: list[Node] = []
    pods: list[PodInfo] = []
    records: list[Stored] = []
    for (stem, models), number in plans:
        names = (name for index in count(1) if (name := f"{stem}-new-{index}") not in fleet.nodes.slot_of)
        for index, name in enumerate(islice(names, number)):
            model, member = models[index % len(models)]
            nodes.append(_named(fleet, model, name))
            pods += _daemon_pods(fleet, member, name) if member else ()
            records += _published(fleet, member, name, published) if member else ()
    return Scenario(fleet).assume(nodes=nodes, pods=pods, records=records).fleet, [node.name for node in nodes], notes


def _pool(fleet: Fleet, name: str) -> Pool:
    for pool in fleet.pools.values():
        if pool.name == name:
            return pool
    known = [pool.name for pool in fleet.pools.values()]
    if fleet.nodes.named(name) & fleet.nodes.present:
        advice = f"for copies of that node, write {NODE_PREFIX}{name}=N"
    else:
        advice = suggestion(name, known) + ("" if known else f"; {NODE_PREFIX}NAME=N adds copies of a node")
    raise BadQuestion("add", f"there is no pool {name!r}; {advice}")


def _models(fleet: Fleet, source: str) -> tuple[str, list[tuple[Node, Node | None]]]:
    """Returns a name stem and the nodes to copy in turn, each with the present node whose DaemonSet pods it gets."""
    nodes = fleet.nodes
    if source.startswith(NODE_PREFIX):
        [node] = nodes.each(named_node(nodes, source, "add"))
        return node.name, [(node, node)]
    pool = _pool(fleet, source)
    members = sorted(nodes.each(nodes.matching(pool.members) & nodes.present), key=lambda node: node.name)
    if pool.allocatable is None and not members:
        lack = f"pool {source} has no node, and does not say what one offers, since Karpenter picks the machine"
        cure = f"describe one in a DesktopPool and give that with --profiles, or add copies with {NODE_PREFIX}NAME=N"
        raise BadQuestion("add", f"{lack}; {cure}")
    zones = pool.zones or tuple(sorted({node.labels[ZONE] for node in members if ZONE in node.labels}))
    models = []
    # An autoscaler keeps a pool's zones level.
    for zone in sorted(zones, key=lambda zone: sum(node.labels.get(ZONE) == zone for node in members)) or [""]:
        member = next((node for node in members if node.labels.get(ZONE) == zone), members[0] if members else None)
        models.append((_in_zone(member or pool.node(0), zone), member))
    return pool.name, models


def _in_zone(node: Node, zone: str) -> Node:
    """Moves a node to a zone, also under the zone labels that storage drivers and older kubelets publish."""
    if not zone:
        return node
    aliases = [key for key, value in node.labels.items() if key.endswith("/zone") and value == node.labels.get(ZONE)]
    return node._replace(labels={**node.labels, **dict.fromkeys([ZONE, *aliases], zone)})


def _named(fleet: Fleet, model: Node, name: str) -> Node:
    hostname = model.labels.get(HOSTNAME, model.name)
    labels = {
        key: name if value in (hostname, model.name) and _names_a_node(fleet, key) else value
        for key, value in model.labels.items()
    }
    taints = tuple(taint for taint in model.taints if not taint.passing)
    return model._replace(name=name, labels=labels | {HOSTNAME: name}, taints=taints, cordoned=False)


def _daemon_pods(fleet: Fleet, member: Node, name: str) -> Iterator[PodInfo]:
    for pod in fleet.pods.each(fleet.pods.on_node(member.name)):
        if pod.owner.is_per_node and not pod.terminating:
            yield pod._replace(name=f"{pod.name} on {name}", node=name)  # no real pod's name has a space


def _published(fleet: Fleet, member: Node, name: str, published: _Slices) -> Iterator[Stored]:
    """Yields what the drivers of a new node would publish: its limits on volumes, and its devices."""
    if (limits := fleet.store(kinds.CSI_NODE).get(member.name)) is not None:
        yield kinds.CSI_NODE, "", name, limits
    for slice_name, one in published.get(member.name, ()):
        yield kinds.RESOURCE_SLICE, "", f"{slice_name} on {name}", one.on_node(name)


def _names_a_node(fleet: Fleet, key: str) -> bool:
    """Whether a label identifies one node, like that by which a local storage driver ties a volume to it."""
    return key.endswith(("/hostname", "/node", "/nodename")) or (
        fleet.nodes.is_per_node(key) and len(fleet.nodes.labels.get(key, ())) > 1
    )


def _past_its_size(fleet: Fleet, source: str, number: int) -> Iterator[str]:
    if not source.startswith(NODE_PREFIX) and (pool := _pool(fleet, source)).max_nodes is not None:
        size = (fleet.nodes.matching(pool.members) & fleet.nodes.present).bit_count() + number
        if size > pool.max_nodes:
            yield f"pool {source} would have {counted(size, 'node')}, and its limit is {pool.max_nodes}"
