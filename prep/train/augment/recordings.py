"""Noises and impulse responses from a folder or a version, at the training rows' sample rate."""

import os
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import soxr
import xxhash

from prep.config.any_version import open_version
from prep.core import columns
from prep.core.digests import content_digest
from prep.core.errors import PrepError
from prep.core.progress import progress_bar
from prep.core.settings import user_cache
from prep.executors.cpus import usable_cpus
from prep.io.locks import locked
from prep.io.paths import walk
from prep.media.audio.measures import SILENCE_DB, measure
from prep.media.payloads import to_float32, to_int16
from prep.sources.paths import MEDIA_FILE
from prep.store.references import stored_values
from prep.store.streaming.version import BucketVersion
from prep.store.tables import map_table, write_table
from prep.store.versions import MANIFEST, Version
from prep.train.augment.held_out import HASH, IDENTIFIERS, holds_evaluation_audio, identifiers_of
from prep.train.data.noise import read_recording

_KEPT_FOLDERS = 8
_MOST_THREADS = 8
_CACHED_BYTES = 256 << 20
_INDEX, _SAMPLES = "index.arrow", "samples"


class Recordings(ABC):
    """A pool of noises or impulse responses, without those that are silent or hold evaluation audio."""

    digest: str
    """It changes when the recordings do, and not when they move."""

    def _choose(self, place: str, identifiers: pa.Table, is_silent: np.ndarray, is_held_out: np.ndarray) -> None:
        self._names, self._usable = identifiers[columns.ID], np.flatnonzero(~is_silent & ~is_held_out)
        held_out, silent = is_held_out.sum(), (is_silent & ~is_held_out).sum()
        counts = {
            f"{'holds' if held_out == 1 else 'hold'} evaluation audio": held_out,
            f"{'is' if silent == 1 else 'are'} silent": silent,
        }
        why = " and ".join(f"{count:,} {reason}" for reason, count in counts.items() if count)
        subject = "it is" if held_out + silent == 1 else "they are"
        if not len(self._usable):
            raise PrepError(f"No recording of {place} can be used: {why or 'it has none'}. Name other recordings.")
        self.notes = (
            [f"Of the {len(identifiers):,} recordings of {place}, {why}, so {subject} not used."] if why else []
        )
        self.digest = xxhash.xxh3_64_hexdigest(self.digest.encode() + self._usable.tobytes())

    def draw(self, random: np.random.Generator) -> tuple[str, np.ndarray]:
        """Draw a recording uniformly, and return its name and samples.

        The samples are shared, and must not be changed.
        """
        number = int(self._usable[random.integers(len(self._usable))])
        return self._names[number].as_py(), self._read(number)

    @abstractmethod
    def _read(self, number: int) -> np.ndarray: ...

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker opens these for itself.
        return {name: value for name, value in vars(self).items() if name not in ("_samples", "_read_cached")}


def open_recordings(effect: str, place: str, rate: int, held_out: pa.Table, store: Path | None = None) -> Recordings:
    """Open a folder or version. `held_out` identifies the evaluation rows, and `store` is where NAME@ID lies."""
    check_place(place)
    if _is_version(path := Path(place)):
        return VersionRecordings(open_version(place, store if "/" not in place else None), rate, held_out)
    # The faint tail of an impulse response needs more than 16 bits.
    return FolderRecordings(path, rate, held_out, "float32" if effect == "reverb" else "int16")


def check_place(place: str) -> None:
    """Raise if a path does not exist. A version is not looked for, because the run may be about to build it."""
    if (path := Path(place)).is_absolute() and not path.exists() and "@" not in path.name:
        raise PrepError(f"There is no {path}. Name a recording, a folder of them, or a version as NAME@latest.")


def _is_version(path: Path) -> bool:
    if not (path.is_absolute() and path.exists()) or path.suffix in (".yaml", ".yml") or (path / MANIFEST).is_file():
        return True
    # A folder that a version was pushed to.
    return (path / "versions").is_dir() and not media_files(path)


def media_files(place: Path) -> list[Path]:
    """List the media files at any depth, sorted by path."""
    if not place.is_dir():
        return [place]
    found, seen = [], set()
    for folder, folders, names in walk(place):
        # Links can lead in a circle.
        is_new = (real := os.path.realpath(folder)) not in seen
        seen.add(real)
        folders[:] = sorted(name for name in folders if is_new and name[0] != ".")
        found += [Path(folder, name) for name in names if is_new and name[0] != "." and re.search(MEDIA_FILE, name)]
    return sorted(found)


