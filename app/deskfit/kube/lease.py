"""A Lease, so that only one of several processes acts."""

import logging
import secrets
import socket
import threading
import time
from contextlib import suppress

from deskfit.kube.client import Api, ApiError, Conflict, NotFound
from deskfit.model.fields import Json
from deskfit.model.waiting import format_time

log = logging.getLogger(__name__)

LEASE_SECONDS = 15
_TRUSTED_SECONDS = 10  # a holder that cannot renew stops well before another may take over
_RENEW_SECONDS = 2


class Lease:
    """It trusts no other machine's clock: a Lease has run out once it has stood unchanged for its duration."""

    def __init__(self, api: Api, namespace: str, name: str) -> None:
        self._api, self._name = api, name
        self._leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._held_until = 0.0
        self._version, self._version_seen_at = "", 0.0
        self._lock = threading.Lock()

    @property
    def is_held(self) -> bool:
        return time.monotonic() < self._held_until

    def keep(self, stop: threading.Event) -> None:
        """Takes and renews the Lease until stopped."""
        while not stop.is_set():
            try:
                self.try_to_hold()
            except ApiError as error:
                log.warning("cannot hold the Lease %s: %s", self._name, error)
            stop.wait(_RENEW_SECONDS)

    def try_to_hold(self) -> bool:
        """Takes or renews the Lease if it may. Raises ApiError."""
        with self._lock, suppress(Conflict):
            started = time.monotonic()
            spec = {
                "holderIdentity": self._identity,
                "leaseDurationSeconds": LEASE_SECONDS,
                "renewTime": format_time(time.time()).replace("Z", "000Z"),  # in microseconds
            }
            try:
                lease = self._api.get(f"{self._leases}/{self._name}")
            except NotFound:
                self._api.create(self._leases, {"metadata": {"name": self._name}, "spec": spec})
            else:
                if not self._may_take(lease):
                    self._held_until = 0
                    return False
                self._api.replace(f"{self._leases}/{self._name}", lease | {"spec": spec})
            self._held_until = started + _TRUSTED_SECONDS
        return self.is_held

    def _may_take(self, lease: Json) -> bool:
        if (version := lease["metadata"]["resourceVersion"]) != self._version:
            self._version, self._version_seen_at = version, time.monotonic()
        has_run_out = time.monotonic() - self._version_seen_at > LEASE_SECONDS
        return has_run_out or (lease.get("spec") or {}).get("holderIdentity") in (None, "", self._identity)

    def release(self) -> None:
        """Lets the next process take over at once. Call it once `keep` has been told to stop."""
        with self._lock, suppress(ApiError):
            self._held_until = 0
            mine = {"op": "test", "path": "/spec/holderIdentity", "value": self._identity}
            self._api.patch(f"{self._leases}/{self._name}", [mine, {**mine, "op": "replace", "value": ""}])
