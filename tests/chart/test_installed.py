"""The chart under real Helm, with two deskfit processes under its ServiceAccount, while requests keep coming."""

import itertools
import json
import re
from collections import Counter
from contextlib import contextmanager, suppress

import pytest

from deskfit.webhook.certificates.issuing import write_local_set
from testbed import Refused, chart, wait_for
from testbed.release import NAME, Release
from tests.support.cluster import cpu_node, deployment, gpu_node, pod, profile
from tests.support.stream import HEALTHY, ZONAL, Stream, has_gpu, wait_until_judging

SHORT_LIVES = {"certificates": {"leafLifetime": "20s", "caLifetime": "40s"}}


@pytest.fixture(scope="module", autouse=True)
def fleet(plane):
    plane.add_nodes(gpu_node(f"gpu-{zone}", zone) for zone in "abc")


@contextmanager
def installed(plane, values):
    with Release(plane, {"shutdownDelaySeconds": 2, **values}) as release:
        plane.kubectl("apply", "-f", "-", stdin=ZONAL)
        wait_until_judging(plane, release)
        yield release


def test_no_request_fails_across_a_leaf_and_a_ca_rotation(plane, namespace):
    with installed(plane, SHORT_LIVES) as release, Stream(plane, namespace) as stream:
        shown = {replica: set() for replica in release.replicas}

        def each_replica_has_shown_a_renewed_leaf_and_a_new_issuer():
            # The API server keeps its connections open, so only a new one proves that a certificate is trusted.
            for replica, seen in shown.items():
                certificate = replica.certificate(release.ca_bundle())
                seen.add((certificate["issuer"], certificate["serialNumber"]))
            leaves_by_issuer = [Counter(issuer for issuer, _ in seen) for seen in shown.values()]
            return all(len(leaves) > 1 and max(leaves.values()) > 1 for leaves in leaves_by_issuer)

        wait_for(each_replica_has_shown_a_renewed_leaf_and_a_new_issuer, timeout=180, interval=0.25)

    assert set(stream.outcomes) == HEALTHY


def test_a_secret_of_ones_own_works(plane, namespace, tmp_path):
    write_local_set(tmp_path, [f"{NAME}.{chart.NAMESPACE}.svc"])
    plane.kubectl(
        "apply", "-f", "-", stdin={"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": chart.NAMESPACE}}
    )
    files = ["--cert", tmp_path / "tls.crt", "--key", tmp_path / "tls.key"]
    plane.kubectl("create", "secret", "tls", "my-tls", "--namespace", chart.NAMESPACE, *files)
    certificates = {"source": "secret", "secretName": "my-tls", "caBundle": (tmp_path / "ca.crt").read_text()}

    with installed(plane, {"replicas": 1, "certificates": certificates}):
        assert has_gpu(plane.create(pod("desktop", namespace, "zonal")))


def test_an_uninstall_leaves_the_profiles_and_nothing_else(plane, namespace):
    with installed(plane, {"replicas": 1}) as release:
        plane.create(pod("running", namespace, "zonal"))
        release.uninstall()

    kinds = "mutatingwebhookconfigurations,validatingwebhookconfigurations,clusterroles,clusterrolebindings,secrets,cm"
    left = plane.kubectl("get", kinds, "--namespace", chart.NAMESPACE, "--output=name").stdout.split()
    assert [name for name in left if "deskfit" in name] == []
    assert plane.get("DesktopProfile", "zonal")
    assert "deletionTimestamp" not in plane.get("Pod", "running", namespace)["metadata"]
    assert not has_gpu(plane.create(pod("later", namespace, "zonal")))


