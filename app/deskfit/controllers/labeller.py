"""Brings the nodes' load labels in line with what Prometheus reports."""

import logging
import re
from collections.abc import Callable, Mapping
from time import monotonic, sleep
from typing import NamedTuple, NoReturn

from deskfit.controllers.load_signals import LoadSettings
from deskfit.controllers.prometheus import Prometheus, PrometheusError
from deskfit.kube.client import Api, ApiError, NotFound
from deskfit.model.wording import listed

log = logging.getLogger(__name__)

_NODES = "/api/v1/nodes"
_NODE_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")  # names come from metrics, and go into a path

Readings = Mapping[str, Mapping[str, float]]  # by label, then by node


class LabelChange(NamedTuple):
    node: str
    label: str
    added: bool
    why: str


class Labeller:
    """Its calls to the cluster raise ApiError. `report` is told of each change once it is written."""

    def __init__(
        self, api: Api, prometheus: Prometheus, settings: LoadSettings, report: Callable[[LabelChange], None]
    ) -> None:
        self._api = api
        self._prometheus = prometheus
        self._settings = settings
        self._signals = settings.signals()
        self._report = report

    def read(self) -> Readings:
        """Raises PrometheusError."""
        node_labels = self._settings.node_labels
        return {signal.label: self._prometheus.values_by(node_labels, signal.query) for signal in self._signals}

    def apply(self, readings: Readings, otherwise: str = "no recent data") -> None:
        """A node without a reading loses the label, for the reason `otherwise`. One failed write stops no other."""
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
        """A pass every `interval` seconds. A failed one is logged."""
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
