"""A pushed copy with and without the names of rejected rows, and what its receiver is told."""

import pytest
from corpora import write_pipeline
from store.projects import call_json

import prep
from prep.config.locate import find_folder

ROWS = [{"id": name, "text": "one", "speaker": name, "snr": snr} for name, snr in (("ann", 30), ("zofia", 5))]
WITHDRAWN = {"column": "speaker", "none_of": ["zofia"]}


def built(folder, options):
    return prep.run(write_pipeline(folder, ROWS, [{"filter": options}]), workers=0)


def names_her(store):
    return any(b"zofia" in path.read_bytes() for path in store.glob("versions/*/*/rejected.jsonl"))


def test_a_backup_takes_the_place_of_a_copy_without_names(tmp_path):
    version, copy = built(tmp_path, WITHDRAWN), tmp_path / "copy"
    assert "--name-rejected" in prep.push(version, copy).notes[0]
    assert not names_her(copy)
    assert not prep.push(version, copy, name_rejected=True).notes
    assert names_her(copy)
    assert call_json("verify", copy)["ok"]
    assert prep.push(version, copy, name_rejected=True).files == 0


def test_a_push_takes_no_name_from_a_store_that_built_the_version(tmp_path):
    ours, theirs = built(tmp_path / "a", WITHDRAWN), built(tmp_path / "b", WITHDRAWN)
    assert prep.push(ours, tmp_path / "b/build").version == theirs.version
    assert names_her(tmp_path / "b/build")


def test_a_filter_on_quality_hides_nothing(tmp_path):
    prep.push(built(tmp_path, {"column": "snr", "min": 20}), tmp_path / "copy")
    assert names_her(tmp_path / "copy")


def test_a_receiver_with_no_pipeline_is_told_the_version(tmp_path, monkeypatch):
    prep.push(built(tmp_path / "a", WITHDRAWN), tmp_path / "copy")
    monkeypatch.chdir(tmp_path)
    prep.pull("copy")
    with pytest.raises(prep.PrepError, match="a version in build: corpus@latest"):
        find_folder("pipeline.yaml")
