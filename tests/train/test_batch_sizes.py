"""`batch_seconds: auto` against a simulated memory limit, and the few widths that a GPU is given."""

import gc
import json
import random
import weakref
from contextlib import contextmanager

import numpy as np
import pytest
import soundfile
import torch
import transformers
from corpora import voice, write_pipeline
from safetensors.torch import load_file
from tiny_models import TEXT, TINY, VIDEO, batches, run, sample_rows
from tiny_whisper import whisper_model
from torch.utils._python_dispatch import TorchDispatchMode
from typer.testing import CliRunner

from prep.cli import app
from prep.core.errors import PrepError
from prep.train import BucketBatchSampler, CtcCollator, HubertCollator, Padding, ignore_padding
from prep.train.data.padding import few_widths
from prep.train.trainer import batch_search, loop
from prep.train.trainer.batch_search import largest

SMALL = {**TINY, "num_hidden_layers": 1, "layerdrop": 0.5}
UNITS = ["load_audio", {"kmeans_units": {"clusters": 4}}]


class Memory(TorchDispatchMode):
    """Counts the bytes of live tensors, and fails as a GPU does when they pass a limit."""

    def __init__(self, limit):
        super().__init__()
        self.limit, self.live, self.used, self.peak = limit, set(), 0, 0

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **(options or {}))
        for value in result if isinstance(result, tuple | list) else [result]:
            if isinstance(value, torch.Tensor) and id(storage := value.untyped_storage()) not in self.live:
                if self.used + storage.nbytes() > self.limit:
                    raise torch.OutOfMemoryError("CUDA out of memory.")
                self.live.add(id(storage))
                self.used += storage.nbytes()
                self.peak = max(self.peak, self.used)
                weakref.finalize(storage, self._free, id(storage), storage.nbytes())
        return result

    def _free(self, key, size):
        self.live.remove(key)
        self.used -= size


@pytest.fixture
def gpu(monkeypatch):
    """Gives the search 90% of so many megabytes, and training all of them. Returns the latter's `Memory`."""
    run_loop = loop.run_loop

    def simulate(megabytes):
        memory = Memory(megabytes * 1e6)

        def limited(*arguments):
            with memory:
                return run_loop(*arguments)

        # The search collects garbage after each failure. Freezing spares it a visit to all that has been imported.
        monkeypatch.setattr(batch_search, "memory_limit", lambda device: gc.freeze() or Memory(0.9 * memory.limit))
        monkeypatch.setattr(loop, "run_loop", limited)
        return memory

    return simulate


def pipeline_of(folder, stages=TEXT, lengths=(0.5, 0.45, 1.0, 1.5), count=24, **settings):
    for number in range(count):
        soundfile.write(folder / f"{number}.wav", voice(number, lengths[number % len(lengths)]), 16000)
    texts = [f"{'o' * (1 + at % 4)} {chr(97 + at // 8)} {chr(97 + at % 8)}" for at in range(count)]
    rows = [{"id": str(at), "audio": f"{at}.wav", "text": text, "lang": "en"} for at, text in enumerate(texts)]
    settings = {"config": SMALL, "epochs": 1, "batch_seconds": "auto", "buckets": 2, "log_batches": True, **settings}
    return write_pipeline(folder, rows, stages, train=settings)


def sizes_of(trained):
    return json.loads((trained.path / "batch-sizes.json").read_text())["bins"]


@pytest.mark.parametrize("guess", [0, 1, 32, 700, 10**6])
def test_the_search_ends_within_five_percent_of_the_largest_size(guess):
    for limit in [*range(50), 333, 999, 1000, 5000]:
        tried = []
        found = largest(lambda size: tried.append(size) or size <= limit, guess, 1000)  # noqa: B023
        assert min(limit, 1000) / 1.05 <= found <= min(limit, 1000)
        assert len(set(tried)) == len(tried) < 22
        assert 1 <= min(tried) <= max(tried) <= 1000


