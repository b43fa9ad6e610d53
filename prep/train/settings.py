"""The `train:` section of a pipeline."""

import math
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ByteSize, Field, NonNegativeInt, PositiveInt, model_validator

from prep.buckets.mixing import MixSettings
from prep.core.settings import PipelinePath, Settings, as_list, as_pair, in_lower_case
from prep.models.pretrained import ModelName
from prep.train.augment.settings import AugmentSettings, Share, switch

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Modality = Literal["both", "audio", "video"]

USUAL_BATCH_SECONDS = 60.0
# Changing these changes no weight, so a run may be resumed with others.
INCIDENTAL = {"output", "eval_split", "workers", "log_every", "save_every", "eval_every", "keep_checkpoints"}
INCIDENTAL |= {"log_batches", "device", "checkpoint_activations", "version", "cache_size"}
# Runs saved by an earlier release lack these, so a run's record has them only where they are not at their default.
ADDED = {"whisper", "lora", "mix", "augment"}


def _label_sets(value: Any) -> Any:
    return [{"column": item} if isinstance(item, str) else item for item in as_list(value)]


def _seconds_or_auto(value: Any) -> Any:
    if in_lower_case(value) == "auto":
        return "auto"
    with suppress(TypeError, ValueError, OverflowError):
        if 0 < float(value) < math.inf:
            return value
    raise ValueError(f"write a number of seconds greater than 0, or `auto`, and not {value!r}")


def _padding(value: Any) -> Any:
    if isinstance(value, str) and value not in ("longest", "rounded", "buckets"):
        raise ValueError("write `longest`, `rounded`, `buckets`, a multiple of samples, or {seconds: 10, labels: 200}")
    if isinstance(value, str):
        return {} if value == "longest" else {value: True}
    return {"multiple": value} if isinstance(value, int) else value


class PaddingSettings(Settings):
    multiple: PositiveInt = Field(1, description="Round the input's width up to a multiple of so many samples.")
    label_multiple: PositiveInt = Field(1, description="Round the labels' width up likewise.")
    seconds: Positive | None = Field(None, description="One input width for every batch.")
    labels: PositiveInt | None = Field(None, description="One label width for every batch.")
    buckets: bool = Field(False, description="Give each batch the shape of its bin.")
    rounded: bool | None = Field(None, description="Give batches a few widths. By default on a GPU, with no `padding`.")

    @model_validator(mode="after")
    def _one_width(self) -> Self:
        if len(given := [name for name in ("rounded", "buckets", "seconds") if getattr(self, name)]) > 1:
            raise ValueError(f"give `{given[0]}` or `{given[1]}`, not both")
        return self


class VideoSettings(Settings):
    modality: Modality = Field("both", description="The streams that the model reads.")
    blocks: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt] = Field((2, 2, 2, 2), description="ResNet-18's.")
    width: PositiveInt = Field(64, description="Channels of the ResNet's first stage.")
    hidden: PositiveInt = Field(1024, description="Channels of the convolution over time.")
    kernel: PositiveInt = Field(3, description="Its width, in the audio model's frames.")
    crop: Annotated[tuple[PositiveInt, PositiveInt] | None, BeforeValidator(as_pair)] = Field(
        None, description="In pixels. By default 88/96 of the frame."
    )
    flip: Share = Field(0.5, description="The chance of mirroring a clip in training.")
    modality_dropout: Share = Field(0.0, description="The chance that a row is trained on one of its two streams.")


class LabelSet(Settings):
    column: str = Field(description="It holds each row's frame labels.")
    rate: Positive | None = Field(None, description="Labels per second. By default the stage's, or measured.")
    clusters: Annotated[int, Field(ge=2)] | None = Field(None, description="By default the stage's, or counted.")


class HubertSettings(Settings):
    labels: Annotated[tuple[LabelSet, ...], BeforeValidator(_label_sets)] = Field(
        (LabelSet(column="units"),), min_length=1, description="Columns of frame labels to predict."
    )
    tolerance: Weight = Field(0.1, description="Seconds by which a row's labels and audio may differ.")
    max_seconds: Annotated[float, Field(ge=0.1, allow_inf_nan=False)] = Field(
        15.625, description="Longer rows are cropped."
    )
    pad: bool = Field(False, description="Pad to a batch's longest row, in place of cropping to its shortest.")
    random_crop: bool = Field(True, description="Crop at a random frame, and not from the start.")
    normalize: bool | None = Field(None, description="By default as the starting model does, or else no.")
    mask_prob: Annotated[float, Field(gt=0, le=1)] = Field(
        0.8, description="There are about mask_prob x frames / mask_length spans."
    )
    mask_length: PositiveInt = Field(10, description="Frames in a masked span.")
    final_dim: PositiveInt = Field(256, description="The size of the projection that is compared with each unit.")
    temperature: Positive = Field(0.1, description="Logits are cosines over this.")
    unmasked_weight: Weight = Field(0, description="Of the loss on frames that are not masked.")
    feature_penalty: Weight = Field(10, description="The weight of the convolutions' mean squared output in the loss.")
    feature_grad_scale: Weight = Field(0.1, description="Scales the gradient that reaches the convolutions.")


