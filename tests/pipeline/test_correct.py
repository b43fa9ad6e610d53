import contextlib
import json
import multiprocessing
import os
import signal
from collections.abc import Sequence

import pyarrow as pa
import pytest
from corpora import build, write_clips, write_pipeline
from manual import typed

import prep
from prep.config.locate import find_version
from prep.core.errors import PrepError
from prep.guard.corrections import Review, record
from prep.io.corrections import Correction, read_corrections
from prep.store.versions import Version

ROWS = {
    "train": [
        {"id": "a", "text": "Hello, World!", "votes": 1},
        {"id": "b", "text": "Second one.", "votes": 2},
        {"id": "both", "text": "In training", "votes": 3},
        {"id": "empty", "text": "", "votes": 4},
    ],
    "test": [{"id": "both", "text": "In the test", "votes": 5}, {"id": "t", "text": "Last", "votes": 6}],
}
CORRECT = {"correct": {"file": "c.jsonl"}}


def corrected(folder, lines, stages=(CORRECT,), rows=ROWS):
    (folder / "c.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    if any(isinstance(stage, prep.Stage) for stage in stages):
        splits = json.loads(write_pipeline(folder, rows).read_text())["splits"]
        with contextlib.chdir(folder):
            return prep.run({"splits": splits, "stages": stages}, workers=0)
    return build(folder, rows, stages)


def column(result, name="text", split="train"):
    return {row["id"]: row[name] for row in Version.open(result.path).rows(split).to_pylist()}


def unapplied(result):
    return [note.partition("c.jsonl:")[2] for note in result.notes if "not applied" in note]


def test_it_sets_and_drops_in_every_split(tmp_path):
    lines = [
        {"id": "a", "text": "right", "votes": "7", "speaker": 12},
        {"id": "empty", "text": "found", "votes": None},
        {"id": "both", "split": "test", "text": "mended"},
        {"id": "t", "drop": True, "reason": "music"},
    ]
    result = corrected(tmp_path, lines)
    assert column(result) == {"a": "right", "b": "Second one.", "both": "In training", "empty": "found"}
    assert column(result, split="test") == {"both": "mended"}
    assert column(result, "votes") == {"a": 7, "b": 2, "both": 3, "empty": 4}
    assert column(result, "speaker") == {"a": "12", "b": None, "both": None, "empty": None}
    assert [result.splits["test"][key] for key in ("read", "kept", "reasons")] == [2, 1, {"dropped": 1}]
    assert json.loads((result.path / "rejected.jsonl").read_text())["detail"] == "music"
    assert unapplied(result) == []


def test_a_rerun_decodes_nothing_and_diff_shows_the_text(tmp_path):
    rows, stages = write_clips(tmp_path, 3), [CORRECT, "clean_text", "load_audio", "tokenize"]
    corrected(tmp_path, [], stages, rows)
    (tmp_path / "c.jsonl").write_text("\n")
    with pytest.raises(PrepError, match=r"c\.jsonl"):
        find_version(tmp_path / "pipeline.yaml", must_be_current=True)
    result = corrected(tmp_path, [{"id": "clip1", "text": "New, words", "was": "clip 1"}], stages, rows)
    assert result.decoded["audio"] == 0
    assert "  clip1\n    - clip 1\n    + new words\n" in typed(f"diff {tmp_path}/pipeline.yaml")
    changes = json.loads(typed(f"diff {tmp_path}/pipeline.yaml --json"))
    assert changes["splits"]["train"]["texts"] == [{"id": "clip1", "before": "clip 1", "after": "new words"}]


def test_diff_shows_a_first_transcript(tmp_path):
    rows = [{"id": row["id"], "audio": row["audio"]} for row in write_clips(tmp_path, 2)]
    corrected(tmp_path, [], rows=rows)
    result = corrected(tmp_path, [{"id": "clip0", "text": "heard"}], rows=rows)
    assert result.splits["train"]["reasons"] == {"empty_text": 1}
    assert any("rejects its rows that have none" in note for note in result.notes)
    changes = json.loads(typed(f"diff {tmp_path}/pipeline.yaml --json"))
    assert changes["splits"]["train"]["texts"] == [{"id": "clip0", "before": None, "after": "heard"}]


def test_what_does_not_fit_is_reported_and_left_alone(tmp_path):
    lines = [
        {"id": "nobody", "text": "x"},
        {"id": "both", "drop": True},
        {"id": "a", "text": "x", "was": "other words"},
        {"id": "b", "drop": True, "was": "other words"},
        {"id": "t", "split": "train", "text": "x"},
    ]
    result = corrected(tmp_path, lines)
    assert result.version == corrected(tmp_path, []).version
    causes = ["no row has", "in train and test", "has changed", "has changed", "not in 'train'"]
    for number, (note, cause) in enumerate(zip(unapplied(result), causes, strict=True), 1):
        assert note.startswith(f"{number}: ")
        assert cause in note
    with pytest.raises(PrepError, match=r"c\.jsonl:1: not applied"):
        corrected(tmp_path, lines, [{"correct": {"file": "c.jsonl", "strict": True}}])


@pytest.mark.parametrize("stages", [[CORRECT, "clean_text"], ["clean_text", CORRECT]])
def test_reviews_follow_each_other_on_either_side_of_cleaning(tmp_path, stages):
    lines = [
        {"id": "a", "text": "lost", "was": "an older corpus"},
        {"id": "a", "text": "first", "was": "hello world"},
        {"id": "a", "text": "second", "was": "first"},
        {"id": "a", "drop": True, "was": "second"},
        {"id": "a", "undo": True},
        {"id": "b", "text": "by hand", "was": "Second one."},
        {"id": "b", "drop": True},
        {"id": "b", "keep": True},
    ]
    result = corrected(tmp_path, lines, stages)
    assert column(result) == {"a": "second", "b": "by hand", "both": "in training"}
    assert unapplied(result) == []


class Halves(prep.Cutter):
    def writes(self) -> Sequence[str]:
        return ["text"]

    def run(self, rows: pa.Table) -> prep.Outcome:
        return prep.Outcome(
            segments=[[{"offset": at, "duration": 0.25, "text": "half"} for at in (0, 0.25)]] * len(rows)
        )


def test_rows_that_a_stage_makes_are_corrected_after_it(tmp_path):
    rows, lines = write_clips(tmp_path, 1), [{"id": "clip0@0.25+0.25", "text": "second"}]
    result = corrected(tmp_path, lines, [Halves(), CORRECT], rows)
    assert [*column(result).values()] == ["half", "second"]
    with pytest.raises(PrepError, match=r"c\.jsonl:1: .*Put correct after segment"):
        corrected(tmp_path, lines, [CORRECT, Halves()], rows)


class Label(prep.Stage):
    def writes(self) -> Sequence[str]:
        return ["text", "votes"]

    def run(self, rows: pa.Table) -> prep.Outcome:
        texts = [text or "guess" for text in rows["text"].to_pylist()]
        return prep.Outcome({"text": texts, "votes": [0] * len(rows)})


def test_before_a_stage_that_labels_rows(tmp_path):
    result = corrected(tmp_path, [{"id": "empty", "text": "heard", "was": "guess"}], [CORRECT, Label()])
    assert column(result)["empty"] == "heard"
    with pytest.raises(PrepError, match="a later stage writes 'votes' over this correction"):
        corrected(tmp_path, [{"id": "a", "votes": 9}], [CORRECT, Label()])


def test_a_wrong_order_gets_a_message(tmp_path):
    lines = [{"id": "a", "text": "Typed!"}]
    with pytest.raises(PrepError, match="Put correct before tokenize"):
        corrected(tmp_path, lines, ["tokenize", CORRECT])
    late = corrected(tmp_path, lines, [{"filter": {"column": "votes", "min": 2}}, CORRECT])
    assert "Put correct before that stage" in unapplied(late)[0]
    uncleaned = corrected(tmp_path, lines, ["clean_text", CORRECT])
    assert column(uncleaned)["a"] == "Typed!"
    assert any("stay as typed" in note for note in uncleaned.notes)


def test_new_text_loses_what_described_the_old(tmp_path):
    words = [{"word": "x", "start": 0.0, "end": 1.0}]
    rows = [{"id": name, "text": "x", "model_labelled": True, "words": words} for name in "ab"]
    result = corrected(tmp_path, [{"id": "a", "text": "y"}, {"id": "b", "text": "x"}], rows=rows)
    assert column(result, "model_labelled") == {"a": False, "b": True}
    assert column(result, "words") == {"a": None, "b": words}


def test_a_sheet_of_cleaned_text_changes_only_the_edited_rows(tmp_path):
    words = [{"word": "St.", "start": 0.0, "end": 1.0}]
    rows = [{"id": name, "text": "St. paul", "model_labelled": True, "words": words} for name in "ab"]
    stages = [CORRECT, {"clean_text": {"strip": "punctuation", "case": "lower", "replace": {"paul": "paul cathedral"}}}]
    before = corrected(tmp_path, [], stages, rows)
    seen = column(before)
    result = corrected(tmp_path, [{"id": "a", "text": "new"}, {"id": "b", "text": seen["b"]}], stages, rows)
    assert column(result) == {"a": "new", "b": seen["b"]}
    assert column(result, "model_labelled") == {"a": False, "b": True}
    assert column(result, "words")["b"] == column(before, "words")["b"] is not None


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ({"text": "x"}, "no `id`"),
        ({"id": "a", "drop": "maybe"}, "true or false"),
        ({"id": "a", "txet": "x"}, "Did you mean 'text'"),
        ({"id": "a", "duration": 3}, "cannot set 'duration'"),
        ({"id": "a", "votes": 1.5}, "1.5 is not one"),
        ("words", "not a JSON object"),
    ],
)
def test_a_bad_line_stops_the_run(tmp_path, line, cause):
    with pytest.raises(PrepError, match=rf"c\.jsonl:2: .*{cause}"):
        corrected(tmp_path, [{"id": "b", "drop": True}, line])


