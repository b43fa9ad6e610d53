"""Ids, hold-outs and types that stay when a manifest is moved, saved again or added to."""

import json
import unicodedata
from collections import defaultdict

import pyarrow as pa
import pytest
from corpora import build, rejected, write_clips, write_pipeline

import prep
from prep.core import columns
from prep.core.steps import Outcome
from prep.runner.ledger import Ledger
from prep.sources.splits import Split, read_splits


def lines(rows, suffix):
    if suffix == "jsonl":
        return "".join(json.dumps(row) + "\n" for row in rows)
    return "\n".join(",".join(map(str, row)) for row in [rows[0].keys(), *(row.values() for row in rows)])


def reading(path, **holdouts):
    splits = {"train": path} | {name: {"from": "train", **holdout} for name, holdout in holdouts.items()}
    return read_splits({name: Split.model_validate(split) for name, split in splits.items()})


def places(path, key="id", **holdouts):
    rows = reading(path, **holdouts).rows
    return dict(zip(rows[key].to_pylist(), rows[columns.SPLIT].to_pylist(), strict=True))


@pytest.mark.parametrize("stages", [["load_audio"], []])
def test_a_manifest_of_absolute_paths_gives_one_version_wherever_it_lies(tmp_path, stages):
    clips = write_clips(tmp_path / "corpus/wav", 12, seconds=0.1)
    rows = [{"audio": tmp_path / "corpus/wav" / row["audio"], "text": row["text"]} for row in clips]
    splits = {"train": "train.jsonl", "validation": {"from": "train", "share": 0.3}}
    folders = ("corpus", "corpus/wav", "elsewhere/lists")
    assert len({build(tmp_path / folder, rows, stages, splits=splits).version for folder in folders}) == 1


@pytest.mark.parametrize("by", [None, "id", "audio_path"])
def test_absolute_paths_from_a_new_folder_move_no_row(save, by):
    def held(folders):
        path = save("m.csv", "audio\n" + "".join(f"/data/{folder}/{n}.wav\n" for folder in folders for n in range(40)))
        return places(path, "audio_path", test={"share": 0.3, "by": by})

    assert held(["hi/clips"]).items() <= held(["hi/clips", "ta/clips", "en"]).items()


def test_ids_take_as_many_folders_as_tell_the_files_apart(read, save):
    paths = ["/d/hi/clips/1.wav", "/d/ta/clips/1.wav", "/d/ta/clips/2.wav", "/d/ta/clips/2.wav", "b/c/3.wav"]
    ids = [row["id"] for row in read(save("m.csv", "\n".join(["audio", *paths])))]
    assert ids == ["hi/clips/1.wav", "ta/clips/1.wav", "clips/2.wav", "clips/2.wav~2", "b/c/3.wav"]
    assert read(save("m.csv", f"audio\n{paths[0]}\n"), root="/d")[0]["id"] == "hi/clips/1.wav"
    alike = save("m.csv", "audio\n" + "".join(f"/d/{n}/audio/clip.wav\n" for n in range(30)))
    assert set(places(alike, test={"share": 0.3}).values()) == {"train", "test"}


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
@pytest.mark.parametrize("column", ["speaker", "reader"])
def test_no_row_moves_when_a_column_changes_its_type(save, suffix, column):
    def held(speakers):
        rows = [{"audio": f"{n}.wav", column: speaker} for n, speaker in enumerate(speakers)]
        return places(save(f"m.{suffix}", lines(rows, suffix)), test={"share": 0.2, "by": column})

    whole = list(range(1, 31))
    floats = list(map(float, whole))
    expected = held(whole)
    assert 2 < list(expected.values()).count("test") < 12
    for speakers in (floats, [*floats, "bob"], [*whole, "bob"], [*whole, 31.5], [f"{n}.00" for n in whole]):
        assert expected.items() <= held(speakers).items()


def polyglots(speakers):
    return [{"audio": f"{lang}/{s}.wav", "speaker": s, "lang": lang} for lang in speakers for s in speakers[lang]]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("share", [0.05, 0.45])
