"""Policy objects: namespaces, quotas, limit ranges, classes and disruption budgets."""

from typing import NamedTuple

import orjson

from deskfit.model.adapters import Amount, get_amount
from deskfit.model.fields import (
    InvalidObject,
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
    identity,
)
from deskfit.model.names import NAMESPACE_NAME
from deskfit.model.nodes import Toleration, get_tolerations
from deskfit.model.resources import get_quantities, to_units
from deskfit.model.selectors import Requirement, Selector, get_selector

DEFAULT_TOLERATIONS = "scheduler.alpha.kubernetes.io/defaultTolerations"
ALLOWED_TOLERATIONS = "scheduler.alpha.kubernetes.io/tolerationsWhitelist"
NODE_SELECTOR = "scheduler.alpha.kubernetes.io/node-selector"


class Namespace(NamedTuple):
    """A parsed Namespace. All but the labels come from annotations, which count only if their plugin is enabled."""

    labels: Labels
    node_selector: tuple[tuple[str, str], ...] = ()  # PodNodeSelector
    default_tolerations: tuple[Toleration, ...] = ()  # PodTolerationRestriction
    allowed_tolerations: tuple[Toleration, ...] = ()  # the same plugin; empty allows all


class Quota(NamedTuple):
    """A parsed ResourceQuota. Amounts have the quota's keys (requests.cpu, pods, ...) and the scheduler's units."""

    hard: dict[str, int]
    used: dict[str, int] | None  # None if the object has no status
    scopes: Selector


class LimitRangeItem(NamedTuple):
    """One item of a LimitRange, in thousandths."""

    type: str  # Container, Pod or PersistentVolumeClaim
    least: dict[str, int]
    most: dict[str, int]
    ratio: dict[str, int]  # the highest limit for each unit requested


class LimitRange(NamedTuple):
    """A parsed LimitRange. Amounts are in thousandths."""

    default_requests: dict[str, int]
    default_limits: dict[str, int]
    items: list[LimitRangeItem]


class RuntimeClass(NamedTuple):
    overhead: Json
    node_selector: Labels
    tolerations: list[Json]


class PriorityClass(NamedTuple):
    value: int
    preemption_policy: str = "PreemptLowerPriority"
    default: bool = False


def parse_namespace(obj: Json) -> Namespace:
    metadata = get_map(obj, "metadata", ())
    labels = {**get_labels(metadata, "labels", ("metadata",)), NAMESPACE_NAME: identity(obj)[1]}
    annotations, at = get_map(metadata, "annotations", ("metadata",)), ("metadata", "annotations")
    pairs = (pair.partition("=") for pair in get_str(annotations, NODE_SELECTOR, at).split(","))
    return Namespace(
        labels=labels,
        node_selector=tuple((key.strip(), value.strip()) for key, equals, value in pairs if equals),
        default_tolerations=_annotated_tolerations(get_str(annotations, DEFAULT_TOLERATIONS, at)),
        allowed_tolerations=_annotated_tolerations(get_str(annotations, ALLOWED_TOLERATIONS, at)),
    )


def _annotated_tolerations(text: str) -> tuple[Toleration, ...]:
    """Parses an annotation's tolerations. Malformed text gives none, since the API server stores any text here."""
    try:
        return get_tolerations({"tolerations": orjson.loads(text)}, ()) if text else ()
    except (orjson.JSONDecodeError, InvalidObject):
        return ()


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
    found = LimitRange({}, {}, [])
    for item, at in each_map(get_map(obj, "spec", ()), "limits", ("spec",)):
        kind = get_str(item, "type", at)
        least, most = get_quantities(item, "min", at), get_quantities(item, "max", at)
        found.items.append(LimitRangeItem(kind, least, most, get_quantities(item, "maxLimitRequestRatio", at)))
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


class BudgetStatus(NamedTuple):
    expected: int
    healthy: int
    allowed: int


class DisruptionBudget(NamedTuple):
    selector: Selector | None
    min_available: Amount | None
    max_unavailable: Amount | None
    status: BudgetStatus | None  # None until the controller has counted

    @property
    def counts_bare_pods(self) -> bool:
        """Whether the expected count is the number of selected pods, and not the sum of their owners' replicas."""
        return self.min_available is not None and not self.min_available.percent

    def allows(self, expected: int, healthy: int) -> int:
        """How many pods may be evicted. Percentages round up, for both fields."""
        if self.max_unavailable is not None:
            needed = max(0, expected - self.max_unavailable.of(expected, round_up=True))
        elif self.min_available is not None:
            needed = self.min_available.of(expected, round_up=True)
        else:
            return 0
        return max(0, healthy - needed) if expected else 0

    def __str__(self) -> str:
        for field, amount in (("maxUnavailable", self.max_unavailable), ("minAvailable", self.min_available)):
            if amount is not None:
                return f"{field} {amount.value}{'%' * amount.percent}"
        return "neither minAvailable nor maxUnavailable"


def parse_disruption_budget(obj: Json) -> DisruptionBudget:
    spec, status, at = get_map(obj, "spec", ()), get_map(obj, "status", ()), ("spec",)
    least, most = (
        None if spec.get(field) is None else get_amount(spec, field, at, Amount(0))
        for field in ("minAvailable", "maxUnavailable")
    )
    if least is not None and most is not None:
        raise InvalidObject((*at, "maxUnavailable"), "cannot be set together with minAvailable")
    generation, expected, healthy, allowed = (
        get_int(status, field, ("status",), 0)
        for field in ("observedGeneration", "expectedPods", "currentHealthy", "disruptionsAllowed")
    )
    counted = BudgetStatus(expected, healthy, allowed) if generation or expected or allowed else None
    return DisruptionBudget(get_selector(spec, "selector", at), least, most, counted)
