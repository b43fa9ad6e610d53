"""Each row gets one result, and its own, whatever happens to the index, the weights or a stage's buffers."""

import os
import shutil
from pathlib import Path
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pytest
from corpora import build, rejected, write_clips

import prep
from prep.core.user_code import weights_digests
from prep.store.cache.runs import Run
from prep.store.versions import Version


def texts(folder, stage, values, /, workers=0, **options):
    rows = [write_clips(folder, 1)[0] | {"id": f"row{at}", "text": text} for at, text in enumerate(values)]
    return build(folder, rows, [{f"{__name__}:{stage.__name__}": options}], workers, max_unreadable=1)


def column(result, name):
    return Version.open(result.path).rows("train")[name].to_pylist()


class OnText(prep.RowExtractor):
    version: ClassVar = 1
    measurements: ClassVar = {"value": pa.list_(pa.int64())}

    def inputs(self):
        return ["text"]


class Noisy(OnText):
    """No two calls agree, as in the last bits of a model on a GPU."""

    def extract_batch(self, batch):
        if any(row["text"] == "bad" for row in batch):
            raise ValueError("a bad row")
        return [prep.Extracted(None, {"value": list(os.urandom(8))}) for _ in batch]


class Buffered(OnText):
    varies_with: ClassVar = ()

    def setup(self):
        self.output = np.zeros((32, 1), np.int64)

    def extract_batch(self, batch):
        self.output[: len(batch), 0] = [int(row["text"]) for row in batch]
        return [prep.Extracted(None, {"value": row}) for row in self.output[: len(batch)]]


class Weighted(OnText):
    folder: str
    saves: str = ""

    def weight_files(self):
        return self.folder

    def setup(self):
        if self.saves:
            Path(self.folder, self.saves).write_text("2")
        self.weight = int(Path(self.folder, "weights").read_text())

    def extract(self, values):
        return prep.Extracted(None, {"value": [self.weight]})


def test_rows_with_the_same_inputs_share_one_result_in_every_run(tmp_path):
    values = [*("a" * size for size in range(1, 41)), "bad"] * 4
    first, again = (texts(tmp_path, Noisy, values) for _ in range(2))
    assert again.version == first.version
    assert set(rejected(first)) == {"row40", "row81", "row122", "row163"}
    assert sum(Run(path)._directory["entries"][-1] for path in runs(tmp_path)) == 40
    assert Version.open(first.path).info["varies_with"] == {f"{__name__}:Noisy": ["batch"]}


def test_a_buffer_that_the_next_batch_overwrites(tmp_path):
    result = texts(tmp_path, Buffered, map(str, range(400)))
    assert column(result, "value") == [[number] for number in range(400)]
    assert Version.open(result.path).info["varies_with"] == {}


def runs(folder):
    return list(folder.glob("build/cache/index/*/*.run"))


def test_an_entry_that_damage_hides_beside_its_neighbours_is_made_again(tmp_path):
    rows = write_clips(tmp_path, 4)
    version = build(tmp_path, rows).version
    (path,) = runs(tmp_path)
    numbers, data = Run(path)._numbers.copy(), path.read_bytes()
    path.unlink()
    path.write_bytes(data.replace(numbers.tobytes(), numbers[[1, 1, 2, 3]].tobytes()))
    result = build(tmp_path, rows)
    assert (result.version, result.decoded["audio"]) == (version, 1)


THRESHOLD = 1


def threshold():
    return THRESHOLD


def test_a_global_or_a_closure_that_is_set_between_runs(tmp_path, monkeypatch):
    def built(offset):
        class Swept(OnText):
            def extract(self, values):
                return prep.Extracted(None, {"value": [threshold(), offset]})

        rows = pa.Table.from_pylist([{"id": "a", "audio": str(tmp_path / "0.wav"), "text": "A word"}])
        result = prep.run({"name": "sweep", "splits": {"train": rows}, "stages": [Swept()]}, output=tmp_path, workers=0)
        return *column(result, "value"), *result.computed.values()

    write_clips(tmp_path, 1)
    assert [built(0), built(0), built(5)] == [([1, 0], 1), ([1, 0], 0), ([1, 5], 1)]
    monkeypatch.setitem(globals(), "THRESHOLD", 2)
    assert built(5) == ([2, 5], 1)


class Gained(OnText):
    gain: ClassVar[int] = 1

    def extract(self, values):
        return prep.Extracted(None, {"value": [self.gain]})


def test_a_class_attribute_that_is_set_between_runs(tmp_path, monkeypatch):
    def built():
        rows = pa.Table.from_pylist([{"id": "a", "audio": str(tmp_path / "0.wav"), "text": "A word"}])
        result = prep.run({"name": "gain", "splits": {"train": rows}, "stages": [Gained()]}, output=tmp_path, workers=0)
        return *column(result, "value"), *result.computed.values()

    write_clips(tmp_path, 1)
    assert [built(), built()] == [([1], 1), ([1], 0)]
    monkeypatch.setattr(Gained, "gain", 2)
    assert built() == ([2], 1)


class Giving(OnText):
    given: dict
    has_array: bool = False

    def extract(self, values):
        return prep.Extracted(np.ones(2) if self.has_array else None, self.given)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"given": {"valeu": [1]}}, "gave 'valeu', which is not among its `measurements`, and no 'value'"),
        ({"given": {"value": [1, 2.7]}}, "gave a fraction for 'value'"),
        ({"given": {"value": ["one"]}}, "gave a value that its `measurements` cannot hold"),
        ({"given": {"value": [1]}, "has_array": True}, "Define `payload_column`"),
    ],
)
def test_a_result_that_its_columns_cannot_hold(tmp_path, options, message):
    with pytest.raises(prep.PrepError, match=message):
        texts(tmp_path, Giving, ["a"], **options)


@pytest.mark.parametrize("given", [{}, {"value": [2.0, None]}, {"value": [2.0], "spare": 1}])
def test_a_result_that_loses_nothing_declared(tmp_path, given):
    assert column(texts(tmp_path, Giving, ["a"], given=given), "value") == [given.get("value")]


@pytest.fixture
def model(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/weights").write_text("1")
    return tmp_path / "model"


def test_weights_that_are_replaced_during_the_run_give_no_result(tmp_path, model):
    with pytest.raises(prep.PrepError, match="weights of Weighted"):
        texts(tmp_path, Weighted, ["a"], 1, folder=str(model), saves="weights")
    assert runs(tmp_path) == []


def test_setup_may_add_a_file_beside_the_weights(tmp_path, model):
    assert column(texts(tmp_path, Weighted, ["a"], folder=str(model), saves="compiled"), "value") == [[1]]


def test_weights_count_behind_a_linked_folder_and_bytecode_does_not(tmp_path, model):
    linked = shutil.copytree(model, tmp_path / "elsewhere")
    (model / "encoder").symlink_to(linked)
    (linked / "loop").symlink_to(model)
    before = weights_digests([model])
    (model / "__pycache__").mkdir()
    (model / "__pycache__/network.pyc").write_text("compiled")
    assert weights_digests([model]) == before
    (linked / "weights").write_text("2")
    assert weights_digests([model]) != before
