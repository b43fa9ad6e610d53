"""auto_avsr's label files: `dataset,video,frames,token ids` with no header, in labels/ under the root."""

import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from prep.sources.probe import Probe
from prep.sources.records import MALFORMED, Records
from prep.sources.spec import Source
from prep.sources.tables import NO_TEXT, split_cells, trimmed
from prep.sources.text_files import filled_lines

FPS = 25
_ROW = r"^[^,]+,[^,]+\.(mp4|avi|mkv),[0-9]{1,9},([0-9]{1,9} *)*$"


def recognises(probe: Probe) -> bool:
    return any(re.match(_ROW, line.strip()) for line in probe.lines[:1])


def read(path: Path, source: Source) -> Iterator[Records]:
    numbers, lines = filled_lines(path, source.encoding)
    valid = pc.match_substring_regex(lines, _ROW)
    dataset, video, frames, tokens = split_cells(pc.if_else(valid, lines, NO_TEXT), 4, ",")
    video = pc.binary_join_element_wise(dataset, video, "/")
    stems = pc.replace_substring_regex(video, r"\.\w+$", "")
    fields = {
        "video": video,
        "audio": pc.binary_join_element_wise(stems, ".wav", ""),
        "duration": pc.divide(frames.cast(pa.float64()), FPS),
        "dataset": dataset,
        "token_ids": pc.ascii_split_whitespace(trimmed(tokens)).cast(pa.list_(pa.int32())),
    }
    root = source.root or (path.parent.parent if path.parent.name == "labels" else path.parent)
    # Its preprocessing writes the transcripts to a tree of their own.
    texts = pc.binary_join_element_wise(
        pc.replace_substring(stems, "_video_", "_text_", max_replacements=1), ".txt", ""
    )
    if any((root / name).is_file() for name in texts[:20].drop_null().to_pylist()):
        fields["text_file"] = texts
    records = Records(path, numbers, fields, root=root)
    records.flag(pc.invert(valid), MALFORMED, "expected dataset, video, frames and token ids, separated by commas")
    yield records
