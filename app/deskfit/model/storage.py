"""Volumes, claims, storage classes and CSI drivers, as far as they decide where a pod can run."""

import sys
from typing import NamedTuple

from deskfit.model.fields import (
    MAX_RULES,
    InvalidObject,
    Json,
    Path,
    descend,
    each_map,
    get_bool,
    get_int,
    get_labels,
    get_map,
    get_str,
    get_strings,
)
from deskfit.model.names import REGION, ZONE
from deskfit.model.resources import get_quantities, parse_milli, to_units
from deskfit.model.selectors import NodeTerm, Requirement, Selector, get_node_terms, get_selector

LEGACY_TOPOLOGY = {"failure-domain.beta.kubernetes.io/zone": ZONE, "failure-domain.beta.kubernetes.io/region": REGION}
TOPOLOGY_LABELS = (*LEGACY_TOPOLOGY, ZONE, REGION)
SELECTED_NODE = "volume.kubernetes.io/selected-node"
LEGACY_CLASS = "volume.beta.kubernetes.io/storage-class"
DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
_NO_PROVISIONER = "kubernetes.io/no-provisioner"
# The clouds' built-in disk types are served by CSI drivers: by the volume's field, and by the class's provisioner.
MIGRATED_SOURCES = {
    "awsElasticBlockStore": "ebs.csi.aws.com",
    "azureDisk": "disk.csi.azure.com",
    "gcePersistentDisk": "pd.csi.storage.gke.io",
}
_MIGRATED_PROVISIONERS = {
    "kubernetes.io/aws-ebs": MIGRATED_SOURCES["awsElasticBlockStore"],
    "kubernetes.io/azure-disk": MIGRATED_SOURCES["azureDisk"],
    "kubernetes.io/gce-pd": MIGRATED_SOURCES["gcePersistentDisk"],
}


class Volume(NamedTuple):
    node_terms: tuple[NodeTerm, ...] | None
    zones: Selector  # from the volume's zone and region labels
    driver: str = ""  # empty unless a CSI driver serves it
    single_node: bool = False
    offered_in: str | None = None  # its storage class, for as long as no claim has it


class Claim(NamedTuple):
    volume: str  # empty while the claim is unbound
    storage_class: str | None  # None asks for the default class
    single_pod: bool
    deleted: bool = False
    planned: bool = False  # it will be created along with its pods
    size: int = 0  # in bytes
    single_node: bool = False
    selected_node: str = ""  # where the scheduler has asked for its volume to be made


class StorageClass(NamedTuple):
    waits_for_pod: bool
    provisions: bool
    node_terms: tuple[NodeTerm, ...] | None
    default: bool
    driver: str = ""  # empty if the provisioner's name cannot be a CSI driver's
    created: str = ""  # of several default classes, the newest counts


class CSIDriver(NamedTuple):
    attaches: bool
    reports_capacity: bool


class StorageCapacity(NamedTuple):
    storage_class: str
    nodes: Selector | None  # None reaches no node
    largest: int  # the largest volume that can be made now, in bytes
    free: int | None  # all that is left, if the driver says


def claim_names(spec: Json, at: Path, pod_name: str = "") -> tuple[str, ...]:
    """The names of a pod's volume claims. Given an existing pod's name, also those of its ephemeral volumes."""
    names = []
    for volume, where in each_map(spec, "volumes", at):
        if volume.get("persistentVolumeClaim") is not None:
            source = get_map(volume, "persistentVolumeClaim", where)
            names.append(get_str(source, "claimName", (*where, "persistentVolumeClaim")))
        elif pod_name and volume.get("ephemeral") is not None:
            names.append(f"{pod_name}-{get_str(volume, 'name', where)}")
    return tuple(names)


def ephemeral_claims(spec: Json, at: Path) -> dict[str, Claim]:
    """The claims that each pod gets for itself, by the name of the volume."""
    claims = {}
    for volume, where in each_map(spec, "volumes", at):
        if volume.get("ephemeral") is not None:
            template = descend(volume, "ephemeral", "volumeClaimTemplate", at=where)
            claim = parse_claim(template, (*where, "ephemeral", "volumeClaimTemplate"))
            claims[get_str(volume, "name", where)] = claim._replace(planned=True)
    if len(claims) > MAX_RULES:
        raise InvalidObject((*at, "volumes"), f"has {len(claims)} ephemeral volumes; the limit is {MAX_RULES}")
    return claims


def _is_single_node(modes: tuple[str, ...]) -> bool:
    return bool(modes) and "ReadWriteMany" not in modes and "ReadOnlyMany" not in modes


