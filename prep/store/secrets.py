"""Keeping secrets out of a store's tables, and taking them out of a version that holds some."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from prep.redaction import HIDDEN, MAY_HOLD_SECRET, redacted, without_secret_options


def redacted_column(table: pa.Table, name: str, secrets: Collection[str]) -> pa.Table:
    """For a column of messages, which may quote a request or a command that failed."""
    texts = table[name]
    if texts.null_count == len(texts):
        return table
    for secret in sorted(secrets, key=len, reverse=True):
        texts = pc.replace_substring(texts, secret, HIDDEN)
    suspects = pc.unique(texts.filter(pc.match_substring_regex(texts, MAY_HOLD_SECRET)))
    clean = pa.array([redacted(text) for text in suspects.to_pylist()], texts.type)
    if not clean.equals(suspects):
        texts = pc.coalesce(clean.take(pc.index_in(texts, suspects)), texts)
    return table.set_column(table.column_names.index(name), table.field(name), texts)


def without_stored_secrets(info: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a version.json. Not every release left secret options out of it."""
    pipeline = info["pipeline"]
    stages = [
        {name: without_secret_options(options) for name, options in stage.items()} for stage in pipeline["stages"]
    ]
    return {**info, "pipeline": {**pipeline, "stages": stages}}


def cleaned_artefact(path: Path) -> bytes | None:
    """A version's file less its secrets, or None if it has none. Transformers saves options that it does not know."""
    if path.name != "tokenizer_config.json":
        return None
    config = json.loads(path.read_bytes())
    clean = without_secret_options(config)
    # Its other keys may be tokens of the vocabulary.
    clean |= {key: value for key, value in config.items() if key in clean and key not in ("headers", "proxies")}
    return None if clean == config else json.dumps(clean, indent=2, ensure_ascii=False).encode()
