"""What deskfit says about a workload: verdicts, findings and their rule ids. Settings and CI jobs name the ids."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Self

from deskfit.model.fields import Json, Path, dotted


class RuleId(StrEnum):
    meaning: str

    def __new__(cls, value: str, meaning: str = "") -> Self:
        member = str.__new__(cls, value)
        member._value_, member.meaning = value, meaning
        return member

    # Why replicas get no node
    NO_ELIGIBLE_NODE = "no-eligible-node", "No node meets the pod's node rules"
    UNTOLERATED_TAINT = "untolerated-taint", "A taint keeps the pod off the nodes that it could use"
    INSUFFICIENT_RESOURCES = "insufficient-resources", "The eligible nodes have too little room"
    HOST_PORT_CONFLICT = "host-port-conflict", "A host port allows one pod on each node"
    TOO_FEW_DOMAINS = "too-few-domains", "Required anti-affinity needs more domains than the eligible nodes span"
    BLOCKED_BY_PODS = "blocked-by-pods", "Anti-affinity with running pods closes nodes"
    SPREAD_UNSATISFIABLE = "spread-unsatisfiable", "A hard spread constraint stops further replicas"
    AFFINITY_UNSATISFIED = "affinity-unsatisfied", "Required pod affinity has no target, or too little room beside it"
    VOLUME_CONFLICT = "volume-conflict", "A volume ties the pod to nodes that cannot take it"
    DEVICE_UNAVAILABLE = "device-unavailable", "No node can allocate the devices that the pod claims"
    QUOTA_EXCEEDED = "quota-exceeded", "A ResourceQuota refuses pods"
    POD_REFUSED = "pod-refused", "The API server would refuse the pods"
    NODE_UNAVAILABLE = "node-unavailable", "Nodes are cordoned, under a passing taint, starting or gone for now"
    NEEDS_SCALE_UP = "needs-scale-up", "The replicas fit only once nodes are added"
    NEEDS_PREEMPTION = "needs-preemption", "The replicas fit only if pods of lower priority are evicted"
    SCHEDULING_GATED = "scheduling-gated", "A scheduling gate holds the pods back"
    ORDER_DEPENDENT = "order-dependent", "Whether all replicas fit depends on the scheduler's choices"
    NOT_TOGETHER = "not-together", "Workloads fit one by one, but not together"
    NO_FREE_SEAT = "no-free-seat", "The profile has no free seat, and says to deny when it is full"
    QUEUED = "queued", "The Pod waits in the queue for a seat"
    QUEUE_NOT_SERVED = "queue-not-served", "A profile queues, and no controller serves the queue"
    GPU_FALLBACK = "gpu-fallback", "The Pod gets one of its profile's fallbacks"
    SLEEPING_WORKLOAD = "sleeping-workload", "A workload at 0 replicas could not be placed when it wakes"

    # Rollouts and scaling
    ROLLOUT_STUCK = "rollout-stuck", "A rolling update cannot finish"
    ROLLOUT_UNCERTAIN = "rollout-uncertain", "A rolling update may stall"
    AUTOSCALER_MINIMUM = "autoscaler-minimum", "An autoscaler's minimum cannot be placed"
    AUTOSCALER_MAXIMUM = "autoscaler-maximum", "An autoscaler's maximum cannot be placed"

    # What was not judged
    NO_CLUSTER_VIEW = "no-cluster-view", "There is no current view of the cluster"
    NOT_MODELLED = "not-modelled", "Something that deskfit does not model decides the placement"
    UNCHECKED = "unchecked", "Data that could change the verdict is absent"
    SKIPPED_KIND = "skipped-kind", "The object makes pods in a way that deskfit does not know"
    EXEMPT = "exempt", "An annotation exempts the workload"
    EXEMPTION_WITHOUT_REASON = "exemption-without-reason", "The exemption annotation gives no reason"

    # Profiles
    UNKNOWN_PROFILE = "unknown-profile", "The profile does not exist"
    INVALID_PROFILE = "invalid-profile", "A profile or a pool is malformed or contradicts itself"
    PROFILE_CONFLICT = "profile-conflict", "The pod contradicts its profile"
    PROFILE_NOT_ALLOWED = "profile-not-allowed", "The namespace may not use the profile"
    PROFILE_LABEL_MISPLACED = "profile-label-misplaced", "The profile label is on the workload, not on its pod template"
    PROFILE_LABEL_LATE = "profile-label-late", "The profile label of an existing Pod changed"
    PROFILE_IN_USE = "profile-in-use", "A profile that pods use is being deleted"
    PROFILE_BREAKS_WORKLOADS = "profile-breaks-workloads", "An edit of a profile makes running workloads impossible"
    PROFILE_LOSES_SEATS = "profile-loses-seats", "An edit of a profile leaves fewer seats than running desktops"
    GPU_MODEL_UNUSABLE = "gpu-model-unusable", "The fleet has a listed model only in another sharing mode"
    CONTAINER_GUESSED = "container-guessed", "The GPU goes to a container that deskfit had to guess"
    UNKNOWN_GPU_MODEL = "unknown-gpu-model", "Neither the catalogue nor the fleet knows a GPU model"
    HA_WITHOUT_GROUP = "ha-without-group", "A bare Pod is alone in its group, so HA has no effect"
    SHARE_NOT_ENFORCED = "share-not-enforced", "Time-slicing does not enforce a desktop's share of memory"

    # Beside other programs
    POD_SECURITY = "pod-security", "The namespace's Pod Security level refuses the pods, unless they are exempt"
    GPU_NOT_CHARGED = "gpu-not-charged", "Kueue counts a template that lacks the GPU, so it charges none"
    CHOICE_BEFORE_QUEUE = "choice-before-queue", "A Pod's choice of GPU is fixed before it waits in Kueue's queue"
    QUOTA_LEAKS = "quota-leaks", "A quota covers only some of a profile's resource names"
    OUTRANKED_BY_DEFAULT = "outranked-by-default", "The default PriorityClass outranks the profile's class"
    # Faults in what already runs
    FALLBACK_BESIDE_SEAT = "fallback-beside-seat", "Desktops run on a fallback while an earlier tier has free seats"
    DESKTOP_FAILED = "desktop-failed", "The kubelet refused a bare desktop, and nothing starts it again"
    REPLICAS_SHARE_DOMAIN = "replicas-share-domain", "Running replicas share a failure domain"
    NODE_OUTSIDE_PROFILE = "node-outside-profile", "A desktop runs on a node that no longer meets its profile"
    NOT_INJECTED = "not-injected", "A pod has a profile's label, but was admitted without its injection"
    OUTDATED_PROFILE = "outdated-profile", "A desktop was made from an earlier version of its profile"
    UNTAINTED_GPU_NODE = "untainted-gpu-node", "Pods with no use for a GPU run on a GPU node that has no taint"
    DESKTOP_PENDING = "desktop-pending", "A desktop has no node"
    PENDING_BESIDE_SEAT = "pending-beside-seat", "A Pending desktop would get a seat if it were made anew"
    GPU_LABELS_INCONSISTENT = "gpu-labels-inconsistent", "A node's GPU labels contradict what it offers"
    POOL_OUTSIDE_PROFILE = "pool-outside-profile", "A pool's nodes turn out not to meet a profile, so it is excluded"
    POOL_NOT_DELIVERING = "pool-not-delivering", "A pool is not Ready, or a desktop has waited for it too long"
    MAY_BE_EVICTED = "may-be-evicted", "An autoscaler may evict a desktop, which ends its session"
    BUDGET_BLOCKS_DRAIN = "budget-blocks-drain", "A PodDisruptionBudget allows no eviction, so no drain can finish"

    # Mistakes in a manifest
    NON_INTEGER_COMPARISON = "non-integer-comparison", "Gt or Lt is given something that is not a whole number"
    NON_INTEGER_LABEL = "non-integer-label", "Gt or Lt compares a label whose values are not whole numbers"
    CONTRADICTORY_RULES = "contradictory-rules", "The pod's rules cannot all hold on any cluster"
    UNKNOWN_TOPOLOGY_KEY = "unknown-topology-key", "No node has the topology key"
    TOPOLOGY_KEY_MISSING = "topology-key-missing", "Some eligible nodes lack the topology key"
    SELECTOR_MISSES_OWN_PODS = "selector-misses-own-pods", "A rule that should keep replicas apart does not select them"
    SELECTOR_CATCHES_OTHERS = "selector-catches-others", "An anti-affinity selector also repels other workloads"
    SPLIT_NODE_TERMS = "split-node-terms", "Conditions in separate, ORed terms let a GPU pod land on the wrong node"
    TOLERATION_WITHOUT_ATTRACTION = (
        "toleration-without-attraction",
        "A toleration allows dedicated nodes, but nothing sends the pod there",
    )
    GPU_WITHOUT_TOLERATION = (
        "gpu-without-toleration",
        "The pod asks for a GPU, but does not tolerate the GPU nodes' taint",
    )
    SEVERAL_GPU_SHARES = "several-gpu-shares", "A container asks for more than one share of a shared GPU"
    PREFERENCE_UNMET = "preference-unmet", "No eligible node meets a preference"
    NO_SPARE_DOMAIN = "no-spare-domain", "No domain is left to replace a replica after a failure"
    REPLICAS_NOT_SEPARATED = "replicas-not-separated", "Nothing keeps the replicas apart"
    DUPLICATE_KEY = "duplicate-key", "A mapping repeats a key, so the first value is dropped"
    UNKNOWN_FIELD = "unknown-field", "A scheduling field is misspelt or wrongly indented, so it is dropped"
    STALE_SNAPSHOT = "stale-snapshot", "The cluster snapshot is old"


RULES = {rule.value: rule.meaning for rule in RuleId}


class Verdict(StrEnum):
    FITS = "fits"
    MAY_FIT = "may-fit"
    WAITS = "waits"
    IMPOSSIBLE = "impossible"
    UNKNOWN = "unknown"


class Rollout(StrEnum):
    COMPLETES = "completes"
    STUCK = "stuck"
    UNCERTAIN = "uncertain"


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"
    NOTE = "note"


class Bounds(NamedTuple):
    at_least: int
    at_most: int


class Fix(NamedTuple):
    """A JSON Patch for the manifest that the finding is about."""

    summary: str
    patch: list[Json]


@dataclass(frozen=True, slots=True)
class Finding:
    rule: RuleId
    severity: Severity
    path: Path
    message: str  # one line
    details: tuple[str, ...] = ()  # further lines: the reasons and the numbers
    fixes: tuple[Fix, ...] = ()  # candidates when a rule returns them; the engine keeps those that work
    hints: tuple[str, ...] = ()  # advice that was not tried

    def to_json(self) -> Json:
        return {
            "rule": str(self.rule),
            "severity": self.severity.value,
            "path": dotted(self.path),
            "message": self.message,
            "details": list(self.details),
            "fixes": [fix._asdict() for fix in self.fixes],
            "hints": list(self.hints),
        }


@dataclass(frozen=True, slots=True)
class Judgement:
    kind: str
    namespace: str
    name: str
    replicas: int
    placed: Bounds
    verdict: Verdict
    rollout: Rollout | None = None
    findings: tuple[Finding, ...] = ()
    unplaceable: int = 0  # replicas that are proven never to get a node

    def having(self, severity: Severity) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == severity]

    def to_json(self) -> Json:
        return {
            "kind": self.kind,
            "namespace": self.namespace,
            "name": self.name,
            "replicas": self.replicas,
            "placed": {"atLeast": self.placed.at_least, "atMost": self.placed.at_most},
            "verdict": self.verdict.value,
            "rollout": self.rollout and self.rollout.value,
            "findings": [finding.to_json() for finding in self.findings],
        }
