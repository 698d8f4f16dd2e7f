"""A Pod under edit, with the JSON Patch of the edits. Only the mappings on the way to a change are copied."""

from functools import lru_cache
from typing import Any

from deskfit.model.fields import Json, Path, pointer

_pointer = lru_cache(maxsize=4096)(pointer)


class PodEdit:
    """Edits a copy of a Pod, and records the JSON Patch. The caller checks the types along each path that it sets."""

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

    def merge(self, parent: Path, key: str, entries: Json) -> None:
        """Adds entries to a mapping, and those of nested mappings to theirs."""
        if not (self._holders.get(parent) or self._take(parent))[0].get(key):
            self._holders.pop((*parent, key), None)
            self.set(parent, key, entries)
            return
        for name, value in entries.items():
            (self.merge if isinstance(value, dict) else self.set)((*parent, key), name, value)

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
