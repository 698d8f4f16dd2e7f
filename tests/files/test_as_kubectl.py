"""The reader, the writer and the table of fields, against the real kubectl and API server."""

import json

import pytest

from deskfit.manifests.mistakes import PLACING, TYPES
from deskfit.manifests.rewriting import to_yaml
from testbed.tools import KUBERNETES
from tests.support.files import objects

SCALARS = [
    *"y Y n N yes Yes YES yEs no NO on On oN off OFF true True TRUE tRUE false ~ null Null NULL nULL".split(),  # noqa: SIM905
    *"0 -0 +1 007 010 08 0o17 0O17 0x1F 0X1f -0x10 0xG 0b101 -0b11 1_000 1__0 _1 1_ 0_8 0x_1 00 09.5 --1".split(),  # noqa: SIM905
    *"1.0 1.5 .5 5. -.5 +.5 . 1e3 1E3 1e+3 1e-3 1.5e3 1e e3 1e999 1_0.5 1.2.3 ._5 .5_0 550.107.02 1e21".split(),  # noqa: SIM905
    *"9223372036854775807 123456789012345678901234 12:30 1:30:00 2026-01-02 2026-01-02T03:04:05Z".split(),  # noqa: SIM905
    *"= << 500m 1Gi 1e3Mi 25% ١٢٣ inf NaN 'y' '010' \"1e3\"".split(),  # noqa: SIM905
    *(
        "",
        "!!str 1",
        "!!int '3'",
        "!!float 3",
        "!!bool yes",
        "!!binary aGk=",
        "!Ref 12",
        "! 12",
        "|\n    1",
        ">-\n    y",
    ),
]
STRUCTURES = {
    "keys become strings": "{1: a, 0x10: b, yes: c, n: d, 1.5: e, 'no': f, 2026-01-02: g}",
    "a later key beats a merge": "{a: &a {p: 1, q: 1}, b: {<<: *a, p: 2}}",
    "a merge beats an earlier key": "{a: &a {p: 1, q: 1}, b: {p: 2, <<: *a}}",
    "the first of several merges wins": "{a: &a {p: 1}, b: &b {p: 2, q: 2}, c: {<<: [*a, *b]}}",
    "a merge is shallow": "{a: &a {p: {q: 1}}, b: {<<: *a, p: {r: 2}}}",
    "a quoted merge key is a key": "{'<<': {p: 1}}",
    "the last duplicate wins": "{a: {p: 1}, a: {q: 2}}",
    "an anchor can be defined again": "[&a 1, *a, &a 2, *a]",
    "an alias can be a key": "{a: &k b, *k : c}",
}
HEADER = "apiVersion: example.test/v1\nkind: Sample\nmetadata: {name: sample}\n"


def by_kubectl(plane, text):
    printed = plane.kubectl("patch", "--local", "-f", "-", "--type=merge", "-p", "{}", "-o", "json", stdin=text)
    return json.loads(printed.stdout)["spec"]


def typed(values):
    return {text: (type(values[f"k{index}"]), values[f"k{index}"]) for index, text in enumerate(SCALARS)}


def test_scalars_are_read_as_kubectl_reads_them(plane):
    text = HEADER + "spec:\n" + "".join(f"  k{index}: {scalar}\n" for index, scalar in enumerate(SCALARS))
    assert typed(objects(text)[0]["spec"]) == typed(by_kubectl(plane, text))


@pytest.mark.parametrize("value", STRUCTURES.values(), ids=STRUCTURES)
def test_structures_are_read_as_kubectl_reads_them(plane, value):
    text = f"{HEADER}spec: {value}\n"
    assert objects(text)[0]["spec"] == by_kubectl(plane, text)


def test_kubectl_reads_back_the_strings_that_were_written(plane):
    strings = {text or "empty": text for text in (*SCALARS, ".inf", "a\u2028b", "設計\n", "\x1b[0m") if text != "<<"}
    assert by_kubectl(plane, HEADER + to_yaml({"spec": strings})) == strings


def test_no_kind_of_the_api_server_is_taken_for_a_slip(plane):
    rows = [line.split() for line in plane.kubectl("api-resources", "--no-headers").stdout.splitlines()]
    assert len(objects([{"apiVersion": row[-3], "kind": row[-1]} for row in rows])) == len(rows) > 40


@pytest.mark.skipif(not KUBERNETES.startswith("1.34."), reason="the table has the fields of Kubernetes 1.34")
def test_the_table_has_exactly_the_fields_of_the_api_server(plane):
    schemas = {}
    for group in ("api/v1", "apis/apps/v1", "apis/batch/v1"):
        for name, schema in plane.http.get(f"/openapi/v3/{group}").json()["components"]["schemas"].items():
            schemas[name.rpartition(".")[2]] = schema

    def type_of(field):
        field = field.get("items", field)
        name = field.get("allOf", [field])[0].get("$ref", "").rpartition(".")[2]
        return name if name in TYPES else None

    real = {name: {key: type_of(field) for key, field in schemas[name]["properties"].items()} for name in TYPES}
    assert real == TYPES
    assert set().union(*real.values()) >= PLACING
