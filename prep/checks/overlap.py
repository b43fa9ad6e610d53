"""Checks for what rows share: copies anywhere, and leaks between training and evaluation. All sides are flagged."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from prep.checks.base import Corpus, Finding, check, no_finding
from prep.checks.fingerprints import NO_MATCH, find_matches
from prep.core import columns, spill
from prep.core.spans import SPAN_SUFFIX
from prep.core.speakers import is_named
from prep.text.batches import batches, strings
from prep.text.letters import folded

_MIN_LETTERS = 15  # anyone may say "yes" or "thank you"
_MIN_READINGS = 5  # of a prompt, in training
_FIXED_SHARE = 0.8
_RECORDING = (columns.AUDIO_FILE, columns.AUDIO_MEMBER, columns.AUDIO_CHANNEL)
_FILES = (columns.AUDIO_FILE, columns.AUDIO_MEMBER, columns.VIDEO_FILE, columns.VIDEO_MEMBER)
# load_audio writes durations, so no row is dropped before it on file names alone.
_LOADED = [columns.DURATION]


def _hashes(values: Iterable[bytes]) -> np.ndarray:
    return np.fromiter(map(xxhash.xxh3_64_intdigest, values), np.uint64)


def _words(values: pa.ChunkedArray, count: int) -> np.ndarray:
    """Unpack binary values of one size, with no nulls, into uint64 shaped (count, rows)."""
    whole = values.cast(pa.binary(8 * count)).combine_chunks()
    words = np.frombuffer(whole.buffers()[1] or b"", np.uint64, count * len(whole), 8 * count * whole.offset)
    return np.ascontiguousarray(words.reshape(-1, count).T)


def _is_among(keys: np.ndarray, ascending: np.ndarray) -> np.ndarray:
    if not len(ascending):
        return np.zeros(len(keys), bool)
    return ascending.take(np.searchsorted(ascending, keys), mode="clip") == keys


def _audio_keys(corpus: Corpus) -> tuple[np.ndarray, np.ndarray]:
    """A hash of each row's samples, or where they are not loaded of its file and span; and which rows have one."""
    rows = corpus.rows
    if corpus.has(columns.AUDIO, columns.SAMPLES):
        return _words(pc.struct_field(rows[columns.AUDIO], "hash"), 2)[0], np.ones(len(rows), bool)
    fields = [rows[name] for name in (*_RECORDING, columns.OFFSET) if corpus.has(name)]
    if corpus.has(columns.OFFSET, columns.STATED_DURATION):
        fields.append(pc.if_else(rows[columns.OFFSET].is_valid(), rows[columns.STATED_DURATION], None))
    return _row_hashes(fields), np.asarray(rows[columns.AUDIO_FILE].is_valid())


def _row_hashes(fields: list[pa.ChunkedArray]) -> np.ndarray:
    keys = np.empty(len(fields[0]), np.uint64)
    for span in spill.spans(len(keys)):
        texts = (field[span].cast(pa.string()) for field in fields)
        joined = pc.binary_join_element_wise(*texts, "\n", null_handling="replace")
        keys[span] = _hashes(joined.cast(pa.binary()).to_pylist())
    return keys


