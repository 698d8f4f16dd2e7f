"""Stands in for every node's kubelet: bound pods become Running and Ready, and terminating ones go away."""

import json
import threading
from datetime import UTC, datetime

import httpx

from testbed.rest import Manifest


def run_kubelet(http: httpx.Client, stop: threading.Event) -> None:
    # A watch with no resourceVersion starts with every existing pod, so starting again is all the recovery needed.
    query = {"watch": "true", "fieldSelector": "spec.nodeName!="}
    while not stop.is_set():
        try:
            with http.stream("GET", "/api/v1/pods", params=query, timeout=None) as response:
                for line in response.raise_for_status().iter_lines():
                    event = json.loads(line)
                    if event["type"] in ("ADDED", "MODIFIED"):
                        _tend(http, event["object"])
        except (httpx.HTTPError, json.JSONDecodeError):
            stop.wait(0.2)


def _tend(http: httpx.Client, pod: Manifest) -> None:
    metadata = pod["metadata"]
    path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}"
    # The uid keeps a late event from touching a StatefulSet's next pod of the same name.
    same_pod = {"uid": metadata["uid"]}
    if "deletionTimestamp" in metadata:
        response = http.request("DELETE", path, json={"gracePeriodSeconds": 0, "preconditions": same_pod})
    elif pod["status"]["phase"] == "Pending":
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        conditions = [
            {"type": name, "status": "True", "lastTransitionTime": now}
            for name in ("Initialized", "ContainersReady", "Ready")
        ]
        containers = [{"name": one["name"], "ready": True} for one in pod["spec"]["containers"]]
        status = {"phase": "Running", "startTime": now, "conditions": conditions, "podIP": "127.0.0.1"}
        response = http.patch(
            f"{path}/status",
            json={"metadata": same_pod, "status": status | {"containerStatuses": containers}},
            headers={"Content-Type": "application/strategic-merge-patch+json"},
        )
    else:
        return
    if response.status_code not in (404, 409, 422):  # those mean that the pod is gone or replaced
        response.raise_for_status()
