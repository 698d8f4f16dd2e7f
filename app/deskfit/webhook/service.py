"""The running webhook: its parts put together, and the files and certificates that it follows in the background."""

import asyncio
import logging
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from prometheus_client.core import Metric

from deskfit.engine.engine import Engine
from deskfit.engine.settings import Settings
from deskfit.fleet.fleet import State
from deskfit.kube.cache_lock import CacheLock
from deskfit.kube.client import Api
from deskfit.kube.cluster import LiveCluster
from deskfit.kube.lookups import Lookups
from deskfit.kube.vanished import NodeRecord
from deskfit.manifests.load import load_cluster, load_profiles
from deskfit.manifests.text import InputError
from deskfit.model.fields import Json
from deskfit.model.kinds import INJECTION_KINDS
from deskfit.reports.status import profile_status
from deskfit.webhook import garbage
from deskfit.webhook.certificates.keeper import CertificateKeeper
from deskfit.webhook.certificates.reload import ReloadingContext
from deskfit.webhook.claim_templates import ClaimTemplates
from deskfit.webhook.metrics import Metrics, counter, gauge, seat_metrics
from deskfit.webhook.reviewer import Reviewer

_Stamps = list[tuple[Path, int, int, int]]
log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0
# A replica that can inject waits this long for the rest of its view, so that an upgrade leaves no gap in validation.
_READY_WITHOUT_PODS_AFTER = 10.0
_CHANGES_PER_FREEZE = 2000


class InputFiles:
    def __init__(self, settings: Settings, profiles: Sequence[Path], cluster: Path | None) -> None:
        self.failures = 0
        self.profiles, self.cluster = profiles, cluster
        self._settings = settings
        self._paths = [*profiles, *filter(None, [cluster])]
        self._read: _Stamps = []
        self._seen: _Stamps = []

    def load(self) -> Engine:
        """A new engine with all that the files hold. Raises InputError."""
        self._read = self._stamps()
        engine = Engine(self._settings)
        if self.cluster:
            load_cluster(engine, self.cluster)
        load_profiles(engine, self.profiles)  # last, so that they take the place of the snapshot's
        return engine

    def poll(self) -> Engine | None:
        """A new engine, if the files have changed and then stayed the same from one call to the next."""
        earlier, self._seen = self._seen, self._stamps()
        if self._seen == self._read or self._seen != earlier:
            return None
        try:
            engine = self.load()
        except InputError as error:
            self.failures += 1
            log.error("keeping the last good profiles and cluster: %s", error)
            return None
        log.info("read the changed files again", extra={"fields": {"profiles": len(engine.profiles)}})
        return engine

    def _stamps(self) -> _Stamps:
        stamps = []
        for path in self._paths:
            for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
                try:
                    if file.is_file():
                        status = file.stat()  # follows links, which is how a mounted ConfigMap changes
                        stamps.append((file, status.st_ino, status.st_size, status.st_ctime_ns))
                except OSError:
                    continue
        return stamps


