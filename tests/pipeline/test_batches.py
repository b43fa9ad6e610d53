"""Extractors with `setup`, `extract_batch` and resources. GPUs are simulated: no test here runs CUDA."""

import os
import shutil

import numpy as np
import pyarrow as pa
import pytest
from corpora import build, rejected, write_clips
from pipeline.batch_stages import Batched, calls

import prep
from prep.core import digests
from prep.executors import gpus, local
from prep.store.versions import Version

STAGE = "pipeline.batch_stages:Batched"


def clips(folder, count, *odd):
    """Of unlike lengths, in no order. The first ones after row 0 get these ids."""
    rows = [write_clips(folder, 1, seconds=0.05 + 0.01 * (at * 7 % count), first=at)[0] for at in range(count)]
    return [row | {"id": odd[at - 1]} if 0 < at <= len(odd) else row for at, row in enumerate(rows)]


def run(folder, rows, /, workers=0, settings=None, **options):
    stages = ["load_audio", {STAGE: {"log": str(folder / "log"), **options}}]
    result = build(folder, rows, stages, workers, max_unreadable=1, **settings or {})
    for row in prep.load(result)["train"]:
        assert row["peak"] == np.abs(row["audio"]).max() > 0
    return result


@pytest.mark.parametrize("workers", [0, 1])
def test_setup_runs_once_and_batches_are_sorted_and_bounded(tmp_path, workers):
    rows = clips(tmp_path, 40)
    first = run(tmp_path, rows, workers, elements=16000)
    setups, batches = calls(tmp_path)
    assert len(setups) == 1
    assert sorted(id for batch in batches for id in batch["ids"]) == sorted(row["id"] for row in rows)
    for lengths in (batch["lengths"] for batch in batches):
        assert lengths == sorted(lengths, reverse=True)
        assert len(lengths) == 1 or len(lengths) * lengths[0] <= 16000
    assert max(len(batch["ids"]) for batch in batches) == 4

    again = run(tmp_path, rows, workers, elements=16000)
    assert (again.version, again.computed[STAGE], calls(tmp_path)) == (first.version, 0, (setups, batches))


def test_a_failed_batch_is_retried_row_by_row_on_untouched_inputs(tmp_path):
    result = run(tmp_path, clips(tmp_path, 9, "raise", "unreadable", "reject"))
    reasons = {id: row["reason"] for id, row in rejected(result).items()}
    assert reasons == {"raise": "error", "unreadable": "raised", "reject": "given"}
    assert any("raise" in batch["ids"] and len(batch["ids"]) > 1 for batch in calls(tmp_path)[1])


@pytest.mark.parametrize(("poison", "reason"), [("crash", "crashed"), ("hang", "timed_out")])
def test_a_batch_that_kills_its_worker_costs_only_the_poison_row(tmp_path, poison, reason):
    result = run(tmp_path, clips(tmp_path, 8, poison), 1, {"hang_seconds": 0.1} if poison == "hang" else {}, rows=8)
    assert {id: row["reason"] for id, row in rejected(result).items()} == {poison: reason}
    sizes = [len(batch["ids"]) for batch in calls(tmp_path)[1] if poison in batch["ids"]]
    assert sizes[0] > 1
    assert set(sizes[1:]) == {1}


def test_a_wrong_number_of_results_stops_the_run(tmp_path):
    with pytest.raises(prep.PrepError, match="one result for each row, and gave 2 for a batch of 3"):
        run(tmp_path, clips(tmp_path, 3, "short"))


def test_a_failed_setup_stops_the_run_and_blames_no_row(tmp_path):
    with pytest.raises(prep.PrepError, match=r"Batched\.setup failed: OSError: no such model"):
        run(tmp_path, clips(tmp_path, 3), 1, model="broken")


def test_only_a_workers_copy_can_be_changed(tmp_path):
    stage = Batched(log=str(tmp_path / "log"))
    assert (stage.worker_copy().model, stage.model) == (abs, "a name")
    with pytest.raises(ValueError, match="frozen"):
        stage.model = "another"


def test_the_nearest_class_says_whether_batches_are_taken(tmp_path):
    class OneByOne(Batched):
        def extract(self, values):
            return super().extract(values)

    class Neither(prep.RowExtractor):
        version = 1

    stage = OneByOne(log=str(tmp_path / "log"))
    assert (stage.takes_batches, Batched(log="").takes_batches) == (False, True)
    assert stage.worker_copy().extract({"id": "a", "audio": np.array([-2.0])}).measurements == {"peak": 2}
    with pytest.raises(ValueError, match="must define extract or extract_batch"):
        Neither()


