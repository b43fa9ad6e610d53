"""Reading the boxes and landmarks that users bring, from a manifest's cell or from a file."""

import io
import json
import pickle
import re
import unicodedata
import zipfile
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import xxhash

from prep.core.decoding import decode
from prep.core.errors import Unreadable
from prep.io.csv_dialect import DELIMITERS, Dialect
from prep.io.paths import as_path
from prep.media.face.mouth import LAYOUTS, mouth_pose, smooth_poses

Kind = Literal["boxes", "landmarks"]

# All that a pickled list of arrays needs. Any other name could run code.
_SAFE_IN_PICKLES = {
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
    ("numpy._core.numeric", "_frombuffer"),
    ("_codecs", "encode"),
}
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan"
_MISSING = ("", "na", "n/a", "null", "none")
_BOX_NAMES = (("left", "x", "x0", "x1", "xmin"), ("top", "y", "y0", "y1", "ymin"), ("width", "w"), ("height", "h"))


class Landmarks(NamedTuple):
    regions: np.ndarray
    """For each source frame, with gaps bridged: a box, or for landmarks a pose from `mouth_pose`."""
    is_given: np.ndarray


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")
        if (module, name) not in _SAFE_IN_PICKLES:
            raise ValueError(f"the pickle holds {module}.{name}, and only arrays are read")
        return super().find_class(module, name)


def _cells(line: str) -> list[str]:
    dialect = Dialect.of_line(line)
    cells = dialect.split(line.rstrip(f"{DELIMITERS} ")) if dialect else line.split()
    return [cell.strip().strip('"') for cell in cells]


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(_NUMBER, cell, re.IGNORECASE))


def is_inline(cell: Any) -> bool:
    """Whether a manifest's cell holds the numbers themselves, as opposed to a path."""
    return (
        not isinstance(cell, str)
        or cell.lstrip().startswith(("[", "("))
        or all(map(_is_number, re.findall(r"[^\s,;]+", cell)))
    )


