"""A cluster cut down to what placement needs, as a file that is safe to commit."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from deskfit.api.arguments import PathLike, as_input, logged_in
from deskfit.api.view import READING, Progress, api_errors_as_input, no_progress
from deskfit.engine.engine import Engine
from deskfit.kube.listing import each_object
from deskfit.manifests.load import require_nodes_or_pools
from deskfit.manifests.reading import ClusterFile
from deskfit.manifests.snapshot import Header, SnapshotWriter, trim
from deskfit.model import kinds
from deskfit.model.fields import InvalidObject, Json, identity, put_or_clip

_SAVED_KINDS = [kind.name for kind in kinds.ALL if kind.kept]


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """The text of a snapshot file, which Cluster.from_files reads. Bad input raises InputError."""

    text: str = field(repr=False)
    objects: int
    warnings: tuple[str, ...] = ()  # what had to be left out

    @classmethod
    def from_file(cls, cluster: PathLike, *, progress: Progress = no_progress) -> "Snapshot":
        """Cuts down a file that kubectl printed."""
        kept = _Kept()
        with progress(READING) as advance:
            file = ClusterFile(as_input(cluster, "<cluster>"), advance)
            for document in file.documents():
                with document.located():
                    kept.add(document.obj)
        listed = file.listed.intersection(_SAVED_KINDS)
        header = Header(file.taken_at or datetime.now(UTC), listed, file.incomplete, file.has_pod_rules)
        return kept.snapshot(file.name, header)

    @classmethod
    def from_kubeconfig(
        cls, kubeconfig: PathLike | None = None, context: str | None = None, *, progress: Progress = no_progress
    ) -> "Snapshot":
        """Reads the cluster that kubectl would use."""
        kept, started = _Kept(), datetime.now(UTC)
        rejected, warnings = set(), []
        with progress(READING) as advance, api_errors_as_input():
            api = logged_in(kubeconfig, context)
            listing = each_object(api, _SAVED_KINDS, lambda _kind, number: advance(number, None))
            for obj in listing:
                try:
                    put_or_clip(kept.add, obj)
                except InvalidObject as error:
                    warnings.append(f"left out {obj['kind']} {'/'.join(filter(None, identity(obj, '')))}: {error}")
                    rejected.add(obj["kind"])
        warnings += [f"{gap}; the snapshot says so" for gap in listing.gaps]
        # As in a live view, a pod that was left out only makes room.
        incomplete = listing.unreadable | (rejected - {"Pod"})
        return kept.snapshot("the cluster", Header(started, listing.listed - incomplete, incomplete), warnings)


class _Kept:
    """Gathers trimmed objects. An engine reads each, so that no snapshot is written that could not be read back."""

    def __init__(self) -> None:
        self._writer, self._engine = SnapshotWriter(), Engine()

    def add(self, obj: Json) -> None:
        if trimmed := trim(obj):
            self._engine.put(trimmed)
            self._writer.add(trimmed)

    def snapshot(self, origin: str, header: Header, warnings: Sequence[str] = ()) -> Snapshot:
        require_nodes_or_pools(self._engine, origin)
        return Snapshot(text="".join(self._writer.text(header)), objects=len(self._writer), warnings=tuple(warnings))
