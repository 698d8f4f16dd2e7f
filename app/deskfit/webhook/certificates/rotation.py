"""When certificates are renewed, and in which order, so that the API server trusts every one in use.

The authority and the server certificate are each renewed at half their life. A new authority first joins the trusted
bundle, and signs only once the API server has had time to learn of it. The old one stays in the bundle until it
expires, for any replica that is behind.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Self

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import Encoding

from deskfit.webhook.certificates.issuing import (
    AUTHORITIES,
    CERTIFICATE,
    KEY,
    KeyPair,
    alternative_names,
    is_signed_by,
    make_authority,
    make_leaf,
)

AUTHORITY_KEY = "ca.key"
LEAF_LIFETIME = timedelta(days=90)
CA_LIFETIME = timedelta(days=1825)
# Certificates count whole seconds, and a renewal takes a few of them to reach every replica.
_SHORTEST_LIFETIME = timedelta(seconds=10)


@dataclass(frozen=True)
class CertificateSet:
    """The server certificate, its CA and the retired CAs, which the replicas share through a Secret."""

    leaf: KeyPair
    authority: KeyPair
    retired: tuple[x509.Certificate, ...] = ()

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> Self | None:
        """Parses the Secret's files. None if one is missing or unreadable, or the authority is damaged.

        A damaged leaf is left for `advance` to replace.
        """
        try:
            leaf = KeyPair.from_pem(files[CERTIFICATE], files[KEY])
            authority = KeyPair.from_pem(files[AUTHORITIES], files[AUTHORITY_KEY])
            retired = x509.load_pem_x509_certificates(files[AUTHORITIES])[1:]
        except (KeyError, ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
            return None
        if not is_signed_by(authority.certificate, authority.certificate):
            return None
        return cls(leaf, authority, tuple(old for old in retired if is_signed_by(old, old)))

    def to_files(self) -> dict[str, bytes]:
        return {
            CERTIFICATE: self.leaf.certificate_pem,
            KEY: self.leaf.key_pem,
            AUTHORITIES: self.bundle,
            AUTHORITY_KEY: self.authority.key_pem,
        }

    @property
    def trusted(self) -> tuple[x509.Certificate, ...]:
        return (self.authority.certificate, *self.retired)

    @property
    def bundle(self) -> bytes:
        return b"".join(certificate.public_bytes(Encoding.PEM) for certificate in self.trusted)


@dataclass(frozen=True)
class Rotation:
    hosts: tuple[str, ...]
    leaf_lifetime: timedelta = LEAF_LIFETIME
    ca_lifetime: timedelta = CA_LIFETIME

    def __post_init__(self) -> None:
        if self.leaf_lifetime < _SHORTEST_LIFETIME:
            raise ValueError(f"the leaf lifetime must be at least {_SHORTEST_LIFETIME.seconds} seconds")
        if not 2 * self.leaf_lifetime <= self.ca_lifetime <= timedelta(days=36500):
            raise ValueError("the CA lifetime must be at least twice the leaf lifetime, and at most 100 years")

    @property
    def overlap(self) -> timedelta:
        """How long a new authority is published before it signs."""
        return min(timedelta(minutes=10), self.leaf_lifetime / 8)

    def advance(self, current: CertificateSet | None, now: datetime, published_for: timedelta) -> CertificateSet:
        """Renews what is due in a set. `published_for` is how long the registrations have carried its authority."""
        if current is None or current.authority.expires_at <= now:
            authority = make_authority(now, self.ca_lifetime)
            return CertificateSet(make_leaf(authority, self.hosts, now, self.leaf_lifetime), authority)
        current = replace(current, retired=tuple(old for old in current.retired if old.not_valid_after_utc > now))
        if self._needs_leaf(current, now, published_for):
            return replace(current, leaf=make_leaf(current.authority, self.hosts, now, self.leaf_lifetime))
        if _is_half_spent(current.authority, now, self.ca_lifetime):
            return CertificateSet(current.leaf, make_authority(now, self.ca_lifetime), current.trusted)
        return current

    def _needs_leaf(self, current: CertificateSet, now: datetime, published_for: timedelta) -> bool:
        leaf = current.leaf.certificate
        works = (
            any(is_signed_by(leaf, authority) for authority in current.trusted)
            and leaf.not_valid_before_utc <= now < leaf.not_valid_after_utc
            and any(extension.value == alternative_names(self.hosts) for extension in leaf.extensions)
        )
        if not works:
            return True
        if leaf.issuer != current.authority.certificate.subject:
            return published_for >= self.overlap
        return _is_half_spent(current.leaf, now, self.leaf_lifetime)


def _is_half_spent(pair: KeyPair, now: datetime, configured: timedelta) -> bool:
    return now - pair.issued_at >= min(configured, pair.expires_at - pair.issued_at) / 2
