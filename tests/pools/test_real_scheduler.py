"""A pool that never grows, and turning the controller off, with the chart and the real scheduler."""

import pytest

from testbed import Refused, wait_for
from testbed.release import Release
from tests.support.cluster import deployment, pod
from tests.support.engine import GPU
from tests.support.seats import SHARED, a10, desk, gpu_of, pool_of_a10, t4
from tests.support.site import Site


@pytest.fixture(scope="module")
def site(plane):
    values = {"shutdownDelaySeconds": 0, "settings": {"poolTimeoutSeconds": 3}, "reseat": {"barePods": True}}
    with Release(plane, values) as release:
        release.start_controller()
        yield Site(plane, release)


def test_a_desktop_whose_pool_never_grows_ends_on_its_fallback(site, namespace):
    plane = site.plane
    plane.create(pool_of_a10())
    site.set_up([t4("t")], [desk()])
    wait_for(lambda: gpu_of(plane.create(pod("probe", namespace, "desk"), dry_run=True)) == GPU)
    plane.create(deployment("web", namespace, "desk"))
    assert list(map(gpu_of, site.settled(namespace, 1))) == [GPU]
    (placed,) = wait_for(lambda: plane.list("Pod", namespace, fields="spec.nodeName=t"), "the fallback")
    assert gpu_of(placed) == SHARED


def test_a_bare_pod_stops_feeding_its_only_pool_though_it_then_has_nowhere_to_go(site, namespace):
    plane, name = site.plane, "newer"
    site.set_up(profiles=[desk(name, gpu={"models": ["A10"], "minDriver": 570}, fallback=None, whenFull="deny")])
    plane.create(pod("bare", namespace, name))
    plane.add_nodes([a10("old", labels={"pool": "a10", "nvidia.com/cuda.driver.major": "535"})])
    excluded = {"key": "pool", "operator": "NotIn", "values": ["a10"]}
    wait_for(lambda: str(excluded) in str(plane.list("Pod", namespace)), "a Pod that excludes the pool")
    plane.delete("Pod", "bare", namespace)
    plane.delete("Node", "old")


def test_turning_the_controller_off_lifts_the_gates_and_refuses_profiles_that_queue(site, namespace):
    plane = site.plane
    site.set_up(
        profiles=[desk("queue", gpu={"models": ["T4"], "sharing": "time-slicing"}, fallback=None, whenFull="queue")]
    )
    site.arrive(namespace, "queue", ["one", "two"])
    site.settled(namespace, 2)
    assert site.arrive(namespace, "queue", ["three"])[0]["spec"]["schedulingGates"]
    site.release.stop_controller()
    site.release.upgrade({"reseat": {"enabled": False}})
    assert "schedulingGates" not in plane.get("Pod", "three", namespace)["spec"]
    with pytest.raises(Refused, match="queue-not-served"):
        plane.create(desk("another", whenFull="queue"))
