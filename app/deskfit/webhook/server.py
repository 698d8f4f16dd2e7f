"""uvicorn, set up for an API server as its client."""

import logging
import os
import signal
import socket
import sys
from types import FrameType

import uvicorn

from deskfit import __version__
from deskfit.webhook.app import build_app
from deskfit.webhook.connections import ConnectionLimits, Listener
from deskfit.webhook.service import Service

log = logging.getLogger(__name__)

_LAST_ANSWERS_SECONDS = 10
_BACKLOG = 2048
# How long the event loop waits, each time, for a thread that is computing. Python's default is 5 ms.
_SWITCH_SECONDS = 0.0002


class Server(uvicorn.Server):
    """Serves until SIGTERM, and then for `shutdown_delay` seconds more: requests come until the endpoint is dropped."""

    def __init__(
        self, service: Service, listener: socket.socket, limits: ConnectionLimits, shutdown_delay: int = 0
    ) -> None:
        config = uvicorn.Config(
            build_app(service),
            interface="asgi3",
            ws="none",
            lifespan="on",
            timeout_keep_alive=int(limits.idle_seconds),
            timeout_lame_duck=shutdown_delay,
            timeout_graceful_shutdown=_LAST_ANSWERS_SECONDS,
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
        )
        super().__init__(config)
        self._service = service
        self._listener = listener
        self._port = Listener(self, service.tls, limits, service.metrics.dropped)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets=[])  # the port accepts in uvicorn's place
        self._port.open(self._listener)
        self.servers.append(self._port)  # type: ignore[arg-type]

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Unlike uvicorn's own, this does not raise the signal again at the end, so the exit status is 0."""
        self.force_exit = self.should_exit and sig == signal.SIGINT
        self.should_exit = self._service.stopping = True


def listen(host: str, port: int) -> socket.socket:
    """An empty host is every address of both families. Raises OSError."""
    try:
        both = host in ("", "::") and socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=_BACKLOG, dualstack_ipv6=both)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise OSError(f"cannot listen on {host}:{port}: {cause}") from None


def run(service: Service, listener: socket.socket, shutdown_delay: int) -> None:
    sys.setswitchinterval(_SWITCH_SECONDS)
    host, port = listener.getsockname()[:2]
    log.info("serving", extra={"fields": {"host": host, "port": port, "version": __version__}})
    Server(service, listener, ConnectionLimits(), shutdown_delay).run()
    log.info("stopped")
