"""Workbooks, as openpyxl, xlwt and odfpy write them, beside the same tables in CSV."""

from datetime import time, timedelta

import openpyxl
import pytest
import xlwt
from odf import opendocument, table, teletype, text

from prep.core import columns
from prep.core.errors import PrepError
from prep.sources.discovery.survey import survey_corpus

HEADER = ["ID", "Audio Path", "Start", "End", "Text", "Speaker", "SNR", "Votes"]
ROWS = [
    [12, "a/1.wav", 0.5, 1.75, 'Café, "007"', 7, 3.5, 2],
    ["0013", "a/1.wav", 61.25, 62, "two\nlines", 7, 4, None],
    [1234567890123, "a/2.wav", 0, 2, 1984, "bob", 1.234, 3],
]
CSV = '''id,audio_path,start,end,text,speaker,snr,votes
12,a/1.wav,0.5,1.75,"Café, ""007""",7,3.5,2
0013,a/1.wav,61.25,62,"two
lines",7,4,
1234567890123,a/2.wav,0,2,1984,bob,1.234,3
'''


def content(rows):
    return [{key: value for key, value in row.items() if not columns.is_detail(key)} for row in rows]


@pytest.fixture
def workbook(tmp_path):
    def workbook(merged=(), hidden=(), **sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            sheet.sheet_state = "hidden" if name in hidden else "visible"
            for row in rows:
                sheet.append(row)
        for cells in merged:
            sheet.merge_cells(cells)
        book.save(tmp_path / "m.xlsx")
        return tmp_path / "m.xlsx"

    return workbook


def with_times(kind):
    return [HEADER, *([*row[:2], *map(kind, row[2:4]), *row[4:]] for row in ROWS)]


def clock(seconds):
    return time(0, int(seconds // 60), int(seconds % 60), round(seconds % 1 * 1e6))


SAVED = {
    "plain": {"data": [HEADER, *ROWS]},
    "title": {"data": [["Recordings, second day"], [], HEADER, *ROWS], "merged": ["A1:H1"]},
    "margins": {"data": [[], [], *([None, None, *row] for row in [HEADER, *ROWS])]},
    "gaps": {"data": [HEADER, ROWS[0], [], [" "], HEADER, *ROWS[1:]]},
    "clock": {"data": with_times(clock)},
    "elapsed": {"data": with_times(lambda seconds: timedelta(seconds=seconds))},
    "commas": {"data": with_times(lambda seconds: str(seconds).replace(".", ","))},
    "merged": {"data": [HEADER, *ROWS], "merged": ["B2:B3", "F2:F3"]},
    "sheets": {"readme": [["Read me"]], "empty": [], "people": [["speaker", "age"], [7, 30]], "data": [HEADER, *ROWS]},
    "hidden": {"data": [HEADER, *ROWS], "old": [HEADER, ROWS[0]], "hidden": ["old"]},
}


@pytest.mark.parametrize("name", SAVED)
def test_a_sheet_gives_the_rows_of_the_same_table_in_csv(read, save, workbook, name):
    rows = content(read(workbook(**SAVED[name])))
    assert repr(rows) == repr(content(read(save("m.csv", CSV))))
    assert (rows[1]["offset"], rows[1]["speaker"], rows[2]["id"]) == (61.25, "7", "1234567890123")


def write_xls(path, rows):
    book = xlwt.Workbook()
    sheet = book.add_sheet("data")
    for line, row in enumerate(rows):
        for at, value in enumerate(row):
            if at and line == 1 and value == rows[2][at]:
                sheet.write_merge(1, 2, at, at, value)
            elif value is not None and not (at and line == 2 and value == rows[1][at]):
                sheet.write(line, at, value)
    book.save(path)


def write_ods(path, rows):
    book, sheet = opendocument.OpenDocumentSpreadsheet(), table.Table(name="data")
    for row in rows:
        sheet.addElement(line := table.TableRow())
        for value in row:
            if isinstance(value, str):
                cell = table.TableCell(valuetype="string")
                for part in value.split("\n"):
                    cell.addElement(paragraph := text.P())
                    teletype.addTextToElement(paragraph, part)
            else:
                cell = table.TableCell() if value is None else table.TableCell(valuetype="float", value=value)
            line.addElement(cell)
    book.spreadsheet.addElement(sheet)
    book.save(str(path))


@pytest.mark.parametrize(("name", "write"), [("m.xls", write_xls), ("m.ods", write_ods)])
def test_other_workbooks_give_the_same_rows(read, save, tmp_path, name, write):
    write(tmp_path / name, [HEADER, *ROWS])
    assert repr(content(read(tmp_path / name))) == repr(content(read(save("m.csv", CSV))))
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:600])
    with pytest.raises(PrepError, match="not a whole workbook"):
        read(tmp_path / name)


def test_a_bad_row_has_the_number_that_the_sheet_shows(read, workbook):
    rows = read(workbook(data=[[], ["Title"], ["audio", "duration"], ["a.wav", 1], [], ["b.wav", "soon"]]))
    assert [(row[columns.SOURCE_LINE], row[columns.PROBLEM]) for row in rows] == [(4, None), (6, "bad_span")]


def test_one_of_several_manifests_must_be_chosen(read, workbook, tmp_path):
    path = workbook(train=[HEADER, *ROWS[:2]], test=[HEADER, ROWS[2]])
    with pytest.raises(PrepError, match=r"'train', 'test' are all manifests.*sheet: 'train'"):
        read(path)
    with pytest.raises(PrepError, match="Did you mean 'test'"):
        read(path, sheet="tset")
    assert [row["text"] for row in read(path, sheet="test")] == ["1984"]
    for place in (path, tmp_path):
        splits = survey_corpus(str(place)).splits
        assert {name: len(read(**entry)) for name, (entry,) in splits.items()} == {"train": 2, "test": 1}


def test_a_sheet_without_a_header_takes_the_sources(read, workbook):
    path = workbook(data=[["a.wav", "one"], ["b.wav", "two"]])
    with pytest.raises(PrepError, match="found no header"):
        read(path)
    assert [row["text"] for row in read(path, header=["audio", "text"])] == ["one", "two"]
