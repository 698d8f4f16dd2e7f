"""`deskfit reseat` as the chart installs it, with two webhook replicas and the real scheduler."""

import signal
import sys
from pathlib import Path

import pytest

from testbed import chart, wait_for
from testbed.release import Release
from tests.reseat.run import VALUES, play
from tests.support.cluster import deployment, pod
from tests.support.engine import quota, thing
from tests.support.files import run, write
from tests.support.seats import SHARED, a10, desk, gpu_of, t4
from tests.support.site import Site

NAME = "deskfit-reseat"


@pytest.fixture(scope="module")
def release(plane):
    with Release(plane, VALUES) as installed:
        yield installed


@pytest.fixture
def site(plane, release):
    """List it before `namespace`, so that the desktops go first."""
    site = Site(plane, release)
    yield site
    site.clear()


def start_controller(release):
    if not release.controller:
        release.start_controller()
        release.wait_until_reseating()


def one_waits(site, namespace, manifest, when_full="wait"):
    """The one A10 is taken, and this desktop waits for it."""
    site.set_up([a10("a")], [desk(whenFull=when_full)])
    site.arrive(namespace, "desk", ["running"])
    site.plane.node_of("running", namespace)
    site.wait_for_replicas()
    site.plane.create(manifest)
    return wait_for(lambda: site.plane.list("Pod", namespace, labels="app=waiting"))[0]


def seated(plane, namespace):
    return wait_for(lambda: plane.list("Pod", namespace, labels="app=waiting", fields="spec.nodeName=t"))[0]


def told(plane, namespace, reason):
    return wait_for(lambda: plane.list("Event", namespace, fields=f"reason={reason}"), reason)[0]["message"]


def test_a_dry_run_changes_nothing_and_one_pass_moves_a_deployments_pod(site, namespace):
    plane = site.plane
    before = one_waits(site, namespace, deployment("waiting", namespace, "desk"))["metadata"]["name"]
    site.settled(namespace, 2)
    site.set_up([t4("t")])
    dry = run("reseat", "--once", "--dry-run", "--kubeconfig", plane.kubeconfig)
    assert f"{before}: made anew" in dry.out + dry.err and plane.find("Pod", before, namespace)
    assert run("reseat", "--once", "--kubeconfig", plane.kubeconfig).status == 0
    assert gpu_of(seated(plane, namespace)) == SHARED


@pytest.mark.parametrize("step", range(1, 6), ids=["tried out", "saved", "deleted", "created", "forgotten"])
def test_a_controller_that_is_killed_at_any_step_loses_no_bare_pod(site, namespace, tmp_path, step):
    plane, release = site.plane, site.release
    manifest = pod("waiting", namespace, "desk")
    manifest["spec"]["containers"][0]["env"] = [{"name": "PASSWORD", "value": "hunter2"}]
    before = one_waits(site, namespace, manifest, "queue")
    site.set_up([t4("t")])
    dying = Path(__file__).with_name("dying_controller.py")
    program = write(tmp_path / "deskfit", f'#!/bin/sh\nexec {sys.executable} {dying} {step} "$@"\n')
    program.chmod(0o755)
    killed = release.start_controller(program)
    assert killed.wait() == -signal.SIGKILL, killed.output()
    assert (plane.find("Pod", "waiting", namespace) is None) == (step == 3)

    plane.patch("Lease", NAME, {"spec": {"holderIdentity": ""}}, chart.NAMESPACE)  # as if it had run out
    second = release.start_controller()
    after = seated(plane, namespace)
    wait_for(lambda: not plane.get("Secret", NAME, chart.NAMESPACE).get("data"), "the saved Pod to be forgotten")
    release.stop_controller()
    assert after["spec"]["containers"][0]["env"] == before["spec"]["containers"][0]["env"]
    assert after["metadata"]["labels"] == before["metadata"]["labels"]
    assert "hunter2" not in killed.output() + second.output()


def test_its_account_cannot_touch_a_running_pod_or_one_that_is_no_desktop(site, namespace):
    one_waits(site, namespace, pod("waiting", namespace, "desk"))
    site.plane.create(pod("other", namespace))
    account = ("--as", f"system:serviceaccount:{chart.NAMESPACE}:{NAME}", "-n", namespace)
    for command, cause in [
        ("delete pod running", "a Pod that has a node"),
        ("annotate pod running a=b", "a Pod that has a node"),
        ("delete pod other", "only Pods with the label"),
        ("set image pod/waiting main=other", "labels or containers"),
    ]:
        assert cause in site.plane.kubectl(*command.split(), *account, check=False).stderr
    site.plane.kubectl("delete", "pod", "waiting", *account)


def test_the_user_is_told_the_place_the_move_and_the_fallback(site, namespace):
    start_controller(site.release)
    one_waits(site, namespace, deployment("waiting", namespace, "desk"), "queue")
    assert "number 1 in the queue" in told(site.plane, namespace, "Queued")
    wait_for(lambda: site.plane.get("DesktopProfile", "desk").get("status", {}).get("queuedPods") == 1)
    site.set_up([t4("t")])
    seated(site.plane, namespace)
    assert all("T4" in told(site.plane, namespace, reason) for reason in ("Reseated", "GpuFallback"))


def test_a_jobs_pod_is_left_alone_and_told_of_the_seat(site, namespace):
    start_controller(site.release)
    template = deployment("waiting", namespace, "desk", restartPolicy="Never")["spec"]["template"]
    before = one_waits(site, namespace, thing("Job", "job", "batch/v1", namespace, spec={"template": template}))
    site.set_up([t4("t")])
    assert "T4" in told(site.plane, namespace, "SeatElsewhere")
    assert site.plane.find("Pod", before["metadata"]["name"], namespace)


def test_a_bare_pod_whose_successor_would_be_refused_is_kept_and_tried_less_and_less(site, namespace):
    plane = site.plane
    start_controller(site.release)
    before = one_waits(site, namespace, pod("waiting", namespace, "desk"))
    plane.patch("Namespace", namespace, {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}})
    site.set_up([t4("t")])
    wait_for(lambda: 'owner="Pod/waiting"' in site.release.controller_metrics(), "the owner to be named")
    assert site.release.controller.output().count(f"cannot reseat Pod {namespace}/waiting") == 3
    assert plane.get("Pod", "waiting", namespace)["metadata"]["uid"] == before["metadata"]["uid"]


def test_a_bare_pod_is_made_anew_under_a_full_quota(site, namespace):
    start_controller(site.release)
    site.plane.create(quota({"pods": 2}, namespace=namespace))
    wait_for(lambda: site.plane.get("ResourceQuota", "team", namespace).get("status", {}).get("used"))
    one_waits(site, namespace, pod("waiting", namespace, "desk"))
    site.set_up([t4("t")])
    assert gpu_of(seated(site.plane, namespace)) == SHARED


def test_random_days_with_more_desktops_than_seats(plane, release):
    start_controller(release)
    faults, counts = play(plane, range(6), at_once=6)
    assert not faults, "\n".join(faults)
    assert counts["turns in the queue"] and counts["desktops that waited in them"]


def test_nothing_stays_gated_after_an_uninstall(plane, release):
    namespace = plane.add_namespace("last")
    queued = one_waits(Site(plane, release), namespace, pod("waiting", namespace, "desk"), "queue")
    assert queued["spec"]["schedulingGates"]
    release.uninstall()
    assert "schedulingGates" not in plane.get("Pod", "waiting", namespace)["spec"]
