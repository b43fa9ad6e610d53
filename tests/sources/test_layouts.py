"""Corpora that are folders of text files and media."""

import json
from functools import partial

import pytest

from prep.core import columns
from prep.core.errors import PrepError
from prep.sources.tabular import delimited
from prep.sources.toolkits.kaldi_commands import plain_read


def picked(rows, *names):
    return [tuple(row.get(name) for name in names) for row in rows]


def test_librispeech_subsets_are_never_mixed(read, save, tmp_path):
    save("dev-clean/84/121/84-121.trans.txt", "84-121-0000 GO ON\n\n84-121-0001 NA\n")
    save("train-clean-5/19/198/19-198.trans.txt", "19-198-0000 ONE\n")
    with pytest.raises(PrepError, match="has the splits dev-clean, train-clean-5"):
        read(tmp_path)
    rows = read(tmp_path / "dev-clean")
    assert rows == read(tmp_path, split="dev-clean")
    assert picked(rows, "id", "text", "speaker", columns.SOURCE_LINE) == [
        ("84-121-0000", "GO ON", "84", 1),
        ("84-121-0001", "NA", "84", 3),
    ]
    assert rows[0][columns.AUDIO_FILE] == f"{tmp_path}/dev-clean/84/121/84-121-0000.flac"


@pytest.mark.parametrize(
    ("cells", "texts"),
    [
        (['"Stop."', '"Go', 'on"'], ['"Stop."', '"Go', 'on"']),
        (['"Say ""hi""."', '"a\tb"', "plain"], ['Say "hi".', "a\tb", "plain"]),
    ],
)
def test_common_voice_in_both_quoting_styles(read, save, tmp_path, cells, texts):
    lines = "".join(f"c\t{number}.mp3\t{cell}\ten\n" for number, cell in enumerate(cells))
    save("validated.tsv", "client_id\tpath\tsentence\tlocale\n" + lines)
    save("clip_durations.tsv", "clip\tduration[ms]\n2.mp3\t4536\n0.mp3\t1000\n")
    rows = read(tmp_path)
    assert picked(rows, "text", "duration") == list(zip(texts, [1, None, 4.536], strict=True))
    assert picked(rows[:1], "speaker", "lang", columns.AUDIO_FILE) == [("c", "en", f"{tmp_path}/clips/0.mp3")]


def test_common_voice_lengths_follow_their_clips_across_batches(read, save, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "read_blocks", partial(delimited.read_blocks, size=1000))
    save("train.tsv", "client_id\tpath\tsentence\n" + "".join(f"c\t{n}.mp3\thi\n" for n in range(400)))
    save("clip_durations.tsv", "".join(f"{n}.mp3\t{n}000\n" for n in range(500, 0, -1)))
    assert [row["duration"] for row in read(tmp_path)] == [None, *range(1, 400)]


@pytest.mark.parametrize("start", ["null", "NaN", '"n/a"'])
def test_a_cut_with_no_start_is_not_its_whole_recording(read, save, start):
    recording = '{"id": "r", "duration": 9, "sources": [{"type": "file", "channels": [0], "source": "r.wav"}]}'
    cut = f'{{"id": "c", "start": {start}, "duration": 2, "recording": {recording}, "type": "MonoCut"}}'
    assert read(save("cuts.jsonl", cut))[0][columns.PROBLEM] == "malformed"


@pytest.mark.parametrize("text", ["audio,text\n\ufeff\na.wav,hi\n", "audio\n\ufeff\na.wav\n"])
def test_a_line_with_only_a_byte_order_mark_is_blank(read, save, text):
    assert picked(read(save("joined.csv", text)), "id", columns.SOURCE_LINE) == [("a.wav", 3)]


