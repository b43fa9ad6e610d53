"""Checks on audio: on what was measured while it was decoded, and on its predicted quality."""

import numpy as np

from prep.checks.base import Corpus, Finding, Fix, check
from prep.core import columns
from prep.media.audio.measures import LEAST_SOUNDING, QUIET_DB

_CLIPPED_SHARE, _CLIPPED_SECONDS = 0.0005, 0.001
_SILENT_DB = -78  # 16 bits leave it a dozen steps of amplitude, and under that Whisper's errors double
_MIN_QUIET_SECONDS = 3
_MAX_LETTERS_PER_SECOND = 40  # letters a second; three times the usual rate
_SPEECH_PER_CLEAR_SECOND = 2
_BAND_SHARE = 0.81  # 11,025 Hz audio at 16 kHz has 0.69, and up to 0.8 with a resampler's gentle slope
_WIDE_ENOUGH_HZ = 12000  # lossy codecs cut above it, and speech loses nothing
_USUAL_RATES = (8000, 16000, 24000)
_RATE_DEPENDENT_STAGES = ("log_mel", "mfcc", "kmeans_units")  # their options, or their model, may not suit another
_MIN_ROUNDED = 8  # rows whose stated durations are all whole seconds
_LONGEST_SECONDS = 60  # a whole batch of `prep train`
_DURATION_GAP = 0.2  # seconds; more than rounding and a codec's padding

# The columns of `score_quality`.
MOS, SNR = "mos", "snr"  # float64: from 1 to 5, and in dB
MOS_SIGNAL, MOS_BACKGROUND = "row.mos_signal", "row.mos_background"  # float64: for the speech and the noise alone
# The first tells the stage's scores from a manifest's own columns, which may be on any scale.
SCORES = (MOS_SIGNAL, MOS, SNR)
# Real clips with no noise, such as single words, go down to a MOS of 1.9.
_MIN_MOS, _MIN_SNR = 1.7, 5


@check(
    "warning",
    [columns.CLIPPED],
    "Clipped audio",
    "The loudest peaks are cut off flat, which distorts them. A lower gain afterwards does not undo it.",
)
def clipped(corpus: Corpus) -> Finding:
    share = corpus.numbers(columns.CLIPPED)
    # In one word, the few peaks that touch the top after normalising would pass that share.
    is_brief = share * corpus.numbers(columns.SOURCE_SECONDS) < _CLIPPED_SECONDS
    return Finding(
        (share > _CLIPPED_SHARE) & ~is_brief, lambda row: f"{share[row]:.2%} of its samples are cut off", share
    )


@check(
    "error",
    [columns.LEVEL],
    "Silent audio",
    "A transcript over silence teaches a model to make words up. Look for a dead microphone or the wrong channel.",
)
def silent(corpus: Corpus) -> Finding:
    level, sounding, speech = map(corpus.numbers, (columns.LEVEL, columns.SOUNDING, columns.SPEECH))
    quiet_seconds = (1 - sounding) * corpus.numbers(columns.SOURCE_SECONDS)
    # A row that has since been trimmed no longer holds its silence.
    is_cut_off = (sounding < LEAST_SOUNDING) & (np.minimum(quiet_seconds, corpus.seconds) > _MIN_QUIET_SECONDS)
    if is_cut_off.any():
        # Long pauses are no fault, as long as the words fit between them.
        is_cut_off &= corpus.has(columns.TEXT) and corpus.letters.amounts > _MAX_LETTERS_PER_SECOND * spoken_seconds(
            corpus
        )

    def describe(row: int) -> str:
        if not sounding[row]:
            return "it holds only digital silence"
        if level[row] < _SILENT_DB:
            return f"its loudest moment is at {level[row]:.0f} dBFS"
        if speech[row] == 0:
            return f"it holds only hiss, hum or clicks, at {level[row]:.0f} dBFS"
        return f"{1 - sounding[row]:.0%} of it is silence, and its transcript cannot fit in the rest"

    return Finding((level < _SILENT_DB) | (speech == 0) | is_cut_off, describe, -level)


def spoken_seconds(corpus: Corpus) -> np.ndarray:
    """Estimate each row's seconds of speech, without pauses.

    Detected speech counts where a loud bang hides it from the level.
    """
    by_level = corpus.numbers(columns.SOUNDING) * corpus.numbers(columns.SOURCE_SECONDS)
    clear = corpus.numbers(columns.SPEECH)
    return np.minimum(np.where(clear > by_level, _SPEECH_PER_CLEAR_SECOND * clear, by_level), corpus.seconds)


