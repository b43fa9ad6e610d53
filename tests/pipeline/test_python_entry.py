"""`prep.run` on mappings: tables and versions as sources, and stages as objects."""

import json
import logging
import subprocess
import sys
import threading
from pathlib import Path
from typing import ClassVar

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import soundfile
from corpora import build, command, rejected, write_clips, write_pipeline
from pydantic import SecretStr
from store.projects import call, call_json
from video.footage import numbered, write_video

import prep
from prep import PrepError
from prep.stages.clean_text import CleanText
from prep.store.loading.features import Payload

STAGES = ["clean_text", "load_audio", "tokenize"]
SCRIPT = """
import prep, pyarrow as pa

class Short(prep.RowExtractor):
    version = 1
    measurements = {"peak": pa.float32()}

    def inputs(self):
        return ["audio"]

    def extract(self, values):
        if len(values["audio"]) > 8500:
            raise prep.Unreadable("long", "too long")
        return prep.Extracted(None, {"peak": abs(values["audio"]).max()})

if __name__ == "__main__":
    pipeline = {"splits": {"train": "train.jsonl"}, "stages": ["load_audio", Short()], "max_unreadable": 1}
    made = prep.run(pipeline, workers=1)
    print(made.version, made.splits["train"]["rejected"], sum(made.computed.values()))
"""


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(train, stages=STAGES, workers=0, **settings):
    return prep.run({"splits": {"train": train}, "stages": stages, **settings}, workers=workers)


def embedded(rows):
    cells = [{"bytes": Path(row["audio"]).read_bytes(), "path": row["audio"]} for row in rows]
    features = datasets.Features(id=datasets.Value("string"), audio=datasets.Audio(), text=datasets.Value("string"))
    table = pa.Table.from_pylist([row | {"audio": cell} for row, cell in zip(rows, cells, strict=True)])
    return datasets.Dataset(table.cast(features.arrow_schema), datasets.DatasetInfo(features=features))


TABLES = {
    "path": lambda rows: Path("train.jsonl"),
    "frame": pd.DataFrame,
    "indexed frame": lambda rows: pd.DataFrame(rows).set_index("id"),
    "sorted frame": lambda rows: pd.DataFrame(rows[::-1]).sort_values("id").astype({"text": "category"}),
    "frame of paths": lambda rows: pd.DataFrame([row | {"audio": Path(row["audio"]).absolute()} for row in rows]),
    "arrow": pa.Table.from_pylist,
    "dataset": datasets.Dataset.from_list,
    "selected and embedded": lambda rows: embedded([rows[0] | {"id": "other"}, *rows[::-1]]).select([4, 3, 2, 1]),
    "several": lambda rows: [pd.DataFrame(rows[:1]), {"path": pa.Table.from_pylist(rows[1:2])}, embedded(rows[2:])],
    "with options": lambda rows: {"path": pd.DataFrame(rows).rename(columns={"text": "x"}), "columns": {"text": "x"}},
}


@pytest.fixture(scope="module")
def from_command(tmp_path_factory):
    folder = tmp_path_factory.mktemp("command")
    rows = write_clips(folder, 4)
    rows[2]["text"] = ""
    done = command("run", write_pipeline(folder, rows, STAGES), "--json", "--workers", 0)
    return json.loads(done.stdout)["version"]


@pytest.mark.parametrize("kind", TABLES)
def test_the_same_rows_give_the_commands_id_and_are_decoded_once(kind, from_command, tmp_path):
    rows = write_clips(tmp_path, 4)
    rows[2]["text"] = ""
    write_pipeline(tmp_path, rows)
    first, again = (run(TABLES[kind](rows)) for _ in range(2))
    assert (first.version, first.decoded["audio"]) == (from_command, 4)
    assert (again.version, again.decoded["audio"], again.new) == (from_command, 0, False)
    assert list(tmp_path.glob("build/tmp/*/*.arrow")) == []


def test_editing_the_text_of_embedded_audio_decodes_nothing(tmp_path):
    rows = write_clips(tmp_path, 3)
    first = run(embedded(rows), workers=2)
    edited = run(embedded([row | {"text": "other"} for row in rows[::-1]]), workers=2)
    assert (first.decoded["audio"], edited.decoded["audio"]) == (3, 0)
    row = prep.load(edited)["train"][0]
    assert row["text"] == "other"
    assert np.array_equal(row["audio"], soundfile.read("2.wav", dtype="float32")[0])


