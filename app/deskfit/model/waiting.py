"""A pod that has no node yet. Its own rules decide which seat it waits for, so more of it is kept than of others."""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import islice

import numpy as np
import orjson

from deskfit.model.fields import Json, descend, each_map, get_map, get_str, only
from deskfit.model.names import QUEUE_GATE, QUEUED_AT_ANNOTATION, RELEASED_AT_ANNOTATION, RESEAT_ANNOTATION

# An injected desktop takes about 3 KiB. A larger pod is still counted as Pending, but holds no seat.
_LARGEST_MANIFEST = 32 << 10
_LONGEST_MESSAGE = 1024
_MOST_GATES = 16
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?Z\Z")
_METADATA = ("name", "namespace", "labels", "ownerReferences")
_CONTAINER = ("name", "resources", "ports", "restartPolicy")
_CONTAINER_LISTS = ("containers", "initContainers")
_IDLE_VOLUMES = frozenset({"configMap", "downwardAPI", "emptyDir", "projected", "secret"})


@dataclass(frozen=True, slots=True, weakref_slot=True)
class Waiting:
    encoded: bytes  # the trimmed Pod as JSON, which takes a tenth of the memory; empty if it is too large
    tried: bool  # the scheduler has found no node for it
    message: str  # what the scheduler said then
    since: float = 0  # when it joined the queue or else was created, in seconds since 1970
    released: float = 0  # when it left the queue, or else was created
    gates: tuple[str, ...] = ()
    nominated: str = ""  # the node on which it has preempted others
    has_claims: bool = False  # a controller has made its ResourceClaims
    keeps_its_gpu: bool = False  # an annotation forbids making it anew

    @property
    def manifest(self) -> Json | None:
        return orjson.loads(self.encoded) if self.encoded else None

    @property
    def is_queued(self) -> bool:
        return QUEUE_GATE in self.gates

    @property
    def state(self) -> Hashable:
        """How far the pod has come on its way to a node."""
        return self.tried, self.gates, self.nominated, self.has_claims, self.keeps_its_gpu


def scheduler_refusal(pod: Json) -> str | None:
    """The scheduler's message on a Pod that it could not place. None if it has not tried, or has succeeded."""
    for condition, at in each_map(get_map(pod, "status", ()), "conditions", ("status",)):
        refused = condition.get("type") == "PodScheduled" and condition.get("status") == "False"
        if refused and condition.get("reason") != "SchedulingGated":
            return get_str(condition, "message", at)[:_LONGEST_MESSAGE]
    return None


def parse_waiting(pod: Json) -> Waiting:
    refusal, text = scheduler_refusal(pod), encoded(_trimmed(pod))
    # A copy, since orjson leaves spare room behind what it wrote.
    kept = bytes(memoryview(text)) if len(text) <= _LARGEST_MANIFEST else b""
    metadata, status = get_map(pod, "metadata", ()), get_map(pod, "status", ())
    annotations = get_map(metadata, "annotations", ("metadata",))
    created = parse_time(metadata.get("creationTimestamp"))
    gates = each_map(get_map(pod, "spec", ()), "schedulingGates", ("spec",))
    return Waiting(
        encoded=kept,
        tried=refusal is not None,
        message=refusal or "",
        since=parse_time(annotations.get(QUEUED_AT_ANNOTATION)) or created,
        released=parse_time(annotations.get(RELEASED_AT_ANNOTATION)) or created,
        gates=tuple(get_str(gate, "name", at) for gate, at in islice(gates, _MOST_GATES)),
        nominated=get_str(status, "nominatedNodeName", ("status",)),
        has_claims=bool(status.get("resourceClaimStatuses")),
        keeps_its_gpu=annotations.get(RESEAT_ANNOTATION) == "false",
    )


def parse_time(text: object) -> float:
    """Reads a time as Kubernetes writes it, in seconds since 1970. Returns 0 for anything else."""
    try:
        return (
            int(np.datetime64(text[:-1], "ms").astype(int)) / 1000 if isinstance(text, str) and _TIME.match(text) else 0
        )
    except ValueError:
        return 0


def format_time(seconds: float) -> str:
    return f"{np.datetime64(round(seconds * 1000), 'ms')}Z"


def encoded(value: object) -> bytes:
    """Returns a value as JSON, or nothing if it holds what JSON cannot."""
    try:
        return orjson.dumps(value, default=str, option=orjson.OPT_NON_STR_KEYS)
    except orjson.JSONEncodeError:
        return b""


def placed_volumes(spec: Json) -> list[Json]:
    """Returns the volumes that can bear on where a pod goes."""
    return [raw for raw, _ in each_map(spec, "volumes", ("spec",)) if _IDLE_VOLUMES.isdisjoint(raw)]


def _trimmed(pod: Json) -> Json:
    metadata, spec = get_map(pod, "metadata", ()), dict(get_map(pod, "spec", ()))
    annotations = get_map(metadata, "annotations", ("metadata",))
    own = {key: text for key, text in annotations.items() if str(key).startswith("deskfit.io/")}
    for key in _CONTAINER_LISTS:
        spec[key] = [only(container, _CONTAINER) for container, _ in each_map(spec, key, ("spec",))]
    spec["volumes"] = placed_volumes(spec)
    status = only(get_map(pod, "status", ()), ("resourceClaimStatuses",))
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {**only(metadata, _METADATA), "annotations": own},
        "spec": spec,
        "status": status,
    }


def without_gate(pod: Json) -> Json:
    """Returns an object as it will be once deskfit's gate is lifted."""
    gates = [gate for gate, _ in each_map(descend(pod, "spec"), "schedulingGates", ("spec",))]
    others = [gate for gate in gates if gate.get("name") != QUEUE_GATE]
    return pod if others == gates else {**pod, "spec": {**pod["spec"], "schedulingGates": others}}
