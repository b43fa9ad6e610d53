"""Between a version's tokenizer and a CTC model: the output layer, the saved tokenizer, and reading the output."""

import tempfile
from collections.abc import Callable, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
import transformers

from prep.models.pretrained import loading
from prep.text.case import to_lower
from prep.text.tokenizers import Tokenizer, load_tokenizer
from prep.text.tokenizers.base import json_file
from prep.text.tokenizers.characters import Characters

TOKENIZER_FOLDER = "tokenizer"
HEADS = ("lm_head", "ctc_head")
UNKNOWN = "\ufffd"
"""Stands for the unknown token in a hypothesis. Normalising leaves it, so it counts as an error."""
Decoder = Callable[[Sequence[int]], str]


def blank_of(tokenizer: Tokenizer) -> int:
    """The padding token, or where there is none a new id after the last."""
    return len(tokenizer.tokens) if tokenizer.pad_id is None else tokenizer.pad_id


def output_size(tokenizer: Tokenizer) -> int:
    return max(len(tokenizer.tokens), blank_of(tokenizer) + 1)


def model_tokenizer(folder: Path, adapter: str | None = None) -> Tokenizer | None:
    """Load the tokenizer of a model's folder, if it has one."""
    if (folder / TOKENIZER_FOLDER).is_dir():
        return load_tokenizer(folder / TOKENIZER_FOLDER)
    has_one = any((folder / name).is_file() for name in ("vocab.json", "tokenizer.json", "tokenizer.model"))
    return load_tokenizer(folder, options={"target_lang": adapter} if adapter else None) if has_one else None


def shared_rows(old: Tokenizer, new: Tokenizer, old_blank: int) -> dict[int, int]:
    """Map new token ids to old ones: of the same token, or else of the same in another case."""
    if list(new.tokens[: len(old.tokens)]) == list(old.tokens):
        found = {index: index for index in range(len(old.tokens))}
    else:
        exact = {token: index for index, token in enumerate(old.tokens)}
        folded = {to_lower(token): index for index, token in enumerate(old.tokens)}
        taken = {exact[token] for token in new.tokens if token in exact}
        matches = (exact.get(token, folded.get(to_lower(token))) for token in new.tokens)
        # 'A' lends its row to 'a' only if it is not staying itself, or the two would tie for ever.
        found = {
            index: match
            for index, (token, match) in enumerate(zip(new.tokens, matches, strict=True))
            if match is not None and (token in exact or match not in taken)
        }
        found |= dict(zip(new.unknown_ids, old.unknown_ids, strict=False))
        if isinstance(old, Characters) and isinstance(new, Characters):
            found[new.vocabulary.ids[new.vocabulary.delimiter]] = old.vocabulary.ids[old.vocabulary.delimiter]
    return {index: match for index, match in found.items() if match != old_blank} | {blank_of(new): old_blank}


def refit_head(head: torch.nn.Module, size: int, kept: dict[int, int]) -> None:
    """Give an output layer `size` rows, of which those in `kept` are old ones.

    The others start near the mean of the old rows, so the model predicts what it did until it is trained.
    """
    kept = {new: old for new, old in kept.items() if old < len(head.weight)}
    for name, old in list(head.named_parameters()):
        new = torch.zeros(size, *old.shape[1:])
        if name == "weight":
            new.normal_(std=0.01 * old.std().item() if kept else 0.02)
        if kept:
            new += old.detach().mean(0)
            new[list(kept)] = old.detach()[list(kept.values())]
        setattr(head, name, torch.nn.Parameter(new))
    setattr(head, "out_features" if isinstance(head, torch.nn.Linear) else "out_channels", size)


def tokenizer_files(tokenizer: Tokenizer) -> tuple[dict[str, bytes], bool]:
    """A model folder's tokenizer files, and whether Transformers' ASR pipeline can decode with them.

    That pipeline leaves the collapsing of CTC's output to the tokenizer, so other kinds get a stand-in that does it.
    """
    files = tokenizer.files()
    if isinstance(tokenizer, Characters) or _collapsing_class(tokenizer) is not None:
        return files, True
    files = {f"{TOKENIZER_FOLDER}/{name}": content for name, content in files.items()}
    spellings = [_spelling(tokenizer, index) for index in range(len(tokenizer.tokens))]
    spellings[blank_of(tokenizer) : blank_of(tokenizer) + 1] = ["<blank>"]
    if len(set(spellings)) < len(spellings) or UNKNOWN in "".join(spellings):
        return files, False
    # The class needs these two among its tokens. The first is never printed, and the second never predicted.
    special = {"unk_token": "<blank>", "pad_token": "<blank>", "word_delimiter_token": "<space>"}
    config = {"tokenizer_class": "Wav2Vec2CTCTokenizer", "bos_token": None, "eos_token": None, **special}
    vocabulary = {spelling: index for index, spelling in enumerate([*spellings, "<space>"])}
    return files | {"vocab.json": json_file(vocabulary), "tokenizer_config.json": json_file(config)}, True


def _spelling(tokenizer: Tokenizer, index: int) -> str:
    """What a token adds to a text, with the space before it if it starts a word."""
    token = tokenizer.tokens[index]
    if token == "▁" or index in tokenizer.unknown_ids:
        return token.replace("▁", " ")
    return tokenizer.decode([index, index])[len(tokenizer.decode([index])) :] or token


def write_files(folder: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def _collapsing_class(tokenizer: Tokenizer) -> Any | None:
    """Transformers' own tokenizer, if it is one such as Parakeet's that merges repeats as it decodes."""
    if tokenizer.kind != "huggingface":
        return None
    with tempfile.TemporaryDirectory() as folder, loading("the tokenizer"):
        write_files(Path(folder), tokenizer.files())
        own = transformers.AutoTokenizer.from_pretrained(folder)
    special = set(own.all_special_ids)
    letter = next(index for index in range(len(own)) if index not in special and own.decode([index]).strip())
    return own if own.decode([letter, letter]) == own.decode([letter]) else None


def decoder_for(tokenizer: Tokenizer, blank: int) -> Decoder:
    """Make a greedy CTC decoder, from each frame's likeliest id to text."""
    own, size = _collapsing_class(tokenizer), len(tokenizer.tokens)
    # Each kind spells the unknown token in its own way, SentencePiece as ⁇.
    unknowns = list(filter(None, (tokenizer.decode([index]).strip() for index in tokenizer.unknown_ids)))

    def decode(frames: Sequence[int]) -> str:
        if own is not None:
            text = own.decode(frames)
        else:
            text = tokenizer.decode([index for index, _ in groupby(frames) if index != blank and index < size])
        for unknown in unknowns:
            text = text.replace(unknown, UNKNOWN)
        return text

    return decode
