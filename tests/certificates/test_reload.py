"""A running server picks up a new pair, and survives a bad one."""

import ssl
from contextlib import suppress
from datetime import timedelta

import pytest

from deskfit.webhook.certificates.issuing import write_local_set
from deskfit.webhook.certificates.reload import CertificateError, ReloadingContext


def is_trusted(server_context, ca, host="localhost"):
    """Make a TLS handshake in memory."""
    to_server, to_client = ssl.MemoryBIO(), ssl.MemoryBIO()
    trust = ssl.create_default_context(cadata=ca)
    trust.verify_flags |= ssl.VERIFY_X509_STRICT
    client = trust.wrap_bio(to_client, to_server, server_hostname=host)
    server = server_context.wrap_bio(to_server, to_client, server_side=True)
    try:
        for end in (client, server, client, server):
            with suppress(ssl.SSLWantReadError):
                end.do_handshake()
    except ssl.SSLCertVerificationError:
        return False
    return bool(client.getpeercert())


def new_set(folder, days=30):
    write_local_set(folder, ["localhost", "127.0.0.1"], timedelta(days=days))
    return (folder / "ca.crt").read_text()


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1"], ids=["by name", "by address, which sends no SNI"])
def test_a_replaced_pair_is_served_after_the_next_poll(tmp_path, host):
    old_ca = new_set(tmp_path)
    tls = ReloadingContext(tmp_path)
    old_expiry = tls.expires_at
    assert not tls.poll()
    assert is_trusted(tls.context, old_ca, host)

    new_ca = new_set(tmp_path, days=60)

    assert tls.poll()
    assert is_trusted(tls.context, new_ca, host)
    assert not is_trusted(tls.context, old_ca, host)
    assert (tls.expires_at - old_expiry).days == 30


def test_a_secret_volume_whose_link_is_swapped_is_followed(tmp_path):
    new_set(tmp_path / "first")
    new_ca = new_set(tmp_path / "second")
    (tmp_path / "..data").symlink_to("first")
    for name in ("tls.crt", "tls.key"):
        (tmp_path / name).symlink_to(f"..data/{name}")
    tls = ReloadingContext(tmp_path)

    (tmp_path / "next").symlink_to("second")
    (tmp_path / "next").replace(tmp_path / "..data")

    assert tls.poll()
    assert is_trusted(tls.context, new_ca)


def take_from_another_set(path):
    new_set(path.parent / "other")
    (path.parent / "other" / path.name).replace(path)


DAMAGE = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:120]),
    "huge": lambda path: path.write_bytes(b"A" * (2 << 20)),
    "from another set": take_from_another_set,
}


@pytest.mark.parametrize("name", ["tls.crt", "tls.key"])
@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_bad_file_stops_a_start_but_not_a_running_server(tmp_path, name, damage):
    ca = new_set(tmp_path)
    tls = ReloadingContext(tmp_path)

    damage(tmp_path / name)

    assert [tls.poll(), tls.poll(), tls.failures] == [False, False, 1]
    assert is_trusted(tls.context, ca)
    with pytest.raises(CertificateError, match=name):
        ReloadingContext(tmp_path)
    repaired_ca = new_set(tmp_path)
    assert tls.poll()
    assert is_trusted(tls.context, repaired_ca)
