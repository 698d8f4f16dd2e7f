"""What one judgement works with. It is a value, so that a caller can ask "what if" by replacing a part."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from deskfit.engine.settings import MODES, Mode, Settings
from deskfit.fleet.fleet import Fleet
from deskfit.model.names import MODE_LABEL
from deskfit.profiles.hardware import Hardware
from deskfit.profiles.injection import Injector
from deskfit.profiles.schema import DesktopProfile
from deskfit.solver.budget import StepBudget

_AFFECTS_VERDICTS = {"Pod": "running pods", "ResourceQuota": "quotas", "LimitRange": "limit ranges"}


@dataclass(frozen=True, slots=True)
class Context:
    fleet: Fleet
    hardware: Hardware
    injector: Injector
    profiles: Mapping[str, DesktopProfile]
    settings: Settings
    blind: str | None  # why there is no current view of the cluster
    budget: StepBudget
    notes: bool = True  # false in the webhook, which shows no notes and names no pods
    time: float | None = None  # in seconds since 1970, if the caller has a clock
    memo: dict[type, Any] = field(default_factory=dict)  # what the judgements of one command or review share

    def on(self, fleet: Fleet) -> "Context":
        """Returns the same settings and profiles over another fleet."""
        return replace(self, fleet=fleet, injector=Injector(self.hardware, fleet), memo={})

    def with_new_budget(self) -> "Context":
        """Returns a copy with a full budget, for one of many judgements that a command makes."""
        return replace(self, budget=StepBudget())

    def mode(self, namespace: str) -> Mode:
        label = self.fleet.namespace_labels(namespace).get(MODE_LABEL)
        return self.settings.namespaces.get(namespace) or next((m for m in MODES if m == label), self.settings.mode)

    def unchecked(self) -> list[str]:
        """Names what the view lacks that could change any verdict."""
        return [] if self.blind else [name for kind, name in _AFFECTS_VERDICTS.items() if kind not in self.fleet.listed]
