"""Whisper's language detections, pooled over a recording."""

import numpy as np
import pyarrow as pa
import pytest
import soundfile
from corpora import build, write_clips
from tiny_whisper import whisper_model

import prep
from prep.core import columns
from prep.models.asr import Hypothesis, Transcriber
from prep.stages.transcribe import Transcribe
from prep.stages.transcribe.pseudo_labels import PoolLanguages
from prep.store.versions import Version

ENGLISH, GERMAN = [("en", 0.95), ("de", 0.02)], [("de", 0.99), ("en", 0.005)]
UNSURE = [("de", 0.7), ("en", 0.15), ("nl", 0.1)]


def overruled(detections, files):
    kind = Transcribe.measurements[columns.DETECTED_LANGS]
    rows = pa.table({columns.DETECTED_LANGS: pa.array(detections, kind), columns.AUDIO_FILE: list(files)})
    found = PoolLanguages().run(rows).columns[columns.POOLED_LANG].to_pylist()
    return {row: code for row, code in enumerate(found) if code}


def test_an_unsure_row_takes_its_own_recordings_language():
    assert overruled([ENGLISH] * 4 + [UNSURE, [], UNSURE] + [GERMAN] * 3, "aaaaaabbbb") == {4: "en"}
    assert overruled([ENGLISH] * 4 + [UNSURE], "abcde") == {4: "en"}
    assert overruled([UNSURE], "a") == overruled([[], []], "aa") == {}


def test_a_sure_row_and_a_second_language_stay():
    assert overruled([ENGLISH] * 500 + [GERMAN], "a" * 501) == {}
    assert overruled([ENGLISH] * 6 + [GERMAN] * 3 + [UNSURE], "a" * 10) == {}


class Misjudging:
    """An engine that writes the name of its language, and takes a loud piece for German."""

    sampling_rate, takes_batches = 16000, True

    def recognize(self, pieces, language, prompt):
        rankings = [[] if language else UNSURE if piece.max() > 0.9 else ENGLISH for piece in pieces]
        codes = [language or ranked[0][0] for ranked in rankings]
        return [Hypothesis(code, 0, 1, code, detected=ranked) for code, ranked in zip(codes, rankings, strict=True)]


def test_the_pieces_of_a_long_row_are_pooled():
    samples = np.zeros(100 * 16000, np.float32)
    samples[0] = 1
    long, short = Transcriber(Misjudging(), 4).transcribe([samples, samples[:16000]], 16000, None, None)
    assert (set(long.text.split()), short.text) == ({"en"}, "de")


def test_only_overruled_rows_are_transcribed_again(tmp_path, monkeypatch):
    monkeypatch.setattr(Transcribe, "_load_engine", lambda self: Misjudging())
    clips = [{"audio": row["audio"]} for row in write_clips(tmp_path, 5, seconds=0.5)]
    soundfile.write(tmp_path / clips[2]["audio"], np.sin(np.arange(8000) / 9) * 0.95, 16000)
    options = {"model": whisper_model(tmp_path / "model")}
    assert build(tmp_path, clips, ["load_audio", {"transcribe": options}]).computed["transcribe"] == 5
    for computed in (1, 0):
        result = build(tmp_path, clips, ["load_audio", {"transcribe": options | {"fill_text": True}}])
        rows = Version.open(result.path).rows("train").to_pylist()
        assert [(row["text"], row["lang"]) for row in rows] == [("en", "en")] * 5
        assert (result.computed["transcribe"], sum("unsure" in note for note in result.notes)) == (computed, 1)


def test_a_missing_engine_is_not_silently_replaced(monkeypatch):
    monkeypatch.setattr("prep.stages.transcribe.find_spec", lambda name: None)
    with pytest.raises(prep.PrepError, match="engine: transformers"):
        Transcribe(fill_text=True).check(pa.table({}))
    Transcribe(fill_text=True, engine="transformers").check(pa.table({}))
    Transcribe().check(pa.table({}))
    Transcribe(fill_text=True, device="cuda").check(pa.table({}))
