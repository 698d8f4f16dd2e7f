"""Keeps one Secret, the registrations' caBundle and this replica's files in step.

There is no leader. Every write names the resourceVersion that it was based on, so of two replicas that act at once one
wins, and the other reads again and adopts its result.
"""

import logging
import threading
from base64 import b64decode, b64encode
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from deskfit.kube.client import Api, ApiError, Conflict, Json, NotFound
from deskfit.webhook.certificates.issuing import write_set
from deskfit.webhook.certificates.rotation import CA_LIFETIME, LEAF_LIFETIME, CertificateSet, Rotation

log = logging.getLogger(__name__)

_REGISTRATIONS = "/apis/admissionregistration.k8s.io/v1/{}webhookconfigurations/{}"
_LONGEST_PAUSE = timedelta(seconds=5)  # also the longest that a wiped caBundle stays empty
_RETRIES = 10


class CertificateKeeper:
    """Issues, renews and publishes certificates. Raises ValueError for lifetimes too short for a safe renewal."""

    def __init__(
        self,
        api: Api,
        *,
        namespace: str,
        secret: str,
        service: str,
        registration: str,
        cert_dir: Path,
        leaf_lifetime: timedelta = LEAF_LIFETIME,
        ca_lifetime: timedelta = CA_LIFETIME,
    ) -> None:
        self.failures = 0
        self._api = api
        self._secrets = f"/api/v1/namespaces/{namespace}/secrets"
        self._secret = secret
        self._registrations = [_REGISTRATIONS.format(kind, registration) for kind in ("mutating", "validating")]
        self._cert_dir = cert_dir
        self._rotation = Rotation((f"{service}.{namespace}.svc",), leaf_lifetime, ca_lifetime)
        self._published: tuple[bytes, datetime] | None = None

    def ensure(self) -> None:
        """Updates the Secret, the caBundles and the files once. Raises ApiError, or OSError if it cannot write."""
        for _ in range(_RETRIES):
            with suppress(Conflict):
                return self._reconcile(datetime.now(UTC))
        return self._reconcile(datetime.now(UTC))

    def run(self, stop: threading.Event) -> None:
        """Repeats `ensure` until `stop` is set. A failed round leaves the files alone, and counts in `failures`."""
        pause = min(_LONGEST_PAUSE, self._rotation.overlap / 4).total_seconds()
        while not stop.wait(pause):
            try:
                self.ensure()
            except Exception as error:  # if this thread ended, the certificate would expire weeks later
                self.failures += 1
                expected = isinstance(error, ApiError | OSError)
                log.warning("cannot keep the certificates up to date: %s", error, exc_info=not expected)

    def _reconcile(self, now: datetime) -> None:
        # Registrations are read before the Secret. The other way round, a slow replica could publish an old bundle.
        registrations = {path: self._find(path) for path in self._registrations}
        certificates = self._agree(now)
        for path, registration in registrations.items():
            if registration:
                self._publish(path, registration, certificates.bundle)
        write_set(self._cert_dir, certificates.leaf, certificates.bundle)

        authority = certificates.authority.certificate_pem
        if self._published is None or self._published[0] != authority:
            self._published = (authority, datetime.now(UTC))

    def _agree(self, now: datetime) -> CertificateSet:
        path = f"{self._secrets}/{self._secret}"
        secret = self._find(path)
        data = (secret or {}).get("data", {})
        stored = CertificateSet.from_files({name: b64decode(value) for name, value in data.items()})
        wanted = self._rotation.advance(stored, now, self._published_for(stored, now))
        files = {name: b64encode(content).decode() for name, content in wanted.to_files().items()}
        if files.items() <= data.items():
            return wanted
        if secret is None:
            self._api.create(self._secrets, {"metadata": {"name": self._secret}, "data": files})
        else:
            self._api.replace(path, {**secret, "data": data | files})
        log.info(
            "stored certificates in the Secret %s: the leaf expires at %s, the CA at %s",
            self._secret,
            wanted.leaf.expires_at.isoformat(),
            wanted.authority.expires_at.isoformat(),
        )
        return wanted

    def _published_for(self, stored: CertificateSet | None, now: datetime) -> timedelta:
        if stored and self._published and self._published[0] == stored.authority.certificate_pem:
            return now - self._published[1]
        return timedelta(0)

    def _publish(self, path: str, registration: Json, bundle: bytes) -> None:
        encoded = b64encode(bundle).decode()
        patch = [
            {"op": "add", "path": f"/webhooks/{index}/clientConfig/caBundle", "value": encoded}
            for index, webhook in enumerate(registration.get("webhooks", []))
            if webhook["clientConfig"].get("caBundle") != encoded
        ]
        if patch:
            version = registration["metadata"]["resourceVersion"]
            self._api.patch(path, [{"op": "replace", "path": "/metadata/resourceVersion", "value": version}, *patch])
            log.info("published the CA bundle in the %s", registration["kind"])

    def _find(self, path: str) -> Json | None:
        # Helm creates the registrations after the Deployment, so their absence is no error.
        try:
            return self._api.get(path)
        except NotFound:
            return None
