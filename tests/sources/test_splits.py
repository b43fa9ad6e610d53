import pytest
from pydantic import ValidationError

from prep.core import columns
from prep.core.errors import PrepError
from prep.core.yaml_files import parse_yaml, plain
from prep.sources.discovery.prefixes import suggest_swap
from prep.sources.spec import Source
from prep.sources.splits import Split, read_splits


def reading(folder, limit=None, **splits):
    return read_splits(
        {name: Split.model_validate(split, context={"folder": folder}) for name, split in splits.items()}, limit
    )


def speakers_csv(numbers):
    return "audio,speaker\n" + "".join(f"{number}.wav,s{number // 3}\n" for number in numbers)


HELD_OUT = {"dev": {"from": "train", "share": 0.2, "by": "id"}, "test": {"from": "train", "share": 0.3}}


def test_held_out_splits_are_disjoint_in_proportion_and_stable(save, tmp_path):
    def assignment(numbers):
        save("m.csv", speakers_csv(numbers))
        return reading(tmp_path, train="m.csv", **HELD_OUT).rows.to_pylist()

    few, many = assignment(range(300)), assignment(reversed(range(9000)))
    where = {row["id"]: row[columns.SPLIT] for row in many}
    assert len(where) == len(many) == 9000
    assert all(where[row["id"]] == row[columns.SPLIT] for row in few)
    for name, share in (("dev", 0.2), ("test", 0.3)):
        assert list(where.values()).count(name) / 9000 == pytest.approx(share, abs=0.025)
    tested = {row["speaker"] for row in many if row[columns.SPLIT] == "test"}
    assert not tested & {row["speaker"] for row in many if row[columns.SPLIT] != "test"}


def test_the_hash_is_pinned(save, tmp_path):
    save("m.csv", speakers_csv(range(0, 30, 3)))
    rows = reading(tmp_path, train="m.csv", test=HELD_OUT["test"]).rows.to_pylist()
    assert [row["speaker"] for row in rows if row[columns.SPLIT] == "test"] == ["s2", "s5"]


def test_segments_of_a_recording_stay_together_by_default(save, tmp_path):
    save("m.csv", "audio,offset,duration\n" + "".join(f"{n // 5}.wav,{n % 5},1\n" for n in range(200)))
    rows = reading(tmp_path, train="m.csv", test=HELD_OUT["test"]).rows
    assert len(rows.group_by([columns.AUDIO_PATH, columns.SPLIT]).aggregate([])) == 40


@pytest.mark.parametrize(
    ("split", "cause"),
    [
        ({"from": "trian", "share": 0.1}, "Did you mean 'train'"),
        ({"from": "train", "share": 0.1, "by": "speker"}, "Did you mean 'speaker'"),
        ({"from": "train", "share": 1e-9}, "would take none of the 3 groups"),
    ],
)
def test_a_holdout_that_cannot_work_says_why(save, tmp_path, split, cause):
    save("m.csv", speakers_csv(range(9)))
    with pytest.raises(PrepError, match=cause):
        reading(tmp_path, train="m.csv", test=split)


def test_globs_lists_and_limits_keep_order(save, tmp_path):
    folder = save("odd [1]/p10.csv", "audio,n\nb.wav,1.5\n").parent
    save("odd [1]/p2.csv", "audio,n,k\na.wav,1,5\n")
    save("odd [1]/q.jsonl", '{"audio": "c.wav", "k": "five"}\n{"text": "alone"}\n')
    found = reading(folder, train=["p*.csv", {"path": "q.jsonl"}], test="p{2,10}.csv")
    rows = found.rows.to_pydict()
    assert rows[columns.AUDIO_PATH] == ["a.wav", "b.wav", "c.wav", None, "a.wav", "b.wav"]
    assert (rows["n"][:3], rows["k"][:3]) == ([1.0, 1.5, None], ["5", None, "five"])
    assert rows[columns.PROBLEM][3] == "no_media"
    assert [entry["rows"] for entry in found.inputs] == [1, 1, 2, 1, 1]
    assert reading(folder, 3, train=["p*.csv", "q.jsonl"]).rows["id"].to_pylist() == ["a.wav", "b.wav", "c.wav"]
    with pytest.raises(PrepError, match=r"Did you mean 'q\.jsonl'"):
        reading(folder, train="q.json")


