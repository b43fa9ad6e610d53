"""auto_avsr's layout: a csv of clips and token ids for each split, in labels/ under the root."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from prep.core import columns
from prep.core.decoding import decode_file
from prep.core.errors import PrepError
from prep.core.settings import PipelinePath
from prep.export.formats.clips import ClipFiles, frame_count
from prep.export.formats.label_files import one_line
from prep.export.names import file_name
from prep.export.sentence_piece import piece_model, saved_tokenizer
from prep.export.shards import Job, Shard
from prep.text.tokenizers.listed import ListedTokenizer
from prep.text.words import SPACE_MARK

# Id 0 is the CTC blank, and has no line in a units file.
_UNKNOWN, _UNKNOWN_ID = "<unk>", 1
# Where auto_avsr looks for its vocabulary, whatever its size, in its own checkout.
_OWN_UNITS, _OWN_MODEL = "spm/unigram/unigram5000_units.txt", "spm/unigram/unigram5000.model"


def _spellings(job: Job) -> list[str]:
    """The unit for each of the version's token ids."""
    tokenizer = saved_tokenizer(job)
    if tokenizer is None:
        raise PrepError("The auto_avsr export needs the version's tokenizer. Add tokenize to the pipeline.")
    delimiter = tokenizer.vocabulary.delimiter if isinstance(tokenizer, ListedTokenizer) else None
    # auto_avsr joins units with nothing between them, so a whole word must bring its own space.
    prefix = SPACE_MARK if tokenizer.kind == "word" else ""
    units = [
        SPACE_MARK if token == delimiter else prefix + SPACE_MARK.join(token.split() or ["", ""])
        for token in tokenizer.tokens
    ]
    for special in [*tokenizer.unknown_ids, *([] if tokenizer.pad_id is None else [tokenizer.pad_id])]:
        units[special] = _UNKNOWN
    return units


class AutoAvsr(ClipFiles):
    needs: ClassVar[Sequence[str]] = (columns.VIDEO, columns.LABELS)

    units: PipelinePath | None = Field(
        None, description="A pretrained model's units file, whose ids are to be used. By default one is written."
    )

    def carries(self, column: pa.Field) -> bool:
        return super().carries(column) or column.name == columns.LABELS

    def _unit_ids(self, spellings: Sequence[str]) -> dict[str, int]:
        if self.units is None:
            return {unit: number for number, unit in enumerate(dict.fromkeys([_UNKNOWN, *spellings]), _UNKNOWN_ID)}
        ids = {}
        for number, line in enumerate(decode_file(self.units.read_bytes(), self.units).splitlines(), 1):
            match line.split():
                case [unit, value] if value.isdecimal():
                    ids[unit] = int(value)
                    if ids[unit] != len(ids):
                        raise PrepError(
                            f"{self.units}:{number}: auto_avsr numbers units by their lines, from 1, "
                            f"and would take '{unit}' for {len(ids)}, not {value}. Give the model's own units file."
                        )
                case [_, *_]:
                    raise PrepError(f"{self.units}:{number}: expected a unit and its id, as in '{_UNKNOWN} 1'.")
        return ids

    def _id_map(self, job: Job) -> np.ndarray:
        spellings = _spellings(job)
        ids = self._unit_ids(spellings)
        return np.array([ids.get(unit, _UNKNOWN_ID) for unit in spellings])

    def check(self, job: Job) -> Sequence[str]:
        labels = pa.chunked_array([part for split in job.splits for part in job.rows(split)[columns.LABELS].chunks])
        ids = self._id_map(job)[pc.list_flatten(labels).to_numpy()]
        unknown = int((ids == _UNKNOWN_ID).sum())
        if self.units and unknown > len(ids) / 10:
            raise PrepError(
                f"{self.units} lacks {unknown:,} of the {len(ids):,} tokens. "
                "Tokenize with the SentencePiece model that it goes with, in the same letter case."
            )
        notes = [*super().check(job), *([f"{unknown:,} token(s) are written as {_UNKNOWN}."] if unknown else [])]
        return [
            *notes,
            f"auto_avsr spells ids by the {_OWN_UNITS} in its own checkout, and by any other file they are other "
            f"words. Before training, copy {job.out}/spm over the checkout's spm.",
        ]

    def write_shard(self, shard: Shard) -> None:
        dataset, id_map = file_name(shard.job.version.name), self._id_map(shard.job)
        with shard.append(f"labels/{dataset}_{shard.split}_transcript_lengths.csv") as listing:
            for row in shard.rows():
                stem = f"{file_name(shard.split)}/{shard.number:05d}{shard.job.tag}/{shard.name(row)}"
                clip = f"clips_video_all/{stem}"
                self.write_clip(shard, row, f"{dataset}/{clip}.mp4", f"{dataset}/{clip}.wav")
                shard.save(f"{dataset}/clips_text_all/{stem}.txt", one_line(row.get(columns.TEXT)).encode())
                ids = " ".join(map(str, id_map[row[columns.LABELS] or []]))
                listing.write(f"{dataset},{clip}.mp4,{frame_count(row)},{ids}\n".encode())

    def finish(self, job: Job, shard_counts: Mapping[str, int]) -> None:
        lines = "".join(f"{unit} {number}\n" for unit, number in self._unit_ids(_spellings(job)).items())
        (job.folder / _OWN_UNITS).parent.mkdir(parents=True, exist_ok=True)
        for name in ("labels/units.txt", _OWN_UNITS):
            (job.folder / name).write_bytes(lines.encode())
        if model := piece_model(saved_tokenizer(job)):
            (job.folder / _OWN_MODEL).write_bytes(model.SerializeToString())
