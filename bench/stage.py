"""Starts deskfit on a fleet of one size, with the floor and OPA beside it. Everything listens on loopback."""

import re
import ssl
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import httpx
import orjson

from bench import fleet
from deskfit.model.names import HOSTNAME, ZONE
from testbed import Server, tool, wait_for
from testbed.processes import Process, free_port

_PRODUCTS = {"T4": "Tesla-T4", "L4": "NVIDIA-L4", "L40S": "NVIDIA-L40S", "A10": "NVIDIA-A10"}


@dataclass
class Stage:
    server: Server
    trust: ssl.SSLContext
    urls: dict[str, str]  # validate, mutate, choose, burst, floor, opa
    api: httpx.Client
    nodes: int

    @property
    def pods(self) -> int:
        return self.nodes * fleet.PODS_PER_NODE

    def send(self, events: bytes) -> None:
        """To the server's watch of pods."""
        self.api.post("/control", content=events)

    def stream(self, change: str, pods: Iterable[fleet.Json]) -> None:
        self.send(events(change, pods))

    def await_pods(self, extra: int = 0) -> None:
        held = partial(metric, self.server, 'view_objects{kind="Pod"}')
        wait_for(lambda: held() == self.pods + extra, "the watch to catch up", timeout=300, interval=0.1)

    def control(self, **query: object) -> int:
        """Tells the stand-in API server what to do; says how many pod changes it has sent."""
        return self.api.get("/control", params=query).json()["sent"]


def metric(server: Server, name: str) -> float:
    found = re.search(rf"^deskfit_{re.escape(name)} (.+)$", server.http.get("/metrics").text, re.MULTILINE)
    return float(found[1]) if found else 0


def memory(server: Server, field: str = "VmRSS") -> float:
    """MiB; VmHWM is the peak."""
    return int(Path(f"/proc/{server.process.pid}/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def await_view(server: Server) -> None:
    wait_for(lambda: metric(server, "view_current"), "a whole view", timeout=900, interval=0.2)


@contextmanager
def stand_in_api(nodes: int) -> Iterator[tuple[httpx.Client, Path]]:
    """Yields a client of the stand-in API server, and its kubeconfig in a scratch folder."""
    port = free_port()
    with (
        tempfile.TemporaryDirectory(prefix="deskfit-bench-") as folder,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as api,
    ):
        process = Process([sys.executable, "-m", "bench.api", str(port), str(nodes)], Path(folder, "api.log"))
        try:
            process.wait_until(lambda: _answers(api, "/control"))
            yield api, _kubeconfig(Path(folder), str(api.base_url))
        finally:
            process.kill()


def events(change: str, pods: Iterable[fleet.Json]) -> bytes:
    versioned = (pod | {"metadata": pod["metadata"] | {"resourceVersion": "1"}} for pod in pods)
    return b"".join(orjson.dumps({"type": change, "object": pod}) + b"\n" for pod in versioned)


@contextmanager
def staged(nodes: int) -> Iterator[Stage]:
    with ExitStack() as stack:
        api, kubeconfig = stack.enter_context(stand_in_api(nodes))
        folder, ports = kubeconfig.parent, {name: free_port() for name in ("floor", "opa")}

        def start(name: str, client: httpx.Client, url: str, *command: str | Path) -> None:
            process = Process(command, folder / f"{name}.log")
            stack.callback(process.kill)
            process.wait_until(lambda: _answers(client, url))

        started = time.monotonic()
        server = stack.enter_context(Server("--kubeconfig", kubeconfig))
        await_view(server)
        seconds, pods = time.monotonic() - started, nodes * fleet.PODS_PER_NODE
        print(f"  {nodes} nodes, {pods} pods: synced in {seconds:.1f} s, {memory(server):.0f} MiB resident")

        urls = {name: f"https://127.0.0.1:{ports[name]}/" for name in ("floor", "opa")}
        certificate, key = server.cert_dir / "tls.crt", server.cert_dir / "tls.key"
        floor = [sys.executable, "-m", "uvicorn", "bench.floor:app", "--host=127.0.0.1", f"--port={ports['floor']}"]
        floor += [
            "--no-access-log",
            "--timeout-keep-alive=600",
            f"--ssl-certfile={certificate}",
            f"--ssl-keyfile={key}",
        ]
        start("floor", server.http, urls["floor"], *floor)
        opa = [tool("opa"), "run", "--server", "--skip-version-check", "--log-level=error"]
        opa += [f"--addr=127.0.0.1:{ports['opa']}", f"--tls-cert-file={certificate}", f"--tls-private-key-file={key}"]
        start("opa", server.http, urls["opa"], *opa, Path(__file__).with_name("domains.rego"), _opa_data(folder, nodes))
        urls |= {name: f"{server.url}/{name}" for name in ("validate", "mutate")}
        urls["choose"] = urls["burst"] = urls["mutate"]
        yield Stage(server, ssl.create_default_context(cafile=server.ca), urls, api, nodes)


def _answers(client: httpx.Client, url: str) -> bool:
    try:
        return client.get(url).status_code < 500
    except httpx.TransportError:
        return False


def _kubeconfig(folder: Path, url: str) -> Path:
    config = {
        "current-context": "bench",
        "clusters": [{"name": "bench", "cluster": {"server": url}}],
        "users": [{"name": "bench", "user": {"token": "none"}}],
        "contexts": [{"name": "bench", "context": {"cluster": "bench", "user": "bench"}}],
    }
    (folder / "kubeconfig").write_bytes(orjson.dumps(config))
    return folder / "kubeconfig"


def _opa_data(folder: Path, nodes: int) -> Path:
    profiles = {
        name: {
            "products": [_PRODUCTS[model] for model in models or _PRODUCTS],
            "memory": int(floor * 1024 * 0.9),
            "key": ha.get("topologyKey") or {"zone": ZONE, "host": HOSTNAME}[ha["level"]],
            "required": "mode" not in ha,
        }
        for name, (floor, models, ha) in fleet.PROFILES.items()
    }
    (folder / "data.json").write_bytes(
        orjson.dumps({"profiles": profiles, "nodes": list(map(fleet.node, range(nodes)))})
    )
    return folder / "data.json"
