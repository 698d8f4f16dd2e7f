"""One scenario on the real control plane: ask deskfit, apply the manifest, and compare with what happens."""

import copy
import time
from collections import Counter
from contextlib import suppress

import jsonpatch

from deskfit.model.names import PROFILE_LABEL
from deskfit.model.nodes import Taint
from testbed import Refused, wait_for
from tests.devices.builders import DEVICE_KINDS
from tests.devices.scenarios import DEVICE_QUOTA, DRA_PROFILES
from tests.support.engine import EVERY_KIND, engine_of
from tests.support.scenarios import PROFILES, template_of

# A result counts as final when nothing has moved for this long. One that contradicts deskfit gets longer to change.
QUIET = 1.0
PATIENCE = 15.0


class Disagreement(AssertionError):
    pass


class Trial:
    def __init__(self, plane, scenario):
        self.plane, self.scenario, self.namespace = plane, scenario, scenario.namespace
        self.kind = scenario.workload["kind"]
        self.tally = Counter()
        self.applied = scenario.workload
        self.has_claims = "claims" in scenario.features

    def run(self):
        """Raises Disagreement. Returns a count of what was compared."""
        try:
            self._build()
            self._compare()
        finally:
            self._clear()
        return self.tally

    def _compare(self):
        workload = self.scenario.workload
        judgement = self._judge(workload)
        self.tally[f"verdict {judgement.verdict}"] += 1
        self._create(workload)
        placed = self._expect_placed(judgement, "the workload")
        if placed == judgement.replicas:
            if self.scenario.update:
                self._update(judgement)
        elif judgement.verdict == "impossible" and self._could_improve():
            self._best_case(judgement)
        elif fix := next((fix for finding in judgement.findings for fix in finding.fixes), None):
            self._try_fix(fix)

    def _create(self, workload):
        try:
            self.plane.create(workload)
        except Refused as error:
            if "exceeded quota" not in str(error):  # a bare Pod meets the quota at once
                raise

    def _judge(self, manifest, old=None):
        kinds = (*EVERY_KIND, *(DEVICE_KINDS if self.has_claims else ()))
        objects = [obj for kind in ("Node", "Namespace", *kinds) for obj in self.plane.list(kind)]
        return engine_of(*PROFILES, *DRA_PROFILES, *objects, listed=kinds).judge(manifest, old=old)

    def _expect_placed(self, judgement, what):
        least, most = judgement.placed
        placed = self._settle(judgement.replicas, lambda count: count >= least)
        self.tally["counts"] += 1
        self.tally["counts exact"] += least == most
        if not least <= placed <= most:
            raise Disagreement(f"{what}: {placed} placed, deskfit said {least} to {most}")
        return placed

    def _update(self, first):
        old, new = self.scenario.workload, self.scenario.update
        second = self._judge(new, old)
        self.applied = new
        changed = {"template": template_of(new)} | {k: v for k, v in new["spec"].items() if k == "replicas"}
        patch = [{"op": "replace", "path": f"/spec/{key}", "value": value} for key, value in changed.items()]
        self.plane.patch(self.kind, "desk", patch, self.namespace)
        if "scale-up" in self.scenario.features:
            self.tally["scale-ups"] += 1
            self._expect_placed(second, "the scale-up")
            return
        claims = [second.rollout] + ([] if "changed shape" in self.scenario.features else [first.rollout])
        done = self._settle(second.replicas, lambda n: n == second.replicas or "completes" not in claims, revised=True)
        ending = "completes" if done == second.replicas else "stuck"
        if done > second.placed.at_most:
            raise Disagreement(f"the update: {done} placed, deskfit said at most {second.placed.at_most}")
        for claim in filter(None, claims):
            self.tally["rollouts"] += 1
            self.tally["rollouts decided"] += claim != "uncertain"
            if claim not in (ending, "uncertain"):
                raise Disagreement(f"the rollout: it {ending}, deskfit said {claims}")

    def _could_improve(self):
        features = self.scenario.features
        return {"passing taint", "cordon"} & features or any(obj["kind"] == "Pod" for obj in self.scenario.cluster)

    def _best_case(self, judgement):
        """What was denied has to fall short even on an empty, healthy cluster."""
        self._remove_workload()
        for namespace in (self.namespace, f"{self.namespace}-b"):
            self.plane.delete("Pod", namespace=namespace)
        for node in self.plane.list("Node"):
            taints = [taint for taint in node["spec"].get("taints", []) if not Taint(taint["key"], "", "").passing]
            self.plane.patch("Node", node["metadata"]["name"], {"spec": {"taints": taints, "unschedulable": False}})
        self._await_quotas()
        self._create(self.scenario.workload)
        placed = self._settle(judgement.replicas, lambda _: True)
        self.tally["denials retried"] += 1
        if placed > judgement.replicas - judgement.unplaceable and self.kind != "DaemonSet":
            raise Disagreement(f"a false rejection: {placed} of {judgement.replicas} placed on the emptied cluster")

    def _try_fix(self, fix):
        self._remove_workload()
        self._await_quotas()
        self.applied = jsonpatch.apply_patch(copy.deepcopy(self.scenario.workload), fix.patch)
        replicas = self._judge(self.applied).replicas
        self.plane.create(self.applied)
        self.tally["fixes"] += 1
        if (placed := self._settle(replicas, lambda count: count == replicas)) != replicas:
            raise Disagreement(f"the fix {fix.summary!r}: {placed} of {replicas} placed")

    def _own_pods(self):
        return self.plane.list("Pod", self.namespace, labels="app=desk")

    def _settle(self, wanted, is_expected, *, revised=False):
        """How many pods (of the new revision) have a node once nothing moves any more."""
        last, since, retried = None, time.monotonic(), False
        while True:
            pods = self._own_pods()
            bound = [pod for pod in pods if pod["spec"].get("nodeName")]
            state = sorted((pod["metadata"]["uid"], pod["status"]["phase"], _is_leaving(pod)) for pod in bound)
            count = sum(not _is_leaving(pod) and (not revised or _is_revised(pod)) for pod in bound)
            waiting = [pod for pod in pods if not pod["spec"].get("nodeName")]
            if state != last:
                last, since, retried = state, time.monotonic(), False
            calm = all(phase == "Running" and not leaving for _, phase, leaving in state)
            if calm and all(_was_refused(pod) or self._lacks_claim(pod) for pod in waiting):
                if count == wanted == len(pods):
                    return count
                quiet = time.monotonic() - since
                if quiet > (QUIET if is_expected(count) else PATIENCE):
                    if retried or not (waiting or "quota" in self.scenario.features):
                        return count
                    self._renew(waiting)
                    self._wake_controllers()
                    since, retried = time.monotonic(), True
            if time.monotonic() - since > 120:
                raise TimeoutError("the pods do not settle")
            time.sleep(0.1)

    def _lacks_claim(self, pod):
        """Over a quota on devices, a pod gets no claim and no condition."""
        return "claim quota" in self.scenario.features and not pod["status"].get("resourceClaimStatuses")

    def _renew(self, pods):
        """The scheduler may not look at a refused pod again for five minutes, even if it now fits."""
        for pod in pods:
            with suppress(Refused):
                if self.kind == "Job":  # or the pod counts as failed, and the Job backs off
                    self.plane.patch("Pod", pod["metadata"]["name"], {"metadata": {"finalizers": None}}, self.namespace)
                self.plane.delete("Pod", pod["metadata"]["name"], self.namespace)
        if self.kind == "Pod" and pods:
            self.plane.create(self.applied)

    def _wake_controllers(self):
        """One whose pod a quota has refused backs off for minutes, even if the quota now has room."""
        kind = "ReplicaSet" if self.kind == "Deployment" else self.kind
        for owner in self.plane.list(kind, self.namespace) if kind != "Pod" else ():
            touched = {"metadata": {"annotations": {"woken": str(time.monotonic())}}}
            self.plane.patch(kind, owner["metadata"]["name"], touched, self.namespace)

    def _build(self):
        for obj in self.scenario.cluster:
            self.plane.create(obj)
            if obj["kind"] == "Pod" and "nodeName" not in obj["spec"]:
                self._await_holder(obj["metadata"])
        claims = lambda: self.plane.list("PersistentVolumeClaim", self.namespace)  # noqa: E731
        wait_for(lambda: all(claim["status"].get("phase") == "Bound" for claim in claims()), "bound claims")
        self._await_quotas()
        if PROFILE_LABEL in template_of(self.scenario.workload)["metadata"]["labels"]:
            time.sleep(0.2)  # for the webhook's view of the new nodes

    def _await_holder(self, metadata):
        """Only the scheduler allocates devices, so a pod that is to hold some has to pass through it."""
        where = "Pod", metadata["name"], metadata["namespace"]
        wait_for(lambda: (pod := self.plane.get(*where))["spec"].get("nodeName") or _was_refused(pod), "a holder")
        if not self.plane.get(*where)["spec"].get("nodeName"):
            self.plane.delete(*where)

    def _await_claims(self):
        """A claim is released, or deleted, a moment after its pod has gone."""

        def settled():
            pods = {pod["metadata"]["uid"] for pod in self.plane.list("Pod")}
            return all(
                all(one["uid"] in pods for one in claim["metadata"].get("ownerReferences", []))
                and all(one["uid"] in pods for one in claim["status"].get("reservedFor", []))
                for claim in self.plane.list("ResourceClaim")
            )

        wait_for(settled, "claims to be released")

    def _await_quotas(self):
        if self.has_claims:
            self._await_claims()

        def counted():
            pods = self.plane.list("Pod", self.namespace)
            gpus = sum("limits" in pod["spec"]["containers"][0]["resources"] for pod in pods)
            return all(
                quota["status"].get("used") in ({"pods": str(len(pods))}, {"requests.nvidia.com/gpu": str(gpus)})
                or quota["status"].get("used") == {DEVICE_QUOTA: "0"}  # the holders are in the other namespace
                for quota in self.plane.list("ResourceQuota", self.namespace)
            )

        wait_for(counted, "the quota's status")

    def _remove_workload(self):
        if self.kind != "Pod":
            self.plane.delete(self.kind, namespace=self.namespace)

        def gone():
            self.plane.delete("ReplicaSet", namespace=self.namespace)
            pods = self._own_pods()
            for pod in pods:
                with suppress(Refused):
                    self.plane.delete("Pod", pod["metadata"]["name"], self.namespace)
            return not pods and not self.plane.list("ReplicaSet", self.namespace)

        for _ in range(2):  # a controller may make one last pod
            wait_for(gone, "the workload to go")
            time.sleep(0.1)

    def _clear(self):
        self._remove_workload()
        for namespace in (self.namespace, f"{self.namespace}-b"):
            for kind in ("Pod", "ResourceQuota", "PersistentVolumeClaim"):
                self.plane.delete(kind, namespace=namespace)
        if self.has_claims:
            self._await_claims()
        for kind in ("PersistentVolume", "Node", *(("ResourceSlice", "DeviceClass") if self.has_claims else ())):
            self.plane.delete(kind)


def _is_leaving(pod):
    return "deletionTimestamp" in pod["metadata"]


def _is_revised(pod):
    return "revision" in pod["metadata"].get("annotations", {})


def _was_refused(pod):
    conditions = pod["status"].get("conditions", [])
    return not _is_leaving(pod) and any(
        one["type"] == "PodScheduled" and one["status"] == "False" for one in conditions
    )
