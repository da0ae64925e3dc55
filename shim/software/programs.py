"""The programs that go with a job, since its image may have nothing: s5cmd and a static BusyBox."""

import hashlib
import mmap
import posixpath
import shutil
import struct
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import platformdirs
from filelock import FileLock

from shim.errors import InvalidInputError
from shim.formats import shared_prefix
from shim.job import JobRequirements
from shim.job.directory import BUSYBOX, S5CMD, StateDirectory
from shim.logs import log
from shim.settings import Settings
from shim.software import tools
from shim.store import Store
from shim.store.credentials import own_keys, private_ca, worker_endpoint

LONGEST_SIGNATURE_SECONDS = 7 * 86400
APT_SECONDS = 30


class Shipment(NamedTuple):
    source: str | None  # what the scheduler transfers
    path: str  # where the job then finds it


def ship_s5cmd(settings: Settings, store: Store, needs: JobRequirements, jobs: int) -> Shipment:
    on_pool = settings.backend == "condor"
    if on_pool and (given := settings.worker_s5cmd):
        return Shipment(given, f"./{posixpath.basename(given)}") if "://" in given else Shipment(None, given)
    program = installed_s5cmd(settings)
    if on_pool and ("universe", "local") in needs.site_keys:
        return Shipment(None, str(program))
    is_from_store = on_pool and jobs >= (2 if needs.is_spooled else settings.s5cmd_from_store_at) and _can_sign(store)
    return Shipment((is_from_store and _signed_url(store, program)) or str(program), f"./{S5CMD}")


def installed_s5cmd(settings: Settings) -> Path:
    if settings.s5cmd and not settings.s5cmd.is_file():
        raise InvalidInputError(f"SHIM_S5CMD names {settings.s5cmd}, which is not a file. Fix it, or unset it.")
    state = StateDirectory(settings.state_dir)
    if settings.s5cmd:
        return state.install(settings.s5cmd, S5CMD)
    return state.install(program := tools.program("s5cmd"), S5CMD, _loaded_size(program))


_ELF_SEGMENT_TABLE = struct.Struct("<32xQ14xHH")  # its offset, an entry's size, and their count
_ELF_SEGMENT = struct.Struct("<8xQ16xQ")  # its offset and size in the file


def _loaded_size(program: Path) -> int:
    """Of a 64-bit ELF file. The rest, a quarter of s5cmd, is for debuggers, and every job would be sent it."""
    with program.open("rb") as file:
        start = file.read(4096)
    table, entry_size, count = _ELF_SEGMENT_TABLE.unpack_from(start)
    segments = (_ELF_SEGMENT.unpack_from(start, table + number * entry_size) for number in range(count))
    return int(max(offset + size for offset, size in segments))


def _can_sign(store: Store) -> bool:
    """The URL stands in the job ad, so it must carry no session token. HTCondor knows no CA or proxy of ours."""
    is_trusted = not private_ca(store) or (worker_endpoint(store) or "").startswith("http:")
    return is_trusted and not store.settings.worker_proxy and not own_keys(store).is_temporary


def _signed_url(store: Store, program: Path) -> str | None:
    """None if one does not work at the launcher's own address. The workers' may be out of its reach."""
    content = program.read_bytes()
    url = f"{shared_prefix(store.settings.required_root)}s5cmd/{hashlib.sha256(content).hexdigest()[:16]}/{S5CMD}"
    if not store.head(url):
        store.upload(program, url, lambda _: None)
    endpoint, region = worker_endpoint(store), store.region_of(url)
    if not store.answers_to(store.presign(url, 60, endpoint and store.endpoint, region)):
        log.info("The store refuses a signed URL, so the jobs get s5cmd from the submit host.")
        return None
    return store.presign(url, LONGEST_SIGNATURE_SECONDS, endpoint, region)


def ship_busybox(state: StateDirectory, chosen: Path | None) -> str | None:
    """Its path in the state directory. Most images need none, so the lack of one stops nothing."""
    if chosen and not _is_static(chosen):
        raise InvalidInputError(f"SHIM_BUSYBOX names {chosen}, which is not a static program. Fix it, or unset it.")
    busybox = chosen or static_busybox()
    return str(state.install(busybox, BUSYBOX)) if busybox else None


@cache
def peak_units(busybox: str) -> int:
    """How many of the units in which its `time` gives memory make a kilobyte, or 0 if it cannot be asked.

    Older releases take the kernel's kilobytes for pages, and distributions have mended that at different times.
    """
    own_peak = [busybox, "awk", "/^VmHWM:/ { print $2 }", "/proc/self/status"]
    with suppress(OSError, ValueError, subprocess.CalledProcessError):
        done = subprocess.run([busybox, "time", "-f", "%M", *own_peak], capture_output=True, check=True)
        return mmap.PAGESIZE // 1024 if int(done.stderr) > 2 * int(done.stdout) else 1
    return 0


def static_busybox() -> Path | None:
    """Debian's `busybox-static`. If it is not installed, it is unpacked without privileges, which is tried once."""
    if (installed := shutil.which(BUSYBOX)) and _is_static(Path(installed)):
        return Path(installed)
    home = platformdirs.user_cache_path("condor-shim") / "busybox-static"
    with suppress(OSError, subprocess.SubprocessError):
        home.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{home}.lock"), TemporaryDirectory() as temporary:
            home.mkdir()
            fetch = ["apt-get", "-qq", "download", "busybox-static"]
            subprocess.run(fetch, cwd=temporary, capture_output=True, timeout=APT_SECONDS, check=True)
            subprocess.run(["dpkg-deb", "--extract", *Path(temporary).iterdir(), home], capture_output=True, check=True)
    with suppress(OSError):
        return next(filter(_is_static, home.glob(f"**/bin/{BUSYBOX}")), None)
    return None


def _is_static(program: Path) -> bool:
    with suppress(OSError), program.open("rb") as file:
        start = file.read(4096)
        return start.startswith(b"\x7fELF") and b"/ld-" not in start
    return False
