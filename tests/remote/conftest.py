import os
import shutil
import uuid
from pathlib import Path

import pytest
from remote.seaweed import Proxy, environment, moto, seaweed

from prep.io.remote import client, objects


class Bucket:
    """One test's part of the bucket, reached with botocore and around the proxy that the test spoils."""

    def __init__(self, s3):
        self._s3, self._prefix = s3, uuid.uuid4().hex[:8]
        self.url = f"s3://corpora/{self._prefix}"

    def put(self, name, data):
        self._s3.put_object(Bucket="corpora", Key=f"{self._prefix}/{name}", Body=data)

    def get(self, name):
        return self._s3.get_object(Bucket="corpora", Key=f"{self._prefix}/{name}")["Body"].read()

    def delete(self, name):
        self._s3.delete_object(Bucket="corpora", Key=f"{self._prefix}/{name}")

    def names(self, folder=""):
        start = f"{self._prefix}/{folder}".rstrip("/") + "/"
        pages = self._s3.get_paginator("list_objects_v2").paginate(Bucket="corpora", Prefix=start)
        keys = (entry["Key"] for page in pages for entry in page.get("Contents", ()))
        return sorted(key[len(start) :] for key in keys if not key.endswith("/"))

    def upload(self, folder, prefix=""):
        for path in filter(Path.is_file, folder.rglob("*")):
            self.put(f"{prefix}{path.relative_to(folder)}", path.read_bytes())


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    from botocore.session import Session

    with (seaweed if shutil.which("weed") else moto)() as upstream, Proxy(upstream) as direct, Proxy(upstream) as proxy:
        variables = environment(proxy.endpoint, tmp_path_factory.mktemp("home"))
        with pytest.MonkeyPatch.context() as patch:
            _isolate(patch, variables)
            s3 = Session().create_client("s3", endpoint_url=direct.endpoint)
            s3.create_bucket(Bucket="corpora")
        client._filesystems.clear()
        yield s3, proxy, variables


def _isolate(patch, variables):
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        patch.delenv(name)
    for name, value in variables.items():
        patch.setenv(name, value)
    patch.setattr("fsspec.config.conf", {})


@pytest.fixture
def proxy(server, monkeypatch):
    _, proxy, variables = server
    _isolate(monkeypatch, variables)
    monkeypatch.setenv(client.RETRY_VARIABLE, "30")
    proxy.clear()
    objects.forget()
    return proxy


@pytest.fixture
def bucket(server, proxy):
    return Bucket(server[0])


@pytest.fixture
def impatient(proxy, monkeypatch):
    monkeypatch.setenv(client.RETRY_VARIABLE, "0")


@pytest.fixture
def checking_server():
    """For a test that needs the server to verify credentials or checksums."""
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS's `weed` is not on PATH, and moto verifies no credentials or checksums")


@pytest.fixture
def sign_in(checking_server, proxy, monkeypatch):
    def sign_in(key, secret):
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", key)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret)
        monkeypatch.setattr(client, "_filesystems", {})

    return sign_in
