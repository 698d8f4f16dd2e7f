"""The findings that say why a workload does not simply fit, or does not roll out."""

from collections.abc import Iterator
from dataclasses import replace

from deskfit.checks.causes import Cause, census, limiting_cause
from deskfit.checks.context import CheckContext, count_path
from deskfit.checks.remedies import remedies
from deskfit.model.findings import Bounds, Finding, Fix, Rollout, RuleId, Severity, Verdict
from deskfit.model.patches import set_at
from deskfit.model.pod_info import PodInfo
from deskfit.model.policies import quota_resource
from deskfit.model.resources import format_units
from deskfit.model.wording import counted, listed
from deskfit.scheduler.framework import UNAVAILABLE
from deskfit.scheduler.plugins.volume_binding import VolumeBinding
from deskfit.workloads.own_pods import Transition
from deskfit.workloads.replica_fit import ReplicaFit

ROLLOUT_RULES = {Rollout.STUCK: RuleId.ROLLOUT_STUCK, Rollout.UNCERTAIN: RuleId.ROLLOUT_UNCERTAIN}


def shortfall(check: CheckContext, fit: ReplicaFit, verdict: Verdict, ever: int) -> Finding:
    wanted, (least, most) = fit.wanted, fit.placed
    if verdict is Verdict.IMPOSSIBLE:
        message = _share(check, ever, wanted, "can ever be placed", "can never be placed")
        cause = _never(check, fit, ever)
    elif verdict is Verdict.WAITS:
        message = _share(check, most, wanted, "can be placed now", "cannot be placed now")
        cause = _not_yet(check, fit, ever)
    else:
        message = f"between {least} and {most} of {counted(wanted, 'replica')} will be placed"
        cause = _depends(check, fit)
    cause.details.extend(_choices(fit))
    is_as_meant = cause.rule is RuleId.SCHEDULING_GATED and check.resolved.workload.waits_for_kueue
    return Finding(
        rule=cause.rule,
        severity=Severity.ERROR
        if verdict is Verdict.IMPOSSIBLE
        else Severity.NOTE
        if is_as_meant
        else Severity.WARNING,
        path=cause.path,
        message=message,
        details=tuple(cause.details),
        fixes=tuple(remedies(check, fit, cause.rule, ever)),
        hints=tuple(cause.hints),
    )


def _choices(fit: ReplicaFit) -> Iterator[str]:
    limited = {one for choice in fit.choices for one in choice.allowances if one.now < fit.wanted}
    for one in sorted(limited)[:4]:
        yield f"quota {one.quota} admits {one.now} now, and {one.ever} at most, by {one.key}"
    if fit.choices:
        names = listed({choice.resource for choice in fit.choices if choice.resource})
        yield f"that counts all {len(fit.choices)} choices of GPU that the profile allows" + f" ({names})" * bool(names)


def _share(check: CheckContext, number: int, wanted: int, can: str, cannot: str) -> str:
    if check.resolved.workload.adapter.is_pod:
        return f"the pod {cannot}"
    return (
        f"only {number} of {counted(wanted, 'replica')} {can}" if number else f"0 of {counted(wanted, 'replica')} {can}"
    )


def _never(check: CheckContext, fit: ReplicaFit, ever: int) -> Cause:
    if fit.admitted_ever <= ever:
        return _not_admitted(check, fit, for_good=True)
    filtered = fit.best
    cause = limiting_cause(check, fit, filtered, fit.ever_on_known_nodes)
    if pools := listed({template.pool.name for template in fit.node_templates if template.room}):
        if not filtered.eligible:
            cause = Cause(
                RuleId.TOO_FEW_DOMAINS if filtered.anti_affinity else RuleId.INSUFFICIENT_RESOURCES,
                count_path(check),
                [],
                [],
            )
        cause.details.append(f"that counts pool {pools} at full size")
        cause.hints.append("raise the pool's size, or give it more zones")
    elif filtered.scenario.fleet.pools:
        cause.details.append("no pool can add a node that would take the pod")
    return cause._replace(details=[*cause.details, census(check, filtered)])


def _not_yet(check: CheckContext, fit: ReplicaFit, ever: int) -> Cause:
    wanted = fit.wanted
    if fit.admitted_now <= fit.placed.at_most:
        return _not_admitted(check, fit, for_good=False)
    cause = limiting_cause(check, fit, fit.now, fit.on_nodes.at_most)
    known = fit.ever_on_known_nodes
    waves = check.resolved.workload.runs_in_waves
    if waves and fit.placed.at_most:
        cause.details.append("the other pods run as earlier ones finish")
    elif known < min(ever, 1 if waves else wanted):
        pools = listed({template.pool.name for template in fit.node_templates if template.room})
        if fit.ever_on_nodes > known and (waves or fit.ever_on_nodes == wanted):
            cause = cause._replace(rule=RuleId.NEEDS_SCALE_UP, details=[f"pool {pools} has to grow first"], hints=[])
        else:
            details = ["an autoscaler may add nodes, but its pools are not known", *cause.details]
            cause = Cause(
                RuleId.NEEDS_SCALE_UP, cause.path, details, ["declare its pools as DesktopPools for a firm verdict"]
            )
    else:
        cause = _unavailable(check, fit) or cause
    return cause._replace(details=[*cause.details, census(check, fit.now)])


