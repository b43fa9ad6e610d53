"""Manifests whose plain reading would be wrong without a word."""

import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from corpora import build, write_clips

import prep
from prep.config.init.template import pipeline_text
from prep.core import columns
from prep.core.errors import PrepError
from prep.core.yaml_files import parse_yaml, plain
from prep.export.writing import export_version
from prep.sources.discovery.survey import survey_corpus
from prep.sources.splits import Split, read_splits

MARKED = "audio,{}\na.wav,train\nb.wav,test\nc.wav,\n"


def jsonl(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def values(rows, name):
    return [row.get(name) for row in rows]


def initial(folder):
    text = pipeline_text(survey_corpus(str(folder)), "c", folder)
    return plain(parse_yaml(text, "pipeline")), text


def ids_by_split(folder):
    splits = initial(folder)[0]["splits"]
    rows = read_splits({name: Split.model_validate(s, context={"folder": folder}) for name, s in splits.items()}).rows
    return dict(zip(rows["id"].to_pylist(), rows[columns.SPLIT].to_pylist(), strict=True))


def test_a_text_column_of_paths_is_read_from_its_files(read, save):
    save("w/0.txt", "hello there\n")
    path = save("m.csv", "audio,text\nw/0.wav,w/0.txt\nw/1.wav,w/1.txt\n")
    for options in ({}, {"columns": {"text": "text"}}):
        rows = read(path, **options)
        assert values(rows, "text") == ["hello there", None]
        assert values(rows, columns.PROBLEM) == [None, "missing_transcript"]
    assert values(read(path, columns={"text_file": None}), "text") == ["w/0.txt", "w/1.txt"]
    assert read(save("n.csv", "audio,text\na.wav,open a.txt\nb.wav,close it\n"))[0]["text"] == "open a.txt"
    with pytest.raises(PrepError, match=r"w/0\.TextGrid.*text_file: transcript"):
        read(save("o.csv", "audio,transcript\nw/0.wav,w/0.TextGrid\n"))


def test_counts_and_timings_are_no_transcript(read, save):
    path = save("m.csv", "audio,words,label\na.wav,3,hello there you\n")
    (row,) = read(path)
    assert (row.get("text"), row["words"]) == (None, 3)
    assert read(path, columns={"text": "words"})[0]["text"] == "3"
    assert read(save("n.csv", "audio,sentence,transcript\na.wav,12,hello\n"))[0]["text"] == "hello"
    assert read(save("digits.csv", "audio,text\na.wav,3\n"))[0]["text"] == "3"
    (row,) = read(save("m.jsonl", jsonl({"audio": "a.wav", "words": [{"word": "a", "start": 0}]})))
    assert (row.get("text"), row["words"]) == (None, [{"word": "a", "start": 0}])


@pytest.mark.parametrize("beside", [[], [{"audio": "z.wav", "text": '["as", "written"]'}]])
@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"audio": {"path": "a.wav", "bytes": None}, "text": ["one"]}, ("a.wav", "one", None)),
        ({"audio": ["a.wav"], "text": "one"}, ("a.wav", "one", None)),
        ({"audio": "a.wav", "text": ["one", "two"]}, ("a.wav", None, "malformed")),
        ({"audio": "a.wav", "text": {"en": "one"}}, ("a.wav", None, "malformed")),
        ({"audio": ["a.wav", "b.wav"], "text": "one"}, (None, "one", "malformed")),
        ({"audio": {"path": "a.wav", "start": 2}, "text": "one"}, (None, "one", "malformed")),
        ({"audio": {"array": [0.5] * 999}, "text": "one"}, (None, "one", "malformed")),
    ],
)
def test_objects_and_lists_never_pass_for_a_path_or_a_transcript(read, save, record, expected, beside):
    row, *others = read(save("m.jsonl", jsonl(record, *beside)))
    assert (row["audio_path"], row["text"], row.get(columns.PROBLEM)) == expected
    assert len(row.get(columns.PROBLEM_DETAIL) or "") < 200
    assert values(others, "text") == values(beside, "text")


def test_a_list_of_words_is_joined(read, save):
    assert read(save("m.jsonl", jsonl({"audio": "a.wav", "words": ["one", "two"]})))[0]["text"] == "one two"


def test_a_version_as_a_source_names_the_export(read, tmp_path):
    version = build(tmp_path, write_clips(tmp_path, 2), ["load_audio"]).path
    prep.load(version).save_to_disk(tmp_path / "saved")
    for path in (version, version / "splits/train", tmp_path / "saved"):
        for reader in (read, lambda path: survey_corpus(str(path))):
            with pytest.raises(PrepError, match=r"prep export .*--raw"):
                reader(path)


@pytest.mark.parametrize("column", ["split", "subset"])
@pytest.mark.parametrize(("split", "fitting"), [("train", ["a.wav", "c.wav"]), ("dev", ["b.wav", "c.wav"])])
def test_rows_marked_for_the_other_use_stop_the_run_with_advice_that_works(read, save, column, split, fitting):
    path = save("m.csv", MARKED.format(column))
    with pytest.raises(PrepError, match=rf"m\.csv: its column '{column}' marks") as caught:
        read_splits({split: Split.model_validate(path)})
    some, every = (plain(parse_yaml(advice, "advice")) for advice in re.findall("`(.*?)`", str(caught.value)))
    assert values(read(path, **some), "id") == fitting
    assert len(read(path, **every)) == 3


