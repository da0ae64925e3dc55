"""Tasks with packages: built once, the same on every later run, and refused clearly."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import shim
from shim.formats import CondaPackage, Lock, PipPackage
from shim.job import ENVIRONMENT_PREFIX
from shim.software import base, tools
from shim.software.packages import uv
from shim.software.packages.distributions import installed_in, package_of
from shim.software.packages.install import pinned_to
from shim.software.packages.wanted import Wanted
from tests.support.condor import condor, parsed
from tests.support.fixtures import mainly_apptainer
from tests.support.needs import unavailable
from tests.support.packages import PLACEHOLDER, Channel, write_project, write_wheel

SOFTWARE = "runs/.shim/software/1/"
RICH = {
    "bin/rich": f"#!/bin/sh\ncat {PLACEHOLDER}/share/linked\n",
    "bin/.rich-post-link.sh": 'plain >"$PREFIX/share/linked"; echo "$PREFIX" >>"$PREFIX/share/linked"',
    "etc/conda/activate.d/rich.sh": '[[ -n $CONDA_PREFIX ]] && export RICH_HOME="$CONDA_PREFIX/share"; echo a banner',
    "share/binary": f"\0{PLACEHOLDER}/lib\0end",
}


@pytest.fixture
def channel(tmp_path, monkeypatch):
    """The user's only one, with the package `plain` in it."""
    base.tree()
    made = Channel(tmp_path / "channel")
    made.add("plain")
    (tmp_path / "condarc").write_text(f"channels: [{made.url}]")
    monkeypatch.setenv("CONDARC", str(tmp_path / "condarc"))
    return made


@pytest.fixture
def local(run, runtime, sandbox):
    if runtime == "docker" and not sandbox.docker_base:
        unavailable("the sandbox has no Docker engine")
    return lambda *words: run("--backend", "local", "--runtime", runtime, *words)


def stored(store, kind):
    return [name for name in store.keys(SOFTWARE) if name.startswith(kind)]


def test_packages_are_linked_moved_and_activated_in_a_pack_on_the_pool(run, store, channel, runtime, local, tmp_path):
    channel.add("rich", files=RICH, depends=["plain"])
    (tmp_path / "environment.yml").write_text("dependencies: [rich]\nvariables: {A: listed, B: listed, LANG: C.utf8}")
    script = """rich; echo $RICH_HOME $A $B $LANG; tr -s '\\0' ' ' <$RICH_HOME/binary; echo
        [ "${TZ-}" = UTC ] || [ -z "${APPTAINER_CONTAINER-}" ]
        TZ=Asia/Tokyo date -d @0 +%H; printf é | wc -m; test -s /etc/ssl/certs/ca-certificates.crt
        if touch $CONDA_PREFIX/bin/mine 2>/dev/null; then exit 1; fi"""
    words = ("--conda", "environment.yml", "-e", "B=own", "--grid", "n=1,2,3,4", "--pack", 2, "--script", script)
    done = run("--runtime", runtime, *words)
    assert done.returncode == 0, done.stderr + run.ask("why").stdout
    prefix = ENVIRONMENT_PREFIX
    for task in "1234":
        logs = run.cli("logs", f"{run.name}/{task}")
        assert logs.stdout == f"plain 1\n{prefix}\n{prefix}/share listed own C.utf8\n {prefix}/lib end\n09\n1\n"
        assert "a banner" in logs.stderr
    assert (len(stored(store, "environment.")), len(stored(store, "list."))) == (1, 1)
    run.until_gone()
    unpacked_mib = int(stored(store, "environment.")[0].split(".")[-2])
    requests = condor("history", *run.constraint, "-af", "RequestDisk").split()
    assert [int(kib) > (2048 + unpacked_mib) * 1024 for kib in requests] == [True, True]


@mainly_apptainer
def test_they_go_on_top_of_an_image_that_has_glibc(run, store, channel, bash_image, image):
    done = run(
        "--backend", "local", "--image", bash_image, "--conda", "plain", "--script", "plain; ls /etc/debian_version"
    )
    assert done.stdout == "plain 1\n/etc/debian_version\n", done.stderr
    status = run.result("--backend", "local", "--image", image, "--conda", "plain", "--", "plain")
    assert (status["cause"], "has no glibc" in status["reason"]) == ("image", True)


