"""Transcribing waveforms of any length with a speech recogniser, so that no row's text depends on another row."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Protocol

import numpy as np
import xxhash

from prep.models.language_pooling import KEPT_LANGUAGES, pooled_languages
from prep.models.languages import GENERATION_FILE
from prep.models.pretrained import check_sample_rate

Precision = Literal["auto", "float32", "int8"]
_Piece = tuple[int, int, np.ndarray]  # its row, the sample at which it starts there, and its samples

# All that Whisper takes, and as much as attention has memory for.
_PIECE_SECONDS = 30
_SHORTEST_SECONDS = 0.1  # convolutions refuse less than their window
_SHORTEST_HALVED_SECONDS = 8  # nobody says 448 tokens in less
_FRAME_SECONDS, _PAUSE_FRAMES = 0.02, 10


@dataclass(frozen=True)
class Hypothesis:
    """A transcript and its scores."""

    text: str = ""
    log_probability: float = 0
    """Summed over `tokens`."""
    tokens: int = 0
    language: str | None = None
    """The model's own code."""
    no_speech: float | None = None
    """Whisper's probability that nobody speaks."""
    unfinished: bool = False
    """The model was still writing at its limit of tokens."""
    detected: Sequence[tuple[str, float]] = ()
    """Languages and their probabilities, likeliest first, if the model was told none."""

    @property
    def confidence(self) -> float | None:
        """The geometric mean of the tokens' probabilities."""
        return math.exp(self.log_probability / self.tokens) if self.tokens else None


class Engine(Protocol):
    """A loaded model."""

    sampling_rate: int
    takes_batches: bool
    """Whether padding leaves each piece's result as it is."""

    def recognize(self, pieces: Sequence[np.ndarray], language: str | None, prompt: str | None) -> list[Hypothesis]:
        """Decode greedily. No piece is over 30 s."""


def tokenizer_digest(folder: Path) -> str:
    """Hash the files that turn a model's output into text, which can be edited without touching its weights."""
    paths = {path for pattern in ("vocab.*", "*token*", GENERATION_FILE) for path in folder.glob(pattern)}
    return xxhash.xxh3_64_hexdigest(b"".join(path.read_bytes() for path in sorted(paths) if path.is_file()))


class Transcriber:
    """Cuts waveforms into pieces that an engine takes, and joins their transcripts."""

    def __init__(self, engine: Engine, batch_size: int) -> None:
        """The engine gets at most `batch_size` pieces of audio at once."""
        self._engine, self._batch_size = engine, batch_size if engine.takes_batches else 1

    def transcribe(
        self, waveforms: Sequence[np.ndarray], rate: int, language: str | None, prompt: str | None
    ) -> list[Hypothesis]:
        """Transcribe each waveform. `language` is the model's own code: Whisper's token, or an MMS adapter's name."""
        check_sample_rate(self._engine, rate)
        pending = [
            (row, start, piece)
            for row, samples in enumerate(waveforms)
            if len(samples) >= _SHORTEST_SECONDS * rate
            for start, piece in _pieces(samples, rate)
        ]
        found = self._recognize(pending, rate, language, prompt)
        for code, wrong in _wrong_languages(found).items():
            for piece, result in self._recognize([found[at][0] for at in wrong], rate, code, prompt):
                found.append((piece, replace(result, detected=[(code, 1.0)])))
        # A piece that was transcribed again replaces the first one with its start.
        rows: list[dict[int, Hypothesis]] = [{} for _ in waveforms]
        for (row, start, _), result in found:
            rows[row][start] = result
        return [_joined([pieces[start] for start in sorted(pieces)]) for pieces in rows]

    def _recognize(
        self, pending: list[_Piece], rate: int, language: str | None, prompt: str | None
    ) -> list[tuple[_Piece, Hypothesis]]:
        """Transcribe pieces in batches. A piece on which the model runs out of tokens is halved."""
        found = []
        while pending:
            batch, pending = pending[: self._batch_size], pending[self._batch_size :]
            results = self._engine.recognize([piece for *_, piece in batch], language, prompt)
            for (row, start, piece), result in zip(batch, results, strict=True):
                # 30 s of Hindi can take more tokens than Whisper has room for. Halving also ends many loops.
                if result.unfinished and len(piece) > _SHORTEST_HALVED_SECONDS * rate:
                    cut = _quietest(piece, rate, len(piece) // 3, 2 * len(piece) // 3)
                    pending += [(row, start, piece[:cut]), (row, start + cut, piece[cut:])]
                else:
                    found.append(((row, start, piece), result))
        return found


def _wrong_languages(found: Sequence[tuple[_Piece, Hypothesis]]) -> dict[str, list[int]]:
    """Find the pieces whose detected language the rest of their row overrules, grouped by the right language."""
    candidates = [(at, *each) for at, (_, result) in enumerate(found) for each in result.detected[:KEPT_LANGUAGES]]
    wrong: dict[str, list[int]] = {}
    if candidates:
        pieces, codes, probabilities = map(np.array, zip(*candidates, strict=True))
        rows, lengths = np.array([(row, len(samples)) for (row, _, samples), _ in found]).T
        for at, code, _ in (candidates[best] for best in pooled_languages(pieces, codes, probabilities, rows, lengths)):
            if code != found[at][1].language:
                wrong.setdefault(code, []).append(at)
    return wrong


def _pieces(samples: np.ndarray, rate: int) -> list[tuple[int, np.ndarray]]:
    """Cut at pauses into pieces of at most 30 s, each with the sample at which it starts."""
    longest, starts = _PIECE_SECONDS * rate, [0]
    while (left := len(samples) - starts[-1]) > longest:
        # The last piece keeps a few seconds, as Whisper makes words up for a scrap.
        latest = min(longest, left - longest // 6)
        starts.append(_quietest(samples, rate, starts[-1] + longest // 2, starts[-1] + latest))
    return list(zip(starts, np.split(samples, starts[1:]), strict=True))


def _quietest(samples: np.ndarray, rate: int, start: int, stop: int) -> int:
    """The middle of the quietest fifth of a second between two positions."""
    hop = round(_FRAME_SECONDS * rate)
    frames = samples[start : stop - (stop - start) % hop].reshape(-1, hop)
    power = np.convolve(frames.var(axis=1), np.ones(_PAUSE_FRAMES), "valid")
    return start + (int(power.argmin()) + _PAUSE_FRAMES // 2) * hop


def _joined(pieces: Sequence[Hypothesis]) -> Hypothesis:
    languages: Counter[str | None] = Counter()
    detected: dict[str, float] = {}
    for piece in pieces:
        languages[piece.language] += piece.tokens
        for code, probability in piece.detected:
            detected[code] = detected.get(code, 0) + probability / len(pieces)
    return Hypothesis(
        " ".join(word for piece in pieces for word in piece.text.split()),
        sum(piece.log_probability for piece in pieces),
        sum(piece.tokens for piece in pieces),
        max(languages, key=languages.__getitem__, default=None),
        min((piece.no_speech for piece in pieces if piece.no_speech is not None), default=None),
        any(piece.unfinished for piece in pieces),
        sorted(detected.items(), key=lambda each: -each[1])[:KEPT_LANGUAGES],
    )
