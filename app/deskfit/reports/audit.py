"""Faults in what already runs. Admission sees a pod once; nodes, profiles and neighbours change afterwards."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from deskfit.autoscaler.node_templates import may_grow_unseen
from deskfit.checks.evaluation import evaluate
from deskfit.checks.judging import findings_of, judge
from deskfit.checks.shortfall import ROLLOUT_RULES
from deskfit.context import Context
from deskfit.fleet.bits import union
from deskfit.model.fields import Json
from deskfit.model.findings import Finding, Rollout, RuleId, Severity
from deskfit.model.names import PROFILE_LABEL
from deskfit.model.pod_info import Owner, PodInfo
from deskfit.model.wording import counted
from deskfit.model.workloads import Workload, profile_named_by
from deskfit.plan.budgets import budgets_blocking_drains
from deskfit.reports.audit_finding import AuditFinding, PodsByOwner, audit_finding
from deskfit.reports.autoscaling import evictable_desktops, pool_faults
from deskfit.reports.colocation import colocated_replicas
from deskfit.reports.drift import drift, fallbacks_beside_seats, knows_profiles, refused_by_kubelet
from deskfit.reports.pending import machines_without_a_launcher, pending_desktops
from deskfit.scheduler.pending import RefusedPods
from deskfit.solver.budget import StepBudget

_MOST_WITH_FIXES = 100  # findings on rollouts; each fix is tried, which takes far longer than the finding
_RANK = {Severity.ERROR: 0, Severity.WARNING: 1, Severity.NOTE: 2}


def find_faults(
    context: Context,
    workloads: Iterable[Workload],
    namespace: str | None = None,
    *,
    failed: Iterable[Json] = (),
    machines: Iterable[Workload] = (),
) -> list[AuditFinding]:
    """Audits the cluster, the most severe fault first. It reads `workloads` once, which takes most of the time."""
    found: list[AuditFinding] = []
    known = {}
    RefusedPods.of(context).examine(context)
    for workload in workloads:
        if namespace in (None, workload.namespace):
            known[workload.namespace, Owner(workload.kind, workload.name)] = workload
            found += _next_rollout(context, workload, with_fixes=len(found) < _MOST_WITH_FIXES)
    pods_by_owner: PodsByOwner = {}
    for pod in context.fleet.pods.each():
        if not pod.terminating and namespace in (None, pod.namespace):
            pods_by_owner.setdefault((pod.namespace, pod.owner), []).append(pod)
    found += [
        *drift(context, pods_by_owner),
        *fallbacks_beside_seats(context, pods_by_owner),
        *refused_by_kubelet(failed, namespace),
        *colocated_replicas(context, pods_by_owner, known),
        *pending_desktops(context, pods_by_owner),
        *machines_without_a_launcher(context, machines),
        *untainted_gpu_nodes(context, pods_by_owner),
        *inconsistent_gpu_nodes(context, namespace),
        *evictable_desktops(context, pods_by_owner),
        *(() if namespace else pool_faults(context)),
        *_blocking_budgets(context, namespace),
    ]
    adjusted = [one._replace(finding=finding) for one in found for finding in context.settings.adjust([one.finding])]
    return sorted(adjusted, key=lambda one: (_RANK[one.finding.severity], one.finding.rule, one.namespace, one.name))


def _blocking_budgets(context: Context, namespace: str | None) -> Iterator[AuditFinding]:
    for found in budgets_blocking_drains(context.fleet, namespace):
        message = f"no node with one of its pods can be drained: {found.reason}"
        finding = Finding(RuleId.BUDGET_BLOCKS_DRAIN, Severity.WARNING, (), message, hints=(found.hint,))
        pods = filter(None, (context.fleet.pods.get(found.namespace, name) for name in found.pods))
        yield audit_finding(found.namespace, Owner("PodDisruptionBudget", found.name), finding, pods)


def _next_rollout(context: Context, workload: Workload, *, with_fixes: bool) -> Iterator[AuditFinding]:
    """Warns if a rollout would stall, from where the pods are now to a like template under today's profile."""
    if not workload.strategy or not workload.replicas or workload.strategy.partition >= workload.replicas:
        return
    if workload.waits_for_kueue or (profile_named_by(workload.manifest) and not knows_profiles(context)):
        return
    context = replace(context, budget=StepBudget(), notes=False)
    result = evaluate(context, workload)
    fit = result.check.fit
    if result.rollout in ROLLOUT_RULES:
        rule = ROLLOUT_RULES[result.rollout]
        outcome = "would never finish" if result.rollout is Rollout.STUCK else "may stall"
    elif fit and result.placed.at_most < result.replicas and not workload.strategy.partition:
        grows = result.counted and result.ever == result.replicas and fit.ever_on_known_nodes < result.replicas
        if grows or (result.counted and may_grow_unseen(context, fit.best)):
            return
        rule = ROLLOUT_RULES[Rollout.STUCK]
        outcome = (
            f"would never finish: {result.placed.at_most} of {counted(result.replicas, 'new pod')} would get a node"
        )
    else:
        return
    if with_fixes:
        findings: Iterable[Finding] = judge(context.with_new_budget(), workload.manifest, workload.namespace).findings
    else:
        findings = (replace(one, fixes=()) for one in findings_of(context, result))
    finding = Finding(rule, Severity.WARNING, (), f"the next rollout {outcome}")
    if cause := next((one for one in findings if one.rule == rule or result.rollout is None), None):
        finding = replace(cause, rule=rule, severity=finding.severity, message=finding.message)
        finding = finding if finding.details else replace(finding, details=(cause.message,))
    yield audit_finding(workload.namespace, Owner(workload.kind, workload.name), finding, [])


