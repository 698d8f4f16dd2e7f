"""`deskfit serve` as a process on loopback, and its registration with a test cluster."""

import base64
import os
import ssl
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import httpx

from deskfit.webhook.certificates.issuing import write_local_set
from testbed import chart
from testbed.control_plane import ControlPlane
from testbed.processes import Process, free_port

DESKFIT = Path(sys.executable).with_name("deskfit")


class Server:
    """`with Server("--cluster", file) as server:` serves on a free port, with a fresh certificate set."""

    def __init__(self, *arguments: str | Path, program: Path = DESKFIT) -> None:
        self._command = [program, "serve", *arguments]
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"

    def __enter__(self) -> Self:
        self._folder = tempfile.TemporaryDirectory(prefix="deskfit-server-")
        self.cert_dir = Path(self._folder.name)
        self.ca = self.cert_dir / "ca.crt"
        write_local_set(self.cert_dir, ["127.0.0.1"])
        trust = ssl.create_default_context(cafile=self.ca)
        self.http = httpx.Client(base_url=self.url, verify=trust, trust_env=False, timeout=60)
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.http.close()
        self._folder.cleanup()

    def start(self) -> None:
        """Start it (again, after `server.process.kill()` or `.terminate()`) and wait for /readyz."""
        listen = ["--host", "127.0.0.1", "--port", str(self.port), "--cert-dir", self.cert_dir]
        self.process = Process([*self._command, *listen], self.cert_dir / "deskfit.log", outside_any_cluster())
        self.process.wait_until(lambda: is_ready(self.http))


def outside_any_cluster() -> dict[str, str]:
    """The environment without what would make a process believe that it runs in a Pod, as it may in CI."""
    return {name: value for name, value in os.environ.items() if not name.startswith("KUBERNETES_")}


def is_ready(http: httpx.Client) -> bool:
    try:
        return http.get("/readyz").is_success
    except httpx.TransportError:
        return False


@contextmanager
def registered(plane: ControlPlane, url: str, ca: Path) -> Iterator[None]:
    """The chart's own registrations, pointed at `url` instead of at its Service."""
    registrations = [manifest for manifest in chart.render() if manifest["kind"] in chart.REGISTRATION_KINDS]
    bundle = base64.b64encode(ca.read_bytes()).decode()
    for registration in registrations:
        for webhook in registration["webhooks"]:
            webhook["clientConfig"] = {"url": url + webhook["clientConfig"]["service"]["path"], "caBundle": bundle}
        plane.create(registration)
    try:
        chart.wait_until_called(plane)
        yield
    finally:
        for registration in registrations:
            plane.delete(registration["kind"], registration["metadata"]["name"])
        chart.wait_until_unregistered(plane)


@contextmanager
def serve(plane: ControlPlane, *arguments: str | Path) -> Iterator[Server]:
    """Run deskfit as the cluster's webhook. Without `--profiles`, call `chart.install_crds(plane)` first."""
    view = [] if {"--cluster", "--kubeconfig"} & set(arguments) else ["--kubeconfig", plane.kubeconfig]
    with Server(*view, *arguments) as server, registered(plane, server.url, server.ca):
        yield server
