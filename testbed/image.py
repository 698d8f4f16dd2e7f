"""`make image`: builds the Dockerfile, runs it as its own user with no capabilities, and sends it reviews.

Docker is used where an engine answers. Otherwise buildah builds and runs in a chroot, which needs root but no engine
and no registry: a minimal Debian with its Python 3.11, made by debootstrap, stands in for the base image.
"""

import argparse
import json
import os
import shutil
import ssl
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import httpx
import yaml

from deskfit.webhook.certificates.issuing import write_local_set
from testbed.chart import ROOT
from testbed.processes import Process, free_port
from testbed.rest import Manifest
from testbed.server import is_ready

TAG = "localhost/deskfit:dev"
VIEW = ["--profiles", "/inputs/policies", "--cluster", "/inputs/fleet.yaml"]
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "deskfit"
_HOST_AUTHORITIES = Path("/etc/ssl/certs/ca-certificates.crt")

Command = list[str | Path]


class Docker:
    def __init__(self, scratch: Path) -> None:
        self._name = scratch.name

    def build(self) -> None:
        subprocess.run(["docker", "build", "--tag", TAG, ROOT], check=True)

    def entrypoint(self) -> list[str]:
        return json.loads(output("docker", "inspect", "--format={{json .Config.Entrypoint}}", TAG))

    def run(self, words: Sequence[str], inputs: Path) -> Command:
        limits = ["--cap-drop=ALL", "--security-opt=no-new-privileges", "--read-only"]
        options = ["--rm", f"--name={self._name}", *limits, f"--volume={inputs}:/inputs:ro", f"--entrypoint={words[0]}"]
        return [shutil.which("docker"), "run", *options, TAG, *words[1:]]

    def serve(self, words: Sequence[str], inputs: Path, port: int) -> Command:
        docker, verb, *rest = self.run([*words, "--host=0.0.0.0", f"--port={port}"], inputs)
        return [docker, verb, f"--publish=127.0.0.1:{port}:{port}", *rest]


class Buildah:
    def __init__(self, scratch: Path) -> None:
        storage = ["--storage-driver=vfs", f"--root={scratch / 'storage'}", f"--runroot={scratch / 'run'}"]
        self._buildah: Command = [shutil.which("buildah"), *storage]

    def build(self) -> None:
        base = output(*self._buildah, "from", "scratch")
        output(*self._buildah, "copy", base, _debian(), "/")
        # pip must trust what this machine trusts, or it cannot reach an index behind a company's proxy.
        output(*self._buildah, "copy", base, _HOST_AUTHORITIES, _HOST_AUTHORITIES)
        output(*self._buildah, "config", "--env=PATH=/usr/sbin:/usr/bin", base)
        output(*self._buildah, "commit", "--quiet", "--rm", base, "localhost/stand-in")
        options = [
            "--isolation=chroot",
            "--pull-never",
            "--quiet",
            "--build-arg=BASE=localhost/stand-in",
            f"--tag={TAG}",
        ]
        subprocess.run([*self._buildah, "build", *options, ROOT], check=True)
        self._container = output(*self._buildah, "from", "--pull-never", TAG)

    def entrypoint(self) -> list[str]:
        return json.loads(output(*self._buildah, "inspect", "--type=image", TAG))["OCIv1"]["config"]["Entrypoint"]

    def run(self, words: Sequence[str], inputs: Path) -> Command:
        options = ["--isolation=chroot", "--cap-drop=ALL", f"--volume={inputs}:/inputs:ro"]
        return [*self._buildah, "run", *options, self._container, "--", *words]

    def serve(self, words: Sequence[str], inputs: Path, port: int) -> Command:
        """A chroot shares this machine's network, so it listens on loopback alone."""
        return self.run([*words, "--host=127.0.0.1", f"--port={port}"], inputs)


ENGINES = {"docker": Docker, "buildah": Buildah}


