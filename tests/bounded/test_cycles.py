"""The webhook collects old cycles only once an hour, so what a review or a change leaves must go without that."""

import gc
import json
from contextlib import contextmanager

import pytest

from deskfit.checks.scaling import judge_autoscaler
from tests.devices.builders import HAS_DRA, engine_of
from tests.support.cases import CASES
from tests.support.engine import node, thing, workload
from tests.support.seats import FrontDesk, a10, desk, t4


@contextmanager
def leaving_no_cycle():
    gc.collect()
    gc.disable()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        yield
        gc.collect()
        assert not {type(one) for one in gc.garbage if type(one).__module__.startswith("deskfit")}
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
        gc.enable()


@pytest.mark.parametrize("name", ["placement", *["claims"] * HAS_DRA])
def test_judging_and_replacing_the_table_of_devices(name):
    cases = [json.loads(line) for line in (CASES / f"{name}.jsonl").read_text().splitlines()]
    engines = [engine_of(*case["cluster"]) for case in cases]
    with leaving_no_cycle():
        for engine, case in zip(engines, cases, strict=True):
            engine.judge(case["workload"])


def test_judging_an_autoscaler():
    engine, target = engine_of(node("a")), workload(1, 0)
    scaled = {"apiVersion": "apps/v1", "kind": "Deployment", "name": target["metadata"]["name"]}
    hpa = thing("HorizontalPodAutoscaler", "hpa", "autoscaling/v2", spec={"scaleTargetRef": scaled, "maxReplicas": 5})
    with leaving_no_cycle():
        assert judge_autoscaler(engine.context(), hpa, target).verdict == "fits"


def test_admitting_while_nodes_come():
    front = FrontDesk(a10("a"), desk())
    with leaving_no_cycle():
        for number in range(3):
            front.engine.put(t4(f"t{number}"))
            front.admit()
