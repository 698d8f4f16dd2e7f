"""Slips in the writing of a manifest that silently drop a scheduling rule: repeated, misspelt and misplaced fields."""

from collections.abc import Iterator
from difflib import get_close_matches
from functools import cache
from itertools import chain, islice
from typing import Any

from deskfit.manifests.document import Document
from deskfit.manifests.text import UNRENDERED, looks_like_template
from deskfit.model.fields import InvalidObject, Json, Path, dotted
from deskfit.model.findings import Finding, RuleId, Severity
from deskfit.model.names import PREFERRED, PROFILE_LABEL, REQUIRED
from deskfit.model.workloads import is_workload

_NOT_SEARCHED = frozenset({"status", "managedFields", "volumeClaimTemplates", "ephemeral", "ephemeralContainers"})
_LABEL_MAPS = (("labels",), ("matchLabels",), ("nodeSelector",), ("requests",), ("limits",))
_LIKENESS = 0.8
_MAX_FINDINGS = 50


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

_RULE_FIELDS = PLACING.union(*SCHEDULING.values()) - {"type", "key", "value", "values", "claims"}
# Names that mean nothing else anywhere in a pod, so they are out of place wherever the table does not lead.
_UNMISTAKABLE = frozenset(
    {"affinity", "nodeSelector", "tolerations", "topologySpreadConstraints", "resources", *SCHEDULING["Affinity"]}
)


def find_mistakes(document: Document) -> list[Finding]:
    """Finds repeated, misspelt and misplaced fields in a workload or an autoscaler."""
    return list(islice(chain(_duplicates(document), _unknown_fields(document.obj)), _MAX_FINDINGS))


def refuse_unrendered(value: Any, path: Path = ()) -> None:
    """Raises InvalidObject for a template action in a name, label or scheduling field.

    A template whose actions are all in quotes is valid YAML. Annotations and commands may rightly hold some.
    """
    if isinstance(value, dict):
        for key, item in value.items():
            if key in _RULE_FIELDS or key in ("name", "key", "value", "values") or path[-1:] in _LABEL_MAPS:
                refuse_unrendered(item, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            refuse_unrendered(item, (*path, index))
    elif isinstance(value, str) and "{{" in value and looks_like_template(value):
        raise InvalidObject(path, UNRENDERED)


def _duplicates(document: Document) -> Iterator[Finding]:
    for path, line, dropped_line, differs in document.layout.duplicates:
        name = str(path[-1])[:80]
        outcome = f"so the value on line {dropped_line} is dropped" if differs else f"as on line {dropped_line}"
        yield Finding(
            rule=RuleId.DUPLICATE_KEY,
            severity=Severity.ERROR if differs and _bears_on_placement(path) else Severity.WARNING,
            path=path,
            message=f"{name} is given again on line {line}, {outcome}",
            hints=("put `---` between two objects",) if path == ("kind",) else (),
        )


def _bears_on_placement(path: Path) -> bool:
    keys = [key for key in path if isinstance(key, str)]
    if "labels" in keys[:-1]:
        return keys[-1] == PROFILE_LABEL
    return all(key in PLACING for key in keys) or any(key in _UNMISTAKABLE for key in keys)


def _unknown_fields(obj: Json) -> Iterator[Finding]:
    if "." not in str(obj.get("apiVersion")).rpartition("/")[0]:
        if obj["kind"] in TYPES:
            yield from _walk(obj, obj["kind"], ())
    elif is_workload(obj) and isinstance(spec := obj.get("spec"), dict):
        # A custom kind has fields of its own, but its template is a pod's.
        yield from _walk(spec.get("template"), "PodTemplateSpec", ("spec", "template"))


def _walk(value: Any, type_name: str | None, path: Path) -> Iterator[Finding]:
    """Yields findings for the unknown fields under a value. With no type, it looks only for unmistakable names.

    Values of the wrong type are left to the engine.
    """
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _walk(item, type_name, (*path, index))
    elif isinstance(value, dict):
        for key, item in value.items():
            if type_name is None:
                if key in _UNMISTAKABLE and isinstance(item, dict | list):
                    yield _misplaced(key, (*path, key))
                    continue
            elif key not in TYPES[type_name]:
                if finding := _unknown(key, value, type_name, (*path, key)):
                    yield finding
                continue
            if key not in _NOT_SEARCHED:
                yield from _walk(item, TYPES[type_name][key] if type_name else None, (*path, key))


def _unknown(key: str, siblings: Json, type_name: str, path: Path) -> Finding | None:
    """The finding for an unknown field. None if it has nothing to do with placement: a newer Kubernetes may know it."""
    meant = _nearest(key, [name for name in TYPES[type_name] if type_name in SCHEDULING or name in PLACING])
    if key in _RULE_FIELDS and (meant is None or meant in siblings or key in PLACING):
        return _misplaced(key, path)
    if meant and _nearest(key, list(TYPES[type_name])) == meant:
        return _finding(path, f"{key[:80]} is not a field of {_place(path)}; did you mean {meant}?")
    if key == PROFILE_LABEL:
        return _finding(path, f"{key} is not a field of {_place(path)}; it belongs under the pod's metadata.labels")
    if "/" in key and type_name in ("PodSpec", "Container", "ResourceRequirements", "ObjectMeta", "LabelSelector"):
        return _finding(path, f"{key[:80]} is not a field of {_place(path)}; is it indented too little?")
    if type_name in SCHEDULING:
        known = ", ".join(sorted(TYPES[type_name]))
        return _finding(path, f"{key[:80]} is not a field of {_place(path)}, which has {known}", Severity.WARNING)
    if meant := _nearest(key, sorted(_UNMISTAKABLE)):
        return _finding(path, f"{key[:80]} is not a field of {_place(path)}; {meant} belongs {_home(meant)}")
    return None


def _misplaced(key: str, path: Path) -> Finding:
    return _finding(path, f"{key} is not a field of {_place(path)}; it belongs {_home(key)}")


def _finding(path: Path, message: str, severity: Severity = Severity.ERROR) -> Finding:
    detail = "kubectl refuses an unknown field; other clients drop it, with everything under it"
    return Finding(RuleId.UNKNOWN_FIELD, severity, path, message, details=(detail,))


def _place(path: Path) -> str:
    return dotted(path[:-1]) or "the object"


@cache
def _home(key: str) -> str:
    owners = [name for name, fields in TYPES.items() if key in fields]
    if "Container" in owners or "PodSpec" in owners:
        return "in a container" if "Container" in owners else "in the pod's spec, beside containers"
    if kinds := [name.removesuffix("Spec") for name in owners if name.removesuffix("Spec") in TYPES and "Spec" in name]:
        return f"in the spec of a {' or '.join(kinds[:3])}"
    parents = {field for fields in TYPES.values() for field, held in fields.items() if held in owners}
    return f"under {' or '.join(sorted(parents))}"


def _nearest(key: str, names: list[str]) -> str | None:
    by_spelling = {name.lower(): name for name in names}
    close = get_close_matches(key[:100].lower().replace("_", "").replace("-", ""), by_spelling, 1, _LIKENESS)
    return by_spelling[close[0]] if close else None
