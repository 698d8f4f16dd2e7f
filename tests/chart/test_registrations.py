"""Which requests the real API server sends under the chart's registrations, seen by a webhook that allows them all."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from deskfit.webhook.certificates.issuing import write_local_set
from deskfit.webhook.certificates.reload import ReloadingContext
from testbed import chart
from testbed.server import registered
from tests.support.cluster import deployment, pod, profile, template

LABEL = {"deskfit.io/profile": "cad"}
VALIDATED, BOTH = ["/validate"], ["/mutate", "/validate"]


class Recorder(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        if request.get("dryRun"):  # controllers never make dry runs
            self.server.paths.append(self.path.partition("?")[0])
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(review | {"response": {"uid": request["uid"], "allowed": True}}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def sent(plane, tmp_path_factory):
    """Runs kubectl as a dry run, and gives the webhook paths that it reached."""
    folder = tmp_path_factory.mktemp("certs")
    write_local_set(folder, ["127.0.0.1"])
    plane.add_namespace(chart.NAMESPACE)
    with ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as server:
        server.paths = []
        server.socket = ReloadingContext(folder).context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()

        def run(*arguments, stdin=""):
            server.paths.clear()
            plane.kubectl(*arguments, "--dry-run=server", stdin=stdin)
            return list(server.paths)

        with registered(plane, f"https://127.0.0.1:{server.server_port}", folder / "ca.crt"):
            yield run
        server.shutdown()


def workload(kind, namespace, label):
    if kind == "Pod":
        return pod("desk", namespace, label)
    manifest = deployment("desk", namespace, label) | {"kind": kind}
    job = {"template": template("desk", label, restartPolicy="Never")}
    if kind == "DaemonSet":
        del manifest["spec"]["replicas"]
    elif kind == "Job":
        manifest |= {"apiVersion": "batch/v1", "spec": job}
    elif kind == "CronJob":
        manifest |= {"apiVersion": "batch/v1", "spec": {"schedule": "@daily", "jobTemplate": {"spec": job}}}
    return manifest


@pytest.mark.parametrize("kind", ["Pod", "Deployment", "StatefulSet", "ReplicaSet", "DaemonSet", "Job", "CronJob"])
def test_a_workload_is_sent_once_if_it_is_labelled_or_its_namespace_opts_in(plane, sent, namespace, kind):
    opted_in = plane.add_namespace(f"{namespace}-all", {"deskfit.io/validate": "all"})
    expected = {
        (namespace, None): [],
        (namespace, "cad"): BOTH if kind == "Pod" else VALIDATED,
        (opted_in, None): VALIDATED,
        (opted_in, "cad"): BOTH if kind == "Pod" else VALIDATED,
    }
    assert {case: sent("create", "-f", "-", stdin=workload(kind, *case)) for case in expected} == expected


@pytest.mark.parametrize("excluded", ["kube-system", chart.NAMESPACE])
def test_system_namespaces_are_never_sent_even_if_they_opt_in(plane, sent, excluded):
    plane.patch("Namespace", excluded, {"metadata": {"labels": {"deskfit.io/validate": "all"}}})
    manifests = [pod("a", excluded, "cad"), deployment("b", excluded, "cad"), deployment("c", excluded)]
    assert sent("create", "-f", "-", stdin=manifests) == []


def test_a_label_on_the_workload_instead_of_its_template_is_sent(sent, namespace):
    manifest = deployment("desk", namespace)
    manifest["metadata"]["labels"] = LABEL
    assert sent("create", "-f", "-", stdin=manifest) == VALIDATED


@pytest.mark.parametrize(("kind", "expected"), [("ReplicaSet", []), ("Pod", ["/mutate", "/validate"])])
def test_of_what_a_controller_makes_only_the_pods_are_sent(sent, namespace, kind, expected):
    manifest = workload(kind, namespace, "cad")
    owner = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "desk", "uid": "1", "controller": True}
    manifest["metadata"]["ownerReferences"] = [owner]
    assert sent("create", "-f", "-", stdin=manifest) == expected


@pytest.mark.parametrize("kind", ["VirtualMachine", "VirtualMachineInstance"])
def test_a_kubevirt_machine_is_sent_if_it_is_labelled(plane, sent, namespace, kind):
    plural, schema = f"{kind.lower()}s", {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    names = {"kind": kind, "plural": plural}
    spec = {"group": "kubevirt.io", "scope": "Namespaced", "names": names, "versions": [version]}
    plane.create({"kind": "CustomResourceDefinition", "metadata": {"name": f"{plural}.kubevirt.io"}, "spec": spec})
    plane.path(kind)  # waits until it is served

    def machine(labels):
        instance = {"metadata": {"name": "desk", "namespace": namespace, "labels": labels}, "spec": {"domain": {}}}
        owner = {"metadata": {"name": "desk", "namespace": namespace}, "spec": {"template": instance}}
        return {"apiVersion": "kubevirt.io/v1", "kind": kind, **(owner if kind == "VirtualMachine" else instance)}

    assert [sent("create", "-f", "-", stdin=machine(labels)) for labels in (LABEL, {})] == [VALIDATED, []]


CHANGES = {
    "a new image for a Deployment": ("set image deployment/desk main=new", VALIDATED),
    "a new image for a Pod": ("set image pod/desk main=new", BOTH),
    "a late label on a Pod": ("label pod/plain deskfit.io/profile=cad", BOTH),
    "scaling up": ("scale deployment/desk --replicas=3", VALIDATED),
    "scaling down": ("scale deployment/desk --replicas=0", []),
    "an autoscaler": ("autoscale deployment/desk --max=5", VALIDATED),
    "an annotation on a Deployment": ("annotate deployment/desk note=x", []),
    "an annotation on a Pod": ("annotate pod/desk note=x", []),
    "a deletion": ("delete deployment/desk pod/desk", []),
}


@pytest.mark.parametrize(("command", "expected"), CHANGES.values(), ids=CHANGES)
def test_only_changes_that_can_affect_placement_are_sent(plane, sent, namespace, command, expected):
    for manifest in (deployment("desk", namespace, "cad", 2), pod("desk", namespace, "cad"), pod("plain", namespace)):
        plane.create(manifest)
    assert sent(*command.split(), "--namespace", namespace) == expected


def test_creating_editing_and_deleting_a_profile_are_sent(plane, sent):
    chart.install_crds(plane)
    cad = profile("cad", ha={"level": "host"})
    assert sent("create", "-f", "-", stdin=cad) == VALIDATED
    plane.create(cad)
    assert sent("patch", "desktopprofile/cad", "--type=merge", '-p={"spec":{"ha":{"level":"zone"}}}') == VALIDATED
    assert sent("delete", "desktopprofile/cad") == VALIDATED
