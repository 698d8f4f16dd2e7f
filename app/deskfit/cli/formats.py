"""The formats in which `check` writes its report."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from deskfit import CheckReport, CheckResult, ManifestFinding, ObjectResult, Severity, __version__
from deskfit.cli.report import exit_status, explanation, level, outcome, position, summary
from deskfit.cli.terminal import SEVERITY_COLOURS, VERDICT_COLOURS, Paint, painter, print_json
from deskfit.manifests.text import repository_path
from deskfit.model.fields import Json, dotted
from deskfit.model.findings import RULES
from deskfit.model.wording import printable

_ONE_SCREEN = 20
_COMMANDS = {Severity.ERROR: "error", Severity.WARNING: "warning", Severity.NOTE: "notice"}


def write_text(report: CheckReport, out: TextIO) -> None:
    """Writes for people: each workload's verdict, and each finding with the line that it is about."""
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


def write_json(report: CheckReport, out: TextIO) -> None:
    """Writes for programs. Fields may be added, but none is ever renamed or removed."""
    document = {
        "workloads": list(map(_workload_json, report)),
        "findings": [
            {"object": entry.title, "file": entry.file, **_finding_json(finding)}
            for entry in report.others
            for finding in entry.findings
        ],
        "errors": [{"file": error.file, "line": error.line, "message": error.cause} for error in report.errors],
        "unchecked": report.unchecked,
        "passed": report.passed,
    }
    print_json(document, out)


def _workload_json(result: CheckResult) -> Json:
    fields = result.to_json()
    return {
        **{key: fields.pop(key) for key in ("kind", "namespace", "name")},
        "file": result.file,
        **_line_numbers(result),
        **fields,
        "findings": list(map(_finding_json, result.findings)),
        "mode": result.mode,
        "passed": result.passed,
    }


def _finding_json(finding: ManifestFinding) -> Json:
    return {**finding.to_json(), **_line_numbers(finding)}


def _line_numbers(located: ObjectResult | ManifestFinding) -> Json:
    in_chart = {"template": located.template, "templateLine": located.template_line} if located.template else {}
    return {"line": located.line, **in_chart}


def write_github(report: CheckReport, out: TextIO) -> None:
    """Writes GitHub Actions' workflow commands, which put each finding on its line in a pull request."""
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


def write_junit(report: CheckReport, out: TextIO) -> None:
    """Writes JUnit XML: a suite for each file, and a case for each workload."""
    root = Element("testsuites", name="deskfit")
    suites: dict[str, Element] = {}

    def add_case(file: str, line: int | None, name: str) -> Element:
        file = printable(file)
        if file not in suites:
            suites[file] = SubElement(root, "testsuite", name=file)
        place = {"file": file, "line": str(line)} if line else {"file": file}
        return SubElement(suites[file], "testcase", place, name=printable(name), classname=file, time="0")

    for error in report.errors:
        case = add_case(error.file, error.line, f"line {error.line}" if error.line else "input")
        SubElement(case, "error", message=printable(error.cause), type="input").text = printable(str(error))
    for entry in report.entries:
        _fill_test_case(add_case(*entry.place, entry.title), entry)
    for element in (root, *suites.values()):
        for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    indent(root)
    # Character references keep it right whatever the encoding of the output.
    print('<?xml version="1.0" encoding="UTF-8"?>', tostring(root, "us-ascii").decode(), sep="\n", file=out)


def _fill_test_case(case: Element, entry: ObjectResult) -> None:
    lines = [outcome(entry)] if outcome(entry) else []
    for finding in entry.findings:
        file, line = finding.place
        lines.append(f"{file}:{line or 1}: {finding.severity.value}: {finding.message} [{finding.rule}]")
        lines += [f"  {text}" for text in explanation(finding)]
    if not entry.passed:
        first = next((finding for finding in entry.findings if finding.blocks), None)
        message, kind = (first.message, first.rule) if first else (outcome(entry), "verdict")
        body = SubElement(case, "failure", message=printable(message), type=kind)
    else:
        body = SubElement(case, "system-out")
    body.text = "\n".join(map(printable, lines))


def write_sarif(report: CheckReport, out: TextIO) -> None:
    """Writes SARIF 2.1.0, for code scanning."""
    used = sorted({finding.rule for entry in report.entries for finding in entry.findings})
    results = [
        {
            "ruleId": finding.rule,
            "ruleIndex": used.index(finding.rule),
            "level": level(entry, finding).value,
            "message": _message([f"{entry.title}: {finding.message}", *explanation(finding)]),
            "locations": [
                {
                    **_location(*finding.place),
                    "logicalLocations": [{"fullyQualifiedName": f"{entry.title} {dotted(finding.path)}".strip()}],
                }
            ],
        }
        for entry in report.entries
        for finding in entry.findings
    ]
    notifications = [
        {"level": "error", "message": _message([error.cause]), "locations": [_location(error.file, error.line)]}
        for error in report.errors
    ]
    rules = [{"id": rule, "shortDescription": {"text": RULES[rule]}} for rule in used]
    invocation = {
        "executionSuccessful": not report.errors,
        "exitCode": exit_status(report),
        "toolExecutionNotifications": notifications,
    }
    run = {
        "tool": {"driver": {"name": "deskfit", "version": __version__, "rules": rules}},
        "invocations": [invocation],
        "results": results,
    }
    log = {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}
    print_json(log, out)


def _message(lines: list[str]) -> Json:
    """Builds a SARIF message, escaping what SARIF would read as a link, [text](target), or a placeholder, {0}."""
    return {"text": "\n".join(lines).replace("](", "] (").replace("{", "{{").replace("}", "}}")}


def _location(file: str, line: int | None) -> Json:
    path = repository_path(file) or "stdin"
    uri = Path(path).as_uri() if Path(path).is_absolute() else quote(os.fsencode(path))
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": line or 1}}}
