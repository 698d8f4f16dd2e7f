"""A certificate set in a folder, under the file names that a Kubernetes TLS Secret uses."""

import os
import tempfile
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from deskfit.webhook.certificates.issuing import KeyPair, make_authority, make_leaf

CERTIFICATE, KEY, AUTHORITIES = "tls.crt", "tls.key", "ca.crt"


def write_local_set(folder: Path, hosts: Sequence[str], lifetime: timedelta = timedelta(days=365)) -> None:
    """A new authority and one server certificate. The authority's key is thrown away, so it can sign nothing else."""
    now = datetime.now(UTC)
    authority = make_authority(now, lifetime)
    write_set(folder, make_leaf(authority, hosts, now, lifetime), authority.certificate_pem)


def write_set(folder: Path, leaf: KeyPair, authorities: bytes) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    _replace(folder / AUTHORITIES, authorities, 0o644)
    _replace(folder / KEY, leaf.key_pem, 0o600)
    _replace(folder / CERTIFICATE, leaf.certificate_pem, 0o644)


def _replace(path: Path, content: bytes, mode: int) -> None:
    """Write by renaming, so that no reader sees half a file."""
    if path.is_file() and path.read_bytes() == content:
        return
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    draft = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
        draft.chmod(mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
