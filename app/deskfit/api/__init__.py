"""The Python API, of which the command line is a client. `deskfit` exports these names."""
# ruff: noqa: F401
# mypy: implicit-reexport

from deskfit.api.cluster import Cluster
from deskfit.api.results import (
    AuditReport,
    CapacityReport,
    CheckReport,
    CheckResult,
    Inventory,
    ManifestFinding,
    ObjectResult,
    RenderedWorkloads,
    Rendering,
    RenderReport,
    Report,
)
from deskfit.api.snapshot import Snapshot
from deskfit.manifests.text import InputError
from deskfit.model.findings import Bounds, Finding, Fix, Judgement, Rollout, RuleId, Severity, Verdict
from deskfit.plan.results import (
    Competition,
    Displaced,
    FreeSeats,
    Outcome,
    Plan,
    PlanVerdict,
    Undrainable,
    Wanted,
    Wave,
)
from deskfit.reports.attempt import Attempt
from deskfit.reports.audit_finding import AuditFinding
from deskfit.reports.capacity import Capacity, ChoiceSeats
from deskfit.reports.drafts import Draft, HandWritten
from deskfit.reports.explain import Explanation
from deskfit.reports.seat_kinds import SeatKind
