"""Works out a workload's verdict and rollout, before anything is put into words."""

from dataclasses import dataclass, replace
from functools import partial

from deskfit.apiserver.plugins import other_variants
from deskfit.apiserver.preparation import Prepared, prepare
from deskfit.apiserver.templates import ResolvedWorkload
from deskfit.autoscaler.node_templates import may_grow_unseen, needs_an_overlay
from deskfit.autoscaler.scale_up import can_grow
from deskfit.checks import limits
from deskfit.checks.context import CheckContext
from deskfit.checks.impossibilities import impossibilities
from deskfit.checks.launchers import launcher_doubt
from deskfit.checks.neighbours import pod_security
from deskfit.checks.refusals import refusals
from deskfit.checks.shortfall import may_be_in_the_way, may_stay, never_replaced, seat_may_be_taken
from deskfit.context import Context
from deskfit.model.fields import InvalidObject
from deskfit.model.findings import Bounds, Finding, Rollout, RuleId, Severity, Verdict
from deskfit.model.names import APPLIED_ANNOTATION
from deskfit.model.pod_info import PodInfo
from deskfit.model.workloads import Workload
from deskfit.scheduler.scenario import Scenario
from deskfit.workloads.own_pods import OwnPods, Transition
from deskfit.workloads.replica_fit import ReplicaFit
from deskfit.workloads.rollouts import rollout_of, seats_are_wanted


@dataclass(slots=True)
class Evaluation:
    check: CheckContext
    findings: list[Finding]  # those that bear on the verdict or came up on the way
    replicas: int
    placed: Bounds
    verdict: Verdict
    ever: int  # an upper bound on the replicas that can ever be placed
    counted: bool = False  # the verdict comes from counting the places of `check.fit`
    rollout: Rollout | None = None
    this_update: bool = False  # the rollout is not a hypothetical next one
    rollout_explained: bool = False  # one of the findings already explains the rollout

    @property
    def unplaceable(self) -> int:
        return self.replicas - self.ever if self.verdict is Verdict.IMPOSSIBLE else 0


def evaluate(context: Context, workload: Workload, old: Workload | None = None, *, rollout: bool = True) -> Evaluation:
    own = OwnPods(context.fleet, workload)
    certain = own.transition(old)
    result = _evaluate(context, own, certain, old, rollout=rollout)
    if not own.slots and old is None:
        return result
    for transition in own.possible_transitions(old, certain) if result.counted else ():
        _allow_for(result, _evaluate(context, own, transition, old, rollout=False), transition)
    if own.pending and result.verdict is not Verdict.UNKNOWN:
        _mind_pending_pods(result, own, certain)
    return result


def screen(context: Context, workload: Workload, revision: str | None = None) -> Evaluation:
    """Prepares a workload's pods, and finds what refuses them or is not modelled. It does not count room."""
    prepared = prepare(context, workload, revision)
    scenario = Scenario.of(context)
    return _before_counting(context, prepared, None if prepared.refused else ReplicaFit(scenario, prepared.resolved))


def _evaluate(
    context: Context, own: OwnPods, transition: Transition, old: Workload | None, *, rollout: bool
) -> Evaluation:
    workload = own.workload
    prepared = prepare(context, workload, transition.revision)
    fit = None
    if context.blind is None and not prepared.refused:
        scenario = Scenario.of(context, own.slots)
        resolved = prepared.resolved
        resolved = resolved.with_pods(partial(replace, gated=True)) if workload.waits_for_kueue else resolved
        fit = ReplicaFit(scenario, resolved, transition)
    result = _before_counting(context, prepared, fit)
    if fit is None or not result.counted:
        return result
    result.placed, result.verdict, result.ever = _count(context, fit)
    if result.verdict is Verdict.WAITS and _rests_on_an_overlay(fit):
        message = "placement was not judged: Karpenter launches for this GPU resource only under a NodeOverlay"
        return _unknown(result, [Finding(RuleId.NOT_MODELLED, Severity.NOTE, result.check.at("containers"), message)])
    if rollout and workload.strategy and result.placed.at_most == result.replicas:
        _roll(context, result, fit, own, old)
    _allow_for_other_variants(context, result, fit)
    if (
        result.verdict in (Verdict.FITS, Verdict.MAY_FIT)
        and result.replicas > len(fit.kept)
        and _may_be_refused(result)
    ):
        return _unknown(result, [])
    if (
        result.counted
        and workload.adapter.is_virtual_machine
        and (doubt := launcher_doubt(result.check, fit, result.verdict))
    ):
        result.verdict, result.placed, finding = doubt
        result.findings, result.counted, result.ever = [*result.findings, finding], False, result.replicas
    return result


