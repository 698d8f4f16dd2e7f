"""Writes the CRDs and the editors' JSON Schemas from the pydantic models. Run it with `make schemas`."""

import json
from pathlib import Path
from typing import NamedTuple

import yaml

from deskfit.model.fields import Json
from deskfit.profiles.pools import PoolSpec
from deskfit.profiles.schema import ProfileSpec
from deskfit.profiles.values import API_VERSION, Section

ROOT = Path(__file__).parent.parent
GROUP, VERSION = API_VERSION.split("/")
_NAME = {"type": "string", "maxLength": 63}


class Resource(NamedTuple):
    kind: str
    spec: type[Section]
    columns: list[tuple[str, str, str]]  # heading, type and JSONPath
    status: dict[str, Json]  # the fields' schemas


def _count(meaning: str) -> Json:
    return {"type": "integer", "description": meaning}


RESOURCES = [
    Resource(
        "DesktopProfile",
        ProfileSpec,
        [
            ("Eligible nodes", "integer", ".status.eligibleNodes"),
            ("Free seats", "integer", ".status.freeSeats"),
            ("Pods", "integer", ".status.pods"),
            ("Pending", "integer", ".status.pendingPods"),
            ("Queued", "integer", ".status.queuedPods"),
            ("Outdated", "integer", ".status.outdatedPods"),
        ],
        {
            "eligibleNodes": _count("Nodes that meet the profile."),
            "totalSeats": _count("Desktops that those nodes hold when they are empty."),
            "freeSeats": _count("Further desktops that would get a node now."),
            "tiers": {
                "type": "array",
                "description": "The seats that each tier adds to those before it.",
                "items": {
                    "type": "object",
                    "properties": {
                        "tier": _count("0 for the gpu section; the fallbacks follow."),
                        "gpu": {"type": "string", "description": "The GPU, in words."},
                        "totalSeats": _count("Desktops that it holds when the nodes are empty."),
                        "freeSeats": _count("Further desktops that would get it now."),
                    },
                },
            },
            "zones": {
                "type": "array",
                "description": "The seats in each zone.",
                "items": {
                    "type": "object",
                    "properties": {
                        "name": {"type": "string", "description": "The zone."},
                        "totalSeats": _count("Desktops that its nodes hold when they are empty."),
                        "freeSeats": _count("Further desktops that would get a node in it now."),
                    },
                },
            },
            "pods": _count("Pods that use the profile."),
            "pendingPods": _count("Those of them that have no node."),
            "queuedPods": _count("Those of them that wait in the queue."),
            "fallbackPods": _count("Those of them that got a fallback."),
            "outdatedPods": _count("Those of them that were made from an earlier version of it."),
        },
    ),
    Resource(
        "DesktopPool",
        PoolSpec,
        [
            ("Min", "integer", ".spec.minNodes"),
            ("Max", "integer", ".spec.maxNodes"),
            ("Zones", "string", ".spec.zones"),
        ],
        {},
    ),
]


def _sections(base: type[Section] = Section) -> dict[str, type[Section]]:
    return {
        name: found for cls in base.__subclasses__() for name, found in {cls.__name__: cls, **_sections(cls)}.items()
    }


def _plain(schema: Json, definitions: Json, *, for_cluster: bool) -> Json:
    """Without references, titles and nullable unions. A CRD's schema must be structural, too."""
    schema = dict(schema)
    if options := schema.pop("anyOf", None):
        (option,) = (option for option in options if option != {"type": "null"})
        schema = option | schema
    rules = ()
    if name := schema.pop("$ref", "").rpartition("/")[2]:
        schema, rules = definitions[name] | schema, _sections()[name].rules
    schema.pop("title", None)
    # The API server would write a default into every stored object, where GitOps tools see it as drift.
    if for_cluster or schema.get("default") is None:
        schema.pop("default", None)
    if patterns := schema.pop("patternProperties", None):
        ((pattern, schema["additionalProperties"]),) = patterns.items()
        schema["propertyNames"] = schema.get("propertyNames", {}) | {"pattern": pattern}
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            schema[key] = _plain(schema[key], definitions, for_cluster=for_cluster)
    if fields := schema.get("properties"):
        schema["properties"] = {key: _plain(each, definitions, for_cluster=for_cluster) for key, each in fields.items()}
    return _structural(schema, rules) if for_cluster else schema


def _structural(schema: Json, rules: tuple[tuple[str, str, str], ...]) -> Json:
    schema.pop("propertyNames", None)
    if schema.get("additionalProperties") is False:
        del schema["additionalProperties"]
    if schema.get("type") == ["integer", "string"]:
        del schema["type"]
        schema["x-kubernetes-int-or-string"] = True
    if rules:
        entries = [{"rule": rule, "fieldPath": f".{field}", "message": cause} for rule, field, cause in rules]
        schema["x-kubernetes-validations"] = entries
    return schema


def _object_schema(resource: Resource, *, for_cluster: bool) -> Json:
    generated = resource.spec.model_json_schema()
    name = resource.spec.__name__
    definitions = generated.pop("$defs", {}) | {name: generated}
    properties = {
        "apiVersion": {"type": "string"} if for_cluster else {"const": API_VERSION},
        "kind": {"type": "string"} if for_cluster else {"const": resource.kind},
        "metadata": {"type": "object", "properties": {"name": _NAME}},
        "spec": _plain({"$ref": name}, definitions, for_cluster=for_cluster),
    }
    if resource.status:
        properties["status"] = {"type": "object", "properties": resource.status}
    required = {"required": ["spec"]} if "required" in generated else {}
    return {"description": generated["description"], "type": "object", **required, "properties": properties}


def editor_schema(resource: Resource) -> Json:
    schema = _object_schema(resource, for_cluster=False)
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": resource.kind,
        **schema,
        "required": ["apiVersion", "kind", "metadata", *schema.get("required", ())],
        "additionalProperties": False,
    }


def crd(resource: Resource) -> Json:
    singular = resource.kind.lower()
    columns = [*resource.columns, ("Age", "date", ".metadata.creationTimestamp")]
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        **({"subresources": {"status": {}}} if resource.status else {}),
        "additionalPrinterColumns": [{"name": name, "type": kind, "jsonPath": path} for name, kind, path in columns],
        "schema": {"openAPIV3Schema": _object_schema(resource, for_cluster=True)},
    }
    names = {"kind": resource.kind, "listKind": f"{resource.kind}List", "singular": singular, "plural": f"{singular}s"}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{singular}s.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Cluster",
            "names": names | {"categories": ["deskfit"]},
            "versions": [version],
        },
    }


def generated_files() -> dict[Path, str]:
    texts = {}
    for resource in RESOURCES:
        name = resource.kind.lower()
        # Through JSON, so that shared objects do not become YAML aliases.
        definition = yaml.safe_dump(json.loads(json.dumps(crd(resource))), sort_keys=False, width=120)
        texts[ROOT / "charts/deskfit/crds" / f"{name}s.yaml"] = "# Generated by `make schemas`.\n" + definition
        texts[ROOT / "schemas" / f"{name}.json"] = json.dumps(editor_schema(resource), indent=2) + "\n"
    return texts


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text)
