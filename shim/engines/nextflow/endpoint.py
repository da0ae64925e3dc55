"""The HTTP side of the Batch API, on loopback."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

from botocore.credentials import ReadOnlyCredentials
from pydantic import ValidationError

from shim.api import InvalidInputError, ShimError
from shim.engines.nextflow import messages
from shim.engines.nextflow.batch import BatchService, Reply
from shim.engines.nextflow.signature import SignatureError, verify

try:
    from aiohttp import web
except ImportError:
    raise ShimError("`shim nextflow` needs aiohttp. Install it with: pip install 'condor-shim[nextflow]'") from None

LOOPBACK = "127.0.0.1"
MAX_REQUEST_BYTES = 2**20
READ_SECONDS = 30

M = TypeVar("M", bound=messages.Message)


@asynccontextmanager
async def serving(batch: BatchService, keys: ReadOnlyCredentials) -> AsyncIterator[str]:
    """Serve on a free port, and give its address."""
    application = web.Application(client_max_size=MAX_REQUEST_BYTES)
    application.add_routes(
        [
            _route(keys, messages.RegisterJobDefinition, batch.register_job_definition),
            _route(keys, messages.DescribeJobDefinitions, batch.describe_job_definitions),
            _route(keys, messages.SubmitJob, batch.submit_job),
            _route(keys, messages.DescribeJobs, batch.describe_jobs),
            _route(keys, messages.TerminateJob, batch.terminate_job),
        ]
    )
    runner = web.AppRunner(application, access_log=None, auto_decompress=False, shutdown_timeout=5)
    await runner.setup()
    try:
        await web.TCPSite(runner, LOOPBACK, 0).start()
        yield f"http://{LOOPBACK}:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


def _route(keys: ReadOnlyCredentials, message: type[M], call: Callable[[M], Reply]) -> web.RouteDef:
    async def handle(request: web.Request) -> web.Response:
        try:
            body = await asyncio.wait_for(request.read(), READ_SECONDS)
            verify(keys, request.raw_path, request.headers, body)
            return web.json_response(await asyncio.to_thread(call, message.model_validate_json(body)))
        except web.HTTPRequestEntityTooLarge:
            return _refusal(413, "ClientException", "The request is over 1 MB. Put large values in an input file.")
        except (TimeoutError, ConnectionError):
            return _refusal(408, "RequestTimeout", "The request's body did not arrive. Send it again.")
        except SignatureError as error:
            return _refusal(403, "InvalidSignatureException", str(error))
        except ValidationError as error:
            return _refusal(400, "ClientException", _faults(error))
        except InvalidInputError as error:
            return _refusal(400, "ClientException", str(error))
        except ShimError as error:
            return _refusal(500, "ServerException", str(error))

    return web.post(f"/v1/{message.__name__.lower()}", handle)


def _faults(error: ValidationError) -> str:
    """Without the values, which may be secrets."""
    return "; ".join(f"{'.'.join(map(str, fault['loc'])) or 'The request'}: {fault['msg']}" for fault in error.errors())


def _refusal(status: int, kind: str, message: str) -> web.Response:
    return web.json_response({"message": message}, status=status, headers={"x-amzn-ErrorType": kind})
