"""Roles and spans that the names of columns suggest, checked against the data."""

import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from corpora import build, rejected, voice

import prep
from prep.core import columns
from prep.core.errors import PrepError
from prep.core.yaml_files import parse_yaml, plain
from prep.sources.splits import Split, read_splits

SENTENCES = [f"the {thing} is {place}" for thing in ("kettle", "red apple", "key", "cat") for place in
             ("on the stove", "at home", "in the hall", "gone", "right here", "not ours")]  # fmt: skip


def table(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n"


def reading(path, limit=None, **options):
    return read_splits({"train": Split.model_validate({"path": path, **options})}, limit)


def doubt(path, **options):
    (found,) = reading(path, **options).doubts
    return found


def advised(found):
    """The settings that a message quotes."""
    return [plain(parse_yaml(line, "advice")) for line in re.findall(r"`(\w+: [^`]*)`", found.message)]


def spans(path, **options):
    found = reading(path, **options)
    assert found.doubts == []
    return [(row.get("offset"), row.get("duration")) for row in found.rows.to_pylist()]


@pytest.fixture
def record(tmp_path):
    def record(name, seconds, rate=16000):
        soundfile.write(tmp_path / name, voice(len(name), seconds, rate), rate)

    return record


@pytest.mark.parametrize(
    "texts",
    [
        ["0"] * 2,
        ["0", "1", "2"] * 8,
        [f"p{225 + n // 3}" for n in range(300)],
        ["Speaker A", "Speaker B"] * 6,
        ["N/A", "-", "TODO"],
        ["happy", "sad", "angry"] * 8,
        ["男", "女"] * 12,
        ["en"] * 20,
        ["male", "female"] * 2,
        ["Ann Lee", "John Smith"] * 10,
        ["1.25", "3.5", "2.75", "0.8"],
        ["a.wav", "b.wav"],
    ],
)
def test_a_transcript_that_is_none_is_doubted_and_each_way_through_works(save, texts):
    path = save("m.csv", table("audio,text", ((f"{n}.wav", text) for n, text in enumerate(texts))))
    found = doubt(path)
    assert found.message.startswith(f"{path}:2: the column 'text' holds")
    taken, unlabelled = (reading(path, **setting) for setting in advised(found))
    assert taken.rows["text"].to_pylist() == texts
    assert "text" not in unlabelled.rows.column_names
    assert taken.doubts == unlabelled.doubts == []


@pytest.mark.parametrize(
    "texts",
    [
        ["7"],
        ["yes", "no", "yes", "no"],
        ["Please call Stella and ask her."] * 60,
        ["kids are talking", "dogs are sitting"] * 30,
        ["hey computer"] * 60,
        ["alexa"] * 60 + ["Is it raining?"],
        ["今天天气很好", "请打开窗户"] * 30,
        ["Yes.", "No."] * 30,
        [str(1000 + 37 * n) for n in range(60)],
        [f"word{'abcdefghijklmnopqrst'[n % 20]}" for n in range(200)],
        ["yeah"] * 30 + SENTENCES,
    ],
)
def test_small_corpora_prompts_and_word_lists_raise_no_doubt(save, texts):
    rows = ((f"{n}.wav", text, "a quiet room with one window") for n, text in enumerate(texts))
    assert reading(save("m.csv", table("audio,text,notes", rows))).doubts == []


def test_the_first_rows_of_a_word_list_raise_no_doubt(save):
    path = save("m.csv", table("audio,text", ((f"{n}.wav", f"word{chr(97 + n // 30)}") for n in range(600))))
    assert reading(path, limit=30).doubts == []


@pytest.mark.parametrize("header", ["audio,text,said", "audio,text,sentence", "audio,transcript,speaker"])
def test_the_doubt_points_to_the_column_that_holds_the_sentences(save, header):
    path = save("m.csv", table(header, ((f"{n}.wav", n % 2, text) for n, text in enumerate(SENTENCES[:4]))))
    assert reading(path, **doubt(path).setting).rows["text"].to_pylist() == SENTENCES[:4]


def test_an_instruction_is_no_transcript_and_a_prompt_that_was_read_is_one(save):
    def manifest(prompt, answers):
        return save("m.csv", table("audio,text,transcript", ((f"{n}.wav", prompt, a) for n, a in enumerate(answers))))

    assert doubt(manifest("Write down what you hear", SENTENCES)).setting == {"columns": {"text": "transcript"}}
    assert reading(manifest(SENTENCES[0], [f"{'um ' * (n % 2)}{SENTENCES[0]}" for n in range(12)])).doubts == []


def test_a_kaldi_folder_of_keywords_raises_no_doubt(save):
    save("wav.scp", "".join(f"u{n} {n}.wav\n" for n in range(40)))
    assert reading(save("text", "".join(f"u{n} {'yes' if n % 2 else 'no'}\n" for n in range(40)))).doubts == []


def test_other_formats_are_checked_too(save, tmp_path):
    names = [f"u{n}" for n in range(12)]
    save("kaldi/wav.scp", "".join(f"{name} {name}.wav\n" for name in names))
    save("kaldi/text", "".join(f"{name} spk{n % 2}\n" for n, name in enumerate(names)))
    pq.write_table(
        pa.table({"audio": names, "sentence_text": SENTENCES[:12], "text": [0] * 12}), tmp_path / "m.parquet"
    )
    for name in names:
        save(f"folder/{name}.wav", "")
        save(f"folder/{name}.txt", "0\n")
    for path in (tmp_path / "kaldi", tmp_path / "m.parquet", tmp_path / "folder"):
        assert all(reading(path, **setting).doubts == [] for setting in advised(doubt(path)))


@pytest.mark.parametrize(
    ("name", "texts"),
    [
        ("content", SENTENCES[:3]),
        ("label", [text.upper() for text in SENTENCES]),
        ("Satz", ["Der Kessel steht auf dem Herd."]),
        ("文本", ["今天天气很好", "请打开那扇窗户"]),
        ("prompt", ["please call stella"] * 9),
        ("command", ["turn left", "turn right", "go back", "lights off"]),
        ("turn", ["yeah", "right", "mhm", *SENTENCES[:2]]),
        ("utterance", ["yes", "no"]),
    ],
)
def test_a_transcript_under_an_unknown_name_is_not_passed_over(save, name, texts):
    path = save("m.csv", table(f"audio,{name}", ((f"{n}.wav", text) for n, text in enumerate(texts))))
    found = doubt(path)
    assert reading(path, **found.setting).rows["text"].to_pylist() == texts
    assert [reading(path, **setting).doubts for setting in advised(found)] == [[], []]


def test_unlabelled_audio_with_other_columns_raises_no_doubt(save):
    rows = (
        (f"{n}.wav", "dog", text, f"Anna Maria Smith{'s' * n}", "read by a machine") for n, text in enumerate(SENTENCES)
    )
    assert reading(save("m.csv", table("audio,label,description,reader,origin", rows))).doubts == []


def test_rows_that_call_the_transcript_otherwise_are_noticed(save):
    rows = [{"audio": f"{n}.wav", "text" if n < 5 else "sentence": text} for n, text in enumerate(SENTENCES[:8])]
    assert "m.jsonl:6: the row has no 'text'" in doubt(save("m.jsonl", "\n".join(map(json.dumps, rows)))).message


def test_a_doubt_stops_a_run_and_publishes_nothing(tmp_path):
    with pytest.raises(PrepError, match=r"train\.jsonl:1: .*columns: \{text: said\}"):
        build(tmp_path, [{"audio": "a.wav", "said": SENTENCES[0]}])
    assert not (tmp_path / "build").exists()


@pytest.mark.parametrize(
    ("names", "first", "second"),
    [
        ("segment_start,segment_end", "0,2", "2,4.5"),
        ("Seg Begin (s),Seg End (s)", "0,2", "2,4.5"),
        ("from,to", "0:00,0:02", "0:02,0:04.5"),
        ("tmin,tmax", "0,2", "2,4.5"),
        ("onset,offset", "0,2", "2,4.5"),
        ("start,finish", "0,2", "2,4.5"),
        ("clip_start,duration", "0,2", "2,2.5"),
        ("offset,dur", "0,2", "2,2.5"),
        ("startTimeMs,endTimeMs", "0,2000", "2000,4500"),
        ("utt_start_msec,utt_end_msec", "0,2000", "2000,4500"),
    ],
)
def test_other_spellings_of_start_and_end_give_segments(save, names, first, second):
    path = save("m.csv", f"file,{names},text\na.wav,{first},{SENTENCES[0]}\na.wav,{second},{SENTENCES[1]}\n")
    assert spans(path) == [(0, 2), (2, 2.5)]


def test_segments_under_other_names_hold_their_own_audio(tmp_path, record):
    record("a.wav", 4)
    rows = [{"file": "a.wav", "segment_start": 2 * n, "segment_end": 2 * n + 2, "text": SENTENCES[n]} for n in (0, 1)]
    whole, _ = soundfile.read(tmp_path / "a.wav", dtype="float32")
    second = prep.load(build(tmp_path, rows))["train"][1]["audio"]
    assert pytest.approx(whole[32000:], abs=1e-4) == (second["array"] if isinstance(second, dict) else second)


@pytest.mark.parametrize("names", ["segment_start,segment_end", "start,end"])
def test_the_files_lengths_tell_whether_they_are_already_cut(save, record, names):
    path = save("m.csv", table(f"audio,{names}", ((f"{n}.wav", n + 1, n + 2) for n in range(3))))
    for seconds, expected in ((1, [(None, None)] * 3), (5, [(1, 1), (2, 1), (3, 1)])):
        for n in range(3):
            record(f"{n}.wav", seconds)
        assert spans(path) == expected


@pytest.mark.parametrize(
    ("names", "first", "second"),
    [("anfang,ende", "0,2", "2,4.5"), ("fin,debut", "2,0", "4.5,2"), ("pos,duration", "0,2", "2,2.5"),
     ("a,b", "0,2", "2,2.5")],
)  # fmt: skip
def test_times_under_unknown_names_are_doubted_with_the_columns_that_cut_them(save, names, first, second):
    later = "6,1" if names == "a,b" else second
    lines = [f"a.wav,{first},{SENTENCES[0]}", f"a.wav,{second},{SENTENCES[1]}", f"b.wav,{later},{SENTENCES[2]}"]
    if names == "a,b":
        lines[2] = lines[2].replace("b.wav", "a.wav")
    path = save("m.csv", "\n".join([f"file,{names},text", *lines]))
    found = doubt(path)
    cut, whole = advised(found)
    assert cut == found.setting
    assert spans(path, **cut)[:2] == [(0, 2), (2, 2.5)]
    assert spans(path, **whole)[0][0] is None


def test_rows_of_one_whole_file_are_doubted_only_beside_a_column_that_tells_them_apart(save):
    def manifest(name, *cells):
        return save("m.csv", table(f"path,{name},text", zip(["a.wav"] * 2, cells, SENTENCES, strict=False)))

    assert "columns: {offset: NAME, end: NAME}" in doubt(manifest("when", "0.0-2.0", "2.0-4.0")).message
    assert "'when'" in doubt(manifest("when", '"{""start"": 0}"', '"{""start"": 2}"')).message
    assert doubt(manifest("clip", "a_0.wav", "a_1.wav")).setting == {"columns": {"audio": "clip"}}
    found = reading(manifest("annotator", 1, 2))
    assert found.doubts == []
    assert "several rows take the whole of one file" in found.notes[0]


def test_a_duration_that_holds_ends_is_doubted(save):
    path = save("m.csv", table("audio,offset,duration", (("a.wav", 2 * n, 2 * n + 1.5) for n in range(6))))
    assert spans(path, **doubt(path).setting) == [(2 * n, 1.5) for n in range(6)]


@pytest.mark.parametrize("cell", ["n/a", "", "NaN"])
@pytest.mark.parametrize("name", ["duration", "end"])
@pytest.mark.parametrize("faulty", [0, 1, 5])
def test_a_segment_with_no_length_is_bad(read, save, cell, name, faulty):
    rows = [["a.wav", n, 1 if name == "duration" else n + 1] for n in range(6)]
    rows[faulty][2] = cell
    problems = [row.get(columns.PROBLEM) for row in read(save("m.csv", table(f"audio,offset,{name}", rows)))]
    reaches_end = faulty == 5 and not cell
    assert problems == ["bad_span" if n == faulty and not reaches_end else None for n in range(6)]


def test_a_segment_reaches_the_end_where_nothing_speaks_against_it(read, save):
    for text in ("audio,offset\na.wav,2\nb.wav,0\n", "audio,start,end\na.wav,0,1\na.wav,1,-1\n"):
        assert not any(row.get(columns.PROBLEM) for row in read(save("m.csv", text)))
    rows = read(save("m.csv", "audio,offset\na.wav,0\na.wav,2\n"))
    assert [row[columns.PROBLEM] for row in rows] == ["bad_span", None]


def test_a_segment_with_no_times_at_all_does_not_take_the_whole_file(read, save):
    rows = [["a.wav", n, n + 1, SENTENCES[n]] for n in range(6)]
    rows[2][1:3] = "n/a", "n/a"
    rows.append(["a.wav", "", "", " ".join(SENTENCES[:6])])
    found = read(save("m.csv", table("audio,start,end,text", rows)))
    assert [n for n, row in enumerate(found) if row[columns.PROBLEM]] == [2]


def test_a_run_lists_a_segment_whose_duration_is_absent(tmp_path, record):
    record("a.wav", 3)
    rows = [{"id": f"s{n}", "audio": "a.wav", "offset": n / 2, "duration": 0.5} for n in range(6)]
    del rows[1]["duration"]
    assert {key: row["reason"] for key, row in rejected(build(tmp_path, rows, max_unreadable=0.5)).items()} == {
        "s1": "bad_span"
    }


@pytest.mark.parametrize("per_second", [1000, 22050])
def test_the_files_lengths_give_the_unit_of_durations(save, record, per_second):
    for n in (1, 2):
        record(f"{n}.wav", n, 22050)
    path = save("m.csv", table("audio,duration,text", ((f"{n}.wav", n * per_second, SENTENCES[n]) for n in (1, 2))))
    assert spans(path) == [(None, 1), (None, 2)]


def test_long_rows_in_seconds_stay(save, record):
    record("a.wav", 70, 1000)
    assert spans(save("m.csv", "audio,duration\na.wav,70\n")) == [(None, 70)]
    assert spans(save("m.csv", "audio,start,end\na.wav,5,69\n")) == [(5, 64)]


def test_durations_far_too_long_for_their_text_are_doubted_without_media(save):
    path = save("m.csv", f"audio,duration,text\na.wav,2500,{SENTENCES[0]}\n")
    assert [spans(path, **setting) for setting in advised(doubt(path))] == [[(None, 2.5)], [(None, 2500)]]


@pytest.mark.parametrize(("names", "second"), [("start,end", 2), ("offset,duration", 1), ("seg_start,seg_end", 2)])
@pytest.mark.parametrize(("unit", "per_second"), [("ms", 1000), ("samples", 16000)])
def test_segments_in_another_unit_are_doubted(save, record, names, second, unit, per_second):
    record("a.wav", 2)
    path = save(
        "m.csv", table(f"audio,{names}", [("a.wav", 0, per_second), ("a.wav", per_second, second * per_second)])
    )
    assert advised(doubt(path))[0] == {"time_unit": unit}
    assert spans(path, time_unit=unit, sample_rate=16000) == [(0, 1), (1, 1)]


def test_a_name_that_counts_samples_needs_their_rate(save):
    path = save("m.csv", "audio,start_sample,end_sample\na.wav,0,8000\na.wav,8000,24000\n")
    with pytest.raises(PrepError, match="sample_rate:"):
        reading(path)
    assert spans(path, sample_rate=8000) == [(0, 1), (1, 2)]


def test_a_likelier_name_gives_way_to_the_column_that_fits(read, save):
    rows = read(
        save("m.csv", table("id,utt_id,audio,path,lang", (("s1", f"u{n}", "yes", f"{n}.wav", 0.98) for n in (0, 1))))
    )
    assert [(row["id"], row["audio_path"], row.get("lang")) for row in rows] == [
        ("u0", "0.wav", None),
        ("u1", "1.wav", None),
    ]


def test_nan_is_no_transcript_and_no_speaker(read, save):
    lines = ['{"audio": "a.wav", "text": "yes", "speaker": 1.0}', '{"audio": "b.wav", "text": NaN, "speaker": NaN}']
    assert [(row["text"], row["speaker"]) for row in read(save("m.jsonl", "\n".join(lines)))] == [
        ("yes", "1"),
        (None, None),
    ]


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("translation", "{text}"),
        ("episode", "Why {text}"),
        ("recorded", "Mon Jan {n} 10:00:00 UTC 2020"),
        ("client", "Mozilla/5.0 (X11; Linux x86_64) Firefox/{n}"),
        ("has_transcript", "no"),
        ("transcriber", "anna"),
        ("utterance_style", "read"),
    ],
)
def test_what_is_said_about_unlabelled_audio_raises_no_doubt(save, name, cell):
    rows = ((f"{n}.wav", cell.format(n=n, text=text)) for n, text in enumerate(SENTENCES))
    assert reading(save("m.csv", table(f"audio,{name}", rows))).doubts == []