def parse_volume(obj: Json) -> Volume:
    labels = get_labels(get_map(obj, "metadata", ()), "labels", ("metadata",))
    spec, at = get_map(obj, "spec", ()), ("spec",)
    migrated = next((driver for source, driver in MIGRATED_SOURCES.items() if source in spec), "")
    return Volume(
        node_terms=get_node_terms(get_map(spec, "nodeAffinity", at), "required", (*at, "nodeAffinity")),
        zones=tuple(Requirement(key, "In", tuple(labels[key].split("__"))) for key in TOPOLOGY_LABELS if key in labels),
        driver=sys.intern(get_str(get_map(spec, "csi", at), "driver", (*at, "csi"), migrated)),
        single_node=_is_single_node(get_strings(spec, "accessModes", at)),
        offered_in=None if get_map(spec, "claimRef", at) else get_str(spec, "storageClassName", at),
    )


def parse_claim(obj: Json, at: Path = ()) -> Claim:
    metadata, in_annotations = get_map(obj, "metadata", at), (*at, "metadata", "annotations")
    annotations = get_map(metadata, "annotations", (*at, "metadata"))
    spec, at = get_map(obj, "spec", at), (*at, "spec")
    modes = get_strings(spec, "accessModes", at)
    storage_class = None
    if annotations.get(LEGACY_CLASS) is not None:
        storage_class = get_str(annotations, LEGACY_CLASS, in_annotations)
    elif spec.get("storageClassName") is not None:
        storage_class = sys.intern(get_str(spec, "storageClassName", at))
    requests = get_quantities(get_map(spec, "resources", at), "requests", (*at, "resources"))
    volume = get_str(spec, "volumeName", at)
    return Claim(
        volume=volume,
        storage_class=storage_class,
        single_pod="ReadWriteOncePod" in modes,
        deleted=metadata.get("deletionTimestamp") is not None,
        size=to_units("storage", requests.get("storage", 0)),
        single_node=_is_single_node(modes),
        selected_node="" if volume else get_str(annotations, SELECTED_NODE, in_annotations),
    )


def parse_storage_class(obj: Json) -> StorageClass:
    terms = tuple(
        NodeTerm(
            tuple(
                Requirement(get_str(raw, "key", where), "In", get_strings(raw, "values", where))
                for raw, where in each_map(topology, "matchLabelExpressions", at)
            )
        )
        for topology, at in each_map(obj, "allowedTopologies", ())
    )
    provisioner = get_str(obj, "provisioner", ())
    return StorageClass(
        waits_for_pod=get_str(obj, "volumeBindingMode", ()) == "WaitForFirstConsumer",
        provisions=provisioner != _NO_PROVISIONER,
        node_terms=terms or None,
        default=descend(obj, "metadata", "annotations").get(DEFAULT_CLASS) == "true",
        driver=_MIGRATED_PROVISIONERS.get(provisioner, "" if "/" in provisioner else provisioner),
        created=str(get_map(obj, "metadata", ()).get("creationTimestamp") or ""),
    )


def parse_csi_driver(obj: Json) -> CSIDriver:
    spec, at = get_map(obj, "spec", ()), ("spec",)
    attaches = spec.get("attachRequired") is None or get_bool(spec, "attachRequired", at)
    return CSIDriver(attaches, get_bool(spec, "storageCapacity", at))


def parse_attach_limits(csi_node: Json) -> dict[str, int]:
    """The most volumes that a node takes, for each driver that has a limit there."""
    limits = {}
    for driver, at in each_map(get_map(csi_node, "spec", ()), "drivers", ("spec",)):
        allocatable = get_map(driver, "allocatable", at)
        if allocatable.get("count") is not None:
            limits[sys.intern(get_str(driver, "name", at))] = get_int(allocatable, "count", (*at, "allocatable"), 0)
    return limits


def parse_storage_capacity(obj: Json) -> StorageCapacity:
    free, largest = _bytes(obj, "capacity"), _bytes(obj, "maximumVolumeSize")
    return StorageCapacity(
        storage_class=sys.intern(get_str(obj, "storageClassName", ())),
        nodes=get_selector(obj, "nodeTopology", ()),
        largest=(free or 0) if largest is None else largest,
        free=free,
    )


def _bytes(obj: Json, key: str) -> int | None:
    if obj.get(key) is None:
        return None
    try:
        return to_units("storage", parse_milli(str(obj[key])))
    except ValueError as error:
        raise InvalidObject((key,), str(error)) from None