def test_a_named_file_must_exist(tmp_path):
    with pytest.raises(PrepError, match="does not exist"):
        build(tmp_path, ROWS, [CORRECT])
    assert any("nothing was corrected" in note for note in build(tmp_path, ROWS, ["correct"]).notes)


@pytest.fixture(scope="module")
def version(tmp_path_factory):
    return Version.open(build(tmp_path_factory.mktemp("corpus"), ROWS, []).path)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("c.csv", 'id,text,drop\n007,"é, x",\nb,,true'.encode()),
        ("c.csv", "sep=;\r\nMy review;;\r\n ID ;Text;Drop;\r\n007;é, x;FALSE;\r\n;;;\r\nb;;x;\r\n".encode("utf-8-sig")),
        ("c.json", json.dumps([{"id": "007", "text": "é, x"}, {"id": "b", "drop": True}], indent=2).encode()),
        ("c.txt", "id\ttext\tdrop\r007\té, x\rb\t\tTRUE\r".encode("utf-16")),
        (
            "c.jsonl",
            '{"id": "007", "text": "é, x", "drop": NaN}\r\n\r\n{"id": "b", "text": null, "drop": 1.0}'.encode(),
        ),
    ],
)
def test_files_as_they_are_saved_can_be_read_and_added_to(tmp_path, version, name, data):
    (path := tmp_path / name).write_bytes(data)
    values = {"text": '=1+1, "so"\n;', "speaker": "'-x"}
    record(path, Correction("@c", "train", values, was="old"), version)
    read = read_corrections(path)
    assert read.faults == []
    assert [(line.id, line.values, bool(line.drop)) for line in read.lines] == [
        ("007", {"text": "é, x"}, False),
        ("b", {}, True),
        ("@c", values, False),
    ]
    assert ".json" in name or "\"'=1+1" in path.read_text()


