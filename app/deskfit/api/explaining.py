"""Why a pod gets no node: for an object of the cluster, written KIND/NAME, or for manifests."""

import os
import re
from dataclasses import replace
from typing import NamedTuple

from deskfit.api.arguments import Manifests, as_inputs
from deskfit.api.inputs import Inputs
from deskfit.api.results import Report
from deskfit.api.view import View
from deskfit.manifests.text import STDIN, InputError
from deskfit.model.fields import InvalidObject, Json
from deskfit.model.kinds import kind_spelt
from deskfit.model.pod_info import Owner, controller_of, parse_pod_info
from deskfit.model.wording import nearest
from deskfit.model.workloads import adapter_of
from deskfit.reports.explain import Explanation, explain_manifest, explain_pod, explain_workload, first_pending

_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")


class Target(NamedTuple):
    kind: str
    name: str


def explain(view: View, target: Manifests, namespace: str, *, keep_going: bool) -> Report[Explanation]:
    view.require_cluster()
    errors: tuple[InputError, ...] = ()
    if named := parse_target(target):
        found = [_Finder(view, namespace, named).explain()]
    else:
        inputs = Inputs(view, as_inputs(target, "manifest"))
        found = _explain_manifests(inputs, namespace)
        errors = inputs.gathered_errors(keep_going)
    unchecked = tuple(view.engine.unchecked())
    return Report(results=tuple(found), errors=errors, warnings=view.stale_warnings(), unchecked=unchecked)


def parse_target(target: Manifests) -> Target | None:
    """Parses KIND/NAME; None for manifests. A file that exists wins over an object of the cluster."""
    if not isinstance(target, str) or target == STDIN or os.path.lexists(target):
        return None
    word, slash, name = target.partition("/")
    kind = kind_spelt(word)
    if not (kind and kind.adapter and slash) or "/" in name or name.lower().endswith((".yaml", ".yml", ".json")):
        raise InputError(target, None, "does not exist; an object of the cluster is written as pod/NAME or deploy/NAME")
    if not _NAME.fullmatch(name):
        raise InputError(word, None, f"{name[:80]!r} cannot be the name of an object")
    return Target(kind.name, name)


def _explain_manifests(inputs: Inputs, namespace: str) -> list[Explanation]:
    found, engine = [], inputs.engine_with_objects(namespace)
    for document in inputs.workloads():
        try:
            one = explain_manifest(engine.context(), document.obj, namespace)
        except InvalidObject as problem:
            inputs.reject(document, problem)
            continue
        findings = (*inputs.mistakes(document), *one.judgement.findings)
        found.append(replace(one, judgement=replace(one.judgement, findings=findings)))
    inputs.require_a_workload(bool(found))
    return found


class _Finder:
    """Gathers the manifests behind a target: the Pod, its workload, or the workload's first Pending pod."""

    def __init__(self, view: View, namespace: str, target: Target) -> None:
        self._view, self._namespace, self._target = view, namespace, target
        self._origin, self._engine = view.require_cluster(), view.engine

    def explain(self) -> Explanation:
        kind, name = self._target
        try:
            return self._explain_pod(name) if kind == "Pod" else self._explain_workload(kind, name)
        except InvalidObject as problem:
            raise self._error(f"cannot be judged: {problem}") from None

    def _explain_pod(self, name: str) -> Explanation:
        if (manifest := self._find("Pod", name)) is None:
            raise self._absent()
        if (pod := parse_pod_info(manifest)) is None:
            raise self._error("has finished, so it needs no node")
        owner = None if pod.node or pod.owner.kind == "Pod" else self._find(*pod.owner, optional=True)
        return explain_pod(self._engine.context(), manifest, owner)

    def _explain_workload(self, kind: str, name: str) -> Explanation:
        manifest = self._find(kind, name)
        if manifest and kind == "ReplicaSet" and (owner := controller_of(manifest)) and owner.kind == "Deployment":
            return self._explain_workload(*owner)
        adapter = adapter_of(manifest) if manifest else None
        made_by = adapter.pod_owners(kind, name, 1)[0] if adapter else Owner(kind, name)
        waiting = first_pending(self._engine.fleet, self._namespace, made_by)
        pending = self._find("Pod", waiting) if waiting else None
        if pending and (not (pod := parse_pod_info(pending)) or pod.node):
            pending = None  # it has moved on since the pods were listed
        if manifest:
            return explain_workload(self._engine.context(), manifest, pending)
        if pending:
            return explain_pod(self._engine.context(), pending)
        raise self._absent()

    def _find(self, kind: str, name: str, *, optional: bool = False) -> Json | None:
        return self._origin.get(kind, self._namespace, name, optional=optional)

    def _absent(self) -> InputError:
        kind, name = self._target
        pods = (pod for pod in self._engine.fleet.pods.each() if kind in ("Pod", pod.owner.kind))
        known = {(pod.namespace, pod.name if kind == "Pod" else pod.owner.name) for pod in pods}
        if elsewhere := {namespace for namespace, other in known if other == name} - {self._namespace}:
            return self._error(f"was not found; try -n {min(elsewhere)}")
        if self._origin.lacks(kind):
            return self._error(f"was not found: the file holds no {kind}")
        close = nearest(name, {other for namespace, other in known if namespace == self._namespace} - {name})
        return self._error("was not found" + (f"; did you mean {close}?" if close else ""))

    def _error(self, what: str) -> InputError:
        return self._view.error(f"{self._target.kind} {self._namespace}/{self._target.name} {what}")