def test_a_rejected_row_is_found_by_its_number_in_the_table(tmp_path):
    rows = write_clips(tmp_path, 3)
    rows[1]["audio"], rows[2]["text"] = "gone.wav", float("nan")
    lines = rejected(run(pd.DataFrame(rows), max_unreadable=1))
    assert {name: (Path(line["source"]).name, line["reason"]) for name, line in lines.items()} == {
        "clip1": ("<splits.train>:2", "missing"),
        "clip2": ("<splits.train>:3", "empty_text"),
    }


def test_the_callers_mapping_is_left_alone_and_overrides_apply(tmp_path):
    frame = pd.DataFrame(write_clips(tmp_path, 2))
    given = {"splits": {"train": frame}, "stages": ("load_audio",)}
    made = prep.run(given, overrides={"load_audio.sample_rate": 8000}, workers=0)
    assert prep.load(made)["train"].features["audio"].sampling_rate == 8000
    assert given["stages"] == ("load_audio",)
    assert given["splits"]["train"] is frame


def test_a_table_can_override_a_files_split(tmp_path):
    rows = write_clips(tmp_path, 3)
    pipeline = write_pipeline(tmp_path, rows)
    made = prep.run(pipeline, overrides={"splits.train": embedded(rows[:1])}, workers=0)
    assert list(prep.load(pipeline)["train"]["id"]) == ["clip0"] == list(prep.load(made)["train"]["id"])


ROW = {"id": ["a"], "text": ["one"]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"stages": [{"load_audio": {"sample_rate": "x"}}]}, r"^stages\.0\.load_audio\.sample_rate: should be .* 'x'"),
        ({"stages": ["clean_text", "load_audi"]}, r"^stages\.1: unknown stage .* 'load_audio'"),
        ({"stages": [len]}, r"^stages\.0: a stage is a name"),
        ({"stages": [prep.Stage]}, r"^stages\.0: Stage lacks the method run"),
        ({"stages": ["load_audio"]}, r"^stages\.0: load_audio needs the column"),
        ({"stage": []}, r"^stage: unknown option 'stage'\. Did you mean 'stages'"),
        ({"splits": None}, r"^splits: `splits:` is missing"),
        ({"splits": {"train": {"path": pa.table(ROW), "colums": {}}}}, r"^splits\.train\.colums: .* 'columns'"),
        ({"splits": {"train": {"path": pa.table(ROW), "split": "a"}}}, r"^splits\.train: `split` is an option for"),
        ({"splits": {"train": pd.DataFrame(ROW)["text"]}}, r"^splits\.train: this Series is no table"),
        ({"splits": {"train": pd.DataFrame([[1, 2]], columns=["a", "a"])}}, r"^splits\.train: .* two columns"),
        ({"splits": {"train": pd.DataFrame(ROW | {"x": [object()]})}}, r"^splits\.train: .* 'x', whose row 1"),
        ({"splits": {"train": datasets.DatasetDict(a=datasets.Dataset.from_dict(ROW))}}, "holds the splits a"),
        ({"splits": {"train": datasets.Dataset.from_dict(ROW).with_transform(dict)}}, "has a transform"),
        ({"splits": {"train": datasets.Dataset.from_dict(ROW).to_iterable_dataset()}}, "without streaming"),
        ({"splits": {"train": "mine@0123"}}, r"^splits\.train: .*mine"),
    ],
)
def test_a_mistake_names_its_key(change, message):
    with pytest.raises(PrepError, match=message):
        prep.run({"splits": {"train": pa.table(ROW)}} | change, workers=0)


def test_a_built_in_stage_as_an_object_is_the_same_stage(tmp_path):
    frame = pd.DataFrame(write_clips(tmp_path, 2))
    by_object = run(frame, [CleanText(case="upper")])
    assert by_object.version == run(frame, [{"clean_text": {"case": "upper"}}]).version
    assert list(json.loads((by_object.path / "version.json").read_text())["pipeline"]["stages"][0]) == ["clean_text"]
    with pytest.raises(PrepError, match="that stage is an object"):
        prep.run({"splits": {"train": frame}, "stages": [CleanText()]}, overrides={"clean_text.case": "lower"})


