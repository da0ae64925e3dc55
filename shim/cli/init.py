"""`shim init`"""

import json
import re
from pathlib import Path

import click

from shim.cli import common
from shim.errors import InvalidInputError


@click.command("init")
@click.option("--root", metavar="s3://BUCKET/PREFIX", help="Where runs live.")
@click.option("--endpoint", metavar="URL", help="The store's address, if it is not AWS.")
@common.profile_option
@click.option("--user", is_flag=True, help="Write the file that applies in every directory, not ./shim.toml.")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
def command(user: bool, force: bool, **flags: str | None) -> None:
    """Write a settings file that explains every setting. It never holds a secret."""
    from shim.logs import log
    from shim.settings import CONF, PROJECT_FILE, user_file

    path, values = user_file() if user else PROJECT_FILE, common.given(flags)
    if user and values.get("profile", "").endswith(".toml"):
        values["profile"] = str(Path(values["profile"]).absolute())
    _check(values)
    _write(path, _filled((CONF / "shim.toml").read_text(), values), force=force)
    log.info(f"Wrote {path}. Next: {'' if 'root' in values else 'set root in it, then '}`shim doctor`")


def _check(values: dict[str, str]) -> None:
    """The present files are read only to find a profile, so that a broken one can be replaced."""
    from pydantic import ValidationError

    from shim.settings import Settings, load_settings
    from shim.task.base import explain

    try:
        Settings.model_validate(values)
    except ValidationError as error:
        raise InvalidInputError(explain(error)) from None
    if "profile" in values:
        load_settings(**values)


def _filled(template: str, values: dict[str, str]) -> str:
    for name, value in values.items():
        if line := re.search(rf"^#{name} = .*$", template, re.M):
            # A JSON string is also a TOML string.
            template = template.replace(line[0], f"{name} = {json.dumps(value, ensure_ascii=False)}", 1)
    return template


def _write(path: Path, text: str, *, force: bool) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w" if force else "x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        if path.is_file() and not force:
            raise InvalidInputError(f"{path} exists. Edit it, or replace it with --force.") from None
        raise InvalidInputError(f"Cannot write {path}: {error.strerror}. Check {path.absolute().parent}.") from None
