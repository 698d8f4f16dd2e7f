"""`deskfit capacity`: how many desktops of each profile the fleet holds."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from deskfit.cli import view as shared
from deskfit.cli.insight import capacities
from deskfit.cli.insight.options import Format, FormatOption, namespace_option, open_cluster, print_json, unchecked_line
from deskfit.cli.terminal import painter, printable
from deskfit.engine.insight import capacity as counting
from deskfit.rules.wording import listed


def capacity(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[PROFILE]...", help="These profiles alone.", show_default=False)
    ] = None,
    profiles: shared.ProfilesOption = None,
    cluster: shared.ClusterOption = None,
    live: shared.LiveOption = False,
    kubeconfig: shared.KubeconfigOption = None,
    context: shared.ContextOption = None,
    namespace: Annotated[
        str | None, namespace_option("Count for this namespace, with its quotas and its desktops.")
    ] = None,
    settings: shared.SettingsOption = None,
    output_format: FormatOption = Format.TEXT,
    html: Annotated[
        Path | None,
        typer.Option("--html", metavar="FILE", help="Also write a page with a map of the fleet.", readable=False),
    ] = None,
) -> None:
    """Count each profile's seats: in all, free, and after a failure."""
    options = shared.ViewOptions.of(locals())
    if str(html) == "-":
        raise typer.BadParameter("needs the name of a file", param_hint="--html")
    view = open_cluster(options)
    engine = view.engine
    if not engine.profiles:
        raise typer.BadParameter("the cluster has no DesktopProfile, so name some", param_hint="--profiles")
    for name in names or ():
        if name not in engine.profiles:
            problem = f"there is no profile {name!r}; there are {listed(engine.profiles, 10)}"
            raise typer.BadParameter(problem, param_hint="PROFILE")
    if namespace and "Namespace" in engine.fleet.listed and namespace not in engine.fleet.namespaces:
        raise typer.BadParameter(f"the cluster has no namespace {namespace}", param_hint="--namespace")
    inventory = counting.Inventory(engine)
    found = [counting.capacity(engine, inventory, name, namespace) for name in sorted(set(names or engine.profiles))]
    unchecked = engine.unchecked()
    if html:
        from deskfit.cli.insight.page import page
        from deskfit.cli.snapshot import write_whole

        write_whole(html, [page(view, inventory, found, namespace)])
        print(printable(f"Wrote {html}"), file=sys.stderr)
    if output_format is Format.JSON:
        print_json({"namespace": namespace, "profiles": list(map(capacities.to_json, found)), "unchecked": unchecked})
        return
    paint = painter(sys.stdout)
    print(*("\n".join(capacities.lines(one, paint)) for one in found), sep="\n\n")
    if unchecked:
        print("\n" + paint(unchecked_line(unchecked), "dim"))