def test_a_class_made_in_a_function_reaches_the_workers():
    class Local:
        value = 3

    pool = local.LocalPool(1)
    try:
        assert list(pool.map(lambda task: task.value, [Local()])) == [3]
    finally:
        pool.close()


@pytest.fixture
def machine(monkeypatch):
    """Sets what CUDA would count, and the caller's CUDA_VISIBLE_DEVICES."""

    def simulate(count, visible):
        monkeypatch.setattr(gpus, "_count", lambda: count)
        monkeypatch.setenv(gpus.VISIBLE, visible or "")
        if visible is None:
            monkeypatch.delenv(gpus.VISIBLE)

    return simulate


@pytest.mark.parametrize(
    ("count", "visible", "expected"),
    [
        (2, None, ["0", "1"]),
        (None, None, []),
        (2, "5, 3", ["5", "3"]),
        (1, "0,7", ["0"]),
        (0, "", []),
        (None, "1,-1,2", ["1"]),
        (2, "GPU-8932f937,MIG-1d2c", ["GPU-8932f937", "MIG-1d2c"]),
    ],
)
def test_only_the_callers_gpus_are_used(machine, count, visible, expected):
    machine(count, visible)
    assert gpus.visible_gpus() == expected


@pytest.mark.parametrize("started", [False, True])
def test_each_gpu_gets_one_process_which_is_spawned_once_cuda_has_started(tmp_path, machine, monkeypatch, started):
    machine(2, "5,3")
    monkeypatch.setattr(gpus, "cuda_has_started", lambda: started)
    result = run(tmp_path, clips(tmp_path, 150), None, gpu=True, meet=2)
    setups, batches = calls(tmp_path)
    assert sorted(setup["gpu"] for setup in setups) == ["3", "5"]
    assert {setup["spawned"] for setup in setups} == {started or local.START_METHOD == "spawn"}
    assert all(any(name.startswith("prep-loader") for name in batch["threads"]) for batch in batches)
    assert os.environ[gpus.VISIBLE] == "5,3"
    assert Version.open(result.path).info["varies_with"] == {STAGE: ["batch", "device"]}
    for setup in setups:
        with pytest.raises(ProcessLookupError):
            os.kill(setup["pid"], 0)


def test_a_dead_workers_gpu_goes_to_the_next_and_workers_caps_the_gpus(tmp_path, machine):
    machine(2, None)
    result = run(tmp_path, clips(tmp_path, 8, "crash"), 1, gpu=True)
    setups = calls(tmp_path)[0]
    assert (list(rejected(result)), {setup["gpu"] for setup in setups}) == (["crash"], {"0"})
    assert len(setups) > 1
    assert gpus.VISIBLE not in os.environ


def test_with_no_gpu_the_step_runs_on_the_usual_workers(tmp_path, machine):
    machine(None, None)
    run(tmp_path, clips(tmp_path, 3), 1, gpu=True)
    assert [setup["gpu"] for setup in calls(tmp_path)[0]] == [None]


class Weighted(prep.RowExtractor):
    version = 1
    measurements = {"weight": pa.string()}  # noqa: RUF012
    folder: str

    def inputs(self):
        return ["id"]

    def weight_files(self):
        return [self.folder]

    def setup(self):
        with open(f"{self.folder}/weights") as file:
            self.weight = file.read()

    def extract(self, values):
        return prep.Extracted(None, {"weight": self.weight})


def test_weights_count_by_content_and_are_read_only_when_touched(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "SETTLING_NS", 0)
    rows, folder, name = write_clips(tmp_path, 2), tmp_path / "model", f"{__name__}:Weighted"

    def built(weight=None):
        if weight:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            (folder / "weights").write_text(weight)
        result = build(tmp_path, rows, [{name: {"folder": str(folder)}}])
        return result.computed[name], prep.load(result)["train"][0]["weight"]

    assert [built("a"), built("a"), built("b")] == [(2, "a"), (0, "a"), (2, "b")]
    monkeypatch.setattr(digests.xxhash, "xxh3_64", lambda: pytest.fail("the weights were read"))
    assert built() == (0, "b")
    shutil.rmtree(folder)
    with pytest.raises(prep.PrepError, match="Cannot read the weights"):
        built()


def test_a_file_that_was_just_written_is_not_remembered(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "weights").write_text("a")
    digests.content_digest([tmp_path / "weights"])
    assert not (tmp_path / "cache").exists()
