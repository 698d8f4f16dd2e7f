"""Prometheus metrics. A request only adds to plain counters; everything else is worked out when it is scraped."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from deskfit.admission.reviews import Decision
from deskfit.model.fields import Json
from deskfit.model.findings import Severity, Verdict
from deskfit.webhook.wire import PATHS

_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_CAUSES = ("bad-request", "internal", "lookup", "overload", "unauthorized")

Samples = Mapping[Any, float]  # by a label's value, or by a tuple of them
_GAUGES = {  # by the status field
    "totalSeats": ("profile_seats", "Desktops that the present nodes hold, running ones included"),
    "freeSeats": ("profile_free_seats", "Further desktops that could start now"),
    "eligibleNodes": ("profile_eligible_nodes", "Nodes that could run such a desktop"),
    "pods": ("profile_pods", "Pods with the profile's label"),
    "pendingPods": ("profile_pending_pods", "Those that have no node yet"),
    "queuedPods": ("profile_queued_pods", "Those of them that wait in the queue"),
    "fallbackPods": ("profile_fallback_pods", "Those that got a fallback"),
    "outdatedPods": ("profile_outdated_pods", "Those made from an earlier version of the profile"),
}
_ZONE_GAUGES = {
    "totalSeats": ("profile_zone_seats", "Desktops that one zone holds"),
    "freeSeats": ("profile_zone_free_seats", "Further desktops that could start now in one zone"),
}


def counter(name: str, meaning: str, labels: tuple[str, ...], samples: Samples) -> Metric:
    return _filled(CounterMetricFamily(f"deskfit_{name}", meaning, labels=labels), samples)


def gauge(name: str, meaning: str, labels: tuple[str, ...], samples: Samples) -> Metric:
    return _filled(GaugeMetricFamily(f"deskfit_{name}", meaning, labels=labels), samples)


def _filled(family: CounterMetricFamily | GaugeMetricFamily, samples: Samples) -> Metric:
    for key, value in samples.items():
        family.add_metric(key if isinstance(key, tuple) else [key], value)
    return family


class Metrics(Collector):
    """Counts reviews and errors, on the event loop. `state` and `failures` report on the background tasks."""

    def __init__(
        self, state: Callable[[], Iterable[Metric]] = tuple, failures: Callable[[], Mapping[str, int]] = dict
    ) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        self._state, self._failures = state, failures
        # Series start at zero, or an alert on their increase would miss the first.
        self._errors = Counter(dict.fromkeys(_CAUSES, 0))
        self._verdicts = Counter(dict.fromkeys(Verdict, 0))
        self._decisions = {(path, outcome): 0 for path in PATHS for outcome in ("allowed", "warned", "denied")}
        self._dropped = Counter({"full": 0, "timeout": 0})
        self._findings: Counter[tuple[str, str]] = Counter()
        meaning = "Time from a review's headers to its answer"
        duration = Histogram("deskfit_request_duration_seconds", meaning, ["path"], registry=None, buckets=_BUCKETS)
        self._durations = {path: duration.labels(path) for path in PATHS}
        for collector in (duration, self, ProcessCollector(registry=None)):
            self.registry.register(collector)

    def answered(self, path: str, seconds: float) -> None:
        self._durations[path].observe(seconds)

    def decided(self, path: str, decision: Decision) -> None:
        self._decisions[path, "denied" if not decision.allowed else "warned" if decision.warnings else "allowed"] += 1
        if judgement := decision.judgement:
            self._verdicts[judgement.verdict] += 1
            for finding in judgement.findings:
                self._findings[finding.rule, finding.severity] += 1
        elif not decision.allowed:
            for rule in filter(None, decision.audit.get("rules", "").split(",")):
                self._findings[rule, Severity.ERROR] += 1

    def error(self, cause: str) -> None:
        self._errors[cause] += 1

    def dropped(self, reason: str) -> None:
        self._dropped[reason] += 1

    def collect(self) -> Iterator[Metric]:
        yield counter("decisions", "Reviews answered", ("path", "outcome"), self._decisions)
        yield counter("verdicts", "Workloads judged", ("verdict",), self._verdicts)
        yield counter("findings", "Findings in the objects judged or refused", ("rule", "severity"), self._findings)
        yield counter("errors", "Things that went wrong", ("cause",), {**self._errors, **self._failures()})
        yield counter("dropped_connections", "Connections closed on their client", ("reason",), self._dropped)
        yield from self._state()


def seat_metrics(statuses: Mapping[str, Json]) -> Iterator[Metric]:
    for field, (name, meaning) in _GAUGES.items():
        samples = {profile: status[field] for profile, status in statuses.items() if field in status}
        yield gauge(name, meaning, ("profile",), samples)
    zones = {(profile, zone["name"]): zone for profile, status in statuses.items() for zone in status.get("zones", ())}
    for field, (name, meaning) in _ZONE_GAUGES.items():
        yield gauge(name, meaning, ("profile", "zone"), {labels: zone[field] for labels, zone in zones.items()})
