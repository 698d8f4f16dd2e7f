"""What a namespace's Pod Security level refuses of the things that desktops commonly ask for.

It is never proof: the API server's exemptions, and what later webhooks fill in, cannot be seen.
"""

from collections.abc import Iterator

from deskfit.fleet.fleet import Fleet
from deskfit.model.fields import Json, Path, each_map, get_list, get_map
from deskfit.model.resources import all_containers
from deskfit.model.wording import listed

ENFORCE_LABEL = "pod-security.kubernetes.io/enforce"
Violations = Iterator[tuple[Path, str]]  # each with its path inside the pod's spec
_HOST_NAMESPACES = ("hostNetwork", "hostPID", "hostIPC")
_BASELINE_CAPABILITIES = {
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD", "NET_BIND_SERVICE"),
    *("SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
}
_RESTRICTED_VOLUMES = {
    *("configMap", "csi", "downwardAPI", "emptyDir", "ephemeral", "image", "persistentVolumeClaim"),
    *("projected", "secret"),
}


def violations(fleet: Fleet, namespace: str, spec: Json) -> Violations:
    level = fleet.namespace_labels(namespace).get(ENFORCE_LABEL)
    if level in ("baseline", "restricted"):
        yield from _of_baseline(spec)
    # A snapshot's pods, a probe and a VM's launcher have no image, and do not show their security context either.
    if level == "restricted" and any("image" in container for container, _ in all_containers(spec, ())):
        yield from _of_restricted(spec)


def _security_contexts(spec: Json) -> Iterator[tuple[Json, Path, str]]:
    for container, at in all_containers(spec, ()):
        yield get_map(container, "securityContext", at), (*at, "securityContext"), f"container {container.get('name')}"


def _capabilities(context: Json, at: Path, side: str) -> set[str]:
    return set(map(str, get_list(get_map(context, "capabilities", at), side, (*at, "capabilities"))))


def _of_baseline(spec: Json) -> Violations:
    yield from (((field,), f"the pod sets {field}") for field in _HOST_NAMESPACES if spec.get(field))
    for volume, at in each_map(spec, "volumes", ()):
        if volume.get("hostPath"):
            yield at, f"volume {volume.get('name')} is a hostPath"
    for container, at in all_containers(spec, ()):
        if any(port.get("hostPort") for port, _ in each_map(container, "ports", at)):
            yield (*at, "ports"), f"container {container.get('name')} has a hostPort"
    own = get_map(spec, "securityContext", ()), ("securityContext",), "the pod"
    for context, at, who in (own, *_security_contexts(spec)):
        if context.get("privileged"):
            yield at, f"{who} is privileged"
        if added := _capabilities(context, at, "add") - _BASELINE_CAPABILITIES:
            yield at, f"{who} adds {listed(added)}"
        for field in ("seccompProfile", "appArmorProfile"):
            if get_map(context, field, at).get("type") == "Unconfined":
                yield at, f"{who} has an Unconfined {field}"


def _of_restricted(spec: Json) -> Violations:
    for volume, at in each_map(spec, "volumes", ()):
        if kinds := {key for key, source in volume.items() if source} - _RESTRICTED_VOLUMES - {"name", "hostPath"}:
            yield at, f"volume {volume.get('name')} is of the type {listed(kinds)}"
    of_pod = get_map(spec, "securityContext", ())
    for context, at, who in _security_contexts(spec):
        effective = of_pod | {key: value for key, value in context.items() if value is not None}
        added = _capabilities(context, at, "add") & _BASELINE_CAPABILITIES - {"NET_BIND_SERVICE"}
        for is_broken, what in (
            (context.get("allowPrivilegeEscalation") is not False, "does not set allowPrivilegeEscalation: false"),
            ("ALL" not in _capabilities(context, at, "drop"), "does not drop ALL capabilities"),
            (added, f"adds {listed(added)}"),
            (not effective.get("runAsNonRoot"), "does not set runAsNonRoot"),
            (effective.get("runAsUser") == 0, "runs as root"),
            (not effective.get("seccompProfile"), "has no seccompProfile"),
        ):
            if is_broken:
                yield at, f"{who} {what}"
