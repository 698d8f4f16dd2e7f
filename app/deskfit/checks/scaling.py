"""Judges a change of scale: one Scale request, or a HorizontalPodAutoscaler over its whole range."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from deskfit.checks.evaluation import Evaluation, evaluate
from deskfit.checks.judging import excused, exempted, judge
from deskfit.checks.shortfall import ROLLOUT_RULES, shortfall
from deskfit.context import Context
from deskfit.model.fields import InvalidObject, Json, descend, identity
from deskfit.model.findings import Bounds, Finding, Fix, Judgement, Rollout, RuleId, Severity, Verdict
from deskfit.model.lazy import memoized
from deskfit.model.patches import set_at
from deskfit.model.wording import counted, listed
from deskfit.model.workloads import Autoscaler, Workload, is_workload, parse_autoscaler, parse_workload

# In a longer range the rollout is judged at this many sizes from each end, where rounding and room decide it.
_SIZES_FROM_EACH_END = 24
_STEPS_PER_SIZE = 150
_UNJUDGED = Finding(RuleId.NOT_MODELLED, Severity.NOTE, (), "placement was not judged")


def judge_scale(context: Context, target: Json, namespace: str, before: int, after: int) -> Judgement:
    """Judges a Scale request. Findings give only numbers, as the requester may not be able to read the target."""
    old, new = ({**target, "spec": {**descend(target, "spec"), "replicas": size}} for size in (before, after))
    try:
        judgement = judge(context, new, namespace, old)
    except InvalidObject:  # its message would quote the target
        name = identity(target)[1]
        judgement = Judgement(target["kind"], namespace, name, after, Bounds(0, after), Verdict.UNKNOWN)
    return replace(judgement, findings=tuple(_in_numbers(judgement)))


def _in_numbers(judgement: Judgement) -> Iterator[Finding]:
    hints = (_how_to_ask(judgement.kind, judgement.name),)
    if judgement.verdict is Verdict.UNKNOWN:
        yield _why_unjudged(judgement.findings)
        return
    if any(finding.rule == RuleId.EXEMPT for finding in judgement.findings):
        yield Finding(RuleId.EXEMPT, Severity.NOTE, (), "exempt")
    shown = [finding for finding in judgement.findings if finding.severity is not Severity.NOTE]
    causes = [finding for finding in shown if finding.rule not in ROLLOUT_RULES.values()]
    if causes and (judgement.verdict is not Verdict.FITS or causes[0].severity is Severity.ERROR):
        message = _count(judgement.replicas, judgement.placed, judgement.verdict, judgement.unplaceable)
        yield Finding(causes[0].rule, causes[0].severity, (), message, hints=hints)
    for finding in shown:
        if finding.rule in ROLLOUT_RULES.values():
            how = "never finishes" if judgement.rollout is Rollout.STUCK else "may stall"
            message = f"a rolling update {how} at {counted(judgement.replicas, 'replica')}"
            yield Finding(finding.rule, finding.severity, (), message, hints=hints)


def _why_unjudged(findings: Iterable[Finding]) -> Finding:
    """Returns the no-view finding, which reveals nothing of the target, or else a note that gives no reason."""
    return next((replace(one, path=()) for one in findings if one.rule == RuleId.NO_CLUSTER_VIEW), _UNJUDGED)


def _count(wanted: int, placed: Bounds, verdict: Verdict, unplaceable: int) -> str:
    replicas = counted(wanted, "replica")
    if verdict is Verdict.MAY_FIT:
        return f"between {placed.at_least} and {placed.at_most} of {replicas} will be placed"
    if verdict is Verdict.FITS:
        return f"{wanted} of {replicas} can be placed, but the workload breaks a rule"
    number, when = (wanted - unplaceable, "ever be placed") if unplaceable else (placed.at_most, "be placed now")
    return f"{'only ' if number else ''}{number} of {replicas} can {when}"


def _how_to_ask(kind: str, name: str) -> str:
    return f"deskfit check says why, given the manifest of {kind} {name}"


class _Target:
    """The scaled workload, evaluated at any size."""

    def __init__(self, context: Context, workload: Workload) -> None:
        self.context, self.workload = context, workload

    @memoized(64)
    def at(self, replicas: int, rollout: bool = False) -> Evaluation:
        return evaluate(self.context, replace(self.workload, replicas=replicas), self.workload, rollout=rollout)


def judge_autoscaler(
    context: Context,
    hpa: Json,
    target: Json | None,
    *,
    namespace: str = "default",
    old: Json | None = None,
    numbers_only: bool = False,
) -> Judgement:
    """Judges a HorizontalPodAutoscaler. `replicas`, `placed` and the verdict are those of its minimum.

    With `numbers_only`, the findings say nothing else about the target.
    """
    scaler = parse_autoscaler(hpa, namespace)
    unknown = Judgement(
        hpa["kind"], scaler.namespace, scaler.name, scaler.least, Bounds(0, scaler.least), Verdict.UNKNOWN
    )
    try:
        scaled = _Target(context, parse_workload(target or {}, scaler.namespace))
        least = scaled.at(scaler.least) if target and is_workload(target) else None
    except InvalidObject:
        least = None  # if the target is malformed, that is said about the target
    if least is None or scaled.workload.replicas_path != ("spec", "replicas"):
        message = f"its target, {scaler.target_kind} {scaler.target_name}, was not found or cannot be judged"
        note = Finding(RuleId.UNCHECKED, Severity.NOTE, ("spec", "scaleTargetRef"), message)
        return replace(unknown, findings=context.settings.adjust([note]))
    if least.verdict is Verdict.UNKNOWN:
        notes = [replace(finding, path=()) for finding in least.findings if finding.severity is Severity.NOTE]
        return replace(unknown, findings=context.settings.adjust([_why_unjudged(notes)] if numbers_only else notes))
    findings = list(context.settings.adjust([*_ends(hpa, scaler, scaled, numbers_only), *_rollouts(scaler, scaled)]))
    if old and least.unplaceable and _was_no_better(old, scaler, scaled):
        findings = excused(findings, "allowed, because this update makes nothing worse")
    return replace(
        unknown,
        placed=least.placed,
        verdict=least.verdict,
        findings=tuple(exempted(hpa, findings)),
        unplaceable=least.unplaceable,
    )


def _was_no_better(old: Json, scaler: Autoscaler, scaled: _Target) -> bool:
    try:
        before = parse_autoscaler(old, scaler.namespace)
    except InvalidObject:
        return False
    if (before.target_kind, before.target_name) != (scaler.target_kind, scaler.target_name):
        return False
    return scaled.at(scaler.least).unplaceable <= scaled.at(before.least).unplaceable


def _ends(hpa: Json, scaler: Autoscaler, scaled: _Target, numbers_only: bool) -> Iterator[Finding]:
    for rule, path, replicas in (
        (RuleId.AUTOSCALER_MINIMUM, scaler.least_path, scaler.least),
        (RuleId.AUTOSCALER_MAXIMUM, scaler.most_path, scaler.most),
    ):
        result = scaled.at(replicas)
        cause = _cause(result)
        if cause is None or (rule is RuleId.AUTOSCALER_MAXIMUM and cause.rule == RuleId.NEEDS_SCALE_UP):
            continue  # pools grow with the load, as meant
        if numbers_only:
            message = _count(result.replicas, result.placed, result.verdict, result.unplaceable)
            cause = replace(
                cause, message=message, details=(), hints=(_how_to_ask(scaler.target_kind, scaler.target_name),)
            )
        denies = rule is RuleId.AUTOSCALER_MINIMUM and result.verdict is Verdict.IMPOSSIBLE
        message = f"at {path[-1]}, {scaler.target_kind} {scaler.target_name}: {cause.message}"
        severity = Severity.ERROR if denies else Severity.WARNING
        fixes = tuple(_lowered(hpa, scaler, scaled, result.placed.at_least))
        yield Finding(rule, severity, path, message, cause.details, fixes, cause.hints)
        if denies or scaler.least == scaler.most:
            return


def _cause(result: Evaluation) -> Finding | None:
    """Why the target does not simply fit at one size."""
    if result.verdict in (Verdict.FITS, Verdict.UNKNOWN):
        return None
    if result.counted and result.check.fit:
        return shortfall(result.check, result.check.fit, result.verdict, result.ever)
    errors = (finding for finding in result.findings if finding.severity is Severity.ERROR)
    return next(errors, result.findings[-1] if result.findings else None)


def _lowered(hpa: Json, scaler: Autoscaler, scaled: _Target, fitting: int) -> Iterator[Fix]:
    if fitting and scaled.at(fitting).verdict is Verdict.FITS:
        fields = [scaler.most_path, scaler.least_path] if fitting < scaler.least else [scaler.most_path]
        summary = f"set {' and '.join(str(field) for _, field in fields)} to {fitting}"
        yield Fix(summary, [set_at(hpa, field, fitting) for field in fields])


def _rollouts(scaler: Autoscaler, scaled: _Target) -> Iterator[Finding]:
    """Warns of the sizes at which a rollout stalls. Surge and unavailable follow the size: 3 may stall and 4 not."""
    if scaled.workload.strategy is None:
        return
    sizes = range(max(1, scaler.least), scaled.at(scaler.most).placed.at_most + 1)
    stalls: dict[Rollout, list[int]] = {}
    for size in sorted({*sizes[:_SIZES_FROM_EACH_END], *sizes[-_SIZES_FROM_EACH_END:]}):
        scaled.context.budget.begin()
        if not scaled.context.budget.spend(_STEPS_PER_SIZE):
            break
        if (ending := scaled.at(size, True).rollout) in ROLLOUT_RULES:
            stalls.setdefault(ending, []).append(size)
    for ending, found in stalls.items():
        how = "never finishes" if ending is Rollout.STUCK else "may stall"
        message = (
            f"a rolling update of {scaler.target_kind} {scaler.target_name} {how} at {listed(map(str, found))} replicas"
        )
        hints = (
            (f"set maxUnavailable to 1 on the {scaler.target_kind}",) if scaled.workload.adapter.can_recreate else ()
        )
        yield Finding(ROLLOUT_RULES[ending], Severity.WARNING, ("spec",), message, hints=hints)
