"""Prepares the manifests of one call for the engine, and maps findings back to their lines."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import fields
from typing import Any

from deskfit.api.arguments import Policy
from deskfit.api.results import ManifestFinding, ObjectResult
from deskfit.api.view import View
from deskfit.engine.engine import Engine
from deskfit.engine.settings import Mode
from deskfit.manifests.document import Document
from deskfit.manifests.helm import Templates
from deskfit.manifests.load import POOL, PROFILE, profile_findings, put_once
from deskfit.manifests.mistakes import find_mistakes, refuse_unrendered
from deskfit.manifests.objects import is_envelope
from deskfit.manifests.reading import read_manifests
from deskfit.manifests.text import Input, InputError, display_name
from deskfit.model.fields import InvalidObject, identity
from deskfit.model.findings import Finding, Severity
from deskfit.model.kinds import AUTOSCALER
from deskfit.model.workloads import is_workload

_MAX_EXCERPT = 160
_PRIVATE_FIELDS = frozenset({"env", "args", "command"})
_PRIVATE_IN_FLOW = re.compile(r"""\b(?:env|args|command|annotations)["']?\s*:\s*[\[{]""")


class Inputs:
    """The manifests of one call. Faults are gathered in `errors`, so that one broken manifest hides no other."""

    def __init__(self, view: View, paths: Sequence[Input], policy: Policy | None = None) -> None:
        found = read_manifests(paths)
        self.view, self.policy = view, policy or Policy()
        self.errors = found.errors
        self.all_documents = [document for document in found.documents if not is_envelope(document.obj)]
        self.documents: list[Document] = []  # all but profiles, pools and unrendered templates
        # The view's engine, with the profiles and pools among the manifests.
        defines = any(document.obj["kind"] in (PROFILE, POOL) for document in found.documents)
        self.engine = view.engine.on(view.engine.fleet.copy()) if defines else view.engine
        self._names = ", ".join(map(display_name, paths)) or "the manifests"
        self._definitions: dict[tuple[str, str], Document] = {}
        self._unreadable: list[ObjectResult] = []
        self._templates = Templates()
        for document in found.documents:
            self._take(document)

    def _take(self, document: Document) -> None:
        try:
            if document.obj["kind"] in (PROFILE, POOL):
                put_once(self.engine, document, self._definitions)
                return
            if is_workload(document.obj):
                with document.located():
                    refuse_unrendered(document.obj)
            self.documents.append(document)
        except InputError as error:
            self.errors.append(self._naming_template(document, error))
            self._definitions = {key: other for key, other in self._definitions.items() if other is not document}

    def engine_with_objects(self, namespace: str) -> Engine:
        """Returns an engine that also sees the manifests' claims, classes and LimitRanges, which affect their Pods.

        A malformed one is left for `check` to report.
        """
        fleet, _ = self.engine.fleet.with_manifests([document.obj for document in self.documents], namespace)
        return self.engine.on(fleet)

    def workloads(self) -> list[Document]:
        return [document for document in self.documents if is_workload(document.obj)]

    def profiles(self) -> dict[str, Document]:
        """The profiles by name: those given beside the cluster, overridden by those among the manifests."""
        documents = (*self.view.profile_documents, *self._definitions.values())
        return {identity(document.obj)[1]: document for document in documents if document.obj["kind"] == PROFILE}

    def others(self, edits: dict[str, list[Finding]] | None = None) -> tuple[ObjectResult, ...]:
        """The findings that belong to no workload. `edits` has further ones for profiles, by name."""
        results = []
        for name, document in self.profiles().items():
            findings = (*self.engine.adjust(profile_findings(self.engine, document)), *(edits or {}).get(name, ()))
            if document in self.view.profile_documents:
                findings = tuple(finding for finding in findings if finding.severity is not Severity.NOTE)
            results.append(ObjectResult(**self.about(document, findings, self.engine.settings.mode)))
        for finding in self.view.staleness():
            file, blocks = self.view.require_cluster().name, self.policy.blocks(finding)
            stale = ManifestFinding(**values_of(finding), file=file, blocks=blocks)
            results.append(ObjectResult(title="Snapshot", file=file, findings=(stale,), passed=not blocks))
        return tuple(result for result in (*results, *self._unreadable) if result.findings)

    def mistakes(self, document: Document) -> tuple[Finding, ...]:
        """Misspelt and repeated fields, which only the text shows."""
        if not is_workload(document.obj) and document.obj["kind"] != AUTOSCALER.name:
            return ()
        return self.engine.adjust(find_mistakes(document))

    def reject(self, document: Document, problem: InvalidObject) -> None:
        """Records a manifest as unreadable, with its misspelt fields, which often explain a missing required one."""
        self.errors.append(self._naming_template(document, document.error(problem)))
        self._unreadable.append(ObjectResult(**self.about(document, self.mistakes(document))))

    def require_a_workload(self, found: bool, advice: str = "") -> None:
        if not found and not self.errors:
            self.errors.append(InputError(self._names, None, f"no workload was found{advice}"))

    def gathered_errors(self, keep_going: bool) -> tuple[InputError, ...]:
        if self.errors and not keep_going:
            raise self.errors[0]
        return tuple(self.errors)

    def about(self, document: Document, findings: Iterable[Finding], mode: Mode = "enforce") -> dict[str, Any]:
        """Builds the fields of an ObjectResult for a document and its findings."""
        located = tuple(self._locate(document, finding, mode) for finding in findings)
        passed = not any(finding.blocks for finding in located)
        place = self._place(document, document.first_line)
        return {**place, "title": _title(document), "findings": located, "passed": passed}

    def _locate(self, document: Document, finding: Finding, mode: Mode) -> ManifestFinding:
        line = document.line(finding.path)
        text = document.source.line(line).rstrip()
        private = (
            len(text) > _MAX_EXCERPT or _PRIVATE_FIELDS.intersection(finding.path) or _PRIVATE_IN_FLOW.search(text)
        )
        return ManifestFinding(
            **values_of(finding),
            **self._place(document, line),
            excerpt="" if private else text,
            blocks=self.policy.blocks(finding, mode),
        )

    def _place(self, document: Document, line: int) -> dict[str, Any]:
        template, template_line = self._templates.place(document.source, line) or (None, None)
        return {"file": document.file, "line": line, "template": template, "template_line": template_line}

    def _naming_template(self, document: Document, error: InputError) -> InputError:
        place = self._templates.place(document.source, error.line or document.first_line)
        return InputError(error.file, error.line, f"{error.cause} (from {place[0]}:{place[1]})") if place else error


def values_of(record: Any) -> dict[str, Any]:
    """A dataclass's fields, to build a subclass from."""
    return {field.name: getattr(record, field.name) for field in fields(record)}


def _title(document: Document) -> str:
    metadata = document.obj.get("metadata")
    name = metadata.get("name") if isinstance(metadata, dict) else None
    return f"{document.obj['kind']} {name}" if isinstance(name, str) else str(document.obj["kind"])
