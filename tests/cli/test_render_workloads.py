"""`render --workloads` writes the injection into pod templates, and leaves everything else as it was."""

import difflib
import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from deskfit import Cluster
from deskfit.manifests.rewriting import spliced
from tests.support.cluster import deployment, pod, profile, template
from tests.support.files import EXAMPLES, ON_FLEET, ROOT, SPREAD, objects, run, write

COMMENTED = """\
# The studio's desktops.
apiVersion: v1
kind: ConfigMap
metadata: {name: 'settings'}   # untouched
data:
  Makefile: |
    all:
    \techo 010
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
    name: cad   # four spaces
spec:
    replicas: 0x2
    selector:
        matchLabels: &labels
            app: cad
    template:
        metadata:
            labels:
                <<: *labels
                deskfit.io/profile: cad
        spec:
            tolerations:
                - {key: own, operator: Exists}  # ours
            containers:
                # the only one
                - name: desktop
                  image: "example.org/cad"
                  args:
                      - |
                          start

            # about the volumes
            volumes: []
    # after the template
    serviceName: cad
# the end
"""
DESK = deployment("desk", "studio", "cad")
BLOCK = yaml.safe_dump(DESK)
CRON_JOB = {
    "apiVersion": "batch/v1",
    "kind": "CronJob",
    "metadata": {"name": "nightly"},
    "spec": {"schedule": "@daily", "jobTemplate": {"spec": {"template": template("nightly", "cad")}}},
}
SERVICE = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "desk"}}
SHARED_LABELS = BLOCK.replace(
    "matchLabels:\n      app: desk", "matchLabels: &l\n      app: desk\n      deskfit.io/profile: cad"
)
SHARED_TEMPLATE = BLOCK.replace("  template:", "  template: &t") + "status: {was: *t}\n"
SHAPES = {
    "block style": BLOCK,
    "flow style": yaml.safe_dump(DESK, default_flow_style=True),
    "mixed style": yaml.safe_dump(DESK, default_flow_style=None),
    "no final newline": BLOCK.rstrip(),
    "a script with no final newline": BLOCK + "---\nkind: ConfigMap\ndata:\n  run: |\n    start",
    "CRLF": BLOCK.replace("\n", "\r\n"),
    "an end marker": f"--- # first\n{BLOCK}...\n---\n{yaml.safe_dump(SERVICE)}",
    "a null field": BLOCK + "      tolerations:\n      affinity: ~\n",
    "a script that ends in a comment": BLOCK + "        args:\n        - |\n          run\n          # done\n",
    "labels by an alias": SHARED_LABELS.replace(
        "labels:\n        app: desk\n        deskfit.io/profile: cad", "labels: *l"
    ),
    "a template that another field refers to": SHARED_TEMPLATE,
    "a List": yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": [SERVICE, DESK]}),
    "JSON": json.dumps(DESK, indent=4),
    "a JSON List": json.dumps({"apiVersion": "v1", "kind": "List", "items": [SERVICE, DESK]}),
    "JSON objects in a row": f"{json.dumps(SERVICE)}\n{json.dumps(DESK)}",
    "a CronJob": yaml.safe_dump(CRON_JOB),
    "a Pod": yaml.safe_dump(pod("one", "studio", "cad")),
}


def render(manifests, *options):
    return run("render", "--workloads", "-", *ON_FLEET, *options, stdin=manifests)


def items(text):
    return [obj for obj in objects(text) if obj["kind"] != "List"]


@pytest.fixture(scope="module")
def cluster():
    return Cluster.from_files(EXAMPLES / "fleet.yaml", profiles=ROOT / "policies")


def test_lines_are_only_added():
    result = render(COMMENTED)
    changes = [line for line in difflib.ndiff(COMMENTED.splitlines(), result.out.splitlines()) if line[0] == "-"]
    spec = objects(result.out)[1]["spec"]["template"]["spec"]
    assert (result.status, changes) == (0, [])
    assert [toleration["key"] for toleration in spec["tolerations"]] == ["own", "nvidia.com/gpu"]
    assert int(spec["containers"][0]["resources"]["limits"]["nvidia.com/gpu"]) == 1
    assert "cannot carry the choice of a GPU by free room" in result.err


@pytest.mark.parametrize("text", SHAPES.values(), ids=SHAPES)
def test_every_way_of_writing_gives_the_same_objects_and_a_second_pass_changes_nothing(cluster, tmp_path, text):
    expected = cluster.render_workloads(items(text)).objects
    out = cluster.render_workloads(write(tmp_path / "first.yaml", text)).text
    assert items(out) == list(expected) != items(text)
    assert cluster.render_workloads(write(tmp_path / "second.yaml", out)).text == out


