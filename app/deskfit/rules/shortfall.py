"""The one finding that says why a workload does not simply fit."""

from dataclasses import replace

from deskfit.model.findings import Finding, Severity, Verdict
from deskfit.model.policies import quota_resource
from deskfit.model.quantity import format_units
from deskfit.placement.assessment import Assessment
from deskfit.rules.case import Case
from deskfit.rules.causes import Cause, count_path, limiting_cause
from deskfit.rules.census import census
from deskfit.rules.remedies import remedies
from deskfit.rules.wording import counted, listed


def shortfall(case: Case, assessment: Assessment, verdict: Verdict, ever: int) -> Finding:
    wanted, (least, most) = assessment.wanted, assessment.placed
    if verdict is Verdict.IMPOSSIBLE:
        message = _share(case, ever, wanted, "can ever be placed", "can never be placed")
        cause = _never(case, assessment, ever)
    elif verdict is Verdict.WAITS:
        message = _share(case, most, wanted, "can be placed now", "cannot be placed now")
        cause = _not_yet(case, assessment, ever)
    else:
        message = f"between {least} and {most} of {counted(wanted, 'replica')} will be placed"
        cause = _depends(case, assessment)
    return Finding(
        rule=cause.rule,
        severity=Severity.ERROR if verdict is Verdict.IMPOSSIBLE else Severity.WARNING,
        path=cause.path,
        message=message,
        details=tuple(cause.details),
        fixes=tuple(remedies(case, assessment, cause.rule)),
        hints=tuple(cause.hints),
    )


def _share(case: Case, number: int, wanted: int, can: str, cannot: str) -> str:
    if case.subject.workload.like == "Pod":
        return f"the pod {cannot}"
    return (
        f"only {number} of {counted(wanted, 'replica')} {can}" if number else f"0 of {counted(wanted, 'replica')} {can}"
    )


def _never(case: Case, assessment: Assessment, ever: int) -> Cause:
    if assessment.admitted_ever <= ever:
        return _not_admitted(case, assessment, for_good=True)
    survey = assessment.best
    cause = limiting_cause(case, assessment, survey, assessment.ever_on_known_nodes)
    if pools := listed({offer.pool.name for offer in assessment.offers if offer.room}):
        if not survey.eligible:
            cause = Cause("too-few-domains" if survey.apart else "insufficient-resources", count_path(case), [], [])
        cause.details.append(f"that counts pool {pools} at full size")
        cause.hints.append("raise the pool's size, or give it more zones")
    elif survey.world.fleet.pools:
        cause.details.append("no pool can add a node that would take the pod")
    return cause._replace(details=[*cause.details, census(case, survey)])


def _not_yet(case: Case, assessment: Assessment, ever: int) -> Cause:
    wanted = assessment.wanted
    if assessment.admitted_now <= assessment.placed.at_most:
        return _not_admitted(case, assessment, for_good=False)
    cause = limiting_cause(case, assessment, assessment.now, assessment.on_nodes.at_most)
    known = assessment.ever_on_known_nodes
    waves = case.subject.workload.runs_in_waves
    if waves and assessment.placed.at_most:
        cause.details.append("the other pods run as earlier ones finish")
    elif known < min(ever, 1 if waves else wanted):
        pools = listed({offer.pool.name for offer in assessment.offers if offer.room})
        if assessment.ever_on_nodes > known and (waves or assessment.ever_on_nodes == wanted):
            cause = cause._replace(rule="needs-scale-up", details=[f"pool {pools} has to grow first"], hints=[])
        else:
            details = ["an autoscaler may add nodes, but its pools are not known", *cause.details]
            cause = Cause(
                "needs-scale-up", cause.path, details, ["declare its pools as DesktopPools for a firm verdict"]
            )
    elif assessment.most_in(replace(assessment.world, nodes_recover=True)) == wanted:
        detail = "nodes that would do are cordoned, under a passing taint, starting their driver, or gone for now"
        cause = Cause("node-unavailable", count_path(case), [detail], [])
    return cause._replace(details=[*cause.details, census(case, assessment.now)])


def _depends(case: Case, assessment: Assessment) -> Cause:
    helped = replace(assessment.world, lingering=assessment.helpers)
    if helped.lingering and assessment.on_nodes.at_most < assessment.wanted == assessment.most_in(helped):
        detail = "the rest fit only while old pods count for a spread or an affinity; replaced later, they may not"
        return Cause("order-dependent", count_path(case), [detail], [])
    if min(assessment.on_nodes.at_most, assessment.admitted_now) < assessment.wanted or assessment.claims_in_use:
        detail = "the rest need room that pods of a lower priority hold, and eviction may not free it"
        return Cause("needs-preemption", count_path(case), [detail], [])
    if assessment.on_nodes.at_least == assessment.wanted and assessment.ties.unsettled:
        detail = f"claim {listed(assessment.ties.unsettled)} will be bound near the first pod, and the rest must follow"
    elif assessment.problem.together:
        detail = "all replicas follow the first into its domain, and the scheduler picks that without looking ahead"
    else:
        detail = "the scheduler places pods one by one and never moves them, so an early choice can block a later pod"
    return Cause("order-dependent", count_path(case), [detail], [])


def _not_admitted(case: Case, assessment: Assessment, *, for_good: bool) -> Cause:
    ties = assessment.ties
    if assessment.pod.gated and not for_good:
        return Cause("scheduling-gated", case.at("schedulingGates"), ["a scheduling gate has to be lifted first"], [])
    if ties.blocked and not for_good:
        return Cause("volume-conflict", case.at("volumes"), ties.blocked[:6], [])
    limit = assessment.admitted_ever if for_good else assessment.admitted_now
    for allowance in assessment.allowances:
        if (allowance.ever if for_good else allowance.now) == limit:
            hard, each, others = (
                format_units(quota_resource(allowance.key), amount)
                for amount in (allowance.hard, allowance.each, allowance.others)
            )
            detail = f"quota {allowance.quota} allows {hard} {allowance.key}, and each pod takes {each}"
            detail += "" if for_good else f"; other pods use {others}"
            return Cause("quota-exceeded", count_path(case), [detail], [f"raise {allowance.key} in {allowance.quota}"])
    held = " and another pod holds it" if assessment.claims_in_use and not for_good else ""
    detail = f"claim {listed(ties.exclusive)} is ReadWriteOncePod: it admits one pod{held}"
    return Cause("volume-conflict", case.at("volumes"), [detail], [])