def _partners(corpus: Corpus, keys: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Find, for each counted row, a row with the same key on the other side of training and evaluation."""
    partners = np.full(len(keys), NO_MATCH, np.int32)
    held_out = np.flatnonzero(counted & ~corpus.training)
    # The training side can be huge, so only the evaluation rows go into a hash table.
    found = np.asarray(pc.index_in(pa.array(keys), pa.array(keys[held_out])).fill_null(NO_MATCH))
    # Backwards, so that the first row with each key is written last.
    training = np.flatnonzero(counted & corpus.training & (found != NO_MATCH))[::-1]
    first_in_training = np.full(len(held_out), NO_MATCH, np.int32)
    first_in_training[found[training]] = training
    partners[training], partners[held_out] = held_out[found[training]], first_in_training[found[held_out]]
    return partners


def _leak(corpus: Corpus, partners: np.ndarray, describe: Callable[[int, str], str]) -> Finding:
    """Build the finding of a leak from each row's partner. `describe` takes a row and its partner's name."""
    mask = partners != NO_MATCH
    held_out = ~corpus.training
    return Finding(
        mask,
        lambda row: describe(row, corpus.name_of(int(partners[row]))),
        corpus.training,
        f"It touches {np.count_nonzero(mask & held_out):,} of {np.count_nonzero(held_out):,} evaluation rows.",
        partner=lambda row: int(partners[row]),
    )


@check(
    "warning",
    [columns.AUDIO_FILE],
    "Duplicate audio",
    "The same samples occur more than once, and so count more than once. Dropping keeps one copy.",
    sharper_with=_LOADED,
)
def duplicate_audio(corpus: Corpus) -> Finding:
    keys, counted = corpus.shared(_audio_keys)
    ascending = np.sort(keys[counted])
    repeated = ascending[1:][ascending[1:] == ascending[:-1]]
    del ascending
    copies = np.flatnonzero(counted & _is_among(keys, repeated))
    # An evaluation row comes first, because it is never dropped.
    copies = copies[np.lexsort([corpus.training[copies], keys[copies]])]
    is_first = np.ones(len(copies), bool)
    is_first[1:] = keys[copies[1:]] != keys[copies[:-1]]
    firsts = np.flatnonzero(is_first)
    partners, spared = np.full(len(keys), NO_MATCH, np.int32), np.zeros(len(keys), bool)
    partners[copies] = copies[firsts[np.cumsum(is_first) - 1]]
    partners[copies[firsts]], spared[copies[firsts]] = copies[firsts + 1], True
    same = "samples" if corpus.has(columns.SAMPLES) else "file and span"
    return Finding(
        partners != NO_MATCH,
        lambda row: f"it has the same {same} as {corpus.name_of(int(partners[row]))}",
        ~spared,
        f"Distinct recordings among them: {len(firsts):,}.",
        spared=spared,
        partner=lambda row: int(partners[row]),
    )


@check(
    "error",
    [columns.AUDIO_FILE],
    "Training audio in an evaluation split",
    "Scores will be better than the model is. Dropping removes the training side, so the evaluation stays whole.",
    sharper_with=_LOADED,
    is_leak=True,
)
def audio_leak(corpus: Corpus) -> Finding:
    partners = _partners(corpus, *corpus.shared(_audio_keys))
    is_exact = partners != NO_MATCH
    if corpus.has(columns.OFFSET):
        _add_overlaps(corpus, partners)
    is_cut_alike = partners != NO_MATCH
    if corpus.has(columns.FINGERPRINT):
        _add_near_matches(corpus, partners)

    def describe(row: int, partner: str) -> str:
        if is_cut_alike[row] and not is_exact[row]:
            return f"its span of the file overlaps that of {partner}"
        return f"it is the recording of {partner}{'' if is_exact[row] else ', at another gain or in another encoding'}"

    return _leak(corpus, partners, describe)


def _pair(partners: np.ndarray, ours: np.ndarray, theirs: np.ndarray) -> None:
    """Record these rows as each other's partners, where they have none yet."""
    for side, other in ((ours, theirs), (theirs, ours)):
        partners[side] = np.where(partners[side] == NO_MATCH, other, partners[side])


def _add_overlaps(corpus: Corpus, partners: np.ndarray) -> None:
    """Pair segments of one recording where the middle of one lies inside another. Neighbours that touch do not leak."""
    keys = _row_hashes([corpus.rows[name] for name in _RECORDING if corpus.has(name)])
    rows = np.flatnonzero(_partners(corpus, keys, np.asarray(corpus.rows[columns.AUDIO_FILE].is_valid())) != NO_MATCH)
    lengths = corpus.numbers(columns.SOURCE_SECONDS if corpus.has(columns.SOURCE_SECONDS) else columns.DURATION)
    starts, lengths = np.nan_to_num(corpus.numbers(columns.OFFSET)[rows]), np.nan_to_num(lengths[rows])
    # The recordings are laid end to end, so that one sweep does them all.
    starts += np.unique(keys[rows], return_inverse=True)[1] * ((starts + lengths).max(initial=0) + 1)
    order = np.argsort(starts)
    rows, starts, lengths = rows[order], starts[order], lengths[order]
    middles, ends, training = starts + lengths / 2, starts + lengths, corpus.training[rows]
    for ours, theirs in ((training, ~training), (~training, training)):
        reach = np.maximum.accumulate(np.where(theirs, ends, -1))
        furthest = np.maximum.accumulate(np.where(theirs & (ends == reach), np.arange(len(rows)), 0))
        last_begun = np.searchsorted(starts, middles, "left") - 1
        is_inside = ours & (last_begun >= 0) & (reach[last_begun] > middles)
        _pair(partners, rows[is_inside], rows[furthest[last_begun[is_inside]]])
        others = np.flatnonzero(theirs)[np.argsort(middles[theirs])]
        following = np.searchsorted(middles[others], starts, "right")
        is_around = ours & (np.append(middles[others], np.inf)[following] < ends)
        _pair(partners, rows[is_around], rows[others[following[is_around]]])


def _add_near_matches(corpus: Corpus, partners: np.ndarray) -> None:
    """Pair training and evaluation rows whose audio fingerprints are nearly equal."""
    column = corpus.rows[columns.FINGERPRINT]
    rows, prints = np.flatnonzero(np.asarray(column.is_valid())), _words(column.drop_null(), 4)

    def match(queries: np.ndarray, known: np.ndarray) -> None:
        found = find_matches(*(np.ascontiguousarray(prints[:, side]) for side in (queries, known)))
        _pair(partners, rows[queries][found != NO_MATCH], rows[known][found[found != NO_MATCH]])

    training = corpus.training[rows]
    match(training, ~training)
    # A training row names one match, so further evaluation copies of it are sought from their side.
    match(~training & (partners[rows] == NO_MATCH), training & (partners[rows] != NO_MATCH))


@check(
    "warning",
    [columns.RECORDING],
    "Training and evaluation rows from one recording",
    "They share voices, room and subject, so scores will be better than on new recordings. "
    "Give each recording to one split, as a hold-out does.",
    is_leak=True,
)
def recording_leak(corpus: Corpus) -> Finding:
    names = corpus.rows[columns.RECORDING]
    if names.type != pa.string():
        return no_finding(corpus)
    keys = _row_hashes([pc.replace_substring_regex(names, SPAN_SUFFIX, "")])
    # Ids repeat between splits, so a segment that still lies in its recording goes by the file.
    if places := [corpus.rows[name] for name in _FILES if corpus.has(name)]:
        keys = np.where(np.isnan(corpus.numbers(columns.OFFSET)), keys, _row_hashes(places))
    partners = _partners(corpus, keys, np.asarray(pc.not_equal(names, "").fill_null(False)))
    return _leak(corpus, partners, lambda row, other: f"it is cut from {names[row].as_py()}, as is {other}")


@check(
    "warning",
    [columns.TEXT],
    "Training sentences in an evaluation split",
    "A model that has learnt a sentence by heart can ignore the audio. With fixed prompts, this may be by design.",
    is_leak=True,
)
def text_leak(corpus: Corpus) -> Finding:
    letters = corpus.letters
    suspects = _partners(corpus, letters.keys, letters.amounts >= _MIN_LETTERS) != NO_MATCH
    if not suspects.any():
        return no_finding(corpus)
    fold = partial(_fold, {ord(char): folded(char) or None for char in letters.counts})
    keys, start = np.zeros(len(corpus), np.uint64), 0
    for batch in batches(corpus.rows[columns.TEXT]):
        chosen = np.flatnonzero(suspects[start : start + len(batch)])
        texts = batch.take(chosen).dictionary_encode()
        keys[start + chosen] = _hashes(map(fold, strings(texts.dictionary)))[np.asarray(texts.indices)]
        start += len(batch)
    partners = _partners(corpus, keys, suspects)
    is_prompt = _prompts(corpus, keys, partners != NO_MATCH)
    partners[is_prompt] = NO_MATCH
    finding = _leak(corpus, partners, lambda _, partner: f"it has the words of {partner}")
    if count := np.count_nonzero(is_prompt & ~corpus.training):
        note = f"text_leak passes {count:,} evaluation row(s) that read a fixed prompt, as many training rows do."
        return replace(finding, note=f"{note} Their scores say nothing about new sentences.")
    return finding


def _prompts(corpus: Corpus, keys: np.ndarray, is_shared: np.ndarray) -> np.ndarray:
    """The shared rows whose sentence is read by design: one of a closed set of commands, or by nearly every speaker."""
    rows, is_prompt = np.flatnonzero(is_shared), np.zeros(len(corpus), bool)
    sentences, training = np.unique(keys[rows], return_inverse=True)[1], corpus.training[rows]
    if not (is_common := np.bincount(sentences, training) >= _MIN_READINGS).any():
        return is_prompt
    every = corpus.letters.keys[corpus.training]
    readings = np.unique(every, return_counts=True)[1]
    if readings[readings >= _MIN_READINGS].sum() < _FIXED_SHARE * len(every):
        if not corpus.has(columns.SPEAKER):
            return is_prompt
        codes, speakers = corpus.shared(_speakers)
        pairs = np.unique(sentences[training] * len(speakers) + codes[rows][training])
        readers = np.bincount(pairs // len(speakers), minlength=len(is_common))
        is_common = readers >= max(_FIXED_SHARE * len(np.unique(codes[corpus.training])), _MIN_READINGS)
    is_prompt[rows] = is_common[sentences]
    return is_prompt


def _fold(table: dict[int, str | None], text: str) -> bytes:
    return text.translate(table).encode()


def _speakers(corpus: Corpus) -> tuple[np.ndarray, pa.ChunkedArray]:
    return corpus.groups(columns.SPEAKER)


def among_speakers(corpus: Corpus) -> np.ndarray:
    """The rows of a named speaker whose language has another. The only one cannot be held out of training."""
    codes, speakers = corpus.shared(_speakers)
    named = is_named(speakers)[codes]
    languages, codes = corpus.languages[named], codes[named]
    some = np.zeros(int(corpus.languages.max()) + 1, codes.dtype)
    some[languages] = codes
    has_several = np.zeros(len(some), bool)
    has_several[languages[codes != some[languages]]] = True
    return named & has_several[corpus.languages]


@check(
    "warning",
    [columns.SPEAKER],
    "Training speakers in an evaluation split",
    "Scores will not say how the model does on new voices. For a model of these voices alone, that may be by design. "
    "If not, hold out whole speakers, with `by: speaker`.",
    is_leak=True,
)
def speaker_leak(corpus: Corpus) -> Finding:
    codes = corpus.shared(_speakers)[0]
    partners = _partners(corpus, codes, np.ones(len(corpus), bool))
    if (partners != NO_MATCH).any():
        partners = _partners(corpus, codes, corpus.shared(among_speakers))
    finding = _leak(
        corpus, partners, lambda row, other: f"its speaker, {corpus.value(columns.SPEAKER, row)}, also speaks {other}"
    )
    leaking = [name for name in corpus.holdouts() if finding.mask[corpus.in_split(name)].any()]
    return replace(finding, holdouts={name: {"by": columns.SPEAKER} for name in leaking})
