"""Bytes become text in one way, whatever file they come from."""

import codecs
import re

import pytest

from prep.core.decoding import decode, decode_chunks
from prep.core.errors import PrepError
from prep.core.yaml_files import read_yaml
from prep.nemo.config import TrainingConfig
from prep.sources.tabular import text_files
from prep.text.tokenizers.vocabulary import read_json

TEXT = "é1,ß\nnext\n"


@pytest.mark.parametrize("named", [None, "cp1252", "utf-16", "utf-8-sig"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_byte_order_mark_decides(encoding, named):
    data = f"\ufeff{TEXT}😀".encode(encoding)
    assert decode(data, named) == "".join(decode_chunks((bytes([byte]) for byte in data), named)) == f"{TEXT}😀"


@pytest.mark.parametrize(
    "name", ["latin-1", "cp437", "mac_roman", "gb18030", "UTF-32", "utf_32_be", "utf-16-be", "cp500"]
)
def test_names_have_pythons_meanings(tmp_path, name):
    text = TEXT + "\x80\n" * (name == "latin-1")
    (path := tmp_path / "a.txt").write_bytes(text.encode(name))
    assert text_files.read_text(path, name) == decode(path.read_bytes(), name) == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32", "utf-32-be"])
def test_a_wide_encoding_that_is_not_named_is_never_read_as_another(tmp_path, encoding):
    (path := tmp_path / "a.txt").write_bytes("plain words".encode(encoding))
    with pytest.raises(UnicodeError):
        decode(path.read_bytes())
    with pytest.raises(PrepError, match=r"a\.txt:1: .*`encoding: "):
        text_files.read_text(path, None)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_lines_do_not_depend_on_where_chunks_end(tmp_path, monkeypatch, newline):
    monkeypatch.setattr(text_files, "_CHUNK_BYTES", 1)
    (path := tmp_path / "a.txt").write_bytes((TEXT * 5).replace("\n", newline).encode())
    blocks = [(block.first_line, block.data.decode()) for block in text_files.read_blocks(path, None, 7)]
    assert blocks == [(line, TEXT) for line in (1, 3, 5, 7, 9)]


@pytest.mark.parametrize(
    "read", [lambda path: text_files.read_text(path, None), read_yaml, read_json, TrainingConfig.read]
)
@pytest.mark.parametrize("data", [b"a\nb\ncaf\xe9\nd\n", codecs.BOM_UTF16_LE + b"a\0\n\0b\0\n\0\0\xd8c\0"])
def test_bad_bytes_are_named_with_their_line(tmp_path, data, read):
    (path := tmp_path / "a.txt").write_bytes(data)
    with pytest.raises(PrepError, match=r"a\.txt:3: this is not UTF-8"):
        read(path)


@pytest.mark.parametrize("named", [None, "utf-16", "utf-32"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_the_advice_for_a_wide_encoding_reads_the_file(tmp_path, encoding, mark, named):
    (path := tmp_path / "a.txt").write_bytes((mark + TEXT).encode(encoding))
    try:
        text = text_files.read_text(path, named)
    except PrepError as error:
        text = text_files.read_text(path, re.findall("`encoding: (.*?)`", str(error))[0])
    assert text == text_files.read_text(path, encoding) == TEXT