def test_each_language_is_on_every_side_and_each_speaker_on_one(save, seed, share):
    speakers = {"en": [f"e{n}" for n in range(200)], "hi": ["h1", "h2", "h3", "e1", "e2"], "cy": ["e3"]}
    holdout = {"share": share, "by": "speaker", "per": "lang", "seed": seed}
    found = reading(
        save("m.csv", lines(polyglots(speakers), "csv")), validation=holdout, test=holdout | {"share": 0.05}
    )
    sides = defaultdict(set)
    for row in found.rows.to_pylist():
        sides[row["lang"]].add(row[columns.SPLIT])
        sides[row["speaker"]].add(row[columns.SPLIT])
    assert sides.pop("cy") == {"train"}
    assert sides.pop("en") == {"train", "validation", "test"}
    assert sides.pop("hi") >= {"train", "validation"}
    assert all(len(splits) == 1 for splits in sides.values())
    assert any("no rows of lang 'cy'" in note for note in found.notes)


def test_per_only_adds_to_the_plain_hold_out_and_a_new_language_moves_no_row(save):
    speakers = {"en": [f"e{n}" for n in range(200)], "hi": ["h1", "h2", "h3"]}
    holdout = {"share": 0.05, "by": "speaker"}
    path = save("m.csv", lines(polyglots(speakers), "csv"))
    without, before = places(path, validation=holdout), places(path, validation=holdout | {"per": "lang"})
    assert [key[:2] for key in before if before[key] != without[key]] == ["hi"]
    path = save("m.csv", lines(polyglots({"ta": ["t1", "t2"]} | speakers)[::-1], "csv"))
    assert before.items() <= places(path, validation=holdout | {"per": "lang"}).items()


@pytest.mark.parametrize("audio", ["", "TOTAL"])
def test_a_rejected_totals_row_decides_no_type(tmp_path, audio):
    clips = write_clips(tmp_path, 3, seconds=0.1)
    rows = [{"audio": row["audio"], "votes": n, "snr": n + 0.5, "takes": n} for n, row in enumerate(clips)]
    totals = {"audio": audio, "votes": "three in all", "snr": "sum", "takes": 1.5}
    for suffix in ("csv", "jsonl"):
        (tmp_path / f"m.{suffix}").write_text(lines([*rows, totals], suffix))
        version = build(tmp_path, [], splits={"train": f"m.{suffix}"}, max_unreadable=0.5)
        kept = prep.load(version)["train"].select_columns(["votes", "snr", "takes"]).to_dict()
        assert json.dumps([kept["votes"], kept["snr"]]) == "[[0, 1, 2], [0.5, 1.5, 2.5]]"
        assert json.dumps(kept["takes"]) == "[0, 1, 2]"


@pytest.mark.parametrize("cells", [[1, 2], [1.0, 2.0], [1, 2.5]])
@pytest.mark.parametrize("is_array", [False, True])
def test_a_rejected_fraction_leaves_json_numbers_as_they_are_without_it(read, save, cells, is_array):
    def votes(rows):
        path = save("m.json", json.dumps(rows) if is_array else lines(rows, "jsonl"))
        return repr([row["votes"] for row in read(path)[:2]])

    rows = [{"audio": f"{n}.wav", "votes": cell} for n, cell in enumerate(cells)]
    assert votes([*rows, {"votes": 1.5}]) == votes(rows) == repr(pa.array(cells).to_pylist())


@pytest.mark.parametrize(
    ("mark", "cells", "expected"),
    [
        (",", ["3.5", '"1,250.75"', "12"], [3.5, 1250.75, 12]),
        (",", ["3.5", '"1,250"'], [3.5, 1250]),
        (";", ["3,5", "1.250,75", "2 000,5"], [3.5, 1250.75, 2000.5]),
        (",", ["3", "NA", "#N/A"], [3, None, None]),
        (",", ["3.5", "\u22122"], [3.5, -2]),
        (",", ["950", '"1,250"'], None),
        (",", ["555 123 456", "555 123 457"], None),
        (",", ["NA", "007"], None),
    ],
)
def test_grouped_digits_and_missing_values_leave_a_column_numeric(read, save, mark, cells, expected):
    rows = read(save("m.csv", f"audio{mark}n\n" + "".join(f"a.wav{mark}{cell}\n" for cell in cells)))
    assert [row["n"] for row in rows] == (expected or [cell.strip('"') for cell in cells])


