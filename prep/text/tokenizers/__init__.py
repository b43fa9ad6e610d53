"""Tokenizers behind one contract. `load_tokenizer` opens any of them, a version's saved one included."""

from prep.text.tokenizers.base import Tokenizer
from prep.text.tokenizers.loading import load_tokenizer
from prep.text.tokenizers.per_language import PerLanguage

__all__ = ["PerLanguage", "Tokenizer", "load_tokenizer"]
