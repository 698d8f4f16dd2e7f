"""Warnings about what else decides over a desktop: Kueue, Pod Security, quotas and PriorityClasses."""

from collections.abc import Iterator
from itertools import islice

from deskfit.apiserver.pod_security import ENFORCE_LABEL, violations
from deskfit.apiserver.preparation import label_path
from deskfit.apiserver.templates import default_class
from deskfit.checks.context import CheckContext
from deskfit.context import Context
from deskfit.fleet.fleet import Fleet
from deskfit.model.fields import descend
from deskfit.model.findings import Finding, RuleId, Severity
from deskfit.model.wording import listed
from deskfit.profiles.schema import DesktopProfile
from deskfit.scheduler import quota

_MOST_DETAILS = 6


def pod_security(check: CheckContext, fleet: Fleet) -> Iterator[Finding]:
    workload = check.resolved.workload
    if workload.adapter.is_pod and "uid" in descend(workload.manifest, "metadata"):
        return  # Pod Security has let it through already
    if found := list(islice(violations(fleet, workload.namespace, check.resolved.spec), _MOST_DETAILS)):
        level = fleet.namespace_labels(workload.namespace)[ENFORCE_LABEL]
        message = f"the namespace enforces the Pod Security level {level}, which refuses every pod that is not exempt"
        details, hints = tuple(why for _, why in found), (f"change the pod, or the namespace's label {ENFORCE_LABEL}",)
        yield Finding(RuleId.POD_SECURITY, Severity.WARNING, check.at(*found[0][0]), message, details, hints=hints)


def beside_neighbours(context: Context, check: CheckContext) -> Iterator[Finding]:
    if check.profile is None:
        return
    profile, at = context.profiles[check.profile.name], label_path(check.resolved.workload)
    for rule, message, hint in (*_of_kueue(check, profile), *_of_quotas(check), *_of_classes(context, check, profile)):
        yield Finding(rule, Severity.WARNING, at, message, hints=(hint,))


_Warnings = Iterator[tuple[RuleId, str, str]]  # each with its message and hint


def _of_kueue(check: CheckContext, profile: DesktopProfile) -> _Warnings:
    resolved, adapter = check.resolved, check.resolved.workload.adapter
    if not profile.spec.gpu or not resolved.workload.waits_for_kueue:
        return
    has_its_gpu = resolved.written.device_claims or any(map(check.hardware.is_gpu_resource, resolved.written.requests))
    if (adapter.runs_in_waves or adapter.has_ordinals) and not has_its_gpu:
        message = f"Kueue counts the template, which lacks the GPU of profile {profile.name}, so it charges none"
        yield RuleId.GPU_NOT_CHARGED, message, "ask for the GPU in the template, or use deskfit render --workloads"
    if len(resolved.choices) > 1:
        message = f"profile {profile.name} has several choices of GPU, and a Pod's is fixed before it waits for Kueue"
        hint = "use a profile with one tier and one resource name, and a ResourceFlavor for each model"
        yield RuleId.CHOICE_BEFORE_QUEUE, message, hint


def _of_quotas(check: CheckContext) -> _Warnings:
    if check.fit is None or not check.fit.choices:
        return
    keys = {key for _, held in quota.in_scope(check.fit.scenario, check.fit.pod) for key in held.hard}
    names = {choice.resource for choice in check.fit.choices if choice.resource}
    uncovered = {name for name in names if f"requests.{name}" not in keys}
    if uncovered and uncovered != names and "pods" not in keys:
        message = f"the quota covers {listed(names - uncovered)}, but a desktop past it takes {listed(uncovered)}"
        hint = "to cap seats of every name, give the profile a PriorityClass, and set a quota on pods with that scope"
        yield RuleId.QUOTA_LEAKS, message, hint


def _of_classes(context: Context, check: CheckContext, profile: DesktopProfile) -> _Warnings:
    classes, name = context.fleet.priority_classes, profile.spec.priority_class_name
    if name not in classes or not (default := default_class(context.fleet)):
        return
    if check.resolved.spec.get("priorityClassName") == default != name:
        message = f"the pods get the default PriorityClass {default}, and not {name} of profile {profile.name}"
        yield RuleId.OUTRANKED_BY_DEFAULT, message, f"set priorityClassName: {name} in the template"
