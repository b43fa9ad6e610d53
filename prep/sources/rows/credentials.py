"""Keeping the passwords and signatures in a manifest's addresses and commands out of its rows."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns
from prep.core.addresses import SECRETS, without_secrets
from prep.core.redaction import MAY_HOLD_SECRET, redacted
from prep.sources.records import Records
from prep.sources.tabular.tables import Column


def _may_hold_address(column: Column) -> bool:
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    buffers = (buffer.to_pybytes() for chunk in chunks for buffer in chunk.buffers()[2:] if buffer)
    # One byte is found many times faster than three.
    return any(b":" in data and b"://" in data for data in buffers)


def _cleaned_value(value: object) -> object:
    if isinstance(value, dict):
        return {key: _cleaned_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_cleaned_value, value))
    return without_secrets(value) if isinstance(value, str) else value


def _cleaned(column: Column) -> Column | None:
    """Return the column without the secrets in its addresses, or None if it has none."""
    if "string" not in str(column.type) or not _may_hold_address(column):
        return None
    if column.type != pa.string():
        values = column.to_pylist()
        return None if (clean := _cleaned_value(values)) == values else pa.array(clean, column.type)
    clean = column
    for pattern in SECRETS:
        clean = pc.replace_substring_regex(clean, pattern, r"\1")
    return None if clean.equals(column) else clean


def _cleaned_command(command: str) -> str:
    # What the shell fills in from the environment is not stored.
    literal = re.sub(r"(?:[?&][\w-]+=|[\w${}]+:)\$\{?\w+\}?@?", lambda found: "?" * found[0].startswith("?"), command)
    return command if redacted(literal) == literal else redacted(command)


def _cleaned_members(members: Column) -> Column | None:
    """Return the members without the secrets in their commands, or None if they have none."""
    if members.type != pa.string() or not pc.any(pc.starts_with(members, "command:")).as_py():
        return _cleaned(members)
    suspects = pc.unique(members.filter(pc.match_substring_regex(members, MAY_HOLD_SECRET)))
    clean = pa.array(map(_cleaned_command, suspects.to_pylist()), pa.string())
    return None if clean.equals(suspects) else pc.coalesce(clean.take(pc.index_in(members, suspects)), members)


def remove_credentials(records: Records) -> None:
    """Take secrets out of all columns. A row whose command needs them is rejected."""
    for name, column in records.fields.items():
        if (clean := _cleaned(column)) is not None:
            records.fields[name] = clean
            records.notes.append(f"Passwords and signatures were taken out of the addresses in the column '{name}'.")
    for name, column in records.details.items():
        # A command is kept with its row, and would not work without them.
        if (clean := (_cleaned_members if name == columns.AUDIO_MEMBER else _cleaned)(column)) is not None:
            detail = "its command holds a password, token or signature. Have it take that from an environment variable."
            records.flag(pc.not_equal(clean, column), "has_credentials", detail)
            records.details[name] = clean
    for position, problem in records.problems.items():
        if problem.reason == "needs_command":
            records.problems[position] = problem._replace(detail=redacted(problem.detail))
