"""The pods that want a node: desktops of a profile, a workload's replicas, and displaced or Pending pods."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from deskfit.apiserver.launchers import with_node_labels
from deskfit.apiserver.plugins import other_variants
from deskfit.apiserver.preparation import as_separate_desktop, prepare, probe_desktop, scheduler_sees, with_machines
from deskfit.checks.evaluation import screen
from deskfit.context import Context
from deskfit.fleet.bits import Bits
from deskfit.fleet.fleet import Fleet
from deskfit.model.fields import InvalidObject, Json, descend, get_int
from deskfit.model.findings import RuleId, Severity
from deskfit.model.kubevirt import INSTANCE, cannot_migrate
from deskfit.model.names import PROFILE_LABEL
from deskfit.model.pod_info import PodInfo
from deskfit.model.pods import DEFAULT_SCHEDULER, PodShape
from deskfit.model.waiting import without_gate
from deskfit.model.workloads import Workload, ordinal_range, parse_workload, volume_claim_templates
from deskfit.plan.recreation import Lookup, recreated
from deskfit.solver.budget import StepBudget
from deskfit.solver.problem import UNLIMITED
from deskfit.workloads.own_pods import OwnPods, as_applied

_NO_RULES = "its own scheduling rules are not in the view of the cluster"
# Later ordinals are taken to have no claims yet.
_MOST_ORDINALS = 5_000


class TierPod(NamedTuple):
    """A pod as one of its profile's choices makes it."""

    pod: PodShape
    tier: int = 0


@dataclass(frozen=True, eq=False)
class PodSet:
    count: int
    variants: tuple[TierPod, ...]  # none if no such pod can be created
    namespace: str
    profile: str | None
    refusal: str = ""  # why none can be created
    unknown: str = ""  # why it could land anywhere, or nowhere
    doubt: str = ""  # why it is not sure of a node, even where the filters pass
    separate: bool = False  # each pod has claims of its own
    replaces: bool = False  # the pods take the place of displaced ones
    admitted: bool = False  # the pods exist, so quotas have counted them
    variations: tuple[tuple[PodShape, ...], ...] = ()  # what else admission may make of the variants
    usual: Mapping[str, int] = field(default_factory=dict)  # what a VM's launcher is likely to ask for
    among: Bits = -1  # a DaemonSet's nodes, each of which gets one pod
    homes: Bits = 0  # nodes that are being drained of these pods
    may_stay: bool = False  # a disruption budget may keep them there


def wanted_desktops(context: Context, name: str, count: int, namespace: str | None) -> PodSet:
    """Returns bare Pods of a profile. With no namespace they are in `default`, as if it could use the profile."""
    profile = context.profiles[name]
    context, probe = probe_desktop(context, profile, namespace)
    desktop = _pod_set(context, probe := replace(probe, namespace=namespace or "default"))
    if desktop.variants and context.injector.machine_choices(profile):
        choices = with_machines(context, prepare(context, probe).resolved)
        desktop = replace(desktop, variants=tuple(TierPod(pod, choice.tier) for choice, pod in choices), variations=())
    variants = tuple(TierPod(as_separate_desktop(pod, profile), tier) for pod, tier in desktop.variants)
    return replace(desktop, count=count, variants=variants)


class AppliedWorkload(NamedTuple):
    """What applying a workload adds."""

    workload: Workload
    pod_sets: list[PodSet]
    leaving: list[PodInfo]  # its pods that are made anew
    ordered: bool  # each waits until those before it run
    profile: str | None

    @property
    def title(self) -> str:
        return f"{self.workload.kind} {self.workload.name}"