def test_only_the_template_changes(cluster):
    [rendered] = cluster.render_workloads(DESK).objects
    written = rendered["spec"].pop("template")
    assert rendered == {**DESK, "spec": {key: value for key, value in DESK["spec"].items() if key != "template"}}
    assert not {"name", "namespace", "ownerReferences"} & written["metadata"].keys()
    assert "pod-template-hash" not in written["metadata"]["labels"]


def test_a_list_stays_a_list_with_its_comments():
    out = render(SHAPES["a List"].replace("items:", "items: # both")).out
    assert ("items: # both" in out, len(yaml.safe_load(out)["items"])) == (True, 2)


def test_json_stays_json():
    assert json.loads(render(SHAPES["a JSON List"]).out)["items"][0] == SERVICE


def test_several_files_become_one_stream(tmp_path):
    for name, text in {"a.json": json.dumps(SERVICE), "b.yaml": BLOCK.rstrip(), "c.yaml": SPREAD}.items():
        write(tmp_path / name, text)
    out = run("render", "--workloads", tmp_path, *ON_FLEET).out
    assert [obj["kind"] for obj in yaml.safe_load_all(out)] == ["Service", "Deployment", "Deployment"]
    assert out.startswith("---\n") and out.endswith(SPREAD)


def test_input_that_names_no_profile_passes_through():
    text = f"# nothing\n---\n{SPREAD}---\nplain: yaml\n---\nkind: Service\n"
    assert render(text)[:2] == (0, text)


@pytest.mark.parametrize(
    ("bad", "status"),
    [
        (BLOCK.replace("profile: cad", "profile: none"), 1),
        ("a: [", 2),
        (BLOCK.replace("replicas: 1", "replicas: x"), 2),
    ],
    ids=["refused", "broken", "a wrong type"],
)
def test_nothing_is_printed_if_anything_fails(bad, status):
    assert render(f"{SPREAD}---\n{bad}")[:2] == (status, "")


def test_empty_input_is_status_2():
    assert render("").status == 2


def test_what_a_profile_loses_is_said():
    spare = profile("spare", gpu={"models": ["L4"]}, fallback={"cpu": True}, whenFull="deny")
    result = render([spare, deployment("desk", "studio", "spare")])
    assert (result.status, objects(result.out)[0]) == (0, spare)
    assert "profile spare has other GPUs or fallbacks" in result.err
    assert "whenFull: deny" in result.err


def test_a_claim_template_is_written_once_before_its_first_user():
    claimed = profile("claimed", gpu={"allocation": "dra"})
    manifests = [claimed, deployment("one", "studio", "claimed"), deployment("two", "studio", "claimed")]
    out = run("render", "--workloads", "-", stdin=manifests).out
    _, made, one, _ = objects(out)
    [claim] = one["spec"]["template"]["spec"]["resourceClaims"]
    assert (made["kind"], made["metadata"]["name"]) == ("ResourceClaimTemplate", claim["resourceClaimTemplateName"])
    assert run("render", "--workloads", "-", stdin=out).out == out
    pods = objects(run("render", "-", stdin=manifests).out)
    assert [obj["kind"] for obj in pods] == ["ResourceClaimTemplate", "Pod", "Pod"]


KEYS = st.sampled_from("abcd")
VALUES = st.recursive(
    st.sampled_from([1, "x", "two\nlines", "", None]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=150)
@given(
    st.dictionaries(KEYS, VALUES, min_size=1), st.dictionaries(KEYS, VALUES, min_size=1), st.sampled_from([False, None])
)
def test_any_change_can_be_spliced(old, new, flow):
    assert yaml.safe_load(spliced(yaml.safe_dump(old, default_flow_style=flow), old, new)) == new


@pytest.mark.parametrize("head", ["|", "|+", ">-"])
def test_a_block_scalar_at_the_end_keeps_its_lines_and_the_comment_after_it(head):
    script = f"        args:\n        - {head}\n          start\n          # part of the script\n\n# about the next\n"
    text = SPREAD.replace(
        "      labels:\n        app: web", "      labels:\n        deskfit.io/profile: cad\n        app: web"
    )
    text = text.partition("        resources:")[0] + script
    result = render(text)
    before, after = (yaml.safe_load(one)["spec"]["template"]["spec"]["containers"][0] for one in (text, result.out))
    assert (after["args"], "resources" in after, result.out.count("# about the next")) == (before["args"], True, 1)


def test_line_ends_are_kept():
    assert render(COMMENTED.replace("\n", "\r\n")).out == render(COMMENTED).out.replace("\n", "\r\n")
    untouched = COMMENTED.partition("---")[0].replace("\n", "\r\n", 2)
    assert render(untouched + "---" + COMMENTED.partition("---")[2]).out.startswith(untouched)