def test_marks_count_across_the_files_of_a_glob(read, save, tmp_path):
    save("a.csv", "audio,split\na.wav,train\n")
    save("b.csv", "audio,split\nb.wav,test\n")
    with pytest.raises(PrepError, match="where:"):
        read(tmp_path / "*.csv")


@pytest.mark.parametrize(
    ("split", "marks"),
    [("train", ["test"] * 2), ("train", ["train", "extra"]), ("test", ["dev", "test"]), ("train", [1, 2])],
)
def test_marks_that_mix_nothing_are_read(save, split, marks):
    path = save("m.jsonl", jsonl(*({"audio": "a.wav", "split": mark} for mark in marks)) + "{\n")
    assert len(read_splits({split: Split.model_validate(path)}).rows) == 3


def test_a_new_division_overrules_an_older_one(read, save):
    assert len(read(save("m.csv", "audio,split,subset\na.wav,train,dev-clean\nb.wav,train,train-other\n"))) == 2


def test_an_export_is_read_whatever_its_rows_were_marked(read, tmp_path):
    rows = [row | {"split": mark} for row, mark in zip(write_clips(tmp_path, 2), ["train", "dev"], strict=True)]
    source = {"path": "m.jsonl", "where": {"split": ["train", "dev"]}}
    (tmp_path / "m.jsonl").write_text(jsonl(*rows))
    (tmp_path / "p.yaml").write_text(json.dumps({"splits": {"train": source}, "stages": ["load_audio"]}))
    export_version(prep.run(tmp_path / "p.yaml", workers=1).path, tmp_path / "out", format="nemo")
    assert values(read(tmp_path / "out/train_manifest.json"), "split") == ["train", "dev"]
    assert set(ids_by_split(tmp_path / "out").values()) == {"train"}


@pytest.mark.parametrize("name", ["all.csv", "train.csv", "metadata.csv"])
def test_init_parts_the_rows_by_their_marks(save, tmp_path, name):
    save(name, MARKED.format("split"))
    assert ids_by_split(tmp_path) == {"a.wav": "train", "b.wav": "test"}
    assert any("Left out the rows" in warning for warning in survey_corpus(str(tmp_path)).warnings)
    save(name, "audio,split\na.wav,\nb.wav,test\n")
    assert ids_by_split(tmp_path) == {"a.wav": "train", "b.wav": "test"}


@pytest.mark.parametrize("test", ["audio,text\nb.wav,two\nc.wav,\n", "audio\nb.wav\n"])
def test_init_tokenizes_if_training_rows_have_text_and_else_says_why_not(save, tmp_path, test):
    save("test.csv", test)
    save("train.csv", "audio,text\na.wav,one\n")
    assert {"clean_text", "tokenize"} <= {name for stage in initial(tmp_path)[0]["stages"] for name in stage}
    save("train.csv", "audio,text\na.wav,one\nb.wav,\nc.wav,\n")
    assert re.search(r"# - tokenize.*many rows have no text", initial(tmp_path)[1])


def test_a_lhotse_custom_mapping_passes_through_and_a_reference_does_not(read, save):
    source = {"type": "file", "source": "a.wav", "channels": [0]}
    recording = {"id": "a", "sources": [source], "sampling_rate": 16000, "duration": 1}
    array = {"storage_type": "numpy_files", "storage_path": "x", "storage_key": "a.npy", "shape": [1]}
    custom = {"meta": {"a": 0}, "clean": recording, "vector": array, "frames": {"array": array, "temporal_dim": 0}}
    cut = {"id": "a", "duration": 1, "supervisions": [], "recording": recording, "custom": custom}
    (row,) = read(save("cuts.jsonl", jsonl(cut)))
    assert {key: row[key] for key in custom if key in row} == {"meta": {"a": 0}}


def test_the_names_of_embedded_audio_move_no_root(save, tmp_path):
    save("w/0.wav", "")
    path = save("out/train/m.parquet", "")
    pq.write_table(pa.table({"id": ["w/0.wav"], "audio": [[0.0, 0.5]], "sampling_rate": [16000]}), path)
    assert read_splits({"train": Split.model_validate(path)}).notes == []


@pytest.mark.parametrize("more_segments", [0, 9])
def test_a_row_without_an_offset_is_whole_only_if_it_can_be(read, save, more_segments):
    lines = ["a.wav,n/a,2", "a.wav,,3", "a.wav,5,2", "a.wav,,6.98", "a.wav,,", "b.wav,,1", "b.wav,,4", "b.wav,-9,20"]
    rows = read(save("m.csv", "\n".join(["audio,offset,duration", *lines, *["c.wav,8,1"] * more_segments])))
    assert values(rows, columns.PROBLEM) == ["bad_span"] * 2 + [None] * 5 + ["bad_span"] + [None] * more_segments
    assert "no offset" in rows[0][columns.PROBLEM_DETAIL]
