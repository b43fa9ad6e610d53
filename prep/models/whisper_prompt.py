"""The tokens that start Whisper's decoder, which are the same on every engine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from prep.models.languages import GENERATION_FILE
from prep.text.languages.choice import matching_codes
from prep.text.tokenizers.vocabulary import read_json

_OPENAI_VOCABULARIES = (51864, 51865, 51866)


@dataclass(frozen=True)
class WhisperPrompt:
    """Whisper's special tokens and limits, as its config files give them. It needs no tokenizer."""

    start: int
    no_timestamps: int
    transcribe: int | None
    languages: Mapping[str, int]
    """Each code's token. Empty for a model that knows only English."""
    own_language: str | None
    """The one that the model is set to, as after fine-tuning. None leaves it to be detected."""
    most_tokens: int
    positions: int
    width: int
    has_openai_vocabulary: bool

    @classmethod
    def read(cls, folder: Path) -> "WhisperPrompt | None":
        """Read a model's configs. None for another kind of model, or a Whisper whose configs do not name its tokens."""
        config, generation = (read_json(folder / name, optional=True) for name in ("config.json", GENERATION_FILE))
        is_english = generation.get("is_multilingual") is False
        needed = {"no_timestamps_token_id", *(() if is_english else ("lang_to_id", "task_to_id"))}
        if config.get("model_type") != "whisper" or not all(map(generation.get, needed)):
            return None
        languages = {} if is_english else {token.strip("<|>"): at for token, at in generation["lang_to_id"].items()}
        forced = [token for _, token in generation.get("forced_decoder_ids") or config.get("forced_decoder_ids") or ()]
        named = matching_codes(str(generation.get("language") or "").strip("<|>"), list(languages))
        positions = config.get("max_target_positions", 448)
        return cls(
            (config | generation)["decoder_start_token_id"],
            generation["no_timestamps_token_id"],
            None if is_english else generation["task_to_id"]["transcribe"],
            languages,
            "en" if is_english else next(iter(named + [code for code in languages if languages[code] in forced]), None),
            generation.get("max_new_tokens") or generation.get("max_length") or positions,
            positions,
            config.get("d_model", 384),
            config.get("vocab_size") in _OPENAI_VOCABULARIES,
        )

    @property
    def no_speech(self) -> int:
        return self.no_timestamps - 1

    def tokens(self, language: str, context: Sequence[int] = ()) -> list[int]:
        """Build the decoder's prompt. `context` is the previous text."""
        task = [] if self.transcribe is None else [self.languages[language], self.transcribe]
        previous = [self.no_timestamps - 2, *context] if context else []
        return [*previous, self.start, *task, self.no_timestamps]

    def room_after(self, tokens: Sequence[int]) -> int:
        """The most tokens that it may write."""
        return min(self.most_tokens, self.positions - len(tokens))
