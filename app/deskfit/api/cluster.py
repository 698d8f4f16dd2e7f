"""The one entry point of the API."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, Self

from deskfit.api import checking, explaining, inspecting, rendering
from deskfit.api.arguments import (
    Manifest,
    Manifests,
    PathLike,
    Policy,
    as_buffer,
    as_counts,
    as_input,
    as_inputs,
    as_names,
    checked_namespace,
    logged_in,
)
from deskfit.api.checking import read_base
from deskfit.api.inputs import Inputs
from deskfit.api.rendering import render_workloads
from deskfit.api.results import (
    AuditReport,
    CapacityReport,
    CheckReport,
    Inventory,
    RenderedWorkloads,
    RenderReport,
    Report,
)
from deskfit.api.view import FileOrigin, LiveOrigin, Origin, Progress, View, api_errors_as_input, no_progress
from deskfit.engine.engine import Engine
from deskfit.manifests.load import load_profiles, load_settings
from deskfit.plan.planning import Question
from deskfit.plan.results import Plan
from deskfit.reports.explain import Explanation


class Cluster:
    """A cluster as it was when it was read, with its profiles. Nothing here changes it, or the real cluster.

    Wherever manifests are taken, each is a dict or the path of a file or a folder. Bad input raises InputError.
    With `keep_going`, a broken manifest goes into the report's `errors` instead, and the others are still judged.
    """

    def __init__(self, view: View) -> None:
        """Use from_files, from_objects or from_kubeconfig."""
        self._view = view

    @classmethod
    def from_files(
        cls,
        cluster: PathLike | None = None,
        *,
        profiles: Manifests = (),
        settings: Manifest | None = None,
        namespace: str | None = None,
        progress: Progress = no_progress,
    ) -> Self:
        """Reads a snapshot, kubectl's output or pools. With none, only what fails on any cluster is found."""
        engine = _engine(settings)
        origin = None if cluster is None else FileOrigin(engine, as_input(cluster, "<cluster>"), progress)
        return cls(_view(engine, origin, profiles, namespace, progress))

    @classmethod
    def from_objects(
        cls,
        objects: Iterable[Mapping[str, Any]],
        *,
        profiles: Manifests = (),
        settings: Manifest | None = None,
        namespace: str | None = None,
        progress: Progress = no_progress,
    ) -> Self:
        """Builds a cluster from Nodes, Pods, profiles and the like, as the API server writes them."""
        engine = _engine(settings)
        several = isinstance(objects, Iterable) and not isinstance(objects, Mapping)
        origin = FileOrigin(engine, as_buffer(objects if several else [objects], "<objects>"), progress)
        return cls(_view(engine, origin, profiles, namespace, progress))

    @classmethod
    def from_kubeconfig(
        cls,
        kubeconfig: PathLike | None = None,
        context: str | None = None,
        *,
        profiles: Manifests = (),
        settings: Manifest | None = None,
        namespace: str | None = None,
        progress: Progress = no_progress,
    ) -> Self:
        """Reads the cluster that kubectl would use. The default namespace is the context's."""
        engine = _engine(settings)
        with api_errors_as_input():
            api = logged_in(kubeconfig, context)
        origin = LiveOrigin(engine, api, progress)
        return cls(_view(engine, origin, profiles, namespace or api.namespace, progress, origin.warnings))

    @property
    def profiles(self) -> tuple[str, ...]:
        """The names of the profiles."""
        return tuple(sorted(self._view.engine.profiles))

    @property
    def warnings(self) -> tuple[str, ...]:
        """What had to be left out when the cluster was read."""
        return self._view.warnings

    @property
    def taken_at(self) -> datetime | None:
        """When the cluster was read, if that is known."""
        return self._view.taken_at

    def check(
        self,
        manifests: Manifests,
        *,
        base: Manifests = (),
        namespace: str | None = None,
        strict: bool = False,
        fail_on: Iterable[str] = (),
        allow_empty: bool = False,
        keep_going: bool = False,
    ) -> CheckReport:
        """Judges manifests that will be applied together. `base` holds them as they were before the change."""
        inputs = Inputs(self._view, as_inputs(manifests, "manifest"), Policy.of(strict, fail_on))
        before = read_base(inputs, as_inputs(base, "base"))
        return checking.check(
            inputs, before, self._namespace(namespace), allow_empty=allow_empty, keep_going=keep_going
        )

    def render(self, manifest: Manifests, *, namespace: str | None = None) -> dict[str, Any]:
        """The Pod that one workload gets. A Pod that the webhook would refuse is an InputError."""
        return rendering.only_pod(self.render_all(manifest, namespace=namespace))

    def render_all(
        self, manifests: Manifests, *, namespace: str | None = None, keep_going: bool = False
    ) -> RenderReport:
        """The Pod of each workload, with the findings of its injection."""
        inputs = Inputs(self._view, as_inputs(manifests, "manifest"))
        return rendering.render_all(inputs, self._namespace(namespace), keep_going=keep_going)

    def render_workloads(
        self, manifests: Manifests, *, namespace: str | None = None, keep_going: bool = False
    ) -> RenderedWorkloads:
        """The manifests with the injection written into their pod templates, and all else unchanged."""
        inputs = Inputs(self._view, as_inputs(manifests, "manifest"))
        return render_workloads(inputs, self._namespace(namespace), keep_going=keep_going)

    def explain(
        self, target: Manifests, *, namespace: str | None = None, keep_going: bool = False
    ) -> Report[Explanation]:
        """Why pods get no node, or where they would go: for manifests, or for "pod/NAME", "deploy/NAME" and so on."""
        return explaining.explain(self._view, target, self._namespace(namespace), keep_going=keep_going)

    def capacity(
        self, profiles: Iterable[str] = (), *, namespace: str | None = None, with_map: bool = False
    ) -> CapacityReport:
        """The seats of these profiles, or of all. With a namespace, its quotas and its desktops count."""
        return inspecting.capacity(
            self._view, as_names(profiles, "profiles"), checked_namespace(namespace), with_map=with_map
        )

    def plan(
        self,
        manifests: Manifests = (),
        *,
        want: Mapping[str, int] | None = None,
        lose: str | Iterable[str] = (),
        drain: str | Iterable[str] = (),
        add: Mapping[str, int] | None = None,
        waves: bool = False,
        namespace: str | None = None,
        with_maps: bool = False,
    ) -> Plan:
        """Whether the wanted desktops and the workloads fit, together with the pods of nodes that go.

        Nodes are "node/NAME" or a label selector. `want` is keyed by profile, and `add` by pool or "node/NAME".
        """
        given = checked_namespace(namespace) or (None if self._view.namespace == "default" else self._view.namespace)
        question = Question(
            want=as_counts(want, "want"),
            lose=as_names(lose, "lose"),
            drain=as_names(drain, "drain"),
            add=as_counts(add, "add"),
            waves=waves,
            namespace=given,
        )
        return inspecting.plan(Inputs(self._view, as_inputs(manifests, "manifest")), question, with_maps=with_maps)

    def audit(self, *, namespace: str | None = None, strict: bool = False) -> AuditReport:
        """The faults in what runs, in one namespace or in all."""
        return inspecting.audit(self._view, checked_namespace(namespace), Policy(strict))

    def inventory(self) -> Inventory:
        """The kinds of seat, each with a draft profile, and the workloads that choose their GPU by hand."""
        return inspecting.inventory(self._view)

    def _namespace(self, given: str | None) -> str:
        return checked_namespace(given) or self._view.namespace


def _engine(settings: Manifest | None) -> Engine:
    return Engine(None if settings is None else load_settings(as_input(settings, "<settings>")))


def _view(
    engine: Engine,
    origin: Origin | None,
    profiles: Manifests,
    namespace: str | None,
    progress: Progress,
    warnings: Iterable[str] = (),
) -> View:
    # After the cluster, so that an edited profile is tried in place of the cluster's.
    profile_documents = tuple(load_profiles(engine, as_inputs(profiles, "profile")))
    if origin and origin.taken_at:
        engine.note_stalled_pools(origin.taken_at.timestamp())
    return View(
        engine=engine,
        origin=origin,
        namespace=checked_namespace(namespace) or "default",
        profile_documents=profile_documents,
        warnings=tuple(warnings),
        progress=progress,
    )
