"""`deskfit serve` over real TLS, with files for a cluster."""

import json
import os
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from deskfit.webhook.certificates.issuing import write_local_set
from testbed import Server, wait_for
from testbed.server import DESKFIT, outside_any_cluster
from tests.support.cluster import deployment, pod
from tests.support.webhook import (
    GPU,
    ask,
    gpu_node,
    log_of,
    metric,
    patched,
    profile,
    review,
    said,
    three_zones,
    write,
)

PATHS = ["/mutate", "/validate"]
DESKTOP = pod("desktop", "studio", "zonal")
THREE, FOUR = (deployment("cad", "studio", "zonal", replicas) for replicas in (3, 4))
MIB = 1 << 20


def files_in(folder):
    profiles = write(folder / "profiles.yaml", profile("zonal", ha="zone"))
    return "--profiles", profiles, "--cluster", write(folder / "cluster.yaml", *three_zones())


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(*files_in(tmp_path_factory.mktemp("inputs"))) as running:
        yield running
        assert metric(running, "errors_total", cause="internal") == 0
        assert not [entry for entry in log_of(running) if "stack" in entry]


def test_a_labelled_pod_gets_a_patch_once(server):
    answer = server.http.post("/mutate?timeout=10s", json=review(DESKTOP, uid="the-uid")).json()
    assert (answer["apiVersion"], answer["kind"]) == ("admission.k8s.io/v1", "AdmissionReview")
    response = answer["response"]
    assert (response["uid"], response["allowed"], response["patchType"]) == ("the-uid", True, "JSONPatch")
    injected = patched(DESKTOP, response)
    assert injected["spec"]["containers"][0]["resources"]["limits"][GPU] == "1"
    assert not {"patch", "patchType"} & ask(server, "/mutate", injected).keys()


def test_an_unlabelled_pod_is_allowed_and_nothing_else(server):
    response = ask(server, "/mutate", pod("plain", "studio"))
    assert response == {"uid": response["uid"], "allowed": True}


def test_a_denial_is_forbidden_with_the_numbers_and_is_counted_and_logged(server):
    def counts():
        return [
            metric(server, "decisions_total", path="/validate", outcome="denied"),
            metric(server, "verdicts_total", verdict="impossible"),
            metric(server, "findings_total", rule="too-few-domains", severity="error"),
            metric(server, "request_duration_seconds_count", path="/validate"),
        ]

    before = counts()
    response = ask(server, "/validate", FOUR)
    assert (response["allowed"], response["status"]["code"], response["status"]["reason"]) == (False, 403, "Forbidden")
    assert "3 of 4" in response["status"]["message"]
    assert counts() == [count + 1 for count in before]
    entry = log_of(server)[-1]
    assert (entry["message"], entry["kind"], entry["namespace"]) == ("denied", "Deployment", "studio")
    assert "too-few-domains" in entry["rules"]


def test_the_certificates_expiry_is_exported(server):
    assert 364 < (metric(server, "certificate_expiry_timestamp_seconds") - time.time()) / 86400 < 366


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        pytest.param(b"", 400, "not valid JSON", id="empty"),
        pytest.param(b'{"request": ', 400, "not valid JSON", id="cut short"),
        pytest.param(b'{"request": "\xff"}', 400, "not valid JSON", id="not UTF-8"),
        pytest.param([], 400, "not an AdmissionReview", id="a list"),
        pytest.param(DESKTOP, 400, "not an AdmissionReview", id="a bare Pod"),
        pytest.param(review(DESKTOP) | {"apiVersion": "admission.k8s.io/v1beta1"}, 400, "k8s.io/v1", id="old version"),
        pytest.param(review(DESKTOP) | {"request": None}, 400, "request.uid", id="no request"),
        pytest.param(review(DESKTOP) | {"request": []}, 400, "request: expected a mapping", id="request is a list"),
        pytest.param(review(DESKTOP, uid=7), 400, "request.uid: expected a string", id="uid is a number"),
        pytest.param(review(DESKTOP, object="pod"), 400, "request.object: expected a mapping", id="object is text"),
        pytest.param(review(DESKTOP, namespace=[]), 400, "request.namespace", id="namespace is a list"),
        pytest.param(b"[" * 100_000, 400, "nested too deeply", id="deep nesting"),
        pytest.param(b"[" + b"{}," * MIB + b"{}]", 413, "mappings and lists", id="a million mappings"),
        pytest.param(b" " * (8 * MIB + 1), 413, "larger than 8 MiB", id="too large"),
    ],
)
def test_a_body_that_is_no_review_is_refused_with_the_cause(server, path, body, status, cause):
    answer = server.http.post(path, content=body if isinstance(body, bytes) else json.dumps(body))
    assert answer.status_code == status
    assert cause in answer.json()["message"]
    assert ask(server, "/validate", THREE)["allowed"]


