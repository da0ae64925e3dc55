"""Which kind of store this is, by its answers, and what the shim does about that kind's ways."""

from collections.abc import Mapping

from shim.reports.doctor.findings import Finding, ok

_AWS = (
    "This is AWS S3. Signed URLs name the bucket's own region. With scoped_credentials, keys last 1 hour unless the "
    "role allows more."
)
_GOOGLE = (
    "This is Google Cloud Storage. It has no bulk delete, so objects are deleted one by one; and it takes no "
    "checksums in trailers, so the shim turns them off, for the engines too."
)
_CEPH = "This is Ceph. Older releases take no checksums in trailers, so the shim turns them off, for the engines too."


def name_dialect(headers: Mapping[str, str]) -> Finding:
    """`headers` are those of an answer to a write, in lower case. A proxy in front may replace `server`."""
    server = headers.get("server", "")
    if server == "UploadServer" or any(name.startswith("x-goog-") for name in headers):
        kind = _GOOGLE
    elif "Ceph" in server or headers.get("x-amz-request-id", "").startswith("tx0"):
        kind = _CEPH
    elif server == "AmazonS3":
        kind = _AWS
    else:
        kind = f"It calls itself {server}." if server else "It does not name itself."
    if headers.get("x-amz-server-side-encryption", "").startswith("aws:kms"):
        kind += " It encrypts with KMS, so an ETag is no digest, and an input without a checksum is fetched twice."
    return ok("dialect", kind)