class Service:
    """Holds the webhook's parts, and runs their background tasks. Raises InputError if the files cannot be read."""

    def __init__(
        self,
        files: InputFiles,
        tls: ReloadingContext,
        *,
        api: Api | None = None,
        record: NodeRecord | None = None,
        keeper: CertificateKeeper | None = None,
        claim_templates: bool = False,
    ) -> None:
        self.tls = tls
        self.stopping = False
        self._files = files
        self._keeper = keeper
        self._lock = CacheLock()
        self._stop = threading.Event()
        self._live = lookups = None
        self._synced = api is None
        self._can_inject_since: float | None = None
        self._snapshot_seats: dict[str, Json] = {}
        engine = files.load()
        if api:
            self._live = LiveCluster(api, engine, self._lock, with_profiles=not files.profiles, record=record)
            self._live.view.adopt(engine)
            lookups = Lookups(api, self._live.view, self._lock)
        self.metrics = Metrics(self._state, self._failures)
        self._templates = ClaimTemplates(api, self._lock) if api and claim_templates else None
        self.reviewer = Reviewer(engine, self._lock, self.metrics, lookups, self._templates)

    def why_unready(self) -> str | None:
        """Says why this replica is not ready; None if it is.

        Losing the view later does not count: every replica would lose it at once, and labelled Pods fail closed.
        """
        if self.stopping:
            return "shutting down"
        since = self._can_inject_since
        if self._synced or (since is not None and time.monotonic() - since > _READY_WITHOUT_PODS_AFTER):
            return None
        return "reading the cluster"

    @asynccontextmanager
    async def running(self, _app: object) -> AsyncIterator[None]:
        self._lock.open()
        garbage.freeze_survivors()
        threading.Thread(target=self._poll_certificate, name="certificate", daemon=True).start()
        threading.Thread(target=self._poll_files, name="files", daemon=True).start()
        if self._keeper:
            threading.Thread(target=self._keeper.run, args=[self._stop], name="keeper", daemon=True).start()
        syncing = asyncio.create_task(self._sync(self._live)) if self._live else None
        collecting = asyncio.create_task(garbage.collect_in_small_steps())
        tidying = asyncio.create_task(self._templates.run(lambda: self.reviewer.engine)) if self._templates else None
        try:
            yield
        finally:
            self._stop.set()
            collecting.cancel()
            if tidying:
                tidying.cancel()
            if syncing:
                syncing.cancel()

    async def _sync(self, live: LiveCluster) -> None:
        live.start(self._stop)
        frozen_at = 0
        while not live.view.has_read(live.reflectors):
            if self._can_inject_since is None and live.view.has_read(INJECTION_KINDS):
                self._can_inject_since = time.monotonic()
            if live.view.changes - frozen_at > _CHANGES_PER_FREEZE:
                frozen_at = live.view.changes
                garbage.freeze_survivors()
            await asyncio.sleep(0.05)
        garbage.freeze_survivors()
        self._synced = True

    def _poll_certificate(self) -> None:
        while not self._stop.wait(_POLL_SECONDS):
            self.tls.poll()

    def _poll_files(self) -> None:
        counted = None
        while not self._stop.wait(_POLL_SECONDS / 2):
            try:
                if not self._live and counted is not self.reviewer.engine:
                    counted = self.reviewer.engine
                    self._count_seats(counted)
                if engine := self._files.poll():
                    self._lock.submit(partial(self._switch_to, engine))
            except Exception:
                self._files.failures += 1
                log.exception("keeping the last good profiles and cluster")

    def _count_seats(self, engine: Engine) -> None:
        """Counts each profile's seats for the metrics. A snapshot does not change, so once is enough."""
        names = () if engine.blind else list(engine.profiles)
        self._snapshot_seats = {
            name: self._lock.fetch(partial(profile_status, engine.context(), name)) for name in names
        }

    def _switch_to(self, engine: Engine) -> None:
        if self._live:
            self._live.view.adopt(engine)
        else:
            self.reviewer.engine = engine
            garbage.start_afresh()

    def _failures(self) -> dict[str, int]:
        keeping = self._keeper.failures if self._keeper else 0
        failures = {"reload": self._files.failures, "certificate": self.tls.failures + keeping}
        if self._templates:
            failures["claim-templates"] = self._templates.failures
        if live := self._live:
            failures |= {"watch": sum(reflector.failures for reflector in live.reflectors.values()), **live.failures}
        return failures

    def _state(self) -> Iterator[Metric]:
        engine, expiry = self.reviewer.engine, self.tls.expires_at.timestamp()
        held = {
            "Node": engine.fleet.nodes.present.bit_count(),
            "VanishedNode": engine.fleet.nodes.vanished.bit_count(),
            "Pod": len(engine.fleet.pods),
            "DesktopProfile": len(engine.profiles),
        }
        yield gauge("certificate_expiry_timestamp_seconds", "When the served certificate expires", (), {(): expiry})
        yield gauge("view_current", "1 if verdicts rest on a current view", (), {(): engine.blind is None})
        yield gauge("view_objects", "Objects in the view", ("kind",), held)
        yield from seat_metrics(self._live.seats if self._live else self._snapshot_seats)
        if live := self._live:
            unreadable = {kind.name: state is State.UNREADABLE for kind, state in live.view.sync_status.states.items()}
            lists = {kind.name: reflector.lists for kind, reflector in live.reflectors.items()}
            yield gauge("view_age_seconds", "Time since the view was last current", (), {(): live.view.age})
            yield gauge("view_unreadable", "1 for a kind that cannot be listed", ("kind",), unreadable)
            clipped = Counter(kind for kind, *_ in tuple(live.view.clipped))
            yield gauge("view_clipped_objects", "Objects that are too large to hold whole", ("kind",), clipped)
            yield counter("view_lists", "Whole lists read", ("kind",), lists)
