"""Judges changes to profiles and pools. Running desktops are never touched; their next replacement is at stake."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from deskfit.checks.evaluation import evaluate
from deskfit.checks.judging import excused
from deskfit.checks.seats import ProfileSeats
from deskfit.context import Context
from deskfit.fleet.fleet import Fleet
from deskfit.model.fields import InvalidObject, Json, descend, identity
from deskfit.model.findings import Finding, RuleId, Severity
from deskfit.model.names import NAMESPACE_NAME, OVERRIDE_ANNOTATION, PROFILE_LABEL
from deskfit.model.pod_info import PodInfo
from deskfit.model.selectors import Requirement, matches
from deskfit.model.wording import counted
from deskfit.model.workloads import Workload, parse_workload, profile_named_by
from deskfit.profiles.pools import parse_pool
from deskfit.profiles.schema import DesktopProfile, parse_profile

_STEPS_PER_WORKLOAD = 300
_STEPS_TO_COUNT_SEATS = 2000
_OVERRIDE = f"annotate the profile with {OVERRIDE_ANNOTATION}=REASON to go ahead anyway"


def judge_definition(context: Context, new: Json | None, old: Json | None, users: Sequence[Json]) -> list[Finding]:
    """Judges a change to a profile or pool. `new` is None for a deletion; `users` are the profile's workloads."""
    if new is None:
        if old is None or old.get("kind") != "DesktopProfile":
            return []
        return _settled(context, old, _in_use(context, identity(old)[1], users))
    if old and old.get("spec") == new.get("spec"):
        return []
    try:
        if new.get("kind") == "DesktopPool":
            parse_pool(new)
            return []
        findings = [*context.injector.check(profile := parse_profile(new)), *_unserved_queue(context, profile)]
    except InvalidObject as error:
        return [Finding(RuleId.INVALID_PROFILE, Severity.ERROR, error.path, str(error))]
    if any(finding.severity is Severity.ERROR for finding in findings):
        return findings
    return [*context.settings.adjust(findings), *(judge_profile_edit(context, new, old, users) if old else ())]


def _unserved_queue(context: Context, profile: DesktopProfile) -> Iterator[Finding]:
    if profile.spec.when_full == "queue" and not context.settings.reseat:
        message = (
            "whenFull: queue needs the controller `deskfit reseat`, which is turned off, so no desktop would leave it"
        )
        hint = "set reseat.enabled in the chart, or use whenFull: wait"
        yield Finding(RuleId.QUEUE_NOT_SERVED, Severity.ERROR, ("spec", "whenFull"), message, hints=(hint,))


def judge_profile_edit(context: Context, new: Json, old: Json, users: Iterable[Json]) -> list[Finding]:
    """Judges what an edit does to the desktops that run. `users` may include workloads of other profiles."""
    try:
        before, after = parse_profile(old), parse_profile(new)
    except InvalidObject:
        return []  # nothing runs on an old one that cannot be read, and a new one is reported by itself
    if context.blind or before.digest == after.digest:
        return []
    then, now = (replace(context, profiles={**context.profiles, after.name: each}) for each in (before, after))
    findings = list(_breaks(then, now, _users_of(context.fleet, before, users)))
    if not any(finding.severity is Severity.ERROR for finding in findings):
        findings += _loses_seats(then, now, before)
    return _settled(context, new, findings)


def _settled(context: Context, definition: Json, findings: Iterable[Finding]) -> list[Finding]:
    """Applies the settings' severities, and turns errors into warnings if the override annotation is set."""
    adjusted = context.settings.adjust(findings)
    if descend(definition, "metadata", "annotations").get(OVERRIDE_ANNOTATION):
        return excused([replace(finding, hints=()) for finding in adjusted], f"allowed by {OVERRIDE_ANNOTATION}")
    return list(adjusted)


def _may_use(fleet: Fleet, profile: DesktopProfile | None, namespace: str) -> bool:
    """Whether the namespace may use the profile. Anyone can set the label, but a refused user has nothing to lose."""
    allowed = profile.spec.namespace_selector if profile else None
    if not allowed:
        return True
    # Of a namespace that is not in the view, only the name is known.
    rules = tuple(rule for rule in allowed.selector if namespace in fleet.namespaces or rule.key == NAMESPACE_NAME)
    return matches(rules, fleet.namespace_labels(namespace))


