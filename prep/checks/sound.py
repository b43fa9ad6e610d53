"""Checks on what was measured while each row's audio was decoded."""

import numpy as np

from prep import columns
from prep.checks.base import Corpus, Finding, check

_CLIPPED_SHARE = 0.0005
_SILENT_DB = -50
_LEAST_SOUNDING, _LEAST_QUIET_SECONDS = 0.1, 3
_BAND_SHARE = 0.81  # 11,025 Hz audio at 16 kHz has 0.69, and up to 0.8 with a resampler's gentle slope
_WIDE_ENOUGH_HZ = 12000  # lossy codecs cut above it, and speech loses nothing
_USUAL_RATES = (8000, 16000, 24000)
_DURATION_GAP = 0.2  # seconds; more than rounding and a codec's padding


@check(
    "warning",
    [columns.CLIPPED],
    "Clipped audio",
    "The loudest sounds are cut off flat, which distorts them. A lower gain afterwards does not undo it.",
)
def clipped(corpus: Corpus) -> Finding:
    share = corpus.numbers(columns.CLIPPED)
    return Finding(share > _CLIPPED_SHARE, lambda row: f"{share[row]:.2%} of its samples are cut off", share)


@check(
    "error",
    [columns.LEVEL],
    "Silent audio",
    "A transcript over silence teaches a model to make words up. Look for a dead microphone or the wrong channel.",
)
def silent(corpus: Corpus) -> Finding:
    level, sounding = corpus.numbers(columns.LEVEL), corpus.numbers(columns.SOUNDING)
    quiet_seconds = (1 - sounding) * corpus.numbers(columns.SOURCE_SECONDS)
    # A row that has since been trimmed no longer holds its silence.
    is_empty = (sounding < _LEAST_SOUNDING) & (np.minimum(quiet_seconds, corpus.seconds) > _LEAST_QUIET_SECONDS)

    def describe(row: int) -> str:
        if level[row] >= _SILENT_DB:
            return f"{1 - sounding[row]:.0%} of it is silence"
        return f"its loudest moment is at {level[row]:.0f} dBFS" if sounding[row] else "it holds no sound at all"

    return Finding((level < _SILENT_DB) | is_empty, describe, -level)


@check(
    "warning",
    [columns.BANDWIDTH],
    "Upsampled audio",
    "The upper frequencies are empty, as after a telephone line. That suits a model only if it will hear such audio.",
)
def upsampled(corpus: Corpus) -> Finding:
    rate, source_rate = corpus.numbers(columns.SAMPLE_RATE), corpus.numbers(columns.SOURCE_RATE)
    band = np.minimum(corpus.numbers(columns.BANDWIDTH), source_rate / 2)
    mask = (band < np.minimum(_BAND_SHARE * rate / 2, _WIDE_ENOUGH_HZ)) & (corpus.numbers(columns.LEVEL) >= _SILENT_DB)
    enough = next((usual for usual in _USUAL_RATES if mask.all() and band.max() <= 0.55 * usual < 0.55 * rate[0]), None)
    return Finding(
        mask,
        lambda row: (
            f"it has nothing above {band[row] / 1000:.1f} kHz, in a {source_rate[row]:,.0f} Hz file "
            f"that is loaded at {rate[row]:,.0f} Hz"
        ),
        -band,
        fix=f"- load_audio: {{sample_rate: {enough}}}  # if the model takes it; no row holds more" if enough else "",
    )


@check(
    "warning",
    [columns.SOURCE_SECONDS, columns.STATED_DURATION],
    "Durations that differ from the manifest's",
    "prep uses the measured duration. But the file may be cut short, or not the one that was transcribed.",
)
def duration_mismatch(corpus: Corpus) -> Finding:
    measured, stated = corpus.numbers(columns.SOURCE_SECONDS), corpus.numbers(columns.STATED_DURATION)
    gap = np.abs(measured - stated)
    return Finding(
        gap > _DURATION_GAP, lambda row: f"the manifest says {stated[row]:.2f} s, and it has {measured[row]:.2f} s", gap
    )


@check(
    "note",
    [columns.SOURCE_CODEC],
    "Mixed formats",
    "All are loaded at one rate, in mono. But the odd ones may come from elsewhere, and a model can hear a codec.",
    suggests_dropping=False,
)
def mixed_formats(corpus: Corpus) -> Finding:
    names = (columns.SOURCE_CODEC, columns.SOURCE_RATE, columns.SOURCE_CHANNELS)
    formats = np.zeros(len(corpus), np.int64)
    for codes, values in map(corpus.groups, names):
        formats = formats * len(values) + codes
    counts = np.bincount(formats)

    def spelt(row: int) -> str:
        codec, rate, channels = (corpus.value(name, row) for name in names)
        return f"{codec} at {rate:,} Hz in {({1: 'mono', 2: 'stereo'}).get(channels, f'{channels} channels')}"

    mask = formats != counts.argmax()
    remark = f"There are {np.count_nonzero(counts)} formats. The commonest is {spelt(int(mask.argmin()))}."
    return Finding(mask, lambda row: f"it is {spelt(row)}", -counts[formats], remark)
