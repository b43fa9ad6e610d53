"""`prep init` and the example pipelines."""

from pathlib import Path

import numpy as np
import pytest
import soundfile
from corpora import command, voice, write_clips
from PIL import Image

import prep
from prep.config.init.template import pipeline_text
from prep.core.errors import PrepError
from prep.core.yaml_files import parse_yaml, plain
from prep.sources.discovery.survey import survey_corpus

PIPELINES = Path(__file__).parents[2] / "pipelines"
ROW = "audio,text\na.wav,one\n"
VOICE = "client_id\tpath\tsentence\nc\ta.mp3\tone\n"


def counts(result):
    return {name: (split["read"], split["kept"]) for name, split in result.splits.items()}


@pytest.mark.parametrize(
    ("files", "splits"),
    [
        (
            {"train.csv": ROW, "dev.csv": ROW, "all.csv": ROW, "speakers.csv": "id,age\n1,30\n"},
            {"train": "c/train.csv", "dev": "c/dev.csv"},
        ),
        (
            {f"{name}.tsv": VOICE for name in ("train", "test", "validated", "invalidated", "other")},
            {"train": "c/train.tsv", "test": "c/test.tsv"},
        ),
        (
            {f"{name}/1/2/1-2.trans.txt": "1-2-0 A" for name in ("train-clean-100", "train-other-500", "test-other")},
            {"train": ["c/train-clean-100", "c/train-other-500"], "test-other": "c/test-other"},
        ),
        (
            {
                "data/train/wav.scp": "u a.wav",
                "data/train/split2/1/wav.scp": "u a.wav",
                "data/eval92/wav.scp": "u a.wav",
            },
            {"train": "c/data/train", "eval92": "c/data/eval92"},
        ),
        (
            {"wav/s1/a.wav": "", "wav/test/a.wav": ""},
            {name: {"path": "c", "split": name} for name in ("train", "test")},
        ),
        (
            {"a: b #1.csv": "audio,Split\na.wav,train\nb.wav,test\n"},
            {name: {"path": "c/a: b #1.csv", "where": {"split": name}} for name in ("train", "test")},
        ),
    ],
)
def test_init_finds_the_splits(save, tmp_path, files, splits):
    for name, text in files.items():
        save(f"c/{name}", text)
    text = pipeline_text(survey_corpus(str(tmp_path / "c")), "c", tmp_path)
    assert plain(parse_yaml(text, "pipeline"))["splits"] == splits


def test_init_writes_a_pipeline_that_runs_and_overwrites_nothing(save, tmp_path):
    rows = write_clips(tmp_path / "my corpus/wav", 4)
    lines = "".join(f"/mnt/gone/wav/{row['audio']},one two\n" for row in rows)
    save("my corpus/lists/all.csv", "path,sentence\n" + lines)
    done = command("init", "my corpus", cwd=tmp_path)
    assert "prep run pipeline.yaml" in done.stdout
    assert counts(prep.run(tmp_path / "pipeline.yaml", workers=1)) == {"train": (4, 4)}
    again = command("init", "my corpus", cwd=tmp_path)
    assert again.returncode
    assert "--force" in again.stderr


def test_init_finds_the_files_of_a_format_by_its_suffixes(save, tmp_path, monkeypatch):
    monkeypatch.setattr("prep.sources.formats.table.SUFFIXES", (".lst",))
    for split in ("train", "test"):
        save(f"{split}.lst", f"audio,text\n{save(f'{split}_1.wav', '').name},hi\n")
    assert survey_corpus(str(tmp_path)).splits == {s: [{"path": tmp_path / f"{s}.lst"}] for s in ("train", "test")}


def test_init_says_when_there_is_nothing(tmp_path):
    with pytest.raises(PrepError, match="found no manifest"):
        survey_corpus(str(tmp_path))


@pytest.mark.parametrize(
    ("corpus", "rows"), [("LibriSpeech", 98), ("commonvoice/hi", 100), ("commonvoice/zh-HK", 100), ("grid", 15)]
)
def test_init_then_run_keeps_every_real_row(real_data, tmp_path, corpus, rows):
    assert command("init", real_data / corpus, cwd=tmp_path).returncode == 0
    assert counts(prep.run(tmp_path / "pipeline.yaml", workers=1)) == {"train": (rows, rows)}


def run_example(name, output, splits):
    overrides = {f"splits.{split}": str(path) for split, path in splits.items()}
    return prep.run(PIPELINES / f"{name}.yaml", output=output, overrides=overrides, workers=1)


def test_the_librispeech_example_filters_training_rows_only(save, tmp_path):
    folder = save("s/1/2/1-2.trans.txt", "".join(f"1-2-{number} IT'S ON\n" for number in range(4))).parent
    for number, seconds in enumerate([1.9, 2.0, 15.6, 15.7]):
        soundfile.write(folder / f"1-2-{number}.flac", voice(number, seconds), 16000)
    result = run_example(
        "librispeech_wav2vec2", tmp_path / "out", dict.fromkeys(["train", "validation", "test"], tmp_path / "s")
    )
    assert counts(result) == {"train": (4, 2), "validation": (4, 4), "test": (4, 4)}


def test_the_common_voice_example_holds_speakers_out(real_data, tmp_path):
    result = run_example("common_voice", tmp_path, {"train": real_data / "commonvoice/en/validated.tsv"})
    speakers = [set(split["speaker"]) for split in prep.load(result.path).values()]
    assert sum(read for read, _ in counts(result).values()) == 100
    assert len(set.union(*speakers)) == sum(map(len, speakers))


def test_the_ci_avsr_example(save, tmp_path):
    soundfile.write(tmp_path / "a.wav", np.stack([voice(0, 0.48), voice(1, 0.48)], axis=1), 16000)
    folder = save("lips/a.txt", "開GPS去。\n").parent
    for number in range(12):
        Image.new("L", (48, 48), 20 * number).save(folder / f"{number}.jpg")
    path = save("m.csv", "audio_path,text_path,lip_image_path\na.wav,lips/a.txt,lips\n")
    result = run_example("ci_avsr", tmp_path / "out", dict.fromkeys(["train", "validation", "test"], path))
    row = prep.load(result.path)["test"][0]
    assert (row["text"], row["video"].shape) == ("開gps去", (12, 1, 32, 32))
    np.testing.assert_allclose(row["audio"], voice(0, 0.48), atol=1e-4)


def test_init_lists_every_one_of_many_manifests(save, tmp_path, monkeypatch):
    monkeypatch.setattr("prep.sources.discovery.manifests._MAX_LISTINGS", 2)
    paths = [save(f"part{number}.csv", ROW) for number in range(4)]
    assert survey_corpus(str(tmp_path)).splits == {"train": [{"path": path} for path in paths]}
