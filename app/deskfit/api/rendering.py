"""The Pod that each workload gets, and the input with the injection written into its pod templates."""

from copy import deepcopy
from dataclasses import replace

from deskfit.api.inputs import Inputs
from deskfit.api.results import ObjectResult, RenderedWorkloads, Rendering, RenderReport
from deskfit.apiserver.preparation import unknown_profile
from deskfit.checks.judging import excused
from deskfit.engine.engine import Engine
from deskfit.manifests.document import Document
from deskfit.manifests.rewriting import Rewrite, rewritten
from deskfit.manifests.text import InputError
from deskfit.model.device_claims import get_claim_references
from deskfit.model.fields import InvalidObject, Json, Path, descend, identity
from deskfit.model.findings import Finding, Severity
from deskfit.model.names import PROFILE_LABEL
from deskfit.model.pod_info import Owner
from deskfit.model.workloads import Workload, adapter_of, is_workload, makes_pods, parse_workload
from deskfit.model.wrapped import profile_labels
from deskfit.profiles.claims import templates_of
from deskfit.profiles.injection import Injection
from deskfit.profiles.schema import DesktopProfile

_FIXED = (
    "a template cannot carry the choice of a GPU by free room, and its node terms are those of today: "
    "render again when the profiles or the kinds of node change"
)


def render_all(inputs: Inputs, namespace: str, *, keep_going: bool) -> RenderReport:
    results = []
    engine = inputs.engine_with_objects(namespace)
    for document in inputs.workloads():
        try:
            results.append(_rendering(inputs, engine, document, namespace))
        except InvalidObject as problem:
            inputs.reject(document, problem)
    inputs.require_a_workload(bool(results))
    return RenderReport(errors=inputs.gathered_errors(keep_going), results=tuple(results), others=inputs.others())


def only_pod(report: RenderReport) -> Json:
    first, *further = report
    if further:
        raise InputError(*further[0].place, "is a second workload; render_all takes several")
    if first.pod is None:
        refusal = next(finding for finding in first.findings if finding.severity is Severity.ERROR)
        raise InputError(*refusal.place, f"{refusal.message} [{refusal.rule}]")
    return first.pod


def _rendering(inputs: Inputs, engine: Engine, document: Document, namespace: str) -> Rendering:
    rendered = engine.render(document.obj, namespace)
    refused = any(finding.severity is Severity.ERROR for finding in rendered.findings)
    about = inputs.about(document, (*inputs.mistakes(document), *rendered.findings))
    about["title"] = f"{document.obj['kind']} {'/'.join(identity(document.obj, namespace))}"
    if refused:
        return Rendering(**about, before=rendered.before, pod=None)
    templates = claim_templates(inputs.engine, rendered.pod, identity(document.obj, namespace)[0])
    # What is injected is shared with the engine's plans, and the caller may write to it.
    return Rendering(**about, before=rendered.before, pod=deepcopy(rendered.pod), prerequisites=templates)


def claim_templates(engine: Engine, pod: Json, namespace: str) -> tuple[Json, ...]:
    """The ResourceClaimTemplates of its profile that an injected Pod or template refers to."""
    profile = engine.profiles.get(descend(pod, "metadata", "labels").get(PROFILE_LABEL, ""))
    references = get_claim_references(descend(pod, "spec"), ("spec",))
    return deepcopy(tuple(templates_of(references, profile, engine.hardware.catalogue, namespace)))


def render_workloads(inputs: Inputs, namespace: str, *, keep_going: bool) -> RenderedWorkloads:
    writer = _TemplateWriter(inputs, namespace)
    injected = {document: writer.change(document) for document in inputs.workloads() if _names_a_profile(document.obj)}
    for document in inputs.documents:
        if not is_workload(document.obj):
            writer.pass_over(document)
    # A chart may hold no workload, but no object at all means that the command before this one failed.
    inputs.require_a_workload(bool(inputs.all_documents))
    report = RenderedWorkloads(
        errors=inputs.gathered_errors(keep_going), results=tuple(writer.results), others=inputs.others()
    )
    if not report.passed:
        if not keep_going:
            first = next(finding for entry in report.entries for finding in entry.findings if finding.blocks)
            raise InputError(*first.place, f"{first.message} [{first.rule}]")
        return report
    changes = [injected.get(document) or Rewrite(document, document.obj) for document in inputs.all_documents]
    objects = tuple(deepcopy(obj) for change in changes for obj in (*change.prerequisites, change.new))
    return replace(report, objects=objects, text=rewritten(changes), warnings=tuple(writer.limits))


def _names_a_profile(obj: Json) -> bool:
    """Whether a workload has the profile label, even misplaced. Any other is passed through unread."""
    adapter = adapter_of(obj)
    try:
        holders = (obj, adapter.template(obj)) if adapter else ()
        return any(PROFILE_LABEL in descend(holder, "metadata", "labels") for holder in holders)
    except InvalidObject:
        return True  # so that the fault is reported