@pytest.mark.parametrize("text", ['audio,duration,n\na.wav,1.5,"1,200"\n', "audio;duration;n\na.wav;1,5;1.200\n"])
def test_another_column_shows_what_marks_thousands(read, save, text):
    assert read(save("m.csv", text))[0]["n"] == 1200


def test_each_file_keeps_its_decimal_mark(read, save, tmp_path):
    save("a.csv", "audio;n\na.wav;1,5\n")
    save("b.csv", "audio,n\nb.wav,2.5\n")
    save("c.csv", "audio;n\nc.wav;3,5\n")
    assert [row["n"] for row in read(tmp_path / "*.csv")] == [1.5, 2.5, 3.5]


@pytest.mark.parametrize(("on_disk", "written"), [("NFD", "NFC"), ("NFC", "NFD")])
@pytest.mark.parametrize("name", ["José/0", "wav/café", "한국어/목소리"])
def test_a_name_is_found_in_either_unicode_form(read, save, on_disk, written, name):
    stored, listed = (unicodedata.normalize(form, name) for form in (on_disk, written))
    audio = save(f"{stored}.wav", "")
    save(f"{stored}.txt", "hello")
    (row,) = read(save("m.csv", f"audio,text_file\n{listed}.wav,{listed}.txt\n"))
    assert (row[columns.AUDIO_FILE], row["text"], row["id"]) == (str(audio), "hello", f"{name}.wav")


def test_a_name_that_is_on_disk_in_both_forms_means_the_one_written(read, save):
    files = [str(save(unicodedata.normalize(form, "é.wav"), "")) for form in ("NFC", "NFD")]
    assert [row[columns.AUDIO_FILE] for row in read(save("m.csv", "\n".join(["audio", *files])))] == files


@pytest.mark.parametrize(
    ("options", "gone"),
    [
        ({"column": "id", "none_of": ["a", "c"]}, "ac"),
        ({"column": "speaker", "none_of": "José"}, "ac"),
        ({"column": "id", "none_of": ["c"], "matches": "a"}, "bc"),
        ({"column": "id", "none_of": ["a", "c"], "apply_to": "training"}, "a"),
        ({"column": "room", "none_of": "hall"}, "a"),
    ],
)
def test_a_named_id_or_speaker_leaves_every_split(tmp_path, options, gone):
    speakers = ["José", "Ann", unicodedata.normalize("NFD", "José"), "Bo"]
    rows = [
        {"id": name, "text": "one", "speaker": speaker, "room": "hall" if name in "ac" else "lab"}
        for name, speaker in zip("abcd", speakers, strict=True)
    ]
    result = prep.run(write_pipeline(tmp_path, {"train": rows[:2], "test": rows[2:]}, [{"filter": options}]), workers=0)
    assert "".join(rejected(result)) == gone
    assert any("1 evaluation row(s)" in note for note in result.notes) == (options["column"] == "room")


def test_a_sorted_series_lands_on_its_own_rows():
    import pandas as pd

    ledger = Ledger(pa.table({columns.SPLIT: ["train"] * 3}), ["train"], 0)
    ledger.apply("mine", Outcome({"score": pd.Series([3, 1, 2]).sort_values()}))
    assert ledger.rows["score"].to_pylist() == [3, 1, 2]


def test_the_times_of_a_tsv_show_the_decimal_mark_of_its_other_columns(read, save):
    assert read(save("m.tsv", "audio\tduration\tsnr\na.wav\t1,75\t12,5\n"))[0]["snr"] == 12.5
    assert read(save("m.tsv", "audio\tduration\ttakes\na.wav\t2\t12,5\n"))[0]["takes"] == "12,5"
