"""The options that commands share: the cluster, profiles, settings and the format of the report."""

import gc
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Self

import typer

from deskfit import Cluster
from deskfit.cli.terminal import check_output, progress, warn
from deskfit.manifests.text import STDIN
from deskfit.model.names import NAMESPACE_RULE, is_namespace_name


def check_namespace(name: str | None) -> str | None:
    if name and not is_namespace_name(name):
        raise typer.BadParameter(NAMESPACE_RULE)
    return name


def _path(name: str, metavar: str, help: str) -> object:
    return typer.Option(name, metavar=metavar, help=help, show_default=False, readable=False)


PathsArgument = Annotated[
    list[Path],
    typer.Argument(metavar="PATH", help="Files, folders, or - for standard input.", readable=False),
]
ProfilesOption = Annotated[list[Path] | None, _path("--profiles", "PATH", "A file or folder of profiles. Repeatable.")]
ClusterOption = Annotated[
    Path | None, _path("--cluster", "FILE", "The cluster as a file: a snapshot, kubectl's output, or pools.")
]
LiveOption = Annotated[bool, typer.Option("--live", help="Read the cluster that kubectl would use.")]
KubeconfigOption = Annotated[Path | None, _path("--kubeconfig", "FILE", "Read the cluster of this kubeconfig.")]
ContextOption = Annotated[
    str | None, typer.Option("--context", metavar="NAME", help="Read the cluster of this kubeconfig context.")
]
NamespaceOption = Annotated[
    str | None,
    typer.Option(
        "--namespace", "-n", metavar="NAME", help="The namespace of objects that name none.", callback=check_namespace
    ),
]
SettingsOption = Annotated[Path | None, _path("--settings", "FILE", "The webhook's settings: modes and severities.")]


@dataclass(frozen=True, kw_only=True)
class ViewOptions:
    profiles: list[Path] | None = None
    cluster: Path | None = None
    live: bool = False
    kubeconfig: Path | None = None
    context: str | None = None
    namespace: str | None = None
    settings: Path | None = None

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        """Picks these options, by name, from a command's `locals()`."""
        return cls(**{option.name: arguments[option.name] for option in fields(cls) if option.name in arguments})

    def __post_init__(self) -> None:
        if self.cluster and self.asks_for_live:
            raise typer.BadParameter("cannot be used with --live, --kubeconfig or --context", param_hint="--cluster")

    @property
    def asks_for_live(self) -> bool:
        return bool(self.live or self.kubeconfig or self.context)

    def check_stdin(self, paths: Iterable[Path]) -> None:
        """Refuses standard input named more than once, among these options and the command's own `paths`."""
        if sum(str(path) == STDIN for path in (*paths, *(self.profiles or ()), self.cluster, self.settings)) > 1:
            raise typer.BadParameter("standard input can be read only once", param_hint="-")

    def load(self) -> Cluster:
        """Loads the cluster that the options name, and prints its warnings. Raises InputError."""
        common: dict[str, Any] = {
            "profiles": self.profiles or (),
            "settings": self.settings,
            "namespace": self.namespace,
            "progress": progress,
        }
        with without_collection():
            if self.asks_for_live:
                cluster = Cluster.from_kubeconfig(self.kubeconfig, self.context, **common)
            else:
                cluster = Cluster.from_files(self.cluster, **common)
        warn(cluster.warnings)
        return cluster


@contextmanager
def without_collection() -> Iterator[None]:
    """Pauses the garbage collector while a cluster is read. That makes millions of objects, and no cycles."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # so that later collections pass over them
        gc.enable()


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


FormatOption = Annotated[Format, typer.Option("--format", help="How to print the report.")]


def namespace_option(help: str) -> object:
    return typer.Option("--namespace", "-n", metavar="NAME", help=help, callback=check_namespace)


def check_html(html: Path | None) -> None:
    if str(html) == "-":
        raise typer.BadParameter("needs the name of a file", param_hint="--html")
    if html:
        check_output(html, "<title>Desktop ")


def open_cluster(options: ViewOptions) -> Cluster:
    if not options.cluster and not options.asks_for_live:
        raise typer.BadParameter("name a cluster: --live for kubectl's, or --cluster FILE")
    options.check_stdin([])
    return options.load()
