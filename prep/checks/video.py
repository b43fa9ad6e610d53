"""Checks on video."""

import numpy as np

from prep.checks.base import Corpus, Finding, check
from prep.core import columns

_DRIFT = 0.1  # seconds; over two frames, so more than the last frame and a codec's padding
_FROZEN_SECONDS = 0.8
_LEAST_FROZEN_FRAMES = 5  # for a shorter row in which nothing moves at all


@check(
    "warning",
    [columns.SOURCE_SECONDS, columns.FRAMES],
    "Audio and video out of step",
    "Their lengths or starts differ, so the lips may not match the audio. Check the frame rate and the cut.",
)
def av_drift(corpus: Corpus) -> Finding:
    if corpus.has(columns.DRIFT):
        drift = corpus.numbers(columns.DRIFT)
    else:
        drift = corpus.numbers(columns.SOURCE_SECONDS) - corpus.numbers(columns.FRAMES) / corpus.numbers(columns.FPS)
    gap = np.abs(drift).round(6)

    def describe(row: int) -> str:
        return f"it has {gap[row]:.2f} s of " + ("audio with no video" if drift[row] > 0 else "video with no audio")

    return Finding(gap > _DRIFT, describe, gap)


@check(
    "error",
    [columns.STILL],
    "Frozen video",
    "The video stands still, as after dropped frames or with a photograph, so there are no lips to read.",
)
def frozen_video(corpus: Corpus) -> Finding:
    still, frames, fps = map(corpus.numbers, (columns.STILL, columns.FRAMES, columns.FPS))
    return Finding(
        (still >= _FROZEN_SECONDS * fps) | ((still == frames) & (frames >= _LEAST_FROZEN_FRAMES)),
        lambda row: f"nothing moves for {still[row] / fps[row]:.2f} s of its {frames[row] / fps[row]:.2f} s",
        still / frames,
    )
