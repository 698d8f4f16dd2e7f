"""Volumes, claims and storage classes, as far as they tie a pod to nodes."""

from typing import NamedTuple

from deskfit.model.fields import Json, Path, descend, each_map, get_labels, get_map, get_str, get_strings
from deskfit.model.names import REGION, ZONE
from deskfit.model.selectors import NodeTerm, Requirement, Selector, get_node_terms

LEGACY_TOPOLOGY = {"failure-domain.beta.kubernetes.io/zone": ZONE, "failure-domain.beta.kubernetes.io/region": REGION}
TOPOLOGY_LABELS = (*LEGACY_TOPOLOGY, ZONE, REGION)


class Volume(NamedTuple):
    node_terms: tuple[NodeTerm, ...] | None
    zones: Selector  # from the volume's zone and region labels


class Claim(NamedTuple):
    volume: str  # empty while the claim is unbound
    storage_class: str | None  # None asks for the default class
    single_pod: bool
    deleted: bool = False
    planned: bool = False  # it will be created along with its pods


class StorageClass(NamedTuple):
    waits_for_pod: bool
    provisions: bool
    node_terms: tuple[NodeTerm, ...] | None
    default: bool


def claim_names(spec: Json, at: Path) -> tuple[str, ...]:
    return tuple(
        get_str(get_map(volume, "persistentVolumeClaim", where), "claimName", (*where, "persistentVolumeClaim"))
        for volume, where in each_map(spec, "volumes", at)
        if volume.get("persistentVolumeClaim") is not None
    )


def parse_volume(obj: Json) -> Volume:
    labels = get_labels(get_map(obj, "metadata", ()), "labels", ("metadata",))
    return Volume(
        get_node_terms(descend(obj, "spec", "nodeAffinity"), "required", ("spec", "nodeAffinity")),
        tuple(Requirement(key, "In", tuple(labels[key].split("__"))) for key in TOPOLOGY_LABELS if key in labels),
    )


def parse_claim(obj: Json, at: Path = ()) -> Claim:
    deleted = get_map(obj, "metadata", at).get("deletionTimestamp") is not None
    spec, at = get_map(obj, "spec", at), (*at, "spec")
    return Claim(
        volume=get_str(spec, "volumeName", at),
        storage_class=None if spec.get("storageClassName") is None else get_str(spec, "storageClassName", at),
        single_pod="ReadWriteOncePod" in get_strings(spec, "accessModes", at),
        deleted=deleted,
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
    annotations = descend(obj, "metadata", "annotations")
    return StorageClass(
        waits_for_pod=get_str(obj, "volumeBindingMode", ()) == "WaitForFirstConsumer",
        provisions=get_str(obj, "provisioner", ()) != "kubernetes.io/no-provisioner",
        node_terms=terms or None,
        default=annotations.get("storageclass.kubernetes.io/is-default-class") == "true",
    )
