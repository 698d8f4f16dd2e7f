"""YAML scalars as kubectl reads them: go-yaml's dialect of YAML 1.1, passed through JSON.

It differs from PyYAML's: `y` is true, `1e3` and `08` are numbers, and dates, `1:30` and `=` stay strings.
"""

import base64
import math
import re

Scalar = str | int | float | bool | None

FALSE_SPACES = ("\xa0", "\u3000", "\u200b", "\ufeff")  # they look like indentation, and are not

_WORDS: dict[str, Scalar] = {
    **dict.fromkeys(("y", "Y", "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON"), True),
    **dict.fromkeys(("n", "N", "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF"), False),
    **dict.fromkeys(("", "~", "null", "Null", "NULL"), None),
}
_NUMBER_STARTS = frozenset("+-.0123456789")
_INTEGER = re.compile(r"[-+]?(?:0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|(?P<octal>0[0-7]*)|[1-9][0-9]{0,19})")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")
_STANDARD_TAG = "tag:yaml.org,2002:"
_TAGGED_TYPES = {"int": (int,), "float": (int, float), "bool": (bool,), "null": (type(None),)}


def plain_scalar(text: str) -> Scalar:
    """An unquoted scalar. `.inf` and `.nan`, which JSON cannot hold, stay strings."""
    if text[:1] not in _NUMBER_STARTS:
        return _WORDS.get(text, text)
    digits = text if text.startswith("._") else text.replace("_", "")
    if match := _INTEGER.fullmatch(digits):
        number = int(digits, 8 if match["octal"] else 0)
        if -(2**63) <= number < 2**64:
            return number
    if _FLOAT.fullmatch(digits) and math.isfinite(value := float(digits)):
        return json_number(value)
    return text


def json_number(value: float) -> int | float:
    """Go writes 2.0 as 2, so the API server takes it as a whole number."""
    return int(value) if value.is_integer() and abs(value) < 2**63 else value


def tagged_scalar(tag: str, text: str) -> Scalar:
    """A scalar with an explicit tag; one that YAML does not define leaves a string. Raises ValueError."""
    name = tag.removeprefix(_STANDARD_TAG)
    if name == "binary":
        return base64.b64decode(text).decode(errors="replace")
    if name not in _TAGGED_TYPES:
        return text
    value = plain_scalar(text)
    if type(value) not in _TAGGED_TYPES[name]:
        raise ValueError(name)
    return value


def as_key(value: Scalar) -> str:
    """JSON has only strings for keys."""
    if value is None:
        return "null"
    return str(value).lower() if isinstance(value, bool) else str(value)
