"""`deskfit init`: what the fleet offers, and first profiles for it."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from deskfit import InputError, Inventory
from deskfit.cli import inventory as inventories
from deskfit.cli.options import (
    ClusterOption,
    ContextOption,
    Format,
    FormatOption,
    KubeconfigOption,
    LiveOption,
    SettingsOption,
    ViewOptions,
    open_cluster,
)
from deskfit.cli.report import unchecked_line
from deskfit.cli.terminal import counted, painter, print_json, warn
from deskfit.manifests.text import STDIN, display_name
from deskfit.model.escaping import printable


def init(
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DIR", help="Write the drafts into this folder.", readable=False),
    ] = None,
    cluster: ClusterOption = None,
    live: LiveOption = False,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    settings: SettingsOption = None,
    output_format: FormatOption = Format.TEXT,
) -> None:
    """Show what the fleet offers, and draft profiles for it.

    No file is overwritten, and nothing is applied to the cluster.
    """
    options = ViewOptions.of(locals())
    if str(output) == STDIN:
        raise typer.BadParameter("needs the name of a folder", param_hint="--output")
    inventory = open_cluster(options).inventory()
    warn(inventory.warnings)
    written, kept = _write_drafts(inventory, output) if output else ([], [])
    if output_format is Format.JSON:
        print_json(
            {**inventories.to_json(inventory), "written": written, "kept": kept, "unchecked": inventory.unchecked}
        )
        return
    _print_inventory(inventory)
    advice = [f"Kept {name}, which exists already" for name in kept]
    if written:
        advice.append(f"Wrote {counted(len(written), 'draft')} to {output}. Edit them, then count their seats:")
        advice.append(f"  deskfit capacity --profiles {output} {f'--cluster {cluster}' if cluster else _live(options)}")
    elif not output and any(draft.profile for draft in inventory):
        advice.append("With -o DIR, the drafts are written there.")
    if advice:
        print("", *map(printable, advice), sep="\n")


def print_in_place_of_capacity(inventory: Inventory, output_format: Format) -> None:
    """For `capacity` where there is no profile to count."""
    warn(inventory.warnings)
    if output_format is Format.JSON:
        offered = inventories.to_json(inventory)
        print_json({"namespace": None, "profiles": [], "inventory": offered, "unchecked": inventory.unchecked})
        return
    _print_inventory(inventory)
    print("\nThere is no DesktopProfile to count. Name some with --profiles, or draft them with deskfit init -o DIR.")


def _print_inventory(inventory: Inventory) -> None:
    paint = painter(sys.stdout)
    print(*inventories.lines(inventory, paint), sep="\n")
    if inventory.unchecked:
        print(paint(unchecked_line(inventory.unchecked), "dim"))


def _live(options: ViewOptions) -> str:
    given = {"--kubeconfig": options.kubeconfig, "--context": options.context}
    return " ".join(f"{flag} {value}" for flag, value in given.items() if value) or "--live"


def _write_drafts(inventory: Inventory, folder: Path) -> tuple[list[str], list[str]]:
    """The files that were written, and those that were there already."""
    written: list[str] = []
    kept: list[str] = []
    for draft in inventory:
        if draft.profile:
            path = folder / f"{draft.name}.yaml"
            created = _create(path, inventories.draft_text(draft.kind, draft.profile))
            (written if created else kept).append(display_name(path))
    return written, kept


def _create(path: Path, text: str) -> bool:
    """False if anything has that name. A file that could not be finished is removed, or the next run would keep it."""
    if os.path.lexists(path):
        return False
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        stream = path.open("x", encoding="utf-8", newline="\n")
        try:
            with stream:
                stream.write(text)
        except OSError:
            path.unlink()
            raise
    except OSError as error:
        cause = "is not a folder" if isinstance(error, FileExistsError) else f"cannot be written: {error.strerror}"
        raise InputError(display_name(error.filename or path), None, cause.lower()) from None
    return True