def test_a_comma_without_quotes_is_refused(tmp_path):
    (tmp_path / "c.csv").write_text("id,text\na,one, two\n")
    assert "c.csv:2: " in read_corrections(tmp_path / "c.csv").faults[0]


def test_a_broken_line_costs_no_other(tmp_path, version):
    (path := tmp_path / "c.jsonl").write_text('{"id": "a", "drop": true}\n\n{"id": "b", "text": "cut sh')
    record(path, Correction("c", drop=True), version)
    read = read_corrections(path)
    assert [(line.id, line.line) for line in read.lines] == [("a", 1), ("c", 4)]
    assert [fault.split(": ")[0] for fault in read.faults] == [f"{path}:3"]


def _record_and_die(path, version, name):
    for number in range(8):
        record(path, Correction(f"{name}{number}", values={f"{name}{number // 3}": "x"}), version)
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize("name", ["c.jsonl", "c.csv"])
def test_no_decision_is_lost_to_other_writers_or_a_kill(tmp_path, version, name):
    fork = multiprocessing.get_context("fork")
    writers = [fork.Process(target=_record_and_die, args=(tmp_path / name, version, each)) for each in "abc"]
    for action in (fork.Process.start, fork.Process.join):
        [*map(action, writers)]
    found = {line.id: line.values for line in read_corrections(tmp_path / name).lines}
    assert found == {f"{each}{number}": {f"{each}{number // 3}": "x"} for each in "abc" for number in range(8)}


