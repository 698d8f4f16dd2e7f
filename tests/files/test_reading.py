"""Files as people save them give the clean file's objects; broken ones name their line and cause."""

import codecs
import json
import os

import pytest
import yaml

from deskfit.manifests import limits
from deskfit.manifests.reading import read_manifests
from deskfit.manifests.rewriting import to_yaml
from tests.support.files import SPREAD, objects, read, write

CLEAN = yaml.safe_load(SPREAD)
AS_JSON = json.dumps(CLEAN, indent=2)
KINDLESS = {key: value for key, value in CLEAN.items() if key not in ("kind", "apiVersion")}
ANCHORED = (
    SPREAD.replace("    matchLabels:\n      app: web\n  template", "    matchLabels: &own\n      app: web\n  template")
    .replace("      labels:\n        app: web", "      labels:\n        <<: *own")
    .replace("matchLabels:\n                app: web", "matchLabels: *own")
)

SAME = {
    "byte-order mark": codecs.BOM_UTF8 + SPREAD.encode(),
    "marks left by cat": b"# one\n" + codecs.BOM_UTF8 + b"---\n" + codecs.BOM_UTF8 + SPREAD.encode(),
    "CRLF": SPREAD.replace("\n", "\r\n"),
    "CR": SPREAD.replace("\n", "\r"),
    "UTF-16 from PowerShell": SPREAD.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 big-endian": codecs.BOM_UTF16_BE + SPREAD.encode("utf-16-be"),
    "UTF-16 with no mark": SPREAD.encode("utf-16-le"),
    "UTF-32": SPREAD.encode("utf-32"),
    "UTF-16 big-endian with no mark": SPREAD.encode("utf-16-be"),
    "UTF-32 with no mark": SPREAD.encode("utf-32-le"),
    "comments in any script": "# 設計部 Отдел قسم 🖥\n" + SPREAD,
    "a comment in Windows-1252": ("# Büro – 5 €\n" + SPREAD).encode("cp1252"),  # noqa: RUF001
    "a comment in Shift JIS": ("# 設計部\n" + SPREAD).encode("shift_jis"),
    "empty documents": f"---\n---\n# Source: nothing.yaml\n---\nnull\n---\n{{}}\n--- # now\n{SPREAD}...\n---\n",
    "anchors and merge keys": ANCHORED,
    "flow style": yaml.safe_dump(CLEAN, default_flow_style=True),
    "JSON": AS_JSON,
    "JSON on one line": json.dumps(CLEAN, separators=(",", ":")),
    "JSON with tabs": json.dumps(CLEAN, indent="\t"),
    "JSON in UTF-16": AS_JSON.encode("utf-16"),
    "JSON with a trailing comma": AS_JSON.replace('"replicas": 3', '"replicas": 3.0').removesuffix("}") + ",}",
    "a JSON array": json.dumps([CLEAN]),
    "a List": {"apiVersion": "v1", "kind": "List", "items": [CLEAN, None]},
    "a List in a List": {"kind": "List", "items": [{"kind": "List", "items": [CLEAN]}]},
    "a typed list": json.dumps({"kind": "DeploymentList", "apiVersion": "apps/v1", "items": [KINDLESS]}),
    "a typed list with its kind last": {"kind": "DeploymentList", "apiVersion": "apps/v1", "items": [KINDLESS]},
    "helm's chatter about a registry": f"Pulled: charts/web:1.0\nDigest: sha256:00\n---\n{SPREAD}",
    "unrelated YAML": f"apiVersion: v2\nname: w\n---\nitems: [a, {{b: 1}}]\nkind: [x]\n---\n- op: add\n---\n{SPREAD}",
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_every_form_gives_the_clean_object(content):
    assert [obj for obj in objects(content) if not obj["kind"].endswith("List")] == [CLEAN]


@pytest.mark.parametrize("name", ["CRLF", "UTF-16 from PowerShell", "JSON", "JSON with tabs", "a List in a List"])
def test_a_field_knows_its_line(name):
    (document,) = (found for found in read(SAME[name]).documents if found.obj["kind"] == "Deployment")
    cpu = ("spec", "template", "spec", "containers", 0, "resources", "requests", "cpu")
    assert "cpu" in document.source.line(document.line(cpu))
    assert "replicas" in document.source.line(document.line(("spec", "replicas")))
    assert "strategy" in document.source.line(document.line(("spec", "strategy", "rollingUpdate", "maxSurge")))


def test_json_objects_in_a_row_are_all_read_with_their_lines():
    first, second = read(f"{AS_JSON}\n{AS_JSON}").documents
    assert second.line(("spec", "replicas")) == first.line(("spec", "replicas")) + AS_JSON.count("\n") + 1


def test_json_escapes_that_yaml_lacks_keep_their_text_and_lines():
    (document,) = read('{"kind": "A",\n"a": "\\ud83d\\udda5 \\ud83d",\n"b": 1}').documents
    assert (document.obj["a"], document.line(("b",))) == ("🖥 \ufffd", 3)


def test_an_alias_is_a_copy_so_that_a_fix_changes_one_place():
    (obj,) = objects("kind: A\na: &x {b: [1]}\nc: *x\n")
    obj["a"]["b"].append(2)
    assert obj["c"] == {"b": [1]}


def test_odd_scalars_in_an_unrelated_object_do_no_harm():
    odd = "kind: Rule\na: =\nb: 2026-13-45\nc: !Ref x\nd: .inf\ne: 1:30\nf: <<\n1: on\n~: 0x\ng: " + "9" * 5000
    assert objects(odd)[0]["b"] == "2026-13-45"


def _bomb(levels, width=9):
    rows = [f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * width)}]" for n in range(1, levels)]
    return "\n".join(["l0: &l0 [x]", *rows])


