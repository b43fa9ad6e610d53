"""The options that no flag gives: those of the training config and the input's own stage, and the unit."""

from collections.abc import Mapping
from typing import Any

from prep.bin_estimation.inputs import Input
from prep.core.errors import PrepError
from prep.nemo import loader
from prep.nemo.config import TrainingConfig


def with_defaults(
    flags: Mapping[str, Any], source: Input, config: TrainingConfig | None
) -> tuple[dict[str, Any], list[str]]:
    """Merge the options, and note what was chosen. Flags come first, then the config, then the input's stage."""
    given, staged, notes = dict(flags), source.stage_options(), []
    if "buckets" in given or "sub_buckets" in given:
        staged = {name: value for name, value in staged.items() if name not in ("buckets", "sub_buckets")}
    unit = given["unit"] = given.get("unit") or (
        _unit(given, source, config) if config else staged.get("unit", "tokens")
    )
    for flag, end in (("lower", "min"), ("upper", "max")):
        if flag in given:
            given[f"{end}_{'tokens' if unit == 'tokens' else 'duration'}"] = given.pop(flag)
            if config and "unit" not in flags:
                notes.append(f"-{flag[0]} is in {unit}. --{end}-duration is always in seconds.")
    if unit == "seconds":
        staged = {name: value for name, value in staged.items() if name not in ("quantize", "measure_total_length")}
    if unit == "tokens" and not source.is_audio:
        staged["prompt_format"] = "plain"  # NeMo cannot measure a text without one.
    if config is None:
        return staged | given, notes

    if unit == "seconds" and not source.is_audio:
        raise PrepError("NeMo measures texts and conversations only in tokens. Leave out --unit seconds.")
    if loader.is_character_model(config):
        notes += _for_characters(config, given, staged)
    is_2d = (staged | given).get("sub_buckets") is not None
    loader.refuse_unsupported(config, is_2d=is_2d)
    tokenizer = loader.tokenizer_options(config)
    if tokenizer and list(given.get("tokenizer", tokenizer["tokenizer"])) != tokenizer["tokenizer"]:
        notes.append(f"Training counts tokens with the tokenizer of {config.path}, so that is used in place of -t.")
    given |= tokenizer
    configured = {name: value for name, value in _configured(config, given).items() if name not in given}
    if unit == "seconds" and not is_2d and configured.keys().isdisjoint(loader.RATE_LIMITS) and "prompt" not in given:
        configured.pop("prompt_format", None)  # No text is measured, so any format will do.
    if configured:
        notes.append(f"From {config.path}: {', '.join(f'{name}={value}' for name, value in configured.items())}.")
    if configured.get("perturb_speed") or configured.get("cut_into_windows_duration"):
        notes.append("Each speed and each window of a row counts as a row, as it does in NeMo's sampler.")
    text_limits = [name for name in loader.TEXT_LIMITS if name in configured]
    return staged | configured | given | {"text_limits": text_limits, "check_durations": True}, notes


def _unit(given: Mapping[str, Any], source: Input, config: TrainingConfig) -> str:
    """Choose the unit that the config samples in, unless the data or a flag calls for tokens."""
    if not source.is_audio or given.get("quantize", "none") != "none" or given.get("measure_total_length"):
        return "tokens"
    if loader.is_character_model(config):
        return "seconds"
    has_only_tokens = config.value("batch_tokens") and not config.value("batch_duration")
    is_asked = given.keys() & {"batch_tokens", "min_tokens", "max_tokens"}
    return "tokens" if is_asked or has_only_tokens or config.value("use_multimodal_sampling") else "seconds"


def _for_characters(config: TrainingConfig, given: dict[str, Any], staged: dict[str, Any]) -> list[str]:
    """Change `given` to what a sampler with no tokenizer can do."""
    cause = f"{config.path} has `labels` and no `tokenizer`, so NeMo's sampler cannot count tokens"
    if given["unit"] == "tokens" or given.keys() & {*loader.RATE_LIMITS, *loader.TEXT_LIMITS}:
        raise PrepError(f"{cause}. It takes only audio rows, bins in seconds and limits on the duration.")
    if (staged | given).get("sub_buckets") is None:
        return []
    given["sub_buckets"] = None
    return [f"{cause}, and the bins are 1D."]


def _configured(config: TrainingConfig, given: Mapping[str, Any]) -> dict[str, Any]:
    """Read the config's options that measure, change or filter rows."""
    values = {name: config.value(name) for name in (*loader.MEASURING, *loader.TRANSFORMS)}
    values = {name: value for name, value in values.items() if value is not False}
    if given.get("tokenizer") and not loader.is_character_model(config):
        values |= {name: loader.limit(config, name) for name in loader.RATE_LIMITS}
    if given["unit"] == "tokens":
        values |= {name: config.value(name) for name in ("token_equivalent_duration", "measure_total_length")}
        if config.value("use_multimodal_sampling"):
            values |= {name: loader.limit(config, name) for name in loader.TEXT_LIMITS}
            if values["measure_total_length"] is None:
                values["measure_total_length"] = True  # NeMo's default.
    return {name: value for name, value in values.items() if value is not None}
