"""Audio-visual CTC as in CI-AVSR: a ResNet reads each mouth frame, and its logits are added to the audio model's."""

from pathlib import Path
from typing import Any, Self

import torch
import transformers
from safetensors.torch import load_model
from torch import nn
from torch.nn import functional
from torchvision.models.resnet import BasicBlock, ResNet

from prep.core.errors import PrepError
from prep.core.settings import Settings
from prep.models.pretrained import loading
from prep.text.tokenizers.vocabulary import read_json
from prep.train.data.padding import IGNORED
from prep.train.networks.ctc import output_frames
from prep.train.scoring.ctc import DESIGN_FILE
from prep.train.settings import VideoSettings

_MEAN, _DEVIATION = 0.421, 0.165  # of grey mouth crops in [0, 1], from AV-HuBERT


class Design(Settings):
    """All that it takes to build the model again."""

    prep_version: str
    video: VideoSettings
    frame_shape: tuple[int, int, int] | None
    """Channels, height and width before cropping. None for a model with no video."""
    fps: float
    frame_rate: float
    """Of the logits."""
    vocab_size: int
    blank: int
    audio_config: dict[str, Any] | None = None


class _MouthResNet(ResNet):
    """torchvision's, with any number of input channels, any width, and no classifier."""

    def __init__(self, channels: int, blocks: tuple[int, ...], width: int) -> None:
        self.width = width
        super().__init__(BasicBlock, list(blocks), num_classes=1, zero_init_residual=True)
        self.conv1 = nn.Conv2d(channels, width, kernel_size=7, stride=2, padding=3, bias=False)
        self.bn1, self.fc = nn.BatchNorm2d(width), nn.Identity()

    def _make_layer(self, block: Any, planes: int, *arguments: Any, **options: Any) -> nn.Sequential:
        if not hasattr(self, "layer1"):
            self.inplanes = self.width
        return super()._make_layer(block, planes * self.width // 64, *arguments, **options)


class AudioVisualCtc(nn.Module):
    """Takes what `AudioVisualCollator` gives. With only one of its two streams in a batch, it uses that one."""

    def __init__(self, design: Design, audio: Any | None) -> None:
        super().__init__()
        self.design, self.audio = design, audio
        if design.frame_shape:
            video = design.video
            self.resnet = _MouthResNet(design.frame_shape[0], video.blocks, video.width)
            self.over_time = nn.Conv1d(8 * video.width, video.hidden, video.kernel, padding="same")
            self.video_head = nn.Linear(video.hidden, design.vocab_size)
            if audio is not None:
                # Training then starts from what the audio model already knows.
                nn.init.zeros_(self.video_head.weight)
                nn.init.zeros_(self.video_head.bias)

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """Load a folder or checkpoint that `prep train` wrote."""
        with loading(folder):
            design, audio = Design.model_validate(read_json(Path(folder, DESIGN_FILE))), None
            if design.audio_config:
                config = transformers.CONFIG_MAPPING[design.audio_config["model_type"]].from_dict(design.audio_config)
                audio = transformers.AutoModelForCTC.from_config(config)
            model = cls(design, audio)
            load_model(model, Path(folder, "model.safetensors"))
        return model.eval()

    def forward(
        self,
        input_values: torch.Tensor | None = None,
        input_features: torch.Tensor | None = None,
        attention_mask: torch.Tensor | None = None,
        video: torch.Tensor | None = None,
        video_lengths: torch.Tensor | None = None,
        labels: torch.Tensor | None = None,
    ) -> dict[str, torch.Tensor]:
        """`logits`, their `lengths` and, given labels, the `loss`."""
        audio = input_features if input_values is None else input_values
        if audio is None:
            assert video is not None, "a batch needs audio or video"
            lengths = self.frames_of_video(video_lengths)
            logits = self._video_logits(
                video, video_lengths, lengths, int(self.frames_of_video(torch.tensor(video.shape[1])))
            )
        else:
            if self.audio is None or attention_mask is None:
                raise PrepError("Audio needs a model that was trained on it, and an attention_mask.")
            lengths = output_frames(self.audio, attention_mask.sum(-1))
            logits = self.audio(audio, attention_mask=attention_mask).logits
            if video is not None:
                logits = self._fuse(logits, self._video_logits(video, video_lengths, lengths, logits.shape[1]))
        if labels is None:
            return {"logits": logits, "lengths": lengths}
        log_probs = functional.log_softmax(logits, dim=-1, dtype=torch.float32).transpose(0, 1)
        real = labels != IGNORED
        loss = functional.ctc_loss(log_probs, labels[real], lengths, real.sum(-1), self.design.blank)
        return {"loss": loss, "logits": logits, "lengths": lengths}

    def frames_of_video(self, frames: torch.Tensor) -> torch.Tensor:
        return (frames.double() * self.design.frame_rate / self.design.fps).round().long()

    def _video_logits(
        self, video: torch.Tensor, counts: torch.Tensor, lengths: torch.Tensor, width: int
    ) -> torch.Tensor:
        """Logits at the audio's rate: frames ABC become AABBCC, and the last repeats if the audio is longer."""
        # Only real frames, so that padding costs nothing and stays out of the batch norms.
        is_real = torch.arange(video.shape[1], device=video.device) < counts[:, None]
        features = self.resnet((video[is_real] / 255 - _MEAN) / _DEVIATION)
        times = torch.arange(width, device=video.device)
        shown = (times.double() * self.design.fps / self.design.frame_rate + 1e-6).long().minimum(counts[:, None] - 1)
        features = features[shown + (counts.cumsum(0) - counts)[:, None]] * (times < lengths[:, None])[..., None]
        return self.video_head(functional.gelu(self.over_time(features.transpose(1, 2))).transpose(1, 2))

    def _fuse(self, from_audio: torch.Tensor, from_video: torch.Tensor) -> torch.Tensor:
        chance = self.design.video.modality_dropout / 2
        if not (self.training and chance):
            return from_audio + from_video
        draws = torch.rand(len(from_audio), 1, 1, device=from_audio.device)
        return from_audio * (draws >= chance) + from_video * (draws < 1 - chance)
