"""A replica whose list of pods does not come. The API server is a mock, since a real one cannot hold one list back."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from testbed import Server, wait_for
from tests.support.cluster import deployment, pod
from tests.support.webhook import ask, metric, profile, said, three_zones, write


@pytest.fixture
def slow_cluster(tmp_path):
    """A kubeconfig, and the event that lets the list of pods through."""
    pods_listed, ended = threading.Event(), threading.Event()
    items = {"nodes": three_zones(), "desktopprofiles": [profile("zonal", ha="zone")]}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path, _, query = self.path.partition("?")
            plural = path.rpartition("/")[2]
            if plural == "pods":
                pods_listed.wait()
            self.send_response(200 if query else 404)
            self.end_headers()
            if "watch=true" in query:
                ended.wait(1)
            else:
                listing = {"metadata": {"resourceVersion": "1"}, "items": items.get(plural, [])}
                self.wfile.write(json.dumps(listing).encode())

        def log_message(self, *_):
            pass

    class Mock(ThreadingHTTPServer):
        request_queue_size = 64

    with Mock(("127.0.0.1", 0), Handler) as mock:
        threading.Thread(target=mock.serve_forever, daemon=True).start()
        config = {
            "current-context": "mock",
            "clusters": [{"name": "mock", "cluster": {"server": f"http://127.0.0.1:{mock.server_port}"}}],
            "contexts": [{"name": "mock", "context": {"cluster": "mock"}}],
        }
        yield write(tmp_path / "kubeconfig", config), pods_listed
        pods_listed.set()
        ended.set()
        mock.shutdown()


def test_it_gets_ready_and_injects_without_the_pods_but_denies_nothing_until_they_come(slow_cluster):
    kubeconfig, pods_listed = slow_cluster
    too_many = deployment("cad", "default", "zonal", 4)
    with Server("--kubeconfig", kubeconfig) as server:
        assert metric(server, "view_current") == 0
        assert "patch" in ask(server, "/mutate", pod("desktop", "default", "zonal"))
        response = ask(server, "/validate", too_many)
        assert response["allowed"]
        assert "has not finished reading the cluster" in said(response)

        pods_listed.set()
        wait_for(lambda: not ask(server, "/validate", too_many)["allowed"], "a denial")
