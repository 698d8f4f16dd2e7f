"""The Pod that each workload gets."""

from copy import deepcopy

from deskfit.api.inputs import Inputs
from deskfit.api.results import Rendering, RenderReport
from deskfit.engine.engine import Engine
from deskfit.manifests.document import Document
from deskfit.manifests.errors import InputError
from deskfit.model.device_claims import get_claim_references
from deskfit.model.fields import InvalidObject, Json, descend, identity
from deskfit.model.findings import Severity
from deskfit.model.names import PROFILE_LABEL
from deskfit.profiles.claims import templates_of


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
