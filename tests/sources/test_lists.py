"""The lists of TTS toolkits, whose columns come in several orders and have no header."""

import pytest
from shipped import CHINESE, ENGLISH, init, lines, rows_of, summary, write

from prep.core import columns
from prep.core.errors import PrepError

PHONES = ["ðə kˈɛɾəl ɪz ˈɑːn", "bɹˈɪŋ tˈuː ɹˈɛd", "nˈoʊbɑːdi lˈɑːkt", "wiː wˈɔːkt ɐlˈɔŋ", "hɜː tɹˈeɪn", "ɪz ðə sˈuːp"]


def corpus_with(tmp_path, name, line, count=6, folder="wavs", speakers=("0", "1"), texts=ENGLISH):
    cells = [
        {"n": n, "text": texts[n], "speaker": speakers[n % len(speakers)], "phones": PHONES[n], "other": ENGLISH[n - 1]}
        for n in range(count)
    ]
    audio = {f"{folder}/u{n}.wav": None for n in range(count)}
    return write(tmp_path / "c", audio | {name: lines(line.format(**row) for row in cells)})


@pytest.mark.parametrize("count", [2, 6])
@pytest.mark.parametrize(
    ("name", "line", "folder", "speakers", "lang"),
    [
        ("metadata.csv", "u{n}|{text}", "wavs", [None], None),
        ("metadata.csv", "u{n}|{text}|{text}", "wavs", [None], None),
        ("metadata.csv", "u{n}.wav|{text}|{speaker}", "wavs", ["0"], None),
        ("metadata.csv", "u{n}|{text}|{speaker}", "wavs", ["Mary Ann", "Tom Lee"], None),
        ("metadata.csv", "u{n}|{speaker}|{text}", "wav", ["anna", "ben"], None),
        ("metadata.csv", "u{n}.wav|{speaker}|{text}|1 0 14 0 2", "audio", ["p225", "p226"], None),
        ("metadata.csv", 'u{n}.wav,"{text}",{speaker}', "wavs", ["anna"], None),
        ("metadata.csv", "u{n};{speaker};{text}", "wavs", ["anna"], None),
        ("metadata.txt", "{text}|u{n}.wav", "wavs", [None], None),
        ("filelists/ljs_train_filelist.txt", "DUMMY1/u{n}.wav|{text}", "wavs", [None], None),
        ("filelists/train.txt", "DUMMY2/p1/u{n}.wav|{speaker}|{text}", "wav48/p1", ["67", "3"], None),
        ("Data/train_list.txt", "u{n}.wav|{text}|{speaker}", "wavs", ["0", "1"], None),
        ("voice.list", "D:\\voice\\raw/u{n}.wav|{speaker}|EN|{text}", "raw", ["小明"], "en"),
        ("esd.list", "wavs/u{n}.wav|{speaker}|JP|{text}|_ k o N n i _|0 0 1 1|1 2 1", "wavs", ["Aki"], "ja"),
        ("transcript.txt", "book/u{n}.wav|{text}|{text}|1.0", "book", [None], None),
        ("train.txt", "wavs/u{n}.wav|{text}|{phones}", "wavs", [None], None),
        ("train.txt", "wavs/u{n}.wav|{phones}|{text}", "wavs", [None], None),
        ("list.txt", "wavs/u{n}.wav | {speaker} | {text} | neutral |", "wavs", ["anna"], None),
        ("list.txt", "clips/u{n}.wav\t{text}\t{speaker}", "clips", ["anna", "ben"], None),
        ("list.txt", "{speaker}|wavs/u{n}.wav|{text}", "wavs", ["anna"], None),
        ("list.txt", "u{n}|{speaker}|{text}", "audio", ["anna"], None),
    ],
)
def test_the_columns_are_told_from_the_data(tmp_path, name, line, folder, speakers, lang, count):
    pipeline, warnings = init(corpus_with(tmp_path, name, line, count, folder, speakers), tmp_path)
    rows = rows_of(pipeline)
    assert summary(rows, "text", "speaker", "lang") == [
        (f"u{n}", "train", ENGLISH[n], speakers[n % len(speakers)], lang) for n in range(count)
    ]
    assert [row[columns.AUDIO_FILE] for row in rows] == [f"{tmp_path}/c/{folder}/u{n}.wav" for n in range(count)]
    assert warnings == []


