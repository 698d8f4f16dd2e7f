"""JUnit XML: a suite for each file, and a case for each workload."""

from typing import TextIO
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from deskfit import CheckReport, ObjectResult
from deskfit.cli.report import explanation, outcome
from deskfit.model.escaping import printable


def write(report: CheckReport, out: TextIO) -> None:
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
        _fill(add_case(*entry.place, entry.title), entry)
    for element in (root, *suites.values()):
        for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    indent(root)
    # Character references keep it right whatever the encoding of the output.
    print('<?xml version="1.0" encoding="UTF-8"?>', tostring(root, "us-ascii").decode(), sep="\n", file=out)


def _fill(case: Element, entry: ObjectResult) -> None:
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
