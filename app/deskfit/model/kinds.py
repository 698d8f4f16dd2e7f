"""The one table of the kinds that deskfit knows."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Generic, TypeVar

from deskfit.model import adapters, device_claims, device_slices, kept_fields, kubevirt, policies, storage
from deskfit.model.adapters import WorkloadAdapter
from deskfit.model.fields import Json
from deskfit.model.kept_fields import LABELLED, NAMED, TAINT, Kept, keep
from deskfit.model.nodes import parse_node
from deskfit.model.pod_info import parse_pod_info
from deskfit.model.pools import parse_karpenter_pool

Record = TypeVar("Record")


def replacing(_held: Record | None, declared: Record) -> Record:
    return declared


@dataclass(frozen=True, eq=False, repr=False)
class Kind(Generic[Record]):
    name: str
    api_version: str
    plural: str
    _: KW_ONLY
    namespaced: bool = False
    short_names: tuple[str, ...] = ()  # as kubectl has them

    # With a parser, the fleet holds a record of each object: `fleet.store(kind)`. It raises InvalidObject.
    parse: Callable[[Json], Record] | None = None
    # Merges a manifest's record over the cluster's (if any). With None, manifests of this kind are ignored.
    overlay: Callable[[Record | None, Record], Record] | None = field(default=replacing)
    adapter: WorkloadAdapter | None = None  # for a kind that makes pods

    # With kept fields, the kind is saved in snapshots, and watched unless it is too `numerous`.
    kept: Kept | None = None
    numerous: bool = False
    # Verdicts wait for an essential kind, and where it is not installed there are none of it. Any other kind is
    # merely not in `fleet.listed` while it is loading, behind, forbidden, or not served in this version.
    essential: bool = False
    fetched: bool = False  # the webhook gets single objects that its watches have not delivered
    field_selector: str = ""
    only: tuple[str, str] | None = None  # the namespace and name of the one object that is read

    def __repr__(self) -> str:
        return f"Kind({self.name}, {self.api_version})"

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def watched(self) -> bool:
        return self.kept is not None and not self.numerous

    @property
    def query(self) -> dict[str, str]:
        selector = f"metadata.name={self.only[1]}" if self.only else self.field_selector
        return {"fieldSelector": selector} if selector else {}

    def path(self, namespace: str = "", name: str = "") -> str:
        """The API path of this kind's objects, of those in a namespace, or of one of them."""
        root = f"/apis/{self.api_version}" if self.group else f"/api/{self.api_version}"
        namespace = namespace or (self.only[0] if self.only else "")
        return "/".join(filter(None, (root, namespace and f"namespaces/{namespace}", self.plural, name)))

    def stamp(self, obj: Json) -> Json:
        """Sets apiVersion and kind, which list items lack. Drops managedFields, which is half the size and unread."""
        obj["metadata"].pop("managedFields", None)
        obj["apiVersion"], obj["kind"] = self.api_version, self.name
        return obj


AnyKind = Kind[Any]

ALL: list[AnyKind] = []
KINDS: dict[str, AnyKind] = {}  # by name; of two with one name, the earlier row
_BY_GROUP: dict[tuple[str, str], AnyKind] = {}


def _row(kind: Kind[Record]) -> Kind[Record]:
    ALL.append(kind)
    KINDS.setdefault(kind.name, kind)
    _BY_GROUP[kind.group, kind.name] = kind
    return kind


def find_kind(api_version: object, name: object) -> AnyKind | None:
    """Looks a kind up by API group and name. The version does not matter."""
    if not isinstance(name, str):
        return None
    if not isinstance(api_version, str):
        return KINDS.get(name)
    return _BY_GROUP.get((api_version.rpartition("/")[0], name))


def kind_of(obj: Json) -> AnyKind | None:
    return find_kind(obj.get("apiVersion"), obj.get("kind"))


def _namespace_keeping_labels(held: policies.Namespace | None, declared: policies.Namespace) -> policies.Namespace:
    """Merges a Namespace's manifest over the cluster's, keeping the labels and annotations that others have set."""
    if held is None:
        return declared
    merged = policies.Namespace._make(new or old for old, new in zip(held, declared, strict=True))
    return merged._replace(labels={**held.labels, **declared.labels})


def _planned_claim(held: storage.Claim | None, declared: storage.Claim) -> storage.Claim:
    """Keeps an existing claim, with its volume. Marks a new one as planned: it is created along with its pods."""
    return held or declared._replace(planned=True)


