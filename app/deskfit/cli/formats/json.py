"""For programs. Fields may be added, but none is ever renamed or removed."""

from typing import TextIO

from deskfit import CheckReport, CheckResult, ManifestFinding, ObjectResult
from deskfit.cli.terminal import print_json
from deskfit.model.fields import Json


def write(report: CheckReport, out: TextIO) -> None:
    document = {
        "workloads": list(map(_workload, report)),
        "findings": [
            {"object": entry.title, "file": entry.file, **_finding(finding)}
            for entry in report.others
            for finding in entry.findings
        ],
        "errors": [{"file": error.file, "line": error.line, "message": error.cause} for error in report.errors],
        "unchecked": report.unchecked,
        "passed": report.passed,
    }
    print_json(document, out)


def _workload(result: CheckResult) -> Json:
    fields = result.to_json()
    return {
        **{key: fields.pop(key) for key in ("kind", "namespace", "name")},
        "file": result.file,
        **_lines(result),
        **fields,
        "findings": list(map(_finding, result.findings)),
        "mode": result.mode,
        "passed": result.passed,
    }


def _finding(finding: ManifestFinding) -> Json:
    return {**finding.to_json(), **_lines(finding)}


def _lines(located: ObjectResult | ManifestFinding) -> Json:
    in_chart = {"template": located.template, "templateLine": located.template_line} if located.template else {}
    return {"line": located.line, **in_chart}
