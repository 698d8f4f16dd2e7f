"""A random day with more desktops than seats, played through the chart and the real scheduler.

What should happen is worked out here from the API server's objects, with no code of deskfit's.
"""

import random
import time
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from testbed import Refused, wait_for
from tests.support.cluster import deployment, pod
from tests.support.engine import GPU, ZONE, bound_claim, mounting, quota, thing
from tests.support.seats import SHARED, a10, desk, gpu_of, t4

PRIORITIES = {"normal": 0, "urgent": 100}
_OWN = "example.org/history"
_PATIENCE, _QUIET = 40, 0.4  # seconds


def priority_classes():
    """They preempt nobody, so any running Pod that goes was deleted."""
    api = "scheduling.k8s.io/v1"
    return [thing("PriorityClass", k, api, value=v, preemptionPolicy="Never") for k, v in PRIORITIES.items()]


class Desktop(NamedTuple):
    kind: str
    namespace: str
    zone: str | None  # of its home volume
    priority: int
    may_move: bool


class History:
    def __init__(self, plane, seed, counts):
        self.plane, self.chance, self.name, self.counts = plane, random.Random(seed), f"h{seed}", counts
        self.when_full = ("queue", "wait", "queue", "deny")[seed % 4]
        self.namespaces = [f"{self.name}-open", f"{self.name}-capped"]
        self.cap = self.chance.choice([None, 1, 2])  # on whole cards in the second namespace
        self.nodes, self.desktops, self.running, self.serial = {}, {}, {}, 0

    def play(self):
        """Raises AssertionError at the first broken promise."""
        self._set_up()
        try:
            seats = sum(amount for _, _, amount in self.nodes.values())
            for _ in range(seats + self.chance.randint(2, 4)):
                self._log_in()
            pods = self._settle()
            for _ in range(self.chance.randint(3, 5)):
                step = self.chance.choices([self._one_seat_frees, self._churn, self._a_node_comes], [3, 2, 1])[0]
                step(pods)
                pods = self._settle()
        finally:
            self._clear()

    def _set_up(self):
        for namespace in self.namespaces:
            self.plane.add_namespace(namespace)
        if self.cap:
            self.plane.create(quota({f"requests.{GPU}": self.cap}, namespace=self.namespaces[1]))
            wait_for(lambda: self.plane.get("ResourceQuota", "team", self.namespaces[1]).get("status", {}).get("used"))
        for resource, zone in [(GPU, "a"), (SHARED, "b"), *self.chance.sample([(GPU, "b"), (SHARED, "a")], 1)]:
            self._add_node(resource, zone)
        own = {"required": [{"key": _OWN, "operator": "In", "values": [self.name]}]}
        self.plane.create(desk(self.name, whenFull=self.when_full, nodes=own))

    def _add_node(self, resource, zone):
        name, amount = f"{self.name}-{len(self.nodes)}", self.chance.randint(1, 2) if resource == GPU else 2
        node = (a10 if resource == GPU else t4)(name, amount, zone)
        node["metadata"]["labels"][_OWN] = self.name
        self.plane.add_nodes([node])
        self.nodes[name] = resource, zone, amount

    def _log_in(self):
        chance, name = self.chance, f"user-{self.serial}"
        self.serial += 1
        kind, namespace = chance.choice(["Deployment", "StatefulSet", "Pod"]), chance.choice(self.namespaces)
        zone, rank, may_move = (
            chance.choice([None, "a", "b"]),
            chance.choice(["normal"] * 3 + ["urgent"]),
            chance.random() > 0.1,
        )
        spec = {"priorityClassName": rank, "volumes": mounting(name) if zone else []}
        if zone:
            for obj in bound_claim(name, ZONE, zone, namespace):
                if obj["kind"] == "PersistentVolume":  # so that the claim is bound at once
                    obj["spec"]["claimRef"] = {"namespace": namespace, "name": name}
                self.plane.create(obj)
            wait_for(lambda: self.plane.get("PersistentVolumeClaim", name, namespace)["status"]["phase"] == "Bound")
        manifest = (pod if kind == "Pod" else deployment)(name, namespace, self.name, **spec) | {"kind": kind}
        template = manifest if kind == "Pod" else manifest["spec"]["template"]
        template["metadata"]["annotations"] = {} if may_move else {"deskfit.io/reseat": "false"}
        try:
            self.plane.create(manifest)
        except Refused as refusal:
            assert "exceeded quota" in str(refusal) or "[no-free-seat]" in str(refusal), refusal
            assert self.when_full == "deny" or "quota" in str(refusal), refusal
            self.counts["refused"] += 1
        else:
            self.desktops[name] = Desktop(kind, namespace, zone, PRIORITIES[rank], may_move)
            self.counts["desktops"] += 1

    def _log_out(self, name):
        desktop = self.desktops.pop(name)
        del self.running[name]
        self.plane.delete(desktop.kind, name, desktop.namespace)

    def _one_seat_frees(self, pods):
        """The seat has to go to the first in the queue that can use it."""
        leaver = self.chance.choice(sorted(self.running))
        self._log_out(leaver)
        rest = {name: one for name, one in pods.items() if name != leaver}
        waiting = {name: one for name, one in rest.items() if not _node(one)}
        if not all(one["spec"].get("schedulingGates") for one in waiting.values()):
            return  # those without a gate are up to the scheduler
        order = sorted(waiting, key=lambda name: (-self.desktops[name].priority, _queued_at(waiting[name])))
        if first := next((name for name in order if self._seats_for(name, rest)), None):
            after = self._settle()
            assert _node(after[first]), f"{first} was passed over; the queue was {order}\n{self._describe(after)}"
            self.counts["turns in the queue"] += 1

    def _churn(self, _):
        for name in self.chance.sample(sorted(self.running), min(len(self.running), self.chance.randint(1, 3))):
            self._log_out(name)
            self._log_in()

    def _a_node_comes(self, _):
        self._add_node(self.chance.choice([GPU, SHARED]), self.chance.choice("ab"))

    def _pods(self):
        found = (one for namespace in self.namespaces for one in self.plane.list("Pod", namespace))
        return {one["metadata"]["labels"]["app"]: one for one in found}

    def _seats_for(self, name, pods):
        """The nodes with a free seat that a waiting desktop could have."""
        desktop, own = self.desktops[name], gpu_of(pods[name])
        taken = Counter(map(_node, pods.values()))
        neighbours = [
            one for key, one in pods.items() if key != name and one["metadata"]["namespace"] == desktop.namespace
        ]
        is_capped = (
            desktop.namespace == self.namespaces[1]
            and self.cap
            and list(map(gpu_of, neighbours)).count(GPU) >= self.cap
        )
        return [
            node
            for node, (resource, zone, amount) in self.nodes.items()
            if taken[node] < amount
            and desktop.zone in (None, zone)
            and (resource == own or (desktop.may_move and not (resource == GPU and is_capped)))
        ]

    def _unrest(self, pods):
        """Why all is not as it should be in the end. A controller whose Pod is refused may have none."""
        may_lack_a_pod = {
            name
            for name, one in self.desktops.items()
            if one.kind != "Pod" and (self.when_full == "deny" or (self.cap and one.namespace == self.namespaces[1]))
        }
        if strays := (pods.keys() ^ self.desktops.keys()) - may_lack_a_pod:
            return f"lost, or not gone: {sorted(strays)}"
        stranded = {name: self._seats_for(name, pods) for name, one in pods.items() if not _node(one)}
        return f"waiting beside a seat: {stranded}" if any(stranded.values()) else ""

    def _settle(self):
        """Waits until nobody waits beside a seat and nothing has changed for a moment, and returns the Pods."""
        deadline, last, since = time.monotonic() + _PATIENCE, None, 0
        while True:
            pods = self._pods()
            for name, uid in self.running.items():
                assert name in pods and pods[name]["metadata"]["uid"] == uid, f"{name} had a node, and was deleted"
            self.running = {k: one["metadata"]["uid"] for k, one in pods.items() if _node(one) and k in self.desktops}
            state = {one["metadata"]["resourceVersion"] for one in pods.values()}
            if (unrest := self._unrest(pods)) or state != last:
                last, since = state, time.monotonic()
            elif time.monotonic() > since + _QUIET:
                self.counts["quiet states"] += 1
                self.counts["desktops that waited in them"] += len(pods) - len(self.running)
                return pods
            assert time.monotonic() < deadline, f"{unrest or 'it never gets quiet'}\n{self._describe(pods)}"
            time.sleep(0.2)

    def _describe(self, pods):
        lines = [f"{self.name}: {self.when_full}, cap {self.cap}, nodes {self.nodes}"]
        for name, one in sorted(pods.items()):
            state = _node(one) or ("queued" if one["spec"].get("schedulingGates") else "pending")
            lines.append(f"{name} {state} {gpu_of(one)} {_queued_at(one)} {self.desktops.get(name)}")
        return "\n".join(lines)

    def _clear(self):
        for namespace in self.namespaces:
            for kind in ("Deployment", "ReplicaSet", "StatefulSet", "Pod"):
                self.plane.delete(kind, namespace=namespace)
        for name in self.nodes:
            self.plane.delete("Node", name)
        with suppress(Refused):
            self.plane.delete("DesktopProfile", self.name)


def _node(one):
    return one["spec"].get("nodeName")


def _queued_at(one):
    return one["metadata"]["annotations"].get("deskfit.io/queued-at", "")
