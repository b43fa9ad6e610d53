"""Importing librosa safely from many workers at once."""

import importlib
from contextlib import ExitStack, suppress
from functools import cache
from typing import Any

from prep.core.errors import PrepError
from prep.core.settings import user_cache
from prep.io.locks import locked


@cache
def import_librosa() -> Any:
    """Import librosa. Of the processes that call this together, one goes first and the others then follow at once.

    On its first import numba compiles parts of librosa into a cache on disk. Processes that write that cache
    together can leave it in a state that crashes every later import (numba/numba#10128).
    """
    # These take most of the time and write nothing, so they need not wait.
    for name in ("numba", "scipy.signal"):
        importlib.import_module(name)
    with ExitStack() as stack:
        with suppress(OSError):  # a home that is read-only, or has no locks
            user_cache().mkdir(parents=True, exist_ok=True, mode=0o700)
            try:
                stack.enter_context(locked(user_cache() / "librosa.lock", wait=False))
            except BlockingIOError:
                stack.enter_context(locked(user_cache() / "librosa.lock", shared=True))
        try:
            # librosa loads its modules on first use. This one brings in all the compiled code that we need.
            importlib.import_module("librosa.feature.spectral")
        except RuntimeError as error:
            raise PrepError(
                f"librosa cannot be imported: {error}. Set NUMBA_CACHE_DIR to a folder that can be written."
            ) from None
    return importlib.import_module("librosa")
