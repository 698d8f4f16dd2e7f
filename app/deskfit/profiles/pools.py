"""The DesktopPool, which describes nodes that an autoscaler can add."""

from typing import Self

from pydantic import Field, model_validator

from deskfit.fleet.nodes import LARGEST_AMOUNT
from deskfit.model.fields import Json
from deskfit.model.names import HOSTNAME, ZONE
from deskfit.model.nodes import Taint
from deskfit.model.pools import Pool
from deskfit.model.resources import parse_milli, to_units
from deskfit.model.selectors import Requirement, equalities
from deskfit.profiles.scheduling_fields import Effect
from deskfit.profiles.values import LabelKey, LabelValue, Quantity, Section, read_object

MOST_NODES = 10_000
# Every node has these. An amount that the pool does not state must never be the reason for a refusal.
_UNSTATED = {"pods": 110, "cpu": LARGEST_AMOUNT, "memory": LARGEST_AMOUNT, "ephemeral-storage": LARGEST_AMOUNT}


class PoolTaint(Section):
    key: LabelKey = Field(description="The taint's key.")
    value: LabelValue = Field(default="", description="The taint's value.")
    effect: Effect = Field(default="NoSchedule", description="What it does to pods that do not tolerate it.")


class PoolSpec(Section):
    """A group of like nodes that an autoscaler grows."""

    labels: dict[LabelKey, LabelValue] = Field(
        min_length=1, max_length=128, description="On every node of the pool. Nodes that have them all are its members."
    )
    taints: list[PoolTaint] = Field(default=[], max_length=32, description="On every node of the pool.")
    allocatable: dict[LabelKey, Quantity] = Field(
        default={}, max_length=64, description="For each node. By default pods is 110, and cpu and memory are no limit."
    )
    zones: list[LabelValue] = Field(
        default=[], max_length=64, description="Where nodes can be added; by default anywhere."
    )
    min_nodes: int = Field(default=0, ge=0, le=MOST_NODES, description="The fewest nodes, over all zones.")
    max_nodes: int | None = Field(default=None, ge=0, le=MOST_NODES, description="The most nodes; by default no limit.")

    rules = (
        (
            "!(has(self.minNodes) && has(self.maxNodes)) || self.minNodes <= self.maxNodes",
            "minNodes",
            "is more than maxNodes",
        ),
        (f"!('{HOSTNAME}' in self.labels)", "labels", f"cannot hold {HOSTNAME}, which differs from node to node"),
        (
            f"!('{ZONE}' in self.labels && has(self.zones) && size(self.zones) > 0)",
            "zones",
            f"cannot be given together with the label {ZONE}",
        ),
    )

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        self.refuse(
            self.max_nodes is not None and self.min_nodes > self.max_nodes,
            HOSTNAME in self.labels,
            ZONE in self.labels and self.zones,
        )
        return self


def parse_pool(obj: Json) -> Pool:
    """Parses a DesktopPool manifest. Raises InvalidObject."""
    name, spec = read_object(PoolSpec, obj, "DesktopPool")
    zones = tuple(dict.fromkeys(spec.zones))
    return Pool(
        kind="DesktopPool",
        name=name,
        labels=spec.labels,
        members=(*sorted(equalities(spec.labels)), *([Requirement(ZONE, "In", zones)] if zones else [])),
        taints=tuple(Taint(taint.key, taint.value, taint.effect) for taint in spec.taints),
        allocatable=_UNSTATED | {key: to_units(key, parse_milli(amount)) for key, amount in spec.allocatable.items()},
        zones=zones or ((spec.labels[ZONE],) if ZONE in spec.labels else ()),
        min_nodes=spec.min_nodes,
        max_nodes=spec.max_nodes,
    )