def _unavailable(check: CheckContext, fit: ReplicaFit) -> Cause | None:
    """Blames unavailable nodes if their return would be enough, but not vanished ones if the rest are merely full."""
    vanished, rest = fit.scenario.fleet.nodes.vanished, fit.rest
    recovered = replace(rest.scenario, nodes_recover=True)
    if rest.most_in(recovered) < rest.wanted:
        return None
    present = replace(recovered, lost=vanished)
    if not vanished or rest.most_in(present) == rest.wanted:
        return Cause(RuleId.NODE_UNAVAILABLE, count_path(check), [UNAVAILABLE], [])
    if rest.most_in(replace(present, others_leave=True)) == rest.wanted:
        return None
    gone = counted((vanished & fit.best.feasible).bit_count(), "node")
    return Cause(RuleId.NODE_UNAVAILABLE, count_path(check), [f"{gone} that would do vanished, and may return"], [])


def _depends(check: CheckContext, fit: ReplicaFit) -> Cause:
    helped = replace(fit.scenario, lingering=fit.helpers)
    if helped.lingering and fit.on_nodes.at_most < fit.wanted == fit.most_in(helped):
        detail = "the rest fit only while old pods count for a spread or an affinity; replaced later, they may not"
        return Cause(RuleId.ORDER_DEPENDENT, count_path(check), [detail], [])
    if min(fit.on_nodes.at_most, fit.admitted_now) < fit.wanted or fit.claims_in_use:
        detail = "the rest need room that pods of a lower priority hold, and eviction may not free it"
        return Cause(RuleId.NEEDS_PREEMPTION, count_path(check), [detail], [])
    if fit.choices_before_a_pool < len(fit.choices):
        detail = "a pool can grow, so the webhook lets the rest wait for it, although a fallback has room for them"
        return Cause(RuleId.NEEDS_SCALE_UP, count_path(check), [detail], [])
    if fit.multi_attach.surely < fit.wanted:
        return _multi_attach(check, fit)
    if fit.now.results[VolumeBinding].sure_capacity is not None:
        detail = "the scheduler reserves no storage, and what is free may not hold all of the new volumes"
        return Cause(RuleId.VOLUME_CONFLICT, count_path(check), [detail], ["ask for smaller volumes, or add storage"])
    for plugin in fit.now.plugins:
        if fit.now.results[type(plugin)].sure_capacity is not None:
            return Cause(RuleId.ORDER_DEPENDENT, check.at(*plugin.field), *plugin.doubt(fit.now)[:2])
    if fit.on_nodes.at_least == fit.wanted and fit.volumes.unsettled:
        detail = f"claim {listed(fit.volumes.unsettled)} will be bound near the first pod, and the rest must follow"
    elif fit.problem.self_affinity:
        detail = "all replicas follow the first into its domain, and the scheduler picks that without looking ahead"
    else:
        detail = "the scheduler places pods one by one and never moves them, so an early choice can block a later pod"
    return Cause(RuleId.ORDER_DEPENDENT, count_path(check), [detail], [])


def _multi_attach(check: CheckContext, fit: ReplicaFit) -> Cause:
    hint = "give each replica its own claim, as a StatefulSet does, or use a ReadWriteMany volume"
    return Cause(RuleId.VOLUME_CONFLICT, check.at("volumes"), [fit.multi_attach.why], [hint])


def _not_admitted(check: CheckContext, fit: ReplicaFit, *, for_good: bool) -> Cause:
    volumes = fit.volumes
    if check.resolved.workload.waits_for_kueue and not for_good:
        return Cause(RuleId.SCHEDULING_GATED, check.at(), ["Kueue has to admit the pods first"], [])
    if fit.pod.gated and not for_good:
        return Cause(
            RuleId.SCHEDULING_GATED, check.at("schedulingGates"), ["a scheduling gate has to be lifted first"], []
        )
    if volumes.blocked and not for_good:
        return Cause(RuleId.VOLUME_CONFLICT, check.at("volumes"), volumes.blocked[:6], [])
    limit = fit.admitted_ever if for_good else fit.admitted_now
    for allowance in fit.allowances:
        if (allowance.ever if for_good else allowance.now) == limit:
            hard, each, others = (
                format_units(quota_resource(allowance.key), amount)
                for amount in (allowance.hard, allowance.each, allowance.others)
            )
            detail = f"quota {allowance.quota} allows {hard} {allowance.key}, and each pod takes {each}"
            detail += "" if for_good else f"; other pods use {others}"
            return Cause(
                RuleId.QUOTA_EXCEEDED, count_path(check), [detail], [f"raise {allowance.key} in {allowance.quota}"]
            )
    if fit.admitted_by_choice(ever=for_good) == limit:
        return Cause(RuleId.QUOTA_EXCEEDED, count_path(check), [], ["raise one of these quotas"])
    if not volumes.exclusive:
        return _multi_attach(check, fit)
    held = " and another pod holds it" if fit.claims_in_use and not for_good else ""
    detail = f"claim {listed(volumes.exclusive)} is ReadWriteOncePod: it admits one pod{held}"
    return Cause(RuleId.VOLUME_CONFLICT, check.at("volumes"), [detail], [])


