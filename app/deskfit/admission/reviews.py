"""An AdmissionReview: the objects of its request, and how findings and the mode lead to its answer."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from deskfit.model.fields import InvalidObject, Json, descend, get_int, get_map, get_str
from deskfit.model.findings import Finding, Judgement, RuleId, Severity
from deskfit.model.workloads import is_autoscaler, profile_named_by

DEFINITIONS = ("DesktopProfile", "DesktopPool")
_SCALABLE = {
    "deployments": "Deployment",
    "statefulsets": "StatefulSet",
    "replicasets": "ReplicaSet",
    "replicationcontrollers": "ReplicationController",
    "rollouts": "Rollout",
    "clonesets": "CloneSet",
}


class ScaleTarget(NamedTuple):
    api_version: str
    kind: str
    namespace: str
    name: str


def object_of(request: Json, key: str = "object") -> Json:
    """Returns the request's object with its kind filled in, as a request may give that only in its header."""
    obj = get_map(request, key, ("request",))
    if obj and "kind" not in obj and (kind := descend(request, "kind").get("kind")):
        return {**obj, "kind": kind}
    return obj


def namespace_of(request: Json, obj: Json) -> str:
    return get_str(request, "namespace", ("request",)) or get_str(descend(obj, "metadata"), "namespace", (), "default")


def title_of(obj: Json, namespace: str) -> str:
    metadata = descend(obj, "metadata")
    name = metadata.get("name") or metadata.get("generateName") or ""
    return f"{obj.get('kind')} {name}" if obj.get("kind") in DEFINITIONS else f"{obj.get('kind')} {namespace}/{name}"


def wanted_profile(known: Container[str], request: Json) -> str | None:
    """A profile that the request names and the engine lacks."""
    try:
        name = profile_named_by(object_of(request))
    except InvalidObject:
        return None
    return name if name and name not in known else None


def wanted_target(request: Json) -> ScaleTarget | None:
    """The workload that an autoscaler or a scale-up is about."""
    try:
        obj = object_of(request)
        if is_autoscaler(obj):
            return _autoscaler_target(request, obj)
        if obj.get("kind") == "Scale" and scales_up(request):
            return _scale_parent(request, obj)
    except InvalidObject:
        pass
    return None


def _autoscaler_target(request: Json, autoscaler: Json) -> ScaleTarget | None:
    reference = descend(autoscaler, "spec", "scaleTargetRef")
    version, kind, name = (get_str(reference, key, ()) for key in ("apiVersion", "kind", "name"))
    kind = kind or "Deployment"  # KEDA's default
    if kind not in _SCALABLE.values() or not name:
        return None
    return ScaleTarget(version or "apps/v1", kind, namespace_of(request, autoscaler), name)


def _scale_parent(request: Json, scale: Json) -> ScaleTarget | None:
    resource = descend(request, "resource")
    group, version, plural = (get_str(resource, key, ()) for key in ("group", "version", "resource"))
    if plural not in _SCALABLE:
        return None
    name = get_str(request, "name", ()) or get_str(descend(scale, "metadata"), "name", ())
    return ScaleTarget(f"{group}/{version}".removeprefix("/"), _SCALABLE[plural], namespace_of(request, scale), name)


def replicas_in_scale(request: Json, key: str) -> int:
    """Reads a Scale's replicas. An omitted field means 0, whereas in a workload it means 1."""
    return get_int(descend(request, key, "spec"), "replicas", ("spec",), 0)


def scales_up(request: Json) -> bool:
    return replicas_in_scale(request, "object") > replicas_in_scale(request, "oldObject")


# The API server cuts every warning to 256 characters once their total passes about 4,096.
_WARNINGS_TOTAL = 3900
_WARNING_LENGTH = 900
_LINE_LENGTH = 500


@dataclass(frozen=True, slots=True)
class Decision:
    allowed: bool = True
    message: str = ""
    warnings: tuple[str, ...] = ()
    patch: list[Json] = field(default_factory=list)
    audit: dict[str, str] = field(default_factory=dict)
    judgement: Judgement | None = None


def decide(title: str, findings: Sequence[Finding], mode: str, judgement: Judgement | None = None) -> Decision:
    audit = {"verdict": judgement.verdict.value} if judgement else {}
    if not findings:
        return Decision(audit=audit, judgement=judgement)
    shown = [finding for finding in findings if finding.severity is not Severity.NOTE]
    errors = [finding for finding in shown if finding.severity is Severity.ERROR]
    audit |= {str(one.rule): one_line(one.message) for one in findings if one.rule == RuleId.EXEMPT}
    if shown:
        audit["rules"] = ",".join(dict.fromkeys(finding.rule for finding in shown))
    if errors and mode == "enforce":
        others = warning_lines(title, [finding for finding in shown if finding not in errors])
        return Decision(False, denial(title, errors), others, audit=audit, judgement=judgement)
    if errors:
        audit["would-deny"] = one_line(errors[0].message)
    warnings = () if mode == "audit" else warning_lines(title, shown)
    return Decision(warnings=warnings, audit=audit, judgement=judgement)


def one_line(text: str, most: int = _LINE_LENGTH) -> str:
    """Cuts text and escapes control characters: a terminal obeys them, and the API server drops such a warning."""
    text = text if len(text) <= most else text[: most - 3] + "..."
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _lines(title: str, finding: Finding) -> list[str]:
    return [
        f"{title}: {finding.message} [{finding.rule}]",
        *finding.details,
        *(f"fix: {fix.summary}" for fix in finding.fixes),
        *(f"hint: {hint}" for hint in finding.hints),
    ]


def denial(title: str, errors: Iterable[Finding]) -> str:
    """Formats errors as a denial. It starts on a new line, after the API server's "denied the request:"."""
    return "".join("\n" + "\n  ".join(map(one_line, _lines(title, finding))) for finding in errors)


def warning_lines(title: str, findings: Iterable[Finding]) -> tuple[str, ...]:
    found, total = [], 0
    for finding in findings:
        first, *rest = _lines(title, finding)
        # Fixes go before the details, so that a cut spares them.
        rest.sort(key=lambda line: not line.startswith("fix: "))
        text = one_line("; ".join([first, *rest]), _WARNING_LENGTH)
        total += len(text.encode())
        if total > _WARNINGS_TOTAL:
            break
        found.append(text)
    return tuple(found)
