"""Blanks the bulk of a large `kubectl get -o yaml` before it is parsed, to save time. Lines keep their numbers.

kubectl always indents alike, so a field of a pod's status is at column 4, and one of a container at column 6.
"""

import re

from deskfit.sources.files.text import Source

_KUBECTL_START = "apiVersion: v1\nitems:\n- apiVersion: "
_AT_4 = "addresses|conditions|hostIPs|images|managedFields|nodeInfo|podIPs|securityContext"
_AT_6 = (
    "args|command|env|envFrom|lastState|lifecycle|livenessProbe|projected|readinessProbe|securityContext|"
    "startupProbe|state|volumeMounts"
)
_BULK = re.compile(rf"\n    (?:(?:{_AT_4}):((?:\n    [ -].*|\n$)+)|[ -] (?:{_AT_6}):((?:\n      [ -].*|\n$)+))", re.M)


def is_thinnable(source: Source) -> bool:
    """Manifests are always read whole, so this is true only of a cluster file."""
    return not source.whole and source.head.startswith(_KUBECTL_START)


class Thinned:
    """Reads like a Source."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._held = ""

    def read(self, _size: int = -1) -> str:
        """Whole items only, so that no field is blanked by half."""
        parts = [self._held]
        self._held = ""
        while chunk := self._source.read():
            if (end := chunk.rfind("\n- ")) > 0:
                parts.append(chunk[:end])
                self._held = chunk[end:]
                break
            parts.append(chunk)
        return _BULK.sub(_blank, "".join(parts))


def _blank(found: re.Match[str]) -> str:
    value = found[1] or found[2]
    # An anchor may be needed later, and this one condition decides what a resized pod is charged.
    if "PodResizePending" in value or ": &" in value or "- &" in value:
        return found[0]
    return found[0].removesuffix(value) + "\n" * value.count("\n")
