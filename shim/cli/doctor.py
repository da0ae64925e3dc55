"""`shim doctor`"""

import json
from collections import Counter
from dataclasses import asdict
from typing import Any

import click

from shim.cli import common
from shim.errors import InvalidInputError

_COLOURS = {"ok": "green", "note": "yellow", "failed": "red"}


@click.command("doctor")
@click.option(
    "--image",
    envvar="SHIM_SANDBOX_IMAGE",
    default="docker://busybox",
    help="The probe job's image.  [default: $SHIM_SANDBOX_IMAGE, or else docker://busybox]",
)
@click.option("--runtime", type=click.Choice(["any", "docker", "apptainer"]), help="The runtime to probe.")
@click.option("--wait", default="3m", metavar="DURATION", show_default=True, help="How long to wait for the probe job.")
@click.option("--no-probe", is_flag=True, help="Submit nothing.")
@common.pool_options
@common.json_option
def command(image: str, wait: str, no_probe: bool, as_json: bool, **flags: Any) -> int:
    """Check the settings, the store and the pool, then send a probe job to see what a worker can do.

    The exit status is 1 if a check failed. A note tells of something optional.
    """
    from shim.cli.wording import printable
    from shim.logs import log
    from shim.run.doctor import Grade, Probe, examine
    from shim.task.units import parse_duration

    try:
        probe = None if no_probe else Probe(image, parse_duration(wait))
    except ValueError as error:
        raise InvalidInputError(f"--wait: {error}") from None
    grades: Counter[Grade] = Counter()
    for finding in examine(lambda: common.settings_from(**flags), probe):
        grades[finding.status] += 1
        if as_json:
            click.echo(json.dumps(asdict(finding)))
        else:
            grade = click.style(f"{finding.status:<8}", fg=_COLOURS.get(finding.status))
            click.echo(f"{grade}{finding.check:<19}{printable(finding.detail)}")
    failures = grades[Grade.FAILED]
    log.info(f"{failures} of the checks failed." if failures else "No check failed.")
    return int(bool(failures))
