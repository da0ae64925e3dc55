"""AWS's Signature Version 4 for a small S3 request. botocore's general signer costs as much CPU as sending it."""

import hashlib
import hmac
import time
from collections.abc import Mapping
from urllib.parse import urlsplit

from botocore.credentials import ReadOnlyCredentials

ALGORITHM = "AWS4-HMAC-SHA256"
DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def signed(
    method: str, address: str, headers: Mapping[str, str], body: bytes, keys: ReadOnlyCredentials, region: str
) -> dict[str, str]:
    """All the headers to send. The address must be percent-encoded as S3 would do it, with its query in order."""
    url, now = urlsplit(address), time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    body_digest, scope = hashlib.sha256(body).hexdigest(), f"{now[:8]}/{region}/s3/aws4_request"
    headers = {
        **headers,
        "Host": url.netloc.rpartition("@")[2].removesuffix(DEFAULT_PORTS[url.scheme]).lower(),
        "X-Amz-Content-SHA256": body_digest,
        "X-Amz-Date": now,
        **({"X-Amz-Security-Token": keys.token} if keys.token else {}),
    }
    covered = dict(sorted((name.lower(), value) for name, value in headers.items()))
    names, lines = ";".join(covered), "".join(f"{name}:{value}\n" for name, value in covered.items())
    request = "\n".join([method, url.path, url.query, lines, names, body_digest])
    statement = "\n".join([ALGORITHM, now, scope, hashlib.sha256(request.encode()).hexdigest()])
    signature = f"AWS4{keys.secret_key}".encode()
    for part in (*scope.split("/"), statement):
        signature = hmac.new(signature, part.encode(), "sha256").digest()
    proof = f"Credential={keys.access_key}/{scope}, SignedHeaders={names}, Signature={signature.hex()}"
    return headers | {"Authorization": f"{ALGORITHM} {proof}"}
