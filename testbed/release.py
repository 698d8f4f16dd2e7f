"""The chart, installed by real Helm on a cluster with no kubelet.

Its replicas run as local processes, with the installed Deployment's arguments and volumes and its ServiceAccount's
token. The registrations stay as shipped: the Service becomes an ExternalName for a balancer on loopback.
"""

import json
import ssl
import tempfile
from base64 import b64decode
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

import httpx

from testbed import chart
from testbed.balancer import Balancer
from testbed.control_plane import ControlPlane
from testbed.processes import Process, free_port
from testbed.rest import Manifest
from testbed.server import DESKFIT, is_ready, outside_any_cluster
from testbed.waiting import wait_for

NAME = "deskfit"


def start_pod(plane: ControlPlane, pod: Manifest, local: Mapping[str, object], program: Path = DESKFIT) -> Process:
    """Runs a Pod's one container as a process. `local` gives some of its flags other values."""
    root = Path(tempfile.mkdtemp(prefix="pod-", dir=plane.folder))
    (container,) = pod["containers"]
    volumes = {volume["name"]: volume for volume in pod.get("volumes", [])}
    for mount in container.get("volumeMounts", []):
        _mount(plane, volumes[mount["name"]], Path(f"{root}{mount['mountPath']}"))
    token = plane.kubectl("create", "token", pod["serviceAccountName"], "--namespace", chart.NAMESPACE).stdout.strip()
    arguments = [word.replace("=/", f"={root}/") for word in container["args"] if word.partition("=")[0] not in local]
    arguments += [f"{flag}={value}" for flag, value in local.items()]
    kubeconfig = plane.write_kubeconfig(root.name, token, chart.NAMESPACE)
    return Process([program, *arguments, f"--kubeconfig={kubeconfig}"], root / "deskfit.log", outside_any_cluster())


class Replica:
    def __init__(self, plane: ControlPlane, pod: Manifest, program: Path = DESKFIT) -> None:
        self.port = free_port()
        self.process = start_pod(plane, pod, {"--host": "127.0.0.1", "--port": self.port}, program)

    def probe(self) -> httpx.Client:
        """A client that, like a kubelet's probe, does not check the certificate."""
        return httpx.Client(base_url=f"https://127.0.0.1:{self.port}", verify=False, trust_env=False, timeout=60)

    def wait_until_ready(self) -> None:
        with self.probe() as http:
            self.process.wait_until(lambda: is_ready(http))

    def certificate(self, ca_bundle: bytes) -> dict[str, object]:
        """What a new connection is shown. Raises if the API server, trusting `ca_bundle`, would not accept it."""
        trust = ssl.create_default_context(cadata=ca_bundle.decode())
        with httpx.Client(verify=trust, trust_env=False, timeout=60) as http:
            name = {"sni_hostname": f"{NAME}.{chart.NAMESPACE}.svc"}
            with http.stream("GET", f"https://127.0.0.1:{self.port}/healthz", extensions=name) as response:
                return response.extensions["network_stream"].get_extra_info("ssl_object").getpeercert()


