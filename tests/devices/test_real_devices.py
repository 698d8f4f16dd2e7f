"""Profiles with `allocation: dra` and virtual machines, through the real API server, webhook and scheduler.

The ResourceSlices are written by the test, and KubeVirt's kinds are a bare CRD: no driver and no KubeVirt runs.
"""

import asyncio
import json

import pytest

from deskfit.kube.cache_lock import CacheLock
from deskfit.kube.client import Api
from deskfit.model.device_claims import parse_claim_template
from deskfit.profiles.claims import claim_template
from deskfit.profiles.gpu.spec import Gpu
from deskfit.webhook.claim_templates import ClaimTemplates
from testbed import Server, chart, serve, wait_for
from tests.devices import builders as dra
from tests.devices.builders import DEVICE_KINDS, FLEET, NIC, needs_dra, virtual_machine
from tests.devices.scenarios import DEVICE_QUOTA
from tests.devices.test_profiles import CATALOGUE, SECTIONS
from tests.devices.test_selectors import L4, SELECTORS
from tests.support import engine as build
from tests.support.cluster import cpu_node, deployment, pod, profile
from tests.support.files import run
from tests.support.webhook import apply, ask, said

pytestmark = needs_dra

ON_MIXED = {"nodeSelector": {"kubernetes.io/hostname": "mixed-c"}}
PROFILES = [
    profile("pro", gpu={"allocation": "dra", "minMemory": "24Gi", "graphics": True, "minDriver": 550}),
    profile("near-nic", gpu={"allocation": "dra", "models": ["L40S"], "alignWith": NIC}),
    profile("slice", gpu={"allocation": "dra", "sharing": "mig", "minMemory": "20Gi"}),
    profile("t4", gpu={"allocation": "dra", "models": ["T4"]}, fallback={"cpu": True}),
    profile("plain"),
]


def kubevirt_crd(kind, short_name):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "kubevirt.io",
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": f"{kind.lower()}s", "shortNames": [short_name]},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    return build.thing("CustomResourceDefinition", f"{kind.lower()}s.kubevirt.io", "apiextensions.k8s.io/v1", spec=spec)


@pytest.fixture(scope="module")
def server(plane):
    chart.install_crds(plane)
    for obj in (
        *FLEET,
        cpu_node("cpu"),
        *PROFILES,
        kubevirt_crd("VirtualMachine", "vm"),
        kubevirt_crd("VirtualMachineInstance", "vmi"),
    ):
        plane.create(obj)
    with serve(plane, "--claim-templates") as running:
        yield running


@pytest.fixture
def cluster(plane, server, namespace):
    """With every device free again."""
    wait_for(lambda: not any(claim["status"] for claim in plane.list("ResourceClaim")), "free devices")
    return plane


def devices_of(plane, name, namespace):
    plane.node_of(name, namespace)
    [status] = plane.get("Pod", name, namespace)["status"]["resourceClaimStatuses"]
    claim = plane.get("ResourceClaim", status["resourceClaimName"], namespace)
    return [f"{result['pool']}/{result['device']}" for result in claim["status"]["allocation"]["devices"]["results"]]


def templates(plane, namespace):
    return [template["metadata"]["name"] for template in plane.list("ResourceClaimTemplate", namespace)]


def deskfit(plane, *arguments):
    return run(*arguments, "--kubeconfig", plane.kubeconfig)


def test_a_profile_gets_the_l4_of_the_mixed_node_and_then_its_l40s_but_never_its_t4(cluster, namespace):
    for name, device in (("first", "mixed-c/gpu-2"), ("second", "mixed-c/gpu-0")):
        cluster.create(pod(name, namespace, "pro", **ON_MIXED))
        assert devices_of(cluster, name, namespace) == [device]
    third = cluster.create(pod("third", namespace, "pro", **ON_MIXED))
    assert third["spec"]["containers"][0]["resources"] == {"claims": [{"name": "deskfit-gpu"}]}
    [condition] = wait_for(lambda: cluster.get("Pod", "third", namespace)["status"].get("conditions"), "a refusal")
    explained = deskfit(cluster, "explain", "pod/third", "-n", namespace).out
    assert condition["message"].partition(".")[0] in " ".join(explained.split())
    assert f"{namespace}/first" in explained
    assert len(templates(cluster, namespace)) == 1


