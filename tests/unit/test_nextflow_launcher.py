"""What Nextflow is started with, and when it is not started at all."""

import re
import subprocess
import sys
from pathlib import Path

import certifi
import pytest
from botocore.credentials import ReadOnlyCredentials
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, pkcs12

from shim import InvalidInputError
from shim.api import StoreAccess, sdk_variables
from shim.engines.nextflow import launcher
from shim.engines.nextflow.config import config_text, environment, with_store_settings
from shim.engines.nextflow.launcher import checked_command

STORE = StoreAccess("s3://b/", "http://127.0.0.1:9/it's", "us-east-1", ReadOnlyCredentials("id", "hush", None))


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))

    def write(script):
        (tmp_path / "nextflow").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "nextflow").chmod(0o755)

    return write


def test_the_config_is_quoted_and_holds_no_keys():
    assert config_text(STORE).splitlines()[1:6] == [
        "process.executor = 'awsbatch'",
        "process.queue = 'shim-default'",
        "aws.region = 'us-east-1'",
        r"aws.client.endpoint = 'http://127.0.0.1:9/it\'s'",
        "aws.client.s3PathStyleAccess = true",
    ]


def test_the_environment_leaves_nextflow_no_other_keys_and_no_proxy():
    inherited = {"AWS_PROFILE": "x", "AWS_SESSION_TOKEN": "stale", "no_proxy": "lab", "NXF_WORK": "/scratch", "A": "b"}
    assert environment(inherited, STORE, "http://127.0.0.1:9") == {
        "A": "b",
        "AWS_ACCESS_KEY_ID": "id",
        "AWS_SECRET_ACCESS_KEY": "hush",
        "AWS_ENDPOINT_URL_BATCH": "http://127.0.0.1:9",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NXF_WORK": "s3://b/nextflow-work",
        "NO_PROXY": "lab,127.0.0.1",
        "no_proxy": "lab,127.0.0.1",
    }
    assert environment({"NXF_WORK": "s3://mine"}, STORE, "")["NXF_WORK"] == "s3://mine"


@pytest.mark.parametrize(
    ("script", "arguments", "message"),
    [
        (None, ["run", "x"], "no `nextflow` on PATH"),
        ("echo nextflow version 25.04.8.5956", ["run", "x"], "25.04 would send its jobs to AWS"),
        ("echo Cannot find Java >&2; exit 1", ["run", "x"], "Cannot find Java"),
        ("echo nextflow version 26.04.6.1", ["run", "x", "-bg"], "--supervise"),
        ("echo nextflow version 26.04.6.1", ["-C", "only.config", "run", "x"], "Use -c"),
    ],
)
def test_a_nextflow_that_cannot_use_the_endpoint_is_not_started(install, script, arguments, message):
    if script:
        install(script)
    with pytest.raises(InvalidInputError, match=message):
        checked_command(arguments)


def test_nextflows_options_pass_through_as_typed(cli, install, monkeypatch, tmp_path):
    install(f'[ "$1" = -v ] && echo nextflow version 26.04.6.1 || {{ printf "%s\\n" "$@" >{tmp_path}/seen; exit 7; }}')
    monkeypatch.setattr(launcher.api, "store_access", lambda _: STORE)
    words = ["-log", "a b.log", "run", "x.nf", "-resume", "--profile", "$x", "--help"]
    assert cli("nextflow", *words).returncode == 7
    assert (tmp_path / "seen").read_text().splitlines()[2:] == words


def test_scoped_keys_are_refused_and_never_widened(cli):
    assert "scoped_credentials" in cli("nextflow", "run", "x", env={"SHIM_SCOPED_CREDENTIALS": "true"}).stderr


def test_a_missing_extra_is_named():
    program = "import sys; sys.modules['aiohttp'] = None; from shim.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", program, "nextflow", "run", "x"], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (125, 1)
    assert "condor-shim[nextflow]" in done.stderr


@pytest.mark.filterwarnings("ignore:Parsed a serial number")
def test_the_jvm_is_given_the_private_ca_and_plain_checksums(tmp_path):
    own, *public = x509.load_pem_x509_certificates(certifi.contents().encode())
    (bundle := tmp_path / "ca.pem").write_bytes(own.public_bytes(Encoding.PEM))
    variables = with_store_settings({"NXF_OPTS": "-Xmx1g"}, sdk_variables(ca_bundle=bundle), tmp_path)
    path = re.fullmatch(r"-Djavax.net.ssl.trustStore=(\S+) .* -Xmx1g", variables["NXF_OPTS"])[1]
    trusted = pkcs12.load_pkcs12(Path(path).read_bytes(), None).additional_certs
    assert trusted[0].certificate == own
    assert {each.certificate for each in trusted} >= set(public)
    assert variables["AWS_REQUEST_CHECKSUM_CALCULATION"] == "when_required"


@pytest.mark.filterwarnings("error")
def test_a_bundle_with_old_public_roots_is_taken_without_a_warning(tmp_path):
    variables = with_store_settings({}, sdk_variables(ca_bundle=Path(certifi.where())), tmp_path)
    assert "-Djavax.net.ssl.trustStore=" in variables["NXF_OPTS"]


@pytest.mark.filterwarnings("ignore:Parsed a serial number")
def test_the_native_s3_client_trusts_the_private_ca_the_users_own_and_the_public_ones(tmp_path):
    for name in ("private", "users"):
        request = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -out {name}"
        subprocess.run([*request.split(), "-keyout", "key"], cwd=tmp_path, check=True, capture_output=True)
    inherited = {"SSL_CERT_FILE": str(tmp_path / "users")}
    variables = with_store_settings(inherited, sdk_variables(ca_bundle=tmp_path / "private"), tmp_path)
    trusted = set(x509.load_pem_x509_certificates(Path(variables["SSL_CERT_FILE"]).read_bytes()))
    assert {"CN=private", "CN=users"} <= {each.subject.rfc4514_string() for each in trusted}
    assert trusted >= set(x509.load_pem_x509_certificates(certifi.contents().encode()))


@pytest.mark.parametrize(("own", "answer"), [(None, "channels: [conda-forge, bioconda]\n"), ("echo own", "own\n")])
def test_nf_cores_check_of_the_channels_needs_no_conda(cli, install, monkeypatch, tmp_path, own, answer):
    install('[ "$1" = -v ] && echo nextflow version 26.04.6.1 || { conda config --show channels >seen; conda create; }')
    if own:
        (tmp_path / "conda").write_text(f"#!/bin/sh\n{own}\n")
        (tmp_path / "conda").chmod(0o755)
    monkeypatch.setattr(launcher.api, "store_access", lambda _: STORE)
    assert cli("nextflow", "run", "x").returncode == (0 if own else 127)
    assert (tmp_path / "seen").read_text() == answer
