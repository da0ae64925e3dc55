"""The sandbox's Docker engine, and a registry beside it: HTCondor 25 pulls even an image that the engine has."""

import json
import os
import secrets
from pathlib import Path

import psutil

from shim.errors import ShimError
from shim.sandbox import debian, host
from shim.sandbox.model import Engine
from shim.sandbox.services import Service, answers


def can_start_own() -> bool:
    # An engine that is told to have no bridge deletes docker0, even when that is another engine's.
    return host.is_root() and host.which("dockerd") is not None and "docker0" not in psutil.net_if_addrs()


def start(directory: Path) -> Engine:
    if not host.which("docker"):
        raise ShimError("Docker is not installed")
    socket = _start_dockerd(directory) if can_start_own() else _running_engine()
    return Engine(socket=socket, registry=_start_registry(directory))


def docker(socket: Path, *arguments: str | Path) -> str:
    return host.run("docker", "--host", f"unix://{socket}", *arguments)


def release_mounts(directory: Path) -> None:
    """Unmount what a stopped engine left, so that its directory can be deleted."""
    mounts = [Path(partition.mountpoint) for partition in psutil.disk_partitions(all=True)]
    for mount in sorted(mounts, reverse=True):
        if mount.is_relative_to(directory / "docker"):
            host.run("umount", "--lazy", mount)


def _running_engine() -> Path:
    socket = Path(os.environ.get("DOCKER_HOST", "/var/run/docker.sock").removeprefix("unix://"))
    if not os.access(socket, os.W_OK):
        raise ShimError(f"no Docker engine can be used at {socket}")
    docker(socket, "info")
    return socket


def _start_dockerd(directory: Path) -> Path:
    home = directory / "docker"
    home.mkdir()
    socket = home / "socket"
    settings = {
        "hosts": [f"unix://{socket}"],
        "group": host.SERVICE_ACCOUNT,
        "data-root": str(home / "data"),
        "exec-root": str(home / "run"),
        "pidfile": str(home / "pid"),
        # dockerd takes the machine's containerd where one runs, and must not meet other engines' containers there.
        "containerd-namespace": f"shim-{secrets.token_hex(4)}",
        # The machine's network stays as it is. Jobs reach the store through the host's.
        "bridge": "none",
        "iptables": False,
        "ip6tables": False,
        "ip-forward": False,
        "ip-masq": False,
        "shutdown-timeout": 2,
    }
    (home / "daemon.json").write_text(json.dumps(settings, indent=2))
    service = Service(directory, "dockerd")
    service.start([host.which("dockerd") or "dockerd", "--config-file", home / "daemon.json"])
    service.wait_until(lambda: docker(socket, "version"))
    return socket


def _start_registry(directory: Path) -> str:
    program = host.which("docker-registry") or debian.program("docker-registry", "docker-registry")
    address = f"{host.LOOPBACK}:{host.free_ports(1)[0]}"
    home = directory / "registry"
    home.mkdir()
    settings = {"version": "0.1", "http": {"addr": address}, "storage": {"filesystem": {"rootdirectory": str(home)}}}
    (home / "config.json").write_text(json.dumps(settings, indent=2))
    service = Service(directory, "registry")
    service.start([program, "serve", home / "config.json"], env={"OTEL_TRACES_EXPORTER": "none"})
    service.wait_until(lambda: answers(f"http://{address}/v2/"))
    return address
