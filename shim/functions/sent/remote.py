"""Makes one call in the job, in surroundings like the caller's."""

import base64
import io
import os
import pickle
import signal
import sys
import traceback
import zipfile
from collections.abc import Collection
from contextlib import suppress
from importlib import import_module
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from .looking import Looking
from .portable import Made, Pickler, StatePickler, Unpickler, is_mains_own, mains_globals, place_among, short_digest

OWN = "own"  # the archive's folder for the caller's files
SURROUNDINGS = "surroundings.pickle"
RETURNED, RAISED, REFUSED, DIED = "returned", "raised", "refused", "died"
SAVE_AND_RESTART = 85
HOME = os.environ.get("TMPDIR", "/tmp").rstrip("/") + "/shim-code"


class RefusalError(BaseException):
    """The call would not give what it gives on the caller's machine."""


def main() -> None:
    """The call has a process of its own, so that one which ends without a word is noticed."""
    result = Path(sys.argv[2])
    result.unlink(missing_ok=True)  # a checkpoint may have brought back an earlier start's
    sys.modules["__main__"] = script = ModuleType("__main__")
    script.__spec__ = ModuleSpec("shim_call.spawned", None)
    if not (child := os.fork()):
        sys.exit(_call(result))
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # the child gets its own
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if not result.exists():
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited {code}"
        if code != SAVE_AND_RESTART:
            result.write_bytes(pickle.dumps((DIED, f"The call's process {how} before the function returned.", b"")))
        code = code or 1
    os._exit(128 - code if code < 0 else code)


def _call(result: Path) -> int:
    missed: list[str] = []
    process, looking = os.getpid(), Looking()
    looking.begin()
    try:
        function, args, kwargs = prepare(missed)
        kind, text, body = RETURNED, "", _dumps(function(*args, **kwargs))
    except RefusalError as refusal:
        kind, text, body = REFUSED, str(refusal), b""
    except BaseException as error:
        if isinstance(error, FileNotFoundError | PermissionError | ImportError):
            error.add_note("The call ran on another machine. See `inputs`, `outputs` and `image` in docs/python.md.")
        kind, text, body = RAISED, "".join(traceback.format_exception(error)), _pickled_error(error)
    if missed:
        kind, name = REFUSED, missed[0]
        text = f"The call reads ${name}, which is set here and not in its job. Pass it with env= or secrets=."
    if os.getpid() == process:  # and not in a process that the function forked
        sys.stderr.write(text)
        result.write_bytes(pickle.dumps((kind, text, body, *looking.end())))
    return int(kind != RETURNED)


def prepare(missed: list[str]) -> tuple[Any, list[Any], dict[str, Any]]:
    """`missed` gets the caller's environment variables that are asked for in vain."""
    _, _, _, inline, *files = sys.argv
    with zipfile.ZipFile(Path(__file__).parents[1]) as zipped:
        folders, anchors, states, variables = pickle.loads(zipped.read(SURROUNDINGS))
        if not Path(HOME).exists():
            _unpack(zipped)
    sys.path[:0] = [HOME + folder for folder in folders]
    _watch(variables, missed)
    _take_on(states, anchors)
    keywords, parts, is_joint = pickle.loads(base64.b64decode(inline))
    values = []
    for part in parts:
        unpickler = Unpickler(part if isinstance(part, bytes) else Path(files[part]).read_bytes(), HOME)
        values.append(unpickler.load())
        mains_globals().update(unpickler.load())
    function, *values = [*values[:-1], *values[-1]] if is_joint else values
    positional = len(values) - len(keywords)
    return function, values[:positional], dict(zip(keywords, values[positional:], strict=True))


def _unpack(zipped: zipfile.ZipFile) -> None:
    """Read-only, since what the call wrote there would be lost."""
    Path(HOME).mkdir()
    for member in (each for each in zipped.infolist() if each.filename.startswith(f"{OWN}/")):
        path = Path(HOME + member.filename.removeprefix(OWN))
        (path if member.is_dir() else path.parent).mkdir(parents=True, exist_ok=True)
        if not member.is_dir():
            path.write_bytes(zipped.read(member))
            path.chmod(member.external_attr >> 16)
    for folder, _, _ in os.walk(HOME):
        Path(folder).chmod(0o555)


