"""The Pod that takes a displaced pod's place, as the webhook will be sent it."""

from collections.abc import Callable
from typing import NamedTuple

from deskfit.context import Context
from deskfit.fleet.fleet import Fleet
from deskfit.model.fields import InvalidObject, Json, descend, get_list
from deskfit.model.names import PROFILE_LABEL
from deskfit.model.nodes import BUILT_IN_PREFIX
from deskfit.model.pod_info import PodInfo
from deskfit.model.resources import format_units
from deskfit.model.workloads import Workload, is_workload, parse_workload

# Finds a workload or a Pod by kind, namespace and name. For a Pod, one with the same signature will do.
Lookup = Callable[[str, str, str], Json | None]


def nothing_known(_kind: str, _namespace: str, _name: str) -> None:
    return None


class Recreated(NamedTuple):
    manifest: Json
    complete: bool  # otherwise the pod's own rules are not known, and it is allowed all that they might allow
    ordered: bool = False  # its controller starts it only once all lower ordinals are ready


def recreated(context: Context, pod: PodInfo, lookup: Lookup) -> Recreated:
    """Rebuilds a pod from its workload's template or else, as a spawner would, from the Pod before injection."""
    # A Pending pod is not made anew: it waits with what it was given.
    owner = lookup(pod.owner.kind, pod.namespace, pod.owner.name) if pod.node and pod.owner.kind != "Pod" else None
    try:
        if owner and is_workload(owner) and not (workload := parse_workload(owner)).adapter.is_virtual_machine:
            return _from_template(pod, workload)
    except InvalidObject:
        pass
    stored = _stored_pod(context, pod, lookup)
    if stored is None:
        return Recreated(_from_summary(context.fleet, pod), complete=False)
    spec = {key: value for key, value in descend(stored, "spec").items() if key != "nodeName"}
    ordered = pod.owner.kind == "StatefulSet"  # by default
    return Recreated(_as_pod(pod, descend(stored, "metadata"), _with_own_claims(pod, spec)), True, ordered)


def _stored_pod(context: Context, pod: PodInfo, lookup: Lookup) -> Json | None:
    stored = lookup("Pod", pod.namespace, pod.name)
    try:
        return context.injector.withdraw(stored) if stored and pod.node else stored
    except InvalidObject:
        return None


def _from_template(pod: PodInfo, workload: Workload) -> Recreated:
    adapter, metadata = workload.adapter, descend(workload.template, "metadata")
    controller = adapter.pod_identity(
        workload.manifest, workload.name, pod.labels.get(adapter.revision_label, "")
    ).owner
    metadata = {**metadata, "ownerReferences": [{**controller._asdict(), "controller": True}]}
    spec = descend(workload.template, "spec")
    manifest = _as_pod(pod, metadata, _with_own_claims(pod, spec) if adapter.has_ordinals else spec)
    labels = descend(workload.template, "metadata", "labels")
    manifest["metadata"]["labels"] = {key: value for key, value in pod.labels.items() if key != PROFILE_LABEL} | labels
    return Recreated(manifest, True, adapter.has_ordinals and workload.spec.get("podManagementPolicy") != "Parallel")


def _as_pod(pod: PodInfo, metadata: Json, spec: Json) -> Json:
    kept = {key: metadata[key] for key in ("annotations", "ownerReferences") if metadata.get(key)}
    named = {"name": pod.name, "namespace": pod.namespace, "labels": dict(pod.labels)}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": kept | named, "spec": spec}


def _with_own_claims(pod: PodInfo, spec: Json) -> Json:
    """Puts the pod's own claims into a spec: a StatefulSet's template and other replicas do not name them."""
    others = [one for one in get_list(spec, "volumes", ()) if one and not one.get("persistentVolumeClaim")]
    ephemeral = {f"{pod.name}-{one.get('name')}" for one in others if one.get("ephemeral")}
    claims = [
        {"name": f"claim-{index}", "persistentVolumeClaim": {"claimName": claim}}
        for index, claim in enumerate(pod.claims)
        if claim not in ephemeral
    ]
    return {**spec, "volumes": others + claims} if claims else spec


def _from_summary(fleet: Fleet, pod: PodInfo) -> Json:
    resources = {
        side: {name: format_units(name, amount) for name, amount in amounts.items()}
        for side, amounts in (("requests", pod.requests), ("limits", pod.limits))
    }
    resources["limits"] |= {name: amount for name, amount in resources["requests"].items() if "/" in name}
    keys = sorted({taint.key for taint in fleet.nodes.taints if not taint.key.startswith(BUILT_IN_PREFIX)})
    spec = {
        "containers": [{"name": "main", "resources": resources}],
        "priority": pod.priority,
        "tolerations": [{"key": key, "operator": "Exists"} for key in keys[:200]],
    }
    return _as_pod(pod, {}, _with_own_claims(pod, spec))
