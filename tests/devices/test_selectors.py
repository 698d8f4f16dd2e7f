"""CEL selectors: what they give, what they read, and what they may cost."""

import sys

import pytest

from deskfit.model.device_slices import parse_slice
from deskfit.scheduler.devices import cel
from deskfit.scheduler.devices.cel import Match, Unmodelled, compiled
from deskfit.scheduler.devices.expressions import analyse
from tests.devices.builders import ATTRIBUTES as A
from tests.devices.builders import CAPACITY as C
from tests.devices.builders import CLASSES, asking, desktops, engine_of, gpu, machine, resource_slice, template
from tests.support.engine import finding, outcome

L4 = gpu("L4", 1, attributes={"index": {"int": 3}, "cooled": {"bool": True}})
YES, NO, FAILS = Match.YES, Match.NO, Match.FAILS
# test_real_devices.py puts the same to the real scheduler.
SELECTORS = {
    f"{A}.productName.lowerAscii().matches('l4$')": YES,
    f"{A}.index > 2 && {A}.cooled": YES,
    f"{C}.memory.compareTo(quantity('24G')) >= 0": YES,
    f"{C}.memory.compareTo(quantity('24Gi')) >= 0": NO,
    f"{C}.memory == quantity('23586816Ki')": YES,
    f"{C}.memory.add(quantity('1Gi')).sub(1).asInteger() == 24058 * 1024 * 1024 - 1": YES,
    f"{A}.driverVersion.isGreaterThan(semver('580.1.8-rc.1'))": YES,
    f"{A}.driverVersion.isLessThan(semver('580.1.10'))": YES,
    f"{A}.driverVersion.compareTo(semver('v580.01', true)) > 0": YES,
    f"{A}.driverVersion == semver('580.1.8+build')": YES,
    f"cel.bind(g, {A}, g.driverVersion.minor() == 1 && has(g.uuid))": NO,
    f"{A}.?uuid.orValue('') == '' && !('uuid' in {A})": YES,
    f"{A}.exists(name, name.startsWith('product'))": YES,
    "has(device.attributes['example.org'].speed)": NO,
    "device.attributes['resource.kubernetes.io'].pcieRoot == 'pci0000:01'": YES,
    f"{A}.uuid == 'x' || true": YES,
    f"{A}.uuid == 'x' && false": NO,
    f"{A}.uuid == 'x'": FAILS,
    f"{A}.productName": FAILS,
}


@pytest.mark.parametrize(("expression", "expected"), SELECTORS.items())
def test_a_selector_gives_what_it_gives_in_the_scheduler(expression, expected):
    [device] = parse_slice(resource_slice("n", [L4])).devices
    assert compiled(expression).evaluate(device) == expected


@pytest.mark.parametrize(
    "expression",
    [
        f"{C}.memory >= quantity('1Gi')",
        "url('http://a').getHost() == 'a'",
        "1 +",
        f"{A}.index.major() == 1",
        "x" * 20_000,
    ],
    ids=["no operator for quantities", "a library that we lack", "syntax", "an error of another cause", "too long"],
)
def test_what_cannot_be_evaluated_is_not_guessed(expression):
    [device] = parse_slice(resource_slice("n", [L4])).devices
    with pytest.raises(Unmodelled):
        compiled(expression).evaluate(device)


@pytest.mark.parametrize(
    ("expression", "names"),
    [
        ("device.driver == 'x' // device.attributes", []),
        (f"{A}.a == 'device' && {A}['b'] == 1 && {A}.?c.hasValue() && 'd' in {A}", ["a", "b", "c", "d"]),
        (f"cel.bind(g, {A}, g.a == g['b'])", ["a", "b"]),
        (f"cel.bind(g, {A}, size(g) > 3)", None),
        (f"{A}.exists(name, name == 'a')", None),
        (f"{A}['a' + 'b'] == 1", None),
        (f"'a' + 'b' in {A}", None),
        (f"{A}['\\x61'] == 1", None),
        ("size(.device.attributes) == 1", None),
        ("cel.bind(d, device, d.driver == 'x')", None),
    ],
)
def test_a_selector_reads_every_field_unless_it_plainly_reads_fewer(expression, names):
    fields = analyse(expression).fields
    assert names == (fields if fields is None else [field.name.partition("/")[2] for field in fields])


def fleet_of(nodes):
    def card(node, index):
        return gpu("L4" if node % 2 else "T4", attributes={"uuid": {"string": f"GPU-{node}-{index}"}})

    return [*CLASSES, *(obj for n in range(nodes) for obj in machine(f"n{n}", *(card(n, i) for i in range(4))))]


def test_a_selector_runs_once_for_each_kind_of_device(monkeypatch):
    runs, evaluate = [], cel.DeviceSelector.evaluate
    monkeypatch.setattr(
        cel.DeviceSelector, "evaluate", lambda self, device: runs.append(device) or evaluate(self, device)
    )
    engine = engine_of(*fleet_of(50), template(asking(f"{A}.productName == 'NVIDIA L4'")))
    assert outcome(engine.judge(desktops(kind="Pod"))) == ("fits", (1, 1))
    assert len(runs) == 3  # the class's, and the request's for each of two models


TEN = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]"
COSTLY = {
    "loops": f"{TEN}.all(a, {TEN}.all(b, {TEN}.all(c, {' && '.join([f'{A}.type != string(a)'] * 50)})))",
    "doubling": "cel.bind(a, 'text', " + "cel.bind(a, a + a + a + a, " * 14 + "a.size() > 0" + ")" * 15,
    "nested lists": "cel.bind(a, [1], " + "cel.bind(a, [a, a, a, a, a], " * 14 + "a == a" + ")" * 15,
    "replacing": f"{A}.productName" + f".replace('', '{'x' * 200}')" * 4 + " != ''",
    "one for each device": " || ".join([f"{A}.uuid == 'x'"] * 150),
}


@pytest.mark.parametrize("expression", COSTLY.values(), ids=COSTLY)
def test_a_costly_selector_is_not_run(expression, monkeypatch):
    evaluate = cel.DeviceSelector.evaluate

    def guarded(self, device):
        assert self.expression != expression
        return evaluate(self, device)

    monkeypatch.setattr(cel.DeviceSelector, "evaluate", guarded)
    engine = engine_of(*fleet_of(100), template(asking(expression)))
    judgement = engine.judge(desktops())
    assert judgement.verdict == "unknown" and "more work" in finding(judgement, "not-modelled").message


def test_without_the_extra_the_verdict_is_unknown_and_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "cel_expr_python.cel", None)
    caches = (cel._interpreter, compiled)
    for cache in caches:
        cache.cache_clear()
    try:
        judgement = engine_of(*fleet_of(1), template()).judge(desktops())
    finally:
        for cache in caches:
            cache.cache_clear()
    assert judgement.verdict == "unknown" and "deskfit[dra]" in finding(judgement, "not-modelled").message


@pytest.mark.parametrize(
    "doubling",
    [
        "[1]" + ".map(x, {x: x})" * 14,
        "[1]" + ".map(x, {x: x})" * 30,
        "optional.of(1)" + ".optMap(x, {x: x})" * 14,
        "cel.bind(x, 1, " + "cel.bind(x, {x: x}, " * 14 + "[x]" + ")" * 15,
    ],
    ids=len,
)
def test_a_selector_whose_types_double_is_never_compiled(monkeypatch, doubling):
    monkeypatch.setattr(cel, "DeviceSelector", None)
    with pytest.raises(Unmodelled, match="work to compile"):
        compiled(f"size({doubling}) > 0")
