"""Which text a Lhotse cut gets, which members are one WebDataset row, and a limit on any format."""

import fuzzing
import pytest
import soundfile
from corpora import voice
from shipped import ENGLISH, init, lines, rows_of, write

import prep
from prep.core import columns

ONE, TWO = ENGLISH[:2]


def texts(rows):
    return [row.get(columns.PROBLEM) or row.get("text") for row in rows]


@pytest.fixture
def meeting(tmp_path):
    """Makes Lhotse's cut of a recording, from the start and end of its two supervisions."""
    lhotse = pytest.importorskip("lhotse")
    soundfile.write(tmp_path / "m.wav", voice(0, 4), 16000)

    def meeting(*spans):
        spoken = [
            lhotse.SupervisionSegment(f"s{n}", "m", start, round(end - start, 6), text=ENGLISH[n], speaker=f"p{n}")
            for n, (start, end) in enumerate(spans)
        ]
        recordings = lhotse.RecordingSet.from_recordings([lhotse.Recording.from_file(tmp_path / "m.wav")])
        return lhotse.CutSet.from_manifests(recordings, lhotse.SupervisionSet.from_segments(spoken))

    return meeting


@pytest.fixture(params=["cuts", "shar"])
def through(request, tmp_path, read):
    def through(cuts):
        (folder := tmp_path / "out").mkdir()
        if request.param == "cuts":
            cuts.to_file(folder / "cuts.jsonl")
        else:
            cuts.to_shar(folder, {"recording": "wav"})
        return read(folder)

    return through


@pytest.mark.parametrize("end", [2.1, 3.5])
def test_a_trimmed_cut_gets_what_lhotse_leaves_without_overlaps(meeting, through, end):
    cuts = meeting((0, end), (2, 4))
    expected = [cut.supervisions[0] for cut in cuts.trim_to_supervisions(keep_overlapping=False)]
    rows = through(cuts.trim_to_supervisions())
    assert [(row["text"], row["speaker"]) for row in rows] == [(one.text, one.speaker) for one in expected]


def test_a_window_through_a_sentence_is_rejected(meeting, through):
    rows = through(meeting((0.2, 1.03), (1.5, 2.6)).cut_into_windows(1))
    assert texts(rows) == [ONE, "partial_transcript", "partial_transcript", None]


def test_whole_supervisions_join(meeting, through):
    assert texts(through(meeting((0.2, 2.2), (2, 3.5)))) == [f"{ONE} {TWO}"]


def test_a_mixed_cut_with_half_a_sentence_is_rejected(meeting, tmp_path, read):
    from lhotse import CutSet

    whole = next(iter(meeting((0.2, 1), (1.5, 3))))
    CutSet([whole.truncate(duration=end).pad(5) for end in (1.2, 2)]).to_file(tmp_path / "cuts.jsonl")
    assert texts(read(tmp_path / "cuts.jsonl")) == [ONE, "partial_transcript"]


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ("t_0.00-1.00.wav t_0.00-1.00.txt t_0.50-2.50.wav t_0.50-2.50.txt", ["t_0.00-1.00", "t_0.50-2.50"]),
        ("a.wav a.txt a.5.wav a.5.txt", ["a", "a.5"]),
        ("dr.who.wav dr.who.txt dr.no.wav dr.no.txt", ["dr.who", "dr.no"]),
        ("dr.who.wav dr.who.txt", ["dr.who"]),
        ("a.wav b.wav a.txt b.txt", ["a", "b"]),
        ("a.mic1.wav a.mic2.wav a.txt", ["a"]),
    ],
)
def test_a_shards_members_are_paired_by_their_whole_names(tmp_path, read, members, expected):
    shard = {name: None if name.endswith(".wav") else f"It is {name[:-4]}" for name in members.split()}
    rows = read(write(tmp_path, {"a.tar": shard}) / "a.tar")
    assert [(row["id"], row["text"]) for row in rows] == [(key, f"It is {key}") for key in expected]


def test_a_refused_command_past_the_limit_is_no_crash(tmp_path):
    entries = [f"u{n:03} a.wav" for n in range(210)] + ["u999 sox a.wav -t wav - |"]
    text = lines(f"{entry[:4]} sentence {entry[1:4]}" for entry in entries)
    pipeline, _ = init(write(tmp_path / "c", {"a.wav": None, "wav.scp": lines(entries), "text": text}), tmp_path)
    assert texts(rows_of(pipeline))[-2:] == ["sentence 209", "needs_command"]
    assert prep.run(pipeline, limit=5, workers=0).splits["train"]["kept"] == 5


@pytest.mark.parametrize("kind", fuzzing.CORPORA)
def test_a_limit_gives_the_first_rows_of_any_format(save, read, kind):
    path, *_ = [save(name, fuzzing.as_bytes(content)) for name, content in fuzzing.CORPORA[kind].items()]
    (row,), first = read(path, limit=1), read(path)[0]
    assert (row["id"], row.get("text")) == (first["id"], first.get("text"))
