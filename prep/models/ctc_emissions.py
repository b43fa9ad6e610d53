"""Running a Hugging Face CTC model over a recording of any length, in overlapping windows."""

from pathlib import Path
from typing import Any

import numpy as np

from prep.core.errors import PrepError
from prep.models.devices import choose_device, inference
from prep.models.pretrained import load_adapter, load_weights, loading
from prep.text.alignment.emissions import KEPT_TOKENS, Emissions

# A window's frames count only where it has context on both sides. wav2vec2 needs 20 MB for each of its seconds.
_STEP_SECONDS = 13.44
_CONTEXT_SECONDS = 0.96  # whole frames at any usual frame rate
_SHORTEST_SECONDS = 0.48  # convolutions refuse less than their window


class CtcModel:
    """A CTC model with the text of each token and its hop in samples."""

    def __init__(self, folder: Path, device: str, adapter: str | None = None) -> None:
        import transformers

        self._device = choose_device(device)
        with loading(folder):
            self._features = transformers.AutoFeatureExtractor.from_pretrained(folder)
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self._model = load_weights(transformers.AutoModelForCTC, folder)[0].eval()
        if adapter:
            load_adapter(self._model, adapter)
            tokenizer.set_target_lang(adapter)
        self._model.to(self._device)
        self.rate: int = self._features.sampling_rate
        self.tokens = _token_texts(tokenizer, self._model.config)
        self.hop = self._measured_hop()

    def _measured_hop(self) -> int:
        """The samples from one frame to the next, which no field of every model's config gives."""
        short, added = round(_SHORTEST_SECONDS * self.rate), round(_CONTEXT_SECONDS * self.rate)
        few, many = (self.run([np.zeros(length, np.float32)])[0].shape[1] for length in (short, short + added))
        if many <= few or added % (many - few):
            raise PrepError(f"{self._model.name_or_path} has no frame rate that divides {_CONTEXT_SECONDS} s.")
        return added // (many - few)

    def run(self, windows: list[np.ndarray]) -> tuple[Any, Any]:
        """The log-probabilities and ids of the likeliest tokens, for windows of one length, still on the device."""
        inputs = self._features(windows, sampling_rate=self.rate, return_tensors="pt").to(self._device)
        with inference():
            scores = self._model(**inputs).logits.float().log_softmax(-1)
            return scores.topk(min(KEPT_TOKENS, scores.shape[-1]))


def _token_texts(tokenizer: Any, config: Any) -> np.ndarray:
    special = {*tokenizer.all_special_ids, config.pad_token_id}
    delimiter = getattr(tokenizer, "word_delimiter_token", None)
    texts = [""] * config.vocab_size
    for token, number in tokenizer.get_vocab().items():
        is_special = number in special or (len(token) > 2 and token[0] + token[-1] in ("<>", "[]"))
        if number < len(texts):
            texts[number] = " " if token == delimiter else "" if is_special else token.replace("▁", " ")
    return np.array(texts)


class EmissionStream:
    """Takes a recording's samples in blocks, and holds no more of them than one batch of windows."""

    def __init__(self, model: CtcModel, batch_size: int) -> None:
        self._model, self._batch_size = model, batch_size
        self._step, self._context = (round(seconds * model.rate) for seconds in (_STEP_SECONDS, _CONTEXT_SECONDS))
        self._samples, self._length = np.empty(0, np.float32), 0
        self._windows: list[np.ndarray] = []
        # They stay on the device until the end, so that a GPU works while more audio is decoded.
        self._outputs: list[tuple[Any, Any]] = []

    def add(self, samples: np.ndarray) -> None:
        self._length += len(samples)
        self._samples = np.concatenate([self._samples, samples])
        while len(self._samples) > (size := self._step + 2 * self._context):
            self._windows.append(self._samples[:size])
            self._samples = self._samples[self._step :]
            if len(self._windows) == self._batch_size:
                self._run()

    def _run(self) -> None:
        if self._windows:
            log_probs, ids = self._model.run(self._windows)
            self._outputs += zip(log_probs.half(), ids.int(), strict=True)
            self._windows = []

    def finish(self) -> Emissions:
        model = self._model
        self._run()
        self._windows = [np.pad(self._samples, (0, max(0, round(_SHORTEST_SECONDS * model.rate) - len(self._samples))))]
        self._run()
        context, step, frames = self._context // model.hop, self._step // model.hop, -(-self._length // model.hop)
        kept = [
            slice(context if window else 0, context + step if window < len(self._outputs) - 1 else None)
            for window in range(len(self._outputs))
        ]
        log_probs, ids = (
            np.concatenate([values[own].cpu().numpy() for values, own in zip(windows, kept, strict=True)])[:frames]
            for windows in zip(*self._outputs, strict=True)
        )
        ids = ids.astype(np.min_scalar_type(len(model.tokens)))
        return Emissions(ids, log_probs, model.tokens, model.hop / model.rate, self._length / model.rate)
