"""The webhook's verdicts on manifests that have not been applied."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count

from deskfit.api.inputs import Inputs, values_of
from deskfit.api.results import CheckReport, CheckResult
from deskfit.checks.profile_changes import judge_profile_edit
from deskfit.manifests.document import Document
from deskfit.manifests.load import PROFILE
from deskfit.manifests.reading import read_manifests
from deskfit.manifests.text import STDIN, Buffer, Input, InputError, display_name
from deskfit.model.fields import InvalidObject, Json, descend, identity
from deskfit.model.findings import Finding, Judgement
from deskfit.model.names import PROFILE_LABEL
from deskfit.model.workloads import is_workload, parse_workload
from deskfit.profiles.schema import parse_profile


@dataclass
class Base:
    manifests: list[Json] = field(default_factory=list)
    edits: dict[str, list[Finding]] = field(default_factory=dict)  # by profile: what the webhook would say
    warnings: list[str] = field(default_factory=list)


def check(inputs: Inputs, base: Base, namespace: str, *, allow_empty: bool, keep_going: bool) -> CheckReport:
    manifests = [document.obj for document in inputs.documents]
    with inputs.view.progress("Checking") as advance:
        done = count(1)
        outcomes = inputs.engine.judge_all(
            manifests,
            namespace=namespace,
            base=base.manifests,
            progress=lambda: advance(next(done), len(manifests)),
        )
    results = []
    for document, outcome in zip(inputs.documents, outcomes, strict=True):
        if isinstance(outcome, InvalidObject):
            inputs.reject(document, outcome)
        elif outcome is not None:
            results.append(_result(inputs, document, outcome))
    inputs.require_a_workload(bool(results) or allow_empty, "; --allow-empty accepts that")
    return CheckReport(
        errors=inputs.gathered_errors(keep_going),
        results=tuple(results),
        others=inputs.others(base.edits),
        warnings=tuple(base.warnings),
        unchecked=tuple(inputs.engine.unchecked()),
    )


def _result(inputs: Inputs, document: Document, judgement: Judgement) -> CheckResult:
    mode = inputs.engine.mode(judgement.namespace)
    about = inputs.about(document, (*inputs.mistakes(document), *judgement.findings), mode)
    about["title"] = f"{judgement.kind} {judgement.namespace}/{judgement.name}"
    about["passed"] &= not inputs.policy.refuses(judgement.verdict)
    return CheckResult(**values_of(judgement) | about, mode=mode)


def read_base(inputs: Inputs, paths: Sequence[Input]) -> Base:
    """Reads the manifests from before the change. A broken one is only a warning, so that its fix can pass."""
    for path in paths:
        if not isinstance(path, Buffer) and str(path) != STDIN and not os.path.exists(path):
            raise InputError(display_name(path), None, "the base does not exist")
    found = read_manifests(paths)
    objects = [document.obj for document in found.documents]
    edited = {identity(obj)[1]: obj for obj in objects if obj["kind"] == PROFILE and _is_edited(inputs, obj)}
    # Both sides are judged with the new profile, so an edit of it that breaks a workload would pass as no worse.
    comparable = [obj for obj in objects if not edited or _profile_of(obj) not in edited]
    base = Base(comparable, warnings=[f"left out of the base: {error}" for error in found.errors])
    if edited and inputs.view.origin:
        _judge_edits(inputs, edited, base)
    return base


def _is_edited(inputs: Inputs, old: Json) -> bool:
    try:
        current = inputs.engine.profiles.get(identity(old)[1])
        return current is not None and current.digest != parse_profile(old).digest
    except InvalidObject:
        return False


def _judge_edits(inputs: Inputs, edited: dict[str, Json], base: Base) -> None:
    """Judges each edited profile against the running workloads, as the webhook would."""
    running = inputs.view.running_workloads()
    base.warnings += running.warnings
    users = [workload.manifest for workload in running.workloads]
    for name, document in inputs.profiles().items():
        if name in edited:
            base.edits[name] = judge_profile_edit(inputs.engine.context(), document.obj, edited[name], users)


def _profile_of(obj: Json) -> str | None:
    try:
        labels = descend(parse_workload(obj).template, "metadata", "labels") if is_workload(obj) else {}
    except InvalidObject:
        return None
    name = labels.get(PROFILE_LABEL)
    return name if isinstance(name, str) else None