def _watch(variables: Collection[str], missed: list[str]) -> None:
    class Watched(type(os.environ)):  # type: ignore[misc]
        def __getitem__(self, name: str) -> Any:
            try:
                return super().__getitem__(name)
            except KeyError:
                if name in variables:
                    missed.append(name)
                raise

    if variables:
        os.environ.__class__ = Watched


def _take_on(states: dict[str, dict[tuple[str, ...], bytes | str]], anchors: list[str]) -> None:
    """Give the caller's own modules the variables that they have there."""
    for name in states.keys() & sys.modules.keys():  # it has the name of a standard one
        if not (getattr(sys.modules[name], "__file__", None) or "").startswith(HOME):
            del sys.modules[name]
    modules = {}
    for name in states:
        with suppress(Exception):  # if the call needs it, it meets the same error
            modules[name] = import_module(name)
    for name, module in modules.items():
        for (*owners, variable), wanted in states[name].items():
            owner = getattr(module, owners[0], None) if owners else module
            present = _state(vars(owner)[variable], anchors) if owner and variable in vars(owner) else b""
            if isinstance(wanted, str) and wanted != short_digest(present):
                raise RefusalError(
                    f"{name}.{variable} looks like a secret, and so is not sent. Have the module read it from "
                    "os.environ, and pass that variable with secrets=."
                )
            if owner and isinstance(wanted, bytes) and wanted != present:
                _replace(owner, variable, Unpickler(wanted, HOME).load())


def _state(value: object, anchors: list[str]) -> bytes:
    with suppress(Exception):
        StatePickler(file := io.BytesIO(), lambda path: _locate(path) or place_among(anchors, path)).dump(value)
        return file.getvalue()
    return b""


def _replace(owner: object, variable: str, value: Any) -> None:
    """In place where it can, since other names may stand for the same object."""
    old: Any = vars(owner).get(variable)
    if type(old) is type(value) and type(old) in (dict, set, list):
        old.clear()
        (old.extend if isinstance(old, list) else old.update)(value)
    elif type(old) is type(value) and _is_plain_instance(old):
        attributes = dict(vars(value))
        vars(old).clear()
        vars(old).update(attributes)
    else:
        setattr(owner, variable, value)


def _is_plain_instance(value: object) -> bool:
    """All its state is in its attributes, and it is no value that others share, as an Enum's member is."""
    kind = type(value)
    has_own_pickling = any(getattr(kind, name) is not getattr(object, name) for name in ("__reduce__", "__reduce_ex__"))
    is_frozen = kind.__setattr__ is not object.__setattr__
    return kind.__new__ is object.__new__ and hasattr(value, "__dict__") and not (has_own_pickling or is_frozen)


def _locate(path: str) -> str | None:
    return path.removeprefix(HOME) if f"{path}/".startswith(f"{HOME}/") else None


class _ResultPickler(Pickler):
    def reducer_override(self, obj: Any) -> Any:
        """The caller has the script's own classes and functions, and a copy would take their place."""
        return NotImplemented if is_mains_own(obj) else super().reducer_override(obj)


def _dumps(value: object) -> bytes:
    _ResultPickler(file := io.BytesIO()).dump(value)
    if Path(HOME).name.encode() in file.getvalue():
        _ResultPickler(file := io.BytesIO(), _locate).dump(value)
    return file.getvalue()


def _pickled_error(error: BaseException) -> bytes:
    """One whose `__init__` does not take its `args` is made without that."""
    for form in (error, Made(type(error).__new__, type(error), *error.args, state=vars(error))):
        with suppress(Exception):
            Unpickler(body := _dumps(form), HOME).load()
            return body
    return b""