def stalling(check: CheckContext, fit: ReplicaFit, rollout: Rollout, *, this_update: bool) -> Finding:
    workload, replicas = check.resolved.workload, fit.wanted
    surge, unavailable = workload.pace(replicas)
    strategy = ("spec", workload.adapter.strategy_field)
    rolling = (*strategy, "rollingUpdate")
    fixes = []
    if workload.adapter.per_node:
        detail = "with maxSurge, each new pod has to fit beside the old one on the same node"
        fixes.append(check.setting("replace pods without a surge", rolling, {"maxSurge": 0, "maxUnavailable": 1}))
    elif not unavailable:
        detail = (
            f"maxUnavailable comes to 0 for {counted(replicas, 'replica')}, so an old pod goes only once "
            "a new one runs, and old pods keep their room, quota and rules until then"
        )
        fixes.append(check.setting("set maxUnavailable to 1", (*rolling, "maxUnavailable"), 1))
    else:
        detail = f"with maxSurge {surge} and maxUnavailable {unavailable}, the old pods that stay can block a new one"
    if claims := fit.multi_attach.claims:
        detail += f"; claim {listed(claims, 3)} is ReadWriteOnce, so a new pod on another node cannot start before that"
    if workload.adapter.can_recreate and rollout is Rollout.STUCK:  # a mere doubt is no reason for an outage
        recreate = set_at(check.manifest, strategy, {"type": "Recreate"})
        fixes.append(Fix("use the Recreate strategy, which stops all replicas first", [recreate]))
    which = "this update" if this_update else "the next rolling update"
    message = f"{which} will never finish" if rollout is Rollout.STUCK else f"{which} may stall"
    hints = ("add room for one more replica",) if not unavailable else ()
    return Finding(ROLLOUT_RULES[rollout], Severity.WARNING, strategy, message, (detail,), tuple(fixes), hints)


def may_stay(check: CheckContext, transition: Transition, placed: Bounds) -> Finding:
    if transition.spared:
        why = f"this update leaves {counted(transition.spared + len(transition.kept), 'replica')} on the old template"
    else:
        running = counted(len(transition.kept), "running pod")
        why = f"if this template is that of its {running}, as in a rollback, they stay"
    message = f"all {counted(placed.at_most, 'replica')} have a node only if running pods stay where they are"
    details = (why, f"placed anew, {placed.at_least} of them would be sure of a node")
    return Finding(RuleId.ORDER_DEPENDENT, Severity.WARNING, count_path(check), message, details)


def may_be_in_the_way(check: CheckContext, transition: Transition) -> Finding:
    running = counted(len(transition.kept), "running pod")
    message = f"if this template is that of its {running}, as in a rollback, they stay, and may keep others from a node"
    hints = ("they keep the rules that they were made with; delete them if new pods stay Pending",)
    return Finding(RuleId.ORDER_DEPENDENT, Severity.WARNING, count_path(check), message, hints=hints)


def seat_may_be_taken() -> Finding:
    message = "this update may stall: a Pending pod of another workload can take the seat that an old pod frees"
    detail = "the scheduler gives it to the pod that has waited longest, which is not the replacement"
    hints = ("add a seat first, or update once no such pod is Pending",)
    return Finding(RuleId.ROLLOUT_UNCERTAIN, Severity.WARNING, ("spec",), message, (detail,), hints=hints)


def never_replaced(check: CheckContext, pending: list[PodInfo], rollout: Rollout | None) -> Finding:
    """Warns of Pending pods that their controller does not replace. `rollout` is given if they hold up an update."""
    workload, names = check.resolved.workload, sorted(pod.name for pod in pending)
    hints = (
        f"with this template in place, run: kubectl delete pod --namespace {workload.namespace} {' '.join(names[:10])}",
    )
    if rollout in ROLLOUT_RULES:
        ending = "will never finish" if rollout is Rollout.STUCK else "may stall"
        message = f"this update {ending}: {listed(names, 3)} is Pending on an earlier template"
        detail = f"a {workload.kind} waits for a Pending pod, and never replaces it"
        return Finding(ROLLOUT_RULES[rollout], Severity.WARNING, ("spec",), message, (detail,), hints=hints)
    message = f"{counted(len(names), 'pod')} ({listed(names, 3)}) may stay Pending beside a free seat"
    detail = "a Pod keeps the GPU and the node rules that it was made with, and its controller does not replace it"
    return Finding(RuleId.PENDING_BESIDE_SEAT, Severity.WARNING, count_path(check), message, (detail,), hints=hints)
