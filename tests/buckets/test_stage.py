import json

import numpy as np
import pyarrow as pa
import pytest
from buckets.bucket_references import speech_lengths
from corpora import build

from prep.core.errors import PrepError
from prep.stages.estimate_buckets import EstimateBuckets


def table(seconds, labels, training=True):
    return pa.table(
        {
            "duration": pa.array(seconds, pa.float64()),
            "labels": [None if count is None else [1] * count for count in labels],
            "row.training": [training] * len(seconds),
        }
    )


def rejected(outcome):
    return {int(row): rejection for rejection in outcome.rejections for row in np.flatnonzero(rejection.mask)}


def saved(outcome):
    return json.loads(outcome.files["buckets.json"])


@pytest.fixture
def training():
    seconds, labels = speech_lengths(1000)
    seconds[7], labels[7] = 5, 600
    return table(seconds, labels)


def test_outliers_are_rejected_with_their_score(training):
    outcome = EstimateBuckets(buckets=4).run(training)
    (row, rejection), *others = rejected(outcome).items()
    assert (row, rejection.reason, others) == (7, "outlier", [])
    assert rejection.detail(7).startswith("Z-score ")
    assert float(rejection.detail(7).split()[1]) > 6
    assert {key: saved(outcome)[key] for key in ("rows", "outliers", "unassigned")} == {
        "rows": 1000,
        "outliers": 1,
        "unassigned": 0,
    }


def test_evaluation_rows_and_row_order_leave_the_file_unchanged(training):
    stage = EstimateBuckets(buckets=4)
    mixed = pa.concat_tables([table([90.0, 5.0, None], [3, 2000, None], False), training.take(list(range(1000))[::-1])])
    assert stage.run(mixed).files == stage.run(training).files
    assert 1 not in rejected(stage.run(mixed))
    assert rejected(EstimateBuckets(buckets=4, apply_to="all").run(mixed))[1].reason == "outlier"


def test_without_labels_the_bins_are_1d():
    rows = table([0.8, 1.6, None], [1, 1, 1]).drop_columns("labels")
    outcome = EstimateBuckets().run(rows)
    assert saved(outcome)["bins"] == [10, 20]
    assert rejected(outcome)[2].reason == "no_duration"


def test_with_no_training_split_it_asks_for_frozen_bins(training, tmp_path):
    evaluation = table([1.0, 2.0], [3, 4], False)
    with pytest.raises(PrepError, match="frozen"):
        EstimateBuckets().check(evaluation)
    fitted = EstimateBuckets(buckets=4, unit="seconds").run(training)
    (tmp_path / "buckets.json").write_bytes(fitted.files["buckets.json"])
    frozen = EstimateBuckets(bins=tmp_path / "buckets.json")
    frozen.check(evaluation)
    assert saved(frozen.run(evaluation))["bins"] == saved(fitted)["bins"]
    assert saved(frozen.run(evaluation))["unit"] == "seconds"
    with pytest.raises(PrepError, match="unit seconds"):
        EstimateBuckets(bins=tmp_path / "buckets.json", unit="tokens").check(evaluation)


def test_rows_that_frozen_bins_miss_are_counted_and_kept():
    outcome = EstimateBuckets(bins=[[10, 5]]).run(table([0.5, 2.0], [3, 3]))
    assert (saved(outcome)["bins"], saved(outcome)["unassigned"], rejected(outcome)) == ([[10, 5]], 1, {})
    assert "fit no bin" in outcome.notes[-1]


@pytest.mark.parametrize("content", [None, "", "[1]", '{"bins": [3, 2]}', '{"bins": [2], "unit": "x"}'])
def test_a_bad_file_of_bins_is_named_before_any_work(training, tmp_path, content):
    if content is not None:
        (tmp_path / "old.json").write_text(content)
    with pytest.raises(PrepError, match=r"old\.json"):
        EstimateBuckets(bins=tmp_path / "old.json").check(training)


def test_1d_bins_number_no_more_than_the_buckets():
    rows = table([1.0, 2.0, 3.0, 4.0, 5.0, 6.0], [1] * 6).drop_columns("labels")
    assert len(saved(EstimateBuckets(buckets=3).run(rows))["bins"]) == 3


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("filter_length", {"max_seconds": 1}),
        ("filter", {"column": "duration", "max": 1}),
        ("drop_flagged", {"checks": "speaking_rate"}),
    ],
)
def test_a_filter_after_it_is_refused_before_any_work(tmp_path, name, options):
    rows = [{"audio": f"{seconds}.wav", "duration": seconds, "text": "hello"} for seconds in (1, 2)]
    with pytest.raises(PrepError, match=f"Put {name} before estimate_buckets"):
        build(tmp_path, rows, ["estimate_buckets", {name: options}])
    assert not (tmp_path / "build").exists()
