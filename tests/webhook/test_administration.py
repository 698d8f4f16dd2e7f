"""Profiles as cluster objects, modes and exemptions, through the real API server and kubectl."""

import pytest

from testbed import Server, chart, serve, wait_for
from tests.support.cluster import deployment, pod
from tests.support.webhook import (
    GPU,
    account,
    apply,
    ask,
    dry_run,
    log_of,
    metric,
    profile,
    said,
    three_zones,
    wait_for_objects,
    wait_until_available,
    write,
)

OVERRIDE = {"deskfit.io/override": "the larger cards arrive tonight"}


@pytest.fixture(scope="module", autouse=True)
def server(plane, tmp_path_factory):
    plane.add_nodes(three_zones())
    chart.install_crds(plane)
    plane.create(profile("zonal", ha="zone"))
    settings = {"namespaces": {"lenient": "warn"}, "rules": {"rollout-uncertain": "ignore"}}
    with serve(plane, "--settings", write(tmp_path_factory.mktemp("inputs") / "settings.yaml", settings)) as running:
        yield running
        assert metric(running, "errors_total", cause="internal") == 0


@pytest.fixture(autouse=True)
def _empty_fleet(server):
    wait_for_objects(server, Node=5, Pod=0)


@pytest.fixture
def in_use(plane, server, namespace):
    """The name of a profile with two running Deployments of two replicas each."""
    plane.create(profile(namespace))
    for manifest in [plane.create(deployment(name, namespace, namespace, 2)) for name in ("one", "two")]:
        wait_until_available(plane, manifest, 2)
    wait_for_objects(server, Pod=4)
    return namespace


def columns(plane, name):
    """Eligible nodes, free seats, pods, Pending pods and outdated pods, as `kubectl get desktopprofiles` has them."""
    accept = {"Accept": "application/json;as=Table;v=v1;g=meta.k8s.io"}
    table = plane.http.get(plane.path("DesktopProfile", name), headers=accept).json()
    cells = zip(table["columnDefinitions"], table["rows"][0]["cells"], strict=True)
    return [
        cell
        for column, cell in cells
        if column["type"] == "integer" and not column["priority"] and column["name"] != "Queued"
    ]


def uids(plane, namespace):
    return {each["metadata"]["uid"] for each in plane.list("Pod", namespace)}


def test_a_profile_and_its_pod_go_in_one_apply(plane, namespace):
    result = apply(plane, profile("fresh"), pod("desktop", namespace, "fresh"))
    assert result.returncode == 0, result.stderr
    assert plane.node_of("desktop", namespace).startswith("large-")


def test_a_profile_that_no_watch_has_delivered_is_fetched(plane):
    kubeconfig = account(plane, "no-watch", "nodes", "namespaces")
    plane.kubectl("create", "clusterrole", "get", "--verb=get", "--resource=desktopprofiles")
    plane.kubectl("create", "clusterrolebinding", "get", "--clusterrole=get", "--serviceaccount=default:no-watch")
    with Server("--kubeconfig", kubeconfig) as unwatched:
        assert metric(unwatched, "view_objects", kind="DesktopProfile") == 0
        assert "patch" in ask(unwatched, "/mutate", pod("desktop", "default", "zonal"))


@pytest.mark.parametrize("name", ["missing", "../../nodes/large-a", "zonal?watch=true"])
def test_a_profile_that_the_api_server_lacks_too_is_unknown(server, name):
    assert "[unknown-profile]" in said(ask(server, "/mutate", pod("desktop", "default", name)))


def test_a_profile_that_contradicts_the_catalogue_is_denied(plane):
    contradictory = profile("contradictory", "48Gi")
    contradictory["spec"]["gpu"]["models"] = ["T4"]
    assert "[invalid-profile]" in apply(plane, contradictory).stderr
    assert plane.find("DesktopProfile", "contradictory") is None


def test_an_edit_that_strands_running_workloads_needs_the_override_and_restarts_nothing(plane, in_use):
    running = uids(plane, in_use)
    edited = profile(in_use, "80Gi")
    denied = apply(plane, edited)
    assert denied.returncode == 1
    assert "[profile-breaks-workloads]" in denied.stderr
    assert "2 running workloads" in denied.stderr

    edited["metadata"]["annotations"] = OVERRIDE
    assert apply(plane, edited).returncode == 0
    wait_for(lambda: columns(plane, in_use) == [0, 0, 4, 0, 4], "all pods to be outdated")
    assert uids(plane, in_use) == running


