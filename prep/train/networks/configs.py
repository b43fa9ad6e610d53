"""From `model:` and `config:` to a Transformers config and a feature extractor."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import transformers

from prep.core.errors import PrepError, suggest
from prep.models.pretrained import load_feature_extractor, loading

_SET_BY_THE_VERSION = ("vocab_size", "pad_token_id")


def make_config(folder: Path | None, changes: Mapping[str, Any], objective: str) -> Any:
    """The config in `folder` with these changes, or else a new one."""
    is_ctc = objective not in ("hubert", "whisper")
    usable = transformers.models.auto.modeling_auto.MODEL_FOR_CTC_MAPPING_NAMES if is_ctc else [objective]
    saved = {}
    if folder is not None:
        with loading(f"the config of {folder}"):
            saved = transformers.AutoConfig.from_pretrained(folder).to_dict()
    changes = dict(changes)
    kind = changes.pop("model_type", saved.get("model_type", "hubert" if objective == "hubert" else "wav2vec2"))
    if saved and kind != saved["model_type"]:
        raise PrepError(f"`model_type` is {kind}, and the model is a {saved['model_type']}.")
    if not isinstance(kind, str) or kind not in usable:
        hint = "Write `objective: whisper`." if kind == "whisper" else suggest(str(kind), usable)
        raise PrepError(f"The objective {objective} can neither train nor score a '{kind}' model. {hint}")
    config_class = transformers.CONFIG_MAPPING[kind]
    _check_names(changes, config_class().to_dict())
    # A mean keeps the learning rate apart from the size of a batch, which varies.
    values = _merged(saved if kind == "whisper" else {**saved, "ctc_loss_reduction": "mean"}, changes)
    if "conv_dim" in changes:
        values.pop("num_feat_extract_layers", None)
    with loading("the config"):
        return config_class.from_dict(values)


def _check_names(changes: Mapping[str, Any], known: Mapping[str, Any]) -> None:
    """Raise on an unknown option, which Transformers would silently keep."""
    for name, value in changes.items():
        if name in _SET_BY_THE_VERSION:
            raise PrepError(f"`{name}` follows from the version's tokenizer, so leave it out.")
        if name not in known:
            raise PrepError(f"The model's config has no option '{name}'. {suggest(str(name), known)}")
        if isinstance(value, Mapping) and isinstance(known[name], Mapping):
            _check_names(value, known[name])


def _merged(values: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    both = [name for name in changes if isinstance(changes[name], Mapping) and isinstance(values.get(name), Mapping)]
    return {**values, **changes, **{name: _merged(values[name], changes[name]) for name in both}}


def make_feature_extractor(folder: Path | None, config: Any, sample_rate: int | None) -> Any:
    """Load the model's feature extractor, or for a new model make the usual one of its kind."""
    if folder is not None:
        if (extractor := load_feature_extractor(folder)) is None:
            raise PrepError(f"{folder} has no preprocessor_config.json to say how the model's input is prepared.")
        return extractor
    # Transformers' own table gives it the one for waveforms, which it cannot take.
    if config.model_type == "wav2vec2-bert":
        return transformers.SeamlessM4TFeatureExtractor()
    if hasattr(config, "conv_stride"):
        # The mask is safe to use only where no group norm would still see the padding.
        masked = getattr(config, "feat_extract_norm", "layer") == "layer"
        return transformers.Wav2Vec2FeatureExtractor(sampling_rate=sample_rate, return_attention_mask=masked)
    with loading("the feature extractor"):
        return transformers.FEATURE_EXTRACTOR_MAPPING[type(config)]()
