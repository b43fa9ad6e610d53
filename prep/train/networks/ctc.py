"""Any Transformers CTC model, made ready for a version's labels."""

from bisect import bisect_left
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCTC

from prep.models.pretrained import load_adapter, load_weights, loading
from prep.text.tokenizers import Tokenizer
from prep.train.data.collators import input_steps, takes_waveform
from prep.train.networks.vocabulary import HEADS, blank_of, model_tokenizer, output_size, refit_head, shared_rows


def start_ctc_model(
    folder: Path | None, config: Any, tokenizer: Tokenizer, adapter: str | None = None
) -> tuple[Any, list[str]]:
    """A model whose output layer fits the tokenizer, and notes on what became of the old one."""
    size, old_blank, notes = output_size(tokenizer), config.pad_token_id, []
    if folder is None:
        config.update({"vocab_size": size, "pad_token_id": blank_of(tokenizer)})
        with loading("the config"):
            model = AutoModelForCTC.from_config(config)
    else:
        config.vocab_size = config.vocab_size or size
        model, has_head = load_weights(AutoModelForCTC, folder, HEADS, config=config)
        if adapter:
            load_adapter(model, adapter)
        old = model_tokenizer(folder, adapter) if has_head else None
        kept = shared_rows(old, tokenizer, old_blank) if old else {}
        refit_head(next(getattr(model, name) for name in HEADS if hasattr(model, name)), size, kept)
        if not kept:
            lacks = "tokenizer" if has_head else "CTC head"
            notes.append(f"The model has no {lacks}, so its output layer starts afresh.")
        elif len(kept) < size:
            notes.append(f"The output layer has {size:,} rows, of which {len(kept):,} keep their pretrained weights.")
    model.config.update(
        {"vocab_size": size, "pad_token_id": blank_of(tokenizer), "bos_token_id": None, "eos_token_id": None}
    )
    return model, notes


def output_frames(model: Any, steps: torch.Tensor) -> torch.Tensor:
    """The number of frames that a model gives for inputs of these lengths."""
    count = getattr(model, "_get_feat_extract_output_lengths", None) or model._get_subsampling_output_length
    return count(steps).long().clamp(min=0)


def frames_for(model: Any, extractor: Any, samples: int) -> int:
    # Feature extractors fail on less than one window.
    if not takes_waveform(extractor) and samples < extractor.sampling_rate // 20:
        return 0
    return int(output_frames(model, torch.tensor([input_steps(extractor, samples)])))


def frame_rate(model: Any, extractor: Any) -> float:
    """Output frames per second. A difference of two lengths leaves out what the edges lose."""
    short, long = (frames_for(model, extractor, seconds * extractor.sampling_rate) for seconds in (8, 16))
    return (long - short) / 8


def least_samples(model: Any, extractor: Any) -> int:
    """The shortest audio that gives a frame."""
    return bisect_left(range(extractor.sampling_rate), 1, key=lambda samples: frames_for(model, extractor, samples))


def steps_for_spec_augment(model: Any) -> int:
    """The shortest input that holds one masked span."""
    if not getattr(model.config, "mask_time_prob", 0):
        return 0
    span = model.config.mask_time_length
    return bisect_left(range(1 << 24), span, key=lambda steps: output_frames(model, torch.tensor(steps)))
