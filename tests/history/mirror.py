"""A copy of the cluster's objects, kept by watches, so that a test can see when nothing moves without asking again."""

import threading
import time
from collections import defaultdict
from contextlib import suppress

import httpx
import orjson

from deskfit.model.names import ZONE
from deskfit.model.storage import SELECTED_NODE
from testbed import Refused
from tests.devices.builders import HAS_DRA
from tests.history.desktops import volume_for

KINDS = (
    "Node", "CSINode", "Pod", "Deployment", "ReplicaSet", "StatefulSet", "PersistentVolumeClaim", "PersistentVolume",
    "DesktopProfile", "DesktopPool", "ResourceQuota",
    *(("ResourceSlice", "ResourceClaim", "ResourceClaimTemplate") if HAS_DRA else ()),
)  # fmt: skip


class Mirror:
    """Hold `changed` while reading. It also stands in for the storage driver, and makes the volumes asked of it."""

    def __init__(self, plane):
        self.plane, self.changed = plane, threading.Condition()
        self.objects = defaultdict(dict, {kind: {} for kind in KINDS})  # by name: there is one namespace
        self.bound = {}  # by uid, every pod that has had a node since the last `forget`
        self.last_event = time.monotonic()
        self._versions = dict.fromkeys(KINDS, 0)
        for kind in KINDS:
            threading.Thread(target=self._watch, args=[kind], daemon=True).start()

    def each(self, kind):
        return list(self.objects[kind].values())

    def forget(self):
        self.bound = {pod["metadata"]["uid"]: pod for pod in self.each("Pod") if pod["spec"].get("nodeName")}

    def wait_until(self, condition, what):
        with self.changed:
            if not self.changed.wait_for(condition, timeout=120):
                raise TimeoutError(f"waited for {what}")

    def wait_to_see(self, written):
        version = int(written["metadata"]["resourceVersion"])
        self.wait_until(lambda: self._versions[written["kind"]] >= version, f"a {written['kind']}")

    def _watch(self, kind):
        query = {"watch": "true", "resourceVersion": "0", "timeoutSeconds": "86400"}
        watch = self.plane.http.stream("GET", self.plane.path(kind), params=query, timeout=None)
        with suppress(httpx.HTTPError, RuntimeError), watch as response:  # until the control plane goes
            for line in response.iter_lines():
                self._apply(kind, orjson.loads(line))

    def _apply(self, kind, event):
        obj = event["object"]
        metadata = obj["metadata"]
        metadata.pop("managedFields", None)
        with self.changed:
            if event["type"] == "DELETED":
                self.objects[kind].pop(metadata["name"], None)
            else:
                self.objects[kind][metadata["name"]] = obj
            if kind == "Pod" and obj["spec"].get("nodeName"):
                self.bound[metadata["uid"]] = obj
            self._versions[kind] = max(self._versions[kind], int(metadata["resourceVersion"]))
            self.last_event = time.monotonic()
            self.changed.notify_all()
        if kind == "PersistentVolumeClaim" and event["type"] != "DELETED" and not obj["spec"].get("volumeName"):
            self._provision(obj)

    def _provision(self, claim):
        if node := claim["metadata"].get("annotations", {}).get(SELECTED_NODE):
            with suppress(Refused, KeyError):  # it is there already, or the history is over and the node has no zone
                self.plane.create(volume_for(claim, self.plane.get("Node", node)["metadata"]["labels"][ZONE]))