def _quota_keeping_usage(held: policies.Quota | None, declared: policies.Quota) -> policies.Quota:
    return declared._replace(used=held.used) if held else declared


# fmt: off

# Nodes, and where more of them may come from

NODE = _row(Kind(
    "Node", "v1", "nodes", essential=True, parse=parse_node, overlay=None,
    kept=keep(metadata=LABELLED, spec=keep("unschedulable", taints=TAINT), status=keep("allocatable capacity")),
))
NODE_POOL = _row(Kind(
    "NodePool", "karpenter.sh/v1", "nodepools", essential=True, parse=parse_karpenter_pool,
    kept=keep(metadata=NAMED, status=keep(conditions=keep("type status")), spec=keep("limits replicas", template=keep(
        metadata=keep("labels"),
        spec=keep("requirements", nodeClassRef=keep("group"), taints=TAINT, startupTaints=TAINT),
    ))),
))
AUTOSCALER_STATUS = _row(Kind(
    "ConfigMap", "v1", "configmaps", namespaced=True, essential=True, parse=bool, overlay=None,
    only=("kube-system", "cluster-autoscaler-status"), kept=keep(metadata=NAMED),
))

# deskfit's own, which the engine parses

PROFILE: Kind[None] = _row(Kind(
    "DesktopProfile", "deskfit.io/v1alpha1", "desktopprofiles", essential=True, fetched=True,
    kept=keep("spec", metadata=NAMED),
))
DESKTOP_POOL: Kind[None] = _row(Kind(
    "DesktopPool", "deskfit.io/v1alpha1", "desktoppools", essential=True, kept=keep("spec", metadata=NAMED),
))

# Admission

NAMESPACE = _row(Kind(
    "Namespace", "v1", "namespaces", essential=True, fetched=True,
    parse=policies.parse_namespace, overlay=_namespace_keeping_labels,
    kept=keep(metadata=keep("name labels", annotations=dict.fromkeys(
        (policies.NODE_SELECTOR, policies.DEFAULT_TOLERATIONS, policies.ALLOWED_TOLERATIONS)
    ))),
))
QUOTA = _row(Kind(
    "ResourceQuota", "v1", "resourcequotas", namespaced=True, essential=True,
    parse=policies.parse_quota, overlay=_quota_keeping_usage, kept=keep("spec", metadata=NAMED, status=keep("used")),
))
LIMIT_RANGE = _row(Kind(
    "LimitRange", "v1", "limitranges", namespaced=True, essential=True,
    parse=policies.parse_limit_range, kept=keep("spec", metadata=NAMED),
))
RUNTIME_CLASS = _row(Kind(
    "RuntimeClass", "node.k8s.io/v1", "runtimeclasses", essential=True,
    parse=policies.parse_runtime_class, kept=keep("overhead scheduling", metadata=NAMED),
))
PRIORITY_CLASS = _row(Kind(
    "PriorityClass", "scheduling.k8s.io/v1", "priorityclasses", essential=True,
    parse=policies.parse_priority_class, kept=keep("globalDefault preemptionPolicy value", metadata=NAMED),
))
DISRUPTION_BUDGET = _row(Kind(
    "PodDisruptionBudget", "policy/v1", "poddisruptionbudgets", namespaced=True,
    parse=policies.parse_disruption_budget,
    kept=keep(
        metadata=NAMED, spec=keep("selector minAvailable maxUnavailable"),
        status=keep("observedGeneration expectedPods currentHealthy disruptionsAllowed"),
    ),
))

# Storage

