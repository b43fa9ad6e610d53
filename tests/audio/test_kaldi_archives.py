"""Audio inside Kaldi archives, as kaldiio writes it for ESPnet."""

import kaldiio
import numpy as np
import pytest
from corpora import rejected, voice

import prep

CLIPS = {f"utt{seed}": (voice(seed, seconds) * 32767).astype(np.int16) for seed, seconds in enumerate([0.005, 1, 2.5])}


def run(folder, entries, **options):
    (folder / "data").mkdir()
    kaldiio.save_ark(str(folder / "data/wav.ark"), entries, scp=str(folder / "data/wav.scp"), **options)
    (folder / "data/text").write_text("".join(f"{key} hello\n" for key in entries))
    (folder / "p.yaml").write_text("{name: ark, splits: {train: data}, stages: [load_audio], max_unreadable: 1}")
    return prep.run(folder / "p.yaml", workers=0)


@pytest.mark.parametrize("kind", [None, "wav", "flac"])
def test_each_writer_of_kaldiio(tmp_path, kind):
    options = {"write_function": "soundfile", "write_kwargs": {"format": kind}} if kind else {}
    rows = prep.load(run(tmp_path, {key: (16000, clip) for key, clip in CLIPS.items()}, **options))["train"]
    assert [row["id"] for row in rows] == list(CLIPS)
    for row in rows:
        np.testing.assert_array_equal(row["audio"] * 32768, CLIPS[row["id"]])


def test_features_are_named_as_such(tmp_path):
    dropped = rejected(run(tmp_path, {"a": (16000, CLIPS["utt1"]), "b": np.zeros((5, 80), np.float32)}))
    assert (list(dropped), dropped["b"]["reason"]) == (["b"], "unsupported")
    assert "features" in dropped["b"]["detail"]
