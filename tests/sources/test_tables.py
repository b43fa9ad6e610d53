"""CSV, TSV and JSON Lines, as people save them."""

import bz2
import csv
import gzip
import io
import json
import lzma
from datetime import timedelta
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from prep.core import columns
from prep.core.errors import PrepError
from prep.sources.reading import manifests, read_source
from prep.sources.spec import Source
from prep.sources.tabular import delimited

CLEAN = 'id,audio,offset,duration,text,snr\n0012,a/1.wav,0.5,1.25,NA,3.5\n13,a/2.wav,0,2,"Café, ""007""",4\n'
EXPECTED = [
    {"id": "0012", "text": "NA", "offset": 0.5, "duration": 1.25, "audio_path": "a/1.wav", "snr": 3.5},
    {"id": "13", "text": 'Café, "007"', "offset": 0.0, "duration": 2.0, "audio_path": "a/2.wav", "snr": 4.0},
]
RECORDS = [{"audio_filepath" if key == "audio_path" else key: value for key, value in row.items()} for row in EXPECTED]
JSONL = "".join(json.dumps(record) + "\n" for record in RECORDS)


def content(rows):
    return [{key: value for key, value in row.items() if not columns.is_detail(key)} for row in rows]


def values(rows, name):
    return [row.get(name) for row in rows]


