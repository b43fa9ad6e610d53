"""What a pipeline file reads as it stands, so that a command which names the file writes over none of it."""

import os

from prep.config.locate import pipeline_in
from prep.guard.readers import places_in


def pipeline_reads(version: str | os.PathLike[str]) -> dict[str, str]:
    """The sources of PIPELINE or PIPELINE@ID, by a name for messages. Other names of a version have none."""
    if not (file := pipeline_in(version)):
        return {}
    from prep.config.pipeline import read_settings

    places = places_in(read_settings(file)[0].model_dump(mode="json", include={"splits"}))
    return {f"the source {place} of {file.name}": place for place in places}
