"""Instant queries to Prometheus, or to anything that serves its HTTP API."""

import math
import socket
import ssl
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import orjson

_TIMEOUT_SECONDS = 20
_MOST_BYTES = 16 << 20  # an answer has about 100 bytes for each node


class PrometheusError(Exception):
    """There is no usable answer; the text says why."""


class Prometheus:
    """A Prometheus client. Raises PrometheusError for a bad URL. Each query rereads the token, which may rotate."""

    def __init__(self, url: str, *, token_file: Path | None = None, ca_file: Path | None = None) -> None:
        try:
            parts = urlsplit(url)
            host, port = parts.hostname, parts.port
        except ValueError:
            host = None
        if not host or parts.scheme not in ("http", "https") or parts.query or parts.fragment:
            raise PrometheusError("--prometheus must be a URL such as http://prometheus.monitoring:9090")
        if parts.username is not None:
            raise PrometheusError("--prometheus must not hold a password; use --token-file")
        self._url, self._path = url, parts.path.rstrip("/")
        self._token_file = token_file
        self._connect = partial(HTTPConnection, host, port or 80)
        if parts.scheme == "https":
            try:
                trust = ssl.create_default_context(cafile=ca_file)
            except OSError:
                raise PrometheusError(f"{ca_file} holds no PEM certificate") from None
            self._connect = partial(HTTPSConnection, host, port or 443, context=trust)

    def values_by(self, labels: Sequence[str], query: str) -> dict[str, float]:
        """The query's values, each under the first of these labels that its series has. Raises PrometheusError."""
        status, body = self._get(f"{self._path}/api/v1/query?{urlencode({'query': query})}")
        values: dict[str, float] = {}
        try:
            answer = orjson.loads(body)
            if answer["status"] != "success":
                raise PrometheusError(f"{self._url} refused the query: {str(answer['error'])[:300]}")
            for series in answer["data"]["result"]:
                name = next(filter(None, map(series["metric"].get, labels)), None)
                value = float(series["value"][1])
                if isinstance(name, str) and math.isfinite(value):
                    values[name] = max(value, values.get(name, value))
        except (ValueError, TypeError, LookupError, AttributeError):
            raise PrometheusError(f"{self._url} did not answer as Prometheus does (HTTP {status})") from None
        return values

    def _get(self, path: str) -> tuple[int, bytes]:
        """Sends a GET, and returns the status and body. Follows no redirect, which could take the token elsewhere."""
        try:
            with closing(self._connect(timeout=_TIMEOUT_SECONDS)) as connection:
                connection.request("GET", path, headers=self._credentials())
                with _cut_off(connection.sock, _TIMEOUT_SECONDS):
                    response = connection.getresponse()
                    return response.status, response.read(_MOST_BYTES)
        except (HTTPException, OSError, UnicodeError) as error:
            raise PrometheusError(f"cannot reach {self._url}: {error}") from None

    def _credentials(self) -> dict[str, str]:
        if not self._token_file:
            return {}
        try:
            token = self._token_file.read_text(errors="replace").strip()
        except OSError as error:
            raise PrometheusError(f"cannot read {self._token_file}: {error.strerror}") from None
        if not (token.isascii() and token.isprintable()):
            raise PrometheusError(f"{self._token_file} does not hold a bearer token")
        return {"Authorization": f"Bearer {token}"}


@contextmanager
def _cut_off(connection: socket.socket, seconds: float) -> Iterator[None]:
    """Limits a whole answer. A socket's own timeout starts again with every byte."""
    with socket.fromfd(connection.fileno(), connection.family, connection.type) as twin:
        timer, deadline = threading.Timer(seconds, _shut_down, [twin]), time.monotonic() + seconds
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            if time.monotonic() >= deadline:
                raise TimeoutError(f"its answer took more than {seconds:g} s")


def _shut_down(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
