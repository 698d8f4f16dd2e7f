"""The mutating webhook's decision on a Pod."""

from contextlib import suppress

from deskfit.admission.assumed_pods import HOLD_ANNOTATION, AssumedKey, AssumedPod, AssumedPods, QueuedPod
from deskfit.admission.candidates import GpuCandidate, NewPod
from deskfit.admission.queue import as_queued_pod
from deskfit.admission.reviews import (
    Decision,
    decide,
    denial,
    namespace_of,
    object_of,
    one_line,
    title_of,
    warning_lines,
)
from deskfit.admission.select_gpu import Chosen, choose, has_choices, new_pod_of, reconsidered
from deskfit.admission.when_full import has_to_queue, refusal, with_gate
from deskfit.apiserver.pod_security import violations
from deskfit.context import Context
from deskfit.model.fields import InvalidObject, Json, descend, get_str, pointer
from deskfit.model.findings import Finding, RuleId, Severity
from deskfit.model.names import APPLIED_ANNOTATION
from deskfit.model.pod_info import controller_of
from deskfit.model.waiting import Waiting, parse_waiting
from deskfit.model.wording import listed
from deskfit.model.workloads import profile_named_by
from deskfit.profiles.injection import Injection
from deskfit.profiles.schema import DesktopProfile
from deskfit.solver.budget import TooMuchWork

_HOLD_POINTER = pointer(("metadata", "annotations", HOLD_ANNOTATION))
_LONGEST_NAME = 253
_MOST_TRIES = 4


def mutate(context: Context, assumed: AssumedPods, request: Json, *, now: float | None = None) -> Decision:
    """A Pod that cannot get its profile is refused in every mode: once running without it, it cannot be repaired.

    With `now`, in seconds, the Pod holds its seat until the watch shows it. If an impatient budget raises
    OutOfBudget, call again with the same request.
    """
    creating = request.get("operation", "CREATE") == "CREATE"
    try:
        pod = object_of(request)
        name = profile_named_by(pod) if pod.get("kind") == "Pod" and not request.get("subResource") else None
        if name is None:
            return Decision()
        if not creating:
            old = object_of(request, "oldObject")
            return Decision(patch=context.injector.restore(pod, old) if old else [])
        if (profile := context.profiles.get(name)) is None:
            details = (f"the known profiles are {listed(context.profiles, 10)}",) if context.profiles else ()
            unknown = Finding(RuleId.UNKNOWN_PROFILE, Severity.ERROR, (), f"there is no profile {name!r}", details)
            return Decision(False, denial(title_of(pod, namespace_of(request, pod)), [unknown]))
        return _admit(context, assumed, request, pod, profile, now)
    except InvalidObject as error:
        return Decision(False, one_line(f"the Pod is malformed: {error}")) if creating else Decision()


def _admit(
    context: Context, assumed: AssumedPods, request: Json, pod: Json, profile: DesktopProfile, now: float | None
) -> Decision:
    namespace = namespace_of(request, pod)
    # A hold is of use only to a Pod that has a choice, which need not be this one.
    if (
        now is None
        or context.blind
        or not any(has_choices(context, one) for one in (profile, *context.profiles.values()))
    ):
        return _answer(new_pod_of(context, pod, profile, namespace, assumed=assumed), assumed)[0]
    key = _hold_key(request, pod, namespace)
    held = None
    # A review on another thread may take a seat meanwhile. This one then holds its own, and looks again.
    for _ in range(_MOST_TRIES):
        seen = assumed.against(key, now)
        new_pod = new_pod_of(context, pod, profile, namespace, assumed=assumed, holds=seen.holds)
        decision, chosen = _answer(new_pod, assumed)
        if not decision.allowed or request.get("dryRun") or (holder := _holder(new_pod, chosen, key)) is None:
            if held:
                assumed.forget(key)
            return decision
        if chosen.injection.choice == held or assumed.add(AssumedPod(key, now, holder), seen):
            break
        held = chosen.injection.choice
    metadata = descend(pod, "metadata")
    if metadata.get("name") or descend(metadata, "annotations").get(HOLD_ANNOTATION) == key.name:
        return decision
    decision.patch.append({"op": "add", "path": _HOLD_POINTER, "value": key.name})
    return decision


def _hold_key(request: Json, pod: Json, namespace: str) -> AssumedKey:
    metadata, annotations = descend(pod, "metadata"), descend(pod, "metadata", "annotations")
    # A second pass comes with a new uid.
    earlier = get_str(annotations, HOLD_ANNOTATION, ()) if APPLIED_ANNOTATION in annotations else ""
    name = get_str(metadata, "name", ("metadata",)) or earlier or get_str(request, "uid", ("request",))
    return AssumedKey(namespace[:_LONGEST_NAME], name[:_LONGEST_NAME])


def _holder(new_pod: NewPod, chosen: Chosen, key: AssumedKey) -> QueuedPod | Waiting | None:
    """Returns what is kept of a Pod while it holds a seat, or None if a quota or Pod Security is about to refuse it."""
    pod, candidate, fleet = chosen.injection.pod, chosen.candidate, new_pod.context.fleet
    if candidate is None and fleet.quotas.get(key.namespace):
        candidate = GpuCandidate(new_pod, chosen.injection.choice)
    if any(violations(fleet, key.namespace, pod["spec"])):
        return None
    with suppress(InvalidObject):  # such as TooMuchWork; the review that needs the Pod can read it later
        if candidate and candidate.is_refused_by_quota:
            return None
        if candidate and pod is candidate.injection.pod:
            return as_queued_pod(candidate.filtered)
    return parse_waiting({**pod, "metadata": {**pod["metadata"], "namespace": key.namespace, "name": key.name}})


def _answer(new_pod: NewPod, assumed: AssumedPods) -> tuple[Decision, Chosen]:
    chosen, refused = reconsidered(new_pod, choose(new_pod)), None
    with suppress(TooMuchWork):  # then the Pod is admitted, and waits
        refused = refusal(new_pod, chosen)
        if has_to_queue(new_pod, chosen, assumed):
            chosen = chosen._replace(injection=with_gate(chosen.injection, new_pod.context.time))
    return _decision(new_pod, chosen.injection, refused), chosen


def _decision(new_pod: NewPod, injection: Injection, refused: Finding | None) -> Decision:
    context, pod, namespace = new_pod.context, new_pod.pod, new_pod.namespace
    if not injection.findings and not refused:
        return Decision(patch=injection.patch)
    title, mode = title_of(pod, namespace), context.mode(namespace)
    if errors := [finding for finding in injection.findings if finding.severity is Severity.ERROR]:
        return Decision(False, denial(title, errors))
    # Unlike those, a full profile is subject to the mode: the Pod is whole, and merely waits.
    full = decide(title, context.settings.adjust([refused] if refused else []), mode)
    if not full.allowed:
        return full
    shown = [
        finding for finding in context.settings.adjust(injection.findings) if finding.severity is not Severity.NOTE
    ]
    audit = full.audit | ({"tier": str(injection.choice.tier)} if injection.choice.tier else {})
    # Nobody reads the warnings that a controller gets.
    quiet = mode == "audit" or controller_of(pod)
    warnings = () if quiet else full.warnings + warning_lines(title, shown)
    return Decision(warnings=warnings, patch=injection.patch, audit=audit)
