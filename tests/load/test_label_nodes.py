"""`deskfit label-nodes` between a real Prometheus and a real control plane. Only the DCGM exporter is a stand-in."""

import json
import ssl
import threading
import time
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from deskfit.controllers.labeller import LoadSettings
from deskfit.controllers.prometheus import Prometheus as Client
from deskfit.webhook.certificates.issuing import write_local_set
from testbed import chart, wait_for
from testbed.processes import free_port
from testbed.prometheus import Prometheus, exporter
from testbed.release import Release, start_pod
from tests.support.cluster import cpu_node, gpu_node, pod, profile
from tests.support.files import run

HOT, BUSY, FULL = (f"deskfit.io/gpu-{name}" for name in ("hot", "busy", "memory-full"))
QUICK = ("--window", "5s", "--max-age", "20s")
LABELLER = "deskfit-labeller"


def gpu(celsius=40, percent=10, used=1000, **labels):
    values = {"GPU_TEMP": celsius, "GPU_UTIL": percent, "FB_USED": used, "FB_FREE": 10_000 - used}
    return {f"DCGM_FI_DEV_{name}": value for name, value in values.items() if value is not None} | labels


CASES = {  # a node's GPUs, the labels that it has, and those that it should have
    "idle": ([gpu()], set(), set()),
    "one-hot-card": ([gpu(), gpu(celsius=90)], set(), {HOT}),
    "one-busy-card": ([gpu(), gpu(percent=100)], set(), set()),
    "all-busy": ([gpu(percent=95), gpu(percent=90)], set(), {BUSY}),
    "one-full-card": ([gpu(), gpu(used=9500)], set(), {FULL}),
    "warming": ([gpu(celsius=80)], set(), set()),
    "cooling": ([gpu(celsius=80)], {HOT}, {HOT}),
    "cooled": ([gpu(celsius=78)], {HOT}, set()),
    "mig": ([gpu(percent=None, GPU_I_ID=1, DCGM_FI_PROF_GR_ENGINE_ACTIVE=0.95)], set(), {BUSY}),
    "blank-value": ([gpu(celsius=9223372036854775794)], set(), set()),
    "shared-by-pods": ([*(gpu(percent=100, gpu=0, pod=n) for n in range(9)), gpu(percent=0)], set(), set()),
    "no-data": ([], {HOT, BUSY, FULL}, set()),
    "old-data": ([], {HOT}, set()),
    "older-exporter": ([], set(), {HOT}),
}


@pytest.fixture(scope="module")
def dcgm():
    with exporter() as running:
        for node, (gpus, _, _) in CASES.items():
            running.report(node, *gpus)
        running.report("old-data", gpu(celsius=90), at=time.time() - 60)
        running.report("older-exporter", gpu(celsius=90), node_label="Hostname")
        running.report("deleted", gpu(celsius=90))
        running.report("../namespaces/default", gpu(celsius=90))
        running.report("gpu-a", gpu(celsius=90, cluster="ours"))
        running.report("gpu-b", gpu(cluster="ours"))
        yield running


@pytest.fixture(scope="module")
def prometheus(dcgm, tmp_path_factory):
    with Prometheus(tmp_path_factory.mktemp("prometheus"), [dcgm.scrape_config]) as running:
        yield running


@pytest.fixture(scope="module", autouse=True)
def fleet(prometheus, plane):
    plane.add_nodes(cpu_node(node, dict.fromkeys(labels, "true")) for node, (_, labels, _) in CASES.items())
    plane.add_nodes([gpu_node("gpu-a", "a"), gpu_node("gpu-b", "a")])
    wait_for(lambda: prometheus.query('DCGM_FI_DEV_GPU_TEMP{hostname="idle"} offset 5s'), "a window of samples")


@pytest.fixture
def once(plane, prometheus):
    def label(*flags, url=prometheus.url):
        return run("label-nodes", "--once", "--prometheus", url, "--kubeconfig", plane.kubeconfig, *QUICK, *flags)

    return label


def load_labels(plane):
    return {
        node["metadata"]["name"]: node["metadata"]["labels"].keys() & {HOT, BUSY, FULL} for node in plane.list("Node")
    }


def labelled(plane):
    return {node for node, labels in load_labels(plane).items() if labels}


def test_one_pass_labels_each_node_by_its_load_and_a_second_writes_nothing(plane, once):
    def patches():
        lines = plane.http.get("/metrics").text.splitlines()
        marks = ('apiserver_request_total{code="200"', 'resource="nodes"', 'subresource=""', "PATCH")
        return [line for line in lines if all(mark in line for mark in marks)]

    first = once()
    assert (first.status, first.err) == (0, "")
    assert "node/one-hot-card: added deskfit.io/gpu-hot (90°C)" in first.out
    assert load_labels(plane) == {node: case[2] for node, case in CASES.items()} | {"gpu-a": {HOT}, "gpu-b": set()}
    assert HOT not in plane.get("Namespace", "default")["metadata"]["labels"]

    before = patches()
    assert "node/" not in once().out
    assert patches() == before != []


def test_thresholds_the_node_label_and_the_series_can_be_chosen(plane, once):
    once("--hot", "30", "--match", "cluster=ours")
    assert labelled(plane) == {"gpu-a", "gpu-b"}
    once("--node-label", "Hostname")
    assert labelled(plane) == {"older-exporter"}


