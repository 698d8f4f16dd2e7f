"""A workload together with the pods that it will really get."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from deskfit.fleet.bits import Bits
from deskfit.model.fields import Json, Path
from deskfit.model.pods import PodShape
from deskfit.model.workloads import Workload
from deskfit.profiles.choices import Choice


@dataclass(frozen=True, slots=True)
class ResolvedWorkload:
    workload: Workload
    written: PodShape  # before injection: its rules stand in the manifest, in the same order
    pod: PodShape  # as the scheduler will see it, with the choice that a pod gets when no seat is free
    spec: Json  # of that pod
    choices: tuple[tuple[Choice, PodShape], ...] = ()  # every pod that a replica can become, in the order of taking

    @property
    def spec_path(self) -> Path:
        return (*self.workload.template_path, "spec")

    def with_pods(self, change: Callable[[PodShape], PodShape]) -> "ResolvedWorkload":
        pod = change(self.pod)
        choices = tuple((choice, pod if shape is self.pod else change(shape)) for choice, shape in self.choices)
        return replace(self, pod=pod, choices=choices)


class AppliedProfile(NamedTuple):
    """The profile that a workload's pods get. The costly parts are computed only when replicas fall short."""

    name: str
    exclusions: Callable[[], list[tuple[str, Bits]]]
    relatives: Callable[[], list[tuple[str, str]]]  # other profiles, each with the HA field in which alone it differs