class Release:
    """`with Release(plane, values) as release:` installs the chart and starts its replicas.

    `source` and `program` name another chart and another deskfit to begin with; `upgrade` always moves to this tree's.
    """

    def __init__(
        self, plane: ControlPlane, values: Manifest | None = None, source: Path = chart.CHART, program: Path = DESKFIT
    ) -> None:
        self.port = (values or {}).get("service", {}).get("port") or free_port()
        self._source, self._program = source, program
        self.replicas: list[Replica] = []
        self.controller: Process | None = None
        self.metrics_port = free_port()
        self._plane = plane
        self._values = values or {}
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as self._cleanup:
            self._balancer = self._cleanup.enter_context(Balancer(self.port))
            self._helm("install", {**self._values, "service": {"port": self.port}}, "--create-namespace")
            self._cleanup.callback(self.uninstall)
            address = {"type": "ExternalName", "externalName": "127.0.0.1"}
            self._plane.patch("Service", NAME, {"spec": address}, chart.NAMESPACE)
            self.start()
            chart.wait_until_called(self._plane)
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def start(self) -> None:
        """Start all the Deployment's replicas at the same moment."""
        self._add(self._spec()["replicas"])

    def start_controller(self, program: Path = DESKFIT) -> Process:
        """Starts `deskfit reseat`. It runs only for the tests that ask."""
        pod = self._plane.get("Deployment", f"{NAME}-reseat", chart.NAMESPACE)["spec"]["template"]["spec"]
        local = {"--metrics-host": "127.0.0.1", "--metrics-port": self.metrics_port}
        self.controller = start_pod(self._plane, pod, local, program)
        return self.controller

    def controller_metrics(self) -> str:
        return httpx.get(f"http://127.0.0.1:{self.metrics_port}/metrics", trust_env=False).text

    def wait_until_reseating(self) -> None:
        def is_active() -> bool:
            with suppress(httpx.TransportError):
                return "deskfit_reseat_active 1" in self.controller_metrics()
            return False

        assert self.controller
        self.controller.wait_until(is_active)

    def stop_controller(self) -> None:
        if self.controller:
            self.controller.terminate()
            self.controller = None

    def kill(self) -> None:
        self._balancer.backends.clear()
        while self.replicas:
            self.replicas.pop().process.kill()

    def upgrade(self, values: Manifest, reuse: str = "--reuse-values") -> list[int]:
        """`helm upgrade`, then replace the replicas as the Deployment would. Gives the old ones' exit statuses."""
        self._source, self._program = chart.CHART, DESKFIT
        self._helm("upgrade", values, reuse)
        statuses = []
        for old in list(self.replicas):
            self._add(1)
            self.replicas.remove(old)
            self._balancer.backends.remove(old.port)
            statuses.append(old.process.terminate())
        return statuses

    def uninstall(self) -> None:
        self.stop_controller()
        self._with_hooks("uninstall", NAME, "--namespace", chart.NAMESPACE, "--ignore-not-found")
        self.kill()
        chart.wait_until_unregistered(self._plane)

    def ca_bundle(self) -> bytes:
        registration = self._plane.get("MutatingWebhookConfiguration", NAME)
        return b64decode(registration["webhooks"][0]["clientConfig"]["caBundle"])

    def _add(self, count: int) -> None:
        started = [Replica(self._plane, self._spec()["template"]["spec"], self._program) for _ in range(count)]
        self.replicas += started
        for replica in started:
            replica.wait_until_ready()
            self._balancer.backends.append(replica.port)

    def _spec(self) -> Manifest:
        return self._plane.get("Deployment", NAME, chart.NAMESPACE)["spec"]

    def _with_hooks(self, *arguments: str | Path) -> None:
        """Runs Helm, and meanwhile the Job of a hook as a process."""
        with ThreadPoolExecutor(1) as pool:
            helm = pool.submit(self._plane.helm, *arguments)
            wait_for(lambda: helm.done() or self._run_hook(), "Helm", timeout=300)
            helm.result()

    def _run_hook(self) -> bool:
        for pod in self._plane.list("Pod", chart.NAMESPACE, labels=f"job-name={NAME}-ungate"):
            if pod["status"]["phase"] != "Succeeded" and "deletionTimestamp" not in pod["metadata"]:
                process = start_pod(self._plane, pod["spec"], {})
                assert process.wait() == 0, process.output()
                ended = {"status": {"phase": "Succeeded"}}
                self._plane.patch("Pod", pod["metadata"]["name"], ended, chart.NAMESPACE, subresource="status")
                return True
        return False

    def _helm(self, action: str, values: Manifest, *flags: str) -> None:
        path = self._plane.folder / "values.json"
        path.write_text(json.dumps(values))
        self._with_hooks(action, NAME, self._source, "--namespace", chart.NAMESPACE, "--values", path, *flags)


def _mount(plane: ControlPlane, volume: Manifest, folder: Path) -> None:
    folder.mkdir(parents=True)
    if "configMap" in volume:
        for name, text in plane.get("ConfigMap", volume["configMap"]["name"], chart.NAMESPACE)["data"].items():
            (folder / name).write_text(text)
    elif "secret" in volume:
        for name, encoded in plane.get("Secret", volume["secret"]["secretName"], chart.NAMESPACE)["data"].items():
            (folder / name).write_bytes(b64decode(encoded))
