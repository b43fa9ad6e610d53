"""Every line that a report advises runs where it says, and helps."""

import json
from dataclasses import dataclass

import numpy as np
import pytest
import soundfile
from corpora import voice, write_clips, write_pipeline
from report.following import follow, placed_lines
from report.spoilt import PLANTED, STAGES, sample_rows, spoil
from video.talking_heads import talk

import prep
from prep.checks import CHECKS
from prep.core import columns
from prep.report.findings import examine_version
from prep.runner.manifest_report import inspect_manifests
from prep.store.versions import Version

SENTENCES = [row["text"].lower() for row in sample_rows().values() if row["text"].isascii()]


class Hears(prep.Stage):
    """Gives the columns of `transcribe` without a model. It hears the first row as something else."""

    def writes(self):
        return (columns.HYPOTHESIS, columns.CER, columns.WER, columns.MISMATCH)

    def run(self, rows):
        wrong = np.asarray(rows["id"]) == "r0"
        return prep.Outcome(
            dict(zip(self.writes(), (["so"] * len(rows), 1.0 * wrong, 1.0 * wrong, wrong), strict=True))
        )


class Rates(prep.Stage):
    """Gives the columns of `score_quality` without a model. The first row is noisy."""

    def writes(self):
        return ("mos", "snr", "row.mos_signal")

    def run(self, rows):
        return prep.Outcome(dict.fromkeys(self.writes(), np.where(np.asarray(rows["id"]) == "r0", 1.0, 5.0)))


def listed(count=20, first=0, **values):
    """Rows whose audio is never opened."""
    return [
        {"id": f"r{at}", "audio": f"r{at}.wav", "text": SENTENCES[at % len(SENTENCES)], "duration": 2.0}
        | {name: value(at) if callable(value) else value for name, value in values.items()}
        for at in range(first, first + count)
    ]


def changed(rows, **values):
    return [rows[0] | values, *rows[1:]]


def held_out(folder, rows, stages=(), **options):
    splits = {"train": "train.jsonl", "validation": {"from": "train", **options}}
    return write_pipeline(folder, rows, stages, splits=splits)


def calls(folder, rate=8000, count=4):
    folder.mkdir(exist_ok=True)
    for at in range(count):
        hiss = np.random.default_rng(at).normal(0, 0.01, (rate, 2))
        soundfile.write(folder / f"call{at}.wav", voice(at, rate=rate)[:, None] + hiss, rate)
    return [{"audio": f"call{at}.wav", "text": "hello"} for at in range(count)]


def vocabulary(folder):
    letters = sorted(set("".join(SENTENCES)) - {" "})
    (folder / "vocab.json").write_text(
        json.dumps({token: at for at, token in enumerate(["<pad>", "<unk>", "|", *letters])})
    )
    return "vocab.json"


def pieces(folder):
    return str(prep.run(write_pipeline(folder / "first", listed(40), [{"tokenize": PIECES}]), workers=0).path)


def two_languages(hindi_speakers=2):
    return listed(60, lang="en", speaker=lambda at: f"en{at % 30}") + listed(
        6, 60, lang="hi", speaker=lambda at: f"hi{at % hindi_speakers}"
    )


LANGUAGES = ("en", "de", "fr", "hi", "sw", "cy")
PIECES = {"type": "sentencepiece", "size": 60}
FOREIGN = {"train": listed(38), "test": changed(listed(3, 38), text="a piñata")}
MISHEARD = f"{__name__}:Hears"


@dataclass
class Case:
    check: str
    plant: object
    """From a folder to a pipeline file."""
    advises: str | None
    """A part of the line, or None where any line would do harm or nothing."""
    keeps: tuple[str, ...] = ()
    """Options of the user's that the line must not lose."""


def on(rows, *stages):
    return lambda folder: write_pipeline(folder, rows, stages)


def late_audio(folder):
    return write_pipeline(folder, [talk(folder, "late", 12, 1, late=0.4)], ["load_audio", {"load_video": {"size": 48}}])