def replicas_of(context: Context, workload: Workload, *, wake: bool) -> AppliedWorkload:
    """Returns the pods that applying a workload adds. Running ones stay, unless it shrinks or needs other seats."""
    workload = as_applied(context.fleet, workload, None)[0]
    if wake and not workload.replicas:
        workload = replace(workload, replicas=1)
    own, nodes = OwnPods(context.fleet, workload), context.fleet.nodes
    running = list(own.running.values())
    whole = _pod_set(context, workload, next(iter(own.revisions)) or None if len(own.revisions) == 1 else None)
    if running and (len(running) > whole.count or not all(_stays(context, workload, pod, whole) for pod in running)):
        whole, running = _pod_set(context, workload), []
    staying = {pod.name for pod in running}
    leaving = [pod for pod in (*own.running.values(), *own.pending) if pod.name not in staying]
    added = replace(whole, count=whole.count - len(running))
    if workload.adapter.per_node:
        added = replace(added, among=added.among & ~sum({nodes.named(pod.node) for pod in running}))
    pod_sets = _by_ordinal(context, workload, whole, staying) if volume_claim_templates(workload) else [added]
    ordered = workload.adapter.has_ordinals and workload.spec.get("podManagementPolicy") != "Parallel"
    return AppliedWorkload(
        workload, [pod_set for pod_set in pod_sets if pod_set.count], leaving, ordered, whole.profile
    )


def _stays(context: Context, workload: Workload, running: PodInfo, pod_set: PodSet) -> bool:
    if workload.adapter.is_virtual_machine:  # a running VM is not restarted, and its launcher asks for more
        return True
    node = context.fleet.nodes.get(running.node)
    return node is not None and any(
        pod.requests == running.requests and pod.allows_node(node.name, node.labels) for pod, _ in pod_set.variants
    )


def _by_ordinal(context: Context, workload: Workload, whole: PodSet, staying: set[str]) -> list[PodSet]:
    """Splits a StatefulSet into pod sets: one for each replica whose claims exist, and one for each run between."""
    templates, existing = volume_claim_templates(workload), context.fleet.claims.get(workload.namespace, {})
    start = ordinal_range(workload).start
    looked_at = min(whole.count, _MOST_ORDINALS)
    pod_sets: list[PodSet] = []
    for ordinal in range(start, start + looked_at + (whole.count > looked_at)):
        if f"{workload.name}-{ordinal}" in staying:
            continue
        size = 1 if ordinal < start + looked_at else whole.count - looked_at
        claims = {f"{name}-{workload.name}-{ordinal}": claim for name, claim in templates.items()}
        fresh = existing.keys().isdisjoint(claims)
        if fresh and pod_sets and pod_sets[-1].separate:
            pod_sets[-1] = replace(pod_sets[-1], count=pod_sets[-1].count + size)
            continue
        variants = tuple(
            TierPod(replace(pod, claims=(*pod.claims, *claims), planned_claims=claims), tier)
            for pod, tier in whole.variants
        )
        pod_sets.append(replace(whole, count=size, variants=variants, separate=fresh))
    return pod_sets


class Replacement(NamedTuple):
    pod_set: PodSet
    ordered: bool


def refuses_eviction(pod: PodInfo, lookup: Lookup) -> bool:
    """Whether the pod is the launcher of a machine that must migrate, and cannot. No disruption budget shows that."""
    if pod.owner.kind != INSTANCE:
        return False
    if instance := lookup(INSTANCE, pod.namespace, pod.owner.name):
        return cannot_migrate(instance, ("spec",))
    return cannot_migrate(lookup("VirtualMachine", pod.namespace, pod.owner.name) or {}, ("spec", "template", "spec"))


