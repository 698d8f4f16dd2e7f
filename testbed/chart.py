"""The Helm chart, as the testbed uses it."""

import json
import re
import subprocess
from collections import Counter
from contextlib import suppress
from pathlib import Path

import yaml

from testbed.control_plane import ControlPlane
from testbed.rest import Manifest, Refused
from testbed.tools import tool
from testbed.waiting import wait_for

ROOT = Path(__file__).parent.parent
CHART = ROOT / "charts" / "deskfit"
NAMESPACE = "deskfit-system"
REGISTRATION_KINDS = ("ValidatingWebhookConfiguration", "MutatingWebhookConfiguration")

_CALLS = re.compile(r'^apiserver_admission_webhook_request_total\{.*name="(\w+)\.deskfit\.io".*\} (\S+)$', re.MULTILINE)
_METADATA = {"name": "probe", "labels": {"deskfit.io/profile": "probe"}}
_POD_SPEC = {"containers": [{"name": "probe", "image": "probe"}], "restartPolicy": "Never"}
_POD = {"apiVersion": "v1", "kind": "Pod", "metadata": _METADATA, "spec": _POD_SPEC}
_JOB = {"apiVersion": "batch/v1", "kind": "Job", "metadata": _METADATA, "spec": {"template": {"spec": _POD_SPEC}}}


def helm_template(values: Manifest | None = None, release: str = "deskfit") -> subprocess.CompletedProcess[str]:
    """Run `helm template`, which contacts no cluster."""
    command = [tool("helm"), "template", release, CHART, "--namespace", NAMESPACE, "--values", "-"]
    return subprocess.run(command, input=json.dumps(values or {}), capture_output=True, text=True)


def render(values: Manifest | None = None, release: str = "deskfit") -> list[Manifest]:
    result = helm_template(values, release)
    if result.returncode:
        raise RuntimeError(result.stderr)
    return list(filter(None, yaml.safe_load_all(result.stdout)))


def install_crds(plane: ControlPlane) -> None:
    plane.kubectl("apply", "--server-side", "-f", CHART / "crds")
    for definition in plane.list("CustomResourceDefinition"):
        plane.path(definition["spec"]["names"]["kind"])  # waits until the kind is served


def wait_until_called(plane: ControlPlane) -> None:
    """A registration takes effect a moment after it is stored: wait until the API server calls both webhooks."""
    before = _calls(plane)

    def both_called() -> bool:
        _probe(plane)
        return (_calls(plane) - before).keys() == {"mutate", "validate"}

    wait_for(both_called, "the API server to call the webhooks")


def wait_until_unregistered(plane: ControlPlane) -> None:
    def neither_called() -> bool:
        before = _calls(plane)
        _probe(plane)
        return _calls(plane) == before

    wait_for(neither_called, "the API server to stop calling the webhooks")


def _probe(plane: ControlPlane) -> None:
    for manifest in (_POD, _JOB):
        with suppress(Refused):
            plane.create(manifest, dry_run=True)


def _calls(plane: ControlPlane) -> Counter[str]:
    calls: Counter[str] = Counter()
    for webhook, count in _CALLS.findall(plane.http.get("/metrics").text):
        calls[webhook] += int(float(count))
    return calls
