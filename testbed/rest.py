"""Direct calls to the test API server, by kind: a few milliseconds each, where kubectl takes a hundred."""

from __future__ import annotations

import builtins
from typing import Any, NamedTuple

import httpx

from testbed.waiting import wait_for

Manifest = dict[str, Any]

_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"


class Refused(Exception):
    """The API server answered with an error; the text is its message."""

    def __init__(self, response: httpx.Response) -> None:
        is_json = "json" in response.headers.get("content-type", "")
        super().__init__(response.json().get("message") if is_json else response.text)
        self.status = response.status_code


class _Resource(NamedTuple):
    api_version: str
    plural: str
    namespaced: bool


class Rest:
    """Objects as plain dicts. `namespace` is ignored for kinds that have none."""

    http: httpx.Client

    def __init__(self) -> None:
        self._resources: dict[str, _Resource] = {}

    def create(self, manifest: Manifest, *, dry_run: bool = False) -> Manifest:
        path = self.path(manifest["kind"], namespace=manifest["metadata"].get("namespace", "default"))
        return self._call("POST", path, json=manifest, params={"dryRun": "All"} if dry_run else {})

    def get(self, kind: str, name: str, namespace: str = "default") -> Manifest:
        return self._call("GET", self.path(kind, name, namespace))

    def find(self, kind: str, name: str, namespace: str = "default") -> Manifest | None:
        """Like `get`, with None for an object that does not exist."""
        return next(iter(self.list(kind, namespace, fields=f"metadata.name={name}")), None)

    def list(
        self, kind: str, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> builtins.list[Manifest]:
        """The objects of one namespace or of all, each with its `apiVersion` and `kind`, as kubectl prints them."""
        selectors = {"labelSelector": labels, "fieldSelector": fields}
        listing = self._call("GET", self.path(kind, namespace=namespace), params=selectors)
        return [{"apiVersion": listing["apiVersion"], "kind": kind, **item} for item in listing["items"]]

    def patch(
        self,
        kind: str,
        name: str,
        patch: Manifest | builtins.list[Manifest],
        namespace: str = "default",
        *,
        subresource: str = "",
    ) -> Manifest:
        """A dict is a merge patch, and a list a JSON Patch."""
        style = "merge" if isinstance(patch, dict) else "json"
        path = self.path(kind, name, namespace) + (f"/{subresource}" if subresource else "")
        return self._call("PATCH", path, json=patch, headers={"Content-Type": f"application/{style}-patch+json"})

    def delete(self, kind: str, name: str = "", namespace: str = "default") -> None:
        """Delete one object or, with no name, all of the kind in the namespace. Pods get no grace period."""
        options = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
        self._call("DELETE", self.path(kind, name, namespace), json=options)

    def path(self, kind: str, name: str = "", namespace: str | None = None) -> str:
        resource = self._resources.get(kind) or wait_for(lambda: self._discover().get(kind), f"the kind {kind}")
        parts = ["/apis" if "/" in resource.api_version else "/api", resource.api_version]
        if resource.namespaced and namespace:
            parts += ["namespaces", namespace]
        return "/".join(filter(None, [*parts, resource.plural, name]))

    def _discover(self) -> dict[str, _Resource]:
        # The core group and preferred versions come first, so they win a name that is used twice.
        for root in ("/api", "/apis"):
            for group in self._call("GET", root, headers={"Accept": _DISCOVERY})["items"]:
                for version in group["versions"]:
                    api_version = f"{group['metadata'].get('name', '')}/{version['version']}".lstrip("/")
                    for entry in version.get("resources", []):
                        resource = _Resource(api_version, entry["resource"], entry["scope"] == "Namespaced")
                        self._resources.setdefault(entry["responseKind"]["kind"], resource)
        return self._resources

    def _call(self, method: str, path: str, **options: Any) -> Manifest:
        response = self.http.request(method, path, **options)
        if response.is_error:
            raise Refused(response)
        return response.json()
