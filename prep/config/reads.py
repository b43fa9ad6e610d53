"""What a pipeline file reads as it stands, so that a command which names the file writes over none of it."""

import os
from pathlib import Path

from prep.guard.readers import places_in


def pipeline_reads(version: str | os.PathLike[str]) -> dict[str, str]:
    """The sources of PIPELINE or PIPELINE@ID, by a name for messages. Other names of a version have none."""
    path = Path(version).expanduser()
    file = next(filter(os.path.isfile, (path, path.parent / path.name.partition("@")[0])), None)
    if file is None:
        return {}
    from prep.config.pipeline import read_settings

    places = places_in(read_settings(file)[0].model_dump(mode="json", include={"splits"}))
    return {f"the source {place} of {file.name}": place for place in places}
