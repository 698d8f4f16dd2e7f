"""How many pods the namespace's ResourceQuotas admit. They count the pod as injected, GPU included."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from deskfit.fleet.fleet import Fleet
from deskfit.model.fields import Json
from deskfit.model.pod_info import Owner, PodInfo
from deskfit.model.pods import PodShape
from deskfit.model.policies import Quota, quota_resource
from deskfit.model.resources import all_containers, container_amounts
from deskfit.model.selectors import Requirement, Selector
from deskfit.model.storage import Claim, ephemeral_claims
from deskfit.scheduler.devices.needs import claim_usage, is_claim_key
from deskfit.scheduler.scenario import Scenario
from deskfit.scheduler.volumes import Ordinals, class_of
from deskfit.solver.problem import UNLIMITED

_COMPUTE = ("cpu", "memory")
_STORAGE, _CLAIMS = "requests.storage", "persistentvolumeclaims"
_OF_CLASS = ".storageclass.storage.k8s.io/"


class QuotaEntry(NamedTuple):
    namespace: str
    quota: str
    key: str


class Allowance(NamedTuple):
    """One entry of one quota. Amounts are in the scheduler's units."""

    namespace: str
    quota: str
    key: str
    hard: int
    each: int  # what one pod takes
    others: int  # used by other pods
    own: int  # used by the workload's running pods
    # For a StatefulSet's storage: the replicas that have their claims already, and what those take.
    granted: int = 0
    held: int = 0
    once: bool = False  # `each` is a claim that all replicas share
    scopes: Selector = ()

    @property
    def entry(self) -> QuotaEntry:
        return QuotaEntry(self.namespace, self.quota, self.key)

    @property
    def now(self) -> int:
        return self.granted + max(0, self.hard - self.others - self.held) // self.each

    @property
    def ever(self) -> int:
        if self.once:
            return UNLIMITED if self.each <= self.hard else 0
        return self.granted + max(0, self.hard - self.held) // self.each

    def taken_by(self, pod: PodInfo | PodShape) -> int:
        if _counts_claims(self.key):
            return self.each
        if self.scopes and not counts(self.scopes, pod if isinstance(pod, PodInfo) else _as_record(pod)):
            return 0
        return charge(self.key, pod.requests, pod.limits)

    def without(self, pods: Iterable[PodInfo]) -> "Allowance":
        """Returns the allowance as it is once these other pods have left."""
        return self._replace(
            others=max(0, self.others - sum(self.taken_by(pod) for pod in pods if not _counts_claims(self.key)))
        )


def charge(key: str, requests: dict[str, int], limits: dict[str, int]) -> int:
    if key in ("pods", "count/pods"):
        return 1
    resource = quota_resource(key)
    # A device is counted only as requests.NAME.
    if "/" in resource and not key.startswith("requests."):
        return 0
    return (limits if key.startswith("limits.") else requests).get(resource, 0)


def in_scope(scenario: Scenario, pod: PodShape) -> Iterator[tuple[str, Quota]]:
    """Yields the namespace's quotas that count a new pod."""
    if quotas := scenario.fleet.quotas.get(pod.namespace):
        record = _as_record(pod)
        yield from ((name, quota) for name, quota in quotas.items() if counts(quota.scopes, record))


def _as_record(pod: PodShape) -> PodInfo:
    preferred = (term for _, term in pod.preferred_affinity + pod.preferred_anti_affinity)
    return pod.on_node("", "", Owner("Pod", ""))._replace(anti_affinity=(*pod.affinity, *pod.anti_affinity, *preferred))


def used_by_pods(fleet: Fleet, namespace: str, quota: Quota, key: str) -> int:
    """Adds up what the pods in the view take of a quota's entry."""
    return total_charge(
        key, (pod for pod in fleet.pods.each(fleet.pods.in_namespace(namespace)) if counts(quota.scopes, pod))
    )


def counts(scopes: Selector, pod: PodInfo) -> bool:
    """Tells whether a pod is in all scopes of a quota."""
    return all(_is_in(scope, pod) for scope in scopes)


def _is_in(scope: Requirement, pod: PodInfo) -> bool:
    match scope.key:
        case "PriorityClass":
            return scope.operator in ("In", "NotIn", "Exists", "DoesNotExist") and scope.accepts(
                pod.priority_class or None
            )
        case "BestEffort" | "NotBestEffort":
            return any(name in pod.requests or name in pod.limits for name in _COMPUTE) == (
                scope.key == "NotBestEffort"
            )
        case "Terminating" | "NotTerminating":
            return pod.has_deadline == (scope.key == "Terminating")
        case "CrossNamespacePodAffinity":
            terms = pod.anti_affinity
            return any(term.namespaces != (pod.namespace,) or term.namespace_selector is not None for term in terms)
    return False


