"""Making wav2vec2-base and its kin give a row the same output in any batch.

Their first convolution is followed by a group norm over all of time, which an attention mask does not reach.
"""

from typing import Any

import torch
from torch.nn import functional

# The other layers of these see padding only through the mask, or as the zeros that they would pad with anyway.
_MASKED_THROUGHOUT = ("wav2vec2", "hubert", "wavlm", "unispeech", "unispeech-sat")


class _NormOverTrueLength(torch.nn.GroupNorm):
    lengths: list[int] | None = None

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        if self.lengths is None or min(self.lengths) == values.shape[-1]:
            return super().forward(values)
        normalize = super().forward
        rows = [normalize(row[None, :, :length]) for row, length in zip(values.unbind(), self.lengths, strict=True)]
        return torch.cat([functional.pad(row, (0, values.shape[-1] - row.shape[-1])) for row in rows])


def ignore_padding(model: Any) -> bool:
    """Have a model's group norm, if it has one, follow `attention_mask`. Its weights and saved form stay the same.

    Returns whether padding now leaves the model's output unchanged.
    """
    config, first = model.config, _first_layer(model)
    if first is not None and type(getattr(first, "layer_norm", None)) is torch.nn.GroupNorm:
        first.layer_norm.__class__ = _NormOverTrueLength
        model.base_model.register_forward_pre_hook(_before_forward, with_kwargs=True)
    reaches_across = getattr(config, "add_adapter", False) or getattr(config, "conv_pos_batch_norm", False)
    return config.model_type in _MASKED_THROUGHOUT and not reaches_across


def note_lengths(model: Any, attention_mask: torch.Tensor | None) -> None:
    """Give the group norm the rows' true lengths. A caller that runs the convolutions itself must call this."""
    first = _first_layer(model)
    if isinstance(norm := getattr(first, "layer_norm", None), _NormOverTrueLength):
        (kernel,), (stride,) = first.conv.kernel_size, first.conv.stride
        norm.lengths = None if attention_mask is None else ((attention_mask.sum(-1) - kernel) // stride + 1).tolist()


def _before_forward(model: Any, arguments: tuple, options: dict[str, Any]) -> None:
    note_lengths(model, arguments[1] if len(arguments) > 1 else options.get("attention_mask"))


def _first_layer(model: Any) -> Any:
    layers = getattr(getattr(model.base_model, "feature_extractor", None), "conv_layers", None)
    return layers[0] if layers else None
