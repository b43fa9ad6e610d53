import json

import numpy as np
import pytest

from prep.buckets.estimate import BucketOptions, Lengths, estimate
from prep.buckets.saved import SavedBins
from prep.core.errors import PrepError


def test_nemos_bins_are_read_back_where_buckets_share_a_cap():
    lengths = Lengths(np.arange(200) + 100, 110 - np.arange(200) // 2)
    written = estimate(lengths, BucketOptions(method="nemo", buckets=6, sub_buckets=3, quantize="pow2")).summary()
    saved = SavedBins.parse(json.dumps(written).encode())
    assert saved.bins.as_list() == sorted(written["bins"]) != written["bins"]
    assert (saved.token_seconds, saved.caps_audio, saved.padding) == (0.08, True, written["padding"])


@pytest.mark.parametrize("text", ["", "[1, 2]", "{}", '{"bins": 3}', '{"bins": [1, [2, 3]]}', '{"bins": ["a"]}'])
def test_another_file_is_named(text):
    with pytest.raises(PrepError, match=r"mine\.json is not a buckets\.json"):
        SavedBins.parse(text.encode(), "mine.json")