@pytest.mark.parametrize("names", ["from,to", "xmin,xmax", "start_idx,end_idx"])
def test_numbers_that_leave_no_time_for_the_words_are_no_span(save, record, names):
    record("a.wav", 2)
    assert spans(save("m.csv", f"audio,{names},text\na.wav,110,420,{SENTENCES[0]}\n")) == [(None, None)]


def test_a_length_ends_a_segment(save):
    assert spans(save("m.csv", "audio,start,length\na.wav,2,1.5\nb.wav,3,1\n")) == [(2, 1.5), (3, 1)]


def test_two_transcripts_of_one_file_are_noted_however_late_and_rare(save):
    rows = [(f"u{n}", f"{min(n, 6000)}.wav", SENTENCES[n % 24], f"2020-01-0{1 + n % 2}") for n in range(6002)]
    for some, line in ((rows, 6002), (rows[-2:], 2)):
        found = reading(save("m.csv", table("id,audio,text,edit_time", some)))
        assert found.doubts == []
        assert re.search(rf"m.csv:{line}: several rows take the whole of one file.*\(2 rows\)", found.notes[0])


def test_unlabelled_segments_are_doubted_and_ratings_are_not(save):
    path = save("m.csv", table("audio,anfang,ende", (("a.wav", 2 * n, 2 * n + 2) for n in range(3))))
    assert spans(path, **doubt(path).setting) == [(0, 2), (2, 2), (4, 2)]
    path = save("m.csv", table("audio,listener,score", (("a.wav", 10 + 7 * n, 1 + n % 5) for n in range(12))))
    assert spans(path) == [(None, None)] * 12
