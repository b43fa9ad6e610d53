"""The look through a whole TSV file for its way of quoting."""

import pytest

from prep.core import spill
from prep.sources import limits
from prep.sources.spec import Source
from prep.sources.tabular import delimited


@pytest.mark.parametrize(("memory", "readings"), [(1 << 20, 1), (3000, 2)])
@pytest.mark.parametrize(("last", "meant"), [('"a ""b"" c"', ["d", 'a "b" c']), ('a "b" c', ['"d"', 'a "b" c'])])
def test_the_last_line_decides_for_the_first(tmp_path, monkeypatch, memory, readings, last, meant):
    monkeypatch.setattr(limits, "LINE_CHARACTERS", 1000)
    monkeypatch.setattr(spill, "IN_MEMORY_BYTES", memory)
    opened, read_blocks = [], delimited.read_blocks
    monkeypatch.setattr(delimited, "read_blocks", lambda *args, **more: opened.append(1) or read_blocks(*args, **more))
    plain = [f"words of row {number}" for number in range(400)]
    rows = [f"part{number}.wav\t{text}\n" for number, text in enumerate(['"d"', *plain, last])]
    header, path = "path\ttext\n", tmp_path / "train.tsv"
    path.write_text("".join([header, *rows[:200], header, *rows[200:], "\ufeff", header]), encoding="utf-8")

    batches = list(delimited.read_delimited(path, Source(path=str(path))))

    assert [text for batch in batches for text in batch.fields["text"].to_pylist()] == [meant[0], *plain, meant[1]]
    assert [line for batch in batches for line in batch.lines] == [*range(2, 202), *range(203, 405)]
    assert len(opened) == readings
