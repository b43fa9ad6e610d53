"""What running NeMo's loader and trainer taught (consumers/check_nemo.py), held against a plain model of its rules."""

import math
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from buckets.bucket_references import speech_lengths
from ruamel.yaml import YAML
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from prep.core.errors import PrepError
from prep.sources.toolkits.nemo_input_cfg import read_input_cfg

TRAINER = {"devices": -1, "max_epochs": 10, "max_steps": -1, "val_check_interval": 1.0}


def bin_of(bins, seconds, tokens):
    """NeMo's strict rule. None is a row that it drops."""
    pairs = [cap if isinstance(cap, list) else [cap, math.inf] for cap in bins]
    least = min((cap for cap, _ in pairs if seconds <= cap), default=None)
    return next((at for at, (cap, most) in enumerate(pairs) if cap == least and tokens <= most), None)


def each_epochs(count):
    return {"val_check_interval": 1.0, "check_val_every_n_epoch": count}


@pytest.fixture
def patch(buckets, tmp_path):
    def run(rows, *flags, model=None, trainer=None, **train_ds):
        model = {"train_ds": {"manifest_filepath": "m.jsonl", "batch_size": 99, **train_ds}, **(model or {})}
        YAML().dump({"model": model, "trainer": TRAINER | (trainer or {})}, tmp_path / "in.yaml")
        report = buckets(rows, *flags, "--source-config", "in.yaml", "--output-config", "out.yaml")
        patched = YAML(typ="safe").load(Path("out.yaml"))
        return patched["model"]["train_ds"], patched["trainer"], report

    return run


@pytest.mark.parametrize("shape", [[], ["-s", 2]])
@pytest.mark.parametrize(
    ("settings", "as_sampled"),
    [
        ({}, lambda seconds: [seconds]),
        ({"perturb_speed": True}, lambda seconds: [seconds / 0.9, seconds, seconds / 1.1]),
        ({"truncate_duration": 5}, lambda seconds: [min(seconds, 5)]),
        ({"pad_min_duration": 40, "quadratic_duration": 15}, lambda seconds: [max(seconds, 40)]),
        ({"quadratic_duration": 15}, lambda seconds: [seconds]),
    ],
)
def test_no_row_is_dropped_and_no_batch_is_over_budget(patch, manifest, shape, settings, as_sampled):
    seconds, letters = speech_lengths(300)
    letters[7] *= 6
    ds, _, _ = patch(manifest(seconds.round(2), letters), "-b", 8, "-t", "char", *shape, batch_duration=200, **settings)
    assert (ds["use_lhotse"], ds["use_multimodal_sampling"], "max_tps" in ds) == (True, False, False)
    for stated, tokens in zip(seconds.round(2), letters, strict=True):
        for length in (length for error in (-0.03, 0, 0.03) for length in as_sampled(stated + error)):
            size = ds["bucket_batch_size"][bin_of(ds["bucket_duration_bins"], length, tokens)]
            assert size * (length + length**2 / settings.get("quadratic_duration", math.inf)) <= 200


def test_a_config_as_input_prints_what_patching_it_writes(patch, buckets, manifest):
    seconds, letters = speech_lengths(300)
    flags, rows = ["-b", 4, "-s", 2, "-t", "char"], manifest(seconds.round(2), letters)
    loading = {"input_cfg": [{"type": "nemo", "manifest_filepath": rows}], "manifest_filepath": None}
    ds, _, _ = patch(rows, *flags, batch_duration=200, perturb_speed=True, quadratic_duration=15, **loading)
    printed = buckets("in.yaml", *flags)["nemo"]
    assert printed["bucket_duration_bins"][-1][0] >= seconds.max() / 0.9
    assert printed.pop("pretokenize")  # NeMo's default, which the copy need not repeat.
    assert {name: ds[name] for name in printed} == printed


def test_windows_are_the_rows(patch, manifest):
    ds, _, report = patch(manifest([7, 2], [1, 1]), cut_into_windows_duration=4, cut_into_windows_hop=2)
    assert (report["bins"], report["rows"]) == ([2, 3, 4], 4)
    assert ds["bucket_duration_bins"][-1] >= 4


def test_outliers_are_trained_on_unless_a_flag_drops_them(patch, manifest):
    flags = [manifest([2] * 26, [10] * 25 + [50]), "-t", "char", "-b", 1, "-s", 2]
    ds, _, report = patch(*flags)
    assert bin_of(ds["bucket_duration_bins"], 2, 50) == 0
    assert "1 outlier(s)" in report["notes"]
    ds, _, report = patch(*flags, "--drop-outliers")
    assert bin_of(ds["bucket_duration_bins"], 2, 50) is None
    assert "1 of the 1 outlier(s) fit no bin" in report["notes"]


