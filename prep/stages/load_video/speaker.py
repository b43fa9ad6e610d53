"""The steps of `mouth: auto` that choose whose mouth is cropped."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns
from prep.core.extractors import Extracted, RowExtractor
from prep.core.steps import Outcome, Rejection, Stage
from prep.media.lips import correlation, speakers
from prep.media.lips.evidence import speaking_odds
from prep.stages.common.notes import about_file, note
from prep.stages.load_video.mouth import CHOSEN, TRACK, Mouth
from prep.stages.load_video.sync_pools import POOLS, pool, row_starts, shows_several_faces

_FACES = "video.face_matches"
_CONFIDENCE = "video.speaker_confidence"
_X, _Y = "video.speaker_x", "video.speaker_y"
# The probability that a row's audio is not where its recording's was found, or where else it is expected.
_OFF_ITS_RECORDING, _OFF = 0.02, 0.25
# Log odds with which a row's own evidence outweighs that of its pool.
_SPEAKS_FOR_ITSELF = 1.0
_DOUBTFUL = 0.5
_WAY_OUT = "`mouth: {face: largest}` keeps the largest face, whoever speaks"


class CompareFaces(RowExtractor):
    """Compares the lips of each tracked face with the audio, if there is any."""

    version: ClassVar[int] = 4
    progress_label: ClassVar[str] = "finding the speaker"
    measurements: ClassVar[Mapping[str, pa.DataType]] = {_FACES: pa.large_binary()}

    fps: float
    has_audio: bool

    def inputs(self) -> Sequence[str]:
        return (TRACK, columns.AUDIO, columns.SAMPLE_RATE) if self.has_audio else (TRACK,)

    def cached_settings(self) -> dict[str, Any]:
        return {**super().cached_settings(), "correlation": correlation.VERSION}

    def extract(self, values: Mapping[str, Any]) -> Extracted:
        from prep.media.face.tracks import unpack

        audio, rate = values.get(columns.AUDIO), values.get(columns.SAMPLE_RATE, 0)
        return Extracted(
            None, {_FACES: speakers.describe_faces(unpack(values[TRACK]), self.fps, audio, rate).tobytes()}
        )


class ChooseFaces(Stage):
    """Gives each row its tracks, or rejects it. What a row's pool shows of the shift sharpens the choice."""

    fps: float
    mouth: Mouth
    is_trial: bool = False
    """The rows are loaded again, and only then is there anything to say."""

    def reads(self) -> Sequence[str]:
        return (_FACES, columns.FRAMES)

    def writes(self) -> Sequence[str]:
        return (CHOSEN, _FACES, _CONFIDENCE, _X, _Y)

    def run(self, rows: pa.Table) -> Outcome:
        counts = pc.binary_length(rows[_FACES]).to_numpy() // speakers.FACE.itemsize
        faces = np.frombuffer(b"".join(rows[_FACES].to_pylist()), speakers.FACE)
        firsts, owners = counts.cumsum() - counts, np.repeat(np.arange(len(rows)), counts)
        if self.mouth.face == "largest":
            choices = [speakers.Choice([], np.nan) for _ in counts]
            order = np.lexsort((faces["start"], owners))
            for at in order[faces["is_largest"][order]].tolist():
                choices[owners[at]].tracks.append(at - firsts[owners[at]])
        else:
            choices = self._choose(rows, faces, firsts, owners)
        places = np.array(
            [first + at for first, each in zip(firsts.tolist(), choices, strict=True) for at in each.tracks]
        )
        chosen, owners = faces[places], owners[places]
        gaps = speakers.longest_absences(chosen, owners, rows[columns.FRAMES].to_numpy()) / self.fps
        by_length = np.lexsort((chosen["start"] - chosen["stop"], owners))
        longest = chosen[by_length[np.searchsorted(owners, np.arange(len(rows)))]]
        reasons, is_crowded = np.array([choice.reason for choice in choices]), rows[columns.FACES].to_numpy() > 1
        # A score must cover the whole set, and with one face there is nothing to get wrong.
        is_spared = (reasons != "") & ~is_crowded & ~rows[columns.TRAINING].to_numpy()

        def detail(row: int) -> str:
            return about_file(rows, row, f"{choices[row].detail}; {_WAY_OUT}")

        rejections = [
            Rejection((reasons == why) & ~is_spared, why, detail) for why in sorted(set(reasons.tolist()) - {""})
        ]
        rejections.append(self.mouth.reject_gaps(rows, *gaps))
        is_kept = ~np.any([rejection.mask for rejection in rejections], axis=0)
        taken = "largest in each shot" if self.mouth.face == "largest" else "one that speaks"
        confidence = np.array([choice.confidence for choice in choices])
        is_doubtful = is_kept & ~is_spared & (confidence < _DOUBTFUL)
        notes = [
            *note(rows, is_doubtful, f"are too short to confirm that their face speaks (see {_CONFIDENCE})"),
            *note(rows, is_kept & is_crowded, f"show several faces, of which the {taken} was followed"),
            *note(rows, is_kept & is_spared, "of evaluation splits were kept though their lips do not match the audio"),
        ]
        written = {
            CHOSEN: pa.array([choice.tracks for choice in choices], pa.list_(pa.int32())),
            _CONFIDENCE: pa.array(confidence.round(3), from_pandas=True),
            _X: longest["x"].copy(),
            _Y: longest["y"].copy(),
            _FACES: pa.nulls(len(rows), pa.large_binary()),
        }
        return Outcome(written, rejections, notes=() if self.is_trial else notes)

    def _choose(
        self, rows: pa.Table, faces: np.ndarray, firsts: np.ndarray, owners: np.ndarray
    ) -> list[speakers.Choice]:
        seconds = rows[columns.FRAMES].to_numpy() / self.fps
        stillness = speakers.stillness_odds(faces, self.fps)
        is_moving = stillness > -1
        pooled = pool(rows, faces["match"][is_moving], owners[is_moving], seconds)
        offsets = np.nan_to_num(pooled.offset)
        elsewhere = np.where(pooled.pool == POOLS.index("recording"), _OFF_ITS_RECORDING, _OFF)
        odds = speaking_odds(faces["match"], offsets[owners], elsewhere[owners]) + stillness
        starts, has_company = row_starts(rows), shows_several_faces(rows)
        ends, first_odds = np.append(firsts[1:], len(faces)), odds[firsts]
        choices = [speakers.Choice([0], each) for each in np.exp(-np.logaddexp(0, -first_odds)).tolist()]
        # Most rows have one face that plainly speaks, and need no closer look.
        is_plain = (ends - firsts == 1) & (first_odds >= _SPEAKS_FOR_ITSELF) & ~speakers.is_silent(faces)[firsts]
        is_plain &= faces["lapse"][firsts] < speakers.LAPSES
        for row in np.flatnonzero(~is_plain).tolist():
            own, own_odds, at = faces[firsts[row] : ends[row]], odds[firsts[row] : ends[row]], slice(row, row + 1)
            choice = speakers.choose_speaker(own, own_odds, self.fps, self.mouth.max_gap, starts[row])
            if not choice.reason and not np.isnan(choice.confidence):
                # Shots or rows that are each too short to judge may add up to a voice-over.
                whole = own_odds[choice.tracks[0]]
                if len(choice.tracks) > 1:
                    whole = speaking_odds(own["match"][choice.tracks].sum(axis=0)[None], offsets[at], elsewhere[at])[0]
                if whole < speakers.least_odds(seconds[row]):
                    choice = choice._replace(reason="no_speaker", detail=speakers.UNMATCHED)
                elif pooled.is_unrelated[row] and whole < _SPEAKS_FOR_ITSELF:
                    detail = f"over this and the other rows of its recording or source, {speakers.UNMATCHED}"
                    choice = choice._replace(reason="no_speaker", detail=detail)
                elif has_company[row] and whole < 0:
                    # Someone else is there to have said it, so a short row has no benefit of the doubt.
                    span = f"from {starts[row]:.1f} to {starts[row] + seconds[row]:.1f} s"
                    detail = f"{span}, the lips match the audio poorly, and the recording shows other people"
                    choice = choice._replace(reason="no_speaker", detail=detail)
            choices[row] = choice
        return choices
