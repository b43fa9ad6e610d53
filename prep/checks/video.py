"""Checks on video."""

import numpy as np

from prep.checks.base import Corpus, Finding, Fix, check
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
    "warning",
    [columns.SOURCE_SECONDS, columns.AV_OFFSET, columns.AV_CHANGE],
    "Audio shifted against the lips",
    "The lips move before or after the sound that they make, so a model learns to pair the wrong frames with it.",
)
def av_offset(corpus: Corpus) -> Finding:
    from prep.media.lips.evidence import LEAST_OFFSET

    offset, confidence = corpus.numbers(columns.AV_OFFSET), corpus.numbers(columns.AV_CONFIDENCE)
    change = corpus.numbers(columns.AV_CHANGE)
    is_shifted, changes = np.abs(offset) >= LEAST_OFFSET, ~np.isnan(change)
    unknown = int((np.isnan(offset) & ~changes).sum())

    def describe(row: int) -> str:
        if changes[row]:
            return (
                f"its audio is {abs(change[row]):.2f} s {'later' if change[row] > 0 else 'earlier'} in the last third "
                "of its recording than in the first, so no one shift corrects it; check the frame rate, and for gaps"
            )
        return (
            f"its audio is {abs(offset[row]):.2f} s {'late' if offset[row] > 0 else 'early'} ({offset[row]:+.2f}), "
            f"measured over its {corpus.value(columns.AV_POOL, row)} with confidence {confidence[row]:.2f}"
        )

    remark, options = "", corpus.options("load_video")
    if is_shifted.any():
        low, high = (f"{each(offset[is_shifted]):+.2f}" for each in (np.min, np.max))
        remark = f"The offset is {low if low == high else f'from {low} to {high}'} s; late audio is positive."
    can_mend = is_shifted.any() and options is not None and options.get("av_offset") != "auto"
    fix = Fix("load_video", {"av_offset": "auto"}) if can_mend else None
    note = f"av_offset could not judge {unknown:,} row(s): too little was seen of lips that move with the audio."
    if unknown == len(corpus):
        return Finding(is_shifted, describe, lacks="several seconds of lips that move with the audio")
    size = np.abs(np.where(changes, change, offset))
    return Finding(is_shifted | changes, describe, size, remark, fix, note=note * (unknown > 0))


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