def choose_engine(wanted: str | None) -> str:
    """Exits with what to install if there is none."""
    if wanted != "buildah":
        if shutil.which("docker") and subprocess.run(["docker", "info"], capture_output=True).returncode == 0:
            return "docker"
        if wanted:
            sys.exit("No Docker engine answers.")
    if not (shutil.which("buildah") and shutil.which("debootstrap") and os.geteuid() == 0):
        sys.exit("Without a Docker engine, this needs root and Debian's packages buildah and debootstrap.")
    return "buildah"


def _debian() -> Path:
    folder = _CACHE / "debian-bookworm"
    if not folder.exists():
        draft = folder.with_suffix(".partial")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        print(f"Making a minimal Debian in {folder}; this takes some minutes, once")
        output("debootstrap", "--variant=minbase", "--include=python3,python3-venv,ca-certificates", "bookworm", draft)
        shutil.rmtree(draft / "var/cache/apt/archives")
        draft.rename(folder)
    return folder


def output(*command: str | Path) -> str:
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{' '.join(map(str, command))} exited with {result.returncode}:\n{result.stdout}{result.stderr}")
    return result.stdout.strip()


def write_inputs(folder: Path) -> Path:
    shutil.copytree(ROOT / "policies", folder / "policies")
    shutil.copy(ROOT / "examples" / "fleet.yaml", folder)
    write_local_set(folder / "certs", ["127.0.0.1"])
    for path in (folder, *folder.rglob("*")):  # for the image's user; the folder above keeps everyone else out
        path.chmod(0o755 if path.is_dir() else 0o644)
    return folder


@contextmanager
def serving(engine: Docker | Buildah, inputs: Path) -> Iterator[httpx.Client]:
    port = free_port()
    words = [*engine.entrypoint(), "serve", "--cert-dir=/inputs/certs", *VIEW]
    process = Process(engine.serve(words, inputs, port), inputs.parent / "deskfit.log")
    trust = ssl.create_default_context(cafile=inputs / "certs" / "ca.crt")
    try:
        with httpx.Client(base_url=f"https://127.0.0.1:{port}", verify=trust, trust_env=False, timeout=60) as http:
            process.wait_until(lambda: is_ready(http))
            yield http
    finally:
        process.terminate()


def review(http: httpx.Client, path: str, example: str) -> Manifest:
    manifest = yaml.safe_load((ROOT / "examples" / example).read_text())
    request = {"uid": "1", "operation": "CREATE", "namespace": "default", "object": manifest}
    body = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}
    return http.post(path, json=body).raise_for_status().json()["response"]


def expect(holds: object, claim: str) -> None:
    if not holds:
        sys.exit(f"FAILED: {claim}")
    print(f"ok: {claim}")


def try_out(engine: Docker | Buildah, inputs: Path) -> None:
    lines = output(*engine.run(["cat", "/proc/self/status"], inputs)).splitlines()
    status = {name: value.split() for name, _, value in (line.partition(":") for line in lines)}
    expect(set(status["Uid"]) == {"65532"}, "it runs as user 65532")
    # Not CapBnd, which only limits what could be gained: buildah's chroot leaves CAP_SETUID in it.
    held = [int(status[name][0], 16) for name in ("CapInh", "CapPrm", "CapEff", "CapAmb")]
    expect(not any(held), "it holds no capabilities")
    output(*engine.run(["/opt/deskfit/bin/python", "-c", "import cel_expr_python.cel"], inputs))
    print("ok: it has the extra dra")
    with serving(engine, inputs) as http:
        expect(review(http, "/mutate", "good/desktop.yaml").get("patch"), "it injects a desktop")
        denial = review(http, "/validate", "bad/too-few-domains.yaml").get("status", {}).get("message", "")
        expect("too-few-domains" in denial, "it denies a Deployment that cannot be placed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", choices=ENGINES, help="by default Docker, if an engine answers")
    name = choose_engine(parser.parse_args().engine)
    sys.stdout.reconfigure(line_buffering=True)
    print(f"Building with {name}")
    with tempfile.TemporaryDirectory(prefix="deskfit-image-") as scratch:
        engine = ENGINES[name](Path(scratch))
        try:
            engine.build()
        except subprocess.CalledProcessError:
            sys.exit("FAILED: the image builds")
        try_out(engine, write_inputs(Path(scratch) / "inputs"))


if __name__ == "__main__":
    main()
