"""The scheduler's filters, node by node, and every order of placement. Slow and plain, to check the engine against."""

from collections import Counter
from functools import cache

from deskfit.model.nodes import CORDON, parse_node, tolerated
from deskfit.model.pods import parse_pod
from deskfit.model.selectors import matches


def shape(workload, revision):
    template = workload["spec"]["template"]
    added = {"pod-template-hash": revision} if workload["kind"] == "Deployment" else {}
    pod = {**template, "metadata": {"labels": template["metadata"]["labels"] | added}}
    return parse_pod(pod, workload["metadata"]["namespace"])


class Oracle:
    def __init__(self, cluster):
        of = lambda kind: [obj for obj in cluster if obj["kind"] == kind]  # noqa: E731
        self.nodes = [parse_node(obj) for obj in of("Node")]
        self.spaces = {obj["metadata"]["name"]: obj["metadata"].get("labels", {}) for obj in of("Namespace")}
        by_name = {node.name: node for node in self.nodes}
        self.pods = [
            (parse_pod(obj, obj["metadata"]["namespace"]), by_name[obj["spec"]["nodeName"]]) for obj in of("Pod")
        ]

    def open_nodes(self, pod, added):
        """`added` is a list of (pod, node index)."""
        placed = self.pods + [(other, self.nodes[index]) for other, index in added]
        return [index for index, node in enumerate(self.nodes) if self._passes(pod, node, placed)]

    def _selects(self, term, pod):
        return term.selects(pod.namespace, self.spaces[pod.namespace], pod.labels)

    def _passes(self, pod, node, placed):
        def beside(home, key):
            return key in node.labels and home.labels.get(key) == node.labels[key]

        here = [other for other, home in placed if home is node]
        targets = [home for other, home in placed if all(self._selects(term, other) for term in pod.affinity)]
        targets = [home for home in targets if any(term.key in home.labels for term in pod.affinity)]
        first = not targets and all(self._selects(term, pod) and term.key in node.labels for term in pod.affinity)
        return (
            (not node.cordoned or tolerated(CORDON, pod.tolerations))
            and self._tolerates(pod, node)
            and pod.allows_node(node.name, node.labels)
            and not any(port.clashes(held) for port in pod.ports for other in here for held in other.ports)
            and all(
                amount + sum(other.requests.get(name, 0) for other in here) <= node.allocatable.get(name, 0)
                for name, amount in pod.requests.items()
            )
            and all(self._spreads(pod, rule, node, placed) for rule in pod.hard_spreads)
            and (first or all(any(beside(home, term.key) for home in targets) for term in pod.affinity))
            and not any(
                self._selects(t, other) and beside(home, t.key) for t in pod.anti_affinity for other, home in placed
            )
            and not any(
                self._selects(t, pod) and beside(home, t.key) for other, home in placed for t in other.anti_affinity
            )
        )

    def _tolerates(self, pod, node):
        return all(tolerated(taint, pod.tolerations) for taint in node.taints if taint.blocks)

    def _spreads(self, pod, rule, node, placed):
        counts = Counter()
        for other_node in self.nodes:
            if (
                all(each.key in other_node.labels for each in pod.hard_spreads)
                and (not rule.honours_affinity or pod.allows_node(other_node.name, other_node.labels))
                and (not rule.honours_taints or self._tolerates(pod, other_node))
            ):
                here = [other for other, home in placed if home is other_node and other.namespace == pod.namespace]
                counts[other_node.labels[rule.key]] += sum(matches(rule.selector, other.labels) for other in here)
        least = min(counts.values()) if len(counts) >= rule.min_domains else 0
        own = matches(rule.selector, pod.labels)
        return rule.key in node.labels and counts[node.labels[rule.key]] + own - least <= rule.max_skew

    def placements(self, pod, replicas):
        """Every way in which a run can end, as sorted node indexes."""

        @cache
        def ends(state):
            choices = self.open_nodes(pod, [(pod, index) for index in state]) if len(state) < replicas else []
            return frozenset().union(*(ends(tuple(sorted((*state, index)))) for index in choices)) or frozenset([state])

        return ends(())

    def endings(self, old, new, starts, replicas, surge, unavailable):
        @cache
        def ends(olds, news):
            if len(news) == replicas:
                return frozenset(["completes"])
            following = []
            if len(olds) > max(0, replicas - unavailable - len(news)):
                following += [(olds[:index] + olds[index + 1 :], news) for index in range(len(olds))]
            if len(olds) + len(news) < replicas + surge:
                placed = [(old, index) for index in olds] + [(new, index) for index in news]
                following += [(olds, tuple(sorted((*news, index)))) for index in self.open_nodes(new, placed)]
            return frozenset().union(*(ends(*state) for state in following)) or frozenset(["stuck"])

        return frozenset().union(*(ends(start, ()) for start in starts))
