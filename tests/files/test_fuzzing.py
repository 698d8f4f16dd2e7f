"""Whatever the input, the parsers give a value or their own error, and never another exception."""

import copy
import json
import random
from contextlib import suppress
from decimal import ROUND_CEILING, Decimal

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from deskfit.engine.engine import Engine
from deskfit.manifests.load import load_cluster, load_profiles, load_settings
from deskfit.manifests.rewriting import to_yaml
from deskfit.manifests.text import InputError
from deskfit.model.fields import InvalidObject
from deskfit.model.resources import get_quantities, parse_milli
from deskfit.model.selectors import can_hold, get_node_terms, get_selector, matches
from tests.support.files import EXAMPLES, ROOT, SPREAD, objects, read, run, write

ROUNDS = 300
ODD_VALUES = (
    *(None, True, 0, -1, 1.5, 2**31 - 1, 2**63, 1e300, "", "x", "-1", "1e999", "999999999%", "1Ei", "Gt", "設\x1b\n"),
    *([], {}, [None], [[]], [{}], ["x", 1], {"x": None}, {"x": {"y": []}}, {"": ""}),
)
ODD_BYTES = (
    *(
        b"&a ",
        b"*a ",
        b"<<: ",
        b"{{",
        b"}",
        b"[",
        b"]",
        b'"',
        b"'",
        b"? ",
        b"- ",
        b": ",
        b"!!int ",
        b"!x ",
        b"|\n",
        b",",
    ),
    *(b"\n---\n", b"\n", b"\t", b"  ", b"\x00", b"\xff", b"\\ud800", b"%TAG ", b"#", b"\nitems:\n", b"List", b"null"),
)
CASES = [json.loads(line) for line in (ROOT / "tests/data/cases/placement.jsonl").read_text().splitlines()]


def documents_in(*paths):
    return [obj for path in paths for obj in objects(path.read_bytes())]


def places(value):
    """Every container in a value, with each of its keys."""
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def damaged(obj, chance):
    obj = copy.deepcopy(obj)
    for _ in range(chance.randint(1, 2)):
        found = list(places(obj))
        parent, key = chance.choice(found)
        other, other_key = chance.choice(found)
        if chance.random() < 0.15:
            del parent[key]
        else:
            parent[key] = copy.deepcopy(chance.choice(ODD_VALUES) if chance.random() < 0.8 else other[other_key])
    return obj


@settings(max_examples=1000)
@given(st.text("0123456789.+-eEinumkKMGTP _٣", max_size=12) | st.floats() | st.integers() | st.sampled_from(ODD_VALUES))
def test_a_quantity_is_an_amount_or_an_error(value):
    with suppress(InvalidObject):
        assert get_quantities({"limits": {"cpu": value}}, "limits", ())["cpu"] >= 0


@given(
    st.decimals(0, 10**6, places=5),
    st.sampled_from([("", 1), ("m", Decimal("0.001")), ("k", 1000), ("Mi", 2**20), ("e2", 100), ("G", 10**9)]),
)
def test_a_quantity_is_its_exact_value_rounded_up(number, unit):
    assert parse_milli(f"{number:f}{unit[0]}") == (number * unit[1] * 1000).to_integral_value(ROUND_CEILING)


_WORDS = st.sampled_from(["a", "1", "-1", "007", "", "16GB", "metadata.name", "9" * 30, None, 1, [], {}])
_OPERATORS = st.sampled_from(["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "in", None])
_RULES = st.lists(
    st.fixed_dictionaries({"key": _WORDS, "operator": _OPERATORS, "values": st.lists(_WORDS, max_size=2) | _WORDS}),
    max_size=2,
)
_TERMS = st.fixed_dictionaries({}, optional={"matchExpressions": _RULES, "matchFields": _RULES, "matchLabels": _WORDS})


@settings(max_examples=500)
@given(_TERMS, st.sampled_from(["a", "1", "8", ""]))
def test_a_selector_that_parses_can_be_used(term, value):
    labels = dict.fromkeys(["a", "1", "metadata.name"], value)
    with suppress(InvalidObject):
        assert matches(get_selector({"s": term}, "s", ()), labels) in (True, False)
    with suppress(InvalidObject):
        (parsed,) = get_node_terms({"s": {"nodeSelectorTerms": [term]}}, "s", ())
        if parsed.accepts("a", labels):
            assert can_hold([rule for rule in parsed.labels if rule.key == "a"])


_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**62), 2**62) | st.text() | st.text("01789._-+eExony<~", max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ay01.<", max_size=3), inner, max_size=3),
)