class WhisperSettings(Settings):
    timestamps: Share = Field(0.5, description="The chance that a row is trained with the timestamps in its labels.")
    previous_text: Share = Field(0.2, description="The chance that a joined row is given the text of the one before.")
    freeze_encoder: bool = Field(False, description="Train only the decoder.")


class LoraSettings(Settings):
    rank: PositiveInt = Field(32, description="Of each layer's update.")
    alpha: PositiveInt | None = Field(None, description="Updates are scaled by alpha / rank. By default 2 x rank.")
    dropout: Annotated[float, Field(ge=0, lt=1)] = Field(0.05, description="On the adapter's input.")
    modules: Annotated[tuple[str, ...], BeforeValidator(as_list)] = Field(
        ("q_proj", "v_proj"), min_length=1, description="The layers to adapt. Also k_proj, out_proj, fc1 and fc2."
    )


class IpuSettings(Settings):
    python: PipelinePath | None = Field(None, description="Of a Poplar environment. Without it, nothing is run.")
    config: ModelName = Field("Graphcore/wav2vec2-ctc-base-ipu", description="An IPUConfig's name or folder.")
    overrides: dict[str, Any] = Field({}, description="Options of IPUConfig, such as replication_factor.")
    batch_size: PositiveInt = Field(1, description="Rows per device and micro-batch.")
    on_cpu: bool = Field(False, description="Run the launcher on Transformers' own Trainer, to try it with no IPU.")


