"""How wide a batch is, and filling one."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch

from prep.core.errors import PrepError
from prep.train.data.sampler import BucketBatchSampler

IGNORED = -100
"""The label that losses skip."""
_MOST_WIDTH_RATIO = 1.1
_LEAST_WIDTH_SECONDS = 0.5
# A change of speed may leave a row this many samples longer than its length in seconds says.
_ROUNDING_SAMPLES = 2


class Limits(NamedTuple):
    """The fixed size of one batch. None follows the longest row."""

    seconds: float | None
    labels: int | None


@dataclass(frozen=True)
class Padding:
    """How collators pad: by default to the longest row. A row that exceeds a fixed size is an error."""

    multiple: int = 1
    """Round the input's width up to a multiple of so many samples, or feature frames."""
    label_multiple: int = 1
    seconds: float | None = None
    """One input width for every batch."""
    labels: int | None = None
    """One label width for every batch."""
    buckets: BucketBatchSampler | None = None
    """A sampler with `static=True`: each batch takes the shape of its bin."""
    widths: tuple[int, ...] = ()
    """In samples, ascending. A batch is padded up to one of these, or cropped down to one."""

    def round_up(self, samples: int) -> int:
        place = bisect_left(self.widths, samples - _ROUNDING_SAMPLES)
        return max((samples, *self.widths[place : place + 1]))

    def round_down(self, samples: int) -> int:
        place = bisect_right(self.widths, samples)
        return self.widths[place - 1] if place else samples

    def limits(self, seconds: float, labels: int) -> Limits:
        """Return the fixed size of the batch whose longest input and labels these are."""
        if self.buckets is not None:
            shape = self.buckets.shape(seconds, None if self.buckets.bins.outputs is None else labels)
            return Limits(shape.input, self.labels or shape.output)
        return Limits(self.seconds, self.labels)


def few_widths(bin_seconds: Sequence[float], sample_rate: int) -> tuple[int, ...]:
    """The bins' own widths in samples, and as few between them as keep neighbours within a tenth of each other.

    cuDNN plans each convolution anew for every shape that it has not seen. No batch is rounded past its bin's width.
    """
    edges = sorted({_LEAST_WIDTH_SECONDS, *filter(None, bin_seconds)})
    seconds = edges[:1]
    for low, high in pairwise(edges):
        seconds += np.geomspace(low, high, math.ceil(math.log(high / low, _MOST_WIDTH_RATIO)) + 1)[1:].tolist()
    return tuple(sorted({int(each * sample_rate + 1e-6) for each in seconds}))


def width(longest: int, fixed: int | None, multiple: int, unit: str) -> int:
    """Return a batch's padded length, and raise if the longest row exceeds a fixed one."""
    if fixed is not None and longest > fixed:
        raise PrepError(f"A row has {longest:,} {unit}, and the fixed shape holds {fixed:,}. Use filter_length.")
    return -(-max(longest, fixed or 1) // multiple) * multiple


def stacked(arrays: Sequence[np.ndarray], length: int, dtype: Any, fill: float = 0) -> torch.Tensor:
    """The arrays one above the other, each filled up to `length` along its first axis."""
    batch = torch.empty((len(arrays), length, *arrays[0].shape[1:]), dtype=dtype)
    for line, values in zip(batch.numpy(), arrays, strict=True):
        line[: len(values)], line[len(values) :] = values, fill
    return batch


def true_mask(lengths: Sequence[int], length: int) -> torch.Tensor:
    """Make an attention mask. It is boolean, because int64 would be twice the size of the audio itself."""
    mask = torch.empty((len(lengths), length), dtype=torch.bool)
    for line, count in zip(mask.numpy(), lengths, strict=True):
        line[:count], line[count:] = True, False
    return mask
