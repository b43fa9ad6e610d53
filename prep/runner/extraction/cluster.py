"""Choosing where extraction runs: on this machine, or on a Ray cluster."""

from typing import TYPE_CHECKING

from prep.core.errors import PrepError, suggest
from prep.core.extractors import Extractor
from prep.executors import Executor, local_executor

if TYPE_CHECKING:
    from prep.config.pipeline import Pipeline

EXECUTORS = ("local", "ray")


def choose_executor(name: str, address: str | None, workers: int | None, pipeline: "Pipeline") -> Executor:
    """Make the executor that `--executor` names."""
    if name not in EXECUTORS:
        raise PrepError(f"There is no executor '{name}'. {suggest(name, EXECUTORS)}")
    if name == "local":
        if address is not None:
            raise PrepError("An address names a Ray cluster, so it needs --executor ray.")
        return local_executor(workers)
    from prep.executors.ray_cluster import RayCluster
    from prep.runner.extraction.cross_checking import CrossChecked, run_on_node

    steps = [part for entry in pipeline.entries for part in entry.step.parts()]
    extractors = [type(step) for step in steps if isinstance(step, Extractor)]
    return CrossChecked(RayCluster(address, workers, [run_on_node, *extractors] if extractors else []))