@pytest.mark.parametrize("kind", ["ctc", "hubert", "audio_visual", "whisper"])
def test_each_objective_fills_the_memory_and_stays_within_it(tmp_path, gpu, kind):
    megabytes = 3
    if kind == "audio_visual":
        stages = ["clean_text", "load_audio", {"load_video": {"size": 16}}, "tokenize"]
        settings = {"objective": kind, "config": SMALL, "video": VIDEO, "batch_seconds": "auto", "buckets": 1}
        pipeline, megabytes = write_pipeline(tmp_path, sample_rows(10), stages, train=settings | {"epochs": 1}), 4
    elif kind == "whisper":
        start, megabytes = whisper_model(tmp_path / "start"), 13
        stages = ["load_audio", {"tokenize": {"vocab": start}}]
        pipeline = pipeline_of(tmp_path, stages, count=6, objective=kind, model=start, config={}, buckets=None)
    elif kind == "hubert":
        pipeline = pipeline_of(tmp_path, UNITS, objective=kind)
    else:
        pipeline = pipeline_of(tmp_path, augment={"speed": [0.8]}, accumulate=2)
    memory = gpu(megabytes)
    trained = run(pipeline)
    sizes = sizes_of(trained)
    # With so few rows, a batch is a row or two short of full.
    assert trained.finished
    assert memory.peak > 0.55 * memory.limit
    assert sizes[-1]["rows"] > 1
    if kind in ("ctc", "hubert"):
        assert sizes[0]["rows"] > sizes[-1]["rows"]
        assert sizes[-1]["seconds"] == pytest.approx(1.5 / 0.8 if kind == "ctc" else 1.5, abs=0.001)
        assert sizes[-1]["labels"] == (None if kind == "hubert" else 8)


def test_the_optimisers_state_counts(tmp_path, gpu):
    pipeline = pipeline_of(tmp_path, lengths=[0.5], config=SMALL | {"intermediate_size": 2048}, count=12, buckets=1)
    gpu(7)
    adam, plain = (run(pipeline, 1, output=name, arguments={"optim": name}) for name in ("adamw_torch_fused", "sgd"))
    assert sizes_of(adam)[0]["rows"] < sizes_of(plain)[0]["rows"]


def test_the_search_changes_no_weight_and_a_resumed_run_keeps_its_sizes(tmp_path, gpu, monkeypatch):
    pipeline, searching = pipeline_of(tmp_path, lengths=[1.0], count=8, buckets=1), batch_search.searching

    @contextmanager
    def watched(*arguments):
        def states():
            return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

        before = states()
        with searching(*arguments) as search:
            yield search
        assert states() == before

    monkeypatch.setattr(batch_search, "searching", watched)
    gpu(2)
    stopped = run(pipeline, stop_at=1)
    ((rows, saved),) = [(each["rows"], stopped.path / "batch-sizes.json") for each in sizes_of(stopped)]
    saved.rename(tmp_path / "aside")
    with pytest.raises(PrepError, match=r"batch-sizes\.json is missing or damaged"):
        run(pipeline)
    (tmp_path / "aside").rename(saved)
    gpu(50)
    resumed, plain = run(pipeline), run(pipeline, batch_seconds=rows, output="plain")
    assert resumed.steps > 1
    assert batches(resumed) == batches(plain)
    ours, theirs = (load_file(done.path / "model.safetensors") for done in (resumed, plain))
    assert all(torch.equal(ours[name], theirs[name]) for name in theirs)


def test_lora_and_checkpointed_activations_are_tried_on_the_copy_alone(tmp_path, gpu, monkeypatch):
    start = whisper_model(tmp_path / "start")
    settings = {"objective": "whisper", "model": start, "config": {}, "lora": {"rank": 2}, "buckets": None}
    pipeline = pipeline_of(tmp_path, ["load_audio", {"tokenize": {"vocab": start}}], count=2, **settings)
    gpu(50)
    searches = []
    monkeypatch.setattr(batch_search.BatchSearch, "close", lambda search: searches.append(search))
    monkeypatch.setattr(loop, "run_loop", lambda *arguments: {"finished": False})
    run(pipeline, checkpoint_activations=True)
    (search,) = searches
    assert len(search._optimizer.state) == sum(weights.requires_grad for weights in search._model.parameters()) > 0
    assert all(weights.grad is None for weights in search._objective.model.parameters())


def test_the_process_with_the_least_memory_decides(tmp_path, gpu, monkeypatch):
    pipeline = pipeline_of(tmp_path, count=4)
    gpu(2)
    monkeypatch.setattr(batch_search, "gather_object", lambda ours: [*ours, 2])
    assert {each["rows"] for each in sizes_of(run(pipeline))} == {2}
    monkeypatch.setattr(batch_search, "gather_object", lambda ours: [*ours, 0])
    with pytest.raises(PrepError, match=r"even one row of 1\.5 s"):
        run(pipeline, output="other")


def test_a_cpu_takes_the_usual_budget_and_says_so(tmp_path, caplog):
    pipeline = pipeline_of(tmp_path, lengths=[9, 1], count=8, buckets=None)
    auto = run(pipeline)
    assert "only on a GPU. On this CPU, a batch holds 60 s" in caplog.text
    assert batches(auto) == batches(run(pipeline, batch_seconds=60, output="plain"))
    for wrong in (0, "automatic", "nan", [1]):
        with pytest.raises(PrepError, match="greater than 0, or `auto`"):
            run(pipeline, batch_seconds=wrong)


