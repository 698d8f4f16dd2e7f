"""High availability: who is in a Pod's group, and the rules that keep the group apart."""

import hashlib
import re
from functools import lru_cache
from typing import NamedTuple

from deskfit.model.fields import InvalidObject, Json, Labels, descend, each_map, get_map, get_str
from deskfit.model.kubevirt import POOL, POOL_REVISION
from deskfit.model.names import GROUP_LABEL, OWNER_LABEL, ROLLOUT_HASH, TEMPLATE_HASH
from deskfit.model.pod_info import Owner, owner_of
from deskfit.profiles.incoming import IncomingPod
from deskfit.profiles.record import LISTS
from deskfit.profiles.schema import DesktopProfile

_REVISION_LABELS = {"Deployment": TEMPLATE_HASH, "Rollout": ROLLOUT_HASH}
_PLAIN = re.compile(r"[a-z0-9][-a-z0-9.]{0,61}[a-z0-9]")
_LONGEST_VALUE = 63
_SECOND_LEVEL_WEIGHT = 50
_MIGRATION_LABEL = "kubevirt.io/migrationJobUID"
_VM_LABEL = "kubevirt.io/created-by"


class HaRules(NamedTuple):
    """The labels, anti-affinity and spread constraints for a Pod. Pods share them, so do not write to them."""

    labels: Labels
    required: list[Json]
    preferred: list[Json]
    spread: list[Json]
    alone: bool = False  # a bare Pod or a VM that nothing else is grouped with


class _Member(NamedTuple):
    """A Pod's place in its group."""

    group: str
    owner: str
    revision_label: str = ""  # empty if the hard rules bind across revisions
    revision: str = ""  # empty in a template, where the API server has to look it up
    bare: bool = False
    vm: bool = False
    migrating: bool = False


def label_value(kind: str, name: str) -> str:
    """Builds a group or owner label's value. The format must never change, or old and new replicas stop repelling."""
    # A ReplicaSet's name cuts a very long Deployment name at a place that varies with the hash's length.
    whole = f"{kind.lower()}.{name[:240]}"
    if _PLAIN.fullmatch(whole):
        return whole
    readable = re.sub("[^-a-z0-9.]", "-", whole[:46]).lstrip("-.")
    return f"{readable or 'x'}-{hashlib.sha256(whole.encode(errors='replace')).hexdigest()[:16]}"


def keep_apart(pod: IncomingPod, profile: DesktopProfile, template_of: Owner | None = None) -> HaRules:
    ha, labels, metadata = profile.spec.ha, pod.labels, get_map(pod.pod, "metadata", ())
    kind, name = template_of or _owner(pod, metadata)
    # A generated name is chosen after mutation, so such a Pod has nothing that is its alone.
    nameless = kind == "Pod" and (not name or bool(metadata.get("generateName")))
    own = "" if nameless else label_value(kind, name)
    group, owner = labels.get(GROUP_LABEL) or _derived_group(labels, profile) or own, labels.get(OWNER_LABEL) or own
    is_machine = pod.is_launcher and kind != POOL  # a pool's template stands for all its machines
    if not group or (is_machine and group == owner):
        # While a VM migrates it has two Pods, and they must not repel each other.
        return HaRules({}, [], [], [], alone=True)
    label = _REVISION_LABELS.get(kind) if ha.across_revisions == "preferred" else None
    if is_machine and owner:
        member = _Member(group, owner, vm=True, migrating=_is_migration_target(pod))
    elif label and (template_of or (GROUP_LABEL in labels and _looks_up(pod, label))):
        member = _Member(group, owner, label)
    elif label and labels.get(label):
        member = _Member(group, owner, label, labels[label])
    else:
        member = _Member(group, owner, bare=kind == "Pod")
    # The API server checks labels only after mutation, and these go into a cache.
    if max(len(group), len(owner), len(member.revision)) > _LONGEST_VALUE:
        raise InvalidObject(("metadata", "labels"), f"has a value longer than {_LONGEST_VALUE} characters")
    return _rules(ha.key, ha.mode, ha.preferred_key, member)


