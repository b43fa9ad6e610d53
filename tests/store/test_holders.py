"""`prep gc --holding-speaker` finds a name however it is stored, and says what it could not search."""

import unicodedata

import pyarrow as pa
import pytest
from corpora import build, write_clips
from store.projects import call, call_json

from prep.store.gc.holders import Search


def test_gc_gives_no_all_clear_for_rows_with_no_speaker(tmp_path):
    result = build(tmp_path, [row | {"talker": "ann"} for row in write_clips(tmp_path, 2)])
    asked = ("gc", tmp_path / "build", "--holding-speaker", "ann")
    assert "No kept version holds" not in call(*asked).stdout
    assert f"2 row(s) of corpus@{result.version} have no `speaker`" in call_json(*asked)["notes"][0]
    assert (
        "No kept version holds"
        in call("gc", tmp_path / "build", "--holding-id", "clip0", "--delete", result.path).stdout
    )


def test_a_speaker_is_found_in_either_unicode_form_and_inside_a_window():
    name = unicodedata.normalize("NFD", "Zoë")
    segments = [None, [{"speaker": name}, {"speaker": "bo"}], None]
    rows = pa.table({"id": ["a", "b", "c"], "speaker": [name, None, None], "segments": segments})
    (search := Search((), ["Zoë"])).in_rows("v", "train", rows)
    assert search.held[0]["ids"] == ["a", "b"]
    assert [doubt.split(" of ")[0] for doubt in search.doubts()] == ["1 row(s)"]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("speakers")
    build(
        folder,
        [row | {"speaker": name} for row, name in zip(write_clips(folder, 2), ["Inés Marín", "s07"], strict=True)],
    )
    return folder / "build"


@pytest.mark.parametrize(("typed", "row"), [("ines_marin", "clip0"), ("S7", "clip1")])
def test_a_speaker_is_found_however_they_are_spelt(store, typed, row):
    assert call_json("gc", store, "--holding-speaker", typed)["holding"][0]["ids"] == [row]


@pytest.mark.parametrize(
    ("asked", "end"),
    [(("--holding-speaker", "Ines Martin"), "Did you mean 'Inés Marín'?"), (("--holding-id", "clp0"), "earlier gc.")],
)
def test_a_mistyped_name_gets_no_all_clear(store, asked, end):
    assert "No kept version holds" not in call("gc", store, *asked).stdout
    assert call_json("gc", store, *asked)["notes"][0].endswith(end)
