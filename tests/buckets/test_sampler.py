import subprocess
import sys

import numpy as np
import pytest
from buckets.bucket_references import speech_lengths, strict_bin
from hypothesis import given, settings
from hypothesis import strategies as st

from prep.core.errors import PrepError
from prep.train import BucketBatchSampler

SECONDS, LABELS = speech_lengths(2000)


def all_ranks(world_size, *lengths, **options):
    return [BucketBatchSampler(*lengths, rank=rank, world_size=world_size, **options) for rank in range(world_size)]


def served(batches):
    return sorted(row for batch in batches for row in batch)


@settings(max_examples=60, deadline=None)
@given(st.integers(60, 400), st.integers(1, 6), st.integers(1, 12), st.booleans(), st.booleans(), st.integers(0, 99))
def test_ranks_share_every_row_once_within_the_budget(rows, world_size, bins, static, two_axes, seed):
    seconds, labels = speech_lengths(rows, seed)
    options = {"budget": 70, "bins": bins, "static": static, "seed": seed}
    samplers = all_ranks(world_size, seconds, labels if two_axes else None, **options)
    ranks = [list(sampler) for sampler in samplers]
    assert {len(batches) for batches in ranks} == {len(samplers[0])}
    batches = [batch for batches in ranks for batch in batches]
    assert served(batches) == list(range(rows))
    assert all(0 < len(batch) * seconds[batch].max() <= 70 for batch in batches)


def test_only_leftover_steps_mix_bins():
    samplers = all_ranks(4, SECONDS, LABELS, budget=60, bins=8)
    caps = samplers[0].bins.as_list()
    mixed = 0
    for step in zip(*samplers, strict=True):
        bins = [{strict_bin(caps, SECONDS[row], LABELS[row]) for row in batch} for batch in step]
        assert all(len(of_batch) == 1 for of_batch in bins)
        mixed += len(set.union(*bins)) > 1
    assert mixed <= 8 * 3 // 4 < len(samplers[0]) / 8


def test_batches_depend_on_seed_and_epoch_alone():
    def batches(seed, *epochs):
        sampler = BucketBatchSampler(SECONDS, budget=100, seed=seed)
        for epoch in epochs:
            sampler.set_epoch(epoch)
            result = list(sampler)
        return result

    assert batches(1, 2) == batches(1, 0, 5, 2, 2)
    first = set(map(frozenset, batches(1, 2)))
    for other in (batches(1, 3), batches(2, 2), batches(2, 1)):
        assert len(first & set(map(frozenset, other))) < 0.1 * len(first)


@pytest.mark.parametrize("done", [0, 1, 40, 100])
def test_resuming_gives_the_rest(done):
    def three_epochs(sampler, first):
        return [batch for epoch in range(first, 3) for batch in (sampler.set_epoch(epoch) or sampler)]

    whole, resumed = (BucketBatchSampler(SECONDS, budget=100, rank=1, world_size=2) for _ in range(2))
    assert 40 < whole.steps_per_epoch < 100
    assert three_epochs(resumed, resumed.resume(done)) == three_epochs(whole, 0)[done:]


def test_evaluation_serves_rows_that_fit_no_bin_and_no_budget():
    seconds, labels = np.append(SECONDS, [1.0, 500.0]), np.append(LABELS, [900, 5])
    options = {"budget": 100, "bins": [[5.0, 20], [10.0, 40]]}
    sampler = BucketBatchSampler(seconds, labels, evaluation=True, **options)
    batches = list(sampler)
    assert served(batches) == list(range(2002))
    assert [batch for batch in batches if len(batch) * seconds[batch].max() > 100] == [[2001]]
    assert len(batches) < 1.5 * seconds.sum() / 100
    sampler.set_epoch(4)
    assert list(sampler) == batches
    with pytest.raises(PrepError, match="500"):
        BucketBatchSampler(seconds, labels, **options)


def test_static_batches_have_one_shape_per_bin():
    bins = [[50, 12], [50, 30], [125, 60], [400, 150]]
    sampler = BucketBatchSampler(SECONDS, LABELS, budget=100, bins=bins, token_seconds=0.08, static=True)
    shapes = [(batch, sampler.shape(SECONDS[batch].max(), LABELS[batch].max())) for batch in sampler]
    assert {shape for _, shape in shapes} == {(25, 4.0, 12), (25, 4.0, 30), (10, 10.0, 60), (3, 32.0, 150)}
    assert all(len(batch) <= shape.rows and SECONDS[batch].max() <= shape.input for batch, shape in shapes)
    assert sum(len(batch) < shape.rows for batch, shape in shapes) <= len(bins)


def test_one_row_and_equal_lengths():
    assert list(BucketBatchSampler([3.0], budget=10)) == [[0]]
    assert [len(batch) for batch in BucketBatchSampler([2] * 20, budget=10)] == [5] * 4


@pytest.mark.parametrize(
    ("lengths", "options", "message"),
    [
        ([], {}, "at least one row"),
        ([1, np.nan], {}, "row 1"),
        ([1, 2, 3], {"world_size": 4}, "fewer ranks"),
        ([1], {"rank": 1}, "rank"),
        ([1], {"bins": [[2, 2]]}, "output length"),
        ([1], {"bins": 0}, "number of bins"),
    ],
)
def test_mistakes(lengths, options, message):
    with pytest.raises(PrepError, match=message):
        BucketBatchSampler(lengths, budget=10, **options)


def test_it_imports_no_torch():
    subprocess.run(
        [sys.executable, "-c", "import sys, prep.train.data.sampler; assert 'torch' not in sys.modules"], check=True
    )


def test_in_a_data_loader():
    from torch.utils.data import DataLoader

    sampler = BucketBatchSampler(SECONDS, budget=100)
    loader = DataLoader(range(len(SECONDS)), batch_sampler=sampler)
    assert [batch.tolist() for batch in loader] == list(sampler)
    assert len(loader) == sampler.steps_per_epoch


@pytest.mark.filterwarnings("ignore:You are using DynamicBucketingSampler")
def test_it_pads_less_than_half_as_much_as_lhotse():
    from lhotse import CutSet, MonoCut
    from lhotse.dataset import DynamicBucketingSampler

    def padded(batches):
        return 1 - SECONDS.sum() / sum(len(batch) * SECONDS[batch].max() for batch in batches)

    cuts = CutSet([MonoCut(str(row), 0, seconds, 0) for row, seconds in enumerate(SECONDS.tolist())])
    sampler = DynamicBucketingSampler(cuts, max_duration=100, num_buckets=30, shuffle=True)
    theirs = [[int(cut.id) for cut in batch] for batch in sampler]
    ours = list(BucketBatchSampler(SECONDS, budget=100, bins=30))
    assert padded(ours) <= padded(theirs) / 2
    assert len(ours) <= 1.1 * len(theirs)
