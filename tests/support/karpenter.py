"""What Karpenter does with a Pending Pod, as read from kubernetes-sigs/karpenter at 2266468, without deskfit.

provisioner.go: a Pod with matchFields, or with the host name in a required term, is ignored.
requirements.go: the first required term and the heaviest preference must both hold. A key that is neither well known
nor in the NodePool fails, unless its operator is NotIn or DoesNotExist.
preferences.go: after a failure the first required term is dropped; only when one is left, the heaviest preference.
nodeclaimtemplate.go: every other key becomes a label of the node, with a random number under NotIn.
scheduler.go: each try looks at starting nodes first, and then at a new machine.
"""

import re
from dataclasses import dataclass

from tests.support.gpu_oracle import CARDS, GPU, gfd_labels, make_node, node_rules, term_matches

HOSTNAME, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
TYPE = "node.kubernetes.io/instance-type"
CORE_KEYS = {ZONE, TYPE, "topology.kubernetes.io/region", "kubernetes.io/arch", "kubernetes.io/os"}
CORE_KEYS |= {"karpenter.sh/nodepool", "karpenter.sh/capacity-type"}
_OF_ANY_MACHINE = {ZONE: "a", HOSTNAME: "new", "karpenter.sh/capacity-type": "on-demand"}
RANDOM = "1618033988749894848"


@dataclass(frozen=True)
class Cloud:
    domain: str
    machines: tuple  # pairs of labels and GPUs, the cheapest first

    def knows(self, key):
        return key in CORE_KEYS or any(key in labels for labels, _ in self.machines)

    def pool(self, name="gpu", labels=None, limits=None, **allowed):
        """The keywords are the provider's keys without their domain, each with its allowed values."""
        rules = [
            {"key": f"{self.domain}/{key.replace('_', '-')}", "operator": "In", "values": values}
            for key, values in allowed.items()
        ]
        template = {
            "metadata": {"labels": labels or {}},
            "spec": {"nodeClassRef": {"group": self.domain}, "requirements": rules},
        }
        spec = {"template": template, "limits": limits}
        return {"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": name}, "spec": spec}


def _aws(domain):
    def machine(name, model=None, mib=0, cards=0):
        labels = {"category": name[0], "family": name.partition(".")[0], "size": name.partition(".")[2]}
        if model:
            labels |= {"gpu-name": model, "gpu-manufacturer": "nvidia", "gpu-memory": mib, "gpu-count": cards}
        return {TYPE: name} | {f"{domain}/instance-{key}": str(value) for key, value in labels.items()}, cards

    return Cloud(
        domain,
        (
            machine("m6i.4xlarge"),
            machine("g6f.4xlarge", "l4", 11444, 0),
            machine("g4dn.4xlarge", "t4", 16384, 1),
            machine("g6.4xlarge", "l4", 22888, 1),
            machine("g5.4xlarge", "a10g", 22888, 1),
            machine("g6e.4xlarge", "l40s", 45776, 1),
            machine("g6.12xlarge", "l4", 22888, 4),
            machine("p5.4xlarge", "h100", 81920, 1),
            machine("p4d.24xlarge", "a100", 40960, 8),
            machine("p4de.24xlarge", "a100", 81920, 8),
            machine("g4dn.xlarge", "t4", 16384, 1),  # for pools that allow no other size
        ),
    )


def _azure(domain):
    def machine(size, model=None, cards=0):
        labels = {"name": f"Standard_{size}", "family": size[0], "gpu-count": cards}
        labels |= {"gpu-name": model, "gpu-manufacturer": "nvidia"} if model else {}
        return {TYPE: labels["name"]} | {f"{domain}/sku-{key}": str(value) for key, value in labels.items()}, cards

    return Cloud(
        domain,
        (
            machine("D16s_v5"),
            machine("NV6ads_A10_v5", "A10", 1),
            machine("NC8as_T4_v3", "T4", 1),
            machine("NV12ads_A10_v5", "A10", 1),
            machine("NV18ads_A10_v5", "A10", 1),
            machine("NV36ads_A10_v5", "A10", 1),
            machine("NC24ads_A100_v4", "A100", 1),
        ),
    )


AWS, EKS_AUTO, AZURE = _aws("karpenter.k8s.aws"), _aws("eks.amazonaws.com"), _azure("karpenter.azure.com")


