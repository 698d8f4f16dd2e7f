"""Labels nodes whose GPUs are hot, busy or out of memory, by PromQL over the DCGM exporter's default counters."""

import logging
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from time import monotonic, sleep
from typing import NamedTuple, NoReturn

from deskfit.controllers.prometheus import Prometheus, PrometheusError
from deskfit.kube.client import Api, ApiError, NotFound
from deskfit.model.wording import listed
from deskfit.profiles.schema import LOAD_LABELS

# The exporter has renamed its label for the node, and both spellings are in use.
NODE_LABELS = ("hostname", "Hostname")
_DEVICE_LABELS = ("gpu", "GPU_I_ID")  # a card, and a MIG instance of it
# For a value that DCGM does not have, some exporters publish its marker, which is near 2^63.
_LARGEST_REAL_VALUE = 10**9
_STEPS = 10  # points in the window that are averaged
_FEWEST_STEPS = _STEPS // 2  # so that a node's first sample is not taken for its average
log = logging.getLogger(__name__)

_NODES = "/api/v1/nodes"
_NODE_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")  # names come from metrics, and go into a path

Readings = Mapping[str, Mapping[str, float]]  # by label, then by node


class Signal(NamedTuple):
    label: str
    unit: str
    threshold: float
    query: str  # gives one value for each node


@dataclass(frozen=True, kw_only=True)
class LoadSettings:
    hot: float = 83
    busy: float = 90
    memory_full: float = 90
    hysteresis: float = 5
    window: timedelta = timedelta(minutes=5)
    max_age: timedelta = timedelta(minutes=2)
    node_labels: tuple[str, ...] = NODE_LABELS
    matchers: tuple[str, ...] = ()  # in PromQL, such as cluster="a"

    def signals(self) -> tuple[Signal, ...]:
        temperature = self._current("DCGM_FI_DEV_GPU_TEMP")
        # MIG instances have no GPU_UTIL. The profiling metric, a ratio, stands in for it.
        utilisation = (
            f"{self._current('DCGM_FI_DEV_GPU_UTIL')} or 100 * {self._current('DCGM_FI_PROF_GR_ENGINE_ACTIVE')}"
        )
        used, free = self._current("DCGM_FI_DEV_FB_USED"), self._current("DCGM_FI_DEV_FB_FREE")
        memory = f"100 * {used} / ({used} + {free} > 0)"
        return (
            Signal(LOAD_LABELS["hot"], "°C", self.hot, self._by_node("max", temperature)),
            Signal(LOAD_LABELS["busy"], "%", self.busy, self._by_node("avg", utilisation)),
            Signal(LOAD_LABELS["memory-full"], "%", self.memory_full, self._by_node("max", memory)),
        )

    def nodes_to_label(self, signal: Signal, values: Mapping[str, float], labelled: set[str]) -> set[str]:
        """The nodes that should have the label. The label holds the hysteresis state, so a restart loses nothing."""
        return {
            node
            for node, value in values.items()
            if value >= signal.threshold or (node in labelled and value > signal.threshold - self.hysteresis)
        }

    def _current(self, metric: str) -> str:
        """PromQL for one recent value per device. The exporter starts a new series whenever a device's pods change."""
        series = f"{metric}{{{','.join(self.matchers)}}}"
        device = ", ".join((*self.node_labels, *_DEVICE_LABELS))
        recent = f"timestamp({series}) > time() - {self.max_age.total_seconds():.0f}"
        return f"max by ({device}) ({series} < {_LARGEST_REAL_VALUE} and {recent})"

    def _by_node(self, aggregate: str, current: str) -> str:
        milliseconds = self.window // timedelta(milliseconds=1)
        history = f"({current})[{milliseconds}ms:{milliseconds // _STEPS}ms]"
        devices = f"avg_over_time({history}) and count_over_time({history}) >= {_FEWEST_STEPS} and ({current})"
        return f"{aggregate} by ({', '.join(self.node_labels)}) ({devices})"


class LabelChange(NamedTuple):
    node: str
    label: str
    added: bool
    why: str


class Labeller:
    """Keeps the nodes' load labels in step with Prometheus, and calls `report` with each change once it is written.

    Its calls to the cluster raise ApiError.
    """

    def __init__(
        self, api: Api, prometheus: Prometheus, settings: LoadSettings, report: Callable[[LabelChange], None]
    ) -> None:
        self._api = api
        self._prometheus = prometheus
        self._settings = settings
        self._signals = settings.signals()
        self._report = report

    def read(self) -> Readings:
        """Queries each signal's value for each node. Raises PrometheusError."""
        node_labels = self._settings.node_labels
        return {signal.label: self._prometheus.values_by(node_labels, signal.query) for signal in self._signals}

    def apply(self, readings: Readings, otherwise: str = "no recent data") -> None:
        """Adds and removes node labels to match the readings. One failed write stops no other.

        A node without a reading loses the label, for the reason `otherwise`.
        """
        changes: dict[str, list[LabelChange]] = {}
        for signal in self._signals:
            values, labelled = readings.get(signal.label, {}), self._node_names(signal.label)
            wanted = self._settings.nodes_to_label(signal, values, labelled)
            for node in filter(_NODE_NAME.fullmatch, wanted ^ labelled):
                why = f"{values[node]:.0f}{signal.unit}" if node in values else otherwise
                changes.setdefault(node, []).append(LabelChange(node, signal.label, node in wanted, why))
        failures = [error for node in sorted(changes) if (error := self._write(node, changes[node]))]
        if failures:
            raise failures[0]

    def problem_with(self, readings: Readings) -> str | None:
        """Why these readings cannot label any node, if so. It lists all nodes."""
        reported = {node for values in readings.values() for node in values}
        labels = " or ".join(self._settings.node_labels)
        if not reported:
            return f"Prometheus has no DCGM metrics with the label {labels} that are recent and cover half the window"
        if reported.isdisjoint(self._node_names()):
            return f"the label {labels} names no node of this cluster: {listed(reported, 3)}; see --node-label"
        return None

    def run(self, interval: float) -> NoReturn:
        """Reads and applies the signals every `interval` seconds. A failed pass is logged."""
        trusted_until, checked = 0.0, False
        while True:
            try:
                try:
                    readings = self.read()
                except PrometheusError as error:
                    log.warning("%s", error)
                    if monotonic() > trusted_until:  # or one lost answer would rewrite every labelled node twice
                        self.apply({})
                else:
                    trusted_until = monotonic() + self._settings.max_age.total_seconds()
                    self.apply(readings)
                    checked = checked or self._check(readings)
            except ApiError as error:
                log.warning("cannot label the nodes: %s", error)
            sleep(interval)

    def _check(self, readings: Readings) -> bool:
        if problem := self.problem_with(readings):
            log.warning("%s", problem)
        return problem is None

    def _node_names(self, with_label: str = "") -> set[str]:
        pages = self._api.pages(_NODES, {"labelSelector": with_label})
        return {node["metadata"]["name"] for page in pages for node in page.items}

    def _write(self, node: str, changes: list[LabelChange]) -> ApiError | None:
        labels = {change.label: "true" if change.added else None for change in changes}
        try:
            self._api.patch(f"{_NODES}/{node}", {"metadata": {"labels": labels}})
        except NotFound:
            return None  # metrics outlive their node
        except ApiError as error:
            return error
        for change in changes:
            self._report(change)
        return None
