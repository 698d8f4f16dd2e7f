"""One cluster through its life, under a stream of applies: the release, the documented upgrade, then a client CA."""

import json
import os
import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec

from deskfit.webhook.certificates.issuing import KeyPair, make_authority
from testbed import ControlPlane, chart, wait_for
from testbed.processes import free_port
from testbed.release import NAME, Release
from testbed.server import DESKFIT
from tests.support.cluster import deployment, gpu_node, pod, profile
from tests.support.stream import HEALTHY, Stream, has_gpu, wait_until_judging
from tests.support.webhook import dry_run, review

RELEASED = Path(__file__).with_name("0.1.0")
STORED = [json.loads(line) for line in (RELEASED / "stored.jsonl").read_text().splitlines()]
WITH_FALLBACK = profile("newer", gpu={"models": ["A10"]}, fallback={"gpus": [{"models": ["L40S"]}]}, avoid=["hot"])
AKS_TERMS = [
    {"key": "control-plane", "operator": "NotIn", "values": ["true"]},
    {"key": "kubernetes.azure.com/managedby", "operator": "NotIn", "values": ["aks"]},
]
PORT = free_port()
CLIENT_CA = make_authority(datetime.now(UTC), timedelta(days=1))


def write_client(folder, name, authority=CLIENT_CA):
    """A client's certificate and key, in one file."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    builder = x509.CertificateBuilder(authority.certificate.subject, subject, key.public_key(), 1)
    builder = builder.not_valid_before(authority.certificate.not_valid_before_utc).not_valid_after(authority.expires_at)
    pair = KeyPair(builder.sign(authority.key, hashes.SHA256()), key)
    (folder / f"{name}.pem").write_bytes(pair.certificate_pem + pair.key_pem)
    return str(folder / f"{name}.pem")


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    """Its API server shows a certificate to deskfit, if that asks for one."""
    folder = tmp_path_factory.mktemp("admission")
    client = write_client(folder, "kube-apiserver")
    users = [
        {"name": f"{NAME}.{chart.NAMESPACE}.svc:{PORT}", "user": {"client-certificate": client, "client-key": client}}
    ]
    (folder / "kubeconfig").write_text(json.dumps({"apiVersion": "v1", "kind": "Config", "users": users}))
    group = {"apiVersion": "apiserver.config.k8s.io/v1"}
    credentials = group | {"kind": "WebhookAdmissionConfiguration", "kubeConfigFile": str(folder / "kubeconfig")}
    plugins = [{"name": f"{kind}AdmissionWebhook", "configuration": credentials} for kind in ("Mutating", "Validating")]
    (folder / "admission").write_text(json.dumps(group | {"kind": "AdmissionConfiguration", "plugins": plugins}))
    with ControlPlane(api_server_flags=[f"--admission-control-config-file={folder / 'admission'}"]) as running:
        yield running


def edit_as_aks_does(plane):
    for kind in chart.REGISTRATION_KINDS:
        registration = plane.get(kind, NAME)
        if registration["metadata"]["annotations"].get("admissions.enforcer/disabled") != "true":
            for webhook in registration["webhooks"]:
                webhook["namespaceSelector"]["matchExpressions"] += AKS_TERMS
            url = f"{plane.path(kind, NAME)}?fieldManager=admissionsenforcer"
            plane.http.put(url, json=registration).raise_for_status()


@pytest.fixture(scope="module")
def release(plane):
    """The release with its data, on AKS. The node gpu-d, which it remembers, has vanished while it was stopped."""
    plane.add_nodes(gpu_node(f"gpu-{zone}", zone) for zone in "abc")
    for name in (chart.NAMESPACE, "desks"):
        plane.add_namespace(name)
    plane.kubectl("create", "-f", RELEASED / "chart" / "crds")
    for stored in STORED:
        # Helm wrote this label, and could not change it if it belonged to this client.
        stored["metadata"].get("labels", {}).pop("app.kubernetes.io/version", None)
        plane.create(stored)
        if stored["kind"] == "DesktopProfile":
            plane.patch(stored["kind"], stored["metadata"]["name"], {"status": stored["status"]}, subresource="status")
    program = Path(os.environ.get("DESKFIT_RELEASE") or DESKFIT)
    with Release(
        plane, {"replicas": 1, "shutdownDelaySeconds": 1, "service": {"port": PORT}}, RELEASED / "chart", program
    ) as running:
        edit_as_aks_does(plane)
        wait_until_judging(plane, running)
        yield running


@pytest.fixture(scope="module")
def upgraded(plane, release):
    """What the stream saw, the old replicas' exit statuses, and the CA bundle from before."""
    assert "unknown field" in dry_run(plane, WITH_FALLBACK).stderr
    bundle = release.ca_bundle()
    with Stream(plane, "desks") as stream:
        plane.kubectl("apply", "--server-side", "--force-conflicts", "-f", chart.CHART / "crds")
        exits = release.upgrade({}, "--reset-then-reuse-values")
    wait_until_judging(plane, release)
    return stream, exits, bundle