BROKEN = {
    "bad indentation": (SPREAD.replace("  replicas: 3", "   replicas: 3"), 8, "not valid YAML"),
    "an open quote": (SPREAD.replace("name: web", 'name: "web').replace('"2"', "2"), 4, "not valid YAML"),
    "a tab": (SPREAD.replace("  replicas", "\treplicas"), 7, "tab"),
    "spaces pasted from a web page": (SPREAD.replace("  namespace", "\xa0\xa0namespace"), 5, "U+00A0"),
    "a merge conflict": (SPREAD.replace("  replicas: 3", "<<<<<<< HEAD\n  replicas: 3"), 7, "merge conflict"),
    "a template for a value": (SPREAD.replace("replicas: 3", "replicas: {{ .Values.n }}"), 7, "helm template"),
    "a template on line 1": ("{{- if .Values.enabled }}\n" + SPREAD, 1, "helm template"),
    "a template for a block": (SPREAD + '{{ include "x" . | indent 4 }}\n', 31, "helm template"),
    "JSON that is cut off": (AS_JSON[: AS_JSON.index('"replicas"')], 9, "not valid JSON"),
    "JSON with no comma": (AS_JSON.replace('"replicas": 3,', '"replicas": 3'), 10, "not valid JSON"),
    "a binary file": (b"a: b\nPK\x03\x04\x00\x00", 2, "control character"),
    "prose": ("\nError: chart not found\n---\nsee above\n", 4, "expected a Kubernetes object"),
    "a code fence": (f"```yaml\n{SPREAD}```\n", 1, "Markdown"),
    "a comment before JSON": (f"// web\n{AS_JSON}", 1, "comment"),
    "a false space after a colon": (SPREAD.replace("apiVersion: ", "apiVersion:\xa0"), 1, "looks like a space"),
    "a kind in lower case": (SPREAD.replace("Deployment", "deployment"), 2, "did you mean Deployment?"),
    "a misspelt kind": (SPREAD.replace("Deployment", "Deploymnet"), 2, "did you mean Deployment?"),
    "a wrong API group": (SPREAD.replace("apps/v1", "v1"), 1, "a Deployment is in apps/v1"),
    "no kind": (SPREAD.replace("kind:", "Kind:"), 1, "kind: is missing"),
    "a kind that is no string": (SPREAD.replace("kind: Deployment", "kind: [Deployment]"), 2, "found a list"),
    "items that are no list": ("kind: List\nitems: {a: b}\n", 2, "expected a list"),
    "two Lists with no separator": ("kind: List\nitems: []\nkind: List\nitems: []\n", 4, "---"),
    "an unknown alias": ("kind: A\na: *b\n", 2, "anchor"),
    "an alias inside its anchor": ("kind: A\na: &a [*a]\n", 2, "anchor"),
    "an alias to another document": ("a: &a 1\n---\nb: *a\n", 3, "anchor"),
    "a merge of a string": ("kind: A\n<<: b\n", 2, "needs a mapping"),
    "a wrong tag": ("kind: A\na: !!int b\n", 2, "tag"),
    "deep YAML": ("kind: A\na: " + "[" * 1_000_000, 2, "100 levels"),
    "deep block YAML": ("- " * 200_000, 1, "100 levels"),
    "deep JSON": ('{"kind":"A","a":' + "[" * 1_000_000, 1, "100 levels"),
    "JSON a little too deep": ('{"kind":"A","a":' + "[" * 101 + "]" * 101 + "}", 1, "100 levels"),
    "depth through aliases": (_bomb(150, width=1), 100, "100 levels"),
    "an alias bomb": (_bomb(12), 6, "100,000 values to one object"),
    "a bomb of long strings": (f"a: &a {'x' * 10**6}\nb: [{'*a,' * 99}]", 2, "100,000 values to one object"),
}


