"""The filter plugin interface. A plugin mirrors one of the scheduler's, and runs for one pod over all nodes at once.

Counting, findings, `explain` and `capacity` all read its one result.
"""

from collections.abc import Callable, Iterable
from enum import Enum, IntEnum
from typing import Any, Generic, NamedTuple, TypeVar, cast

import numpy as np

from deskfit.fleet.bits import Bits, Column
from deskfit.model.findings import RuleId
from deskfit.model.pods import PodShape
from deskfit.model.wording import saying
from deskfit.scheduler.node_template import NodeTemplate
from deskfit.scheduler.scenario import Scenario
from deskfit.scheduler.volumes import VolumeConstraints
from deskfit.solver.problem import UNLIMITED, Constraint, Problem, SelfAffinity

State = TypeVar("State")


class Blame(IntEnum):
    """The rank of a cause. When several filters hold the count down, a finding names the first in this order."""

    NODE_RULES = 1
    TAINTS = 2
    VOLUMES = 3
    UNAVAILABLE = 4  # up to here, a node is closed whatever runs on it
    ROOM = 5
    PORTS = 6
    SPREAD = 7
    AFFINITY = 8
    OTHER_PODS = 9
    NEXT_REPLICA = 10  # the node is closed only until other replicas have landed; a constraint does the counting


class Reason(Enum):
    """Why a node is refused. A plugin subclasses this with one member for each of its reasons."""

    def __init__(self, message: str, predicate: str, rule: RuleId, blame: Blame) -> None:
        self.message = message  # the scheduler's words; {} stands for the subject
        self.predicate = predicate  # ours, to follow a count of nodes: "are cordoned"
        self.rule = rule
        self.blame = blame


class Rejection(NamedTuple):
    reason: Reason
    nodes: Bits
    subject: Any = None  # the taint, resource or claim

    @property
    def message(self) -> str:
        return self.reason.message.format(self.subject)


class AffinityDomain(NamedTuple):
    """One of several ways in which the replicas could meet a filter."""

    nodes: Bits
    self_affinity: tuple[SelfAffinity, ...] = ()


class Supply(NamedTuple):
    """What pods of any shape use up together on a node, in a plugin's own units."""

    free: Column  # units left on each node, whoever could use them
    least: int  # one pod takes at least so many; 0 if that is not known
    most: int  # and at most so many; one unit taken costs any other pod at most one replica


class FilterResult(NamedTuple):
    rejections: tuple[Rejection, ...] = ()  # a node with no capacity must be in one
    capacity: Column | None = None  # replicas for each node
    constraints: tuple[Constraint, ...] = ()  # between the replicas, for the solver
    alternatives: tuple[AffinityDomain, ...] = ()  # the widest first
    sure_capacity: Column | None = None  # if it can be less than `capacity`, by choices that the plugin does not model
    supply: Supply | None = None  # behind `capacity`, for plans in which several workloads compete
    limit: int | None = None  # on all the replicas together
    unknown: str | None = None  # why this filter cannot be decided
    state: Any = None  # what the plugin worked out, for its other methods and for later plugins


PASSES = FilterResult()


class Obstacle(NamedTuple):
    predicate: str  # plural, to follow a count of nodes
    nodes: Bits
    pods: tuple[str, ...] = ()  # a few of those in the way


class Diagnosis(NamedTuple):
    """A plugin's part of a finding. It names no object of another namespace."""

    details: list[str]
    hints: list[str]
    field: tuple[str, ...] | None = None  # of the pod's spec; None points at the number of replicas
    rule: RuleId | None = None  # if it is not that of the rejections


class Shortage(NamedTuple):
    """What a plugin is told when it holds a workload's count down."""

    rejections: list[Rejection]  # empty if only its capacity or its constraints do
    problem: Problem  # as far as the filters up to this one have narrowed it
    written: PodShape  # the pod before injection
    profile: str | None
    has_fallback: bool
    is_gpu: Callable[[str], bool]
    names_pods: bool
    volumes: list[VolumeConstraints]  # the pod's, and then those of single replicas


UNAVAILABLE = "nodes that would do are cordoned, under a passing taint, or starting their driver"


