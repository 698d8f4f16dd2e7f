"""`deskfit snapshot`: the cluster as a small file that is safe to commit."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from deskfit import Snapshot
from deskfit.cli.options import (
    ClusterOption,
    ContextOption,
    KubeconfigOption,
    LiveOption,
    ViewOptions,
    without_collection,
)
from deskfit.cli.terminal import check_output, counted, progress, warn, write_whole
from deskfit.manifests.text import STDIN


def snapshot(
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write here, not to standard output.", readable=False),
    ] = None,
    cluster: ClusterOption = None,
    live: LiveOption = False,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Save what placement needs of a cluster, for --cluster.

    It reads the cluster that kubectl would use or, with --cluster, cuts down a file that kubectl printed.
    """
    ViewOptions.of(locals())  # refuses a file beside a live cluster
    if output and str(output) != STDIN:
        check_output(output, "ClusterSnapshot", cluster)
    with without_collection():
        if cluster:
            taken = Snapshot.from_file(cluster, progress=progress)
        else:
            taken = Snapshot.from_kubeconfig(kubeconfig, context, progress=progress)
    warn(taken.warnings)
    if output is None or str(output) == STDIN:
        sys.stdout.write(taken.text)
    else:
        write_whole(output, taken.text, f"{counted(taken.objects, 'object')} to ")