def _users_of(fleet: Fleet, profile: DesktopProfile, manifests: Iterable[Json]) -> list[Workload]:
    found = []
    for manifest in manifests:
        try:
            if profile_named_by(manifest) == profile.name and _may_use(fleet, profile, identity(manifest)[0]):
                found.append(parse_workload(manifest))
        except InvalidObject:
            continue
    return found


def _desktops(fleet: Fleet, name: str, profile: DesktopProfile | None) -> list[PodInfo]:
    labelled = fleet.pods.selected((Requirement(PROFILE_LABEL, "In", (name,)),), None)
    pods = list(fleet.pods.each(labelled[~fleet.pods.terminating[labelled]].tolist()))
    allowed = {namespace for namespace in {pod.namespace for pod in pods} if _may_use(fleet, profile, namespace)}
    return [pod for pod in pods if pod.namespace in allowed]


def _in_use(context: Context, name: str, users: Sequence[Json]) -> Iterator[Finding]:
    profile = context.profiles.get(name)
    pods = len(_desktops(context.fleet, name, profile))
    workloads = sum(_may_use(context.fleet, profile, identity(manifest)[0]) for manifest in users)
    if pods or workloads:
        message = f"it is used by {counted(workloads, 'workload')} and {counted(pods, 'pod')}"
        severity = Severity.WARNING if context.blind else Severity.ERROR
        details = ("their new pods would be refused",)
        yield Finding(RuleId.PROFILE_IN_USE, severity, (), message, details, hints=(_OVERRIDE,))


def _breaks(then: Context, now: Context, users: list[Workload]) -> Iterator[Finding]:
    running, sleeping, judged = [], 0, 0
    for workload in sorted(users, key=lambda workload: not workload.replicas):
        now.budget.begin()
        if not now.budget.spend(_STEPS_PER_WORKLOAD):
            break
        judged += 1
        if workload.replicas and (lost := _replicas_lost(then, now, workload)):
            running.append(lost)
        elif not workload.replicas and _replicas_lost(then, now, replace(workload, replicas=1)):
            sleeping += 1
    rule, at = RuleId.PROFILE_BREAKS_WORKLOADS, ("spec",)
    if running:
        message = f"this edit makes {counted(len(running), 'running workload')} impossible"
        details = (f"{counted(sum(running), 'replica')} could never be placed again once replaced",)
        yield Finding(rule, Severity.ERROR, at, message, details, hints=(_OVERRIDE,))
    if sleeping:
        message = f"after this edit, {counted(sleeping, 'workload')} at 0 replicas could never wake"
        yield Finding(RuleId.SLEEPING_WORKLOAD, Severity.WARNING, at, message)
    if judged < len(users):
        message = f"the edit was tried on only {judged} of the profile's {len(users)} workloads"
        yield Finding(RuleId.UNCHECKED, Severity.WARNING, at, message)


def _replicas_lost(then: Context, now: Context, workload: Workload) -> int:
    try:
        if lost := evaluate(now, workload, rollout=False).unplaceable:
            return max(0, lost - evaluate(then, workload, rollout=False).unplaceable)
    except InvalidObject:
        pass
    return 0


def _loses_seats(then: Context, now: Context, profile: DesktopProfile) -> Iterator[Finding]:
    """Warns if an edit leaves fewer seats than running desktops, even though each alone may remain possible."""
    running = sum(bool(pod.node) for pod in _desktops(now.fleet, profile.name, profile))
    now.budget.begin()
    if not running or not now.budget.spend(_STEPS_TO_COUNT_SEATS):
        return
    after = _seats(now, profile.name)
    if after < running and after < (before := _seats(then, profile.name)):
        message = f"this edit leaves {counted(after, 'seat')} for {counted(running, 'running desktop')}"
        details = [f"there are {before} now; the desktops keep running, but {running - after} would wait once replaced"]
        if now.fleet.pools:
            details.append("nodes that a pool could add are not counted")
        yield Finding(RuleId.PROFILE_LOSES_SEATS, Severity.WARNING, ("spec",), message, tuple(details))


def _seats(context: Context, name: str) -> int:
    """Counts a profile's seats before HA, which binds each namespace by itself. Cordoned nodes count too."""
    return int(ProfileSeats(context, name).emptied(nodes_recover=True).room.sum())
