"""What kubectl can reach, deskfit can, or it names the cause."""

import json
import socket
import socketserver
import ssl
import sys
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from select import select

import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes

from deskfit.kube.client import Api, Forbidden, LoginError, Unreachable
from deskfit.webhook.certificates.issuing import KeyPair, alternative_names, make_authority


def api_of(folder, cluster, user):
    config = {
        "current-context": "only",
        "clusters": [{"name": "only", "cluster": cluster}],
        "users": [{"name": "only", "user": user}],
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
    }
    (folder / "kubeconfig").write_text(json.dumps(config))
    return Api.from_kubeconfig(folder / "kubeconfig")


@pytest.fixture
def real(plane):
    config = yaml.safe_load(plane.kubeconfig.read_text())
    return config["clusters"][0]["cluster"], config["users"][0]["user"]


@contextmanager
def serving(server):
    with server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


def test_impersonation_is_honoured(tmp_path, real):
    cluster, user = real
    api = api_of(tmp_path, cluster, user | {"as": "ada", "as-groups": ["cad", "art"], "as-user-extra": {"a/b": ["c"]}})
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    who = api.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", review)["status"]["userInfo"]
    assert (who["username"], who["groups"][:2], who["extra"]) == ("ada", ["cad", "art"], {"a/b": ["c"]})
    with pytest.raises(Forbidden, match='"ada"'):
        api.get("/api/v1/nodes")


def test_a_socks_proxy_is_used(tmp_path, real):
    asked = []

    class Proxy(socketserver.BaseRequestHandler):
        def handle(self):
            client = self.request
            client.recv(16)
            client.sendall(b"\5\0")
            asked.append(int.from_bytes(client.recv(512)[-2:]))
            with socket.create_connection(("127.0.0.1", asked[-1])) as server:
                client.sendall(b"\5\0\0\1" + bytes(6))
                while data := (ready := select([client, server], [], [])[0][0]).recv(65536):
                    (server if ready is client else client).sendall(data)

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads = True

    cluster, user = real
    with serving(Server(("127.0.0.1", 0), Proxy)) as port:
        api = api_of(tmp_path, cluster | {"proxy-url": f"socks5://127.0.0.1:{port}"}, user)
        assert api.get("/version")["major"] == "1"
    assert cluster["server"].endswith(f":{asked[0]}")


@pytest.mark.parametrize(
    ("plugin", "cause"),
    [
        ({"command": "no-such-auth-plugin"}, "no-such-auth-plugin is not installed"),
        ({"command": "/no/such/plugin"}, "/no/such/plugin gave no credentials"),
        ({"command": sys.executable, "args": ["-c", "exit(1)"]}, "gave no credentials"),
    ],
)
def test_an_exec_plugin_that_fails_is_named(tmp_path, plugin, cause):
    user = {"exec": {"apiVersion": "client.authentication.k8s.io/v1", **plugin}}
    with pytest.raises(LoginError, match=cause):
        api_of(tmp_path, {"server": "https://127.0.0.1:1"}, user)


def test_a_certificate_without_key_identifiers_is_accepted_but_only_from_the_named_ca(tmp_path):
    """Older clusters have such certificates, which Python 3.13 refuses by default."""

    class Version(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"major": "1"}')

    ca, other = (make_authority(datetime.now(UTC), timedelta(days=1)) for _ in range(2))
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "kube-apiserver")])
    builder = x509.CertificateBuilder(ca.certificate.subject, subject, other.key.public_key(), 1)
    builder = builder.not_valid_before(ca.certificate.not_valid_before_utc).not_valid_after(ca.expires_at)
    leaf = KeyPair(
        builder.add_extension(alternative_names(["127.0.0.1"]), False).sign(ca.key, hashes.SHA256()), other.key
    )
    files = {"leaf": leaf.certificate_pem + leaf.key_pem, "ca": ca.certificate_pem, "other": other.certificate_pem}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    tls, server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ThreadingHTTPServer(("127.0.0.1", 0), Version)
    tls.load_cert_chain(tmp_path / "leaf")
    server.socket = tls.wrap_socket(server.socket, server_side=True)

    def version(trusted):
        cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(tmp_path / trusted)}
        return api_of(tmp_path, cluster, {"token": "none"}).get("/version")

    with serving(server) as port:
        assert version("ca") == {"major": "1"}
        with pytest.raises(Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
            version("other")
