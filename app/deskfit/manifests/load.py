"""Fills an engine from files. Every fault is an InputError with the file and the line."""

from collections.abc import Callable, Iterable
from pathlib import Path

from deskfit.engine.engine import Engine
from deskfit.engine.settings import Settings, parse_settings
from deskfit.manifests import limits
from deskfit.manifests.document import Document
from deskfit.manifests.objects import parse
from deskfit.manifests.reading import ClusterFile, read_manifests
from deskfit.manifests.text import Buffer, Input, InputError, Progress, display_name, open_source
from deskfit.model.fields import InvalidObject, Json, identity, wrong_type
from deskfit.model.findings import Finding, Severity
from deskfit.profiles.hardware import Hardware

PROFILE, POOL = "DesktopProfile", "DesktopPool"


def load_settings(path: Input) -> Settings:
    with open_source(path, limits.MANIFESTS) as source:
        source.keep_whole()
    pieces = list(parse(source))
    if pieces and pieces[-1].within is not None:
        raise source.error(pieces[0].document.first_line, "expected a mapping of settings, found a list")
    documents = [document for document, within in pieces if within is None and document.obj is not None]
    if not documents:
        return Settings()
    if len(documents) > 1:
        raise source.error(documents[1].first_line, "settings are one document, and this is a second one")
    document = documents[0]
    document.refuse_duplicates()
    with document.located():
        if not isinstance(document.obj, dict):
            raise wrong_type((), "a mapping of settings", document.obj)
        settings = parse_settings(document.obj)
        _check_gpu_section(settings)
    return settings


def _check_gpu_section(settings: Settings) -> None:
    """Validates the `gpu` section now, while an error can still be given a line. The engine reads it later."""
    if settings.gpu:
        try:
            Hardware(settings.gpu)
        except InvalidObject as problem:
            path = problem.path if problem.path[:1] == ("gpu",) else ("gpu", *problem.path)
            raise InvalidObject(path, problem.cause) from None


def load_profiles(engine: Engine, paths: Iterable[Input]) -> list[Document]:
    """Puts the profiles and pools in these files and folders, and returns them. Other objects are passed over."""
    defined: dict[tuple[str, str], Document] = {}
    for path in paths:
        found = read_manifests([path])
        if found.errors:
            raise found.errors[0]
        documents = [document for document in found.documents if document.obj["kind"] in (PROFILE, POOL)]
        if not documents and (isinstance(path, Buffer) or not Path(path).is_dir()):
            raise InputError(display_name(path), None, f"holds no {PROFILE}")
        for document in documents:
            put_once(engine, document, defined)
            for finding in profile_findings(engine, document):
                if finding.severity is Severity.ERROR:
                    raise document.error(InvalidObject(finding.path, finding.message))
    return list(defined.values())


def profile_findings(engine: Engine, document: Document) -> list[Finding]:
    """What the webhook would say when this profile, which the engine holds, is applied. Nothing for a pool."""
    if document.obj["kind"] != PROFILE:
        return []
    return engine.injector.check(engine.profiles[identity(document.obj)[1]])


def put_once(engine: Engine, document: Document, defined: dict[tuple[str, str], Document]) -> None:
    """Puts a profile or pool into the engine. Refuses a different one of the same name, as file order would decide."""
    document.refuse_duplicates()
    with document.located():
        kind, name = document.obj["kind"], identity(document.obj)[1]
        earlier = defined.setdefault((kind, name), document)
        if earlier.obj.get("spec") != document.obj.get("spec"):
            cause = f"a different {kind} {name} is defined at {earlier.file}:{earlier.first_line}"
            raise InvalidObject(("metadata", "name"), cause)
        engine.put(document.obj)


def load_cluster(
    engine: Engine, path: Input, *, progress: Progress | None = None, watch: Callable[[Json], None] | None = None
) -> ClusterFile:
    """Fills the engine from a cluster file. `watch` gets every object, for callers that need what a fleet drops."""
    cluster = ClusterFile(path, progress)
    for document in cluster.documents():
        try:
            engine.put(document.obj)
            if watch:
                watch(document.obj)
        except InvalidObject as problem:
            raise document.error(problem) from None
    require_nodes_or_pools(engine, cluster.name)
    if not any(engine.names("Node")):
        engine.assume_least_nodes()
    engine.fleet.sync_status.report_file(cluster.listed, cluster.incomplete)
    return cluster


def require_nodes_or_pools(engine: Engine, name: str) -> None:
    """Raises InputError if there are no nodes and no pools: the wrong file would make every workload impossible."""
    if not any(engine.names("Node")) and not engine.fleet.pools:
        cause = f"holds no Node and no {POOL}; a cluster file is a snapshot, or `kubectl get nodes,pods -A -o yaml`"
        raise InputError(name, None, cause)
