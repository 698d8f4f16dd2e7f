"""`deskfit serve`: the admission webhook."""

import re
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from deskfit.cli.terminal import UNREADABLE, complain

if TYPE_CHECKING:
    from deskfit.webhook.certificates.keeper import CertificateKeeper

_DURATION = re.compile(r"([0-9]{1,5})([smhd])")
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


def _duration(text: str) -> timedelta:
    match = _DURATION.fullmatch(text)
    if not match:
        raise typer.BadParameter(f"{text!r} is not a duration such as 90d, 12h, 5m or 30s")
    return timedelta(**{_UNITS[match[2]]: int(match[1])})


def serve(
    cert_dir: Annotated[Path, typer.Option(metavar="DIR", help="Holds tls.crt and tls.key; reloaded on change.")],
    host: Annotated[str, typer.Option(help="The address to listen on; empty for all of them.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")] = 8443,
    profiles: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="Take profiles from this file or folder, not from the cluster; repeatable."),
    ] = None,
    cluster: Annotated[Path | None, typer.Option(metavar="FILE", help="Judge against this snapshot.")] = None,
    kubeconfig: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Watch this cluster. In a Pod, the default is its own.")
    ] = None,
    settings: Annotated[Path | None, typer.Option(metavar="FILE", help="Modes, severities and GPU labels.")] = None,
    namespace: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Where its Secret, Service and ConfigMap are; by default its own."),
    ] = None,
    cert_secret: Annotated[
        str | None, typer.Option(metavar="NAME", help="Make and renew certificates, shared through this Secret.")
    ] = None,
    service: Annotated[str | None, typer.Option(metavar="NAME", help="The Service to make them for.")] = None,
    registration: Annotated[
        str | None, typer.Option(metavar="NAME", help="The webhook configurations whose caBundle to keep.")
    ] = None,
    leaf_lifetime: Annotated[
        timedelta | None, typer.Option(metavar="DURATION", parser=_duration, help="Of the server's certificate.")
    ] = None,
    ca_lifetime: Annotated[
        timedelta | None, typer.Option(metavar="DURATION", parser=_duration, help="Of the CA's certificate.")
    ] = None,
    state_configmap: Annotated[
        str | None, typer.Option(metavar="NAME", help="Remember vanished nodes across restarts in this ConfigMap.")
    ] = None,
    shutdown_delay: Annotated[
        int, typer.Option(metavar="SECONDS", min=0, help="How long to go on serving after SIGTERM.")
    ] = 0,
) -> None:
    """Run the admission webhook."""
    from deskfit.engine.settings import Settings
    from deskfit.sources.api import Api, runs_in_cluster
    from deskfit.sources.files.load import load_settings
    from deskfit.sources.live.vanished import NodeRecord
    from deskfit.webhook import server
    from deskfit.webhook.certificates.keeper import CertificateKeeper
    from deskfit.webhook.certificates.reload import CertificateError, ReloadingContext
    from deskfit.webhook.certificates.rotation import CA_LIFETIME, LEAF_LIFETIME
    from deskfit.webhook.inputs import InputFiles
    from deskfit.webhook.logs import log_as_json
    from deskfit.webhook.service import Service

    live = bool(kubeconfig) or (runs_in_cluster() and not cluster)
    keeping = (cert_secret, service, registration)
    for wrong, flag, cause in (
        (cluster and kubeconfig, "--cluster", "cannot be given with --kubeconfig"),
        (any(keeping) and not all(keeping), "--cert-secret", "goes with both --service and --registration"),
        ((leaf_lifetime or ca_lifetime) and not cert_secret, "--cert-secret", "is needed for a lifetime to apply"),
        (cert_secret and not live, "--cert-secret", "needs a live cluster"),
        (state_configmap and not live, "--state-configmap", "needs a live cluster"),
    ):
        if wrong:
            raise typer.BadParameter(cause, param_hint=flag)

    log_as_json()
    files = InputFiles(load_settings(settings) if settings else Settings(), profiles or (), cluster)
    api = None if not live else Api.from_kubeconfig(kubeconfig) if kubeconfig else Api.in_cluster()
    keeper = record = None
    if api and state_configmap:
        record = NodeRecord(api, namespace or api.namespace, state_configmap)
    if api and cert_secret and service and registration:
        try:
            keeper = CertificateKeeper(
                api,
                namespace=namespace or api.namespace,
                secret=cert_secret,
                service=service,
                registration=registration,
                cert_dir=cert_dir,
                leaf_lifetime=LEAF_LIFETIME if leaf_lifetime is None else leaf_lifetime,
                ca_lifetime=CA_LIFETIME if ca_lifetime is None else ca_lifetime,
            )
        except ValueError as error:
            raise typer.BadParameter(str(error), param_hint="--leaf-lifetime") from None
        _first_certificates(keeper, cert_dir)
    try:
        tls = ReloadingContext(cert_dir)
    except CertificateError as error:
        complain(f"{error} (`deskfit certs DIR` makes a set)")
        raise typer.Exit(UNREADABLE) from None
    webhook = Service(files, tls, api=api, record=record, keeper=keeper)
    server.run(webhook, server.listen(host, port), shutdown_delay)


def _first_certificates(keeper: "CertificateKeeper", cert_dir: Path) -> None:
    """A container that restarts while the API server is away goes on with the files that it had."""
    from deskfit.sources.api import Unreachable
    from deskfit.webhook.certificates.local import CERTIFICATE

    try:
        keeper.ensure()
    except Unreachable:
        if not (cert_dir / CERTIFICATE).exists():
            raise
