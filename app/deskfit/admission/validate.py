"""The validating webhook's decision on a request."""

from collections.abc import Sequence
from dataclasses import replace

from deskfit.admission.reviews import (
    DEFINITIONS,
    Decision,
    decide,
    namespace_of,
    object_of,
    one_line,
    replicas_in_scale,
    scales_up,
    title_of,
    warning_lines,
)
from deskfit.checks.judging import judge
from deskfit.checks.profile_changes import judge_definition
from deskfit.checks.scaling import judge_autoscaler, judge_scale
from deskfit.context import Context
from deskfit.model.fields import InvalidObject, Json, descend
from deskfit.model.findings import Finding, Judgement, RuleId, Severity, Verdict
from deskfit.model.names import APPLIED_ANNOTATION, PROFILE_LABEL, VALIDATE_LABEL
from deskfit.model.pod_info import controller_of
from deskfit.model.pods import PodShape, parse_pod
from deskfit.model.resources import all_containers
from deskfit.model.waiting import without_gate
from deskfit.model.workloads import is_autoscaler, makes_pods, profile_named_by
from deskfit.profiles.record import record_of
from deskfit.profiles.schema import DesktopProfile

_WHY_UNJUDGED = (RuleId.NO_CLUSTER_VIEW, RuleId.NOT_MODELLED, RuleId.SKIPPED_KIND)
# The mutating webhook has already reported these for a Pod.
_SAID_AT_MUTATION = (
    RuleId.HA_WITHOUT_GROUP,
    RuleId.UNKNOWN_GPU_MODEL,
    RuleId.SHARE_NOT_ENFORCED,
    RuleId.GPU_MODEL_UNUSABLE,
    RuleId.GPU_FALLBACK,
    RuleId.QUEUED,
    RuleId.CONTAINER_GUESSED,
)
_MADE_BY_CONTROLLERS = ("Pod", "ReplicaSet", "VirtualMachineInstance")
_BY_FIELD_MANAGER = {
    "helm": "Helm",
    "argocd-controller": "Argo CD",
    "argocd-application-controller": "Argo CD",
    "kustomize-controller": "Flux",
    "helm-controller": "Flux",
}
_BY_LABEL = {
    "kustomize.toolkit.fluxcd.io/name": "Flux",
    "helm.toolkit.fluxcd.io/name": "Flux",
    "argocd.argoproj.io/instance": "Argo CD",
}
_BY_ANNOTATION = {"argocd.argoproj.io/tracking-id": "Argo CD", "meta.helm.sh/release-name": "Helm"}
# An object keeps a tool's marks when someone edits it with one of these.
_EDITORS = ("kubectl-edit", "kubectl-patch", "kubectl-set", "kubectl-label", "kubectl-replace")


def validate(
    context: Context,
    request: Json,
    *,
    related: Sequence[Json] = (),
    lookup_failed: bool = False,
) -> Decision:
    """Decides on an admission request. `related` holds a scale's target, or the workloads that use a profile."""
    try:
        return _validate(context, request, related, lookup_failed)
    except InvalidObject as error:
        # The API server has accepted the object, so this is past one of deskfit's limits, or newer than deskfit.
        return Decision(warnings=(one_line(f"deskfit did not judge this object: {error}"),))


def _validate(context: Context, request: Json, related: Sequence[Json], lookup_failed: bool) -> Decision:
    obj, old = object_of(request), object_of(request, "oldObject")
    deleting = request.get("operation") == "DELETE"
    current = old if deleting else obj
    namespace = namespace_of(request, current)
    if current.get("kind") in DEFINITIONS:
        findings = judge_definition(context, None if deleting else obj, old or None, related)
        malformed = any(finding.rule in (RuleId.INVALID_PROFILE, RuleId.QUEUE_NOT_SERVED) for finding in findings)
        return decide(title_of(current, ""), findings, "enforce" if malformed else context.settings.mode)
    if deleting or descend(obj, "metadata").get("deletionTimestamp"):
        return Decision()
    if obj.get("kind") == "Pod" and old:
        return _relabelled(obj, old, namespace)
    if old and obj.get("spec") == old.get("spec"):
        return Decision()
    if obj.get("kind") == "Scale" or is_autoscaler(obj):
        return _validate_scaling(context, request, related[0], lookup_failed) if related else Decision()
    title = title_of(obj, namespace)
    if obj.get("kind") == "Pod" and (bare := _lacks_its_injection(context, obj, namespace)):
        return decide(title, [bare], "enforce")  # as at mutation: once it runs, it cannot be repaired
    if not makes_pods(obj) or _is_controlled(obj):
        return Decision()
    if awaited := _awaiting_profile(context, request, title, profile_named_by(obj), lookup_failed):
        return awaited
    judgement = judge(replace(context, notes=False), without_gate(obj), namespace, old or None)
    return _decide(context, title, judgement)


def _validate_scaling(context: Context, request: Json, target: Json, lookup_failed: bool) -> Decision:
    """Decides on a Scale or an autoscaler, in numbers only: the requester may not be able to read the target."""
    obj, old = object_of(request), object_of(request, "oldObject")
    namespace = namespace_of(request, obj)
    profile = profile_named_by(target)
    # Scale requests and autoscalers carry no labels of their target, so the webhook is sent them all.
    if profile is None and context.fleet.namespace_labels(namespace).get(VALIDATE_LABEL) != "all":
        return Decision()
    if is_autoscaler(obj):
        title = title_of(obj, namespace)
    elif scales_up(request) and not _is_controlled(target):
        title = title_of(target, namespace)
    else:
        return Decision()
    if awaited := _awaiting_profile(context, request, title, profile, lookup_failed):
        return awaited
    if is_autoscaler(obj):
        judgement = judge_autoscaler(context, obj, target, namespace=namespace, old=old or None, numbers_only=True)
    else:
        before, after = replicas_in_scale(request, "oldObject"), replicas_in_scale(request, "object")
        judgement = judge_scale(replace(context, notes=False), target, namespace, before, after)
    return _decide(context, title, judgement)


