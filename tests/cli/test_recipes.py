"""The recipes of docs/recipes.md, with real git and Helm, and the real webhook and scheduler."""

import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
import yaml

from testbed import serve, tool, wait_for
from tests.support.cluster import deployment, pod
from tests.support.files import DESKFIT, EXAMPLES, ROOT, SPREAD, TOO_MANY, recipe, run, write, write_chart
from tests.support.seats import a10, desk, t4
from tests.support.webhook import GPU, gpu_node, metric, profile, three_zones, wait_for_objects, wait_until_available


def bash(script, **variables):
    folders = [DESKFIT.parent, tool("helm").parent, os.environ["PATH"]]
    environment = os.environ | variables | {"PATH": os.pathsep.join(map(str, folders))}
    return subprocess.run(["bash", "-eo", "pipefail", "-c", script], env=environment, capture_output=True, text=True)


def test_the_gitlab_job_fails_only_a_change_for_the_worse(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "policies", "profiles")
    write(tmp_path / "manifests/web.yaml", TOO_MANY)
    run("snapshot", "--cluster", EXAMPLES / "fleet.yaml", "-o", "cluster.json")
    commit = "git -c user.name=test -c user.email=test@example.test -c commit.gpgsign=false commit -qm first"
    first = bash(f"git init -q; git add .; {commit}; git rev-parse HEAD").stdout.strip()
    job = yaml.safe_load(recipe("artifacts:", "ci.md"))["deskfit"]

    def failures():
        status = bash("\n".join(job["script"]), CI_MERGE_REQUEST_DIFF_BASE_SHA=first, TMPDIR=str(tmp_path)).returncode
        return status, ElementTree.parse(job["artifacts"]["reports"]["junit"]).getroot().get("failures")

    assert failures() == (0, "0")
    write(tmp_path / "manifests/web.yaml", SPREAD.replace("replicas: 3", "replicas: 5"))
    assert failures() == (1, "1")


def test_the_commands_of_the_driver_upgrade_find_the_batches_and_the_stranded(tmp_path):
    asking = [{"name": "main", "resources": {"limits": {GPU: 1}}}]
    nodes = [gpu_node(f"gpu-{zone}", gpus=1) for zone in "abc"]
    desktops = [
        pod(zone, "studio", nodeName=f"gpu-{zone}", containers=asking, tolerations=[{"key": GPU, "operator": "Exists"}])
        for zone in "ab"
    ]
    cluster = write(tmp_path / "cluster.yaml", [*nodes, *desktops])
    commands = re.findall(r"^deskfit (.*)$", recipe("--waves") + recipe("kubectl drain"), re.MULTILINE)
    audit, waves, both = (
        run(*command.replace("--live", f"--cluster={cluster}").split(), "--format", "json") for command in commands
    )
    assert (audit.status, waves.status, both.status) == (0, 0, 1)
    assert [len(wave["nodes"]) for wave in waves.report["waves"]] == [1, 1, 1]


@pytest.fixture(scope="module")
def folder(plane, tmp_path_factory):
    """A chart of two workloads whose replicas must be in different zones, of which there are three."""
    root = tmp_path_factory.mktemp("post-renderer")
    plane.add_nodes(three_zones())
    plane.add_namespace("studio")
    write(root / "profiles/zonal.yaml", profile("zonal", ha="zone"))
    write(root / "deskfit-plugin/plugin.yaml", recipe("postrenderer/v1"))
    write_chart(root / "chart").joinpath("templates/service.yaml").unlink()
    desktops = [
        {**deployment(kind.lower(), "studio", "zonal", 9), "kind": kind} for kind in ("Deployment", "StatefulSet")
    ]
    desktops[0]["spec"]["strategy"] = {"type": "Recreate"}
    text = yaml.safe_dump_all(desktops).replace("replicas: 9", "replicas: {{ .Values.replicas }}")
    write(root / "chart/templates/web.yaml", text)
    run("snapshot", "--kubeconfig", plane.kubeconfig, "-o", root / "cluster.json")
    return root


def test_post_rendered_workloads_keep_their_ha_with_and_without_the_webhook(plane, folder, monkeypatch):
    monkeypatch.chdir(folder)
    homes = {f"HELM_{name}_HOME": str(folder / name) for name in ("DATA", "CACHE", "CONFIG")}
    install_plugin, upgrade = recipe("helm plugin install").strip().split("\n", 1)

    def helm(command):
        return bash(command, KUBECONFIG=str(plane.kubeconfig), **homes)

    def pods():
        return [one for one in plane.list("Pod", "studio") if not one["metadata"].get("deletionTimestamp")]

    def is_waiting(one):
        return any(state.get("reason") == "Unschedulable" for state in one["status"].get("conditions", ()))

    def nodes_by_workload():
        placed = sorted((one["metadata"]["labels"]["app"], one["spec"].get("nodeName", "")) for one in pods())
        return {name: [node for app, node in placed if app == name] for name, _ in placed}

    # With no webhook, the fourth replica stays Pending beside free cards.
    assert helm(install_plugin).returncode == 0
    installed = helm(f"{upgrade} --set replicas=4")
    assert installed.returncode == 0, installed.stderr
    apart = ["large-a", "large-b", "large-c"]
    wait_for(lambda: sum(map(is_waiting, pods())) == 2, "a Pending replica of each workload")
    wait_for(lambda: list(nodes_by_workload().values()) == [["", *apart]] * 2, "one replica in each zone")
    assert helm("helm uninstall desktops -n studio").returncode == 0
    wait_for(lambda: not plane.list("Pod", "studio"), "no pods")

    with serve(plane, "--profiles", folder / "profiles") as server:
        wait_for_objects(server, Node=5, Pod=0)
        assert "too-few-domains" in helm(f"{upgrade} --set replicas=4").stderr
        installed = helm(f"{upgrade} --set replicas=3")
        assert installed.returncode == 0, installed.stderr
        for kind in ("Deployment", "StatefulSet"):
            workload = plane.get(kind, kind.lower(), "studio")
            wait_until_available(plane, workload, 3)
            written = workload["spec"]["template"]["spec"]
            for made in (one["spec"] for one in pods() if one["metadata"]["labels"]["app"] == kind.lower()):
                assert made["containers"][0]["resources"]["limits"] == {GPU: "1"}
                assert made["affinity"]["nodeAffinity"] == written["affinity"]["nodeAffinity"]
        assert list(nodes_by_workload().values()) == [apart] * 2
        assert metric(server, "errors_total", cause="internal") == 0


def test_the_cap_on_seats_holds_across_resource_names(tmp_path):
    desktops = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "desktops"}}
    fleet = [a10("a10"), t4("t4", 4), desk(priorityClassName="desktops"), desktops | {"value": 1}]

    def placed(*quota):
        cluster = write(tmp_path / "cluster.yaml", [*fleet, *quota])
        result = run("plan", "--want", "desk=5", "-n", "studio", "--cluster", cluster, "--format", "json")
        return result.report["wanted"][0]["placed"]["atMost"]

    assert (placed(), placed(yaml.safe_load(recipe("scopeSelector")))) == (5, 2)
