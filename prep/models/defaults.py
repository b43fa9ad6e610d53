"""The pretrained models that suit a corpus's languages. Nothing here imports a model's libraries."""

from collections.abc import Iterable

from prep.text.languages.spoken import looks_english, spoken_code

ENGLISH_CTC = "facebook/wav2vec2-base-960h"
MULTILINGUAL_ENCODER = "facebook/wav2vec2-xls-r-300m"
SMALL_WHISPER = "openai/whisper-small"
LARGE_WHISPER = "openai/whisper-large-v3-turbo"

PROMPTS = {"yue": "呢段係廣東話，佢哋講乜就寫乜，唔使改做書面語嘅。"}
"""For the default Whisper, which otherwise rewrites Cantonese as standard Chinese in simplified characters."""

# Those with enough of Whisper's training data for its small model to check a transcript.
_WELL_RESOURCED = {
    *("ar", "bg", "ca", "cs", "da", "de", "el", "en", "es", "fi", "fr", "hr", "hu", "id", "it", "ja", "ko"),
    *("ms", "nb", "nl", "no", "pl", "pt", "ro", "ru", "sk", "sv", "tr", "uk", "vi", "zh"),
}


def is_english(languages: Iterable[object], texts: Iterable[str | None]) -> bool:
    """Whether the rows are known to be English alone: by their `lang`, or where they have none by their text."""
    codes = set(map(spoken_code, set(languages))) or {None}
    return codes <= {"en", None} and (None not in codes or looks_english(texts))


def starting_model(languages: Iterable[object], texts: Iterable[str | None]) -> tuple[str, str]:
    """The model to fine-tune on rows with these values of `lang` and these transcripts, and a phrase that says why."""
    if is_english(languages, texts):
        return ENGLISH_CTC, "for English"
    return MULTILINGUAL_ENCODER, "pretrained on 128 languages"


def transcribing_model(languages: Iterable[object], texts: Iterable[str | None], only_whisper: bool = False) -> str:
    """The ASR model for such rows. The English CTC model can check a transcript, but writes poor ones."""
    values = set(languages)
    if is_english(values, texts) and not only_whisper:
        return ENGLISH_CTC
    return SMALL_WHISPER if set(map(spoken_code, values)) <= {*_WELL_RESOURCED, None} else LARGE_WHISPER
