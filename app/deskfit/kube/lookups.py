"""Single objects that a request needs and the view may lack, because they were applied a moment ago."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial

from deskfit.fleet.fleet import State
from deskfit.kube.cache import ClusterCache
from deskfit.kube.cache_lock import CacheLock
from deskfit.kube.client import Api, ApiError, NotFound
from deskfit.model.fields import InvalidObject, Json
from deskfit.model.kinds import NAMESPACE, PROFILE, AnyKind, find_kind

_TIMEOUT = 2.0
# Names come from users' objects, some of which nothing has validated yet, and go into a path.
_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")
_API_VERSION = re.compile(r"([a-z0-9.]+/)?v[a-z0-9]{1,20}")


class LookupFailed(Exception):
    """It is not known whether the object exists. The text is fit to show to the requester."""


class Lookups:
    """Fetches single objects from the API server. Use it only on the event loop."""

    def __init__(self, api: Api, view: ClusterCache, lock: CacheLock) -> None:
        self.view = view
        self._api = api
        self._lock = lock
        self._threads = ThreadPoolExecutor(max_workers=8, thread_name_prefix="lookup")

    async def profile(self, name: str) -> None:
        if PROFILE in self.view.sync_status.states:
            await self._borrow(PROFILE, name)

    async def namespace(self, name: str) -> None:
        """Fetches a Namespace, whose labels choose the mode and the allowed profiles. A failed lookup is ignored."""
        if self.view.sync_status.states[NAMESPACE] is not State.UNREADABLE:
            with suppress(LookupFailed):
                await self._borrow(NAMESPACE, name)

    async def target(self, api_version: str, kind_name: str, namespace: str, name: str, version: object) -> Json | None:
        """Gets the workload that is being scaled: the cached copy if it has this resourceVersion, else the server's."""
        kind = find_kind(api_version, kind_name)
        if kind is None or kind.adapter is None:
            return None
        stored = self.view.workloads.get(kind, namespace, name)
        if stored and stored["metadata"].get("resourceVersion") == version:
            return stored
        if not _NAME.fullmatch(namespace) or not _API_VERSION.fullmatch(api_version):
            return None
        # A custom kind may be served in another version than the table's.
        return await self._get(replace(kind, api_version=api_version), namespace, name)

    async def _borrow(self, kind: AnyKind, name: str) -> None:
        if obj := await self._get(kind, "", name):
            try:
                await self._lock.write(partial(self.view.borrow, kind, obj))
            except InvalidObject as error:
                raise InvalidObject((), f"the {kind.name} {name} is invalid: {error}") from None

    async def _get(self, kind: AnyKind, namespace: str, name: str) -> Json | None:
        if not _NAME.fullmatch(name):
            return None
        get = partial(self._api.get, kind.path(namespace, name), timeout=_TIMEOUT)
        try:
            async with asyncio.timeout(_TIMEOUT):
                return await asyncio.get_running_loop().run_in_executor(self._threads, get)
        except NotFound:
            return None
        except (ApiError, TimeoutError) as error:
            status = error.status if isinstance(error, ApiError) else 0
            answer = f"answered HTTP {status}" if status else "did not answer"
            raise LookupFailed(f"the API server {answer} when asked for the {kind.name} {name}") from None