def _awaiting_profile(
    context: Context, request: Json, title: str, profile: str | None, lookup_failed: bool
) -> Decision | None:
    """Lets an object through whose profile is not known, unless that is surely a mistake."""
    if profile is None or profile in context.profiles:
        return None
    obj = object_of(request)
    which = "its profile" if obj["kind"] == "Scale" or is_autoscaler(obj) else f"profile {profile}"
    if lookup_failed:
        return Decision(warnings=(one_line(f"{title} was not judged: {which} could not be read"),))
    if obj["kind"] == "Pod" or (tool := deployer_of(request, obj)) is None:
        return None
    message = f"{which} does not exist yet, and no pod can be created until it does"
    details = (f"allowed without judging it, because {tool} may apply the profile next",)
    early = Finding(RuleId.UNKNOWN_PROFILE, Severity.WARNING, (), message, details)
    return decide(title, [early], context.mode(namespace_of(request, obj)))


def _is_controlled(obj: Json) -> bool:
    """Whether a controller made the object. Its workload is judged instead, as nobody would see a denial here."""
    owner = controller_of(obj)
    return owner is not None and (obj["kind"] in _MADE_BY_CONTROLLERS or owner.kind == "CronJob")


def _lacks_its_injection(context: Context, pod: Json, namespace: str) -> Finding | None:
    """Finds what a later mutating webhook has done to a new Pod. One with no uid has not been through those."""
    name, record = profile_named_by(pod), record_of(pod)
    if name is None or not (record or "uid" in descend(pod, "metadata")):
        return None
    profile = context.profiles.get(name)
    if record is None or record.profile != name:
        cause = f"another webhook set {PROFILE_LABEL}, or removed {APPLIED_ANNOTATION}, after deskfit's turn"
        hint = "label the pod template, or name that webhook's configuration so that it sorts before deskfit's"
    elif profile and profile.digest == record.digest and (lost := _stripped(context, pod, profile, namespace)):
        cause = f"another webhook removed {' and '.join(lost)} after deskfit's last turn"
        hint = f"make that webhook leave Pods with the label {PROFILE_LABEL} alone"
    else:
        return None
    return Finding(
        RuleId.NOT_INJECTED, Severity.ERROR, (), f"it would start without profile {name}", (cause,), hints=(hint,)
    )


def _stripped(context: Context, pod: Json, profile: DesktopProfile, namespace: str) -> list[str]:
    """Names the essentials that a second injection would put back. Preferences and tolerations do not count."""
    again = context.injector.inject(pod, profile, namespace)
    if not again.patch:
        return []
    has, needs = (_essentials(context, parse_pod(one, namespace)) for one in (pod, again.pod))
    return [words for words in needs if needs[words] and not has[words]]


def _essentials(context: Context, pod: PodShape) -> dict[str, object]:
    uses_a_claim = any(descend(container, "resources").get("claims") for container, _ in all_containers(pod.spec, ()))
    return {
        "its request for a GPU": any(map(context.hardware.is_gpu_resource, pod.requests)),
        "its claim": pod.device_claims and uses_a_claim,
        "its node affinity": pod.node_terms,
        "its HA rules": pod.anti_affinity or pod.spreads,
    }


def _relabelled(pod: Json, old: Json, namespace: str) -> Decision:
    if (name := profile_named_by(pod)) in (None, profile_named_by(old)):
        return Decision()
    message = f"profile {name} applies only when a Pod is created; recreate this one"
    late = Finding(RuleId.PROFILE_LABEL_LATE, Severity.WARNING, ("metadata", "labels", PROFILE_LABEL), message)
    return Decision(warnings=warning_lines(title_of(pod, namespace), [late]))


def _decide(context: Context, title: str, judgement: Judgement) -> Decision:
    findings = judgement.findings
    if judgement.verdict is Verdict.UNKNOWN:
        findings = tuple(
            replace(one, severity=Severity.WARNING) if one.rule in _WHY_UNJUDGED else one for one in findings
        )
    if judgement.kind == "Pod":
        findings = tuple(one for one in findings if one.rule not in _SAID_AT_MUTATION)
    return decide(title, findings, context.mode(judgement.namespace), judgement)


def deployer_of(request: Json, obj: Json) -> str | None:
    """Names the tool that applies the object, such as Helm or Flux. Returns None for a change by hand."""
    manager = str(descend(request, "options").get("fieldManager") or _only_manager(obj))
    if manager in _EDITORS:
        return None
    account = str(descend(request, "userInfo").get("username")).rpartition(":")[2]
    labels, annotations = (descend(obj, "metadata", key) for key in ("labels", "annotations"))
    found = [
        _BY_FIELD_MANAGER.get(manager),
        _BY_FIELD_MANAGER.get(account),
        *(tool for key, tool in _BY_LABEL.items() if key in labels),
        *(tool for key, tool in _BY_ANNOTATION.items() if key in annotations),
        # The output of `helm template`, piped to kubectl, has Helm's order too.
        "Helm" if labels.get("app.kubernetes.io/managed-by") == "Helm" else None,
    ]
    return next(filter(None, found), None)


def _only_manager(obj: Json) -> object:
    """Returns the object's field manager if it has just one. A client that names none is listed by its user agent."""
    match descend(obj, "metadata").get("managedFields"):
        case [{"manager": manager}]:
            return manager
    return ""
