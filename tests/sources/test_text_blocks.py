"""Reading text in blocks, and the look through a whole TSV file for its way of quoting."""

import pytest

from prep.core import spill
from prep.core.errors import PrepError
from prep.sources import limits
from prep.sources.spec import Source
from prep.sources.tabular import delimited, text_files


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


@pytest.mark.parametrize("chunk", [4, 7, 30, 500])
def test_blocks_do_not_depend_on_how_much_is_read_at_once(tmp_path, monkeypatch, chunk):
    monkeypatch.setattr(text_files, "_CHUNK_BYTES", chunk)
    (path := tmp_path / "lines.txt").write_bytes("café au lait\r\n".encode() * 9)
    found = [(line, data, breaks.tolist()) for line, data, breaks in text_files.read_blocks(path, None, 30)]
    assert found == [(line, "café au lait\n".encode() * 3, [13, 27, 41]) for line in (1, 4, 7)]

    path.write_bytes(path.read_bytes() + b"a\nb\xff\n")
    with pytest.raises(PrepError, match=r"lines\.txt:11: this is not UTF-8"):
        list(text_files.read_blocks(path, None, 30))
