"""The version's tokenizer as a SentencePiece model, the kind that NeMo and the lip-reading toolkits load."""

from typing import Any

from prep.core import columns
from prep.export.shards import Job
from prep.text.token_column import tokenized_column
from prep.text.tokenizers import Tokenizer, load_tokenizer
from prep.text.tokenizers.listed import ListedTokenizer
from prep.text.words import SPACE_MARK

TOKENIZER = "tokenizer"


def saved_tokenizer(job: Job) -> Tokenizer | None:
    folder = job.version.path / TOKENIZER
    return load_tokenizer(folder) if folder.is_dir() else None


def transcript_tokenizer(job: Job) -> Tokenizer | None:
    """Load the version's tokenizer, for a toolkit that tokenizes transcripts itself. None if it has none for `text`."""
    return saved_tokenizer(job) if tokenized_column(job.version.info["pipeline"]) == columns.TEXT else None


def other_column_notes(job: Job, toolkit: str) -> list[str]:
    if (column := tokenized_column(job.version.info["pipeline"])) == columns.TEXT:
        return []
    return [
        f"The version's tokenizer is for '{column}', and {toolkit} trains on `text`, so it cannot use that tokenizer. "
        f"To train it on '{column}', read that as the transcript, with `columns: {{text: {column}}}`."
    ]


def piece_model(tokenizer: Tokenizer | None) -> Any:
    """Convert a tokenizer to a `ModelProto` with the same ids. None if SentencePiece cannot split text as it does."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    from prep.text.tokenizers.sentence_piece import MODEL_FILE

    if tokenizer and tokenizer.kind == "sentencepiece":
        return ModelProto.FromString(tokenizer.files()[MODEL_FILE])
    if not isinstance(tokenizer, ListedTokenizer) or tokenizer.kind not in ("char", "word"):
        return None
    model, vocabulary, by_word = ModelProto(), tokenizer.vocabulary, tokenizer.kind == "word"
    spec, kinds = model.trainer_spec, ModelProto.SentencePiece
    spec.model_type = spec.WORD if by_word else spec.CHAR
    spec.unk_piece, spec.pad_piece = vocabulary.unknown, vocabulary.pad
    model.normalizer_spec.name, model.normalizer_spec.add_dummy_prefix = "identity", by_word
    taken: set[str] = set()
    for token in tokenizer.tokens:
        if token in vocabulary.specials:
            piece, kind = token, kinds.UNKNOWN if token == vocabulary.unknown else kinds.CONTROL
        elif by_word:
            piece, kind = SPACE_MARK + token, kinds.NORMAL
        elif token == vocabulary.delimiter:
            piece, kind = SPACE_MARK, kinds.NORMAL
        elif len(token) > 1:
            piece, kind = token, kinds.USER_DEFINED
        else:
            # Such a vocabulary upper-cases the text first, which SentencePiece does not.
            piece, kind = token.lower() if vocabulary.upper_cases else token, kinds.NORMAL
        if piece in taken or not piece.strip("\0"):
            piece, kind = f"<unused{len(taken)}>", kinds.CONTROL
        taken.add(piece)
        model.pieces.add(piece=piece, score=0, type=kind)
    return model