def test_ljspeech(read, save, tmp_path):
    save("metadata.csv", 'LJ001-0001|"In 1455, he|"In fourteen fifty-five, he\nLJ001-0002|only, text\n')
    assert picked(read(tmp_path), "id", "text", columns.AUDIO_PATH, columns.PROBLEM) == [
        ("LJ001-0001", '"In fourteen fifty-five, he', "wavs/LJ001-0001.wav", None),
        ("LJ001-0002", "only, text", "wavs/LJ001-0002.wav", None),
    ]
    assert read(tmp_path, columns={"text": "raw_text"})[0]["text"] == '"In 1455, he'


def test_kaldi_accounts_for_every_utterance(read, save, tmp_path):
    save("wav.scp", "r1 my audio/a.wav\nr2\tsph2pipe -f wav -p -c 2 b.sph |\nr3 sox c.wav -t wav - |\n")
    save("segments", "u1 r1 0.5 2\nu2 r2 1 -1\nu3 r3 0 1\nu4 r9 0 1\nu5 r1 0\nu6 r1 3 4\nu7 r1 2 1\n")
    save("text", "u2\nu1  007  two\nu3 c\nu4 d\nu5 e\nu7 g\nu8 h\n")
    save("utt2spk", "u1 s1\n")
    rows = read(tmp_path)
    assert picked(rows[:2], "text", "offset", "duration", "speaker", columns.AUDIO_PATH, columns.AUDIO_CHANNEL) == [
        ("007  two", 0.5, 1.5, "s1", "my audio/a.wav", None),
        ("", 1, None, None, "b.sph", 1),
    ]
    problems = [None, None, "needs_command", "no_media", "malformed", "missing_transcript", "bad_span", "no_media"]
    assert picked(rows, "id", columns.PROBLEM) == [(f"u{n}", problem) for n, problem in enumerate(problems, 1)]


def test_kaldi_ids_that_repeat_keep_their_rows_unless_they_cannot_be_matched(read, save, tmp_path):
    save("wav.scp", "u a.wav\nu b.wav\n")
    save("text", "u one\nu two\n")
    assert picked(read(tmp_path), "id", "text") == [("u", "one"), ("u~2", "two")]
    save("text", "v none\nu one\nu two\n")
    with pytest.raises(PrepError, match="text:3: 'u' has another value on line 2"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("flac -c -d -s /a/b.flac", ("/a/b.flac", None)),
        ("/usr/bin/flac -dc 'a b.flac'", ("a b.flac", None)),
        ("tools/sph2pipe -f wav a.sph", ("a.sph", None)),
        ("flac -dc --skip=100 a.flac", None),
        ("flac -c a.wav", None),
        ("sph2pipe -f wav -t 1:2 a.sph", None),
        ("flac -dc a.flac | sox - -t wav - speed 0.9", None),
        ("cat $HOME/a.wav", None),
    ],
)
def test_only_commands_that_merely_decode_are_read_directly(command, expected):
    assert plain_read(command) == expected


def test_speechbrain_json(read, save, tmp_path):
    first = {"wav": "{data_root}/a.wav", "length": 2.5, "words": "one", "spk_id": 7}
    second = {"wav": {"file": "b.wav", "start": 8000, "stop": 24000}, "duration": 2.0}
    rows = read(save("m.json", f'{{"u": {json.dumps(first, indent=1)}, "u": {json.dumps(second)}}}'))
    assert picked(rows, "id", "text", "speaker", "offset", "duration", columns.AUDIO_FILE) == [
        ("u", "one", "7", None, 2.5, f"{tmp_path}/a.wav"),
        ("u~2", None, None, 1.0, 2.0, f"{tmp_path}/b.wav"),
    ]


def test_fairseq_with_letters_units_and_a_dictionary(read, save):
    path = save("train.tsv", "/corpus\na/b.flac\t48000\nc.flac\t8000\nd.flac\t16000\n")
    save("train.ltr", "G O | O N |\n\nA |\n")
    save("train.km", "3 3 0\n1\n1 99\n")
    save("dict.km.txt", "0 1\n1 1\n3 1\n")
    assert picked(read(path), "text", "duration", "units", columns.AUDIO_FILE, columns.PROBLEM) == [
        ("GO ON", 3, [3, 3, 0], "/corpus/a/b.flac", None),
        ("", 0.5, [1], "/corpus/c.flac", None),
        ("A", 1, [1, None], "/corpus/d.flac", "unknown_unit"),
    ]
    save("train.wrd", "go on\na\n")
    with pytest.raises(PrepError, match=r"train\.wrd:3: the file has 2 lines but train\.tsv has 3"):
        read(path)


