"""`prep.run`."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from prep.config.pipeline import load_pipeline
from prep.config.readers.attach import with_scratch
from prep.core.settings import local_path, on_this_machine
from prep.guard.places import check_store
from prep.runner import build
from prep.runner.build import Result
from prep.store.locking import working_in


def run(
    pipeline: str | os.PathLike[str] | Mapping[str, Any],
    *,
    output: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    limit: int | None = None,
    executor: str = "local",
    address: str | None = None,
) -> Result:
    """Build and publish a version, as `prep run` does.

    Args:
        pipeline: A pipeline file, or a mapping with its keys, whose paths start from the working directory. In a
            mapping, a source may be a DataFrame, an Arrow table, a Dataset or a version, and a stage may be an object.
        output: The store, in place of the pipeline's.
        workers: Processes to use. By default one for each CPU; 0 works in this process.
        overrides: The keys of `--set`, with their values.
        limit: Preview this many rows of each split.
        executor: "local" or "ray".
        address: Ray's head.
    """
    store = None if output is None else local_path(on_this_machine(Path(output)))
    loaded = load_pipeline(pipeline, overrides, store)
    store = store or loaded.settings.output
    with ExitStack() as stack:
        if loaded.document.tables:
            check_store(store)
            loaded = replace(loaded, settings=with_scratch(loaded.settings, stack.enter_context(working_in(store))))
        return build.run(loaded, output=store, workers=workers, limit=limit, executor=executor, address=address)
