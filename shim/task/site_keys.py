"""Submit keys that the user passes through unaltered, and how their layers combine."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from shim.task.base import FrozenDict

# Each remedy, with the keys and job attributes that it replaces, spelled as `_bare` spells them.
OWNED_BY_REMEDY = {
    "Give the command itself.": "executable arguments args cmd shell transferexecutable dockeroverrideentrypoint",
    "Use --image.": "containerimage dockerimage transfercontainer",
    "Use -e or --secret.": "environment env getenv",
    "Use -i or -v.": "transferinputfiles transferinput input in mountunderscratch singularitybind containertargetdir",
    "Use -o.": "transferoutputfiles transferoutput transferoutputremaps outputdestination",
    "Use --cpus, --memory, --disk or --gpus.": "requestcpus requestmemory requestdisk requestgpus",
    "Use `shim logs`.": "output out error err log userlog streamoutput streamerror",
    "Use --retries, --time or the retry settings.": (
        "maxretries retryuntil successexitcode onexitremove onexithold onexitholdreason "
        "onexitholdsubcode periodicrelease periodicremove retryrequestmemory retryrequestdisk"
    ),
    "Use --checkpoint.": "checkpointexitcode transfercheckpointfiles checkpointdestination",
    "Use the max_idle setting.": "maxidle maxmaterialize",
    "Leave it out.": (
        "queue initialdir iwd shouldtransferfiles whentotransferoutput encryptinputfiles dontencryptinputfiles "
        "preserverelativepaths leaveinqueue leavejobinqueue killsig shimrun shimtoken shimplan shimjob"
    ),
}
_OWNED = {key: remedy for remedy, keys in OWNED_BY_REMEDY.items() for key in keys.split()}
_KEY = re.compile(r"(\+|my\.)?[a-z_][a-z0-9_]*", re.I)
IMAGELESS_UNIVERSES = ("local", "vanilla")


def identity(key: str) -> str:
    """One spelling for the keys that HTCondor takes to be the same."""
    return key.lower().replace("+", "my.").replace("my.requirements", "requirements")


def _bare(key: str) -> str:
    return identity(key).removeprefix("my.").replace("_", "")


def _as_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool | int | float) else value


def _check(keys: Mapping[str, str]) -> FrozenDict[str]:
    for key, value in keys.items():
        if not _KEY.fullmatch(key):
            raise ValueError(f"{key!r} is not a submit key. Write it like accounting_group or +ProjectName.")
        if remedy := _OWNED.get(_bare(key)):
            raise ValueError(f"the shim sets {key} itself. {remedy}")
        if re.search(r"[\n\r\0]|\\\s*$", value):
            raise ValueError(f"{key} would spill into the next submit line. Keep it to one line with no final \\")
        if identity(key) == "universe" and value.lower() not in ("container", *IMAGELESS_UNIVERSES):
            raise ValueError(f"universe = {value} is not supported. Use container, vanilla or local.")
    return FrozenDict(keys)


SiteKeys = Annotated[dict[str, Annotated[str, BeforeValidator(_as_text)]], AfterValidator(_check)]


def layered(*layers: Mapping[str, str]) -> dict[str, str]:
    """Later layers replace earlier ones, except that all `requirements` must hold."""
    merged: dict[str, tuple[str, str]] = {}
    for layer in layers:
        for key, value in layer.items():
            same = identity(key)
            if same == "requirements" and same in merged:
                value = f"({merged[same][1]}) && ({value})"
            merged[same] = (same if same in ("requirements", "universe") else key, value)
    return dict(merged.values())
