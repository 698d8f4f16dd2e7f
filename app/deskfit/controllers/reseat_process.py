"""Runs `deskfit reseat` as a process: its view, its Lease, its metrics and its end."""

import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from deskfit.admission.reseating import Action, Move
from deskfit.controllers.events import Events
from deskfit.controllers.pod_actions import BarePods
from deskfit.controllers.reseat import Reseater
from deskfit.engine.engine import Engine
from deskfit.engine.settings import Settings
from deskfit.kube.cache import ClusterCache
from deskfit.kube.client import Api, ApiError
from deskfit.kube.lease import LEASE_SECONDS, Lease
from deskfit.kube.locked_view import LockedView
from deskfit.manifests.load import load_profiles, load_settings

log = logging.getLogger(__name__)

_PATIENCE = 2 * LEASE_SECONDS  # of a single pass: for the Lease, for a silent API server, and for saved Pods


@dataclass(frozen=True, kw_only=True)
class ReseatOptions:
    """The options of `deskfit reseat`, named as the flags are."""

    bare_pods: bool
    dry_run: bool
    namespace: str | None
    name: str
    profiles: Sequence[Path]
    settings: Path | None
    metrics_host: str
    metrics_port: int | None


class ReseatProcess(Collector):
    """`say` is given one line for each move. Raises InputError."""

    def __init__(self, api: Api, options: ReseatOptions, say: Callable[[str], None]) -> None:
        engine = Engine(load_settings(options.settings) if options.settings else Settings())
        load_profiles(engine, options.profiles)
        namespace = options.namespace or api.namespace
        self._api, self._options, self._say, self._stop = api, options, say, threading.Event()
        self._view = LockedView(api, engine, with_profiles=not options.profiles)
        self._lease = Lease(api, namespace, options.name)
        self._events = None if options.dry_run else Events(api)
        self._bare_pods = BarePods(api, namespace, options.name) if options.bare_pods else None
        self._reseater = Reseater(api, self._view, self._events, self._bare_pods, self._report)
        self._said: set[str] = set()

    def run(self) -> None:
        """Runs until SIGTERM. A move that has begun is finished."""
        for ending in (signal.SIGTERM, signal.SIGINT):
            signal.signal(ending, lambda *_: self._stop.set())
        if self._options.metrics_port is not None:
            registry = CollectorRegistry()
            for collector in (self, ProcessCollector(registry=None)):
                registry.register(collector)
            start_http_server(self._options.metrics_port, self._options.metrics_host, registry)
        self._view.start(self._stop)
        if not self._options.dry_run:
            threading.Thread(target=self._lease.keep, args=[self._stop], name="lease", daemon=True).start()
        try:
            self._reseater.run(self._may_act, self._stop)
        finally:
            self._end()

    def once(self) -> None:
        """Makes one pass. Raises ApiError."""
        self._api.get("/version")  # the reflectors would try for ever
        self._view.start(self._stop)
        try:
            self._await(
                lambda: self._view.is_read and not self._view.engine.blind, "cannot read the cluster", self._view.cache
            )
            if self._events:
                self._await(self._lease.try_to_hold, f"another process holds the Lease {self._options.name}")
                threading.Thread(target=self._lease.keep, args=[self._stop], name="lease", daemon=True).start()
            if self._events and self._bare_pods:
                self._bare_pods.recall()
            self._reseater.one_pass(self._may_act, most=None)
            if self._events and (bare_pods := self._bare_pods):
                self._await(bare_pods.finish, f"a Pod is refused, and is saved in the Secret {self._options.name}")
            if self._events:
                self._reseater.hand_on_seats()
                self._events.flush()
        finally:
            self._end()

    def _await(self, is_done: Callable[[], bool], otherwise: str, cache: ClusterCache | None = None) -> None:
        """Waits for as long as the cache keeps filling, and then a little more."""
        changes, deadline = 0, time.monotonic() + _PATIENCE
        while not is_done():
            if cache and cache.changes != changes and not self._view.is_read:
                changes, deadline = cache.changes, time.monotonic() + _PATIENCE
            if time.monotonic() > deadline:
                raise ApiError(otherwise)
            time.sleep(0.1)

    def _end(self) -> None:
        self._stop.set()
        if not self._options.dry_run:
            self._lease.release()

    def _may_act(self) -> bool:
        return not self._stop.is_set() and self._view.is_read and (self._options.dry_run or self._lease.is_held)

    def _report(self, move: Move, gpu: str) -> None:
        what = {
            Action.LIFT_GATE: f"lifted the gate, for {gpu}"
            if gpu
            else "lifted the gate, as its profile does not queue",
            Action.MAKE_ANEW: f"made anew, for {gpu}" if gpu else "made anew, to exclude a pool",
            Action.TELL: f"left alone, though {gpu} is free",
        }[move.action]
        line = f"pod {move.pod.namespace}/{move.pod.name}: {what}"
        if not self._options.dry_run:
            self._say(line)
        elif line not in self._said:
            self._said.add(line)
            self._say(f"{line} (dry run)")

    def collect(self) -> Iterator[Metric]:
        is_active = self._may_act() and not self._options.dry_run and not self._view.engine.blind
        yield GaugeMetricFamily("deskfit_reseat_active", "1 if it holds the Lease and a current view", is_active)
        yield GaugeMetricFamily("deskfit_reseat_pass_seconds", "CPU time of the last pass", self._reseater.pass_seconds)
        saved = len(self._bare_pods.saved) if self._bare_pods else 0
        yield GaugeMetricFamily("deskfit_reseat_saved_pods", "Bare Pods that are yet to be created again", saved)
        moves = CounterMetricFamily("deskfit_reseat_moves", "Moves, by their outcome", labels=["outcome"])
        for outcome, number in self._reseater.moves.items():
            moves.add_metric([outcome], number)
        meaning = "1 for an owner whose Pods keep missing their seat"
        owners = GaugeMetricFamily("deskfit_reseat_backing_off", meaning, labels=["owner_namespace", "owner"])
        for namespace, owner in self._reseater.tracker.named_owners:
            owners.add_metric([namespace, "/".join(owner)], 1)
        yield from (moves, owners)
