"""Turning rows into text with a CTC model, so that a row's text does not depend on its batch."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow.compute as pc
import torch
from transformers import AutoModelForCTC

from prep.core import columns
from prep.core.errors import PrepError
from prep.models.devices import eval_mode
from prep.models.group_norm import ignore_padding
from prep.models.pretrained import check_sample_rate, load_adapter, load_weights
from prep.train.data.collators import AudioVisualCollator, CtcCollator
from prep.train.data.noise import Noise
from prep.train.data.rows import Rows
from prep.train.networks.configs import make_config, make_feature_extractor
from prep.train.networks.ctc import least_samples, output_frames
from prep.train.networks.vocabulary import HEADS, Decoder, decoder_for, model_tokenizer
from prep.train.scoring.batches import batches_by_length, usual_batch_seconds
from prep.train.settings import Modality

if TYPE_CHECKING:
    from prep.train.networks.audio_visual import Design

DESIGN_FILE = "audio_visual.json"


@dataclass(frozen=True)
class CtcRecognizer:
    """A CTC model with its feature extractor and decoder."""

    model: Any
    """A Transformers CTC model, or an `AudioVisualCtc` if there is a `design`."""
    extractor: Any | None
    """None where audio is not used."""
    decode: Decoder
    design: "Design | None" = None
    uses_video: bool = False

    @classmethod
    def load(cls, folder: Path, adapter: str | None = None) -> "CtcRecognizer":
        """Load a trained model. `adapter` is the code of a language, for a model such as MMS."""
        design = None
        if (folder / DESIGN_FILE).is_file():
            from prep.train.networks.audio_visual import AudioVisualCtc

            model = AudioVisualCtc.load(folder)
            design, audio, blank = model.design, model.audio, model.design.blank
        else:
            model, has_head = load_weights(AutoModelForCTC, folder, HEADS, config=make_config(folder, {}, "ctc"))
            if not has_head:
                raise PrepError(f"{folder} has no CTC output layer. Fine-tune it first, with `objective: ctc`.")
            if adapter:
                load_adapter(model, adapter)
            audio, blank = model, model.config.pad_token_id
        if (tokenizer := model_tokenizer(folder, adapter)) is None:
            raise PrepError(f"{folder} has no tokenizer to turn the model's output into text.")
        extractor = None if audio is None else make_feature_extractor(folder, audio.config, None)
        return cls(model, extractor, decoder_for(tokenizer, blank), design, bool(design and design.frame_shape))

    def using(self, modality: Modality | None) -> "CtcRecognizer":
        """Return a recogniser that reads only these streams."""
        if modality in ("audio", "both") and self.extractor is None:
            raise PrepError("This model was trained on video alone, so it cannot use audio.")
        if modality in ("video", "both") and not self.uses_video:
            raise PrepError("This model was trained on audio alone, so it cannot use video.")
        extractor = None if modality == "video" else self.extractor
        return replace(self, extractor=extractor, uses_video=self.uses_video and modality != "audio")

    @property
    def columns(self) -> list[str]:
        return [*([columns.AUDIO] if self.extractor else []), *([columns.VIDEO] if self.uses_video else [])]

    @property
    def audio_model(self) -> Any:
        return self.model.audio if self.design else self.model

    def check(self, rows: Rows) -> None:
        """Raise if the rows' sample rate or video format is not the model's."""
        if self.extractor:
            check_sample_rate(self.extractor, rows.version.sample_rate)
        if (
            self.design
            and self.uses_video
            and (found := video_format(rows)) != (self.design.frame_shape, self.design.fps)
        ):
            raise PrepError(
                f"The model takes frames of {self.design.frame_shape} at {self.design.fps:g} a second, "
                f"and the rows have {found[0]} at {found[1]:g}. Give load_video the options that it was trained with."
            )

    def collator(self, augment: bool = False, **options: Any) -> CtcCollator:
        if not (self.design and self.uses_video):
            return CtcCollator(self.extractor, **options)
        video = self.design.video
        return AudioVisualCollator(
            self.extractor, fps=self.design.fps, crop=video.crop, flip=video.flip, augment=augment, **options
        )

    def transcribe(
        self, rows: Rows, positions: np.ndarray, batch_seconds: float | None = None, noise: Noise | None = None
    ) -> Iterator[dict[int, str]]:
        """The text of each row by its position, a batch at a time. `rows` holds `self.columns`."""
        device, collate = next(self.model.parameters()).device, self.collator()
        is_exact = not self.extractor or ignore_padding(self.audio_model)
        budget = (batch_seconds or usual_batch_seconds(device)) if is_exact else 0
        least = least_samples(self.audio_model, self.extractor) if self.extractor else 0
        for chosen in rows.in_batches(batches_by_length(rows.seconds, positions, budget)):
            if noise:
                for position, row in chosen.items():
                    row[columns.AUDIO] = noise.add(row[columns.AUDIO], position)
            texts = dict.fromkeys(chosen, "")
            if long_enough := [at for at, row in chosen.items() if len(row.get(columns.AUDIO, ())) >= least]:
                inputs = collate([chosen[position] for position in long_enough])
                texts.update(zip(long_enough, self._texts(inputs, device), strict=True))
            yield texts

    def _texts(self, inputs: dict[str, torch.Tensor], device: torch.device) -> list[str]:
        with eval_mode(self.model):
            output = self.model(**{name: values.to(device) for name, values in inputs.items()})
        lengths = output["lengths"] if self.design else output_frames(self.model, inputs["attention_mask"].sum(-1))
        best = output["logits"].argmax(-1).tolist()
        return [self.decode(frames[:length]) for frames, length in zip(best, lengths.tolist(), strict=True)]


def video_format(rows: Rows) -> tuple[tuple[int, int, int], float]:
    """The shape of a frame, and frames per second."""
    shapes = np.asarray(pc.list_flatten(pc.struct_field(rows.table[columns.VIDEO], "shape"))).reshape(-1, 4)[:, 1:]
    rows.refuse((shapes != shapes[0]).any(axis=1), "have frames of another size", "Give load_video a `size`.")
    return tuple(shapes[0].tolist()), rows.table[columns.FPS][0].as_py()
