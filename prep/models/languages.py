"""Which languages an ASR model knows, read from its files without loading it."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from string import ascii_lowercase
from typing import Any

from prep.core.errors import PrepError
from prep.core.settings import as_list
from prep.models.defaults import ENGLISH_CTC
from prep.models.pretrained import fetch_file
from prep.text.case import to_lower
from prep.text.languages.choice import LanguageChoice, renamed
from prep.text.languages.sample import LanguageSample
from prep.text.languages.spoken import count_scripts, main_script, spoken_code
from prep.text.markup import TAG
from prep.text.tokenizers.vocabulary import Vocabulary, read_json, read_vocabulary

GENERATION_FILE = "generation_config.json"
_ENGLISH_WHISPER_TOKENS = 51864
_FOREIGN_LETTERS = 0.01


@dataclass(frozen=True)
class ModelLanguages:
    """The languages of the model `name`, whose config and vocabulary lie in `folder`."""

    name: str
    folder: Path

    @cached_property
    def generates(self) -> bool:
        return bool(self._config.get("is_encoder_decoder"))

    @cached_property
    def codes(self) -> tuple[str, ...]:
        """The languages that it can be told to transcribe: Whisper's tokens, or MMS's adapters."""
        if self.has_adapters:
            return self._vocabulary.languages if self._vocabulary else ()
        tokens = self._generation.get("lang_to_id") or ()
        return () if self.knows_only_english else tuple(token.strip("<|>") for token in tokens)

    @cached_property
    def has_adapters(self) -> bool:
        return bool(self._config.get("adapter_attn_dim") and self._vocabulary and len(self._vocabulary.languages) > 1)

    @cached_property
    def knows_only_english(self) -> bool:
        if self._config.get("model_type") == "whisper":
            is_small = self._config.get("vocab_size") == _ENGLISH_WHISPER_TOKENS
            return not self._generation.get("is_multilingual", not is_small)
        if self.has_adapters or not self._letters.isascii():
            return False
        return self.name == ENGLISH_CTC or set(map(spoken_code, self._card_languages())) == {"en"}

    def choice(self, default: str | None = None, renames: dict[str, str] | None = None) -> LanguageChoice:
        return LanguageChoice(self.name, self.codes, default, renames or {})

    def adapter(self, code: str) -> Path:
        """The file of one language's adapter, downloaded if need be."""
        return fetch_file(self.name, self.folder, f"adapter.{code}.safetensors")

    def one_adapter(self, rows: LanguageSample) -> str | None:
        """The code of the adapter for rows in one language, downloaded. None for a model that has no adapters."""
        codes = set(self.choice().for_rows(list(rows)).values()) if self.has_adapters else {None}
        if len(codes) > 1 or (self.has_adapters and None in codes and rows.not_english({})):
            raise PrepError(f"{self.name} has an adapter for each language, so the rows must all have the same `lang`.")
        if code := codes.pop():
            self.adapter(code)
        return code

    def cannot_read(self, rows: LanguageSample, default: str | None, renames: dict[str, str]) -> str | None:
        """Why a model that cannot be told a language does not suit these rows, if anything shows that."""
        if self.knows_only_english:
            other = rows.not_english(renames, default)
            return other and f"knows only English, and {other}"
        for lang in rows if self._letters else ():
            if renamed(lang, renames):
                continue
            texts = rows.texts(lang)
            if (script := main_script(texts)) and script not in count_scripts(self._letters):
                return f"has no {script} letters, which the transcripts are written in"
            if spoken_code(lang) not in ("en", None) and set(self._letters) == set(ascii_lowercase):
                letters = [char for char in "".join(texts) if char.isalpha()]
                if sum(not char.isascii() for char in letters) > _FOREIGN_LETTERS * len(letters):
                    return f"has only the letters of English, and rows are in '{lang}'"
        return None

    @cached_property
    def _config(self) -> dict[str, Any]:
        return read_json(self.folder / "config.json", optional=True)

    @cached_property
    def _generation(self) -> dict[str, Any]:
        if self.generates and not Path(self.name).is_dir():
            fetch_file(self.name, self.folder, GENERATION_FILE)
        return read_json(self.folder / GENERATION_FILE, optional=True)

    @cached_property
    def _vocabulary(self) -> Vocabulary | None:
        """The vocabulary, if this is a CTC model whose tokens are plain text."""
        named = read_json(self.folder / "tokenizer_config.json", optional=True).get("tokenizer_class")
        if self.generates or named not in (None, "Wav2Vec2CTCTokenizer") or not (self.folder / "vocab.json").is_file():
            return None
        with suppress(PrepError):  # Transformers reads some that have gaps in their ids
            return read_vocabulary(self.folder)
        return None

    @cached_property
    def _letters(self) -> str:
        tokens = self._vocabulary.tokens if self._vocabulary else ()
        return "".join(filter(str.isalpha, to_lower("".join(token for token in tokens if not TAG.fullmatch(token)))))

    def _card_languages(self) -> list[Any]:
        from huggingface_hub import metadata_load

        # A card is optional, and often malformed.
        with suppress(Exception):
            return as_list((metadata_load(fetch_file(self.name, self.folder, "README.md")) or {})["language"])
        return []
