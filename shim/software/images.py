"""What an image says of itself: its digest and its configuration, wherever it is kept."""

import json
import os
import platform
import re
import shutil
import struct
import subprocess
import time
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Timer
from typing import Any
from urllib.parse import urlsplit

from pydantic import BaseModel, Field

from shim.errors import InvalidInputError, ShimError
from shim.inputs import web
from shim.job import ImageConfig, StateDirectory
from shim.logs import log
from shim.settings import Settings
from shim.software import tools
from shim.software.image_files import ImageFiles
from shim.task import WEB, Image, ImageKind

ENGINE = "engine:"
"""Before the id of an image that only this machine's Docker engine has."""
PLATFORM = f"--platform=linux/{'arm64' if platform.machine() == 'aarch64' else 'amd64'}"
QUIET_SECONDS = 3
PATIENCE_SECONDS = 30
FRESH_SECONDS = 600
UNKNOWN_IMAGE_BYTES = 5 * 2**30
_TEST = ".singularity.d/actions/test"
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
# A SIF's header says where its descriptors are, and each of those where a named object is.
_SIF_HEADER = struct.Struct("<32x10s46xqq")
_SIF_DESCRIPTOR = struct.Struct("<17xqq40x128s384x")


class _Blob(BaseModel):
    config: ImageConfig = Field(default_factory=ImageConfig)


