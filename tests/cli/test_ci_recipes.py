"""The recipes of docs/ci.md, the action and the hook. Only the installing is left out: tests/packaging covers that."""

import os
import re
import shlex
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
import yaml

from testbed import tool
from tests.support.files import DESKFIT, EXAMPLES, ROOT, SPREAD, TOO_MANY, run, write, write_chart

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
PLACEHOLDER = "YOUR-ORG/deskfit@main"


def recipe(word):
    (block,) = (
        text for text in re.findall(r"```\w*\n(.*?)```", (ROOT / "docs/ci.md").read_text(), re.DOTALL) if word in text
    )
    return block


def bash(script, **variables):
    folders = [DESKFIT.parent, tool("helm").parent, tool("kustomize").parent, os.environ["PATH"]]
    environment = os.environ | variables | {"PATH": os.pathsep.join(map(str, folders))}
    return subprocess.run(["bash", "-eo", "pipefail", "-c", script], env=environment, capture_output=True, text=True)


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """The layout that the recipes assume, with one workload that is already impossible."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "policies", "profiles")
    write(tmp_path / "manifests/web.yaml", TOO_MANY)
    assert run("snapshot", "--cluster", EXAMPLES / "fleet.yaml", "-o", "cluster.json").status == 0
    return tmp_path


def make_it_worse(repository):
    write(repository / "manifests/web.yaml", SPREAD.replace("replicas: 3", "replicas: 5"))


def test_the_plain_recipe_fails_only_a_change_for_the_worse(repository):
    commit = "git -c user.name=test -c user.email=test@example.test -c commit.gpgsign=false commit -qm first"
    assert bash(f"git init -q; git add .; {commit}; git update-ref refs/remotes/origin/main HEAD").returncode == 0
    script = recipe("git archive origin").partition("\n\n")[2].replace("/tmp/deskfit/bin/", "")
    assert bash(script, TMPDIR=str(repository)).returncode == 0
    make_it_worse(repository)
    assert bash(script, TMPDIR=str(repository)).returncode == 1
    assert ElementTree.parse("deskfit.xml").getroot().get("failures") == "1"


def test_the_recipe_for_charts_and_overlays_works(repository):
    write_chart(repository / "chart")
    write(repository / "overlay/web.yaml", SPREAD)
    write(repository / "overlay/kustomization.yaml", "resources: [web.yaml]\nreplicas: [{name: web, count: 4}]\n")
    result = bash(recipe("helm template"))
    assert (result.returncode, re.findall(r"studio/web: (\w+)", result.stdout)) == (1, ["fits", "impossible"])


def actionlint(repository, workflow):
    shutil.copy(ROOT / "action.yml", write(repository / "action/action.yml", ""))
    write(repository / ".github/workflows/check.yaml", workflow)
    (repository / ".git").mkdir(exist_ok=True)
    return subprocess.run([tool("actionlint"), "-no-color"], capture_output=True, text=True)


def test_actionlint_accepts_the_workflow_and_the_action(repository):
    workflow = recipe(PLACEHOLDER).replace(PLACEHOLDER, "./action")
    result = actionlint(repository, workflow)
    assert (result.returncode, result.stdout) == (0, "")
    assert 'input "clustre" is not defined' in actionlint(repository, workflow.replace("cluster:", "clustre:")).stdout


def test_actionlint_accepts_the_actions_steps(repository):
    """It checks expressions only in workflows, so the steps are put in one that has the same inputs."""
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}
    result = actionlint(
        repository, yaml.safe_dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"check": job}})
    )
    assert (result.returncode, result.stdout) == (0, "")
    assert not any("${{" in step.get("run", "") for step in ACTION["runs"]["steps"])


def run_action(repository, inputs):
    step = ACTION["runs"]["steps"][-1]
    given = {name: declared.get("default", "") for name, declared in ACTION["inputs"].items()} | inputs
    variables = {
        name: given.pop(re.fullmatch(r"\$\{\{ inputs\.(\S+) }}", value)[1]) for name, value in step["env"].items()
    }
    assert not given
    if not (repository / "deskfit").exists():
        (repository / "deskfit").symlink_to(DESKFIT.parents[1])
    return bash(step["run"], RUNNER_TEMP=str(repository), **variables)


def test_the_action_annotates_a_change_for_the_worse(repository):
    inputs = yaml.safe_load(recipe(PLACEHOLDER))["jobs"]["check"]["steps"][-1]["with"]
    for folder in ("manifests", "profiles"):
        shutil.copytree(folder, f".base/{folder}")
    assert run_action(repository, inputs).returncode == 0
    assert run_action(repository, inputs | {"strict": "true"}).returncode == 1
    assert run_action(repository, inputs | {"strict": "yes"}).returncode == 2
    make_it_worse(repository)
    result = run_action(repository, inputs)
    assert result.returncode == 1
    assert "::error file=manifests/web.yaml,line=7," in result.stdout


def test_the_action_takes_its_inputs_literally(repository):
    name = "-my $(touch made) *.yaml"
    write(repository / name, SPREAD)
    assert run_action(repository, {"paths": name}).returncode == 0
    assert not (repository / "made").exists()


def test_the_hook_fails_a_bad_manifest_and_passes_other_yaml(repository):
    (declared,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    (configured,) = yaml.safe_load(recipe("repos:"))["repos"][0]["hooks"]
    assert configured["id"] == declared["id"]
    assert re.search(configured["files"], "manifests/web.yaml")
    command = f"{declared['entry']} {shlex.join(configured['args'])}"
    write(repository / "manifests/service.yaml", "kind: Service\n")
    assert [bash(f"{command} manifests/{name}.yaml").returncode for name in ("web", "service")] == [1, 0]
