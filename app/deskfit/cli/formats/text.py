"""For people: each workload's verdict, and each finding with the line that it is about."""

from collections.abc import Callable, Iterator
from typing import TextIO

from deskfit.cli.report import Entry, Remark, Report, explanation
from deskfit.cli.terminal import PASSED, painter, printable
from deskfit.model.findings import Severity, Verdict

SEVERITY_COLOURS = {Severity.ERROR: "red", Severity.WARNING: "yellow", Severity.NOTE: "cyan"}
VERDICT_COLOURS = {Verdict.FITS: "green", Verdict.IMPOSSIBLE: "red", Verdict.UNKNOWN: "cyan"}


def write(report: Report, out: TextIO) -> None:
    paint = painter(out)
    for entry in report.entries:
        write_entry(entry, out)
    if report.unchecked and report.workloads:
        print(paint(f"Not in the view of the cluster, so unchecked: {', '.join(report.unchecked)}", "dim"), file=out)
    print(paint(report.summary(), "green" if report.status == PASSED else "red"), file=out)


def write_entry(entry: Entry, out: TextIO) -> None:
    paint = painter(out)
    heading = paint(printable(entry.title), "bold")
    if entry.judgement:
        heading += ": " + paint(entry.outcome, VERDICT_COLOURS.get(entry.judgement.verdict, "yellow"))
    lines = [line for remark in entry.remarks for line in _remark_lines(entry, remark, paint)]
    print(heading, *lines, *[""] * bool(lines), sep="\n", file=out)


def _remark_lines(entry: Entry, remark: Remark, paint: Callable[[str, str], str]) -> Iterator[str]:
    finding = remark.finding
    place = printable(f"{entry.file}:{remark.line}" if remark.line else entry.file)
    severity = paint(finding.severity.value, SEVERITY_COLOURS[finding.severity])
    yield f"  {place}: {severity}: {printable(finding.message)} {paint(f'[{finding.rule}]', 'dim')}"
    if remark.excerpt and finding.severity is not Severity.NOTE:
        yield paint(f"    {remark.line:>4} | {printable(remark.excerpt.expandtabs())}", "dim")
    for line in explanation(finding):
        yield f"    {printable(line)}"
