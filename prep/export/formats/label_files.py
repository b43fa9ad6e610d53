"""Transcripts on one line each, and the label files and dictionaries of fairseq and AV-HuBERT."""

import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from prep.export.shards import Job
from prep.sources.splitting.names import split_in
from prep.text.tokenizers.vocabulary import FAIRSEQ_SPECIALS

_TRAIN, _VALID = "train", "valid"


def one_line(text: str | None) -> str:
    """Turn each run of white space into one space, so that a transcript is exactly one line."""
    return " ".join((text or "").split())


def line_notes(text: pa.ChunkedArray, split: str, pipe: str) -> list[str]:
    """Note the transcripts that change or are empty when each gets one line. `pipe` says what becomes of a '|'."""
    notes = []
    if count := pc.sum(pc.match_substring_regex(text, r"[\t-\r\x1c-\x1f\x85\x{2028}\x{2029}]")).as_py():
        notes.append(f"{count:,} transcript(s) in {split} have tabs or line breaks, which become spaces.")
    if 0 < (count := pc.sum(pc.equal(text.fill_null(""), "")).as_py()) < len(text):
        notes.append(f"{count:,} row(s) in {split} have no transcript, and get empty labels.")
    if count := pc.sum(pc.match_substring(text, "|")).as_py():
        notes.append(f"{count:,} transcript(s) in {split} have {pipe}.")
    return notes


def write_dictionary(job: Job, suffix: str, symbols: Iterable[str], counts: Mapping[str, int]) -> None:
    if lines := "".join(f"{symbol} {counts[symbol]}\n" for symbol in symbols if symbol not in FAIRSEQ_SPECIALS):
        (job.folder / f"dict.{suffix}.txt").write_bytes(lines.encode())


def _validation_split(job: Job) -> str | None:
    """Choose the split to copy as `valid`, which the recipes read. It is never a test split."""
    if _VALID in map(str.lower, job.splits):
        return None
    held_out = (split for split in job.splits if not job.version.splits[split]["training"])
    return next((split for split in held_out if (split_in(split) or "").startswith(("val", "dev"))), None)


def subset_notes(job: Job) -> list[str]:
    """Note how the splits' names differ from the `train` and `valid` that the recipes read."""
    notes = []
    training = [split for split in job.splits if job.version.splits[split]["training"]]
    if training and _TRAIN not in training:
        notes.append(f"The recipes read {_TRAIN}.tsv. Give them dataset.train_subset={training[0]}.")
    if split := _validation_split(job):
        notes.append(f"The recipes read {_VALID}.tsv, so the lists of {split} are also written under that name.")
    elif training and _VALID not in job.splits:
        notes.append(
            f"The recipes read {_VALID}.tsv, and there is no validation split. Add one to the pipeline, "
            "or give them dataset.valid_subset=SPLIT or dataset.disable_validation=true."
        )
    return notes


def finish_lists(job: Job, suffixes: Sequence[str]) -> None:
    """Pad the label files, which have these `suffixes`, and copy the validation split's lists to `valid`."""
    for path in (job.folder / f"{split}.{suffix}" for split in job.splits for suffix in suffixes):
        if path.exists():
            _indent(path)
    if split := _validation_split(job):
        for suffix in ("tsv", *suffixes):
            if (path := job.folder / f"{split}.{suffix}").exists():
                shutil.copyfile(path, job.folder / f"{_VALID}.{suffix}")


def _indent(path: Path) -> None:
    """Start each line with as many spaces as the one before has more bytes than characters.

    HuBERT and AV-HuBERT read as many characters as a line has bytes, so beyond ASCII they run into the next line.
    """
    indented, overrun = path.with_name(f"{path.name}.indented"), 0
    with open(path, "rb") as lines, open(indented, "xb") as file:
        for line in lines:
            file.write(b" " * overrun + line)
            overrun = len(line) - len(line.decode())
    indented.replace(path)
