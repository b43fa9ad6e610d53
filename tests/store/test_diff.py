"""`prep diff`."""

import json

import pyarrow as pa
import soundfile
from corpora import build, command, voice, write_clips
from hypothesis import given, settings
from hypothesis import strategies as st

from prep.store.compare import _differs

STAGES = ["clean_text", "load_audio", "tokenize"]


def changes(before, after):
    return json.loads(command("diff", before.path, after.path, "--json").stdout)


def test_rows_settings_hours_and_vocabulary(tmp_path):
    rows = [{**row, "text": "b c"} for row in write_clips(tmp_path, 7)]
    before = build(tmp_path, {"train": rows[:6], "old": rows[6:]}, STAGES)
    soundfile.write(tmp_path / "2.wav", voice(50, 0.54), 16000)
    rows[3]["text"] = "b d\x1b"
    stages = [{"clean_text": {"case": "keep"}}, *STAGES[1:], {"filter_length": {"min_seconds": 0.51}}]
    after = build(tmp_path, [rows[6], *rows[:5]], stages)

    found = changes(before, after)
    train = found["splits"]["train"]
    assert (train["added"], train["removed"], train["changed"]) == (["clip6"], ["clip0", "clip5"], ["clip2", "clip3"])
    assert train["changed_columns"] == {"text": 1, "labels": 1, "audio": 1}
    assert train["removed_because"] == {"too_short": 1, "not_listed": 1}
    assert [round(seconds, 2) for seconds in train["seconds"]] == [3.3, 2.82]
    assert (train["reordered"], found["splits"]["old"]["removed"]) == (False, ["clip6"])
    assert set(found["settings"]) == {"clean_text.case", "filter_length", "splits.old"}
    assert found["settings"]["clean_text.case"] == ["lower", "keep"]
    assert "d" in found["vocabulary"]["added"]
    assert found["vocabulary"]["removed"] == []

    shown = command("diff", before.path, after.path).stdout
    assert ["train", "6", "->", "5", "1", "2", "2", "0.0009", "->", "0.0008"] in map(str.split, shown.splitlines())
    assert "Removed from train (too_short: 1, not_listed: 1): 'clip0', 'clip5'" in shown
    assert "\x1b" not in shown


def test_media_counts_by_content_and_not_by_pack(tmp_path):
    rows = write_clips(tmp_path, 3)
    before, after = build(tmp_path, rows), build(tmp_path, rows[::-1], output="other")
    train = changes(before, after)["splits"]["train"]
    assert (train["changed"], train["added"], train["reordered"]) == ([], [], True)


VALUES = st.none() | st.fixed_dictionaries(
    {"a": st.none() | st.lists(st.none() | st.lists(st.integers(0, 1), max_size=2), max_size=2), "b": st.booleans()}
)


@settings(deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(VALUES, VALUES), min_size=1))
def test_nested_values_differ_where_python_says(pairs):
    kind = pa.struct([("a", pa.list_(pa.list_(pa.int8()))), ("b", pa.bool_())])
    old, new = (pa.array(side, kind) for side in zip(*pairs, strict=True))
    assert _differs(old, new).tolist() == [a != b for a, b in pairs]
