"""A run that cannot fit stops early, one that can is never refused, and `prep init` looks ahead."""

import shutil
from types import SimpleNamespace

import pytest
from corpora import build, write_clips, write_pipeline

import prep
from prep.config.init.template import pipeline_text
from prep.core.errors import PrepError
from prep.sources.discovery.survey import survey_corpus

# Of 40 clips as int16.
NEEDED = 715_000


@pytest.fixture
def leave_free(monkeypatch):
    return lambda free: monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=10**12, free=free))


def test_a_run_that_cannot_fit_stops_and_names_the_fix(tmp_path, leave_free, monkeypatch):
    rows = write_clips(tmp_path, 40, "mp3")
    leave_free(NEEDED // 2)
    with pytest.raises(PrepError, match=r"load_audio cannot fit.*about 0\.\d MB.*dtype: source"):
        build(tmp_path, rows)
    assert sum(path.stat().st_size for path in (tmp_path / "build").rglob("*.arrow")) < NEEDED / 2
    build(tmp_path, rows, [{"load_audio": {"dtype": "source"}}])
    leave_free(1)
    monkeypatch.setenv("PREP_CHECK_DISK", "0")
    build(tmp_path, rows)


def test_a_tight_fit_gives_the_same_version_and_decodes_each_row_once(tmp_path, leave_free):
    rows, stages = write_clips(tmp_path, 40), ["load_audio", "normalize_loudness"]
    roomy = build(tmp_path, rows, stages, output="roomy")
    leave_free(NEEDED)
    tight = build(tmp_path, rows, stages, output="tight")
    assert (tight.path.name, tight.computed) == (roomy.path.name, roomy.computed)


def test_cached_rows_do_not_count_even_if_their_files_moved(tmp_path, leave_free):
    rows = write_clips(tmp_path / "a", 40)
    first = build(tmp_path / "a", rows, output=str(tmp_path / "store"))
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    leave_free(NEEDED // 100)
    assert prep.run(tmp_path / "b/pipeline.yaml", workers=0).path == first.path


def test_copies_of_a_file_count_once(tmp_path, leave_free):
    write_clips(tmp_path, 1)
    rows = [{"id": f"c{n}", "audio": shutil.copy(tmp_path / "0.wav", tmp_path / f"copy{n}.wav")} for n in range(40)]
    leave_free(NEEDED // 10)
    build(tmp_path, rows)


@pytest.mark.parametrize(
    ("suffix", "free", "chosen"), [("mp3", 10**7, True), ("mp3", 10**8, False), ("wav", 10**7, False)]
)
def test_init_chooses_source_for_lossy_audio_that_would_strain_the_disk(tmp_path, leave_free, suffix, free, chosen):
    # Decoded, the 200 rows that init samples take 3.2 MB, and all take 16.
    (row,) = write_clips(tmp_path, 1, suffix)
    write_pipeline(tmp_path, [row | {"id": f"r{number}"} for number in range(1000)])
    leave_free(free)
    text = pipeline_text(survey_corpus(str(tmp_path / "train.jsonl")), "c", tmp_path)
    assert ("dtype: source}" in text) == ("about 0.016 GB of the 0.01 GB free" in text) == chosen
