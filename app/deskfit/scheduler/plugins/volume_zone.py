"""The zone and region labels of a pod's bound volumes."""

from collections.abc import Iterable

from deskfit.model.findings import RuleId
from deskfit.model.pods import PodShape
from deskfit.model.wording import listed
from deskfit.scheduler.framework import (
    PASSES,
    Blame,
    CycleState,
    Diagnosis,
    FilterPlugin,
    FilterResult,
    Obstacle,
    Reason,
    Rejection,
    Shortage,
)
from deskfit.scheduler.plugins.volume_binding import VolumeBinding
from deskfit.scheduler.scenario import Scenario
from deskfit.scheduler.volumes import in_zones


class ZoneReason(Reason):
    OTHER_ZONE = (
        "node(s) had no available volume zone",
        "are out of reach of a volume",
        RuleId.VOLUME_CONFLICT,
        Blame.VOLUMES,
    )


class VolumeZone(FilterPlugin[None]):
    reads = ("PersistentVolumeClaim", "PersistentVolume")
    field = ("volumes",)

    def filter(self, pod: PodShape, at: Scenario, cycle: CycleState) -> FilterResult:
        zones = cycle.state(VolumeBinding).zones
        if not zones:
            return PASSES
        elsewhere = {claim: at.nodes & ~in_zones(at.fleet.nodes, rules) for claim, rules in zones.items()}
        return FilterResult(tuple(Rejection(ZoneReason.OTHER_ZONE, nodes, claim) for claim, nodes in elsewhere.items()))

    def describe(self, why: Rejection, cycle: CycleState) -> Iterable[Obstacle]:
        needs = listed(map(str, cycle.state(VolumeBinding).zones[why.subject]), 2)
        return [Obstacle(f"are out of reach of claim {why.subject}, which needs {needs}", why.nodes)]

    def diagnose(self, shortage: Shortage, cycle: CycleState) -> Diagnosis:
        return VolumeBinding().diagnose(shortage, cycle)
