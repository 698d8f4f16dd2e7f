"""GitHub Actions' workflow commands, which put each finding on its line in a pull request."""

from typing import TextIO

from deskfit import CheckReport, Severity
from deskfit.cli.report import explanation, level, outcome, summary
from deskfit.manifests.text import repository_path
from deskfit.model.escaping import printable

_COMMANDS = {Severity.ERROR: "error", Severity.WARNING: "warning", Severity.NOTE: "notice"}


def write(report: CheckReport, out: TextIO) -> None:
    for error in report.errors:
        print(_annotation("error", error.file, error.line, "deskfit: unreadable input", [error.cause]), file=out)
    for entry in report.entries:
        levels = [level(entry, finding) for finding in entry.findings]
        for finding, severity in zip(entry.findings, levels, strict=True):
            lines = [f"{entry.title}: {finding.message}", *explanation(finding)]
            print(_annotation(_COMMANDS[severity], *finding.place, f"deskfit: {finding.rule}", lines), file=out)
        if not entry.passed and Severity.ERROR not in levels:
            lines = [f"{entry.title}: {outcome(entry)}"]
            print(_annotation("error", *entry.place, "deskfit: --fail-on", lines), file=out)
    print(summary(report), file=out)


def _annotation(command: str, file: str, line: int | None, title: str, lines: list[str]) -> str:
    path = repository_path(file)
    properties = {"file": path, "line": line if path else None, "title": title}
    listed = ",".join(
        f"{name}={_escape(str(value)).replace(':', '%3A').replace(',', '%2C')}"
        for name, value in properties.items()
        if value
    )
    return f"::{command} {listed}::{'%0A'.join(map(_escape, lines))}"


def _escape(text: str) -> str:
    return printable(text).replace("%", "%25")