@check(
    "warning",
    [columns.BANDWIDTH],
    "Upsampled audio",
    "The upper frequencies are empty, as after a telephone line. That suits a model only if meant for such audio.",
)
def upsampled(corpus: Corpus) -> Finding:
    rate, source_rate = corpus.numbers(columns.SAMPLE_RATE), corpus.numbers(columns.SOURCE_RATE)
    band = np.minimum(corpus.numbers(columns.BANDWIDTH), source_rate / 2)
    # The upper frequencies of a quiet row are lost to rounding, or a codec leaves them out.
    is_judged = corpus.numbers(columns.LEVEL) >= QUIET_DB
    mask = is_judged & (band < _min_bandwidth(rate[0]))
    fix = None
    if (
        mask.any()
        and mask[is_judged].all()
        and not any(corpus.options(name) is not None for name in _RATE_DEPENDENT_STAGES)
    ):
        widest = band[mask].max()
        enough = next((usual for usual in _USUAL_RATES if widest <= 0.55 * usual and usual < rate[0]), None)
        if enough and 2 * np.count_nonzero(band[mask] < _min_bandwidth(enough)) < np.count_nonzero(mask):
            fix = Fix("load_audio", {"sample_rate": enough}, "if the model takes that rate; no row holds more")
    return Finding(
        mask,
        lambda row: (
            f"it has nothing above {band[row] / 1000:.1f} kHz, in a {source_rate[row]:,.0f} Hz file "
            f"that is loaded at {rate[row]:,.0f} Hz"
        ),
        -band,
        fix=fix,
    )


def _min_bandwidth(rate: float) -> float:
    """Return the bandwidth in Hz under which audio at this rate looks upsampled.

    Telephone speech at 8 kHz never does.
    """
    return 0 if rate <= _USUAL_RATES[0] else min(_BAND_SHARE * rate / 2, _WIDE_ENOUGH_HZ)


@check(
    "warning",
    [columns.SOURCE_SECONDS, columns.STATED_DURATION],
    "Durations that differ from the manifest's",
    "prep uses the measured duration. But the file may be cut short, or not the one that was transcribed.",
)
def duration_mismatch(corpus: Corpus) -> Finding:
    measured, stated = corpus.numbers(columns.SOURCE_SECONDS), corpus.numbers(columns.STATED_DURATION)
    gap = np.abs(measured - stated)
    mask = gap > _DURATION_GAP
    if mask.any() and corpus.has(columns.SOURCE_FILE):
        # A manifest that gives whole seconds is out by up to one.
        files = corpus.groups(columns.SOURCE_FILE)[0]
        whole, fractional = np.bincount(files, stated % 1 == 0), np.bincount(files, stated % 1 > 0)
        mask &= ~((whole >= _MIN_ROUNDED) & (fractional == 0))[files] | (gap >= 1)
    return Finding(mask, lambda row: f"the manifest says {stated[row]:.2f} s, and it has {measured[row]:.2f} s", gap)


@check(
    "warning",
    [columns.DURATION],
    "Rows too long to train on",
    "They fit no batch, and most models take 30 s at a time. Cut them before load_audio: the stage `segment` cuts "
    "audio that has no text at its pauses, and `align` cuts audio by its transcript. If you know the times, list "
    "each utterance in a manifest, with its `offset` and `duration`.",
)
def long_rows(corpus: Corpus) -> Finding:
    seconds = corpus.seconds
    return Finding(seconds > _LONGEST_SECONDS, lambda row: f"it lasts {seconds[row] / 60:.1f} minutes", seconds)


@check(
    "note",
    [columns.SOURCE_CODEC],
    "Mixed formats",
    "All are loaded at one rate, in mono. But the odd ones may come from elsewhere, and a model can learn a codec.",
    suggests_dropping=False,
)
def mixed_formats(corpus: Corpus) -> Finding:
    names = (columns.SOURCE_CODEC, columns.SOURCE_RATE, columns.SOURCE_CHANNELS)
    formats = np.zeros(len(corpus), np.int64)
    for codes, values in map(corpus.groups, names):
        formats = formats * len(values) + codes
    counts = np.bincount(formats)

    def format_of(row: int) -> str:
        codec, rate, channels = (corpus.value(name, row) for name in names)
        return f"{codec} at {rate:,} Hz in {({1: 'mono', 2: 'stereo'}).get(channels, f'{channels} channels')}"

    mask = formats != counts.argmax()
    remark = f"There are {np.count_nonzero(counts)} formats. The commonest is {format_of(int(mask.argmin()))}."
    return Finding(mask, lambda row: f"it is {format_of(row)}", -counts[formats], remark)


@check(
    "warning",
    SCORES,
    "Noisy or distorted audio",
    "A voice trained on it will sound the same, though a recogniser may gain by some. Listen before you drop it. "
    "For a limit of your own, use `filter` on `mos` or `snr`.",
)
def low_quality(corpus: Corpus) -> Finding:
    mos, snr = corpus.numbers(MOS), corpus.numbers(SNR)
    return Finding(
        (mos < _MIN_MOS) | (snr < _MIN_SNR),
        lambda row: f"its predicted MOS is {mos[row]:.2f} of 5, and its SNR about {round(snr[row])} dB",
        -np.nan_to_num(mos),
    )
