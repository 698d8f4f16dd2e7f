"""`deskfit reseat`: gives waiting desktops the seats that come free."""

import logging
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from deskfit.kube.client import Api, runs_in_cluster
from deskfit.logs import log_as_json
from deskfit.model.wording import counted, printable

log = logging.getLogger(__name__)


def reseat(
    bare_pods: Annotated[
        bool, typer.Option("--bare-pods", help="Also make Pods anew that have no controller, under the same name.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what it would do, and write nothing.")] = False,
    once: Annotated[bool, typer.Option("--once", help="Make one pass.")] = False,
    lift_gates: Annotated[
        bool, typer.Option("--lift-gates", help="Let every queued desktop go to the scheduler, and end.")
    ] = False,
    namespace: Annotated[
        str | None, typer.Option(metavar="NAME", help="Where its Lease and Secret are; by default its own.")
    ] = None,
    name: Annotated[str, typer.Option("--name", metavar="NAME", help="Of that Lease and Secret.")] = "deskfit-reseat",
    kubeconfig: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The cluster. In a Pod, the default is its own.")
    ] = None,
    profiles: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="Take profiles from this file or folder, not from the cluster; repeatable."),
    ] = None,
    settings: Annotated[Path | None, typer.Option(metavar="FILE", help="The webhook's settings.")] = None,
    metrics_host: Annotated[str, typer.Option(metavar="ADDRESS", help="The address for metrics.")] = "127.0.0.1",
    metrics_port: Annotated[
        int | None, typer.Option(metavar="PORT", min=1, max=65535, help="Serve metrics on this port, over HTTP.")
    ] = None,
) -> None:
    """Give each waiting desktop whichever seat comes free, in order."""
    # These load the engine and Prometheus' client, which `--help` should not wait for.
    from deskfit.controllers.pod_actions import lift_every_gate
    from deskfit.controllers.reseat_process import ReseatOptions, ReseatProcess

    if lift_gates and dry_run:
        raise typer.BadParameter("cannot be given with --dry-run", param_hint="--lift-gates")
    api = Api.in_cluster() if runs_in_cluster() and not kubeconfig else Api.from_kubeconfig(kubeconfig)
    if lift_gates:
        print(f"Lifted the gate of {counted(lift_every_gate(api), 'Pod')}.")
        return
    options = ReseatOptions(
        bare_pods=bare_pods,
        dry_run=dry_run,
        namespace=namespace,
        name=name,
        profiles=profiles or (),
        settings=settings,
        metrics_host=metrics_host,
        metrics_port=metrics_port,
    )
    if once:
        ReseatProcess(api, options, lambda line: print(printable(line))).once()
    else:
        log_as_json()
        ReseatProcess(api, options, partial(log.info, "%s")).run()
