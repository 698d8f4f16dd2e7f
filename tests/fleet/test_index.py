"""An index that was updated event by event answers as one that was built afresh, and as a plain scan."""

from hypothesis import given, settings
from hypothesis import strategies as st

from deskfit.fleet.bits import slots
from deskfit.model.names import HOSTNAME, ZONE
from deskfit.model.pod_info import parse_pod_info
from deskfit.model.selectors import MergedSelector, Requirement, matches
from tests.support.engine import GPU, apart, engine_of, l4, near, node, replica, running, spread, workload

RACK = "example.org/rack"
NAMES = st.sampled_from([f"n{index}" for index in range(12)])
NODES = st.builds(
    node,
    NAMES,
    st.sampled_from([None, "a", "b", "c"]),
    st.integers(0, 2),
    labels=st.sampled_from([{}, {RACK: "r1"}, {RACK: "r2"} | l4(), {"nvidia.com/gpu.present": "true"}]),
    taints=st.sampled_from([(), (), (GPU,), ("node.kubernetes.io/not-ready",)]),
    cordoned=st.sampled_from([False, False, True]),
)
LABELS = st.dictionaries(st.sampled_from(["app", "tier"]), st.sampled_from(["desk", "cache"]), min_size=1)
PODS = st.builds(
    running,
    st.sampled_from([f"p{index}" for index in range(8)]),
    NAMES | st.just(""),
    st.integers(0, 1),
    labels=LABELS,
    namespace=st.sampled_from(["default", "other"]),
    priority=st.sampled_from([0, -5]),
    affinity=st.sampled_from([None, apart(ZONE), apart(HOSTNAME, RACK, namespaceSelector={})]),
)
EVENTS = st.lists(st.tuples(st.sampled_from(["put", "put", "remove"]), NODES | PODS), min_size=10, max_size=60)
VALUES = st.sampled_from([("desk",), ("cache",), ("desk", "cache"), ("absent",)])
SELECTORS = st.lists(
    st.builds(Requirement, st.sampled_from(["app", "tier"]), st.sampled_from(["In", "NotIn"]), VALUES)
    | st.builds(Requirement, st.sampled_from(["app", "tier"]), st.sampled_from(["Exists", "DoesNotExist"])),
    max_size=4,
).map(tuple)
PROBES = [
    workload(3),
    workload(3, affinity=apart(ZONE, RACK)),
    workload(4, 0, topologySpreadConstraints=[spread(RACK), spread(HOSTNAME)]),
    workload(2, affinity=near(ZONE, "cache")),
]


def replay(events):
    engine, objects = engine_of(), {}
    for index, (action, obj) in enumerate(events):
        key = obj["kind"], obj["metadata"].get("namespace", ""), obj["metadata"]["name"]
        if action == "put":
            engine.put(obj)
            objects[key] = obj
        else:
            engine.remove(*key)
            objects.pop(key, None)
        if index % 10 == 0:
            engine.judge(PROBES[1])  # fills the caches, which later events must keep right
    return engine, objects


def contents(fleet):
    nodes, pods = fleet.nodes, fleet.pods

    def names(bits):
        return {one.name for one in nodes.each(bits)}

    def by_name(column):
        return {nodes.records[slot].name: column[slot].item() for slot in slots(nodes.present) if column[slot]}

    def domain_names(key):
        domains = nodes.domains(key)
        return {name: domains.names[code - 1] for name, code in by_name(domains.codes + 1).items()}

    return {
        "labels": {key: {value: names(bits) for value, bits in values.items()} for key, values in nodes.labels.items()},
        "sets": [
            {key: names(bits) for key, bits in one.items()} for one in (nodes.having, nodes.taints, nodes.offering)
        ],
        "cordoned": names(nodes.cordoned),
        "domains": [domain_names(key) for key in (HOSTNAME, ZONE, RACK)],
        "allocatable": {name: found for name, column in nodes.allocatable.items() if (found := by_name(column))},
        "used": [by_name(pods.used(name, from_priority=least)) for name in (GPU, "pods") for least in (None, 0)],
        "priorities": pods.priorities,
        "repelled": {
            (term, frozenset(pod[:2] for pod in pods.each(holders)))
            for term, holders in pods.anti_affinity_index.against("default", {}, {"app": "desk"})
        },
    }


