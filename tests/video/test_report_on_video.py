"""What a user is told about video: checks that saw nothing, the lines that mend, and a mistaken path."""

import pyarrow as pa
import pytest
from video.footage import Built, beeps, numbered, video, write_video

import prep
from prep.checks.base import Corpus, Fix
from prep.core.errors import PrepError
from prep.report.advice import stage_lines
from prep.report.findings import examine_version
from prep.store.versions import Version


def test_av_offset_has_not_passed_where_it_saw_no_lips(tmp_path):
    write_video(tmp_path / "a.mp4", numbered(25), sound=[beeps(0, 1, [0.5])])
    built = Built(tmp_path, ["a.mp4"], "load_audio", video(size=16))
    report = examine_version(Version.open(built.result.path))
    assert "lips" in report.skipped["av_offset"]
    assert "av_offset" not in report.counts()


@pytest.mark.parametrize(("stored", "typed"), [({}, "auto"), ({"scale": 2.0}, "{scale: 2.0}")])
def test_a_fix_keeps_the_mouth_as_it_was_typed(stored, typed):
    corpus = Corpus(pa.table({}), pipeline={"stages": [{"load_video": {"mouth": stored}}]})
    [line] = stage_lines([Fix("load_video", {"av_offset": "auto"})], corpus)
    assert line.text == f"- load_video: {{mouth: {typed}, av_offset: auto}}"


def test_a_path_from_the_working_directory_is_suggested(tmp_path, monkeypatch):
    for name in ("talks", "examples"):
        (tmp_path / name).mkdir()
    (tmp_path / "examples/p.yaml").write_text("splits: {train: talks}\nstages: [load_video]\n")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(PrepError, match="start at the pipeline file") as error:
        prep.run("examples/p.yaml")
    assert f"Did you mean {tmp_path / 'talks'}?" in str(error.value)
