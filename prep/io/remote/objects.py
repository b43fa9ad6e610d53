"""Listing, reading and writing a bucket's objects. Metadata is cached until `forget`, and reads are checked by it."""

import errno
import hashlib
import mmap
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from prep.core.addresses import SCHEMES, bucket_name, split_bucket
from prep.io.remote.client import Changed, NoBucket, Refused, concurrently, request

T = TypeVar("T")

ATTEMPTS = 4
_PAGE = 1000
# A listed key costs about a twentieth of a request for one.
_KEYS_PER_REQUEST = 20


class Info(NamedTuple):
    size: int
    tag: str
    """The ETag. Empty for a folder, and where the server gives none."""
    is_folder: bool = False


FOLDER = Info(0, "", True)


class Query(NamedTuple):
    size: int = _PAGE
    delimiter: str = ""
    after: str = ""
    """Keys up to this one may be left out."""
    token: str | None = None


class Page(NamedTuple):
    entries: dict[str, Info]
    """By key. With a delimiter, also the folders, which end in it."""
    token: str | None
    """Leads to the next page, if there is one."""


_infos: dict[str, Info | None] = {}
_listings: dict[str, dict[str, Info]] = {}
_no_buckets: set[str] = set()
# Buckets whose ETags look like an MD5 and are none, as with some kinds of encryption.
_opaque: set[str] = set()


def forget() -> None:
    _infos.clear()
    _listings.clear()
    _no_buckets.clear()


def remember(url: str, info: Info) -> None:
    _infos[url] = info


def as_info(details: Mapping[str, Any]) -> Info:
    if details.get("type") == "directory":
        return FOLDER
    tag = details.get("ETag") or details.get("generation") or details.get("etag") or ""
    return Info(int(details.get("size", details.get("Size")) or 0), str(tag).strip('"'))


def _pages(prefix: str, query: Query) -> Iterator[dict[str, Info]]:
    """The keys that start like this address, each by its rest."""
    root, start = split_bucket(prefix)

    def ask(filesystem: Any) -> Page:
        return filesystem.list_page(bucket_name(root), start, query)

    while True:
        try:
            page = request(prefix, ask)
        except FileNotFoundError:
            raise NoBucket(prefix) from None
        yield {key[len(start) :]: info for key, info in page.entries.items()}
        if not page.token:
            return
        query = query._replace(token=page.token)


def _first(prefix: str) -> str | None:
    """The rest of the first key that starts like this address."""
    return next((min(page) for page in _pages(prefix, Query(1)) if page), None)


def _ask(url: str) -> Info | None:
    root, key = split_bucket(url)
    info, is_listed = None, False
    try:
        info = request(url, lambda filesystem: filesystem.describe(bucket_name(root), key)) if key else FOLDER
    except FileNotFoundError:
        pass
    except Refused:
        # A role that is limited to a prefix is refused the prefix's own name, and on S3 any object that is missing.
        with suppress(Refused):
            is_listed = _first(url) == ""
        if is_listed:
            raise
    if info and key and (info.size or info.is_folder):
        return info
    try:
        # Some tools mark a folder with an empty object of its name.
        return info if _first(f"{url}/") is None else FOLDER
    except Refused as error:
        if not info or isinstance(error, NoBucket):
            raise
        return info


def look(url: str) -> Info | None:
    """Ask the server for an object's `Info`, whatever is cached."""
    _infos[url] = info = _ask(url.rstrip("/"))
    return info


def find(url: str) -> Info | None:
    """Return the cached `Info` of an object or folder, asking if need be. None if there is none."""
    with suppress(KeyError):
        return _infos[url]
    folder, _, name = url.rpartition("/")
    with suppress(KeyError):
        return _listings[folder].get(name)
    if (root := split_bucket(url)[0]) in _no_buckets:
        raise NoBucket(url)
    try:
        return look(url)
    except NoBucket:
        _no_buckets.add(root)
        raise


