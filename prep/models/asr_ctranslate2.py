"""Whisper on CTranslate2. Only converting a model, which happens once on each machine, imports torch."""

import json
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import ctranslate2
import numpy as np
from tokenizers import Tokenizer

from prep.core.errors import PrepError
from prep.core.settings import user_cache
from prep.io.locks import locked
from prep.models.asr import Hypothesis, Precision
from prep.models.pretrained import check_unchanged, first_line, load_feature_extractor, load_weights, loading
from prep.models.whisper_prompt import WhisperPrompt

_RATE, _WINDOW, _HOP, _FRAMES = 16000, 400, 160, 3000
_FILTERS_FILE = "mel_filters.npy"
_FEATURE_THREADS = 8


class CTranslate2Engine:
    sampling_rate, takes_batches = _RATE, True

    def __init__(self, folder: Path, digest: str, whisper: WhisperPrompt, device: str, precision: Precision) -> None:
        """`digest` is that of the model's weights, a hyphen, and that of its other files."""
        self._is_gpu = is_gpu = device == "cuda"
        if is_gpu and not ctranslate2.get_cuda_device_count():
            raise PrepError("The device is cuda, and CTranslate2 finds no CUDA device.")
        kinds = {"auto": "float16", "int8": "int8_float16"} if is_gpu else {"auto": "float32"}
        self._converted, self._whisper = converted_model(folder, digest), whisper
        with self._explaining():
            self._model = ctranslate2.models.Whisper(
                str(self._converted), device, compute_type=kinds.get(precision, precision), intra_threads=1
            )
            self._tokenizer = Tokenizer.from_file(str(self._converted / "tokenizer.json"))
            self._filters = np.load(self._converted / _FILTERS_FILE)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, ValueError, OSError) as error:
            raise PrepError(
                f"CTranslate2 cannot run the model in {self._converted}: {first_line(error)}. "
                "Delete that folder if it is damaged, or set `engine: transformers`."
            ) from error

    def _encode(self, pieces: Sequence[np.ndarray]) -> Any:
        view, features = ctranslate2.StorageView.from_array, partial(log_mel, filters=self._filters)
        if self._is_gpu:
            with ThreadPoolExecutor(_FEATURE_THREADS) as threads:
                return self._model.encode(view(np.stack(list(threads.map(features, pieces)))))
        # One piece fills a core. A batch's attention would only add hundreds of megabytes.
        return view(np.concatenate([np.array(self._model.encode(view(features(each)[None]))) for each in pieces]))

    def recognize(self, pieces: Sequence[np.ndarray], language: str | None, prompt: str | None) -> list[Hypothesis]:
        whisper = self._whisper
        with self._explaining():
            encoded = self._encode(pieces)
            forced = language or whisper.own_language
            rankings = [()] * len(pieces) if forced else self._model.detect_language(encoded)
            detected = [[(token.strip("<|>"), share) for token, share in ranked] for ranked in rankings]
            languages = [forced or ranked[0][0] for ranked in detected]
            context = self._tokenizer.encode(f" {prompt}", add_special_tokens=False).ids if prompt else ()
            prefixes = [whisper.tokens(code, context) for code in languages]
            room = whisper.room_after(prefixes[0])
            results = self._model.generate(
                encoded,
                prefixes,
                beam_size=1,
                length_penalty=0,
                max_length=max(2 * room, room + len(prefixes[0])),  # It writes at most half of this.
                return_scores=True,
                return_no_speech_prob=True,
            )
        found = []
        for result, code, ranked in zip(results, languages, detected, strict=True):
            ids = result.sequences_ids[0]
            text, ended = self._tokenizer.decode(ids[:room]), len(ids) < room
            found.append(
                Hypothesis(text, result.scores[0], len(ids) + ended, code, result.no_speech_prob, not ended, ranked)
            )
        return found


def log_mel(samples: np.ndarray, filters: np.ndarray) -> np.ndarray:
    """Whisper's input for up to 30 s, shaped (mels, 3000). The frames that hold only padding are not computed."""
    count = min(len(samples) // _HOP + 3, _FRAMES)
    padded = np.pad(np.pad(samples, (0, _FRAMES * _HOP - len(samples))), _WINDOW // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, _WINDOW)[::_HOP][:count]
    spectra = np.fft.rfft(frames * np.hanning(_WINDOW + 1)[:-1].astype(np.float32))
    levels = np.full((filters.shape[1], _FRAMES), -10, np.float32)
    levels[:, :count] = np.log10(np.maximum((spectra.real**2 + spectra.imag**2) @ filters, 1e-10)).T
    return (np.maximum(levels, levels.max() - 8) + 4) / 4


def converted_model(folder: Path, digest: str) -> Path:
    """The model in CTranslate2's format. One process converts it while the others wait."""
    target = user_cache() / "ctranslate2" / f"{digest}-{ctranslate2.__version__}"
    if target.is_dir():
        return target
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with locked(target.with_name(f"{target.name}.lock")):
            if not target.is_dir():
                shutil.rmtree(draft := target.with_name(f"{target.name}.part"), ignore_errors=True)
                _convert(folder, draft)
                check_unchanged(folder, digest.partition("-")[0])
                draft.rename(target)
    except OSError as error:
        raise PrepError(f"Cannot write to {target.parent}: {error.strerror}. Set XDG_CACHE_HOME.") from None
    return target


def _convert(folder: Path, target: Path) -> None:
    import transformers
    from ctranslate2.converters import TransformersConverter

    class Converter(TransformersConverter):
        def load_model(self, model_class: Any, *_: Any, **__: Any) -> Any:
            # Its own way leaves a weight that the files lack random.
            return load_weights(model_class, folder)[0]

    extractor = load_feature_extractor(folder)
    names = ("sampling_rate", "n_fft", "hop_length", "nb_max_frames")
    if extractor is None or [getattr(extractor, name, None) for name in names] != [_RATE, _WINDOW, _HOP, _FRAMES]:
        raise PrepError(f"{folder} does not have Whisper's usual features. Set `engine: transformers`.")
    with loading(f"{folder} into CTranslate2"):
        Converter(str(folder)).convert(str(target))
        transformers.AutoTokenizer.from_pretrained(folder).backend_tokenizer.save(str(target / "tokenizer.json"))
    np.save(target / _FILTERS_FILE, extractor.mel_filters.astype(np.float32))
    # A fine-tuned model often has null for the tokens to suppress, which CTranslate2 cannot read.
    config = json.loads((target / "config.json").read_bytes())
    config |= {name: config.get(name) or [] for name in ("suppress_ids", "suppress_ids_begin")}
    (target / "config.json").write_text(json.dumps(config))