@mainly_apptainer
def test_a_shell_a_checkpoint_and_the_doctor_have_them(run, local, store, channel, runtime):
    script = "plain >>ck/seen; [ $(wc -l <ck/seen) = 2 ] || exit 85; cat ck/seen; false"
    assert local("--conda", "plain", "--checkpoint", "ck", "--script", script).stdout == "plain 1\nplain 1\n"
    shell = [sys.executable, "-m", "shim", "shell", run.name, "--", "plain"]
    assert subprocess.run(shell, stdin=subprocess.DEVNULL, capture_output=True, text=True).stdout == "plain 1\n"
    findings = parsed(run.cli("doctor", "--json", "--backend", "local", "--runtime", runtime, "--conda", "plain"))
    assert [each["status"] for each in findings if "your packages" in each["detail"]] == ["ok"]


@pytest.mark.parametrize("runtime", ["apptainer"])
def test_a_list_keeps_its_lock_until_the_user_asks_for_another(run, local, store, channel, tmp_path):
    def ran(*flags):
        done = local("--conda", "e.yml", *flags, "--", "plain")
        return done.stdout.strip(), "Already done" not in done.stderr

    (tmp_path / "e.yml").write_text("dependencies: [plain]")
    assert ran() == ("plain 1", True)
    channel.add("plain", "2")
    (tmp_path / "e.yml").write_text("# the same\ndependencies:\n  - plain\n")
    assert ran() == ("plain 1", False)
    assert "its packages may change" in local("--conda", "e.yml", "--relock", "--dry-run", "--", "plain").stderr
    assert ran("--relock") == ("plain 2", True)
    assert ran("--relock") == ("plain 2", False)
    assert "plain=2=" in run.ask("show").stdout
    assert [each["version"] for each in parsed(run.ask("show", "--json"))[0]["lock"]["conda"]] == ["2"]

    assert (len(stored(store, "environment.")), run.cli("clean", "--environments").returncode) == (2, 0)
    assert len(stored(store, "environment.")) == 1
    run.ask("clean", "--environments")
    assert [key for key in store.keys() if not key.startswith(SOFTWARE + "list.")] == []
    channel.add("plain", "3")
    assert ran() == ("plain 2", True)


@pytest.mark.parametrize("runtime", ["apptainer"])
def test_a_retry_keeps_the_runs_lock_and_refuses_an_edited_list(run, local, store, channel, tmp_path):
    (tmp_path / "e.yml").write_text("dependencies: [plain]")
    local("--conda", "e.yml", "--script", "plain; false")
    channel.add("plain", "2")
    for key in store.keys(SOFTWARE):
        store.delete(SOFTWARE + key)
    assert run.ask("retry").stdout == "plain 1\n"
    (tmp_path / "e.yml").write_text("dependencies: [plain=2]")
    assert "e.yml has changed since it was submitted" in run.ask("retry").stderr


def test_a_supervisor_runs_a_later_step_in_packages_that_were_built_at_once(run, store, channel, tmp_path):
    channel.add("other")
    (tmp_path / "p.yaml").write_text(
        "conda: plain\nsteps:\n  one: {script: plain >o}\n"
        "  two: {conda: other, inputs: step://one/o, script: cat o; other}"
    )
    run.detach("p.yaml")
    assert len(stored(store, "environment.")) == 2
    assert (run.ask("wait").returncode, run.cli("logs", f"{run.name}/two").stdout) == (0, "plain 1\nother 1\n")


@pytest.mark.long
def test_two_launchers_that_build_at_once_agree(store, channel, tmp_path):
    def start(name):
        cache = tmp_path / name / "condor-shim"  # as on two machines, which share no lock
        cache.mkdir(parents=True)
        for shared in ("base", "conda"):
            (cache / shared).symlink_to(tools.user_cache() / shared)
        words = ["run", "--name", name, "--backend", "local", "--conda", "plain", "--", "plain"]
        environment = os.environ | {"XDG_CACHE_HOME": str(cache.parent)}
        return subprocess.Popen([sys.executable, "-m", "shim", *words], env=environment, stdout=subprocess.PIPE)

    assert [each.communicate()[0] for each in [start("a"), start("b")]] == [b"plain 1\n"] * 2
    assert (len(stored(store, "environment.")), len(stored(store, "list."))) == (1, 1)


def refused(run, store, *words, **options):
    done = run(*words, "-i", __file__, "--", "true", **options)
    assert (done.returncode, store.keys(), run.ads()) == (125, [], []), done.stderr
    return done.stderr.partition("shim: ")[2]