def stat(url: str) -> Info:
    """Return an object's `Info`, or raise `FileNotFoundError`. A mistyped bucket thus costs only its row."""
    try:
        info = find(url)
    except NoBucket as error:
        raise FileNotFoundError(errno.ENOENT, str(error).rstrip("."), url) from None
    if info is None:
        raise FileNotFoundError(errno.ENOENT, "there is no such object", url)
    return info


def listing(url: str) -> dict[str, Info]:
    """A folder's objects and folders, by name. Empty if it is no folder."""
    with suppress(KeyError):
        return _listings[url]
    if not (info := find(url)) or not info.is_folder:
        return {}
    _listings[url] = found = _entries(url, "/")
    return found


def _entries(folder: str, delimiter: str) -> dict[str, Info]:
    """What lies in a folder, where a placeholder counts as the folder that it stands for."""
    pages = _pages(f"{folder.rstrip('/')}/", Query(delimiter=delimiter))
    entries = {name: info for page in pages for name, info in page.items()}
    # Consoles end a placeholder's key in a slash, and Hadoop in `_$folder$`.
    found = {name: info for name, info in entries.items() if not name.endswith(("/", "_$folder$"))}
    for name in {name.rpartition("/")[0] for name in entries}:
        while name:
            if not found.get(name, FOLDER).size:
                found[name] = FOLDER
            name = name.rpartition("/")[0]
    return {name: found[name] for name in sorted(found) if name not in ("", ".", "..")}


def all_below(url: str) -> dict[str, Info]:
    """Every object under a prefix, by the rest of its key, as it is now."""
    return {name: info for name, info in _entries(url, "").items() if not info.is_folder}


def _list_around(urls: list[str]) -> None:
    """Learn of these sorted objects from pages of the bucket's listing, for as long as that beats asking for each."""
    base = f"{split_bucket(urls[0])[0]}/"
    keys = [url[len(base) :] for url in urls if url.startswith(base)]
    while len(keys) > 2:
        size, prefix = min(_PAGE, 2 * len(keys)), os.path.commonprefix(keys)  # noqa: RUF071
        page = next(_pages(base + prefix, Query(size, after=keys[0][:-1])))
        listed = {prefix + rest: info for rest, info in page.items()}
        found = [key for key in keys if key in listed]
        # An empty object may be a folder's placeholder.
        _infos.update((base + key, listed[key]) for key in found if listed[key].size)
        if len(listed) < size or len(found) * _KEYS_PER_REQUEST <= len(listed):
            return
        last = max(listed)
        keys = [key for key in keys if key > last]


def learn(urls: Iterable[str]) -> None:
    """Prefetch the metadata of these objects, so that `find` and `listing` answer without a request."""
    wanted = sorted(set(urls))
    pageable = [url for url in wanted if url.partition(":")[0] in SCHEMES]

    def list_around(start: int) -> None:
        # Credentials may allow reading and not listing.
        with suppress(Refused):
            _list_around(pageable[start : start + _PAGE])

    def ask(url: str) -> None:
        with suppress(OSError, NoBucket):
            listing(url)

    list(concurrently(list_around, range(0, len(pageable), _PAGE)))
    list(concurrently(ask, [url for url in wanted if url not in _infos]))


def read_request(url: str, action: Callable[[Any], T]) -> T:
    """A `request` that reads an object. S3 refuses one that is missing, unless the role may list the whole bucket."""
    try:
        return request(url, action)
    except Refused:
        with suppress(Refused):
            if _first(url) != "":
                raise FileNotFoundError(errno.ENOENT, "there is no such object", url) from None
        raise


def fetch(url: str) -> bytes:
    return read_request(url, lambda filesystem: filesystem.cat_file(url))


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
    """Upload an object, which appears whole or not at all."""

    def put(filesystem: Any) -> None:
        filesystem.put_file(str(content), url) if isinstance(content, Path) else filesystem.pipe_file(url, content)

    try:
        request(url, put)
    except FileNotFoundError:
        raise NoBucket(url) from None


def delete(url: str) -> None:
    with suppress(FileNotFoundError):
        request(url, lambda filesystem: filesystem.rm_file(url))
