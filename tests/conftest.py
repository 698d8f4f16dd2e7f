"""What every test shares: a real control plane on request, repeatable property tests, and no way to a real cluster."""

import gc
import itertools
import os

import pytest
from hypothesis import HealthCheck, settings

from testbed import ControlPlane

settings.register_profile(
    "repeatable", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")

os.environ["KUBECONFIG"] = os.devnull
os.environ.pop("KUBERNETES_SERVICE_HOST", None)
# Several control planes share the cores. With one thread each, and rare collections, Go programs take less CPU time.
os.environ.update(GOMAXPROCS="1", GOGC="400")

_serial = itertools.count(1)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "plane" in item.fixturenames:
            item.add_marker(pytest.mark.cluster)
    slow_files = {item.path for item in items if "plane" in item.fixturenames}
    items.sort(key=lambda item: item.path not in slow_files)  # so that no worker is left with one at the end


def pytest_collection_finish():
    gc.freeze()  # later collections pass over the modules and the tests' parameters


@pytest.fixture(scope="module")
def plane():
    """An empty cluster, shared by the tests of one file."""
    with ControlPlane() as control_plane:
        yield control_plane


@pytest.fixture
def namespace(plane):
    """The name of a new namespace, whose workloads and pods are gone before the next test starts."""
    name = plane.add_namespace(f"test-{next(_serial)}")
    yield name
    for kind in ("CronJob", "Job", "Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"):
        plane.delete(kind, namespace=name)
    plane.delete("Namespace", name)  # from here on, no controller can make another pod in it
    plane.delete("Pod", namespace=name)
