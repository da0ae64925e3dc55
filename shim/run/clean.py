"""Deleting what the shim stored for a run, and nothing else."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from shim.errors import InvalidInputError
from shim.run.claims import Claim
from shim.run.ledger import Filed, Ledger, Placement, read_ledgers
from shim.run.services import Services
from shim.run.tracker import Tracker
from shim.store.client import Object, Store, concurrently
from shim.workdir.formats import UnreadableError
from shim.workdir.keys import modes_prefix
from shim.workdir.records import MAX_MANIFEST_BYTES, parse_manifest


@dataclass
class Sweep:
    """What cleaning one run deletes."""

    ledger: Ledger
    objects: list[Object]
    bundles: list[Object]
    index: list[Object]  # goes last, so that an interrupted clean can be run again
    uploads: list[tuple[str, str]]
    foreign: int  # objects under the run's prefix that the shim did not store

    @property
    def doomed(self) -> list[Object]:
        return [*self.objects, *self.bundles, *self.index]


def carry_out(services: Services, sweeps: Sequence[Sweep]) -> None:
    store = services.store
    _delete_bundles(store, services.settings.required_root, sweeps)
    for sweep in sweeps:
        run, tokens = sweep.ledger.run, list(sweep.ledger.batches)
        for token in tokens:
            services.state.jobs(token).remove()
        if not sweep.index:
            concurrently(lambda url: store.write(url, b""), list(map(run.cleaned, tokens)))
        concurrently(lambda upload: store.abort_upload(*upload), sweep.uploads)
        store.delete(found.url for found in sweep.objects)
        store.delete(found.url for found in sweep.index)
        services.state.run_lock(run.id).unlink(missing_ok=True)


def _delete_bundles(store: Store, root: str, sweeps: Sequence[Sweep]) -> None:
    """Those that no launcher has taken up since the sweeps were planned."""
    if not (doomed := {found.url for sweep in sweeps for found in sweep.bundles}):
        return
    swept = {token for sweep in sweeps for token in sweep.ledger.batches}
    with Claim(store, root, "delete") as claim:
        doomed -= claim.take(doomed)
        doomed -= _bundles(
            f for ledger in read_ledgers(store, root) for f in ledger.batches.values() if f.token not in swept
        )
        store.delete(doomed)
    for sweep in sweeps:
        sweep.bundles = [found for found in sweep.bundles if found.url in doomed]


def plan_sweep(tracker: Tracker, others: Sequence[Ledger], *, keep_logs: bool) -> Sweep:
    """`others` are the runs that are to stay."""
    store, run = tracker.store, tracker.keys
    _refuse_if_needed(tracker, others)
    placements = {p.workdir: p for placed in tracker.ledger.placements.values() for p in placed}.values()
    tokens = tuple(f"{token}-" for token in tracker.ledger.batches)
    listed = {found.url: found for found in store.objects(run.prefix)}
    swept = concurrently(lambda placement: list(_stored_by(store, placement, tokens)), list(placements))
    own = {found.url: (found, is_log) for each in swept for found, is_log in each}
    objects = [found for found, is_log in own.values() if not (is_log and keep_logs)]
    index = [found for url, found in listed.items() if url.startswith(run.index)]
    shared = _bundles(filed for other in others for filed in other.batches.values())
    unshared = [] if keep_logs else sorted(_bundles(tracker.ledger.batches.values()) - shared)
    bundles = list(filter(None, concurrently(store.head, unshared)))
    foreign = len(listed.keys() - own.keys()) - len(index)
    uploads = store.unfinished_uploads(run.prefix)
    return Sweep(tracker.ledger, objects, bundles, [] if keep_logs else index, uploads, foreign)


def _refuse_if_needed(tracker: Tracker, others: Sequence[Ledger]) -> None:
    name = tracker.keys.name
    if any(not tracker.verdict(placement).state.is_final for placement in tracker.ledger.open()):
        raise InvalidInputError(f"Run {name} is still under way. Wait for it, or use `shim cancel {name}`.")
    folder = tracker.keys.prefix
    for other in others:
        definitions = (placement.entry.definition for placement in other.open())
        if any(folder in text or f'{folder[:-1]}"' in text for text in definitions):
            raise InvalidInputError(f"Run {other.run.name} is under way and reads from {name}. Wait for it to end.")


def _bundles(batches: Iterable[Filed]) -> set[str]:
    entries = (entry for filed in batches for entry in filed.batch.entries)
    return {url for entry in entries for url in (entry.bundles or {}).values()}


def _stored_by(store: Store, placement: Placement, tokens: tuple[str, ...]) -> Iterator[tuple[Object, bool]]:
    """Each object of a task, and whether it is a log or a record. Outputs in the user's own prefixes stay."""
    workdir = placement.workdir
    listed = list(store.objects(workdir.prefix))
    records = [f for f in listed if f.url.removeprefix(workdir.private).removeprefix("modes/").startswith(tokens)]
    # Another run may have used a prepared work directory since.
    owner = store.read(workdir.begin, MAX_MANIFEST_BYTES).decode(errors="replace") if placement.entry.workdir else ""
    markers = workdir.all_markers if "-" not in owner or owner.startswith(tokens) else []
    outputs = set() if placement.entry.workdir else set(_outputs(store, records))
    keep_modes = bool(placement.entry.workdir)
    yield from ((f, True) for f in records if not (keep_modes and f.url.startswith(modes_prefix(workdir.prefix))))
    yield from ((found, found.url in markers) for found in listed if found.url in markers or found.url in outputs)


def _outputs(store: Store, records: Sequence[Object]) -> Iterator[str]:
    for url in (found.url for found in records if found.url.endswith("/manifest")):
        try:
            yield from (stored.url for stored in parse_manifest(store.read(url, MAX_MANIFEST_BYTES), url))
        except UnreadableError:
            continue  # what a damaged manifest listed cannot be told from the user's own files
