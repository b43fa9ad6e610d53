"""A CTC or sequence-to-sequence speech recogniser, run by Transformers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from prep.core.errors import PrepError
from prep.models.asr import Hypothesis, Precision
from prep.models.batching import conv_output_frames, padded_inputs
from prep.models.devices import choose_device, inference
from prep.models.group_norm import ignore_padding
from prep.models.pretrained import load_adapter, load_weights, loading
from prep.models.whisper_prompt import WhisperPrompt


class _BestScores:
    """A logits processor that notes the log probability of each step's likeliest token."""

    def __init__(self) -> None:
        self.steps: list[torch.Tensor] = []

    def __call__(self, ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        self.steps.append(scores.amax(-1) - scores.logsumexp(-1))
        return scores


class TransformersEngine:
    def __init__(self, folder: Path, device: str, precision: Precision = "auto") -> None:
        self._folder, self._device = folder, choose_device(device)
        with loading(folder):
            self._generates = transformers.AutoConfig.from_pretrained(folder).is_encoder_decoder
            self._processor = transformers.AutoProcessor.from_pretrained(folder)
        if not hasattr(self._processor, "tokenizer"):
            raise PrepError(f"transcribe: {folder} has no tokenizer to turn the model's output into text.")
        kind = transformers.AutoModelForSpeechSeq2Seq if self._generates else transformers.AutoModelForCTC
        self._model, self._whisper = load_weights(kind, folder)[0].eval(), WhisperPrompt.read(folder)
        is_half = precision == "auto" and self._device.type == "cuda"
        # Whisper is published in float16. Other models keep their weights, and their norms and sums, in float32.
        self._model.to(self._device, torch.float16 if is_half and self._whisper else torch.float32)
        self._autocasts = is_half and not self._whisper
        # Whisper pads every piece to 30 s, alone or not.
        self.takes_batches = bool(self._whisper) if self._generates else ignore_padding(self._model)
        self.sampling_rate = self._processor.feature_extractor.sampling_rate

    def recognize(self, pieces: Sequence[np.ndarray], language: str | None, prompt: str | None) -> list[Hypothesis]:
        with inference(), torch.autocast(self._device.type, enabled=self._autocasts):
            if not self._generates:
                return self._decode_ctc(pieces, language)
            with loading(f"{self._folder} to transcribe with"):
                if self._whisper:
                    return self._decode_whisper(self._whisper, pieces, language, prompt)
                best = _BestScores()
                options = {"language": language} if language else {}
                ids = self._model.generate(**self._inputs(pieces), **options, num_beams=1, logits_processor=[best])
                return [Hypothesis(self._text(ids[0]), float(sum(best.steps)), len(best.steps), language)]

    def _inputs(self, pieces: Sequence[np.ndarray], **options: Any) -> Any:
        extractor = self._processor.feature_extractor
        inputs = extractor(list(pieces), sampling_rate=extractor.sampling_rate, return_tensors="pt", **options)
        return inputs.to(self._device)

    def _text(self, ids: Any) -> str:
        return self._processor.tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    def _decode_whisper(
        self, whisper: WhisperPrompt, pieces: Sequence[np.ndarray], language: str | None, prompt: str | None
    ) -> list[Hypothesis]:
        """Whisper's own `generate` would run the encoder again to detect a language, and does not say which."""
        model, device = self._model, self._device
        encoded = model.get_encoder()(self._inputs(pieces, device=device.type).input_features.to(model.dtype))
        starts = torch.full((len(pieces), 1), whisper.start, device=device)
        first = model(encoder_outputs=encoded, decoder_input_ids=starts, use_cache=False).logits[:, 0].float()
        forced = language or whisper.own_language
        detected = [
            [] if forced else sorted(zip(whisper.languages, shares, strict=True), key=lambda each: -each[1])
            for shares in first[:, list(whisper.languages.values())].softmax(-1).tolist()
        ]
        languages = [forced or ranked[0][0] for ranked in detected]
        context = self._processor.tokenizer.encode(f" {prompt}", add_special_tokens=False) if prompt else ()
        prefixes, best = [whisper.tokens(code, context) for code in languages], _BestScores()
        ids = transformers.GenerationMixin.generate(
            model,
            encoder_outputs=encoded,
            decoder_input_ids=torch.tensor(prefixes, device=device),
            max_new_tokens=whisper.room_after(prefixes[0]),
            num_beams=1,
            do_sample=False,
            return_dict_in_generate=False,
            logits_processor=transformers.LogitsProcessorList([best]),
        )[:, len(prefixes[0]) :].tolist()
        scores, silent = torch.stack(best.steps, 1).tolist(), first.softmax(-1)[:, whisper.no_speech].tolist()
        found, end = [], self._processor.tokenizer.eos_token_id
        for row, steps, code, no_speech, ranked in zip(ids, scores, languages, silent, detected, strict=True):
            count = row.index(end) + 1 if end in row else len(row)
            found.append(
                Hypothesis(self._text(row[:count]), sum(steps[:count]), count, code, no_speech, end not in row, ranked)
            )
        return found

    def _decode_ctc(self, pieces: Sequence[np.ndarray], language: str | None) -> list[Hypothesis]:
        model, processor = self._model, self._processor
        if language and model.target_lang != language:
            load_adapter(model, language)
            processor.tokenizer.set_target_lang(language)
        is_alone = len(pieces) == 1
        inputs = self._inputs(pieces) if is_alone else padded_inputs(processor.feature_extractor, pieces, self._device)
        found, best = [], model(**inputs).logits.float().log_softmax(-1).max(-1)
        for piece, scores, ids in zip(pieces, best.values.cpu().numpy(), best.indices.cpu().numpy(), strict=True):
            frames = len(ids) if is_alone else conv_output_frames(model.config, len(piece))
            # Blanks are most of the frames, and nearly always sure.
            spoken = scores[:frames][ids[:frames] != processor.tokenizer.pad_token_id]
            # The tokenizer merges repeats itself, and needs the blanks to tell them from double letters.
            text = processor.tokenizer.decode(ids[:frames].tolist())
            found.append(Hypothesis(text, float(spoken.sum()), len(spoken), language))
        return found
