"""moto stands in for the store in tests of logic."""

import secrets

import boto3
import pytest
from moto.server import ThreadedMotoServer


@pytest.fixture(scope="session")
def moto_endpoint():
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def s3(moto_endpoint, isolated_environment, monkeypatch):
    variables = {"AWS_ENDPOINT_URL": moto_endpoint, "AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "moto-secret"}
    # No job runs in these tests, so any file will do for s5cmd.
    for name, value in (variables | {"SHIM_S5CMD": __file__}).items():
        monkeypatch.setenv(name, value)
    return boto3.client(
        "s3", "us-east-1", endpoint_url=moto_endpoint, aws_access_key_id="id", aws_secret_access_key="x"
    )


@pytest.fixture
def bucket(s3):
    name = f"test-{secrets.token_hex(6)}"
    s3.create_bucket(Bucket=name)
    return name
