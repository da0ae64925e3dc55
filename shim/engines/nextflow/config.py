"""The config and the environment that point stock Nextflow at the store and at the endpoint."""

import re
import ssl
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import certifi
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, pkcs12

from shim.api import InvalidInputError, StoreAccess
from shim.engines.nextflow.batch import DEFAULT_QUEUE
from shim.engines.nextflow.notes import HOOK

WORK_FOLDER = "nextflow-work"  # under the root, unless the user names another work directory

# With a profile, Nextflow would ignore the keys that it is given. With the last, it could go to AWS itself.
_MISLEADING = ("AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_SESSION_TOKEN", "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS")

# Nextflow tells Batch nothing of a process's secrets. It evaluates these two directives for every task, and few
# pipelines set both, so a closure there can stop a task that would find its secret empty.
_CHECK_OF_SECRETS = """{
    def lacking = (task.secret ?: []) - [GIVEN]
    if (lacking) {
        throw new IllegalStateException("Process ${task.process} needs the secret ${lacking[0]}. Export it, and " +
            "add it before `run`: shim nextflow --secret ${lacking[0]} run ...")
    }
    return null
}"""


def config_text(store: StoreAccess, secrets: Sequence[str] = ()) -> str:
    options = {"process.executor": "awsbatch", "process.queue": DEFAULT_QUEUE, "aws.region": store.region}
    lines = [f"aws.batch.platformType = new GroovyShell().evaluate(new File({_string(str(HOOK))}))\n"]
    lines += [f"{name} = {_string(value)}\n" for name, value in options.items()]
    if store.endpoint:
        lines += [f"aws.client.endpoint = {_string(store.endpoint)}\n", "aws.client.s3PathStyleAccess = true\n"]
    check = _CHECK_OF_SECRETS.replace("GIVEN", ", ".join(map(_string, secrets)))
    return "".join([*lines, *(f"process.{directive} = {check}\n" for directive in ("stageInMode", "stageOutMode"))])


def environment(inherited: Mapping[str, str], store: StoreAccess, batch_url: str) -> dict[str, str]:
    """The keys go here and not in the config, which Nextflow logs."""
    variables = {name: value for name, value in inherited.items() if name not in _MISLEADING}
    keys = zip(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"), store.keys, strict=False)
    variables |= {name: value for name, value in keys if value}
    variables |= {"AWS_ENDPOINT_URL_BATCH": batch_url, "AWS_EC2_METADATA_DISABLED": "true"}
    # Unlike a line of config, this gives way to the pipeline's own workDir.
    if not variables.get("NXF_WORK", "").startswith("s3://"):
        variables["NXF_WORK"] = store.root + WORK_FOLDER
    unproxied = inherited.get("NO_PROXY") or inherited.get("no_proxy")
    return variables | dict.fromkeys(["NO_PROXY", "no_proxy"], ",".join(filter(None, [unproxied, "127.0.0.1"])))


def with_store_settings(inherited: Mapping[str, str], of_sdk: Mapping[str, str], temporary: Path) -> dict[str, str]:
    variables = {**inherited, **of_sdk}
    if ca_bundle := of_sdk.get("AWS_CA_BUNDLE"):
        trusted = _trusted(Path(ca_bundle), inherited.get("SSL_CERT_FILE"))
        # The user's own options come last, and so win.
        variables["NXF_OPTS"] = f"{_java_options(trusted, temporary)} {inherited.get('NXF_OPTS', '')}".strip()
        # Files go through AWS's native client, which knows nothing of Java's trust store.
        (bundle := temporary / "trust.pem").write_bytes(b"".join(each.public_bytes(Encoding.PEM) for each in trusted))
        variables["SSL_CERT_FILE"] = str(bundle)
    return variables


def _string(text: str) -> str:
    """Groovy expands nothing between single quotes."""
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def _trusted(ca_bundle: Path, users_file: str | None) -> list[x509.Certificate]:
    """Those, this machine's and the public ones, since Nextflow also fetches pipelines, plugins and inputs."""
    try:
        with warnings.catch_warnings(action="ignore"):  # it may hold the old roots below
            certificates = x509.load_pem_x509_certificates(ca_bundle.read_bytes())
    except (OSError, ValueError) as error:
        raise InvalidInputError(f"Cannot read the certificates in {ca_bundle}: {error}. Give a PEM file.") from None
    others = certifi.contents()
    if machines_file := users_file or ssl.get_default_verify_paths().cafile:
        with suppress(OSError):  # as OpenSSL passes over it
            others += Path(machines_file).read_text(errors="replace")
    for pem in re.findall(r"-----BEGIN CERTIFICATE.*?END CERTIFICATE-----", others, re.S):
        with warnings.catch_warnings(action="ignore"), suppress(ValueError):  # a few old roots break the standard
            certificates.append(x509.load_pem_x509_certificate(pem.encode()))
    return list(dict.fromkeys(certificates))


def _java_options(certificates: Sequence[x509.Certificate], directory: Path) -> str:
    """Writes a trust store there."""
    entries = [pkcs12.PKCS12Certificate(each, f"ca-{n}".encode()) for n, each in enumerate(certificates)]
    (store := directory / "trust.p12").write_bytes(pkcs12.serialize_java_truststore(entries, NoEncryption()))
    return f"-Djavax.net.ssl.trustStore={store} -Djavax.net.ssl.trustStoreType=PKCS12"
