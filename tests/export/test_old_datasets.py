"""Exports in old releases of `datasets`. `.ci/old-datasets` installs those and prints PREP_TEST_OLD_DATASETS."""

import json
import os
import subprocess

import numpy as np
import pytest

import prep

PYTHONS = [python for python in os.environ.get("PREP_TEST_OLD_DATASETS", "").split(os.pathsep) if python]
SCRIPT = """
import importlib.util, json, datasets
assert importlib.util.find_spec("prep") is None and int(datasets.__version__.split(".")[0]) < 4
found = {name: list(datasets.load_from_disk(name)["train"].map(lambda row: {"seen": 1})) for name in ("hf", "raw")}
hub = datasets.load_dataset("parquet_folder", cache_dir="cache")["train"]
print(json.dumps({**found, "hub": [len(hub), type(hub.features["audio"]).__name__]}))
"""


@pytest.mark.parametrize("python", PYTHONS)
def test_exports_open_without_prep(audio_visual, tmp_path, python):
    prep.export_version(audio_visual, tmp_path / "hf", shard_rows=4, workers=1)
    prep.export_version(audio_visual, tmp_path / "raw", raw=True)
    prep.export_version(audio_visual, tmp_path / "parquet_folder", "parquet")
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
    done = subprocess.run([python, "-I", "-c", SCRIPT], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert found["hub"] == [6, "Audio"]
    for ready, raw, row in zip(found["hf"], found["raw"], prep.load(audio_visual)["train"], strict=True):
        assert (ready["labels"], ready["input_length"], raw["text"]) == (row["labels"], len(row["audio"]), row["text"])
        np.testing.assert_allclose(
            ready["input_values"], (row["audio"] - row["audio"].mean()) / row["audio"].std(), 1e-3
        )
        np.testing.assert_allclose(ready["video_values"], row["video"] / 255, atol=1e-7)
        np.testing.assert_array_equal(raw["audio"], row["audio"] * 32768)
        np.testing.assert_array_equal(raw["video"], row["video"])
