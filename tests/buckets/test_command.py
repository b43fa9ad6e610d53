import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import yaml
from buckets.bucket_references import padding, speech_lengths

import prep
from prep.core.errors import PrepError
from prep.train import BucketBatchSampler

SAMPLE_PIPELINE = Path(__file__).parents[2] / "pipelines/av_asr.yaml"


def test_nemos_bins_on_real_manifests_and_the_gain_over_them(buckets, real_data):
    gains = []
    for case in map(json.loads, (real_data / "expected/nemo_bins.jsonl").read_text().splitlines()):
        tokenizer = "char" if case["tokenizer"] == "char" else real_data / case["tokenizer"]
        shape = ["-s", case["sub_buckets"]] if case["sub_buckets"] else []
        theirs = buckets(real_data / case["manifest"], "-t", tokenizer, *shape, "--method", "nemo")
        assert theirs["bins"] == case["bins"]
        if shape:
            ours = buckets(real_data / case["manifest"], "-t", tokenizer, *shape)
            assert ours["unassigned"] == 0 < theirs["unassigned"]
            gains.append(np.divide(*(r["padding"]["input"] + r["padding"]["output"] for r in (theirs, ours))))
    assert np.prod(gains) ** (1 / 4) >= 1.7


def test_every_figure_in_the_report_can_be_recomputed(buckets, manifest):
    seconds, letters = speech_lengths(300)
    tokens = np.ceil(seconds / 0.08)
    name = manifest(seconds, letters)
    ours, theirs = (buckets(name, "-b", 4, "-s", 2, "-t", "char", "--method", m) for m in ("optimal", "nemo"))

    def figures(entry):
        return pytest.approx([entry["padding"]["input"], entry["padding"]["output"]])

    assert padding(ours["bins"], tokens, letters) == figures(ours) == figures(theirs["compared"]["optimal"]).expected
    assert padding(theirs["bins"], tokens, letters) == figures(ours["compared"]["nemo"])
    assert padding([[tokens.max(), letters.max()]], tokens, letters) == figures(ours["compared"]["none"])
    assert [entry["bins"] for entry in ours["curve"]] == [1, 2, 4, 8, 16]
    assert padding(buckets(name, "-b", 8, "-s", 2, "-t", "char")["bins"], tokens, letters) == figures(ours["curve"][-1])
    assert ours["distribution"]["output"]["50%"] == np.sort(letters)[149]


def test_printed_settings_and_quiet_output(buckets, manifest):
    name = manifest([0.8, 1.6, 1.6], [4, 5, 9])
    assert buckets(name, "-q", as_json=False) == "[10,20]\n"
    text = buckets(name, "-s", 2, "-t", "char", "--batch-tokens", 45, as_json=False)
    assert "    bucket_duration_bins: [[10,4],[22,5],[22,9]]\n    bucket_batch_size: [4,2,2]\n" in text
    assert " '++model.train_ds.bucket_duration_bins=[[10,4],[22,5],[22,9]]' " in text
    assert "    duration_bins=[0.8],\n" in text


def test_printed_settings_are_yaml_and_hydra_overrides_for_the_configs_own_section(buckets, manifest, write):
    name = manifest([0.8, 1.6, 1.6], [4, 5, 9], tëxt="abc")
    options = f"manifest_filepath: {name}, batch_duration: 9, perturb_speed: true, max_tps: [1, 2], text_field: tëxt"
    config = write("salm.yaml", f"data:\n  train_ds: {{{options}}}\ntrainer: {{max_epochs: 2}}\n")
    report, text = buckets(config), buckets(config, as_json=False)
    as_yaml, as_overrides = text.split("in the config:\n")[1].split("\n\n")[:2]
    assert yaml.safe_load(as_yaml) == {"data": {"train_ds": report["nemo"]}, "trainer": report["trainer"]}
    overrides = shlex.split(as_overrides.splitlines()[1])
    assert len(overrides) == len(report["nemo"]) + len(report["trainer"])
    assert {"++data.train_ds.max_tps=inf", '++data.train_ds.text_field="tëxt"'} < set(overrides)
    assert "++trainer.use_distributed_sampler=false" in overrides


def test_nemos_spellings(buckets, manifest):
    name = manifest([0.8, 1.6, 3.2], [4, 5, 9])
    flags = ["--token_equivalent_duration", 0.04, "--token_outlier_threshold=5", "--num_examples", -1, "--max_tpt", 9]
    assert buckets("-t", "char", name, *flags, "-m", "True", "-q", "True", as_json=False) == "[24,45,89]\n"
    assert buckets(name, "-m", "False", "--quantize-bins", "pow2", "--quiet", as_json=False) == "[32,64]\n"
    assert "num_buckets" in buckets(name, "-q", "False", as_json=False)
    assert buckets(f"manifest_filepath={name}")["bins"] == [10, 20, 40]