class FolderRecordings(Recordings):
    """Recordings from files, decoded once into the user's cache, which all workers and ranks memory-map."""

    def __init__(self, place: Path, rate: int, held_out: pa.Table, dtype: Literal["int16", "float32"]) -> None:
        if not (files := media_files(place)):
            raise PrepError(f"{place} holds no audio files. Name a folder of recordings, or a version.")
        try:
            self.digest, self._dtype = content_digest(files), dtype
            self._cache = user_cache() / "recordings" / f"{self.digest}-{len(files)}-{rate}-{dtype}"
            index = self._decoded(files, rate)
        except OSError as error:
            cause = f"{error.filename or user_cache()}: {error.strerror}"
            raise PrepError(f"Cannot decode {place} into the cache, which XDG_CACHE_HOME places. {cause}.") from None
        lengths = index[columns.SAMPLES].to_numpy()
        self._bounds = np.concatenate([[0], np.cumsum(lengths)])
        paths = [os.fsencode(file).decode(errors="replace") for file in files]
        known = {columns.ID: paths, columns.AUDIO_FILE: paths, columns.FINGERPRINT: index[columns.FINGERPRINT]}
        identifiers = identifiers_of(pa.table(known)).set_column(IDENTIFIERS.names.index(HASH), HASH, index[HASH])
        self._choose(
            str(place), identifiers, lengths == 0, holds_evaluation_audio(identifiers, held_out, whole_files=True)
        )
        self._samples  # noqa: B018 (once mapped, it outlives the cache)

    def _decoded(self, files: list[Path], rate: int) -> pa.Table:
        home = self._cache.parent
        home.mkdir(parents=True, exist_ok=True, mode=0o700)
        with locked(home / ".lock"):
            if not self._is_whole():
                try:
                    self._decode(files, rate)
                except BaseException:
                    shutil.rmtree(self._cache, ignore_errors=True)
                    raise
            os.utime(self._cache)
            for old in sorted(home.glob("[!.]*"), key=os.path.getmtime)[:-_KEPT_FOLDERS]:
                shutil.rmtree(old)
            return map_table(self._cache / _INDEX)

    def _is_whole(self) -> bool:
        if not all((self._cache / name).is_file() for name in (_INDEX, _SAMPLES)):
            return False
        count = pc.sum(map_table(self._cache / _INDEX)[columns.SAMPLES]).as_py()
        return (self._cache / _SAMPLES).stat().st_size == count * np.dtype(self._dtype).itemsize

    def _decode(self, files: list[Path], rate: int) -> None:
        shutil.rmtree(self._cache, ignore_errors=True)
        self._cache.mkdir()
        entries, threads = [], min(usable_cpus(), _MOST_THREADS)

        def decode(file: Path) -> tuple[np.ndarray, bytes | None, bytes]:
            samples = read_recording(file, rate)
            peak = np.abs(samples).max()
            # At full scale, so that a faint recording loses nothing to 16 bits.
            kept = samples / peak if peak else samples[:0]
            identifiers = measure(samples, rate).fingerprint, xxhash.xxh3_128_digest(to_int16(samples).data)
            return to_int16(kept) if self._dtype == "int16" else kept, *identifiers

        with (
            open(self._cache / _SAMPLES, "wb") as out,
            progress_bar("decoding", len(files), "files") as advance,
            ThreadPoolExecutor(threads) as pool,
        ):
            # A few at a time, so that one long file does not leave all later ones waiting in memory.
            for start in range(0, len(files), step := 4 * threads):
                for kept, *identifiers in pool.map(decode, files[start : start + step]):
                    out.write(kept.data)
                    entries.append((len(kept), *identifiers))
                    advance(1)
            out.flush()
            os.fsync(out.fileno())
        schema = pa.schema({columns.SAMPLES: pa.int64(), columns.FINGERPRINT: pa.binary(), HASH: pa.binary()})
        index = pa.table(list(map(list, zip(*entries, strict=True))), schema=schema)
        write_table(draft := self._cache / f".{_INDEX}", schema, [index])
        draft.rename(self._cache / _INDEX)

    @cached_property
    def _samples(self) -> np.ndarray:
        return np.asarray(np.memmap(self._cache / _SAMPLES, self._dtype, "r"))

    def _read(self, number: int) -> np.ndarray:
        return self._samples[self._bounds[number] : self._bounds[number + 1]]


class VersionRecordings(Recordings):
    """Recordings from a version's training splits, read from its packs as they are drawn."""

    def __init__(self, version: Version, rate: int, held_out: pa.Table) -> None:
        self.version, self.digest, self._rate = version, version.id, rate
        name, tables = version.label, [version.rows(split) for split in version.splits]
        version.check_whole()
        if not all(columns.AUDIO in table.column_names for table in tables):
            raise PrepError(f"{name} has no audio. Add load_audio to its pipeline.")
        rows = pa.concat_tables(tables)
        self._references, identifiers = rows[columns.AUDIO], identifiers_of(rows)
        is_training = np.repeat([about["training"] for about in version.splits.values()], list(map(len, tables)))
        held_out = pa.concat_tables([held_out, identifiers.filter(~is_training)])
        is_held_out = ~is_training | holds_evaluation_audio(identifiers, held_out, whole_files=False)
        self._choose(name, identifiers, rows[columns.LEVEL].to_numpy() <= SILENCE_DB, is_held_out)
        self._cached_count = int(_CACHED_BYTES / (4 * rate * rows[columns.DURATION].to_numpy()[self._usable].mean()))

    def _read(self, number: int) -> np.ndarray:
        return self._read_cached(number)

    @cached_property
    def _read_cached(self) -> Callable[[int], np.ndarray]:
        return lru_cache(self._cached_count)(self._from_pack)

    def _from_pack(self, number: int) -> np.ndarray:
        version, reference = self.version, self._references[number].as_py()
        if isinstance(version, BucketVersion):
            # Its own reading looks ahead, for rows that come in order.
            samples = stored_values(reference, version.fetch([reference], 1)[reference["hash"]])
        else:
            samples = version.read_stored(reference)
        if version.sample_rate == self._rate:
            return samples
        return soxr.resample(to_float32(samples), version.sample_rate, self._rate)
