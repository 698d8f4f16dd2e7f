"""Lists the objects of a cluster a page at a time, and tells a missing kind from an unreadable one."""

from collections.abc import Callable, Iterable, Iterator

from deskfit.engine.engine import Engine
from deskfit.fleet.fleet import State
from deskfit.kube.client import Api, ApiError, Forbidden, NotFound, Page
from deskfit.model.fields import InvalidObject, Json, put_or_clip
from deskfit.model.kinds import KINDS, NODE, PLACEMENT_KINDS, AnyKind

# Parsing a page holds the interpreter's lock, so its size is the longest that a list can delay a request.
_PAGE_SIZE = 100
# Called after each page with the kind, and how many of its objects have been read.
Progress = Callable[[str, int], None]


class ServedOtherwise(ApiError):
    """The kind is installed, but not in the version or under the name that deskfit asks for."""


def list_pages(api: Api, kind: AnyKind) -> Iterator[Page]:
    """Lists a kind in pages. Raises NotFound only if discovery, which is open to all, says it is not installed."""
    try:
        yield from api.pages(kind.path(), kind.query, size=_PAGE_SIZE)
    except (Forbidden, NotFound) as error:  # RBAC also refuses kinds that do not exist
        served = _served_as(api, kind)
        if not served:
            raise NotFound(f"{kind.name} is not installed", 404) from error
        if (kind.api_version, kind.plural) not in served:
            version, plural = served[0]
            cause = f"{kind.name} is served as {plural} in {version}; deskfit reads {kind.api_version}"
            raise ServedOtherwise(cause, 404) from error
        raise


def _served_as(api: Api, kind: AnyKind) -> list[tuple[str, str]]:
    """Each API version that has the kind, with its plural there."""
    if not kind.group:
        return [(kind.api_version, kind.plural)]
    try:
        versions = [entry["groupVersion"] for entry in api.get(f"/apis/{kind.group}").get("versions") or ()]
        return [
            (version, resource["name"])
            for version in versions
            for resource in api.get(f"/apis/{version}").get("resources") or ()
            if resource["kind"] == kind.name and "/" not in resource["name"]
        ]
    except NotFound:
        return []


def key_of(obj: Json) -> tuple[str, str]:
    """The namespace, empty for a kind that has none, and the name of an object from the API server."""
    metadata = obj["metadata"]
    return metadata.get("namespace", ""), metadata["name"]


class Listing:
    """Lists the objects of several kinds when iterated. Raises ApiError, and Forbidden only for the nodes.

    The attributes say how each kind fared, once the iteration is over.
    """

    def __init__(self, api: Api, kinds: Iterable[AnyKind], progress: Progress | None) -> None:
        self.states = dict.fromkeys(kinds, State.LOADING)
        self.forbidden: set[str] = set()
        self._served_otherwise: list[str] = []
        self._api = api
        self._progress = progress

    @property
    def listed(self) -> set[str]:
        """The kinds that were read in full. An essential kind that is not installed counts as listed."""
        return {
            kind.name
            for kind, state in self.states.items()
            if state is State.CURRENT or (state is State.ABSENT and kind.essential)
        }

    @property
    def unreadable(self) -> set[str]:
        return {kind.name for kind, state in self.states.items() if state is State.UNREADABLE}

    @property
    def gaps(self) -> list[str]:
        """Why kinds are unreadable, in words."""
        refused = [f"not allowed to list {', '.join(sorted(self.forbidden))}"] if self.forbidden else []
        return refused + self._served_otherwise

    def __iter__(self) -> Iterator[Json]:
        for kind in self.states:
            try:
                yield from self._objects(kind)
            except (Forbidden, NotFound, ServedOtherwise) as error:
                if kind is NODE:
                    raise
                self.states[kind] = State.ABSENT if isinstance(error, NotFound) else State.UNREADABLE
                if isinstance(error, Forbidden):
                    self.forbidden.add(kind.name)
                elif isinstance(error, ServedOtherwise):
                    self._served_otherwise.append(str(error))
            else:
                self.states[kind] = State.CURRENT

    def _objects(self, kind: AnyKind) -> Iterator[Json]:
        count = 0
        for page in list_pages(self._api, kind):
            yield from map(kind.stamp, page.items)
            count += len(page.items)
            if self._progress:
                self._progress(kind.name, count)


def each_object(api: Api, kinds: Iterable[str] | None = None, progress: Progress | None = None) -> Listing:
    """The objects of these kinds; by default, all that placement needs. Finished pods are left out."""
    return Listing(api, PLACEMENT_KINDS if kinds is None else [KINDS[name] for name in kinds], progress)


def load_live(
    engine: Engine, api: Api, progress: Progress | None = None, *, watch: Callable[[Json], None] | None = None
) -> list[str]:
    """Fills the engine, and returns a line for each thing that had to be left out.

    `watch` is shown every object, for commands that need more of them than a fleet keeps.
    """
    listing, status = each_object(api, progress=progress), engine.fleet.sync_status
    status.expect(listing.states)
    left_out = []

    def put(obj: Json) -> None:
        engine.put(obj)
        if watch:
            watch(obj)

    for obj in listing:
        try:
            put_or_clip(put, obj)
        except InvalidObject as error:
            status.report_rejected(KINDS[obj["kind"]], key_of(obj), True)
            left_out.append(f"left out {obj['kind']} {'/'.join(filter(None, key_of(obj)))}: {error}")
    for kind, state in listing.states.items():
        status.report(kind, state)
    return [*left_out, *(f"{gap}; judging without them" for gap in listing.gaps)]
