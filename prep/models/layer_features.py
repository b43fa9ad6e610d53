"""The output of a layer of HuBERT, wav2vec2 or their kin, as features to cluster."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from prep.core.errors import PrepError
from prep.models.batching import conv_output_frames, padded_inputs
from prep.models.devices import choose_device, inference
from prep.models.pretrained import check_sample_rate, load_feature_extractor, load_weights


class LayerEncoder:
    def __init__(self, folder: Path, layer: int, device: str) -> None:
        """Load a model up to one transformer layer, counted from 1."""
        from transformers import AutoModel

        from prep.models.group_norm import ignore_padding

        self._device, self._extractor = choose_device(device), load_feature_extractor(folder)
        if self._extractor is None:
            raise PrepError(f"{folder} has no preprocessor_config.json to say whether its input is normalised.")
        model, _ = load_weights(AutoModel, folder)
        del model.encoder.layers[layer:]
        self._model = model.eval().to(self._device)
        self._takes_padding = ignore_padding(model)

    def encode(self, waveforms: Sequence[np.ndarray], rate: int) -> list[np.ndarray]:
        """The layer's output for each waveform, shaped (frames, features)."""
        check_sample_rate(self._extractor, rate)
        config = self._model.config
        features = [np.zeros((0, config.hidden_size), np.float32) for _ in waveforms]
        frames = [conv_output_frames(config, len(samples)) for samples in waveforms]
        rows = [row for row, count in enumerate(frames) if count]
        for group in filter(None, [rows]) if self._takes_padding else ([row] for row in rows):
            for row, output in zip(group, self._last_layer([waveforms[row] for row in group]), strict=True):
                features[row] = output[: frames[row]]
        return features

    def _last_layer(self, waveforms: Sequence[np.ndarray]) -> np.ndarray:
        """Return the last layer's output, taken by a hook because some models normalise their last hidden state."""
        outputs: list[Any] = []
        layer = self._model.encoder.layers[-1]
        with inference(), layer.register_forward_hook(lambda *call: outputs.append(call[-1])):
            self._model(**padded_inputs(self._extractor, waveforms, self._device))
        return (outputs[0][0] if isinstance(outputs[0], tuple) else outputs[0]).cpu().numpy()