@pytest.mark.parametrize("name", ["metadata.csv", "voice.list", "train.txt"])
def test_a_list_may_have_a_header(tmp_path, name):
    corpus = corpus_with(tmp_path, name, "wavs/u{n}.wav|{text}|anna")
    (corpus / name).write_text("audio_file|text|speaker_name\n" + (corpus / name).read_text())
    assert summary(rows_of(init(corpus, tmp_path)[0]), "text", "speaker")[0] == ("u0", "train", ENGLISH[0], "anna")


@pytest.mark.parametrize("line", ["u{n}|{speaker}|{text}", "u{n}|{text}|{speaker}", "u{n}|{text}|{other}|1.5"])
def test_text_without_spaces_is_told_from_a_name_and_a_reading(tmp_path, read, line):
    texts = [text.replace(" ", "") for text in CHINESE]
    corpus = corpus_with(tmp_path, "metadata.csv", line, speakers=["小明", "派蒙"], texts=texts)
    assert [row["text"] for row in read(corpus)] == texts


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("u{n}|{text}|{other}", "either column 2 or column 3"),
        ("u{n}|{n} 4 7|anna", "either column 3 or column 2"),
        ("u{n}|{speaker}", "column 2 holds numbers"),
        ("u0|{n}.5|1{n}.0|{text}", "start and the end"),
    ],
)
def test_what_the_data_cannot_tell_is_refused(tmp_path, read, line, cause):
    corpus = corpus_with(tmp_path, "metadata.csv", line.replace("|", ".wav|", 1))
    with pytest.raises(PrepError, match=rf"metadata.csv:1: .*{cause}.*`header: \[audio, "):
        read(corpus)


@pytest.mark.parametrize("options", [{}, {"format": "ljspeech"}])
def test_a_header_settles_it(tmp_path, read, options):
    corpus = corpus_with(tmp_path, "metadata.csv", "u{n}.wav|{other}|{text}")
    row = read(corpus / "metadata.csv", header=["audio", "translation", "text"], **options)[0]
    assert (row["text"], row[columns.AUDIO_FILE]) == (ENGLISH[0], f"{corpus}/wavs/u0.wav")


def test_a_bar_in_a_sentence_costs_its_row_and_never_half_its_words(tmp_path, read):
    corpus = corpus_with(tmp_path, "metadata.csv", "u{n}|{text}", texts=[*ENGLISH[:5], "Stop here | and then go on."])
    assert [row[columns.PROBLEM] for row in read(corpus)] == [None] * 5 + ["malformed"]


def test_the_lists_of_splits_win_over_the_whole_and_its_copies(tmp_path):
    corpus = corpus_with(tmp_path, "metadata.csv", "u{n}|{text}")
    for split, numbers in {"train": range(4), "val": [4, 5]}.items():
        write(corpus, {f"filelists/a_{split}_filelist.txt": lines(f"DUMMY/u{n}.wav|{ENGLISH[n]}" for n in numbers)})
        write(
            corpus, {f"filelists/a_{split}_filelist.txt.cleaned": lines(f"DUMMY/u{n}.wav|{PHONES[n]}" for n in numbers)}
        )
    expected = [(f"u{n}", "train" if n < 4 else "val", ENGLISH[n]) for n in range(6)]
    assert summary(rows_of(init(corpus, tmp_path)[0]), "text") == expected
    (corpus / "metadata.csv").unlink()
    assert summary(rows_of(init(corpus, tmp_path)[0]), "text") == expected


