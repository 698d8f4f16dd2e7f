"""The manifests of a cluster's workloads and pods. A fleet keeps too little of them to place their pods anew."""

import orjson

from deskfit.fleet.fleet import Fleet
from deskfit.model.fields import Json, identity
from deskfit.model.names import REVISION_HASH, ROLLOUT_HASH, TEMPLATE_HASH
from deskfit.model.pod_info import Owner
from deskfit.model.workloads import is_workload

Key = tuple[str, str, str]  # kind, namespace and name
_Revision = tuple[str, Owner, str | None]


class ManifestStore:
    """Keeps manifests as JSON text. Running pods are many, so by default one stands for its workload's revision."""

    def __init__(self, fleet: Fleet, *, every_pod: bool = False) -> None:
        self._fleet, self._every_pod = fleet, every_pod
        self._kept: dict[Key, bytes] = {}
        self._samples: dict[_Revision, Key] = {}

    def keep(self, obj: Json) -> None:
        """Stores the manifest of a workload or a pod. The fleet must have been given the object already."""
        if not is_workload(obj):
            return
        key = key_of(obj)
        revision = self._running_revision(key)
        if revision is None or self._samples.setdefault(revision, key) == key or self._every_pod:
            # A copy, since orjson leaves spare room behind what it wrote.
            self._kept[key] = bytes(memoryview(orjson.dumps(obj)))

    def get(self, key: Key) -> Json | None:
        return orjson.loads(self._kept[key]) if key in self._kept else None

    def get_or_sibling(self, key: Key) -> Json | None:
        revision = self._running_revision(key)
        return self.get(self._samples.get(revision, key) if revision and key not in self._kept else key)

    def of_kinds(self, kinds: tuple[str, ...]) -> list[Json]:
        return [orjson.loads(kept) for (kind, _, _), kept in self._kept.items() if kind in kinds]

    def is_running_pod(self, key: Key) -> bool:
        return self._running_revision(key) is not None

    def _running_revision(self, key: Key) -> _Revision | None:
        kind, namespace, name = key
        slot = self._fleet.pods.slot_of.get(namespace, {}).get(name) if kind == "Pod" else None
        pod = None if slot is None else self._fleet.pods.records[slot]
        if pod is None or not pod.node:
            return None
        labels = pod.labels
        return namespace, pod.owner, labels.get(TEMPLATE_HASH) or labels.get(REVISION_HASH) or labels.get(ROLLOUT_HASH)


def key_of(obj: Json) -> Key:
    return obj["kind"], *identity(obj)
