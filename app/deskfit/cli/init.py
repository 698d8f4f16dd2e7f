"""`deskfit init`: what the fleet offers, and first profiles for it."""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from deskfit import Draft, InputError, Inventory, SeatKind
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
from deskfit.cli.terminal import Paint, counted, painter, print_json, warn
from deskfit.manifests.rewriting import to_yaml
from deskfit.manifests.text import STDIN, display_name
from deskfit.model.fields import Json
from deskfit.model.names import PROFILE_LABEL
from deskfit.model.wording import listed, printable

_MOST_WORKLOADS = 20
_MOST_ZONES = 4
_GPU_COMMENTS = {
    "allocation": "the Pod gets a claim for a device, not a resource request",
    "models": "add others that would do, or drop this for any model",
    "minMemory": "what one desktop gets, at least",
    "resourceName": "a VM gets this device by naming it among its own gpus",
    "migProfile": "or drop this, and give minMemory for any slice that is large enough",
}
_NEXT_STEPS = """\
  # What a desktop gets when no such GPU is free: another GPU, and last of all none.
  # fallback: {gpus: [{sharing: time-slicing}], cpu: true}
  # With no seat at all it stays Pending (wait), is refused (deny), or starts in its turn (queue).
  # whenFull: queue
  # Keep the replicas of a workload apart.
  # ha: {level: host, mode: preferred}
  # Defaults for a container that asks for no CPU or memory.
  # resources:
  #   requests: {cpu: 2, memory: 8Gi}
"""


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
        print_json({**_to_json(inventory), "written": written, "kept": kept, "unchecked": inventory.unchecked})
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
    """Prints the inventory, for `capacity` when there is no profile to count."""
    warn(inventory.warnings)
    if output_format is Format.JSON:
        offered = _to_json(inventory)
        print_json({"namespace": None, "profiles": [], "inventory": offered, "unchecked": inventory.unchecked})
        return
    _print_inventory(inventory)
    print("\nThere is no DesktopProfile to count. Name some with --profiles, or draft them with deskfit init -o DIR.")


def _print_inventory(inventory: Inventory) -> None:
    paint = painter(sys.stdout)
    print(*_lines(inventory, paint), sep="\n")
    if inventory.unchecked:
        print(paint(unchecked_line(inventory.unchecked), "dim"))


def _live(options: ViewOptions) -> str:
    given = {"--kubeconfig": options.kubeconfig, "--context": options.context}
    return " ".join(f"{flag} {value}" for flag, value in given.items() if value) or "--live"


def _write_drafts(inventory: Inventory, folder: Path) -> tuple[list[str], list[str]]:
    """Writes the drafts. Returns the files that were written, and those that were there already."""
    written: list[str] = []
    kept: list[str] = []
    for draft in inventory:
        if draft.profile:
            path = folder / f"{draft.name}.yaml"
            created = _create(path, _draft_text(draft.kind, draft.profile))
            (written if created else kept).append(display_name(path))
    return written, kept


def _create(path: Path, text: str) -> bool:
    """Creates a file; False if the name is taken. An unfinished file is removed, or the next run would keep it."""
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


def _lines(inventory: Inventory, paint: Paint) -> Iterator[str]:
    if not inventory:
        yield f"No GPU was found on {counted(inventory.nodes, 'node')}, by their labels, resources or devices."
        return
    with_gpus = len({name for draft in inventory for name in draft.kind.nodes})
    yield paint(
        f"{counted(len(inventory), 'kind')} of seat on {with_gpus} of {counted(inventory.nodes, 'node')}", "bold"
    )
    header = ("MODEL", "SHARING", "MEMORY", "NODES", "SEATS", "USED", "DRAFT", "SEATS BY ZONE")
    yield from _table([header, *map(_row, inventory)])
    for draft in inventory:
        if draft.why_not:
            yield printable(f"No draft for {' '.join(_row(draft)[:2])}: {draft.why_not}")
    if workloads := inventory.hand_written:
        yield ""
        yield paint(f"{counted(len(workloads), 'workload')} with hand-written GPU rules", "bold")
        rows = [
            (f"{one.kind} {one.namespace}/{one.name}", ", ".join(one.drafts) or "-", ", ".join(one.rules))
            for one in workloads[:_MOST_WORKLOADS]
        ]
        yield from _table([("WORKLOAD", "COULD USE", "IN PLACE OF"), *rows])
        if len(workloads) > _MOST_WORKLOADS:
            yield f"  and {len(workloads) - _MOST_WORKLOADS:,} more; --format json lists them all"


def _row(draft: Draft) -> tuple[str, ...]:
    kind = draft.kind
    places = [f"{zone.name or 'no zone'} {zone.seats}" for zone in kind.zones[:_MOST_ZONES]]
    places += ["..."] * (len(kind.zones) > _MOST_ZONES)
    places += [f"{kind.unavailable} cordoned or not ready"] * bool(kind.unavailable)
    places += [f"more from pool {listed(kind.pools, 2)}"] * bool(kind.pools)
    sharing = (kind.sharing, kind.mig_profile, "(dra)" if kind.allocation == "dra" else None)
    return (
        kind.model or f"unknown {kind.vendor}",
        " ".join(filter(None, sharing)),
        kind.size or "?",
        *map(str, (len(kind.nodes), kind.seats, kind.used)),
        draft.name or "-",
        ", ".join(places),
    )


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  " + "  ".join(map(str.ljust, row, widths)).rstrip()


def _to_json(inventory: Inventory) -> Json:
    workloads = [
        {"kind": one.kind, "namespace": one.namespace, "name": one.name, "rules": one.rules, "drafts": one.drafts}
        for one in inventory.hand_written
    ]
    return {"nodes": inventory.nodes, "seatKinds": list(map(_kind_to_json, inventory)), "handWritten": workloads}


def _kind_to_json(draft: Draft) -> Json:
    kind = draft.kind
    return {
        "vendor": kind.vendor,
        "model": kind.model,
        "sharing": kind.sharing,
        "migProfile": kind.mig_profile,
        "memory": kind.size,
        "allocation": kind.allocation,
        "graphics": kind.graphics,
        "encoder": kind.encoder,
        "resources": kind.resources,
        "nodes": kind.nodes,
        "seats": kind.seats,
        "used": kind.used,
        "unavailable": kind.unavailable,
        "zones": [zone._asdict() for zone in kind.zones],
        "pools": kind.pools,
        "draft": draft.name,
        "whyNoDraft": draft.why_not,
    }


def _draft_text(kind: SeatKind, profile: Json) -> str:
    zones = listed(zone.name for zone in kind.zones if zone.name)
    header = [f"A draft for {kind}."]
    if kind.nodes:
        where = f" in {zones}" if zones else ""
        header.append(f"The fleet has {counted(kind.seats, 'such seat')} on {counted(len(kind.nodes), 'node')}{where}.")
    if kind.pools:
        header.append(f"More can come from the pool {listed(kind.pools)}.")
    if kind.graphics is False:
        header.append("These devices compute, but cannot render graphics.")
    header.append(f"A Pod uses it by the label {PROFILE_LABEL}: {profile['metadata']['name']}")
    text = [printable(f"# {line}") for line in header]
    for line in to_yaml(profile).splitlines():
        key = line.strip().partition(":")[0]
        if line == "  tolerations:":
            text.append("  # The nodes have these taints. Drop them if those nodes are set aside for something else.")
        text.append(f"{line}  # {_GPU_COMMENTS[key]}" if key in _GPU_COMMENTS else line)
    return "\n".join(text) + "\n" + _NEXT_STEPS
