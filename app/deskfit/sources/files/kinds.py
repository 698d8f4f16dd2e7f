"""A slip in `kind` or `apiVersion` would have a workload or a node passed over as something unrelated."""

import unicodedata
from functools import lru_cache

from deskfit.model.fields import InvalidObject, Json

_VERSIONS = {
    **dict.fromkeys(("Pod", "Node", "ReplicationController"), "v1"),
    **dict.fromkeys(("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"), "apps/v1"),
    **dict.fromkeys(("Job", "CronJob"), "batch/v1"),
    **dict.fromkeys(("DesktopProfile", "DesktopPool"), "deskfit.io/v1alpha1"),
    "HorizontalPodAutoscaler": "autoscaling/v2",
}
_LIKENESS = 0.85


def misnamed(obj: Json) -> InvalidObject | None:
    version = obj.get("apiVersion")
    return _misnamed(obj["kind"], version) if isinstance(version, str) else None


@lru_cache(maxsize=256)
def _misnamed(kind: str, version: str) -> InvalidObject | None:
    group = version.rpartition("/")[0]
    # Every custom resource has a dot in its group, and may be called anything.
    if ("." in group and group != "deskfit.io") or kind.endswith("List"):
        return None
    if kind in _VERSIONS:
        if group == _VERSIONS[kind].rpartition("/")[0]:
            return None
        return InvalidObject(("apiVersion",), f"a {kind} is in {_VERSIONS[kind]}")
    from difflib import get_close_matches

    by_spelling = {name.lower(): name for name in _VERSIONS}
    close = get_close_matches(unicodedata.normalize("NFKC", kind[:63]).strip().lower(), by_spelling, 1, _LIKENESS)
    return (
        InvalidObject(("kind",), f"{kind[:63]!r} is not a kind; did you mean {by_spelling[close[0]]}?")
        if close
        else None
    )
