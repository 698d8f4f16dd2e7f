"""The fields that a snapshot keeps of pods and workloads. Any field that is not listed here is left out."""

from typing import Any

from deskfit.model import names, storage

# A field's name, to None if its whole value is kept, or to the fields to keep of it or of its items.
Kept = dict[str, "Kept | None"]


def keep(whole: str = "", **partly: Kept) -> Kept:
    """Builds a set of kept fields. `whole` names those kept whole, with spaces between; `partly` those kept in part."""
    return {**dict.fromkeys(whole.split()), **partly}


def project(value: Any, kept: Kept) -> Any:
    """A copy of a mapping, or of a list of them, with only these fields."""
    if isinstance(value, list):
        return [project(item, kept) for item in value]
    if not isinstance(value, dict):
        return {}
    found = {}
    for key, inner in kept.items():
        if (item := value.get(key)) is not None and (inner is None or (item := project(item, inner))):
            found[key] = item
    return found


ANNOTATIONS: Kept = dict.fromkeys(
    (
        names.APPLIED_ANNOTATION,
        names.CONTAINER_ANNOTATION,
        names.EXEMPT_ANNOTATION,
        names.QUEUED_AT_ANNOTATION,
        names.RELEASED_AT_ANNOTATION,
        names.RESEAT_ANNOTATION,
        *dict(names.DO_NOT_DISRUPT),
        "kubectl.kubernetes.io/default-container",
    )
)
NAMED = keep("name namespace")
LABELLED = keep("name namespace labels")
OWNED = keep(
    "name namespace labels deletionTimestamp",
    annotations=ANNOTATIONS,
    ownerReferences=keep("apiVersion kind name controller"),
)
TAINT = keep("key value effect")
CLAIM = keep(
    metadata=keep(
        "name namespace deletionTimestamp", annotations=keep(f"{storage.SELECTED_NODE} {storage.LEGACY_CLASS}")
    ),
    spec=keep("accessModes storageClassName volumeName volumeMode resources selector"),
)

_CONTAINER = keep(
    "name restartPolicy",
    resources=keep("requests limits claims"),
    ports=keep("containerPort hostPort hostIP protocol"),
)
# What its neighbours need to know of a pod that cannot move.
PINNED_POD_SPEC = keep(
    "nodeName hostNetwork overhead resources priority priorityClassName resourceClaims",
    containers=_CONTAINER,
    initContainers=_CONTAINER,
    affinity=keep(podAntiAffinity=keep(names.REQUIRED)),
    volumes=keep(
        "name",
        persistentVolumeClaim=keep("claimName"),
        ephemeral=keep(volumeClaimTemplate=CLAIM),
    ),
)
POD_RULES = keep(
    "activeDeadlineSeconds affinity nodeSelector preemptionPolicy runtimeClassName schedulerName schedulingGates "
    "schedulingGroup tolerations topologySpreadConstraints workloadRef"
)
POD_SPEC = PINNED_POD_SPEC | POD_RULES
POD_STATUS = keep("phase nominatedNodeName resourceClaimStatuses")
POD = keep(metadata=OWNED, spec=POD_SPEC, status=POD_STATUS)
# An unbound pod also keeps its creation time and the scheduler's last condition.
UNBOUND_POD = POD | keep(
    metadata=OWNED | keep("creationTimestamp"),
    status=POD_STATUS | keep(conditions=keep("type status reason message lastTransitionTime")),
)
_RESIZE = keep("name allocatedResources", resources=keep("requests"))
RESIZING_STATUS = (
    POD_STATUS
    | _RESIZE
    | keep(containerStatuses=_RESIZE, initContainerStatuses=_RESIZE, conditions=keep("type reason"))
)

POD_TEMPLATE = keep(metadata=keep("labels", annotations=ANNOTATIONS), spec=POD_SPEC)
WORKLOAD_STATUS = keep("replicas currentRevision updateRevision currentPodHash stableRS")
WORKLOAD = keep(
    metadata=OWNED,
    spec=keep(
        "replicas selector strategy updateStrategy paused podManagementPolicy ordinals",
        template=POD_TEMPLATE,
        volumeClaimTemplates=CLAIM,
    ),
    status=WORKLOAD_STATUS,
)
_JOB_SPEC = keep("parallelism completions completionMode manualSelector selector suspend", template=POD_TEMPLATE)
_RETRIES = keep("backoffLimit backoffLimitPerIndex podFailurePolicy")
JOB = keep(metadata=OWNED, spec=_JOB_SPEC | _RETRIES, status=keep("failed"))
CRON_JOB = keep(metadata=OWNED, spec=keep("suspend", jobTemplate=keep(spec=_JOB_SPEC)))


_MOUNTED = keep("name claimName hotpluggable")
_INSTANCE_SPEC = POD_RULES | keep(
    "evictionStrategy hostname priorityClassName resourceClaims",
    domain=keep("cpu memory resources machine ioThreads", devices=keep("gpus hostDevices tpm")),
    volumes=keep("name", persistentVolumeClaim=_MOUNTED, dataVolume=_MOUNTED),
)
_MACHINE_STATUS = keep("phase printableStatus", conditions=keep("type status reason"))
INSTANCE = keep(metadata=OWNED, spec=_INSTANCE_SPEC, status=_MACHINE_STATUS)
MACHINE = keep(
    metadata=OWNED,
    spec=keep("runStrategy running instancetype preference", template=POD_TEMPLATE | {"spec": _INSTANCE_SPEC}),
    status=_MACHINE_STATUS,
)
