"""Findings about rolling updates, and about the pods that a workload has already."""

from deskfit.checks.context import CheckContext
from deskfit.checks.diagnoses import count_path
from deskfit.model.findings import Bounds, Finding, Fix, Rollout, Severity
from deskfit.model.patches import set_at
from deskfit.model.pod_info import PodInfo
from deskfit.model.rule_ids import RuleId
from deskfit.model.wording import counted, listed
from deskfit.workloads.own_pods import Transition
from deskfit.workloads.replica_fit import ReplicaFit

ROLLOUT_RULES = {Rollout.STUCK: RuleId.ROLLOUT_STUCK, Rollout.UNCERTAIN: RuleId.ROLLOUT_UNCERTAIN}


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


def may_stay(check: CheckContext, hope: Transition, placed: Bounds) -> Finding:
    if hope.spared:
        why = f"this update leaves {counted(hope.spared + len(hope.kept), 'replica')} on the old template"
    else:
        why = f"if this template is that of its {counted(len(hope.kept), 'running pod')}, as in a rollback, they stay"
    message = f"all {counted(placed.at_most, 'replica')} have a node only if running pods stay where they are"
    details = (why, f"placed anew, {placed.at_least} of them would be sure of a node")
    return Finding(RuleId.ORDER_DEPENDENT, Severity.WARNING, count_path(check), message, details)


def seat_may_be_taken() -> Finding:
    message = "this update may stall: a Pending pod of another workload can take the seat that an old pod frees"
    detail = "the scheduler gives it to the pod that has waited longest, which is not the replacement"
    hints = ("add a seat first, or update once no such pod is Pending",)
    return Finding(RuleId.ROLLOUT_UNCERTAIN, Severity.WARNING, ("spec",), message, (detail,), hints=hints)


def never_replaced(check: CheckContext, pending: list[PodInfo], rollout: Rollout | None) -> Finding:
    """`rollout` is given if the pods hold up an update."""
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
