"""JupyterHub on loopback with no proxy. The test appends the recipe's configuration."""

import os
from pathlib import Path

from jupyterhub.proxy import Proxy
from kubespawner import KubeSpawner


class NoProxy(Proxy):
    should_start = False

    async def add_route(self, routespec, target, data):
        pass

    async def delete_route(self, routespec):
        pass

    async def get_all_routes(self):
        return {}


class SlowToStart(KubeSpawner):
    """A server takes until the test makes a file of its Pod's name, as a real one takes to pull its image."""

    def is_pod_running(self, pod):
        return Path(__file__).with_name(self.pod_name).exists() and super().is_pod_running(pod)


c = get_config()  # noqa: F821
c.JupyterHub.proxy_class = NoProxy
c.JupyterHub.bind_url = c.JupyterHub.hub_bind_url = os.environ["HUB_URL"]
c.JupyterHub.authenticator_class = "dummy"
c.JupyterHub.spawner_class = SlowToStart
c.JupyterHub.tornado_settings = {"slow_spawn_timeout": 0}
c.JupyterHub.services = [{"name": "test", "api_token": os.environ["HUB_TOKEN"]}]
c.JupyterHub.load_roles = [{"name": "test", "scopes": ["admin:users", "admin:servers"], "services": ["test"]}]
c.Authenticator.allow_all = True
c.KubeSpawner.namespace = "jupyterhub"
# The testbed runs no container, so the Hub itself answers for each user's server.
c.KubeSpawner.get_pod_url = lambda spawner, pod: os.environ["HUB_URL"]
