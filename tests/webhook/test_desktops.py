"""The main job, through the real API server, scheduler and kubectl, with profiles from a file and no CRD."""

import json
import subprocess
from contextlib import ExitStack

import pytest

from testbed import Refused, serve, wait_for
from testbed.server import DESKFIT
from tests.support.cluster import deployment, pod
from tests.support.webhook import (
    GPU,
    ZONE,
    apply,
    dry_run,
    existing,
    gpu_node,
    metric,
    profile,
    three_zones,
    wait_for_objects,
    wait_until_available,
    write,
)

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


@pytest.fixture(scope="module")
def profiles(tmp_path_factory):
    return write(tmp_path_factory.mktemp("inputs") / "profiles.yaml", profile("cad"), profile("zonal", ha="zone"))


@pytest.fixture(scope="module", autouse=True)
def server(plane, profiles):
    plane.add_nodes(three_zones())
    settings = write(profiles.with_name("settings.yaml"), {"vanishedNodeHours": 0})
    with serve(plane, "--profiles", profiles, "--settings", settings) as running:
        yield running
        assert metric(running, "errors_total", cause="internal") == 0


@pytest.fixture(autouse=True)
def _empty_fleet(server):
    wait_for_objects(server, Node=5, Pod=0)


def autoscaler(namespace, least, most, target="cad"):
    reference = {"apiVersion": "apps/v1", "kind": "Deployment", "name": target}
    return {
        "apiVersion": "autoscaling/v2",
        "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": "cad", "namespace": namespace},
        "spec": {"scaleTargetRef": reference, "minReplicas": least, "maxReplicas": most},
    }


def scale(plane, namespace, replicas, target="deployment/cad"):
    return plane.kubectl("scale", "-n", namespace, target, f"--replicas={replicas}", check=False)


def test_labelled_pods_land_only_on_cards_with_enough_memory(plane, namespace):
    names = [f"desktop-{number}" for number in range(12)]
    assert apply(plane, *(pod(name, namespace, "cad") for name in names)).returncode == 0
    assert {plane.node_of(name, namespace) for name in names} == {"large-a", "large-b", "large-c"}
    assert plane.get("Pod", names[0], namespace)["spec"]["containers"][0]["resources"]["limits"] == {GPU: "1"}

    # The small cards and the CPU node are still free, and the scheduler leaves them so.
    assert apply(plane, pod("one-more", namespace, "cad")).returncode == 0
    [condition] = wait_for(lambda: plane.get("Pod", "one-more", namespace)["status"].get("conditions"), "a verdict")
    assert condition["reason"] == "Unschedulable"


