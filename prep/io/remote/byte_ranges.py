"""Many ranges of objects that never change, at little CPU for each."""

import errno
import http.client
import os
import ssl
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any
from urllib.parse import SplitResult, urlsplit

from prep.io.remote.client import is_s3
from prep.io.remote.objects import read_request

_SIGNED_SECONDS = 900
_TIMEOUT_SECONDS = 20
_PAUSE_SECONDS = 30
# By process, since a forked worker must not use its parent's connections.
_idle: dict[tuple[int, str], deque[http.client.HTTPConnection]] = {}
_signed: dict[str, tuple[Any, float, SplitResult | None]] = {}
_paused_until: dict[str, float] = {}


def read_parts(url: str, start: int, sizes: Sequence[int]) -> list[bytearray]:
    """Consecutive parts of an object, in one request. If the object ends before them, they come short."""

    def read(filesystem: Any) -> list[bytearray]:
        if is_s3(url) and (parts := _read_presigned(filesystem, url, start, sizes)):
            return parts
        try:
            data = memoryview(filesystem.cat_file(url, start=start, end=start + sum(sizes)))
        except OSError as error:
            if error.errno != errno.EINVAL or filesystem.size(url) > start:
                raise
            data = memoryview(b"")
        parts = []
        for size in sizes:
            parts.append(bytearray(data[:size]))
            data = data[size:]
        return parts

    return read_request(url, read)


def _sign_with_v4(signature_version: Any, **_: Any) -> str | None:
    """botocore presigns with version 2 where a region once took it, and newer buckets refuse that."""
    return "s3v4-query" if str(signature_version).endswith("-query") else None


def _presign(filesystem: Any, url: str) -> SplitResult | None:
    """Return a presigned address, or None where the connection has settings that only botocore follows."""
    from botocore.utils import get_environ_proxies

    owner, until, address = _signed.get(url, (None, 0, None))
    if owner is not filesystem or time.monotonic() > until:
        meta = filesystem.s3.meta
        meta.events.register("choose-signer.s3.GetObject", _sign_with_v4, "prep-presign")
        signed = filesystem.url(url, expires=2 * _SIGNED_SECONDS)
        has_own_trust = os.environ.get("AWS_CA_BUNDLE") or "verify" in filesystem.client_kwargs
        is_special = has_own_trust or filesystem.req_kw or meta.config.proxies or meta.config.client_cert
        address = None if is_special or get_environ_proxies(signed) else urlsplit(signed)
        _signed[url] = filesystem, time.monotonic() + _SIGNED_SECONDS, address
    return address


_tls = cache(ssl.create_default_context)


def _read_presigned(filesystem: Any, url: str, start: int, sizes: Sequence[int]) -> list[bytearray] | None:
    """Read ranges by plain HTTP, at a fraction of botocore's CPU. None leaves any failure to botocore."""
    if not (address := _presign(filesystem, url)) or time.monotonic() < _paused_until.get(address.netloc, 0):
        return None
    idle = _idle.setdefault((os.getpid(), address.netloc), deque())
    try:
        connection = idle.pop()
    except IndexError:
        kind = partial(http.client.HTTPSConnection, context=_tls()) if address.scheme == "https" else None
        connection = (kind or http.client.HTTPConnection)(address.netloc, timeout=_TIMEOUT_SECONDS)
    with suppress(OSError, http.client.HTTPException):
        wanted = {"Range": f"bytes={start}-{start + sum(sizes) - 1}"}
        connection.request("GET", f"{address.path}?{address.query}", headers=wanted)
        response = connection.getresponse()
        if response.status == http.HTTPStatus.PARTIAL_CONTENT and response.length == sum(sizes):
            parts = [bytearray(size) for size in sizes]
            if all(response.readinto(part) == len(part) for part in parts):
                idle.append(connection)
                return parts
        elif response.status < http.HTTPStatus.NOT_FOUND:
            # Another region, or a policy against presigned requests: each range would be asked for twice.
            _paused_until[address.netloc] = time.monotonic() + _PAUSE_SECONDS
            _signed.pop(url, None)
    connection.close()
    return None
