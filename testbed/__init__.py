"""A real Kubernetes control plane on loopback, for the tests, the benchmarks and the demo. Not part of the wheel."""

from testbed.control_plane import ControlPlane
from testbed.rest import Refused
from testbed.server import Server, serve
from testbed.tools import tool
from testbed.waiting import wait_for

__all__ = ["ControlPlane", "Refused", "Server", "serve", "tool", "wait_for"]
