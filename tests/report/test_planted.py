"""A short form of benchmarks/report_faults.py."""

import pytest
from report.planting import flagged_rows, read_corpus, trial

from prep.checks import CHECKS


def test_faults_planted_in_librispeech_are_found_and_untouched_rows_pass(real_data, tmp_path):
    rows, places = read_corpus(real_data, "LibriSpeech"), (tmp_path, tmp_path / "store")
    assert len(set().union(*flagged_rows(rows, *places).values())) <= 0.02 * len(rows)
    planted = [fault for seed in (100, 101) for fault in trial(rows, seed, 2, *places)]
    assert [(check, kind) for check, kind, is_found in planted if not is_found] == []
    elsewhere = {"av_drift", "frozen_video", "transcript_mismatch", "language_not_held_out", "missing_language"}
    elsewhere |= {"low_quality", "recording_leak", "av_offset"}
    assert set(CHECKS) - {check for check, *_ in planted} == elsewhere


def test_faults_planted_in_talking_faces_are_found_and_untouched_rows_pass(real_data, tmp_path):
    rows, places = read_corpus(real_data, "grid"), (tmp_path, tmp_path / "store")
    assert flagged_rows(rows, *places) == {}
    assert [is_found for *_, is_found in trial(rows, 100, 1, *places)] == [True] * 6


@pytest.mark.parametrize("language", ["hi", "zh-HK"])
def test_hindi_and_cantonese_raise_no_alarm(real_data, tmp_path, language):
    # A few of their clips really are at other sample rates.
    assert set(flagged_rows(read_corpus(real_data, language), tmp_path, tmp_path / "store")) == {"mixed_formats"}
