"""Settings that the webhook and the CLI share."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic.alias_generators import to_camel

from deskfit.model.fields import InvalidObject, Json
from deskfit.model.findings import RULES, Finding, Severity
from deskfit.model.nodes import get_tolerations

Mode = Literal["enforce", "warn", "audit"]
MODES: tuple[Mode, ...] = ("enforce", "warn", "audit")


@dataclass(frozen=True)
class Settings:
    __pydantic_config__ = ConfigDict(extra="forbid", alias_generator=to_camel)

    mode: Mode = "enforce"
    # A mode for single namespaces. It outranks the label deskfit.io/mode on the Namespace.
    namespaces: dict[str, Mode] = field(default_factory=dict)
    # A severity for single rules.
    rules: dict[str, Literal["error", "warning", "note", "ignore"]] = field(default_factory=dict)
    # Whether something adds nodes that no DesktopPool or NodePool describes.
    autoscaler: Literal["detect", "present", "absent"] = "detect"
    # Whether the API server gives a pod tolerations for the devices that it asks for, as the managed clouds' do.
    extended_resource_toleration: Literal["detect", "present", "absent"] = "detect"
    # Whether the API server runs these admission plugins, which read a Namespace's annotations.
    pod_node_selector: Literal["unknown", "present", "absent"] = "unknown"
    pod_toleration_restriction: Literal["unknown", "present", "absent"] = "unknown"
    # Tolerations that other webhooks give every pod.
    added_tolerations: tuple[dict[str, Any], ...] = ()
    # Further schedulers that run the default filters.
    scheduler_names: tuple[str, ...] = ()
    # Further taint keys that lift by themselves.
    passing_taints: tuple[str, ...] = ()
    vanished_node_hours: float = 24
    # Label schemes and additions to the GPU catalogue; deskfit.profiles reads it.
    gpu: dict[str, Any] = field(default_factory=dict)
    # How long a desktop waits for a pool before the pool is passed over, and for how long it then is.
    pool_timeout_seconds: float = 600
    # Whether `deskfit reseat` runs. Without it nothing would let a queued desktop start.
    reseat: bool = True

    def adjust(self, findings: Iterable[Finding]) -> tuple[Finding, ...]:
        return tuple(
            finding if severity is None else replace(finding, severity=Severity(severity))
            for finding in findings
            if (severity := self.rules.get(finding.rule)) != "ignore"
        )


def parse_settings(document: Json) -> Settings:
    try:
        settings = TypeAdapter(Settings).validate_python({k: v for k, v in document.items() if v is not None})
    except ValidationError as error:
        first = error.errors()[0]
        cause = "is not a setting" if first["type"] == "unexpected_keyword_argument" else first["msg"]
        raise InvalidObject(tuple(first["loc"]), cause) from None
    for rule in settings.rules:
        if rule not in RULES:
            raise InvalidObject(("rules", rule), "is not a rule id; docs/rules.md lists them")
    get_tolerations({"addedTolerations": list(settings.added_tolerations)}, (), "addedTolerations")
    if not 0 <= settings.vanished_node_hours <= 24 * 365:
        raise InvalidObject(("vanishedNodeHours",), "must be between 0 and 8760")
    if not 1 <= settings.pool_timeout_seconds <= 86_400:
        raise InvalidObject(("poolTimeoutSeconds",), "must be between 1 and 86400")
    return settings
