"""Pools whose new nodes look right to an autoscaler, and turn out wrong once GPU Feature Discovery has labelled them.

An autoscaler would launch such nodes without end, so a desktop's node rules exclude the pool by name.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from deskfit.fleet.bits import union
from deskfit.model.fields import Labels
from deskfit.model.nodes import Node
from deskfit.model.pools import KARPENTER_POOL_LABEL
from deskfit.model.selectors import Requirement, Selector, matches
from deskfit.profiles.gpu.node_groups import NodeGroups
from deskfit.profiles.gpu.spec import Gpu
from deskfit.profiles.hardware import objection

# As in karpenter.sh/nodepool, eks.amazonaws.com/nodegroup and kubernetes.azure.com/agentpool.
POOL_LABEL = re.compile(r"(pool|nodegroup|nodegroup-name)\Z")
_DISCOVERED = "nvidia.com/"


class WrongPool(NamedTuple):
    key: str  # of the label that names it
    name: str
    why: str  # a phrase that follows "its nodes"


def wrong_pools(groups: NodeGroups, gpu: Gpu, resource: str) -> Iterator[WrongPool]:
    """Yields the pools that have started nodes, none of which meets a GPU section."""
    fleet, nodes, hardware = groups.fleet, groups.nodes, groups.hardware
    if not (fleet.pools or fleet.autoscaler_status):
        return
    started = nodes.having.get(hardware.gfd.model, 0) & ~union(nodes.unsettled.values())
    suitable = union(
        kind.nodes for kind in groups.kinds if not objection(gpu, hardware.device(kind.signature, resource))
    )
    # Karpenter would make up a value for any other label of a rule.
    has_karpenter = any(pool.is_karpenter for pool in groups.pools)
    for key in [KARPENTER_POOL_LABEL] if has_karpenter else sorted(filter(POOL_LABEL.search, nodes.labels)):
        for name, members in sorted(nodes.labels.get(key, {}).items()):
            if members & started and not members & started & suitable:
                node = next(nodes.each(members & started))
                if objection(gpu, hardware.read(_at_launch(groups, node), resource)) is None:
                    yield WrongPool(key, name, objection(gpu, hardware.read(node.labels, resource)) or "")


def _at_launch(groups: NodeGroups, node: Node) -> Labels:
    """Returns the labels by which the autoscaler judged a node."""
    declared = {
        key: value for pool in groups.pools if matches(pool.members, node.labels) for key, value in pool.labels.items()
    }
    kept = {key: value for key, value in node.labels.items() if not key.startswith(_DISCOVERED)}
    return kept | declared


def excluding(pools: list[WrongPool]) -> Selector:
    keys = dict.fromkeys(pool.key for pool in pools)
    return tuple(Requirement(key, "NotIn", tuple(pool.name for pool in pools if pool.key == key)) for key in keys)
