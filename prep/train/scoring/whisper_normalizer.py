"""The text normalisers with which Whisper's published error rates were measured."""

from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
from transformers.models.whisper.english_normalizer import BasicTextNormalizer, EnglishTextNormalizer

from prep.io.hub import download
from prep.text.batches import Texts
from prep.text.languages.sample import LanguageSample
from prep.text.languages.spoken import looks_english, spoken_code
from prep.text.tokenizers.vocabulary import read_json
from prep.train.networks.whisper import SPELLING_FILE

_MODEL_WITH_SPELLINGS = "openai/whisper-tiny"


class WhisperNormalizer:
    """Applies Whisper's English normaliser to rows in English, and its basic one to the others."""

    def __init__(self, folder: Path, rows: pa.Table) -> None:
        """`folder` is the model's. Rows with no `lang` go by their transcripts, so that both sides get one rule."""
        self._folder, self._basic = folder, BasicTextNormalizer()
        self._unstated = "en" if looks_english(LanguageSample(rows).unstated_texts()) else None

    @cached_property
    def _english(self) -> Any:
        has_own = (self._folder / SPELLING_FILE).is_file()
        folder = self._folder if has_own else download("normaliser", _MODEL_WITH_SPELLINGS, [SPELLING_FILE])
        return EnglishTextNormalizer(read_json(folder / SPELLING_FILE))

    def __call__(self, texts: Texts, languages: Texts) -> pa.StringArray:
        langs = languages.to_pylist()
        rules = {lang: self._rule(lang) for lang in set(langs)}
        return pa.array([rules[lang](text).strip() for text, lang in zip(texts.to_pylist(), langs, strict=True)])

    def _rule(self, lang: str | None) -> Any:
        return self._english if (spoken_code(lang) or self._unstated) == "en" else self._basic
