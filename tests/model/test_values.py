"""Quantities, selectors and requests, as the API server and the scheduler read them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deskfit.model.fields import InvalidObject, dotted
from deskfit.model.pod_info import parse_pod_info
from deskfit.model.pods import parse_pod
from deskfit.model.resources import format_units, parse_milli, to_units, usage
from deskfit.model.selectors import Requirement, can_hold
from deskfit.model.workloads import parse_workload
from tests.support.engine import apart, pod_spec, requiring, rolling, workload


@pytest.mark.parametrize(
    ("text", "milli"),
    [
        ("500m", 500),
        (".5", 500),
        ("5.", 5000),
        ("1k", 10**6),
        ("1Ki", 1024000),
        ("1.5Gi", 1536 * 2**20 * 1000),
        ("1E", 10**21),
        ("1E3", 10**6),
        ("1e-9", 1),
        ("100u", 1),
        (" 2 ", 2000),
        ("Gi", 0),
        (".", 0),
        ("+1", 1000),
        ("9999Ei", (2**63 - 1) * 1000),
        ("1e999999999", (2**63 - 1) * 1000),
    ],
)
def test_quantity(text, milli):
    assert parse_milli(text) == milli


@pytest.mark.parametrize("text", ["1K", "1ki", "1e", "1e3m", "1 Gi", "0x10", "1_0", "", "-1", "8GB", "\u0663"])
def test_what_is_no_quantity(text):
    with pytest.raises(ValueError, match=r"quantity|negative"):
        parse_milli(text)


@given(st.sampled_from(["cpu", "memory", "nvidia.com/gpu"]), st.integers(0, 2**53))
def test_a_formatted_amount_reads_back(resource, units):
    assert to_units(resource, parse_milli(format_units(resource, units))) == units


@pytest.mark.parametrize(
    ("operator", "bound", "label", "met"),
    [
        ("Gt", "6", "007", True),
        ("Gt", "6", "6", False),
        ("Lt", "6", "5", True),
        ("Lt", "6", None, False),
        ("Gt", "1", "1_0", False),
        ("Gt", "1", "24GB", False),
        ("Gt", "1.5", "2", False),
        ("Gt", "-1", "2", False),
        ("Gt", "1", str(2**63), False),
        ("NotIn", "a", None, True),
        ("In", "", "", True),
        ("In", "", None, False),
    ],
)
def test_operators(operator, bound, label, met):
    assert Requirement("key", operator, (bound,)).accepts(label) is met


_NUMBERS = st.sampled_from("0123")
_REQUIREMENTS = st.one_of(
    st.builds(Requirement, st.just("k"), st.sampled_from(["In", "NotIn", "Gt", "Lt"]), st.tuples(_NUMBERS)),
    st.builds(Requirement, st.just("k"), st.sampled_from(["Exists", "DoesNotExist"])),
)


@given(st.lists(_REQUIREMENTS, min_size=1, max_size=4))
def test_requirements_can_hold_exactly_when_some_value_meets_them(requirements):
    values = [None, *"01234", *(f"0{digit}" for digit in "01234")]
    assert can_hold(requirements) == any(all(rule.accepts(value) for rule in requirements) for value in values)


def _container(cpu, side="requests", **more):
    return {"resources": {side: {"cpu": cpu}}, **more}


def _sidecar(cpu):
    return _container(cpu, restartPolicy="Always")


@pytest.mark.parametrize(
    ("spec", "millicores"),
    [
        pytest.param({"containers": [_container(1), _container("2", "limits")]}, 3000, id="a limit alone counts"),
        pytest.param(
            {"containers": [{"resources": {"requests": {"cpu": 0}, "limits": {"cpu": 2}}}]}, None, id="zero stays"
        ),
        pytest.param(
            {"initContainers": [_container(3), _container(2)], "containers": [_container(1)]}, 3000, id="init"
        ),
        pytest.param(
            {"initContainers": [_sidecar(1), _container(3)], "containers": [_container(1)]}, 4000, id="sidecar first"
        ),
        pytest.param(
            {"initContainers": [_container(3), _sidecar(1)], "containers": [_container(1)]}, 3000, id="sidecar last"
        ),
        pytest.param({"containers": [_container(1)], "overhead": {"cpu": "250m"}}, 1250, id="overhead"),
        pytest.param({"containers": [_container(1)], "resources": {"requests": {"cpu": 4}}}, 4000, id="pod level"),
        pytest.param(
            {"containers": [_container(1)], "resources": {"limits": {"cpu": 4}}}, 1000, id="pod limit, own request"
        ),
        pytest.param({"containers": [{}], "resources": {"limits": {"cpu": 4}}}, 4000, id="pod limit alone"),
    ],
)
def test_effective_request(spec, millicores):
    assert usage(spec, ()).requests.get("cpu") == millicores


@pytest.mark.parametrize(("reason", "millicores"), [("Deferred", 4000), ("Infeasible", 2000)])
def test_a_resized_pod_is_charged_what_it_holds_or_may_get(reason, millicores):
    status = {
        "containerStatuses": [{"name": "main", "resources": {"requests": {"cpu": "2"}}}],
        "conditions": [{"type": "PodResizePending", "reason": reason}],
    }
    pod = {"metadata": {"name": "p"}, "spec": pod_spec(resources={"requests": {"cpu": "4"}}), "status": status}
    assert parse_pod_info(pod).requests == {"cpu": millicores}


def test_host_ports_come_from_the_host_network_and_from_sidecars_but_not_from_init_containers():
    ports = lambda number: {"ports": [{"containerPort": number}]}  # noqa: E731
    spec = {
        "hostNetwork": True,
        "initContainers": [ports(1), ports(2) | {"restartPolicy": "Always"}],
        "containers": [ports(3)],
    }
    assert [port.number for port in usage(spec, ()).ports] == [2, 3]


@pytest.mark.parametrize(
    ("replicas", "outer", "pace"),
    [(3, {}, (1, 0)), (4, {}, (1, 1)), (10, {}, (3, 2)), (2, rolling(0, "25%"), (0, 1)), (2, rolling(1, 9), (1, 2))],
)
def test_surge_rounds_up_and_unavailable_rounds_down(replicas, outer, pace):
    assert parse_workload(workload(replicas, outer=outer)).pace(replicas) == pace


@pytest.mark.parametrize(
    ("spec", "path"),
    [
        ({"containers": None}, "spec.containers"),
        (pod_spec(nodeSelector={"gpu": True}), "spec.nodeSelector.gpu"),
        (pod_spec(resources={"limits": {"memory": "8GB"}}), "spec.containers[0].resources.limits.memory"),
        (pod_spec(tolerations=[{"value": "x"}]), "spec.tolerations[0].operator"),
        (pod_spec(affinity=requiring([("a", "Foo")])), "matchExpressions[0].operator"),
        (pod_spec(affinity=requiring([("a", "Gt", 16)])), "matchExpressions[0].values[0]"),
        (pod_spec(affinity=apart(*map(str, range(300)))), "spec"),
    ],
)
def test_a_malformed_pod_names_its_field(spec, path):
    with pytest.raises(InvalidObject) as raised:
        parse_pod({"spec": spec}, "default")
    assert dotted(raised.value.path).endswith(path)


def test_an_empty_value_is_printed_as_it_is_written():
    assert str(Requirement("pool", "In", ("", "gpu"))) == 'pool In ["", gpu]'