@settings(max_examples=60)
@given(EVENTS)
def test_an_updated_index_equals_a_fresh_one(events):
    updated, objects = replay(events)
    fresh = engine_of(*objects.values())
    assert contents(updated.fleet) == contents(fresh.fleet)
    for probe in PROBES:
        one, other = updated.judge(probe), fresh.judge(probe)
        assert (one.verdict, one.placed, one.rollout) == (other.verdict, other.placed, other.rollout)


@settings(max_examples=60)
@given(EVENTS, SELECTORS, st.sampled_from([None, ["default"], ["default", "other", "absent"]]))
def test_selecting_pods_equals_a_scan(events, selector, namespaces):
    pods = replay(events)[0].fleet.pods
    scanned = {
        pod[:2]
        for pod in pods.each()
        if matches(selector, pod.labels) and pod.namespace in (namespaces or [pod.namespace])
    }
    assert {pod[:2] for pod in pods.each(pods.selected(selector, namespaces).tolist())} == scanned


def test_a_replica_that_arrives_much_later_shares_its_siblings_equal_parts():
    first, later = (replica(name, "n0", gpus) for name, gpus in (("first", 1), ("later", 2)))
    strangers = [running(f"p{index}", "n0", labels={"app": str(index)}) for index in range(5000)]
    pods = engine_of(first, *strangers, later).fleet.pods
    first, later = pods.get("default", "first"), pods.get("default", "later")
    assert later.labels is first.labels and later.owner is first.owner
    assert (later.name, later.requests[GPU], first.requests[GPU]) == ("later", 2, 1)


@settings(max_examples=30)
@given(EVENTS)
def test_nothing_is_left_behind_when_everything_is_removed(events):
    engine, objects = replay(events)
    for key in objects:
        engine.remove(*key)
    nodes, pods = engine.fleet.nodes, engine.fleet.pods
    assert not any((nodes.slot_of, nodes.labels, nodes.taints, nodes.unsettled, pods.slot_of, pods.labels, len(pods)))


@settings(max_examples=30)
@given(
    st.lists(st.tuples(st.integers(0, 4), NAMES | st.just(""), st.integers(0, 2), st.sampled_from(["1", "2", None])))
)
def test_a_replica_reads_back_as_it_was_put_whatever_becomes_of_its_siblings(events):
    pods, expected = engine_of().fleet.pods, {}
    for number, on, gpus, cpu in events:
        resources = {"requests": {"cpu": cpu}, "limits": {GPU: gpus}}
        pod = parse_pod_info(replica(f"r{number}", on, resources=resources))
        if cpu:
            pods.put(pod)
            expected[pod.name] = pod
        else:
            pods.remove("default", pod.name)
            expected.pop(pod.name, None)
        assert {pod.name: pod for pod in pods.each()} == expected


@settings(max_examples=20)
@given(EVENTS, EVENTS)
def test_a_copy_can_be_written_to_and_leaves_the_fleet_as_it_was(events, later):
    fleet = replay(events)[0].fleet
    before, twin = contents(fleet), fleet.copy()
    for action, obj in later:
        key = obj["kind"], obj["metadata"].get("namespace", ""), obj["metadata"]["name"]
        twin.put(obj) if action == "put" else twin.remove(*key)
    assert contents(fleet) == before
    assert contents(twin) == contents(replay([*events, *later])[0].fleet)


def test_a_group_answers_the_same_as_it_grows_large_and_shrinks_again():
    engine = engine_of(*(replica(f"r{number}", "n0") for number in range(200)))
    twin = engine.fleet.copy()
    for left in range(199, -1, -1):
        engine.remove("Pod", "default", f"r{left}")
        assert sorted(engine.fleet.pods.on_node("n0")) == list(range(left))
    assert len(twin.pods.on_node("n0")) == 200


@given(st.lists(st.sampled_from(["0", "7", "007", "-3", "12", "x", ""]), max_size=6), st.sampled_from(["0", "7", "x"]))
def test_comparing_node_labels_equals_a_scan(values, bound):
    nodes = engine_of(*(node(f"n{index}", labels={RACK: value}) for index, value in enumerate(values))).fleet.nodes
    for rule in (Requirement(RACK, "Gt", (bound,)), Requirement(RACK, "Lt", (bound,))):
        assert list(slots(nodes.meeting(rule))) == [index for index, value in enumerate(values) if rule.accepts(value)]


@given(SELECTORS, LABELS)
def test_a_merged_selector_matches_as_the_plain_one(selector, labels):
    assert MergedSelector(selector).matches(labels) == matches(selector, labels)
