"""Running a Hugging Face speech recogniser, so that no row's text depends on the length of another."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from prep.core.errors import PrepError
from prep.models.batching import output_frames, padded_inputs
from prep.models.languages import GENERATION_FILE
from prep.models.pretrained import check_sample_rate, choose_device, inference, load_adapter, load_weights, loading

# All that Whisper takes, and as much as attention has memory for.
_PIECE_SECONDS = 30
_SHORTEST_SECONDS = 0.1  # convolutions refuse less than their window


def spelling_digest(folder: Path) -> str:
    """Of the files that turn a model's output into text, which can be edited without touching its weights."""
    paths = {path for pattern in ("vocab.*", "*token*", GENERATION_FILE) for path in folder.glob(pattern)}
    return xxhash.xxh3_64_hexdigest(b"".join(path.read_bytes() for path in sorted(paths) if path.is_file()))


class Transcriber:
    def __init__(self, folder: Path, device: str, batch_size: int) -> None:
        """Load a CTC or sequence-to-sequence model, which gets at most `batch_size` pieces of audio at once."""
        import transformers

        from prep.models.group_norm import ignore_padding

        self._folder, self._device = folder, choose_device(device)
        with loading(folder):
            self._generates = transformers.AutoConfig.from_pretrained(folder).is_encoder_decoder
            self._processor = transformers.AutoProcessor.from_pretrained(folder)
        if not hasattr(self._processor, "tokenizer"):
            raise PrepError(f"transcribe: {folder} has no tokenizer to turn the model's output into text.")
        kind = transformers.AutoModelForSpeechSeq2Seq if self._generates else transformers.AutoModelForCTC
        self._model = load_weights(kind, folder)[0].eval().to(self._device)
        # Whisper pads every piece to 30 s, alone or not. A model that padding could reach gets one piece at a time.
        takes_padding = self._model.config.model_type == "whisper" if self._generates else ignore_padding(self._model)
        self._batch_size = batch_size if takes_padding else 1

    def transcribe(
        self, waveforms: Sequence[np.ndarray], rate: int, language: str | None, prompt: str | None
    ) -> list[str]:
        """The text of each waveform. `language` is the model's own code: Whisper's token, or an MMS adapter's name."""
        check_sample_rate(self._processor.feature_extractor, rate)
        pieces = [
            (row, piece)
            for row, samples in enumerate(waveforms)
            if len(samples) >= _SHORTEST_SECONDS * rate
            for piece in np.array_split(samples, -(-len(samples) // (_PIECE_SECONDS * rate)))
        ]
        words: list[list[str]] = [[] for _ in waveforms]
        for start in range(0, len(pieces), self._batch_size):
            rows, batch = zip(*pieces[start : start + self._batch_size], strict=True)
            texts = self._generate(batch, language, prompt) if self._generates else self._decode_ctc(batch, language)
            for row, text in zip(rows, texts, strict=True):
                words[row] += text.split()
        return [" ".join(row) for row in words]

    def _inputs(self, pieces: Sequence[np.ndarray]) -> Any:
        extractor = self._processor.feature_extractor
        return extractor(list(pieces), sampling_rate=extractor.sampling_rate, return_tensors="pt").to(self._device)

    def _generate(self, pieces: Sequence[np.ndarray], language: str | None, prompt: str | None) -> list[str]:
        options: dict[str, Any] = {"language": language} if language else {}
        if prompt:
            options["prompt_ids"] = self._processor.get_prompt_ids(prompt, return_tensors="pt").to(self._device)
        with inference():
            inputs = self._inputs(pieces)
            with loading(f"{self._folder} to transcribe with"):
                rows = self._model.generate(**inputs, **options).tolist()
        decode = self._processor.tokenizer.decode
        return [decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False) for ids in rows]

    def _decode_ctc(self, pieces: Sequence[np.ndarray], language: str | None) -> list[str]:
        model, processor = self._model, self._processor
        if language and model.target_lang != language:
            load_adapter(model, language)
            processor.tokenizer.set_target_lang(language)
        with inference():
            if len(pieces) == 1:
                rows = model(**self._inputs(pieces)).logits.argmax(-1).tolist()
            else:
                padded = model(**padded_inputs(processor.feature_extractor, pieces, self._device)).logits.argmax(-1)
                frames = (output_frames(model.config, len(piece)) for piece in pieces)
                rows = [ids[:count] for ids, count in zip(padded.tolist(), frames, strict=True)]
        # The tokenizer merges repeats itself, and needs the blanks to tell them from double letters.
        return [processor.tokenizer.decode(ids) for ids in rows]
