"""A pod that has no node yet. Its own rules decide which seat it waits for, so more of it is kept than of others."""

from dataclasses import dataclass

import orjson

from deskfit.model.fields import Json, each_map, get_map, get_str, only

# An injected desktop takes about 3 KiB. A larger pod is still counted as Pending, but holds no seat.
_LARGEST_MANIFEST = 32 << 10
_LONGEST_MESSAGE = 1024
_METADATA = ("name", "namespace", "labels", "ownerReferences")
_CONTAINER = ("name", "resources", "ports", "restartPolicy")
_CONTAINER_LISTS = ("containers", "initContainers")
_IDLE_VOLUMES = frozenset({"configMap", "downwardAPI", "emptyDir", "projected", "secret"})


@dataclass(frozen=True, slots=True, weakref_slot=True)
class Waiting:
    encoded: bytes  # the trimmed Pod as JSON, which takes a tenth of the memory; empty if it is too large
    tried: bool  # the scheduler has found no node for it
    message: str  # what the scheduler said then

    @property
    def manifest(self) -> Json | None:
        return orjson.loads(self.encoded) if self.encoded else None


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
    return Waiting(kept, refusal is not None, refusal or "")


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