class _TemplateWriter:
    def __init__(self, inputs: Inputs, namespace: str) -> None:
        self.results: list[ObjectResult] = []
        self.limits: dict[str, None] = {}  # what the templates cannot carry, each said once
        self._inputs, self._engine, self._namespace = inputs, inputs.engine_with_objects(namespace), namespace
        self._present = [document.obj for document in inputs.all_documents]

    def change(self, document: Document) -> Rewrite | None:
        try:
            change, findings = self._inject(document, parse_workload(document.obj, self._namespace))
        except InvalidObject as problem:
            self._inputs.reject(document, problem)
            return None
        about = self._inputs.about(document, (*self._inputs.mistakes(document), *findings))
        self.results.append(ObjectResult(**about))
        return change

    def _inject(self, document: Document, workload: Workload) -> tuple[Rewrite | None, tuple[Finding, ...]]:
        findings = self._engine.render(document.obj, self._namespace).findings
        profile = self._engine.profiles.get(descend(workload.template, "metadata", "labels").get(PROFILE_LABEL, ""))
        if profile is None or any(finding.severity is Severity.ERROR for finding in findings):
            return None, findings
        if workload.adapter.derives_template:
            self.limits[f"a {workload.kind} has no pod template that could hold it, so it is left to the webhook"] = (
                None
            )
            return None, findings
        injection, at = self._injection(workload, profile), workload.template_path
        self.limits |= dict.fromkeys([_FIXED, *self._limits_of(profile, injection)])
        change = Rewrite(document, _with(document.obj, at, injection.pod), self._prerequisites(workload, injection.pod))
        findings = self._engine.adjust(replace(finding, path=at + finding.path) for finding in injection.findings)
        return change, (*findings, *self._denials(workload.manifest, change.new))

    def _denials(self, manifest: Json, injected: Json) -> list[Finding]:
        """Says why the webhook would deny what is written. That is an error only if the injection is the cause."""

        def errors(obj: Json) -> list[Finding]:
            found = self._engine.judge(obj, namespace=self._namespace, notes=False).having(Severity.ERROR)
            return [replace(finding, path=("spec",), fixes=()) for finding in found]

        if not (found := errors(injected)) or errors(manifest):
            return excused(found, "the webhook would deny it, with or without the injection")
        hints = ("a template has one choice of GPU, so leave this workload to the webhook, which has all",)
        return [replace(one, message=f"once injected, {one.message}", hints=hints) for one in found]

    def pass_over(self, document: Document) -> None:
        """Reports on an object of another kind that sets the label."""
        obj, profiles = document.obj, self._engine.profiles
        labelled = list(profile_labels(obj))
        if unknown := [
            unknown_profile(obj, one.path, one.profile, profiles) for one in labelled if one.profile not in profiles
        ]:
            self.results.append(ObjectResult(**self._inputs.about(document, self._engine.adjust(unknown))))
        if labelled and makes_pods(obj):
            title = f"{obj['kind']} {identity(obj)[1]}"
            self.limits[
                f"cannot inject {title}, as deskfit does not know how it makes pods; it is left to the webhook"
            ] = None

    def _injection(self, workload: Workload, profile: DesktopProfile) -> Injection:
        injector = self._engine.injector
        if workload.adapter.is_pod:
            return injector.inject(workload.manifest, profile, workload.namespace)
        owner = Owner(workload.kind, workload.name)
        return injector.inject_template(workload.template, owner, profile, workload.namespace)

    def _limits_of(self, profile: DesktopProfile, injection: Injection) -> list[str]:
        limits = []
        if len(self._engine.injector.choices(profile)) > 1:
            taken = self._engine.injector.describe(profile, injection.choice)
            limits.append(f"profile {profile.name} has other GPUs or fallbacks, but its templates always get {taken}")
        if profile.spec.when_full == "deny":
            limits.append(f"profile {profile.name} says whenFull: deny, which only the webhook can do")
        return limits

    def _prerequisites(self, workload: Workload, template: Json) -> tuple[Json, ...]:
        """The claim templates that a workload needs, unless the input or an earlier workload has them.

        They name a namespace only if the workload does.
        """
        missing = []
        for obj in claim_templates(self._engine, template, workload.namespace):
            if not identity(workload.manifest, "")[0]:
                obj = {**obj, "metadata": {key: value for key, value in obj["metadata"].items() if key != "namespace"}}
            wanted = identity(obj, self._namespace)
            if not any(
                other["kind"] == obj["kind"] and identity(other, self._namespace) == wanted for other in self._present
            ):
                missing.append(obj)
        self._present += missing
        return tuple(missing)


def _with(obj: Json, path: Path, value: Json) -> Json:
    if not path:
        return value
    key = str(path[0])
    return {**obj, key: _with(obj[key], path[1:], value)}
