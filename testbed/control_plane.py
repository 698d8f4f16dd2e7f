"""etcd, the API server, the scheduler and the controllers on free loopback ports. Several may run at once."""

import json
import os
import secrets
import ssl
import subprocess
import tempfile
import threading
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import httpx
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from testbed.kubelet import run_kubelet
from testbed.processes import Process, free_port
from testbed.rest import Manifest, Rest
from testbed.tools import tool
from testbed.waiting import wait_for

# No node lifecycle controller: with no kubelet to report in, it would taint every node.
CONTROLLERS = [
    "cronjob",
    "daemonset",
    "deployment",
    "disruption",
    "garbage-collector",
    "horizontal-pod-autoscaler",
    "job",
    "namespace",
    "persistentvolume-binder",
    "persistentvolume-protection",
    "persistentvolumeclaim-protection",
    "replicaset",
    "resourceclaim",
    "resourcequota",
    "statefulset",
]
CLIENT_QPS = 2000


class ControlPlane(Rest):
    """`with ControlPlane() as plane:` gives an empty cluster. Logs are in `plane.folder` until it ends."""

    def __init__(self, *, kubelet: bool = True, controllers: bool = True, api_server_flags: Iterable[str] = ()) -> None:
        super().__init__()
        self._with_kubelet = kubelet
        self._with_controllers = controllers  # and the scheduler
        self._api_server_flags = list(api_server_flags)
        self._cleanup = ExitStack()
        self._token = secrets.token_hex(16)
        self._port = free_port()
        self._etcd_url = f"http://127.0.0.1:{free_port()}"
        self.url = f"https://127.0.0.1:{self._port}"

    def __enter__(self) -> Self:
        try:
            self._start()
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def kubectl(
        self, *arguments: str | Path, stdin: str | Manifest | list[Manifest] = "", check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        """Run the real kubectl on this cluster. Manifests in `stdin` are sent as YAML, for `-f -`."""
        if not isinstance(stdin, str):
            stdin = yaml.safe_dump_all(stdin if isinstance(stdin, list) else [stdin])
        return self._run("kubectl", arguments, stdin, check)

    def helm(self, *arguments: str | Path, check: bool = True) -> subprocess.CompletedProcess[str]:
        return self._run("helm", arguments, "", check)

    def add_nodes(self, nodes: Path | Iterable[Manifest]) -> None:
        """Create Nodes with their `status`, from manifests or a YAML file. Other kinds among them are skipped."""
        for document in yaml.safe_load_all(nodes.read_text()) if isinstance(nodes, Path) else nodes:
            if document and "items" in document:
                self.add_nodes(document["items"])
            elif document and document.get("kind", "Node") == "Node":
                metadata = {**document["metadata"], "resourceVersion": None}
                self.create({"apiVersion": "v1", "kind": "Node", **document, "metadata": metadata})

    def add_namespace(self, name: str, labels: dict[str, str] | None = None) -> str:
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels or {}}})
        return name

    def node_of(self, pod: str, namespace: str = "default") -> str:
        """Wait until the scheduler has placed a pod, and say where."""
        return wait_for(lambda: self.get("Pod", pod, namespace)["spec"].get("nodeName"), f"a node for {pod}")

    def write_kubeconfig(self, name: str, token: str, namespace: str = "default") -> Path:
        """A kubeconfig for this cluster that logs in with `token`."""
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "testbed",
            "clusters": [{"name": "testbed", "cluster": {"server": self.url, "certificate-authority": str(self.ca)}}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "testbed", "context": {"cluster": "testbed", "user": name, "namespace": namespace}}],
        }
        path = self._write(f"{name}.kubeconfig", yaml.safe_dump(config))
        path.chmod(0o600)
        return path

    def stop_api_server(self) -> None:
        self._api_server.kill()

    def start_api_server(self) -> None:
        """Start it, on the same port and data as before, and wait until it is ready."""
        key = self.folder / "service-accounts.key"
        self._api_server = self._spawn(
            "kube-apiserver",
            f"--etcd-servers={self._etcd_url}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self._port}",
            f"--cert-dir={self.ca.parent}",
            f"--token-auth-file={self.folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-account-issuer=testbed",
            "--service-cluster-ip-range=127.96.0.0/16",  # so that a call to a Service stays on this machine
            "--endpoint-reconciler-type=none",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            *self._api_server_flags,
        )
        self._api_server.wait_until(self._is_ready)

    def restart_api_server(self) -> None:
        self.stop_api_server()
        self.start_api_server()

    def _start(self) -> None:
        self.folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="deskfit-testbed-")))
        self.ca = self.folder / "api-server" / "apiserver.crt"
        self.kubeconfig = self.write_kubeconfig("admin", self._token)
        self._write("tokens.csv", f"{self._token},admin,admin,system:masters\n")
        self._write("service-accounts.key", _signing_key())
        stop = threading.Event()
        self._cleanup.callback(stop.set)
        self._start_etcd()
        self.start_api_server()
        self.http = self._cleanup.enter_context(self._client())
        if self._with_controllers:
            self._start_scheduler_and_controllers()
        wait_for(lambda: self.find("Namespace", "default"), "the default namespace")
        if self._with_kubelet:
            threading.Thread(target=self._run_kubelet, args=[stop], name="kubelet", daemon=True).start()

    def _start_etcd(self) -> None:
        peer_url = f"http://127.0.0.1:{free_port()}"
        self._spawn(
            "etcd",
            f"--data-dir={self.folder / 'etcd'}",
            "--unsafe-no-fsync",
            f"--listen-client-urls={self._etcd_url}",
            f"--advertise-client-urls={self._etcd_url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
        )

    def _start_scheduler_and_controllers(self) -> None:
        scheduler = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(self.kubeconfig), "qps": CLIENT_QPS, "burst": CLIENT_QPS},
            "leaderElection": {"leaderElect": False},
            "podMaxBackoffSeconds": 1,
        }
        config = self._write("scheduler.json", json.dumps(scheduler))
        self._spawn("kube-scheduler", f"--config={config}", "--secure-port=0")
        self._spawn(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            "--leader-elect=false",
            "--secure-port=0",
            f"--kube-api-qps={CLIENT_QPS}",
            f"--kube-api-burst={CLIENT_QPS}",
            f"--flex-volume-plugin-dir={self.folder / 'volume-plugins'}",  # else it makes a folder under /usr
            "--pvclaimbinder-sync-period=1s",
            "--resource-quota-sync-period=5s",  # a count that missed a new pod would stand for five minutes
            "--controllers=" + ",".join(f"{name}-controller" for name in CONTROLLERS),
        )

    def _run_kubelet(self, stop: threading.Event) -> None:
        with self._client() as http:
            run_kubelet(http, stop)

    def _client(self) -> httpx.Client:
        return httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {self._token}"},
            verify=ssl.create_default_context(cafile=self.ca),
            trust_env=False,
            timeout=60,
        )

    def _is_ready(self) -> bool:
        try:
            with self._client() as http:
                return http.get("/readyz").is_success
        except (OSError, httpx.TransportError):  # it has not written its certificate, or does not listen yet
            return False

    def _spawn(self, program: str, *arguments: str) -> Process:
        env = {"GOGC": "300", **os.environ}  # these programs live for minutes, so memory is cheaper than collecting it
        process = Process([tool(program), *arguments], self.folder / f"{program}.log", env)
        self._cleanup.callback(process.kill)
        return process

    def _write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.write_text(text)
        return path

    def _run(
        self, program: str, arguments: Iterable[str | Path], stdin: str, check: bool
    ) -> subprocess.CompletedProcess[str]:
        # Nothing of the user's own set-up may steer these at another cluster.
        env = {name: value for name, value in os.environ.items() if not name.startswith(("HELM_", "KUBE"))}
        env["KUBECONFIG"] = str(self.kubeconfig)
        for name in ("KUBECACHEDIR", "HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"):
            env[name] = str(self.folder / name.lower())
        command = [str(tool(program)), *map(str, arguments)]
        result = subprocess.run(command, input=stdin, env=env, capture_output=True, text=True, timeout=300)
        if check and result.returncode:
            raise RuntimeError(f"{program} {' '.join(command[1:])} exited with {result.returncode}:\n{result.stderr}")
        return result


def _signing_key() -> str:
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    encoding, layout = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(encoding, layout, serialization.NoEncryption()).decode()
