"""Following every face through a row, shot by shot, with the detector on few frames."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from prep.media.face.cuts import ComparedFrame, CutDetector
from prep.media.face.detection import Detector
from prep.media.face.mouth import CUT_ZOOM
from prep.media.face.search import SAME_FACE, FaceFinder, distance
from prep.media.face.tracks import Track
from prep.media.video.frame import Frame
from prep.media.video.warp import Warped

VIEW_PIXELS = 32
Meter = Callable[[np.ndarray], np.ndarray]
"""From uint8 grey views of one mouth in consecutive frames, to a row of numbers for each but the first."""

# Seconds between searches of the whole frame, and between thorough ones while a face is in view.
_SEARCH_SECONDS = 1.0
_THOROUGH_SECONDS = 3.0
# Frames wait for the next search, so that a new face can be followed back to its entry. They may have this many pixels.
_MOST_HELD_PIXELS = 1 << 26
# After a move of this many crop sides, the frames that were passed over are measured too.
_FAST_MOVE = 0.2
# A lost face is looked for at its place for these seconds. A new one within these sides of it is the same.
_PATIENCE = 1.0
_RETURN = 1.5
# A view takes on this share of each change in its pose, so that the detector's jitter is not taken for speech.
_VIEW_AGILITY = np.array([0.5, 0.5, 0.1, 0.1])
# A view keeps a tilt of up to these radians, since one that is not turned takes half the time.
_VIEW_TILT = 0.15


class Tracked(NamedTuple):
    tracks: list[Track]
    most_faces: int
    turns: int
    """Quarter turns anticlockwise that put most faces upright, where the file does not say so itself."""


@dataclass(eq=False)
class _Face:
    """A track in the making."""

    shot: int
    pose: np.ndarray
    """Where it was last seen."""
    last: int
    """When it was last seen."""
    held: dict[int, np.ndarray] = field(default_factory=dict)
    """Its poses in the held frames, by their first positions."""
    parts: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = field(default_factory=list)
    """Positions, poses and lip motion in the frames that were let go."""
    view: tuple[int, np.ndarray, np.ndarray] | None = None
    """The position after its last view, and that view's pose and pixels."""

    def see(self, poses: dict[int, np.ndarray]) -> None:
        self.held.update(poses)
        if poses:
            self.last = max(poses)
            self.pose = poses[self.last]