def test_a_missing_file_is_not_taken_from_another_speaker(tmp_path, read):
    listing = lines(
        f"{path}|{text}" for path, text in zip(["x/a/1.wav", "x/b/1.wav", "x/b/2.wav"], ENGLISH, strict=False)
    )
    write(tmp_path, {"wav/a/1.wav": None, "wav/b/2.wav": None, "list.txt": listing})
    assert [row[columns.AUDIO_PATH] for row in read(tmp_path / "list.txt")] == [
        "wav/a/1.wav",
        "x/b/1.wav",
        "wav/b/2.wav",
    ]


@pytest.mark.parametrize("options", [{}, {"columns": {"audio": "aufnahme", "text": "satz"}}])
def test_a_header_in_other_words_is_no_row(tmp_path, read, options):
    path = corpus_with(tmp_path, "list.tsv", "wavs/u{n}.wav\t{text}") / "list.tsv"
    path.write_text("aufnahme\tsatz\n" + path.read_text())
    assert [row["text"] for row in read(path, **options)] == ENGLISH


def test_a_keyword_that_is_a_columns_usual_name_makes_no_header(tmp_path, read):
    words = ["yes", "stop", "text"] * 2
    assert [row["text"] for row in read(corpus_with(tmp_path, "metadata.csv", "u{n}|{text}|0", texts=words))] == words


@pytest.mark.parametrize(
    ("raw", "text"),
    [(["Yes", "No"], ["yes", "no"]), (["天気が良い。", "駅まで歩く。"], ["てんきがよい。", "えきまであるく。"])],
)
def test_a_third_column_in_lower_case_or_kana_is_the_text(tmp_path, read, raw, text):
    write(tmp_path, {"metadata.csv": lines(f"u{n}|{raw[n % 2]}|{text[n % 2]}" for n in range(6))})
    assert [row["text"] for row in read(tmp_path)] == text * 3


def test_phones_are_no_speaker(tmp_path, read):
    corpus = corpus_with(tmp_path, "metadata.csv", "u{n}|{text}|DH AH0 K EH1 T AH0 L", count=2)
    assert [(row["text"], row.get("speaker")) for row in read(corpus)] == [(text, None) for text in ENGLISH[:2]]


def test_segments_under_a_header_in_other_words_get_advice_that_works(save, read):
    rows = (f"wavs/a.wav|{n}.25|{n}.75|{text}" for n, text in enumerate(ENGLISH))
    path = save("m.csv", lines(["Recording|In|Out|Said", *rows]))
    with pytest.raises(PrepError, match=r"the header has none of the usual names.*`columns: "):
        read(path)
    row = read(path, columns={"audio": "Recording", "text": "Said", "offset": "In", "end": "Out"})[0]
    assert (row["text"], row["offset"], row["duration"]) == (ENGLISH[0], 0.25, 0.5)


@pytest.mark.parametrize("speakers", [["ann", "bob"], ["0", "1"]])
def test_a_first_word_that_may_be_the_speaker_asks_for_a_header(tmp_path, read, speakers):
    corpus = corpus_with(tmp_path, "transcripts.txt", "u{n} {speaker} {text}", speakers=speakers)
    with pytest.raises(PrepError, match=r"may open with its speaker.*header: \[audio, text\]"):
        read(corpus)
    rows = read(corpus / "transcripts.txt", header=["audio", "speaker", "text"])
    assert [(row["speaker"], row["text"]) for row in rows] == list(zip(speakers * 3, ENGLISH, strict=True))
    assert rows[0][columns.AUDIO_FILE] == f"{corpus}/wavs/u0.wav"
    row = read(corpus / "transcripts.txt", header=["audio", "text"])[0]
    assert (row["text"], row[columns.AUDIO_FILE]) == (f"{speakers[0]} {ENGLISH[0]}", f"{corpus}/wavs/u0.wav")
