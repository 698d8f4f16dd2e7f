"""Typed reads of a raw Kubernetes object. A null field reads as an absent one; a wrong type names its path."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

Json = dict[str, Any]
Path = tuple[str | int, ...]
Labels = Mapping[str, str]

_TYPE_NAMES = {
    dict: "a mapping",
    list: "a list",
    str: "a string",
    bool: "a boolean",
    int: "a number",
    float: "a number",
}
_INT32 = 2**31
# Far above any real manifest, and low enough that judging stays quick.
MAX_ITEMS = 10_000
# For one pod. Each rule costs a pass over the fleet; real pods have a handful.
MAX_RULES = 256
MAX_CONDITIONS = 4096


class InvalidObject(ValueError):
    """A field that Kubernetes would refuse, or one past a stated limit."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{dotted(path)}: {cause}" if path else cause)
        self.path = path
        self.cause = cause


class TooLarge(InvalidObject):
    """A list or a mapping has more than MAX_ITEMS entries."""


def clipped(value: Any) -> Any:
    """Returns an object with each list and mapping cut to MAX_ITEMS. What bears most on placement is kept."""
    if isinstance(value, dict):
        keys = sorted(value, key=lambda key: "deskfit.io/" not in key) if len(value) > MAX_ITEMS else list(value)
        return {key: clipped(value[key]) for key in keys[:MAX_ITEMS]}
    if isinstance(value, list):
        items = sorted(value, key=_is_idle) if len(value) > MAX_ITEMS else value
        return list(map(clipped, items[:MAX_ITEMS]))
    return value


def _is_idle(item: object) -> bool:
    return not (
        isinstance(item, dict) and any(map(item.get, ("resources", "controller", "hostPort", "persistentVolumeClaim")))
    )


def put_or_clip(put: Callable[[Json], object], obj: Json) -> bool:
    """Hands an object that the API server holds to `put`, clipped if it is too large. Returns whether it was."""
    try:
        put(obj)
    except TooLarge:
        put(clipped(obj))
        return True
    return False


def dotted(path: Path) -> str:
    """The path as people write it: spec.containers[0].name."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")


def pointer(path: Path) -> str:
    """The path as a JSON Pointer."""
    return "".join("/" + str(part).replace("~", "~0").replace("/", "~1") for part in path)


def wrong_type(path: Path, expected: str, value: object) -> InvalidObject:
    """Builds the error for a field of the wrong type. The value is left out, since it may be a password."""
    found = "null" if value is None else _TYPE_NAMES.get(type(value), type(value).__name__)
    advice = "; put it in quotes" if expected == "a string" and isinstance(value, bool | int | float) else ""
    return InvalidObject(path, f"expected {expected}, found {found}{advice}")


def get_map(parent: Json, key: str, at: Path) -> Json:
    value = parent.get(key)
    if isinstance(value, dict):
        return value
    if value is None:
        return {}
    raise wrong_type((*at, key), "a mapping", value)


def get_list(parent: Json, key: str, at: Path) -> list[Any]:
    value = parent.get(key)
    if value is None:
        return []
    if not isinstance(value, list):
        raise wrong_type((*at, key), "a list", value)
    if len(value) > MAX_ITEMS:
        raise TooLarge((*at, key), f"has {len(value)} items; the limit is {MAX_ITEMS}")
    return value


def get_str(parent: Json, key: str, at: Path, default: str = "") -> str:
    value = parent.get(key)
    if isinstance(value, str):
        return value or default
    if value is None:
        return default
    raise wrong_type((*at, key), "a string", value)


def get_choice(parent: Json, key: str, at: Path, choices: tuple[str, ...]) -> str:
    """Reads a string that must be one of the choices. The first is the default."""
    value = get_str(parent, key, at, choices[0])
    if value not in choices:
        raise InvalidObject((*at, key), f"{value[:63]!r} is not one of {', '.join(filter(None, choices))}")
    return value


def get_int(parent: Json, key: str, at: Path, default: int, *, least: int = 0) -> int:
    value = parent.get(key)
    if value is None:
        return default
    if type(value) is float and value.is_integer():
        value = int(value)
    if type(value) is not int:
        raise wrong_type((*at, key), "a whole number", value)
    if not least <= value < _INT32:
        raise InvalidObject((*at, key), f"must be between {least} and {_INT32 - 1}")
    return value


def get_bool(parent: Json, key: str, at: Path) -> bool:
    value = parent.get(key)
    if value is None or isinstance(value, bool):
        return bool(value)
    raise wrong_type((*at, key), "true or false", value)


def get_strings(parent: Json, key: str, at: Path) -> tuple[str, ...]:
    if key not in parent:
        return ()
    values = get_list(parent, key, at)
    for index, value in enumerate(values):
        if not isinstance(value, str):
            if all(item is None or isinstance(item, str) for item in values):
                return tuple(item or "" for item in values)
            if value is not None:
                raise wrong_type((*at, key, index), "a string", value)
    return tuple(values)


def get_labels(parent: Json, key: str, at: Path) -> dict[str, str]:
    if key not in parent:
        return {}
    labels = get_map(parent, key, at)
    if len(labels) > MAX_ITEMS:
        raise TooLarge((*at, key), f"has {len(labels)} entries; the limit is {MAX_ITEMS}")
    for value in labels.values():
        if not isinstance(value, str):
            return {name: get_str(labels, name, (*at, key)) for name in labels}
    return labels


def each_map(parent: Json, key: str, at: Path) -> Sequence[tuple[Json, Path]]:
    """The mappings of a list, each with its path."""
    if key not in parent:
        return ()
    found = []
    for index, item in enumerate(get_list(parent, key, at)):
        if item is not None and not isinstance(item, dict):
            raise wrong_type((*at, key, index), "a mapping", item)
        found.append((item or {}, (*at, key, index)))
    return found


def descend(obj: Json, *keys: str, at: Path = ()) -> Json:
    """The mapping at a path of keys; empty if any step is absent."""
    for depth, key in enumerate(keys):
        inner = obj.get(key)
        if not isinstance(inner, dict):
            return get_map(obj, key, at + keys[:depth])
        obj = inner
    return obj


def only(mapping: Json, keys: tuple[str, ...]) -> Json:
    return {key: mapping[key] for key in keys if key in mapping}


def identity(obj: Json, default_namespace: str = "default") -> tuple[str, str]:
    """An object's namespace and name."""
    metadata = get_map(obj, "metadata", ())
    return get_str(metadata, "namespace", ("metadata",), default_namespace), get_str(metadata, "name", ("metadata",))
