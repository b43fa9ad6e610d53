"""A quick start for a process that is prep's own: a command, or a worker on a cluster."""

import os
import sys
from typing import Any


class _NoPandas:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> None:
        if name == "pandas":
            raise ImportError(name)


def start_arrow_without_pandas() -> None:
    """Arrow looks for pandas once, at its first array, and that import takes half as long as a whole rerun."""
    # Workers are processes, so BLAS threads would only spin on their cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    import pyarrow

    sys.meta_path.insert(0, _NoPandas)
    try:
        pyarrow.array([0])
    finally:
        sys.meta_path.remove(_NoPandas)
