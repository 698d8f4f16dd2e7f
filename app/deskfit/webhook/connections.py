"""The port's connections, from accept to close, with the limits that uvicorn lacks.

uvicorn learns of a connection only after its TLS handshake, takes headers of any size, and times only the pause between
two requests. So connections are accepted here, and each is served by uvicorn's protocol with limits added.
"""

import asyncio
import logging
import socket
import ssl
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import Any

from uvicorn import Server
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from deskfit.webhook.certificates.reload import ReloadingContext

log = logging.getLogger(__name__)

MAY_REVIEW = "may_review"  # the key in a request's ASGI state
_HEADERS_TOO_LARGE = b"HTTP/1.1 431 Request Header Fields Too Large\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"
_SWEEPS_PER_GREETING = 10


@dataclass(frozen=True)
class ConnectionLimits:
    # An API server has up to 600 requests in flight by default, and a process may often open only 1,024 files.
    connections: int = 768
    header_bytes: int = 16 << 10  # of one request: all that is not its body
    header_fields: int = 100
    greeting_seconds: float = 10  # for a TLS handshake, and again for a request's headers
    request_seconds: float = 30  # for the body and the answer; the longest that an API server waits for a webhook
    # The API server keeps a connection for 90 s, even one that it never used, and a call that meets our close fails.
    idle_seconds: float = 120


class Connection(HttpToolsProtocol):
    """One client. The port closes it once `expires_at` has passed."""

    def __init__(self, server: Server, tls: ReloadingContext, limits: ConnectionLimits, peer: str) -> None:
        super().__init__(server.config, server.server_state, {})
        self.peer = peer
        self.expires_at = monotonic() + limits.greeting_seconds
        self.opened_at = monotonic()
        self.closed = self.loop.create_future()
        self.has_been_answered = False
        self._tls = tls
        self._limits = limits
        self._header_bytes = 0
        self._receiving = False

    @property
    def awaits_answer(self) -> bool:
        if self._receiving or self.cycle is None or self.transport.is_closing():
            return False
        return not self.cycle.response_started

    @property
    def may_review(self) -> bool:
        return bool(self.app_state.get(MAY_REVIEW))

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.app_state[MAY_REVIEW] = self._tls.accepts(transport.get_extra_info("peercert"))
        self._allow(self._limits.idle_seconds)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._unset_keepalive_if_required()  # after an error, uvicorn's timer would keep all this in memory
        if not self.closed.done():
            self.closed.set_result(None)

    def data_received(self, data: bytes) -> None:
        """Feeds the parser no more at a time than the header limit allows, as it buffers a header unseen."""
        while data and not self.transport.is_closing():
            allowance = self._limits.header_bytes - self._header_bytes
            part, data = data[:allowance], data[allowance:]
            self._header_bytes += len(part)  # `on_body` takes off what turns out to be body
            super().data_received(part)
            if self._header_bytes >= self._limits.header_bytes:
                self._refuse_headers()

    def on_message_begin(self) -> None:
        if self.cycle and not self.cycle.response_complete:
            raise ValueError("a pipelined request")  # which uvicorn would queue without limit; it now answers 400
        super().on_message_begin()
        self._receiving = True
        self._allow(self._limits.greeting_seconds)

    def on_header(self, name: bytes, value: bytes) -> None:
        if len(self.headers) == self._limits.header_fields:
            raise ValueError("too many headers")
        super().on_header(name, value)

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        self._allow(self._limits.request_seconds)

    def on_body(self, body: bytes) -> None:
        self._header_bytes -= len(body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._header_bytes, self._receiving = 0, False
        if self.cycle.response_complete:
            self._allow(self._limits.idle_seconds)

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self.has_been_answered = True
        if not self._receiving:
            self._allow(self._limits.idle_seconds)

    def abort(self) -> None:
        if self.transport:
            self.transport.abort()
        else:
            del self.parser  # no `connection_lost` will break their reference cycle

    def _allow(self, seconds: float) -> None:
        self.expires_at = monotonic() + seconds

    def _refuse_headers(self) -> None:
        if not self.transport.is_closing():
            self.transport.write(_HEADERS_TOO_LARGE)
            self.transport.close()


class Listener:
    """Accepts connections, and closes expired or surplus ones, telling `dropped` why. Runs on the event loop."""

    def __init__(
        self, server: Server, tls: ReloadingContext, limits: ConnectionLimits, dropped: Callable[[str], None]
    ) -> None:
        self._server = server
        self._tls = tls
        self._limits = limits
        self._dropped = dropped
        self._open: dict[Connection, asyncio.Task[None]] = {}

    def open(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        self._accepting = asyncio.create_task(self._accept(listener))
        self._sweeping = asyncio.create_task(self._sweep())

    def close(self) -> None:
        """Stops accepting. uvicorn calls this, and then closes the open connections itself."""
        self._accepting.cancel()

    async def wait_closed(self) -> None:
        await asyncio.wait([self._accepting])

    async def _accept(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        with listener:
            while True:
                try:
                    client, address = await loop.sock_accept(listener)
                except OSError as error:
                    log.warning("cannot accept a connection: %s", error.strerror)
                    await asyncio.sleep(0.1)
                    continue
                if len(self._open) >= self._limits.connections:
                    self._make_room()
                connection = Connection(self._server, self._tls, self._limits, address[0])
                self._open[connection] = asyncio.create_task(self._serve(connection, client, self._tls.context))

    async def _serve(self, connection: Connection, client: socket.socket, context: ssl.SSLContext) -> None:
        try:
            with suppress(OSError):  # the handshake failed
                await connection.loop.connect_accepted_socket(lambda: connection, client, ssl=context)
                await connection.closed
        finally:
            self._open.pop(connection, None)
            connection.abort()

    def _make_room(self) -> None:
        """Closes the least useful connection for a new one, so that a full port cannot keep the API server out."""
        self._dropped("full")
        held_by = Counter(connection.peer for connection in self._open)

        def merit(connection: Connection) -> tuple[bool, int, bool, bool, float]:
            certified = self._tls.asks_for_certificates and connection.may_review
            crowd = held_by[connection.peer]
            return certified, -crowd, connection.awaits_answer, connection.has_been_answered, connection.opened_at

        self._open.pop(min(self._open, key=merit)).cancel()

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(self._limits.greeting_seconds / _SWEEPS_PER_GREETING)
            now = monotonic()
            for connection in [connection for connection in self._open if connection.expires_at < now]:
                self._dropped("timeout")
                self._open.pop(connection).cancel()
