"""Whoever chooses rows to hand over gives away nothing of the others."""

import pyarrow as pa
import pytest
from corpora import rejected, write_clips, write_pipeline
from store.projects import call_json

import prep
from prep.core import columns
from prep.core.errors import PrepError
from prep.stages.filter import Filter


@pytest.mark.parametrize(
    ("options", "spared"), [({}, 2), ({"missing": "keep"}, 1), ({"apply_to": "all"}, 0), ({"apply_to": "training"}, 0)]
)
def test_one_of_counts_the_evaluation_rows_that_it_spares(options, spared):
    consent = ["public", "internal", "public", "internal", None]
    rows = pa.table({"tier": consent, columns.TRAINING: [True, True, False, False, False]})
    notes = Filter(column="tier", one_of=("public",), **options).run(rows).notes
    assert [note.split(" evaluation")[0] for note in notes] == [f"filter: {spared}"] * bool(spared)


@pytest.mark.parametrize(
    "options",
    [
        {"column": "speaker", "one_of": "ann"},
        {"column": "speaker", "not_matches": "^b"},
        {"column": "participant_id", "none_of": "bo"},
        {"column": "gave_consent", "one_of": "ann"},
    ],
)
def test_a_filter_on_people_or_consent_applies_to_every_split(tmp_path, options):
    rows = [
        {"id": id_, "text": "one", options["column"]: who} for id_, who in zip("abcd", ["ann", "bo"] * 2, strict=True)
    ]
    pipeline = write_pipeline(tmp_path, {"train": rows[:2], "test": rows[2:]}, [{"filter": options}])
    assert "".join(rejected(prep.run(pipeline, workers=0))) == "bd"


def test_a_list_of_training_speakers_is_told_what_to_add():
    rows = pa.table({"speaker": ["ann", "bo"], columns.TRAINING: [True, False]})
    with pytest.raises(PrepError, match="add `apply_to: training`"):
        Filter(column="speaker", one_of=("ann",)).run(rows)


def test_a_note_repeats_no_name_from_a_file(tmp_path):
    (path := tmp_path / "withdrawn.txt").write_text("Zofia Wrona\nTom Okafr\n")
    rows = pa.table({"speaker": ["Tom Okafor"], columns.TRAINING: [True]})
    assert Filter(column="speaker", none_of_file=path).run(rows).notes == [
        "filter: no row has the speaker that is number 1, 2 in withdrawn.txt. Did you mean 'Tom Okafor'?"
    ]


def files_with(word, folder):
    return sorted(path.name for path in folder.rglob("*") if path.is_file() and word in path.read_bytes().lower())


@pytest.fixture(scope="module")
def withdrawn(tmp_path_factory):
    """One of Zofia's rows is rejected before the filter sees it."""
    folder = tmp_path_factory.mktemp("withdrawn")
    names = ["Zofia", "Zofia", "Ann"]
    rows = [
        row | {"id": name + row["id"], "speaker": name} for row, name in zip(write_clips(folder, 3), names, strict=True)
    ]
    (folder / "0.wav").unlink()
    stages = ["load_audio", {"filter": {"column": "speaker", "none_of": ["Zofia", "Zofia W"]}}]
    return prep.run(write_pipeline(folder, rows, stages, max_unreadable=0.5), workers=0)


def test_a_copy_names_no_rejected_row(withdrawn, tmp_path):
    prep.push(withdrawn, tmp_path / "copy", name_rejected=True)
    assert files_with(b"zofia", tmp_path / "copy") == ["rejected.jsonl", "report.html", "version.json"]
    assert prep.push(withdrawn, tmp_path / "copy").version == withdrawn.version
    assert files_with(b"zofia", tmp_path / "copy") == []
    assert prep.push(withdrawn, tmp_path / "copy").files == 0
    assert call_json("verify", tmp_path / "copy")["ok"]
    reasons = call_json("query", tmp_path / "copy", "SELECT reason FROM rejected")["rows"]
    assert reasons == [{"reason": "missing"}, {"reason": "filtered"}]


def test_gc_says_where_a_name_remains(withdrawn):
    notes = call_json("gc", withdrawn.path.parents[2], "--holding-speaker", "Zofia", "--dry-run")["notes"]
    assert [note.split("'Zofia' in ")[1][:12] for note in notes] == ["rejected.jso", "version.json"]


def test_no_name_stays_once_the_manifest_lacks_the_rows(tmp_path):
    (tmp_path / "withdrawn.txt").write_text("Zofia\n")
    (tmp_path / "corrections.jsonl").write_text('{"id": "Zofia1", "text": "two"}\n')
    rows = [{"id": f"{name}1", "text": "one", "speaker": name} for name in ("Ann", "Zofia")]
    stages = ["correct", {"filter": {"column": "speaker", "none_of_file": "withdrawn.txt"}}]
    for listed in (rows, rows[:1]):
        result = prep.run(write_pipeline(tmp_path, listed, stages), workers=0)
    assert any("no row has the id 'Zofia1'" in note for note in result.notes)
    cleared = call_json("gc", tmp_path / "build", "--keep-last", 1, "--holding-speaker", "Zofia")
    assert (cleared["holding"], cleared["notes"], files_with(b"zofia", tmp_path / "build")) == ([], [], [])
