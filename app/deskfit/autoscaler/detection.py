"""Signs, in the fleet, of machinery that the fleet does not describe."""

from deskfit.autoscaler.node_templates import node_templates
from deskfit.context import Context
from deskfit.fleet.fleet import Fleet
from deskfit.model.kinds import AUTOSCALER_STATUS
from deskfit.model.pools import KARPENTER_POOL_LABEL
from deskfit.scheduler.filtering import FilterResults

_AUTOSCALER_TAINTS = ("ToBeDeletedByClusterAutoscaler", "DeletionCandidateOfClusterAutoscaler")
_APP_LABELS = ("app", "k8s-app", "app.kubernetes.io/name")
_AUTOSCALER_APPS = (
    "cluster-autoscaler",
    *(f"{cloud}-cluster-autoscaler" for cloud in ("aws", "azure", "gce", "clusterapi")),
)


def may_grow_unseen(context: Context, filtered: FilterResults) -> bool:
    """Whether nodes for this pod could come from a pool that deskfit cannot read."""
    if context.fleet.sync_status.hides_nodes:
        return True
    if context.settings.autoscaler != "detect":
        return context.settings.autoscaler == "present"
    if AUTOSCALER_STATUS.name in context.fleet.sync_status.incomplete:
        return True
    if not _has_unread_autoscaler(context.fleet):
        return False
    if not any(kind == "DesktopPool" for kind, _ in context.fleet.pools):
        return True
    # Whoever declares pools is taken to declare every GPU pool, but not every other.
    wants_gpu = any(map(context.hardware.is_gpu_resource, filtered.pod.requests))
    return not wants_gpu and not any(template.room for template in node_templates(filtered))


def _has_unread_autoscaler(fleet: Fleet) -> bool:
    def runs(*apps: str) -> bool:
        return any(app in fleet.pods.labels.get(key, ()) for key in _APP_LABELS for app in apps)

    if (
        fleet.autoscaler_status
        or runs(*_AUTOSCALER_APPS)
        or any(t.key in _AUTOSCALER_TAINTS for t in fleet.nodes.taints)
    ):
        return True
    if "NodePool" in fleet.listed:
        return False
    in_use = fleet.nodes.labels.get(KARPENTER_POOL_LABEL, ())
    unread = runs("karpenter") and not any(kind == "NodePool" for kind, _ in fleet.pools)
    return unread or any(("NodePool", name) not in fleet.pools for name in in_use)
