"""The view of a real API server, seen through a running `deskfit serve` that is asked directly."""

import base64
import copy
import os
import signal

import pytest

from deskfit.engine.engine import Engine
from deskfit.kube.client import Api, Forbidden
from deskfit.kube.listing import each_object, load_live
from deskfit.kube.vanished import unpack
from deskfit.model.findings import Verdict
from testbed import Server, wait_for
from tests.support.cluster import deployment, pod
from tests.support.webhook import (
    GPU,
    account,
    ask,
    existing,
    gpu_node,
    log_of,
    metric,
    patched,
    profile,
    said,
    three_zones,
    wait_for_objects,
    write,
)

FOUR_ZONES = deployment("cad", "default", "zonal", 4)
NODE_POOL = {"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": "any"}, "spec": {}}
NODE_POOL_DEFINITION = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "nodepools.karpenter.sh"},
    "spec": {
        "group": "karpenter.sh",
        "scope": "Cluster",
        "names": {"kind": "NodePool", "plural": "nodepools"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
            }
        ],
    },
}


@pytest.fixture(scope="module")
def profiles(plane, tmp_path_factory):
    plane.add_nodes(three_zones())
    return write(tmp_path_factory.mktemp("profiles") / "profiles.yaml", profile("zonal", ha="zone"))


def following(plane, profiles, *arguments, kubeconfig=None):
    return Server("--kubeconfig", kubeconfig or plane.kubeconfig, "--profiles", profiles, *arguments)


def denies(server, manifest=FOUR_ZONES):
    return not ask(server, "/validate", manifest)["allowed"]


def test_a_cluster_is_read_once_in_pages_without_finished_pods(plane, profiles, namespace):
    for number in range(230):
        plane.create(pod(f"p{number}", namespace, schedulerName="none"))
    plane.patch("Pod", "p0", {"status": {"phase": "Succeeded"}}, namespace, subresource="status")
    listing = each_object(Api.from_kubeconfig(plane.kubeconfig), ["Pod", "NodePool"])
    assert [(obj["apiVersion"], obj["kind"]) for obj in listing] == [("v1", "Pod")] * 229
    assert (listing.listed, listing.forbidden) == ({"Pod", "NodePool"}, set())


def test_reading_once_names_forbidden_kinds_and_proves_nothing_by_their_absence(plane, profiles):
    engine = Engine()
    engine.put(profile("zonal", ha="zone"))
    assert load_live(engine, Api.from_kubeconfig(plane.kubeconfig)) == []
    assert engine.judge(FOUR_ZONES).verdict is Verdict.IMPOSSIBLE

    [line] = load_live(engine, Api.from_kubeconfig(account(plane, "once", "nodes")))
    assert "ConfigMap" in line
    assert "NodePool" not in line  # it is not installed
    assert "Pod" not in engine.fleet.listed
    assert engine.judge(FOUR_ZONES).verdict is Verdict.WAITS

    with pytest.raises(Forbidden, match="nodes"):
        load_live(Engine(), Api.from_kubeconfig(account(plane, "no-nodes", "pods")))


def test_an_expired_watch_is_mended_by_a_new_list_with_no_denial_while_it_is_cut_off(plane, profiles, namespace):
    plane.create(pod("goes", namespace, schedulerName="none"))
    with following(plane, profiles) as server:
        wait_for_objects(server, Node=5, Pod=1)
        assert denies(server)

        plane.stop_api_server()
        wait_for(lambda: not metric(server, "view_current"), "the loss to be noticed")
        assert "no-cluster-view" in said(ask(server, "/validate", FOUR_ZONES))
        assert not denies(server)
        assert metric(server, "view_age_seconds") > 0
        assert server.http.get("/readyz").is_success
        desktop = pod("desktop", "default", "zonal")
        assert GPU in patched(desktop, ask(server, "/mutate", desktop))["spec"]["containers"][0]["resources"]["limits"]

        # An API server's history begins at its start, so what changed before the second one can only be listed.
        os.kill(server.process.pid, signal.SIGSTOP)
        plane.start_api_server()
        plane.delete("Pod", "goes", namespace)
        with existing(plane, gpu_node("large-d", zone="d")):
            plane.restart_api_server()
            os.kill(server.process.pid, signal.SIGCONT)

            def caught_up():
                assert not denies(server)
                return metric(server, "view_current")

            wait_for(caught_up)
            wait_for_objects(server, Node=6, Pod=0)
            assert "4 of 5" in said(ask(server, "/validate", deployment("cad", "default", "zonal", 5)))
        assert "(HTTP 410)" in server.process.output()
        assert metric(server, "view_lists_total", kind="Node") >= 2
        assert metric(server, "view_age_seconds") == 0