def test_a_gpu_is_on_its_nics_pcie_root(cluster, namespace):
    cluster.create(pod("near", namespace, "near-nic"))
    assert devices_of(cluster, "near", namespace) == ["l40s-b/gpu-1", "l40s-b/nic-0"]
    denied = apply(cluster, deployment("two", namespace, "near-nic", 2))
    assert denied.returncode and "only 1 of 2 replicas can ever be placed" in denied.stderr


def test_a_profile_gets_a_mig_slice_of_its_size(cluster, namespace):
    cluster.create(pod("cut", namespace, "slice"))
    [device] = devices_of(cluster, "cut", namespace)
    assert "3g20gb" in device


def test_the_fallback_is_taken_once_the_devices_are_gone(cluster, namespace):
    made = [cluster.create(pod(f"p{index}", namespace, "t4")) for index in range(4)]
    assert ["resourceClaims" in one["spec"] for one in made] == [True, True, True, False]
    assert len({device for index in range(3) for device in devices_of(cluster, f"p{index}", namespace)}) == 3


def test_the_api_server_accepts_the_template_of_every_kind_of_profile(plane):
    models = [card.name for card in CATALOGUE.cards[:24]] + [f"Unheard-Of-Model-{index}" for index in range(8)]
    largest = {"models": models, "preferredModels": models[-8:], "minMemory": "1Gi", "graphics": True, "count": 8}
    amd = {"vendor": "amd", "models": ["MI300X", "MI999"], "encoder": True}
    for section in (*(section for section, _ in SECTIONS), largest, amd, {"sharing": "mig", "minMemory": "24Gi"}):
        made = claim_template(Gpu.model_validate({"allocation": "dra", **section}), CATALOGUE, "default")
        stored = plane.create(made, dry_run=True)
        assert parse_claim_template(stored) == parse_claim_template(made)


def test_a_dry_run_creates_no_template(cluster, namespace):
    assert cluster.create(pod("dry", namespace, "pro"), dry_run=True)["spec"]["resourceClaims"]
    assert not templates(cluster, namespace)


def test_a_running_pod_can_be_applied_again(cluster, namespace):
    manifest = pod("again", namespace, "pro")
    cluster.create(manifest)
    cluster.node_of("again", namespace)
    assert apply(cluster, manifest).returncode == 0


def test_unused_templates_are_removed_and_a_waiting_pods_is_restored(cluster, namespace):
    def sweep(times):
        async def sweeping():
            lock = CacheLock()
            lock.open()
            keeper = ClaimTemplates(Api.from_kubeconfig(cluster.kubeconfig), lock)
            for _ in range(times):
                await keeper.sweep(engine)

        objects = [obj for kind in ("Node", "Pod", *DEVICE_KINDS) for obj in cluster.list(kind)]
        engine = dra.engine_of(*PROFILES, *objects)
        asyncio.run(sweeping())

    cluster.create(dra.template(name="deskfit-of-the-tenant", namespace=namespace))
    names = {}
    for name in ("pro", "slice", "near-nic"):
        names[name] = cluster.create(pod(name, namespace, name))["spec"]["resourceClaims"][0][
            "resourceClaimTemplateName"
        ]
        cluster.node_of(name, namespace)
    cluster.delete("Pod", "slice", namespace)
    wait_for(lambda: len(cluster.list("ResourceClaim", namespace)) == 2, "the claim to go")
    sweep(1)
    assert len(templates(cluster, namespace)) == 4
    cluster.create(pod("waiting", namespace, "near-nic"))
    cluster.delete("ResourceClaimTemplate", names["near-nic"], namespace)
    sweep(2)
    assert set(templates(cluster, namespace)) == {"deskfit-of-the-tenant", names["pro"], names["near-nic"]}


def test_explain_finds_what_leaves_a_pod_with_no_condition(cluster, namespace):
    cluster.create(dra.template(namespace=namespace))
    cluster.create(build.quota({DEVICE_QUOTA: "0"}, namespace=namespace))
    wait_for(lambda: cluster.get("ResourceQuota", "team", namespace)["status"].get("used"), "the quota's status")
    for name, references, cause in (
        ("a", dra.uses("lost"), "ResourceClaimTemplate lost does not exist"),
        ("b", dra.uses("lost", shared=True), "ResourceClaim lost does not exist"),
        ("c", dra.uses(), f"quota team has 0 of 0 {DEVICE_QUOTA} in use"),
    ):
        cluster.create(pod(name, namespace, resourceClaims=references, tolerations=[{"operator": "Exists"}]))
        assert cause in " ".join(deskfit(cluster, "explain", f"pod/{name}", "-n", namespace).out.split())
    assert not any(one["status"].get("conditions") for one in cluster.list("Pod", namespace))