@pytest.mark.parametrize(
    ("flags", "bins", "rejected"),
    [
        (["-l", 20, "-u", 20], [20], {"min_tokens": 1, "max_tokens": 1}),
        (["--unit", "seconds", "-l", 1.6], [1.6, 3.2], {"min_duration": 1}),
        (["--max_duration", 1.6], [10, 20], {"max_duration": 1}),
        (["--max_tps", 5], [10, 40], {"max_tps": 1}),
        (["--max_tpt", 0.3], [40], {"max_tpt": 2}),
        (["-m", "-u", 30], [14, 30], {"max_tokens": 1}),
    ],
)
def test_limits_are_inclusive_and_counted(buckets, manifest, flags, bins, rejected):
    result = buckets(manifest([0.8, 1.6, 3.2], [4, 10, 9]), "-t", "char", *flags)
    assert (result["bins"], result["rejected"], result["read"]) == (bins, rejected, 3)


def test_the_threshold_is_6_in_tokens_and_4_in_seconds(buckets, manifest):
    flags = [manifest([2] * 26, [10] * 25 + [50]), "-t", "char", "-b", 1, "-s", 2]  # The last row scores 5.
    assert buckets(*flags)["outliers"] == 0
    in_seconds = buckets(*flags, "--unit", "seconds")
    assert (in_seconds["outliers"], in_seconds["bins"], in_seconds["max_tps"]) == (1, [[2.0, 10]], [5.0])


def test_samples_are_seeded_and_nemo_takes_the_first_rows(buckets, manifest):
    name = manifest(np.arange(1, 101), [1] * 100)
    draws = [buckets(name, "-n", 5, "--seed", seed)["bins"] for seed in (1, 1, 2)]
    assert draws[0] == draws[1] != draws[2]
    assert len(draws[0]) == 5
    assert buckets(name, "-n", 5, "-l", 26, "-b", 1, "--method", "nemo")["bins"] == [88]


def test_source_weights_count(buckets, manifest, write):
    manifest([0.8, 1.6] * 5, [1] * 10, "short.json")
    manifest([8, 16] * 50, [1] * 100, "long.json")
    entry = "- {{type: nemo, manifest_filepath: {}.json, weight: {}}}\n".format
    assert buckets(write("a.yaml", entry("short", 1) + entry("long", 1)), "-b", 3)["bins"] == [20, 100, 200]
    assert buckets(write("b.yaml", entry("short", 99) + entry("long", 1)), "-b", 3)["bins"] == [10, 20, 200]
    assert buckets("[[short.json,99],[long.json,1]]", "-b", 3)["bins"] == [10, 20, 200]
    assert buckets("[[short.json,1],[long.json,0]]")["bins"] == [10, 20]
    drawn = buckets("[[short.json,9],[long.json,1]]", "-n", 100)["distribution"]["input"]
    assert drawn["75%"] == 20 < drawn["max"]


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize("count", [1, 6])
def test_lhotse_takes_the_bins_printed_for_it(buckets, manifest, count):
    from lhotse import CutSet, MonoCut
    from lhotse.dataset import DynamicBucketingSampler

    seconds, letters = speech_lengths(300)
    settings = buckets(manifest(seconds, letters), "-b", count)["lhotse"]
    cuts = CutSet([MonoCut(str(row), 0, duration, 0) for row, duration in enumerate(seconds.tolist())])
    batches = [[cut.duration for cut in batch] for batch in DynamicBucketingSampler(cuts, max_duration=1e6, **settings)]
    assert sorted(map(max, batches)) == [*settings["duration_bins"], seconds.max()]
    assert (len(batches), sum(map(len, batches))) == (count, 300)


def test_nemos_1d_edges_in_seconds_are_lhotses(buckets, manifest):
    from lhotse import MonoCut
    from lhotse.dataset.sampling.dynamic_bucketing import estimate_duration_buckets

    seconds, letters = speech_lengths(300)
    edges = estimate_duration_buckets([MonoCut("", 0, duration, 0) for duration in seconds.tolist()], 7)
    flags = [manifest(seconds, letters), "-b", 7, "--unit", "seconds", "--method", "nemo"]
    assert buckets(*flags)["bins"] == edges
    assert buckets(*flags, "--batch-duration", 100)["bins"] == [*edges, seconds.max()]


def test_headers_are_read_only_where_a_duration_is_missing(buckets, write, tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(25600), 16000)
    rows = "path,offset,duration\nabsent.wav,,0.8\na.wav,,\na.wav,1.2,\nlost.wav,,\n"
    with pytest.raises(PrepError, match=r"m\.csv:5: .* no file .*lost\.wav"):
        buckets(write("m.csv", rows))
    result = buckets("m.csv", "--max-unreadable", 0.5)
    assert (result["bins"], result["rejected"]) == ([5, 10, 20], {"missing": 1})