class Images:
    """A name is looked up once for all the tasks of a command, so that they run in one image."""

    def __init__(self, settings: Settings, state: StateDirectory) -> None:
        self._settings, self.files = settings, ImageFiles(state)
        self._digests: dict[str, str | None] = {}
        self._problems: dict[str, str] = {}
        self._configs: dict[Image, ImageConfig] = {}
        self._expected: set[tuple[str, str]] = set()
        self._fresh_until = 0.0
        self.disk_to_fetch, self.is_private = cache(self._disk_to_fetch), cache(self._is_private)

    def expect(self, run_id: str, tasks: Iterable[str]) -> None:
        """A program that submits a task a second time means things as they are now."""
        named = {(run_id, task) for task in tasks}
        if time.monotonic() > self._fresh_until or not named.isdisjoint(self._expected):
            self._digests, self._configs, self._expected = {}, {}, set()
            self._fresh_until = time.monotonic() + FRESH_SECONDS
        self._expected |= named

    def digest_of(self, name: str) -> str | None:
        """What tells its content. None if that cannot be learnt from here, or is not to be."""
        image = Image.parse(name)
        try:
            if image.kind is ImageKind.LOCAL:
                return self.files.digest_of(Path(name))
            if name not in self._digests:
                self._problems.pop(name, None)
                self._digests[name] = None
                self._digests[name] = self._ask(image)
        except (ShimError, OSError) as error:
            if image.kind is ImageKind.LOCAL:
                raise InvalidInputError(f"The image {name} cannot be read. Check the path.") from None
            self._problems[name] = " ".join(str(error).split()).rstrip(".")
        return self._digests[name]

    def _ask(self, image: Image) -> str | None:
        if named := _DIGEST.search(image.reference or ""):
            return named[0]
        if image.location.startswith(("osdf://", "pelican://")):  # a federation's files never change
            return image.location
        if not self._settings.ask_registries:
            return None
        if image.location.startswith(WEB):
            return self.files.digest_at(image.location)
        if not image.reference:
            # CVMFS keeps an image under its digest, and each of its tags is a link to that.
            path = Path(image.location.removeprefix("file://")).resolve(strict=True)
            return str(path) if re.search("[0-9a-f]{40}", str(path)) else self.files.digest_of(path)
        here = self._in_engine(image) if self._settings.backend == "local" else {}
        if not here:
            return self._crane("digest", image.reference).strip()
        for known in here["RepoDigests"]:
            with suppress(ShimError):  # unless its registry has it, it was built or tagged on this machine
                self._crane("digest", image.at_digest(known.partition("@")[2]).location)
                return self._crane("digest", image.reference).strip()
        return ENGINE + str(here["Id"])

    def _in_engine(self, image: Image) -> dict[str, Any]:
        import docker  # it is slow to load

        with suppress(docker.errors.DockerException, OSError), closing(docker.from_env(timeout=10)) as client:
            return dict(client.images.get(image.location).attrs)
        return {}

    def why_unknown(self, name: str) -> str | None:
        """The refusal for a result whose image cannot be checked. None if its digest is known, or was not asked for."""
        if name not in self._problems:
            return None
        return (
            f"Cannot tell whether {name.removeprefix('docker://')} is still the image that the earlier results came "
            f"from: {self._problems[name]}. To go on in the same image, use `shim retry`; to trust its name, set "
            "SHIM_ASK_REGISTRIES=false; or to run everything again, add --force."
        )

    def missing(self, names: Iterable[str | None]) -> list[str]:
        local = sorted(name for name in names if name and Image.parse(name).kind is ImageKind.LOCAL)
        return [f"The image {name} does not exist. Check the path." for name in local if not Path(name).exists()]

    def has_changed(self, name: str, digest: str) -> bool:
        """Whether a job that is sent this name would get something else. A registry keeps what it had."""
        image = Image.parse(name)
        if image.reference or digest.startswith("/") or self.missing([name]):
            return False
        self._digests.pop(name, None)
        return self.digest_of(name) not in (None, digest)

    def for_jobs(self, run_id: str, image: Image, digest: str | None, backend: str) -> Image:
        """What to send, so that a job runs in the image of that digest whatever becomes of its name."""
        if not digest:
            return image
        if image.kind is ImageKind.LOCAL:
            top, is_tested = Path(image.location), backend == "condor" and not self._settings.submit_anyway
            if is_tested and top.is_dir() and not (top / _TEST).exists():
                raise InvalidInputError(
                    f"{top} has no {_TEST}, with which HTCondor tests every container. Make an image of it with "
                    "`apptainer build`; or, if the site has turned that test off, add --submit-anyway."
                )
            return Image(image.kind, str(self.files.copy_for(run_id, Path(image.location), digest)))
        if digest.startswith(ENGINE):
            return Image(image.kind, digest.removeprefix(ENGINE)) if backend == "local" else image
        if image.kind is ImageKind.WORKER and digest.startswith("/cvmfs/"):
            return Image(image.kind, digest)
        name = image.canonical
        if not image.reference and self._digests.get(name) != digest and self.has_changed(name, digest):
            raise InvalidInputError(f"The image {name} has changed since it was submitted. Repeat `shim run`.")
        return image.at_digest(digest)

    def _disk_to_fetch(self, image: Image) -> int:
        """What Apptainer takes of a job's disk for an image that the worker fetches."""
        try:
            if image.location.startswith(WEB) and self._settings.ask_registries:
                with web.opened(image.location) as reply:
                    return web.version_of(reply)[1] or UNKNOWN_IMAGE_BYTES
            if image.reference and self._settings.ask_registries:
                layers = json.loads(self._crane("manifest", PLATFORM, image.reference)).get("layers", ())
                # The layers, what they unpack to, and the SIF.
                return (5 if image.kind is ImageKind.REGISTRY else 2) * sum(int(each["size"]) for each in layers)
            if image.kind is ImageKind.URL and not image.reference:  # an access point mounts its own part of OSDF
                return Path(urlsplit(image.location).path).stat().st_size
        except (ShimError, OSError):
            return UNKNOWN_IMAGE_BYTES if image.kind is ImageKind.URL else 0
        return 0

    def _is_private(self, image: Image) -> bool:
        """Whether its registry gives it to this machine only for the user's login."""
        logins = Path(os.environ.get("DOCKER_CONFIG", "~/.docker"), "config.json").expanduser()
        if not (image.reference and self._settings.ask_registries and os.access(logins, os.R_OK)):
            return False
        with TemporaryDirectory() as nobodys:
            Path(nobodys, "config.json").write_text("{}")
            try:
                self._crane("digest", image.reference, env=os.environ | {"DOCKER_CONFIG": nobodys})
            except ShimError as error:
                return (
                    bool(re.search("unauthorized|denied|40[13]", str(error), re.I))
                    and self.config_of(image, is_needed=False).is_known
                )
        return False

    def config_of(self, image: Image, *, is_needed: bool) -> ImageConfig:
        """Unless it `is_needed`, one that cannot be read is left for the job to find out."""
        is_remote = image.kind is ImageKind.REGISTRY and not (_DIGEST.fullmatch(image.location) or image.is_on_loopback)
        if is_remote and not (is_needed or self._settings.ask_registries):
            return ImageConfig(is_known=False)
        if image not in self._configs:
            try:
                self._configs[image] = self._config(image)
            except (ShimError, OSError, ValueError, struct.error) as error:
                self._configs[image] = ImageConfig(is_known=False, problem=" ".join(str(error).split()).rstrip("."))
        if is_needed and (problem := self._configs[image].problem):
            raise InvalidInputError(
                f"Cannot read the ENTRYPOINT and CMD of {image.location}: {problem}. Or, in the place of "
                "--use-entrypoint, write out the whole command and add --no-use-entrypoint."
            )
        return self._configs[image]

    def _config(self, image: Image) -> ImageConfig:
        if image.kind is ImageKind.REGISTRY and _DIGEST.fullmatch(image.location):
            return ImageConfig.model_validate(self._in_engine(image).get("Config") or {})
        if image.kind is ImageKind.REGISTRY:
            if problem := self._problems.get(image.canonical):
                raise ShimError(problem)
            blob = self._crane("config", PLATFORM, image.location)
            return _Blob.model_validate_json(blob).config
        is_file = image.kind is not ImageKind.URL and Path(image.location).is_file()
        found = _sif_object(Path(image.location), b"oci-config.json") if is_file else None
        return ImageConfig.model_validate_json(found) if found else ImageConfig(is_known=False)

    def _crane(self, *words: str, env: Mapping[str, str] | None = None) -> str:
        command = [crane(), *words]
        notice = Timer(QUIET_SECONDS, log.info, [f"Asking after {words[-1]}."])
        notice.start()
        try:
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=PATIENCE_SECONDS, env=env
            )
        except subprocess.TimeoutExpired:
            raise ShimError(f"its registry did not answer in {PATIENCE_SECONDS} s. Check the name") from None
        finally:
            notice.cancel()
        if done.returncode:
            log.debug(done.stderr)
            said = done.stderr.rpartition("Error: ")[2][-300:].strip()
            raise ShimError(f"{said}. Check the name, and `docker login`")
        return done.stdout


def crane() -> str:
    """It knows Docker's rules for names, and its logins."""
    return shutil.which("crane") or str(tools.program("crane"))


def _sif_object(path: Path, name: bytes) -> bytes | None:
    with path.open("rb") as file:
        magic, count, start = _SIF_HEADER.unpack(file.read(_SIF_HEADER.size).ljust(_SIF_HEADER.size))
        if magic != b"SIF_MAGIC\0":
            return None
        file.seek(start)
        for offset, size, found in _SIF_DESCRIPTOR.iter_unpack(file.read(min(count, 1024) * _SIF_DESCRIPTOR.size)):
            if found.rstrip(b"\0") == name:
                file.seek(offset)
                return file.read(min(size, 2**20))
    return None
