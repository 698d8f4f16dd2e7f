"""Finds the profile's label in an object of any kind, and the pod template that it stands in, if any."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from deskfit.model.fields import Json, Path
from deskfit.model.names import PROFILE_LABEL
from deskfit.model.patches import value_at

_DEEPEST = 16
_NAME = re.compile(r"[a-z0-9][-a-z0-9.]{0,62}")  # anything else is a pattern or a placeholder


class Labelled(NamedTuple):
    profile: str
    path: Path  # of the label
    template: Json | None  # the pod template whose label it is
    replicas: int

    @property
    def template_path(self) -> Path:
        return self.path[:-3]


def _mappings(value: object, path: Path = ()) -> Iterator[tuple[Json, Path]]:
    if len(path) > _DEEPEST or path == ("status",):
        return
    if isinstance(value, dict):
        yield value, path
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        if isinstance(inner, dict | list):
            yield from _mappings(inner, (*path, key))


def has_containers(obj: Json) -> bool:
    return any(isinstance(mapping.get("containers"), list) for mapping, _ in _mappings(obj.get("spec")))


def profile_labels(obj: Json) -> Iterator[Labelled]:
    """Yields each place in which the label is set, as in `labels` or `podLabels`. Selectors set none."""
    for labels, path in _mappings(obj):
        name, field = labels.get(PROFILE_LABEL), str(path[-1]).lower() if path else ""
        if isinstance(name, str) and _NAME.fullmatch(name) and field.endswith("labels") and field != "matchlabels":
            holder = value_at(obj, path[:-2]) if len(path) > 2 and path[-2] == "metadata" else {}
            is_template = isinstance(spec := holder.get("spec"), dict) and isinstance(spec.get("containers"), list)
            beside = value_at(obj, path[:-3]) if is_template else None
            replicas = beside.get("replicas") if isinstance(beside, dict) else None
            yield Labelled(
                name, (*path, PROFILE_LABEL), holder if is_template else None, replicas if type(replicas) is int else 1
            )
