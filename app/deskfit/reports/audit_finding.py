"""A finding of the audit, with the object and the pods that it is about."""

from collections.abc import Iterable
from typing import NamedTuple

from deskfit.model.fields import Json
from deskfit.model.findings import Finding
from deskfit.model.pod_info import Owner, PodInfo

# The pods that are not terminating, by namespace and owner.
PodsByOwner = dict[tuple[str, Owner], list[PodInfo]]


class AffectedPod(NamedTuple):
    namespace: str
    name: str
    node: str | None


class AuditFinding(NamedTuple):
    kind: str
    namespace: str  # empty for a Node
    name: str
    finding: Finding
    pods: tuple[AffectedPod, ...]

    def to_json(self) -> Json:
        about = {"kind": self.kind, "namespace": self.namespace or None, "name": self.name}
        return {**about, **self.finding.to_json(), "pods": [pod._asdict() for pod in self.pods]}


def audit_finding(namespace: str, owner: Owner, finding: Finding, pods: Iterable[PodInfo]) -> AuditFinding:
    affected = (AffectedPod(pod.namespace, pod.name, pod.node or None) for pod in pods)
    return AuditFinding(owner.kind, namespace, owner.name, finding, tuple(sorted(affected)))
