"""Telling which of a row's faces is the speaker's."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from prep.media.face.mouth import longest_gap
from prep.media.face.tracks import Track, largest
from prep.media.lips.correlation import audio_signals, correlate, excerpt, lip_changes, lip_signals, smoothed
from prep.media.lips.evidence import LAGS, RATE, best_lag, best_stretch

FACE = np.dtype(
    [
        ("start", "<i4"),  # frames
        ("stop", "<i4"),
        ("hole", "<i4"),  # the most frames in a row that it is out of view
        ("hole_start", "<i4"),
        ("is_largest", "?"),
        ("x", "<f4"),  # the mouth's usual place in the source, in pixels
        ("y", "<f4"),
        ("side", "<f4"),  # of its crop
        ("motion", "<f4"),  # of the lips while the audio is active, in pixels of a view for each step
        ("power", "<f4"),  # the audio signals' power while it is in view; that of the whole row is 1
        ("outdone", "<f4"),  # the log odds that another face speaks for some of its time
        ("lapse", "<f4"),  # the log odds that for some of its time no face speaks
        ("match", "<f4", LAGS + 1),
    ]
)
"""What is kept of a track."""

# Lips that move this much may be speaking. Each halving below it counts against them by these log odds.
_SPEAKING_MOTION, _PER_HALVING = 0.12, 4.0
_STILL_SECONDS = 2.0  # for less time, stillness counts for less
# The log odds that a face which keeps its place over a cut keeps its role too, and how far it may move, in sides.
_SAME_ROLE, _SAME_PLACE = 3.5, 0.6
_STILL_MOTION = 0.7 * _SPEAKING_MOTION
_SILENCE, _SPEECH = 0.1, 0.5  # shares of the power of the row's audio
UNMATCHED = "no lips can be matched with the audio: it may be a voice-over, or shifted by over 1.5 s (see av_offset)"
# Log odds. A short stretch proves little either way, so a face that is alone in it has the benefit of the doubt.
_SECONDS, _LEAST_ODDS = (3.5, 6.0), (-3.0, 1.0)
_CLEAR = 2.2
_ALSO_SPEAKS, _TAKES_A_TURN, LAPSES = 4.0, 5.0, 3.5
_LAPSE_SECONDS = 2.5  # the shortest that is looked for


class Choice(NamedTuple):
    tracks: list[int]
    """In order of time."""
    confidence: float
    reason: str = ""
    """Why the row has no speaker, if it has none."""
    detail: str = ""


def describe_faces(tracks: Sequence[Track], fps: float, samples: np.ndarray | None, rate: int) -> np.ndarray:
    """A `FACE` for each track."""
    faces, largest_ones = np.zeros(len(tracks), FACE), largest(tracks)
    audio = np.zeros((1, 3)) if samples is None else audio_signals(samples, rate)
    power, signals = np.square(audio).sum(axis=1, keepdims=True), []
    # Wide enough for audio that is shifted.
    near_power = smoothed(power, RATE / 2)
    for face, track in zip(faces, tracks, strict=True):
        start, stop = track.positions[0], track.positions[-1] + 1
        motion = np.zeros((stop - start, track.lips.shape[1]))
        motion[track.positions - start] = track.lips
        changes, first = lip_changes(motion, fps), round(start * RATE / fps)
        signals.append((first, lips := lip_signals(changes)))
        hole = longest_gap(track.positions - start, stop - start)
        face["start"], face["stop"], face["hole"], face["hole_start"] = start, stop, len(hole), start + hole.start
        face["is_largest"] = any(track is other for other in largest_ones)
        face["x"], face["y"], face["side"] = track.poses[:, :3].mean(axis=0)
        face["match"] = correlate(lips, audio, first)
        # Less its slow part, which a zoom or a turn of the head gives too.
        opening = changes[:, :1] + changes[:, 2:3] - changes[:, 1:2]
        weights = excerpt(near_power, first, len(lips)) + 1e-3
        opening -= smoothed(opening, 4.0)
        face["motion"] = np.sqrt(np.average(np.square(opening), weights=weights))
        if len(lips) >= 2 * _LAPSE_SECONDS * RATE:
            face["lapse"] = _lapse(lips, opening[:, 0], excerpt(audio, first + best_lag(face["match"]), len(lips)))
    # Where the audio is shifted, a shot that shows a pause must not be charged with the speech beside it.
    lag = best_lag(faces["match"].sum(axis=0))
    faces["power"] = [excerpt(power, first + lag, len(lips)).mean() for first, lips in signals]
    moving = np.flatnonzero(faces["motion"] > _SPEAKING_MOTION / 2).tolist()
    for one in moving:
        first, lips = signals[one]
        rivals = [signals[other] for other in moving if other != one and _overlap(faces[one], faces[other])]
        heard = excerpt(audio, first + best_lag(faces["match"][one]), len(lips)) if rivals else lips
        gains = (((excerpt(theirs, first - start, len(lips)) - lips) * heard).sum(axis=1) for start, theirs in rivals)
        faces["outdone"][one] = max(map(best_stretch, gains), default=0)
    return faces


def _lapse(lips: np.ndarray, opening: np.ndarray, audio: np.ndarray) -> float:
    """The log odds that in some stretch another speaks: the lips rest, or match far less than elsewhere."""
    power = np.square(audio).sum(axis=1)
    terms = [(lips * audio).sum(axis=1), np.square(lips).sum(axis=1) * power, power, np.square(opening) * power]
    sums = np.pad(np.cumsum(terms, axis=1), ((0, 0), (1, 0)))
    total, total_variance = sums[:2, -1] + 1e-6
    odds, width = 0.0, int(_LAPSE_SECONDS * RATE)
    while width <= len(lips) - _LAPSE_SECONDS * RATE:
        product, variance, heard, moved = sums[:, width:] - sums[:, :-width] + 1e-6
        # The likelihood ratio of a match outside the stretch only, against one throughout.
        outside = np.square((total - product).clip(0)) / (total_variance - variance).clip(1)
        rests = _stillness(np.sqrt(moved / heard))[heard >= _LAPSE_SECONDS * RATE]
        odds = max(odds, (outside.max() - total**2 / total_variance) / 2, -rests.min(initial=0))
        width += width // 3
    return odds


def _stillness(motion: np.ndarray) -> np.ndarray:
    return _PER_HALVING * np.log2(np.clip(motion / _SPEAKING_MOTION, 1 / 16, 1))


def _overlap(one: np.void, other: np.void) -> bool:
    return bool(one["start"] < other["stop"] and other["start"] < one["stop"])


def stillness_odds(faces: np.ndarray, fps: float) -> np.ndarray:
    """The log odds against each face for moving its lips too little to speak."""
    share = np.minimum((faces["stop"] - faces["start"] - 1) / fps / _STILL_SECONDS, 1)
    return share * _stillness(faces["motion"])


def _across_cuts(faces: np.ndarray, odds: np.ndarray) -> np.ndarray:
    """Each face's log odds, with what the same place showed in the shots before and after: jump cuts are common."""
    order, links = np.argsort(faces["start"], kind="stable").tolist(), []
    is_free = np.ones(len(faces), bool)
    for one in order:
        face = faces[one]
        change = np.hypot(faces["x"] - face["x"], faces["y"] - face["y"]) + np.abs(faces["side"] - face["side"])
        is_before = is_free & (faces["stop"] <= face["start"]) & (change < _SAME_PLACE * face["side"])
        if is_before.any():
            links.append((before := int(np.where(is_before, faces["stop"], -1).argmax()), one))
            is_free[before] = False
    total = odds.copy()
    for steps in (links, [(after, before) for before, after in reversed(links)]):
        carried = np.zeros(len(faces))
        for source, target in steps:
            known = odds[source] + carried[source]
            carried[target] = np.logaddexp(known + _SAME_ROLE, 0) - np.logaddexp(known, _SAME_ROLE)
        total += carried
    return total


