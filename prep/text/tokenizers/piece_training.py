"""Training a SentencePiece model. The same text and options give the same bytes."""

import contextlib
import io
import json
import math
import os
import re
import tempfile
from collections.abc import Sequence
from typing import Any

import sentencepiece
import xxhash

from prep.core.errors import PrepError
from prep.core.settings import user_cache
from prep.text.batches import Texts, batches, byte_lengths, character_counts, strings
from prep.text.tokenizers.sentence_piece import SentencePiece

_BYTES = 256
_SAMPLE_BYTES = 12_000_000  # the unigram trainer needs over 20 times its text in memory


def train_pieces(
    texts: Texts, size: int, algorithm: str, whole_tokens: Sequence[str], byte_fallback: bool = False
) -> SentencePiece:
    """A model of at most `size` pieces that knows every character of `texts`. `<pad>` is 0 and `<unk>` is 1.

    With `byte_fallback` it also has a piece for each byte, with which it spells any other character.
    """
    sentences, unsampled_characters = _sample(texts)
    options: dict[str, Any] = {
        "model_type": algorithm,
        "vocab_size": size,
        "hard_vocab_limit": False,
        "character_coverage": 1.0,
        "normalization_rule_name": "identity",  # that is clean_text's job
        "max_sentence_length": 1 << 24,  # longer rows would be skipped
        "user_defined_symbols": list(whole_tokens),
        "pad_id": 0,
        "unk_id": 1,
        "bos_id": 2,
        "eos_id": 3,
        "num_threads": 4,  # fixed, because it decides the order in which floats are added
        "minloglevel": 2,
    }
    if byte_fallback:
        options |= {"byte_fallback": True, "vocab_size": size + _BYTES}
    sentences += unsampled_characters
    key = xxhash.xxh3_128_hexdigest(json.dumps([sentencepiece.__version__, options, sentences]).encode())
    cached = user_cache() / "sentencepiece" / key
    with contextlib.suppress(OSError):
        content = cached.read_bytes()
        if xxhash.xxh3_128_digest(content[16:]) == content[:16]:
            return SentencePiece(content[16:])
    model = _train(sentences, options)
    with contextlib.suppress(OSError):  # without a cache the next run only trains again
        cached.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with tempfile.NamedTemporaryFile(dir=cached.parent, delete=False) as file:
            file.write(xxhash.xxh3_128_digest(model) + model)
        os.replace(file.name, cached)
    return SentencePiece(model)


def _sample(texts: Texts) -> tuple[list[str], list[str]]:
    """Evenly spaced rows, and the characters that only the other rows have."""
    step = max(1, math.ceil(byte_lengths(texts).sum() / _SAMPLE_BYTES))
    sentences: list[str] = []
    characters: set[str] = set()
    sampled_characters: set[str] = set()
    start = 0
    for batch in batches(texts):
        rows = strings(batch)
        sampled = rows[-start % step :: step]
        sentences += filter(None, sampled)
        sampled_characters.update(character_counts("".join(sampled)))
        characters.update(character_counts("".join(rows)))
        start += len(rows)
    return sentences, sorted(characters - sampled_characters)


def _train(sentences: list[str], options: dict[str, Any]) -> bytes:
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(sentences), model_writer=model, **options)
    except (RuntimeError, ValueError) as error:
        if needed := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
            apart = _BYTES if options.get("byte_fallback") else 0
            raise PrepError(
                f"tokenize: `size` is {options['vocab_size'] - apart}, but the text's characters and the special "
                f"tokens alone take {int(needed[1]) - apart}. Raise it."
            ) from None
        raise PrepError(f"SentencePiece could not train on these transcripts: {error}") from None
    return model.getvalue()
