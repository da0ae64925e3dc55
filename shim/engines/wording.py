"""The shim's messages name its own flags. An engine's users have other names for the same things."""

import re
from collections.abc import Mapping

_COMMON = {"--submit-anyway": "SHIM_SUBMIT_ANYWAY=true", "--runtime": "SHIM_RUNTIME", "--backend ": "SHIM_BACKEND="}


def reworded(message: object, words: Mapping[str, str]) -> str:
    table = {**_COMMON, **words}
    return re.sub("|".join(map(re.escape, sorted(table, key=len, reverse=True))), lambda m: table[m[0]], str(message))
