"""JUnit XML: a suite for each file, and a case for each workload."""

from typing import TextIO
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from deskfit.cli.report import Entry, Report, explanation
from deskfit.cli.terminal import printable


def write(report: Report, out: TextIO) -> None:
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
        _fill(add_case(entry.file, entry.line, entry.title), report, entry)
    for element in (root, *suites.values()):
        for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    indent(root)
    # Character references keep it right whatever the encoding of the output.
    print('<?xml version="1.0" encoding="UTF-8"?>', tostring(root, "us-ascii").decode(), sep="\n", file=out)


def _fill(case: Element, report: Report, entry: Entry) -> None:
    lines = [entry.outcome] if entry.outcome else []
    for finding, line, _ in entry.remarks:
        lines.append(f"{entry.file}:{line or 1}: {finding.severity.value}: {finding.message} [{finding.rule}]")
        lines += [f"  {text}" for text in explanation(finding)]
    if report.fails(entry):
        first = next((remark.finding for remark in entry.remarks if report.blocks(entry, remark.finding)), None)
        message, kind = (first.message, first.rule) if first else (entry.outcome, "verdict")
        body = SubElement(case, "failure", message=printable(message), type=kind)
    else:
        body = SubElement(case, "system-out")
    body.text = "\n".join(map(printable, lines))