def test_a_decision_that_an_editor_saved_over_is_reported(tmp_path, version):
    record(tmp_path / "c.jsonl", Correction("a", drop=True), version)
    result = corrected(tmp_path, [{"id": "b", "drop": True}])
    assert any("lacks 1 recorded decision(s), such as one on 'a'" in note for note in result.notes)
    assert json.loads((tmp_path / ".c.jsonl.journal").read_text()) == {"id": "a", "drop": True}
    with pytest.raises(PrepError, match=r"copy back line\(s\) 1 of "):
        corrected(tmp_path, [{"id": "b", "drop": True}], [{"correct": {"file": "c.jsonl", "strict": True}}])


@pytest.mark.parametrize("name", ["c.jsonl", "c.csv"])
def test_a_review_writes_back_what_an_older_copy_removed_and_not_what_was_taken_out(tmp_path, version, name):
    reviews = [Review(path := tmp_path / name, version) for _ in range(2)]

    def after(*lines):
        if lines:
            path.write_bytes(b"".join(lines))
        return ["".join(line.id for line in review.read().lines) for review in reviews]

    for row in "abca":
        reviews[0].record(Correction(row, "train", drop=True, was=" x "))
    assert after() == ["abca"] * 2
    *older, c, _ = path.read_bytes().splitlines(keepends=True)
    by_hand = b"h,,,x\n" if name == "c.csv" else b'{"id": "h", "drop": true}\n'
    assert after(b"") == [""] * 2
    assert after(*older, by_hand) == ["abhca"] * 2
    assert read_corrections(path).missing() == []
    assert after(*older, by_hand, c) == ["abhc"] * 2
    assert after(*older[:-1], by_hand, by_hand, c) == ["ahhc"] * 2


def test_a_line_by_hand_hides_no_lost_decision_on_its_row(tmp_path, version):
    (path := tmp_path / "c.jsonl").write_text(older := '{"id": "a", "text": "x"}\n')
    record(path, lost := Correction("a", "train", drop=True), version)
    path.write_text(older)
    assert read_corrections(path).missing() == [lost]


def test_a_line_that_a_kill_tore_stops_nothing(tmp_path, version):
    path, lines = tmp_path / "c.jsonl", [Correction("a", drop=True), Correction("b", values={"text": "ไทย"})]
    for line in lines:
        record(path, line, version)
    os.truncate(path, path.stat().st_size - 4)
    read = read_corrections(path)
    assert (read.lines, read.faults, read.missing()) == (lines[:1], [], lines[1:])
    record(path, last := Correction("c", drop=True), version)
    assert [json.loads(line) for line in path.read_text().splitlines()] == [lines[0].fields(), last.fields()]


def test_a_csv_record_that_a_kill_tore_stops_nothing(tmp_path, version):
    path, lines = tmp_path / "c.csv", [Correction("a", drop=True), Correction("b", values={"text": 'ไทย\n"so"'})]
    record(path, lines[0], version)
    start = path.stat().st_size
    record(path, lines[1], version)
    whole = path.read_bytes()
    for size in range(start + 1, len(whole) - 1):
        path.write_bytes(whole[:size])
        read = read_corrections(path)
        assert (read.lines, read.faults, read.missing()) == (lines[:1], [], lines[1:])
    record(path, last := Correction("c", drop=True), version)
    assert read_corrections(path).lines == [lines[0], last]


def test_a_sheet_may_have_durations_and_unedited_rows(tmp_path):
    (tmp_path / "c.csv").write_text("id,text,duration,speaker\na,one,1.5,x\nb,three,2,x\n")
    rows = [{"id": "a", "text": "one", "speaker": "x"}, {"id": "b", "text": "two", "speaker": "x"}]
    stages = [{"correct": {"file": "c.csv"}}]
    result = build(tmp_path, rows, stages)
    assert column(result, "text") == {"a": "one", "b": "three"}
    assert result.notes[0] == "correct changed 1 row(s), and dropped 0."
    assert "cannot set 'duration'" in result.notes[1]
    (tmp_path / "c.csv").write_text("id,duration\na,3\n")
    with pytest.raises(PrepError, match="cannot set 'duration'"):
        build(tmp_path, rows, stages)


def test_a_refused_decision_is_not_in_the_journal(tmp_path, version):
    with pytest.raises(PrepError, match="cannot be cleared"):
        record(tmp_path / "c.csv", Correction("a", values={"text": ""}), version)
    assert read_corrections(tmp_path / "c.csv").missing() == []


def test_decisions_go_into_no_manifest_or_version(version):
    for path in (version.info["inputs"][0]["path"], "c.jsonl"):
        with pytest.raises(PrepError, match=r"is a source|inside a version"):
            record(version.path / path, Correction("a", drop=True), version)
