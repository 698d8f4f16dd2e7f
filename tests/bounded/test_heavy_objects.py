"""Whatever a tenant makes, work grows only with the object's own size or is charged, and nothing outlives it."""

import gc
import tracemalloc
from contextlib import suppress

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from bench import heavy_objects as heavy
from deskfit.model.fields import InvalidObject
from deskfit.model.findings import Verdict
from deskfit.model.names import HOSTNAME, PREFERRED, REQUIRED, ZONE
from deskfit.solver.budget import QUICK_STEPS, OutOfBudget, StepBudget
from tests.bounded.measures import counted_lines, retained, size_of
from tests.support.engine import engine_of, node, thing, workload

NODES, CROWD = 60, 3000
LINES_PER_VALUE = 250  # for each value of an object
LINES_PER_STEP = 120

# Counts are drawn, and objects are built from them, so that an example can be large and still be quick to draw.
COUNTS = st.sampled_from([1, 2, 17, 150])
KEYS = st.sampled_from([heavy.UNIQUE, "app", "absent-{}"])


@st.composite
def selectors(draw, keys=KEYS, operators=("In", "NotIn", "Exists", "DoesNotExist")):
    key, operator, count = draw(keys), draw(st.sampled_from(operators)), draw(COUNTS)
    width = {"In": 600 // count, "NotIn": 600 // count, "Gt": 1}.get(operator, 0)
    rules = [
        {"key": key.format(number), "operator": operator, "values": [str(number + more) for more in range(width)]}
        for number in range(count)
    ]
    return {"matchExpressions": rules}


@st.composite
def terms(draw):
    wide = {"namespaces": [heavy.NAMESPACE, *(f"n{number}" for number in range(300))]}
    scope = draw(st.sampled_from([{}, wide, {"namespaceSelector": {}}, {"namespaceSelector": draw(selectors())}]))
    selector, key = draw(selectors()), draw(st.sampled_from([HOSTNAME, ZONE, "example.org/key-{}"]))
    if draw(st.booleans()):
        return [{"topologyKey": key.format(number), "labelSelector": selector, **scope} for number in range(3)]
    small = {"matchExpressions": [{**selector["matchExpressions"][0]}]}
    small["matchExpressions"][0]["values"] = small["matchExpressions"][0]["values"][:1]
    everywhere = {"labelSelector": small, "namespaceSelector": {}}
    return [{"topologyKey": key.format(number), **everywhere} for number in range(draw(COUNTS))]


@st.composite
def pod_specs(draw):
    count, between = draw(COUNTS), draw(terms())
    on_nodes = draw(selectors(st.sampled_from([HOSTNAME, "example.org/number"]), ("In", "NotIn", "Exists", "Gt")))
    affinities = [
        {"podAntiAffinity": {REQUIRED: between}},
        {"podAffinity": {REQUIRED: between}},
        {"podAntiAffinity": {PREFERRED: [{"weight": 1, "podAffinityTerm": term} for term in between]}},
        {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [on_nodes]}}},
    ]
    spreads = [
        {key: term[key] for key in ("topologyKey", "labelSelector")}
        | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
        for term in {term["topologyKey"]: term for term in between}.values()
    ]
    container = {"name": "main", "image": "example.org/app:1"}
    parts = [
        {"affinity": draw(st.sampled_from(affinities))},
        {"topologySpreadConstraints": spreads},
        {"tolerations": [{"key": f"key-{number}", "operator": "Exists"} for number in range(count)]},
        {"volumes": [{"name": f"v{n}", "persistentVolumeClaim": {"claimName": f"c{n}"}} for n in range(count)]},
        {"containers": heavy.many_ports(count)["spec"]["containers"]},
        {"containers": heavy.new_resources(draw(st.integers(0, 9)), count)["spec"]["containers"]},
        {"containers": [container | {"name": f"c{number}"} for number in range(count)]},
        {"priority": count},
    ]
    return {
        key: value
        for part in draw(st.lists(st.sampled_from(parts), min_size=1, max_size=3))
        for key, value in part.items()
    }


def crowded(pods):
    nodes = [node(f"node-{n}", "abc"[n % 3], labels={"example.org/number": str(n)}) for n in range(NODES)]
    engine = engine_of(*nodes, *heavy.crowd(pods, NODES))
    come_and_go(engine, heavy.pod("makes-a-free-slot"))
    return engine


def come_and_go(engine, pod):
    engine.put(pod)
    engine.remove("Pod", pod["metadata"]["namespace"], pod["metadata"]["name"])


@pytest.fixture(scope="module")
def engine():
    return crowded(CROWD)


@pytest.fixture(scope="module")
def only_watched():
    return crowded(NODES)