def test_a_conda_list_that_cannot_be_built_leaves_nothing(run, store, channel, tmp_path):
    channel.add("newer", depends=["plain >=2"])
    channel.add("modern", depends=["__glibc >=2.34"])
    channel.add("broken", files={"bin/.broken-post-link.sh": "echo no data >&2; exit 1"})
    (tmp_path / "tampered.txt").write_text(f"@EXPLICIT\n{channel.add('fine').partition('#')[0]}#{'0' * 64}\n")
    (tmp_path / "down.yml").write_text(
        "channels: ['http://me:canary@127.0.0.1:9/own', nodefaults]\ndependencies: [plain]"
    )
    expected = {
        "plian": "No conda package matches plian",
        "newer": "has no solution",
        "modern": "has no solution for Linux with glibc 2.28",
        "broken": "post-link script of the conda package broken failed: no data",
        "tampered.txt": "Cannot install the conda packages",
        "down.yml": "Cannot read the conda channels http://127.0.0.1:9/own",
    }
    for entry, words in expected.items():
        assert words in (said := refused(run, store, "--conda", entry))
        assert "canary" not in said
    assert not (tools.user_cache() / "workshop/environment/bin/.broken-post-link.sh").exists()


def test_an_environment_is_built_again_with_the_passwords_of_its_list(channel):
    address = "http://me:canary@127.0.0.1:9/own"
    url = "http://127.0.0.1:9/own/noarch/a-1-0.conda"
    lock = Lock("linux-64", [CondaPackage(url)], [PipPackage("b", "1", "", "git+http://127.0.0.1:9/b@1234")])
    again = pinned_to(lock, Wanted(channels=[address], requirements=["b @ git+http://you:two@127.0.0.1:9/b@main"]))
    assert again.exact == [CondaPackage(f"{address}/noarch/a-1-0.conda")]
    assert again.requirements == ["b @ git+http://you:two@127.0.0.1:9/b@1234"]


@pytest.mark.parametrize("runtime", ["apptainer"])
def test_a_channels_token_from_any_variable_is_not_stored(run, local, store, channel, web, tmp_path, monkeypatch):
    served = (each for each in channel.path.rglob("*") if each.is_file())
    web.files |= {f"/canary-8/{each.relative_to(channel.path)}": each.read_bytes() for each in served}
    monkeypatch.setenv("PAT", "canary-8")
    (tmp_path / "condarc").write_text(f"channels: ['{web.url}/$PAT']")
    script = "plain; grep -r canar[y] $CONDA_PREFIX || true"
    assert local("--conda", "plain", "--script", script).stdout == "plain 1\n"
    assert [key for key in store.keys() if b"canary" in store.get(key)] == []
    run.ask("clean")
    run.ask("clean", "--environments")
    assert local("--conda", "plain", "--script", script).stdout == "plain 1\n"


@pytest.mark.long
def test_a_full_disk_is_named(store, channel, tmp_path):
    channel.add("large", files={"share/data": os.urandom(2**20).hex()})
    (cache := tmp_path / "cache").mkdir()
    links = "; ".join(f"ln -s {tools.user_cache()}/{name} {cache}/condor-shim" for name in ("base", "conda"))
    for size in ("1m", "5m"):
        script = f'mount -t tmpfs -o size={size} none {cache} || exit 77; mkdir {cache}/condor-shim; {links}; exec "$@"'
        command = ["unshare", "-Urm", "sh", "-c", script, "sh", sys.executable, "-m", "shim", "run", "--conda", "large"]
        environment = os.environ | {"XDG_CACHE_HOME": str(cache), "SHIM_STATE_DIR": str(tmp_path / "state")}
        done = subprocess.run([*command, "--", "true"], env=environment, capture_output=True, text=True)
        if done.returncode == 77 or done.stderr.startswith("unshare:"):
            pytest.skip("this account cannot mount a small disk")
        assert (done.returncode, f"The disk of {cache}/condor-shim is full" in done.stderr) == (125, True), done.stderr
        assert store.keys() == []


# These take Python from conda-forge.


