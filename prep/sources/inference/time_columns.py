"""Which columns place a row in its recording, and in what unit. Names suggest it, and the media confirms it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from prep.core.errors import PrepError
from prep.core.spans import END_TOLERANCE
from prep.sources.inference.doubts import Doubt, choice
from prep.sources.media_length import length_of
from prep.sources.records import Records
from prep.sources.roles import PER_SECOND, TIME_ROLES, time_spellings, unit_in
from prep.sources.rows.spans import SAMPLE_RATES
from prep.sources.spec import Source
from prep.sources.tabular.numbers import rough_seconds
from prep.sources.tabular.tables import trimmed

ROWS = 200
_PROBED_FILES, _TRIED_FILES = 4, 12
# Seconds. Most rows are shorter, so their manifests are read without a look at the media.
_LONG_ROW = 60
# Characters a second. Speech has about fifteen.
_SPARSE_TEXT, _DENSE_TEXT = 0.5, 40
_UNIT_NAMES = {"cs": "hundredths of a second", "ms": "milliseconds", "us": "microseconds", "samples": "samples"}

Media = tuple[str | None, str | None]
"""A file and its member."""


@dataclass
class TimeColumns:
    """The columns of times and their unit, decided on a manifest's first rows for all its batches."""

    source: Source
    roles: dict[str, str | None] = field(default_factory=dict)
    """Where the data overrules the usual names."""
    per_second: float | None = None
    """Of the columns whose names give no unit."""
    doubts: list[Doubt] = field(default_factory=list)

    def __post_init__(self) -> None:
        if unit := self.source.time_unit:
            self.per_second = PER_SECOND.get(unit) or self.source.sample_rate

    def divisor(self, records: Records, name: str) -> float | None:
        """What turns the column into seconds, if its name or the source says."""
        unit = unit_in(name) or self.source.time_unit
        if unit == "samples" and not self.source.sample_rate:
            raise PrepError(f"{records.file}: '{name}' counts samples. Give their `sample_rate:` on the source.")
        return (PER_SECOND.get(unit) or self.source.sample_rate) if unit else self.per_second

    def decide(
        self,
        records: Records,
        roles: Mapping[str, str],
        chosen: Mapping[str, str | None],
        media: Callable[[], list[Media]],
    ) -> None:
        """Find the columns of times and their unit. `media` gives the media of the first `ROWS` rows."""
        spelled = time_spellings(records.fields, roles, chosen)
        usual = {role: roles[role] for role in TIME_ROLES if role in roles}
        if not (usual or spelled):
            return
        sample = _Sample(records, media)
        if spelled and self._are_segments(sample, usual | spelled, "offset" in spelled, roles.get("text")):
            self.roles |= spelled
            usual |= spelled
            names = " and ".join(f"'{name}'" for name in spelled.values())
            records.notes.append(f"{records.file.name}: its rows are segments, placed by {names}.")
        elif "offset" in usual and "offset" not in chosen and self._are_cut(sample, usual):
            self.roles |= {"offset": None, "end": None}
            records.notes.append(
                f"{records.file.name}: each file is as long as its segment, so it is already cut, and "
                f"'{usual['offset']}' only passes through. {choice(offset=usual['offset'])} cuts it again."
            )
            usual = {role: name for role, name in usual.items() if role == "duration"}
        if self.per_second is None:
            self._find_unit(sample, usual, roles.get("text"))

    def _span(self, sample: "_Sample", roles: Mapping[str, str], unit: float = 1) -> tuple[np.ndarray, np.ndarray]:
        """Starts and lengths, if the columns that name no unit have this many to a second."""

        def seconds(role: str) -> np.ndarray:
            if role not in roles:
                return np.full(sample.count, np.nan)
            named = unit_in(roles[role]) or self.source.time_unit or ""
            rate = self.source.sample_rate or 16000
            return sample.times(roles[role]) / (PER_SECOND.get(named, rate) if named else unit)

        starts = seconds("offset")
        return starts, seconds("end") - starts if "end" in roles else seconds("duration")

    def _are_segments(self, sample: "_Sample", roles: Mapping[str, str], is_start_new: bool, text: str | None) -> bool:
        """Whether unusually named times place segments. They as often tell where a clip was cut from, or a date."""
        starts, lengths = self._span(sample, roles)
        valid = (starts >= 0) & (lengths > 0)
        if 2 * valid.sum() < np.isfinite(starts).sum() or not valid.any():
            return False
        rows = np.flatnonzero(valid).tolist()
        files = [sample.media[row] for row in rows]
        if not is_start_new or len(set(zip(files, starts[rows].tolist(), strict=True))) > len(set(files)):
            return True
        probed = list(islice(sample.probed(valid), _PROBED_FILES))
        for unit in (1, 1000):
            starts, lengths = self._span(sample, roles, unit)
            if all(abs(lengths[row] - seconds) <= END_TOLERANCE for row, seconds in probed):
                return False
            if all(starts[row] + lengths[row] <= seconds + END_TOLERANCE for row, seconds in probed):
                # Phone numbers or the corners of a box may fit too, but leave no time for the words.
                has_time = not text or np.median(sample.characters(text)[valid] / lengths[valid]) < _DENSE_TEXT
                return bool(has_time) and any(lengths[row] > END_TOLERANCE for row, _ in probed)
        return False

    def _are_cut(self, sample: "_Sample", roles: Mapping[str, str]) -> bool:
        """Whether each file is as long as its segment, and so is already cut."""
        starts, lengths = self._span(sample, roles)
        later = (starts > 2 * END_TOLERANCE) & (lengths > 0)
        if later.sum() < 3 or len(set(sample.media)) < sample.count:
            return False
        matching = 0
        for row, seconds in islice(sample.probed(later), _PROBED_FILES):
            if abs(lengths[row] - seconds) > END_TOLERANCE:
                return False
            matching += 1
        return matching >= 3

    def _find_unit(self, sample: "_Sample", roles: Mapping[str, str], text: str | None) -> None:
        """Where rows would be very long in seconds, find the unit from the media or raise a doubt."""
        bare = [name for name in roles.values() if not unit_in(name)]
        starts, lengths = self._span(sample, roles)
        known = lengths > 0
        if not bare or not known.any() or np.median(lengths[known]) < _LONG_ROW:
            return
        if "end" in roles and (self.source.sample_rate or self._duration_gives_unit(sample, roles, lengths)):
            return
        density = np.nanmedian(sample.characters(text)[known] / lengths[known]) if text else 0
        if density >= _SPARSE_TEXT:
            return
        probed: list[tuple[int, float]] = []
        for row, seconds in islice(sample.probed(known), _PROBED_FILES):
            # Long rows are common, and counting the samples of one long file is enough.
            if not probed and np.nan_to_num(starts[row]) + lengths[row] <= 1.5 * seconds:
                return
            probed.append((row, seconds))
        where = f"{sample.records.file}:{sample.records.lines[known.argmax()]}"
        names = " and ".join(f"'{name}'" for name in bare)
        if probed and np.isnan(starts).all():
            self._unit_of_files(sample.records, np.array([lengths[row] / seconds for row, seconds in probed]), names)
        elif probed:
            self._doubt_segments(sample, roles, probed, f"{where}: as seconds, {names} reach far past the file's end")
        elif 0 < density < _SPARSE_TEXT / 10:
            self.doubts.append(
                Doubt(
                    f"{where}: as seconds, {names} make rows of {np.median(lengths[known]):,.0f} s, which is far too "
                    "long for their transcripts. Give the unit on the source, as in `time_unit: ms` or `time_unit: s`."
                )
            )

    def _duration_gives_unit(self, sample: "_Sample", roles: Mapping[str, str], lengths: np.ndarray) -> bool:
        if "duration" not in roles:
            return False
        stated = self._span(sample, {"duration": roles["duration"]})[1]
        return bool((lengths > 100 * stated).any())

    def _unit_of_files(self, records: Records, ratios: np.ndarray, names: str) -> None:
        """Find the unit of durations from their ratios to the whole files' lengths."""
        units = {PER_SECOND[unit]: _UNIT_NAMES[unit] for unit in ("cs", "ms", "us")}
        for per_second, unit in (units | {rate: f"samples at {rate:,} Hz" for rate in SAMPLE_RATES}).items():
            if np.mean(np.abs(ratios / per_second - 1) < 0.04) > 0.5:
                self.per_second = per_second
                records.notes.append(f"{records.file.name}: {names} counts {unit}, as the files' lengths show.")
                return
        if np.median(ratios) > 10:
            self.doubts.append(
                Doubt(
                    f"{records.file}: {names} is {np.median(ratios):,.0f} times the files' length in seconds. Give its "
                    f"`time_unit:` on the source, or leave it out with {choice(duration=None)}."
                )
            )

    def _doubt_segments(
        self, sample: "_Sample", roles: Mapping[str, str], probed: list[tuple[int, float]], cause: str
    ) -> None:
        """Ask for the unit of segments. Those that fit in one unit fit in every smaller one too."""
        fitting = []
        for unit in _UNIT_NAMES:
            rate = PER_SECOND.get(unit) or self.source.sample_rate or 48000
            starts, lengths = self._span(sample, roles, rate)
            fits = all(
                starts[row] + lengths[row] <= seconds + END_TOLERANCE
                for first, seconds in probed
                for row in np.flatnonzero(lengths > 0).tolist()
                if sample.media[row] == sample.media[first]
            )
            if fits and 0.1 <= np.median(lengths[lengths > 0]) < _LONG_ROW:
                fitting.append(unit)
        options = [
            f"`time_unit: {unit}`{' and their `sample_rate:`' * (unit == 'samples')} for {_UNIT_NAMES[unit]}"
            for unit in fitting or ("ms", "samples")
        ]
        setting = {"time_unit": fitting[0]} if fitting in (["ms"], ["cs"]) else {}
        self.doubts.append(Doubt(f"{cause}. Give their unit on the source: {', or '.join(options)}.", setting))


class _Sample:
    """A batch's first rows."""

    def __init__(self, records: Records, media: Callable[[], list[Media]]) -> None:
        self.records, self.count, self._find = records, min(len(records), ROWS), media
        self._media: list[Media] | None = None
        self._times: dict[str, np.ndarray] = {}

    @property
    def media(self) -> list[Media]:
        self._media = self._media or self._find()
        return self._media

    def times(self, name: str) -> np.ndarray:
        if name not in self._times:
            self._times[name] = rough_seconds(self.records.fields[name][:ROWS], self.records.decimal)
        return self._times[name]

    def characters(self, name: str) -> np.ndarray:
        return np.array([len(text or "") for text in trimmed(self.records.fields[name][:ROWS]).to_pylist()])

    def probed(self, among: np.ndarray) -> Iterator[tuple[int, float]]:
        """For some files, the last of these rows in each, and the file's seconds."""
        last = {self.media[row]: row for row in np.flatnonzero(among).tolist()}
        for media, row in islice(last.items(), _TRIED_FILES):
            if seconds := length_of(*media):
                yield row, seconds
