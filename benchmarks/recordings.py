"""Finds real recordings in DATA, the folder where public corpora were unpacked as they come.

    DATA/LibriSpeech/dev-clean/...           any subsets
    DATA/*/en/validated.tsv, with clips/     Common Voice; English if it is there, or else any language
    DATA/*/NAME.mpg, DATA/*/NAME.align       GRID, at any depth up to three

LibriSpeech or Common Voice is enough: each stands in for the other. The published figures also drew on the manifests
and the SentencePiece model named below. Where those are absent, they are made from the corpus.
"""

import io
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from sentencepiece import SentencePieceTrainer

from prep.core import columns
from prep.sources.reading import read_source

# Each is decoded once and held in memory, and a video's frames take 23 MB.
SPEECH_CLIPS, VIDEO_CLIPS = 100, 15
DEV_CLEAN, DEV_CLEAN_ROWS = "manifests/librispeech-speechbrain/dev_clean.json", 2703
PIECES = "sentencepiece/librispeech_unigram5000.model"


class Clip(NamedTuple):
    path: Path
    text: str


class MissingData(Exception):
    """DATA lacks what a benchmark needs."""


def needed(data: Path, pattern: str) -> Path:
    """The first path that matches."""
    if not (path := min(data.glob(pattern), default=None)):
        raise MissingData(f"{data} has no {pattern}")
    return path


def librispeech(data: Path) -> Path | None:
    return next(data.glob("LibriSpeech"), None)


def common_voice(data: Path, language: str = "*") -> Path | None:
    return min(data.glob(f"*/{language}/validated.tsv"), default=None)


def speech_source(data: Path, prefer: str = "LibriSpeech") -> Path:
    """What to give `read_source` for the corpus that is preferred, or else for the other."""
    found = {"LibriSpeech": librispeech(data), "Common Voice": common_voice(data, "en") or common_voice(data)}
    if not (source := found[prefer] or next(filter(None, found.values()), None)):
        raise MissingData(f"{data} has neither LibriSpeech/ nor Common Voice's */LANGUAGE/validated.tsv")
    if not found[prefer]:
        print(f"{source} stands in for {prefer}.", file=sys.stderr)
    return source


def _spread(count: int, most: int) -> list[int]:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()


def speech_clips(data: Path, prefer: str = "LibriSpeech", most: int = SPEECH_CLIPS) -> list[Clip]:
    """Utterances taken evenly from the whole corpus."""
    rows = read_source(speech_source(data, prefer)).select([columns.AUDIO_FILE, columns.TEXT]).drop_null()
    chosen = rows.take(_spread(len(rows), most)).to_pylist()
    return [Clip(Path(row[columns.AUDIO_FILE]), row[columns.TEXT]) for row in chosen]


def texts_and_durations(data: Path) -> tuple[list[str], np.ndarray]:
    """Those of LibriSpeech's dev-clean, or of as many rows of the corpus that is there."""
    if (data / DEV_CLEAN).exists():
        rows = read_source(data / DEV_CLEAN)
        return rows[columns.TEXT].to_pylist(), rows[columns.DURATION].to_numpy()
    clips = speech_clips(data, most=DEV_CLEAN_ROWS)
    return [clip.text for clip in clips], np.array([soundfile.info(clip.path).duration for clip in clips])


def pieces_model(data: Path, scratch: Path) -> Path:
    """A SentencePiece model of up to 5,000 pieces, for the texts of `texts_and_durations`."""
    if (data / PIECES).exists():
        return data / PIECES
    texts, model = iter(texts_and_durations(data)[0]), io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=texts, model_writer=model, vocab_size=5000, hard_vocab_limit=False, minloglevel=2
    )
    (scratch / "pieces.model").write_bytes(model.getvalue())
    return scratch / "pieces.model"


def grid_clips(data: Path) -> list[Clip]:
    """Talking faces with their words, or none where DATA lacks GRID."""

    def by_name(suffix: str) -> dict[str, Path]:
        return {path.stem: path for depth in (1, 2) for path in sorted(data.glob("*/" * depth + f"*{suffix}"))}

    def words(alignment: Path) -> str:
        return " ".join(word for word in alignment.read_text().split()[2::3] if word not in ("sil", "sp"))

    videos, alignments = by_name(".mpg"), by_name(".align")
    names = sorted(videos.keys() & alignments.keys())
    return [Clip(videos[names[at]], words(alignments[names[at]])) for at in _spread(len(names), VIDEO_CLIPS)]
