"""The e-mail at a run's end, as paragraphs. It goes through the program that the schedd's own mail does."""

import re
import subprocess
import time
from collections.abc import Iterator, Sequence
from email.message import EmailMessage
from pathlib import Path

from shim.launcher import Tracker
from shim.logs import log, printable
from shim.reports import wording
from shim.reports.account import account_of
from shim.reports.oversized import oversized
from shim.task import format_duration

SEND_SECONDS = 60
LAST_LINES = 30


def of_a_run(tracker: Tracker, watched_since: float) -> Iterator[str]:
    """Its time counts from the first submission that was still under way when the supervisor came.

    The paragraphs after the first cost more requests, and are composed only if they are asked for.
    """
    notes = (
        (batch, note) for batch in tracker.members.batches.values() for each in batch.notes.values() for note in each
    )
    began = min([watched_since, *(batch.created for batch, note in notes if note.written >= watched_since)])
    seconds = max(0, time.time() - began)
    tasks, name = tracker.members.present(), tracker.keys.name
    statuses = tracker.statuses(tasks, most_reasons=0)
    yield f"{name} ended after {format_duration(seconds)}: {wording.tally(statuses)}."
    account = account_of(tracker, statuses)
    paragraphs = [
        account.steps,
        *account.troubles,
        list(oversized(tracker, tasks)),
        [f"Next: {account.next_step}", f"For what it cost: {wording.typed('stats', name)}"],
    ]
    yield from ("\n".join(lines) for lines in paragraphs if lines)


def of_an_engine(name: str, seconds: float, status: int, printed: Path) -> list[str]:
    """Only the engine knows which of its tasks' failures mattered, and it has said so."""
    how = f"its workflow failed, with status {status}" if status else "its workflow succeeded"
    lines = printed.read_text(errors="replace").strip().splitlines()[-LAST_LINES:]
    return [
        f"{name} ended after {format_duration(seconds)}: {how}.",
        "\n".join(["The engine's last words:", *(f"  {printable(line)}" for line in lines)]),
        f"Next: read {printed}, fix the cause, and run it again with -resume"
        if status
        else f"All of them are in {printed}.",
    ]


def of_a_halt(name: str, problem: str, printed: Path) -> list[str]:
    return [
        f"{name} has not ended, and its supervisor has given up.",
        f"{printable(problem)}\nIts log is {printed}.",
        f"Next: once that is fixed, {wording.typed('wait', name)} carries the run on.",
    ]


def send(address: str, paragraphs: Sequence[str]) -> bool:
    """The first paragraph is also the subject."""
    from htcondor2 import param  # only a pool's supervisor has it

    subject, body = paragraphs[0].rstrip("."), "\n\n".join(paragraphs) + "\n"
    if sendmail := param.get("SENDMAIL"):
        message = EmailMessage()
        message["To"], message["Subject"] = address, subject
        if sender := param.get("MAIL_FROM"):
            message["From"] = sender
        message.set_content(body)
        command, text = [sendmail, "-t", "-i"], message.as_bytes()
    else:
        # mail(1) would take such a line for a command.
        command, text = (
            [param.get("MAIL", "mail"), "-s", subject, address],
            re.sub(r"(?m)^(?=[~.])", " ", body).encode(),
        )
    try:
        subprocess.run(command, input=text, check=True, timeout=SEND_SECONDS)
    except (OSError, subprocess.SubprocessError) as error:
        log.warning(f"Cannot send the e-mail: {error}")
        return False
    return True
