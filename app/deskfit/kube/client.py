"""A thin client for the Kubernetes API: paths in, plain dicts out.

The official package does the login, so every kind of kubeconfig works. Its generated models are bypassed, since they
cost several times the CPU and memory of raw JSON. Callers see only the errors defined here.
"""

import os
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlencode

import orjson
from urllib3 import BaseHTTPResponse, HTTPHeaderDict, PoolManager, Retry, Timeout
from urllib3.exceptions import HTTPError, InvalidHeader

from deskfit.kube import login

Json = dict[str, Any]

PAGE_SIZE = 500
_CONNECT_TIMEOUT = 5.0
# A watch holds its connection, and the live view keeps one for each kind.
_CONNECTIONS = 48
_LARGEST_PAGE = 8 << 20  # bytes; past it, the next page is asked to be shorter
_MOST_RETRIES = 10  # as in client-go
_LONGEST_RETRY_AFTER = 300.0
_JSON = "application/json"
_METADATA_ONLY = f"{_JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1,{_JSON}"


class ApiError(Exception):
    """A call failed. `status` is the HTTP status, or 0 if there was no answer."""

    def __init__(self, message: str, status: int = 0, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after  # the seconds that the API server asked to be left alone for


def retry_after(error: Exception) -> float:
    return (error.retry_after or 0) if isinstance(error, ApiError) else 0


class LoginError(ApiError):
    """There are no usable credentials, or the API server does not accept them."""


class Unreachable(ApiError):
    """The API server did not answer, or the answer broke off."""


class Forbidden(ApiError):
    """RBAC does not allow the call."""


class NotFound(ApiError):
    """There is no such object, or its kind is not installed."""


class Conflict(ApiError):
    """The object already exists, or has changed since it was read."""


class Expired(ApiError):
    """The resourceVersion or the continue token is too old: list again."""


_ERRORS: dict[int, type[ApiError]] = {401: LoginError, 403: Forbidden, 404: NotFound, 409: Conflict, 410: Expired}


@dataclass(frozen=True)
class Page:
    """Part of a list. Items of built-in kinds carry no `kind` or `apiVersion`. Watch from `resource_version`."""

    items: list[Json]
    resource_version: str
    size: int = 0  # in bytes


@dataclass(frozen=True)
class Event:
    """A watch event. `type` is ADDED, MODIFIED, DELETED or BOOKMARK; a bookmark's object has only a resourceVersion."""

    type: str
    object: Json
    size: int = 0  # in bytes


def runs_in_cluster() -> bool:
    return bool(os.environ.get("KUBERNETES_SERVICE_HOST"))


class Api:
    """A client for one cluster. Threads may share it. Making one sends no request.

    A failed call is repeated only if the API server asks for that with Retry-After, and its timeout leaves the time.
    """

    def __init__(self, configuration: Any, namespace: str, headers: tuple[tuple[str, str], ...] = ()) -> None:
        configuration.connection_pool_maxsize = _CONNECTIONS
        self.host: str = configuration.host.rstrip("/")
        self.namespace = namespace
        self._configuration, self._headers = configuration, headers
        self._pool: tuple[str | None, PoolManager] | None = None
        self._login_lock = threading.Lock()

    @classmethod
    def from_kubeconfig(cls, path: Path | None = None, context: str | None = None) -> Self:
        """Logs in as kubectl would: without `path`, by $KUBECONFIG or ~/.kube/config."""
        location = str(path or os.environ.get("KUBECONFIG") or "~/.kube/config")
        if not any(Path(part).expanduser().exists() for part in location.split(os.pathsep)):
            raise LoginError(f"the kubeconfig {location} does not exist")
        try:
            return cls(*login.from_kubeconfig(location, context))
        except Exception as error:  # the loader lets through whatever a damaged file causes
            raise LoginError(f"cannot use the kubeconfig {location}: {_login_problem(error)}") from error

    @classmethod
    def in_cluster(cls) -> Self:
        try:
            return cls(*login.in_cluster())
        except Exception as error:
            raise LoginError(f"cannot use the Pod's ServiceAccount: {error}") from error

    def get(self, path: str, *, timeout: float = 10, metadata_only: bool = False) -> Json:
        return self._call("GET", path, timeout=timeout, accept=_METADATA_ONLY if metadata_only else _JSON)

    def pages(
        self, path: str, query: Mapping[str, str] | None = None, *, size: int = PAGE_SIZE, timeout: float = 60
    ) -> Iterator[Page]:
        """A consistent list, fetched a page at a time. There is always at least one page."""
        parameters = {**(query or {}), "limit": str(size)}
        while True:
            with self._transport_errors():
                text = self._send("GET", f"{path}?{urlencode(parameters)}", timeout=timeout).data
            listing = self._parse(text)
            items, metadata = listing.get("items") or [], listing.get("metadata", {})
            yield Page(items, metadata.get("resourceVersion", ""), len(text))
            if not metadata.get("continue"):
                return
            fitting = len(items) * _LARGEST_PAGE // len(text) if items else size
            parameters |= {"continue": metadata["continue"], "limit": str(max(1, min(size, fitting)))}

    def watch(
        self, path: str, resource_version: str, query: Mapping[str, str] | None = None, *, seconds: int = 60
    ) -> Iterator[Event]:
        """Watches for changes after `resource_version`, until the API server ends the stream after `seconds`.

        The watch is open when this returns. Silence is normal, but a stream that outlasts its time is `Unreachable`.
        """
        parameters = {
            **(query or {}),
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": resource_version,
            "timeoutSeconds": str(seconds),
        }
        with self._transport_errors():
            response = self._send("GET", f"{path}?{urlencode(parameters)}", timeout=seconds + _CONNECT_TIMEOUT)
        return self._events(path, response)

    def create(self, path: str, body: Json) -> Json:
        return self._call("POST", path, body)

    def replace(self, path: str, body: Json) -> Json:
        return self._call("PUT", path, body)

    def patch(self, path: str, patch: Json | list[Json]) -> Json:
        """Patches an object. A dict is a merge patch, and a list a JSON Patch."""
        style = "merge" if isinstance(patch, dict) else "json"
        return self._call("PATCH", path, patch, content_type=f"application/{style}-patch+json")

    def delete(self, path: str, *, uid: str, resource_version: str | None = None, orphan: bool = False) -> None:
        """Deletes the object with this UID. Raises Conflict if its UID or its version is another by now."""
        options: Json = {"preconditions": {"uid": uid, "resourceVersion": resource_version}}
        self._call("DELETE", path, options | ({"propagationPolicy": "Orphan"} if orphan else {}))

    def _events(self, path: str, response: BaseHTTPResponse) -> Iterator[Event]:
        try:
            with self._transport_errors():
                for line in response:
                    event = self._parse(line)
                    if event["type"] == "ERROR":  # an expired watch is HTTP 200 with this inside
                        raise _error(f"watching {path}", event["object"].get("code", 500), event["object"])
                    yield Event(event["type"], event["object"], len(line))
        finally:
            response.close()
            response.release_conn()

    def _call(self, method: str, path: str, body: object = None, *, timeout: float = 10, **options: str) -> Json:
        with self._transport_errors():
            return self._parse(self._send(method, path, body, timeout=timeout, **options).data)

    def _send(self, method: str, path: str, body: object = None, *, timeout: float, **options: str) -> BaseHTTPResponse:
        deadline = time.monotonic() + timeout
        for _ in range(_MOST_RETRIES):
            try:
                return self._send_once(method, path, body, timeout=timeout, **options)
            except ApiError as error:
                if error.retry_after is None or time.monotonic() + error.retry_after >= deadline:
                    raise
                time.sleep(error.retry_after)
        return self._send_once(method, path, body, timeout=timeout, **options)

    def _send_once(
        self, method: str, path: str, body: object, *, timeout: float, content_type: str = _JSON, accept: str = _JSON
    ) -> BaseHTTPResponse:
        pool, credentials = self._login()
        headers = HTTPHeaderDict(
            {"Accept": accept, "Content-Type": content_type, "User-Agent": "deskfit"} | credentials
        )
        headers.extend(self._headers)
        response = pool.request(
            method,
            self.host + path,
            body=None if body is None else orjson.dumps(body),
            headers=headers,
            timeout=Timeout(connect=min(timeout, _CONNECT_TIMEOUT), read=timeout),
            retries=False,
            preload_content=False,
        )
        if response.status >= 300:
            try:
                status = self._parse(response.data)
            except Unreachable:
                status = {"message": response.reason}
            raise _error(
                f"{method} {path.partition('?')[0]}", response.status, status, response.headers.get("Retry-After")
            )
        return response

    def _login(self) -> tuple[PoolManager, dict[str, str]]:
        # This re-reads a rotated token or reruns an exec plugin, and neither is safe in two threads at once.
        with self._login_lock:
            try:
                settings = self._configuration.auth_settings().values()
                certificate = self._configuration.cert_file  # an exec plugin may have replaced it
                if self._pool is None or self._pool[0] != certificate:
                    self._pool = (certificate, login.connection_pool(self._configuration))
            except Exception as error:
                raise LoginError(f"cannot log in to {self.host}: {_login_problem(error)}") from error
            return self._pool[1], {setting["key"]: setting["value"] for setting in settings if setting["value"]}

    def _parse(self, text: bytes) -> Json:
        try:
            value = orjson.loads(text)
        except orjson.JSONDecodeError:
            value = None
        if not isinstance(value, dict):
            raise Unreachable(f"{self.host} did not answer as a Kubernetes API server does")
        return value

    @contextmanager
    def _transport_errors(self) -> Iterator[None]:
        try:
            yield
        except (HTTPError, OSError) as error:
            raise Unreachable(f"cannot reach the API server at {self.host}: {error.__cause__ or error}") from error


def _login_problem(error: Exception) -> str:
    # A YAML error quotes the line, which may hold a credential.
    mark = getattr(error, "problem_mark", None)
    return f"line {mark.line + 1} is not valid YAML" if mark else str(error)


def _error(action: str, code: int, status: Json, header: str | None = None) -> ApiError:
    """Builds the ApiError for a failed call. The wait comes from Retry-After or, inside a watch, from the Status."""
    message = f"{action}: {status.get('message') or 'failed'} (HTTP {code})"
    asked = header or (status.get("details") or {}).get("retryAfterSeconds")
    wait = None
    if asked is not None and (code == 429 or code >= 500):
        with suppress(InvalidHeader):
            wait = min(Retry().parse_retry_after(str(asked)), _LONGEST_RETRY_AFTER)
    return _ERRORS.get(code, ApiError)(message, code, wait)