def test_a_body_of_unstated_length_is_cut_off_at_the_limit_and_not_kept(server):
    for _ in range(10):
        answer = server.http.post("/validate", content=(b" " * MIB for _ in range(9)))
        assert answer.status_code == 413
    largest = json.dumps(review(FOUR)).ljust(8 * MIB)
    assert "3 of 4" in said(server.http.post("/validate", content=largest).json()["response"])


@pytest.mark.parametrize("path", PATHS)
def test_only_post_is_taken(server, path):
    answer = server.http.get(path)
    assert (answer.status_code, answer.headers["allow"]) == (405, "POST")


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        pytest.param({"containers": None}, "spec.containers", id="containers: null"),
        pytest.param({"containers": {"name": "main"}}, "spec.containers", id="containers is a mapping"),
        pytest.param({"affinity": []}, "spec.affinity", id="affinity is a list"),
        pytest.param({"tolerations": [{"key": "a"}] * 20_000}, "the limit is", id="too many terms"),
    ],
)
def test_a_malformed_pod_is_not_admitted_bare(server, spec, cause):
    response = ask(server, "/mutate", pod("odd", "studio", "zonal", **spec))
    assert not response["allowed"]
    assert cause in said(response)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    "fields",
    [
        pytest.param({"object": None}, id="no object"),
        pytest.param({"object": {}}, id="an empty object"),
        pytest.param({"kind": None, "resource": None, "operation": None}, id="only an object"),
        pytest.param({"kind": {"kind": []}}, id="kind is a list"),
        pytest.param({"operation": "UPDATE"}, id="an update of nothing"),
        pytest.param({"operation": "DELETE", "object": None, "oldObject": DESKTOP}, id="a deletion"),
        pytest.param({"object": DESKTOP | {"metadata": "desktop"}}, id="metadata is text"),
        pytest.param({"object": DESKTOP | {"metadata": {"labels": {"deskfit.io/profile": 7}}}}, id="a number label"),
        pytest.param({"object": pod("deep", "studio", "zonal", affinity={"extra": nested(800)})}, id="deep field"),
    ],
)
def test_an_odd_review_gets_an_answer_and_no_internal_error(server, path, fields):
    answer = server.http.post(path, json=review(DESKTOP, **fields))
    assert answer.status_code == 200
    assert "internal error" not in said(answer.json()["response"])


def test_a_huge_number_of_replicas_is_judged(server):
    assert f"3 of {2**31 - 1}" in said(ask(server, "/validate", deployment("cad", "studio", "zonal", 2**31 - 1)))


def test_no_answer_or_log_line_quotes_a_pods_secrets(server):
    containers = [{"name": "main", "env": [{"name": "PASSWORD", "value": "hunter2"}]}]
    for manifest in (
        pod("a", "studio", "missing", containers=containers),
        pod("a", "studio", "zonal", containers="hunter2"),
    ):
        for path in PATHS:
            assert "hunter2" not in said(ask(server, path, manifest))
    server.http.post("/mutate", content=b'{"password": hunter2}')
    assert "hunter2" not in server.process.output()


