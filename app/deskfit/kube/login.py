"""Logs in as kubectl would. The official package reads the kubeconfig; this adds what it leaves out."""

import os
import shutil
import ssl
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from urllib3 import PoolManager
from urllib3.util import create_urllib3_context

from deskfit.model.fields import Json

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class Login(NamedTuple):
    configuration: Any  # the package's
    namespace: str
    headers: tuple[tuple[str, str], ...] = ()


def from_kubeconfig(location: str, context: str | None) -> Login:
    """Lets through whatever a damaged file causes."""
    configuration, config = _kubernetes().client.Configuration(), _kubernetes().config
    merged = config.kube_config.KubeConfigMerger(location).config
    chosen = merged["contexts"].get_with_name(context or merged["current-context"])["context"].value
    entry = merged["users"].get_with_name(chosen.get("user"), safe=True) if "users" in merged else None
    user: Json = (entry.value.get("user") if entry else None) or {}
    command = user.get("exec", {}).get("command", "")
    if command and os.sep not in command and not shutil.which(command):
        raise ValueError(f"its exec plugin {command} is not installed, or not on PATH")
    config.load_kube_config(location, context, configuration, persist_config=False)
    if command and not (configuration.api_key or configuration.cert_file):
        raise ValueError(f"its exec plugin {command} gave no credentials")
    if configuration.proxy:  # for kubectl, the proxy looks up the server's name
        configuration.proxy = configuration.proxy.replace("socks5://", "socks5h://")
    return Login(configuration, chosen.get("namespace") or "default", _impersonation(user))


def _impersonation(user: Json) -> tuple[tuple[str, str], ...]:
    headers = [("User", user.get("as")), ("Uid", user.get("as-uid"))]
    headers += [("Group", group) for group in user.get("as-groups") or ()]
    for key, values in (user.get("as-user-extra") or {}).items():
        headers += [(f"Extra-{quote(key, safe='')}", value) for value in values]
    return tuple((f"Impersonate-{name}", str(value)) for name, value in headers if value)


def in_cluster() -> Login:
    """Logs in as the Pod's ServiceAccount, whose token is read again every minute."""
    configuration = _kubernetes().client.Configuration()
    _kubernetes().config.load_incluster_config(configuration)
    return Login(configuration, _OWN_NAMESPACE.read_text().strip())


def connection_pool(configuration: Any) -> PoolManager:
    pool: PoolManager = _kubernetes().client.rest.RESTClientObject(configuration).pool_manager
    tls = create_urllib3_context(cert_reqs=ssl.CERT_REQUIRED if configuration.verify_ssl else ssl.CERT_NONE)
    # Python 3.13 would refuse the certificates of older clusters. The chain and the name are still checked.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not configuration.ssl_ca_cert:
        tls.load_default_certs()
    pool.connection_pool_kw["ssl_context"] = tls
    return pool


def _kubernetes() -> Any:
    """Imports the kubernetes package on first use, since commands that read only files do not need it."""
    import kubernetes.client.rest
    import kubernetes.config.kube_config

    return kubernetes
