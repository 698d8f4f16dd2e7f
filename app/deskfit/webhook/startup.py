"""From the options of `deskfit serve` to a running webhook."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from deskfit.engine.settings import Settings
from deskfit.kube.client import Api, Unreachable
from deskfit.kube.vanished import NodeRecord
from deskfit.logs import log_as_json
from deskfit.manifests.load import load_settings
from deskfit.webhook import server
from deskfit.webhook.certificates.issuing import CERTIFICATE
from deskfit.webhook.certificates.keeper import CertificateKeeper
from deskfit.webhook.certificates.reload import CertificateError, ReloadingContext
from deskfit.webhook.certificates.rotation import CA_LIFETIME, LEAF_LIFETIME
from deskfit.webhook.inputs import InputFiles
from deskfit.webhook.service import Service


class CannotStart(Exception):
    """The text says which option or file is wrong."""


@dataclass(frozen=True, kw_only=True)
class Options:
    """Named as the flags are. `live` says whether there is a cluster to watch."""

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


def serve(options: Options) -> None:
    """Returns after SIGTERM. Raises CannotStart, InputError, ApiError or OSError before it serves."""
    log_as_json()
    settings = load_settings(options.settings) if options.settings else Settings()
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
    server.run(service, server.listen(options.host, options.port), options.shutdown_delay)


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
