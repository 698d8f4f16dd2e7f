"""A loaded cluster, with its profiles and settings. No question that is put to it changes it."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from deskfit.api.origins import FileOrigin, Origin, Progress
from deskfit.engine.engine import Engine
from deskfit.manifests.document import Document
from deskfit.manifests.errors import InputError
from deskfit.manifests.trim import WORKLOAD_KINDS, trim
from deskfit.model.fields import InvalidObject, Json, identity
from deskfit.model.findings import Finding, Severity
from deskfit.model.rule_ids import RuleId
from deskfit.model.wording import listed, nearest
from deskfit.model.workloads import Workload, parse_workload

STALE_AFTER = timedelta(days=14)


@dataclass(frozen=True)
class RunningWorkloads:
    workloads: list[Workload]
    unlisted: list[str]  # kinds
    warnings: list[str]


@dataclass(frozen=True, kw_only=True)
class View:
    engine: Engine
    origin: Origin | None  # None if no cluster was given
    namespace: str  # of objects that name none
    profile_documents: tuple[Document, ...]  # those that were given beside the cluster
    warnings: tuple[str, ...]
    progress: Progress

    @property
    def taken_at(self) -> datetime | None:
        return self.origin.taken_at if self.origin else None

    def lookup(self, kind: str, namespace: str, name: str) -> Json | None:
        return self.require_cluster().lookup(kind, namespace, name)

    def require_cluster(self) -> Origin:
        if self.origin is None:
            raise InputError("the cluster", None, "none was given")
        return self.origin

    def error(self, cause: str) -> InputError:
        return InputError(self.require_cluster().name, None, cause)

    def staleness(self) -> tuple[Finding, ...]:
        if not isinstance(self.origin, FileOrigin) or not self.taken_at:
            return ()
        if (age := datetime.now(UTC) - self.taken_at) <= STALE_AFTER:
            return ()
        message = f"the snapshot is {age.days} days old, so the verdicts may be out of date"
        hints = ("run deskfit snapshot again",)
        return self.engine.adjust(
            [Finding(RuleId.STALE_SNAPSHOT, Severity.WARNING, ("takenAt",), message, hints=hints)]
        )

    def stale_warnings(self) -> tuple[str, ...]:
        """For reports that have no findings about their input."""
        return tuple(finding.message for finding in self.staleness())

    def require_profile(self, name: str) -> None:
        if name not in self.engine.profiles:
            close = nearest(name, self.engine.profiles)
            known = f"did you mean {close}?" if close else f"there are {listed(self.engine.profiles, 10) or 'none'}"
            raise self.error(f"there is no profile {name!r}; {known}")

    def running_workloads(self, namespace: str | None = None) -> RunningWorkloads:
        """Cut down as in a snapshot, so that every origin gives the same answers."""
        origin = self.require_cluster()
        manifests, kinds = origin.workloads(WORKLOAD_KINDS)
        workloads, warnings = [], []
        for manifest in manifests:
            try:
                if namespace in (None, identity(manifest)[0]) and (trimmed := trim(manifest)):
                    workloads.append(parse_workload(trimmed))
            except InvalidObject as problem:
                warnings.append(origin.left_out(manifest, problem))
        return RunningWorkloads(workloads, [kind for kind in WORKLOAD_KINDS if kind not in kinds], warnings)
