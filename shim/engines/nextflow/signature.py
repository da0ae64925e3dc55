"""Checking a request's Signature Version 4. Anyone on a submit host can reach its loopback address."""

import hashlib
import hmac
import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from botocore.auth import SIGV4_TIMESTAMP, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import ReadOnlyCredentials

from shim.api import ShimError

CLOCK_WINDOW = timedelta(minutes=5)

_AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=(?P<key>[^,]+)/\d{8}/(?P<region>[\w-]+)/batch/aws4_request, ?"
    r"SignedHeaders=(?P<headers>[a-z0-9;-]+), ?Signature=(?P<signature>[0-9a-f]{64})",
    re.ASCII,
)


class SignatureError(ShimError):
    """A request does not prove that its sender holds the keys."""


def verify(keys: ReadOnlyCredentials, path: str, headers: Mapping[str, str], body: bytes) -> None:
    """Refuse a POST unless these keys signed it just now. `headers` is looked up in lower case."""
    claim = _AUTHORIZATION.fullmatch(headers.get("authorization", ""))
    if not claim:
        raise SignatureError("The request is not signed for AWS Batch with Signature Version 4.")
    signed = {name: headers.get(name, "") for name in claim["headers"].split(";")}
    if not signed.keys() >= {"host", "x-amz-date"} or not all(text.isascii() for text in (path, *signed.values())):
        raise SignatureError("The signature must cover Host and X-Amz-Date, and only headers in ASCII.")
    _check_time(signed["x-amz-date"])
    # The signer takes this header's word for the body.
    digest = hashlib.sha256(body).hexdigest()
    if signed.get("x-amz-content-sha256", digest) != digest:
        raise SignatureError("The request's body is not the one that was signed.")

    request = AWSRequest("POST", f"http://endpoint{path}", signed, body)
    request.context["timestamp"] = signed["x-amz-date"]
    signer = SigV4Auth(keys, "batch", claim["region"])
    expected = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
    if not hmac.compare_digest(expected, claim["signature"]) or claim["key"] != keys.access_key:
        raise SignatureError(
            "The request is not signed with the shim's keys. "
            "Remove aws.accessKey, aws.secretKey and aws.profile from Nextflow's config."
        )


def _check_time(stamp: str) -> None:
    try:
        signed_at = datetime.strptime(stamp, SIGV4_TIMESTAMP).replace(tzinfo=UTC)
    except ValueError:
        raise SignatureError("X-Amz-Date is not a time like 20250131T120000Z.") from None
    if abs(datetime.now(UTC) - signed_at) > CLOCK_WINDOW:
        raise SignatureError("The signature is more than five minutes from the present. Sign the request again.")