@pytest.mark.parametrize("flags", [[], ["-s", 2, "-t", "char"], ["--unit", "tokens"]])
def test_printed_settings_leave_batch_duration_in_force(buckets, manifest, flags):
    report = buckets(manifest([0.8, 1.6], [4, 9]), *flags)
    assert report["nemo"] == {
        "use_lhotse": True,
        "use_bucketing": True,
        "use_multimodal_sampling": False,
        "num_buckets": 2,
        "bucket_duration_bins": [0.8, 1.76],
    }
    assert report["trainer"] == {"use_distributed_sampler": False}


@pytest.mark.parametrize(
    ("train_ds", "trainer", "flags", "changed"),
    [
        ({}, {}, [], {"max_steps": 200}),
        ({}, {"devices": 2, "num_nodes": 2, "accumulate_grad_batches": 2}, [], {"max_steps": 30}),
        ({}, {"max_steps": 7, "val_check_interval": 0.25}, [], {"val_check_interval": 5}),
        ({}, {"limit_train_batches": 0.5}, [], {"max_steps": 100, "limit_train_batches": 10}),
        ({}, {"val_check_interval": 55}, [], {"max_steps": 200, **each_epochs(3)}),
        ({}, {"val_check_interval": 5000}, [], {"max_steps": 200, **each_epochs(10)}),
        ({}, {"val_check_interval": 55, "check_val_every_n_epoch": None}, [], {"max_steps": 200}),
        ({"tarred_audio_filepaths": "a.tar"}, {}, ["--gpus", 4], {"max_steps": 50, "limit_train_batches": 5}),
        (
            {"is_tarred": True},
            {"limit_train_batches": 1.0},
            ["--gpus", 20],
            {"max_steps": 10, "limit_train_batches": 1},
        ),
        ({"manifest_filepath": "???"}, {}, [], {"max_steps": 210, "limit_train_batches": 21}),
    ],
)
def test_the_trainer_gets_what_a_loader_with_no_length_needs(patch, manifest, train_ds, trainer, flags, changed):
    _, patched, _ = patch(manifest([1] * 40, [1] * 40), *flags, trainer=trainer, batch_size=2, **train_ds)
    assert patched == TRAINER | trainer | changed | {"use_distributed_sampler": False}
    assert isinstance(patched.get("limit_train_batches", 1), int)


def test_steps_that_a_config_already_has_are_shown_beside_the_data(patch, manifest):
    _, patched, report = patch(manifest([1] * 40, [1] * 40), trainer={"limit_train_batches": 3}, batch_size=2)
    assert (patched["limit_train_batches"], patched["max_steps"]) == (3, 30)
    assert "One pass is 20 batch(es)" in report["notes"]
    assert "keeps its own limit_train_batches=3" in report["notes"]


def test_a_character_model_gets_1d_bins_in_seconds(patch, manifest):
    rows, model = manifest([0.8, 1.6], [4, 9]), {"labels": ["a"]}
    ds, _, _ = patch(rows, "-s", 2, "-t", "char", "--batch-tokens", 100, model=model)
    assert (ds["bucket_duration_bins"], ds["bucket_batch_size"]) == ([0.8, 1.7], [10, 4])
    with pytest.raises(PrepError, match="cannot count tokens"):
        patch(rows, "--unit", "tokens", model=model)


def test_tokens_are_counted_by_the_configs_tokenizer(patch, manifest, tmp_path):
    SentencePieceTrainer.train(
        sentence_iterator=iter(["aaaa"]),
        model_prefix=tmp_path / "tokenizer",
        vocab_size=7,
        model_type="bpe",
        minloglevel=2,
    )
    count = len(SentencePieceProcessor(str(tmp_path / "tokenizer.model")).encode("a" * 12))
    ds, _, _ = patch(manifest([1], [12]), "-s", 2, model={"tokenizer": {"dir": str(tmp_path)}}, pretokenize=False)
    assert (ds["bucket_duration_bins"][0][1], ds["pretokenize"]) == (count, True)


