"""The API client against a real API server."""

import json
import os
import shutil
import sys
from datetime import datetime, timedelta
from types import SimpleNamespace

import pytest
import yaml
from kubernetes.config import incluster_config

from deskfit.kube import login
from deskfit.kube.client import Api, Conflict, Expired, Forbidden, LoginError, NotFound, Unreachable


@pytest.fixture
def api(plane):
    return Api.from_kubeconfig(plane.kubeconfig)


@pytest.fixture
def maps(namespace):
    return f"/api/v1/namespaces/{namespace}/configmaps"


@pytest.fixture
def kubeconfig(plane):
    return yaml.safe_load(plane.kubeconfig.read_text())


def saved(config, path):
    path.write_text(json.dumps(config))
    return path


def test_a_list_comes_in_pages_and_a_watch_goes_on_from_it(api, maps):
    for name in "abcde":
        api.create(maps, {"metadata": {"name": name}})
    pages = list(api.pages(maps, size=2))
    assert [[item["metadata"]["name"] for item in page.items] for page in pages] == [["a", "b"], ["c", "d"], ["e"]]

    api.patch(f"{maps}/a", {"data": {"text": "x" * 500_000}})
    api.patch(f"{maps}/a", [{"op": "replace", "path": "/data/text", "value": "y"}])
    events = [event for event in api.watch(maps, pages[-1].resource_version, seconds=2) if event.type != "BOOKMARK"]

    assert [(event.type, len(event.object["data"]["text"])) for event in events] == [
        ("MODIFIED", 500_000),
        ("MODIFIED", 1),
    ]


def test_each_refusal_has_its_own_error(plane, api, maps):
    first = api.create(maps, {"metadata": {"name": "a"}})
    api.replace(f"{maps}/a", first | {"data": {"new": "1"}})
    plane.kubectl("create", "serviceaccount", "nobody")
    nobody = plane.write_kubeconfig("nobody", plane.kubectl("create", "token", "nobody").stdout.strip())

    with pytest.raises(Conflict, match="has been modified"):
        api.replace(f"{maps}/a", first)
    with pytest.raises(NotFound, match='"b" not found'):
        api.get(f"{maps}/b")
    with pytest.raises(NotFound):
        next(api.pages("/apis/karpenter.sh/v1/nodepools"))
    with pytest.raises(Forbidden, match='cannot watch resource "configmaps"'):
        Api.from_kubeconfig(nobody).watch(maps, "0")
    with pytest.raises(LoginError, match="Unauthorized"):
        Api.from_kubeconfig(plane.write_kubeconfig("stale", "no-longer-valid")).get(maps)


def test_a_restart_breaks_the_watch_expires_its_version_and_leaves_the_client_usable(plane, api, maps):
    version = next(api.pages(maps)).resource_version
    api.create(maps, {"metadata": {"name": "a"}})
    events = api.watch(maps, version)

    plane.stop_api_server()
    try:
        with pytest.raises(Unreachable, match=plane.url):
            list(events)
        with pytest.raises(Unreachable, match="Connection refused"):
            api.get(maps)
    finally:
        plane.start_api_server()

    assert api.get(f"{maps}/a")["metadata"]["name"] == "a"
    with pytest.raises(Expired):
        list(api.watch(maps, version))


def test_a_context_is_chosen_from_merged_files_and_gives_its_namespace(kubeconfig, tmp_path, monkeypatch):
    studio = {"name": "studio", "context": kubeconfig["contexts"][0]["context"] | {"namespace": "studio"}}
    files = [saved(kubeconfig, tmp_path / "first"), saved({"contexts": [studio]}, tmp_path / "second")]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, files)))

    assert Api.from_kubeconfig().namespace == "default"
    assert Api.from_kubeconfig(context="studio").namespace == "studio"
    with pytest.raises(LoginError, match="elsewhere"):
        Api.from_kubeconfig(context="elsewhere")


def test_an_exec_plugin_is_run_again_when_its_token_expires(kubeconfig, tmp_path, maps):
    def issue(token):
        status = {"token": token, "expirationTimestamp": "2020-01-01T00:00:00Z"}
        saved({"apiVersion": version, "kind": "ExecCredential", "status": status}, tmp_path / "credential")

    version, good = "client.authentication.k8s.io/v1", kubeconfig["users"][0]["user"]["token"]
    arguments = ["-c", "import sys; print(open(sys.argv[1]).read())", str(tmp_path / "credential")]
    kubeconfig["users"][0]["user"] = {"exec": {"apiVersion": version, "command": sys.executable, "args": arguments}}
    issue("no-longer-valid")
    api = Api.from_kubeconfig(saved(kubeconfig, tmp_path / "kubeconfig"))
    issue(good)

    assert api.get(maps)["kind"] == "ConfigMapList"


def test_in_a_pod_a_rotated_token_is_picked_up(plane, kubeconfig, tmp_path, maps, monkeypatch):
    (tmp_path / "token").write_text("no-longer-valid")
    (tmp_path / "namespace").write_text("deskfit-system\n")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", plane.url.rpartition(":")[2])
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(shutil.copy(plane.ca, tmp_path)))
    monkeypatch.setattr(login, "_OWN_NAMESPACE", tmp_path / "namespace")
    no_minute_to_wait = SimpleNamespace(datetime=datetime, timedelta=lambda **_: timedelta(0))
    monkeypatch.setattr(incluster_config, "datetime", no_minute_to_wait)
    api = Api.in_cluster()
    with pytest.raises(LoginError):
        api.get(maps)

    (tmp_path / "token").write_text(kubeconfig["users"][0]["user"]["token"])

    assert api.get(maps)["kind"] == "ConfigMapList"
    assert api.namespace == "deskfit-system"


BAD_KUBECONFIGS = {
    "missing": (None, "does not exist"),
    "empty": ("", "cannot use"),
    "not YAML": ("users:\n- user: {token: hunter2: [\n", "line 2 is not valid YAML"),
    "some other YAML": ("- a\n", "cannot use"),
    "no current context": ("kind: Config\n", "current-context"),
}


@pytest.mark.parametrize(("text", "cause"), BAD_KUBECONFIGS.values(), ids=BAD_KUBECONFIGS)
def test_a_bad_kubeconfig_is_named_and_not_quoted(tmp_path, text, cause):
    path = tmp_path / "kubeconfig"
    if text is not None:
        path.write_text(text)
    with pytest.raises(LoginError, match=cause) as raised:
        Api.from_kubeconfig(path)
    assert str(path) in str(raised.value)
    assert "hunter2" not in str(raised.value)
