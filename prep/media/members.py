"""Media that lies inside another file. A member is a string, `KIND:WHERE`, that says how to get at it."""

from prep.errors import Unreadable


def byte_range(offset: int, size: int) -> str:
    """The member for bytes that are stored as they are, as in a tar."""
    return f"bytes:{offset}:{size}"


def _read_range(path: str, where: str) -> bytes:
    offset, size = map(int, where.split(":"))
    with open(path, "rb") as file:
        file.seek(offset)
        data = file.read(size)
    if len(data) < size:
        raise Unreadable("truncated", f"the archive ends {size - len(data)} bytes before this member does")
    return data


_READERS = {"bytes": _read_range}


def read_member(path: str, member: str) -> bytes:
    kind, _, where = member.partition(":")
    return _READERS[kind](path, where)