def least_odds(seconds: np.ndarray | float) -> np.ndarray:
    """The log odds that a face needs, to pass for the speaker of this many seconds."""
    return np.asarray(np.interp(seconds, _SECONDS, _LEAST_ODDS))


def is_silent(faces: np.ndarray) -> np.ndarray:
    """Whether there is next to no audio while each is in view."""
    return faces["power"] < _SILENCE


def longest_absences(faces: np.ndarray, owners: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """For each row of so many `frames`, the start and length of the longest run with none of its faces: (2, rows).

    The faces are in order of row and time.
    """
    is_first, is_last = np.diff(owners, prepend=-1) > 0, np.diff(owners, append=len(frames)) > 0
    last_seen = np.where(is_first, 0, np.roll(faces["stop"], 1))
    starts = np.concatenate([last_seen, faces["hole_start"], faces["stop"]])
    gaps = np.concatenate([faces["start"] - last_seen, faces["hole"], (frames[owners] - faces["stop"]) * is_last])
    longest = np.lexsort((-gaps, np.tile(owners, 3)))[3 * np.flatnonzero(is_first)]
    return np.stack([starts[longest], gaps[longest]])


def choose_speaker(faces: np.ndarray, odds: np.ndarray, fps: float, max_gap: float, offset: float) -> Choice:
    """One face for each part of a row, given each one's log odds of speaking. Parts up to `max_gap` may have none.

    The row starts `offset` seconds into its file.
    """
    chosen: list[int] = []
    confidence, fault = 1.0, ("", "")
    silent = is_silent(faces)
    # A cut to a still face while speech goes on is a reaction shot, wherever that face sits.
    listens = (faces["motion"] < _STILL_MOTION) & (faces["power"] > _SPEECH) & (odds < -1) & (len(faces) > 1)
    odds = np.where(listens, odds, _across_cuts(faces, odds)) if len(faces) > 1 else odds
    for one in np.lexsort((~faces["is_largest"], -odds)).tolist():
        face = faces[one]
        if any(_overlap(face, faces[other]) for other in chosen):
            continue
        start, stop = face["start"] / fps, face["stop"] / fps
        # A face that only flits by is no rival.
        shared = np.minimum(faces["stop"], face["stop"]) - np.maximum(faces["start"], face["start"])
        is_rival = shared / fps > min(max_gap, (stop - start) / 2)
        is_rival[one] = False
        best_rival = odds.max(where=is_rival, initial=-np.inf)
        problem = None
        if not silent[one]:
            problem = _problem(face, odds[one], best_rival, stop - start, listens[one])
        elif silent.all() and odds[one] - best_rival < _CLEAR:
            problem = "ambiguous_speaker", "there is no audio to tell the faces apart"
        if problem and stop - start <= max_gap and chosen:
            continue
        if problem and not fault[0]:
            fault = problem[0], f"from {offset + start:.1f} to {offset + stop:.1f} s, {problem[1]}"
        chosen.append(one)
        if not silent[one]:
            confidence = min(confidence, float(np.exp(odds[one] - np.logaddexp.reduce([0, odds[one], best_rival]))))
    return Choice(sorted(chosen, key=lambda one: faces["start"][one]), np.nan if silent.all() else confidence, *fault)


def _problem(face: np.void, odds: float, best_rival: float, seconds: float, listens: bool) -> tuple[str, str] | None:
    if listens or odds < least_odds(seconds):
        is_still = face["motion"] < _STILL_MOTION and best_rival == -np.inf
        return "no_speaker", "the lips hardly move, as in a photograph or a listener" if is_still else UNMATCHED
    chances = np.log(max(seconds / 6, 1))  # a longer shot has more stretches that mislead
    if best_rival > _ALSO_SPEAKS or face["outdone"] > _TAKES_A_TURN + chances:
        return "ambiguous_speaker", "more than one face moves with the audio, as when speakers take turns"
    if odds - best_rival < _CLEAR:
        return "ambiguous_speaker", "no face matches the audio clearly better than another"
    if face["lapse"] > LAPSES + chances:
        return "no_speaker", "the lips move with only part of the audio, as when someone out of view speaks too"
    return None
