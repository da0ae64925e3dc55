"""`shim sandbox`: a private MinIO and HTCondor pool on this machine."""

import shlex
from pathlib import Path
from typing import Any

import click

from shim import api
from shim.api import log

DIRECTORY = click.Path(file_okay=False, path_type=Path)
directory_option = click.option("--dir", "directory", type=DIRECTORY, help="Where it lives, if not in the usual place.")


@click.group
def sandbox() -> None:
    """Start or stop a private MinIO and HTCondor pool. Both listen on loopback."""


@sandbox.command(context_settings={"show_default": True})
@directory_option
@click.option("--htcondor", default="auto", help="auto, 25, 23.9, none, or the path of a condor_master.")
@click.option("--docker/--no-docker", default=True, help="Offer Docker beside Apptainer, if an engine can be had.")
@click.option("--fuse", is_flag=True, help="Let jobs mount FUSE file systems.")
@click.option("--volumes", is_flag=True, help="Let jobs mount two of the worker's directories.")
@click.option("--unkind", is_flag=True, help="Three workers, one of them broken, and a site's holds and rules.")
@click.option("--default-intervals", is_flag=True, help="Negotiate and apply policy once a minute, as real pools do.")
@click.option("--cpus", type=click.IntRange(min=1), default=4, help="The CPUs that the worker advertises.")
@click.option("--memory", type=api.parse_size, default="8G", metavar="SIZE", help="The memory that it advertises.")
def up(directory: Path | None, memory: int, **features: Any) -> None:
    """Start the sandbox, unless it is running.

    It lives in ~/.local/state/condor-shim/sandbox, or for root in /var/lib/condor-shim/sandbox. Another directory
    cannot be under /tmp or /var/tmp, nor for root under /root. Each service logs to NAME.log there, and HTCondor to
    pool/log. The volumes are its volumes/shared and volumes/cache.

    The unkind pool holds a job that outgrows its request, or that runs for over an hour or its +SandboxSeconds. It
    refuses a priority above 100, sets ProjectName, and keeps a short history.
    """
    running = api.sandbox.up(directory, api.sandbox.Options(memory_mib=max(1, memory // 2**20), **features))
    log.info(f"MinIO is at {running.store.endpoint}")
    if running.collector:
        runtimes = "Docker and Apptainer" if running.engine else "Apptainer"
        log.info(f"HTCondor {running.htcondor_version} is at {running.collector}, with {runtimes}")
    else:
        log.info("there is no HTCondor pool, so tasks will run on the local backend")
    where = f" --dir {shlex.quote(str(running.directory))}" if directory else ""
    log.info(f'to use the sandbox: eval "$(shim sandbox env{where})"')


@sandbox.command()
@directory_option
def env(directory: Path | None) -> None:
    """Print the shell commands that select the sandbox.

    They also put its tools on the PATH, and name a BusyBox image in SHIM_SANDBOX_IMAGE. SHIM_SANDBOX_DOCKER_IMAGE and
    SHIM_SANDBOX_SIF are that image for each runtime.
    """
    click.echo(api.sandbox.attach(directory).shell_script())


@sandbox.command()
@click.argument("packages", nargs=-1, required=True)
@click.option("--dir", "directory", type=DIRECTORY, envvar="SHIM_SANDBOX_DIR", help="As for `up`.")
def image(packages: tuple[str, ...], directory: Path | None) -> None:
    """Make an image that holds these Debian packages, and print its name. Their install scripts are not run."""
    click.echo(api.sandbox.with_packages(api.sandbox.attach(directory), packages))


@sandbox.command()
@directory_option
def down(directory: Path | None) -> None:
    """Stop the sandbox and its jobs. Its objects and logs stay."""
    log.info("the sandbox has stopped" if api.sandbox.down(directory) else "no sandbox was running")
