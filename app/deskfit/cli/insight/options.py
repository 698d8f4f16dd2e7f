"""What the commands for operators have in common: they need a cluster, and print text or JSON."""

import json
from collections.abc import Callable
from enum import StrEnum
from typing import Annotated

import typer

from deskfit.cli.terminal import complain
from deskfit.cli.view import View, ViewOptions, check_namespace
from deskfit.model.fields import Json


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


FormatOption = Annotated[Format, typer.Option("--format", help="How to print the report.")]


def namespace_option(help: str) -> object:
    return typer.Option("--namespace", "-n", metavar="NAME", help=help, callback=check_namespace)


def open_cluster(options: ViewOptions, watch: Callable[[Json], None] | None = None) -> View:
    if not options.cluster and not options.asks_for_live:
        raise typer.BadParameter("name a cluster: --live for kubectl's, or --cluster FILE")
    options.check_stdin([])
    view = options.open(watch)
    if stale := view.staleness():
        for finding in view.engine.adjust([stale]):
            complain(finding.message, "warning")
    return view


def print_json(document: Json) -> None:
    print(json.dumps(document, indent=2))


def unchecked_line(unchecked: list[str]) -> str:
    return f"Not in the view of the cluster, so unchecked: {', '.join(unchecked)}"