VOLUME = _row(Kind(
    "PersistentVolume", "v1", "persistentvolumes", essential=True,
    parse=storage.parse_volume,
    kept=keep(metadata=LABELLED, spec=keep(
        "nodeAffinity accessModes storageClassName", claimRef=keep("name"), csi=keep("driver"),
        **dict.fromkeys(storage.MIGRATED_SOURCES, keep("fsType volumeID diskName pdName")),
    )),
))
VOLUME_CLAIM = _row(Kind(
    "PersistentVolumeClaim", "v1", "persistentvolumeclaims", namespaced=True, essential=True,
    parse=storage.parse_claim, overlay=_planned_claim, kept=kept_fields.CLAIM,
))
STORAGE_CLASS = _row(Kind(
    "StorageClass", "storage.k8s.io/v1", "storageclasses", essential=True, parse=storage.parse_storage_class,
    kept=keep(
        "allowedTopologies provisioner volumeBindingMode",
        metadata=keep("name creationTimestamp", annotations=keep(storage.DEFAULT_CLASS)),
    ),
))
CSI_DRIVER = _row(Kind(
    "CSIDriver", "storage.k8s.io/v1", "csidrivers",
    parse=storage.parse_csi_driver, kept=keep(metadata=NAMED, spec=keep("attachRequired storageCapacity")),
))
CSI_NODE = _row(Kind(
    "CSINode", "storage.k8s.io/v1", "csinodes",
    parse=storage.parse_attach_limits, kept=keep(metadata=NAMED, spec=keep(drivers=keep("name allocatable"))),
))
STORAGE_CAPACITY = _row(Kind(
    "CSIStorageCapacity", "storage.k8s.io/v1", "csistoragecapacities", namespaced=True,
    parse=storage.parse_storage_capacity,
    kept=keep("storageClassName nodeTopology capacity maximumVolumeSize", metadata=NAMED),
))

# Devices

DEVICE_CLASS = _row(Kind(
    "DeviceClass", "resource.k8s.io/v1", "deviceclasses",
    parse=device_slices.parse_device_class, kept=keep(metadata=NAMED, spec=keep("extendedResourceName selectors")),
))
RESOURCE_SLICE = _row(Kind(
    "ResourceSlice", "resource.k8s.io/v1", "resourceslices", parse=device_slices.parse_slice, overlay=None,
    kept=keep(metadata=NAMED, spec=keep("driver nodeName pool devices sharedCounters")),
))
TAINT_RULE = _row(Kind(
    "DeviceTaintRule", "resource.k8s.io/v1", "devicetaintrules", parse=device_slices.parse_taint_rule,
    kept=keep(metadata=NAMED, spec=keep("deviceSelector", taint=TAINT)),
))
_DEVICE_CLAIM_SPEC = keep(devices=keep("requests constraints"))
CLAIM_TEMPLATE = _row(Kind(
    "ResourceClaimTemplate", "resource.k8s.io/v1", "resourceclaimtemplates", namespaced=True,
    parse=device_claims.parse_claim_template, kept=keep(metadata=NAMED, spec=keep(spec=_DEVICE_CLAIM_SPEC)),
))
RESOURCE_CLAIM = _row(Kind(
    "ResourceClaim", "resource.k8s.io/v1", "resourceclaims", namespaced=True,
    parse=device_claims.parse_resource_claim, overlay=lambda held, declared: held or declared,
    kept=keep(
        metadata=keep(
            "name namespace deletionTimestamp",
            annotations=keep(device_claims.POD_CLAIM_NAME), ownerReferences=keep("apiVersion kind name"),
        ),
        spec=_DEVICE_CLAIM_SPEC,
        status=keep(
            reservedFor=keep("resource name"),
            allocation=keep("nodeSelector", devices=keep(results=keep("driver pool device adminAccess"))),
        ),
    ),
))

# Pods, and what makes them. ReplicaSets and Jobs are too many to watch, and nearly all belong to a watched kind.

