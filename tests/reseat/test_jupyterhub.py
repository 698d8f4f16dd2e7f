"""The recipe of docs/recipes.md, with the real JupyterHub and KubeSpawner as the client."""

import json
import secrets
import sys
from pathlib import Path

import httpx
import pytest
import yaml

from testbed import wait_for
from testbed.processes import Process, free_port
from testbed.release import Release
from testbed.server import outside_any_cluster
from tests.support.files import recipe, write
from tests.support.seats import t4, whole_l4
from tests.support.site import Site

HUB = "jupyterhub"


class Hub:
    def __init__(self, plane, http, folder):
        self.plane, self.http, self.folder = plane, http, folder

    def log_in(self, user):
        self.http.post(f"/api/users/{user}").raise_for_status()
        self.http.post(f"/api/users/{user}/server", json={"profile": "gpu-desktop"}).raise_for_status()

    def sees(self, user, words):
        """Follows the progress page until it shows these words."""
        with self.http.stream("GET", f"/api/users/{user}/server/progress") as response:
            shown = (json.loads(line[5:])["message"] for line in response.iter_lines() if line.startswith("data:"))
            assert any(words in message for message in shown)

    def finish_start(self, user, words=""):
        """Once the Pod has a node and the user has seen these words, it lets the server answer. Returns the node."""
        node = wait_for(lambda: (self.plane.find("Pod", f"jupyter-{user}", HUB) or {}).get("spec", {}).get("nodeName"))
        self.sees(user, words)
        (self.folder / f"jupyter-{user}").touch()
        self.sees(user, "Server ready")
        return node

    def spawn_page(self, user):
        with httpx.Client(base_url=self.http.base_url, trust_env=False, follow_redirects=True) as browser:
            browser.get("/login")
            form = {"username": user, "password": "any", "_xsrf": browser.cookies["_xsrf"]}
            return browser.post("/login?next=/hub/spawn", data=form).text


@pytest.fixture(scope="module")
def hub(plane, tmp_path_factory):
    folder, url, token = tmp_path_factory.mktemp("hub"), f"http://127.0.0.1:{free_port()}", secrets.token_hex(16)
    plane.add_namespace(HUB)
    for command in (
        "serviceaccount hub",
        "role hub --verb=get,list,watch,create,delete --resource=pods,events,secrets,services",
        f"rolebinding hub --role=hub --serviceaccount={HUB}:hub",
    ):
        plane.kubectl("create", *command.split(), "-n", HUB)
    kubeconfig = plane.write_kubeconfig("hub", plane.kubectl("create", "token", "hub", "-n", HUB).stdout.strip())
    files = {"db_url": f"sqlite:///{folder}/hub.sqlite", "cookie_secret_file": folder / "cookie-secret"}
    config = write(folder / "config.py", Path(__file__).with_name("hub_config.py").read_text() + recipe("profile_list"))
    command = [sys.executable, "-m", "jupyterhub", "-f", config, *(f"--JupyterHub.{k}={v}" for k, v in files.items())]
    environment = outside_any_cluster() | {"KUBECONFIG": str(kubeconfig), "HUB_URL": url, "HUB_TOKEN": token}
    process = Process(command, folder / "hub.log", environment)
    http = httpx.Client(base_url=f"{url}/hub", headers={"Authorization": f"token {token}"}, trust_env=False, timeout=90)
    with http, Release(plane, yaml.safe_load(recipe("seatReaders")) | {"shutdownDelaySeconds": 0}) as release:
        release.start_controller()
        Site(plane, release).set_up([whole_l4("l4"), t4("t4", 2)], [yaml.safe_load(recipe("name: notebook"))])
        release.wait_until_reseating()
        process.wait_until(lambda: "JupyterHub is now running" in process.output())
        yield Hub(plane, http, folder)
    process.kill()


def test_users_see_the_seats_a_fallback_and_their_place_and_get_whichever_seat_frees(hub):
    wait_for(lambda: hub.plane.get("DesktopProfile", "notebook").get("status", {}).get("freeSeats") == 3)
    page = hub.spawn_page("visitor")
    assert ": 1 free; " in page and ": 2 free; 0 in the queue" in page

    hub.log_in("ann")
    assert hub.finish_start("ann") == "l4"
    for user in ("bob", "cho"):
        hub.log_in(user)
        assert hub.finish_start(user) == "t4"

    waiting = [f"user{number}" for number in range(6)]  # more than the five that shut a Hub down when refused
    for place, user in enumerate(waiting, 1):
        hub.log_in(user)
        hub.sees(user, f"You are number {place} in the queue")
    for leaver, heir, node, words in [("bob", 0, "t4", "The first choice of GPU was not free"), ("ann", 1, "l4", "")]:
        hub.http.delete(f"/api/users/{leaver}/server").raise_for_status()
        assert hub.finish_start(waiting[heir], words) == node
