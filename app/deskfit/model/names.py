"""Names that several packages share. Users store the label and annotation keys, so those never change."""

import re
from collections.abc import Iterable

PROFILE_LABEL = "deskfit.io/profile"
GROUP_LABEL = "deskfit.io/group"
OWNER_LABEL = "deskfit.io/owner"
MODE_LABEL = "deskfit.io/mode"
VALIDATE_LABEL = "deskfit.io/validate"
APPLIED_ANNOTATION = "deskfit.io/applied"
CONTAINER_ANNOTATION = "deskfit.io/container"
EXEMPT_ANNOTATION = "deskfit.io/exempt"
OVERRIDE_ANNOTATION = "deskfit.io/override"

RESEAT_ANNOTATION = "deskfit.io/reseat"
RELEASED_AT_ANNOTATION = "deskfit.io/released-at"
QUEUE_GATE = "deskfit.io/queue"
QUEUED_AT_ANNOTATION = "deskfit.io/queued-at"

# The annotations by which Karpenter, Cluster Autoscaler and the descheduler leave a Pod alone.
NOT_FOR_KARPENTER = "karpenter.sh/do-not-disrupt", "true"
NOT_FOR_AUTOSCALER = "cluster-autoscaler.kubernetes.io/safe-to-evict", "false"
DO_NOT_DISRUPT = (NOT_FOR_KARPENTER, NOT_FOR_AUTOSCALER, ("descheduler.alpha.kubernetes.io/prefer-no-eviction", "true"))
KUEUE_PREFIX = "kueue.x-k8s.io/"
KUEUE_LABEL = f"{KUEUE_PREFIX}queue-name"
MIG_STATE = "nvidia.com/mig.config.state"
MIG_CHANGING = ("pending", "rebooting")  # its values while the GPU Operator partitions a node's cards anew
HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
REGION = "topology.kubernetes.io/region"
NAMESPACE_NAME = "kubernetes.io/metadata.name"
TEMPLATE_HASH = "pod-template-hash"
ROLLOUT_HASH = "rollouts-pod-template-hash"
REVISION_HASH = "controller-revision-hash"

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
NAMESPACE_RULE = "a namespace's name has at most 63 lower-case letters, digits and hyphens"


def is_namespace_name(name: object) -> bool:
    return isinstance(name, str) and re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name) is not None


def is_kueues(labels: Iterable[str]) -> bool:
    """Whether a Pod waits in Kueue's queue, or did. The Pods of a Job have Kueue's other labels alone."""
    return any(key.startswith(KUEUE_PREFIX) for key in labels)