def digest(data: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(data)


@lru_cache(maxsize=2)
def load_landmarks(text: str, path: str | None, kind: Kind, rate: float, aspect: float = 1.0) -> Landmarks:
    """`text` holds the numbers, or else the `digest` that the file at `path` must have.

    `aspect` is a pixel's width over its height.
    """
    data = as_path(path).read_bytes() if path else None
    if data is not None and digest(data) != text:
        raise OSError(f"{path} changed during the run")
    try:
        given = _to_regions(_parse_text(text) if data is None else _parse_file(data), kind, aspect)
    except (ValueError, TypeError, RecursionError) as error:
        place = f" in {Path(path).name}" if path else ""
        raise Unreadable("bad_marks", f"its {kind}{place} cannot be read: {error}") from None
    is_given = ~np.isnan(given[:, 0])
    seen = np.flatnonzero(is_given)
    if not len(seen):
        raise Unreadable("no_face", f"none of its frames has {kind}")
    if kind == "landmarks":
        return Landmarks(smooth_poses(seen, given[seen], len(given), rate), is_given)
    return Landmarks(
        np.stack([np.interp(np.arange(len(given)), seen, part[seen]) for part in given.T], axis=1), is_given
    )


def _parse_text(text: str) -> Any:
    """JSON, or a line of numbers for each frame. Headings above the numbers and blank lines are passed over."""
    if text.lstrip().startswith(("[", "(")):
        return json.loads(text.replace("(", "[").replace(")", "]").replace("None", "null"))
    text = unicodedata.normalize("NFKC", text)
    has_decimal_commas = bool(re.search(r"[;\t]", text) and re.search(r"\d,\d", text))
    frames: list[list[float]] = []
    wanted: list[int] | None = None
    for number, line in enumerate(text.splitlines(), 1):
        cells = _cells(line.replace(".", "").replace(",", ".") if has_decimal_commas else line)
        if not any(cells):
            # pandas writes a frame with no face as separators alone, unless the first column numbers the frames.
            frames += [[]] if frames and line.strip(" ") and (wanted is None or 0 in wanted) else []
            continue
        if not frames and sum(map(_is_number, cells)) < 2:
            wanted = _box_columns(cells, number)
            continue
        if wanted and not re.fullmatch(r"[^\s\d;,|]+", line.strip(" ")):
            cells = [cells[at] if at < len(cells) else "" for at in wanted]
        cells = ["nan" if cell.lower() in _MISSING else cell for cell in cells]
        if not all(map(_is_number, cells)):
            raise ValueError(f"line {number} holds more than numbers")
        frames.append([float(cell) for cell in cells])
    # pandas numbers columns that have no names.
    return frames[1:] if len(frames) > 1 and frames[0] == list(range(len(frames[0]))) else frames


def _box_columns(heading: list[str], number: int) -> list[int] | None:
    """Where a heading puts left, top, width and height, if it names them."""
    names = [name.lower().replace("_", "") for name in heading]
    places = [next((at for at, name in enumerate(names) if name in known), -1) for known in _BOX_NAMES]
    if min(places) >= 0:
        return places
    if len(names) == 4 and max(places) >= 0:
        raise ValueError(f"line {number} names {', '.join(heading)}, and a box is left, top, width, height")
    return None


def _parse_file(data: bytes) -> Any:
    try:
        if data.startswith(b"\x93NUMPY"):
            return np.load(io.BytesIO(data))
        if data.startswith(b"PK"):
            arrays = np.load(io.BytesIO(data))
            if len(arrays.files) != 1:
                raise ValueError(f"it holds {len(arrays.files)} arrays, and must hold one")
            return arrays[arrays.files[0]]
        if data.startswith(b"\x80"):
            return _ArraysOnly(io.BytesIO(data), encoding="latin1").load()
    except (pickle.UnpicklingError, zipfile.BadZipFile, EOFError) as error:
        raise ValueError(f"it is damaged ({error})") from None
    return _parse_text(decode(data))


def _to_regions(values: Any, kind: Kind, aspect: float) -> np.ndarray:
    """For each frame a box, or a pose from `mouth_pose`; NaN where it has none."""
    frames = _frames(values)
    if kind == "boxes":
        frames = frames[None] if frames.ndim == 1 else frames
        if frames.shape[1:] != (4,):
            raise ValueError(f"a box is 4 numbers (left, top, width, height), and these have the shape {frames.shape}")
        regions, sizes = frames, frames[:, 2:]
    else:
        regions = mouth_pose(_points(frames) * (aspect, 1))
        sizes = regions[:, 2:3]
    is_given = np.isfinite(regions).all(axis=1) & (sizes > 0).all(axis=1)
    if (sizes[is_given] <= 1.5).any():
        raise ValueError("they must be in pixels, and these look like fractions of the frame")
    return np.where(is_given[:, None], regions, np.nan)


def _frames(values: Any) -> np.ndarray:
    if isinstance(values, list | tuple):
        present = [frame is not None and np.size(frame) > 0 for frame in values]
        if not any(present):
            return np.full((max(len(values), 1), 4), np.nan)
        blank = np.full(np.shape(values[present.index(True)]), np.nan)
        values = [frame if is_present else blank for frame, is_present in zip(values, present, strict=True)]
        if len({np.shape(frame) for frame in values}) > 1:
            raise ValueError("the frames differ in how many numbers they have")
    return np.asarray(values, float)


def _points(frames: np.ndarray) -> np.ndarray:
    """(frames, points, 2), from that shape, from one frame's points, or from x1 y1 x2 y2 ... for each frame."""
    if np.isnan(frames).all():
        return np.full((len(frames), 5, 2), np.nan)
    if frames.ndim == 2 and frames.shape[1] in (2, 3):
        frames = frames[None]
    elif frames.ndim in (1, 2) and frames.shape[-1] % 2 == 0:
        frames = frames.reshape(-1, frames.shape[-1] // 2, 2)
    if frames.ndim != 3 or frames.shape[1] not in LAYOUTS or frames.shape[2] not in (2, 3):
        counts = ", ".join(map(str, LAYOUTS))
        raise ValueError(f"a face is {counts} points of x and y, and these have the shape {frames.shape}")
    return frames[..., :2]
