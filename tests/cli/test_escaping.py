"""Users' text cannot become a workflow command or a terminal control in any output, and keeps its value."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deskfit.manifests.rewriting import to_yaml
from deskfit.model.wording import printable, to_json
from tests.support.cluster import deployment, pod, profile
from tests.support.files import objects, run, write
from tests.support.webhook import GPU, ZONE, gpu_node

PIECES = [
    "##[error]",
    "###[group]",
    "##vso[task.x]",
    "\n::error::",
    "\n  ::stop-commands::",
    "\x9b2J",
    "\x1b[2J",
    "\r",
    "\u202e",
]
HOSTILE = "owned" + "".join(PIECES)
ACTIVE = re.compile(r"##\w*\[|^\s*::.*|[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202e]", re.MULTILINE)
TEXTS = st.lists(st.sampled_from([*PIECES, "#", ":", "[", " ", "\\", "\n", '"', "a", "é", "\x85"]), max_size=6).map(
    "".join
)


@given(TEXTS)
def test_escaping_disarms_and_keeps_the_value(text):
    value = {"kind": "ConfigMap", "data": {text: text}}
    assert not ACTIVE.search("\n".join([printable(text), to_json(value), to_json(value, indent=2), to_yaml(value)]))
    assert [json.loads(to_json(value))] == objects(to_yaml(value)) == [value]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Every name, label and annotation that deskfit's readers let through holds the text."""
    root = tmp_path_factory.mktemp("hostile")
    node = gpu_node(HOSTILE, **{ZONE: HOSTILE, HOSTILE: HOSTILE, "pool": "a"})
    odd = gpu_node("odd", **{"nvidia.com/gpu.product": HOSTILE})
    odd["spec"]["taints"].append({"key": HOSTILE, "value": HOSTILE, "effect": "NoSchedule"})
    asking = [{"name": HOSTILE, "resources": {"limits": {GPU: 1}}}]
    pods = [
        pod(f"running-{HOSTILE}", "studio", "desk", nodeName=HOSTILE, containers=asking),
        pod(f"by-hand-{HOSTILE}", "studio", nodeName=HOSTILE, containers=asking),
        pod("waiting", "studio", "desk", nodeSelector={HOSTILE: "other"}),
    ]
    write(root / "cluster.json", json.dumps({"kind": "List", "items": [node, odd, profile("desk", gpu={}), *pods]}))
    desk = deployment(HOSTILE, "studio", "desk", nodeSelector={HOSTILE: "other"})
    desk["spec"]["template"]["metadata"]["annotations"] = {HOSTILE: HOSTILE}
    write(root / "manifests" / f"{HOSTILE}.yaml", desk)
    return root


COMMANDS = [
    *(f"check manifests --format {name}" for name in ("text", "json", "sarif", "junit", "github")),
    *(f"render manifests {option}" for option in ("", "--diff", "--workloads")),
    "snapshot",
    *(
        f"{command} --format {name}"
        for command in (
            "init -o drafts",
            "capacity",
            "audit",
            "explain manifests",
            "explain pod/waiting -n studio",
            "plan manifests --want desk=9 --lose pool=a",
            "plan --drain pool=a --waves",
        )
        for name in ("text", "json")
    ),
]


@pytest.mark.parametrize("command", COMMANDS)
def test_no_command_prints_anything_active(folder, monkeypatch, command):
    monkeypatch.chdir(folder)
    result = run(*command.split(), "--cluster", "cluster.json")
    drafts = "".join(path.read_text() for path in folder.glob("drafts/*"))
    assert (result.status in (0, 1), "owned" in result.out) == (True, True), result.err
    own = re.compile(r"^::(error|warning|notice) file=" if "github" in command else "^$", re.MULTILINE)
    assert ACTIVE.findall(own.sub("", result.out) + result.err + drafts) == []


@pytest.mark.parametrize("arguments", [[HOSTILE], ["check", f"--{HOSTILE}"], ["check", HOSTILE], ["init", HOSTILE]])
def test_a_bad_argument_is_not_echoed_raw(arguments):
    """pre-commit and shell globs pass users' file names as arguments."""
    result = run(*arguments)
    assert (result.status, "owned" in result.err, ACTIVE.findall(result.out + result.err)) == (2, True, [])


def test_what_render_passes_through_is_disarmed_and_keeps_its_value():
    text = (
        "kind: ConfigMap  # ##[error] in a comment\ndata:\n  plain: a##[error]\n  quoted: '##[error]'\n"
        "  ::key: x\n  script: |\n    echo\n    ::error::x\n\n  after: 010  # kept\n"
    )
    out = run("render", "--workloads", "-", stdin=text).out
    assert (ACTIVE.findall(out), objects(out)) == ([], objects(text))
    assert out.endswith("  after: 010  # kept\n")
