"""The parts of a profile that follow Kubernetes' own forms: node rules, tolerations and a namespace selector."""

import re
from functools import cached_property
from typing import Literal, Self

from pydantic import Field, model_validator

from deskfit.model.selectors import Requirement, Selector, by_key, can_hold, equalities
from deskfit.profiles.values import Contradiction, LabelKey, LabelValue, Section

Effect = Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
_COUNT = "(has(self.values) ? size(self.values) : 0)"
_IS_EXISTS = "has(self.operator) && self.operator == 'Exists'"
_WHOLE_NUMBER = "^[0-9]{1,18}$"


class _Rule(Section):
    key: LabelKey = Field(description="A label.")
    operator: str
    values: list[LabelValue] = Field(default=[], max_length=64, description="Strings, numbers included.")

    rules = (
        (f"!(self.operator in ['In', 'NotIn']) || {_COUNT} > 0", "values", "In and NotIn need at least one value"),
        (
            f"!(self.operator in ['Exists', 'DoesNotExist']) || {_COUNT} == 0",
            "values",
            "Exists and DoesNotExist take no values",
        ),
        (
            f"!(self.operator in ['Gt', 'Lt']) || ({_COUNT} == 1 && self.values[0].matches('{_WHOLE_NUMBER}'))",
            "values",
            "Gt and Lt need one whole number with no unit; anything else matches no node",
        ),
    )

    @property
    def requirement(self) -> Requirement:
        return Requirement(self.key, self.operator, tuple(self.values))

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        self.refuse(
            self.operator in ("In", "NotIn") and not self.values,
            self.operator in ("Exists", "DoesNotExist") and self.values,
            self.operator in ("Gt", "Lt") and not (len(self.values) == 1 and re.match(_WHOLE_NUMBER, self.values[0])),
        )
        return self


class LabelRule(_Rule):
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"] = Field(description="As in a label selector.")


class NodeRule(_Rule):
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"] = Field(description="As in node affinity.")


class PreferredNodeRule(NodeRule):
    weight: int = Field(default=50, ge=1, le=100, description="How much it counts beside other preferences.")


class Nodes(Section):
    """Further rules about node labels."""

    required: list[NodeRule] = Field(default=[], max_length=32, description="All must hold.")
    preferred: list[PreferredNodeRule] = Field(
        default=[], max_length=32, description="Each that holds adds its weight."
    )

    @cached_property
    def selector(self) -> Selector:
        return tuple(rule.requirement for rule in self.required)

    @model_validator(mode="after")
    def _can_hold(self) -> Self:
        for key, rules in by_key(self.selector).items():
            if not can_hold(rules):
                raise Contradiction("required", f"no value of {key} meets all of: {'; '.join(map(str, rules))}")
        return self


class TolerationSpec(Section):
    key: LabelKey | None = Field(default=None, description="The taint's key; without it, every taint.")
    operator: Literal["Equal", "Exists"] = Field(default="Equal", description="Whether the value must match.")
    value: LabelValue = Field(default="", description="The taint's value.")
    effect: Effect | None = Field(default=None, description="Without it, every effect.")
    toleration_seconds: int | None = Field(
        default=None, ge=0, le=2**31 - 1, description="How long to stay under NoExecute."
    )

    rules = (
        (f"has(self.key) || ({_IS_EXISTS})", "operator", "must be Exists when there is no key"),
        (f"!({_IS_EXISTS} && has(self.value) && self.value != '')", "value", "cannot be given with operator Exists"),
        (
            "!has(self.tolerationSeconds) || (has(self.effect) && self.effect == 'NoExecute')",
            "tolerationSeconds",
            "needs effect: NoExecute",
        ),
    )

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        self.refuse(
            not self.key and self.operator != "Exists",
            self.operator == "Exists" and self.value,
            self.toleration_seconds is not None and self.effect != "NoExecute",
        )
        return self


class NamespaceSelector(Section):
    """The namespaces that may use the profile; by default all."""

    match_labels: dict[LabelKey, LabelValue] = Field(
        default={}, max_length=16, description="Labels that must be equal."
    )
    match_expressions: list[LabelRule] = Field(default=[], max_length=16, description="All must hold.")

    @cached_property
    def selector(self) -> Selector:
        return (*equalities(self.match_labels), *(rule.requirement for rule in self.match_expressions))