class TrainSettings(Settings):
    objective: Annotated[Literal["ctc", "audio_visual", "hubert", "whisper"], BeforeValidator(in_lower_case)] = Field(
        "ctc", description="What the model learns."
    )
    model: ModelName | None = Field(None, description="A folder or Hugging Face name to start from.")
    config: dict[str, Any] = Field({}, description="Changes to the model's config; or, with no `model`, a new one.")
    output: PipelinePath | None = Field(None, description="By default models/NAME in the store.")
    version: str | None = Field(
        None, description="A version to train on in place of building one, such as s3://bucket/store/NAME@ID."
    )
    cache_size: ByteSize | None = Field(None, description="Disk for the rows of a version in a bucket, such as 20GB.")
    splits: Annotated[tuple[str, ...], BeforeValidator(as_list)] = Field(
        (), description="By default all training ones."
    )
    eval_split: str | None = Field("auto", description="`auto` prefers a validation split to a test split.")
    mix: MixSettings | None = Field(None, description="Even out the draws over a column, such as the language.")

    epochs: PositiveInt | None = Field(None, description="By default 3, unless `steps` is given.")
    steps: PositiveInt | None = Field(None, description="Updates of the weights, in place of `epochs`.")
    batch_seconds: Annotated[Positive | Literal["auto"], BeforeValidator(_seconds_or_auto)] = Field(
        USUAL_BATCH_SECONDS, description="Of padded audio, in one batch of one process. `auto` fills the GPU."
    )
    accumulate: PositiveInt = Field(1, description="Batches in each step.")
    learning_rate: Positive = Field(1e-4, description="AdamW's, at its peak. By default 1e-5 for Whisper without LoRA.")
    warmup: Annotated[float, Field(ge=0, lt=1)] = Field(0.1, description="A share of all steps.")
    schedule: Literal["linear", "cosine", "constant"] = Field(
        "linear", description="Of the learning rate, after the warm-up."
    )
    weight_decay: Weight = Field(0, description="AdamW's.")
    max_grad_norm: Weight = Field(1, description="Longer gradients are scaled down to this.")
    seed: int = Field(0, ge=0, lt=2**31, description="For weights, order, dropout, crops and masks.")
    freeze_feature_encoder: bool | None = Field(None, description="By default, when fine-tuning a `model` with CTC.")
    checkpoint_activations: bool = Field(False, description="Less memory, more time.")

    buckets: NonNegativeInt | None = Field(None, description="Bins to fit, or 0 for none. By default the version's.")
    padding: Annotated[PaddingSettings, BeforeValidator(_padding)] = Field(
        PaddingSettings(), description="`longest`, `rounded`, `buckets`, a multiple of samples, or fixed widths."
    )
    workers: NonNegativeInt | None = Field(None, description="That make batches: by default 2 on CUDA, and else none.")
    device: Annotated[Literal["auto", "cpu", "cuda", "ipu"], BeforeValidator(in_lower_case)] = Field(
        "auto", description="`auto` takes a GPU if there is one."
    )
    precision: Annotated[Literal["auto", "fp32", "bf16", "fp16"], BeforeValidator(in_lower_case)] = Field(
        "auto", description="`auto` is fp32 on a CPU, and bf16 on a GPU that has it."
    )

    log_every: PositiveInt = Field(25, description="In steps.")
    save_every: PositiveInt = Field(500, description="Steps between checkpoints.")
    eval_every: PositiveInt | None = Field(None, description="By default only at the end.")
    keep_checkpoints: PositiveInt = Field(2, description="Older ones are deleted.")
    log_batches: bool = Field(False, description="Write each batch's row ids and loss to batches-RANK.jsonl.")
    arguments: dict[str, Any] = Field({}, description="Further TrainingArguments, such as adam_beta2.")

    augment: AugmentSettings | None = Field(None, description="Speed, noise and other changes to training rows.")
    video: VideoSettings = Field(VideoSettings(), description="For `objective: audio_visual`.")
    hubert: HubertSettings = Field(HubertSettings(), description="For `objective: hubert`.")
    whisper: WhisperSettings = Field(WhisperSettings(), description="For `objective: whisper`.")
    lora: Annotated[LoraSettings | None, BeforeValidator(switch)] = Field(
        None, description="Train a LoRA adapter in place of all of Whisper: `true`, or its options."
    )
    ipu: IpuSettings = Field(IpuSettings(), description="For `device: ipu`.")

    @property
    def uses_audio(self) -> bool:
        return self.objective != "audio_visual" or self.video.modality != "video"

    @property
    def batch_limit(self) -> float:
        """`batch_seconds`, which with `auto` any row fits."""
        return math.inf if self.batch_seconds == "auto" else self.batch_seconds

    @property
    def crops(self) -> bool:
        """Whether a batch is cropped to its shortest row, and not padded to its longest."""
        return self.objective == "hubert" and not self.hubert.pad

    @property
    def on_ipu(self) -> bool:
        return self.device == "ipu"

    @model_validator(mode="before")
    @classmethod
    def _whispers_rate(cls, options: Any) -> Any:
        """The usual rate would wipe out much of what a full Whisper knows."""
        is_whisper = isinstance(options, dict) and in_lower_case(options.get("objective")) == "whisper"
        return {"learning_rate": 1e-5, **options} if is_whisper and options.get("lora") in (None, False) else options

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        given = self.model_fields_set
        for section, objective in (("video", "audio_visual"), ("hubert", "hubert"), ("whisper", "whisper")):
            if section in given and self.objective != objective:
                raise ValueError(f"`{section}:` belongs to `objective: {objective}`, and this is {self.objective}")
        if self.objective == "whisper":
            self._suits_whisper()
        elif self.lora:
            raise ValueError(f"`lora:` belongs to `objective: whisper`, and this is {self.objective}")
        if self.epochs and self.steps:
            raise ValueError("give `epochs` or `steps`, not both. To drop one, set it to null")
        if self.uses_audio and not (self.model or self.config):
            raise ValueError(
                "`train:` needs a `model` to start from, such as facebook/wav2vec2-base for English or "
                "facebook/wav2vec2-xls-r-300m for other languages, "
                "or a `config` for a new one, such as {model_type: wav2vec2}"
            )
        if self.crops and (self.padding.buckets or self.padding.seconds):
            raise ValueError("fixed shapes need `hubert: {pad: true}`, because cropping would only add padding")
        if self.augment and self.augment.needs_audio and not self.uses_audio:
            raise ValueError("this model reads video alone, so `augment:` takes only `speed`")
        if self.on_ipu:
            self._suits_ipu()
        return self

    def _suits_whisper(self) -> None:
        if not self.model:
            raise ValueError("`objective: whisper` needs a `model` to start from, such as openai/whisper-small")
        if self.padding.buckets or self.padding.seconds or self.padding.multiple > 1:
            raise ValueError("Whisper pads every row to 30 s, so `padding` takes only `labels` and `label_multiple`")

    def _suits_ipu(self) -> None:
        if self.objective != "ctc":
            raise ValueError("`device: ipu` trains only `objective: ctc`")
        if self.augment:
            raise ValueError("an IPU gets each row once, for all epochs, so it cannot `augment`")
        if self.precision == "bf16":
            raise ValueError("an IPU has no bf16. Use fp16 or fp32")
        if self.padding.buckets or self.padding.rounded:
            raise ValueError("an IPU takes one shape, so it cannot pad to `buckets` or be `rounded`")
        if self.batch_seconds == "auto":
            raise ValueError("`batch_seconds: auto` is for a GPU. On an IPU, set `ipu: {batch_size: ...}`")
        if self.accumulate > 1:
            raise ValueError("on an IPU, set gradient_accumulation_steps under `ipu: {overrides: ...}`")
