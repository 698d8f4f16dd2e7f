"""A TLS context that follows the files in a folder, so that a renewed certificate needs no restart."""

import logging
import ssl
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from cryptography import x509

from deskfit.webhook.certificates.local import CERTIFICATE, KEY

log = logging.getLogger(__name__)

_MAX_FILE_BYTES = 1 << 20  # all that a Secret can hold


class CertificateError(Exception):
    """The certificate or its key cannot be used; the text names the file."""


class _Files(NamedTuple):
    certificate: bytes
    key: bytes


class ReloadingContext:
    """Give `context` to the server once, and call `poll` every second or so, from any one thread.

    Raises CertificateError if the first pair is unusable. A later bad pair is counted in `failures`, once.
    """

    expires_at: datetime

    def __init__(self, cert_dir: Path) -> None:
        self.failures = 0
        self._certificate, self._key = cert_dir / CERTIFICATE, cert_dir / KEY
        self._problem = ""
        self._load(self._read())
        self.context = self._current
        # Each handshake moves to the newest context. Loading into the live one could leave it with half a pair.
        self.context.sni_callback = self._use_current

    def poll(self) -> bool:
        """Whether a new pair was loaded."""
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
        return _Files(_read_file(self._certificate), _read_file(self._key))

    def _load(self, files: _Files) -> None:
        try:
            expires_at = x509.load_pem_x509_certificate(files.certificate).not_valid_after_utc
        except ValueError:
            raise CertificateError(f"{self._certificate} is not a PEM certificate") from None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        try:
            context.load_cert_chain(self._certificate, self._key, password=b"")  # without one, OpenSSL would prompt
        except OSError:
            raise CertificateError(f"{self._key} is not the unencrypted PEM key of {self._certificate}") from None
        self._current, self._loaded, self.expires_at = context, files, expires_at

    def _use_current(self, connection: ssl.SSLSocket | ssl.SSLObject, _name: str | None, _context: object) -> None:
        connection.context = self._current


def _read_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise CertificateError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > _MAX_FILE_BYTES:
        raise CertificateError(f"{path} is larger than 1 MiB")
    return content
