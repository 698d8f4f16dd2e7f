"""What `audit` says of pools and autoscalers."""

from collections.abc import Iterator

from deskfit.autoscaler.node_templates import runs_cluster_autoscaler
from deskfit.context import Context
from deskfit.model.findings import Finding, RuleId, Severity
from deskfit.model.names import NOT_FOR_AUTOSCALER, NOT_FOR_KARPENTER, PROFILE_LABEL
from deskfit.model.pod_info import Owner, PodInfo
from deskfit.model.pools import KARPENTER_POOL_LABEL
from deskfit.model.wording import counted
from deskfit.reports.audit_finding import AuditFinding, PodsByOwner, audit_finding


def pool_faults(context: Context) -> Iterator[AuditFinding]:
    for profile in context.profiles.values():
        wrong = (
            one for choice in context.injector.choices(profile) for one in context.injector.wrong_pools(profile, choice)
        )
        for pool in {one.name: one for one in wrong}.values():
            message = f"profile {profile.name} excludes this pool: its nodes look right at launch, but then {pool.why}"
            hints = (
                "if they should meet it, mend the pool's image or device plugin, and then one of its nodes",
                "if not, put the labels that GPU Feature Discovery gives its nodes into the pool's template",
            )
            finding = Finding(RuleId.POOL_OUTSIDE_PROFILE, Severity.WARNING, (), message, hints=hints)
            kind = "NodePool" if pool.key == KARPENTER_POOL_LABEL else "DesktopPool"
            yield audit_finding("", Owner(kind, pool.name), finding, ())
    for key, declared in context.fleet.pools.items():
        if not declared.is_ready or key in context.fleet.stalled_pools:
            waited = f"a desktop has waited for this pool for over {context.settings.pool_timeout_seconds:g} s"
            message = f"{waited if declared.is_ready else 'this pool is not Ready'}, so desktops take their fallbacks"
            finding = Finding(
                RuleId.POOL_NOT_DELIVERING, Severity.WARNING, (), message, hints=("see the autoscaler's events",)
            )
            yield audit_finding("", Owner(*key), finding, ())


def evictable_desktops(context: Context, pods_by_owner: PodsByOwner) -> Iterator[AuditFinding]:
    """Warns once for each profile, namespace and autoscaler."""
    fleet, found = context.fleet, dict[tuple[str, str, str], list[PodInfo]]()
    has_autoscaler = runs_cluster_autoscaler(fleet)
    for pod in (pod for pods in pods_by_owner.values() for pod in pods if PROFILE_LABEL in pod.labels):
        if (node := fleet.nodes.get(pod.node)) is None or pod.owner.is_per_node:
            continue
        if KARPENTER_POOL_LABEL in node.labels:
            by = "" if NOT_FOR_KARPENTER in pod.protections else "Karpenter"
        else:  # it leaves bare Pods alone
            is_exposed = has_autoscaler and pod.owner.kind != "Pod" and NOT_FOR_AUTOSCALER not in pod.protections
            by = "Cluster Autoscaler" if is_exposed else ""
        if by:
            found.setdefault((pod.namespace, pod.labels[PROFILE_LABEL], by), []).append(pod)
    for (namespace, profile, by), pods in found.items():
        message = f"{by} may evict {counted(len(pods), 'desktop')} to remove or replace a node, which ends a session"
        hint = "set doNotDisrupt: true in the profile; it applies to desktops that start afterwards"
        finding = Finding(RuleId.MAY_BE_EVICTED, Severity.WARNING, (), message, hints=(hint,))
        yield audit_finding(namespace, Owner("DesktopProfile", profile), finding, pods)
