"""A conda channel and a folder of wheels, with tiny packages that a test makes."""

import base64
import hashlib
import io
import json
import re
import subprocess
import tarfile
import zipfile
from pathlib import Path

from shim.software.conda import linux_subdir

PLACEHOLDER = "/opt/anaconda1anaconda2anaconda3" + "_placehold" * 22
BACKEND = """
import io, pathlib, tomllib, zipfile

def build_wheel(directory, config_settings=None, metadata_directory=None):
    project = tomllib.loads(pathlib.Path("pyproject.toml").read_text())["project"]
    name, needs = project["name"], "".join(f"Requires-Dist: {each}\\n" for each in project.get("dependencies", ()))
    with zipfile.ZipFile(f"{directory}/{name}-1-py3-none-any.whl", "w") as wheel:
        wheel.write(f"{name}.py")
        wheel.writestr(f"{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\\nName: {name}\\nVersion: 1\\n{needs}")
        wheel.writestr(f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr(f"{name}-1.dist-info/entry_points.txt", f"[console_scripts]\\n{name} = {name}:main\\n")
        wheel.writestr(f"{name}-1.dist-info/RECORD", "")
    return f"{name}-1-py3-none-any.whl"
"""


class Channel:
    def __init__(self, path):
        self.path, self.url, self.packages = path, path.as_uri(), {}
        for subdir in ("noarch", linux_subdir()):
            (path / subdir).mkdir(parents=True)
        self._index()

    def add(self, name, version="1", files=None, depends=()):
        """By default it holds a program that prints its version. Returns its address, with its digest."""
        files = files or {f"bin/{name}": f"#!/bin/sh\necho {name} {version}\n"}
        files = {path: text.encode() if isinstance(text, str) else text for path, text in files.items()}
        build = hashlib.sha256(repr(files).encode()).hexdigest()[:8]  # a cache knows a package by its name
        index = {"name": name, "version": version, "build": build, "build_number": 0, "depends": list(depends)}
        paths = [_described(path, body) for path, body in files.items()]
        files["info/index.json"] = json.dumps(index | {"subdir": linux_subdir()}).encode()
        files["info/paths.json"] = json.dumps({"paths_version": 1, "paths": paths}).encode()
        package = self.path / linux_subdir() / f"{name}-{version}-{build}.tar.bz2"
        with tarfile.open(package, "w:bz2") as tar:
            for path, body in files.items():
                member = tarfile.TarInfo(path)
                member.size, member.mode = len(body), 0o755
                tar.addfile(member, io.BytesIO(body))
        sha256 = hashlib.sha256(package.read_bytes()).hexdigest()
        self.packages[package.name] = index | {"subdir": linux_subdir(), "sha256": sha256}
        self._index()
        return f"{package.as_uri()}#{sha256}"

    def _index(self):
        for subdir, packages in {"noarch": {}, linux_subdir(): self.packages}.items():
            (self.path / subdir / "repodata.json").write_text(
                json.dumps({"info": {"subdir": subdir}, "packages": packages})
            )


def debian_program(tree, name):
    """The files of a package with that program of a Debian tree. It brings its own loader and libraries."""
    [loader], program = tree.glob("usr/lib/*-linux-gnu/ld-linux*"), tree / "usr/bin" / name
    listed = subprocess.check_output([loader, "--library-path", loader.parent, "--list", program], text=True)
    libraries = [Path(path) for path in re.findall(r"=> (/\S+)", listed)]
    command = f'"$own/{loader.name}" --library-path "$own" "$own/{name}" "$@"'
    files = {f"libexec/{name}/{each.name}": each.read_bytes() for each in (loader, program, *libraries)}
    return files | {f"bin/{name}": f"#!/bin/sh\nown=${{0%/*}}/../libexec/{name}\nexec {command}\n"}


def _described(path, body):
    found = {
        "_path": path,
        "path_type": "hardlink",
        "sha256": hashlib.sha256(body).hexdigest(),
        "size_in_bytes": len(body),
    }
    mode = "binary" if b"\0" in body else "text"
    return found | ({"prefix_placeholder": PLACEHOLDER, "file_mode": mode} if PLACEHOLDER.encode() in body else {})


def write_wheel(folder, name, version, code=None, requires=(), more=()):
    folder.mkdir(exist_ok=True)
    info, needs = f"{name}-{version}.dist-info", "".join(f"Requires-Dist: {each}\n" for each in requires)
    files = {
        f"{name}.py": code or f"VERSION = {version!r}\ndef main():\n    print(VERSION)\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
        **dict(more),
    }
    digests = {path: base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()) for path, text in files.items()}
    record = "".join(f"{path},sha256={digests[path].decode().rstrip('=')},{len(files[path])}\n" for path in files)
    with zipfile.ZipFile(path := folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for member, text in (files | {f"{info}/RECORD": f"{record}{info}/RECORD,,\n"}).items():
            wheel.writestr(member, text)
    return path


def write_project(folder, name, code, dependencies=()):
    """Its build backend is its own, so that building it needs no index."""
    folder.mkdir(exist_ok=True)
    (folder / "backend.py").write_text(BACKEND)
    (folder / f"{name}.py").write_text(code)
    (folder / "pyproject.toml").write_text(
        f'[project]\nname = "{name}"\nversion = "1"\ndependencies = {json.dumps(list(dependencies))}\n'
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    return folder
