"""The PodInfo of each slot. Most pods are replicas, and a replica is stored as its difference from a sibling."""

from collections.abc import Iterator
from typing import Any

from deskfit.model.fields import Labels
from deskfit.model.pod_info import PodInfo

# The sibling, then the pod's own name and node, and then the amounts of its requests unless they are the sibling's.
# It takes a fifth of the memory of a PodInfo with requests of its own.
_Replica = tuple[Any, ...]


class PodRecords:
    def __init__(self) -> None:
        self._stored: list[PodInfo | _Replica | None] = []

    def copy(self) -> "PodRecords":
        twin = PodRecords()
        twin._stored = self._stored.copy()
        return twin

    def __len__(self) -> int:
        return len(self._stored)

    def __iter__(self) -> Iterator[PodInfo | None]:
        return map(_expanded, self._stored)

    def __getitem__(self, slot: int) -> PodInfo | None:
        return _expanded(self._stored[slot])

    def labels(self, slot: int) -> Labels:
        pod = self._whole(slot)
        return pod.labels if pod else {}

    def add_slot(self) -> int:
        self._stored.append(None)
        return len(self._stored) - 1

    def clear(self, slot: int) -> None:
        self._stored[slot] = None

    def put(self, slot: int, pod: PodInfo, sibling_slot: int | None) -> PodInfo:
        """Stores a pod, sharing equal parts with its sibling. Returns an equal pod made of the stored parts."""
        sibling = None if sibling_slot is None else self._whole(sibling_slot)
        if sibling is None:
            self._stored[slot] = pod
            return pod
        pod = PodInfo._make([old if old == new else new for old, new in zip(sibling, pod, strict=True)])
        is_alike = pod._replace(name=sibling.name, node=sibling.node, requests=sibling.requests) == sibling
        if is_alike and list(pod.requests) == list(sibling.requests):
            amounts = () if pod.requests is sibling.requests else pod.requests.values()
            self._stored[slot] = (sibling, pod.name, pod.node, *amounts)
        else:
            self._stored[slot] = pod
        return pod

    def _whole(self, slot: int) -> PodInfo | None:
        """The slot's pod, or the sibling that it is stored against."""
        stored = self._stored[slot]
        return stored if stored is None or isinstance(stored, PodInfo) else stored[0]


def _expanded(stored: PodInfo | _Replica | None) -> PodInfo | None:
    if stored is None or isinstance(stored, PodInfo):
        return stored
    sibling: PodInfo = stored[0]
    _, name, node, *amounts = stored
    requests = dict(zip(sibling.requests, amounts, strict=True)) if amounts else sibling.requests
    return sibling._replace(name=name, node=node, requests=requests)
