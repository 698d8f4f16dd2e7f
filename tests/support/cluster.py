"""Small manifests that a real API server accepts."""


def cpu_node(name, labels=None):
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **(labels or {})}},
        "status": {
            "capacity": {"cpu": "64", "memory": "256Gi", "pods": "110"},
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def gpu_node(name, zone):
    """Four whole L40S cards, as GPU Feature Discovery labels them."""
    labels = {"product": "NVIDIA-L40S", "memory": "46068", "count": "4", "replicas": "1", "sharing-strategy": "none"}
    labels = {f"nvidia.com/gpu.{key}": value for key, value in labels.items()}
    node = cpu_node(name, labels | {"topology.kubernetes.io/zone": zone})
    node["status"]["capacity"]["nvidia.com/gpu"] = "4"
    return node


def profile(name, **spec):
    return {"apiVersion": "deskfit.io/v1alpha1", "kind": "DesktopProfile", "metadata": {"name": name}, "spec": spec}


def template(name, profile=None, **spec):
    labels = {"app": name} | ({"deskfit.io/profile": profile} if profile else {})
    return {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "desktop"}], **spec}}


def pod(name, namespace, profile=None, **spec):
    manifest = {"apiVersion": "v1", "kind": "Pod", **template(name, profile, **spec)}
    manifest["metadata"] |= {"name": name, "namespace": namespace}
    return manifest


def deployment(name, namespace, profile=None, replicas=1, **spec):
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": name}},
            "template": template(name, profile, **spec),
        },
    }
