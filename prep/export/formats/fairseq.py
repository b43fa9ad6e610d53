"""fairseq's wav2vec and HuBERT layout: a tsv of audio files, and labels line by line beside it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns
from prep.core.errors import PrepError
from prep.export.audio import AudioFile, AudioFiles
from prep.export.base import Pairing, Rooted
from prep.export.formats.label_files import finish_lists, line_notes, one_line, subset_notes, write_dictionary
from prep.export.sentence_piece import other_column_notes
from prep.export.shards import Job, Shard

_UNITS, _PHONES = "units", "phones"


def letters(text: str | None) -> str:
    """Write a transcript as a line of an .ltr file: spaced letters, with `|` after each word."""
    return " ".join("".join(f"{word}|" for word in (text or "").split()))


def _numbers(units: Sequence[int] | None) -> str:
    return " ".join(map(str, units or ()))


def _unit_rate(rows: pa.Table) -> int:
    """Estimate the units a second: 25, 50 or 100, and otherwise 0. A row loses one or two at its ends."""
    rates = pc.divide(pc.list_value_length(rows[_UNITS]), rows[columns.DURATION])
    found = pc.approximate_median(rates).as_py() or 0
    return next((rate for rate in (25, 50, 100) if 0.9 * rate < found < 1.02 * rate), 0)


_LABELS: Mapping[str, tuple[str, Callable[[Any], str]]] = {
    "wrd": (columns.TEXT, one_line),
    "ltr": (columns.TEXT, letters),
    "phn": (_PHONES, one_line),
    "km": (_UNITS, _numbers),
}


class Fairseq(AudioFiles, Rooted):
    def pairing(self) -> Pairing | None:
        return Pairing("*.tsv", [f"*.{suffix}" for suffix in _LABELS])

    def carries(self, column: pa.Field) -> bool:
        if column.name == _UNITS:
            return pa.types.is_list(column.type) and pa.types.is_integer(column.type.value_type)
        if column.name == _PHONES:
            return pa.types.is_string(column.type)
        return column.name in (columns.ID, columns.AUDIO, columns.TEXT, columns.DURATION)

    def check(self, job: Job) -> Sequence[str]:
        root = str(self.location(job.out))
        if root != root.strip() or not root.isprintable():
            raise PrepError(f"fairseq cannot read the folder {root!r} from one line. Choose a plainer name.")
        notes = [*super().check(job), *subset_notes(job)]
        if job.sample_rate != 16000:
            notes.append(f"The recipes expect 16000 Hz. Give them task.sample_rate={job.sample_rate}.")
        if _UNITS in job.columns and (rate := _unit_rate(job.rows(job.splits[0]))):
            notes.append(f"There are {rate} units a second. HuBERT needs that as model.label_rate={rate}.")
        notes += other_column_notes(job, "fairseq")
        for split in job.splits if columns.TEXT in job.columns else ():
            notes += line_notes(job.rows(split)[columns.TEXT], split, f"a '|', which ends a word in {split}.ltr")
        return notes

    def objection(self, job: Job, file: AudioFile) -> str | None:
        if file.rate == job.sample_rate:
            return None
        return f"fairseq does not resample, and the file has {file.rate} Hz where the version has {job.sample_rate}"

    def write_shard(self, shard: Shard) -> None:
        with shard.append(f"{shard.split}.tsv") as listing:
            if shard.number == 0:
                listing.write(f"{self.location(shard.job.out)}\n".encode())
            for row in shard.rows():
                path, audio = self.write_audio(shard, row)
                listing.write(f"{path}\t{audio.samples}\n".encode())
        rows = shard.job.rows(shard.split)
        for suffix, (column, as_line) in _LABELS.items():
            if column in rows.column_names and rows[column].null_count < len(rows):
                with shard.append(f"{shard.split}.{suffix}") as file:
                    for batch in shard.batches():
                        file.writelines(f"{as_line(value)}\n".encode() for value in batch[column].to_pylist())

    def finish(self, job: Job, shard_counts: Mapping[str, int]) -> None:
        for suffix, (column, as_line) in _LABELS.items():
            if column not in job.columns or suffix == "wrd":
                continue
            counts: Counter[str] = Counter()
            for values in job.training_values(column):
                counts.update(" ".join(map(as_line, values)).split())
            if suffix == "km" and counts:
                # Every cluster in order, so that cluster k has the id k + 4 as in HuBERT's recipes.
                symbols = [str(unit) for unit in range(max(map(int, counts)) + 1)]
            else:
                symbols = sorted(counts, key=lambda symbol: (-counts[symbol], symbol))
            write_dictionary(job, suffix, symbols, counts)
        finish_lists(job, list(_LABELS))
