"""Users' stages that take slices, or make new rows."""

from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import prep

RATE = 16000


class FindBursts(prep.RowExtractor):
    version: ClassVar = 1
    measurements: ClassVar = {"bursts": pa.list_(pa.list_(pa.float64()))}

    def inputs(self):
        return ["audio"]

    def extract(self, values):
        is_loud = np.abs(values["audio"]).reshape(-1, RATE // 10).max(axis=1) > 0
        edges = np.flatnonzero(np.diff(is_loud, prepend=False, append=False)) / 10
        return prep.Extracted(None, {"bursts": edges.reshape(-1, 2).tolist()})


class CutBursts(prep.Cutter):
    row_local: ClassVar = True
    shortest: float = 0

    def reads(self):
        return ["bursts", "text"]

    def writes(self):
        return ["text"]

    def run(self, rows):
        def segments(bursts, text):
            found = zip(bursts, text.split(), strict=False)
            return [{"offset": a, "duration": b - a, "text": word} for (a, b), word in found if b - a > self.shortest]

        return prep.Outcome(segments=list(map(segments, rows["bursts"].to_pylist(), rows["text"].to_pylist())))


class Given(prep.Cutter):
    spans: dict[str, Any]
    fields: list[str] = []  # noqa: RUF012

    def writes(self):
        return self.fields

    def run(self, rows):
        return prep.Outcome(segments=[self.spans.get(name) for name in rows["id"].to_pylist()])


class Join(prep.Merger):
    most: int = 99

    def run(self, rows):
        joins, size = [], 0
        for adjoins in rows["row.adjoins"].to_pylist():
            size = size + 1 if adjoins and size < self.most else 1
            joins.append(size > 1)
        return prep.Outcome(joins=joins)


class JoinAll(prep.Merger):
    def run(self, rows):
        return prep.Outcome(joins=[True] * len(rows))


class NotACutter(prep.Stage):
    def run(self, rows):
        return prep.Outcome(segments=[[]] * len(rows))


class Envelope(prep.RowExtractor):
    version: ClassVar = 1

    def inputs(self):
        return ["audio"]

    def payload_column(self):
        return "envelope"

    def extract(self, values):
        return prep.Extracted(np.abs(values["audio"]))


class Shout(prep.Stage):
    """Gives a column only for the slices that need it."""

    row_local: ClassVar = True

    def reads(self):
        return ["text"]

    def writes(self):
        return ["text", "loud"]

    def run(self, rows):
        ids, text = rows["id"], rows["text"]
        is_loud = pc.ends_with(ids, "5")
        loud = {"text": pc.if_else(is_loud, pc.utf8_upper(text), text), "loud": pc.if_else(is_loud, True, None)}
        third = prep.Rejection(pc.ends_with(ids, "3"), "third", lambda row: f"it is {ids[row]}")
        return prep.Outcome(loud if pc.any(is_loud).as_py() else {}, [third], notes=[f"{len(rows)} came."])

    def conclude(self, rows):
        return prep.Outcome(notes=[f"{len(rows)} stay."])


class Whole(Shout):
    row_local: ClassVar = False


class Odd(prep.Stage):
    """Two rejections, a dictionary that is all null in some slices, and on request a file."""

    row_local: ClassVar = True
    file: bool = False

    def writes(self):
        return ["late"]

    def run(self, rows):
        offsets = rows["offset"].to_pylist()
        late = pa.array([f"at {at}" if at > 3 else None for at in offsets]).dictionary_encode()
        rejections = [prep.Rejection([at == bad for at in offsets], f"at_{bad}") for bad in (5, 1)]
        return prep.Outcome({"late": late}, rejections, {"offsets.txt": str(offsets).encode()} if self.file else {})


class Silent(prep.Stage):
    def run(self, rows):
        return prep.Outcome()

    def conclude(self, rows):
        return None