SAVED = {
    "clean.csv": CLEAN,
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "utf16.csv": CLEAN.encode("utf-16"),
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "unended.csv": CLEAN.strip(),
    "semicolons.csv": "id;audio;offset;duration;text;snr\n"
    '0012;a/1.wav;0,5;1,250;NA;3,5\n13;a/2.wav;0;2;"Café, ""007""";4\n',
    "tabs.tsv": "id\taudio\toffset\tduration\ttext\tsnr\n"
    '0012\ta/1.wav\t0,5\t1,25\tNA\t3.5\n13\ta/2.wav\t0\t2\tCafé, "007"\t4',
    "headers.csv": CLEAN.replace("id,audio,offset,duration,text,snr", "ID, Audio Path ,OFFSET,Duration (s),Text,SNR"),
    "blank.csv": "\n" + CLEAN.replace("\n", "\n\n,,,,,\n"),
    "title.csv": "Audio, second recording,,,,\nText\n\n" + CLEAN,
    "excel_hint.csv": "sep=,\n" + CLEAN,
    "backslashes.csv": CLEAN.replace("a/", ".\\a\\"),
    "spaces.csv": CLEAN.replace(',"Caf', ', "Caf').replace(",a/", ", a/").replace(",NA", ", NA"),
    "trailing.csv": CLEAN.replace("\n", ",\n"),
    "indexed.csv": "," + CLEAN.replace("\n0012", "\n0,0012").replace("\n13", "\n1,13"),
    "joined.csv": CLEAN.replace("\n13", "\n\ufeff" + CLEAN.partition("\n")[0] + "\n13"),
    "ends.csv": CLEAN.replace("offset,duration", "start,end").replace("1.25", "00:01.75"),
    "milliseconds.csv": CLEAN.replace("offset,duration", "start_ms,end_ms")
    .replace("0.5,1.25", "500,1750")
    .replace(",0,2,", ",0,2000,"),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "packed.csv.bz2": bz2.compress(CLEAN.encode("utf-16")),
    "packed.jsonl.xz": lzma.compress(JSONL.encode()),
    "packed.jsonl.zst": pa.compress(JSONL.encode(), "zstd", asbytes=True),
    "nemo.json": JSONL,
    "windows.jsonl": JSONL.replace("\n", "\r\n\r\n").encode("utf-16"),
    "strings.jsonl": JSONL.replace("1.25", '"1.25"').replace('"13"', "13"),
    "array.json": json.dumps(RECORDS, indent=2),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_rows(read, save, tmp_path, name):
    rows = read(save(name, SAVED[name]))
    assert content(rows) == EXPECTED
    assert values(rows, columns.AUDIO_FILE) == [f"{tmp_path}/a/1.wav", f"{tmp_path}/a/2.wav"]
    assert values(rows, columns.PROBLEM) == [None, None]


def test_another_encoding_is_named_with_its_line_and_can_be_set(read, save):
    path = save("m.csv", CLEAN, "cp1252")
    with pytest.raises(PrepError, match=r"m\.csv:3: .*encoding: cp1252"):
        read(path)
    assert content(read(path, encoding="cp1252")) == EXPECTED


def test_a_comma_that_could_mark_thousands_is_asked_about(read, save):
    path = save("m.tsv", "audio\tduration\na.wav\t2\nb.wav\t1,250\n")
    with pytest.raises(PrepError, match=r"m\.tsv:3: .*'1,250'.*decimal"):
        read(path)
    assert values(read(path, decimal=","), "duration") == [2, 1.25]
    assert values(read(path, decimal="."), "duration") == [2, 1250]


@pytest.mark.parametrize("mark", [",", "\t", ";"])
@pytest.mark.parametrize("suffix", [".wav", ""])
def test_a_stray_quote_swallows_no_row(read, save, mark, suffix):
    texts = ['"so it begins', "null", 'and ends"', '"Hello" he said', '5" disk']
    lines = [f"{number}{suffix}{mark}{text}\n" for number, text in enumerate(texts)]
    assert values(read(save("m.csv", f"audio{mark}text\n" + "".join(lines))), "text") == texts


def test_a_quoted_cell_may_span_lines(read, save):
    rows = read(save("m.csv", 'audio,text\na.wav,"one\n\ntwo, three\nfour"\nb.wav,five\n'))
    assert values(rows, "text") == ["one\n\ntwo, three\nfour", "five"]
    assert values(rows, columns.SOURCE_LINE) == [2, 6]


@given(
    st.lists(st.text(st.sampled_from('ab ,;"\n\té|'), max_size=8).map(str.strip), min_size=1, max_size=6),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.permutations(["audio", "text", "lang"]),
)
@settings(
    max_examples=150, deadline=None, derandomize=True, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
def test_what_the_csv_module_writes_reads_back(read, save, texts, mark, quoting, names):
    file = io.StringIO()
    writer = csv.DictWriter(file, names, delimiter=mark, quoting=quoting)
    writer.writeheader()
    writer.writerows({"audio": f"{number}.wav", "text": text, "lang": "en"} for number, text in enumerate(texts))
    assert values(read(save("m.csv", file.getvalue())), "text") == texts


def test_bad_rows_stay_with_their_line_and_cause(read, save):
    save("t.txt", " spoken\r\nwords \r\n", "utf-16")
    lines = ["a.wav,0,1,t.txt", "b.wav,-1,1,t.txt", "c.wav,soon,1,t.txt", ",0,1,t.txt", "e.wav,0,1,no.txt", "f.wav,0"]
    lines += ["g.wav,0,1,t.txt,more", "h.wav,1,0,t.txt", "i.wav,0,inf,t.txt"]
    rows = read(save("m.csv", "\n".join(["audio,offset,duration,text_path", *lines])))
    reasons = [
        None,
        "bad_span",
        "bad_span",
        "no_media",
        "missing_transcript",
        "malformed",
        "malformed",
        *["bad_span"] * 2,
    ]
    assert values(rows, columns.PROBLEM) == reasons
    assert values(rows, columns.SOURCE_LINE) == list(range(2, 11))
    assert rows[0]["text"] == "spoken words"
    assert "'soon'" in rows[2][columns.PROBLEM_DETAIL]


def test_bad_json_lines_cost_only_themselves(read, save):
    lines = ['{"audio": "a.wav"}', '{"audio": "b.wav"', "", "[1]", '{"audio": "c.wav"}{"audio": "d.wav"}']
    lines += ['{"audio": "e.wav", "_skipme": "noisy"}', '{"audio": "f.wav", "_skipme": false, "duration": NaN}']
    rows = read(save("m.jsonl", "\n".join(lines)))
    assert values(rows, columns.SOURCE_LINE) == [1, 2, 4, 5, 6, 7]
    assert values(rows, columns.PROBLEM) == [None, "malformed", "malformed", "malformed", "skipped", None]


def test_json_values_stay_as_written(read, save):
    record = {"id": 12345678901234567890, "audio": "a.wav", "text": "2020-01-01", "on": ["2020-01-01"], "ok": True}
    (row,) = content(read(save("m.jsonl", json.dumps(record))))
    assert row == {"id": str(record["id"]), "audio_path": "a.wav", "text": "2020-01-01", "on": record["on"], "ok": True}
    assert read(save("n.jsonl", '{"audio": "a.wav", "text": "2020-01-01"}'))[0]["text"] == "2020-01-01"


def test_columns_pass_through_without_taking_our_names(read, save):
    header = "audio,code,votes,labels,audio.member,channel"
    (first, second) = read(save("m.csv", f"{header}\na.wav,007,2,x,command:ls,BBC\nb.wav,8,,y,z,ITV\n"))
    assert (first["code"], first["votes"], second["votes"], first["channel"]) == ("007", 2, None, "BBC")
    assert (first["source_labels"], first["source_audio_member"]) == ("x", "command:ls")
    assert columns.AUDIO_MEMBER not in first


def test_ids_follow_the_media_and_never_repeat(read, save):
    path = save("m.csv", "audio,offset,duration,channel\nx/a.wav,,3,\nx/a.wav,1.5,2,B\nx/a.wav,,3,\nx/a.wav~2,,3,\n")
    assert values(read(path), "id") == ["x/a.wav", "x/a.wav@1.5+2#1", "x/a.wav~3", "x/a.wav~2"]


def test_absolute_paths_name_rows_the_same_wherever_the_corpus_lies(read, save, tmp_path):
    here = read(save("one/lists/m.csv", f"audio\n{tmp_path}/one/wav/a.wav\n"))
    there = read(save("deep/two/lists/m.csv", f"audio\n{tmp_path}/deep/two/wav/a.wav\n"))
    swapped = read(
        save("three/lists/m.csv", "audio\nD:\\old\\wav\\a.wav\n"), swap_prefix={"D:\\old": tmp_path / "three"}
    )
    assert values(here + there + swapped, "id") == ["wav/a.wav"] * 3
    assert values(here + swapped, "audio_path") == [f"{tmp_path}/one/wav/a.wav", "D:/old/wav/a.wav"]
    assert swapped[0][columns.AUDIO_FILE] == f"{tmp_path}/three/wav/a.wav"


def test_a_video_file_lends_its_sound_and_a_folder_of_frames_does_not(read, save, tmp_path):
    rows = read(save("m.csv", "video,audio\na.mp4,\nframes/b,\nc.mp4,c.wav\n"))
    assert values(rows, columns.AUDIO_FILE) == [f"{tmp_path}/a.mp4", None, f"{tmp_path}/c.wav"]


def test_speechbrain_csv_counts_in_samples(read, save, tmp_path):
    (row,) = read(save("m.csv", "ID,duration,wav,start,stop,spk_id\nu,3.0,$data_root/a.wav,48000,96000,id1\n"))
    assert (row["offset"], row["duration"], row["speaker"], row[columns.AUDIO_FILE]) == (
        3,
        3,
        "id1",
        f"{tmp_path}/a.wav",
    )


def test_columns_header_where_and_tags(read, save):
    path = save("m.csv", "a.wav,one,train\nb.wav,two,test\n")
    with pytest.raises(PrepError, match=r"m\.csv:1: found no header"):
        read(path)
    options = {"header": ["clip", "said", "part"], "where": {"part": "test"}, "tags": {"lang": "cy"}}
    rows = read(path, columns={"audio": "clip", "text": "Said"}, **options)
    assert content(rows) == [{"id": "b.wav", "text": "two", "lang": "cy", "audio_path": "b.wav", "part": "test"}]
    with pytest.raises(PrepError, match=r"no column 'sad'\. Did you mean 'said'"):
        read(path, columns={"audio": "clip", "text": "sad"}, **options)


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("m.csv", "audio,text,Text\na.wav,x,y\n", r"m\.csv:1: two columns"),
        ("m.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-20], "cannot be read"),
        ("m.json", '[\n{"audio": "a.wav"},\n{"audio" "b.wav"}]', r"m\.json:3: this is not valid JSON"),
        ("m.parquet", b"PAR1 and no more", "not a whole Parquet"),
        ("m.xlsx", b"PK\x03\x04\xff\xfe", "Save it as CSV"),
    ],
)
def test_a_fault_of_the_whole_file_is_named(read, save, name, data, cause):
    with pytest.raises(PrepError, match=cause):
        read(save(name, data))


def test_cells_of_several_lines_survive_the_edges_of_blocks(read, save, monkeypatch):
    monkeypatch.setattr(delimited, "read_blocks", partial(delimited.read_blocks, size=500))
    lines = "".join(f'{number}.wav,"a\nb\n{number}",1.50\n' for number in range(400))
    rows = read(save("m.csv", f"audio,text,code\n{lines}z.wav,z,007\n"))
    assert values(rows, "text") == [*(f"a\nb\n{number}" for number in range(400)), "z"]
    assert values(rows, columns.SOURCE_LINE) == list(range(2, 1203, 3))
    assert set(values(rows, "code")) == {"1.50", "007"}


@pytest.mark.parametrize("ending", ["", ",", ",,"])
@pytest.mark.parametrize("mark", [",", "\t"])
def test_a_delimiter_in_a_cell_never_shifts_a_row_into_an_empty_last_column(read, save, mark, ending):
    lines = ["a.wav,yes,s1,", "b.wav,well, hello,s1,", "c.wav,no,s2,loud", *["d.wav,oh, no,s2,"] * 5]
    text = "audio,text,speaker,notes\n" + "".join(f"{line}{ending}\n" for line in lines)
    rows = read(save("m.csv", text.replace(",", mark)))
    assert values(rows, columns.PROBLEM) == [None, "malformed", None, *["malformed"] * 5]
    assert values(rows, "text")[:3] == ["yes", None, "no"]


def test_a_stray_delimiter_after_the_transcript_is_forgiven(read, save):
    assert values(read(save("m.csv", "audio,text\na.wav,yes\nb.wav,no,\nc.wav,so\n")), "text") == ["yes", "no", "so"]


def test_a_split_that_chooses_nothing_is_refused(read, save):
    with pytest.raises(PrepError, match=r"where: \{split: test\}"):
        read(save("m.csv", "audio,split\na.wav,train\nb.wav,test\n"), split="test")


def test_a_parquet_timedelta_is_seconds(read, tmp_path):
    pq.write_table(pa.table({"audio": ["a.wav"], "duration": [timedelta(seconds=1.5)]}), tmp_path / "m.parquet")
    assert values(read(tmp_path / "m.parquet"), "duration") == [1.5]


def test_a_title_does_not_make_a_table_pass_for_fairseq(read, save):
    rows = read(save("m.tsv", "Clips\npath\tvotes\na.wav\t3\nb.wav\t4\nc.wav\t5\n"))
    assert values(rows, "votes") == [3, 4, 5]


def test_a_large_file_streams_and_keeps_its_line_numbers(save):
    line = json.dumps({"duration": 2, "text": "word " * 2000}) + "\n"
    path = save("m.jsonl", line * 1000 + "\n{\n" + line.replace("2,", '"2.5",'))
    assert len(list(next(manifests(Source(path=path))).tables(["duration"]))) > 1
    table = read_source(path, ["duration"])
    assert "text" not in table.column_names
    assert table[-3:].select(["row.line", "duration"]).to_pydict() == {
        "row.line": [1000, 1002, 1003],
        "duration": [2, None, 2.5],
    }


@pytest.mark.parametrize(
    ("mark", "cells", "options", "expected"),
    [
        (",", ["1.200", "3.456"], {}, None),
        (",", ["1.234", "950"], {}, None),
        (",", ["1.10", "1.1"], {}, None),
        (",", ["007", "8"], {}, None),
        (",", ["20200101.123456789012", "1.5"], {}, None),
        (";", ["1.234", "2.345"], {}, None),
        (";", ["1,200", "2,345"], {}, None),
        (";", ["1.200", "2.345"], {"decimal": ","}, None),
        (",", ["1.200", "3.456"], {"decimal": "."}, [1.2, 3.456]),
        (",", ["1.200", "0.500"], {}, [1.2, 0.5]),
        (",", ["1.234", "2.345"], {}, [1.234, 2.345]),
        (",", ["1.0", "0.30000000000000004"], {}, [1.0, 0.1 + 0.2]),
        (";", ["1,20", "2,35"], {}, [1.2, 2.35]),
    ],
)
def test_cells_become_numbers_only_if_no_meaning_is_lost(read, save, mark, cells, options, expected):
    path = save("m.csv", f"audio{mark}code\n" + "".join(f"a.wav{mark}{cell}\n" for cell in cells))
    assert values(read(path, **options), "code") == (expected or cells)


def test_a_channel_column_of_names_picks_no_channel_and_rejects_no_row(read, save):
    rows = read(save("m.csv", "audio,channel,channel_selector\na.wav,24,1.0\nb.wav,Veritasium,\n"))
    assert (values(rows, "channel"), values(rows, columns.AUDIO_CHANNEL)) == (["24", "Veritasium"], [1, None])
    assert values(rows, columns.PROBLEM) == [None, None]


def test_all_batches_agree_on_what_a_channel_column_is(read, save, monkeypatch):
    monkeypatch.setattr(delimited, "read_blocks", partial(delimited.read_blocks, size=500))
    numbers = "a.wav,24\n" * 400
    assert set(values(read(save("m.csv", f"audio,channel\na.wav,BBC\n{numbers}")), "channel")) == {"BBC", "24"}
    path = save("n.csv", f"audio,channel\n{numbers}a.wav,BBC\n")
    with pytest.raises(PrepError, match=r"n\.csv:402: channel is 'BBC'.*channel: null"):
        read(path)
    assert set(values(read(path, columns={"channel": None}), "channel")) == {"BBC", "24"}
