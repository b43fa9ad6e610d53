"""From a file, a folder or a Hugging Face name to a tokenizer. Each kind's library is imported only for that kind."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from prep.core.errors import PrepError
from prep.core.settings import is_hub_name
from prep.io.hub import download
from prep.text.languages.choice import LanguageChoice
from prep.text.markup import TAG
from prep.text.tokenizers.base import DESCRIPTION_FILE, Tokenizer
from prep.text.tokenizers.characters import Characters
from prep.text.tokenizers.listed import ListedTokenizer
from prep.text.tokenizers.per_language import PerLanguage
from prep.text.tokenizers.vocabulary import Vocabulary, read_json, read_vocabulary
from prep.text.tokenizers.whole_words import WholeWords

FETCH_OPTIONS = ("token", "revision", "cache_dir", "force_download", "local_files_only")
_MODEL_SUFFIXES = (".model", ".spm")
_CTC_CLASSES = ("Wav2Vec2CTCTokenizer", "Wav2Vec2Tokenizer")
_IDENTIFYING_FILES = ["*token*.json", "vocab.json", "merges.txt", DESCRIPTION_FILE]


def load_tokenizer(
    name: str | Path,
    kind: str | None = None,
    *,
    trust_remote_code: bool = False,
    special_tokens: bool | None = None,
    options: Mapping[str, Any] | None = None,
) -> Tokenizer:
    """Load a version's `tokenizer/`, a SentencePiece model, a vocabulary file, or a Hugging Face folder or name.

    `kind` is a `type` of the `tokenize` stage; by default the files tell. The other arguments go to Transformers.
    """
    path = Path(name)
    options = {"token" if key == "use_auth_token" else key: value for key, value in (options or {}).items()}
    if not path.exists():
        if not is_hub_name(str(name), Path.cwd()):
            raise PrepError(f"The tokenizer {name} does not exist.")
        fetching = {key: value for key, value in options.items() if key in FETCH_OPTIONS}
        # Enough of the repository to tell its kind, and all of a character vocabulary.
        path = download("tokenizer", str(name), _IDENTIFYING_FILES, fetching)
    elif (path / "tokenizer" / DESCRIPTION_FILE).is_file():  # a version or an export
        name = path = path / "tokenizer"
    saved = read_json(path / DESCRIPTION_FILE, optional=True)
    if saved.get("type") == PerLanguage.kind:
        parts = {lang: load_tokenizer(path / lang, trust_remote_code=trust_remote_code) for lang in saved["offsets"]}
        return PerLanguage(parts)
    kind = kind or saved.get("type") or _kind_of(path)
    if kind == "sentencepiece":
        from prep.text.tokenizers.sentence_piece import MODEL_FILE, SentencePiece

        return SentencePiece.read(path / MODEL_FILE if path.is_dir() else path)
    if kind == "huggingface":
        from prep.text.tokenizers.hugging_face import HuggingFace

        special_tokens = saved.get("special_tokens", False) if special_tokens is None else special_tokens
        tokenizer = HuggingFace(str(name), trust_remote_code, special_tokens, options)
        if special_tokens and "language" in saved:
            choice = LanguageChoice(str(name), tokenizer.language_codes, saved["language"], saved["language_codes"])
            tokenizer.use_languages(choice)
        return tokenizer
    vocabulary = read_vocabulary(path, options.get("target_lang"))
    return listed_tokenizer(kind or _unit_of(vocabulary, path), vocabulary, saved.get("trailing_delimiter", False))


def listed_tokenizer(kind: str, vocabulary: Vocabulary, trailing_delimiter: bool = False) -> ListedTokenizer:
    return Characters(vocabulary, trailing_delimiter) if kind == "char" else WholeWords(vocabulary, kind)


def _kind_of(path: Path) -> str | None:
    """Tell a tokenizer's type from its files. None for a list of tokens, whose content must tell."""
    if path.is_dir():
        named = read_json(path / "tokenizer_config.json", optional=True).get("tokenizer_class")
        has = {file.name for file in path.iterdir()}
        if named in _CTC_CLASSES or (not named and "vocab.json" in has and not has & {"merges.txt", "tokenizer.json"}):
            return "char"
        is_bare_model = "tokenizer.model" in has and not has & {"tokenizer_config.json", "config.json"}
        return "sentencepiece" if is_bare_model else "huggingface"  # NeMo's tokenizer folders are bare
    if path.suffix.lower() in _MODEL_SUFFIXES:
        return "sentencepiece"
    if path.suffix.lower() == ".json" and isinstance(read_json(path).get("model"), dict):
        return "huggingface"
    return None


def _unit_of(vocabulary: Vocabulary, path: Path) -> str:
    units = [token for token in vocabulary.tokens if not TAG.fullmatch(token)]
    if sum(len(token) > 1 and token.startswith(("▁", "Ġ", "##")) for token in units) > len(units) / 10:
        raise PrepError(
            f"{path} lists sub-word pieces, which do not say how to split a word. "
            "Give the SentencePiece model, or the tokenizer's whole folder."
        )
    return "char" if sum(len(token) == 1 for token in units) >= 0.9 * len(units) else "word"
