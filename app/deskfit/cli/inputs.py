"""The manifests of `check` and `render`, made ready for the engine."""

from collections.abc import Iterable
from pathlib import Path

from deskfit.cli.report import Entry, Remark, Report, locate
from deskfit.cli.view import View
from deskfit.model.fields import InvalidObject
from deskfit.model.findings import Finding, Severity
from deskfit.model.workloads import is_autoscaler, is_workload
from deskfit.sources.files.document import Document
from deskfit.sources.files.errors import InputError
from deskfit.sources.files.load import POOL, PROFILE, profile_findings, put_once
from deskfit.sources.files.manifests import read_manifests
from deskfit.sources.files.mistakes import find_mistakes, refuse_unrendered
from deskfit.sources.files.text import display_name


def read_inputs(view: View, paths: Iterable[Path], report: Report) -> list[Document]:
    """Puts the profiles and pools among the manifests, and returns the other objects. The report gets the faults."""
    found = read_manifests(paths)
    report.errors += found.errors
    defined: dict[tuple[str, str], Document] = {}
    others = []
    for document in found.documents:
        try:
            if document.obj["kind"] in (PROFILE, POOL):
                put_once(view.engine, document, defined)
                continue
            if is_workload(document.obj):
                with document.located():
                    refuse_unrendered(document.obj)
            others.append(document)
        except InputError as error:
            report.errors.append(error)
            defined = {key: earlier for key, earlier in defined.items() if earlier is not document}
    for document in defined.values():
        _add(view, report, document, profile_findings(view.engine, document))
    for document in view.profile_documents:
        if (document.obj["kind"], document.obj["metadata"]["name"]) not in defined:
            findings = profile_findings(view.engine, document)
            _add(view, report, document, [finding for finding in findings if finding.severity is not Severity.NOTE])
    if view.cluster_file and (stale := view.staleness()):
        for finding in view.engine.adjust([stale]):
            report.entries.append(Entry("Snapshot", view.cluster_file.name, None, [Remark(finding)]))
    return others


def mistakes(view: View, document: Document) -> tuple[Finding, ...]:
    if not is_workload(document.obj) and not is_autoscaler(document.obj):
        return ()
    return view.engine.adjust(find_mistakes(document))


def report_invalid(view: View, report: Report, document: Document, problem: InvalidObject) -> None:
    """A misspelt field is often why a required one is missing, so those findings are shown too."""
    report.errors.append(document.error(problem))
    if remarks := locate(document, mistakes(view, document)):
        report.entries.append(Entry(title_of(document), document.file, document.first_line, remarks))


def nothing_found(paths: Iterable[Path], advice: str = "") -> InputError:
    return InputError(", ".join(map(display_name, paths)), None, f"no workload was found{advice}")


def title_of(document: Document) -> str:
    metadata = document.obj.get("metadata")
    name = metadata.get("name") if isinstance(metadata, dict) else None
    return f"{document.obj['kind']} {name}" if isinstance(name, str) else str(document.obj["kind"])


def _add(view: View, report: Report, document: Document, findings: list[Finding]) -> None:
    if remarks := locate(document, view.engine.adjust(findings)):
        mode = view.engine.settings.mode
        report.entries.append(Entry(title_of(document), document.file, document.first_line, remarks, mode=mode))
