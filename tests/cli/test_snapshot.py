"""A snapshot gives the verdicts of the cluster that it was taken from, and holds no secret."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from deskfit.engine.engine import Engine
from deskfit.manifests.snapshot import trim
from deskfit.model.pod_info import parse_pod_info
from testbed import wait_for
from testbed.chart import install_crds
from tests.support.cluster import cpu_node, deployment, pod
from tests.support.files import EXAMPLES, ROOT, SPREAD, TOO_MANY, check, objects, run, write

VERSION_1 = ROOT / "tests/data/snapshots/version-1.json"
SECRET = "hunter2"
ZONE = "topology.kubernetes.io/zone"


def secretive(manifest):
    template = manifest["spec"].get("template", manifest)
    for holder in (manifest, template):
        holder["metadata"]["annotations"] = {"note": SECRET}
    template["spec"]["containers"][0] |= {
        "image": SECRET,
        "command": [SECRET],
        "args": [SECRET],
        "env": [{"name": "TOKEN", "value": SECRET}],
        "livenessProbe": {"exec": {"command": [SECRET]}},
    }
    template["spec"]["volumes"] = [{"name": "keys", "secret": {"secretName": SECRET}}]
    return manifest


def named(api_version, kind, name, namespace=None, **fields):
    metadata = {"name": name, "annotations": {"note": SECRET}} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


@pytest.fixture(scope="module")
def cluster(plane):
    """The example fleet and profiles, with something of every sort that can change a verdict."""
    install_crds(plane)
    plane.add_nodes(EXAMPLES / "fleet.yaml")
    plane.add_namespace("studio")
    plane.add_namespace("lenient", {"deskfit.io/mode": "warn"})
    plane.kubectl("apply", "-f", ROOT / "policies")
    plane.patch("Node", "l4-c", {"spec": {"unschedulable": True}})
    storage = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    in_zone_a = {"nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["zone-a"]}]}]}
    volume = {
        "capacity": {"storage": "1Gi"},
        "hostPath": {"path": f"/{SECRET}"},
        "nodeAffinity": {"required": in_zone_a},
    }
    claim = {"volumeName": "home", "resources": {"requests": {"storage": "1Gi"}}}
    for obj in (
        named("v1", "PersistentVolume", "home", spec=storage | volume),
        named("v1", "PersistentVolumeClaim", "home", "studio", spec=storage | claim),
        named("v1", "ResourceQuota", "few", "lenient", spec={"hard": {"pods": "2"}}),
        named("v1", "Secret", "keys", "studio", stringData={"key": SECRET}),
        named("node.k8s.io/v1", "RuntimeClass", "heavy", handler=SECRET, overhead={"podFixed": {"cpu": "20"}}),
        named("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=1000, description=SECRET),
        secretive(pod("pending", "studio", nodeSelector={"no": "such-node"})),
    ):
        plane.create(obj)
    plane.kubectl("apply", "-f", "-", stdin=secretive(objects(SPREAD.replace('"2"', '"10"'))[0]))
    wait_for(lambda: len(plane.list("Pod", "studio", fields="status.phase=Running")) == 3, "three running pods")
    return plane


def probes():
    home = [{"name": "home", "persistentVolumeClaim": {"claimName": "home"}}]
    large = [{"name": "main", "image": "a", "resources": {"requests": {"cpu": "10"}}}]
    repelled = pod("repelled", "studio")
    repelled["metadata"]["labels"] = {"app": "web"}
    return [
        repelled,
        pod("crowded", "studio", containers=large),
        pod("preempting", "studio", containers=large, priorityClassName="urgent"),
        pod("pinned", "studio", volumes=home, nodeSelector={ZONE: "zone-b"}),
        pod("heavy", "studio", runtimeClassName="heavy"),
        deployment("over-quota", "lenient", replicas=3),
        *objects(TOO_MANY),
    ]


def judged(*view):
    result = run("check", EXAMPLES / "good", EXAMPLES / "bad", "-", "--format", "json", *view, stdin=probes())
    assert not result.report["errors"]
    return result.status, result.report


def test_a_snapshot_gives_the_report_of_the_live_cluster_and_holds_no_secret(cluster, tmp_path):
    path = tmp_path / "cluster.json"
    assert run("snapshot", "--kubeconfig", cluster.kubeconfig, "-o", path).status == 0
    live = judged("--live", "--kubeconfig", cluster.kubeconfig)
    assert judged("--cluster", path) == live
    verdicts = {workload["name"]: workload["verdict"] for workload in live[1]["workloads"]}
    assert [verdicts[name] for name in ("repelled", "crowded", "pinned", "heavy")] == ["waits"] * 2 + ["impossible"] * 2
    assert SECRET not in path.read_text()
    kept = {(item["kind"], item["metadata"]["name"]): item for item in json.loads(path.read_text())["items"]}
    assert kept["Pod", "pending"]["spec"]["nodeSelector"] == {"no": "such-node"}
    assert "affinity" in kept["Deployment", "web"]["spec"]["template"]["spec"]


def test_two_snapshots_differ_only_in_their_time(cluster):
    def taken():
        lines = run("snapshot", "--kubeconfig", cluster.kubeconfig).out.splitlines()
        return [line for line in lines if "takenAt" not in line]

    assert taken() == taken() != []


@pytest.mark.parametrize("form", ["yaml", "json"])
def test_what_kubectl_prints_gives_the_report_of_its_snapshot(cluster, tmp_path, form):
    dump = write(
        tmp_path / "dump", cluster.kubectl("get", "nodes,pods,namespaces,desktopprofiles", "-A", "-o", form).stdout
    )
    small = write(tmp_path / "small", run("snapshot", "--cluster", dump).out)
    assert judged("--cluster", small) == judged("--cluster", dump)
    assert SECRET in dump.read_text()
    assert SECRET not in small.read_text()


def test_what_could_not_be_listed_is_not_held_against_a_workload(cluster, tmp_path):
    cluster.kubectl("create", "serviceaccount", "reader")
    cluster.kubectl("create", "clusterrole", "reader", "--verb=list", "--resource=nodes")
    cluster.kubectl("create", "clusterrolebinding", "reader", "--clusterrole=reader", "--serviceaccount=default:reader")
    login = cluster.write_kubeconfig("reader", cluster.kubectl("create", "token", "reader").stdout.strip(), "lab")
    taken = wait_for(lambda: (result := run("snapshot", "--kubeconfig", login)).status == 0 and result, "the role")
    assert "not allowed to list" in taken.err
    nameless = TOO_MANY.replace("  namespace: studio\n", "")
    live = run("check", "-", "--format", "json", "--kubeconfig", login, stdin=nameless)
    saved = run(
        "check", "-", "--format", "json", "-n", "lab", "--cluster", write(tmp_path / "s", taken.out), stdin=nameless
    )
    assert saved.report == live.report
    assert live.verdicts == {"web": "waits"}  # a pool that it cannot see might add a zone


def test_trimming_changes_no_recorded_judgement():
    def judgement(cluster, workload):
        engine = Engine()
        engine.blind = None
        for obj in filter(None, cluster):
            engine.put(obj)
        return engine.judge(workload)

    for line in (ROOT / "tests/data/cases/placement.jsonl").read_text().splitlines():
        case = json.loads(line)
        assert judgement(map(trim, case["cluster"]), case["workload"]) == judgement(case["cluster"], case["workload"])


def test_a_trimmed_pod_keeps_its_owner_record_ports_claims_and_resize():
    whole = secretive(pod("p", "studio", nodeName="n", priority=5, overhead={"cpu": "1"}))
    whole["metadata"] |= {
        "deletionTimestamp": "2026-01-01T00:00:00Z",
        "annotations": {"deskfit.io/applied": "cad", "note": SECRET},
        "ownerReferences": [{"kind": "StatefulSet", "name": "desk", "controller": True, "uid": SECRET}],
    }
    whole["spec"]["containers"][0] |= {
        "ports": [{"containerPort": 80}, {"containerPort": 1, "hostPort": 2, "protocol": "UDP"}],
        "resources": {"requests": {"cpu": "8"}},
    }
    whole["spec"]["volumes"].append({"name": "home", "persistentVolumeClaim": {"claimName": "home"}})
    whole["status"] = {
        "conditions": [{"type": "PodResizePending", "reason": "Infeasible", "message": SECRET}],
        "containerStatuses": [{"name": "main", "image": SECRET, "resources": {"requests": {"cpu": "2"}}}],
    }
    assert parse_pod_info(trim(whole)) == parse_pod_info(whole)
    assert SECRET not in json.dumps(trim(whole))


def snapshot_with(tmp_path, **header):
    """With sorted keys, as a formatter leaves it, so that the header follows the items."""
    return write(tmp_path / "cluster.json", json.dumps(json.loads(VERSION_1.read_text()) | header, sort_keys=True))


def test_a_version_1_snapshot_is_still_read():
    result = check(probes(), "--cluster", VERSION_1)
    assert [result.verdicts[name] for name in ("repelled", "pinned", "web")] == ["waits", "impossible", "impossible"]


def test_a_newer_snapshot_is_refused_before_its_items_are_read(tmp_path):
    newer = VERSION_1.read_text().replace('"version": 1', '"version": 2').replace('"cpu":"', '"cpu":"new ')
    for path in (write(tmp_path / "newer.json", newer), snapshot_with(tmp_path, version=2)):
        result = check(SPREAD, "--cluster", path)
        assert result.status == 2
        assert "version 2 snapshot" in result.err


@pytest.mark.parametrize(("days", "rules"), [(13, []), (15, ["stale-snapshot"])])
def test_an_old_snapshot_gets_a_warning(tmp_path, days, rules):
    path = snapshot_with(tmp_path, takenAt=(datetime.now(UTC) - timedelta(days=days)).isoformat())
    result = check(pod("small", "studio"), "--cluster", path)
    assert (result.status, [finding["rule"] for finding in result.report["findings"]]) == (0, rules)


def test_a_failure_leaves_the_earlier_snapshot_alone(tmp_path):
    earlier = write(tmp_path / "cluster.json", "earlier")
    assert run("snapshot", "--cluster", "-", "-o", earlier, stdin=SPREAD).status == 2
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
    result = run("snapshot", "--cluster", "-", "-o", tmp_path / "no/folder", stdin=cpu_node("n1"))
    assert (result.status, result.err) == (
        2,
        f"deskfit: error: {tmp_path}/no/folder: cannot be written: no such file or directory\n",
    )
