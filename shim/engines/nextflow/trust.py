"""A private CA for Nextflow, whose JVM reads a trust store of its own and not AWS_CA_BUNDLE."""

import re
import warnings
from contextlib import suppress
from pathlib import Path

import certifi
from cryptography import x509
from cryptography.hazmat.primitives.serialization import NoEncryption, pkcs12

from shim.api import InvalidInputError


def java_options(ca_bundle: Path, directory: Path) -> str:
    """Writes a trust store there. It has the public CAs too, since Nextflow also fetches pipelines and plugins."""
    try:
        with warnings.catch_warnings(action="ignore"):  # it may hold the old roots below
            certificates = x509.load_pem_x509_certificates(ca_bundle.read_bytes())
    except (OSError, ValueError) as error:
        raise InvalidInputError(f"Cannot read the certificates in {ca_bundle}: {error}. Give a PEM file.") from None
    for pem in re.findall(r"-----BEGIN.*?END CERTIFICATE-----", certifi.contents(), re.S):
        with warnings.catch_warnings(action="ignore"), suppress(ValueError):  # a few old roots break the standard
            certificates.append(x509.load_pem_x509_certificate(pem.encode()))
    entries = [pkcs12.PKCS12Certificate(each, f"ca-{n}".encode()) for n, each in enumerate(certificates)]
    (store := directory / "trust.p12").write_bytes(pkcs12.serialize_java_truststore(entries, NoEncryption()))
    return f"-Djavax.net.ssl.trustStore={store} -Djavax.net.ssl.trustStoreType=PKCS12"
