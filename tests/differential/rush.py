"""One rush or drain on the real control plane: ask `plan`, let it all happen in a shuffled order, and compare."""

import copy
import itertools
import random
import time
from collections import Counter
from contextlib import suppress
from functools import partial

import deskfit
from deskfit.model.names import HOSTNAME
from deskfit.model.nodes import CORDON
from deskfit.model.pod_info import owner_of
from testbed import Refused, wait_for
from tests.differential.rush_cases import PROFILES, desktop
from tests.support.engine import GPU, node, workload

# A state counts as final when nothing has moved for this long. One that contradicts the plan gets longer to change.
QUIET = 0.6
PATIENCE = 15.0
_PROBE = "probe"
_serial = itertools.count()


class Disagreement(AssertionError):
    pass


class Rush:
    def __init__(self, plane, case):
        self.plane, self.case, self.namespace = plane, case, case.namespace
        self.tally = Counter()
        self._rng = random.Random(case.order)
        self._bare = {one["metadata"]["name"]: one for one in case.running if one["kind"] == "Pod"}
        self._uncreated = {}  # bare Pods that a quota has refused, or whose predecessor is still there
        self._evicting = []

    def run(self):
        """Raises Disagreement. Returns a count of what was compared."""
        try:
            self._build()
            case = self.case
            cluster = deskfit.Cluster.from_kubeconfig(self.plane.kubeconfig, profiles=PROFILES)
            asked = {"want": case.want, "lose": case.lose, "drain": case.drain, "add": case.add, "waves": case.waves}
            plan = cluster.plan(case.sleeping, namespace=self.namespace, **asked)
            self.tally[f"verdict {plan.verdict}"] += 1
            (self._in_waves if case.waves else self._at_once)(plan)
        finally:
            self._clear()
        return self.tally

    # Before

    def _build(self):
        plane, case = self.plane, self.case
        plane.add_namespace(self.namespace)
        plane.add_nodes([*case.nodes, node(_PROBE, gpus=0, taints=[_PROBE])])
        for obj in (*case.storage, *case.sleeping):
            plane.create(obj)
        claims = partial(plane.list, "PersistentVolumeClaim", self.namespace)
        wait_for(lambda: all(claim["status"].get("phase") == "Bound" for claim in claims()), "bound claims")
        self._await_nodes()
        for manifest in case.running:
            plane.create(manifest)
        self._settle()
        # Most of what found no room is given up, and the rest stays Pending.
        for kind, name in sorted({_owner(pod) for pod in self._pods() if not _node(pod)}):
            if self._rng.random() < 0.8:
                plane.delete(kind, name, self.namespace)
                wait_for(lambda owner=(kind, name): owner not in map(_owner, self._pods()), "pods to go")
        self._settle()
        for policy in case.policies:
            plane.create(policy)
        self._await_policies()

    def _await_nodes(self):
        """A pod that needs the latest change of a node shows that the scheduler has seen all before it."""
        mark = f"{_PROBE}-{next(_serial)}"
        self.plane.patch("Node", _PROBE, {"metadata": {"labels": {_PROBE: mark}}})
        rules = {"nodeSelector": {_PROBE: mark}, "tolerations": [{"key": _PROBE, "operator": "Exists"}]}
        self.plane.create(workload(1, 0, kind="Pod", name=mark, **rules))
        self.plane.node_of(mark)
        self.plane.delete("Pod", mark)
        time.sleep(0.1)  # and the webhook

    def _await_policies(self):
        def counted():
            pods = self._pods()
            gpus = sum(int(pod["spec"]["containers"][0]["resources"].get("limits", {}).get(GPU, 0)) for pod in pods)
            quotas, budgets = (self.plane.list(one, self.namespace) for one in ("ResourceQuota", "PodDisruptionBudget"))
            return all(one["status"].get("used") == {f"requests.{GPU}": str(gpus)} for one in quotas) and all(
                one["status"].get("observedGeneration") and one["status"]["currentHealthy"] == _healthy(one, pods)
                for one in budgets
            )

        wait_for(counted, "the status of quotas and budgets")

    # The event

    def _at_once(self, plan):
        before = {pod["metadata"]["name"]: pod for pod in self._pods()}
        for name in plan.lost:
            self.plane.delete("Node", name)
        self._cordon(plan.drained, True)
        self._await_nodes()
        # Only now, or Pending pods would take the new nodes while the old ones are still there.
        models = [one for one in self.case.nodes if f"node/{one['metadata']['name']}" in self.case.add]
        self.plane.add_nodes(_copy_of(model, name) for model in models for name in plan.added)
        self._await_nodes()
        steps = [partial(self._lose, pod) for pod in before.values() if _node(pod) in plan.lost]
        steps += [partial(self._evict, pod) for pod in before.values() if _node(pod) in plan.drained]
        steps += [partial(self._wake, one) for one in self.case.sleeping]
        for name, count in self.case.want.items():
            steps += [partial(self._start, desktop(self.namespace, f"want-{name}-{n}", name)) for n in range(count)]
        self._play(steps)
        self._settle(lambda: self._faults(plan, before))
        if faults := self._faults(plan, before):
            raise Disagreement("; ".join(faults))
        self._score(plan, before)

    def _in_waves(self, plan):
        """After each wave that the plan is certain of, no more pods wait than before, and its nodes are empty."""
        for wave in plan.waves:
            self._await_policies()
            waiting = {pod["metadata"]["uid"] for pod in self._pods() if not _node(pod)}
            self._cordon(wave.nodes, True)
            self._await_nodes()
            self._play([partial(self._evict, pod) for pod in self._pods() if _node(pod) in wave.nodes])

            def stuck(wave=wave, waiting=waiting):
                late = (pod for pod in self._pods() if _node(pod) in ("", *wave.nodes))
                return [pod["metadata"]["name"] for pod in late if pod["metadata"]["uid"] not in waiting]

            self._settle(stuck if wave.certain else list)
            kind = "certain" if wave.certain else "uncertain"
            self.tally[f"waves, {kind}"] += 1
            if left := stuck():
                if wave.certain:
                    raise Disagreement(f"the wave {wave.nodes} left {left} without a node")
                self.tally["waves, uncertain, that left a pod"] += 1
                return
            self._cordon(wave.nodes, False)

    def _play(self, steps):
        self._rng.shuffle(steps)
        for step in steps:
            step()
            if not self.case.burst:
                self._settle(quiet=0)

    def _cordon(self, names, cordoned):
        """With the taint that the node controller would add."""
        for name in names:
            taints = [one for one in self.plane.get("Node", name)["spec"].get("taints", []) if one["key"] != CORDON.key]
            spec = {"unschedulable": cordoned, "taints": taints + [CORDON._asdict()] * cordoned}
            self.plane.patch("Node", name, {"spec": spec})

    def _lose(self, pod):
        self.plane.delete("Pod", pod["metadata"]["name"], self.namespace)
        self._restart(pod)

    def _evict(self, pod):
        name = pod["metadata"]["name"]
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        if self.plane.http.post(self.plane.path("Pod", name, self.namespace) + "/eviction", json=eviction).is_success:
            self._restart(pod)
        else:
            self._evicting.append(pod)

    def _restart(self, pod):
        if manifest := self._bare.get(pod["metadata"]["name"]):
            self._start(manifest)

    def _start(self, manifest):
        try:
            self.plane.create(manifest)
        except Refused as error:
            if error.status not in (403, 409):
                raise
            self._uncreated[manifest["metadata"]["name"]] = manifest

    def _wake(self, manifest):
        self.plane.patch(manifest["kind"], manifest["metadata"]["name"], {"spec": {"replicas": 1}}, self.namespace)

    def _settle(self, faults=list, quiet=QUIET):
        """Waits until nothing moves. Meanwhile it tries again what was refused, as kubectl drain and a portal do."""
        last, since, began = None, time.monotonic(), time.monotonic()
        while time.monotonic() - began < 180:
            evicting, uncreated, self._evicting, self._uncreated = self._evicting, self._uncreated, [], {}
            for pod in evicting:
                self._evict(pod)
            for manifest in uncreated.values():
                self._start(manifest)
            pods = self._pods()
            state = sorted((pod["metadata"]["uid"], _node(pod)) for pod in pods)
            if state != last or not all(map(_is_at_rest, pods)):
                last, since = state, time.monotonic()
            if all(map(_is_at_rest, pods)) and (still := time.monotonic() - since) >= quiet:
                if quiet and still < 2 * quiet:
                    self._await_policies()
                elif still > PATIENCE or not faults():
                    return
                else:
                    self._nudge(pods)
            time.sleep(0.1 if quiet else 0.02)
        raise TimeoutError("the pods do not settle")

    def _nudge(self, pods):
        """The scheduler may leave a refused pod alone for five minutes, and a controller backs off after a quota."""
        touched = {"metadata": {"annotations": {"nudged": str(next(_serial))}}}
        for owner in (*self.plane.list("ReplicaSet", self.namespace), *self.plane.list("StatefulSet", self.namespace)):
            self.plane.patch(owner["kind"], owner["metadata"]["name"], touched, self.namespace)
        for pod in (pod for pod in pods if not _node(pod)):
            with suppress(Refused):
                relabelled = {"metadata": {"labels": {"nudged": str(next(_serial))}}}
                self.plane.patch("Pod", pod["metadata"]["name"], relabelled, self.namespace)
        time.sleep(1)

    # After

    def _pods(self):
        return self.plane.list("Pod", self.namespace)

    def _observed(self, plan, before):
        """How many have a node: of each wanted entry, and of each group of interchangeable displaced pods."""
        old = {pod["metadata"]["uid"] for pod in before.values()}
        pods = self._pods()
        new = [pod for pod in pods if _node(pod) and pod["metadata"]["uid"] not in old]
        wanted = [
            sum(_owner(pod) == (one.kind, one.name) for pod in new)
            if one.kind
            else sum(pod["metadata"]["name"].startswith(f"want-{one.profile}-") for pod in new)
            for one in plan.wanted
        ]
        groups = {}
        for one in plan.displaced:
            groups.setdefault(_seat(before[one.name]), []).append(one)
        moved = Counter(map(_seat, new))
        staying = Counter(_seat(pod) for pod in pods if _node(pod) in plan.drained)
        return wanted, [(members, moved[seat], staying[seat]) for seat, members in groups.items()]

    def _faults(self, plan, before):
        wanted, groups = self._observed(plan, before)
        faults = [
            f"{one.name or one.profile}: {placed} placed, not {tuple(one.placed)}"
            for one, placed in zip(plan.wanted, wanted, strict=True)
            if not one.placed.at_least <= placed <= one.placed.at_most
        ]
        for members, moved, staying in groups:
            said = Counter(one.outcome for one in members)
            in_range = said["moves"] <= moved <= said["moves"] + said["may-move"]
            if not in_range or staying > said["blocked"] + said["may-move"]:
                faults.append(f"{members[0].name}: {moved} moved and {staying} stayed, not {dict(said)}")
        unplaced = self._unplaced(plan, wanted, groups)
        if unplaced < plan.shortfall or (unplaced and plan.verdict == "fits"):
            faults.append(f"{unplaced} got no node, but the plan said {plan.verdict}, at least {plan.shortfall}")
        return faults

    def _unplaced(self, plan, wanted, groups):
        total = sum(one.count for one in plan.wanted) + len(plan.displaced)
        return total - sum(wanted) - sum(moved for _, moved, _ in groups)

    def _score(self, plan, before):
        wanted, groups = self._observed(plan, before)
        for one, placed in zip(plan.wanted, wanted, strict=True):
            kind = "exact" if one.placed.at_least == one.placed.at_most else "a range"
            self.tally[f"wanted entries, {kind}"] += 1
            if kind != "exact":
                self.tally[f"wanted entries, a range, likely off by {abs(one.likely - placed)}"] += 1
        self.tally.update(f"displaced pods, {one.outcome}" for one in plan.displaced)
        error = abs(plan.likely_shortfall - self._unplaced(plan, wanted, groups))
        self.tally[f"plans, likely shortfall off by {error}"] += 1
        self.tally["pods"] += sum(one.count for one in plan.wanted) + len(plan.displaced)

    def _clear(self):
        plane = self.plane
        for kind in ("PodDisruptionBudget", "Deployment", "ReplicaSet", "StatefulSet"):
            plane.delete(kind, namespace=self.namespace)
        plane.delete("Namespace", self.namespace)  # from here on, no controller can make another pod in it
        wait_for(lambda: plane.delete("Pod", namespace=self.namespace) or not self._pods(), "the pods to go")
        for kind in ("PersistentVolumeClaim", "PersistentVolume", "Node"):
            plane.delete(kind, namespace=self.namespace)


def _node(pod):
    return pod["spec"].get("nodeName", "")


def _owner(pod):
    return tuple(owner_of(pod, pod["metadata"]["name"], pod["metadata"]["labels"]))


def _seat(pod):
    """A Deployment's pods stand in for each other. Any other comes back under its own name."""
    return _owner(pod) if _owner(pod)[0] == "Deployment" else pod["metadata"]["name"]


def _is_at_rest(pod):
    if "deletionTimestamp" in pod["metadata"]:
        return False
    if _node(pod):
        return pod["status"]["phase"] == "Running"
    return any(one["type"] == "PodScheduled" for one in pod["status"].get("conditions", []))


def _healthy(budget, pods):
    labels = budget["spec"]["selector"].get("matchLabels", {})
    return sum(bool(_node(pod)) and labels.items() <= pod["metadata"]["labels"].items() for pod in pods)


def _copy_of(model, name):
    twin = copy.deepcopy(model)
    twin["metadata"]["name"] = twin["metadata"]["labels"][HOSTNAME] = name
    return twin
