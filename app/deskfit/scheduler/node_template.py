"""A node that a pool could add."""

from typing import NamedTuple

from deskfit.fleet.nodes import NodeIndex
from deskfit.model.names import HOSTNAME, ZONE
from deskfit.model.pools import Pool, standard_key
from deskfit.model.selectors import NodeTerm, Requirement, Selector, by_key
from deskfit.solver.problem import HOST_PORT, UNLIMITED

ANY_NODE = (NodeTerm((Requirement(HOSTNAME, "Exists"),)),)


def names_hosts(always: Selector, term: NodeTerm) -> bool:
    """Tells whether a term accepts only nodes that it names. No autoscaler adds such a node."""
    by_label = (rule for rule in (*always, *term.labels) if rule.key == HOSTNAME)
    return any(rule.operator == "In" for rule in (*term.names, *by_label))


class NodeTemplate(NamedTuple):
    """Future nodes of one pool, in one zone if its zones are known."""

    pool: Pool
    zone: str | None
    room: int = 0  # replicas on one node, once the filters have been asked
    gpus: dict[str, int] | None = None  # on a machine that is chosen on demand: the most of each that the pod asks for

    def value(self, key: str) -> str | None:
        if key in self.pool.labels:
            return self.pool.labels[key]
        return self.zone if standard_key(key) == ZONE else None

    def has(self, key: str) -> bool:
        return key == HOST_PORT or self.pool.could_have(key, [Requirement(key, "Exists")])

    def unnamed(self, key: str) -> bool:
        """Tells whether the nodes may have the key with unknown values. At best, each is then a domain of its own."""
        return self.value(key) is None and self.has(key)

    @property
    def nodes(self) -> int:
        return UNLIMITED if self.pool.max_nodes is None else self.pool.max_nodes

    def holds(self, resource: str, amount: int) -> int:
        """Counts how many such requests one node has room for."""
        if self.gpus and resource in self.gpus:
            return min(UNLIMITED, self.gpus[resource] // amount)
        declared = self.pool.allocatable
        if declared is not None and resource in declared:
            return min(UNLIMITED, declared[resource] // amount)
        # A declaration that omits cpu or memory says nothing about it; one that omits a device has none.
        return 0 if declared is not None and "/" in resource else UNLIMITED

    def could_meet(self, always: Selector, terms: tuple[NodeTerm, ...] | None, seen: NodeIndex | None = None) -> bool:
        """Tells whether a new node could meet a node selector and affinity terms.

        With `seen`, the pool's present members may show labels that its declaration leaves out.
        """

        def possible(key: str, wanted: list[Requirement]) -> bool:
            if self.zone and standard_key(key) == ZONE:
                return all(rule.accepts(self.zone) for rule in wanted)
            if self.pool.could_have(key, wanted):
                return True
            return seen is not None and key != ZONE and bool(seen.matching((*self.pool.members, *wanted)))

        return any(
            bool(term.labels or term.names)
            and not names_hosts(always, term)
            and all(possible(key, wanted) for key, wanted in by_key(always + term.labels).items())
            for term in terms or ANY_NODE
        )