@pytest.fixture
def wheels(tmp_path, monkeypatch):
    """The user's only index, by pip's own settings."""
    write_wheel(tmp_path / "wheels", "tiny", "1")
    (tmp_path / "pip.conf").write_text(f"[global]\nno-index = true\nfind-links = {tmp_path}/wheels\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.delenv("PIP_FIND_LINKS", raising=False)
    return tmp_path / "wheels"


LOOK = """
import datetime, ssl, sys, zoneinfo, own, tiny
hour = datetime.datetime.fromtimestamp(0, zoneinfo.ZoneInfo("Asia/Tokyo")).hour
print(own.WORD, tiny.VERSION, sys.version_info[:2], hour)
print(ssl.create_default_context().cert_store_stats()["x509"] > 50, open(tiny.__cached__, "rb").read()[4])
"""


@pytest.mark.xdist_group("python")
def test_a_requirements_file_with_a_project_whose_edit_builds_nothing(
    run, store, wheels, web, sandbox, tmp_path, monkeypatch
):
    write_project(tmp_path / "own", "own", "WORD = 'first'\ndef main():\n    print(WORD)\n", ["tiny"])
    write_wheel(wheels, "own", "1", code="WORD = 'released'")
    plugin = write_wheel(tmp_path / "served", "plugin", "1", requires=["own"])
    web.files[f"/canary-8/{plugin.name}?private_token=canary-7"] = plugin.read_bytes()
    monkeypatch.setenv("MY_TOKEN", "canary-7")
    monkeypatch.setenv("PAT", "canary-8")
    (tmp_path / "requirements.txt").write_text(
        f"-e ./own\nplugin @ {web.url}/${{PAT}}/{plugin.name}?private_token=${{MY_TOKEN}}"
    )
    (tmp_path / "look.py").write_text(LOOK)
    script = "python look.py; own; tiny; grep -r canary- $CONDA_PREFIX/lib/*/site-packages/plugin* || true"
    words = ("--pip", "requirements.txt", "-i", "look.py", "--script", script)
    done = run(*words)
    assert done.stdout == "first 1 (3, 12) 9\nTrue 1\nfirst\n1\n", done.stderr
    assert b"canary" not in store.get(SOFTWARE + stored(store, "list.")[0])

    write_wheel(wheels, "tiny", "2")
    write_project(tmp_path / "own", "own", "WORD = 'second'\ndef main():\n    print(WORD)\n", ["tiny"])
    done = run(*words, *(["--runtime", "docker"] if sandbox.docker_base else []))
    assert done.stdout == "second 1 (3, 12) 9\nTrue 1\nsecond\n1\n", done.stderr
    assert ("its own packages changed" in done.stderr, "Installing" in done.stderr) == (True, False)

    run.ask("clean", "--environments")
    write_wheel(wheels, "tiny", "1", code="VERSION = 'replaced'")
    assert "tiny no longer installs the files that its lock recorded" in run(*words).stderr


@pytest.mark.xdist_group("python")
def test_a_pip_list_that_cannot_be_built_leaves_nothing(run, store, wheels, tmp_path):
    write_wheel(wheels, "picky", "1", requires=["tiny>=2"])
    source = write_project(tmp_path / "native-1", "native", "")
    (source / "backend.py").write_text(
        "import os, subprocess\nsubprocess.run([os.environ['CC'], '-c', 'a.c'], check=True)"
    )
    subprocess.run(["tar", "-czf", wheels / "native-1.tar.gz", "native-1"], check=True)
    expected = {"tyni": "No index has a package named tyni", "picky": "has no solution", "native": "needs a compiler"}
    for entry, words in expected.items():
        assert words in refused(run, store, "--pip", entry)
    down = {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": "http://me:canary@127.0.0.1:9/simple", "UV_HTTP_RETRIES": 0}
    said = refused(run, store, "--pip", "tiny", env=down)
    assert ("Cannot get the pip packages" in said, "127.0.0.1:9" in said, "canary" in said) == (True, True, False)


def test_uvs_first_index_wins_unless_the_list_is_pips(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    for index, version in {"private": "1", "public": "99"}.items():
        (tmp_path / index).mkdir()
        wheel = write_wheel(tmp_path / index / "corp", "corp", version)
        wheel.with_name("index.html").write_text(f'<a href="{wheel.name}">{wheel.name}</a>')
    (tmp_path / "in.txt").write_text("corp")

    def chosen(flag):
        options = [("--index-url", (tmp_path / "public").as_uri()), (flag, (tmp_path / "private").as_uri())]
        words = ["pip", "compile", "in.txt", "--upgrade", "--output-file=out.txt", f"--python={sys.executable}"]
        uv.call(words, options, uv.clean_environment(), tmp_path)
        return re.findall(r"corp==(\d+)", (tmp_path / "out.txt").read_text())

    assert (chosen(uv.UVS_INDEX), chosen("--extra-index-url")) == (["1"], ["99"])


def test_a_package_counts_by_its_programs_and_by_edits_to_its_files(tmp_path):
    def installed(place, script):
        wheel = write_wheel(tmp_path / "wheels", "tiny", "1", more={"tiny-1.data/scripts/tool": f"#!python\n{script}"})
        words = ["--quiet", "--offline", "--no-cache", "pip", "install", "--python", sys.executable, "--prefix"]
        subprocess.run([sys.executable, "-m", "uv", *words, tmp_path / place, wheel], check=True)
        return installed_in(tmp_path.glob(f"{place}/lib/*/site-packages"))["tiny"]

    first, same, other = installed("a", "one"), installed("b", "one"), installed("c", "two")
    assert package_of(first) == package_of(same) != package_of(other)
    module = Path(same.locate_file("tiny.py"))
    module.write_text(module.read_text().replace("'1'", "'2'"))
    os.utime(module, (later := module.stat().st_mtime + 1, later))
    assert package_of(first) != package_of(same)


CALLER = """
import json, subprocess, sys, shim, tiny, own

def look(n):
    return tiny.VERSION, own.WORD, sys.version_info[:2], subprocess.check_output(["tiny"], text=True)

with shim.FunctionExecutor(settings={"backend": "local"}) as pool:
    print(json.dumps(list(pool.map(look, [1]))))
"""


@pytest.mark.xdist_group("python")
def test_calls_run_in_a_copy_of_the_callers_environment(store, wheels, tmp_path):
    offline = [sys.executable, "-m", "uv", "--quiet", "--offline", "--no-cache"]
    subprocess.run([*offline, "venv", "--python", sys.executable, tmp_path / "venv"], check=True)
    python = tmp_path / "venv/bin/python"
    subprocess.run([*offline, "pip", "install", "--python", python, next(wheels.iterdir())], check=True)
    next(wheels.iterdir()).unlink()
    # The shim's own dependencies are borrowed under another name, which keeps them out of the copy.
    (tmp_path / "borrowed").symlink_to(Path(pytest.__file__).parents[1])
    (tmp_path / "src").mkdir()
    (tmp_path / "src/own.py").write_text("WORD = 'mine'")
    paths = [tmp_path / "src", Path(shim.__file__).parents[1], tmp_path / "borrowed"]
    (next(tmp_path.glob("venv/lib/*/site-packages")) / "more.pth").write_text("\n".join(map(str, paths)))
    done = subprocess.run([python, "-c", CALLER], capture_output=True, text=True)
    assert json.loads(done.stdout or "0") == [["1", "mine", list(sys.version_info[:2]), "1\n"]], done.stderr


@mainly_apptainer
def test_a_script_completes_the_environment_once_and_spares_the_cache(local, store, channel, tmp_path):
    script = tmp_path / "setup.sh"
    script.write_text(f'echo >>{tmp_path}/runs; echo "echo and more" >>"$CONDA_PREFIX/bin/plain"')
    for _ in range(2):
        assert local("--force", "--conda", "plain,setup.sh", "--", "plain").stdout == "plain 1\nand more\n"
    assert (tmp_path / "runs").read_text() == "\n"
    assert local("--conda", "plain", "--", "plain").stdout == "plain 1\n"
    script.write_text("echo no such site >&2; false")
    assert "The environment's script failed: no such site" in local("--conda", "plain,setup.sh", "--", "plain").stderr


INTERRUPTED_PACKING = """
import os, signal, sys, time
from pathlib import Path
from shim.software.packages import archive

def interrupt(*arguments, add=archive.tarfile.TarFile.addfile):
    add(*arguments)
    time.sleep(0.5)  # for zstd to be ready for it
    try:
        os.killpg(0, signal.SIGINT)
        time.sleep(30)
    finally:
        time.sleep(0.5)  # and to be gone

signal.signal(signal.SIGINT, signal.default_int_handler)
archive.tarfile.TarFile.addfile = interrupt
try:
    archive.pack(Path(sys.argv[1]), None)
except KeyboardInterrupt:
    sys.exit(130)
"""


def test_ctrl_c_while_an_environment_is_packed_is_no_failure_of_zstd(tmp_path):
    for folder in ("conda-meta", "bin"):
        (tmp_path / "prefix" / folder).mkdir(parents=True)
    command = [sys.executable, "-c", INTERRUPTED_PACKING, tmp_path / "prefix"]
    done = subprocess.run(command, start_new_session=True, capture_output=True, text=True)
    assert done.returncode == 130, done.stderr
