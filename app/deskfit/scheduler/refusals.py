"""Why each node would refuse the next pod, in the scheduler's order and words."""

from typing import Any, NamedTuple

from deskfit.fleet.bits import Bits, union
from deskfit.scheduler.filtering import FilterResults
from deskfit.scheduler.framework import FilterPlugin, Rejection
from deskfit.scheduler.plugins.node_affinity import NodeAffinity, named_nodes

_NOT_NAMED = "node(s) didn't satisfy plugin(s) [NodeAffinity]"


class Refusal(NamedTuple):
    """The rejections that the scheduler reports in the same words."""

    plugin: FilterPlugin[Any]
    message: str
    rejections: tuple[Rejection, ...]

    @property
    def nodes(self) -> Bits:
        return union([why.nodes for why in self.rejections])

    def within(self, nodes: Bits) -> "Refusal":
        """Cut down to these nodes."""
        cut = (why._replace(nodes=why.nodes & nodes) for why in self.rejections)
        return self._replace(rejections=tuple(why for why in cut if why.nodes))


def refusals(filtered: FilterResults, among: Bits = -1) -> list[Refusal]:
    """What each filter says on its own, so a node can be in several."""
    among &= filtered.scenario.nodes
    return _merged(
        [
            Refusal(plugin, why.message, (why,)).within(among)
            for plugin in filtered.plugins
            for why in filtered.results[type(plugin)].rejections
        ]
    )


def first_refusals(filtered: FilterResults, among: Bits = -1) -> list[Refusal]:
    """As the scheduler reports them: each node under the first filter that it fails."""
    left, found = among & filtered.scenario.nodes, []
    if (named := named_nodes(filtered.scenario.fleet.nodes, filtered.pod)) is not None:
        found.append(
            Refusal(NodeAffinity(), _NOT_NAMED, filtered.results[NodeAffinity].rejections).within(left & ~named)
        )
        left &= named
    for plugin in filtered.plugins:
        tried = left
        for why in filtered.results[type(plugin)].rejections:
            same_words = union([one.nodes for one in found if one.message == why.message])
            found.append(
                Refusal(plugin, why.message, (why,)).within(tried if plugin.reports_all else left | same_words)
            )
            left &= ~why.nodes
    return _merged(found)


def _merged(found: list[Refusal]) -> list[Refusal]:
    merged: dict[str, Refusal] = {}
    for one in found:
        if earlier := merged.get(one.message):
            merged[one.message] = earlier._replace(rejections=earlier.rejections + one.rejections)
        elif one.rejections:
            merged[one.message] = one
    return list(merged.values())
