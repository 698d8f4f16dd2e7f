"""Takes the choice of a GPU out of an injected Pod, so that it can be made anew. HA and the rest stay."""

from deskfit.model.fields import Json, Path, descend, each_map, get_str
from deskfit.model.names import APPLIED_ANNOTATION, HOSTNAME
from deskfit.profiles.claims import ENTRY
from deskfit.profiles.containers import read_containers
from deskfit.profiles.gpu.autopilot import ACCELERATOR
from deskfit.profiles.gpu.naming import DEFAULT_RESOURCE
from deskfit.profiles.hardware import Hardware
from deskfit.profiles.pod_edit import PodEdit
from deskfit.profiles.record import LISTS, Record, read_record, rule_count

_ANNOTATIONS = ("metadata", "annotations")
_GPU_TOLERATIONS = [{"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in DEFAULT_RESOURCE.values()]


def withdraw(pod: Json, hardware: Hardware) -> PodEdit:
    """Nothing changes in a Pod with no record. Raises InvalidObject."""
    draft = PodEdit(pod)
    record = read_record(get_str(descend(pod, *_ANNOTATIONS), APPLIED_ANNOTATION, _ANNOTATIONS))
    if record is None:
        return draft
    own = dict(record.own)
    draft.remove(_ANNOTATIONS, APPLIED_ANNOTATION)
    _take_device(draft, pod, record)
    if record.selected and ACCELERATOR in descend(pod, "spec", "nodeSelector"):
        draft.remove(("spec", "nodeSelector"), ACCELERATOR)
    if record.resource:
        _take_terms(draft, _entries(pod, "requiredNodes"), own.get("requiredNodes", 0), hardware)

    preferred, brought = _entries(pod, "preferredNodes"), own.get("preferredNodes", 0)
    kept = [each for each in preferred[brought:] if not _is_gpu_preference(each, hardware)]
    _replace(draft, *LISTS["preferredNodes"], preferred, preferred[:brought] + kept)

    tolerations, brought = _entries(pod, "tolerations"), own.get("tolerations", 0)
    kept = [each for each in tolerations[brought:] if each not in _GPU_TOLERATIONS]
    _replace(draft, *LISTS["tolerations"], tolerations, tolerations[:brought] + kept)
    return draft


def _entries(pod: Json, name: str) -> list[Json]:
    parent, key = LISTS[name]
    return [entry for entry, _ in each_map(descend(pod, *parent), key, parent)]


def _replace(draft: PodEdit, parent: Path, key: str, before: list[Json], after: list[Json]) -> None:
    if before and not after:
        draft.remove(parent, key)
    elif after != before:
        draft.set(parent, key, after)


def _take_device(draft: PodEdit, pod: Json, record: Record) -> None:
    spec = descend(pod, "spec")
    for container in read_containers(spec):
        at = (*container.at, "resources")
        if container.name == record.container and not record.asked:
            for side, amounts in (("limits", container.limits), ("requests", container.requests)):
                if record.resource in amounts:
                    draft.remove((*at, side), record.resource)
        _, group, index = container.at
        _take_claim(draft, descend(spec[str(group)][index], "resources"), at, "claims")
    _take_claim(draft, spec, ("spec",), "resourceClaims")


def _take_claim(draft: PodEdit, holder: Json, at: Path, key: str) -> None:
    claims = [entry for entry, _ in each_map(holder, key, at)]
    _replace(draft, at, key, claims, [entry for entry in claims if entry.get("name") != ENTRY])


def _take_terms(draft: PodEdit, terms: list[Json], own_rules: int, hardware: Hardware) -> None:
    """Each term is one of the Pod's own with the profile's rules behind it. The record has only the sum of the own."""
    parent, key = LISTS["requiredNodes"]
    rules = [[rule for rule, _ in each_map(term, "matchExpressions", (*parent, key))] for term in terms]
    if not rules:
        return
    first = own_rules - rule_count([{"matchFields": terms[0].get("matchFields")}])
    is_single = 0 <= first <= len(rules[0]) and all(each[:first] == rules[0][:first] for each in rules)
    first = first if is_single else 0
    left: dict[str, Json] = {}
    for term, listed in zip(terms, rules, strict=True):
        kept = listed[:first] + [rule for rule in listed[first:] if not _is_gpu_rule(rule, hardware)]
        term = {name: value for name, value in (term | {"matchExpressions": kept}).items() if value}
        left[repr(term)] = term
    stripped = list(left.values())
    if rule_count(stripped) < own_rules:
        return  # the author's own rules name GPU labels, and cannot be told from the profile's
    if not own_rules and not all(stripped):
        draft.remove(parent[:-1], parent[-1])
    elif stripped != terms:
        draft.set(parent, key, stripped)


def _is_gpu_rule(rule: Json, hardware: Hardware) -> bool:
    key = get_str(rule, "key", ())
    if key == HOSTNAME:
        return rule.get("operator") == "Exists"  # earlier releases added it, and Karpenter cannot bear it
    return hardware.reads(key) or key.startswith("deskfit.io/")


def _is_gpu_preference(entry: Json, hardware: Hardware) -> bool:
    return any(
        _is_gpu_rule(rule, hardware) for rule, _ in each_map(descend(entry, "preference"), "matchExpressions", ())
    )
