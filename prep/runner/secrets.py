"""Keeping a pipeline's secrets out of what its stages say and write."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

from prep.core.errors import PrepError
from prep.core.redaction import HIDDEN, redacted


@contextmanager
def redacting_errors(secrets: Collection[str]) -> Iterator[None]:
    try:
        yield
    except PrepError as error:
        if (message := redacted(str(error), secrets)) != str(error):
            raise PrepError(message) from None
        raise


def redacted_files(files: Mapping[str, bytes], secrets: Collection[str]) -> dict[str, bytes]:
    """Redact artefacts, as a stage may save its options. A tokenizer's are left: a word may be someone's password."""
    clean = dict(files)
    for name, data in files.items():
        for secret in () if name.startswith("tokenizer/") else sorted(secrets, key=len, reverse=True):
            if secret.encode() in data and b"\0" in data:
                raise PrepError(f"A stage wrote one of its secret options into '{name}'. Have it leave that out.")
            clean[name] = clean[name].replace(secret.encode(), HIDDEN.encode())
    return clean
