"""Mutating webhooks that the real API server calls after deskfit's."""

import base64
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from deskfit.webhook.certificates.issuing import write_local_set
from testbed import Refused, chart, serve, wait_for
from tests.support.cluster import deployment, pod
from tests.support.engine import ZONE, thing
from tests.support.seats import SHARED, a10, desk, gpu_of, t4
from tests.support.webhook import wait_for_objects

# What the stand-in does to a Pod of each name.
PATCHES = {
    "labelled": [{"op": "add", "path": "/metadata/labels/deskfit.io~1profile", "value": "desk"}],
    "narrowed": [{"op": "add", "path": "/spec/nodeSelector", "value": {ZONE: "b"}}],
    "no-gpu": [{"op": "add", "path": "/spec/containers/0/resources", "value": {}}],
    "no-affinity": [{"op": "add", "path": "/spec/affinity", "value": {}}],
}


class StandIn(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        patch = json.dumps(PATCHES[review["request"]["object"]["metadata"]["labels"]["app"]]).encode()
        response = {"allowed": True, "patchType": "JSONPatch", "patch": base64.b64encode(patch).decode()}
        body = json.dumps(review | {"response": response | {"uid": review["request"]["uid"]}}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module", autouse=True)
def webhooks(plane, tmp_path_factory):
    write_local_set(folder := tmp_path_factory.mktemp("stand-in"), ["127.0.0.1"])
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(folder / "tls.crt", folder / "tls.key")
    chart.install_crds(plane)
    plane.add_nodes([a10("a", zone="a"), t4("t", zone="b")])
    plane.create(desk())
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as stand_in, serve(plane) as server:
        stand_in.socket = tls.wrap_socket(stand_in.socket, server_side=True)
        threading.Thread(target=stand_in.serve_forever, daemon=True).start()
        bundle = base64.b64encode((folder / "ca.crt").read_bytes()).decode()
        entry = {
            "name": "later.example.org",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "reinvocationPolicy": "IfNeeded",
            "clientConfig": {"url": f"https://127.0.0.1:{stand_in.server_port}", "caBundle": bundle},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
            "objectSelector": {"matchExpressions": [{"key": "app", "operator": "In", "values": list(PATCHES)}]},
        }
        plane.create(
            thing("MutatingWebhookConfiguration", "later", "admissionregistration.k8s.io/v1", webhooks=[entry])
        )
        wait_for(lambda: "nodeSelector" in plane.create(pod("narrowed", "default"), dry_run=True)["spec"])
        wait_for_objects(server, Node=2, DesktopProfile=1)
        yield
        stand_in.shutdown()


@pytest.mark.parametrize(
    ("name", "profile", "cause"),
    [
        ("labelled", None, "set deskfit.io/profile"),
        ("no-gpu", "desk", "its request for"),
        ("no-affinity", "desk", "its node affinity"),
    ],
)
def test_a_pod_that_would_start_bare_is_refused_with_the_cause(plane, namespace, name, profile, cause):
    with pytest.raises(Refused, match=f"(?s)not-injected.*another webhook.*{cause}"):
        plane.create(pod(name, namespace, profile))


def test_so_is_a_controllers_pod(plane, namespace):
    plane.create(deployment("labelled", namespace))
    (event, *_) = wait_for(lambda: plane.list("Event", namespace, fields="reason=FailedCreate"))
    assert "[not-injected]" in event["message"] and not plane.list("Pod", namespace)


def test_the_second_pass_chooses_again_for_a_pod_that_was_narrowed(plane, namespace):
    assert gpu_of(plane.create(pod("narrowed", namespace, "desk"))) == SHARED
    assert plane.node_of("narrowed", namespace) == "t"
