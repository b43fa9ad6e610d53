"""Every second of a recording is kept, rejected or not speech, and its rows stay on one side of a hold-out."""

import json

import numpy as np
import pyarrow as pa
import pytest
import soundfile
from corpora import build, voice, write_pipeline
from manual import typed

import prep
from prep.core import columns
from prep.core.errors import PrepError
from prep.runner.segments.coverage import Coverage
from prep.sources.splitting.holdout import Holdout
from prep.store.versions import Version


def recordings(folder, **seconds):
    for seed, (name, length) in enumerate(seconds.items()):
        soundfile.write(folder / f"{name}.wav", voice(seed, length), 16000)
    return [{"id": name, "audio": f"{name}.wav"} for name in seconds]


def cutter(**spans):
    found = {name: [{"offset": start, "duration": length} for start, length in each] for name, each in spans.items()}
    return {"row_stages:Given": {"spans": found}}


def time_of(result, split="train"):
    found = result.splits[split]["recordings"]
    assert found["seconds"] == pytest.approx(found["kept"] + found["rejected"] + found["not_speech"])
    return [found[name] for name in ("count", "kept", "not_speech", "reasons")]


@pytest.mark.parametrize("stages", [(0, 1), (1, 0), (0,)], ids=["cut first", "loaded first", "never loaded"])
def test_a_users_cutter_is_accounted_for_and_shared_time_counts_once(tmp_path, stages):
    rows = recordings(tmp_path, a=10, whole=3, silent=2)
    # The first two overlap, and the third, which is too short, overlaps the second.
    parts = [cutter(a=[(1, 2), (2, 3), (4.75, 0.5)], silent=[]), "load_audio"]
    if len(stages) == 1:
        rows[1]["duration"] = 3
    result = build(tmp_path, rows, [*(parts[at] for at in stages), {"filter_length": {"min_seconds": 1}}])
    assert time_of(result) == [3, 4 + 3, 5.75 + 2, {"too_short": 0.25}]


def test_the_summary_json_version_and_report_agree(tmp_path, monkeypatch):
    rows = [*recordings(tmp_path, a=18), {"id": "gone", "audio": "gone.wav"}]
    write_pipeline(tmp_path, rows, [cutter(a=[(0, 3.6), (16.2, 9)]), "load_audio"], max_unreadable=0.9)
    monkeypatch.chdir(tmp_path)
    result = prep.run("pipeline.yaml", workers=0)
    assert time_of(result) == [2, 3.6, 12.6, {"past_end": 1.8}]
    assert result.splits["train"]["recordings"]["unmeasured"] == 1
    assert json.loads((result.path / "version.json").read_text())["splits"] == result.splits
    assert json.loads(typed("run --workers 0 --json"))["splits"] == result.splits
    assert "train 2 0.0050 0.0010 0.0005 0.0035" in " ".join(typed("run --workers 0").split())
    page = result.report.read_text()
    assert all(words in page for words in ("20.0% of 2 recordings", "rejected: past_end", "12.6 s"))


def test_a_longer_silent_end_is_recorded_though_the_rows_are_the_same(tmp_path):
    for seconds in (3, 5):
        soundfile.write(tmp_path / "a.wav", np.pad(voice(0), (0, (seconds - 1) * 16000)), 16000)
        result = build(tmp_path, [{"id": "a", "audio": "a.wav"}], [cutter(a=[(0, 1)]), "load_audio"])
    assert not result.new
    assert Version.open(result.path).info["splits"]["train"]["recordings"]["not_speech"] == 4


def test_a_merger_accounts_for_the_pauses_that_it_takes_in(tmp_path):
    recordings(tmp_path, a=10)
    rows = [{"audio": "a.wav", "offset": start, "duration": 1, "text": "words"} for start in (1, 3, 7)]
    assert time_of(build(tmp_path, rows, [{"row_stages:Join": {"most": 2}}])) == [1, 4, 0, {}]
    assert "recordings" not in build(tmp_path, rows, []).splits["train"]


def test_timed_text_accounts_for_its_whole_file_but_not_for_another_splits_rows():
    rows = pa.table(
        {
            columns.SPLIT: ["train", "train", "test", "train"],
            columns.AUDIO_FILE: ["a", "a", "a", "utterance"],
            columns.OFFSET: [1.0, 4.0, 8.0, None],
            columns.STATED_DURATION: [2.0, 1.0, 1.0, 5.0],
            columns.TIMED_TEXT: [True, True, True, None],
        }
    )
    coverage = Coverage(rows, [], makes_rows=False, is_preview=False)
    coverage.rejected(rows, np.array([False, True, False, False]), "overlap")
    totals = coverage.totals(rows.take([0, 2, 3]), lambda *_: prep.Outcome({columns.RECORDING_SECONDS: pa.array([10])}))
    assert [totals["train"][name] for name in ("count", "kept", "rejected", "not_speech")] == [1, 2, 1, 6]


def segments(count, speaker, each=4):
    pairs = [(f"talk{number}", at) for number in range(count) for at in range(each)]
    return [{"id": f"{name}@{at}+1", "recording": name, "speaker": speaker(name, at)} for name, at in pairs]


