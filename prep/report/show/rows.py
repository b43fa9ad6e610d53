"""Finding a row, and choosing what to write for it."""

import difflib
import io
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from prep.core import columns
from prep.core.errors import PrepError
from prep.export.names import file_name
from prep.guard.files import OutputFile
from prep.guard.places import real
from prep.guard.readers import Replaced
from prep.store.references import REFERENCE
from prep.store.versions import REJECTED, Version

Row = Mapping[str, Any]
_IMAGES = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
_CLIPS = (".mp4", ".wav")
# Suggestions come from this many ids at most, because each is compared letter by letter.
_COMPARED_IDS = 20_000


def find_row(version: Version, row_id: str, split: str | None = None) -> Row:
    """Return the row with this id, or say why there is none."""
    tables = {name: version.rows(name) for name in ([split] if split else version.splits)}
    places = {name: at for name, rows in tables.items() if (at := pc.index(rows[columns.ID], row_id).as_py()) >= 0}
    if len(places) > 1:
        raise PrepError(f"The splits {' and '.join(places)} each have a row '{row_id}'. Choose one with --split.")
    for name, at in places.items():
        return tables[name].slice(at, 1).to_pylist()[0]
    with open(version.path / REJECTED, "rb") as lines:
        for row in map(json.loads, lines):
            if row["id"] == row_id and row["split"] in tables:
                raise PrepError(f"'{row_id}' was rejected by {row['stage']} as {row['reason']}: {row['detail']}")
    ids = [each for rows in tables.values() for each in rows[columns.ID][:_COMPARED_IDS].to_pylist()]
    nearest = difflib.get_close_matches(row_id, ids, n=1)
    hint = f"Did you mean '{nearest[0]}'?" if nearest else f"The first is '{ids[0]}'."
    raise PrepError(f"{version.label} has no row '{row_id}'. {hint}")


def _is_reference(value: Any) -> bool:
    return isinstance(value, dict) and list(value) == REFERENCE.names


def printable_values(row: Row) -> dict[str, Any]:
    """The row, with each array's type and shape in its place."""

    def plain(value: Any) -> Any:
        if _is_reference(value):
            return {"encoding": value["encoding"], "shape": value["shape"]}
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return {name: plain(value) for name, value in row.items() if not isinstance(value, bytes)}


def write_preview(version: Version, row: Row, out: Path | None, clip: bool, reads: Mapping[str, str]) -> Path | None:
    """Write a row's image or clip, over none of `reads`. Returns the file, or None for a row with no media."""
    audio, video = (
        version.read(row[name]) if _is_reference(row.get(name)) else None for name in (columns.AUDIO, columns.VIDEO)
    )
    if audio is None and video is None:
        if out or clip:
            raise PrepError("The row has nothing to show: the pipeline has neither load_audio nor load_video.")
        return None
    out = out and out.expanduser()
    if out is None or out.is_dir():
        suffix = ".png" if not clip else ".wav" if video is None else ".mp4"
        out = (out or Path()) / (file_name(row[columns.ID]) + suffix)
    recordings = [row[name] for name in (columns.AUDIO_FILE, columns.VIDEO_FILE) if row.get(name)]
    file = OutputFile(out, "show", version.path, reads)
    # A clip can equal its recording byte for byte, and writing would then seem to have replaced it.
    if any(map(Replaced(out).holds, recordings)) and out.exists():
        file.check()
    _check_not_a_frame(version, out)
    suffix, rate, fps = out.suffix.lower(), version.sample_rate or 0, row.get(columns.FPS, 0)
    data = io.BytesIO()
    if suffix in _IMAGES and not clip:
        from prep.report.show.plot import draw_row

        draw_row(video, fps, audio, rate).save(data, _IMAGES[suffix])
    elif suffix == ".mp4":
        from prep.media.video.encoding import write_playable

        write_playable(data, video, fps, audio, rate)
    elif suffix == ".wav" and audio is not None:
        import soundfile

        soundfile.write(data, audio, rate, format="WAV")
    else:
        allowed = [*(() if clip else _IMAGES), *_CLIPS[: 1 if audio is None else 2]]
        raise PrepError(f"Cannot write this row as {out.name}. End the name with one of {', '.join(allowed)}.")
    file.write(data.getbuffer())
    return out


def _check_not_a_frame(version: Version, out: Path) -> None:
    """Refuse to write into a source's folder of frames, where an image would be read as one more frame."""
    folder = real(out).parent
    names = {f"/{folder.name}", f"/{out.absolute().parent.name}"}
    for rows in map(version.rows, version.splits):
        if columns.VIDEO_FILE in rows.column_names:
            files = pc.unique(rows[columns.VIDEO_FILE]).drop_null()
            named = (file for name in names for file in files.filter(pc.ends_with(files, name)).to_pylist())
            if any(real(Path(file)) == folder for file in named):
                raise PrepError(f"{out} would be part of the corpus, in a folder of frames. Name another with --out.")