def test_both_of_a_pods_own_terms_are_narrowed_and_it_can_be_applied_again(plane, namespace):
    own = [{"key": ZONE, "operator": "In", "values": [zone]} for zone in "db"]
    terms = {"nodeSelectorTerms": [{"matchExpressions": [rule]} for rule in own]}
    manifest = pod("desktop", namespace, "cad", affinity={"nodeAffinity": {REQUIRED: terms}})
    assert apply(plane, manifest).returncode == 0
    assert plane.node_of("desktop", namespace) == "large-b"

    stored = plane.get("Pod", "desktop", namespace)["spec"]
    narrowed = [term["matchExpressions"] for term in stored["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]]
    assert all(len(rules) > 1 and (own[0] in rules or own[1] in rules) for rules in narrowed)
    assert all(any(rule in rules for rules in narrowed) for rule in own)
    for flags in ([], ["--server-side", "--force-conflicts"]):
        again = apply(plane, manifest, flags=flags)
        assert again.returncode == 0, again.stderr
    assert plane.get("Pod", "desktop", namespace)["spec"] == stored


def test_zone_ha_gets_three_zones_and_a_fourth_replica_needs_a_fourth(plane, server, namespace):
    three, four = (deployment("cad", namespace, "zonal", replicas) for replicas in (3, 4))
    assert apply(plane, three).returncode == 0
    wait_until_available(plane, three, 3)
    assert sorted(each["spec"]["nodeName"] for each in plane.list("Pod", namespace)) == [f"large-{z}" for z in "abc"]

    denied = apply(plane, four)
    assert denied.returncode == 1
    for part in ("(Forbidden)", "only 3 of 4 replicas", "[too-few-domains]", "fix: set spec.replicas to 3"):
        assert part in denied.stderr

    with existing(plane, gpu_node("large-d", zone="d")):
        wait_for_objects(server, Node=6)
        assert apply(plane, four).returncode == 0
        wait_until_available(plane, four, 4)


@pytest.mark.parametrize(
    ("name", "replicas", "verdict", "status"),
    [("zonal", 3, "fits", 0), ("zonal", 4, "impossible", 1), ("cad", 12, "fits", 0), ("cad", 13, "impossible", 1)],
)
def test_check_gives_the_webhooks_verdict_from_files(plane, profiles, tmp_path, name, replicas, verdict, status):
    manifest = deployment("cad", "default", name, replicas)
    cluster = tmp_path / "cluster.yaml"
    cluster.write_text(plane.kubectl("get", "nodes,pods,namespaces", "-A", "-o", "yaml").stdout)
    options = ["--profiles", profiles, "--cluster", cluster, "--format", "json"]
    checked = subprocess.run([DESKFIT, "check", write(tmp_path / "cad.yaml", manifest), *options], capture_output=True)
    [workload] = json.loads(checked.stdout)["workloads"]
    applied = dry_run(plane, manifest)
    assert (workload["verdict"], checked.returncode, applied.returncode) == (verdict, status, status)
    assert all(each["message"] in applied.stderr for each in workload["findings"] if each["severity"] == "error")


def test_an_unlabelled_pod_is_untouched(plane, namespace):
    stored = plane.create(pod("plain", namespace))
    assert "affinity" not in stored["spec"]
    assert stored["spec"]["containers"][0]["resources"] == {}
    assert (stored["metadata"]["labels"], stored["metadata"].get("annotations")) == ({"app": "plain"}, None)


@pytest.mark.parametrize("build", [pod, deployment])
def test_an_unknown_profile_is_refused_by_name(plane, namespace, build):
    refused = apply(plane, build("desktop", namespace, "cda"))
    assert refused.returncode == 1
    assert "cda" in refused.stderr
    assert "[unknown-profile]" in refused.stderr


def test_a_pod_without_containers_is_told_so(plane, namespace):
    with pytest.raises(Refused, match=r"spec\.containers") as refusal:
        plane.create(pod("empty", namespace, "cad", containers=None))
    assert refusal.value.status < 500


def test_scaling_past_the_zones_is_denied(plane, namespace):
    assert apply(plane, deployment("cad", namespace, "zonal", 2)).returncode == 0
    denied = scale(plane, namespace, 4)
    assert denied.returncode == 1
    assert "only 3 of 4 replicas" in denied.stderr
    assert plane.get("Deployment", "cad", namespace)["spec"]["replicas"] == 2
    assert scale(plane, namespace, 3).returncode == 0


def test_a_workload_that_is_too_big_can_still_be_scaled_down_and_edited(plane, server, namespace):
    with ExitStack() as while_there_are_six_zones:
        for zone in "def":
            while_there_are_six_zones.enter_context(existing(plane, gpu_node(f"large-{zone}", zone=zone)))
        wait_for_objects(server, Node=8)
        assert apply(plane, deployment("cad", namespace, "zonal", 6)).returncode == 0
    wait_for_objects(server, Node=5)

    assert scale(plane, namespace, 5).returncode == 0
    smaller = deployment("cad", namespace, "zonal", 4)
    assert apply(plane, smaller).returncode == 0
    smaller["spec"]["template"]["spec"]["containers"][0]["image"] = "desktop:2"
    assert apply(plane, smaller).returncode == 0
    assert scale(plane, namespace, 5).returncode == 1


@pytest.mark.parametrize("kind", ["StatefulSet", "ReplicaSet"])
def test_other_kinds_are_judged_when_scaled_whether_stored_or_fetched(plane, namespace, kind):
    plane.create(deployment("cad", namespace, "zonal", 0) | {"kind": kind})
    assert "only 3 of 4 replicas" in scale(plane, namespace, 4, f"{kind}/cad").stderr
    assert scale(plane, namespace, 3, f"{kind}/cad").returncode == 0


def test_scaling_a_workload_without_a_profile_is_left_alone(plane, namespace):
    plane.create(deployment("cad", namespace, replicas=0, nodeSelector={"nowhere": "true"}))
    result = scale(plane, namespace, 2)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("least", "most", "status", "text"),
    [(1, 3, 0, ""), (1, 5, 0, "[autoscaler-maximum]"), (4, 5, 1, "[autoscaler-minimum]")],
)
def test_an_autoscaler_is_judged_with_the_target_of_the_same_apply(plane, namespace, least, most, status, text):
    result = apply(plane, deployment("cad", namespace, "zonal"), autoscaler(namespace, least, most))
    assert result.returncode == status
    assert text in result.stderr
    assert ("autoscaler-" in result.stderr) == bool(text)


@pytest.mark.parametrize("target", ["not-yet", "Odd Name?"])
def test_an_autoscaler_without_a_target_is_allowed(plane, namespace, target):
    assert apply(plane, autoscaler(namespace, 4, 5, target)).returncode == 0


def test_the_fix_in_a_rollout_warning_makes_the_real_rollout_finish(plane, server, namespace):
    manifest = deployment("cad", namespace, "cad", 3, nodeSelector={"rack": "full"})
    with existing(plane, gpu_node("full", gpus=3, rack="full")):
        wait_for_objects(server, Node=6)
        assert apply(plane, manifest).returncode == 0
        wait_until_available(plane, manifest, 3)
        wait_for_objects(server, Pod=3)

        manifest["spec"]["template"]["spec"]["containers"][0]["image"] = "desktop:2"
        warned = apply(plane, manifest)
        assert warned.returncode == 0
        assert "Warning:" in warned.stderr
        assert "[rollout-stuck]" in warned.stderr
        assert "maxUnavailable to 1" in warned.stderr

        def reasons():
            pods = plane.list("Pod", namespace)
            return [condition.get("reason") for each in pods for condition in each["status"].get("conditions", [])]

        wait_for(lambda: "Unschedulable" in reasons(), "the surge pod to find no GPU")

        manifest["spec"]["strategy"] = {"rollingUpdate": {"maxUnavailable": 1}}
        fixed = apply(plane, manifest)
        assert fixed.returncode == 0
        assert "rollout-" not in fixed.stderr
        plane.kubectl("rollout", "status", "-n", namespace, "deployment/cad", "--timeout=120s")