CASES = {
    "audio that is late": Case("av_offset", late_audio, "av_offset: auto", ("size: [48, 48]",)),
    "a noisy row, scored after tokenize": Case(
        "low_quality", on(listed(), "tokenize", f"{__name__}:Rates"), "drop_flagged"
    ),
    "a sentence misheard after tokenize": Case(
        "transcript_mismatch", on(listed(), "tokenize", MISHEARD), "drop_flagged"
    ),
    "a sentence misheard after the bins": Case(
        "transcript_mismatch", on(listed(), "tokenize", {"estimate_buckets": {"buckets": 1}}, MISHEARD), "drop_flagged"
    ),
    "too much text, with no tokenize": Case("ctc_infeasible", on(changed(listed(), duration=0.1)), "drop_flagged"),
    "too much text, at another frame rate": Case(
        "ctc_infeasible",
        on(
            changed(listed(duration=9), duration=0.4),
            "tokenize",
            {"drop_flagged": {"checks": "duplicate_audio", "ctc_frame_rate": 10}},
        ),
        "ctc_frame_rate: 10",
    ),
    "too much text in evaluation only": Case(
        "ctc_infeasible", on({"train": listed(), "test": listed(2, 20, duration=0.1)}, "tokenize"), None
    ),
    "too much text in a whole small split": Case(
        "ctc_infeasible", on({"train": listed(), "train_more": listed(2, 20, duration=0.1)}, "tokenize"), None
    ),
    "too much text in a whole language": Case(
        "ctc_infeasible", on(listed(lang="en") + listed(8, 20, lang="de", duration=0.1), "tokenize"), None
    ),
    "a file listed twice, with no durations or load_audio": Case(
        "duplicate_audio", on(changed(listed(duration=None), audio="r1.wav"), "clean_text", "tokenize"), "drop_flagged"
    ),
    "a few long rows": Case("long_rows", on(changed(listed(duration=20), duration=200)), "drop_flagged"),
    "long rows that are most of the audio": Case("long_rows", on(changed(listed(), duration=400)), None),
    "only long rows": Case("long_rows", on(listed(3, duration=420, text="and so on " * 500), "tokenize"), None),
    "telephone calls": Case(
        "upsampled",
        lambda folder: write_pipeline(folder, calls(folder), [{"load_audio": {"channel": 1, "dtype": "flac"}}]),
        "sample_rate: 8000",
        ("channel: 1", "dtype: flac"),
    ),
    "telephone calls, with features set for the rate": Case(
        "upsampled",
        lambda folder: write_pipeline(folder, calls(folder), ["load_audio", {"log_mel": {"fmax": 7600}}]),
        None,
    ),
    "one call among wide recordings": Case(
        "mixed_formats", lambda folder: write_pipeline(folder, calls(folder, count=1) + write_clips(folder, 3)), None
    ),
    "pieces that lack a letter": Case(
        "unknown_tokens", on(FOREIGN, {"tokenize": PIECES}), "byte_fallback: true", ("size: 60",)
    ),
    "one language's pieces that lack a letter": Case(
        "unknown_tokens",
        on(
            {"train": listed(38, lang="en") + listed(9, 50, lang="de"), "test": listed(1, 60, lang="en", text="año")},
            {"tokenize": {"languages": {"de": None, "en": PIECES}}},
        ),
        "byte_fallback: true",
    ),
    "given pieces that lack a letter in training": Case(
        "unknown_tokens",
        lambda folder: write_pipeline(
            folder, changed(listed(), text="a piñata"), [{"tokenize": {"vocab": pieces(folder)}}]
        ),
        "drop_flagged",
    ),
    "a given list that lacks a letter in training": Case(
        "unknown_tokens",
        lambda folder: write_pipeline(
            folder, changed(listed(), text="a piñata"), [{"tokenize": {"vocab": vocabulary(folder)}}]
        ),
        "extend: [corpus]",
    ),
    "a fitted list that leaves out rare letters": Case(
        "unknown_tokens", on(changed(listed(), text="a piñata"), {"tokenize": {"min_count": 2}}), "- tokenize"
    ),
    "a fitted list that lacks a letter in evaluation": Case("unknown_tokens", on(FOREIGN, "tokenize"), None),
    "a hold-out that misses a language": Case(
        "language_not_held_out", lambda folder: held_out(folder, two_languages(), share=0.1, by="speaker"), "per: lang"
    ),
    "a hold-out that misses a language of one speaker": Case(
        "language_not_held_out", lambda folder: held_out(folder, two_languages(1), share=0.1), None
    ),
    "a hold-out with one speaker for each language": Case(
        "language_not_held_out",
        lambda folder: held_out(
            folder, listed(60, lang=lambda at: LANGUAGES[at % 6], speaker=lambda at: f"s{at % 6}"), share=0.25
        ),
        "per: lang",
    ),
    "a hold-out of rows, which parts speakers": Case(
        "speaker_leak",
        lambda folder: held_out(folder, listed(40, speaker=lambda at: f"s{at % 10}"), share=0.25, by="id"),
        "by: speaker",
    ),
    "a price, before cleaning": Case(
        "spoken_signs",
        on(changed(listed(lang="en"), text="Up 25% at AT&T"), "clean_text", "tokenize"),
        "numbers_to_words",
    ),
    "a price, with no language or stages": Case("spoken_signs", on(changed(listed(), text="it is $5")), "language: en"),
    "digits in a language that prep cannot spell": Case(
        "spoken_signs", on(changed(listed(lang="qxp"), text="5 runa"), "numbers_to_words", "tokenize"), "drop_flagged"
    ),
    "two forms of a letter": Case(
        "spelling_variants",
        on(changed(listed(text="eu știu"), text="nu ştiu"), {"clean_text": {"case": "upper"}}),
        "replace",
        ("case: upper",),
    ),
    "two forms of a letter and a digit, with no cleaning": Case(
        "spelling_variants", on(changed(listed(text="eu știu", lang="ro"), text="ştiu 5"), "tokenize"), "clean_text"
    ),
    "Turkish with no language": Case(
        "missing_language",
        on(listed(text="Işık ılık"), {"clean_text": {"replace": {"\\n|: ": " "}}}, "tokenize"),
        "language: tr",
    ),
    "one recording on both sides": Case(
        "recording_leak",
        on({"train": listed(recording=lambda at: f"talk{at // 2}"), "test": listed(2, 20, recording="talk0")}),
        "drop_flagged",
    ),
    "every speaker on both sides": Case(
        "speaker_leak",
        on({"train": listed(speaker=lambda at: "ab"[at % 2]), "test": listed(2, 20, speaker=lambda at: "ab"[at % 2])}),
        None,
    ),
}


