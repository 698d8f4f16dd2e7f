"""What `deskfit reseat` does to a Pod. A write holds only for the version that was read, which had no node."""

import logging
import time
from base64 import b64decode, b64encode
from contextlib import suppress

import orjson

from deskfit.admission.assumed_pods import HOLD_ANNOTATION
from deskfit.kube.client import Api, ApiError, Conflict, Forbidden, NotFound
from deskfit.model.fields import Json, identity, only
from deskfit.model.kinds import POD
from deskfit.model.names import EXEMPT_ANNOTATION, QUEUED_AT_ANNOTATION, RELEASED_AT_ANNOTATION
from deskfit.model.waiting import format_time, parse_waiting, without_gate

log = logging.getLogger(__name__)

_KEPT_METADATA = ("name", "namespace", "labels", "annotations", "ownerReferences")
_LONGEST_REQUEST = 70.0  # seconds; the API server gives up on any after 60
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 60.0


def lift_gate(api: Api, pod: Json) -> None:
    """Raises Conflict if the Pod has changed."""
    gates = without_gate(pod)["spec"].get("schedulingGates")
    metadata = only(pod["metadata"], ("resourceVersion",)) | {
        "annotations": {RELEASED_AT_ANNOTATION: format_time(time.time())}
    }
    patch = {"metadata": metadata, "spec": {"schedulingGates": gates or None}}
    api.patch(POD.path(*identity(pod)), patch)


def lift_every_gate(api: Api) -> int:
    """Lets every queued desktop go to the scheduler, and returns their number."""
    lifted = 0
    for page in api.pages(POD.path(), {"fieldSelector": "spec.nodeName="}):
        for pod in (pod for pod in page.items if without_gate(pod) is not pod):
            with suppress(NotFound):
                patch = {"spec": {"schedulingGates": without_gate(pod)["spec"]["schedulingGates"] or None}}
                api.patch(POD.path(*identity(pod)), patch)
                lifted += 1
    return lifted


def delete(api: Api, pod: Json, *, orphan: bool = False) -> None:
    """Raises Conflict if the Pod has changed, as it does when it gets a node."""
    metadata = pod["metadata"]
    api.delete(
        POD.path(*identity(pod)), uid=metadata["uid"], resource_version=metadata["resourceVersion"], orphan=orphan
    )


def successor_of(pod: Json, before_injection: Json) -> Json:
    """Returns the manifest of the Pod that takes a bare Pod's place."""
    metadata = only(before_injection["metadata"], _KEPT_METADATA)
    annotations = {
        key: text
        for key, text in metadata.get("annotations", {}).items()
        if key not in (HOLD_ANNOTATION, RELEASED_AT_ANNOTATION)
    }
    annotations.setdefault(QUEUED_AT_ANNOTATION, format_time(parse_waiting(pod).since))
    return POD.stamp({"metadata": metadata | {"annotations": annotations}, "spec": before_injection["spec"]})


def allowed_to_wait(pod: Json) -> Json:
    """Keeps deskfit from refusing a successor that has no seat. Its predecessor would go on launching machines."""
    annotations = {EXEMPT_ANNOTATION: "made anew to exclude a pool", **pod["metadata"].get("annotations", {})}
    return pod | {"metadata": pod["metadata"] | {"annotations": annotations}}


class BarePods:
    """Makes bare Pods anew. Each is saved in a Secret until its successor exists, so that a crash loses none."""

    def __init__(self, api: Api, namespace: str, secret: str) -> None:
        self._api, self._secret = api, secret
        self._secrets = f"/api/v1/namespaces/{namespace}/secrets"
        self.saved: dict[str, Json] = {}  # the successors, by their predecessors' uid
        self._retries: dict[str, tuple[float, float]] = {}  # when each is tried next, and the pause before that
        self._in_doubt: dict[str, float] = {}

    def recall(self) -> None:
        """Reads what an earlier process left unfinished."""
        with suppress(NotFound):
            data = self._api.get(f"{self._secrets}/{self._secret}").get("data") or {}
            self.saved = {uid: orjson.loads(b64decode(text)) for uid, text in data.items()}

    def make_anew(self, pod: Json, successor: Json) -> None:
        """Raises ApiError if the Pod is left as it was, as when its successor would be refused."""
        uid, spec = pod["metadata"]["uid"], pod["spec"]
        self._try_out(successor)
        self._retries.pop(uid, None)
        self._save(uid, successor)
        volumes = spec.get("volumes", ())
        # The Pod may own a Secret that it mounts. Its claims, though, have to go with it.
        has_claims = spec.get("resourceClaims") or any("ephemeral" in volume for volume in volumes)
        try:
            delete(self._api, pod, orphan=not has_claims and any("secret" in volume for volume in volumes))
        except (Conflict, Forbidden, NotFound):
            self._save(uid, None)
            raise
        except ApiError:  # the deletion may yet go through
            self._in_doubt[uid] = time.monotonic() + _LONGEST_REQUEST
            raise
        self.finish()

    def _try_out(self, successor: Json) -> None:
        """Runs admission dry, which ends at the name being taken. A quota comes last, and counts the old Pod."""
        try:
            with suppress(Conflict):
                self._api.create(f"{POD.path(identity(successor)[0])}?dryRun=All", successor)
        except Forbidden as refusal:
            if "exceeded quota" not in str(refusal):
                raise

    def _save(self, uid: str, successor: Json | None) -> None:
        data = {uid: b64encode(orjson.dumps(successor)).decode() if successor else None}
        try:
            self._api.patch(f"{self._secrets}/{self._secret}", {"data": data})
        except NotFound:
            if successor:
                self._api.create(self._secrets, {"metadata": {"name": self._secret}, "data": data})
        if successor:
            self.saved[uid] = successor
        else:
            del self.saved[uid]
            self._retries.pop(uid, None)
            self._in_doubt.pop(uid, None)

    def finish(self) -> bool:
        """Creates the saved Pods whose predecessors have gone, and returns whether none is left to try again."""
        for uid, successor in list(self.saved.items()):
            due, pause = self._retries.get(uid, (0, _FIRST_PAUSE / 2))
            if time.monotonic() < due:
                continue
            try:
                if self._create(uid, successor):
                    self._save(uid, None)
                    continue
            except ApiError as error:  # its text can quote the Pod, and so is not logged
                log.warning("cannot create Pod %s/%s again yet: HTTP %s", *identity(successor), error.status)
            self._retries[uid] = time.monotonic() + 2 * pause, min(2 * pause, _LONGEST_PAUSE / 2)
        return not self.saved

    def _create(self, uid: str, successor: Json) -> bool:
        """Returns whether nothing is left to do."""
        namespace, name = identity(successor)
        with suppress(NotFound):
            metadata = self._api.get(POD.path(namespace, name))["metadata"]
            may_go = "deletionTimestamp" in metadata or time.monotonic() < self._in_doubt.get(uid, 0)
            return not (metadata["uid"] == uid and may_go)
        with suppress(NotFound):  # its namespace has gone
            self._api.create(POD.path(namespace), successor)
        return True