def _owner(pod: IncomingPod, metadata: Json) -> Owner:
    owner = owner_of(pod.pod, get_str(metadata, "name", ("metadata",)), pod.labels)
    if owner.kind == "Pod":
        # A backup tool restores a Pod without its owner references, but with the labels that it was given.
        kind, _, name = pod.labels.get(OWNER_LABEL, "").partition(".")
        if name and kind != "pod":
            return Owner(kind.capitalize(), name)
    return owner


def _derived_group(labels: Labels, profile: DesktopProfile) -> str:
    ha = profile.spec.ha
    if ha.group_by_label and (value := labels.get(ha.group_by_label)):
        return label_value("label", value)
    if ha.group_by == "profile":
        return label_value("profile", profile.name)
    return label_value(POOL, labels[POOL_REVISION].rpartition("-")[0]) if POOL_REVISION in labels else ""


def _entries(pod: IncomingPod, name: str) -> list[Json]:
    parent, key = LISTS[name]
    return [entry for entry, _ in each_map(descend(pod.pod, *parent), key, parent)]


def _selects_by(term: Json, key: str) -> bool:
    return key in descend(term, "labelSelector", "matchLabels")


def _looks_up(pod: IncomingPod, revision_label: str) -> bool:
    """Whether the Pod comes from a template that has the rules already."""
    terms = _entries(pod, "requiredApart") + _entries(pod, "spread")
    return any(term.get("matchLabelKeys") == [revision_label] and _selects_by(term, GROUP_LABEL) for term in terms)


def _is_migration_target(pod: IncomingPod) -> bool:
    return _MIGRATION_LABEL in pod.labels or any(
        _selects_by(term, _VM_LABEL) for term in _entries(pod, "requiredApart")
    )


@lru_cache(maxsize=4096)
def _rules(key: str | None, mode: str, second_key: str | None, member: _Member) -> HaRules:
    group, owner, revised = member.group, member.owner, bool(member.revision_label)
    in_group = {"matchLabels": {GROUP_LABEL: group}}
    not_own = {"matchExpressions": [{"key": OWNER_LABEL, "operator": "NotIn", "values": [owner]}]}
    everyone: Json = {"labelSelector": in_group}
    other_owners: Json = {"labelSelector": in_group | not_own}
    rivals = other_owners if member.vm else everyone
    required, preferred, spread = [], [], []
    if key and mode == "required":
        repelled = [_same_revision(member), other_owners] if revised else [rivals]
        required = [pods | {"topologyKey": key} for pods in repelled]
    if key and mode == "balanced":
        # A Pod has one hard constraint a key, and a selector has no OR: a group of several owners is counted whole.
        counted = _same_revision(member) if revised and group == owner else everyone
        # The source of a migration would be counted, although it is about to go.
        spread.append(_spread(key, counted, "ScheduleAnyway" if member.migrating else "DoNotSchedule"))
        if counted is not everyone:
            spread.append(_spread(key, everyone, "ScheduleAnyway"))
    elif key and (revised or mode == "preferred"):
        preferred.append({"weight": 100, "podAffinityTerm": rivals | {"topologyKey": key}})
    if second_key:
        preferred.append({"weight": _SECOND_LEVEL_WEIGHT, "podAffinityTerm": rivals | {"topologyKey": second_key}})
    labels = {GROUP_LABEL: group, OWNER_LABEL: owner} if owner else {GROUP_LABEL: group}
    return HaRules(labels, required, preferred, spread, alone=member.bare and group == owner)


def _same_revision(member: _Member) -> Json:
    if member.revision:
        return {"labelSelector": {"matchLabels": {GROUP_LABEL: member.group, member.revision_label: member.revision}}}
    return {"labelSelector": {"matchLabels": {GROUP_LABEL: member.group}}, "matchLabelKeys": [member.revision_label]}


def _spread(key: str, pods: Json, when: str) -> Json:
    # With the default taint policy, one dead zone would stop replacements in the others.
    policies = {"nodeAffinityPolicy": "Honor", "nodeTaintsPolicy": "Honor"}
    return {"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": when} | pods | policies
