"""Augmenting the rows of a dataset."""

import copy
import os
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
import xxhash

from prep.config.any_version import open_version
from prep.config.document import Document
from prep.core import columns
from prep.core.errors import PrepError
from prep.core.settings import as_list
from prep.media.payloads import to_float32
from prep.store.versions import Version
from prep.text.ctc import frames_needed
from prep.train.augment.held_out import HASH, evaluation_identifiers, identifiers_of, is_among
from prep.train.augment.hooks import Hook
from prep.train.augment.masks import MASKS, Masks
from prep.train.augment.recordings import Recordings, open_recordings
from prep.train.augment.settings import AugmentSettings, Effect, NoiseSettings
from prep.train.augment.speed import SPEED, Speeds, at_speed
from prep.train.data.noise import level, looped, with_noise
from prep.train.data.rows import Rows

# No row is sped up to less than this, which is more than the first frame of any model needs.
_LEAST_SECONDS = 0.1
# A recording may have stretches of digital silence.
_TRIES = 16


class Augmentation:
    """Augments training rows for `Loader(augment=)`. `options` are those of `augment:`, and `hook` may be a function.

    What happens to a row depends only on `seed`, the epoch and the row's id. Rows of evaluation splits stay as they
    are. `rows` is a `Rows`, or a split of `prep.load` with its `version`.

    A row keeps its own speed where the one drawn would make it longer than `max_seconds`, or leave CTC too few frames
    for its `labels` at `ctc_frame_rate` (None for no such limit) after the first `ctc_window` seconds.
    `frame_labels` names the columns with a label for each frame. The collator may pad every row to `window_seconds`,
    or crop it to `crop_seconds`.
    """

    def __init__(
        self,
        rows: Any,
        *,
        version: str | os.PathLike[str] | None = None,
        seed: int = 0,
        max_seconds: float | None = None,
        window_seconds: float | None = None,
        crop_seconds: float | None = None,
        ctc_frame_rate: float | None = 50,
        ctc_window: float = 0.025,
        frame_labels: Sequence[str] = ("units",),
        settings: AugmentSettings | None = None,
        sources: dict[str, Recordings] | None = None,
        **options: Any,
    ) -> None:
        if seed < 0:
            raise PrepError(f"The seed must not be below 0, and is {seed}.")
        given = as_list(options.pop("hook", None) or [])
        options["hook"] = [each for each in given if not callable(each)]
        self._settings = settings = settings or Document(options, {}, ()).validate(AugmentSettings, options)
        named = iter(settings.hook)
        self._hooks = [Hook(each if callable(each) else next(named)) for each in given or settings.hook]
        for hook in self._hooks:
            hook.function  # noqa: B018 (a mistake shows here, and not in a worker)

        found, table, self._is_training = _described(rows, version)
        if (settings.needs_audio or self._hooks) and columns.AUDIO not in table.column_names:
            raise PrepError("These rows have no audio, so only their `speed` can be changed.")
        self._rate, self._seed, self._ids = found.sample_rate or 0, seed, table[columns.ID]
        self._frame_labels, self._masks_features = set(as_list(frame_labels)), False
        self._sources = sources or {
            name: open_recordings(name, entry.path, self._rate, evaluation_identifiers(found))
            for name, entry in settings.sources.items()
        }

        seconds, least = table[columns.DURATION].to_numpy(), np.full(len(table), _LEAST_SECONDS)
        if ctc_frame_rate and columns.LABELS in table.column_names and max(settings.speed, default=1) > 1:
            least = np.maximum(least, frames_needed(table[columns.LABELS]) / ctc_frame_rate + ctc_window)
        keys = np.fromiter(map(xxhash.xxh3_64_intdigest, self._ids.cast(pa.binary()).to_pylist()), np.uint64)
        # No factor lies within the limits of an evaluation row.
        slowest, fastest = np.where(self._is_training, 0, np.inf), np.maximum(seconds / least, 1)
        speeds = Speeds(settings.speed or (1.0,), seed, keys, seconds, slowest, fastest, crop_seconds or np.inf)
        self.speeds, self._has_window = speeds.within(max_seconds).within(window_seconds), window_seconds is not None

    def __len__(self) -> int:
        return len(self._ids)

    @property
    def notes(self) -> list[str]:
        """What is left out, and why."""
        speeds, notes = self.speeds, [note for recordings in self._sources.values() for note in recordings.notes]
        counts = {
            "are in evaluation splits, so they are not augmented": ~self._is_training,
            "would be too long at the lowest `speed`, and keep their own when they draw it": self._is_training
            & (speeds.slowest > min(speeds.factors)),
            "would be too short for their labels at the highest `speed`, and keep their own when they draw it": (
                self._is_training & (speeds.fastest < max(speeds.factors))
            ),
        }
        return notes + [f"{rows.sum():,} of {len(self):,} rows {what}." for what, rows in counts.items() if rows.any()]

    @property
    def changes_lengths(self) -> bool:
        """Whether a sampler must know of it. It need not where every row is padded to one length."""
        return set(self.speeds.factors) != {1} and bool(self._is_training.any()) and not self._has_window

    def sampler_options(self) -> dict[str, Any]:
        """`lengths` and `vary` for a `BucketBatchSampler`, in seconds."""
        return {"lengths": self.speeds.longest(), "vary": self.speeds if self.changes_lengths else None}

    def for_collator(self, collator: Any) -> Self:
        """A copy that heeds a collator's `label_rates`, `masks_features` and `window_seconds`, if it has them."""
        other, window = copy.copy(self), getattr(collator, "window_seconds", None)
        other._frame_labels = self._frame_labels | set(getattr(collator, "label_rates", ()))
        other._masks_features |= getattr(collator, "masks_features", False)
        other._has_window |= window is not None
        other.speeds = self.speeds.within(window)
        return other

    def __call__(self, row: dict[str, Any], position: int, epoch: int = 0, repeat: int = 0) -> dict[str, Any]:
        """The row at this position as that epoch has it. `repeat` counts its earlier draws in the epoch."""
        name = self._ids[position].as_py()
        if row.get(columns.ID, name) != name:
            raise PrepError(f"Row {position} is '{row[columns.ID]}', and the Augmentation was made for '{name}' there.")
        if not self._is_training[position]:
            return row
        speed = self.speeds.draw(epoch, np.array([position]), np.array([repeat])).item()
        row = {**row, SPEED: speed, **(at_speed(row, speed, self._rate, self._frame_labels) if speed != 1 else {})}
        if (self._settings.needs_audio or self._hooks) and row.get(columns.AUDIO) is not None:
            self._change_audio(row, name, [self._seed, epoch, repeat, int(self.speeds.keys[position])])
        return row

    def _change_audio(self, row: dict[str, Any], name: str, seed: list[int]) -> None:
        def random_for(effect: str, settings: Effect | None) -> np.random.Generator | None:
            """None if the row goes without. Each effect has its own, so that adding one changes no other."""
            if settings is None:
                return None
            random = np.random.default_rng([*seed, xxhash.xxh32_intdigest(effect.encode())])
            return random if random.random() < settings.probability else None

        settings = self._settings
        samples = to_float32(np.asarray(row[columns.AUDIO])).astype(np.float32, copy=False)
        if random := random_for("reverb", settings.reverb):
            row["row.reverb"], response = self._sources["reverb"].draw(random)
            samples = _reverberated(samples, to_float32(response))
        speech = samples
        for effect, entry in settings.sources.items():
            if isinstance(entry, NoiseSettings) and (random := random_for(effect, entry)):
                snr = random.uniform(*entry.snr)
                source, noise = _noise_segment(self._sources[effect], len(samples), random)
                if source is not None:
                    row[f"row.{effect}"], row[f"row.{effect}.snr"] = source, snr
                    samples = with_noise(samples, noise, snr, level(speech))
        if settings.gain and (random := random_for("gain", settings.gain)):
            row["row.gain"] = decibels = random.uniform(*settings.gain.db)
            samples = samples * np.float32(10 ** (decibels / 20))
        for number, hook in enumerate(self._hooks):
            if random := random_for(f"hook.{number}", Effect()):
                samples = hook(samples, self._rate, random, name)
        if settings.spec_augment and (random := random_for("spec_augment", settings.spec_augment)):
            masks = Masks.draw(settings.spec_augment, len(samples) / self._rate, random)
            if self._masks_features:
                row[MASKS] = masks
            else:
                samples = masks.on_waveform(samples, self._rate)
        row[columns.AUDIO] = samples


