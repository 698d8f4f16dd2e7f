"""Places GPU cloud desktops on Kubernetes, and rejects workloads that can never be placed.

The names in `__all__` are the public API, which docs/api.md describes. Nothing else is public.
"""
# ruff: noqa: F405

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.3.0"
__all__ = [
    "Attempt",
    "AuditFinding",
    "AuditReport",
    "Bounds",
    "Capacity",
    "CapacityReport",
    "CheckReport",
    "CheckResult",
    "ChoiceSeats",
    "Cluster",
    "Competition",
    "Displaced",
    "Draft",
    "Explanation",
    "Finding",
    "Fix",
    "FreeSeats",
    "HandWritten",
    "InputError",
    "Inventory",
    "Judgement",
    "ManifestFinding",
    "ObjectResult",
    "Outcome",
    "Plan",
    "PlanVerdict",
    "RenderReport",
    "RenderedWorkloads",
    "Rendering",
    "Report",
    "Rollout",
    "RuleId",
    "SeatKind",
    "Severity",
    "Snapshot",
    "Undrainable",
    "Verdict",
    "Wanted",
    "Wave",
]

if TYPE_CHECKING:
    from deskfit.api import *  # noqa: F403
else:
    # Python runs this file before any module of the package, and the lower layers must not load the upper ones.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'deskfit' has no attribute {name!r}")
        return getattr(import_module("deskfit.api"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
