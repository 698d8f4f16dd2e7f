"""The field types that profiles, pools and settings share, and how a bad value becomes an InvalidObject."""

import difflib
from typing import Annotated, Any, ClassVar, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, WithJsonSchema
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails

from deskfit.model.fields import InvalidObject, Json, Path, get_map, get_str, wrong_type
from deskfit.model.resources import parse_milli
from deskfit.profiles.gpu.naming import MIG_PROFILE

API_VERSION = "deskfit.io/v1alpha1"
LABEL_VALUE = r"([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?"
_DNS_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_DNS_NAME = rf"{_DNS_LABEL}(\.{_DNS_LABEL})*"
_KEY_NAME = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_QUANTITY = r"^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$"
_EXPECTED_TYPES = {
    "string_type": "a string",
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "true or false",
    "list_type": "a list",
    "dict_type": "a mapping",
    "model_type": "a mapping",
}
_DEEPEST = 12
_MEANINGS: dict[str, str] = {}


def text(pattern: str, meaning: str, longest: int = 63) -> Any:
    """Constraints on a string; `meaning` completes "must be ..." in the error."""
    _MEANINGS[f"^{pattern}$"] = meaning
    return Field(pattern=f"^{pattern}$", max_length=longest)


def _quantity(value: str) -> str:
    parse_milli(value)
    return value


NUMBER_AS_TEXT = BeforeValidator(lambda value: str(value) if type(value) is int else value)
LabelKey = Annotated[str, text(f"({_DNS_NAME}/)?{_KEY_NAME}", "a label key such as example.com/rack", 317)]
LabelValue = Annotated[str, text(LABEL_VALUE, "a label value: letters, digits, '-', '_' and '.'")]
ObjectName = Annotated[str, text(_DNS_NAME, "a name of lower-case letters, digits, '-' and '.'", 253)]
NamespaceName = Annotated[str, text(_DNS_LABEL, "a name of lower-case letters, digits and '-'")]
ResourceName = Annotated[str, text(f"{_DNS_NAME}/{_KEY_NAME}", "an extended resource such as nvidia.com/gpu", 317)]
ModelName = Annotated[str, text("[A-Za-z0-9][-A-Za-z0-9_. ]*", "a name such as L40S or RTX A6000")]
MigProfile = Annotated[str, text(MIG_PROFILE, "a MIG profile such as 1g.10gb or 1g.24gb+gfx", 32)]
Quantity = Annotated[
    str,
    AfterValidator(_quantity),
    NUMBER_AS_TEXT,
    WithJsonSchema({"type": ["integer", "string"], "pattern": _QUANTITY, "maxLength": 64, "minimum": 0}),
]


class Contradiction(ValueError):
    """Raised by a section's validator, about one of its fields."""

    def __init__(self, field: str | Path, cause: str) -> None:
        super().__init__(cause)
        self.path: Path = (field,) if isinstance(field, str) else field


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        strict=True,
        frozen=True,
        alias_generator=to_camel,
        defer_build=True,
        protected_namespaces=(),
    )
    # The validators again, for the API server: a CEL rule, the field at fault, and the reason.
    rules: ClassVar[tuple[tuple[str, str, str], ...]] = ()

    def refuse(self, *broken: object) -> None:
        """Raises Contradiction for the first broken rule. Takes one condition for each of `rules`, in order."""
        for (_, field, cause), is_broken in zip(self.rules, broken, strict=True):
            if is_broken:
                raise Contradiction(field, cause)


_Model = TypeVar("_Model", bound=Section)


def read(model: type[_Model], raw: Json, at: Path) -> _Model:
    try:
        return model.model_validate(_without_nulls(raw, at))
    except ValidationError as error:
        # A misspelt field also leaves the right one missing, and is the better thing to tell.
        first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        raise _explained(model, first, at) from None


def read_object(model: type[_Model], obj: Json, kind: str) -> tuple[str, _Model]:
    """The name and spec of one of deskfit's objects. What the API server adds to it is ignored."""
    for field, expected in (("apiVersion", API_VERSION), ("kind", kind)):
        if get_str(obj, field, (), expected) != expected:
            raise InvalidObject((field,), f"must be {expected}")
    for field in obj:
        if field not in ("apiVersion", "kind", "metadata", "spec", "status"):
            raise InvalidObject((str(field),), f"is not a field of a {kind}; is it indented under spec?")
    name = get_str(get_map(obj, "metadata", ()), "name", ("metadata",))
    return read(_Metadata, {"name": name or None}, ("metadata",)).name, read(model, get_map(obj, "spec", ()), ("spec",))


class _Metadata(Section):
    name: Annotated[ObjectName, Field(max_length=63)]


def _without_nulls(value: Any, at: Path) -> Any:
    if len(at) > _DEEPEST:
        raise InvalidObject(at, "is nested too deeply")
    if isinstance(value, dict):
        return {key: _without_nulls(item, (*at, str(key))) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_nulls(item, (*at, index)) for index, item in enumerate(value)]
    return value


def _explained(model: type[Section], error: ErrorDetails, at: Path) -> InvalidObject:
    kind, context = error["type"], error.get("ctx", {})
    path = (*at, *(part for part in error["loc"] if part != "[key]"))
    if kind in _EXPECTED_TYPES:
        return wrong_type(path, _EXPECTED_TYPES[kind], error["input"])
    if kind == "value_error":
        return InvalidObject((*path, *getattr(context["error"], "path", ())), str(context["error"]))
    if kind == "extra_forbidden":
        fields = _field_names(model, error["loc"][:-1])
        nearest = difflib.get_close_matches(str(path[-1]), fields, 1)
        advice = f"did you mean {nearest[0]}?" if nearest else f"the fields here are {', '.join(fields)}"
        return InvalidObject(path, f"is not a field; {advice}")
    if kind == "string_pattern_mismatch":
        return InvalidObject(path, f"{error['input'][:63]!r} must be {_MEANINGS.get(context['pattern'], 'valid')}")
    cause = error["msg"].replace("Field required", "is required").replace(" after validation", "")
    return InvalidObject(path, "must " + cause.partition(" should ")[2] if " should " in cause else cause)


def _field_names(model: type[Section], location: Path) -> list[str]:
    for part in location:
        annotations = [field.annotation for field in model.model_fields.values() if field.alias == part]
        while annotations:
            annotation = annotations.pop()
            if isinstance(annotation, type) and issubclass(annotation, Section):
                model = annotation
            annotations += get_args(annotation)
    return [field.alias or name for name, field in model.model_fields.items()]