@pytest.mark.parametrize(
    "settings",
    [
        {"multi_config": True},
        {"cut_text_into_windows_tokens": 9},
        {"concatenate_duration_factor": 2, "concatenate_samples": True},
        {"cut_into_windows_duration": 3},
        {"augmentor": {"speed": {"prob": 0.5}}},
        {"trim_silence": True},
        {"bucketing_batch_size": 8},
        {"manifest_filepath": "a.json,b.json"},
        {"quadratic_duration": "${multiply:3,5}", "batch_duration": 9},
        {"prompt_format": "gemma"},
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(patch, manifest, settings):
    with pytest.raises(PrepError, match=f"`{next(iter(settings))}`|format 'gemma'"):
        patch(manifest([1], [1]), "-s", 2, "-t", "char", **settings)
    assert not Path("out.yaml").exists()


def test_a_configs_limits_on_tokens_pass_audio(patch, manifest, write):
    manifest([8], [1])
    write("t.jsonl", [{"text": "abc"}] * 20 + [{"text": "a" * 30}, {"text": None}] + [{"other": "a"}] * 9)
    mix = write("mix.yaml", "[{type: nemo, manifest_filepath: m.jsonl}, {type: txt_jsonl, paths: t.jsonl}]")
    ds, _, report = patch(mix, "-t", "char", use_multimodal_sampling=True, max_tokens=20, drop_last=True)
    assert (report["bins"], report["rejected"]) == ([3, 101], {"max_tokens": 1, "malformed": 1, "skipped": 9})
    assert (ds["measure_total_length"], ds["drop_last"], ds["prompt_format"]) == (True, False, "plain")
    with pytest.raises(PrepError, match="no line has text under `said`"):
        patch(write("mix.yaml", "[{type: txt_jsonl, paths: t.jsonl, text_field: said}]"), "-t", "char")


def test_wrong_durations_give_way_to_the_files(patch, manifest, write, tmp_path):
    soundfile.write(tmp_path / "m.jsonl0.wav", np.zeros(48000), 16000)
    _, _, report = patch(manifest([1.23], [1]))
    assert report["bins"] == [3]
    assert "but it lasts 3 s" in report["notes"]

    audio = (tmp_path / "m.jsonl0.wav").read_bytes()
    pq.write_table(pa.table({"audio": [{"bytes": audio}], "duration": [1.23]}), tmp_path / "a.parquet")
    assert patch(write("mix.yaml", "- {type: parquet, manifest_filepath: a.parquet}"))[2]["bins"] == [3]


@pytest.mark.parametrize(
    ("settings", "weights", "odds"),
    [
        ("", ["", "", "", ""], [1 / 2, 1 / 4, 1 / 4]),
        ("reweight_temperature: 0.5", [9, 1, 16, 1], [3 / 4, 1 / 5, 1 / 20]),
        ("reweight_temperature: [0, 1]", [9, 1, 3, 1], [1 / 2, 3 / 8, 1 / 8]),
        ("force_finite: true", ["", "", "", ""], [None] * 3),
    ],
)
def test_draw_odds_are_nemos(write, tmp_path, settings, weights, odds):
    a, group, b, c = (f"weight: {weight or 'null'}" for weight in weights)
    leaf = "{{type: nemo, manifest_filepath: m.json, {}}}".format
    entries = f"[{leaf(a)}, {{type: group, {group}, input_cfg: [{leaf(b)}, {leaf(c)}]}}]"
    write("c.yaml", f"train_ds:\n  input_cfg: {entries}\n  {settings}\n")
    assert [leaf.weight for leaf in read_input_cfg(tmp_path / "c.yaml")] == pytest.approx(odds)


def test_the_patched_configs_temperature_applies_to_a_bare_input_cfg(patch, manifest, write):
    entries = (f"- {{type: nemo, manifest_filepath: {manifest([n], [1], f'{n}.json')}, weight: {n}}}\n" for n in (1, 9))
    _, _, report = patch(write("mix.yaml", "".join(entries)), reweight_temperature=0)
    assert report["distribution"]["input"]["mean"] == 5


def test_parquet_is_read_and_other_new_types_are_refused_by_name(buckets, write, tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(12800), 16000)
    audio = {"bytes": (tmp_path / "a.wav").read_bytes(), "path": "a.wav"}
    pq.write_table(pa.table({"audio": [audio], "said": ["abc"]}), tmp_path / "a.parquet")
    mix = write("mix.yaml", "- {type: parquet, manifest_filepath: a.parquet, text_field: said}")
    assert buckets(mix, "-s", 2, "-t", "char")["bins"] == [[10, 3]]
    with pytest.raises(PrepError, match="does not read NeMo's type 'share_gpt'"):
        buckets(write("mix.yaml", "- {type: share_gpt, manifest_filepath: a.json}"))


def test_tarred_rows_get_the_room_that_nemo_allows_them(patch, manifest):
    ds, _, _ = patch(manifest([1.23], [1]), is_tarred=True)
    assert ds["bucket_duration_bins"] == [1.43]


def test_rows_with_more_texts_are_refused_where_tokens_count(patch, manifest):
    rows = manifest([1], [1], alt_text={"de": {"text": "a" * 9, "lang": "de"}})
    with pytest.raises(PrepError, match="`alt_text`"):
        patch(rows, "-s", 2, "-t", "char")
    assert patch(rows)[2]["rows"] == 1


def test_rows_beyond_the_configs_own_limit_are_counted_aloud(patch, manifest):
    rows = manifest([1, 20, 30], [1, 1, 1])
    assert "leave out 2 row(s) by max_duration=16.7" in patch(rows, max_duration=16.7)[2]["notes"]
    ds, _, report = patch(rows, "--max-duration", 40, max_duration=16.7)
    assert (ds["max_duration"], report["rows"], "leave out" in report["notes"]) == (40, 3, False)
