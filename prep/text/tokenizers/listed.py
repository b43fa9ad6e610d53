"""What tokenizers share whose whole model is a list of tokens."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence

from prep.text.batches import Texts
from prep.text.tokenizers.base import Tokenizer
from prep.text.tokenizers.vocabulary import Vocabulary


class ListedTokenizer(Tokenizer):
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary

    @abstractmethod
    def tally(self, texts: Texts) -> Counter[str]:
        """How often each token would occur in these texts, whether or not the vocabulary has it."""

    @abstractmethod
    def extended(self, tokens: Sequence[str]) -> "ListedTokenizer":
        """The same tokenizer with any new tokens after the old ones."""

    @property
    def tokens(self) -> Sequence[str]:
        return self.vocabulary.tokens

    @property
    def unknown_ids(self) -> Sequence[int]:
        return (self.vocabulary.ids[self.vocabulary.unknown],)

    @property
    def pad_id(self) -> int:
        return self.vocabulary.ids[self.vocabulary.pad]

    def _label(self, token: str) -> int:
        """Return a token's id.

        A transcript that spells out the padding token must not put CTC's blank among its labels.
        """
        index = self.vocabulary.ids.get(token, self.pad_id)
        return self.unknown_ids[0] if index == self.pad_id else index

    def _spoken(self, ids: Sequence[int]) -> list[str]:
        silent = self.vocabulary.specials - {self.vocabulary.unknown}
        return [self.tokens[index] for index in ids if self.tokens[index] not in silent]