class TestWithDefaultValues:
    @pytest.fixture(scope="class")
    @staticmethod
    def release(plane):
        with installed(plane, {"seatReaders": [{"kind": "User", "name": "portal"}]}) as release:
            yield release

    def test_a_profile_and_its_pod_in_one_apply_succeed(self, plane, release, namespace):
        names = [f"new-{number}" for number in range(10)]
        pairs = [(profile(name, gpu={"models": ["L40S"]}), pod(name, namespace, name)) for name in names]
        with Stream(plane, namespace) as stream:
            plane.kubectl("apply", "-f", "-", stdin=list(itertools.chain(*pairs)))

        assert all(has_gpu(plane.get("Pod", name, namespace)) for name in names)
        assert set(stream.outcomes) == HEALTHY

    def test_the_service_account_may_do_all_that_deskfit_tries(self, plane, release, namespace):
        plane.create(deployment("desktops", namespace, "zonal", replicas=3))
        scaling = plane.kubectl("scale", "deployment/desktops", "--replicas=9", "--namespace", namespace, check=False)
        assert "too-few-domains" in scaling.stderr

        wait_for(lambda: plane.get("DesktopProfile", "zonal").get("status"), "the profile's status")
        plane.add_nodes([gpu_node("short-lived", "a")])
        plane.delete("Node", "short-lived")
        wait_for(lambda: plane.get("ConfigMap", f"{NAME}-state", chart.NAMESPACE).get("binaryData"), "the saved state")

        for replica in release.replicas:
            assert "forbidden" not in replica.process.output().lower()
            with replica.probe() as http:
                unreadable = re.findall(r"^deskfit_view_unreadable\S+ (.*)", http.get("/metrics").text, re.MULTILINE)
            assert set(unreadable) == {"0.0"}

    def test_a_seat_reader_sees_free_seats_by_zone_and_nothing_else(self, plane, release, namespace):
        def free_seats():
            read = json.loads(plane.kubectl("get", "desktopprofile/zonal", "-o=json", "--as=portal").stdout)
            return {zone["name"]: zone["freeSeats"] for zone in read["status"]["zones"]}

        plane.create(pod("desktop", namespace, "zonal", nodeSelector={"topology.kubernetes.io/zone": "b"}))
        wait_for(lambda: free_seats() == {"a": 4, "b": 3, "c": 4}, "the taken seat to show")
        for replica in release.replicas:
            with replica.probe() as http:
                sample = 'deskfit_profile_zone_free_seats{profile="zonal",zone="b"} 3.0'
                wait_for(lambda http=http, sample=sample: sample in http.get("/metrics").text, sample)
        for command in ("get pods", "get nodes", "delete desktopprofile/zonal"):
            assert "Forbidden" in plane.kubectl(*command.split(), "--as=portal", check=False).stderr

    def test_the_monitoring_page_lists_every_metric(self, release):
        with release.replicas[0].probe() as http:
            exported = re.findall(r"^# TYPE deskfit_(\w+)", http.get("/metrics").text, re.MULTILINE)
        page = (chart.ROOT / "docs" / "monitoring.md").read_text()
        listed = re.findall(r"\| `(profile_\w+)`", page) + re.findall(r"^\| `([a-z]+_\w+)`", page, re.MULTILINE)
        assert set(listed) == set(exported)

    def test_no_request_fails_across_a_helm_upgrade(self, plane, release, namespace):
        bundle = release.ca_bundle()
        with Stream(plane, namespace) as stream:
            exits = release.upgrade({"settings": {"vanishedNodeHours": 12}, "webhook": {"timeoutSeconds": 15}})

        assert set(stream.outcomes) == HEALTHY
        assert release.ca_bundle() == bundle
        assert exits == [0, 0]

    def test_the_documented_way_out_and_back_works(self, plane, release, namespace):
        plane.kubectl("delete", "mutatingwebhookconfiguration,validatingwebhookconfiguration", NAME)
        chart.wait_until_unregistered(plane)
        assert not has_gpu(plane.create(pod("desktop", namespace, "zonal"), dry_run=True))

        plane.kubectl("apply", "--server-side", "--force-conflicts", "-f", chart.CHART / "crds")
        plane.helm("upgrade", NAME, chart.CHART, "--namespace", chart.NAMESPACE, "--reset-then-reuse-values", "--wait")

        def injects():
            with suppress(Refused):
                return has_gpu(plane.create(pod("desktop", namespace, "zonal"), dry_run=True))

        assert wait_for(injects)
        chart.wait_until_called(plane)

    def test_with_deskfit_stopped_only_labelled_pods_are_refused(self, plane, release, namespace):
        plane.create(deployment("desktops", namespace, "zonal", replicas=1))
        finalized = pod("running", namespace, "zonal")
        finalized["metadata"]["finalizers"] = ["example.com/hold"]
        plane.create(finalized)
        commands = [
            "run plain --image=plain",
            "create deployment web --image=plain",
            "scale deployment/web deployment/desktops --replicas=3",
            "scale deployment/desktops --replicas=0",
            "autoscale deployment/web --max=5",
            "set image pod/running main=new",
            "delete pod/running pod/plain deployment/desktops --wait=false",
            'patch pod/running --type=merge -p={"metadata":{"finalizers":null}}',
        ]
        try:
            with Stream(plane, namespace) as stream:
                release.kill()
                for command in commands:
                    plane.kubectl(*command.split(), "--namespace", namespace)
                with pytest.raises(Refused, match=r'failed calling webhook "mutate\.deskfit\.io"'):
                    plane.create(pod("desktop", namespace, "zonal"))
        finally:
            release.start()
            wait_until_judging(plane, release)

        assert stream.outcomes["pod admitted bare"] == 0
        assert {outcome for outcome in stream.outcomes if outcome.startswith("possible")} == {"possible allowed"}
        assert has_gpu(plane.create(pod("desktop", namespace, "zonal")))

    def test_the_view_recovers_from_an_api_server_restart_with_no_false_denial(self, plane, release, namespace):
        # These fill the first pages of the list, so a view that was used half loaded would have no GPU.
        plane.add_nodes(cpu_node(f"cpu-{number}") for number in range(210))
        too_many = deployment("desktops", namespace, "zonal", replicas=9)

        def knows_the_new_zone():
            result = plane.kubectl("apply", "--dry-run=server", "-f", "-", stdin=too_many, check=False)
            return "4 of 9" in result.stderr

        with Stream(plane, namespace) as stream:
            plane.restart_api_server()
            plane.add_nodes([gpu_node("gpu-d", "d")])
            wait_for(knows_the_new_zone)
            wait_until_judging(plane, release)

        assert stream.outcomes["possible found no API server"] > 0
        assert not {"possible denied", "pod denied", "pod admitted bare"} & set(stream.outcomes)
