"""Keeping secrets out of a store's tables, and taking them out of a version that holds some."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from prep.core.redaction import HIDDEN, MAY_HOLD_SECRET, has_secret_name, redacted, secrets_in, without_secret_options
from prep.store.version_info import VersionInfo


def redacted_column(table: pa.Table, name: str, secrets: Collection[str]) -> pa.Table:
    """Redact a column of messages, which may quote a request or a command that failed."""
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


def pipeline_without_secrets(pipeline: Mapping[str, Any]) -> dict[str, Any]:
    """Take secret options out of the `pipeline` of a version.json. Not every release left them out."""
    stages = [
        {name: without_secret_options(options) for name, options in stage.items()} for stage in pipeline["stages"]
    ]
    return {**pipeline, "stages": stages}


def without_stored_secrets(info: VersionInfo) -> VersionInfo:
    return {**info, "pipeline": pipeline_without_secrets(info["pipeline"])}


def tokenizer_secrets(folder: Path) -> set[str]:
    """Find the secrets in a saved tokenizer. Transformers saves unknown options, and makes a token of any `*_token`."""
    try:
        config = json.loads((folder / "tokenizer_config.json").read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return set()
    # Its other options name tokens of the vocabulary.
    return secrets_in({name: value for name, value in config.items() if has_secret_name(name) or name == "headers"})


def cleaned_artefact(path: Path) -> bytes | None:
    """A version's file less its secrets, or None if it has none. No token changes its number."""
    if path.suffix != ".json" or not (secrets := tokenizer_secrets(path.parent)):
        return None
    clean = data = path.read_bytes()
    for secret in sorted(secrets, key=len, reverse=True):
        clean = clean.replace(json.dumps(secret).encode(), json.dumps(HIDDEN).encode())
    return None if clean == data else clean