def test_a_spike_is_averaged_away_and_a_first_sample_is_no_average(dcgm, prometheus):
    def temperatures(**seconds):
        settings = LoadSettings(**{name: timedelta(seconds=value) for name, value in seconds.items()})
        return Client(prometheus.url).values_by(settings.node_labels, settings.signals()[0].query)

    dcgm.report("idle", gpu(celsius=100))
    assert 40 < wait_for(lambda: (value := temperatures(window=4).get("idle", 0)) > 40 and value) < 100
    dcgm.report("idle", gpu())
    assert temperatures(window=7200) == {}


@pytest.mark.parametrize(
    ("flags", "warning"),
    [(["--node-label", "UUID"], "names no node of this cluster: GPU-"), (["--match", "a=b"], "no DCGM metrics")],
)
def test_metrics_that_can_label_nothing_get_a_warning(once, flags, warning):
    assert warning in once(*flags).err


@pytest.mark.parametrize(("path", "cause"), [(None, "cannot reach"), ("/wrong", "did not answer as Prometheus does")])
def test_without_an_answer_one_pass_fails_and_removes_the_labels(plane, prometheus, once, path, cause):
    once()
    assert labelled(plane)
    result = once(url=prometheus.url + path if path else f"http://127.0.0.1:{free_port()}")
    assert (result.status, cause in result.err, labelled(plane)) == (2, True, set())


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--prometheus", "127.0.0.1:9"], "must be a URL"),
        (["--prometheus", "http://127.0.0.1:port"], "must be a URL"),
        (["--prometheus", "http://user:hunter2@127.0.0.1"], "--token-file"),
        (["--node-label", "a) or (b"], "not the name of a Prometheus label"),
        (["--match", 'a="b"'], "not LABEL=VALUE"),
        (["--hysteresis", "90"], "less than every threshold"),
        (["--hot", "nan"], "Invalid value"),
        (["--window", "0s"], "longer than 0"),
        (["--token-file", "missing"], "does not exist"),
    ],
)
def test_a_bad_option_is_named(once, flags, cause):
    result = once(*flags)
    assert (result.status, cause in result.err, "hunter2" in result.err) == (2, True, False)


def test_the_token_goes_over_tls_that_the_given_ca_vouches_for(once, prometheus, tmp_path):
    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            allowed = self.headers["Authorization"] == "Bearer sesame"
            self.send_response(200 if allowed else 401)
            self.end_headers()
            self.wfile.write(prometheus.http.get(self.path).content if allowed else b"")

    write_local_set(tmp_path, ["127.0.0.1"])
    (tmp_path / "token").write_text("sesame\n")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "tls.crt", tmp_path / "tls.key")
    token, ca = ("--token-file", tmp_path / "token"), ("--ca-file", tmp_path / "ca.crt")
    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        proxy.socket = tls.wrap_socket(proxy.socket, server_side=True)
        threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
        url = f"https://127.0.0.1:{proxy.server_port}"
        assert "CERTIFICATE_VERIFY_FAILED" in once(*token, url=url).err
        assert "HTTP 401" in once(*ca, url=url).err
        assert once(*token, *ca, url=url).status == 0
        proxy.shutdown()


class TestInstalledByTheChart:
    @pytest.fixture(scope="class")
    @staticmethod
    def start_labeller(plane, prometheus):
        timing = {"window": "2s", "maxAge": "3s", "interval": "1s"}
        values = {"enabled": True, "prometheus": prometheus.url, "match": {"cluster": "ours"}, **timing}
        with Release(plane, {"replicas": 1, "labelNodes": values}):
            spec = plane.get("Deployment", LABELLER, chart.NAMESPACE)["spec"]["template"]["spec"]
            yield lambda: start_pod(plane, spec, {})

    def test_desktops_keep_off_a_hot_node_until_there_is_no_other(self, plane, namespace, start_labeller):
        plane.create(profile("cool", gpu={"models": ["L40S"]}, avoid=["hot"]))
        labeller = start_labeller()
        labeller.wait_until(lambda: labelled(plane) == {"gpu-a"})

        nodes = []
        for number in range(5):
            plane.create(pod(f"desktop-{number}", namespace, "cool"))
            nodes.append(plane.node_of(f"desktop-{number}", namespace))

        assert nodes == ["gpu-b"] * 4 + ["gpu-a"]
        assert (labeller.terminate(), labelled(plane)) == (0, set())
        assert json.loads(labeller.output().splitlines()[-2])["why"] == "stopping"

    @pytest.mark.parametrize(
        ("account", "patch", "refusal"),
        [
            ("deskfit", {"metadata": {"labels": {HOT: "true"}}}, "cannot patch"),
            (LABELLER, {"spec": {"unschedulable": True}}, "only its own"),
            (LABELLER, {"metadata": {"labels": {"pool": "mine"}}}, "only its own"),
            (LABELLER, {"metadata": {"labels": {"nvidia.com/gpu.count": None}}}, "only its own"),
            (LABELLER, {"metadata": {"annotations": {"note": "x"}}}, "only its own"),
        ],
    )
    @pytest.mark.usefixtures("start_labeller")
    def test_only_the_labeller_may_patch_nodes_and_only_its_labels(self, plane, account, patch, refusal):
        user = f"system:serviceaccount:{chart.NAMESPACE}:{account}"
        headers = {"Impersonate-User": user, "Content-Type": "application/merge-patch+json"}
        assert refusal in plane.http.patch("/api/v1/nodes/gpu-b?dryRun=All", json=patch, headers=headers).text

    def test_the_labels_go_when_prometheus_stays_away(self, plane, prometheus, start_labeller):
        labeller = start_labeller()
        labeller.wait_until(lambda: labelled(plane) == {"gpu-a"})
        prometheus.process.kill()
        labeller.wait_until(lambda: not labelled(plane))
        assert "cannot reach" in labeller.output()
        assert labeller.terminate() == 0