def _before_counting(context: Context, prepared: Prepared, fit: ReplicaFit | None) -> Evaluation:
    """Gives the verdict if something other than room decides it. If not, sets `counted`, and the caller counts."""
    workload = prepared.resolved.workload
    injected = workload.adapter.is_pod and APPLIED_ANNOTATION in (prepared.before["metadata"].get("annotations") or ())
    check = CheckContext(prepared.resolved, context.hardware, prepared.profile, fit, injected, names_pods=context.notes)
    replicas = fit.wanted if fit else workload.replicas
    fatal = [*impossibilities(check), *(() if prepared.refused else refusals(check, fit))]
    result = Evaluation(check, prepared.findings + fatal, replicas, Bounds(0, 0), Verdict.IMPOSSIBLE, 0)
    if prepared.refused or any(finding.severity is Severity.ERROR for finding in fatal):
        result.verdict = Verdict.IMPOSSIBLE if replicas or workload.adapter.per_node else Verdict.FITS
        return result
    result.ever = replicas
    result.findings += pod_security(check, context.fleet)
    if fit is None:
        message = f"placement was not judged: {context.blind}"
        return _unknown(result, [Finding(RuleId.NO_CLUSTER_VIEW, Severity.NOTE, ("spec",), message)])
    if beyond := [*limits.unmodelled(check, context.fleet), *_undecided(check, fit)]:
        return _unknown(result, beyond)
    if replicas > len(fit.kept) and (missing := list(limits.missing_class(check, context.fleet))):
        result.findings += missing
        result.placed, result.verdict = Bounds(len(fit.kept), len(fit.kept)), Verdict.WAITS
        return result
    result.counted = True
    return result


def _undecided(check: CheckContext, fit: ReplicaFit) -> list[Finding]:
    reasons = [(check.at(*field), why) for field, why in fit.unknown()]
    workload = check.resolved.workload
    reasons += workload.adapter.unmodelled(workload.manifest)
    return [Finding(RuleId.NOT_MODELLED, Severity.NOTE, at, f"placement was not judged: {why}") for at, why in reasons]


def _may_be_refused(result: Evaluation) -> bool:
    return any(finding.rule is RuleId.POD_SECURITY for finding in result.findings)


def _unknown(result: Evaluation, why: list[Finding]) -> Evaluation:
    result.findings += why
    result.placed, result.verdict, result.ever = Bounds(0, result.replicas), Verdict.UNKNOWN, result.replicas
    result.counted, result.rollout = False, None
    return result


def _count(context: Context, fit: ReplicaFit) -> tuple[Bounds, Verdict, int]:
    ever = (
        fit.wanted if fit.placed.at_most == fit.wanted else fit.ever(unknown_growth=may_grow_unseen(context, fit.best))
    )
    return fit.placed, _verdict(fit.resolved, fit.wanted, fit.placed, ever), ever


def _verdict(resolved: ResolvedWorkload, replicas: int, placed: Bounds, ever: int) -> Verdict:
    if placed.at_most == replicas:
        return Verdict.FITS if placed.at_least == replicas else Verdict.MAY_FIT
    # A Job runs in waves, so one place is enough.
    enough = 1 if resolved.workload.runs_in_waves else replicas
    return Verdict.WAITS if ever >= enough else Verdict.IMPOSSIBLE


def _roll(context: Context, result: Evaluation, fit: ReplicaFit, own: OwnPods, old: Workload | None) -> None:
    if fit.transition.revision is not None or (old and old.template == own.workload.template and not own.running):
        # Only the scale changes, so this is about the next update.
        result.rollout = _ending(context, fit.from_scratch, None, [])
        return
    result.this_update = bool(old or own.running)
    kept = set(fit.kept)
    outgoing = [pod for slot, pod in own.running.items() if slot not in kept]
    running, earlier = outgoing, None
    # When replicas and template change together, the controller first scales the old template up.
    if old and not kept and (not running or old.replicas < fit.wanted):
        try:
            prepared = prepare(context, replace(old, replicas=own.workload.replicas))
        except InvalidObject:
            prepared = None
        if prepared and not prepared.refused:
            earlier, running = ReplicaFit(fit.scenario, prepared.resolved), []
    result.rollout = _ending(context, fit.rest, earlier, running)
    if result.rollout is Rollout.COMPLETES and seats_are_wanted(context, fit.rest, outgoing):
        result.rollout, result.rollout_explained = Rollout.UNCERTAIN, True
        result.findings.append(seat_may_be_taken())