@pytest.mark.parametrize(
    ("name", "training"),
    [
        *((name, True) for name in ("train", "trainval", "latest")),
        *((name, False) for name in ("dev-clean", "myTest", "x_val2", "held_out", "holdout")),
    ],
)
def test_a_name_says_whether_a_split_trains(name, training):
    assert Split.model_validate("m.csv").is_training(name) == training
    assert Split.model_validate([{"path": "m.csv", "training": not training}]).is_training(name) != training


@pytest.mark.parametrize(
    ("split", "place", "cause"),
    [
        ({"path": "m.csv", "fromat": "table"}, ("fromat",), "'format'"),
        (["m.csv", {"path": "m.csv", "format": "kald"}], (1, "format"), "'kaldi'"),
        ({"path": "m.csv", "columns": {"txt": "x"}}, ("columns", "txt"), "'text'"),
        ({"from": "train", "share": 5}, ("share",), "less than 1"),
        ({"path": "m.csv", "encoding": "ansi-ish"}, ("encoding",), "cp1252"),
        ([], (), "needs either"),
    ],
)
def test_a_mistake_is_located_as_it_was_written(split, place, cause):
    with pytest.raises(ValidationError) as caught:
        Split.model_validate(split)
    (error,) = caught.value.errors()
    assert error["loc"] == place
    assert cause in error["msg"]


@pytest.mark.parametrize("split", [["a.csv", {"path": "b", "columns": {"end": None}}], HELD_OUT["dev"]])
def test_a_resolved_split_validates_again(split):
    split = Split.model_validate(split)
    assert Split.model_validate(split.model_dump(mode="json")) == split


def test_a_slip_in_a_path_is_not_taken_for_a_hub_name(tmp_path):
    (tmp_path / "lists").mkdir()
    paths = ["openslr/librispeech_asr", "data/speech", "mine/train", "lists/speech", "mine/m.csv"]
    sources = [Source.model_validate(path, context={"folder": tmp_path}) for path in paths]
    assert [source.path for source in sources] == [f"hf://datasets/{paths[0]}", *(f"{tmp_path}/{p}" for p in paths[1:])]


@pytest.mark.parametrize(
    ("manifest", "text", "option"),
    [
        ("lists/m.csv", "audio\n/mnt/old/wav/s1/a.wav\n/mnt/old/wav/s1/b.wav\n", "swap_prefix"),
        ("lists/m.csv", "audio\nC:\\old\\wav\\s1\\a.wav\nC:\\old\\wav\\s1\\b.wav\n", "swap_prefix"),
        ("lists/m.csv", "audio\ns1/a.wav\ns1/b.wav\n", "root"),
        ("lists/m.csv", "audio\na.wav\nb.wav\n", "root"),
        ("lists/train.tsv", "/mnt/old/wav\ns1/a.wav\t16000\ns1/b.wav\t16000\n", "swap_prefix"),
    ],
)
def test_the_suggested_setting_finds_the_files(read, save, manifest, text, option):
    files = [str(save(f"wav/s1/{name}.wav", "")) for name in "ab"]
    path = save(manifest, text)
    sentence = suggest_swap([row[columns.AUDIO_FILE] for row in read(path)], str(path))
    setting = plain(parse_yaml(sentence.split("`")[1], "advice"))
    assert list(setting) == [option]
    assert [row[columns.AUDIO_FILE] for row in read(path, **setting)] == files


def test_no_setting_is_suggested_for_a_file_that_is_just_gone(save, tmp_path):
    save("other_corpus/a.wav", "")
    assert suggest_swap([f"{tmp_path}/corpus/a.wav"], str(save("corpus/m.csv", "audio\na.wav\n"))) is None


def test_a_pipeline_file_can_set_whole_recordings(save, tmp_path):
    lines = "".join(f"{number % 10}.wav,{number},1\n" for number in range(200))
    save("m.csv", "audio,offset,duration\n" + lines)

    def shared_files(**option):
        rows = reading(tmp_path, train="m.csv", dev={"from": "train", "share": 0.3, "by": "id", **option}).rows
        files = {split: set() for split in ("train", "dev")}
        for row in rows.to_pylist():
            files[row[columns.SPLIT]].add(row[columns.AUDIO_FILE])
        return files["train"] & files["dev"]

    assert shared_files() == shared_files(whole_recordings=True) == set()
    assert shared_files(whole_recordings=False)
