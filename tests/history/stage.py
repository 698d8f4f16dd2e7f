"""A control plane with deskfit as its webhook, on which histories run one after another."""

import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager, suppress
from typing import NamedTuple

from deskfit.model.names import HOSTNAME, OVERRIDE_ANNOTATION, ZONE
from testbed import Refused, chart, serve
from tests.history.desktops import AGENT, FIXTURES, NAMESPACE
from tests.history.mirror import Mirror
from tests.history.state import State, name_of

# Watches of different kinds are not in step, so a cluster at rest must stay so for a moment.
_QUIET = 0.05
# After this long without an event, a move that is due will not come by itself.
_PATIENCE = 10.0
_BRIEF = 2.0  # for a claim that a quota has refused, which is tried less and less often
_MOST_NUDGES = 5


class Answer(NamedTuple):
    denial: str  # empty if the change was made
    warnings: list[str]


@contextmanager
def staged(plane):
    chart.install_crds(plane)
    for obj in (*FIXTURES, AGENT):
        plane.create(obj)
    with serve(plane, "--claim-templates") as server:
        yield Stage(plane, server)


def _home_of_next_pod(owner, state):
    """A StatefulSet's next Pod mounts its ordinal's claim, which bears on the GPU that it gets."""
    names = (f"{name_of(owner)}-{ordinal}" for ordinal in range(owner["spec"]["replicas"]))
    name = next((name for name in names if name not in state.objects["Pod"]), None)
    claims = {name_of(one): f"{name_of(one)}-{name}" for one in owner["spec"].get("volumeClaimTemplates", ())}
    volumes = [{"name": key, "persistentVolumeClaim": {"claimName": claim}} for key, claim in claims.items()]
    return {"volumes": volumes} if volumes else {}


