"""`deskfit check`: the webhook's verdicts on manifests that have not been applied."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from deskfit import CheckReport, Cluster, InputError, RuleId, Verdict
from deskfit.cli.formats import write_github, write_json, write_junit, write_sarif, write_text
from deskfit.cli.options import (
    ClusterOption,
    ContextOption,
    KubeconfigOption,
    LiveOption,
    NamespaceOption,
    PathsArgument,
    ProfilesOption,
    SettingsOption,
    ViewOptions,
)
from deskfit.cli.report import exit_status
from deskfit.cli.terminal import complain, warn


class ReportFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    SARIF = "sarif"
    JUNIT = "junit"
    GITHUB = "github"


_WRITERS = {
    ReportFormat.TEXT: write_text,
    ReportFormat.JSON: write_json,
    ReportFormat.SARIF: write_sarif,
    ReportFormat.JUNIT: write_junit,
    ReportFormat.GITHUB: write_github,
}


def _complete_fail_on(incomplete: str) -> list[str]:
    return [name.value for name in (*Verdict, *RuleId) if name is not Verdict.FITS and name.startswith(incomplete)]


def check(
    paths: PathsArgument,
    profiles: ProfilesOption = None,
    cluster: ClusterOption = None,
    live: LiveOption = False,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    namespace: NamespaceOption = None,
    settings: SettingsOption = None,
    output_format: Annotated[
        ReportFormat, typer.Option("--format", help="How to print the report.")
    ] = ReportFormat.TEXT,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    fail_on: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LIST",
            help="Fail on these verdicts or rule ids too, with commas.",
            autocompletion=_complete_fail_on,
        ),
    ] = None,
    base: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="The manifests before the change; judge it as an update.", readable=False),
    ] = None,
    allow_empty: Annotated[bool, typer.Option("--allow-empty", help="Pass if there is no workload.")] = False,
) -> None:
    """Judge whether workloads can be placed.

    The exit status is 0 if they pass, 1 if errors were found, and 2 if the input or the call could not be read.
    """
    options = ViewOptions.of(locals())
    options.check_stdin([*paths, *(base or ())])
    failing = _read_fail_on(fail_on or [])
    try:
        report = options.load().check(
            paths, base=base or (), strict=strict, fail_on=failing, allow_empty=allow_empty, keep_going=True
        )
    except InputError as error:
        report = CheckReport(errors=(error,))
    warn(report.warnings)
    for problem in report.errors:
        complain(str(problem))
    _WRITERS[output_format](report, sys.stdout)
    raise typer.Exit(exit_status(report))


def _read_fail_on(given: list[str]) -> list[str]:
    """Splits and validates the names of --fail-on, so that a typo is reported before a large cluster is read."""
    names = [name for value in given for name in value.replace(",", " ").split()]
    try:
        if names:
            Cluster.from_files().check((), fail_on=names, allow_empty=True)
    except InputError as error:
        raise typer.BadParameter(error.cause, param_hint="--fail-on") from None
    return names
