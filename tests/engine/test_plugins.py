"""The seam for filters: one module adds one, and none allows less when its scenario is relaxed."""

import random
from dataclasses import replace

import numpy as np
import pytest

import deskfit
from deskfit.apiserver.preparation import prepare
from deskfit.fleet.bits import union
from deskfit.model.findings import RuleId
from deskfit.model.kinds import KINDS
from deskfit.model.names import PROFILE_LABEL
from deskfit.model.nodes import parse_node
from deskfit.model.pod_info import parse_pod_info
from deskfit.model.workloads import parse_workload
from deskfit.scheduler.filtering import PLUGINS, FilterResults
from deskfit.scheduler.framework import Blame, FilterPlugin, FilterResult, Reason, Rejection
from deskfit.scheduler.scenario import Scenario
from deskfit.solver.budget import StepBudget
from deskfit.solver.counting import at_most
from deskfit.solver.problem import UNLIMITED, AntiAffinity, Problem, SelfAffinity, Spread
from tests.support import scenarios
from tests.support.engine import engine_of, l4, node, profile, running, workload


class CoolingReason(Reason):
    TOO_WARM = "node(s) were too warm", "have no cooling", RuleId.NO_ELIGIBLE_NODE, Blame.ROOM


class NodeCooling(FilterPlugin):
    """Only cooled nodes take a pod, and no more than two."""

    def filter(self, pod, at, cycle):
        cooled = at.fleet.nodes.having.get("cooled", 0)
        return FilterResult((Rejection(CoolingReason.TOO_WARM, at.nodes & ~cooled),), 2 * at.fleet.nodes.mask(cooled))


class TestToyFilter:
    @pytest.fixture
    def cluster(self):
        PLUGINS.append(NodeCooling())
        cool, warm = node("cool", gpus=4, labels=l4() | {"cooled": "yes"}), node("warm", gpus=4, labels=l4())
        yield deskfit.Cluster.from_objects([cool, warm, profile(gpu={})])
        PLUGINS.pop()

    def desktops(self, replicas, **spec):
        return workload(replicas, gpus=0, labels={PROFILE_LABEL: "cad"}, **spec)

    def test_is_in_the_count(self, cluster):
        [result] = cluster.check([self.desktops(3)])
        assert (result.verdict, tuple(result.placed)) == ("impossible", (2, 2))
        assert result.findings[0].details[0] == "NodeCooling leaves too little room on the eligible nodes"

    def test_is_in_the_finding(self, cluster):
        [result] = cluster.check([self.desktops(1, nodeSelector={"kubernetes.io/hostname": "warm"})])
        assert result.findings[0].rule == "no-eligible-node"
        assert result.findings[0].details[0] == "of the nodes that would do, 1 has no cooling"

    def test_is_in_explain(self, cluster):
        [explanation] = cluster.explain(self.desktops(3))
        reasons = explanation.attempt.reasons
        assert [(one.filter, one.reason, list(one.nodes)) for one in reasons] == [
            ("NodeCooling", "node(s) were too warm", ["warm"])
        ]

    def test_is_in_capacity(self, cluster):
        [seats] = cluster.capacity()
        assert (seats.total, seats.free) == (2, 2)


def test_every_plugin_reads_only_kinds_of_the_table():
    assert {name for plugin in PLUGINS for name in plugin.reads} <= set(KINDS)


def count_by(filtered, plugin):
    """The replicas that one plugin allows on the eligible nodes."""
    result, at = filtered.results[type(plugin)], filtered.scenario
    closed = union(why.nodes for why in result.rejections if why.reason.blame is not Blame.NEXT_REPLICA)
    room = np.minimum(UNLIMITED if result.capacity is None else result.capacity, 4)
    rules = [
        tuple(rule for rule in result.constraints if isinstance(rule, kind))
        for kind in (AntiAffinity, Spread, SelfAffinity)
    ]
    problems = [
        Problem(
            room * at.fleet.nodes.mask(filtered.eligible & ~closed & nodes), rules[0], rules[1], rules[2] + together
        )
        for nodes, together in result.alternatives or [(-1, ())]
    ]
    return max(at_most(problem, 8, StepBudget()) for problem in problems)


RELAXATIONS = [{"nodes_recover": True}, {"others_leave": True}, {"targets_arrive": True}, {"evict_below": 1}]


@pytest.fixture(scope="module")
def relaxed():
    """For each random case, the filters' results as one assumption after another is added."""
    chains = []
    for seed in range(250):
        case = scenarios.draw(seed)
        engine = engine_of(*case.cluster, *scenarios.PROFILES, scenarios.PRIORITY)
        pod = prepare(engine.context(), parse_workload(case.workload)).resolved.pod
        steps = [Scenario(engine.fleet)]
        for change in random.Random(seed).sample(RELAXATIONS, len(RELAXATIONS)):
            steps.append(replace(steps[-1], **change))
        chains.append((seed, [FilterResults(step, pod) for step in steps]))
    return chains


@pytest.mark.parametrize("plugin", PLUGINS, ids=lambda plugin: plugin.name)
def test_relaxing_a_scenario_never_lowers_the_count(plugin, relaxed):
    for seed, chain in relaxed:
        counts = [count_by(filtered, plugin) for filtered in chain if plugin in filtered.plugins]
        assert counts == sorted(counts), seed


def test_a_scenario_never_writes_to_its_fleet():
    engine = engine_of(node("a"))
    before = engine.fleet.version, list(engine.names("Pod")), list(engine.names("Node"))
    pod = prepare(engine.context(), parse_workload(workload())).resolved.pod
    assumed = Scenario(engine.fleet).assume(
        nodes=[parse_node(node("b", gpus=2))], pods=[parse_pod_info(running("p", "a"))]
    )
    assert FilterResults(assumed, pod).problems()[0].room.sum() == 2
    assert FilterResults(replace(assumed, cordoned=assumed.fleet.nodes.named("b")), pod).feasible == 0
    assert (engine.fleet.version, list(engine.names("Pod")), list(engine.names("Node"))) == before
