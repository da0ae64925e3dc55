"""A loopback proxy in front of the store, which records requests and commits the faults that it is told to."""

import http.client
import os
import re
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from email.utils import format_datetime, parsedate_to_datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials


@dataclass
class Request:
    method: str
    path: str  # decoded, with its query
    headers: dict
    size: int
    sent: int = 0

    @property
    def is_from_a_job(self):
        return "aws-sdk-go" in self.headers.get("User-Agent", "")


@dataclass
class Rule:
    method: str
    pattern: str
    fault: Callable
    times: float
    when: Callable

    def take(self, request):
        is_match = re.fullmatch(self.method, request.method) and re.search(self.pattern, request.path)
        if is_match and self.times > 0 and self.when(request):
            self.times -= 1
            return True
        return False


def refuse(status, code):
    def fault(exchange):
        body = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()
        exchange.reply(status, [("Content-Length", len(body))], body)

    return fault


def flip_a_byte(exchange):
    status, headers, body = exchange.forward()
    exchange.reply(status, headers, bytes([body[0] ^ 1]) + body[1:])


def encrypted(algorithm, damage=False):
    """As AWS marks every object. With KMS, an ETag only looks like a digest."""

    def fault(exchange):
        status, headers, body = exchange.forward()
        if algorithm == "aws:kms":
            headers = [(name, f'"{"f" * 32}"' if name.lower() == "etag" else value) for name, value in headers]
        body = bytes([body[0] ^ 1]) + body[1:] if damage else body
        exchange.reply(status, [*headers, ("x-amz-server-side-encryption", algorithm)], body)

    return fault


def clock_ahead(seconds):
    """The store's clock, which to a client is the same as its own being slow."""
    ahead = timedelta(seconds=seconds)

    def later(found):
        moment = datetime.fromisoformat(found[0].decode()) + ahead
        return moment.isoformat().encode()

    def fault(exchange):
        status, headers, body = exchange.forward()
        headers = [
            (name, format_datetime(parsedate_to_datetime(value) + ahead, usegmt=True))
            if name in ("Date", "Last-Modified")
            else (name, value)
            for name, value in headers
        ]
        exchange.reply(status, headers, re.sub(rb"(?<=<LastModified>)[-0-9T:]+", later, body))

    return fault


def cut_in_half(exchange):
    status, headers, body = exchange.forward()
    exchange.reply(status, headers, body[: len(body) // 2])
    exchange.close_connection = True


def hang_up(exchange):
    exchange.close_connection = True


def stall(exchange):
    exchange.server.closing.wait()
    exchange.close_connection = True


def after(action):
    """Do something first, then pass the request on."""

    def fault(exchange):
        action()
        relay(exchange)

    return fault


def relay(exchange):
    exchange.reply(*exchange.forward())


class Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError, http.client.HTTPException):  # clients are killed on purpose
            super().handle()

    def serve(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.record = Request(self.command, unquote(self.path), dict(self.headers), len(self.body))
        with self.server.lock:
            self.server.requests.append(self.record)
            fault = next((rule.fault for rule in self.server.rules if rule.take(self.record)), relay)
        fault(self)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve  # noqa: N815 - http.server's names

    def sign_again(self):
        """After a change to the headers, with the keys in the environment."""
        signed = {name: value for name, value in self.headers.items() if name.lower() != "authorization"}
        request = AWSRequest(self.command, f"http://{self.headers['Host']}{self.path}", signed, self.body)
        keys = Credentials(os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"])
        S3SigV4Auth(keys, "s3", "us-east-1").add_auth(request)
        self.headers = request.headers

    def forward(self):
        upstream = http.client.HTTPConnection(self.server.upstream, timeout=60)
        try:
            upstream.request(self.command, self.path, self.body, dict(self.headers))
            response = upstream.getresponse()
            body = response.read()
        finally:
            upstream.close()
        length = response.getheader("Content-Length", 0) if self.command == "HEAD" else len(body)
        framing = ("transfer-encoding", "content-length", "connection")
        headers = [(name, value) for name, value in response.getheaders() if name.lower() not in framing]
        return response.status, [*headers, ("Content-Length", length)], body

    def reply(self, status, headers, body):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.record.sent = len(body)
            self.wfile.write(body)


class Proxy(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, endpoint, certificate=None):
        super().__init__(("127.0.0.1", 0), Exchange)
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.upstream = urlsplit(endpoint).netloc
        self.endpoint = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}"
        self.requests, self.rules = [], []
        self.lock, self.closing = threading.Lock(), threading.Event()

    def on(self, method, pattern, fault, times=float("inf"), when=lambda request: True):
        self.rules.append(rule := Rule(method, pattern, fault, times, when))
        return rule

    def seen(self, method, pattern):
        return [each for each in self.requests if re.fullmatch(method, each.method) and re.search(pattern, each.path)]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()
