"""The files behind --profiles and --cluster. They are read again when they change; a bad version is passed over."""

import logging
from collections.abc import Sequence
from pathlib import Path

from deskfit.engine.engine import Engine
from deskfit.engine.settings import Settings
from deskfit.manifests.errors import InputError
from deskfit.manifests.load import load_cluster, load_profiles

log = logging.getLogger(__name__)

_Stamps = list[tuple[Path, int, int, int]]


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
