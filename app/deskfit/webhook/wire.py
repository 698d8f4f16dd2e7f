"""Parses and writes AdmissionReview v1."""

import base64
import re

import orjson

from deskfit.admission.reviews import Decision
from deskfit.model.fields import InvalidObject, Json, get_map, get_str

PATHS = MUTATE, VALIDATE = "/mutate", "/validate"
_ENVELOPE = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
# The API server takes objects of up to 3 MiB, and the review of an update holds two.
MAX_BODY = 8 << 20
# Parsed, a mapping takes up to 60 times the room of its text. Two of the largest objects that etcd stores have fewer.
_MOST_CONTAINERS = 400_000
_LONGEST_UID = 256
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]+")


class BadRequest(Exception):
    """The request holds no review that can be answered. The API server then applies its failurePolicy."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status

    def to_json(self) -> bytes:
        status = {"status": "Failure", "code": self.status, "message": str(self)}
        return orjson.dumps({"apiVersion": "v1", "kind": "Status", **status})


def read_review(body: bytes | bytearray) -> Json:
    """The review's `request`, with the types of its outermost fields checked."""
    if len(body) > _MOST_CONTAINERS and body.count(b"{") + body.count(b"[") > _MOST_CONTAINERS:
        raise BadRequest(f"the body holds more than {_MOST_CONTAINERS} mappings and lists", 413)
    try:
        review = orjson.loads(body)
    except orjson.JSONDecodeError as error:
        cause = "is nested too deeply" if re.search("depth|recursion", error.msg) else "is not valid JSON"
        raise BadRequest(f"the body {cause} (at character {error.pos})") from None
    if not isinstance(review, dict) or not _ENVELOPE.items() <= review.items():
        raise BadRequest("the body is not an AdmissionReview of admission.k8s.io/v1")
    try:
        return _checked(get_map(review, "request", ()))
    except InvalidObject as error:
        raise BadRequest(f"the AdmissionReview is malformed: {error}") from None


def _checked(request: Json) -> Json:
    at = ("request",)
    if not 0 < len(get_str(request, "uid", at)) <= _LONGEST_UID:
        raise InvalidObject((*at, "uid"), f"must have 1 to {_LONGEST_UID} characters")
    for key in ("kind", "resource", "object", "oldObject"):
        get_map(request, key, at)
    for key in ("operation", "namespace", "name", "subResource"):
        get_str(request, key, at)
    return request


def write_review(uid: str, decision: Decision) -> bytes:
    response: Json = {"uid": uid, "allowed": decision.allowed}
    if not decision.allowed:
        response["status"] = {"code": 403, "reason": "Forbidden", "message": decision.message}
    elif decision.patch:
        response["patchType"] = "JSONPatch"
        response["patch"] = base64.b64encode(orjson.dumps(decision.patch)).decode()
    if decision.warnings:
        # The API server drops a warning that holds a control character, and says nothing.
        response["warnings"] = [_CONTROLS.sub(" ", warning) for warning in decision.warnings]
    if decision.audit:
        response["auditAnnotations"] = decision.audit
    return orjson.dumps({**_ENVELOPE, "response": response})
