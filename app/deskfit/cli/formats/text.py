"""For people: each workload's verdict, and each finding with the line that it is about."""

from collections.abc import Iterator
from typing import TextIO

from deskfit import CheckReport, CheckResult, ManifestFinding, ObjectResult, Severity
from deskfit.cli.report import explanation, outcome, position, summary
from deskfit.cli.terminal import SEVERITY_COLOURS, VERDICT_COLOURS, Paint, painter
from deskfit.model.escaping import printable

_ONE_SCREEN = 20


def write(report: CheckReport, out: TextIO) -> None:
    paint = painter(out)
    # A finding among hundreds of clean lines would scroll out of sight.
    entries = sorted(report.entries, key=_needs_attention) if len(report.entries) > _ONE_SCREEN else report.entries
    for entry in entries:
        write_entry(entry, out)
    if report.unchecked and report.results:
        print(paint(f"Not in the view of the cluster, so unchecked: {', '.join(report.unchecked)}", "dim"), file=out)
    print(paint(summary(report), "green" if report.passed else "red"), file=out)


def _needs_attention(entry: ObjectResult) -> bool:
    return not entry.passed or any(finding.severity is not Severity.NOTE for finding in entry.findings)


def write_entry(entry: ObjectResult, out: TextIO) -> None:
    paint = painter(out)
    heading = paint(printable(entry.title), "bold")
    if isinstance(entry, CheckResult):
        heading += ": " + paint(outcome(entry), VERDICT_COLOURS.get(entry.verdict, "yellow"))
    lines = [line for finding in entry.findings for line in _finding_lines(finding, paint)]
    print(heading, *lines, *[""] * bool(lines), sep="\n", file=out)


def _finding_lines(finding: ManifestFinding, paint: Paint) -> Iterator[str]:
    place = printable(position(finding))
    severity = paint(finding.severity.value, SEVERITY_COLOURS[finding.severity])
    yield f"  {place}: {severity}: {printable(finding.message)} {paint(f'[{finding.rule}]', 'dim')}"
    if finding.excerpt and finding.severity is not Severity.NOTE:
        # The line of a template differs from what Helm made of it, which is what is shown.
        number = "" if finding.template else finding.line
        yield paint(f"    {number:>4} | {printable(finding.excerpt.expandtabs())}", "dim")
    for line in explanation(finding):
        yield f"    {printable(line)}"