def inconsistent_gpu_nodes(context: Context, namespace: str | None) -> Iterator[AuditFinding]:
    """Warns of nodes with inconsistent GPU labels. With a namespace, only of nodes that hold one of its pods."""
    nodes, pods = context.fleet.nodes, context.fleet.pods
    homes = {pod.node for pod in pods.each(pods.in_namespace(namespace))} if namespace else None
    for node in nodes.each(nodes.present):
        if (homes is None or node.name in homes) and (why := context.hardware.inconsistency(node)):
            hint = "check its device plugin's sharing and MIG settings, and restart GPU Feature Discovery on it"
            finding = Finding(RuleId.GPU_LABELS_INCONSISTENT, Severity.WARNING, (), f"this node {why}", hints=(hint,))
            yield audit_finding("", Owner("Node", node.name), finding, ())


def untainted_gpu_nodes(context: Context, pods_by_owner: PodsByOwner) -> Iterator[AuditFinding]:
    nodes, passing = context.fleet.nodes, context.settings.passing_taints
    resources = set(filter(context.hardware.is_gpu_resource, nodes.offering))
    lasting = [taint for taint in nodes.taints if taint.blocks and not taint.passing and taint.key not in passing]
    with_gpus = union([nodes.offering[name] for name in resources])
    exposed = nodes.present & with_gpus & ~union([nodes.taints[taint] for taint in lasting])
    guests: dict[str, list[PodInfo]] = {node.name: [] for node in nodes.each(exposed)}
    for (_, owner), pods in pods_by_owner.items():
        for pod in () if owner.is_per_node else pods:
            if pod.node in guests and PROFILE_LABEL not in pod.labels and resources.isdisjoint(pod.requests):
                guests[pod.node].append(pod)
    for name, pods in guests.items():
        if pods:
            message = f"this GPU node has no taint, and holds {counted(len(pods), 'pod')} with no use for a GPU"
            hint = "taint it with its GPU's resource name and NoSchedule; GPU profiles tolerate that"
            finding = Finding(RuleId.UNTAINTED_GPU_NODE, Severity.WARNING, (), message, hints=(hint,))
            yield audit_finding("", Owner("Node", name), finding, pods)
