"""deskfit works when installed outside the checkout: from a wheel, from a git URL, and by the Dockerfile's steps.

No container engine is needed. The image's steps and the Compose file's commands run in a temporary folder.
"""

import json
import shlex
import shutil
import ssl
import subprocess
import sys
import zipfile
from pathlib import Path

import httpx
import pytest

from testbed import Server, tool
from testbed.chart import ROOT
from testbed.processes import Process, free_port
from testbed.server import is_ready, outside_any_cluster
from tests.support.cluster import pod

VIEW = ["--profiles", ROOT / "policies", "--cluster", ROOT / "examples" / "fleet.yaml"]
INSTRUCTIONS = [shlex.split(line, comments=True) for line in (ROOT / "Dockerfile").read_text().splitlines()]
PREFIX = "/opt/deskfit"


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def assert_mutates(http):
    request = {"uid": "1", "operation": "CREATE", "kind": {"group": "", "version": "v1", "kind": "Pod"}}
    request |= {"namespace": "default", "object": pod("desk", "default", "cad")}
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}
    response = http.post("/mutate", json=review).json()["response"]
    assert response["allowed"] and response["patch"], response


@pytest.fixture(scope="module")
def build_stage(tmp_path_factory):
    """Plays the Dockerfile's first stage. Gives its sources, and a venv that holds only the runtime dependencies."""
    folder = tmp_path_factory.mktemp("image")
    sources, venv = folder / "src", folder / "venv"
    sources.mkdir()
    let_in = {line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")}
    stages = [index for index, words in enumerate(INSTRUCTIONS) if words[:1] == ["FROM"]]
    for instruction, *words in filter(None, INSTRUCTIONS[: stages[1]]):
        if instruction == "COPY":
            assert set(words[:-1]) <= let_in
            for name in words[:-1]:
                (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, sources / words[-1])
        elif instruction == "RUN":
            run(
                *(sys.executable if word == "python3" else word.replace(PREFIX, str(venv)) for word in words),
                cwd=sources,
            )
    return sources, venv


def exec_form(instruction):
    (line,) = [line for line in (ROOT / "Dockerfile").read_text().splitlines() if line.startswith(instruction)]
    return json.loads(line.removeprefix(instruction))


def test_the_image_runs_as_a_numeric_user_who_is_not_root():
    (user,) = [words[1] for words in INSTRUCTIONS if words[:1] == ["USER"]]
    assert int(user.partition(":")[0]) > 0


def test_the_compose_commands_serve_the_example_fleet_from_the_images_install(build_stage, tmp_path):
    services = json.loads(run(tool("docker-compose"), "config", "--format=json", cwd=ROOT))["services"]
    entrypoint = [word.replace(PREFIX, str(build_stage[1])) for word in exec_form("ENTRYPOINT")]
    (published,) = services["deskfit"]["ports"]
    port = free_port()

    def command(service):
        local = {"0.0.0.0": "127.0.0.1", str(published["target"]): str(port)}
        local |= {volume["target"]: tmp_path / volume["source"] for volume in services[service]["volumes"]}
        return [*entrypoint, *(local.get(word, word) for word in services[service]["command"])]

    run(*command("certs"), cwd=tmp_path)
    process = Process(command("deskfit"), tmp_path / "log", outside_any_cluster())
    trust = ssl.create_default_context(cafile=tmp_path / "certs" / "ca.crt")
    try:
        with httpx.Client(base_url=f"https://127.0.0.1:{port}", verify=trust, trust_env=False, timeout=60) as http:
            process.wait_until(lambda: is_ready(http))
            assert_mutates(http)
    finally:
        process.kill()
    assert published["host_ip"] == "127.0.0.1"
    assert services["deskfit"]["command"][: len(exec_form("CMD"))] == exec_form("CMD")


def wheel(_sources, folder):
    # By way of the source distribution, as `build` does by default.
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT, cwd=folder)
    (path,) = folder.glob("*.whl")
    with zipfile.ZipFile(path) as archive:
        assert {Path(name).parts[0] for name in archive.namelist() if ".dist-info/" not in name} == {"deskfit"}
    return path


def git_url(sources, folder):
    # A repository of its own, so that changes not yet committed are tested too.
    repository = shutil.copytree(sources, folder / "repository")
    shutil.copy(ROOT / ".gitignore", repository)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], [*author, "commit", "--message=Snapshot"]):
        run("git", *arguments, cwd=repository)
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_check_and_serve_work_outside_the_checkout(build_stage, tmp_path, source, monkeypatch):
    sources, venv = build_stage
    pip, deskfit = venv / "bin" / "pip", venv / "bin" / "deskfit"
    run(pip, "uninstall", "--yes", "deskfit", cwd=tmp_path)
    run(pip, "install", source(sources, tmp_path), cwd=tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)

    for folder, status, verdict in (("good", 0, "fits"), ("bad", 1, "impossible")):
        result = subprocess.run(
            [deskfit, "check", ROOT / "examples" / folder, *VIEW, "--format=json"], capture_output=True
        )
        assert result.returncode == status, result.stderr
        assert verdict in {workload["verdict"] for workload in json.loads(result.stdout)["workloads"]}
    with Server(*VIEW, program=deskfit) as server:
        assert_mutates(server.http)
