"""What the API returns. Every result is frozen."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar, overload

from deskfit.engine.settings import Mode
from deskfit.manifests.text import InputError
from deskfit.model.fields import Json
from deskfit.model.findings import Finding, Judgement
from deskfit.plan.results import Displaced
from deskfit.reports.audit_finding import AuditFinding
from deskfit.reports.capacity import Capacity
from deskfit.reports.drafts import Draft, HandWritten

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Located:
    """Where something was written. In Helm's output, `template` is the file that the comment `# Source:` names."""

    file: str
    line: int | None = None
    template: str | None = None
    template_line: int | None = None

    @property
    def place(self) -> tuple[str, int | None]:
        """The file and the line to edit."""
        return (self.template, self.template_line) if self.template else (self.file, self.line)


@dataclass(frozen=True, kw_only=True)
class ManifestFinding(Located, Finding):
    excerpt: str = ""  # the line's text, if it is safe to show
    blocks: bool = False  # whether it makes the run fail


@dataclass(frozen=True, kw_only=True)
class ObjectResult(Located):
    """The findings about one object of the input, such as a profile."""

    title: str
    findings: tuple[ManifestFinding, ...]
    passed: bool


@dataclass(frozen=True, kw_only=True)
class CheckResult(ObjectResult, Judgement):
    """A workload or an autoscaler that was judged."""

    findings: tuple[ManifestFinding, ...]
    mode: Mode


@dataclass(frozen=True, kw_only=True)
class Rendering(ObjectResult):
    before: Json  # the Pod that the controller makes
    pod: Json | None  # that Pod after injection; None if the webhook would refuse it
    prerequisites: tuple[Json, ...] = ()  # objects that the webhook would create for it


@dataclass(frozen=True, kw_only=True)
class Report(Sequence[T]):
    """A sequence of results, and what limits them."""

    results: tuple[T, ...] = ()
    errors: tuple[InputError, ...] = ()  # empty unless the call said `keep_going`
    warnings: tuple[str, ...] = ()  # what had to be left out
    unchecked: tuple[str, ...] = ()  # what the view of the cluster lacks, such as quotas

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[T]: ...
    def __getitem__(self, index: int | slice) -> T | Sequence[T]:
        return self.results[index]

    def __iter__(self) -> Iterator[T]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)


Result = TypeVar("Result", bound=ObjectResult)


@dataclass(frozen=True, kw_only=True)
class ManifestReport(Report[Result]):
    others: tuple[ObjectResult, ...] = ()  # findings about profiles, the snapshot, and workloads that could not be read

    @property
    def entries(self) -> tuple[ObjectResult, ...]:
        return (*self.others, *self.results)

    @property
    def passed(self) -> bool:
        return not self.errors and all(entry.passed for entry in self.entries)


@dataclass(frozen=True, kw_only=True)
class CheckReport(ManifestReport[CheckResult]):
    """A result for each workload and autoscaler, in the order of the input."""


@dataclass(frozen=True, kw_only=True)
class RenderReport(ManifestReport[Rendering]):
    """A Pod for each workload, in the order of the input."""


@dataclass(frozen=True, kw_only=True)
class CapacityReport(Report[Capacity]):
    """The seats of each profile. The other two fields are filled only if the call said `with_map`."""

    map: Json | None = None
    pending: tuple[Displaced, ...] = ()


@dataclass(frozen=True, kw_only=True)
class AuditReport(Report[AuditFinding]):
    """The faults in what runs, the gravest first."""

    pods: int  # how many were audited
    workloads: int
    passed: bool


@dataclass(frozen=True, kw_only=True)
class Inventory(Report[Draft]):
    """A result for each kind of seat."""

    nodes: int  # in all, with or without a GPU
    hand_written: tuple[HandWritten, ...]


@dataclass(frozen=True, kw_only=True)
class RenderedWorkloads(ManifestReport[ObjectResult]):
    """A result for each workload that names a profile. If any fails there is no output, lest half be applied."""

    objects: tuple[Json, ...] = ()  # every object of the input
    text: str = ""  # the same as YAML, with the input's comments and order
