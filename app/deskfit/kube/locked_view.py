"""A watched cluster for a controller with one thread of work. Unlike the webhook, it can afford a plain lock."""

import threading
from collections.abc import Callable

from deskfit.engine.engine import Engine
from deskfit.fleet.fleet import State
from deskfit.kube.cache import ClusterCache
from deskfit.kube.client import Api
from deskfit.kube.listing import key_of
from deskfit.kube.reflector import Reflector
from deskfit.model.fields import Json
from deskfit.model.kinds import PLACEMENT_KINDS, POD, PROFILE, AnyKind


class LockedView:
    """Hold `lock` to read the engine. `on_pod` is called under it after each change to a Pod."""

    def __init__(self, api: Api, engine: Engine, *, with_profiles: bool) -> None:
        kinds = [kind for kind in PLACEMENT_KINDS if with_profiles or kind is not PROFILE]
        self.engine, self.cache = engine, ClusterCache(engine, kinds)
        self.cache.adopt(engine)
        self.lock, self.changed = threading.RLock(), threading.Event()
        self.on_pod: Callable[[tuple[str, str], Json | None], None] = lambda _key, _pod: None
        self._reflectors = {kind: Reflector(api, kind, self) for kind in kinds}

    def start(self, stop: threading.Event) -> None:
        for kind, reflector in self._reflectors.items():
            threading.Thread(target=reflector.run, args=[stop], name=kind.name, daemon=True).start()

    @property
    def is_read(self) -> bool:
        return self.cache.has_read(self._reflectors)

    # The reflectors' sink

    def held(self, kind: AnyKind) -> dict[str, set[str]]:
        with self.lock:
            return self.cache.held(kind)

    def put(self, kind: AnyKind, obj: Json, size: int) -> None:
        with self.lock:
            self.cache.put(kind, obj)
            self._note(kind, key_of(obj), obj)

    def remove(self, kind: AnyKind, namespace: str, name: str) -> None:
        with self.lock:
            self.cache.remove(kind, namespace, name)
            self.cache.expire()
            self._note(kind, (namespace, name), None)

    def listed(self, kind: AnyKind) -> None:
        pass

    def report(self, kind: AnyKind, state: State) -> None:
        with self.lock:
            self.cache.report(kind, state)
        self.changed.set()

    def _note(self, kind: AnyKind, key: tuple[str, str], obj: Json | None) -> None:
        if kind is POD:
            self.on_pod(key, obj)
        self.changed.set()