@pytest.mark.parametrize(("content", "line", "cause"), BROKEN.values(), ids=BROKEN)
def test_broken_input_names_its_line_and_cause(content, line, cause):
    (error,) = read(content).errors
    assert cause in error.cause
    assert (error.file, error.line) == ("<stdin>", line)


def test_many_small_bombs_are_refused_together():
    (error,) = read(f"{_bomb(5)}\n---\n" * 100).errors
    assert "1,000,000 values to one file" in error.cause


def test_nesting_at_the_limit_is_read():
    assert objects("kind: A\na: " + "[" * 99 + "]" * 99)


def test_an_oversized_file_and_an_endless_one_are_refused(tmp_path):
    os.truncate(write(tmp_path / "big.yaml", ""), limits.MANIFESTS.size + 1)
    errors = read_manifests([tmp_path / "big.yaml", "/dev/zero"]).errors
    assert [error.cause for error in errors] == ["is larger than 32 MiB, which is the limit"] * 2


def test_a_folder_is_read_in_order_and_each_file_once(tmp_path):
    for name in ("b.yml", "a.YAML", "sub/c.json", ".git/d.yaml", "._e.yaml", "f.txt"):
        write(tmp_path / name, '{"kind": "A"}')
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe.yaml")
    found = read_manifests([tmp_path, tmp_path / "b.yml"])
    assert [document.file for document in found.documents] == [
        f"{tmp_path}/{n}" for n in ("a.YAML", "b.yml", "sub/c.json")
    ]
    assert not found.errors


def test_a_broken_or_missing_file_hides_no_other(tmp_path):
    found = read_manifests([write(tmp_path / "a.yaml", "a: ["), tmp_path / "gone", write(tmp_path / "b.yaml", SPREAD)])
    assert [document.obj for document in found.documents] == [CLEAN]
    assert "no such file" in found.errors[1].cause


@pytest.mark.parametrize("text", ["\xa0indented", "\u3000", "y", "08", "::error::x", "##[error]x", "a\x9bb"])
def test_what_is_written_as_yaml_reads_back_the_same(text):
    obj = {"kind": "A", text: text}
    assert objects(to_yaml(obj)) == [obj]
