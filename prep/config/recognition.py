"""Telling a pipeline file from a manifest, for the commands that take either."""

import re
from pathlib import Path


def is_pipeline(path: Path) -> bool:
    """NeMo's configs and Lhotse's manifests are YAML or JSON too, and may be too long to parse for nothing."""
    if path.suffix.lower() not in (".yaml", ".yml", ".json") or not path.is_file():
        return False
    with open(path, "rb") as file:
        # The keys are ASCII, so whatever else an encoding adds can go.
        start = re.sub(rb"[\0\x80-\xff]", b"", file.read(1 << 16))
    is_json_lines = re.match(rb"\s*\{.*\}\s*\n\{", start)  # whose columns may have any name
    if is_json_lines or not re.search(rb"""(?:^|[\r\n{,]) *["']?(?:splits|stages)["']? *:""", start):
        return False
    from prep.core.yaml_files import read_yaml

    document = read_yaml(path)
    return isinstance(document, dict) and ("splits" in document or "stages" in document)