def test_a_snapshot_holds_the_devices_and_their_holders(cluster, namespace, tmp_path):
    cluster.create(pod("near", namespace, "near-nic"))
    cluster.node_of("near", namespace)
    snapshot, manifest = tmp_path / "cluster.json", tmp_path / "desk.json"
    assert deskfit(cluster, "snapshot", "-o", snapshot).status == 0
    manifest.write_text(json.dumps(deployment("more", namespace, "pro", 10)))
    [workload] = run("check", manifest, "--cluster", snapshot, "--format", "json").report["workloads"]
    assert (workload["verdict"], workload["placed"]) == ("waits", {"atLeast": 9, "atMost": 9})


def test_selectors_give_what_they_give_in_the_scheduler(cluster, namespace):
    """On a driver's pool of its own node, with a device for each selector."""
    cluster.create(build.node("lab", gpus=0))
    cluster.create(dra.resource_slice("lab", [L4] * (len(SELECTORS) + 1)))
    try:
        for index, expression in enumerate(SELECTORS):
            cluster.create(dra.template(dra.asking(expression), name=f"s{index}", namespace=namespace))
            cluster.create(pod(f"s{index}", namespace, resourceClaims=dra.uses(f"s{index}")))
        for index, (expression, expected) in enumerate(SELECTORS.items()):

            def outcome(name=f"s{index}"):
                conditions = cluster.get("Pod", name, namespace)["status"].get("conditions", [])
                return next(
                    (one.get("reason", "Scheduled") for one in conditions if one["type"] == "PodScheduled"), None
                )

            reasons = {"YES": "Scheduled", "NO": "Unschedulable", "FAILS": "SchedulerError"}
            wait_for(lambda: outcome() == reasons[expected.name], f"{expected.name} for {expression}")  # noqa: B023
    finally:
        cluster.delete("ResourceSlice", "lab-gpu.nvidia.com")
        cluster.delete("Node", "lab")


def test_a_virtual_machine_is_judged_at_kubectl_apply(cluster, namespace):
    node = build.node(
        "host", gpus=0, labels={"kubevirt.io/schedulable": "true"}, resources={dra.VGPU: "1", dra.KVM: "9"}
    )
    cluster.create(node)
    labels = {"deskfit.io/profile": "plain"}

    def applied(gpus, **more):
        manifest = virtual_machine(gpus, namespace=namespace, labels=labels, **more)
        return apply(cluster, manifest, flags=["--dry-run=server"])

    try:
        wait_for(lambda: (result := applied(1)).returncode == 0 and not result.stderr, "the webhook to see the node")
        for kind in ("VirtualMachine", "VirtualMachineInstance"):
            denied = applied(2, kind=kind)
            assert denied.returncode and f"each pod needs 2 {dra.VGPU}" in denied.stderr
        stopped = applied(2, runStrategy="Halted")
        assert stopped.returncode == 0 and "Warning" in stopped.stderr
        cluster.create(virtual_machine(namespace=namespace, labels=labels))
        assert "1 of 9 nodes can take it" in deskfit(cluster, "explain", "vm/win", "-n", namespace).out
    finally:
        cluster.delete("Node", "host")


def test_without_the_right_to_create_templates_such_a_profile_is_refused(plane, server):
    with Server("--kubeconfig", plane.kubeconfig) as plain:
        for path, manifest in (
            ("/validate", profile("new", gpu={"allocation": "dra"})),
            ("/validate", deployment("desk", "default", "pro")),
            ("/mutate", pod("desk", "default", "pro")),
        ):
            response = ask(plain, path, manifest)
            assert not response["allowed"] and "dra.createTemplates" in said(response)
        assert ask(plain, "/mutate", pod("desk", "default", "plain"))["allowed"]
    assert not templates(plane, "default")


def test_only_a_chart_value_gives_that_right():
    def rights(*values):
        rendered = chart.render(*values)
        rules = [rule for obj in rendered if obj["kind"] == "ClusterRole" for rule in obj["rules"]]
        verbs = {verb for rule in rules if "resourceclaimtemplates" in rule["resources"] for verb in rule["verbs"]}
        return verbs - {"list", "watch"}, "--claim-templates" in json.dumps(rendered)

    assert rights() == (set(), False)
    assert rights({"dra": {"createTemplates": True}}) == ({"create", "delete"}, True)
