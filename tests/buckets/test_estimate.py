import numpy as np
import pytest
from buckets.bucket_references import edge_rule, every_plan, padding, speech_lengths, strict_bin
from hypothesis import given, settings
from hypothesis import strategies as st

from prep.buckets import optimal
from prep.buckets.estimate import BucketOptions, Lengths, estimate
from prep.buckets.nemo import edge_positions
from prep.buckets.units import audio_tokens
from prep.core.errors import PrepError

ROWS = st.lists(st.tuples(st.integers(1, 30), st.integers(0, 20)), min_size=1, max_size=8)


def fit(inputs, outputs=None, weights=None, **options):
    arrays = (None if values is None else np.array(values) for values in (inputs, outputs, weights))
    return estimate(Lengths(*arrays), BucketOptions(**{"sub_buckets": None if outputs is None else 2} | options))


@settings(max_examples=150, deadline=None)
@given(ROWS, st.integers(1, 5), st.sampled_from([0, 0.3, 1, 4]))
def test_optimal_equals_brute_force(rows, limit, weight):
    inputs, outputs = zip(*rows, strict=True)

    def cost(bins):
        return np.dot(padding(bins, inputs, outputs), [1, weight])

    found = fit(inputs, outputs, buckets=limit, sub_buckets=1, output_weight=weight)
    assert len(found.bins) <= limit
    assert found.unassigned == 0
    assert cost(found.bins.as_list()) == pytest.approx(min(map(cost, every_plan(inputs, outputs, limit))), abs=1e-9)


@settings(deadline=None)
@given(st.lists(st.integers(1, 40), min_size=1, max_size=10), st.integers(1, 4))
def test_optimal_1d_equals_brute_force(inputs, limit):
    zeros = [0] * len(inputs)
    least = min(padding(bins, inputs, zeros)[0] for bins in every_plan(inputs, zeros, limit))
    assert fit(inputs, buckets=limit).padding.input == pytest.approx(least, abs=1e-6)


def test_the_search_on_large_histograms_comes_within_a_percent_of_the_exact_one(monkeypatch):
    seconds, outputs = speech_lengths(3000)
    inputs = audio_tokens(seconds, 0.25)
    near = fit(inputs, outputs, buckets=6).padding
    monkeypatch.setattr(optimal, "_EXACT_WORK", np.inf)
    exact = fit(inputs, outputs, buckets=6).padding
    assert exact.input + exact.output <= near.input + near.output <= 1.01 * (exact.input + exact.output)


@pytest.mark.parametrize(
    "options", [{}, {"unit": "seconds"}, {"quantize": "pow2sum"}, {"buckets": 1}, {"buckets": 100}]
)
def test_bins_are_sorted_and_distinct_and_hold_every_row(options):
    seconds, outputs = speech_lengths(1500)
    seconds += 1e-5
    inputs = BucketOptions(**options).in_unit(seconds)
    found = fit(inputs, outputs, z_threshold=np.inf, **options)
    bins = found.bins.as_list()
    assert list(map(tuple, bins)) == sorted(set(map(tuple, bins)))
    assert len(bins) <= found.options.max_bins
    assert all(strict_bin(bins, *row) >= 0 for row in zip(inputs, outputs, strict=True))
    assert found.unassigned == 0
    assert [found.padding.input, found.padding.output] == pytest.approx(padding(bins, inputs, outputs), abs=1e-6)


def test_bins_go_to_the_axis_that_varies():
    varied, same = np.arange(1, 601), np.full(600, 7)
    steps = list(range(10, 601, 10))
    assert fit(same, varied).bins.as_list() == [[7, cap] for cap in steps]
    assert fit(varied, same, z_threshold=np.inf).bins.as_list() == [[cap, 7] for cap in steps]


def test_quantised_caps_are_the_best_allowed_ones():
    assert fit([20] * 5 + [100] * 9 + [375], buckets=2, quantize="pow2").bins.as_list() == [128, 512]
    assert fit([100, 120], [70, 40], quantize="pow2").bins.as_list() == [[128, 64], [128, 128]]


