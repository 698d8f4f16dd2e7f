"""The fields of Kubernetes 1.34 on the way to, and inside, the rules of scheduling.

A test compares this table with the API server's OpenAPI document, whose names for the types it uses.
"""

from deskfit.model.names import PREFERRED, REQUIRED


def _fields(plain: str = "", **typed: str) -> dict[str, str | None]:
    """A field's name, to the type of its value or of its items if that type is in the table."""
    return {**dict.fromkeys(plain.split()), **typed}


def _object(spec: str) -> dict[str, str | None]:
    return _fields("apiVersion kind status", metadata="ObjectMeta", spec=spec)


_REPLICATED = {"selector": "LabelSelector", "template": "PodTemplateSpec"}
_POD_RULES = _fields(**{REQUIRED: "PodAffinityTerm", PREFERRED: "WeightedPodAffinityTerm"})

# Types with many fields that have no bearing on placement, and that gain more with every release.
GENERAL = {
    **{
        kind: _object(f"{kind}Spec")
        for kind in (
            *("Pod", "Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet"),
            *("Job", "CronJob"),
        )
    },
    "ObjectMeta": _fields(
        "annotations creationTimestamp deletionGracePeriodSeconds deletionTimestamp finalizers generateName generation "
        "labels managedFields name namespace ownerReferences resourceVersion selfLink uid"
    ),
    "DeploymentSpec": _fields(
        "minReadySeconds paused progressDeadlineSeconds replicas revisionHistoryLimit",
        strategy="DeploymentStrategy",
        **_REPLICATED,
    ),
    "ReplicaSetSpec": _fields("minReadySeconds replicas", **_REPLICATED),
    "ReplicationControllerSpec": _fields("minReadySeconds replicas selector", template="PodTemplateSpec"),
    "StatefulSetSpec": _fields(
        "minReadySeconds ordinals persistentVolumeClaimRetentionPolicy podManagementPolicy replicas "
        "revisionHistoryLimit serviceName volumeClaimTemplates",
        updateStrategy="StatefulSetUpdateStrategy",
        **_REPLICATED,
    ),
    "DaemonSetSpec": _fields(
        "minReadySeconds revisionHistoryLimit", updateStrategy="DaemonSetUpdateStrategy", **_REPLICATED
    ),
    "JobSpec": _fields(
        "activeDeadlineSeconds backoffLimit backoffLimitPerIndex completionMode completions managedBy manualSelector "
        "maxFailedIndexes parallelism podFailurePolicy podReplacementPolicy successPolicy suspend "
        "ttlSecondsAfterFinished",
        **_REPLICATED,
    ),
    "CronJobSpec": _fields(
        "concurrencyPolicy failedJobsHistoryLimit schedule startingDeadlineSeconds successfulJobsHistoryLimit suspend "
        "timeZone",
        jobTemplate="JobTemplateSpec",
    ),
    "JobTemplateSpec": _fields(metadata="ObjectMeta", spec="JobSpec"),
    "PodTemplateSpec": _fields(metadata="ObjectMeta", spec="PodSpec"),
    "PodSpec": _fields(
        "activeDeadlineSeconds automountServiceAccountToken dnsConfig dnsPolicy enableServiceLinks ephemeralContainers "
        "hostAliases hostIPC hostNetwork hostPID hostUsers hostname hostnameOverride imagePullSecrets nodeName "
        "nodeSelector os overhead preemptionPolicy priority priorityClassName readinessGates resourceClaims "
        "restartPolicy runtimeClassName schedulerName schedulingGates securityContext serviceAccount "
        "serviceAccountName setHostnameAsFQDN shareProcessNamespace subdomain terminationGracePeriodSeconds volumes",
        affinity="Affinity",
        containers="Container",
        initContainers="Container",
        resources="ResourceRequirements",
        tolerations="Toleration",
        topologySpreadConstraints="TopologySpreadConstraint",
    ),
    "Container": _fields(
        "args command env envFrom image imagePullPolicy lifecycle livenessProbe name readinessProbe resizePolicy "
        "restartPolicy restartPolicyRules securityContext startupProbe stdin stdinOnce terminationMessagePath "
        "terminationMessagePolicy tty volumeDevices volumeMounts workingDir",
        ports="ContainerPort",
        resources="ResourceRequirements",
    ),
    "ContainerPort": _fields("containerPort hostIP hostPort name protocol"),
}

# Types in which every field is about placement.
SCHEDULING = {
    "Affinity": _fields(nodeAffinity="NodeAffinity", podAffinity="PodAffinity", podAntiAffinity="PodAntiAffinity"),
    "NodeAffinity": _fields(**{REQUIRED: "NodeSelector", PREFERRED: "PreferredSchedulingTerm"}),
    "NodeSelector": _fields(nodeSelectorTerms="NodeSelectorTerm"),
    "PreferredSchedulingTerm": _fields("weight", preference="NodeSelectorTerm"),
    "NodeSelectorTerm": _fields(matchExpressions="NodeSelectorRequirement", matchFields="NodeSelectorRequirement"),
    "NodeSelectorRequirement": _fields("key operator values"),
    "PodAffinity": _POD_RULES,
    "PodAntiAffinity": _POD_RULES,
    "WeightedPodAffinityTerm": _fields("weight", podAffinityTerm="PodAffinityTerm"),
    "PodAffinityTerm": _fields(
        "matchLabelKeys mismatchLabelKeys namespaces topologyKey",
        labelSelector="LabelSelector",
        namespaceSelector="LabelSelector",
    ),
    "LabelSelector": _fields("matchLabels", matchExpressions="LabelSelectorRequirement"),
    "LabelSelectorRequirement": _fields("key operator values"),
    "Toleration": _fields("effect key operator tolerationSeconds value"),
    "TopologySpreadConstraint": _fields(
        "matchLabelKeys maxSkew minDomains nodeAffinityPolicy nodeTaintsPolicy topologyKey whenUnsatisfiable",
        labelSelector="LabelSelector",
    ),
    "ResourceRequirements": _fields("claims limits requests"),
    "DeploymentStrategy": _fields("type", rollingUpdate="RollingUpdateDeployment"),
    "RollingUpdateDeployment": _fields("maxSurge maxUnavailable"),
    "DaemonSetUpdateStrategy": _fields("type", rollingUpdate="RollingUpdateDaemonSet"),
    "RollingUpdateDaemonSet": _fields("maxSurge maxUnavailable"),
    "StatefulSetUpdateStrategy": _fields("type", rollingUpdate="RollingUpdateStatefulSetStrategy"),
    "RollingUpdateStatefulSetStrategy": _fields("maxUnavailable partition"),
}

TYPES = GENERAL | SCHEDULING

# The fields of the general types that do bear on placement.
PLACING = frozenset(
    _fields(
        "affinity completions containers hostNetwork hostPort initContainers jobTemplate labels metadata namespace "
        "nodeName nodeSelector overhead parallelism ports preemptionPolicy priority priorityClassName replicas "
        "resourceClaims resources runtimeClassName schedulerName schedulingGates selector spec strategy template "
        "tolerations topologySpreadConstraints updateStrategy volumeClaimTemplates volumes"
    )
)
