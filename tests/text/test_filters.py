from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from pydantic import ValidationError

from prep.core.errors import PrepError
from prep.stages.filter import Filter
from prep.stages.filter_length import FilterLength
from prep.text.ctc import frames_needed, frames_within


def test_length_limits_are_inclusive(table, reasons):
    rows = table(duration=[0.49, 0.5, 15.6, 15.61])
    assert reasons(FilterLength(min_seconds=0.5, max_seconds=15.6), rows) == ["too_short", None, None, "too_long"]
    rows = table(labels=[[], [1], [1, 2], [1, 2, 3], None])
    stage = FilterLength(min_tokens=1, max_tokens=2)
    assert reasons(stage, rows) == ["too_few_tokens", None, None, "too_many_tokens", None]
    rows = table(labels=[[1] * 21] * 4, duration=[0.7, 0.69, 22, 0])
    stage = FilterLength(min_tokens_per_second=1, max_tokens_per_second=30)
    assert reasons(stage, rows) == [None, "too_fast", "too_slow", "too_fast"]


def test_a_limit_needs_only_its_own_columns():
    assert FilterLength().reads() == ()
    assert FilterLength(max_seconds=1).reads() == ("duration",)
    assert FilterLength(max_tokens=1).reads() == ("labels",)
    assert FilterLength(ctc_frame_rate=50).reads() == ("duration", "labels")


def test_unknown_durations_are_not_waved_through(table):
    with pytest.raises(PrepError, match=r"'row1'.*load_audio"):
        FilterLength(max_seconds=3).run(table(duration=[1.0, None]))


def test_frames_are_those_of_wav2vec2s_convolutions():
    samples = frames = np.concatenate([np.arange(400, 600_000), np.arange(57_600_000, 57_601_000)])
    for kernel, stride in zip([10, 3, 3, 3, 3, 2, 2], [5, 2, 2, 2, 2, 2, 2], strict=True):
        frames = (frames - kernel) // stride + 1
    assert (frames_within(samples / 16000, 50, 0.025) == frames).all()
    assert not frames_within(np.arange(400) / 16000, 50, 0.025).any()


def test_repeats_count_within_rows_only():
    random = np.random.default_rng(0)
    rows = [random.integers(2, size=size).tolist() if size < 5 else None for size in random.integers(6, size=20_000)]
    labels = pa.chunked_array([rows[:9000], rows[9000:]], pa.list_(pa.int32()))[3:]
    expected = [len(row or []) + sum(a == b for a, b in pairwise(row or [])) for row in rows[3:]]
    assert frames_needed(labels).tolist() == expected


def test_rejects_exactly_the_rows_whose_ctc_loss_is_infinite(table, reasons):
    import torch

    random = np.random.default_rng(0)
    labels = [random.integers(1, 3, size).tolist() for size in random.integers(1, 8, 200)]
    samples = random.integers(1, 10, 200) * 320 + 80 + random.integers(0, 2, 200) * 319
    frames = torch.tensor((samples - 400) // 320 + 1)
    targets, lengths = torch.tensor(np.concatenate(labels)), torch.tensor([len(row) for row in labels])
    losses = torch.nn.functional.ctc_loss(torch.zeros(10, 200, 3), targets, frames, lengths, reduction="none")
    found = reasons(FilterLength(ctc_frame_rate=50), table(labels=labels, duration=samples / 16000))
    assert found == ["ctc_infeasible" if infinite else None for infinite in losses.isinf()]
    assert 50 < found.count(None) < 150


@pytest.mark.parametrize(
    ("values", "conditions", "kept"),
    [
        ([1, 2, 3, 4, None], {"min": 2, "max": 3}, [1, 2]),
        ([1.0, float("nan"), None, -1.0], {"min": 0, "missing": "keep"}, [0, 1, 2]),
        (pa.array([0.1, 0.2], pa.float32()), {"max": 0.1}, [0]),
        (pa.array([0.1, 0.2], pa.float32()), {"one_of": 0.1}, [0]),
        (["10", " 9 ", "1e1", "", None], {"min": 10}, [0, 2]),
        (["f", "m", "", None], {"one_of": "f"}, [0]),
        (["f", "m", "", None], {"none_of": ["f"]}, [1, 2, 3]),
        (["0012", "12", "13", "x"], {"one_of": [12]}, [0, 1]),
        (["0012", "12"], {"one_of": ["0012"]}, [0]),
        ([12, 13], {"one_of": ["12"]}, [0]),
        ([2**60, 2**60 + 1], {"none_of": [2**60]}, [1]),
        (["TRUE", "false", "true"], {"one_of": True}, [0, 2]),
        ([True, False, None], {"one_of": False}, [1]),
        (["room 5", "é", "१", None], {"not_matches": r"\d"}, [1, 3]),
        (["é", "a b", None], {"matches": r"^\w+$"}, [0]),
        (["a", " ", None], {"missing": "reject"}, [0]),
        ([[1], None], {"missing": "reject"}, [0]),
        (pa.nulls(2), {"min": 1}, []),
    ],
)
def test_filter_keeps(table, reasons, values, conditions, kept):
    found = reasons(Filter(column="value", **conditions), table(value=values))
    assert found == [None if row in kept else "filtered" for row in range(len(values))]


def test_filter_explains_itself(table):
    outcome = Filter(column="age", none_of=["teens", "twentys"], reason="minor").run(table(age=["twenties", "teens"]))
    assert [(rejection.reason, rejection.detail(1)) for rejection in outcome.rejections] == [
        ("minor", "age is 'teens', which none_of lists")
    ]
    assert outcome.notes == ["filter: no row has age 'twentys'."]


def test_filter_names_a_value_that_it_cannot_compare(table):
    with pytest.raises(PrepError, match=r"rows.csv:3: .*'1,5' is not one"):
        Filter(column="snr", min=1).run(table(snr=["2", "1,5"]))
    with pytest.raises(PrepError, match="filter_length"):
        Filter(column="labels", max=1).run(table(labels=[[1]]))


@pytest.mark.parametrize(
    ("stage", "options", "message"),
    [
        (Filter, {"column": "a"}, "give a condition"),
        (Filter, {"column": "a", "min": 2, "max": 1}, "is above"),
        (Filter, {"column": "a", "matches": "["}, "not a regular expression"),
        (FilterLength, {"min_seconds": 2, "max_seconds": 1}, "is above"),
    ],
)
def test_mistakes(stage, options, message):
    with pytest.raises(ValidationError, match=message):
        stage(**options)


def test_nemos_name_for_a_limit_points_to_the_same_unit():
    with pytest.raises(ValueError, match="Did you mean 'max_seconds'"):
        FilterLength(max_duration=3)
