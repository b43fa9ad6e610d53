"""The stage `drop_flagged`, and the lines that a report suggests."""

import shutil

import pytest
from corpora import build, rejected, write_clips
from report.spoilt import PLANTED, findings, with_lines

import prep
from prep.report.findings import examine_version
from prep.store.versions import Version


def suggested(result):
    return list(examine_version(Version.open(result.path)).fixes())


def test_the_suggested_lines_mend_training_and_leave_evaluation_whole(spoilt):
    pipeline, before = spoilt
    after = prep.run(with_lines(pipeline, suggested(before)), workers=0)
    assert after.decoded == {"audio": 0, "video": 0}
    assert after.splits["test"]["kept"] == 6
    dropped = {name: row["reason"] for name, row in rejected(after).items() if row["stage"] == "drop_flagged"}
    assert set(dropped) == {name for ids in PLANTED.values() for name in ids if "train" in name} - {"train_33"}
    assert all(name in PLANTED[reason] for name, reason in dropped.items())
    left = {name: ids for name, ids in findings(after).items() if name not in ("mixed_formats", "rare_characters")}
    assert left == {"unknown_tokens": ["test_05"]}
    assert "1 flagged row to mend" in examine_version(Version.open(after.path)).left_to_mend()


def copies(folder):
    first, other = write_clips(folder, 2)
    for name in "abc":
        shutil.copy(folder / first["audio"], folder / f"{name}.wav")
    return [{"id": name, "audio": f"{name}.wav", "text": "hello", "duration": 0.5} for name in "abc"], other


def test_the_copy_that_stays_is_one_that_no_other_check_drops(tmp_path):
    rows, _ = copies(tmp_path)
    rows[0]["duration"] = 9
    stages = ["load_audio", {"drop_flagged": {"checks": ["duplicate_audio", "duration_mismatch"]}}]
    dropped = rejected(build(tmp_path, rows, stages))
    assert {name: row["reason"] for name, row in dropped.items()} == {"a": "duration_mismatch", "c": "duplicate_audio"}
    assert dropped["c"]["detail"] == "it has the same samples as b in train"


@pytest.mark.parametrize(
    ("check", "apply_to", "expected"),
    [("duplicate_audio", "training", "a"), ("duplicate_audio", "all", "ac"), ("audio_leak", "all", "a")],
)
def test_evaluation_rows_go_only_when_asked_and_never_for_a_leak(tmp_path, check, apply_to, expected):
    (a, b, c), other = copies(tmp_path)
    stages = ["load_audio", {"drop_flagged": {"checks": check, "apply_to": apply_to}}]
    assert list(rejected(build(tmp_path, {"train": [a, other], "test": [b, c]}, stages))) == list(expected)


def test_the_report_and_its_line_follow_the_pipelines_ctc_frame_rate(tmp_path):
    rows = [{"audio": f"{at}.wav", "duration": 1, "text": "ab" * count} for at, count in enumerate([5, 5, 5, 13])]
    assert "ctc_infeasible" not in findings(build(tmp_path, rows, ["tokenize"]))
    stages = ["tokenize", {"filter_length": {"ctc_frame_rate": 25, "ctc_window": 0.04}}]
    result = build(tmp_path, {"train": rows[:2], "test": rows[2:]}, stages)
    assert findings(result)["ctc_infeasible"] == ["3.wav"]


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        (["load_audio", {"drop_flagged": {"checks": ["cliped"]}}], "no check 'cliped'.*clipped"),
        ([{"drop_flagged": {"checks": ["silent"]}}], "Put load_audio before it"),
        ([{"drop_flagged": {"checks": ["audio_leak"]}}, "load_audio"], "Put load_audio before drop_flagged"),
        ([{"drop_flagged": {"checks": ["unknown_tokens"]}}], "Put tokenize before it"),
        (["load_audio", {"drop_flagged": {"checks": ["transcript_mismatch"]}}], "Put transcribe before it"),
        (["load_audio", {"drop_flagged": {"checks": ["speaker_leak"]}}], "needs the column 'speaker'"),
    ],
)
def test_a_check_that_could_not_work_is_refused_before_any_decoding(tmp_path, stages, message):
    with pytest.raises(prep.PrepError, match=message):
        build(tmp_path, write_clips(tmp_path, 2), stages)
    assert not (tmp_path / "build").exists()
