"""Finding the largest batches that a GPU holds, by training a copy of the model on them."""

import copy
import gc
import logging
import math
import random
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import torch
from accelerate.utils import convert_to_fp32, gather_object
from accelerate.utils.memory import should_reduce_batch_size
from transformers import Trainer, TrainingArguments
from transformers.trainer_optimizer import is_optimizer_factory

from prep.core import columns
from prep.core.errors import PrepError
from prep.models.devices import explaining_out_of_memory
from prep.train.data.batch_sizes import BatchSizes
from prep.train.data.collators import Batch
from prep.train.data.padding import Padding, width
from prep.train.objectives.base import Objective
from prep.train.settings import USUAL_BATCH_SECONDS, TrainSettings

# Both as in NeMo's OOMptimizer. The rest of the memory is for fragments, which grow as batches of all shapes alternate.
_MEMORY_SHARE = 0.9
_GAP = 1.05
# Libraries that allocate for themselves, and kernels that index with 32 bits, fail in their own ways.
_TOO_LARGE = ("out of memory", "ALLOC_FAILED", "32BitIndexMath", "32-bit index", "unable to find an engine")

_log = logging.getLogger(__name__)


def largest(fits: Callable[[int], bool], guess: int, most: int) -> int:
    """A size from 1 to `most` that fits and is within 5% of the largest that does. 0 if none does."""
    good, bad, size, stride = 0, most + 1, min(max(guess, 1), most), _GAP
    while bad > max(good + 1, math.floor(good * _GAP)):
        good, bad = (size, bad) if fits(size) else (good, size)
        if good and bad <= most:
            size = (good + bad) // 2
        else:
            size = min(max(int(good * stride), good + 1), most) if good else max(int(bad / stride), 1)
            # The guess comes from a neighbouring bin, so the first strides are short.
            stride = min(stride**2, 2)
    return good


def memory_limit(device: torch.device) -> AbstractContextManager[None] | None:
    """What makes a batch that is too large raise an error. None on a CPU, where it would get the process killed."""
    return _share_of_gpu(device.index) if device.type == "cuda" else None


@contextmanager
def _share_of_gpu(index: int | None) -> Iterator[None]:
    """Limit this process to most of the GPU memory that other programs have left."""
    before, (free, total) = torch.cuda.get_per_process_memory_fraction(index), torch.cuda.mem_get_info(index)
    ours = min(before, (free + torch.cuda.memory_reserved(index)) / total)
    torch.cuda.set_per_process_memory_fraction(_MEMORY_SHARE * ours, index)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(before, index)