class CycleState:
    """The filters' results so far in one pod's scheduling cycle."""

    def __init__(self, scenario: Scenario, pod: PodShape) -> None:
        self.scenario, self.pod = scenario, pod
        self.results: dict[type[FilterPlugin[Any]], FilterResult] = {}
        self.rejections: list[Rejection] = []  # in the scheduler's order

    def state(self, plugin: "type[FilterPlugin[State]]") -> State:
        return cast(State, self.results[plugin].state)

    def rejected(self, first: Blame, last: Blame | None = None) -> Bits:
        """Returns the nodes that are refused with this blame, or with one in this range."""
        bits = 0
        for reason, nodes, _ in self.rejections:
            if first <= reason.blame <= (last or first):
                bits |= nodes
        return bits

    @property
    def attracted(self) -> Bits:
        """The nodes that meet the pod's node rules."""
        return self.scenario.nodes & ~self.rejected(Blame.NODE_RULES)

    @property
    def tainted(self) -> Bits:
        """The nodes under a lasting taint that the pod does not tolerate."""
        return self.rejected(Blame.TAINTS)

    @property
    def unavailable(self) -> Bits:
        """The nodes that are cordoned or under a passing taint."""
        return self.rejected(Blame.UNAVAILABLE)

    @property
    def eligible(self) -> Bits:
        """The nodes that the pod may use, whatever runs on them."""
        return self.scenario.nodes & ~self.rejected(Blame.NODE_RULES, Blame.UNAVAILABLE)


class FilterPlugin(Generic[State]):
    """The base of all filters. Only `filter` is required, and under a relaxed scenario it must never allow less."""

    reads: tuple[str, ...] = ("Node",)  # kinds
    field: tuple[str, ...] = ()  # the part of the pod's spec that a finding points at
    capacity_rule = RuleId.INSUFFICIENT_RESOURCES  # of a finding, when its capacity holds the count down
    kubelet_checks = False  # it also binds a pod that names its node, and so skips the scheduler
    reports_all = False  # the scheduler gives each of its reasons for a node, not just the first

    @property
    def name(self) -> str:
        """The plugin's name in kube-scheduler."""
        return type(self).__name__

    def filter(self, pod: PodShape, at: Scenario, cycle: CycleState) -> FilterResult:
        raise NotImplementedError

    def on_new_node(self, node: NodeTemplate, cycle: CycleState) -> int:
        """Returns an upper bound on the replicas that a future node of a pool takes."""
        return UNLIMITED

    def summarize(self, why: Rejection, cycle: CycleState) -> Iterable[Obstacle]:
        """Words a rejection briefly, for a finding's node counts. A node counts under its first obstacle."""
        return [Obstacle(why.reason.predicate.format(why.subject), why.nodes)]

    def describe(self, why: Rejection, cycle: CycleState) -> Iterable[Obstacle]:
        """Words a rejection for `explain` and `capacity`, with the numbers and the pods in the way on its nodes."""
        return self.summarize(why, cycle)

    def diagnose(self, shortage: Shortage, cycle: CycleState) -> Diagnosis:
        """Says why this filter holds the count down."""
        found = (one for why in shortage.rejections for one in self.summarize(why, cycle))
        closed = [(one.nodes & cycle.attracted, one.predicate) for one in found]
        details = [f"of the nodes that would do, {saying(bits.bit_count(), text)}" for bits, text in closed if bits]
        return Diagnosis(details[:6] or [f"{self.name} leaves too little room on the eligible nodes"], [], self.field)

    def doubt(self, cycle: CycleState) -> Diagnosis:
        """Says why this filter's `sure_capacity` is less than its `capacity`."""
        return Diagnosis([f"how much room {self.name} leaves depends on the scheduler's choices"], [])

    def distance(self, why: Rejection, cycle: CycleState) -> float | np.ndarray:
        """Scores how far a rejection puts a node from taking the pod. One that a pod's departure cures scores 1."""
        return {Blame.NODE_RULES: 8, Blame.VOLUMES: 4, Blame.TAINTS: 3}.get(why.reason.blame, 1)
