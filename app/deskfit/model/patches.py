"""Writes and applies the JSON Patches of fixes. They fit a manifest as it was written, null fields included."""

from typing import Any

import orjson

from deskfit.model.fields import InvalidObject, Json, Path, pointer
from deskfit.model.findings import Fix


def value_at(manifest: Json, path: Path) -> Any:
    value: Any = manifest
    for part in path:
        if value is None:
            break
        value = value.get(part) if isinstance(value, dict) else value[part]
    return value


def set_at(manifest: Json, path: Path, value: object) -> Json:
    """Builds the operation that sets a field, along with any mappings that are missing on the way."""
    while len(path) > 1 and value_at(manifest, path[:-1]) is None:
        path, value = path[:-1], {path[-1]: value}
    replaces = isinstance(path[-1], int) or value_at(manifest, path) is not None
    return {"op": "replace" if replaces else "add", "path": pointer(path), "value": value}


def append_at(manifest: Json, path: Path, value: object) -> Json:
    if value_at(manifest, path) is None:
        return set_at(manifest, path, [value])
    return {"op": "add", "path": pointer((*path, "-")), "value": value}


def remove_at(path: Path) -> Json:
    return {"op": "remove", "path": pointer(path)}


def drop_selector(path: Path) -> Fix:
    return Fix(f"remove the node selector {path[-1]}", [remove_at(path)])


def patched(manifest: Json, patch: list[Json]) -> Json:
    """Applies a patch to a copy. The copy is made through JSON, which separates the parts that YAML anchors share."""
    import jsonpatch

    try:
        copy, operations = orjson.loads(orjson.dumps([manifest, patch], default=str, option=orjson.OPT_NON_STR_KEYS))
        result: Json = jsonpatch.apply_patch(copy, operations, in_place=True)
    except (orjson.JSONEncodeError, jsonpatch.JsonPatchException, jsonpatch.JsonPointerException) as error:
        raise InvalidObject((), f"the patch does not apply: {type(error).__name__}") from None
    return result
