"""The syntax of `docker run`: its flags, which of them take a value, and why some cannot work on a pool."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shim.errors import InvalidInputError, did_you_mean


def _names(listed: str) -> frozenset[str]:
    return frozenset(listed.split())


TRANSLATED = {
    "cpu-shares": "`cpus`, one for each 1024, unless `--cpus` is given.",
    "cpus": "`cpus`, rounded up. It is a request, and no cap.",
    "detach": "`--detach`.",
    "entrypoint": "The command's first word.",
    "env": "`env`. It overrides files.",
    "env-file": "`env`.",
    "gpus": "`gpus`: a count, or as many as `device=` lists. `all` asks for one.",
    "memory": "`memory`.",
    "mount": "`mounts`, or for a tmpfs, `scratch`.",
    "name": "The run's name.",
    "network": "`docker_network_type`. A network's name needs a Docker worker that lists it, and `none` is refused.",
    "platform": "A requirement. Only this machine's architecture will do, since jobs are sent its programs.",
    "pull": "`docker_pull_policy`. `never` is refused.",
    "restart": "`retries`, from `on-failure:N`.",
    "tmpfs": "`scratch`, on the job's disk. Its size and mode are ignored.",
    "volume": "`mounts`, or with no source, `scratch`. A named volume or a relative path is always refused.",
    "workdir": "`cwd`, which is not created.",
}
HARMLESS = _names(
    "annotation cap-drop disable-content-trust init interactive label label-file no-healthcheck quiet rm sig-proxy tty"
)
UNSUPPORTED_BY_REMEDY = {
    "Jobs run without privileges. For data in S3, use -v s3://bucket/prefix:/path, which needs none.": (
        "privileged cap-add security-opt use-api-socket"
    ),
    "Only the pool's administrator can add devices. For a GPU use --gpus; for S3, -v s3://bucket/prefix:/path.": (
        "device device-cgroup-rule runtime"
    ),
    "Jobs run as the slot's user, never as root. Make the image's files readable by every user.": (
        "user group-add userns"
    ),
    "A batch job serves no ports. Write its results to files.": "publish publish-all expose",
    "The worker sets up the network. Use names and addresses that it can reach.": (
        "add-host dns dns-opt dns-option dns-search domainname hostname ip ip6 link link-local-ip mac-address "
        "net-alias network-alias"
    ),
    "Jobs share nothing with other containers. Use -v s3://bucket/prefix:/path.": "volumes-from volume-driver",
    "The pool's administrator sets the size of /dev/shm. For temporary files, use --tmpfs.": "shm-size ipc",
    "The slot sets the limits. Ask for resources with --cpus, -m and --gpus.": (
        "blkio-weight blkio-weight-device cpu-count cpu-percent cpu-period cpu-quota cpu-rt-period cpu-rt-runtime "
        "cpuset-cpus cpuset-mems device-read-bps device-read-iops device-write-bps device-write-iops io-maxbandwidth "
        "io-maxiops kernel-memory memory-reservation memory-swap memory-swappiness oom-kill-disable oom-score-adj "
        "pids-limit storage-opt ulimit"
    ),
    "The worker decides how a container is isolated. Ask the pool's administrator if the task depends on it.": (
        "cgroup-parent cgroupns isolation pid read-only sysctl uts"
    ),
    "Use `shim logs` and `shim status`.": (
        "attach cidfile detach-keys log-driver log-opt health-cmd health-interval health-retries "
        "health-start-interval health-start-period health-timeout"
    ),
    "A job is stopped with SIGTERM, in the time that the worker allows. Handle that signal.": (
        "stop-signal stop-timeout"
    ),
}
UNSUPPORTED = {name: remedy for remedy, flags in UNSUPPORTED_BY_REMEDY.items() for name in flags.split()}

_KNOWN = TRANSLATED.keys() | HARMLESS | UNSUPPORTED.keys()
_SWITCHES = _names(
    "detach disable-content-trust init interactive no-healthcheck oom-kill-disable privileged publish-all quiet "
    "read-only rm sig-proxy tty use-api-socket"
)
_LETTERS = {
    "a": "attach", "c": "cpu-shares", "d": "detach", "e": "env", "h": "hostname", "i": "interactive", "l": "label",
    "m": "memory", "p": "publish", "P": "publish-all", "q": "quiet", "t": "tty", "u": "user", "v": "volume",
    "w": "workdir",
}  # fmt: skip
_ALIASES = {"--net": "network"} | {f"-{letter}": name for letter, name in _LETTERS.items()}


class Flag(NamedTuple):
    written: str  # as typed, without its value
    name: str  # the long name
    value: str


def split_line(words: Sequence[str]) -> tuple[list[Flag], list[str]]:
    """The flags, and the words from the image on. A switch that is turned off, as `--rm=false`, is left out."""
    flags: list[Flag] = []
    rest = deque(words)
    while rest and rest[0].startswith("-") and rest[0] != "-" and (word := rest.popleft()) != "--":
        for written, attached in _unbundled(word):
            name = _name(written)
            if attached is None and name not in _SWITCHES:
                if name not in _KNOWN:  # with no way to tell whether the next word is its value or the image
                    raise InvalidInputError(f"{written}: {unknown(written)}")
                if not rest:
                    raise InvalidInputError(f"{written} needs a value. Put one after it.")
                attached = rest.popleft()
            if name not in _SWITCHES or attached is None or is_true(written, attached):
                flags.append(Flag(written, name, attached or ""))
    return flags, list(rest)


def unknown(written: str) -> str:
    remedy = did_you_mean(written, [f"--{name}" for name in _KNOWN]) or " Remove it."
    return f"this is no flag of `docker run` that the shim knows.{remedy}"


def is_true(what: str, value: str) -> bool:
    if value.lower() not in ("1", "t", "true", "0", "f", "false"):
        raise InvalidInputError(f"{what} is either on or off. Write {what}=true or {what}=false.")
    return value.lower() in ("1", "t", "true")


def _name(written: str) -> str:
    return _ALIASES.get(written, written.removeprefix("--"))


def _unbundled(word: str) -> Iterator[tuple[str, str | None]]:
    """The flags in one word, each with the value attached to it: `--cpus=2`, `-it`, `-eK=V`, `-dm=4g`."""
    if word.startswith("--"):
        written, has_value, value = word.partition("=")
        yield written, value if has_value else None
        return
    for end, letter in enumerate(word[1:], 2):
        written, tail = f"-{letter}", word[end:]
        if tail.startswith("=") or (tail and _name(written) in _KNOWN - _SWITCHES):
            yield written, tail.removeprefix("=")
            return
        yield written, None