class Tracker:
    """A sink whose result is `Tracked`."""

    def __init__(self, detector: Detector, every: int, fps: float, meter: Meter) -> None:
        self._finder = FaceFinder(detector)
        self._every = every
        self._fps = fps
        self._meter = meter
        self._cuts = CutDetector()
        self._held: list[ComparedFrame] = []
        self._passed: list[ComparedFrame] = []
        self._faces: list[_Face] = []
        self._open: list[_Face] = []
        """The faces that no cut has ended."""
        self._in_view: list[_Face] = []
        self._shots = [0]
        self._end = 0
        self._searched = np.zeros(1)
        """The thumbnail of the frame that was last searched."""
        self._due = self._search_due = self._thorough_due = 0.0

    def add(self, frame: Frame, position: int, repeats: int) -> None:
        self._end = position + repeats
        for shown in self._cuts.add(frame, range(position, self._end)):
            self._take(shown)

    def finish(self, last_number: int, is_whole: bool) -> Tracked:
        for shown in self._cuts.drain():
            self._take(shown)
        self._flush()
        stops = [*self._shots[1:], self._end]
        tracks = [
            Track(range(self._shots[face.shot], stops[face.shot]), *map(np.concatenate, zip(*face.parts, strict=True)))
            for face in self._faces
        ]
        if not tracks:
            return Tracked([], 0, 0)
        turns = np.concatenate([np.round(track.poses[:, 3] / (np.pi / 2)).astype(int) % 4 for track in tracks])
        crowds = np.bincount(np.concatenate([track.positions for track in tracks]))
        return Tracked(tracks, int(crowds.max()), int(np.bincount(turns).argmax()))

    def _take(self, shown: ComparedFrame) -> None:
        is_cut = shown.is_cut()
        if is_cut or any(shown.is_cut(face.pose) for face in self._in_view):
            self._cut(shown, is_cut)
        self._held.append(shown)
        self._passed.append(shown)
        if shown.places.stop > self._due:
            self._catch_up()

    def _cut(self, shown: ComparedFrame, is_whole: bool) -> None:
        """End the faces that change here. One that does not, beside a new slide or in its own tile, goes on."""
        self._flush()
        changed = [face for face in self._in_view if shown.is_cut(face.pose)]
        if (is_whole and changed) or len(changed) == len(self._in_view):
            changed = self._open
            self._shots.append(shown.places.start)
        self._open = [face for face in self._open if face not in changed]
        self._in_view = [face for face in self._in_view if face not in changed]
        self._due = self._search_due = 0
        if changed or not self._in_view:
            self._thorough_due = 0
        shown.forget_change()

    def _flush(self) -> None:
        """Deal with all frames so far. A search that is half due is made, for a face that came late."""
        if self._held:
            self._search_due -= _SEARCH_SECONDS * self._fps / 2
            self._catch_up()
            self._release_frames()

    def _catch_up(self) -> None:
        """Follow the faces up to the newest frame, and look for others there."""
        newest = self._held[-1]
        now, (height, width) = newest.places.start, newest.frame.size
        self._due = newest.places.stop - 1 + self._every
        followed, self._in_view = self._in_view, []
        for face in followed:
            face.see(self._follow(face.pose, face.last, self._passed, self._in_view))
            self._in_view += [face] * (face.last == now)
        self._passed = []
        lost = [face for face in self._open if 0 < now - face.last <= _PATIENCE * self._fps]
        for face in lost:
            if found := self._finder.measure(newest.frame, face.pose):
                self._admit(found.pose)
        is_due = now >= self._search_due or len(self._held) * height * width > _MOST_HELD_PIXELS
        poses = [face.pose for face in self._in_view]
        is_thorough = is_due and (now >= self._thorough_due or not poses)
        is_missing = not poses or any(face.last < now for face in followed)
        if is_thorough or is_missing or (is_due and newest.has_changed_since(self._searched, poses)):
            self._searched = newest.thumbnail
            if is_thorough:
                self._thorough_due = now + _THOROUGH_SECONDS * self._fps
            for found in self._finder.search(newest.frame, poses, is_thorough):
                self._admit(found.pose)
        if is_due:
            self._search_due = now + _SEARCH_SECONDS * self._fps
            self._release_frames()

    def _follow(
        self, pose: np.ndarray, start: int, frames: Sequence[ComparedFrame], others: Sequence[_Face]
    ) -> dict[int, np.ndarray]:
        """The poses in `frames` of a face that has `pose` at `start`, until it is lost. Time may run either way."""

        def measure(shown: ComparedFrame, guess: np.ndarray) -> np.ndarray | None:
            found = self._finder.measure(shown.frame, guess)
            taken = (other.held[at] for other in others if (at := shown.places.start) in other.held)
            return found.pose if found and all(distance(found.pose, each) > SAME_FACE for each in taken) else None

        positions = [shown.places.start for shown in frames]
        if len(frames) > 1 and (end := measure(frames[-1], pose)) is not None and distance(pose, end) <= _FAST_MOVE:
            return {at: pose + (end - pose) * (at - start) / (positions[-1] - start) for at in positions}
        poses = {}
        for at, shown in zip(positions, frames, strict=True):
            if (found := measure(shown, pose)) is None:
                break
            poses[at] = pose = found
        return poses

    def _admit(self, pose: np.ndarray) -> None:
        """Follow a face in the newest frame back to where it entered, and join it to one that was lost there."""
        if any(distance(pose, face.pose) <= SAME_FACE for face in self._in_view):
            return
        *earlier, newest = self._held
        first = newest.places.start
        poses = {first: pose}
        while earlier:
            frames, earlier = earlier[: -self._every - 1 : -1], earlier[: -self._every]
            found = self._follow(poses[first], first, frames, self._open)
            poses.update(found)
            first = min(poses)
            if len(found) < len(frames):
                break
        pose = poses[first]
        lost = [
            face
            for face in self._open
            if face.last < first
            and distance(pose, face.pose) <= _RETURN
            and 1 / CUT_ZOOM < pose[2] / face.pose[2] < CUT_ZOOM
        ]
        face = min(lost, key=lambda face: distance(pose, face.pose), default=None)
        if face is None:
            face = _Face(len(self._shots) - 1, pose, first)
            self._faces.append(face)
            self._open.append(face)
        face.see(poses)
        self._in_view.append(face)

    def _release_frames(self) -> None:
        """Measure the lips in the held frames, where no more faces can turn up."""
        for face in self._open:
            is_seen = [shown.places.start in face.held for shown in self._held]
            for start, stop in np.flatnonzero(np.diff([False, *is_seen, False])).reshape(-1, 2):
                self._measure_lips(face, self._held[start:stop])
            face.held = {}
        self._held = []

    def _measure_lips(self, face: _Face, run: list[ComparedFrame]) -> None:
        poses = [face.held[shown.places.start] for shown in run]
        start, stop = run[0].places.start, run[-1].places.stop
        steady, before = face.view[1:] if face.view and face.view[0] == start else (poses[0], None)
        views = []
        for shown, pose in zip(run, poses, strict=True):
            steady = steady + (pose - steady) * _VIEW_AGILITY
            x, y, side, angle = steady.tolist()
            angle -= max(-_VIEW_TILT, min(_VIEW_TILT, angle))
            view = Warped(shown.frame, complex(x, y), side, angle).render((VIEW_PIXELS, VIEW_PIXELS), False)
            views += [view] * len(shown.places)
        face.view = stop, steady, views[-1]
        lips = self._meter(np.stack([views[0] if before is None else before, *views]))
        face.parts.append(
            (np.arange(start, stop), np.repeat(poses, [len(shown.places) for shown in run], axis=0), lips)
        )