def _described(rows: Any, version: str | os.PathLike[str] | None) -> tuple[Version, pa.Table, np.ndarray]:
    """The rows' version, their table, and which of them are for training."""
    if isinstance(rows, Rows):
        found, counts = rows.version, [len(rows.version.rows(split)) for split in rows.splits]
        used = {columns.ID, columns.DURATION, *rows.columns}
        table = rows.table.select([name for name in rows.table.column_names if name in used])
        is_training = np.repeat([found.splits[split]["training"] for split in rows.splits], counts)
    elif version is None or not hasattr(rows, "_indices"):
        raise PrepError("Augmentation takes `Rows`, or a split of `prep.load` with `version=` naming its version.")
    else:
        found, table = open_version(version), rows.data.table
        table = table if rows._indices is None else table.take(rows._indices.column(0))
        ours, held_out = identifiers_of(table), evaluation_identifiers(found)
        is_same = is_among(ours[HASH], held_out[HASH]) | np.asarray(ours[HASH].is_null())
        is_training = ~(is_among(ours[columns.ID], held_out[columns.ID]) & is_same)
    for name in (columns.ID, columns.DURATION):
        if name not in table.column_names:
            raise PrepError(f"The rows have no '{name}', which augmentation needs.")
    return found, table, is_training


def _noise_segment(recordings: Recordings, length: int, random: np.random.Generator) -> tuple[str | None, np.ndarray]:
    """Draw `length` samples that are not all zero, with their recording's name. The name is None for silence."""
    for _ in range(_TRIES):
        name, samples = recordings.draw(random)
        if (noise := looped(samples, length, random)).any():
            return name, noise
    return None, noise


def _reverberated(samples: np.ndarray, response: np.ndarray) -> np.ndarray:
    """Convolve with an impulse response, keeping the length, the level and the timing of the direct path."""
    from scipy.signal import fftconvolve

    delay = int(np.abs(response).argmax())
    wet = fftconvolve(samples, response[: delay + len(samples)])[delay : delay + len(samples)]
    return wet * np.float32(level(samples) / (level(wet) or 1))
