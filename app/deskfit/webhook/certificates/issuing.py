"""Making a certificate authority, and server certificates signed by it."""

import ipaddress
import os
import secrets
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

# Validity starts this long before the issue, as the API server's clock may be behind ours.
BACKDATING = timedelta(hours=1)
CERTIFICATE, KEY, AUTHORITIES = "tls.crt", "tls.key", "ca.crt"


@dataclass(frozen=True)
class KeyPair:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @classmethod
    def from_pem(cls, certificate: bytes, key: bytes) -> Self:
        """Loads a certificate and its key. Raises ValueError unless they are readable and belong together."""
        try:
            private = serialization.load_pem_private_key(key, password=None)
        except TypeError as error:  # it is encrypted
            raise ValueError(str(error)) from None
        public = x509.load_pem_x509_certificate(certificate)
        if not isinstance(private, ec.EllipticCurvePrivateKey) or private.public_key() != public.public_key():
            raise ValueError("the key is not the certificate's elliptic-curve key")
        return cls(public, private)

    @property
    def certificate_pem(self) -> bytes:
        return self.certificate.public_bytes(serialization.Encoding.PEM)

    @property
    def key_pem(self) -> bytes:
        layout = serialization.PrivateFormat.PKCS8
        return self.key.private_bytes(serialization.Encoding.PEM, layout, serialization.NoEncryption())

    @property
    def issued_at(self) -> datetime:
        return self.certificate.not_valid_before_utc + BACKDATING

    @property
    def expires_at(self) -> datetime:
        return self.certificate.not_valid_after_utc


def make_authority(now: datetime, lifetime: timedelta) -> KeyPair:
    key = ec.generate_private_key(ec.SECP256R1())
    name = _name(f"deskfit CA {secrets.token_hex(4)}")  # two are trusted at once during a rotation
    builder = (
        _builder(name, key, now, now + lifetime)
        .issuer_name(name)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_key_usage(signs_certificates=True), critical=True)
    )
    return KeyPair(builder.sign(key, hashes.SHA256()), key)


def make_leaf(authority: KeyPair, hosts: Sequence[str], now: datetime, lifetime: timedelta) -> KeyPair:
    """A server certificate for DNS names and IP addresses. It never outlives its authority."""
    key = ec.generate_private_key(ec.SECP256R1())
    builder = (
        _builder(_name("deskfit"), key, now, min(now + lifetime, authority.expires_at))
        .issuer_name(authority.certificate.subject)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(_key_usage(signs_certificates=False), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(alternative_names(hosts), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.key.public_key()), critical=False)
    )
    return KeyPair(builder.sign(authority.key, hashes.SHA256()), key)


def is_signed_by(certificate: x509.Certificate, authority: x509.Certificate) -> bool:
    """Whether the authority signed the certificate, which also shows that none of its fields is damaged."""
    try:
        certificate.verify_directly_issued_by(authority)
    except (InvalidSignature, UnsupportedAlgorithm, TypeError, ValueError):
        return False
    # The byte before the signature counts its unused bits. cryptography passes over it, and other verifiers do not.
    return certificate.public_bytes(serialization.Encoding.DER).endswith(b"\0" + certificate.signature)


def alternative_names(hosts: Sequence[str]) -> x509.SubjectAlternativeName:
    return x509.SubjectAlternativeName([_general_name(host) for host in hosts])


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _builder(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, now: datetime, expiry: datetime
) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - BACKDATING)
        .not_valid_after(expiry)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _key_usage(*, signs_certificates: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=signs_certificates,
        crl_sign=signs_certificates,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )


def write_local_set(folder: Path, hosts: Sequence[str], lifetime: timedelta = timedelta(days=365)) -> None:
    """Writes a new CA and one server certificate. The CA's key is thrown away, so it can sign nothing else."""
    now = datetime.now(UTC)
    authority = make_authority(now, lifetime)
    write_set(folder, make_leaf(authority, hosts, now, lifetime), authority.certificate_pem)


def write_set(folder: Path, leaf: KeyPair, authorities: bytes) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    _replace(folder / AUTHORITIES, authorities, 0o644)
    _replace(folder / KEY, leaf.key_pem, 0o600)
    _replace(folder / CERTIFICATE, leaf.certificate_pem, 0o644)


def _replace(path: Path, content: bytes, mode: int) -> None:
    """Writes a file by renaming, so that no reader sees half of it."""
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