def report_of(pipeline):
    return examine_version(Version.open(prep.run(pipeline, workers=0).path)).as_json()


def finding(report, check):
    return next((each for each in report["findings"] if each["check"] == check), {"rows": 0})


def own_lines(found):
    return list(zip(found["fix"].splitlines(), found["place"].splitlines(), strict=True))


def all_lines(report):
    return [*((line, "") for line in report["split_fixes"]), *placed_lines(report["fixes"])]


def assert_it_helps(pipeline, before, lines, checks):
    after = report_of(follow(pipeline, lines))
    for check in checks:
        assert finding(after, check)["rows"] < finding(before, check)["rows"], check
    for name, split in before["splits"].items():
        if split["training"]:
            assert after["splits"][name]["kept"] >= split["kept"] / 2
        else:
            assert after["splits"][name]["rejected"] == split["rejected"]


def test_every_check_has_a_case():
    assert {case.check for case in CASES.values()} | set(PLANTED) == set(CHECKS)


@pytest.mark.parametrize("name", CASES)
def test_a_findings_line_runs_and_helps_alone_and_with_the_others(name, tmp_path):
    case = CASES[name]
    before = report_of(pipeline := case.plant(tmp_path))
    found = finding(before, case.check)
    assert found["rows"]
    if case.advises is None:
        assert found["fix"] is None
        assert case.check not in "".join(before["fixes"])
        assert_it_helps(pipeline, before, all_lines(before), [])
        return
    assert case.advises in found["fix"]
    assert_it_helps(pipeline, before, own_lines(found), [case.check])
    assert_it_helps(pipeline, before, all_lines(before), [case.check] * (found["severity"] != "note"))
    assert all(option in found["fix"] for option in case.keeps)


@pytest.mark.parametrize("check", sorted(set(PLANTED) - {"unknown_tokens"}))
def test_the_line_for_each_fault_of_the_sample_corpus_runs_and_helps(spoilt, check):
    before = examine_version(Version.open(spoilt[1].path)).as_json()
    assert_it_helps(spoilt[0], before, own_lines(finding(before, check)), [check])


@pytest.mark.parametrize(
    "stages",
    [STAGES, ["clean_text", "tokenize", "load_audio", STAGES[2], STAGES[4]], ["load_audio", "normalize_loudness"], []],
    ids=["usual", "tokenize first", "no tokenize", "no stages"],
)
def test_all_the_lines_together_fit_any_order_of_stages(tmp_path, stages):
    before = report_of(pipeline := spoil(tmp_path, stages))
    advised = [each["check"] for each in before["findings"] if each["fix"] and each["severity"] != "note"]
    assert len(advised) >= 4
    assert_it_helps(pipeline, before, all_lines(before), advised)


@pytest.mark.parametrize("decode", [True, False])
def test_the_lines_for_manifests_run_in_a_pipeline_that_is_written_later(spoilt, tmp_path, decode):
    manifests = {split: str(spoilt[0].with_name(f"{split}.jsonl")) for split in ("train", "test")}
    with inspect_manifests(list(manifests.values()), decode, workers=0) as (report, _):
        advice = report.as_json()
    before = report_of(pipeline := write_pipeline(tmp_path, {}, STAGES, splits=manifests))
    advised = [each["check"] for each in advice["findings"] if each["fix"] and each["severity"] != "note"]
    assert len(advised) >= 4
    assert_it_helps(pipeline, before, all_lines(advice), advised)


def test_lines_that_are_safe_alone_are_not_advised_together_if_they_take_most_rows(tmp_path):
    rows = listed(8, duration=0.1) + listed(8, 8, text="the c\u0430t sat there") + listed(4, 16)
    report = examine_version(Version.open(prep.run(write_pipeline(tmp_path, rows, []), workers=0).path))
    assert [line for line in report.fixes() if line[0] != "#"] == [
        "- drop_flagged: {checks: [speaking_rate, ctc_infeasible]}"
    ]
    assert "No line drops the rows of mixed_script" in report.left_to_mend()


def test_long_rows_names_the_stages_that_cut_them(tmp_path):
    report = report_of(write_pipeline(tmp_path, listed(3, duration=420, text="and so on " * 500), []))
    assert all(word in finding(report, "long_rows")["advice"] for word in ("`segment`", "`align`", "`offset`"))
    assert report["fixes"] == []
