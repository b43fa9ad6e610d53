"""The stage `tokenize`."""

from collections.abc import Sequence
from typing import Literal

import pyarrow as pa

from prep import columns
from prep.errors import PrepError
from prep.settings import PipelinePath
from prep.stage import Outcome, Stage
from prep.text.tokenizers.base import LABELS_TYPE
from prep.text.tokenizers.characters import Characters
from prep.text.tokenizers.vocabulary import Vocabulary, read_vocabulary


class Tokenize(Stage):
    type: Literal["char"] = "char"
    vocab: PipelinePath | None = None
    trailing_delimiter: bool = False

    def reads(self) -> Sequence[str]:
        return (columns.TEXT,)

    def writes(self) -> Sequence[str]:
        return (columns.LABELS,)

    def check(self, rows: pa.Table) -> None:
        if self.vocab:
            read_vocabulary(self.vocab)
        elif not pa.compute.any(rows[columns.TRAINING]).as_py():
            raise PrepError("tokenize has no training split to fit a vocabulary on. Give it a frozen one with `vocab`.")

    def run(self, rows: pa.Table) -> Outcome:
        tokenizer = Characters(read_vocabulary(self.vocab) if self.vocab else Vocabulary(), self.trailing_delimiter)
        if not self.vocab:
            tokenizer = tokenizer.extended(sorted(tokenizer.tally(rows[columns.TEXT].filter(rows[columns.TRAINING]))))
        labels = pa.chunked_array(tokenizer.encode_batches(rows[columns.TEXT]), LABELS_TYPE)
        files = {f"tokenizer/{name}": content for name, content in tokenizer.files().items()}
        return Outcome(columns={columns.LABELS: labels}, files=files)
