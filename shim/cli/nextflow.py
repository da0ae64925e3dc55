"""`shim nextflow`"""

from typing import TYPE_CHECKING, Any

import click

from shim.cli import common
from shim.errors import InvalidInputError

if TYPE_CHECKING:
    from shim.engines.nextflow.config import StoreAccess
    from shim.settings import Settings

WORK_FOLDER = "nextflow-work"


@click.command("nextflow", context_settings={"allow_interspersed_args": False, "ignore_unknown_options": True})
@click.argument("words", nargs=-1, required=True, type=click.UNPROCESSED, metavar="run PIPELINE [NEXTFLOW OPTIONS]")
@common.pool_options
def command(words: tuple[str, ...], **flags: Any) -> int:
    """Run what you would have typed after `nextflow`, with its tasks on the pool.

    The shim's own options go before `run`.
    """
    from shim import Executor
    from shim.engines.nextflow.launcher import checked_command, run_nextflow
    from shim.settings import load_settings

    def open_executor(name: str, profile: str | None) -> Executor:
        chosen = flags | {"profile": profile or flags["profile"]}
        _refuse_scoped_keys(load_settings(**chosen))
        # Trying again with more memory is left to the pipeline's own rules.
        return Executor(name, **chosen, resource_retries=0)

    settings = common.settings_from(**flags)
    _refuse_scoped_keys(settings)
    return run_nextflow(checked_command(words), _store_access(settings), open_executor)


def _refuse_scoped_keys(settings: "Settings") -> None:
    if settings.scoped_credentials:
        raise InvalidInputError(
            "Nextflow's jobs fetch their own inputs, which scoped_credentials would deny them. "
            "Turn it off here, with SHIM_SCOPED_CREDENTIALS=false."
        )


def _store_access(settings: "Settings") -> "StoreAccess":
    from shim.engines.nextflow.config import StoreAccess
    from shim.logs import log
    from shim.run.services import Services
    from shim.store.credentials import worker_endpoint

    with Services(settings) as services:
        store = services.store
    credentials = store.session.get_credentials()
    assert credentials  # the store has answered to them
    keys = credentials.get_frozen_credentials()
    if keys.token:
        log.warning("These S3 keys are temporary, and Nextflow cannot renew them. If they expire, use -resume.")
    endpoint = store.endpoint if worker_endpoint(store) else None
    return StoreAccess(settings.required_root + WORK_FOLDER, endpoint, store.region, keys)
