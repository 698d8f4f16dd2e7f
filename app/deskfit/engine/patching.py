"""Applies a fix to a manifest."""

import orjson

from deskfit.model.fields import InvalidObject, Json


def patched(manifest: Json, patch: list[Json]) -> Json:
    """Works on a copy through JSON, in which parts that YAML anchors share are separate again."""
    import jsonpatch

    try:
        copy, operations = orjson.loads(orjson.dumps([manifest, patch], default=str, option=orjson.OPT_NON_STR_KEYS))
        result: Json = jsonpatch.apply_patch(copy, operations, in_place=True)
    except (orjson.JSONEncodeError, jsonpatch.JsonPatchException, jsonpatch.JsonPointerException) as error:
        raise InvalidObject((), f"the patch does not apply: {type(error).__name__}") from None
    return result
