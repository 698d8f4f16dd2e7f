"""SARIF 2.1.0, for code scanning."""

import os
from pathlib import Path
from typing import TextIO
from urllib.parse import quote

from deskfit import CheckReport, __version__
from deskfit.cli.report import exit_status, explanation, level
from deskfit.cli.terminal import print_json
from deskfit.manifests.text import repository_path
from deskfit.model.fields import Json, dotted
from deskfit.model.rule_ids import RULES


def write(report: CheckReport, out: TextIO) -> None:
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
    """SARIF reads [text](target) as a link, and {0} as a placeholder."""
    return {"text": "\n".join(lines).replace("](", "] (").replace("{", "{{").replace("}", "}}")}


def _location(file: str, line: int | None) -> Json:
    path = repository_path(file) or "stdin"
    uri = Path(path).as_uri() if Path(path).is_absolute() else quote(os.fsencode(path))
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": line or 1}}}
