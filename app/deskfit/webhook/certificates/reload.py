"""A TLS context that follows its files, so that a renewed certificate or client CA needs no restart."""

import logging
import ssl
from collections.abc import Collection, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from cryptography import x509

from deskfit.webhook.certificates.issuing import CERTIFICATE, KEY

log = logging.getLogger(__name__)

_MAX_FILE_BYTES = 1 << 20  # all that a Secret can hold


class CertificateError(Exception):
    """A certificate or key cannot be used; the text names the file."""


class _Files(NamedTuple):
    certificate: bytes
    key: bytes
    client_ca: bytes


class ReloadingContext:
    """Holds a TLS context, and replaces it when its files change.

    Take `context` anew for each connection, and call `poll` every second or so, from any one thread. Raises
    CertificateError if the first files are unusable. Later bad ones are counted in `failures`, once.
    """

    context: ssl.SSLContext
    expires_at: datetime

    def __init__(self, cert_dir: Path, client_ca: Path | None = None, client_names: Collection[str] = ()) -> None:
        self.failures = 0
        self.asks_for_certificates = client_ca is not None
        self._certificate, self._key = cert_dir / CERTIFICATE, cert_dir / KEY
        self._client_ca, self._client_names = client_ca, client_names
        self._problem = ""
        self._load(self._read())

    def accepts(self, verified: Mapping[str, Any] | None) -> bool:
        """Whether a client may send reviews, given what its handshake verified, as `getpeercert` describes it."""
        if not self.asks_for_certificates:
            return True
        if not verified:
            return False
        names = (value for part in verified["subject"] for key, value in part if key == "commonName")
        return not self._client_names or any(name in self._client_names for name in names)

    def poll(self) -> bool:
        """Reloads the files if they have changed, and returns whether it did."""
        try:
            files = self._read()
            changed = files != self._loaded
            if changed:
                self._load(files)
                log.info("loaded a certificate that expires at %s", self.expires_at.isoformat())
        except CertificateError as error:
            if str(error) != self._problem:
                self.failures += 1
                log.error("keeping the last good certificate: %s", error)
            self._problem = str(error)
            return False
        self._problem = ""
        return changed

    def _read(self) -> _Files:
        client_ca = _read_file(self._client_ca) if self._client_ca else b""
        return _Files(_read_file(self._certificate), _read_file(self._key), client_ca)

    def _load(self, files: _Files) -> None:
        """Loads the files into a new context. Loading into the live one could leave it with half a pair."""
        try:
            expires_at = x509.load_pem_x509_certificate(files.certificate).not_valid_after_utc
        except (ValueError, x509.InvalidVersion):
            raise CertificateError(f"{self._certificate} is not a PEM certificate") from None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        try:
            context.load_cert_chain(self._certificate, self._key, password=b"")  # without one, OpenSSL would prompt
        except OSError:
            raise CertificateError(f"{self._key} is not the unencrypted PEM key of {self._certificate}") from None
        if self._client_ca:
            context.verify_mode = ssl.CERT_OPTIONAL  # the kubelet's probes and Prometheus have no certificate
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # an intermediate CA may stand alone
            try:
                context.load_verify_locations(cadata=files.client_ca.decode("ascii", errors="ignore"))
            except (OSError, ValueError):
                raise CertificateError(f"{self._client_ca} holds no PEM certificate") from None
        self.context, self._loaded, self.expires_at = context, files, expires_at


def _read_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise CertificateError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > _MAX_FILE_BYTES:
        raise CertificateError(f"{path} is larger than 1 MiB")
    return content
