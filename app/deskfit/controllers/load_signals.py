"""What is measured, as PromQL over the DCGM exporter's default counters, and when it puts a label on a node."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

from deskfit.profiles.schema import LOAD_LABELS

# The exporter has renamed its label for the node, and both spellings are in use.
NODE_LABELS = ("hostname", "Hostname")
_DEVICE_LABELS = ("gpu", "GPU_I_ID")  # a card, and a MIG instance of it
# For a value that DCGM does not have, some exporters publish its marker, which is near 2^63.
_LARGEST_REAL_VALUE = 10**9
_STEPS = 10  # points in the window that are averaged
_FEWEST_STEPS = _STEPS // 2  # so that a node's first sample is not taken for its average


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
        """The label itself is the state of the hysteresis, so a restart or a single pass needs no other."""
        return {
            node
            for node, value in values.items()
            if value >= signal.threshold or (node in labelled and value > signal.threshold - self.hysteresis)
        }

    def _current(self, metric: str) -> str:
        """One recent value for each device. The exporter starts a new series whenever a device's pods change."""
        series = f"{metric}{{{','.join(self.matchers)}}}"
        device = ", ".join((*self.node_labels, *_DEVICE_LABELS))
        recent = f"timestamp({series}) > time() - {self.max_age.total_seconds():.0f}"
        return f"max by ({device}) ({series} < {_LARGEST_REAL_VALUE} and {recent})"

    def _by_node(self, aggregate: str, current: str) -> str:
        milliseconds = self.window // timedelta(milliseconds=1)
        history = f"({current})[{milliseconds}ms:{milliseconds // _STEPS}ms]"
        devices = f"avg_over_time({history}) and count_over_time({history}) >= {_FEWEST_STEPS} and ({current})"
        return f"{aggregate} by ({', '.join(self.node_labels)}) ({devices})"
