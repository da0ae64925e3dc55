"""The shim's signatures, beside botocore's."""

from urllib.parse import quote

import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import ReadOnlyCredentials

from shim.store.signature import signed


@pytest.mark.parametrize("token", [None, "to/ken+="])
@pytest.mark.parametrize(
    ("method", "address", "headers", "body"),
    [
        ("GET", "http://127.0.0.1:9/b/" + quote("a b/../ü+%~*//c?"), {}, b""),
        ("GET", "https://b.Store.example:443/?encoding-type=url&list-type=2&prefix=a%20b%2F&start-after=", {}, b""),
        ("HEAD", "http://[::1]:8080/under/b/k", {}, b""),
        ("PUT", "https://store.example:80/b/k", {"If-None-Match": "*"}, b"body"),
    ],
)
def test_a_request_is_signed_as_botocore_signs_it(method, address, headers, body, token, monkeypatch):
    keys = ReadOnlyCredentials("id", "se/cr+et", token)
    ours = signed(method, address, headers, body, keys, "eu-west-1")
    monkeypatch.setattr("botocore.auth.SIGV4_TIMESTAMP", ours["X-Amz-Date"])  # a format that gives the same moment
    S3SigV4Auth(keys, "s3", "eu-west-1").add_auth(theirs := AWSRequest(method, address, headers, body))
    assert ours == dict(theirs.headers.items()) | {"Host": ours["Host"]}
