"""What a bucket holds. Answers are remembered until `forget`, and whatever is read is checked against them."""

import errno
import hashlib
import mmap
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from prep.io.remote.client import Changed, Refused, RemoteError, concurrently, is_s3, request

ATTEMPTS = 4
_PAGE = 1000
# A listed key costs about a twentieth of a request for one.
_KEYS_PER_REQUEST = 20


class Info(NamedTuple):
    size: int
    tag: str
    """The ETag. Empty for a folder, and where the server gives none."""
    is_folder: bool = False


_infos: dict[str, Info | None] = {}
_listings: dict[str, dict[str, Info]] = {}
# Buckets whose ETags look like an MD5 and are none, as with some kinds of encryption.
_opaque: set[str] = set()


def forget() -> None:
    _infos.clear()
    _listings.clear()


def remember(url: str, info: Info) -> None:
    _infos[url] = info


def as_info(details: Mapping[str, Any]) -> Info:
    if details.get("type") == "directory":
        return Info(0, "", True)
    tag = details.get("ETag") or details.get("generation") or details.get("etag") or ""
    return Info(int(details.get("size", details.get("Size")) or 0), str(tag).strip('"'))


def look(url: str) -> Info | None:
    """Ask the server, whatever is remembered."""
    try:
        _infos[url] = info = as_info(request(url, lambda filesystem: filesystem.info(url)))
    except FileNotFoundError:
        _infos[url] = info = None
    return info


def find(url: str) -> Info | None:
    with suppress(KeyError):
        return _infos[url]
    folder, _, name = url.rpartition("/")
    with suppress(KeyError):
        return _listings[folder].get(name)
    return look(url)


def stat(url: str) -> Info:
    if (info := find(url)) is None:
        raise FileNotFoundError(errno.ENOENT, "there is no such object", url)
    return info


def listing(url: str) -> dict[str, Info]:
    """A folder's objects and folders, by name. Empty if it is no folder."""
    with suppress(KeyError):
        return _listings[url]
    if not (info := find(url)) or not info.is_folder:
        return {}
    entries = request(url, lambda filesystem: filesystem.ls(url, detail=True))
    # Consoles mark a folder with an empty object whose key ends in a slash.
    named = {entry["name"].rpartition("/")[2]: as_info(entry) for entry in entries}
    _listings[url] = found = {name: info for name, info in named.items() if name not in ("", ".", "..")}
    return found


def all_below(url: str) -> dict[str, Info]:
    """Every object under a prefix, by the rest of its key, as it is now."""

    def list_all(filesystem: Any) -> dict[str, Info]:
        from fsspec.core import strip_protocol

        start = len(strip_protocol(url)) + 1
        return {name[start:]: as_info(entry) for name, entry in filesystem.find(url, detail=True).items()}

    try:
        return {name: info for name, info in request(url, list_all).items() if name and not name.endswith("/")}
    except FileNotFoundError:
        return {}


def _list_around(urls: list[str]) -> None:
    """Learn of these sorted objects from pages of the bucket's listing, for as long as that beats asking for each."""
    scheme, _, bucket, *_ = urls[0].split("/", 3)
    base = f"{scheme}//{bucket}/"
    keys = [url[len(base) :] for url in urls if url.startswith(base)]
    while len(keys) > 2:
        size, prefix = min(_PAGE, 2 * len(keys)), os.path.commonprefix(keys)  # noqa: RUF071
        query = {"Bucket": bucket, "Prefix": prefix, "StartAfter": keys[0][:-1], "MaxKeys": size}
        page = request(base, lambda filesystem, query=query: filesystem.call_s3("list_objects_v2", **query))  # type: ignore[misc]
        listed = {entry["Key"]: entry for entry in page.get("Contents", ())}
        found = [key for key in keys if key in listed]
        _infos.update((base + key, as_info(listed[key])) for key in found)
        if not page.get("IsTruncated") or len(found) * _KEYS_PER_REQUEST <= len(listed):
            return
        last = max(listed)
        keys = [key for key in keys if key > last]


def learn(urls: Iterable[str]) -> None:
    """Have `find` and `listing` answer for all of these without a wait."""
    wanted = sorted(set(urls))
    pageable = [url for url in wanted if is_s3(url)]

    def list_around(start: int) -> None:
        # Credentials may allow reading and not listing.
        with suppress(FileNotFoundError, Refused):
            _list_around(pageable[start : start + _PAGE])

    def ask(url: str) -> None:
        with suppress(OSError):
            listing(url)

    list(concurrently(list_around, range(0, len(pageable), _PAGE)))
    list(concurrently(ask, [url for url in wanted if url not in _infos]))


def fetch(url: str) -> bytes:
    return request(url, lambda filesystem: filesystem.cat_file(url))


def may_be_md5(url: str, tag: str) -> bool:
    return url.split("/")[2] not in _opaque and bool(re.fullmatch("[0-9a-f]{32}", tag))


def is_intact(url: str, tag: str, digest: str, earlier: set[str]) -> bool:
    """Whether a download with this MD5 can be trusted. One that differs from its ETag can, once it comes twice."""
    if digest == tag or not may_be_md5(url, tag):
        return True
    if digest in earlier:
        _opaque.add(url.split("/")[2])
        return True
    earlier.add(digest)
    return False


def read(url: str) -> bytes:
    """The whole object. Afterwards, `stat` describes these very bytes."""
    known, earlier = stat(url), set[str]()
    for _ in range(ATTEMPTS):
        data = fetch(url)
        digest = hashlib.md5(data, usedforsecurity=False).hexdigest()
        # Most ETags are the MD5 of the bytes, which spares a second request.
        if digest == known.tag:
            return data
        if look(url) == known and len(data) == known.size and is_intact(url, known.tag, digest, earlier):
            return data
        known = stat(url)
    raise Changed(url)


def write(url: str, content: bytes | mmap.mmap | Path) -> None:
    """An object appears whole or not at all."""

    def put(filesystem: Any) -> None:
        filesystem.put_file(str(content), url) if isinstance(content, Path) else filesystem.pipe_file(url, content)

    try:
        request(url, put)
    except FileNotFoundError:
        raise RemoteError(f"{url} cannot be written: there is no such bucket.") from None


def delete(url: str) -> None:
    with suppress(FileNotFoundError):
        request(url, lambda filesystem: filesystem.rm_file(url))
