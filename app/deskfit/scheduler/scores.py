"""How well nodes meet a pod's own preferences. Mirrors the scoring of four plugins, with the default weights.

The scheduler also scores free resources, images and other pods' preferences, so this never proves where a pod lands.
"""

from math import log

import numpy as np

from deskfit.fleet.bits import Bits, Column, union
from deskfit.model.names import HOSTNAME
from deskfit.model.nodes import tolerated
from deskfit.scheduler.filtering import FilterResults
from deskfit.scheduler.plugins.inter_pod_affinity import selected_pods

WEIGHTS = {"TaintToleration": 3, "NodeAffinity": 2, "PodTopologySpread": 2, "InterPodAffinity": 2}
_BEST = 100


def scores(filtered: FilterResults, rows: Column) -> dict[str, Column]:
    """Scores these feasible nodes from 0 to 100, by plugin. A plugin with nothing to go by is left out."""
    if not len(rows):
        return {}
    found = {
        "TaintToleration": _taints(filtered, rows),
        "NodeAffinity": _node_affinity(filtered, rows),
        "PodTopologySpread": _spread(filtered, rows),
        "InterPodAffinity": _pod_affinity(filtered, rows),
    }
    return {plugin: column for plugin, column in found.items() if column is not None}


def _share_of_largest(raw: Column) -> Column:
    return _BEST * raw // max(int(raw.max()), 1)


def _taints(filtered: FilterResults, rows: Column) -> Column | None:
    nodes = filtered.scenario.fleet.nodes
    raw = np.zeros(len(rows), np.int64)
    for taint, bits in nodes.taints.items():
        if not taint.blocks and not tolerated(taint, filtered.pod.tolerations):
            raw += nodes.mask(bits)[rows]
    return _BEST - _share_of_largest(raw) if raw.any() else None


def _node_affinity(filtered: FilterResults, rows: Column) -> Column | None:
    nodes = filtered.scenario.fleet.nodes
    raw = np.zeros(len(rows), np.int64)
    for weight, term in filtered.pod.preferred_nodes:
        raw += weight * nodes.mask(nodes.matching_any((term,)))[rows]
    return _share_of_largest(raw) if filtered.pod.preferred_nodes else None


def _in_same_domain(filtered: FilterResults, pods: Column, key: str, rows: Column, among: Bits) -> Column:
    """Counts these pods in the domain of each row. Only those on the nodes `among` count."""
    fleet = filtered.scenario.fleet
    domains = fleet.nodes.domains(key)
    homes = fleet.pods.node_of[filtered.scenario.split(pods)[0]]
    tally = np.bincount(domains.codes[homes[fleet.nodes.mask(among)[homes]]] + 1, minlength=len(domains.names) + 1)
    tally[0] = 0
    return tally[domains.codes[rows] + 1]


def _pod_affinity(filtered: FilterResults, rows: Column) -> Column | None:
    pod, scenario = filtered.pod, filtered.scenario
    terms = [*pod.preferred_affinity, *((-weight, term) for weight, term in pod.preferred_anti_affinity)]
    raw = np.zeros(len(rows), np.int64)
    for weight, term in terms:
        raw += weight * _in_same_domain(filtered, selected_pods(scenario.fleet, term), term.key, rows, scenario.nodes)
    low, high = int(raw.min()), int(raw.max())
    return (_BEST * ((raw - low) / max(high - low, 1))).astype(np.int64) if terms else None


def _spread(filtered: FilterResults, rows: Column) -> Column | None:
    soft = [spread for spread in filtered.pod.spreads if not spread.hard]
    if not soft:
        return None
    nodes, pods = filtered.scenario.fleet.nodes, filtered.scenario.fleet.pods
    labelled = filtered.scenario.nodes & ~union([~nodes.having.get(spread.key, 0) for spread in soft])
    scored = nodes.mask(labelled)[rows]
    raw = np.zeros(len(rows))
    for spread in soft:
        among = labelled & (filtered.attracted if spread.honours_affinity else -1)
        among &= ~union(list(filtered.taints.values())) if spread.honours_taints else -1
        matching = pods.selected(spread.selector or None, [filtered.pod.namespace])
        counts = _in_same_domain(filtered, matching[~pods.terminating[matching]], spread.key, rows, among)
        codes = nodes.domains(spread.key).codes[rows[scored]]
        domains = len(codes if spread.key == HOSTNAME else np.unique(codes))
        raw += counts * log(domains + 2) + spread.max_skew - 1
    rounded = np.floor(raw + 0.5).astype(np.int64)
    high = int(rounded.max(where=scored, initial=0))
    low = int(rounded.min(where=scored, initial=high))
    return np.where(scored, _BEST * (high + low - rounded) // high if high else _BEST, 0)
