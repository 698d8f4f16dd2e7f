"""The manifests of a cluster's workloads and pods. A fleet keeps too little of them to place their pods anew."""

from collections.abc import Hashable

import orjson

from deskfit.fleet.fleet import Fleet
from deskfit.model.fields import Json, descend, identity
from deskfit.model.workloads import is_workload, profile_named_by

Key = tuple[str, str, str]  # kind, namespace and name


class ManifestStore:
    """Keeps manifests as JSON text. Running pods are many, so by default one stands for all that are like it."""

    def __init__(self, fleet: Fleet, *, every_pod: bool = False) -> None:
        self._fleet, self._every_pod = fleet, every_pod
        self._kept: dict[Key, bytes] = {}
        self._samples: dict[Hashable, Key] = {}
        self.failed_desktops: list[Json] = []

    def keep(self, obj: Json) -> None:
        """Stores the manifest of a workload or a pod. The fleet must have been given the object already."""
        if not is_workload(obj):
            return
        key = key_of(obj)
        likeness = self._likeness(key)
        if (
            likeness is None
            and key[0] == "Pod"
            and descend(obj, "status").get("phase") == "Failed"
            and profile_named_by(obj)
        ):
            self.failed_desktops.append(obj)
        if likeness is None or self._samples.setdefault(likeness, key) == key or self._every_pod:
            # A copy, since orjson leaves spare room behind what it wrote.
            self._kept[key] = bytes(memoryview(orjson.dumps(obj)))

    def get(self, key: Key) -> Json | None:
        return orjson.loads(self._kept[key]) if key in self._kept else None

    def get_or_sibling(self, key: Key) -> Json | None:
        likeness = self._likeness(key)
        return self.get(self._samples.get(likeness, key) if likeness and key not in self._kept else key)

    def of_kinds(self, kinds: tuple[str, ...]) -> list[Json]:
        return [orjson.loads(kept) for (kind, _, _), kept in self._kept.items() if kind in kinds]

    def is_running_pod(self, key: Key) -> bool:
        return self._likeness(key) is not None

    def _likeness(self, key: Key) -> Hashable:
        """Returns what a running pod shares with those that can stand in for it, and None for any other object."""
        kind, namespace, name = key
        pod = self._fleet.pods.get(namespace, name) if kind == "Pod" else None
        if pod is None or not pod.node:
            return None
        return pod.owner, None if pod.owner.is_per_node else hash(pod.signature)  # such a pod is never placed anew


def key_of(obj: Json) -> Key:
    return obj["kind"], *identity(obj)
