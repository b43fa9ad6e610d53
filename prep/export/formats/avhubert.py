"""AV-HuBERT's layout: a tsv of clips for each split, with its transcripts line by line beside it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from prep.core import columns
from prep.core.errors import PrepError
from prep.export.base import Pairing, Rooted
from prep.export.formats.clips import FPS, SAMPLE_RATE, ClipFiles, frame_count
from prep.export.formats.label_files import finish_lists, one_line, subset_notes, write_dictionary
from prep.export.sentence_piece import other_column_notes, piece_model, transcript_tokenizer
from prep.export.shards import Job, Shard

_MODEL_FILE = "sentencepiece.model"
# As in AV-HuBERT's recipes.
_PIECES = 1000
_MAX_AFFECTED = 0.01


def _transcripts(job: Job) -> Iterator[list[str]]:
    """Yield the training transcripts, a batch at a time."""
    for texts in job.training_values(columns.TEXT) if columns.TEXT in job.columns else ():
        yield list(filter(None, map(one_line, texts)))


def _own_model(job: Job) -> Any:
    tokenizer = transcript_tokenizer(job)
    return piece_model(tokenizer) if tokenizer and tokenizer.kind == "sentencepiece" else None


def _model(job: Job) -> Any:
    """The version's SentencePiece model, or else one trained on the text in lower case, as AV-HuBERT reads it."""
    if (model := _own_model(job)) is None:
        from prep.text.tokenizers.piece_training import train_pieces

        lowered, characters = [], set[str]()
        for texts in _transcripts(job):
            lowered.append(pa.array(texts := [text.lower() for text in texts], pa.string()))
            characters.update(*texts)
        if not characters:
            return None
        model = piece_model(train_pieces(pa.chunked_array(lowered), max(_PIECES, 2 * len(characters)), "unigram", ()))
    # AV-HuBERT encodes a label with its line end and the spaces around it, which must give no id.
    model.normalizer_spec.remove_extra_whitespaces = True
    if all(each.piece != "\n" for each in model.pieces):
        model.pieces.add(piece="\n", score=0, type="USER_DEFINED")
    return model


def _case_notes(job: Job, model: Any) -> list[str]:
    """Refuse a model that cannot spell the transcripts once AV-HuBERT has lowered them."""
    from sentencepiece import SentencePieceProcessor

    processor = SentencePieceProcessor(model_proto=model.SerializeToString())
    unknown = {index for index, each in enumerate(model.pieces) if each.type in (each.UNKNOWN, each.BYTE)}
    rows = affected = 0
    for texts in _transcripts(job):
        rows += len(texts)
        cased = [text for text in texts if text != text.lower()]
        for own, lowered in zip(processor.encode(cased), processor.encode([t.lower() for t in cased]), strict=True):
            affected += sum(index in unknown for index in lowered) > sum(index in unknown for index in own)
    cause = (
        f"AV-HuBERT lowers transcripts, and the version's SentencePiece model then has no pieces for parts of "
        f"{affected:,} of {rows:,}. Put `clean_text: {{case: lower}}` before tokenize, with a model for lower case."
    )
    if affected > _MAX_AFFECTED * rows:
        raise PrepError(cause)
    return [cause] if affected else []


class Avhubert(ClipFiles, Rooted):
    def pairing(self) -> Pairing | None:
        return Pairing("*.tsv", ["*.wrd"])

    def check(self, job: Job) -> Sequence[str]:
        root = str(self.location(job.out))
        if ":" in root or not root.isprintable():
            raise PrepError(f"AV-HuBERT cannot read a path with a colon or control character, as in {root!r}.")
        notes = [*super().check(job), *subset_notes(job), *other_column_notes(job, "AV-HuBERT")]
        if not any(_transcripts(job)):
            return notes
        if model := _own_model(job):
            notes += _case_notes(job, model)
        else:
            notes.append("AV-HuBERT needs a SentencePiece model, so one is trained on the transcripts in lower case.")
        return [*notes, f"Give AV-HuBERT task.tokenizer_bpe_model={root}/{_MODEL_FILE}."]

    def write_shard(self, shard: Shard) -> None:
        # AV-HuBERT joins the root line to video paths only, so all paths are whole, as in its own recipes.
        root = self.location(shard.job.out)
        transcripts = []
        with shard.append(f"{shard.split}.tsv") as listing:
            if shard.number == 0:
                listing.write(b"/\n")
            for row in shard.rows():
                stem = f"{shard.media_folder}/{shard.name(row)}"
                video, audio = f"video/{stem}.mp4", f"audio/{stem}.wav"
                self.write_clip(shard, row, video, audio)
                # AV-HuBERT ends an id at a colon.
                name, frames = row[columns.ID], frame_count(row)
                name = name if name.isprintable() and name == name.strip() and ":" not in name else shard.name(row)
                audio = audio if columns.AUDIO in row else video
                listing.write(
                    f"{name}\t{root}/{video}\t{root}/{audio}\t{frames}\t{frames * SAMPLE_RATE // FPS}\n".encode()
                )
                transcripts.append(f"{one_line(row.get(columns.TEXT))}\n")
        if columns.TEXT in shard.job.columns:
            with shard.append(f"{shard.split}.wrd") as file:
                file.write("".join(transcripts).encode())

    def finish(self, job: Job, shard_counts: Mapping[str, int]) -> None:
        if model := _model(job):
            (job.folder / _MODEL_FILE).write_bytes(model.SerializeToString())
            pieces = [each.piece for each in model.pieces if each.piece.split() == [each.piece]]
            write_dictionary(job, "wrd", pieces, Counter(pieces))
        finish_lists(job, ["wrd"])
