"""What a controller does with the pods that it has, when its workload is applied: which stay, and which are replaced.

A revision's hash cannot be computed from a template, so a pod that looks like the template may not be from it.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from deskfit.fleet.fleet import Fleet
from deskfit.model.fields import descend, get_labels
from deskfit.model.pod_info import PodInfo
from deskfit.model.resources import usage
from deskfit.model.workloads import Workload, ordinal_range

_REPLICAS = ("spec", "replicas")
_MOST_REVISIONS = 3


class Transition(NamedTuple):
    """What becomes of a workload's own pods when it is applied. Pods are given by their slots."""

    kept: tuple[int, ...] = ()  # they stay where they are, and count as placed
    outgoing: tuple[int, ...] = ()  # they are replaced one by one
    revision: str | None = None  # of the new pods, if running ones have it already
    spared: int = 0  # further replicas that keep the old template, and that the view does not show


class OwnPods:
    def __init__(self, fleet: Fleet, workload: Workload) -> None:
        self.workload, self._sees_pods = workload, "Pod" in fleet.listed
        self.slots = [slot for one in workload.pod_owners for slot in fleet.pods.owned_by(workload.namespace, one)]
        self.running: dict[int, PodInfo] = {}
        self.pending: list[PodInfo] = []
        self.revisions: dict[str, list[int]] = {}  # the running pods of each; a Pending pod makes an empty entry
        for slot, pod in zip(self.slots, fleet.pods.each(self.slots), strict=True):
            if pod.terminating:
                continue
            members = self.revisions.setdefault(pod.labels.get(workload.adapter.revision_label, ""), [])
            if not pod.node:
                self.pending.append(pod)
            elif fleet.nodes.named(pod.node) & fleet.nodes.present:
                self.running[slot] = pod
                members.append(slot)

    def transition(self, old: Workload | None) -> Transition:
        """Returns what is certain to become of the pods. With no `old`, the template is taken to be new."""
        workload = self.workload
        if not self.revisions:
            return Transition()
        if old and workload.replicas_path == _REPLICAS and self._is_only_scaled(old):
            return Transition(self._staying(list(self.running), workload.replicas), revision=next(iter(self.revisions)))
        kept = self._staying(list(self.running), held_back(workload)) if workload.replicas_path == _REPLICAS else ()
        one_by_one = workload.adapter.rolls and not (workload.strategy and workload.strategy.recreate)
        return Transition(kept, tuple(self.running.keys() - set(kept)) if one_by_one else ())

    def possible_transitions(self, old: Workload | None, certain: Transition) -> Iterator[Transition]:
        """Yields the transitions that may happen in place of the certain one, and that leave less to be placed."""
        workload = self.workload
        if old is None or workload.replicas_path != _REPLICAS or certain.revision is not None:
            return
        if (spared := self._on_old_template(old) - len(certain.kept)) > 0:
            yield certain._replace(spared=spared)
        largest = sorted(self.revisions.items(), key=lambda item: -len(item[1]))
        for revision, members in largest[:_MOST_REVISIONS]:
            if members and self._may_be_current(self.running[members[0]], old):
                kept = self._staying(list(dict.fromkeys((*certain.kept, *members))), workload.replicas)
                yield Transition(kept, tuple(set(certain.outgoing).difference(kept)), revision)

    def blocking_ordinals(self, certain: Transition) -> list[PodInfo]:
        """Lists the Pending pods that a StatefulSet waits for, and so never gets to replace."""
        workload = self.workload
        if not workload.adapter.has_ordinals or workload.spec.get("podManagementPolicy") == "Parallel":
            return []
        wanted = ordinal_range(workload)
        return [pod for pod in self.pending if certain.revision is None and ordinal_of(pod) in wanted]

    def size(self) -> int:
        """Infers the workload's replicas from its pods, leaving out the surge of a rollout in progress."""
        total = len(self.running) + len(self.pending)
        if len(self.revisions) < 2:
            return total
        return next(size for size in range(1, total + 1) if size + self.workload.pace(size)[0] >= total)

    def _on_old_template(self, old: Workload) -> int:
        """Counts the replicas that may keep an earlier template, whether or not the view shows their pods."""
        workload = self.workload
        if workload.strategy and workload.strategy.partition:
            return held_back(workload)  # below the partition, even a missing pod is made from the earlier template
        return 0 if self._sees_pods or old.template == workload.template else min(held_back(workload), old.replicas)

    def _is_only_scaled(self, old: Workload) -> bool:
        resumed = held_back(replace(old, replicas=self.workload.replicas)) > held_back(self.workload)
        return old.template == self.workload.template and len(self.revisions) == 1 and not resumed

    def _may_be_current(self, pod: PodInfo, old: Workload) -> bool:
        """Tells whether a pod may have the applied template already, as in a rollback or during a rollout.

        A lone revision is taken to be the old template's, if it can be.
        """
        if not _resembles(pod, self.workload):
            return False
        return len(self.revisions) > 1 or old.template == self.workload.template or not _resembles(pod, old)

    def _staying(self, slots: list[int], most: int) -> tuple[int, ...]:
        """Returns the pods that are left when the workload has `most` replicas."""
        if not self.workload.adapter.has_ordinals:
            return tuple(islice(slots, most))
        wanted = ordinal_range(self.workload)[:most]
        return tuple(slot for slot in slots if ordinal_of(self.running[slot]) in wanted)


def held_back(workload: Workload) -> int:
    return min(workload.replicas, workload.adapter.held_back(workload.manifest, workload.replicas))


def ordinal_of(pod: PodInfo) -> int:
    number = pod.name.rpartition("-")[2]
    return int(number) if number.isascii() and number.isdigit() else -1


def _resembles(pod: PodInfo, workload: Workload) -> bool:
    """Tells whether a pod could come from the template, given that admission only adds labels and requests."""
    at = workload.template_path
    labels = get_labels(descend(workload.template, "metadata", at=at), "labels", (*at, "metadata"))
    requests = usage(descend(workload.template, "spec", at=at), (*at, "spec")).requests
    return labels.items() <= pod.labels.items() and all(pod.requests.get(name, 0) >= n for name, n in requests.items())


def as_applied(fleet: Fleet, workload: Workload, old: Workload | None) -> tuple[Workload, Workload | None]:
    """Takes `replicas` from the cluster if neither manifest states it, since an apply then leaves it alone."""
    stated = workload.spec.get("replicas") is not None or (old and old.spec.get("replicas") is not None)
    if stated or workload.replicas_path != _REPLICAS:
        return workload, old
    if not (size := OwnPods(fleet, workload).size()):
        return workload, old
    return replace(workload, replicas=size), old and replace(old, replicas=size)
