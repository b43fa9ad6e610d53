"""Following one face through a row, with the detector on few frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from prep.media.video.faces import LONGEST_SIDE, Detector
from prep.media.video.frame import Frame, turned
from prep.media.video.mouth import mouth_square
from prep.media.video.resample import Box

# A face is measured in a close-up of this many pixels and crop sides, so that its size in the frame does not matter.
_CLOSE_UP_PIXELS = 128
_CLOSE_UP_SIDES = 3.0
_CONFIDENT = 0.7
# The whole frame is searched this often, in seconds, and whenever the face is lost.
_SEARCH_SECONDS = 1.0
# After a move of this many crop sides, the frames that were passed over are measured too.
_FAST_MOVE = 0.2
# The network finds an upside-down face too, with its eyes for a mouth, but is less sure of it.
_SURELY_UPRIGHT = 0.9
_BETTER_TURN = 0.04


class Detection(NamedTuple):
    confidence: float
    square: np.ndarray
    """The mouth's x and y, and the crop's side."""


@dataclass(frozen=True)
class Track:
    sightings: np.ndarray
    """float32 rows of output position, x, y and side, in order."""
    most_faces: int
    turns: int
    """Quarter turns anticlockwise that put the face upright, where the file does not say so itself."""


def _is_near(one: Detection, other: Detection, sides: float) -> bool:
    return bool(np.linalg.norm(one.square - other.square) <= sides * min(one.square[2], other.square[2]))


class Tracker:
    """A sink whose result is a `Track`."""

    def __init__(self, detector: Detector, every: int, fps: float) -> None:
        self._detector = detector
        self._every = every
        self._search_every = _SEARCH_SECONDS * fps
        self._passed: list[tuple[Frame, range]] = []
        self._due = self._search_due = self._turns_due = 0.0
        self._last: Detection | None = None
        self._is_lost = False
        self._has_company = False
        self._rows: list[tuple[float, ...]] = []
        self._most_faces = 0
        self._turns = 0

    def add(self, frame: Frame, position: int, repeats: int) -> None:
        self._passed.append((frame, range(position, position + repeats)))
        if position + repeats > self._due:
            self._catch_up()
            self._due = position + repeats - 1 + self._every

    def finish(self, last_number: int, is_whole: bool) -> Track:
        if self._passed:
            # One more search if it is half due, for a face that came late.
            self._search_due -= self._search_every / 2
            self._catch_up()
        return Track(np.array(sorted(self._rows), np.float32).reshape(-1, 4), self._most_faces, self._turns)

    def _catch_up(self) -> None:
        """Measure the newest frame, and those before it if much has changed."""
        *between, (frame, places) = self._passed
        self._passed = []
        before = None if self._is_lost else self._last
        now = self._locate(frame, places.start)
        self._record(now, places)
        guesses = [guess for guess in (before, now) if guess]
        if len(guesses) == 1 or (before and now and not _is_near(before, now, _FAST_MOVE)):
            for earlier, its_places in between:
                upright = turned(earlier, self._turns)
                found = next(filter(None, (self._measure(upright, guess) for guess in guesses)), None)
                self._record(found, its_places)
                guesses[0] = found or guesses[0]
        self._is_lost = now is None
        self._last = now or self._last

    def _record(self, detection: Detection | None, places: range) -> None:
        if detection:
            self._rows += [(place, *detection.square) for place in places]

    def _locate(self, frame: Frame, position: int) -> Detection | None:
        upright = turned(frame, self._turns)
        found = self._measure(upright, self._last) if self._last else None
        if found and position < self._search_due:
            return found
        self._search_due = position + self._search_every
        faces = self._search(upright, [found] if found else [])
        if self._last is None and position >= self._turns_due:
            self._turns_due = self._search_due
            faces = self._try_turns(frame, faces) or self._search_closer(frame)
        self._most_faces = max(self._most_faces, len(faces))
        if found is None and self._last and self._has_company:
            # With others in view, a face far from the last one is somebody else.
            return next((face for face in faces if _is_near(face, self._last, 1.5)), None)
        self._has_company = len(faces) > 1
        return found or max(faces, key=lambda face: face.square[2], default=None)

    def _try_turns(self, frame: Frame, faces: list[Detection]) -> list[Detection]:
        def best(found: list[Detection]) -> float:
            return max((face.confidence for face in found), default=0)

        if best(faces) >= _SURELY_UPRIGHT:
            return faces
        others = {turns: self._search(turned(frame, turns)) for turns in (1, 2, 3)}
        turns = max(others, key=lambda each: best(others[each]))
        if best(others[turns]) < max(best(faces) + _BETTER_TURN, _SURELY_UPRIGHT - _BETTER_TURN):
            return faces
        self._turns = turns
        return others[turns]

    def _search_closer(self, frame: Frame) -> list[Detection]:
        """A face that is small in a large frame shows only in a part of it."""
        height, width = frame.size
        faces: list[Detection] = []
        if max(height, width) > 2 * LONGEST_SIDE:
            for down, across in product((0, 0.3, 0.6), repeat=2):
                faces = self._search(frame, faces, Box(across * width, down * height, 0.4 * width, 0.4 * height))
        return faces

    def _search(self, frame: Frame, known: Sequence[Detection] = (), part: Box | None = None) -> list[Detection]:
        """The known faces and all others, each confirmed in a close-up."""
        height, width = frame.size
        scale = LONGEST_SIDE / max(height, width * frame.aspect)
        size = (max(32, round(height * scale)), max(32, round(width * frame.aspect * scale)))
        faces = list(known)
        for guess in self._detect(frame, size, part):
            if not any(_is_near(guess, face, 0.7) for face in faces):
                found = self._measure(frame, guess)
                if found and not any(_is_near(found, face, 0.7) for face in faces):
                    faces.append(found)
        return faces

    def _measure(self, frame: Frame, guess: Detection) -> Detection | None:
        x, y, side = guess.square.tolist()
        height = side * _CLOSE_UP_SIDES
        width = height / frame.aspect
        # The middle of a face lies above its mouth.
        box = Box(x - width / 2, y - side / 3 - height / 2, width, height)
        found = self._detect(frame, (_CLOSE_UP_PIXELS, _CLOSE_UP_PIXELS), box)
        found = [face for face in found if face.confidence >= _CONFIDENT and _is_near(face, guess, 1.0)]
        return min(found, key=lambda face: float(np.linalg.norm(face.square - guess.square)), default=None)

    def _detect(self, frame: Frame, size: tuple[int, int], box: Box | None) -> list[Detection]:
        pixels = np.ascontiguousarray(frame.render(size, True, box)[..., ::-1])
        left, top, width, height = box or (0, 0, frame.size[1], frame.size[0])
        scale = (width / size[1], height / size[0])
        faces = self._detector(pixels)
        detections = [
            Detection(face.confidence, mouth_square(face.lip_points() * scale + (left, top), frame.aspect))
            for face in faces
        ]
        return [detection for detection in detections if detection.square[2] >= 4]