def test_a_weight_counts_like_repeated_rows():
    seconds, outputs = speech_lengths(24)
    inputs, repeats = audio_tokens(seconds, 0.08), np.array([7, 1] * 12)
    weighted = fit(inputs, outputs, repeats / repeats.sum(), buckets=3)
    repeated = fit(inputs.repeat(repeats), outputs.repeat(repeats), buckets=3)
    assert weighted.bins.as_list() == repeated.bins.as_list() != fit(inputs, outputs, buckets=3).bins.as_list()
    assert weighted.padding == repeated.padding


@pytest.mark.parametrize("method", ["optimal", "nemo"])
def test_degenerate_inputs(method):
    with pytest.raises(PrepError, match="no rows"):
        fit([], method=method)
    assert fit([5], [3], method=method).bins.as_list() == [[5, 3]]
    assert fit([0, 0], [0, 0], method=method).unassigned == 0
    equal = fit([7] * 500, [3] * 500, method=method)
    assert set(map(tuple, equal.bins.as_list())) == {(7, 3)}
    assert (equal.outliers.sum(), equal.unassigned, equal.padding.total) == (0, 0, 0)
    assert fit([2, 9, 4], method=method).bins.as_list() == ([2, 4, 9] if method == "optimal" else [4, 9, 9])


@settings(deadline=None)
@given(st.lists(st.integers(0, 3000), min_size=1, max_size=60), st.integers(1, 9), st.sampled_from(["i8", "f4", "f8"]))
def test_edges_equal_the_row_by_row_rule(lengths, parts, dtype):
    ascending = (np.sort(lengths) / (1 if dtype == "i8" else 100)).astype(dtype)
    assert edge_positions(ascending, parts) == edge_rule(ascending, parts)


def test_nemos_known_results():
    assert fit([2, 3, 4, 5, 6, 7, 9], buckets=2, method="nemo").bins.as_list() == [7, 9]
    assert fit(range(1, 11), buckets=3, method="nemo").bins.as_list() == [7, 10, 10]
    assert fit([375], method="nemo", quantize="pow2").unassigned == 1
    tied = [1, 1, 1, 1, 2, 2, 2, 4], [1, 1, 1, 1, 2, 2, 9, 3]
    theirs = fit(*tied, buckets=3, sub_buckets=1, method="nemo")
    assert (theirs.bins.as_list(), theirs.unassigned) == ([[2, 2], [4, 9]], 1)
    assert fit(*tied, buckets=3, sub_buckets=1).unassigned == 0


def test_nemo_in_seconds_gives_each_pair_its_slices_top_rate():
    found = fit([1.0, 1.0, 2.0, 3.0004, 4.0], [3, 4, 5, 20, 8], buckets=3, sub_buckets=1, method="nemo", unit="seconds")
    assert found.bins.as_list() == [[3.0, 5], [4.0, 20]]
    assert found.bins.max_ratios.tolist() == [4.0, 6.67]


def test_only_the_upper_side_is_an_outlier():
    outputs = np.random.default_rng(0).integers(48, 53, 400)
    outputs[[3, 4]] = 0, 400
    found = fit([100] * 400, outputs, buckets=1)
    assert np.flatnonzero(found.outliers).tolist() == [4]
    assert found.scores == pytest.approx((outputs - outputs.mean()) / outputs.std())
    assert found.bins.outputs.max() == 52


def test_rows_are_scored_within_their_own_bucket():
    random = np.random.default_rng(0)
    inputs = np.repeat([10, 1000], [3001, 30])
    outputs = np.concatenate([random.integers(18, 23, 3001), random.integers(100, 120, 30)])
    outputs[-1] = 2000  # The usual ratio among short rows, and far out among long ones.
    assert np.flatnonzero(fit(inputs, outputs, buckets=3, z_threshold=5).outliers).tolist() == [3030]


@pytest.mark.parametrize("spread", [0, 5])
def test_the_mad_score_finds_outliers_that_hide_each_other(spread):
    outputs = np.random.default_rng(0).integers(50 - spread, 51 + spread, 1000)
    outputs[:30] = 500
    assert not fit([100] * 1000, outputs, buckets=1).outliers.any()
    assert np.flatnonzero(fit([100] * 1000, outputs, buckets=1, outlier_score="mad").outliers).tolist() == [*range(30)]


@pytest.mark.parametrize("score", ["zscore", "mad"])
def test_equal_ratios_have_no_outliers(score):
    tenths = np.arange(1, 2001)
    assert not fit(tenths * 0.1, tenths * 3, unit="seconds", outlier_score=score, z_threshold=0.5).outliers.any()
