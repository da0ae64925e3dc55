"""The caller's own modules that a call needs, as one archive that Python can run. Installed ones are left out."""

import ast
import dis
import io
import sys
import sysconfig
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

_INSTALLED = {"site-packages", "dist-packages"}
_STANDARD = Path(sysconfig.get_path("stdlib"))


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]  # it ships no types
    """Notes in `modules` the top-level modules that unpickling, or the code that is sent, will import."""

    def __init__(self, file: io.BytesIO, modules: set[str]) -> None:
        super().__init__(file)
        self._modules = modules

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, CodeType):
            imports = (each.argval for each in dis.get_instructions(obj) if each.opname == "IMPORT_NAME")
            self._modules.update(map(_top, imports))
        elif isinstance(obj, ModuleType):
            self._modules.add(_top(obj.__name__))
        elif isinstance(obj, type | FunctionType):
            self._modules.add(_top(obj.__module__ or ""))
        return super().reducer_override(obj)


def _top(name: str) -> str:
    return name.partition(".")[0]


def archive(modules: Iterable[str]) -> bytes:
    """With the own modules that they import in turn, cloudpickle and the worker. Equal sources give equal bytes."""
    files = dict(_sources("cloudpickle", even_installed=True)) | {"__main__.py": Path(__file__).with_name("worker.py")}
    wanted, seen = set(modules), {"", "__main__", "cloudpickle", "shim", *sys.stdlib_module_names}
    while wanted := wanted - seen:
        seen.add(name := wanted.pop())
        for member, path in _sources(name):
            files[member] = path
            wanted.update(_imports(path))
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as zipped:
        for folder in sorted({str(parent) for member in files for parent in Path(member).parents} - {"."}):
            zipped.writestr(zipfile.ZipInfo(f"{folder}/"), b"")  # a package with no __init__.py is found by this
        for member, path in sorted(files.items()):
            zipped.writestr(zipfile.ZipInfo(member), path.read_bytes())
    return buffer.getvalue()


def _sources(name: str, *, even_installed: bool = False) -> Iterator[tuple[str, Path]]:
    spec = None
    with suppress(ImportError, ValueError):
        spec = find_spec(name)
    for place in map(Path, (spec.submodule_search_locations or [spec.origin or ""]) if spec else ()):
        if even_installed or not (_INSTALLED.intersection(place.parts) or place.is_relative_to(_STANDARD)):
            for path in place.rglob("*.py") if place.is_dir() and place.name else [place] * (place.suffix == ".py"):
                yield str(name / path.relative_to(place)) if place.is_dir() else f"{name}.py", path


def _imports(path: Path) -> Iterator[str]:
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (_top(alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield _top(node.module or "")
