"""Real manifests, against their own toolkits or the plain parsing that those do."""

import csv
import json
import os
import tarfile

import numpy as np
import pytest

import prep
from prep.core import columns


def assert_matches(rows, texts, durations=None):
    assert [row.get("text") for row in rows] == [text and text.strip() for text in texts]
    if durations is not None:
        assert [row["duration"] for row in rows] == pytest.approx(durations, abs=1e-6)


@pytest.fixture
def lhotse(real_data, monkeypatch):
    monkeypatch.chdir(real_data / "lhotse")
    return pytest.importorskip("lhotse")


@pytest.mark.parametrize("pattern", ["manifests/*nemo*", "nemo/tests/data/*/*.json"])
def test_nemo(read, real_data, pattern):
    paths = list(real_data.glob(pattern))
    assert paths
    for path in paths:
        records = [json.loads(line) for line in path.read_text().splitlines()]
        rows = read(path)
        assert_matches(rows, [record["text"] for record in records], [record["duration"] for record in records])
        assert [row.get("offset") for row in rows] == [record.get("offset") for record in records]
        assert "an4" not in path.name or all(os.path.exists(row[columns.AUDIO_FILE]) for row in rows)


@pytest.mark.parametrize("name", ["dev_clean", "dev_other", "train_10h"])
def test_speechbrain(read, real_data, name):
    path = real_data / f"manifests/librispeech-speechbrain/{name}.json"
    records = json.loads(path.read_text()).values()
    assert_matches(read(path), [record["word"] for record in records], [record["duration"] for record in records])


@pytest.mark.parametrize(
    "name",
    ["manifests/commonvoice-en-native.tsv", *(f"commonvoice/{lang}/validated.tsv" for lang in ("en", "hi", "zh-HK"))],
)
def test_common_voice(read, real_data, name):
    with open(real_data / name, newline="") as file:
        records = csv.DictReader(
            file, delimiter="\t", quoting=csv.QUOTE_NONE if "native" in name else csv.QUOTE_MINIMAL
        )
        assert_matches(read(real_data / name), [record["sentence"] for record in records])


def test_fairseq(read, real_data):
    letters, units = (real_data / f"fairseq/LibriSpeech/{name}/train_sample100.tsv" for name in ("asr", "hidden_unit"))
    seconds = [int(line.split("\t")[1]) / 16000 for line in letters.read_text().splitlines()[1:]]
    words = [line.replace(" ", "").replace("|", " ") for line in letters.with_suffix(".ltr").read_text().splitlines()]
    assert_matches(read(letters), words, seconds)
    lines = units.with_suffix(".km").read_text().splitlines()
    assert [row["units"] for row in read(units)] == [list(map(int, line.split())) for line in lines]


def test_webdataset(read, real_data):
    path = real_data / "webdataset/shards_000000000.tar"
    with tarfile.open(path) as archive:
        assert_matches(
            read(path), [archive.extractfile(info).read().decode() for info in archive if "txt" in info.name]
        )


def test_grid_alignments_give_the_manifests_text(read, real_data):
    assert_matches(read(real_data / "grid", format="folder"), [row["text"] for row in read(real_data / "grid")])


@pytest.mark.parametrize("name", ["mini_librispeech", "mini_librispeech2"])
def test_kaldi(read, real_data, lhotse, name):
    folder = real_data / "lhotse/test/fixtures" / name
    _, supervisions, _ = lhotse.load_kaldi_data_dir(folder, 16000)
    assert_matches(read(folder), [one.text for one in supervisions], [one.duration for one in supervisions])


def test_lhotse_counts_and_durations(read, real_data, lhotse):
    paths = [path for path in (real_data / "lhotse").rglob("*.json*") if "feature" not in path.name]
    assert len(paths) == 19
    for path in paths:
        # A file of recordings is read through the supervisions beside it.
        expected = lhotse.load_manifest(path.with_name(path.name.replace("recordings", "supervisions")))
        rows = read(path)
        assert [row["id"] for row in rows] == [item.id for item in expected]
        assert [row["duration"] for row in rows] == pytest.approx([item.duration for item in expected])


@pytest.mark.parametrize("name", ["ami/cuts", "ljspeech/cuts", "mix_cut_test/offseted_audio_cut_manifest"])
def test_lhotse_audio(real_data, lhotse, save, name):
    path = real_data / f"lhotse/test/fixtures/{name}.json"
    cuts = lhotse.CutSet.from_file(path)
    stage = {"load_audio": {"sample_rate": cuts[0].sampling_rate}}
    result = prep.run(save("p.yaml", json.dumps({"splits": {"train": str(path)}, "stages": [stage]})), workers=1)
    for row, cut in zip(prep.load(result.path)["train"], cuts, strict=True):
        np.testing.assert_allclose(row["audio"], cut.load_audio()[0], atol=1 / 32768)
