"""Turns the filters' results for each of a pod's GPU choices into the numbers that `solver.choices` counts."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from deskfit.fleet.bits import Bits, Column, Mask
from deskfit.model.pods import PodShape
from deskfit.scheduler.devices.room import selected_by
from deskfit.scheduler.filtering import FilterResults
from deskfit.scheduler.framework import PASSES
from deskfit.scheduler.plugins.dynamic_resources import DynamicResources
from deskfit.scheduler.plugins.node_resources_fit import demands
from deskfit.scheduler.plugins.node_volume_limits import NodeVolumeLimits
from deskfit.solver.choices import Charges, ChoiceRoom, Choices
from deskfit.solver.problem import UNLIMITED, Problem


class FilteredChoice(NamedTuple):
    resource: str  # empty for no GPU, and for one that comes through a claim
    filtered: FilterResults
    charges: Charges = MappingProxyType({})


class ChoiceResults:
    """The filters' results for all of a pod's GPU choices. It can stand in for one FilterResults."""

    def __init__(self, choices: Sequence[FilteredChoice], quotas: Charges, wanted: int) -> None:
        self.all_results = [choice.filtered for choice in choices]
        self.scenario = self.all_results[0].scenario
        # Findings speak of the choice that has the most nodes.
        self.primary = max(choices, key=lambda choice: _nodes_for(choice).bit_count()).filtered
        self._choices, self._wanted = choices, wanted
        self._quotas: Charges = {**quotas, **{filtered: filtered.limit for filtered in self.all_results}}
        self._free = {name: column for filtered in self.all_results for name, column in filtered.free.items()}
        self._left = left_by_earlier_choices(self.all_results)
        self.numbers = self._in_numbers(0)

    def _in_numbers(self, way: int) -> Choices:
        """Returns the numbers for one of the ways in which pod affinity can be met."""
        rooms = []
        for (resource, filtered, charges), left in zip(self._choices, self._left, strict=True):
            problem = filtered.problems()[way]
            sure = np.minimum(filtered.surely(problem).room, left)
            own_limit: dict[Hashable, int] = {filtered: 1} if filtered.limit < UNLIMITED else {}
            rooms.append(ChoiceRoom(problem, sure, demands(filtered.pod.requests), resource, {**charges, **own_limit}))
        return Choices(rooms, self._free, self._quotas)

    @property
    def limit(self) -> int:
        return self.numbers.limit

    def problems(self) -> list[Problem]:
        """Returns the problems for an upper bound, one for each way in which pod affinity can be met."""
        return [
            self.numbers.widest,
            *(self._in_numbers(way).widest for way in range(1, len(self.primary.alternatives))),
        ]

    def surely(self, problem: Problem) -> Problem:
        """Returns the problem for a lower bound. It is the same one if it does not matter which pod gets which GPU."""
        sure = self.numbers.surest(self._wanted)
        return problem if sure is self.numbers.widest else sure._replace(room=np.minimum(sure.room, problem.room))


def _nodes_for(choice: FilteredChoice) -> Bits:
    nodes = choice.filtered.scenario.fleet.nodes
    return choice.filtered.attracted & (nodes.offering.get(choice.resource, 0) if choice.resource else -1)


def left_by_earlier_choices(results: Sequence[FilterResults]) -> list[Column | int]:
    """Bounds each choice's room by the volume attachments and claimed devices that the choices before it leave."""
    found: list[Column | int] = []
    pods: Column | int = 0
    claimed: Mask | bool = False
    for filtered in results:
        left: Column | int = UNLIMITED
        if found and (attachments := filtered.results.get(NodeVolumeLimits, PASSES).capacity) is not None:
            left = np.maximum(attachments - pods, 0)
        devices = filtered.results[DynamicResources]
        if devices.state and devices.capacity is not None:
            # Each free device that an earlier choice accepts too is taken to cost this one a seat.
            own = selected_by(devices.state.view, devices.state.needs.to_allocate) & devices.state.free
            sure = devices.capacity if devices.sure_capacity is None else devices.sure_capacity
            left = np.clip(sure - devices.state.view.per_node(own & claimed), 0, left)
            claimed = own | claimed
        found.append(left)
        if filtered is not results[-1]:
            pods = pods + np.minimum(filtered.room, left) * filtered.scenario.fleet.nodes.mask(filtered.feasible)
    return found


def loosest(pods: Sequence[PodShape]) -> PodShape:
    """Returns a pod that fits wherever one of these does."""
    first = pods[0]
    terms = None if any(pod.node_terms is None for pod in pods) else tuple(t for p in pods for t in p.node_terms or ())
    tolerations = tuple(dict.fromkeys(toleration for pod in pods for toleration in pod.tolerations))
    requests = {
        name: amount for name, amount in first.requests.items() if all(p.requests.get(name) == amount for p in pods)
    }
    spec = {key: value for key, value in first.spec.items() if all(pod.spec.get(key) == value for pod in pods)}
    return replace(first, requests=requests, node_terms=terms, tolerations=tolerations, spreads=(), spec=spec)
