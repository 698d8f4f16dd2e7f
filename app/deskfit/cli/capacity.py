"""`deskfit capacity`: how many desktops of each profile the fleet holds."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from deskfit import Capacity
from deskfit.cli.init import print_in_place_of_capacity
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
from deskfit.cli.page import capacity_page
from deskfit.cli.report import unchecked_line
from deskfit.cli.terminal import Paint, counted, painter, print_json, warn, write_whole
from deskfit.model.wording import printable


def capacity(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[PROFILE]...", help="These profiles alone.", show_default=False)
    ] = None,
    profiles: ProfilesOption = None,
    cluster: ClusterOption = None,
    live: LiveOption = False,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    namespace: Annotated[
        str | None, namespace_option("Count for this namespace, with its quotas and its desktops.")
    ] = None,
    settings: SettingsOption = None,
    output_format: FormatOption = Format.TEXT,
    html: Annotated[
        Path | None,
        typer.Option("--html", metavar="FILE", help="Also write a page with a map of the fleet.", readable=False),
    ] = None,
) -> None:
    """Count each profile's seats: in all, free, and after a failure."""
    options = ViewOptions.of(locals())
    check_html(html)
    opened = open_cluster(options)
    if not (opened.profiles or names):
        if html:
            raise typer.BadParameter("the cluster has no DesktopProfile to draw, so name some", param_hint="--profiles")
        print_in_place_of_capacity(opened.inventory(), output_format)
        return
    report = opened.capacity(names or (), namespace=namespace, with_map=bool(html))
    warn(report.warnings)
    if html:
        write_whole(html, capacity_page(report, opened.taken_at, namespace))
    if output_format is Format.JSON:
        counts = [one.to_json() for one in report]
        print_json({"namespace": namespace, "profiles": counts, "unchecked": report.unchecked})
        return
    paint = painter(sys.stdout)
    print(*("\n".join(_lines(one, paint)) for one in report), sep="\n\n")
    if report.unchecked:
        print("\n" + paint(unchecked_line(report.unchecked), "dim"))


def _lines(found: Capacity, paint: Paint) -> Iterator[str]:
    seats = paint(f"{found.free:,} of {counted(found.total, 'seat')} free", "green" if found.free else "yellow")
    pending = f", {found.pending:,} pending" if found.pending else ""
    fallback = f", {found.fallback:,} on a fallback" if found.fallback else ""
    yield f"{paint(printable(found.name), 'bold')}: {seats}; {found.running:,} running{pending}{fallback}"
    if found.queued:
        first = ", ".join(found.queued[:5]) + ", ..." * (len(found.queued) > 5)
        yield printable(f"  {len(found.queued):,} queued, in this order: {first}")
    needs = ", ".join(f"{amount} {name}" for name, amount in found.requests.items())
    several = len(found.choices) > 1
    yield printable(f"  each takes {needs or 'only a pod slot'}{', or another choice of GPU' if several else ''}")
    rows = [
        (f"{f'fallback {one.tier}' if one.tier else 'choice'}: {one.description}", "", one.total, one.free, "")
        for one in (found.choices if several else ())
    ]
    rows += [
        (f"{what} {share.name}" if share.name else f"no {what} label", f"{share.nodes:,}", share.total, share.free, "")
        for what, shares in (("zone", found.zones), ("model", found.models))
        for share in shares
    ]
    for what, loss in (("node", found.worst_node), ("zone", found.worst_zone)):
        if loss:
            displaced = f"  {counted(loss.displaced, 'desktop')} displaced" if loss.displaced else ""
            displaced += f", {loss.stranded:,} stranded" if loss.stranded else ""
            rows.append((f"after losing {what} {loss.name}", "", loss.total, loss.free, displaced))
    width = max((len(printable(row[0])) for row in rows), default=0)
    if rows:
        yield paint(f"  {'':<{width}} {'nodes':>7} {'total':>7} {'free':>7}", "dim")
    for title, nodes, total, free, remark in rows:
        yield f"  {printable(title):<{width}} {nodes:>7} {total:>7,} {free:>7,}{remark}"
    if losses := [loss for loss in found.zone_losses if loss.stranded_in_all]:
        figures = ", ".join(f"{loss.name} {loss.stranded:,} ({loss.stranded_in_all:,})" for loss in losses[:6])
        yield printable(
            f"  stranded by the loss of a zone (with all profiles): {figures}; deskfit plan --lose says who"
        )
    yield from (f"  note: {printable(note)}" for note in found.notes)
