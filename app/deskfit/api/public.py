"""Gathers the names that `deskfit` exports. Its `__all__` lists them."""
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
from deskfit.manifests.errors import InputError
from deskfit.model.findings import Bounds, Finding, Fix, Judgement, Rollout, Severity, Verdict
from deskfit.model.rule_ids import RuleId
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
from deskfit.reports.adoption import HandWritten
from deskfit.reports.attempt import Attempt
from deskfit.reports.audit_finding import AuditFinding
from deskfit.reports.capacity import Capacity, ChoiceSeats
from deskfit.reports.drafts import Draft
from deskfit.reports.explain import Explanation
from deskfit.reports.seat_kinds import SeatKind