def allowances(scenario: Scenario, pod: PodShape) -> list[Allowance]:
    found = []
    pods = scenario.fleet.pods
    for name, quota in in_scope(scenario, pod):
        for key, hard in quota.hard.items():
            if pod.device_claims and not quota.scopes and is_claim_key(key):
                if amounts := claim_usage(scenario, pod, key, (quota.used or {}).get(key)):
                    found.append(Allowance(pod.namespace, name, key, hard, *amounts))
            elif each := charge(key, pod.requests, pod.limits):
                own = total_charge(key, (one for one in pods.each(scenario.without) if counts(quota.scopes, one)))
                if quota.used is not None and key in quota.used:
                    used = quota.used[key]
                else:
                    used = used_by_pods(scenario.fleet, pod.namespace, quota, key)
                found.append(
                    Allowance(pod.namespace, name, key, hard, each, max(0, used - own), own, scopes=quota.scopes)
                )
    return found


def unstated(scenario: Scenario, pod: PodShape, spec: Json) -> Iterator[str]:
    """Yields a message for each quota on cpu or memory that refuses the pod because a container omits that amount."""
    for name, quota in in_scope(scenario, pod) if not spec.get("resources") else ():
        for key in quota.hard:
            if (resource := quota_resource(key)) in _COMPUTE:
                side = key.startswith("limits.")
                if any(resource not in container_amounts(*item)[side] for item in all_containers(spec, ("spec",))):
                    yield f"quota {name} needs every container to set {'limits' if side else 'requests'}.{resource}"


def claim_allowances(scenario: Scenario, pod: PodShape, ordinals: Sequence[Ordinals]) -> list[Allowance]:
    """Returns the allowances for the claims that are made with the pods. A pod whose claim is refused does not run."""
    quotas = scenario.fleet.quotas.get(pod.namespace)
    if not quotas or not (ordinals or pod.spec.get("volumes")):
        return []
    found = (
        _StorageQuota(scenario, pod, name, quota, key).allowance(ordinals)
        for name, quota in quotas.items()
        for key in quota.hard
        if _counts_claims(key) and not quota.scopes
    )
    return list(filter(None, found))


def _counts_claims(key: str) -> bool:
    return key.rpartition(_OF_CLASS)[2].removeprefix("count/") in (_STORAGE, _CLAIMS)


class _StorageQuota:
    """One entry of a quota that counts claims or their size, of every class or of one."""

    def __init__(self, scenario: Scenario, pod: PodShape, name: str, quota: Quota, key: str) -> None:
        self._scenario, self._pod, self._name, self._quota, self._key = scenario, pod, name, quota, key
        self._claims = scenario.fleet.claims.get(pod.namespace, {})

    def allowance(self, ordinals: Sequence[Ordinals]) -> Allowance | None:
        name, key, claims, hard = self._name, self._key, self._claims, self._quota.hard[self._key]
        pod, used = self._pod, (self._quota.used or {}).get(key)
        if used is None:
            used = self._cost(claim for claim in claims.values() if not claim.planned)
        # The claims among the manifests are applied in their order.
        for claim_name, claim in claims.items():
            if claim.planned and (cost := self._cost([claim])):
                if used + cost <= hard:
                    used += cost
                elif claim_name in self._pod.claims:
                    return Allowance(pod.namespace, name, key, hard, cost, used, 0, once=True)

        served = [run for run in ordinals if claims.keys() >= run.claims.keys()]
        of_templates = self._cost(ordinals[0].claims.values()) if len(served) < len(ordinals) else 0
        held = self._cost(claims[claim] for run in served for claim in run.claims) if of_templates else 0
        ephemeral = ephemeral_claims(self._pod.spec, ("spec",))
        if of_pod := self._cost(ephemeral.values()):
            own_pods = self._scenario.fleet.pods.each(self._scenario.without)
            leaving = (claims.get(f"{old.name}-{volume}") for old in own_pods for volume in ephemeral)
            own = self._cost(filter(None, leaving))
            return Allowance(pod.namespace, name, key, hard, of_templates + of_pod, max(0, used - own - held), own)
        if of_templates:
            return Allowance(pod.namespace, name, key, hard, of_templates, max(0, used - held), 0, len(served), held)
        return None

    def _cost(self, claims: Iterable[Claim]) -> int:
        storage_class, of_one_class, counted = self._key.rpartition(_OF_CLASS)
        return sum(
            claim.size if counted == _STORAGE else 1
            for claim in claims
            if not of_one_class or class_of(self._scenario.fleet, claim) == storage_class
        )


def total_charge(key: str, pods: Iterable[PodInfo]) -> int:
    return sum(charge(key, pod.requests, pod.limits) for pod in pods)


def charges(found: Iterable[Allowance]) -> dict[Hashable, int]:
    """Returns what one pod takes of each entry."""
    return {one.entry: one.each for one in found}