def test_bad_and_skipped_lines_are_accounted_for(buckets, write):
    good = '{"audio_filepath": "a.wav", "duration": 0.8}\n'
    odd = '{"duration": 1e300}\n{"duration": 9, "_skipme": 1}\n{broken\n'
    result = buckets(write("m.jsonl", good * 30 + odd))
    assert (result["bins"], result["rows"], sum(result["rejected"].values())) == ([10], 30, 3)
    assert "m.jsonl:33" in result["notes"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-s", 2], "name the tokenizer"),
        (["-b", 0], "--buckets"),
        (["-b", 600, "-s", 2], "limit is 1000"),
        (["-l", 99], "All 1 rows were rejected"),
        (["-u", "nan"], "--max-tokens"),
        (["-t", "a.model", "b.model"], "--langs"),
        (["-t", "char", "-s", 2, "--text-field", "answer"], "no column 'answer'"),
        (["-f", "lama3"], "llama3"),
        (["-f", "canary", "-p", "[{"], "must be a list"),
        (["--unit", "seconds", "--quantize", "pow2"], "in tokens"),
        (["--unit", "seconds", "--method", "nemo"], "a row per bucket"),
        (["--batch-duration", 0.5], "cannot hold one row"),
        (["--source-config", "a.yaml"], "go together"),
    ],
)
def test_mistakes(buckets, manifest, flags, message):
    with pytest.raises(PrepError, match=message):
        buckets(manifest([1], [3]), *flags)


def test_empty_input_one_row_and_equal_lengths(buckets, manifest):
    with pytest.raises(PrepError, match="no rows"):
        buckets(manifest([], []))
    for rows in (1, 100):
        for method in ("optimal", "nemo"):
            result = buckets(manifest([0.8] * rows, [3] * rows), "-s", 2, "-t", "char", "--method", method)
            assert ({*map(tuple, result["bins"])}, result["unassigned"]) == ({(10, 3)}, 0)


def test_a_pipeline_applies_its_text_stages_and_filters_with_no_audio(buckets, write):
    write("train.csv", "audio,duration,text\na.wav,0.8,A!!b\nb.wav,1.6,?\nc.wav,80,long\nd.wav,2.4,x y\n")
    write("test.csv", "audio,duration,text\ne.wav,4,abcde\n")
    stages = "[clean_text, load_audio, tokenize, filter_length: {max_seconds: 20}]"
    result = buckets(write("p.yaml", f"splits: {{train: train.csv, test: test.csv}}\nstages: {stages}"), "-s", 2)
    assert (result["rejected"], result["read"]) == ({"empty_text": 1, "too_long": 1}, 4)
    assert [cap for cap, _ in result["bins"]] == [10, 30]
    assert result["bins"][1] == [30, 3]
    assert buckets("p.yaml", "-s", 2, "--split", "test")["bins"] == [[50, 5]]


def test_stage_pipeline_version_and_sampler_agree(buckets, tmp_path):
    version = prep.run(SAMPLE_PIPELINE, output=tmp_path / "build", workers=1)
    saved = json.loads((version.path / "buckets.json").read_text())
    moved = shutil.copytree(tmp_path / "build", tmp_path / "moved") / "versions/av_asr" / version.version
    for source in (SAMPLE_PIPELINE, moved, f"av_asr@{version.version}"):
        assert buckets(source).items() >= saved.items()
    for split, counts in version.splits.items():
        sampler = BucketBatchSampler.from_version(version, split, batch_seconds=5)
        assert sorted(row for batch in sampler for row in batch) == list(range(counts["kept"]))
        assert split != "train" or sampler.bins.as_list() == saved["bins"]


@pytest.mark.parametrize(("letter", "noted"), [("A", True), ("a", False)])
def test_a_tokenizer_that_does_not_know_the_text_is_noted(buckets, write, manifest, letter, noted):
    write("vocab.json", f'{{"<pad>": 0, "<unk>": 1, "|": 2, "{letter}": 3}}')
    notes = buckets(manifest([1, 2], [5, 8]), "-s", 2, "-t", "vocab.json")["notes"]
    assert ("About 100% of the tokens are unknown" in notes) == noted


def test_a_pipeline_is_told_from_a_manifest_by_its_own_keys(buckets, manifest, write):
    name = manifest([0.8, 1.6], [1, 1], "m.json", splits="a", stages="b")
    pipeline = {"splits": {"train": name}, "stages": [{"filter_length": {"max_seconds": 1}}]}
    assert buckets(name)["bins"] == [10, 20]
    assert buckets(write("p.json", [pipeline]))["bins"] == [10]
    assert buckets(write("c.yaml", f"- {{type: nemo, manifest_filepath: {name}, tags: {{stages: 2}}}}"))["rows"] == 2
