"""A DaemonSet wants one pod on each node that its template allows, whether or not the injected rules do."""

from dataclasses import replace

from deskfit.fleet.bits import Bits
from deskfit.fleet.nodes import NodeIndex
from deskfit.model.pods import PodShape
from deskfit.placement.node_rules import attracted, untolerated
from deskfit.placement.survey import union


def wanted_nodes(nodes: NodeIndex, template: PodShape) -> Bits:
    barred = untolerated(nodes, replace(template, node_name=""))
    return nodes.present & attracted(nodes, template) & ~union(list(barred.values()))


def pinned(pod: PodShape) -> PodShape:
    """Each pod's node affinity names its node, so a spread that honours it sees one domain and only needs its key.

    With one node to choose from, preferences are never read.
    """
    spreads = [spread._replace(selector=None) if spread.honours_affinity else spread for spread in pod.spreads]
    return replace(pod, spreads=tuple(spreads), preferred_nodes=())
