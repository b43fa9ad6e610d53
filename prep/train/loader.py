"""A `DataLoader` whose batches, with their crops and masks, depend only on the seed, the epoch and the rows."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from prep.train.sampler import BucketBatchSampler

RANDOM = "random_seed"
"""The key under which a row tells a collator what to seed its random choices with."""
_Key = tuple[int, int, int]  # seed, epoch, position


def random_for(row: dict[str, Any]) -> np.random.Generator:
    """Outside a `Loader`, it follows torch's seed, which differs between workers."""
    return np.random.default_rng(row[RANDOM] if RANDOM in row else int(torch.randint(1 << 62, ())))


class _Keys:
    """The epoch travels with each position, so that workers need not be restarted to learn of it."""

    def __init__(self, sampler: BucketBatchSampler, seed: int) -> None:
        self.inner, self.seed, self.epoch = sampler, seed, 0

    def __len__(self) -> int:
        return len(self.inner)

    def __iter__(self) -> Iterator[list[_Key]]:
        epoch = self.epoch
        return ([(self.seed, epoch, position) for position in batch] for batch in self.inner)


class _Seeded:
    def __init__(self, rows: Any) -> None:
        self.rows = rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, key: _Key) -> dict[str, Any]:
        return {**self.rows[key[-1]], RANDOM: key}


class Loader(torch.utils.data.DataLoader):
    """For `Rows` or a split of `prep.load`. Call `set_epoch` before each pass. `options` go to `DataLoader`."""

    def __init__(
        self,
        rows: Any,
        sampler: BucketBatchSampler,
        collator: Callable,
        workers: int = 0,
        seed: int = 0,
        **options: Any,
    ) -> None:
        self._keys = _Keys(sampler, seed)
        self.steps_per_epoch = sampler.steps_per_epoch
        # With a generator of its own, starting an epoch draws nothing from the one that dropout uses.
        options = {"persistent_workers": workers > 0, "generator": torch.Generator().manual_seed(seed), **options}
        super().__init__(_Seeded(rows), batch_sampler=self._keys, collate_fn=collator, num_workers=workers, **options)

    def set_epoch(self, epoch: int) -> None:
        self._keys.epoch = epoch
        self._keys.inner.set_epoch(epoch)

    def resume(self, steps_done: int) -> int:
        """Go on after so many batches, counted from the start of epoch 0, reading none of them. Returns the epoch."""
        self._keys.epoch = self._keys.inner.resume(steps_done)
        return self._keys.epoch

    def close(self) -> None:
        """End the workers, which otherwise wait for another epoch."""
        if self._iterator is not None:
            self._iterator._shutdown_workers()
        self._iterator: Any = None