@pytest.mark.filterwarnings("ignore:You are using DynamicBucketingSampler")
def test_prep_buckets_prints_sizes_that_lhotse_follows(tmp_path, gpu, monkeypatch):
    from lhotse import CutSet, Recording
    from lhotse.dataset.sampling.dynamic_bucketing import DynamicBucketingSampler, FixedBucketBatchSizeConstraint

    def buckets(*arguments):
        words = ["buckets", *map(str, arguments), "-b", "2", "--batch-duration", "auto"]
        return CliRunner().invoke(app, words, catch_exceptions=False).stdout

    monkeypatch.setattr("prep.core.arrow_start.start_arrow_without_pandas", lambda: None)
    pipeline = pipeline_of(tmp_path, batch_seconds=5)
    assert "max_seq_len_buckets=" in buckets(pipeline)
    gpu(3)
    report = json.loads(buckets(pipeline, "-s", 2, "--json"))
    sizes, given = report["nemo"]["bucket_batch_size"], report["lhotse_constraint"]
    assert len(sizes) == len(report["nemo"]["bucket_duration_bins"])
    assert 24 > sizes[0] > sizes[-1] > 1
    cuts = CutSet.from_cuts(Recording.from_file(tmp_path / f"{at}.wav").to_cut() for at in range(24))
    constraint = FixedBucketBatchSizeConstraint(**given)
    drawn = list(DynamicBucketingSampler(cuts, constraint=constraint, duration_bins=given["max_seq_len_buckets"]))
    assert sum(map(len, drawn)) == 24
    assert (
        max(len(batch) for batch in drawn if max(cut.duration for cut in batch) == 1.5)
        <= max(sizes[len(sizes) // 2 :]) + 1
    )
    assert not (tmp_path / "build/models").exists()
    with pytest.raises(PrepError, match="pipeline file that has `train:`"):
        buckets(tmp_path / "train.jsonl")


@pytest.mark.parametrize("pad", [True, False])
def test_rounding_gives_few_widths_within_a_tenth_and_within_the_budget(pad):
    samples = np.random.default_rng(0).integers(2 * 16000, 15 * 16000, 20000)
    sampler = BucketBatchSampler(samples / 16000, budget=200, bins=30)
    padding = Padding(widths=few_widths(sampler.widths.tolist(), 16000))
    plain = np.array([(max if pad else min)(samples[batch]) for batch in sampler])
    rounded = np.array(list(map(padding.round_up if pad else padding.round_down, plain)))
    assert len(set(rounded)) < 45
    assert len(set(plain)) > 500
    ratios = rounded / plain if pad else plain / rounded
    assert ratios.min() >= 1
    assert ratios.max() <= 1.1001
    assert ratios.mean() < 1.05
    assert (rounded * list(map(len, sampler))).max() <= 200 * 16000


def test_rounding_leaves_the_loss_and_the_labels_as_they_were():
    rounded = Padding(widths=(8000, 9600, 12000))
    rows = [
        {"audio": voice(at, seconds).astype(np.float32), "labels": [1, 2], "units": np.arange(40), "random_seed": at}
        for at, seconds in enumerate((0.63, 0.7))
    ]
    model = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(**TINY)).eval()
    ignore_padding(model)
    plain, wide = (CtcCollator(transformers.Wav2Vec2FeatureExtractor(), each)(rows) for each in (Padding(), rounded))
    assert wide["input_values"].shape == (2, 12000)
    assert model(**wide).loss.item() == pytest.approx(model(**plain).loss.item(), rel=1e-5)

    assert HubertCollator({"units": 50}, pad=True, padding=rounded)(rows)["input_values"].shape == (2, 12000)
    cropped = HubertCollator({"units": 50}, padding=rounded)(rows)
    assert cropped["input_values"].shape == (2, 9600)
    assert cropped["attention_mask"].all()
    for row, wave, labels in zip(rows, cropped["input_values"], cropped["labels"], strict=True):
        assert np.array_equal(wave, row["audio"][320 * int(labels[0]) :][:9600])


def test_a_run_can_ask_for_rounded_widths(tmp_path, monkeypatch):
    widths, collate = [], HubertCollator.__call__
    monkeypatch.setattr(HubertCollator, "__call__", lambda *given: widths.append(collate(*given)) or widths[-1])
    lengths = 1 + np.arange(24) / 300
    pipeline = pipeline_of(tmp_path, UNITS, lengths, 24, objective="hubert", hubert={"pad": True}, buckets=1)
    run(pipeline, batch_seconds=5, padding="rounded")
    assert len(widths) == 6
    assert {batch["input_values"].shape[1] for batch in widths} == {len(voice(0, lengths[-1]))}
