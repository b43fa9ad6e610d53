"""Which parts of a transcript a version's tokenizer does not know."""

import re
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

import pyarrow as pa

from prep.checks.base import Corpus
from prep.core import columns
from prep.text.token_column import as_text, tokenized_column
from prep.text.tokenizers import PerLanguage, Tokenizer, load_tokenizer
from prep.text.tokenizers.per_language import choose_languages
from prep.text.tokenizers.unknowns import commonest_missing, lost_characters
from prep.text.words import HAN

# What may not stand beside a word, by the type of the tokenizer.
_INSIDE_WORD = {"word": r"\S", "mixed": rf"[^\s{HAN}]", "jieba": rf"[^\W{HAN}]"}


def unknown_parts(corpus: Corpus, files: Mapping[str, bytes]) -> Callable[[int], tuple[str, str]]:
    """Return a function from a row to the text that its labels spell, and a pattern for what is unknown in it.

    `files` are the version's artefacts. The pattern is empty where the tokenizer cannot be loaded on this machine.
    """
    whole, column = _load(files), tokenized_column(corpus.pipeline)

    def find(row: int) -> tuple[str, str]:
        values, tokenizer = corpus.rows.slice(row, 1), whole
        texts = pa.array(as_text(values, column).to_pylist(), pa.string())
        if isinstance(whole, PerLanguage):
            choice = choose_languages(texts, values[columns.LANG], list(whole.tokenizers))[0]
            tokenizer = list(whole.tokenizers.values())[choice]
        return texts[0].as_py(), _pattern(texts, tokenizer) if tokenizer else ""

    return find


def _load(files: Mapping[str, bytes]) -> Tokenizer | None:
    with tempfile.TemporaryDirectory() as folder:
        for name in (name for name in files if name.startswith("tokenizer/") and ".." not in Path(name).parts):
            (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(files[name])
        try:
            return load_tokenizer(folder)
        except Exception:  # It may need an extra, or code of its own. Marks are not worth losing the page for.
            return None


def _pattern(texts: pa.StringArray, tokenizer: Tokenizer) -> str:
    lost = lost_characters(texts, tokenizer)
    missing = commonest_missing(texts, tokenizer, lost)
    if inside := _INSIDE_WORD.get(tokenizer.kind):

        def whole(word: str) -> str:
            is_run_on = tokenizer.kind != "word" and re.match(f"[{HAN}]", word)
            return re.escape(word) if is_run_on else f"(?<!{inside}){re.escape(word)}(?!{inside})"

        return "|".join(map(whole, sorted(missing, key=len, reverse=True)))
    # A tokenizer may change case, or normalise, so only encoding tells which characters it knows.
    folded = {unit.casefold() for unit in missing}
    suspects = [char for char in dict.fromkeys(texts[0].as_py()) if char.casefold() in folded]
    encoded = zip(suspects, tokenizer.encode_alone(suspects) if suspects else [], strict=True)
    return "|".join(re.escape(char) for char, ids in encoded if char in lost or set(ids) & set(tokenizer.unknown_ids))
