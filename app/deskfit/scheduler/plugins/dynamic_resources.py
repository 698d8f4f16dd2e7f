"""The devices that a pod claims through Dynamic Resource Allocation."""

from collections.abc import Iterable

import numpy as np

from deskfit.model.device_claims import MOST_DEVICES, MOST_USERS
from deskfit.model.findings import RuleId
from deskfit.model.pods import PodShape
from deskfit.model.wording import counted
from deskfit.scheduler.devices import wording
from deskfit.scheduler.devices.allocation import DeviceReason, DeviceState, allocate
from deskfit.scheduler.devices.cel import Unmodelled
from deskfit.scheduler.devices.room import selected_by
from deskfit.scheduler.framework import (
    PASSES,
    CycleState,
    Diagnosis,
    FilterPlugin,
    FilterResult,
    Obstacle,
    Rejection,
    Shortage,
)
from deskfit.scheduler.node_template import NodeTemplate
from deskfit.scheduler.scenario import Scenario
from deskfit.solver.problem import UNLIMITED


class DynamicResources(FilterPlugin[DeviceState | None]):
    reads = ("DeviceClass", "ResourceSlice", "ResourceClaim", "ResourceClaimTemplate")
    field = ("resourceClaims",)
    capacity_rule = RuleId.DEVICE_UNAVAILABLE
    kubelet_checks = True  # only to say that such a pod is not judged

    def filter(self, pod: PodShape, at: Scenario, cycle: CycleState) -> FilterResult:
        if not pod.device_claims:
            return PASSES
        if pod.node_name:
            return FilterResult(unknown="a pod that names its node skips the scheduler, which allocates device claims")
        try:
            at.budget.begin()
            return allocate(pod, at, cycle)
        except Unmodelled as reason:
            return FilterResult(unknown=str(reason), sure_capacity=np.zeros(at.fleet.nodes.size, np.int64))

    def on_new_node(self, node: NodeTemplate, cycle: CycleState) -> int:
        """Sets no limit unless a claim is oversized, since nothing declares the devices of a pool's future nodes."""
        reasons = {why.reason for why in cycle.results[DynamicResources].rejections}
        return 0 if DeviceReason.OVERSIZED in reasons else UNLIMITED

    def summarize(self, why: Rejection, cycle: CycleState) -> Iterable[Obstacle]:
        if why.reason is DeviceReason.CANNOT_ALLOCATE and (state := cycle.state(DynamicResources)):
            return wording.obstacles(state.view, state.needs, state.free, why.nodes, named=False)
        return super().summarize(why, cycle)

    def describe(self, why: Rejection, cycle: CycleState) -> Iterable[Obstacle]:
        if why.reason is DeviceReason.CANNOT_ALLOCATE and (state := cycle.state(DynamicResources)):
            return wording.obstacles(state.view, state.needs, state.free, why.nodes, named=True)
        return super().summarize(why, cycle)

    def diagnose(self, shortage: Shortage, cycle: CycleState) -> Diagnosis:
        found = self._diagnosis(shortage.rejections, cycle) or super().diagnose(shortage, cycle)
        return found._replace(field=self.field)

    def _diagnosis(self, why: list[Rejection], cycle: CycleState) -> Diagnosis | None:
        reason, subjects = why[0].reason if why else None, [one.subject for one in why]
        if reason is DeviceReason.ABSENT:
            return Diagnosis(subjects[:6], ["create it; the pods are admitted, and wait for it without a node"])
        if reason is DeviceReason.OVERSIZED:
            detail = f"a claim asks for {subjects[0]} devices, and one claim holds {MOST_DEVICES} at most"
            return Diagnosis([detail], ["split it into several claims"])
        if reason is DeviceReason.ELSEWHERE:
            return Diagnosis(
                [f"claim {name} is allocated on another node, for pods that share it" for name in subjects], []
            )
        state, result = cycle.state(DynamicResources), cycle.results[DynamicResources]
        if state is None or result.capacity is None:
            return None
        if state.needs.once or state.needs.pinned:
            shared = (*state.needs.once, *state.needs.pinned)[0].name
            if result.capacity.any():
                detail = (
                    f"the pods share claim {shared}, which serves one node and {counted(MOST_USERS, 'pod')} at most"
                )
                return Diagnosis([detail], ["use a ResourceClaimTemplate, so that each pod gets devices of its own"])
        return wording.diagnosis(state.view, state.needs, result.capacity, cycle.eligible)

    def doubt(self, cycle: CycleState) -> Diagnosis:
        state = cycle.state(DynamicResources)
        if state and state.failing:
            return wording.failure(state.view, state.needs)
        detail = "the scheduler gives a pod the first devices that will do, which can be those that a later pod needs"
        return Diagnosis([detail], [])

    def distance(self, why: Rejection, cycle: CycleState) -> float | np.ndarray:
        state = cycle.state(DynamicResources)
        if why.reason is not DeviceReason.CANNOT_ALLOCATE or state is None:
            return super().distance(why, cycle)
        return np.where(state.view.per_node(selected_by(state.view, state.needs.to_allocate)) > 0, 1.5, 7.5)
