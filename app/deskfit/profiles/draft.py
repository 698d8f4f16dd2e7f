"""A Pod under edit, with the JSON Patch of the edits. Only the mappings on the way to a change are copied."""

from typing import Any

from deskfit.model.fields import Json, Path, pointer

_POINTERS: dict[Path, str] = {}


def _pointer(path: Path) -> str:
    found = _POINTERS.get(path)
    if found is None:
        if len(_POINTERS) > 4096:
            _POINTERS.clear()
        found = _POINTERS[path] = pointer(path)
    return found


class Draft:
    """The caller has checked the types along each path that it sets."""

    __slots__ = ("_holders", "patch", "pod")

    def __init__(self, pod: Json) -> None:
        self.pod = dict(pod)
        self.patch: list[Json] = []
        # The mappings and lists that are ours to write to, and whether each is part of an operation's value already.
        self._holders: dict[Path, tuple[Any, bool]] = {(): (self.pod, False)}

    def set(self, parent: Path, key: str, value: object) -> None:
        holder, in_patch = self._holders.get(parent) or self._take(parent)
        holder[key] = value
        if not in_patch:
            self.patch.append({"op": "add", "path": _pointer((*parent, key)), "value": value})

    def remove(self, parent: Path, key: str) -> None:
        holder, _ = self._holders.get(parent) or self._take(parent)
        del holder[key]
        self.patch.append({"op": "remove", "path": _pointer((*parent, key))})

    def _take(self, path: Path) -> tuple[Any, bool]:
        parent, key = path[:-1], path[-1]
        above, in_patch = self._holders.get(parent) or self._take(parent)
        present = above[key] if isinstance(key, int) else above.get(key)
        holder = above[key] = {} if present is None else present.copy()
        if present is None and not in_patch:
            self.patch.append({"op": "add", "path": _pointer(path), "value": holder})
        taken = self._holders[path] = (holder, in_patch or present is None)
        return taken
