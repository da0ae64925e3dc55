"""`shim init`"""

from typing import Any

import click

from shim import api
from shim.cli import common


@click.command("init")
@click.option("--root", metavar="s3://BUCKET/PREFIX", help="Where runs live.")
@click.option("--endpoint", metavar="URL", help="The store's address, if it is not AWS.")
@common.profile_option
@click.option("--user", is_flag=True, help="Write the file that applies in every directory, not ./shim.toml.")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
def command(**flags: Any) -> None:
    """Write a settings file that explains every setting. It never holds a secret."""
    path = api.write_settings(**flags)
    api.log.info(f"Wrote {path}. Next: {'' if flags['root'] else 'set root in it, then '}`shim doctor`")
