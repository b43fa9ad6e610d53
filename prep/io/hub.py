"""Downloading from the Hugging Face Hub into its own cache."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from prep.core.errors import PrepError
from prep.core.redaction import redacted, secrets_in


@contextmanager
def without_progress_bars() -> Iterator[None]:
    """Turn off the Hub's progress bars. In huggingface-hub 0.x, `disable_progress_bars` is no context manager."""
    from huggingface_hub.utils import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars

    were_off = are_progress_bars_disabled()
    if not were_off:
        disable_progress_bars()
    try:
        yield
    finally:
        if not were_off:
            enable_progress_bars()


def download(
    what: str, name: str, patterns: Sequence[str], options: Mapping[str, Any] | None = None, progress: bool = False
) -> Path:
    """The folder with those files of a repository that match `patterns`. `what` it is, such as `model`, is for errors.

    `options` go to `snapshot_download`.
    """
    from huggingface_hub import snapshot_download

    options = options or {}
    try:
        with nullcontext() if progress and sys.stderr.isatty() else without_progress_bars():
            return Path(snapshot_download(name, allow_patterns=list(patterns), **options))
    except Exception as error:  # those of the HTTP client share no base with the Hub's own
        cause = redacted(" ".join(str(error).strip().splitlines()[:3]), secrets_in(options))[:300]
        raise PrepError(
            f"The {what} {name} is no file or folder here, and fetching it from Hugging Face failed: {cause}"
        ) from None