def held_out(rows, notes=None, **options):
    holdout = Holdout.model_validate({"from": "train", "share": 0.2} | options)
    chosen = holdout.choose("validation", pa.Table.from_pylist(rows), 1.0, notes)
    return [[row for row, moves in zip(rows, chosen, strict=True) if moves == side] for side in (True, False)]


@pytest.mark.parametrize("by", [None, "id", "speaker"])
def test_recordings_stay_whole_and_so_do_the_speakers_that_link_them(by):
    # Each recording has a guest, a host that it shares with the next, and a row with no speaker.
    rows = segments(200, lambda name, at: [f"guest {name}", f"host {int(name[4:]) // 2}", None][at % 3])
    sides = held_out(rows, by=by)
    for column in ["recording"] + ["speaker"] * (by != "id"):
        assert {row[column] for row in sides[0]} & {row[column] for row in sides[1]} <= {None}
    assert 0.1 < len(sides[0]) / len(rows) < 0.3
    assert held_out(rows[::-1], by=by)[0] == sides[0][::-1]


@pytest.mark.parametrize("share", [0.01, 0.5, 0.95])
def test_each_side_gets_one_of_few_recordings(share):
    for seed in range(8):
        notes = []
        sides = held_out(segments(2, lambda name, _: name), notes, share=share, seed=seed)
        assert [len(side) for side in sides] == [4, 4]
        assert share > 0.01 or "1 of 2 recordings, about 50%" in notes[0]


def test_a_small_share_never_takes_the_recording_that_is_most_of_the_corpus():
    rows = segments(1, lambda *_: None, 50) + segments(3, lambda *_: None)[4:]
    assert all(len(held_out(rows, seed=seed, by="id")[0]) <= 8 for seed in range(20))


def test_one_host_or_one_recording_is_explained():
    rows, notes = segments(20, lambda name, at: name if at else "host"), []
    assert len(held_out(rows, notes)[0]) % 4 == 0
    assert "recordings are held out, and not speakers" in notes[0]
    with pytest.raises(PrepError, match="the column speaker ties all of 'train' together"):
        held_out(rows, by="speaker")
    rows = segments(1, lambda *_: None, 40)
    with pytest.raises(PrepError, match="'train' is one recording"):
        held_out(rows, by="id")
    assert 0 < len(held_out(rows, by="id", whole_recordings=False)[0]) < 20


def test_rows_of_one_file_that_a_stage_joins_stay_together(tmp_path):
    files = recordings(tmp_path, a=4, b=4, c=4)
    rows = [{"audio": file["audio"], "offset": at, "duration": 1, "text": "words"} for file in files for at in range(4)]
    splits = {"train": "train.jsonl", "validation": {"from": "train", "share": 0.3, "by": "id"}}
    result = build(tmp_path, rows, [{"row_stages:Join": {"most": 2}}], splits=splits)
    one, other = (set(Version.open(result.path).rows(name)[columns.AUDIO_FILE].to_pylist()) for name in splits)
    assert len(one) + len(other) == 3


def test_the_leak_check_goes_by_the_file_and_not_by_the_id(tmp_path):
    recordings(tmp_path, a=6, b=6)
    for file, flagged in (("a.wav", 2), ("b.wav", 0)):
        train, test = (
            {"id": "x", "audio": name, "offset": at, "duration": 3} for name, at in (("a.wav", 0), (file, 3))
        )
        result = build(tmp_path, {"train": [train], "test": [test]}, [cutter(x=[(0.5, 2)])])
        assert (result.findings["recording_leak"], result.findings["audio_leak"]) == (flagged, 0)


def test_before_any_length_is_known_a_hold_out_spares_the_largest_file(tmp_path):
    files = recordings(tmp_path, long=20, a=1, b=1)
    rows = [{"id": file["id"], columns.AUDIO_FILE: str(tmp_path / file["audio"])} for file in files]
    taken = {row["id"] for seed in range(20) for row in held_out(rows, seed=seed, whole_recordings=True)[0]}
    assert taken == {"a", "b"}


def listed(files, each, speaker=lambda file, at: None):
    return [
        {"id": f"{file}-{at}", "audio_path": f"{file}.wav", "offset": float(at), "speaker": speaker(file, at)}
        for file in range(files)
        for at in range(each)
    ]


@pytest.mark.parametrize("by", [None, "id", "speaker"])
def test_a_manifests_segments_of_one_file_stay_together(by):
    rows = listed(100, 4, lambda file, at: f"{file}/{at % 2}")
    held, left = ({row["audio_path"] for row in side} for side in held_out(rows, by=by))
    assert not held & left
    assert 10 < len(held) < 30


def test_whole_files_with_an_offset_go_row_by_row():
    rows = [row | {"offset": 0.0} for row in listed(50, 2)] + listed(100, 2)[101::2]
    assert held_out(rows, by="id") == held_out(rows, by="id", whole_recordings=False)


def test_a_manifests_only_file_is_parted_with_a_note_unless_that_is_forbidden():
    rows, notes = listed(1, 40), []
    assert held_out(rows, notes, by="id") == held_out(rows, by="id", whole_recordings=False)
    assert "shares recordings with 'train'" in notes[0]
    with pytest.raises(PrepError, match="'train' is one recording"):
        held_out(rows, by="id", whole_recordings=True)