class Stage:
    def __init__(self, plane, server):
        self.plane, self.server, self.mirror = plane, server, Mirror(plane)
        self.tally = Counter()
        self.priority_classes = plane.list("PriorityClass")
        self._woken = {}

    def create(self, obj):
        return self._send("POST", obj, self.plane.path(obj["kind"], namespace=NAMESPACE), obj, "application/json")

    def patch(self, obj, patch, subresource=""):
        """A dict is a merge patch, and a list a JSON Patch."""
        style = "merge" if isinstance(patch, dict) else "json"
        path = self.plane.path(obj["kind"], name_of(obj), NAMESPACE) + subresource
        return self._send("PATCH", obj, path, patch, f"application/{style}-patch+json")

    def _send(self, method, obj, path, body, content_type):
        response = self.plane.http.request(method, path, json=body, headers={"Content-Type": content_type})
        if response.is_error:
            if "denied the request" not in response.text:
                raise Refused(response)
            return Answer(response.json()["message"], [])
        self.mirror.wait_to_see({**response.json(), "kind": obj["kind"]})
        return Answer("", response.headers.get_list("Warning"))

    def delete(self, obj):
        with suppress(Refused):  # it has gone already
            self.plane.delete(obj["kind"], name_of(obj), NAMESPACE)
        self._wait_until_gone(obj)

    def evict(self, pod):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name_of(pod)}}
        path = self.plane.path("Pod", name_of(pod), NAMESPACE)
        self.plane.http.post(f"{path}/eviction", json=eviction).raise_for_status()
        self._wait_until_gone(pod)

    def _wait_until_gone(self, obj):
        def gone():
            return self.mirror.objects[obj["kind"]].get(name_of(obj), {}).get("metadata", {}).get("uid") != uid

        uid = obj["metadata"]["uid"]
        self.mirror.wait_until(gone, f"{obj['kind']} {name_of(obj)} to go")

    def delete_node(self, node):
        """With its pods, as Kubernetes' garbage collector would after a minute."""
        self.delete(node)
        state = State(self.mirror)
        for pod in state.bound:
            if pod["spec"]["nodeName"] == name_of(node):
                self.delete(pod)
        for kind in ("CSINode", "ResourceSlice"):
            if published := state.objects[kind].get(name_of(node)):
                self.delete(published)

    def settle(self):
        """The cluster once nothing moves. It stands in for an autoscaler too."""
        nudges, refused, asked_at = 0, (), None
        while True:
            seen, state = self.mirror.last_event, State(self.mirror)
            state.refused = refused if asked_at == seen else ()
            move = state.next_move()
            may_be_refused = asked_at != seen and state.objects["ResourceQuota"] and state.short_of_pods
            is_backing_off = move == "the scheduler" and state.objects["ResourceQuota"]
            if self._moves_within(
                _QUIET if may_be_refused or not move else _BRIEF if is_backing_off else _PATIENCE, seen
            ):
                time.sleep(_QUIET / 2)  # events come in bursts
            elif move and may_be_refused:
                refused, asked_at = self._refused_by_quota(state), seen
            elif move is None and (node := state.node_to_add(f"pool-{self.tally['nodes that a pool added']}")):
                self.tally["nodes that a pool added"] += 1
                self.create(node)
            elif move is None:
                self.server.http.get("/readyz")  # the webhook's loop has had a turn since the last event
                return state
            elif (nudges := nudges + 1) > _MOST_NUDGES:
                raise TimeoutError(f"the cluster does not come to rest: waiting for {move}")
            elif any("nominatedNodeName" in pod["status"] for pod in state.overlooked):
                self._wake_the_scheduler()  # a preemptor that is made anew would only preempt once more
            elif move == "the scheduler":
                # It may not look at a refused pod again for five minutes, even if there now is a node.
                self.tally["pods made anew for the scheduler"] += len(state.overlooked)
                for pod in state.overlooked:
                    self.delete(pod)

    def reseat(self):
        """One pass of the controller. It does not run otherwise, since it would hide a wrong choice."""
        command = [sys.executable, "-m", "deskfit", "reseat", "--once", "--namespace", NAMESPACE]
        subprocess.run([*command, "--kubeconfig", self.plane.kubeconfig], check=True, capture_output=True, timeout=60)

    def _wake_the_scheduler(self):
        """A new node makes it look again at the pods that anti-affinity kept out. This one takes none."""
        metadata = {"name": "passing", "labels": {HOSTNAME: "passing", ZONE: "a"}}
        node = {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": {"unschedulable": True}}
        self.create(node)
        self.delete(State(self.mirror).objects["Node"]["passing"])

    def _refused_by_quota(self, state):
        """Names the controllers whose next Pod is refused. The others may be backing off, so they are woken."""
        refused = set()
        for owner in state.short_of_pods:
            template, name = owner["spec"]["template"], name_of(owner)
            reference = {"apiVersion": "apps/v1", "kind": owner["kind"], "name": name, "uid": owner["metadata"]["uid"]}
            metadata = {
                "generateName": f"{name}-",
                "namespace": NAMESPACE,
                "ownerReferences": [reference | {"controller": True}],
            }
            pod = {
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": template["metadata"] | metadata,
                "spec": template["spec"] | _home_of_next_pod(owner, state),
            }
            try:
                self.plane.create(pod, dry_run=True)
            except Refused as refusal:
                if "exceeded quota" not in str(refusal):
                    raise
                refused.add(name)
            else:
                if self._woken.get(name) != (pods := state.objects["Pod"].keys()):
                    self._woken[name] = pods
                    self.patch(owner, {"metadata": {"annotations": {"example.org/woken": str(time.time())}}})
        return refused

    def _moves_within(self, seconds, seen):
        with self.mirror.changed:
            return self.mirror.changed.wait_for(lambda: self.mirror.last_event != seen, seconds)

    def retire(self, node):
        """The webhook expects a deleted node back. This one is left with nothing that a later history could use."""
        nothing = [
            {"op": "add", "path": f"/status/{key}", "value": {"pods": "0"}} for key in ("capacity", "allocatable")
        ]
        self.patch(node, [{"op": "add", "path": "/metadata/labels", "value": {}}, *nothing], "/status")
        self.patch(node, {"spec": {"taints": [{"key": "retired", "effect": "NoSchedule"}]}})

    def clear(self, deleted_nodes):
        plane = self.plane
        for kind in ("Deployment", "StatefulSet", "DesktopPool", "ResourceQuota"):
            plane.delete(kind, namespace=NAMESPACE)
        for node in deleted_nodes:
            self.create(node)
        for node in State(self.mirror).each("Node"):
            self.retire(node)
        for kind in filter(self._has, ("Node", "CSINode", "ResourceSlice")):
            plane.delete(kind)
        for profile in State(self.mirror).each("DesktopProfile"):
            self.patch(profile, {"metadata": {"annotations": {OVERRIDE_ANNOTATION: "the history is over"}}})
            self.delete(profile)
        for _ in range(100):  # a controller may make one last object
            left = list(
                filter(self._has, ("ReplicaSet", "Pod", "ResourceClaim", "PersistentVolumeClaim", "PersistentVolume"))
            )
            if not left and not self._moves_within(_QUIET, self.mirror.last_event):
                return
            for kind in left:
                plane.delete(kind, namespace=NAMESPACE)
            time.sleep(2 * _QUIET)
        raise TimeoutError("the cluster does not empty")

    def _has(self, kind):
        return bool(self.mirror.objects[kind])