POD = _row(Kind(
    "Pod", "v1", "pods", namespaced=True, short_names=("po",), essential=True, adapter=adapters.PodAdapter(),
    parse=parse_pod_info, overlay=None, kept=kept_fields.POD,
    field_selector="status.phase!=Succeeded,status.phase!=Failed",
))
_row(Kind(
    "Deployment", "apps/v1", "deployments", namespaced=True, short_names=("deploy",), fetched=True,
    adapter=adapters.DeploymentAdapter(), kept=kept_fields.WORKLOAD,
))
_row(Kind(
    "StatefulSet", "apps/v1", "statefulsets", namespaced=True, short_names=("sts",), fetched=True,
    adapter=adapters.StatefulSetAdapter(), kept=kept_fields.WORKLOAD,
))
_row(Kind(
    "DaemonSet", "apps/v1", "daemonsets", namespaced=True, short_names=("ds",),
    adapter=adapters.DaemonSetAdapter(), kept=kept_fields.WORKLOAD,
))
_row(Kind(
    "CronJob", "batch/v1", "cronjobs", namespaced=True, short_names=("cj",),
    adapter=adapters.CronJobAdapter(), kept=kept_fields.CRON_JOB,
))
_row(Kind(
    "ReplicaSet", "apps/v1", "replicasets", namespaced=True, short_names=("rs",), fetched=True,
    adapter=adapters.WorkloadAdapter(), kept=kept_fields.WORKLOAD, numerous=True,
))
_row(Kind(
    "Job", "batch/v1", "jobs", namespaced=True, adapter=adapters.JobAdapter(), kept=kept_fields.JOB, numerous=True,
))
_row(Kind(
    "ReplicationController", "v1", "replicationcontrollers", namespaced=True, short_names=("rc",),
    adapter=adapters.ReplicationControllerAdapter(),
))
_row(Kind(
    "Rollout", "argoproj.io/v1alpha1", "rollouts", namespaced=True, short_names=("ro",), fetched=True,
    adapter=adapters.ArgoRolloutAdapter(),
))
_row(Kind(
    "CloneSet", "apps.kruise.io/v1alpha1", "clonesets", namespaced=True, fetched=True,
    adapter=adapters.CloneSetAdapter(),
))
_row(Kind(
    "StatefulSet", "apps.kruise.io/v1beta1", "statefulsets", namespaced=True, fetched=True,
    adapter=adapters.AdvancedStatefulSetAdapter(),
))
_row(Kind(
    "DaemonSet", "apps.kruise.io/v1alpha1", "daemonsets", namespaced=True, adapter=adapters.AdvancedDaemonSetAdapter(),
))
_row(Kind(
    "VirtualMachine", "kubevirt.io/v1", "virtualmachines", namespaced=True, short_names=("vm", "vms"),
    adapter=kubevirt.MachineAdapter(), kept=kept_fields.MACHINE, numerous=True,
))
_row(Kind(
    "VirtualMachineInstance", "kubevirt.io/v1", "virtualmachineinstances", namespaced=True,
    short_names=("vmi", "vmis"), adapter=kubevirt.InstanceAdapter(), kept=kept_fields.INSTANCE, numerous=True,
))
_row(Kind(
    kubevirt.POOL, "pool.kubevirt.io/v1beta1", "virtualmachinepools", namespaced=True,
    short_names=("vmpool", "vmpools"), adapter=kubevirt.PoolAdapter(),
))
_INSTANCE_TYPE = keep(metadata=NAMED, spec=keep("cpu memory gpus hostDevices nodeSelector schedulerName"))
INSTANCE_TYPE = _row(Kind(
    "VirtualMachineInstancetype", "instancetype.kubevirt.io/v1beta1", "virtualmachineinstancetypes", namespaced=True,
    parse=kubevirt.parse_instance_type, kept=_INSTANCE_TYPE,
))
CLUSTER_INSTANCE_TYPE = _row(Kind(
    "VirtualMachineClusterInstancetype", "instancetype.kubevirt.io/v1beta1", "virtualmachineclusterinstancetypes",
    parse=kubevirt.parse_instance_type, kept=_INSTANCE_TYPE,
))
_row(Kind("Notebook", "kubeflow.org/v1", "notebooks", namespaced=True, adapter=adapters.NotebookAdapter()))
SCALED_OBJECT: Kind[None] = _row(Kind("ScaledObject", "keda.sh/v1alpha1", "scaledobjects", namespaced=True))
AUTOSCALER: Kind[None] = _row(Kind(
    "HorizontalPodAutoscaler", "autoscaling/v2", "horizontalpodautoscalers", namespaced=True,
))

# fmt: on

POOLS: tuple[AnyKind, ...] = (DESKTOP_POOL, NODE_POOL)
# Mutation needs only these, and never waits for the others.
INJECTION_KINDS: tuple[AnyKind, ...] = (NODE, NAMESPACE, PROFILE, *POOLS)
# The kinds that the engine holds.
PLACEMENT_KINDS = tuple(kind for kind in ALL if kind.watched and (kind.parse or not kind.adapter))
# The watched kinds that make pods.
WORKLOAD_KINDS = tuple(kind for kind in ALL if kind.watched and kind not in PLACEMENT_KINDS)


def kind_spelt(word: str) -> AnyKind | None:
    """The kind that kubectl would take a word for: `cj`, `cronjobs`, `CronJob.batch` or `cronjobs.v1.batch`."""
    resource, _, qualifier = word.lower().partition(".")
    for kind in ALL:
        qualifiers = ("", kind.group, f"{kind.api_version.rpartition('/')[2]}.{kind.group}")
        if resource in (kind.name.lower(), kind.plural, *kind.short_names) and qualifier in qualifiers:
            return kind
    return None
