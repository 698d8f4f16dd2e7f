"""Profiles, GPU nodes and AdmissionReviews for tests of the webhook, and ways to read its answers."""

import base64
import json
from contextlib import contextmanager

import jsonpatch
import yaml
from prometheus_client.parser import text_string_to_metric_families

from testbed import wait_for
from tests.support.cluster import cpu_node

ZONE = "topology.kubernetes.io/zone"
GPU = "nvidia.com/gpu"
CARDS = {"T4": ("Tesla-T4", "15360"), "L4": ("NVIDIA-L4", "23034"), "L40S": ("NVIDIA-L40S", "46068")}


def gpu_node(name, card="L40S", zone="a", gpus=4, **labels):
    product, memory = CARDS[card]
    discovered = {
        "nvidia.com/gpu.present": "true",
        "nvidia.com/gpu.product": product,
        "nvidia.com/gpu.memory": memory,
        "nvidia.com/gpu.count": str(gpus),
        "nvidia.com/gpu.replicas": "1",
        "nvidia.com/gpu.sharing-strategy": "none",
        "nvidia.com/mig.capable": "false",
        "nvidia.com/vgpu.present": "false",
    }
    node = cpu_node(name, {ZONE: zone, **discovered, **labels})
    node["spec"] = {"taints": [{"key": GPU, "value": "present", "effect": "NoSchedule"}]}
    node["status"]["capacity"][GPU] = str(gpus)
    return node


def three_zones():
    """One 48 GiB node in each of three zones. A fourth zone has only a small card and a CPU node."""
    large = [gpu_node(f"large-{zone}", zone=zone) for zone in "abc"]
    return [*large, gpu_node("small-d", "T4", "d"), cpu_node("cpu-d", {ZONE: "d"})]


def profile(name, memory="24Gi", ha=None):
    spec = {"gpu": {"minMemory": memory}} | ({"ha": {"level": ha}} if ha else {})
    return {"apiVersion": "deskfit.io/v1alpha1", "kind": "DesktopProfile", "metadata": {"name": name}, "spec": spec}


def write(path, *manifests):
    path.write_text(yaml.safe_dump_all(manifests))
    return path


def review(manifest, old=None, **fields):
    group, _, version = manifest["apiVersion"].rpartition("/")
    request = {
        "uid": "7f0b2891-916f-4ed6-b7cd-27bff1815a8c",
        "kind": {"group": group, "version": version, "kind": manifest["kind"]},
        "resource": {"group": group, "version": version, "resource": manifest["kind"].lower() + "s"},
        "name": manifest["metadata"].get("name"),
        "namespace": manifest["metadata"].get("namespace"),
        "operation": "UPDATE" if old else "CREATE",
        "object": manifest,
        "oldObject": old,
    }
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request | fields}


def ask(server, path, manifest, old=None):
    answer = server.http.post(path, json=review(manifest, old))
    assert answer.status_code == 200, answer.text
    return answer.json()["response"]


def patched(manifest, response):
    return jsonpatch.apply_patch(manifest, json.loads(base64.b64decode(response["patch"])))


def said(response):
    """The denial and the warnings, as one text."""
    return "\n".join([response.get("status", {}).get("message", ""), *response.get("warnings", [])]).strip()


def metric(server, name, /, **labels):
    """The sum of the samples that have these labels."""
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples if sample.name == f"deskfit_{name}"]
    assert samples or labels, f"there is no metric {name}"
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def wait_for_objects(server, **counts):
    def seen():
        return all(metric(server, "view_objects", kind=kind) == count for kind, count in counts.items())

    wait_for(lambda: seen() and metric(server, "view_current"), f"a current view with {counts}")


def log_of(server):
    return [json.loads(line) for line in server.process.output().splitlines()]


def apply(plane, *manifests, flags=()):
    return plane.kubectl("apply", *flags, "-f", "-", stdin=list(manifests), check=False)


def dry_run(plane, manifest):
    return apply(plane, manifest, flags=["--dry-run=server"])


def wait_until_available(plane, manifest, replicas):
    def available():
        status = plane.get(manifest["kind"], manifest["metadata"]["name"], manifest["metadata"]["namespace"])["status"]
        return status.get("availableReplicas") == replicas

    wait_for(available, f"{replicas} available replicas")


@contextmanager
def existing(plane, manifest):
    """A cluster-wide object, for the length of a test."""
    plane.create(manifest)
    try:
        yield manifest["metadata"]["name"]
    finally:
        if plane.find(manifest["kind"], manifest["metadata"]["name"]):
            plane.delete(manifest["kind"], manifest["metadata"]["name"])


def account(plane, name, *resources):
    """A kubeconfig that may list and watch only these resources."""
    plane.kubectl("create", "serviceaccount", name)
    plane.kubectl("create", "clusterrole", name, "--verb=list,watch", f"--resource={','.join(resources)}")
    plane.kubectl("create", "clusterrolebinding", name, f"--clusterrole={name}", f"--serviceaccount=default:{name}")
    return plane.write_kubeconfig(name, plane.kubectl("create", "token", name).stdout.strip())
