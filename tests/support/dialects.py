"""Makes the fault proxy answer as other stores are documented to. None of this was compared with the real ones."""

import re

from tests.support.proxy import refuse

AWS_REGION = "eu-south-2"


def _with_headers(added):
    def fault(exchange):
        status, headers, body = exchange.forward()
        kept = [(name, value) for name, value in headers if name.lower() not in {"server", *map(str.lower, added)}]
        exchange.reply(status, [*kept, *added.items()], body)

    return fault


def _has_sdk_checksum(request):
    return any(re.match("x-amz-(trailer|sdk-checksum|checksum-crc)", name, re.I) for name in request.headers)


def _without_condition(fault):
    def ignoring(exchange):
        del exchange.headers["If-None-Match"]
        exchange.sign_again()
        fault(exchange)

    return ignoring


def aws(proxy):
    """Every object is encrypted, and the bucket is outside the default region, which a signed URL must name."""
    headers = {"Server": "AmazonS3", "x-amz-server-side-encryption": "AES256", "x-amz-bucket-region": AWS_REGION}
    proxy.on("GET", f"X-Amz-Credential=[^/]*/[^/]*/(?!{AWS_REGION})", refuse(400, "AuthorizationQueryParametersError"))
    proxy.on(".*", "", _with_headers(headers))


def google(proxy):
    """No DeleteObjects, no checksums of the newer SDKs, and If-None-Match only on reads."""
    answer = _with_headers({"Server": "UploadServer", "x-goog-generation": "1"})
    proxy.on("POST", r"\?delete", refuse(501, "NotImplemented"))
    proxy.on("PUT", "", refuse(403, "SignatureDoesNotMatch"), when=_has_sdk_checksum)
    proxy.on("PUT", "", _without_condition(answer), when=lambda request: "If-None-Match" in request.headers)
    proxy.on(".*", "", answer)


def ceph(proxy):
    """An older gateway: no checksums of the newer SDKs, and no word on an object's parts."""
    proxy.on("PUT", "", refuse(411, "MissingContentLength"), when=_has_sdk_checksum)
    proxy.on("HEAD", "partNumber=", refuse(400, "InvalidArgument"))
    proxy.on(".*", "", _with_headers({"x-amz-request-id": "tx00000a1b2c3d4e5f6a7b8-0065f0c1d2-1a2b3-default"}))
