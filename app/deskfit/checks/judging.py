"""Evaluates a workload, gathers the findings, keeps the fixes that work, and applies the never-deny rules."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

from deskfit.apiserver.preparation import unknown_profile
from deskfit.autoscaler.node_templates import may_grow_unseen
from deskfit.checks import limits
from deskfit.checks.anti_affinity import anti_affinity_mistakes, resilience
from deskfit.checks.evaluation import Evaluation, evaluate
from deskfit.checks.neighbours import beside_neighbours
from deskfit.checks.node_affinity import node_affinity_mistakes
from deskfit.checks.shortfall import ROLLOUT_RULES, shortfall, stalling
from deskfit.context import Context
from deskfit.model.fields import InvalidObject, Json, Path, descend, get_str, identity
from deskfit.model.findings import Bounds, Finding, Fix, Judgement, Rollout, RuleId, Severity, Verdict
from deskfit.model.names import EXEMPT_ANNOTATION
from deskfit.model.patches import patched
from deskfit.model.wording import counted
from deskfit.model.workloads import Workload, is_workload, makes_pods, parse_workload
from deskfit.model.wrapped import Labelled, profile_labels
from deskfit.solver.budget import TooMuchWork
from deskfit.workloads.own_pods import OwnPods, as_applied

# Trying a fix costs a whole evaluation.
_MOST_TRIES = 12
_MOST_FIXES = 3
_MOST_OF_A_RULE = 5
_MOST_WRAPPED = 16
_RANK = {Severity.ERROR: 0, Severity.WARNING: 1, Severity.NOTE: 2}


def judge(context: Context, manifest: Json, namespace: str, old_manifest: Json | None = None) -> Judgement:
    """Judges a workload, or the update to it from `old_manifest`. Raises InvalidObject."""
    namespace = identity(manifest, namespace)[0]
    if not is_workload(manifest):
        return _skipped(context, manifest, namespace)
    workload = parse_workload(manifest, namespace)
    old = _parse_old(old_manifest, namespace)
    workload, old = as_applied(context.fleet, workload, old)
    try:
        return _judge(context, workload, old)
    except TooMuchWork as error:
        unknown = _judge(replace(context, blind=error.cause), workload, old)
        findings = (
            replace(one, rule=RuleId.NOT_MODELLED) if one.rule is RuleId.NO_CLUSTER_VIEW else one
            for one in unknown.findings
        )
        return replace(unknown, findings=tuple(findings))


def _judge(context: Context, workload: Workload, old: Workload | None) -> Judgement:
    manifest = workload.manifest
    result = evaluate(context, workload, old)
    findings: Iterable[Finding] = context.settings.adjust(
        _limited([*findings_of(context, result), *_later(context, result, old)])
    )
    findings = _with_working_fixes(context, sorted(findings, key=lambda finding: _RANK[finding.severity]), result, old)
    if old and any(finding.severity is Severity.ERROR for finding in findings) and _no_worse(context, result, old):
        findings = excused(findings, "allowed, because this update makes nothing worse")
    if workload.adapter.derives_template:
        findings = [replace(one, path=workload.adapter.own_path(manifest, one.path)) for one in findings]
    findings = exempted(manifest, findings)
    return Judgement(
        kind=workload.kind,
        namespace=workload.namespace,
        name=workload.name,
        replicas=result.replicas,
        placed=result.placed,
        verdict=result.verdict,
        rollout=result.rollout,
        findings=tuple(findings),
        unplaceable=result.unplaceable,
    )


def _skipped(context: Context, manifest: Json, namespace: str) -> Judgement:
    """Judges an object of a kind that has no adapter. Only an unknown profile is an error."""
    kind, labelled = get_str(manifest, "kind", ()), list(islice(profile_labels(manifest), _MOST_WRAPPED))
    how = "judged only by its pod templates" if any(one.template for one in labelled) else "not judged"
    message = f"{kind} makes pods in a way that deskfit does not know, so it was {how}"
    findings = [Finding(RuleId.SKIPPED_KIND, Severity.NOTE, ("kind",), message)] if makes_pods(manifest) else []
    findings += [
        unknown_profile(manifest, one.path, one.profile, context.profiles)
        for one in labelled
        if one.profile not in context.profiles
    ]
    findings = list(context.settings.adjust(findings))
    for one in labelled:
        if one.template and one.profile in context.profiles:
            findings += _of_wrapped_template(context, manifest, namespace, one)
    findings = exempted(manifest, sorted(findings, key=lambda finding: _RANK[finding.severity]))
    return Judgement(kind, *identity(manifest, namespace), 0, Bounds(0, 0), Verdict.UNKNOWN, findings=tuple(findings))


def _of_wrapped_template(context: Context, manifest: Json, namespace: str, found: Labelled) -> list[Finding]:
    """Judges a template as if a ReplicaSet held it. Its real controller may change it, so nothing is proof."""
    spec = {"replicas": max(found.replicas, 0), "template": found.template}
    stand_in = {
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "metadata": {"name": identity(manifest)[1]},
        "spec": spec,
    }

    def own_path(path: Path) -> Path:
        return found.template_path + (path[2:] if path[:2] == ("spec", "template") else ())

    try:
        findings = _judge(context, replace(parse_workload(stand_in, namespace), kind=manifest["kind"]), None).findings
    except InvalidObject as error:
        return [Finding(RuleId.NOT_MODELLED, Severity.NOTE, own_path(error.path), f"not judged: {error.cause}")]
    shown = [replace(one, path=own_path(one.path), fixes=()) for one in findings if one.severity is not Severity.NOTE]
    return excused(shown, "allowed, because its controller may change the template")


def _parse_old(manifest: Json | None, namespace: str) -> Workload | None:
    try:
        return parse_workload(manifest, namespace) if manifest else None
    except InvalidObject:
        return None  # it was never accepted, so there is nothing to update


def findings_of(context: Context, result: Evaluation) -> Iterator[Finding]:
    check, fit = result.check, result.check.fit
    yield from result.findings
    if fit and result.counted:
        if result.verdict is not Verdict.FITS:
            yield shortfall(check, fit, result.verdict, result.ever)
        if result.rollout in ROLLOUT_RULES and not result.rollout_explained:
            yield stalling(check, fit, result.rollout, this_update=result.this_update)
    yield from anti_affinity_mistakes(check)
    yield from node_affinity_mistakes(check)
    yield from limits.several_shares(check)
    yield from beside_neighbours(context, check)
    # The settings can raise a note to a warning or an error.
    if context.notes or context.settings.rules:
        yield from resilience(check)
        if fit:
            yield from limits.unchecked(check, fit)


def _later(context: Context, result: Evaluation, old: Workload | None) -> Iterator[Finding]:
    """Yields findings on trouble to come: a workload at 0 replicas that cannot wake, or a template no pod has yet."""
    workload, fit = result.check.resolved.workload, result.check.fit
    if result.verdict is not Verdict.FITS or fit is None or workload.runs_in_waves or workload.adapter.per_node:
        return
    if not workload.replicas and not any(finding.severity is Severity.ERROR for finding in result.findings):
        if cause := _why_never(evaluate(context, replace(workload, replicas=1), rollout=False)):
            message = f"it has no pod now, and could not wake: {cause.message}"
            yield replace(cause, rule=RuleId.SLEEPING_WORKLOAD, severity=Severity.WARNING, message=message)
    elif fit.kept and fit.transition.revision is None and (old is None or old.template != workload.template):
        ever = fit.from_scratch.ever(unknown_growth=may_grow_unseen(context, fit.best))
        if ever < fit.wanted:
            cause = shortfall(result.check, fit.from_scratch, Verdict.IMPOSSIBLE, ever)
            # A partition is a canary on purpose.
            severity = Severity.NOTE if len(fit.kept) < fit.wanted else Severity.WARNING
            message = f"{counted(len(fit.kept), 'running pod')} will stay for now; on this template {cause.message}"
            yield replace(cause, severity=severity, message=message, fixes=())


def _why_never(result: Evaluation) -> Finding | None:
    if result.verdict is not Verdict.IMPOSSIBLE:
        return None
    if result.counted and result.check.fit:
        return shortfall(result.check, result.check.fit, result.verdict, result.ever)
    return next((finding for finding in result.findings if finding.severity is Severity.ERROR), None)


def _limited(findings: Iterable[Finding]) -> Iterator[Finding]:
    seen: dict[str, int] = {}
    for finding in findings:
        seen[finding.rule] = seen.get(finding.rule, 0) + 1
        if seen[finding.rule] <= _MOST_OF_A_RULE:
            yield finding


def _with_working_fixes(
    context: Context, findings: list[Finding], result: Evaluation, old: Workload | None
) -> list[Finding]:
    tries = _MOST_TRIES
    checked = []
    for finding in findings:
        rolling = finding.rule in ROLLOUT_RULES.values()
        working: list[Fix] = []
        for fix in finding.fixes:
            if tries and len(working) < (1 if rolling else _MOST_FIXES):
                tries -= 1
                if _works(context, result.check.resolved.workload, fix, old, rolling=rolling):
                    working.append(fix)
        checked.append(replace(finding, fixes=tuple(working)) if finding.fixes else finding)
    return checked


def _works(context: Context, workload: Workload, fix: Fix, old: Workload | None, *, rolling: bool) -> bool:
    try:
        fixed = parse_workload(patched(workload.manifest, fix.patch), workload.namespace)
        fixed = fixed if workload.replicas else replace(fixed, replicas=1)  # it has to wake
        fixed, old = as_applied(context.fleet, fixed, old)
        # A fix is an update of what runs, so it has to roll out too.
        updates = bool(OwnPods(context.fleet, fixed).running)
        result = evaluate(context, fixed, old, rollout=rolling or updates)
    except InvalidObject:
        return False
    if rolling:
        return result.rollout is Rollout.COMPLETES
    if result.this_update and result.rollout is Rollout.STUCK:
        return False
    if not result.replicas or any(finding.severity is Severity.ERROR for finding in result.findings):
        return False
    # With no view nothing can be shown to fit; there, a fix is one that leaves no error.
    return result.verdict is (Verdict.FITS if context.blind is None else Verdict.UNKNOWN)


def _no_worse(context: Context, result: Evaluation, old: Workload) -> bool:
    new = result.check.resolved.workload
    if old.spec == new.spec or (old.template == new.template and new.replicas < old.replicas):
        return True
    if not result.unplaceable:
        return True
    try:
        return result.unplaceable <= evaluate(context, old, old, rollout=False).unplaceable
    except InvalidObject:
        return False


def excused(findings: Iterable[Finding], why: str) -> list[Finding]:
    """Turns errors into warnings, and adds `why` to their details."""
    return [
        replace(finding, severity=Severity.WARNING, details=(*finding.details, why))
        if finding.severity is Severity.ERROR
        else finding
        for finding in findings
    ]


def exempted(manifest: Json, findings: Iterable[Finding]) -> list[Finding]:
    annotations, at = descend(manifest, "metadata", "annotations"), ("metadata", "annotations")
    if EXEMPT_ANNOTATION not in annotations:
        return list(findings)
    reason, path = get_str(annotations, EXEMPT_ANNOTATION, at).strip(), (*at, EXEMPT_ANNOTATION)
    if reason.lower() in ("", "true", "false", "yes", "no", "1", "0"):
        message = f"{EXEMPT_ANNOTATION} is ignored: its value has to be the reason, in words"
        return [*findings, Finding(RuleId.EXEMPTION_WITHOUT_REASON, Severity.WARNING, path, message)]
    return [
        *excused(findings, "allowed by an exemption"),
        Finding(RuleId.EXEMPT, Severity.NOTE, path, f"exempt: {reason[:200]}"),
    ]
