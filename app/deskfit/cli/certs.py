"""`deskfit certs`: a certificate set for running the webhook outside a cluster, or for a Secret of one's own."""

import re
from datetime import timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated

import typer

_LOOPBACK = ["localhost", "127.0.0.1", "::1"]
_DNS_NAME = re.compile(r"(\*\.)?[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*", re.IGNORECASE | re.ASCII)


def certs(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", file_okay=False, help="Where to write tls.crt, tls.key and ca.crt.")
    ],
    hosts: Annotated[
        list[str] | None,
        typer.Option(
            "--host", help="A DNS name or IP address to serve; repeatable.", show_default=", ".join(_LOOPBACK)
        ),
    ] = None,
    days: Annotated[int, typer.Option(min=1, max=36500, help="How long the set is valid.")] = 365,
    force: Annotated[bool, typer.Option("--force", help="Replace a set that is already there.")] = False,
) -> None:
    """Make a CA and a certificate for serve --cert-dir."""
    from deskfit.webhook.certificates.issuing import AUTHORITIES, CERTIFICATE, KEY, write_local_set

    hosts = hosts or _LOOPBACK
    for host in hosts:
        if not _is_host(host):
            raise typer.BadParameter(f"{host!r} is not a DNS name or an IP address", param_hint="--host")
    try:
        for name in (KEY, CERTIFICATE, AUTHORITIES):
            if (folder / name).exists() and not force:
                raise typer.BadParameter(f"{folder / name} exists; --force replaces it", param_hint="DIR")
        write_local_set(folder, hosts, timedelta(days=days))
    except OSError as error:
        raise typer.BadParameter(f"cannot write to {folder}: {error.strerror}", param_hint="DIR") from None
    typer.echo(f"Wrote {CERTIFICATE}, {KEY} and {AUTHORITIES} to {folder}, valid for {', '.join(hosts)}")


def _is_host(text: str) -> bool:
    try:
        ip_address(text)
    except ValueError:
        return bool(_DNS_NAME.fullmatch(text))
    return True
