"""The annotation deskfit.io/applied, and its uses: applying a bare Pod again, and taking its choice of GPU back."""

from functools import lru_cache
from typing import Any, NamedTuple

import orjson

from deskfit.model.fields import MAX_RULES, Json, Path, descend, each_map, get_list, get_str
from deskfit.model.names import APPLIED_ANNOTATION, GROUP_LABEL, HOSTNAME, MIG_STATE, PREFERRED, REQUIRED
from deskfit.profiles.claims import ENTRY
from deskfit.profiles.containers import read_containers
from deskfit.profiles.gpu.naming import DEFAULT_RESOURCE
from deskfit.profiles.gpu.platforms import GKE_ACCELERATOR
from deskfit.profiles.gpu.wrong_pools import POOL_LABEL
from deskfit.profiles.hardware import Hardware
from deskfit.profiles.pod_edit import PodEdit

_AFFINITY = ("spec", "affinity")
# The lists that injection adds to, by their names in the annotation.
LISTS: dict[str, tuple[tuple[str, ...], str]] = {
    "requiredNodes": ((*_AFFINITY, "nodeAffinity", REQUIRED), "nodeSelectorTerms"),
    "preferredNodes": ((*_AFFINITY, "nodeAffinity"), PREFERRED),
    "requiredNear": ((*_AFFINITY, "podAffinity"), REQUIRED),
    "preferredNear": ((*_AFFINITY, "podAffinity"), PREFERRED),
    "requiredApart": ((*_AFFINITY, "podAntiAffinity"), REQUIRED),
    "preferredApart": ((*_AFFINITY, "podAntiAffinity"), PREFERRED),
    "spread": (("spec",), "topologySpreadConstraints"),
    "tolerations": (("spec",), "tolerations"),
}
_LONGEST = 2048
_DEFAULT_TOLERATIONS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
_ANNOTATIONS = ("metadata", "annotations")
_GPU_TOLERATIONS = [{"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in DEFAULT_RESOURCE.values()]


class Record(NamedTuple):
    profile: str
    digest: str
    container: str = ""
    resource: str = ""
    # For each list that was added to, how much of it the Pod brought: entries, or for requiredNodes rules.
    own: tuple[tuple[str, int], ...] = ()
    tier: int = 0  # 0 is the profile's own gpu section; its fallbacks follow
    asked: bool = False  # the Pod brought its own request or claim for a GPU
    selected: bool = False  # it was given a node selector for the accelerator
    runtime: bool = False  # it was given the profile's RuntimeClass
    fixed: bool = False  # the choice stands in its template


@lru_cache(maxsize=1024)
def write_record(record: Record) -> str:
    fields = {**record._asdict(), "own": dict(record.own)}
    return orjson.dumps({key: value for key, value in fields.items() if value}).decode()


def read_record(annotation: str) -> Record | None:
    return _read_record(annotation) if 0 < len(annotation) <= _LONGEST else None


@lru_cache(maxsize=1024)
def _read_record(annotation: str) -> Record | None:
    try:
        fields = orjson.loads(annotation)
        texts = [fields["profile"], fields["digest"], fields.get("container", ""), fields.get("resource", "")]
        own = tuple((name, size) for name, size in fields.get("own", {}).items() if name in LISTS and _is_size(size))
        tier = fields.get("tier", 0)
    except (ValueError, TypeError, KeyError, AttributeError):
        return None
    if not all(isinstance(text, str) for text in texts) or not _is_size(tier):
        return None
    flags = (fields.get(flag) is True for flag in ("asked", "selected", "runtime", "fixed"))
    return Record(texts[0], texts[1], texts[2], texts[3], own, tier, *flags)


def _is_size(value: object) -> bool:
    return type(value) is int and value >= 0


def rule_count(terms: list[Json]) -> int:
    return sum(len(get_list(term or {}, key, ())) for term in terms for key in ("matchExpressions", "matchFields"))


def record_of(pod: Json) -> Record | None:
    return read_record(get_str(descend(pod, *_ANNOTATIONS), APPLIED_ANNOTATION, _ANNOTATIONS))


def restore(pod: Json, old_pod: Json) -> list[Json]:
    """Returns the patch that puts the injected entries back into an update of a Pod.

    kubectl replaces a list whole, and a Pod's lists cannot change. Any other difference is left for the API server to
    refuse.
    """
    record = record_of(old_pod)
    draft = PodEdit(pod)
    for name, size in record.own if record else ():
        parent, key = LISTS[name]
        new, old = (get_list(descend(each, *parent), key, parent) for each in (pod, old_pod))
        if not new or new == old or not all(isinstance(entry, dict) for entry in (*new, *old)):
            continue
        if name == "tolerations":
            if missing := _injected_tolerations(new, old, size):
                draft.set(parent, key, new + missing)
        elif _is_origin(new, old, size) if name == "requiredNodes" else len(new) == size and _begins(old, new):
            draft.set(parent, key, old)
    if record and not record.resource:
        _restore_claim(draft, pod, old_pod)
    if record and record.selected:
        new_selector, old_selector = (descend(each, "spec", "nodeSelector") for each in (pod, old_pod))
        if GKE_ACCELERATOR in old_selector and GKE_ACCELERATOR not in new_selector:
            draft.set(("spec", "nodeSelector"), GKE_ACCELERATOR, old_selector[GKE_ACCELERATOR])
    return draft.patch


def _restore_claim(draft: PodEdit, pod: Json, old_pod: Json) -> None:
    """Puts the injected claim back into a container whose own list of claims replaced it."""
    new, old = (each_map(descend(each, "spec"), "containers", ("spec",)) for each in (pod, old_pod))
    for (container, at), (before, _) in zip(new, old, strict=False):
        claims, had = (get_list(descend(each, "resources"), "claims", at) for each in (container, before))
        if had == [*claims, {"name": ENTRY}]:
            draft.set((*at, "resources"), "claims", had)


def _injected_tolerations(new: list[Json], old: list[Json], own: int) -> list[Json]:
    """Returns the tolerations that the update lacks; none if it also lacks one that the Pod's author wrote."""
    present = {orjson.dumps(entry, option=orjson.OPT_SORT_KEYS) for entry in new}
    missing = [at for at, entry in enumerate(old) if orjson.dumps(entry, option=orjson.OPT_SORT_KEYS) not in present]
    if any(at < own and old[at].get("key") not in _DEFAULT_TOLERATIONS for at in missing):
        return []
    return [old[at] for at in missing]


def _is_origin(terms: list[Json], narrowed: list[Json], rules: int) -> bool:
    def made(term: Json, result: Json) -> bool:
        return _begins(result, term) and bool(rule_count([term])) == bool(rule_count([result]))

    # Injection joins no more terms than this, and comparing all pairs of more would take long.
    return (
        len(terms) <= len(narrowed) <= MAX_RULES
        and rule_count(terms) == rules
        and all(any(made(term, result) for result in narrowed) for term in terms)
        and all(any(made(term, result) for term in terms) for result in narrowed)
    )


def _begins(whole: Any, part: Any, key: str = "") -> bool:
    """Whether `whole` is `part` with rules appended, by injection or by the API server's merge of matchLabelKeys."""
    if isinstance(whole, dict) and isinstance(part, dict):
        return whole.keys() - part.keys() <= {"matchExpressions"} and all(
            _begins(whole.get(name), value, name) for name, value in part.items()
        )
    if isinstance(whole, list) and isinstance(part, list) and key in ("", "matchExpressions"):
        return len(whole) >= len(part) and all(map(_begins, whole, part))
    return bool(whole == part)


def withdraw(pod: Json, hardware: Hardware) -> PodEdit:
    """Takes the injected GPU and its rules out of a Pod; one with no record is unchanged. Raises InvalidObject."""
    draft = PodEdit(pod)
    record = record_of(pod)
    if record is None:
        return draft
    own = dict(record.own)
    draft.remove(_ANNOTATIONS, APPLIED_ANNOTATION)
    _take_device(draft, pod, record)
    if record.selected and GKE_ACCELERATOR in descend(pod, "spec", "nodeSelector"):
        draft.remove(("spec", "nodeSelector"), GKE_ACCELERATOR)
    for key in ("runtimeClassName", "overhead") if record.runtime else ():
        if key in descend(pod, "spec"):
            draft.remove(("spec",), key)
    if record.resource:
        _take_terms(draft, _entries(pod, "requiredNodes"), own.get("requiredNodes", 0), hardware)

    spreads, brought = _entries(pod, "spread"), own.get("spread", 0)
    kept = [
        each
        for each in spreads[brought:]
        if "minDomains" not in each or GROUP_LABEL not in descend(each, "labelSelector", "matchLabels")
    ]
    _replace(draft, *LISTS["spread"], spreads, spreads[:brought] + kept)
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
    """Removes the profile's GPU rules from the node selector terms.

    Each term is one of the Pod's own followed by the profile's rules. The record has only the total, `own_rules`.
    """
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
    if rule.get("operator") == "NotIn" and POOL_LABEL.search(key):
        return True
    return hardware.reads(key) or key.startswith("deskfit.io/") or key == MIG_STATE


def _is_gpu_preference(entry: Json, hardware: Hardware) -> bool:
    return any(
        _is_gpu_rule(rule, hardware) for rule, _ in each_map(descend(entry, "preference"), "matchExpressions", ())
    )