def test_a_class_from_a_script_gives_the_id_of_the_file_that_names_it(tmp_path):
    (tmp_path / "my_script.py").write_text(SCRIPT)
    pipeline = write_pipeline(tmp_path, write_clips(tmp_path, 3), ["load_audio", "my_script:Short"], max_unreadable=1)

    def python(*arguments):
        return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True).stdout.split()

    version, lost, _ = python("my_script.py")
    assert (version, lost) == (call_json("run", pipeline, "--workers", 0)["version"], "1")
    # As in a notebook, this class has no file.
    assert [python("-c", SCRIPT)[1:] for _ in range(2)] == [["1", "3"], ["1", "0"]]


class Scaled(prep.RowExtractor):
    version = 1
    measurements = {"scaled": pa.float64()}  # noqa: RUF012
    factor: prep.PipelinePath = Path("factor.txt")
    token: SecretStr = SecretStr("")

    def inputs(self):
        return ["duration"]

    def extract(self, values):
        return prep.Extracted(None, {"scaled": float(self.factor.read_text()) * values["duration"]})


def test_an_object_that_is_used_again_sees_its_edited_file_and_keeps_its_secret(tmp_path):
    stage, table = Scaled(token="hunter2hunter2"), pa.table(ROW | {"duration": [1.5]})
    assert stage.own_code
    for factor in (2, 4):
        (tmp_path / "factor.txt").write_text(str(factor))
        assert prep.load(run(table, [stage]))["train"][0]["scaled"] == 1.5 * factor
    assert not [path for path in tmp_path.glob("build/**/*") if path.is_file() and b"hunter2" in path.read_bytes()]


class Marked(prep.RowExtractor):
    version = 1
    measurements: ClassVar = {"mark": pa.int64()}
    _mark: int

    def __init__(self, mark):
        super().__init__()
        self._mark = mark

    def inputs(self):
        return ["audio"]

    def extract(self, values):
        return prep.Extracted(None, {"mark": self._mark})


def test_an_objects_private_attributes_are_part_of_its_key(tmp_path):
    frame = pd.DataFrame(write_clips(tmp_path, 1))
    results = [run(frame, ["load_audio", Marked(mark)]) for mark in (1, 2, 1)]
    assert [prep.load(result)["train"][0]["mark"] for result in results] == [1, 2, 1]
    assert sum(results[2].computed.values()) == 0
    with pytest.raises(PrepError, match="Set it in `setup`"):
        run(frame, ["load_audio", Marked(threading.Lock())])


def test_a_class_from_inside_a_function_reaches_the_workers(tmp_path):
    class Length(prep.RowExtractor):
        version = 1
        measurements = {"letters": pa.int64()}  # noqa: RUF012

        def inputs(self):
            return ["text"]

        def extract(self, values):
            return prep.Extracted(None, {"letters": len(values["text"])})

    assert prep.load(run(pa.table(ROW), [Length()], workers=1))["train"][0]["letters"] == 3


def test_a_stages_path_and_its_default_start_from_the_pipeline(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "paths_stage.py").write_text(
        "import prep\n"
        "class Note(prep.Stage):\n"
        "    given: prep.PipelinePath | None = None\n"
        "    usual: prep.PipelinePath = 'b.txt'\n"
        "    def run(self, rows):\n"
        "        return prep.Outcome(notes=[str(self.given), str(self.usual)])\n"
    )
    made = build(folder, [{"text": "one"}], [{"paths_stage:Note": {"given": "a.txt"}}])
    assert list(made.notes) == [str(folder / "a.txt"), str(folder / "b.txt")]


@pytest.mark.parametrize("dtype", ["int16", "flac", "float32"])
def test_a_version_is_a_source_by_each_of_its_names(dtype, tmp_path):
    rows = write_clips(tmp_path, 4)
    stages = [{"load_audio": {"dtype": dtype, "sample_rate": 8000}}]
    first = build(tmp_path, {"train": rows[:3], "test": rows[3:]}, stages)
    prep.load(first).save_to_disk("saved")
    for path in tmp_path.glob("*.wav"):
        path.unlink()
    names = [first, "pipeline.yaml", "corpus@latest", f"build/corpus@{first.version[:8]}"]
    splits = [{"train": name, "test": name} for name in names]
    splits += [prep.load(first), prep.load(first, details=True), prep.load("saved")]
    made = [prep.run({"splits": each, "stages": stages}, workers=0) for each in splits]
    assert {each.version for each in made} == {first.version}
    assert [each.decoded["audio"] for each in made] == [4, 0, 0, 0, 0, 0, 0]


