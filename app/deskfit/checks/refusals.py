"""Why the API server would refuse every pod of a workload: its validation, and its admission plugins."""

from collections.abc import Iterator
from itertools import islice

from deskfit.checks.context import CheckContext
from deskfit.fleet.fleet import Fleet
from deskfit.model.fields import Json, Path, get_labels, get_map
from deskfit.model.findings import Finding, RuleId, Severity
from deskfit.model.policies import LimitRangeItem
from deskfit.model.resources import (
    Amounts,
    all_containers,
    container_amounts,
    container_totals,
    format_units,
    get_quantities,
    is_extended,
    is_pod_level,
    pod_amounts,
    to_units,
)
from deskfit.model.storage import ephemeral_claims
from deskfit.scheduler import quota
from deskfit.scheduler.volumes import outside_limit_ranges
from deskfit.workloads.replica_fit import ReplicaFit

_MOST_REASONS = 6
Reasons = Iterator[tuple[Path, str]]


def refusals(check: CheckContext, fit: ReplicaFit | None) -> Iterator[Finding]:
    """Yields an error if the API server would refuse every pod. With no view, only the pod's validity is checked."""
    found = _invalid_resources(check) if fit is None else _all_reasons(check, fit)
    if reasons := list(islice(found, _MOST_REASONS)):
        message, details = "the API server would refuse every pod", tuple(reason for _, reason in reasons)
        yield Finding(RuleId.POD_REFUSED, Severity.ERROR, reasons[0][0], message, details)


def _all_reasons(check: CheckContext, fit: ReplicaFit) -> Reasons:
    fleet, resolved = fit.scenario.fleet, check.resolved
    spec, namespace = resolved.spec, resolved.pod.namespace
    has_limit_range = bool(fleet.limit_ranges.get(namespace))
    if "runtimeClassName" in spec or "overhead" in spec:
        yield from _against_runtime_class(check, fleet)
    if "priorityClassName" in spec:
        yield from _against_priority_class(check, fleet)
    if has_limit_range:
        yield from _refused_claims(check, fit)
    # A VM's controller fills in requests and limits, by settings that are not in the view.
    if resolved.workload.adapter.is_virtual_machine or (has_limit_range and rival_defaults(check, fleet)):
        return
    yield from _invalid_resources(check)
    if has_limit_range:
        yield from _outside_limit_ranges(check, fleet)
    # A LimitRange that is not in the view may supply what a quota asks for.
    if fleet.quotas.get(namespace) and "LimitRange" in fleet.listed:
        for reason in quota.unstated(fit.scenario, resolved.pod, resolved.spec):
            yield check.at("containers"), reason


def _shown(resource: str, milli: int) -> str:
    return f"{format_units(resource, to_units(resource, milli))} {resource}"


def _invalid_resources(check: CheckContext) -> Reasons:
    spec = check.resolved.spec
    for container, at in all_containers(spec, check.at()):
        for fault in _faults(*container_amounts(container, at)):
            yield (*at, "resources"), f"container {container.get('name')} {fault}{_limit_origin(check)}"
    if spec.get("resources"):
        for fault in _pod_level_faults(spec, check.at()):
            yield check.at("resources"), fault


def _limit_origin(check: CheckContext) -> str:
    ranges = check.fit.scenario.fleet.limit_ranges.get(check.resolved.pod.namespace, {}) if check.fit else {}
    name = next((name for name, found in ranges.items() if found.default_limits), None)
    return f", with the defaults of LimitRange {name}" if name else ""


def _faults(requests: Amounts, limits: Amounts) -> Iterator[str]:
    for name, asked in requests.items():
        limit = limits.get(name)
        if is_extended(name) and asked % 1000:
            yield f"asks for a fraction of {name}, which comes in whole units"
        elif is_extended(name) or name.startswith("hugepages-"):  # these cannot be overcommitted
            if limit is None:
                yield f"requests {_shown(name, asked)} with no limit; this resource needs an equal one"
            elif limit != asked:
                yield f"requests {_shown(name, asked)} with a limit of {_shown(name, limit)}; the two must be equal"
        elif limit is not None and asked > limit:
            yield f"requests {_shown(name, asked)}, more than its limit of {_shown(name, limit)}"


def _pod_level_faults(spec: Json, at: Path) -> Iterator[str]:
    resources, where = get_map(spec, "resources", at), (*at, "resources")
    requests, limits = get_quantities(resources, "requests", where), get_quantities(resources, "limits", where)
    needed = container_totals(spec, at)[0]
    for name, asked in requests.items():
        if asked > limits.get(name, asked):
            yield f"the pod requests {_shown(name, asked)}, more than its limit of {_shown(name, limits[name])}"
        elif is_pod_level(name) and needed.get(name, 0) > asked:
            yield f"the containers request {_shown(name, needed[name])}, more than the pod's {_shown(name, asked)}"
    for container, here in all_containers(spec, at):
        for name, limit in container_amounts(container, here)[1].items() if here[-2] == "containers" else ():
            if limit > limits.get(name, limit):
                yield f"container {container.get('name')} has a limit above the pod's {_shown(name, limits[name])}"