def launch(pod, pools, cloud, starting=()):
    """The Node that Karpenter starts for the Pod, or None: also if it counts on one of the `starting` nodes."""
    terms = list(node_rules(pod, "required") or [{}])
    if any(term.get("matchFields") or any(rule["key"] == HOSTNAME for rule in _rules(term)) for term in terms):
        return None
    wishes = sorted(node_rules(pod, "preferred"), key=lambda wish: -wish["weight"])
    selector = [{"key": k, "operator": "In", "values": [v]} for k, v in pod["spec"].get("nodeSelector", {}).items()]
    limits = pod["spec"]["containers"][0].get("resources", {}).get("limits", {})
    devices = {name: int(amount) for name, amount in limits.items() if "/" in name}
    while True:
        rules = selector + _rules(terms[0]) + (_rules(wishes[0]["preference"]) if wishes else [])
        if any(_takes(node, rules) for node in starting):
            return None
        if node := next(filter(None, (_node_for(rules, devices, pool, cloud) for pool in pools)), None):
            return node
        if len(terms) > 1:
            terms.pop(0)
        elif wishes:
            wishes.pop(0)
        else:
            return None


def _takes(node, rules):
    """Rules on one key are intersected first, and an empty intersection reads as DoesNotExist."""
    return all(
        key not in node["metadata"]["labels"] if _contradict(own) else term_matches({"matchExpressions": own}, node)
        for key, own in _by_key(rules).items()
    )


def _by_key(rules):
    return {rule["key"]: [other for other in rules if other["key"] == rule["key"]] for rule in rules}


def _contradict(rules):
    return any(rule["operator"] == "DoesNotExist" for rule in rules)


def launches(pod, pools, cloud, discovered, passes=4):
    """The machines launched while their GPUs are yet to start. `discovered` gives a node's labels after one pass."""
    launched, starting = [], []
    for _ in range(passes):
        for _ in range(2):  # before the labels come, and after
            if node := launch(pod, pools, cloud, starting):
                launched.append(node)
                starting.append(node)
        starting = [make_node("new", node["metadata"]["labels"] | discovered(node), {}) for node in starting]
    return launched


def _rules(term):
    return term.get("matchExpressions") or []


def _node_for(rules, devices, pool, cloud):
    template = pool["spec"]["template"]
    declared = template.get("metadata", {}).get("labels", {}) | {"karpenter.sh/nodepool": pool["metadata"]["name"]}
    invented, absent = {}, set()
    for key in {rule["key"] for rule in rules if not cloud.knows(rule["key"]) and rule["key"] not in declared}:
        operators = {rule["operator"] for rule in rules if rule["key"] == key}
        if "DoesNotExist" in operators:
            absent.add(key)
            continue
        if "NotIn" not in operators or "In" in operators:
            return None
        invented[key] = RANDOM  # Exists, Gt and Lt merge into NotIn
    checked = [rule for rule in rules if rule["key"] not in {*invented, *absent}] + template["spec"]["requirements"]
    for labels, cards in cloud.machines:
        node = make_node("new", labels | declared | invented | _OF_ANY_MACHINE, {GPU: cards})
        is_large_enough = all(name == GPU and amount <= cards for name, amount in devices.items())
        if is_large_enough and (not checked or term_matches({"matchExpressions": checked}, node)):
            return node
    return None


def invented_labels(node):
    return sorted(key for key, value in node["metadata"]["labels"].items() if value == RANDOM)


_PRODUCTS = {"t4": "Tesla-T4", "l4": "NVIDIA-L4", "a10g": "NVIDIA-A10G", "l40s": "NVIDIA-L40S", "a10": "NVIDIA-A10"}
_PRODUCTS |= {"a100": "NVIDIA-A100-80GB-PCIe", "h100": "NVIDIA-H100-80GB-HBM3"}


def discovery(node):
    """The labels that GPU Feature Discovery gives a node whose device plugin is set up as its pool declares."""
    labels = node["metadata"]["labels"]
    model = next(value for key, value in labels.items() if key.endswith("gpu-name")).lower()
    found = gfd_labels(next(card for card in CARDS if card.product == _PRODUCTS[model]), count=1)
    declared = {key: value for key, value in labels.items() if key.startswith("nvidia.com/") and value != RANDOM}
    if declared.get("nvidia.com/gpu.sharing-strategy") == "time-slicing":
        found["nvidia.com/gpu.product"] += "-SHARED"
    if "nvidia.com/gpu.slices.gi" in declared:
        found["nvidia.com/gpu.memory"] = 9728
    if fraction := re.search(r"NV(6|12|18)ads", labels[TYPE]):
        size = int(fraction[1]) * 2 // 3
        vgpu = {"gpu.product": f"NVIDIA-A10-{size}Q", "gpu.memory": size * 1024, "vgpu.present": "true"}
        vgpu["gpu.mode"] = "graphics"
        found |= {f"nvidia.com/{key}": value for key, value in vgpu.items()}
    return {key: str(value) for key, value in found.items()} | declared
