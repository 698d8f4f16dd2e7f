"""A proof by volume, for many small pods of many sizes: all pods together are too little to close every node."""

from collections.abc import Sequence

import numpy as np

from deskfit.fleet.bits import Bits, from_mask
from deskfit.solver.joint_problem import JointProblem, PodClass, PodGroup

# Sums of floating-point shares must not tip the comparison.
_MARGIN = 1 + 1e-9


class VolumeBound:
    """`reach` has the nodes that each demand of the problem could use."""

    def __init__(self, problem: JointProblem, reach: Sequence[Bits]) -> None:
        self._problem, self._reach = problem, reach
        self._counts = np.array([demand.count for demand in problem.demands], float)
        self._requests: dict[str, np.ndarray] = {}
        self._known: dict[PodClass, bool] = {}

    def leaves_a_node(self, footprint: PodClass) -> bool:
        """Whether some node has the resources for such a pod, wherever all pods of the problem go."""
        if footprint not in self._known:
            self._known[footprint] = not footprint.shares and self._outlasts(footprint)
        return self._known[footprint]

    def _outlasts(self, footprint: PodClass) -> bool:
        """A pod weighs its largest share of an average node. A node closes only once its scarcest resource is used."""
        problem = self._problem
        usable = problem.nodes.mask(footprint.nodes) & (problem.fitting(footprint.requests) > 0)
        if not usable.any():
            return False
        weights, to_close = np.zeros(len(self._counts)), np.full(int(usable.sum()), np.inf)
        for name, amount in footprint.requests.items():
            free = problem.free[name][usable].astype(float)
            weights = np.maximum(weights, self._requested(name) / free.mean())
            to_close = np.minimum(to_close, (free - amount) / free.mean())
        nodes = from_mask(usable)
        present = np.array([bool(reach & nodes) for reach in self._reach])
        return bool((weights * self._counts)[present].sum() * _MARGIN < to_close.sum())

    def _requested(self, name: str) -> np.ndarray:
        if name not in self._requests:
            self._requests[name] = np.array([_largest(demand, name) for demand in self._problem.demands], float)
        return self._requests[name]


def _largest(demand: PodGroup, resource: str) -> int:
    return max((option.footprint.requests.get(resource, 0) for option in demand.options), default=0)