def rival_defaults(check: CheckContext, fleet: Fleet) -> str | None:
    """Names two LimitRanges that default the same amount differently. The API server may apply either first."""
    ranges = fleet.limit_ranges.get(check.resolved.pod.namespace, {})
    if len(ranges) < 2:
        return None
    template = get_map(check.resolved.workload.template, "spec", ())
    stated = [container_amounts(*item) for item in all_containers(template, check.at())]
    first: dict[tuple[int, str], tuple[str, int]] = {}
    for name, limit_range in ranges.items():
        for side, defaults in enumerate((limit_range.default_requests, limit_range.default_limits)):
            for resource, amount in defaults.items():
                rival, other = first.setdefault((side, resource), (name, amount))
                if other != amount and any(resource not in amounts[side] for amounts in stated):
                    return f"LimitRanges {rival} and {name} have different defaults for {resource}, and either may win"
    return None


def _outside_limit_ranges(check: CheckContext, fleet: Fleet) -> Reasons:
    spec, at = check.resolved.spec, check.at()
    ranges = fleet.limit_ranges[check.resolved.pod.namespace]
    subjects = {
        "Container": [
            (f"container {container.get('name')}", (*where, "resources"), container_amounts(container, where))
            for container, where in all_containers(spec, at)
        ],
        "Pod": [("the pod", check.at("containers"), pod_amounts(spec, at))],
    }
    for name, limit_range in ranges.items():
        for item in limit_range.items:
            for subject, path, amounts in subjects.get(item.type, ()):
                for breach in _breaches(item, *amounts):
                    yield path, f"{subject} {breach} of LimitRange {name}"


def _refused_claims(check: CheckContext, fit: ReplicaFit) -> Reasons:
    """Yields why LimitRanges refuse the pod's claims. Claim templates count only if no ordinal has its claims yet."""
    fleet, pod = fit.scenario.fleet, fit.pod
    existing = fleet.claims.get(pod.namespace, {})
    mounted = {name: existing[name] for name in pod.claims if name in existing} | ephemeral_claims(pod.spec, check.at())
    for reason in outside_limit_ranges(fleet, pod.namespace, mounted):
        yield check.at("volumes"), reason
    none_made = len(fit.ordinals) == 1 and existing.keys().isdisjoint(fit.ordinals[0].claims)
    if none_made and not fit.scenario.without and "PersistentVolumeClaim" in fleet.listed:
        for reason in outside_limit_ranges(fleet, pod.namespace, fit.ordinals[0].claims):
            yield ("spec", "volumeClaimTemplates"), reason


def _breaches(item: LimitRangeItem, requests: Amounts, limits: Amounts) -> Iterator[str]:
    """Yields each breach of a LimitRange item. A minimum needs a request, a maximum a limit, and a ratio both."""
    for name, least in item.least.items():
        if name not in requests:
            yield f"has no request to meet the minimum {_shown(name, least)}"
        elif min(requests[name], limits.get(name, least)) < least:
            yield f"is below the minimum {_shown(name, least)}"
    for name, most in item.most.items():
        if name not in limits:
            yield f"has no limit to meet the maximum {_shown(name, most)}"
        elif max(limits[name], requests.get(name, 0)) > most:
            yield f"is above the maximum {_shown(name, most)}"
    for name, ratio in item.ratio.items():
        if not requests.get(name) or not limits.get(name):
            yield f"needs both a request and a limit for {name}, to meet the maxLimitRequestRatio"
        elif limits[name] * 1000 > requests[name] * ratio:
            yield f"has a {name} limit of more than {ratio / 1000:g} times its request, the maxLimitRequestRatio"


def _against_runtime_class(check: CheckContext, fleet: Fleet) -> Reasons:
    spec, at = check.resolved.spec, check.at()
    name, overhead = spec.get("runtimeClassName"), get_quantities(spec, "overhead", at)
    runtime = fleet.runtime_classes.get(name or "")
    if runtime is None:
        if overhead and not name:
            yield check.at("overhead"), "only a RuntimeClass may give a pod an overhead"
        return
    selector = get_labels(spec, "nodeSelector", at)
    for key, value in runtime.node_selector.items():
        if selector.get(key, value) != value:
            reason = f"nodeSelector {key}={selector[key]} conflicts with {key}={value} of RuntimeClass {name}"
            yield check.at("nodeSelector", key), reason
    if overhead != get_quantities({"overhead": runtime.overhead}, "overhead", at):
        yield check.at("overhead"), f"the pod's overhead differs from that of RuntimeClass {name}"


def _against_priority_class(check: CheckContext, fleet: Fleet) -> Reasons:
    """Yields a priority or preemptionPolicy that differs from the PriorityClass's, which admission refuses."""
    spec = check.resolved.spec
    name = spec.get("priorityClassName")
    if found := fleet.priority_classes.get(name or ""):
        for field, value in (("priority", found.value), ("preemptionPolicy", found.preemption_policy)):
            if spec.get(field) not in (None, "", value):
                yield check.at(field), f"{field} is {spec[field]}, but PriorityClass {name} gives {value}"
