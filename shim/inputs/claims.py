"""Claims on bundles, which keep `shim clean` from deleting one that a launcher is about to record.

Each side stores its claim first and then looks for the other's, so at least one of them sees the other.
"""

import json
import secrets
import time
from collections.abc import Collection
from typing import Literal, Self

from shim.formats.keys import shared_prefix
from shim.formats.records import MAX_MANIFEST_BYTES
from shim.formats.versions import FORMAT, check_format, reading
from shim.logs import log
from shim.store.client import Store
from shim.store.objects import Object

Purpose = Literal["use", "delete"]
_LIFETIME_SECONDS = {"use": 86400, "delete": 120}  # for a process that is killed while it holds one


class Claim:
    def __init__(self, store: Store, root: str, purpose: Purpose) -> None:
        self._store, self._purpose = store, purpose
        self._prefix = f"{shared_prefix(root)}claims/"
        self._url = f"{self._prefix}{purpose}.{secrets.token_hex(6)}"
        self._is_stored = False

    def take(self, bundles: Collection[str]) -> set[str]:
        """Returns those that the other side has claimed. A user waits until there are none."""
        if not bundles:
            return set()
        self._store.write(self._url, json.dumps({"format": FORMAT, "bundles": sorted(bundles)}).encode())
        self._is_stored = True
        if (contested := self._contested(bundles)) and self._purpose == "use":
            log.info("Waiting for a `shim clean` that may delete some of these inputs' stored copies.")
            while contested := self._contested(bundles):
                time.sleep(1)
                self._store.write(self._url, self._store.read(self._url, MAX_MANIFEST_BYTES))  # tells the store's time
        return contested

    def _contested(self, bundles: Collection[str]) -> set[str]:
        claims = list(self._store.objects(self._prefix))
        now = max((claim.modified for claim in claims), default=0)
        others = [claim for claim in claims if _purpose(claim) != self._purpose]
        dead = [claim for claim in others if now - claim.modified > _LIFETIME_SECONDS.get(_purpose(claim), 0)]
        self._store.delete(claim.url for claim in dead)
        return {url for claim in others if claim not in dead for url in self._read(claim) if url in bundles}

    def _read(self, claim: Object) -> list[str]:
        if not (body := self._store.read(claim.url, MAX_MANIFEST_BYTES)):
            return []
        with reading(claim.url):
            fields = json.loads(body)
            check_format(fields["format"], claim.url)
            return list(fields["bundles"])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_stored:
            self._store.delete([self._url])


def _purpose(claim: Object) -> str:
    return claim.url.rpartition("/")[2].partition(".")[0]
