"""Finding the faces in one frame, and measuring each in a levelled close-up."""

import cmath
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from prep.media.face.detection import Detector
from prep.media.face.mouth import mouth_pose
from prep.media.face.symmetry import refined
from prep.media.video.frame import Frame
from prep.media.video.warp import Warped, roughly

# The longest side, in pixels, at which a whole frame is searched. The network finds faces down to about 12 pixels.
_COARSE = 224
_COARSE_SHRINK, _COARSEST = 1.6, 128
_FINE_SHRINK = 2.5
_FINE_IF_EMPTY = 560
_FINEST = 960
# A face is measured in a close-up of this many pixels and crop sides, so that its size in the frame does not matter.
_CLOSE_UP = (96, 96)
_CLOSE_UP_SIDES = 2.5
_CONFIDENT = 0.7
# The network takes a tilted face for more level than it is. So a close-up that was off by more than these radians,
# this log of the size or these sides is taken again.
_SETTLED = 0.07, 0.15, 0.25
_MOST_CLOSE_UPS = 5
# YuNet's pose against that of 68 landmarks (`benchmarks/faces.py tilt`): the lips' middle lies this many sides
# below its corners of the mouth, and the crop's side is this many times its own.
_LIPS_BELOW_CORNERS = 0.066
_SIDE_RATIO = 1.04
_LEAST_SIDE = 4
# The network finds an upside-down face too, with its eyes for a mouth, but is less sure of it.
_SURELY_UPRIGHT = 0.9
_BETTER_TURN = 0.04
SAME_FACE = 0.7
"""Two poses within this many sides are of one face."""


class Detection(NamedTuple):
    confidence: float
    pose: np.ndarray
    """As from `mouth_pose`."""


def distance(one: np.ndarray, other: np.ndarray) -> float:
    """How far two poses differ in place and size, in crop sides."""
    return math.dist(one[:3].tolist(), other[:3].tolist()) / min(one[2], other[2])


def face_middle(pose: np.ndarray) -> complex:
    """x + yj of the middle of the face, which lies above the mouth."""
    x, y, side, angle = pose.tolist()
    return complex(x, y) - 1j * cmath.rect(side / 3, angle)


def detected_pose(points: np.ndarray) -> np.ndarray:
    """The pose for YuNet's five points."""
    x, y, side, angle = mouth_pose(points).tolist()
    drop = 1j * cmath.rect(side * _LIPS_BELOW_CORNERS, angle)
    return np.array([x + drop.real, y + drop.imag, side * _SIDE_RATIO, angle])


def _best(faces: list[Detection]) -> float:
    return max((face.confidence for face in faces), default=0)


class FaceFinder:
    """Finds faces in the frames of one video."""

    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self._turns = 0

    def search(self, frame: Frame, known: Sequence[np.ndarray] = (), thorough: bool = True) -> list[Detection]:
        """All faces but those at the `known` poses. A `thorough` search finds small faces and turned ones too."""
        longest = max(frame.size[0], frame.size[1] * frame.aspect)
        coarse = min(_COARSE, max(_COARSEST, longest / _COARSE_SHRINK))
        faces = self._search(frame, coarse, self._turns, known)
        if not known and (thorough or faces) and _best(faces) < _SURELY_UPRIGHT:
            others = {turns: self._search(frame, coarse, turns, ()) for turns in range(4) if turns != self._turns}
            turns = max(others, key=lambda each: _best(others[each]))
            if _best(others[turns]) >= max(_best(faces) + _BETTER_TURN, _SURELY_UPRIGHT - _BETTER_TURN):
                self._turns, faces = turns, others[turns]
        fine = min(_FINEST, max(longest / _FINE_SHRINK, 0 if known or faces else min(longest, _FINE_IF_EMPTY)))
        if thorough and fine > 1.25 * _COARSE:
            faces += self._search(frame, fine, self._turns, [*known, *(face.pose for face in faces)])
        return faces

    def measure(self, frame: Frame, guess: np.ndarray) -> Detection | None:
        """The face at about this pose, if its mouth is in the frame."""
        for _ in range(_MOST_CLOSE_UPS):
            view = Warped(frame, face_middle(guess), guess[2] * _CLOSE_UP_SIDES, roughly(guess[3]))
            faces = self._detect(view, view.render(_CLOSE_UP, True))
            faces = [face for face in faces if face.confidence >= _CONFIDENT and distance(face.pose, guess) <= 1]
            if not faces:
                return None
            found = min(faces, key=lambda face: distance(face.pose, guess))
            pose = refined(frame, found.pose)
            # Angles run on past half a turn, so that they can be interpolated.
            turn = math.remainder(pose[3] - guess[3], math.tau)
            pose[3] = guess[3] + turn
            changes = abs(turn), abs(math.log(pose[2] / guess[2])), distance(pose, guess)
            guess = pose
            if all(change <= most for change, most in zip(changes, _SETTLED, strict=True)):
                break
        is_inside = 0 <= pose[0] <= frame.size[1] * frame.aspect and 0 <= pose[1] <= frame.size[0]
        return Detection(found.confidence, pose) if is_inside else None

    def _search(self, frame: Frame, pixels: float, turns: int, known: Sequence[np.ndarray]) -> list[Detection]:
        height, width = frame.size[0], frame.size[1] * frame.aspect
        scale = pixels / max(height, width)
        size = (max(32, round(height * scale)), max(32, round(width * scale)))
        whole = Warped(frame, complex(width, height) / 2, max(height, width), turns * math.pi / 2)
        poses, faces = list(known), []
        for guess in self._detect(whole, np.rot90(frame.render(size, True), turns)):
            if all(distance(guess.pose, pose) > SAME_FACE for pose in poses):
                found = self.measure(frame, guess.pose)
                if found and all(distance(found.pose, pose) > SAME_FACE for pose in poses):
                    poses.append(found.pose)
                    faces.append(found)
        return faces

    def _detect(self, view: Warped, rgb: np.ndarray) -> list[Detection]:
        faces = self._detector(np.ascontiguousarray(rgb[..., ::-1]))
        size = rgb.shape[0], rgb.shape[1]
        found = (Detection(face.confidence, detected_pose(view.to_frame(face.points, size))) for face in faces)
        return [face for face in found if face.pose[2] >= _LEAST_SIDE]
