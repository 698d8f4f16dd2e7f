"""The kinds that deskfit reads, and where the API server keeps each."""

from collections.abc import Iterator
from typing import NamedTuple

from deskfit.fleet.fleet import AUTOSCALER_STATUS
from deskfit.model.fields import Json
from deskfit.sources.api import Api, Forbidden, Page

# Parsing a page holds the interpreter's lock, so its size is the longest that a list can delay a request.
_PAGE_SIZE = 100
_OWN_GROUP = "deskfit.io/v1alpha1"


class Kind(NamedTuple):
    name: str
    api_version: str
    field_selector: str = ""
    namespace: str = ""  # the only one that is read

    @property
    def root(self) -> str:
        return f"/apis/{self.api_version}" if "/" in self.api_version else f"/api/{self.api_version}"

    @property
    def query(self) -> dict[str, str]:
        return {"fieldSelector": self.field_selector} if self.field_selector else {}

    def path(self, namespace: str = "", name: str = "") -> str:
        namespace = namespace or self.namespace
        plural = self.name.lower() + ("es" if self.name.endswith("s") else "s")
        return "/".join(filter(None, (self.root, namespace and f"namespaces/{namespace}", plural, name)))

    def stamp(self, obj: Json) -> Json:
        """Items of a list carry no kind. Their managedFields, which nothing reads, are half of their size."""
        obj["metadata"].pop("managedFields", None)
        obj["apiVersion"], obj["kind"] = self.api_version, self.name
        return obj

    def pages(self, api: Api) -> Iterator[Page]:
        """Raises NotFound if the kind is not installed."""
        try:
            yield from api.pages(self.path(), self.query, size=_PAGE_SIZE)
        except Forbidden:
            api.get(self.root)  # RBAC also refuses kinds that do not exist; discovery, which is open to all, tells
            raise


NODE = Kind("Node", "v1")
NAMESPACE = Kind("Namespace", "v1")
POD = Kind("Pod", "v1", "status.phase!=Succeeded,status.phase!=Failed")
PROFILE = Kind("DesktopProfile", _OWN_GROUP)
POOLS = (Kind("DesktopPool", _OWN_GROUP), Kind("NodePool", "karpenter.sh/v1"))
AUTOSCALER = Kind("ConfigMap", "v1", f"metadata.name={AUTOSCALER_STATUS}", "kube-system")

INJECTION_KINDS = (NODE, NAMESPACE, PROFILE, *POOLS)
PLACEMENT_KINDS = (
    *INJECTION_KINDS,
    AUTOSCALER,
    Kind("PersistentVolume", "v1"),
    Kind("PersistentVolumeClaim", "v1"),
    Kind("StorageClass", "storage.k8s.io/v1"),
    Kind("ResourceQuota", "v1"),
    Kind("LimitRange", "v1"),
    Kind("RuntimeClass", "node.k8s.io/v1"),
    Kind("PriorityClass", "scheduling.k8s.io/v1"),
    Kind("DeviceClass", "resource.k8s.io/v1"),
    POD,
)
# What goes on making pods. ReplicaSets and Jobs are too many to follow, and nearly all belong to one of these.
WORKLOAD_KINDS = (
    Kind("Deployment", "apps/v1"),
    Kind("StatefulSet", "apps/v1"),
    Kind("DaemonSet", "apps/v1"),
    Kind("CronJob", "batch/v1"),
)
_OTHER_KINDS = (
    Kind("ReplicaSet", "apps/v1"),
    Kind("Job", "batch/v1"),
    Kind("HorizontalPodAutoscaler", "autoscaling/v2"),
)
KINDS = {kind.name: kind for kind in (*PLACEMENT_KINDS, *WORKLOAD_KINDS, *_OTHER_KINDS)}


def key_of(obj: Json) -> tuple[str, str]:
    """The namespace, empty for a kind that has none, and the name of an object from the API server."""
    metadata = obj["metadata"]
    return metadata.get("namespace", ""), metadata["name"]
