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
        certificates = _certificates(ca_bundle.read_bytes())
    except (OSError, ValueError) as error:
        raise InvalidInputError(f"Cannot read the certificates in {ca_bundle}: {error}. Give a PEM file.") from None
    certificates += _certificates(certifi.contents().encode())
    entries = [pkcs12.PKCS12Certificate(each, f"ca-{n}".encode()) for n, each in enumerate(certificates)]
    (store := directory / "trust.p12").write_bytes(pkcs12.serialize_java_truststore(entries, NoEncryption()))
    return f"-Djavax.net.ssl.trustStore={store} -Djavax.net.ssl.trustStoreType=PKCS12"


def _certificates(pem: bytes) -> list[x509.Certificate]:
    """A few old public roots break the standard. They are read quietly, or left out if they cannot be read."""
    certificates = []
    for block in re.findall(rb"-----BEGIN CERTIFICATE.*?END CERTIFICATE-----", pem, re.S):
        with warnings.catch_warnings(action="ignore"), suppress(ValueError):
            certificates.append(x509.load_pem_x509_certificate(block))
    if not certificates:
        raise ValueError("it holds none")
    return certificates
