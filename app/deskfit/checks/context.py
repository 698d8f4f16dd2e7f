"""The context that each check is given: the workload, its profile and how it fits."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from deskfit.apiserver.templates import AppliedProfile, ResolvedWorkload
from deskfit.model.affinity import PodTerm, SpreadConstraint
from deskfit.model.fields import Json, Path
from deskfit.model.findings import Fix
from deskfit.model.names import PREFERRED, REQUIRED
from deskfit.model.patches import set_at
from deskfit.model.selectors import NodeTerm
from deskfit.profiles.hardware import Hardware
from deskfit.workloads.replica_fit import ReplicaFit


class Written(NamedTuple):
    """A pod affinity term, anti-affinity term or spread constraint, with its path in the manifest."""

    rule: PodTerm | SpreadConstraint
    path: Path
    hard: bool


@dataclass(frozen=True, slots=True)
class CheckContext:
    resolved: ResolvedWorkload
    hardware: Hardware
    profile: AppliedProfile | None
    fit: ReplicaFit | None  # None if there is no view of the cluster
    injected_already: bool  # the manifest is a Pod that holds deskfit's rules among its own
    names_pods: bool = (
        True  # False in the webhook, which only counts pods: anyone who reaches it can ask about any namespace
    )

    @property
    def manifest(self) -> Json:
        return self.resolved.workload.manifest

    def at(self, *parts: str | int) -> Path:
        """A path inside the pod's spec."""
        return (*self.resolved.spec_path, *parts)

    @property
    def terms_path(self) -> Path:
        return self.at("affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms")

    def setting(self, summary: str, path: Path, value: object) -> Fix:
        return Fix(summary, [set_at(self.manifest, path, value)])

    def required_node_terms(self) -> Iterator[tuple[NodeTerm, Path]]:
        for index, term in enumerate(self.resolved.written.node_terms or ()):
            yield term, (*self.terms_path, index)

    def preferred_node_terms(self) -> Iterator[tuple[NodeTerm, Path]]:
        for index, (_, term) in enumerate(self.resolved.written.preferred_nodes):
            yield term, self.at("affinity", "nodeAffinity", PREFERRED, index, "preference")

    def pod_terms(self, field: str) -> Iterator[Written]:
        """The terms under podAffinity or podAntiAffinity."""
        pod = self.resolved.written
        near = field == "podAffinity"
        for index, term in enumerate(pod.affinity if near else pod.anti_affinity):
            yield Written(term, self.at("affinity", field, REQUIRED, index), True)
        for index, (_, term) in enumerate(pod.preferred_affinity if near else pod.preferred_anti_affinity):
            yield Written(term, self.at("affinity", field, PREFERRED, index, "podAffinityTerm"), False)

    def separators(self) -> Iterator[Written]:
        """Anti-affinity terms and spread constraints."""
        yield from self.pod_terms("podAntiAffinity")
        for index, spread in enumerate(self.resolved.written.spreads):
            yield Written(spread, self.at("topologySpreadConstraints", index), spread.hard)


def count_path(check: CheckContext) -> Path:
    return check.resolved.workload.replicas_path or check.at()
