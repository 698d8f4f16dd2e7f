"""What PodDisruptionBudgets do to a drain."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from deskfit.fleet.fleet import Fleet
from deskfit.model import kinds
from deskfit.model.pod_info import PodInfo, PodKey
from deskfit.model.policies import BudgetStatus, DisruptionBudget
from deskfit.model.wording import counted, listed


class Coverage(NamedTuple):
    """A budget with the pods that it selects."""

    namespace: str
    name: str
    budget: DisruptionBudget
    pods: list[PodInfo]
    status: BudgetStatus

    @property
    def title(self) -> str:
        return f"PodDisruptionBudget {self.name} ({self.budget})"


def coverages(fleet: Fleet, namespaces: Iterable[str]) -> Iterator[Coverage]:
    """Yields each budget that selects pods. If it has no status yet, a pod with a node is taken to be ready."""
    for namespace in sorted(namespaces):
        for name, budget in sorted(fleet.store(kinds.DISRUPTION_BUDGET, namespace).items()):
            selected = fleet.pods.each(fleet.pods.selected(budget.selector, [namespace]).tolist())
            if pods := sorted((pod for pod in selected if not pod.terminating), key=lambda pod: pod.key):
                expected = sum(budget.counts_bare_pods or pod.owner.kind != "Pod" for pod in pods)
                healthy = sum(bool(pod.node) for pod in pods)
                status = budget.status or BudgetStatus(expected, healthy, budget.allows(expected, healthy))
                yield Coverage(namespace, name, budget, pods, status)


class BlockingBudget(NamedTuple):
    namespace: str
    name: str
    reason: str
    hint: str
    pods: tuple[str, ...]  # in the budget's namespace


def budgets_blocking_drains(fleet: Fleet, namespace: str | None = None) -> list[BlockingBudget]:
    """Finds budgets that allow no eviction even with every pod ready. A drain skips DaemonSet and static pods."""
    covered = list(coverages(fleet, [namespace] if namespace else fleet.by_namespace(kinds.DISRUPTION_BUDGET)))
    covering = _budgets_by_pod(covered)
    found = []
    for one in covered:
        pods = [pod for pod in one.pods if pod.node and not pod.owner.is_per_node]
        shared = [pod for pod in pods if len(covering[pod.key]) > 1]
        expected = one.status.expected
        if pods and not one.budget.allows(expected, max(expected, len(one.pods))):
            if expected or one.budget.counts_bare_pods:
                reason = (
                    f"{one.budget} allows no eviction, even with {counted(max(expected, len(one.pods)), 'pod')} ready"
                )
                hint = "set maxUnavailable to 1, or delete the budget before a drain"
            else:
                reason = f"{one.budget} allows no eviction, as its pods have no controller to count replicas from"
                hint = "for bare Pods, set minAvailable to a whole number below their count"
            found.append(BlockingBudget(one.namespace, one.name, reason, hint, tuple(pod.name for pod in pods)))
        elif shared:
            others = {other.name for pod in shared for other in covering[pod.key]} - {one.name}
            reason = f"it selects the same pods as {listed(others, 3)}, and a pod with two budgets cannot be evicted"
            hint = "narrow the selectors, so that each pod has one budget"
            found.append(BlockingBudget(one.namespace, one.name, reason, hint, tuple(pod.name for pod in shared)))
    return found


def _budgets_by_pod(covered: list[Coverage]) -> dict[PodKey, list[Coverage]]:
    covering: dict[PodKey, list[Coverage]] = {}
    for one in covered:
        for pod in one.pods:
            covering.setdefault(pod.key, []).append(one)
    return covering


class Evictions:
    """The evictions that budgets block or delay. Past a budget's allowance, each waits for a ready replacement."""

    def __init__(self, fleet: Fleet, drained: Collection[PodInfo]) -> None:
        covering = _budgets_by_pod(list(coverages(fleet, {pod.namespace for pod in drained})))
        self.blocked: dict[PodKey, str] = {}
        self._covering = covering
        self._budget_of: dict[PodKey, Coverage] = {}
        for key in (pod.key for pod in drained):
            budgets = covering.get(key, [])
            if len(budgets) > 1:
                names = listed((one.name for one in budgets), 3)
                self.blocked[key] = f"it has several PodDisruptionBudgets ({names}), so it cannot be evicted"
            elif budgets and not budgets[0].status.allowed:
                self.blocked[key] = f"{budgets[0].title} allows no eviction"
            elif budgets:
                self._budget_of[key] = budgets[0]

    def held_up(self, stuck: Collection[PodKey]) -> dict[PodKey, str]:
        """Returns the drained pods whose turn never comes if the `stuck` pods go first and are not replaced."""
        absent = Counter((one.namespace, one.name) for key in stuck for one in self._covering.get(key, ()))
        return {
            key: f"{one.title} stops the drain while {counted(one.status.allowed, 'replacement')} cannot start"
            for key, one in self._budget_of.items()
            if absent[one.namespace, one.name] - (key in stuck) >= one.status.allowed
        }