def test_segments_of_a_version_are_cut_once(tmp_path):
    write_clips(tmp_path, 1, seconds=2)
    rows = [{"audio": "0.wav", "offset": 0.5, "duration": 0.25}, {"audio": "0.wav", "offset": 1.5, "end": -1}]
    samples = soundfile.read("0.wav", dtype="float32")[0]
    for stages in ([], ["load_audio"]):
        made = prep.load(run(build(tmp_path, rows, stages), ["load_audio"]))["train"]
        assert np.array_equal(made[0]["audio"], samples[8000:12000])
        assert np.array_equal(made[1]["audio"], samples[24000:])


class Halve(prep.Cutter):
    keep: tuple[str, ...] = ("source_clip",)

    def run(self, rows):
        return prep.Outcome(segments=[[{"offset": at, "duration": 0.05} for at in (0, 0.05)]] * len(rows))


@pytest.mark.parametrize("way", ["version", "loaded", "twice", "mapped", "cut again"])
def test_segments_of_a_version_stay_with_their_recording_in_a_hold_out(tmp_path, way):
    write_clips(tmp_path, 6)
    rows = [
        {"audio": f"{clip}.wav", "offset": part / 10, "duration": 0.1, "source_clip": clip}
        | ({} if way == "mapped" else {"id": f"{part}-{clip}"})
        for clip in range(6)
        for part in range(5)
    ]
    source = run(pd.DataFrame(rows), ["load_audio"])
    if way == "cut again":
        source = run(run(pd.DataFrame(rows).drop(columns="id"), ["load_audio"]), [Halve(), "load_audio"])
    if way == "twice":
        source = run(source, ["load_audio"])
    if way != "version":
        source = prep.load(source)["train"]
    if way == "mapped":
        source = source.map(lambda row: {"audio": row["audio"] / 2})
    splits = {"train": source, "validation": {"from": "train", "share": 0.5}}
    made = prep.load(prep.run({"splits": splits, "stages": ["load_audio"]}, workers=0))
    assert not set(made["train"]["source_clip"]) & set(made["validation"]["source_clip"])
    assert len(made["train"]) + len(made["validation"]) == (60 if way == "cut again" else 30)


def test_a_manifest_keeps_columns_that_only_cutting_and_merging_make():
    rows = [{"id": "a", "text": "one", "recording": "studio", "segments": 2, "values": "none"}]
    assert prep.load(run(pd.DataFrame(rows), []))["train"].to_list() == rows


def test_rows_in_a_list_are_refused_in_one_line():
    with pytest.raises(PrepError, match=r"^splits\.train: .* DataFrame\.$"):
        run([{"text": "one"}, {"text": "two"}])


def test_a_class_from_standard_input_reaches_spawned_workers(tmp_path):
    (tmp_path / "train.jsonl").write_text(json.dumps(write_clips(tmp_path, 1)[0]))
    script = f"from prep.executors import local\nlocal.START_METHOD = 'spawn'\n{SCRIPT}"
    done = subprocess.run([sys.executable, "-"], input=script, capture_output=True, text=True, check=False)
    assert done.stdout.split()[1:] == ["0", "2"], done.stderr


def test_a_loaded_split_is_read_as_its_user_left_it(tmp_path):
    loaded = prep.load(build(tmp_path, write_clips(tmp_path, 4)))["train"]
    loaded = loaded.map(lambda row: {"copy": row["audio"]}, features=datasets.Features(loaded.features, copy=Payload()))
    changed = loaded.select([3, 1]).map(lambda row: {"audio": row["audio"][:4000], "text": row["text"].upper()})
    made = run([changed, loaded.select([0])], ["load_audio"])
    rows = list(prep.load(made)["train"])
    assert [(row["text"], row["duration"]) for row in rows] == [
        ("CLIP, 3!", 0.25),
        ("CLIP, 1!", 0.25),
        ("Clip, 0!", 0.5),
    ]
    assert np.array_equal(rows[0]["audio"], loaded[3]["audio"][:4000])
    assert any("Left out the version's column(s) copy" in note for note in made.notes)


def test_a_versions_audio_is_not_dropped_in_silence(tmp_path):
    first = build(tmp_path, write_clips(tmp_path, 1))
    for source in (first, prep.load(first)["train"]):
        assert run(source, ["clean_text"]).notes == ["The version's audio is not kept. Add load_audio to keep it."]
    assert run(first, ["load_audio"]).notes == []