def replacement_for(context: Context, pod: PodInfo, lookup: Lookup) -> Replacement:
    """Returns the pod that would replace this one. For a Pending pod, it is that pod as it was admitted."""
    if pod.node and pod.owner.kind == "Job" and _has_no_retry_left(lookup("Job", pod.namespace, pod.owner.name) or {}):
        refusal = "its Job counts this as a failure, and has no retry left under its backoffLimit"
        return Replacement(PodSet(1, (), pod.namespace, pod.labels.get(PROFILE_LABEL), refusal), False)
    manifest, complete, ordered = recreated(context, pod, lookup)
    try:
        if pod.node:
            pod_set = _pod_set(context, parse_workload(manifest, pod.namespace))
        else:
            shape = scheduler_sees(context, without_gate(manifest), pod.namespace)
            pod_set = PodSet(1, (TierPod(shape),), pod.namespace, pod.labels.get(PROFILE_LABEL), admitted=True)
            if shape.scheduler != DEFAULT_SCHEDULER:
                pod_set = replace(pod_set, unknown=f"the scheduler {shape.scheduler} places it")
    except InvalidObject as error:
        if complete:
            summary = replacement_for(context, pod, lambda *_: None).pod_set
            return Replacement(replace(summary, doubt=f"its manifest cannot be read: {error}"), False)
        return Replacement(PodSet(1, (), pod.namespace, pod.labels.get(PROFILE_LABEL), unknown=str(error)), False)
    if any(shape.node_name for shape, _ in pod_set.variants):
        return Replacement(replace(pod_set, variants=(), refusal="its template names its node"), False)
    variants = tuple(TierPod(_with_private_claims(context, shape), tier) for shape, tier in pod_set.variants)
    pod_set = replace(pod_set, variants=variants, replaces=True)
    if complete:
        return Replacement(pod_set, ordered)
    # The summary of a pod holds these two rules.
    variants = tuple(
        TierPod(replace(shape, anti_affinity=pod.anti_affinity, ports=pod.ports), tier)
        for shape, tier in pod_set.variants
    )
    return Replacement(replace(pod_set, variants=variants, doubt=_NO_RULES), False)


def _has_no_retry_left(job: Json) -> bool:
    """A podFailurePolicy can ignore a disruption, and is taken to."""
    spec, failed = descend(job, "spec"), get_int(descend(job, "status"), "failed", ("status",), 0)
    limit = get_int(spec, "backoffLimit", ("spec",), UNLIMITED)
    return not spec.get("podFailurePolicy") and (failed >= limit or spec.get("backoffLimitPerIndex") == 0)


def _with_private_claims(context: Context, pod: PodShape) -> PodShape:
    """Marks the claims that no other pod uses as planned, as each needs its own attachment wherever the pod goes."""
    claims, pods = context.fleet.claims.get(pod.namespace, {}), context.fleet.pods
    own = {
        name: claims[name] for name in pod.claims if name in claims and len(pods.using_claim(pod.namespace, name)) == 1
    }
    return replace(pod, planned_claims=own) if own else pod


def _pod_set(context: Context, workload: Workload, revision: str | None = None) -> PodSet:
    result = screen(replace(context, budget=StepBudget()), workload, revision)
    resolved, fit = result.check.resolved, result.check.fit
    pod_set = PodSet(result.replicas, (), workload.namespace, resolved.written.labels.get(PROFILE_LABEL))
    for finding in result.findings:
        if finding.severity is Severity.ERROR or finding.rule is RuleId.POD_REFUSED:
            return replace(pod_set, refusal="; ".join((finding.message, *finding.details[:1])))
    assert fit
    pods = [choice.pod for choice in fit.choices] or [fit.pod]
    variants = tuple(TierPod(pod, choice.tier) for pod, (choice, _) in zip(pods, resolved.choices, strict=True))
    variations = tuple(tuple(pod for _, pod in one.resolved.choices) for one in other_variants(context, resolved))
    unknown = next(
        (one.message for one in result.findings if one.rule in (RuleId.NOT_MODELLED, RuleId.POD_SECURITY)), ""
    )
    pod_set = replace(pod_set, variants=variants, variations=variations, unknown=unknown, among=fit.among)
    return _as_launcher(context.fleet, pod_set, resolved.workload) if workload.adapter.is_virtual_machine else pod_set


def _as_launcher(fleet: Fleet, pod_set: PodSet, machine: Workload) -> PodSet:
    """Adds KubeVirt's usual overhead and node labels to a VM's pod set, whose variants ask for the least possible."""
    labelled = tuple(with_node_labels(fleet, machine, pod) for pod, _ in pod_set.variants)
    usual = machine.adapter.usual_amounts(machine.manifest).requests
    return replace(pod_set, variations=(*pod_set.variations, labelled), usual=usual)
