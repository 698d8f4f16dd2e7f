"""`deskfit serve`: the admission webhook."""

import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from deskfit.cli.terminal import UNREADABLE, complain
from deskfit.kube.client import runs_in_cluster

_DURATION = re.compile(r"([0-9]{1,5})([smhd])")
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


def parse_duration(text: str) -> timedelta:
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
        timedelta | None, typer.Option(metavar="DURATION", parser=parse_duration, help="Of the server's certificate.")
    ] = None,
    ca_lifetime: Annotated[
        timedelta | None, typer.Option(metavar="DURATION", parser=parse_duration, help="Of the CA's certificate.")
    ] = None,
    client_ca: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Take reviews only from clients with a certificate from this CA."),
    ] = None,
    client_names: Annotated[
        list[str] | None,
        typer.Option("--client-name", metavar="NAME", help="And only with this common name; repeatable."),
    ] = None,
    state_configmap: Annotated[
        str | None, typer.Option(metavar="NAME", help="Remember vanished nodes across restarts in this ConfigMap.")
    ] = None,
    claim_templates: Annotated[
        bool, typer.Option("--claim-templates", help="Create the ResourceClaimTemplates that `allocation: dra` needs.")
    ] = False,
    no_reseat: Annotated[
        bool, typer.Option("--no-reseat", help="`deskfit reseat` does not run, so refuse profiles that queue.")
    ] = False,
    shutdown_delay: Annotated[
        int, typer.Option(metavar="SECONDS", min=0, help="How long to go on serving after SIGTERM.")
    ] = 0,
) -> None:
    """Run the admission webhook."""
    from deskfit.webhook import server  # FastAPI, uvicorn and cryptography, which no other command should wait for

    live = bool(kubeconfig) or (runs_in_cluster() and not cluster)
    keeping = (cert_secret, service, registration)
    for wrong, flag, cause in (
        (cluster and kubeconfig, "--cluster", "cannot be given with --kubeconfig"),
        (any(keeping) and not all(keeping), "--cert-secret", "goes with both --service and --registration"),
        ((leaf_lifetime or ca_lifetime) and not cert_secret, "--cert-secret", "is needed for a lifetime to apply"),
        (cert_secret and not live, "--cert-secret", "needs a live cluster"),
        (state_configmap and not live, "--state-configmap", "needs a live cluster"),
        (claim_templates and not live, "--claim-templates", "needs a live cluster"),
        (client_names and not client_ca, "--client-name", "needs --client-ca"),
    ):
        if wrong:
            raise typer.BadParameter(cause, param_hint=flag)

    options = server.Options(
        live=live,
        host=host,
        port=port,
        shutdown_delay=shutdown_delay,
        settings=settings,
        profiles=profiles or (),
        cluster=cluster,
        kubeconfig=kubeconfig,
        namespace=namespace,
        state_configmap=state_configmap,
        cert_dir=cert_dir,
        cert_secret=cert_secret,
        service=service,
        registration=registration,
        leaf_lifetime=leaf_lifetime,
        ca_lifetime=ca_lifetime,
        client_ca=client_ca,
        client_names=client_names or (),
        claim_templates=claim_templates,
        no_reseat=no_reseat,
    )
    try:
        server.serve(options)
    except server.CannotStart as error:
        complain(str(error))
        raise typer.Exit(UNREADABLE) from None
