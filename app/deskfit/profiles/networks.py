"""Merges a profile's Multus networks into the Pod's own annotation, in whichever of its two forms the Pod uses."""

from typing import Annotated

import orjson
from pydantic import Field

from deskfit.model.fields import InvalidObject, Json
from deskfit.profiles.values import NamespaceName, ObjectName, ResourceName, Section, text

NETWORKS_ANNOTATION = "k8s.v1.cni.cncf.io/networks"


class Network(Section):
    """A Multus NetworkAttachmentDefinition."""

    name: ObjectName = Field(description="Its name.")
    namespace: NamespaceName | None = Field(default=None, description="By default the desktop's own.")
    interface: Annotated[str, text("[A-Za-z0-9][-A-Za-z0-9_.]*", "an interface name such as net1", 15)] | None = Field(
        default=None, description="The interface's name in the pod."
    )
    resource_name: ResourceName | None = Field(
        default=None, description="The SR-IOV resource that an attachment takes one of."
    )


def merge_networks(annotation: str, networks: list[Network], namespace: str) -> str:
    """Adds to the Multus annotation the networks that it does not attach yet."""
    is_json = any(mark in annotation for mark in '[{"')
    entries = _json_entries(annotation) if is_json else [_entry(item) for item in annotation.split(",") if item.strip()]
    unclaimed, missing = list(entries), []
    # Those that name an interface choose first, as the others can make do with any.
    for network in sorted(networks, key=lambda network: not network.interface):
        found = next((entry for entry in unclaimed if _attaches(entry, network, namespace)), None)
        if found is None:
            missing.append(network)
        else:
            unclaimed.remove(found)
    added = [network for network in networks if network in missing]
    if not added:
        return annotation
    if is_json:
        fields = {"name", "namespace", "interface"}
        return orjson.dumps(entries + [each.model_dump(include=fields, exclude_none=True) for each in added]).decode()
    return ",".join(filter(None, [annotation.strip(", \n"), *map(_short_form, added)]))


def _attaches(entry: Json, network: Network, namespace: str) -> bool:
    same = entry.get("name") == network.name and (entry.get("namespace") or namespace) == (
        network.namespace or namespace
    )
    return same and (not network.interface or not entry.get("interface") or entry["interface"] == network.interface)


def _entry(item: str) -> Json:
    rest, _, interface = item.partition("@")
    namespace, _, name = rest.rpartition("/")
    return {"name": name.strip(), "namespace": namespace.strip(), "interface": interface.strip()}


def _short_form(network: Network) -> str:
    prefix = f"{network.namespace}/" if network.namespace else ""
    return prefix + network.name + (f"@{network.interface}" if network.interface else "")


def _json_entries(annotation: str) -> list[Json]:
    try:
        entries = orjson.loads(annotation)
        orjson.dumps(entries)  # refuses a nesting that could be read but not written
    except (ValueError, TypeError):
        entries = None
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        path = ("metadata", "annotations", NETWORKS_ANNOTATION)
        raise InvalidObject(path, "must be names separated by commas, or a JSON list of objects")
    return entries
