"""A request's way to the queue, from top to bottom."""

import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock, Timeout

from shim.errors import did_you_mean, refuse_all, some_of
from shim.formats import Manner, Submission
from shim.inputs.bundles import Claim
from shim.inputs.resolve import Sources
from shim.job import ResolvedTask
from shim.launcher import cache, handover
from shim.launcher.batches import Batcher, by_requirements
from shim.launcher.decision import Decider, Decision
from shim.launcher.endings import finalize
from shim.launcher.leftovers import read_leftovers
from shim.launcher.services import Services
from shim.launcher.tracker import FEW_TASKS, Tracker
from shim.launcher.upstream import Upstream
from shim.launcher.wants import Candidate, Request, changed_inputs, lacking_secrets, pin
from shim.logs import log, printable
from shim.plan import order, sources_of
from shim.software.packages.environments import Environments
from shim.software.shelf import Shelf

Asked = dict[str, Candidate]
Faults = Mapping[str, list[str]]


def submit(tracker: Tracker, services: Services, request: Request) -> Decision:
    """`services` say where the jobs go, which need not be where the tracker's own would send them."""
    by_requirements(request.tasks, services.settings, request.pack)  # it refuses before any upload
    with (
        alone(tracker),
        Claim(tracker.store, tracker.keys.root, "use") as claim,
        environments_of(tracker, claim) as environments,
    ):
        tracker.run_index.read_new_submissions()
        if has_looked := not request.is_turn and _is_out_of_date(tracker, request):
            _catch_up(tracker)
        asked, faults = pin_all(tracker, services, request, environments)
        manner = handover.manner_of(services, request)
        while True:
            decision = Decider(tracker, request, manner, _still_asked(tracker, request, asked)).decide(faults)
            if decision.conflicts and not has_looked:
                _catch_up(tracker)
                has_looked = True
                continue
            refuse_all(decision.conflicts)
            decision.now = cache.with_sources(tracker, decision.now)
            if not request.is_turn:
                decision.announce()
            needy = ((asked.want.kind, asked.resolved) for asked, entry in decision.now if not entry.source)
            decision.hold_back(tracker.sizer.to_hold_back(needy), are_recorded=request.is_turn)
            if not (decision.wants or decision.left):
                break
            batcher = Batcher(services, tracker.keys, request.pack, environments, tracker.sizer)
            if _carry_out(tracker, batcher, request, manner, decision):
                break
            tracker.run_index.read_new_submissions()  # a launcher on another machine came first
    return decision


def forecast(tracker: Tracker, request: Request) -> Decision:
    """What `submit` would decide. It changes nothing, and asks no scheduler."""
    tracker.refresh(ask_scheduler=False)
    with environments_of(tracker) as environments:
        asked, faults = pin_all(tracker, tracker.services, request, environments)
    decision = Decider(tracker, request, Manner("", "", None, None, {}), asked).decide(faults)
    decision.now = cache.with_sources(tracker, decision.now)
    return decision


def environments_of(tracker: Tracker, claim: Claim | None = None) -> Environments:
    """With no claim, `pin_all` stores nothing."""
    return Environments(Shelf(tracker.store, claim), lambda digest: tracker.members.locks[digest])


def alone(tracker: Tracker) -> AbstractContextManager[object]:
    lock = FileLock(tracker.services.state.run_lock(tracker.keys.id))
    try:
        return lock.acquire(timeout=2)
    except Timeout:
        log.info(f"Waiting for another launcher to finish submitting to {tracker.keys.name}.")
        return lock.acquire()


def _is_out_of_date(tracker: Tracker, request: Request) -> bool:
    """Whether an attempt that bears on the request may have ended unseen."""
    members = tracker.members
    named = (name for task in request.tasks for name in (task.name or "", *task.parents) if name in members)
    bearing = [members[name] for name in (members if request.declares_members or request.unselected else named)]
    is_one_of_a_loop = len(bearing) <= FEW_TASKS < len(members) and time.monotonic() < tracker.fresh_until
    return not is_one_of_a_loop and not all(each.last and each.last.has_ended for each in bearing)


def _catch_up(tracker: Tracker) -> None:
    tracker.run_index.refresh()
    handover.reopen_abandoned(tracker, {each.batch for each in tracker.members.open() if not each.batch.was_submitted})
    tracker.refresh()
    finalize(tracker)


