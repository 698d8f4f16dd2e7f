"""Replicas agree through a real API server."""

import ssl
import threading
from base64 import b64decode, b64encode
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from deskfit.kube.client import Api
from deskfit.webhook.certificates.keeper import CertificateKeeper
from testbed import chart, wait_for


@pytest.fixture
def registration(plane, namespace):
    """The chart's registrations, named like the test's namespace and with no rules."""
    for manifest in chart.render():
        if manifest["kind"] in chart.REGISTRATION_KINDS:
            hooks = [hook | {"rules": []} for hook in manifest["webhooks"]]
            plane.create(manifest | {"metadata": {"name": namespace}, "webhooks": hooks})
    return namespace


@pytest.fixture
def keeper(plane, namespace, tmp_path):
    def make(folder="replica", **lifetimes):
        names = {"namespace": namespace, "secret": "tls", "service": "deskfit", "registration": namespace}
        return CertificateKeeper(
            Api.from_kubeconfig(plane.kubeconfig), cert_dir=tmp_path / folder, **names, **lifetimes
        )

    return make


def bundles(plane, name):
    hooks = [hook for kind in chart.REGISTRATION_KINDS for hook in plane.get(kind, name)["webhooks"]]
    return {b64decode(hook["clientConfig"].get("caBundle", "")) for hook in hooks}


def stored(plane, namespace, name):
    return b64decode(plane.get("Secret", "tls", namespace)["data"][name])


@pytest.mark.parametrize(
    "secret", [None, {}, {"data": {"tls.crt": "AAAA"}}], ids=["no Secret", "the chart's empty one", "a damaged one"]
)
def test_replicas_that_start_together_end_up_with_one_set(plane, namespace, registration, keeper, tmp_path, secret):
    if secret is not None:
        plane.create({"kind": "Secret", "metadata": {"name": "tls", "namespace": namespace}, **secret})

    with ThreadPoolExecutor(5) as threads:
        list(threads.map(CertificateKeeper.ensure, [keeper(folder) for folder in "abcde"]))

    assert [path.read_bytes() for path in tmp_path.glob("*/tls.crt")] == [stored(plane, namespace, "tls.crt")] * 5
    assert bundles(plane, registration) == {stored(plane, namespace, "ca.crt")}
    assert not list(tmp_path.glob("*/ca.key"))


def test_a_round_with_nothing_to_do_writes_nothing(plane, namespace, registration, keeper, monkeypatch):
    keeper().ensure()
    before = stored(plane, namespace, "tls.crt")
    for write in ("create", "replace", "patch"):
        monkeypatch.delattr(Api, write)

    keeper("restarted").ensure()

    assert stored(plane, namespace, "tls.crt") == before


def test_a_replica_starts_before_helm_has_made_the_registrations(plane, namespace, keeper, request):
    replica = keeper()
    replica.ensure()
    registration = request.getfixturevalue("registration")

    replica.ensure()

    assert bundles(plane, registration) == {stored(plane, namespace, "ca.crt")}


def test_deleting_the_secret_revokes_the_old_ca(plane, namespace, registration, keeper):
    replica = keeper()
    replica.ensure()
    old = stored(plane, namespace, "ca.crt")

    plane.delete("Secret", "tls", namespace)
    replica.ensure()

    assert bundles(plane, registration) == {stored(plane, namespace, "ca.crt")}
    assert old not in stored(plane, namespace, "ca.crt")


def test_a_leaf_with_a_damaged_signature_is_replaced_and_never_served(plane, namespace, keeper, tmp_path):
    replica = keeper()
    replica.ensure()
    authority = stored(plane, namespace, "ca.crt")
    leaf = ssl.PEM_cert_to_DER_cert(stored(plane, namespace, "tls.crt").decode())
    damaged = ssl.DER_cert_to_PEM_cert(leaf[:-1] + bytes([leaf[-1] ^ 1])).encode()
    plane.patch("Secret", "tls", {"data": {"tls.crt": b64encode(damaged).decode()}}, namespace)

    replica.ensure()

    assert (tmp_path / "replica" / "tls.crt").read_bytes() == stored(plane, namespace, "tls.crt") != damaged
    assert stored(plane, namespace, "ca.crt") == authority


def test_the_keeper_outlasts_an_api_server_outage_and_repairs_a_wiped_bundle(plane, registration, keeper):
    replica, stop = keeper(leaf_lifetime=timedelta(seconds=30)), threading.Event()
    replica.ensure()
    published = bundles(plane, registration)
    thread = threading.Thread(target=replica.run, args=[stop])
    thread.start()
    try:
        plane.stop_api_server()
        wait_for(lambda: replica.failures, "a failed round")
        plane.start_api_server()
        wipe = [{"op": "remove", "path": "/webhooks/1/clientConfig/caBundle"}]
        plane.patch("ValidatingWebhookConfiguration", registration, wipe)

        assert wait_for(lambda: bundles(plane, registration) == published, "the bundle to come back")
    finally:
        stop.set()
        thread.join()
