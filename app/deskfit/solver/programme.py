"""The integer programme behind a plan's bounds: how many pods of each class are on each class of nodes.

It describes a state of the cluster and not how that was reached, so it allows all that a scheduler can do, and more.
`joint_lower` and `joint_upper` add their own rows and objective. HiGHS solves it, limited by work and never by time.
"""

from collections.abc import Iterable, Mapping, Sequence
from math import ceil

import numpy as np

from deskfit.fleet.bits import Column, Mask
from deskfit.solver.joint_problem import JointProblem, PodClass
from deskfit.solver.problem import joint_codes

Terms = Mapping[int, float]  # a coefficient for each variable

_FEW_NODES = 16  # up to this many are not merged, which keeps a small programme exact
_MOST_INTEGERS = 400  # a larger programme lets pods come in fractions
_MOST_VARIABLES = 1_500
_TOLERANCE = 1e-4
_OPTIONS: dict[str, bool | int | float] = {
    "output_flag": False,
    "threads": 1,
    "mip_max_nodes": 300,
    "mip_rel_gap": 0.0,
    # These look for good states, and only the bound is wanted.
    "mip_heuristic_effort": 0.0,
    **{f"mip_heuristic_run_{name}": False for name in ("feasibility_jump", "rins", "rens", "root_reduced_cost")},
}


class NodeClasses:
    """Nodes with equal `traits` and like `amounts`, merged. Merging can widen a bound, and never makes it wrong."""

    def __init__(self, among: Mask, traits: Sequence[np.ndarray], amounts: list[Column], pod_classes: int) -> None:
        rows = np.flatnonzero(among)
        codes = np.arange(len(rows))
        for steps_per_doubling in (1024, 8, 2, 0) if len(rows) > _FEW_NODES else ():
            rounded = [(np.log2(one[rows].clip(0) + 1.0) * steps_per_doubling).astype(np.int64) for one in amounts]
            codes = joint_codes([*(trait[rows].astype(np.int64) for trait in traits), *rounded], len(rows))
            if codes.max() * pod_classes < _MOST_VARIABLES:
                break
        order = np.argsort(codes, kind="stable")
        self._rows, self._starts = rows[order], np.flatnonzero(np.diff(codes[order], prepend=-1))
        self.sizes: list[int] = np.bincount(codes).tolist()

    def each(self, combine: np.ufunc, column: np.ndarray) -> list[int]:
        """Combines a column's values in each class, as with `np.minimum`."""
        values: list[int] = combine.reduceat(column[self._rows], self._starts).tolist()
        return values


class Programme:
    """A programme that keeps pods within what nodes have free. `rooms` has the most pods of a class on each node."""

    def __init__(self, problem: JointProblem, nodes: NodeClasses, rooms: Sequence[tuple[PodClass, Column]]) -> None:
        self.nodes = nodes
        self.rows: list[tuple[Terms, float, float]] = []
        self.values: list[float] = []  # of the variables, once it is solved
        self._limits: list[float] = []
        self._flags: set[int] = set()
        # For each entry of `rooms`, the variable that counts its pods on each class of nodes.
        self.pods = [
            {index: self.variable(most) for index, most in enumerate(nodes.each(np.add, room)) if most}
            for _, room in rooms
        ]
        for name, free in {**problem.free, **problem.supplies}.items():
            self._keep_within(free, [pod_class.least_use(name) for pod_class, _ in rooms])

    def variable(self, most: float) -> int:
        self._limits.append(most)
        return len(self._limits) - 1

    def flag(self) -> int:
        """Adds a variable that is 0 or 1, however large the programme is."""
        self._flags.add(variable := self.variable(1))
        return variable

    def at_least(self, terms: Terms, bound: float) -> None:
        self.rows.append((terms, bound, np.inf))

    def at_most(self, terms: Terms, bound: float) -> None:
        if sum(self._limits[variable] * max(each, 0) for variable, each in terms.items()) > bound:
            self.rows.append((terms, -np.inf, bound))

    def on(self, node_class: int, weights: Iterable[float]) -> dict[int, float]:
        """Returns the terms for the pods on one class of nodes, with a weight for each entry of `rooms`."""
        pairs = zip(self.pods, weights, strict=True)
        return {pods[node_class]: weight for pods, weight in pairs if weight and node_class in pods}

    def everywhere(self, weights: Mapping[int, float]) -> dict[int, float]:
        """Returns the terms for the pods on all nodes, with a weight for some entries of `rooms`."""
        return {variable: weight for entry, weight in weights.items() for variable in self.pods[entry].values()}

    def by_domain(self, codes: Column, weights: Sequence[float]) -> dict[int, dict[int, float]]:
        """Returns the terms for the pods in each domain. The codes must be among the traits of the nodes."""
        domains: dict[int, dict[int, float]] = {}
        for index, code in enumerate(self.nodes.each(np.minimum, codes)):
            if code >= 0:
                domains.setdefault(code, {}).update(self.on(index, weights))
        return domains

    def _keep_within(self, free: Column, uses: list[int]) -> None:
        for index, most in enumerate(self.nodes.each(np.maximum, free) if any(uses) else ()):
            if terms := self.on(index, uses):
                # In units of the smallest pod: bytes would be too large for the solver's tolerances.
                unit, size = min(terms.values()), self.nodes.sizes[index]
                self.at_most({variable: use / unit for variable, use in terms.items()}, size * most / unit)
                self.at_most(dict.fromkeys(terms, 1), size * (most // unit))

    def minimum(self, objective: Terms, enough: float = np.inf) -> float:
        """Returns a lower bound on the objective: infinite if no state is possible. It stops once it has `enough`."""
        import highspy

        solver = highspy.Highs()  # type: ignore[no-untyped-call]
        for option, value in _OPTIONS.items():
            solver.setOptionValue(option, value)
        size = self.variable(0) + 1  # HiGHS does not look at the rows of a model with no variable
        solver.addVars(size, np.zeros(size), np.array(self._limits, float))
        solver.changeColsCost(len(objective), np.array([*objective], np.int32), np.array([*objective.values()], float))
        for terms, low, high in self.rows:
            solver.addRow(low, high, len(terms), np.array([*terms], np.int32), np.array([*terms.values()], float))
        solver.run()
        if solver.getModelStatus() == highspy.HighsModelStatus.kInfeasible:
            return np.inf
        self.values = solver.getSolution().col_value
        if solver.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            return -np.inf
        bound = ceil(solver.getObjectiveValue() - _TOLERANCE)
        integers = np.array(range(size) if size <= _MOST_INTEGERS else sorted(self._flags), np.int32)
        relaxed = np.array(self.values)[integers]
        if bound >= enough or np.allclose(relaxed, relaxed.round()):
            return bound
        solver.changeColsIntegrality(len(integers), integers, np.full(len(integers), highspy.HighsVarType.kInteger))
        solver.run()
        if solver.getModelStatus() == highspy.HighsModelStatus.kInfeasible:
            return np.inf
        self.values = solver.getSolution().col_value if solver.getSolution().value_valid else self.values
        # The dual bound holds even if the search was cut short.
        return ceil(max(bound, solver.getInfo().mip_dual_bound - _TOLERANCE))
