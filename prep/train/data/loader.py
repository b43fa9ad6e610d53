"""A `DataLoader` whose batches, with their crops and masks, depend only on the seed, the epoch and the rows."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import tee
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from prep.core.errors import PrepError
from prep.store.streaming.read_ahead import Fetched, supplying
from prep.train.data.rows import stream_of
from prep.train.data.sampler import BucketBatchSampler

if TYPE_CHECKING:
    from prep.train.augment.augmentation import Augmentation

RANDOM = "random_seed"
"""The key under which a row tells a collator what to seed its random choices with."""
_Key = tuple[int, int, int, int]  # seed, epoch, position, and how often the epoch has drawn the row before


def random_for(row: dict[str, Any]) -> np.random.Generator:
    """Return a row's random generator. Outside a `Loader`, it follows torch's seed, which differs between workers."""
    return np.random.default_rng(row[RANDOM] if RANDOM in row else int(torch.randint(1 << 62, ())))


class _Batch(list[_Key]):
    """A batch's keys, with its payloads from a bucket, so that one process reads ahead for all its workers."""

    fetched: Fetched


class _KeySampler:
    """A batch sampler whose keys hold the epoch, so that workers need no restart to learn of it."""

    def __init__(self, sampler: BucketBatchSampler, seed: int, rows: Any) -> None:
        self.inner, self.seed, self.epoch = sampler, seed, 0
        self._stream = stream_of(rows)
        if self._stream and sampler.blocks is None:
            sampler.blocks = self._stream.blocks()

    def __len__(self) -> int:
        return len(self.inner)

    def __iter__(self) -> Iterator[_Batch]:
        epoch, (draws, ahead) = self.epoch, tee(self.inner.draws())
        batches = (positions for positions, _ in ahead)
        arriving = self._stream.fetch(batches) if self._stream else ((batch, {}) for batch in batches)

        def keys(draw: tuple[list[int], list[int]], fetched: Fetched) -> _Batch:
            made = _Batch((self.seed, epoch, position, repeat) for position, repeat in zip(*draw, strict=True))
            made.fetched = fetched
            return made

        return (keys(next(draws), fetched) for _, fetched in arriving)


class _SeededRows:
    """A dataset that gives each row its random seed, and augments it."""

    def __init__(self, rows: Any, augment: "Augmentation | None") -> None:
        self.rows, self.augment = rows, augment

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, key: _Key) -> dict[str, Any]:
        _, epoch, position, repeat = key
        row = {**self.rows[position], RANDOM: key if repeat else key[:-1]}
        return row if self.augment is None else self.augment(row, position, epoch, repeat)

    def __getitems__(self, keys: list[_Key]) -> list[dict[str, Any]]:
        # A wrapper such as Accelerate's may regroup the keys into plain lists.
        with supplying(keys.fetched if isinstance(keys, _Batch) else {}):
            return [self[key] for key in keys]


class Loader(torch.utils.data.DataLoader):
    """Loads `Rows` or a split of `prep.load`. Call `set_epoch` before each pass. `options` go to `DataLoader`.

    Its workers are threads, because handing a batch to another process costs more than making it.
    `processes` is for a collator that holds the GIL, as those of spectrogram models do.
    Rows in a bucket are read ahead, and the sampler is given their `blocks` unless it has some.
    `augment` changes each training row before the collator gets it.
    """

    def __init__(
        self,
        rows: Any,
        sampler: BucketBatchSampler,
        collator: Callable,
        workers: int = 0,
        seed: int = 0,
        processes: bool = False,
        augment: "Augmentation | None" = None,
        **options: Any,
    ) -> None:
        if augment is not None:
            if isinstance(augment, dict):
                raise PrepError("`augment` takes an object: Augmentation(rows, **options).")
            augment = augment.for_collator(collator)
            if len(augment) != len(rows):
                raise PrepError(f"There are {len(rows):,} rows, and the Augmentation was made for {len(augment):,}.")
            if augment.changes_lengths and sampler._vary is None:
                raise PrepError("`speed` changes the rows' lengths. Give the sampler `**augment.sampler_options()`.")
        self._keys, self._rows = _KeySampler(sampler, seed, rows), _SeededRows(rows, augment)
        self.row_sampler = sampler
        self.steps_per_epoch = sampler.steps_per_epoch
        self._threads, workers = (0, workers) if processes else (workers, 0)
        # With a generator of its own, starting an epoch draws nothing from the one that dropout uses.
        options = {"persistent_workers": workers > 0, "generator": torch.Generator().manual_seed(seed), **options}
        super().__init__(self._rows, batch_sampler=self._keys, collate_fn=collator, num_workers=workers, **options)

    def __iter__(self) -> Iterator[Any]:
        return self._from_threads(iter(self._keys)) if self._threads else super().__iter__()

    def _from_threads(self, batches: Iterator[_Batch]) -> Iterator[Any]:
        def make(keys: _Batch) -> Any:
            batch = self.collate_fn(self._rows.__getitems__(keys))
            if device is None:
                return batch
            # A new thread starts on the first GPU, and pinning there would take some of its memory.
            torch.cuda.set_device(device)
            return torch.utils.data._utils.pin_memory.pin_memory(batch)

        ahead: deque[Future] = deque()
        device = torch.cuda.current_device() if self.pin_memory and torch.cuda.is_available() else None
        with ThreadPoolExecutor(self._threads) as pool:
            for keys in batches:
                ahead.append(pool.submit(make, keys))
                if len(ahead) > self._threads:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()

    def set_epoch(self, epoch: int) -> None:
        self._keys.epoch = epoch
        self.row_sampler.set_epoch(epoch)

    def resume(self, steps_done: int) -> int:
        """Go on after so many batches, counted from the start of epoch 0, reading none of them. Returns the epoch."""
        self._keys.epoch = self.row_sampler.resume(steps_done)
        return self._keys.epoch

    def close(self) -> None:
        """End the worker processes, which otherwise wait for another epoch."""
        if self._iterator is not None:
            self._iterator._shutdown_workers()
        self._iterator: Any = None
