"""A quick start for a process that is prep's own: a command, or a worker on a cluster."""

import os
import sys
from contextlib import suppress
from typing import Any

_is_hidden = False


class _NoPandas:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> None:
        if name == "pandas":
            raise ImportError(name)


def start_arrow_without_pandas() -> None:
    """Start Arrow with pandas hidden.

    It looks once, at its first array, and that import takes half of a rerun's time.
    """
    # Workers are processes, so BLAS threads would only spin on their cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Deep in other imports, `compute` can take five times as long: its calls then cross a block of Python's stack.
    import pyarrow.compute

    global _is_hidden
    _is_hidden = "pandas" not in sys.modules
    sys.meta_path.insert(0, _NoPandas)
    try:
        pyarrow.array([0])
    finally:
        sys.meta_path.remove(_NoPandas)


def let_arrow_see_pandas() -> None:
    """Undo that before a user's code runs, or Arrow would take a Series for a plain list, and its gaps for NaN."""
    global _is_hidden
    if _is_hidden:
        import pyarrow

        _is_hidden = False
        # A call that cannot do without pandas makes Arrow look again.
        with suppress(ImportError):
            pyarrow.array([0]).to_pandas()


def allow_nanoseconds(schema: object) -> None:
    """Arrow needs pandas to turn times in nanoseconds, as DataFrames save them, into Python's values."""
    if "[ns" in str(schema):
        let_arrow_see_pandas()