def _ending(context: Context, fit: ReplicaFit, earlier: ReplicaFit | None, running: list[PodInfo]) -> Rollout | None:
    found = rollout_of(fit, earlier, running)
    grows = found is Rollout.STUCK and can_grow(context, fit.all_results)
    return rollout_of(fit, earlier, running, grows=True) if grows else found


def _rests_on_an_overlay(fit: ReplicaFit) -> bool:
    """Tells whether the replicas need new nodes, and each would need a NodeOverlay, which deskfit cannot see."""
    growing = [
        needs_an_overlay(one, filtered.pod.requests) for filtered, found in fit.scale_ups for one in found if one.room
    ]
    return bool(growing) and all(growing) and fit.ever_on_known_nodes < fit.wanted


def _allow_for_other_variants(context: Context, result: Evaluation, fit: ReplicaFit) -> None:
    """Widens the bounds to cover all that admission may make of the pod. If the verdicts differ, it is unknown."""
    for variant in other_variants(context, fit.resolved):
        if variant.only_helps and result.placed.at_most == result.replicas:
            continue
        other = ReplicaFit(fit.scenario, variant.resolved, fit.transition)
        placed, verdict, ever = _count(context, other)
        if verdict is not result.verdict or other.wanted != fit.wanted:
            message = f"placement was not judged: it depends on whether {variant.doubt}"
            at = result.check.at(*variant.field)
            _unknown(result, [Finding(RuleId.NOT_MODELLED, Severity.NOTE, at, message, hints=variant.hints)])
            return
        result.placed, result.ever = _covering(result.placed, placed), max(result.ever, ever)
        # The rollout was judged on the first variant's nodes.
        if result.rollout and (other.problem.room != fit.problem.room).any():
            same = not result.this_update and rollout_of(other.from_scratch, None, []) is result.rollout
            result.rollout = result.rollout if same else Rollout.UNCERTAIN


def _covering(one: Bounds, other: Bounds) -> Bounds:
    return Bounds(min(one.at_least, other.at_least), max(one.at_most, other.at_most))


def _allow_for(result: Evaluation, alternative: Evaluation, transition: Transition) -> None:
    """Allows for another transition: the running pods may be the wanted ones, and then stay, for better or worse."""
    if (
        result.rollout is Rollout.STUCK
        and transition.revision is not None
        and alternative.placed.at_most == alternative.replicas
    ):
        result.rollout = Rollout.UNCERTAIN
    if alternative.counted and alternative.placed.at_least < result.placed.at_least:
        result.placed = result.placed._replace(at_least=alternative.placed.at_least)
        if result.verdict is Verdict.FITS:
            result.findings.append(may_be_in_the_way(result.check, transition))
            result.verdict, result.counted, result.rollout = (
                Verdict.MAY_FIT,
                False,
                result.rollout and Rollout.UNCERTAIN,
            )
    if alternative.placed.at_most > result.placed.at_most or alternative.ever > result.ever:
        result.placed = result.placed._replace(at_most=max(result.placed.at_most, alternative.placed.at_most))
        result.ever = max(result.ever, alternative.ever)
        result.verdict = _verdict(result.check.resolved, result.replicas, result.placed, result.ever)
        if alternative.placed.at_most == result.replicas:
            result.findings += [may_stay(result.check, transition, result.placed)] if result.counted else []
            result.counted = False
        elif alternative.counted and result.counted:
            result.check = alternative.check  # its shortfall is the one that is sure


def _mind_pending_pods(result: Evaluation, own: OwnPods, certain: Transition) -> None:
    """Lowers the result for Pending pods that the controller waits for: they keep the rules they were made with."""
    blocking = own.blocking_ordinals(certain)
    waited_for = blocking or (own.pending if certain.revision is not None and result.check.profile else [])
    refused = [pod for pod in waited_for if pod.waiting and pod.waiting.tried]
    if blocking and result.rollout:
        result.rollout, result.rollout_explained = Rollout.STUCK if refused else Rollout.UNCERTAIN, True
    if stuck := refused or blocking:
        sure = min(result.placed.at_least, len(own.running), result.replicas)
        if result.placed.at_most < result.replicas:  # the shortfall is the finding
            result.placed = result.placed._replace(at_least=sure)
            return
        if blocking or sure < result.replicas:
            result.findings.append(never_replaced(result.check, stuck, result.rollout if blocking else None))
        if sure < result.replicas:
            result.placed, result.verdict, result.counted = (
                result.placed._replace(at_least=sure),
                Verdict.MAY_FIT,
                False,
            )
