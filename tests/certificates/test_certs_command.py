"""`deskfit certs`, run as a user runs it."""

import subprocess

import pytest
from cryptography import x509

from testbed.server import DESKFIT


def certs(folder, *options):
    return subprocess.run([DESKFIT, "certs", folder, *options], capture_output=True, text=True)


def test_the_set_names_the_given_hosts_and_keeps_its_key_private(tmp_path):
    folder = tmp_path / "new" / "certs"
    assert certs(folder, "--host", "deskfit.example.svc", "--host", "192.0.2.1").returncode == 0

    leaf, ca = (x509.load_pem_x509_certificate((folder / name).read_bytes()) for name in ("tls.crt", "ca.crt"))
    leaf.verify_directly_issued_by(ca)
    names = leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert [str(name.value) for name in names] == ["deskfit.example.svc", "192.0.2.1"]
    assert sorted(path.name for path in folder.iterdir()) == ["ca.crt", "tls.crt", "tls.key"]
    assert (folder / "tls.key").stat().st_mode & 0o777 == 0o600


def test_an_existing_key_is_replaced_only_with_force(tmp_path):
    (tmp_path / "tls.key").write_text("mine")

    refused = certs(tmp_path)
    assert (refused.returncode, (tmp_path / "tls.key").read_text()) == (2, "mine")
    assert "--force" in refused.stderr

    assert certs(tmp_path, "--force").returncode == 0
    assert "PRIVATE KEY" in (tmp_path / "tls.key").read_text()


BAD_CALLS = {
    "a URL for a host": ("certs", ["--host", "https://localhost:8443"], "--host"),
    "a host that is not ASCII": ("certs", ["--host", "büro"], "--host"),
    "no days": ("certs", ["--days", "0"], "--days"),
    "a folder inside a file": ("file/certs", [], "DIR"),
}


@pytest.mark.parametrize(("folder", "options", "named"), BAD_CALLS.values(), ids=BAD_CALLS)
def test_a_bad_call_names_its_fault_and_writes_nothing(tmp_path, folder, options, named):
    (tmp_path / "file").touch()
    result = certs(tmp_path / folder, *options)
    assert result.returncode == 2
    assert named in result.stderr
    assert not (tmp_path / folder).exists()