def test_a_versions_video_keeps_its_frames_and_rate(tmp_path):
    write_video(tmp_path / "a.mp4", numbered(10), fps=20)
    stages = [{"load_video": {"size": [32, 48], "fps": 20}}]
    first = build(tmp_path, [{"id": "a", "video": "a.mp4"}], stages)
    assert {run(source, stages).version for source in (first, prep.load(first)["train"])} == {first.version}


def test_a_versions_commands_run_only_if_the_new_source_allows_them(tmp_path):
    write_clips(tmp_path, 1)
    (tmp_path / "kaldi").mkdir()
    (tmp_path / "kaldi/wav.scp").write_text(f"a cat {tmp_path}/0.wav | cat |\n")
    first = run({"path": "kaldi", "allow_commands": True}, [])
    with pytest.raises(PrepError, match="allow_commands"):
        run(first, ["load_audio"])
    assert run({"path": first, "allow_commands": True}, ["load_audio"]).splits["train"]["kept"] == 1


def test_a_file_whose_source_moves_on_is_out_of_date_and_gc_spares_that_source(tmp_path):
    rows = write_clips(tmp_path / "a", 3)
    first = build(tmp_path / "a", rows)
    second = write_pipeline(tmp_path / "b", [], splits={"train": "../a/pipeline.yaml"})
    assert prep.run(second, workers=0).splits["train"]["kept"] == 3
    build(tmp_path / "a", rows[:2])
    with pytest.warns(prep.OutOfDate, match="is now the version"):
        prep.load(second)
    assert call_json("gc", tmp_path / "a/build", "--keep-last", 1)["deleted"] == []
    assert prep.run(second, workers=0).splits["train"]["kept"] == 2
    assert call_json("gc", tmp_path / "a/build", "--keep-last", 1)["deleted"] == [f"corpus@{first.version}"]


def test_a_pipeline_cannot_read_its_own_latest(tmp_path):
    build(tmp_path, write_clips(tmp_path, 1))
    for name in ("pipeline.yaml", "corpus@latest"):
        with pytest.raises(PrepError, match="its own latest"):
            prep.run(write_pipeline(tmp_path, [], splits={"train": name}))


def test_a_mapping_never_takes_over_a_files_versions(tmp_path):
    rows = write_clips(tmp_path, 4)
    pipeline = write_pipeline(tmp_path, rows)
    older = run("train.jsonl", ["load_audio", "clean_text"], name="corpus")
    with pytest.raises(PrepError, match="has built no version"):
        prep.load(pipeline)
    files = prep.run(pipeline, workers=0)
    newer = run(pd.DataFrame(rows[:1]), name="corpus")
    assert len(prep.load(pipeline)["train"]) == 4
    with pytest.warns(prep.OutOfDate, match="a mapping that prep.run got"):
        assert len(prep.load("corpus@latest")["train"]) == 1
    assert call_json("gc", pipeline, "--keep-last", 1)["deleted"] == []
    prep.run(pipeline, workers=0)
    assert call_json("gc", "--keep-last", 1)["deleted"] == [f"corpus@{older.version}"]
    assert files.path.is_dir()
    assert newer.path.is_dir()


def test_the_guard_spares_media_that_a_table_named(tmp_path):
    exported = prep.export_version(build(tmp_path, write_clips(tmp_path, 2)), "out", "nemo", workers=0)
    made = run(pd.DataFrame({"audio": sorted(exported.path.rglob("*.wav"))}), ["load_audio"])
    with pytest.raises(PrepError, match="is a source"):
        prep.export_version(made, "out", "nemo", workers=0)


def test_the_library_logs_and_the_command_prints(tmp_path, capfd, caplog):
    class Nothing(prep.Stage):
        def run(self, rows):
            return prep.Outcome(rejections=[prep.Rejection(pc.is_null(rows["id"]), "never")])

    rows = write_clips(tmp_path, 2)
    with caplog.at_level(logging.INFO, "prep"):
        run(pd.DataFrame(rows), ["load_audio", Nothing])
    assert capfd.readouterr() == ("", "")
    assert any(message.startswith("load_audio: 2/2 rows") for message in caplog.messages)
    pipeline = write_pipeline(tmp_path, rows, output="other")
    assert call("run", pipeline, "--workers", 0).stderr.count("load_audio: 2/2 rows") == 1