def test_vanished_nodes_still_count_after_a_restart_even_if_they_went_while_deskfit_was_down(plane, profiles, tmp_path):
    def recorded():
        content = (plane.find("ConfigMap", "state") or {}).get("binaryData", {}).get("nodes.jsonl.gz", "")
        return {node.name: since for node, since in unpack(base64.b64decode(content))}

    five_zones = deployment("cad", "default", "zonal", 5)
    plane.add_nodes([gpu_node("seen-going", zone="d"), gpu_node("unseen-going", zone="e")])
    with following(plane, profiles, "--state-configmap", "state") as server:
        plane.delete("Node", "seen-going")
        wait_for_objects(server, Node=6, VanishedNode=1)
        assert not denies(server, five_zones)
        since = wait_for(lambda: recorded().get("seen-going"), "the loss to be recorded")

        server.process.kill()
        plane.delete("Node", "unseen-going")
        server.start()
        wait_for_objects(server, Node=5, VanishedNode=2)
        response = ask(server, "/validate", five_zones)
        assert response["allowed"]
        assert "node-unavailable" in said(response)
        assert denies(server, deployment("cad", "default", "zonal", 6))
        wait_for(lambda: recorded().get("unseen-going"), "the second loss to be recorded")
        assert recorded()["seen-going"] == since

    settings = write(tmp_path / "settings.yaml", {"vanishedNodeHours": 0})
    with following(plane, profiles, "--state-configmap", "state", "--settings", settings) as server:
        wait_for_objects(server, Node=5, VanishedNode=0)
        assert denies(server)


def test_the_record_follows_labels_and_comes_back_when_it_is_deleted_or_emptied(plane, profiles):
    def teams():
        content = (plane.find("ConfigMap", "tended") or {}).get("binaryData", {}).get("nodes.jsonl.gz", "")
        return {node.labels.get("team") for node, _ in unpack(base64.b64decode(content))}

    name = plane.list("Node")[0]["metadata"]["name"]
    with following(plane, profiles, "--state-configmap", "tended"):
        wait_for(teams, "the first record")
        plane.kubectl("label", "node", name, "team=film")
        wait_for(lambda: "film" in teams(), "the new label to be recorded")
        plane.delete("ConfigMap", "tended")
        wait_for(lambda: "film" in teams(), "the deleted record to come back")
        plane.kubectl("patch", "configmap", "tended", "--type=merge", '--patch={"binaryData":null}')
        wait_for(lambda: "film" in teams(), "the emptied record to be filled")


def test_a_pool_that_is_served_only_in_another_version_is_not_taken_for_none(plane):
    definition = copy.deepcopy(NODE_POOL_DEFINITION)
    definition["spec"]["versions"][0]["name"] = "v1beta1"
    plane.create(definition)
    try:
        wait_for(lambda: plane.http.get("/apis/karpenter.sh/v1beta1").status_code == 200, "the kind to be served")
        engine = Engine()
        [line] = load_live(engine, Api.from_kubeconfig(plane.kubeconfig))
        assert "NodePool is served as nodepools in karpenter.sh/v1beta1" in line
        assert "NodePool" not in engine.fleet.listed and engine.fleet.sync_status.hides_nodes and not engine.blind
    finally:
        plane.kubectl("delete", "crd", "nodepools.karpenter.sh")
        wait_for(lambda: plane.http.get("/apis/karpenter.sh").status_code == 404, "the kind to go")


def test_a_damaged_record_of_nodes_is_written_afresh(plane, profiles):
    damaged = {"nodes.jsonl.gz": base64.b64encode(b"not gzip").decode()}
    plane.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "damaged"}, "binaryData": damaged})
    with following(plane, profiles, "--state-configmap", "damaged") as server:
        wait_for_objects(server, Node=5)
        assert any("is damaged" in entry["message"] for entry in log_of(server))
        wait_for(lambda: plane.get("ConfigMap", "damaged")["binaryData"] != damaged, "a new record")


def test_the_cluster_autoscalers_status_turns_a_denial_into_a_wait(plane, profiles):
    metadata = {"name": "cluster-autoscaler-status", "namespace": "kube-system"}
    with following(plane, profiles) as server:
        wait_for(lambda: denies(server), "a denial")
        plane.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
        wait_for(lambda: not denies(server), "the autoscaler to be noticed")
        plane.delete("ConfigMap", **metadata)
        wait_for(lambda: denies(server), "its removal to be noticed")


def test_a_kind_is_picked_up_when_it_is_installed_and_forbidden_pools_are_never_proof(plane, profiles):
    too_large = deployment("large", "default")
    too_large["spec"]["template"]["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "100"}}
    limited = account(plane, "limited", "nodes", "namespaces", "pods", "configmaps")
    with following(plane, profiles) as server, following(plane, profiles, kubeconfig=limited) as without_pools:
        for each in (server, without_pools):
            wait_for(lambda each=each: denies(each, too_large), "a denial")
        assert metric(without_pools, "view_unreadable", kind="ResourceQuota") == 1
        assert any("ResourceQuota is unreadable" in entry["message"] for entry in log_of(without_pools))

        with existing(plane, NODE_POOL_DEFINITION):
            plane.create(NODE_POOL)
            wait_for(lambda: not denies(server, too_large), "the pool to be noticed")
            wait_for(lambda: metric(without_pools, "view_unreadable", kind="NodePool"), "the refusal to be noticed")
            assert not denies(without_pools, too_large)
        wait_for(lambda: denies(server, too_large), "the pool to be forgotten")


def test_profile_files_are_read_again_beside_a_live_cluster(plane, profiles, tmp_path):
    file = write(tmp_path / "profiles.yaml", profile("zonal", ha="zone"), profile("old"))
    with following(plane, file) as server:
        wait_for(lambda: denies(server), "a denial")
        write(file, profile("zonal"))
        wait_for_objects(server, DesktopProfile=1, Node=5)
        assert not denies(server)
        assert "unknown-profile" in said(ask(server, "/mutate", pod("desktop", "default", "old")))
