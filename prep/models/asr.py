"""Running a Hugging Face speech recogniser on one row, so that its text depends on no other."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from prep.core.errors import PrepError
from prep.models.languages import GENERATION_FILE
from prep.models.pretrained import check_sample_rate, choose_device, load_adapter, load_weights, loading, on_one_row

# All that Whisper takes, and as much as attention has memory for.
_PIECE_SECONDS = 30
_SHORTEST_SECONDS = 0.1  # convolutions refuse less than their window


def spelling_digest(folder: Path) -> str:
    """Of the files that turn a model's output into text, which can be edited without touching its weights."""
    paths = {path for pattern in ("vocab.*", "*token*", GENERATION_FILE) for path in folder.glob(pattern)}
    return xxhash.xxh3_64_hexdigest(b"".join(path.read_bytes() for path in sorted(paths) if path.is_file()))


def hear(
    samples: np.ndarray, rate: int, folder: Path, digest: str, language: str | None, prompt: str | None, device: str
) -> str:
    """Transcribe one row. `language` is the model's own code: Whisper's token, or the name of an MMS adapter."""
    model, processor = _recogniser(folder, digest, device)
    check_sample_rate(processor.feature_extractor, rate)
    if len(samples) < _SHORTEST_SECONDS * rate:
        return ""
    generates = model.config.is_encoder_decoder
    if language and not generates and model.target_lang != language:
        load_adapter(model, language)
        processor.tokenizer.set_target_lang(language)
    told: dict[str, Any] = {"language": language} if language else {}
    if prompt:
        told["prompt_ids"] = processor.get_prompt_ids(prompt, return_tensors="pt").to(device)
    texts = []
    for piece in np.array_split(samples, -(-len(samples) // (_PIECE_SECONDS * rate))):
        with on_one_row():
            inputs = processor.feature_extractor(piece, sampling_rate=rate, return_tensors="pt").to(device)
            if generates:
                with loading(f"{folder} to transcribe with"):
                    ids = model.generate(**inputs, **told)[0]
            else:
                ids = model(**inputs).logits[0].argmax(-1)
        # A CTC tokenizer merges repeats itself, and needs the blanks to tell them from double letters.
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False} if generates else {}
        texts.append(processor.tokenizer.decode(ids.tolist(), **options))
    return " ".join(" ".join(texts).split())


@lru_cache(maxsize=1)
def _recogniser(folder: Path, digest: str, device: str) -> tuple[Any, Any]:
    """`digest` keeps a model that was saved over from being served from memory."""
    import transformers

    place = choose_device(device)
    with loading(folder):
        generates = transformers.AutoConfig.from_pretrained(folder).is_encoder_decoder
        processor = transformers.AutoProcessor.from_pretrained(folder)
    if not hasattr(processor, "tokenizer"):
        raise PrepError(f"transcribe: {folder} has no tokenizer to turn the model's output into text.")
    model, _ = load_weights(
        transformers.AutoModelForSpeechSeq2Seq if generates else transformers.AutoModelForCTC, folder
    )
    return model.eval().to(place), processor