def test_fairseq_label_sets_in_folders_of_their_own(read, save, tmp_path):
    path = save("train.tsv", "/corpus\na.flac\t48000\nb.flac\t8000\n")
    save("train.km", "7\n7\n")
    save("km100/train.km", "3 0\n1\n")
    save("other/dict.phone.txt", "sil 1\nAH 1\n")
    sets = {"coarse": tmp_path / "km100", "fine": save("other/all.phone", "AH sil AH\nsil\n")}
    assert picked(read(path, units=sets), "coarse", "fine", "units") == [([3, 0], [1, 0, 1], None), ([1], [0], None)]
    assert picked(read(path, units=tmp_path / "km100"), "units") == [([3, 0],), ([1],)]
    with pytest.raises(PrepError, match=r"no folder with a \.km file for train\.tsv"):
        read(path, units=tmp_path / "other")
    with pytest.raises(ValueError, match="'text' cannot hold units"):
        read(path, units={"text": tmp_path / "km100"})


def test_av_hubert(read, save, tmp_path):
    path = save("test.tsv", f"/\nt/1\t{tmp_path}/video/1.mp4\t{tmp_path}/audio/1.wav\t75\t48000\n")
    save("test.wrd", "bin blue\n")
    rows = picked(read(path), "id", "text", "duration", columns.VIDEO_PATH, columns.AUDIO_PATH)
    assert rows == [("t/1", "bin blue", 3, f"{tmp_path}/video/1.mp4", f"{tmp_path}/audio/1.wav")]


def test_auto_avsr(read, save, tmp_path):
    save("lrs3/lrs3_text_seg24s/a.txt", "HELLO")
    (row, bad) = read(save("labels/train.csv", "lrs3,lrs3_video_seg24s/a.mp4,75,12 907\nlrs3,b.mp4\n"))
    assert picked([row], "text", "duration", "token_ids") == [("HELLO", 3, [12, 907])]
    assert row[columns.AUDIO_FILE] == f"{tmp_path}/lrs3/lrs3_video_seg24s/a.wav"
    assert bad[columns.PROBLEM] == "malformed"


def test_a_folder_of_media_with_transcripts(read, save, tmp_path):
    for name in ("s/10.wav", "s/2.wav", "s/2.mp4", "s/._2.wav", "t.FLAC"):
        save(name, "")
    save("s/2.txt", "Text:  TWO\nConf:  4\n")
    save("s/10.txt", "ten\n")
    assert picked(read(tmp_path), "id", "text", columns.VIDEO_PATH, columns.PROBLEM) == [
        ("t.FLAC", None, None, "missing_transcript"),
        ("s/2.wav", "TWO", "s/2.mp4", None),
        ("s/10.wav", "ten", None, None),
    ]
    assert picked(read(tmp_path / "*/*.wav"), "id", "text") == [("s/2.wav", "TWO"), ("s/10.wav", "ten")]


def test_media_named_for_evaluation_never_joins_training_unasked(read, save, tmp_path):
    save("wav/s1/a.wav", "")
    save("wav/TEST/s2/a.wav", "")
    with pytest.raises(PrepError, match="has the splits train, test"):
        read(tmp_path)
    assert picked(read(tmp_path, split="train"), "id") == [("wav/s1/a.wav",)]


def test_a_folder_with_manifests_is_not_read_as_bare_media(read, save, tmp_path):
    save("train/a.wav", "")
    save("train/metadata.csv", "file_name,transcription\na.wav,one\n")
    assert picked(read(tmp_path / "train"), "id", "text") == [("a.wav", "one")]
    with pytest.raises(PrepError, match="this folder holds train"):
        read(tmp_path)
