"""One seeded history: the steps that an operator and the users take, and what must hold after each."""

import copy
import random
from dataclasses import replace

import yaml

from deskfit.model.names import EXEMPT_ANNOTATION, OVERRIDE_ANNOTATION, PROFILE_LABEL, ZONE
from deskfit.model.nodes import Toleration
from deskfit.model.pods import parse_pod
from deskfit.model.selectors import NodeTerm, Requirement
from tests.devices.builders import DEVICE_KINDS, HAS_DRA
from tests.history import desktops
from tests.history.desktops import FIXTURES, GPU, MODEL, NAMESPACE
from tests.history.state import State, image_of, name_of
from tests.support.engine import EVERY_KIND, engine_of

STEPS = 12
_FORCED = "forced through, to see it fall short"
_TAINTS = ("example.org/repair", "node.kubernetes.io/disk-pressure")  # a lasting one and a passing one
_LISTED = (*EVERY_KIND, "CSINode", "CSIDriver", *DEVICE_KINDS)
_FEATURES = {
    "a quota": 0.5,
    "DRA": 0.4 * HAS_DRA,
    "a pool": 0.25,
    "preemption": 0.4,
}  # the share of histories with each


class Disagreement(AssertionError):
    pass


class History:
    def __init__(self, stage, seed):
        self.stage, self.tally, self.seed = stage, stage.tally, seed
        self.random = random.Random(seed)
        self.draws = {name for name, share in _FEATURES.items() if self.random.random() < share}
        claimed = self.random.sample(sorted(desktops.CARDS), self.random.randint(1, 2)) if "DRA" in self.draws else []
        plain = [model for model in desktops.MODELS if model not in ("cpu", *desktops.CARDS)]
        self.models = [*claimed, *self.random.sample(plain, 3 - len(claimed))] * 2 + ["cpu"]
        self.log = []
        self.before = self.state = State(stage.mirror)  # at rest: when the step began, and now
        self.manifest = None  # the workload as the last step sent it
        self._serial = 0
        self._nodes = {}  # all that were ever added
        self._earlier = {}  # each workload's last template

    def run(self):
        """Raises Disagreement."""
        weights = {
            self.create: 4, self.scale: 3, self.sleep_or_wake: 3, self.edit: 4, self.roll_back: 2, self.cordon: 2,
            self.taint: 2, self.evict: 2, self.add_node: 2, self.delete_node: 1, self.edit_profile: 2,
        }  # fmt: skip
        try:
            self._build()
            drawn = self.random.choices(list(weights), list(weights.values()), k=STEPS - 2)
            for step in (self.create, self.create, *drawn):
                self._begin()
                step()
        finally:
            present = State(self.stage.mirror).objects["Node"]
            self.stage.clear([node for name, node in self._nodes.items() if name not in present])

    def report(self):
        """The steps so far, and the cluster before and after the last."""
        return {
            "steps.txt": "\n".join(self.log) + "\n",
            "before.yaml": yaml.safe_dump_all(self._objects(self.before)),
            "after.yaml": yaml.safe_dump_all(self._objects(self.state)),
            "manifest.yaml": yaml.safe_dump(self.manifest),
        }

    def _objects(self, state):
        return [*FIXTURES, *self.stage.priority_classes, *state.each(*state.objects)]

    def _build(self):
        for _ in range(self.random.randint(4, 7)):
            self._add_node()
        present = [node["metadata"]["labels"][MODEL] for node in self._nodes.values()]
        for name in ("first", "second"):
            self.stage.create(
                desktops.draw_profile(self.random, name, present if set(present) != {"cpu"} else self.models)
            )
        self.tally.update(f"histories with {feature}" for feature in self.draws)
        if "a pool" in self.draws:
            self.stage.create(desktops.draw_pool(self.random))
        if "a quota" in self.draws:
            self.stage.create(quota := desktops.draw_quota(self.random, self.models))
            self.draws |= {"preemption"} if "scopeSelector" in quota["spec"] else set()
        self.state = self.stage.settle()

    def _begin(self):
        with self.stage.mirror.changed:
            self.stage.mirror.forget()
        self.before = self.state

    def _did(self, step, what):
        self.tally[f"step: {step}"] += 1
        self.log.append(f"{step} {what}")

    def _name(self, prefix):
        self._serial += 1
        return f"{prefix}{self.seed}-{self._serial}"

    # Steps on workloads

    def create(self):
        profile = self.random.choice(["first", "second"])
        is_high = "preemption" in self.draws and self.random.random() < 0.4
        *needed, workload = desktops.draw_workload(self.random, self._name("w"), profile, is_high)
        for obj in needed:
            self.stage.create(obj)
            self.before = self.state = self.stage.settle()
        self._did("create", f"{workload['kind']} {name_of(workload)} of {workload['spec']['replicas']}")
        self._change(None, workload, self.stage.create)

    def scale(self):
        shared = [one for one in self.state.workloads if "volumes" not in one["spec"]["template"]["spec"]]
        workload = self.random.choice(shared or self.state.workloads)
        self._scale("scale", workload, self.random.randint(1, 4) if shared else 1 - workload["spec"]["replicas"])

    def sleep_or_wake(self):
        asleep = [workload for workload in self.state.workloads if not workload["spec"]["replicas"]]
        if asleep:
            self._scale("wake", self.random.choice(asleep), 1)
        else:
            self._scale("sleep", self.random.choice(self.state.workloads), 0)

    def _scale(self, step, old, replicas):
        def send(new):
            if EXEMPT_ANNOTATION in new["metadata"].get("annotations", {}):
                return self._replace(new)
            return self.stage.patch(old, {"spec": {"replicas": replicas}}, "/scale")

        self._did(step, f"{name_of(old)} from {old['spec']['replicas']} to {replicas}")
        self._change(old, {**old, "spec": {**old["spec"], "replicas": replicas}}, send)

    def edit(self):
        healthy = [one for one in self.state.workloads if 0 < one["spec"]["replicas"] == self.state.running(one)]
        old = self.random.choice(healthy if healthy and self.random.random() < 0.7 else self.state.workloads)
        template = copy.deepcopy(old["spec"]["template"])
        container = template["spec"]["containers"][0]
        container["image"] = self._name("desktop:")
        part = self.random.choice(["image", "image", "cpu", "profile", "zone", *self.draws & {"preemption"}])
        if part == "cpu":
            container["resources"] = {"requests": {"cpu": desktops.draw_cpu(self.random)}}
        elif part == "profile":
            labels = template["metadata"]["labels"]
            labels[PROFILE_LABEL] = "second" if labels[PROFILE_LABEL] == "first" else "first"
        elif part == "preemption" and not template["spec"].pop("priorityClassName", None):
            template["spec"]["priorityClassName"] = desktops.HIGH
        elif part == "zone" and not template["spec"].pop("nodeSelector", None):
            template["spec"]["nodeSelector"] = {ZONE: self.random.choice(desktops.ZONES)}
        self._did("edit", f"the {part} of {name_of(old)}")
        self._roll(old, template)

    def roll_back(self):
        edited = [workload for workload in self.state.workloads if name_of(workload) in self._earlier]
        if not edited:
            return self.edit()
        old = self.random.choice(edited)
        self._did("roll back", name_of(old))
        return self._roll(old, self._earlier[name_of(old)])

    def _roll(self, old, template):
        self._earlier[name_of(old)] = old["spec"]["template"]
        self._change(old, {**old, "spec": {**old["spec"], "template": template}}, self._replace)

    def _replace(self, new):
        annotations = {"op": "add", "path": "/metadata/annotations", "value": new["metadata"].get("annotations", {})}
        return self.stage.patch(new, [annotations, {"op": "replace", "path": "/spec", "value": new["spec"]}])

    def evict(self):
        desks = [pod for pod in self.state.bound if PROFILE_LABEL in pod["metadata"]["labels"]]
        if not desks:
            return self.add_node()
        pod = self.random.choice(desks)
        self._did("evict", name_of(pod))
        self.stage.evict(pod)
        return self._settle()

    # Steps on the cluster

    def cordon(self):
        node = self._some_node(lambda node: node["spec"].get("unschedulable"))
        closed = not node["spec"].get("unschedulable")
        self._did("cordon" if closed else "uncordon", name_of(node))
        self.stage.patch(node, {"spec": {"unschedulable": closed}})
        self._settle()

    def taint(self):
        node = self._some_node(lambda node: any(taint["key"] != GPU for taint in node["spec"].get("taints", ())))
        taints = node["spec"].get("taints", [])
        kept = [taint for taint in taints if taint["key"] == GPU]
        added = [{"key": self.random.choice(_TAINTS), "effect": "NoSchedule"}] if kept == taints else []
        self._did("taint" if added else "untaint", f"{name_of(node)} {added}")
        self.stage.patch(node, {"spec": {"taints": kept + added}})
        self._settle()

    def _some_node(self, is_marked):
        """Often one on which an earlier step can be undone."""
        nodes = self.state.each("Node")
        marked = list(filter(is_marked, nodes))
        return self.random.choice(marked if marked and self.random.random() < 0.6 else nodes)

    def add_node(self):
        self._did("add a node", self._add_node())
        self._settle()

    def _add_node(self):
        name = f"n{len(self._nodes)}"
        *published, self._nodes[name] = desktops.draw_node(self.random, name, self.models)
        for obj in (*published, self._nodes[name]):
            self.stage.create(obj)
        return name

    def delete_node(self):
        if len(self.state.objects["Node"]) == 1:
            return self.add_node()
        node = self.random.choice(self.state.each("Node"))
        self._did("delete a node", name_of(node))
        self._nodes.setdefault(name_of(node), node | {"metadata": node["metadata"] | {"resourceVersion": None}})
        self.stage.delete_node(node)
        return self._settle()

    def edit_profile(self):
        old = self.random.choice(self.state.each("DesktopProfile"))
        self.manifest = desktops.draw_profile(self.random, name_of(old), self.models)
        self._did("edit a profile", f"{name_of(old)} to {self.manifest['spec']}")
        patch = [{"op": "replace", "path": "/spec", "value": self.manifest["spec"]}]
        denial = self.stage.patch(old, patch).denial
        if denial:
            forcing = {"op": "add", "path": "/metadata/annotations", "value": {OVERRIDE_ANNOTATION: _FORCED}}
            self._expect(not self.stage.patch(old, [*patch, forcing]).denial, "the override was denied")
            self.stage.patch(old, {"metadata": {"annotations": None}})
        self._settle()
        if denial:
            self._check_broken_profile(name_of(old), denial)

    # What must hold

    def _expect(self, holds, otherwise):
        if not holds:
            raise Disagreement(f"step {len(self.log)} ({self.log[-1]}): {otherwise}")

    def _settle(self):
        self.state = self.stage.settle()
        if any(map(self._was_overtaken, self._stranded())):
            self.tally["left to reseat: a sibling overtook a Pod that waited for its claim"] += 1
            self.stage.reseat()
            self.state = self.stage.settle()
        self._check_seats()

    def _was_overtaken(self, stranded):
        pod, _ = stranded
        siblings = [
            one for one in self.state.bound if one["metadata"]["labels"]["app"] == pod["metadata"]["labels"]["app"]
        ]
        is_kept_out = "anti-affinity" in str(pod["status"].get("conditions"))
        return "resourceClaims" in pod["spec"] and is_kept_out and any(map(self._is_new, siblings))

    def _is_new(self, pod):
        return pod["metadata"]["uid"] not in {one["metadata"]["uid"] for one in self.before.each("Pod")}

    def _change(self, old, new, send):
        """The webhook decides. The engine is asked too, for the numbers that an admission response does not hold."""
        self.manifest = new
        judgement = engine_of(*self._objects(self.state), listed=_LISTED).judge(new, old=old)
        self.log[-1] += f": {judgement.verdict} {tuple(judgement.placed)}, rollout {judgement.rollout}"
        answer = send(new)
        if answer.denial:
            annotations = new["metadata"].get("annotations", {}) | {EXEMPT_ANNOTATION: _FORCED}
            forced = send({**new, "metadata": {**new["metadata"], "annotations": annotations}})
            self._expect(not forced.denial, f"the exemption was denied: {forced.denial}")
            self.stage.patch(new, {"metadata": {"annotations": {EXEMPT_ANNOTATION: None}}})
        self._settle()
        rolls = old is not None and old["spec"]["template"] != new["spec"]["template"]
        if old and not rolls and new["spec"]["replicas"] <= old["spec"]["replicas"]:
            self._expect(not answer.denial, f"a scale-down was denied: {answer.denial}")
        elif rolls and self._let_in_another_workloads_pod(new):
            self.tally["not checked: the update freed quota for a Pod that did not exist"] += 1
        elif new["spec"]["replicas"]:
            self._check_outcome(new, judgement, answer, rolls=rolls)

    def _let_in_another_workloads_pod(self, workload):
        refused = {
            one["spec"]["template"]["metadata"]["labels"]["app"]
            for one in self.before.short_of_pods
            if name_of(one) in self.before.refused
        }
        admitted = {pod["metadata"]["labels"]["app"] for pod in filter(self._is_new, self.state.bound)}
        return bool(refused & admitted - {name_of(workload)})

    def _check_outcome(self, workload, judgement, answer, *, rolls):
        wanted, running = workload["spec"]["replicas"], self.state.running(workload, updated=rolls)
        outcome = f"{running} of {wanted} run"
        self.tally[f"verdict: {judgement.verdict}"] += 1
        if answer.denial:
            self.tally["checked: a denied change falls short"] += 1
            self._expect(self.state.running(workload, updated=True) < wanted, f"{outcome}, but {answer.denial}")
        elif not answer.warnings:
            self.tally["checked: a change admitted in silence comes true"] += 1
            self._expect(running >= wanted, f"{outcome}, and the webhook gave no warning")
        if rolls and judgement.rollout == "completes":
            self.tally["checked: completes comes true"] += 1
            self._expect(running == wanted, f"{outcome} the new template")
        # With no attach controller here, a volume for one node holds no rollout up.
        elif rolls and judgement.rollout == "stuck" and "volumes" not in workload["spec"]["template"]["spec"]:
            self.tally["checked: stuck comes true"] += 1
            self._expect(running < wanted, f"{outcome} the new template")
        elif not rolls and judgement.verdict == "fits":
            self.tally["checked: fits comes true"] += 1
            self._expect(running >= wanted, outcome)
        if not rolls and all(
            image_of(pod) == image_of(workload["spec"]["template"]) for pod in self.state.pods_of(workload)
        ):
            self.tally["checked: the count is within placed"] += 1
            most = wanted if self._has_grown else judgement.placed.at_most  # the bounds are for the nodes of the moment
            self._expect(judgement.placed.at_least <= running <= most, outcome)

    @property
    def _has_grown(self):
        new = self.state.objects["Node"].keys() - self.before.objects["Node"].keys()
        return any(name.startswith("pool-") for name in new)

    def _check_broken_profile(self, name, denial):
        """The denial is about the pods that replace the running ones, so those are all deleted."""
        users = [
            one for one in self.state.workloads if one["spec"]["template"]["metadata"]["labels"][PROFILE_LABEL] == name
        ]
        self._begin()
        for pod in (pod for workload in users for pod in self.state.pods_of(workload)):
            self.stage.delete(pod)
        self._settle()
        self.tally["checked: a denied profile edit breaks a workload"] += 1
        short = any(self.state.running(one, updated=True) < one["spec"]["replicas"] for one in users)
        self._expect(short, f"all of its workloads run again, but {denial}")

    def _check_seats(self):
        self.tally["checked: a Pending desktop had no free seat"] += len(self._newly_pending())
        for pod, seat in self._stranded():
            self._expect(False, f"{name_of(pod)} is Pending beside {seat}")

    def _newly_pending(self):
        return [] if self._has_grown else list(filter(self._is_new, self.state.pending))

    def _stranded(self):
        """A seat was free at a Pod's admission if it is free even beside every pod that had a node during the step."""
        before, after = self.before, self.state
        limited = {key.removeprefix("requests.") for one in after.each("ResourceQuota") for key in one["spec"]["hard"]}
        limited |= {desktops.CLAIMED} if desktops.CLASS_QUOTA in limited else set()
        for pod in self._newly_pending():
            shape = parse_pod(pod, NAMESPACE)
            profile = after.objects["DesktopProfile"][shape.labels[PROFILE_LABEL]]
            for resource, models in (seat for seat in desktops.seats_of(profile) if seat[0] not in limited):
                other = _asking_for(shape, resource, models)
                free = before.open_nodes(other) & after.open_nodes(other) & after.open_nodes(other, after.ever_bound)
                if free:
                    yield pod, f"{resource or 'a CPU seat'} on {sorted(free)}"


def _asking_for(pod, resource, models):
    requests = {name: amount for name, amount in pod.requests.items() if "/" not in name}
    suitable = NodeTerm((Requirement(MODEL, "In", tuple(models)),))
    tolerations = (*pod.tolerations, Toleration(GPU, "Exists", "", "")) if resource else pod.tolerations
    return replace(
        pod, requests=requests | ({resource: 1} if resource else {}), node_terms=(suitable,), tolerations=tolerations
    )