def pin_all(tracker: Tracker, services: Services, request: Request, environments: Environments) -> tuple[Asked, Faults]:
    """All that is wrong with the selected tasks is refused together, before anything is stored."""

    def refuse(problems: list[str]) -> None:
        selected = (task.name or "" for task in request.tasks if task.name in sources.faults)
        if not request.is_turn:
            refuse_all([*problems, *(request.label(name) + f for name in selected for f in sources.faults[name])])

    claim = environments.shelf.claim
    # A task that is not selected and has never been asked for has nothing to check.
    tasks = [*request.tasks, *(task for task in request.unselected if task.name in tracker.members)]
    copies = {name: want.bundles or {} for name, want in request.recorded.items()} | dict(request.copies)
    with TemporaryDirectory() as temporary:
        sources = Sources(services.store, tracker.keys, tasks, copies, Path(temporary))
        pending = [task for task in request.unselected if task.name in tracker.members.pending]
        lacking = lacking_secrets(tracker, [*request.tasks, *pending], request.recorded)
        lacking += services.images.missing({task.image for task in request.tasks if task.name not in request.recorded})
        lacking += environments.problems(task for task in tasks if task.name not in request.recorded)
        refuse([*(request.problems or _order_problems(tracker, request)), *sources.problems, *lacking])
        for task in (task for task in tasks if task.has_packages and task.name not in request.recorded):
            environments.pin(task, relock=request.relock)  # a list with no solution is to leave no input stored
        upstream = Upstream(tracker, {task.name or "" for task in tasks})
        checked = list(map(upstream.checked, sources.resolve(claim)))
        if upstream.has_news and not any(faults for _, faults in checked):  # a task may have ended since the listing
            sources.list_again()
            checked = list(map(upstream.checked, sources.resolve(claim)))
    resolved = [each for each, _ in checked]
    for each, faults in checked:
        if faults:
            sources.faults[each.task.name or ""] += faults
    refuse([])
    if claim and not request.is_turn:
        _say_what_is_left_out(sources, resolved)
    asked = pin(tracker, request, resolved, environments)
    return asked, changed_inputs(tracker, request, asked) | sources.faults if request.is_turn else sources.faults


def _say_what_is_left_out(sources: Sources, tasks: Sequence[ResolvedTask]) -> None:
    pairs = (pair for each in tasks for pair in zip(each.task.inputs, each.inputs, strict=True))
    if absent := [given.source for given, found in pairs if given.optional and not (found.items or given.parent)]:
        log.info(f"Left out the optional inputs that do not exist: {some_of(list(dict.fromkeys(absent)), 3)}")
    if private := [path.removeprefix(f"{Path.cwd()}/") for path in sources.left_behind]:
        remedy = f"To send one, put a line like !{Path(private[0]).name} in its input's .shimignore."
        log.info(printable(f"Left behind, since they may hold secrets: {some_of(private)}. {remedy}"))


def _order_problems(tracker: Tracker, request: Request) -> list[str]:
    readers = {task.name or "": parents for task in request.tasks if (parents := task.parents)}
    if request.is_turn or not readers:
        return []
    asked = {task.name or "" for task in request.tasks}
    outside = {parent: name for name, parents in readers.items() for parent in parents if parent not in asked}
    unknown = {parent: name for parent, name in outside.items() if not tracker.is_member(parent)}
    problems = [
        f"{name} reads step://{parent}, and the run has no such task."
        + ((len(unknown) < 20 and did_you_mean(parent, [*asked, *tracker.members])) or " Put both under `steps`.")
        for parent, name in unknown.items()
    ]
    is_closed = not outside or not any(name in tracker.members for name in asked)  # then no cycle leaves the request
    known = {} if is_closed else _ancestry(tracker, outside.keys() - unknown.keys())
    try:
        order.levels(known | dict.fromkeys(asked, ()) | readers)
    except ValueError as error:
        problems.append(str(error))
    return problems


def _ancestry(tracker: Tracker, names: set[str]) -> dict[str, Collection[str]]:
    found: dict[str, Collection[str]] = {}
    while names:
        name = names.pop()
        found[name] = parents = tracker.members[name].want.parents or ()
        names.update(parent for parent in parents if parent not in found and parent in tracker.members)
    return found


def _still_asked(tracker: Tracker, request: Request, asked: Asked) -> Asked:
    """Another launcher may have seen to a task whose turn had come, or asked for it anew."""
    if not request.is_turn:
        return asked
    pending = ((name, each, tracker.members.pending.get(name)) for name, each in asked.items())
    return {n: each for n, each, m in pending if m and m.want == request.recorded[n] and m.is_forced == each.is_forced}


def _carry_out(tracker: Tracker, batcher: Batcher, request: Request, manner: Manner, decision: Decision) -> bool:
    """False if a launcher on another machine has changed the run since it was read."""
    for want in decision.wants:
        tracker.members.take_note_of(want)
    leftovers = read_leftovers(tracker, [asked for asked, _ in decision.now])
    batcher.check_for_later(decision.later)
    batches = batcher.batches(decision.now, leftovers)
    written = (each for asked, _ in decision.now for each in sources_of(asked.resolved) if each.is_written)
    submission = Submission(
        manner,
        wants=decision.wants,
        forced=sorted({want.name for want in decision.wants}.intersection(request.forced)),
        batches=[*(each.stored for each in batches), *cache.batches_of(decision.now)],
        reused=decision.reused,
        endings=decision.endings,
        left=decision.left,
        listings={f"{each.address} {each.found.content}": each.found.listing for each in written if each.found.items},
        locks={key: lock for key, lock in batcher.environments.locks.items() if key not in tracker.members.locks},
    )
    if not handover.hand_over(
        tracker, batcher.services, handover.Outgoing(submission, batches, leftovers, request.is_turn)
    ):
        return False
    cache.copy_results(tracker, submission, leftovers)
    cache.offer(tracker, submission)
    return True
