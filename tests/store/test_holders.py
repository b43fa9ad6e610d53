"""`prep gc --holding-speaker` finds a name however it is stored, and says what it could not search."""

import unicodedata

import pyarrow as pa
from corpora import build, write_clips
from store.projects import call, call_json

from prep.store.gc.holders import holding


def test_gc_gives_no_all_clear_for_rows_with_no_speaker(tmp_path):
    result = build(tmp_path, [row | {"talker": "ann"} for row in write_clips(tmp_path, 2)])
    asked = ("gc", tmp_path / "build", "--holding-speaker", "ann")
    assert "No kept version holds" not in call(*asked).stdout
    assert f"2 row(s) of corpus@{result.version} have no `speaker`" in call_json(*asked)["notes"][0]
    assert "No kept version holds" in call("gc", tmp_path / "build", "--holding-id", "other").stdout


def test_a_speaker_is_found_in_either_unicode_form_and_inside_a_window():
    name = unicodedata.normalize("NFD", "Zoë")
    segments = [None, [{"speaker": name}, {"speaker": "bo"}], None]
    rows = pa.table({"id": ["a", "b", "c"], "speaker": [name, None, None], "segments": segments})
    doubts = []
    assert holding([("v", "train", rows)], (), ["Zoë"], doubts)[0]["ids"] == ["a", "b"]
    assert [doubt.split(" of ")[0] for doubt in doubts] == ["1 row(s)"]
