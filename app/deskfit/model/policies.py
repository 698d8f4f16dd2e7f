"""Objects that change or refuse a pod before the scheduler sees it: quotas, limit ranges and classes."""

from typing import NamedTuple

from deskfit.model.fields import (
    Json,
    Labels,
    descend,
    each_map,
    get_bool,
    get_int,
    get_labels,
    get_map,
    get_str,
    get_strings,
)
from deskfit.model.quantity import get_quantities, to_units
from deskfit.model.selectors import Requirement, Selector
from deskfit.model.taints import get_tolerations


class Quota(NamedTuple):
    """Keyed as the quota is (requests.cpu, pods, ...), in the scheduler's units."""

    hard: dict[str, int]
    used: dict[str, int] | None  # None if the object has no status
    scopes: Selector


class LimitRange(NamedTuple):
    """Amounts are in thousandths; `least` and `most` are keyed by Container or Pod."""

    default_requests: dict[str, int]
    default_limits: dict[str, int]
    least: dict[str, dict[str, int]]
    most: dict[str, dict[str, int]]


class RuntimeClass(NamedTuple):
    overhead: Json
    node_selector: Labels
    tolerations: list[Json]


class PriorityClass(NamedTuple):
    value: int
    preemption_policy: str = "PreemptLowerPriority"
    default: bool = False


def quota_resource(key: str) -> str:
    """The resource that a quota's key counts: cpu for requests.cpu."""
    return key.removeprefix("requests.").removeprefix("limits.")


def parse_quota(obj: Json) -> Quota:
    spec, status = get_map(obj, "spec", ()), get_map(obj, "status", ())
    hard, used = (
        {key: to_units(quota_resource(key), amount) for key, amount in amounts.items()}
        for amounts in (get_quantities(spec, "hard", ("spec",)), get_quantities(status, "used", ("status",)))
    )
    scopes = [Requirement(scope, "Exists") for scope in get_strings(spec, "scopes", ("spec",))]
    for raw, at in each_map(descend(obj, "spec", "scopeSelector"), "matchExpressions", ("spec", "scopeSelector")):
        scopes.append(
            Requirement(get_str(raw, "scopeName", at), get_str(raw, "operator", at), get_strings(raw, "values", at))
        )
    return Quota(hard, used or None, tuple(scopes))


def parse_limit_range(obj: Json) -> LimitRange:
    found = LimitRange({}, {}, {}, {})
    for item, at in each_map(get_map(obj, "spec", ()), "limits", ("spec",)):
        kind = get_str(item, "type", at)
        least, most = get_quantities(item, "min", at), get_quantities(item, "max", at)
        found.least.setdefault(kind, {}).update(least)
        found.most.setdefault(kind, {}).update(most)
        if kind == "Container":
            # The API server fills the defaults in from each other when it stores the object.
            limits = most | get_quantities(item, "default", at)
            found.default_limits.update(limits)
            found.default_requests.update(least | limits | get_quantities(item, "defaultRequest", at))
    return found


def parse_runtime_class(obj: Json) -> RuntimeClass:
    scheduling, overhead = get_map(obj, "scheduling", ()), get_map(obj, "overhead", ())
    get_quantities(overhead, "podFixed", ("overhead",))
    get_tolerations(scheduling, ("scheduling",))
    return RuntimeClass(
        overhead=get_map(overhead, "podFixed", ("overhead",)),
        node_selector=get_labels(scheduling, "nodeSelector", ("scheduling",)),
        tolerations=[raw for raw, _ in each_map(scheduling, "tolerations", ("scheduling",))],
    )


def parse_priority_class(obj: Json) -> PriorityClass:
    return PriorityClass(
        value=get_int(obj, "value", (), 0, least=-(2**31)),
        preemption_policy=get_str(obj, "preemptionPolicy", (), "PreemptLowerPriority"),
        default=get_bool(obj, "globalDefault", ()),
    )