def test_a_name_in_the_log_keeps_its_value_and_is_no_command_to_a_terminal_or_a_ci_runner(server):
    name = "a\n::error::##[error]\x9b2J\x1b[0m\x7f\u202e"
    assert not ask(server, "/validate", FOUR | {"metadata": {"name": name, "namespace": "studio"}})["allowed"]
    line = server.process.output().splitlines()[-1]
    assert json.loads(line)["name"] == name
    assert line.isascii() and line.isprintable() and "##[" not in line


def test_many_clients_at_once_each_get_their_own_answer(server):
    with ThreadPoolExecutor(16) as clients:
        allowed = clients.map(lambda manifest: ask(server, "/validate", manifest)["allowed"], [THREE, FOUR] * 100)
        assert list(allowed) == [True, False] * 100


def test_with_no_cluster_it_mutates_and_gives_unknown(tmp_path):
    with Server(*files_in(tmp_path)[:2]) as server:
        assert "patch" in ask(server, "/mutate", DESKTOP)
        response = ask(server, "/validate", FOUR)
        assert response["allowed"]
        assert "no-cluster-view" in said(response)


def test_changed_files_are_read_again_and_a_broken_one_is_passed_over(tmp_path):
    with Server(*files_in(tmp_path)) as server:
        write(tmp_path / "next.yaml", *three_zones(), gpu_node("large-d", zone="d")).replace(tmp_path / "cluster.yaml")
        wait_for(lambda: ask(server, "/validate", FOUR)["allowed"], "the new node")

        (tmp_path / "profiles.yaml").write_text("kind: [DesktopProfile\n")
        wait_for(lambda: metric(server, "errors_total", cause="reload"), "the broken file to be noticed")
        assert any("profiles.yaml:" in entry["message"] for entry in log_of(server))
        assert "patch" in ask(server, "/mutate", DESKTOP)

        write(tmp_path / "profiles.yaml", profile("zonal", "80Gi"))
        wait_for(lambda: not ask(server, "/validate", THREE)["allowed"], "the mended profile")


def test_after_sigterm_it_is_unready_but_answers_until_the_delay_is_over(tmp_path):
    with Server(*files_in(tmp_path), "--shutdown-delay", "5") as server:
        os.kill(server.process.pid, signal.SIGTERM)
        wait_for(lambda: server.http.get("/healthz").headers.get("connection") == "close", "connections to be closed")
        assert server.http.get("/readyz").status_code == 503
        assert "patch" in ask(server, "/mutate", DESKTOP)
        assert server.process.terminate() == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        pytest.param(["--cert-dir", "nowhere"], "nowhere/tls.crt", id="no certificate"),
        pytest.param(["--cluster", "missing.yaml"], "missing.yaml", id="no cluster file"),
        pytest.param(["--kubeconfig", "missing"], "the kubeconfig missing does not exist", id="no kubeconfig"),
        pytest.param(["--cluster", "a", "--kubeconfig", "b"], "cannot be given with", id="two views"),
        pytest.param(["--cert-secret", "a"], "--service and --registration", id="half of the keeper"),
        pytest.param(["--leaf-lifetime", "soon"], "not a duration", id="a bad duration"),
        pytest.param(["--state-configmap", "a"], "needs a live cluster", id="state without a cluster"),
        pytest.param(["--client-name", "a"], "needs --client-ca", id="a client's name without a CA"),
        pytest.param(["--client-ca", "tls.key"], "tls.key holds no PEM certificate", id="a client CA that is none"),
        pytest.param([], "Address already in use", id="a port in use"),
    ],
)
def test_a_start_that_cannot_work_ends_with_the_cause(tmp_path, arguments, cause):
    write_local_set(tmp_path, ["127.0.0.1"])
    with socket.create_server(("127.0.0.1", 0)) as taken:
        command = [DESKFIT, "serve", "--cert-dir", ".", "--port", str(taken.getsockname()[1]), *arguments]
        result = subprocess.run(
            command, cwd=tmp_path, env=outside_any_cluster(), capture_output=True, text=True, timeout=120
        )
    assert result.returncode == 2
    assert cause in result.stderr
    assert "Traceback" not in result.stderr
