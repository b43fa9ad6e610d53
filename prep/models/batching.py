"""Running a speech model on several waveforms at once, so that padding changes none of their outputs."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field

from prep.core.extractors import Resources

_ROWS_ON_A_GPU = 16

BatchSize = Annotated[
    int | None,
    Field(ge=1, description="The most rows that the model gets at once. By default 1 on a CPU and 16 on a GPU."),
]


def model_resources(device: str, batch_size: int | None) -> Resources:
    """Declare a model's device and batch. On a CPU rows run alone by default, so results repeat to the last bit."""
    gpu = device == "cuda"
    return Resources(gpu=gpu, batch_rows=batch_size or (_ROWS_ON_A_GPU if gpu else 1))


def conv_output_frames(config: Any, samples: int) -> int:
    """How many frames the convolutions of wav2vec2 and its kin make of a waveform."""
    for kernel, stride in zip(config.conv_kernel, config.conv_stride, strict=True):
        samples = (samples - kernel) // stride + 1
    return max(samples, 0)


def padded_inputs(extractor: Any, waveforms: Sequence[Any], device: Any) -> dict[str, Any]:
    """Make the inputs of a model that `ignore_padding` accepted. Each waveform is normalised alone, and then padded."""
    import torch
    from torch.nn.utils.rnn import pad_sequence

    rate = extractor.sampling_rate
    rows = [extractor(samples, sampling_rate=rate, return_tensors="pt").input_values[0] for samples in waveforms]
    inputs = {"input_values": pad_sequence(rows, batch_first=True)}
    if len(rows) > 1:
        inputs["attention_mask"] = pad_sequence([torch.ones(len(row), dtype=torch.long) for row in rows], True)
    return {name: values.to(device) for name, values in inputs.items()}
