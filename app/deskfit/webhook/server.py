"""Starts uvicorn from the options of `deskfit serve`, set up for an API server as its client."""

import logging
import os
import signal
import socket
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from types import FrameType

import uvicorn

from deskfit import __version__
from deskfit.engine.settings import Settings
from deskfit.kube.client import Api, Unreachable
from deskfit.kube.vanished import NodeRecord
from deskfit.logs import log_as_json
from deskfit.manifests.load import load_settings
from deskfit.webhook.app import build_app
from deskfit.webhook.certificates.issuing import CERTIFICATE
from deskfit.webhook.certificates.keeper import CertificateKeeper
from deskfit.webhook.certificates.reload import CertificateError, ReloadingContext
from deskfit.webhook.certificates.rotation import CA_LIFETIME, LEAF_LIFETIME
from deskfit.webhook.connections import ConnectionLimits, Listener
from deskfit.webhook.service import InputFiles, Service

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
        """Starts the shutdown. Unlike uvicorn's own, it does not raise the signal again, so the exit status is 0."""
        self.force_exit = self.should_exit and sig == signal.SIGINT
        self.should_exit = self._service.stopping = True


def listen(host: str, port: int) -> socket.socket:
    """Opens the listening socket. An empty host is every address of both families. Raises OSError."""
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


class CannotStart(Exception):
    """The webhook cannot start; the text says which option or file is wrong."""


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options of `deskfit serve`, named as the flags are. `live` says whether there is a cluster to watch."""

    live: bool
    host: str
    port: int
    shutdown_delay: int
    settings: Path | None
    profiles: Sequence[Path]
    cluster: Path | None
    kubeconfig: Path | None
    namespace: str | None
    state_configmap: str | None
    cert_dir: Path
    cert_secret: str | None
    service: str | None
    registration: str | None
    leaf_lifetime: timedelta | None
    ca_lifetime: timedelta | None
    client_ca: Path | None
    client_names: Sequence[str]
    claim_templates: bool
    no_reseat: bool


def serve(options: Options) -> None:
    """Runs the webhook until SIGTERM. Raises CannotStart, InputError, ApiError or OSError before it serves."""
    log_as_json()
    settings = load_settings(options.settings) if options.settings else Settings()
    settings = replace(settings, reseat=False) if options.no_reseat else settings
    files = InputFiles(settings, options.profiles, options.cluster)
    api = keeper = record = None
    if options.live:
        api = Api.from_kubeconfig(options.kubeconfig) if options.kubeconfig else Api.in_cluster()
        keeper = _start_keeper(api, options)
        if options.state_configmap:
            record = NodeRecord(api, options.namespace or api.namespace, options.state_configmap)
    try:
        tls = ReloadingContext(options.cert_dir, options.client_ca, options.client_names)
    except CertificateError as error:
        hint = "" if (options.cert_dir / CERTIFICATE).exists() else " (`deskfit certs DIR` makes a set)"
        raise CannotStart(f"{error}{hint}") from None
    service = Service(files, tls, api=api, record=record, keeper=keeper, claim_templates=options.claim_templates)
    run(service, listen(options.host, options.port), options.shutdown_delay)


def _start_keeper(api: Api, options: Options) -> CertificateKeeper | None:
    if not (options.cert_secret and options.service and options.registration):
        return None
    try:
        keeper = CertificateKeeper(
            api,
            namespace=options.namespace or api.namespace,
            secret=options.cert_secret,
            service=options.service,
            registration=options.registration,
            cert_dir=options.cert_dir,
            leaf_lifetime=LEAF_LIFETIME if options.leaf_lifetime is None else options.leaf_lifetime,
            ca_lifetime=CA_LIFETIME if options.ca_lifetime is None else options.ca_lifetime,
        )
    except ValueError as error:
        raise CannotStart(f"--leaf-lifetime and --ca-lifetime: {error}") from None
    try:
        keeper.ensure()
    except Unreachable:
        # A container that restarts while the API server is away goes on with the files that it had.
        if not (options.cert_dir / CERTIFICATE).exists():
            raise
    return keeper
