"""One moment of the cluster, and whether a controller or the scheduler still has a move to make in it.

Nothing here asks deskfit's engine: placement is that of the plain oracle, with volumes added.
"""

import copy
import math
from collections import Counter, defaultdict
from dataclasses import replace
from functools import cached_property

from deskfit.model.names import REQUIRED
from deskfit.model.pods import parse_pod
from deskfit.model.storage import parse_volume
from tests.history.desktops import (
    CARDS,
    CLAIMED,
    CLASS_QUOTA,
    FIXTURES,
    HIGH,
    MODEL,
    NAMESPACE,
    POOL,
    models_for,
    node_of_pool,
)
from tests.support.oracle import Oracle

_ORDINAL = "apps.kubernetes.io/pod-index"


def name_of(obj):
    return obj["metadata"]["name"]


def is_running(pod):
    return pod["status"]["phase"] == "Running"


def image_of(holder):
    """Of a pod or a template. Each edit sets another, so it names the revision."""
    return holder["spec"]["containers"][0]["image"]


class State:
    def __init__(self, mirror, refused=()):
        """`refused` names the ReplicaSets and StatefulSets whose next Pod a quota refuses."""
        self.refused = refused
        with mirror.changed:
            self.objects = defaultdict(dict, {kind: dict(objects) for kind, objects in mirror.objects.items()})
            self.ever_bound = list(mirror.bound.values())

    def each(self, *kinds):
        return [obj for kind in kinds for _, obj in sorted(self.objects[kind].items())]

    @property
    def workloads(self):
        return self.each("Deployment", "StatefulSet")

    @property
    def bound(self):
        return [pod for pod in self.each("Pod") if pod["spec"].get("nodeName")]

    @property
    def pending(self):
        return [pod for pod in self.each("Pod") if not pod["spec"].get("nodeName")]

    def pods_of(self, workload):
        return [pod for pod in self.each("Pod") if pod["metadata"]["labels"]["app"] == name_of(workload)]

    def running(self, workload, *, updated=False):
        """A StatefulSet's pods past its replicas do not count: they only wait for their turn to be deleted."""
        image, replicas = image_of(workload["spec"]["template"]), workload["spec"]["replicas"]
        pods = [pod for pod in self.pods_of(workload) if int(pod["metadata"]["labels"].get(_ORDINAL, -1)) < replicas]
        return sum(is_running(pod) and (not updated or image_of(pod) == image) for pod in pods)

    def open_nodes(self, pod, neighbours=None, new_node=None):
        """The names of the nodes that would take a PodShape, beside these pods or else the present ones."""
        neighbours = self.bound if neighbours is None else neighbours
        neighbours = [other for other in neighbours if other["spec"]["nodeName"] in self.objects["Node"]]
        nodes = map(_with_cards, [*self.each("Node"), *filter(None, [new_node])])
        oracle = Oracle([*FIXTURES, *nodes, *map(self._as_a_request, neighbours)])
        found = set(oracle.open_nodes(pod, []))
        if CLAIMED in pod.requests:  # the terms stand in for its claim, which takes no domain out of a spread
            found &= set(oracle.open_nodes(replace(pod, node_terms=None), []))
        nodes = (oracle.nodes[index] for index in found)
        return {node.name for node in nodes if self._takes_volumes(pod, node, oracle)}

    def _as_a_request(self, pod):
        """The Pod with its claim as a plain request, on the nodes that have such cards."""
        if not (claims := pod["spec"].get("resourceClaims")):
            return pod
        spec = copy.deepcopy(pod["spec"])
        spec["containers"][0]["resources"].setdefault("requests", {})[CLAIMED] = "1"
        models = models_for(self.objects["ResourceClaimTemplate"].get(claims[0]["resourceClaimTemplateName"]))
        terms = spec.setdefault("affinity", {}).setdefault("nodeAffinity", {}).setdefault(REQUIRED, {})
        for term in terms.setdefault("nodeSelectorTerms", [{"matchExpressions": []}]):
            term["matchExpressions"].append({"key": MODEL, "operator": "In", "values": sorted(models)})
        return pod | {"spec": spec}

    def shape_of(self, pod):
        return parse_pod(self._as_a_request(pod), NAMESPACE)

    def lacks_its_claim(self, pod):
        return bool(pod["spec"].get("resourceClaims")) and not pod["status"].get("resourceClaimStatuses")

    def _used(self, quota, key):
        if key == CLASS_QUOTA:
            return len(self.objects["ResourceClaim"])
        pods = self.each("Pod")
        pods = (
            [pod for pod in pods if pod["spec"].get("priorityClassName") == HIGH]
            if "scopeSelector" in quota["spec"]
            else pods
        )
        name = key.removeprefix("requests.")
        return sum(
            name == "pods" or name in pod["spec"]["containers"][0]["resources"].get("limits", ()) for pod in pods
        )

    @property
    def _admits_a_claim(self):
        hard = [int(one["spec"]["hard"].get(CLASS_QUOTA, 999)) for one in self.each("ResourceQuota")]
        return len(self.objects["ResourceClaim"]) < min(hard, default=999)

    @property
    def short_of_pods(self):
        """The ReplicaSets and StatefulSets that have fewer Pods than they want."""
        owners = Counter(pod["metadata"].get("ownerReferences", [{}])[0].get("name") for pod in self.each("Pod"))
        ordinals = {name_of(one): range(one["spec"]["replicas"]) for one in self.each("StatefulSet")}
        lacking = {
            name for name, wanted in ordinals.items() if any(f"{name}-{n}" not in self.objects["Pod"] for n in wanted)
        }
        lacking |= {name_of(one) for one in self.each("ReplicaSet") if owners[name_of(one)] < one["spec"]["replicas"]}
        return [one for one in self.each("ReplicaSet", "StatefulSet") if name_of(one) in lacking]

    def node_to_add(self, name):
        """The node that an autoscaler would add now, for a Pending pod."""
        members = [node for node in self.each("Node") if POOL in node["metadata"]["labels"]]
        for pool in (pool for pool in self.each("DesktopPool") if len(members) < pool["spec"]["maxNodes"]):
            for node in (node_of_pool(pool, name, zone) for zone in pool["spec"]["zones"]):
                beside_the_agent = node | {"status": {"allocatable": node["status"]["capacity"] | {"cpu": "14"}}}
                if any(name in self.open_nodes(self.shape_of(pod), new_node=beside_the_agent) for pod in self.pending):
                    return node
        return None

    def _takes_volumes(self, pod, node, oracle):
        for claim in pod.claims:
            volume = self.objects["PersistentVolumeClaim"].get(claim, {}).get("spec", {}).get("volumeName")
            if volume in self.objects["PersistentVolume"]:
                [term] = parse_volume(self.objects["PersistentVolume"][volume]).node_terms
                if not term.accepts(node.name, node.labels):
                    return False
        attached = {claim for other, home in oracle.pods if home is node for claim in other.claims}
        if attached.issuperset(pod.claims) or node.name not in self.objects["CSINode"]:
            return True
        [driver] = self.objects["CSINode"][node.name]["spec"]["drivers"]
        return len(attached.union(pod.claims)) <= driver["allocatable"]["count"]

    @cached_property
    def overlooked(self):
        """The Pending pods for which there is a node."""
        return [
            pod
            for pod in self.pending
            if (self._admits_a_claim if self.lacks_its_claim(pod) else self.open_nodes(self.shape_of(pod)))
            or pod["status"].get("nominatedNodeName")
        ]

    def next_move(self):
        """What is still to happen; None once all is at rest."""
        for pod in self.each("Pod"):
            if "deletionTimestamp" in pod["metadata"] or not (
                is_running(pod) or _was_refused(pod) or self.lacks_its_claim(pod)
            ):
                return f"pod {name_of(pod)} is on its way"
        uids = {pod["metadata"]["uid"] for pod in self.each("Pod")}
        if any(claim["metadata"]["ownerReferences"][0]["uid"] not in uids for claim in self.each("ResourceClaim")):
            return "the garbage collector"
        for quota in self.each("ResourceQuota"):
            if quota["status"].get("used") != {key: str(self._used(quota, key)) for key in quota["spec"]["hard"]}:
                return "the quota's controller"
        agents = {pod["spec"].get("nodeName") for pod in self.pods_of({"metadata": {"name": "agent"}})}
        if agents != {name_of(node) for node in self.each("Node") if MODEL in node["metadata"]["labels"]}:
            return "the DaemonSet's controller"
        for workload in self.workloads:
            at_rest = self._deployment_rests if workload["kind"] == "Deployment" else self._stateful_set_rests
            if not _is_observed(workload) or not at_rest(workload):
                return f"the controller of {name_of(workload)}"
        return "the scheduler" if self.overlooked else None

    def _deployment_rests(self, deployment):
        spec, pods = deployment["spec"], self.pods_of(deployment)
        sets = [one for one in self.each("ReplicaSet") if one["metadata"]["labels"]["app"] == name_of(deployment)]
        new = old = 0
        for one in sets:
            image, size = image_of(one["spec"]["template"]), one["spec"]["replicas"]
            own = [pod for pod in pods if image_of(pod) == image]
            is_whole = len(own) == size or (len(own) < size and name_of(one) in self.refused)
            if not is_whole or one["status"].get("availableReplicas", 0) != sum(map(is_running, own)):
                return False
            new, old = (size, old) if image == image_of(spec["template"]) else (new, old + size)
        wanted, pace = spec["replicas"], spec["strategy"].get("rollingUpdate")
        if not pace or not old:
            return (new, old) == (wanted, 0)
        surge, unavailable = _amount(pace["maxSurge"], wanted, math.ceil), _amount(pace["maxUnavailable"], wanted, int)
        may_grow = new < min(wanted, wanted + surge - old)
        may_shrink = new > wanted or old > wanted - unavailable - self.running(deployment, updated=True)
        return not may_grow and not may_shrink

    def _stateful_set_rests(self, stateful_set):
        spec = stateful_set["spec"]
        pods = {int(name_of(pod).rpartition("-")[2]): pod for pod in self.pods_of(stateful_set)}
        for ordinal in range(spec["replicas"]):
            if ordinal not in pods:
                return name_of(stateful_set) in self.refused
            if spec["podManagementPolicy"] == "OrderedReady" and not is_running(pods[ordinal]):
                return True
        if len(pods) > spec["replicas"]:
            surplus = [pod for ordinal, pod in sorted(pods.items()) if ordinal >= spec["replicas"]]
            waiting = [pod for pod in surplus if not is_running(pod)]
            # In order, it deletes from the top, and there an unhealthy pod only if it is the first unhealthy one.
            return spec["podManagementPolicy"] == "OrderedReady" and surplus[-1] in waiting[1:]
        for _, pod in sorted(pods.items(), reverse=True):
            if image_of(pod) != image_of(spec["template"]):
                return False
            if not is_running(pod):
                break
        return True


def _with_cards(node):
    cards = {CLAIMED: str(len(CARDS.get(node["metadata"].get("labels", {}).get(MODEL), ())))}
    return node | {"status": {"allocatable": node["status"]["allocatable"] | cards}}


def _is_observed(workload):
    return workload["status"].get("observedGeneration") == workload["metadata"]["generation"]


def _amount(value, replicas, rounded):
    return value if isinstance(value, int) else rounded(int(value.removesuffix("%")) * replicas / 100)


def _was_refused(pod):
    conditions = pod["status"].get("conditions", [])
    return any(one["type"] == "PodScheduled" and one["status"] == "False" for one in conditions)