@settings(max_examples=25)
@given(pod_specs().map(lambda spec: heavy.pod("odd", **spec)))
@example(heavy.many_namespaces(2000))
@example(heavy.many_terms(1000))
@example(heavy.many_labels(1000))
@example(heavy.many_ports(1000))
@example(heavy.new_resources(0, 1000))
def test_a_watched_pod_costs_its_own_size_and_leaves_nothing(only_watched, pod):
    before = retained(only_watched.fleet)
    with counted_lines() as work:
        only_watched.put(pod)
    held = retained(only_watched.fleet) - before
    only_watched.remove("Pod", heavy.NAMESPACE, pod["metadata"]["name"])
    assert work.lines < LINES_PER_VALUE * size_of(pod)
    assert held < 25 * size_of(pod)
    assert retained(only_watched.fleet) == before


@settings(max_examples=40)
@given(pod_specs().map(lambda spec: heavy.deployment(**spec)))
@example(heavy.repeated_exists())
@example(heavy.terms_over_every_pod())
def test_a_review_on_the_event_loop_costs_its_own_size_and_its_budget(engine, manifest):
    with counted_lines() as work, suppress(OutOfBudget, InvalidObject):
        engine.judge(manifest, notes=False, budget=StepBudget(QUICK_STEPS, impatient=True))
    assert work.lines < LINES_PER_VALUE * size_of(manifest) + LINES_PER_STEP * QUICK_STEPS


@settings(max_examples=20)
@given(terms())
@example(heavy.many_namespaces(2000)["spec"]["affinity"]["podAntiAffinity"][REQUIRED])
def test_the_size_of_a_neighbours_terms_costs_other_tenants_nothing(engine, between):
    def lines():
        with counted_lines() as work, suppress(OutOfBudget):
            engine.judge(workload(1, 0), notes=False, budget=StepBudget(QUICK_STEPS, impatient=True))
        return work.lines

    alone = lines()
    engine.put(heavy.pod("neighbour", affinity=heavy.repelling(between)))
    try:
        assert lines() < 3 * alone + 300 * len(between)
    finally:
        engine.remove("Pod", heavy.NAMESPACE, "neighbour")


def test_a_long_list_of_namespaces_is_hashed_a_few_times_and_not_once_for_each():
    """Hashing happens in C, where no line is counted."""
    hashed = []

    class Name(str):
        def __hash__(self):
            hashed.append(self)
            return super().__hash__()

    term = {"labelSelector": {"matchLabels": {"app": "a"}}, "namespaces": [Name(f"n{number}") for number in range(500)]}
    come_and_go(engine_of(node("node-0")), heavy.pod("wide", affinity=heavy.repelling([term])))
    assert len(hashed) < 10 * 500


def test_repeating_a_requirement_does_not_repeat_its_work(engine):
    def charged(repeats):
        steps, budget = [], StepBudget()
        budget.charge = steps.append
        engine.judge(heavy.repeated_exists(repeats), notes=False, budget=budget)
        return sum(steps)

    assert CROWD / 100 < charged(1) < charged(150) < 4 * charged(1)


def test_selectors_past_the_budget_give_unknown_and_not_a_wrong_answer(engine):
    assert engine.judge(heavy.terms_over_every_pod(), budget=StepBudget(QUICK_STEPS)).verdict is Verdict.UNKNOWN


@pytest.mark.parametrize("key", [HOSTNAME, "example.org/key-{}"])
def test_a_reviews_memory_does_not_grow_with_terms_times_pods(engine, key):
    manifest = heavy.terms_over_every_pod()
    between = manifest["spec"]["template"]["spec"]["affinity"]["podAntiAffinity"][REQUIRED]
    for number, term in enumerate(between):
        term["topologyKey"] = key.format(number)
    tracemalloc.start()
    try:
        assert engine.judge(manifest).verdict is not Verdict.UNKNOWN
        assert tracemalloc.get_traced_memory()[1] < 8 * len(between) * CROWD / 3  # a slot takes 8 bytes
    finally:
        tracemalloc.stop()


def test_no_cache_keeps_a_heavy_pod_that_has_gone():
    engine = engine_of(*(node(f"node-{number}") for number in range(500)))
    tracemalloc.start()
    try:
        for serial in range(10):
            for pod in (heavy.new_resources(serial), heavy.many_labels(500 + serial), heavy.many_ports(100 + serial)):
                come_and_go(engine, pod)
            come_and_go(engine, heavy.many_namespaces(500 + serial))
        del pod
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 200_000
    finally:
        tracemalloc.stop()


def test_nodes_and_stores_free_what_their_last_user_leaves():
    engine = engine_of(node("stays"))

    def visit(serial):
        key = f"example.org/key-{serial}"
        engine.put(node("visitor", labels={key: "1"}, taints=[key], resources={key: "1"}))
        engine.put(thing("LimitRange", "limits", namespace=f"team-{serial}"))
        rule = {"matchExpressions": [{"key": key, "operator": "Gt", "values": ["0"]}]}
        affinity = heavy.repelling([{"topologyKey": key, "labelSelector": {"matchLabels": {"app": "heavy"}}}])
        engine.judge(heavy.deployment(affinity=affinity | {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [rule]}}}))
        engine.remove("Node", "", "visitor")
        engine.remove("LimitRange", f"team-{serial}", "limits")
        return retained(engine.fleet)

    assert visit(0) == visit(1) == visit(2)