@pytest.mark.parametrize("reuse", ["--reuse-values", "--reset-then-reuse-values"])
def test_an_upgrade_that_skips_the_crds_is_told_so(plane, release, reuse):
    result = plane.helm("upgrade", NAME, chart.CHART, "--namespace", chart.NAMESPACE, reuse, "--dry-run=server")
    assert "spec.fallback" in result.stdout.partition("WARNING: Helm does not upgrade CRDs")[2]


def test_no_request_fails_across_the_upgrade(release, upgraded):
    stream, exits, bundle = upgraded
    assert (set(stream.outcomes) - {"impossible allowed"}, exits, bundle) == (HEALTHY, [0], release.ca_bundle())
    # Changing a CRD ends its watches. Until they are back, deskfit answers that it has no current view.
    unjudged = sum(count for warning, count in stream.warnings.items() if "no-cluster-view" in warning)
    assert stream.outcomes["impossible allowed"] <= unjudged


@pytest.mark.usefixtures("upgraded")
class TestAfterwards:
    def test_the_stored_pool_and_the_vanished_node_still_count(self, plane):
        """Three zones have a node, the stored pool can grow in three others, and gpu-d had the seventh."""
        assert dry_run(plane, deployment("seven", "desks", "zonal", replicas=7)).returncode == 0
        assert "denied the request" in dry_run(plane, deployment("eight", "desks", "zonal", replicas=8)).stderr

    def test_a_desktop_that_the_release_injected_is_not_outdated_and_can_be_applied_again(self, plane):
        wait_for(lambda: plane.get("DesktopProfile", "zonal")["status"].get("zones"), "the new status")
        wait_for(lambda: plane.get("DesktopProfile", "zonal")["status"]["pods"] == 1, "the stream's Pods to leave")
        assert plane.get("DesktopProfile", "zonal")["status"]["outdatedPods"] == 0
        manifest = STORED[-1]["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"]
        plane.kubectl("apply", "-f", "-", stdin=manifest)

    def test_new_profile_fields_work_and_every_kind_may_be_read(self, plane, release):
        plane.kubectl("apply", "-f", "-", stdin=WITH_FALLBACK)
        assert has_gpu(plane.create(pod("newer", "desks", "newer")))
        assert plane.node_of("newer", "desks")
        for replica in release.replicas:
            assert "forbidden" not in replica.process.output().lower()
            assert "left out" not in replica.process.output()

    def test_aks_now_leaves_the_registrations_alone(self, plane):
        before = [plane.get(kind, NAME)["webhooks"] for kind in chart.REGISTRATION_KINDS]
        edit_as_aks_does(plane)
        assert [plane.get(kind, NAME)["webhooks"] for kind in chart.REGISTRATION_KINDS] == before

        upgrade = ["upgrade", NAME, chart.CHART, "--namespace", chart.NAMESPACE, "--reset-then-reuse-values"]
        result = plane.helm(*upgrade, "--force-conflicts", "--set", "webhook.excludeNamespaces={monitoring}")
        assert "WARNING" not in result.stdout

    def test_with_a_client_ca_only_the_api_server_is_answered(self, plane, release, tmp_path):
        values = {"clientCA": CLIENT_CA.certificate_pem.decode(), "clientNames": ["kube-apiserver"]}
        with Stream(plane, "desks") as stream:
            release.upgrade({"webhook": values})
        assert set(stream.outcomes) == HEALTHY

        def status(path, *client):
            tls = ssl.create_default_context(cadata=release.ca_bundle().decode())
            tls.check_hostname = False
            if client:
                tls.load_cert_chain(write_client(tmp_path, *client))
            with httpx.Client(base_url=f"https://127.0.0.1:{release.port}", verify=tls, trust_env=False) as http:
                body = review(pod("desktop", "desks", "zonal")) if path in ("/mutate", "/validate") else None
                return http.request("POST" if body else "GET", path, json=body, timeout=60).status_code

        assert [status(path) for path in ("/mutate", "/validate", "/readyz", "/metrics")] == [403, 403, 200, 200]
        assert [status("/validate", name) for name in ("kube-apiserver", "system:node:gpu-a")] == [200, 403]
        with pytest.raises(httpx.TransportError):
            status("/validate", "kube-apiserver", make_authority(datetime.now(UTC), timedelta(days=1)))
