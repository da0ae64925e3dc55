"""Asking a registry what a tag stands for. One that is slow, private or out of reach simply gives no answer."""

import re
import threading
import time
from contextlib import suppress
from urllib.request import getproxies, proxy_bypass

import certifi
import urllib3

from shim.settings import Settings
from shim.task import Image, ImageKind
from shim.task.names import is_loopback

PATIENCE_SECONDS = 2
FRESH_SECONDS = 600
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_MANIFESTS = (
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json"
)


class Registries:
    def __init__(self, settings: Settings) -> None:
        self._is_allowed = settings.ask_registries
        self._answers: dict[str, tuple[float, str | None]] = {}

    def digest_of(self, name: str) -> str | None:
        image = Image.parse(name)
        if image.kind is not ImageKind.REGISTRY:
            return None
        if named := _DIGEST.search(image.location):
            return named[0]
        if self._is_allowed and time.monotonic() > self._answers.get(name, (0, None))[0]:
            answer: list[str | None] = [None]
            # No timeout covers the look-up of a host's name.
            asking = threading.Thread(target=lambda: answer.append(_ask(image)), daemon=True)
            asking.start()
            asking.join(PATIENCE_SECONDS)
            self._answers[name] = time.monotonic() + FRESH_SECONDS, answer[-1]
        return self._answers.get(name, (0, None))[1]


def manifest_url(image: Image) -> str:
    """By Docker's rules for a name with no registry or no tag."""
    host, _, path = image.location.partition("/")
    if not path or not (host == "localhost" or "." in host or ":" in host):
        host, path = "docker.io", image.location
    if host == "docker.io":
        host, path = "registry-1.docker.io", path if "/" in path else f"library/{path}"
    repository, _, tag = path.partition(":")
    scheme = "http" if is_loopback(host.partition(":")[0]) else "https"
    return f"{scheme}://{host}/v2/{repository}/manifests/{tag or 'latest'}"


def _ask(image: Image) -> str | None:
    url, headers = manifest_url(image), {"Accept": _MANIFESTS}
    with suppress(urllib3.exceptions.HTTPError, OSError, ValueError, LookupError, TypeError), _connections(url) as pool:
        reply = pool.request("HEAD", url, headers=headers)
        challenge = dict(re.findall(r'(\w+)="([^"]*)"', reply.headers.get("WWW-Authenticate", "")))
        if reply.status == 401:  # even a public image takes a token, which anyone may have
            token = pool.request("GET", challenge.pop("realm"), fields=challenge).json()["token"]
            reply = pool.request("HEAD", url, headers=headers | {"Authorization": f"Bearer {token}"})
        digest = _DIGEST.fullmatch(reply.headers.get("Docker-Content-Digest", ""))
        return digest[0] if digest and reply.status == 200 else None
    return None


def _connections(url: str) -> urllib3.PoolManager:
    proxy = url.startswith("https:") and not proxy_bypass(url.split("/")[2]) and getproxies().get("https")
    manner = {"timeout": PATIENCE_SECONDS, "retries": urllib3.Retry(0, redirect=2), "ca_certs": certifi.where()}
    return urllib3.ProxyManager(proxy, **manner) if proxy else urllib3.PoolManager(**manner)  # type: ignore[arg-type]
