"""Writing a version's tokenizer as the folder that NeMo loads."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns
from prep.export.sentence_piece import TOKENIZER, other_column_notes, piece_model, transcript_tokenizer
from prep.export.shards import Job
from prep.text.tokenizers import Tokenizer
from prep.text.tokenizers.base import json_file
from prep.text.tokenizers.per_language import PerLanguage


def _tokenizer_folders(job: Job) -> Mapping[str, Tokenizer]:
    if isinstance(tokenizer := transcript_tokenizer(job), PerLanguage):
        return {f"{TOKENIZER}/{lang}": part for lang, part in tokenizer.tokenizers.items()}
    return {TOKENIZER: tokenizer} if tokenizer else {}


def tokenizer_notes(job: Job) -> list[str]:
    folders = _tokenizer_folders(job)
    if unfit := [folder for folder, tokenizer in folders.items() if piece_model(tokenizer) is None]:
        return [
            f"{', '.join(unfit)} cannot be NeMo's `model.tokenizer.dir`, which takes SentencePiece. "
            "For that, use `tokenize: {type: sentencepiece}`."
        ]
    if not folders or TOKENIZER in folders:
        return other_column_notes(job, "NeMo")
    langs = [folder.partition("/")[2] for folder in folders]
    parts = ",".join(f"{lang}:{{dir:{job.out}/{TOKENIZER}/{lang},type:bpe}}" for lang in langs)
    notes = [f"For the tokenizers, give NeMo model.tokenizer.type=agg '++model.tokenizer.langs={{{parts}}}'."]
    spelt = {lang for split in job.splits for lang in _languages(job.rows(split))}
    if others := sorted(spelt - set(langs)):
        notes.append(f"NeMo finds a row's tokenizer by its exact `lang`, and has none for {', '.join(others)}.")
    return notes


def _languages(rows: pa.Table) -> list[str]:
    return pc.unique(rows[columns.LANG]).drop_null().to_pylist() if columns.LANG in rows.column_names else []


def _by_character(tokenizer: Tokenizer) -> bytes:
    """Write a tokenizer.json for characters.

    Without one, Transformers takes tokenizer.model for the vocabulary; it reads only `added_tokens`.
    """
    ids = {token: index for index, token in enumerate(tokenizer.tokens)}
    model = {"type": "BPE", "vocab": ids, "merges": [], "unk_token": tokenizer.tokens[tokenizer.unknown_ids[0]]}
    return json_file({"version": "1.0", "added_tokens": [], "model": model})


def write_tokenizer(job: Job) -> None:
    """Add the files of NeMo's tokenizer folders to those of the version."""
    saved = set(job.version.artefacts())
    for folder, tokenizer in _tokenizer_folders(job).items():
        if (model := piece_model(tokenizer)) is None:
            continue
        spoken = [each.piece for each in model.pieces if each.type not in (each.UNKNOWN, each.CONTROL)]
        files = {
            "tokenizer.model": model.SerializeToString(),
            "tokenizer.vocab": "".join(f"{each.piece}\t{each.score:g}\n" for each in model.pieces).encode(),
            # In WordPiece's spelling, as NeMo's own script writes it.
            "vocab.txt": "".join(f"{p[1:] or p}\n" if p[0] == "▁" else f"##{p}\n" for p in spoken).encode(),
        }
        if tokenizer.kind == "char":
            files["tokenizer.json"] = _by_character(tokenizer)
        (job.folder / folder).mkdir(parents=True, exist_ok=True)
        for name, data in files.items():
            if f"{folder}/{name}" not in saved:
                (job.folder / folder / name).write_bytes(data)