@given(_VALUES)
def test_what_is_written_as_yaml_or_json_is_read_back(value):
    obj = {"kind": "A", "spec": value}
    assert objects(to_yaml(obj)) == objects(json.dumps(obj)) == [obj]


def test_damaged_text_gives_objects_or_errors_with_a_line_in_the_file():
    chance, listing = random.Random(1), {"kind": "List", "items": [yaml.safe_load(SPREAD)]}
    seeds = [SPREAD, yaml.safe_dump(listing), json.dumps(listing, indent=1), json.dumps(listing["items"])]
    errors = 0
    for _ in range(ROUNDS * 10):
        data = bytearray(chance.choice(seeds).encode())
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(2, len(data))
            data[at : at + chance.choice([0, 0, 1, 5, 30])] = chance.choice(ODD_BYTES)
        found = read(bytes(data))
        errors += len(found.errors)
        lines = [error.line for error in found.errors] + [document.line(("spec",)) for document in found.documents]
        assert all(1 <= line <= data.count(b"\n") + 2 for line in lines), data
    assert 0 < errors < ROUNDS * 10


def test_the_engine_judges_a_damaged_workload_or_calls_it_invalid():
    chance, judged = random.Random(2), 0
    for case in CASES:
        engine = Engine()
        engine.blind = None
        for obj in case["cluster"]:
            engine.put(obj)
        for _ in range(ROUNDS // 60):
            with suppress(InvalidObject):
                engine.put(damaged(chance.choice(case["cluster"]), chance))
            with suppress(InvalidObject):
                old = chance.choice([None, case["workload"], damaged(case["workload"], chance)])
                judged += bool(engine.judge(damaged(case["workload"], chance), old=old))
    assert judged > len(CASES) // 2


@pytest.mark.parametrize("command", [("check", "--format", "junit"), ("render", "--diff")], ids=["check", "render"])
def test_a_command_survives_damaged_manifests(tmp_path, command):
    chance = random.Random(3)
    manifests = documents_in(*sorted(EXAMPLES.glob("[gb]*/*.yaml")))
    view = ("--profiles", ROOT / "policies", "--cluster", EXAMPLES / "fleet.yaml")
    for _ in range(ROUNDS // 20):
        batch = [damaged(chance.choice(manifests), chance) for _ in range(40)]
        assert run(*command, "-", *view, stdin=json.dumps(batch)).status in (0, 1, 2)


def test_a_damaged_cluster_profile_or_settings_file_is_loaded_or_refused(tmp_path):
    chance = random.Random(4)
    snapshot = json.loads((ROOT / "tests/data/snapshots/version-1.json").read_text())
    profiles = documents_in(*sorted((ROOT / "policies").glob("*.yaml")), EXAMPLES / "pool.yaml")
    options = {"mode": "warn", "rules": {"exempt": "note"}, "passingTaints": ["a"], "gpu": {}, "vanishedNodeHours": 1}
    path, refused = tmp_path / "input.json", 0
    for _ in range(ROUNDS // 3):
        for seed, load in (
            (snapshot, lambda: load_cluster(Engine(), path)),
            (chance.choice(profiles), lambda: load_profiles(Engine(), [path])),
            (options, lambda: load_settings(path)),
        ):
            write(path, json.dumps(damaged(seed, chance)))
            try:
                load()
            except InputError:
                refused += 1
        write(path, json.dumps(damaged(snapshot, chance)))
        assert run("snapshot", "--cluster", path).status in (0, 2)
    assert 0 < refused < ROUNDS
