"""`deskfit plan`: what happens if desktops start together, and nodes are lost, drained or added."""

import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from deskfit import PlanVerdict
from deskfit.cli import plan_text
from deskfit.cli.options import (
    ClusterOption,
    ContextOption,
    Format,
    FormatOption,
    KubeconfigOption,
    LiveOption,
    ProfilesOption,
    SettingsOption,
    ViewOptions,
    check_html,
    namespace_option,
    open_cluster,
)
from deskfit.cli.page import plan_page
from deskfit.cli.report import unchecked_line
from deskfit.cli.terminal import FAILED, painter, print_json, warn, write_whole


def _repeatable(name: str, metavar: str, help: str) -> object:
    return typer.Option(name, metavar=metavar, help=f"{help} Repeatable.", show_default=False)


def plan(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[PATH]...", help="Workloads to add; those at 0 replicas wake.", readable=False, show_default=False
        ),
    ] = None,
    want: Annotated[list[str] | None, _repeatable("--want", "PROFILE=N", "Add N separate desktops.")] = None,
    lose: Annotated[
        list[str] | None, _repeatable("--lose", "NODES", "Take away node/NAME, or what a label selector matches.")
    ] = None,
    drain: Annotated[
        list[str] | None, _repeatable("--drain", "NODES", "Evict the pods of these nodes, within disruption budgets.")
    ] = None,
    add: Annotated[
        list[str] | None, _repeatable("--add", "POOL=N", "Add N nodes to a pool, or with node/NAME=N, N copies.")
    ] = None,
    waves: Annotated[bool, typer.Option("--waves", help="Split the drain into batches that each fit.")] = False,
    profiles: ProfilesOption = None,
    cluster: ClusterOption = None,
    live: LiveOption = False,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    namespace: Annotated[
        str | None, namespace_option("The namespace of the wanted desktops, and of manifests that name none.")
    ] = None,
    settings: SettingsOption = None,
    output_format: FormatOption = Format.TEXT,
    html: Annotated[
        Path | None,
        typer.Option("--html", metavar="FILE", help="Also write a map of the fleet, before and after.", readable=False),
    ] = None,
) -> None:
    """Find out whether a mix of desktops fits, and who is stranded if nodes go.

    The exit status is 1 if the plan falls short in every order, and 2 if the input or the call could not be read.
    """
    options = ViewOptions.of(locals())
    if not (paths or want or lose or drain or add):
        raise typer.BadParameter("nothing to plan: give --want, --lose, --drain, --add or a PATH")
    if waves and not drain:
        raise typer.BadParameter("needs --drain", param_hint="--waves")
    check_html(html)
    wanted, added = _numbers(want, "--want", "PROFILE=N"), _numbers(add, "--add", "POOL=N or node/NAME=N")
    options.check_stdin(paths or ())
    opened = open_cluster(options)
    result = opened.plan(
        paths or (),
        want=wanted,
        lose=lose or (),
        drain=drain or (),
        add=added,
        waves=waves,
        namespace=namespace,
        with_maps=bool(html),
    )
    warn(result.warnings)
    if html:
        write_whole(html, plan_page(result, opened.taken_at, namespace))
    if output_format is Format.JSON:
        print_json(result.to_json())
    else:
        paint = painter(sys.stdout)
        print(*("\n".join(block) for block in plan_text.blocks(result, paint)), sep="\n\n")
        if result.unchecked:
            print("\n" + paint(unchecked_line(result.unchecked), "dim"))
    if result.verdict is PlanVerdict.FALLS_SHORT:
        raise typer.Exit(FAILED)


def _numbers(given: list[str] | None, option: str, form: str) -> dict[str, int]:
    """Parses NAME=N arguments into counts. A name that is given twice adds up."""
    numbers: Counter[str] = Counter()
    for text in given or ():
        name, _, number = text.rpartition("=")
        if not (name and number.isascii() and number.isdigit() and len(number) < 10):
            raise typer.BadParameter(f"{text[:200]!r} is not {form}, with a whole number for N", param_hint=option)
        numbers[name] += int(number)
    return dict(numbers)