class BatchSearch:
    """Finds batch sizes by trial steps. Every process must ask for the same shapes, and gets a size that fits all."""

    def __init__(self, objective: Objective, settings: TrainSettings, arguments: TrainingArguments) -> None:
        self._objective, self._settings, self._arguments = objective, settings, arguments
        self._model = model = _with_every_layer(copy.deepcopy(objective.model)).to(arguments.device).train()
        trained = [weights for weights in model.parameters() if weights.requires_grad]
        kind, options = Trainer.get_optimizer_cls_and_kwargs(arguments, model)
        options.pop("model", None)
        if is_optimizer_factory(kind):
            self._optimizer = kind()(model, **options)
        else:
            self._optimizer = kind(options.pop("optimizer_dict", options.pop("params", trained)), **options)
        # DistributedDataParallel keeps a second copy of the gradients.
        self._ddp_buckets = [torch.empty_like(weights) for weights in trained if arguments.world_size > 1]
        self._row = objective.rows[int(objective.rows.seconds.argmax())]
        self._fitting_seconds = 0.0

    def rows_of(self, seconds: float, labels: int | None) -> int:
        """The most rows of so many seconds and labels in a batch. `labels` are by default the longest of any row."""
        row = self._one_row(seconds, self._objective.longest_labels() if labels is None else labels)
        seconds = self._objective.window or max(seconds, 0.1)
        # The optimiser has no state until its first step.
        is_ready = self._fitting_seconds or self._fits(row, 1)
        guess = int((self._fitting_seconds or USUAL_BATCH_SECONDS) / seconds + 1e-6)
        found = largest(lambda size: self._fits(row, size), guess, len(self._objective.rows)) if is_ready else 0
        if not (found := min(gather_object([found]))):
            raise PrepError(
                f"The GPU cannot train on even one row of {seconds:g} s. Set `checkpoint_activations`, "
                "or take a smaller model, or reject long rows with `filter_length`."
            )
        self._fitting_seconds = found * seconds
        return found

    def _one_row(self, seconds: float, labels: int | None) -> Batch:
        """A real row, repeated or cut to these lengths."""
        objective, shapes, row = self._objective, self._settings.padding, dict(self._row)
        collate: Any = objective.collator(Padding(multiple=shapes.multiple))
        seconds = max(seconds, shapes.seconds or 0, 0.1)
        rate = objective.rows.version.sample_rate
        if columns.AUDIO in row and rate and not objective.window:
            row[columns.AUDIO] = np.resize(row[columns.AUDIO], math.ceil(seconds * rate))
        if columns.VIDEO in row:
            frames = row[columns.VIDEO]
            row[columns.VIDEO] = np.resize(frames, (math.ceil(seconds * collate.fps), *frames.shape[1:]))
        batch = collate([row])
        if labels is not None:
            length = width(max(labels, shapes.labels or 0), None, shapes.label_multiple, "labels")
            for name in batch.keys() & {"labels", "decoder_input_ids"}:
                places = torch.arange(min(length, objective.most_labels or length))
                batch[name] = batch[name][:, places % batch[name].shape[1]]
        return batch

    def _fits(self, row: Batch, size: int) -> bool:
        try:
            self._step(row, size)
            return True
        except RuntimeError as error:
            is_full = isinstance(error, torch.OutOfMemoryError) or should_reduce_batch_size(error)
            if not (is_full or any(words in str(error) for words in _TOO_LARGE)):
                raise
        # Outside the handler, whose traceback holds the step's tensors.
        self._model.zero_grad(set_to_none=self._settings.accumulate == 1)
        _free_memory()
        return False

    def _step(self, row: Batch, size: int) -> None:
        arguments, settings = self._arguments, self._settings
        batch = {name: value.to(arguments.device).repeat_interleave(size, 0) for name, value in row.items()}
        if size > 1 and "attention_mask" in batch and not settings.crops:
            # Attention and group norms take more memory where a batch has padding.
            mask = batch["attention_mask"]
            mask[-1, mask.shape[1] * 19 // 20 :] = False
        precision = torch.float16 if arguments.fp16 else torch.bfloat16
        with torch.autocast(arguments.device.type, precision, enabled=arguments.fp16 or arguments.bf16):
            # Accelerate converts every output, the logits too.
            loss = convert_to_fp32(self._model(**batch))["loss"]
        loss.backward()
        # Made-up labels may give an infinite loss. The step takes as much memory with gradients of 0.
        self._model.zero_grad(set_to_none=False)
        self._optimizer.step()
        self._model.zero_grad(set_to_none=settings.accumulate == 1)

    def close(self) -> None:
        del self._model, self._optimizer, self._ddp_buckets
        _free_memory()


@contextmanager
def searching(
    objective: Objective, settings: TrainSettings, arguments: TrainingArguments
) -> Iterator[BatchSearch | None]:
    """Open a search, or yield None on a CPU. The objective's model and every random generator stay as they were."""
    device = arguments.device
    if (limit := memory_limit(device)) is None:
        yield None
        return
    states = random.getstate(), np.random.get_state()
    advice = "Take a smaller model, or a GPU that nothing else is using."
    with torch.random.fork_rng([device] if device.type == "cuda" else []), limit, explaining_out_of_memory(advice):
        search = BatchSearch(objective, settings, arguments)
        try:
            yield search
        finally:
            search.close()
            random.setstate(states[0])
            np.random.set_state(states[1])


@contextmanager
def auto_sizes(objective: Objective, settings: TrainSettings, arguments: TrainingArguments) -> Iterator[BatchSizes]:
    """Sizes for a new run. Until the block ends, they search for each bin that a sampler asks about."""
    longest = float(objective.lengths()[0].max())
    warn, say = (_log.warning, _log.info) if arguments.process_index == 0 else (_log.debug, _log.debug)
    with searching(objective, settings, arguments) as search:
        if search is None:
            warn(f"Note: `auto` tries batch sizes only on a GPU. On this CPU, a batch holds {USUAL_BATCH_SECONDS:g} s.")
            yield BatchSizes(batch_seconds=USUAL_BATCH_SECONDS)
            return
        say("Finding the largest batch for each bin.")
        sizes = BatchSizes(batch_seconds=longest * search.rows_of(longest, None), bins=[], search=search.rows_of)
        yield sizes
        sizes.search = None
    assert sizes.bins
    first, last = (f"{each.rows:,} rows of {each.seconds:.3g} s" for each in (sizes.bins[0], sizes.bins[-1]))
    say(f"Batches hold up to {first}." if first == last else f"Batches hold from {first} to {last}.")


def _with_every_layer(model: Any) -> Any:
    """Switch LayerDrop off, since a step that skips no layer takes the most memory."""
    for module in model.modules():
        for holder in (module, getattr(module, "config", None)):
            if holder is not None and getattr(holder, "layerdrop", None):
                holder.layerdrop = 0.0
    return model


def _free_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()