def test_a_harmless_edit_is_allowed(plane, in_use):
    assert apply(plane, profile(in_use, "48Gi")).returncode == 0


def test_deleting_a_profile_in_use_needs_the_override(plane, in_use):
    denied = plane.kubectl("delete", "desktopprofile", in_use, check=False)
    assert denied.returncode == 1
    assert "[profile-in-use]" in denied.stderr
    assert "2 workloads and 4 pods" in denied.stderr

    plane.patch("DesktopProfile", in_use, {"metadata": {"annotations": OVERRIDE}})
    plane.kubectl("delete", "desktopprofile", in_use)
    assert len(uids(plane, in_use)) == 4


def test_an_unused_profile_can_be_deleted(plane):
    plane.create(profile("unused"))
    plane.kubectl("delete", "desktopprofile", "unused")
    assert plane.find("DesktopProfile", "unused") is None


def test_kubectl_shows_eligible_nodes_free_seats_pods_and_outdated_pods(plane, in_use):
    wait_for(lambda: columns(plane, in_use) == [3, 8, 4, 0, 0], "the status")
    headings, row = plane.kubectl("get", "desktopprofiles", in_use).stdout.splitlines()
    assert all(word in headings for word in ("NODES", "SEATS", "PODS", "PENDING", "QUEUED", "OUTDATED"))
    assert "3 8 4 0 0 0" in " ".join(row.split())

    plane.delete("Deployment", "one", in_use)
    wait_for(lambda: columns(plane, in_use) == [3, 10, 2, 0, 0], "the freed seats")


@pytest.mark.parametrize(
    ("name", "label", "status", "told"),
    [
        pytest.param("strict", None, 1, True, id="enforce is the default"),
        pytest.param("warned", "warn", 0, True, id="warn by label"),
        pytest.param("audited", "audit", 0, False, id="audit by label"),
        pytest.param("lenient", "enforce", 0, True, id="the settings outrank the label"),
    ],
)
def test_a_namespaces_mode_applies_from_its_first_request(plane, server, name, label, status, told):
    metadata = {"name": name, "labels": {"deskfit.io/mode": label} if label else {}}
    before = metric(server, "verdicts_total", verdict="impossible")
    space = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
    result = apply(plane, space, deployment("cad", name, "zonal", 4))
    assert (result.returncode, "[too-few-domains]" in result.stderr) == (status, told)
    assert metric(server, "verdicts_total", verdict="impossible") == before + 1
    [logged] = [entry["message"] for entry in log_of(server) if entry.get("namespace") == name]
    assert logged == ("denied" if status else "allowed despite findings")

    # Whatever the mode, pods get their GPU.
    assert GPU in plane.create(pod("a", name, "zonal"), dry_run=True)["spec"]["containers"][0]["resources"]["limits"]
    plane.delete("Deployment", namespace=name)


@pytest.mark.parametrize(
    ("reason", "status", "rule"), [("zone d opens", 0, "[too-few-domains]"), ("", 1, "[exemption-without-reason]")]
)
def test_an_exemption_needs_a_reason(plane, namespace, reason, status, rule):
    manifest = deployment("cad", namespace, "zonal", 4)
    manifest["metadata"]["annotations"] = {"deskfit.io/exempt": reason}
    result = dry_run(plane, manifest)
    assert result.returncode == status
    assert rule in result.stderr


def test_a_namespace_can_opt_its_unlabelled_workloads_in(plane, namespace):
    nowhere = deployment("batch", namespace, nodeSelector={"nowhere": "true"})
    assert dry_run(plane, nowhere).returncode == 0
    plane.patch("Namespace", namespace, {"metadata": {"labels": {"deskfit.io/validate": "all"}}})
    wait_for(lambda: "[no-eligible-node]" in dry_run(plane, nowhere).stderr, "a denial")

    nowhere["spec"]["replicas"] = 0
    assert apply(plane, nowhere).returncode == 0
    scaled = plane.kubectl("scale", "-n", namespace, "deployment/batch", "--replicas=1", check=False)
    assert "[no-eligible-node]" in scaled.stderr


def test_while_the_api_server_is_away_a_profile_not_seen_is_not_called_unknown(plane, server):
    plane.stop_api_server()
    try:
        judged = ask(server, "/validate", deployment("cad", "default", "unseen"))
        injected = ask(server, "/mutate", pod("desktop", "default", "unseen"))
    finally:
        plane.start_api_server()
    assert (judged["allowed"], injected["allowed"]) == (True, False)
    assert "profile unseen could not be read" in said(judged)
    assert "did not answer when asked for the DesktopProfile unseen" in said(injected)
