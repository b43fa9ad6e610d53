"""Loading Whisper, with or without a LoRA adapter."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from prep.core.errors import PrepError, suggest
from prep.models.languages import GENERATION_FILE
from prep.models.pretrained import fetch_file, load_weights, loading, need_train_extra
from prep.text.tokenizers.language_tokens import is_whisper
from prep.text.tokenizers.vocabulary import read_json
from prep.text.tokenizers.whisper import WhisperTokens
from prep.train.settings import LoraSettings

SPELLING_FILE = "normalizer.json"
ADAPTER_FOLDER = "adapter"
_ADAPTER_FILE = "adapter_config.json"


def is_whisper_model(folder: Path) -> bool:
    return read_json(folder / "config.json", optional=True).get("model_type") == "whisper"


def complete_download(name: str, folder: Path) -> None:
    """Fetch the files that only Whisper needs. An old fine-tune may have neither."""
    for file in (GENERATION_FILE, SPELLING_FILE):
        with suppress(PrepError):
            fetch_file(name, folder, file)


def base_and_adapter(name: str | os.PathLike[str]) -> tuple[str, Path | None]:
    """The model that holds the weights, and the folder itself if it has only a LoRA adapter for that model."""
    folder = Path(name).expanduser()
    if not (folder / _ADAPTER_FILE).is_file() or any(folder.glob("model*.safetensors")):
        return os.path.expanduser(name), None
    return str(read_json(folder / _ADAPTER_FILE).get("base_model_name_or_path")), folder


def load_processor(folder: Path) -> Any:
    from transformers import WhisperProcessor

    with loading(f"the tokenizer and feature extractor of {folder}"):
        processor = WhisperProcessor.from_pretrained(folder)
    if not is_whisper(processor.tokenizer) or WhisperTokens.of(processor.tokenizer).no_timestamps is None:
        raise PrepError(f"{folder} has no Whisper tokenizer. Copy in those of the model that it was tuned from.")
    return processor


def load_whisper(folder: Path, tokens: WhisperTokens, adapter: Path | None = None, **options: Any) -> Any:
    from transformers import WhisperForConditionalGeneration

    model = load_weights(WhisperForConditionalGeneration, folder, **options)[0]
    generation = model.generation_config
    # Old fine-tunes lack these, and cannot be told a language without them.
    if getattr(generation, "no_timestamps_token_id", None) is None:
        generation._from_model_config, generation.max_length = False, model.config.max_target_positions
        generation.no_timestamps_token_id, generation.is_multilingual = tokens.no_timestamps, bool(tokens.languages)
    if tokens.languages and not getattr(generation, "lang_to_id", None):
        generation.lang_to_id = {f"<|{code}|>": token for code, token in tokens.languages.items()}
        generation.task_to_id = dict(tokens.tasks)
    if adapter is None:
        return model
    need_train_extra("A LoRA adapter", "peft")
    from peft import PeftModel

    with loading(adapter):
        return PeftModel.from_pretrained(model, adapter).merge_and_unload()


def with_lora(model: Any, lora: LoraSettings, base: str, freeze_encoder: bool) -> Any:
    """A PEFT model in which only the adapter learns. `base` is the name by which others will find the weights."""
    import torch
    from peft import LoraConfig, get_peft_model

    layers = [name for name, layer in model.model.named_modules(prefix="model") if isinstance(layer, torch.nn.Linear)]
    kinds = {name.rpartition(".")[2] for name in layers}
    for kind in lora.modules:
        if kind not in kinds:
            raise PrepError(f"train.lora.modules: Whisper has no layer '{kind}'. {suggest(kind, kinds)}")
    config = LoraConfig(
        r=lora.rank,
        lora_alpha=lora.alpha or 2 * lora.rank,
        lora_dropout=lora.dropout,
        target_modules=rf"model\.{'decoder' if freeze_encoder else '(en|de)coder'}\..*\.({'|'.join(lora.modules)})",
    )
    model.name_or_path = base
    return get_peft_model(model, config)
