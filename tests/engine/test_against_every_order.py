"""On seeded random cases, the engine against a plain search through every choice that the scheduler has."""

import copy
import itertools
import os
import random

import pytest

from deskfit.model.workloads import parse_workload
from deskfit.solver.budget import StepBudget
from tests.support.engine import assert_fixes_work, engine_of
from tests.support.oracle import Oracle, shape
from tests.support.scenarios import draw

ROUNDS = 10
PER_ROUND = int(os.environ.get("DESKFIT_RANDOM_CASES", "600")) // ROUNDS


@pytest.fixture(params=range(ROUNDS))
def scenarios(request):
    seeds = range(request.param * PER_ROUND, (request.param + 1) * PER_ROUND)
    return [draw(seed, most_nodes=6, most_replicas=5, extras=False) for seed in seeds]


def reach(cluster, workload):
    counts = [len(end) for end in Oracle(cluster).placements(shape(workload, "new"), workload["spec"]["replicas"])]
    return min(counts), max(counts)


def agrees(claim, endings):
    return claim in (None, "uncertain") or endings == {claim}


def test_counts_are_exact_and_stay_sound_with_no_budget(scenarios):
    for scenario in scenarios:
        engine = engine_of(*scenario.cluster)
        judgement, hurried = engine.judge(scenario.workload), engine.judge(scenario.workload, budget=StepBudget(0))
        least, most = reach(scenario.cluster, scenario.workload)
        assert judgement.placed == (least, most), scenario.namespace
        assert hurried.placed.at_least <= least and most <= hurried.placed.at_most, scenario.namespace
        assert_fixes_work(engine, scenario.workload, judgement)


def test_what_is_denied_fits_in_no_future(scenarios):
    for scenario in scenarios:
        judgement = engine_of(*scenario.cluster).judge(scenario.workload)
        if judgement.verdict != "impossible":
            continue
        rest = [obj for obj in scenario.cluster if obj["kind"] != "Pod"]
        pods = [obj for obj in scenario.cluster if obj["kind"] == "Pod"]
        recovered = copy.deepcopy(rest)
        for obj in recovered:
            if obj["kind"] == "Node":
                lasting = [taint for taint in obj["spec"]["taints"] if "k8s.io" not in taint["key"]]
                obj["spec"] = {"taints": [taint for taint in lasting if "kubernetes.io" not in taint["key"]]}
        for nodes, size in itertools.product((rest, recovered), range(len(pods) + 1)):
            for staying in itertools.combinations(pods, size):
                most = reach([*nodes, *staying], scenario.workload)[1]
                assert most <= judgement.replicas - judgement.unplaceable, scenario.namespace


def test_rollouts_end_as_claimed(scenarios):
    for scenario in scenarios:
        first, second = scenario.workload, scenario.update
        workload = parse_workload(first)
        if workload.strategy.recreate or first["spec"]["replicas"] != second["spec"]["replicas"]:
            continue
        oracle, engine, old = Oracle(scenario.cluster), engine_of(*scenario.cluster), shape(first, "old")
        pace = (workload.replicas, *workload.pace(workload.replicas))
        starts = oracle.placements(old, workload.replicas)
        whole = sorted(start for start in starts if len(start) == workload.replicas)
        if not whole:
            continue
        endings = oracle.endings(old, shape(first, "new"), whole, *pace)
        for budget in (StepBudget(), StepBudget(0)):
            assert agrees(engine.judge(first, budget=budget).rollout, endings), scenario.namespace
        endings = oracle.endings(old, shape(second, "new"), starts, *pace)
        assert agrees(engine.judge(second, old=first).rollout, endings), scenario.namespace

        start = random.Random(0).choice(whole)
        for number, index in enumerate(start):
            engine.put(_replica(first, old, number, oracle.nodes[index].name))
        endings = oracle.endings(old, shape(second, "new"), [start], *pace)
        for budget in (StepBudget(), StepBudget(0)):
            judgement = engine.judge(second, old=first, budget=budget)
            assert agrees(judgement.rollout, endings), scenario.namespace
            assert "completes" not in endings or judgement.placed.at_most == workload.replicas, scenario.namespace


def _replica(workload, pod, number, node):
    owner = ("ReplicaSet", "desk-old") if workload["kind"] == "Deployment" else ("StatefulSet", "desk")
    metadata = {
        "name": f"desk-{number}",
        "namespace": pod.namespace,
        "labels": pod.labels,
        "ownerReferences": [{"kind": owner[0], "name": owner[1], "controller": True}],
    }
    return {"kind": "Pod", "metadata": metadata, "spec": workload["spec"]["template"]["spec"] | {"nodeName": node}}
