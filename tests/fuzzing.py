"""Properties of the manifest and pipeline parsers. Each takes hypothesis's `draw` and an empty folder.

Files that an independent writer made must read back as written. Files with random damage must give sound rows or a
`PrepError` that names its place.
"""

import csv
import gzip
import io
import json
import math
import re
import tarfile
import tempfile
from pathlib import Path

import pyarrow as pa
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from prep.cli.common import parse_overrides
from prep.config.pipeline import load_pipeline
from prep.core import columns
from prep.core.errors import PrepError
from prep.export.listed import read_exports
from prep.sources.splits import Split, read_splits
from prep.stages import stage_class, stage_names
from prep.store.identity import version_id

WORDS = [
    "a",
    "é",
    "開",
    "NA",
    "007",
    "1.200",
    "text",
    "x.wav",
    " ",
    '"',
    "'",
    ",",
    ";",
    "|",
    "\t",
    "\n",
    "\\",
    "\u2028",
]
SIGNS = [
    *(word.encode() for word in WORDS),
    *(b"\0", b"\xff", b"\xef\xbb\xbf", b"\r", b"\xc2\xa0", b"\x1c", b"\xc2\xb2", b"-", b".", b"..", b":", b": ", b"#"),
    *(
        b"{",
        b"}",
        b"[",
        b"]",
        b"*",
        b"&a ",
        b"*a",
        b"!!set ",
        b"!x ",
        b"!!binary ",
        b"!!int ",
        b"!!bool ",
        b"? ",
        b"<<: ",
        b"---\n",
        b"${",
        b"$",
        b"~",
        b"%",
    ),
    *(b"\\ud800", b"\\u0000", b"null", b"NaN", b"1e999", b"9" * 30, b"0", b"2020-01-01", b"x" * 300),
]
ODD = [None, True, 0, -1, 1, 2, 0.5, 1e308, 2**63, 10**400, math.nan, -math.inf, "", " ", "a", "1", "²", "\0", "\ud800"]
ODD += ["2020-01-01", "~nobody/x", "${x}", "(", "x" * 300]
KEYS = ["a", "", "id", "path", "audio", "text", "duration", "type", "source", "row.line", "from", "sources", "\ud800"]

texts = st.lists(st.sampled_from(WORDS), max_size=6).map("".join).map(str.strip)
times = st.integers(1, 10**7).map(lambda count: count / 1000)
# Hypothesis's own draws keep close to earlier ones, and damage should spread evenly.
randoms = st.randoms(use_true_random=True)


def read(path, **options):
    return read_splits({"train": Split.model_validate({"path": path, **options})}).rows


def column(rows, name):
    return rows[name].to_pylist() if name in rows.column_names else [None] * len(rows)


def save(draw, path, text):
    """In one of the ways that people save text."""
    data = text.replace("\n", draw(st.sampled_from(["\n", "\r\n"])))
    data = data.encode(draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])))
    if draw(st.booleans()):
        path, data = path.with_name(f"{path.name}.gz"), gzip.compress(data)
    path.write_bytes(data)
    return path


def utterances(draw, text=texts):
    drawn = draw(st.lists(st.tuples(text, times, times), min_size=1, max_size=5))
    return [
        {"id": f"0{number}", "audio": f"{number}.wav", "text": words, "offset": offset, "duration": duration}
        for number, (words, offset, duration) in enumerate(drawn)
    ]


def assert_read_back(rows, written):
    assert column(rows, columns.PROBLEM) == [None] * len(written), column(rows, columns.PROBLEM_DETAIL)
    for name in written[0]:
        found = column(rows, columns.AUDIO_PATH if name == "audio" else name)
        assert found == [row[name] for row in written], (name, found, written)


def tables_read_back(draw, folder):
    written, file = utterances(draw), io.StringIO()
    writer = csv.DictWriter(
        file,
        draw(st.permutations(list(written[0]))),
        delimiter=draw(st.sampled_from(",;\t|")),
        quoting=draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])),
        lineterminator="\n",
    )
    writer.writeheader()
    writer.writerows(written)
    assert_read_back(read(save(draw, folder / "m.csv", file.getvalue())), written)


def json_lines_read_back(draw, folder):
    """Whatever another line holds."""
    written = utterances(draw)
    lines = [json.dumps(row, ensure_ascii=draw(st.booleans())) for row in written]
    odd = json.dumps(
        {"id": "odd", "audio": "x.wav", draw(st.sampled_from(["text", "extra"])): odd_value(draw(randoms))}
    )
    place = draw(st.integers(0, len(lines)))
    lines.insert(place, odd[: draw(st.integers(2, 2 * len(odd)))])
    rows = read(save(draw, folder / "m.jsonl", "\n".join(lines)))
    assert column(rows, columns.SOURCE_LINE) == list(range(1, len(lines) + 1))
    assert_read_back(pa.concat_tables([rows[:place], rows[place + 1 :]]), written)


def kaldi_reads_back(draw, folder):
    written = utterances(draw, texts.filter(lambda text: "\n" not in text))
    gap = draw(st.sampled_from([" ", "\t", "  "]))
    files = {
        "segments": [[r["id"], f"r{r['id']}", r["offset"], round(r["offset"] + r["duration"], 3)] for r in written],
        "wav.scp": draw(st.permutations([[f"r{row['id']}", row["audio"]] for row in written])),
        "text": draw(st.permutations([[row["id"], row["text"]] for row in written])),
    }
    for name, lines in files.items():
        save(draw, folder / name, "".join(gap.join(map(str, cells)) + "\n" for cells in lines))
    assert_read_back(read(folder), written)


_NEMO = [{"audio_filepath": f"{name}.wav", "duration": 1.5, "offset": 0, "text": name, "n": [1]} for name in "ab"]
_SOURCE = {"type": "file", "channels": [0, 1], "source": "x/a.wav"}
_RECORDING = {"id": "r", "sources": [_SOURCE], "sampling_rate": 16000, "duration": 2.0}
_SPOKEN = {"id": "s", "recording_id": "r", "start": 0.1, "duration": 1, "channel": 0, "text": "hi", "custom": {"a": 1}}
_CUT = {"id": "a", "start": 0, "duration": 1, "channel": 0, "supervisions": [_SPOKEN], "recording": _RECORDING}
_ENTRY = {"type": "nemo", "manifest_filepath": "m.jsonl", "weight": 1, "tags": {"lang": "en"}, "text_field": "text"}
_GROUP = {"type": "group", "weight": 2, "input_cfg": [_ENTRY, {"manifest_filepath": [["m.jsonl", 1]], "weight": 1}]}
# For each format its files, the first of which is the source. A list is JSON Lines, a tuple a tar, a mapping JSON.
CORPORA = {
    "csv": {"m.csv": 'id,audio,start,end,channel,text,snr\n1,a.wav,0,1.5,A,"a, ""b""\nc",3.5\n2,x/b.wav,1,2,1,d,4\n'},
    "tsv": {"m.tsv": "video\tduration_ms\ttext_path\na.mp4\t1500\tt.txt\nb/\t20\tt.txt\n", "t.txt": "Text: a\nConf: 1"},
    "jsonl": {"m.jsonl": _NEMO},
    "kaldi": {
        "wav.scp": "a a.wav\nb flac -dc b.flac |\nc c.ark:12\nd sph2pipe -f wav -c 2 d.sph |\n",
        "segments": "1 a 0 1.5\n2 b 1 -1\n3 c 0 1 A\n4 d 0 1\n",
        "text": "1 a\n2 b c\n3\n4 d\n",
        "utt2spk": "1 s\n2 s\n",
        "spk2gender": "s f\n",
    },
    "cuts": {"cuts.jsonl": [_CUT, {"id": "m", "tracks": [{"cut": _CUT, "offset": 1}], "type": "MixedCut"}]},
    "supervisions": {"supervisions.jsonl": [_SPOKEN, _SPOKEN], "recordings.jsonl": [_RECORDING]},
    "shar": {
        "cuts.000000.jsonl": [_CUT],
        "recording.000000.tar": (("a.wav", "-"),),
        "x.000000.jsonl": [{"cut_id": "a", "x": 1}],
    },
    "tarred": {"tarred_audio_manifest.json": [_NEMO[0] | {"shard_id": 0}], "audio_0.tar": (("a.wav", "-"),)},
    "webdataset": {"a.tar": (("a.wav", "-"), ("a.json", _NEMO[0]), ("a.txt", "hi"), ("b.mp4", "-"))},
    "speechbrain": {"m.json": {"a": {"wav": {"file": "a.wav", "start": 0, "stop": 16000}, "length": 1, "words": "a"}}},
    "fairseq": {
        "m.tsv": "clips\na.wav\t16000\nb.wav\t8000\n",
        "m.ltr": "a |\nb c |\n",
        "m.km": "0 1\n1\n",
        "dict.km.txt": "0 1\n1 1\n",
    },
    "common_voice": {"dev.tsv": "client_id\tpath\tsentence\ns\ta.mp3\thi\n", "clip_durations.tsv": "a.mp3\t1500\n"},
    "ljspeech": {"metadata.csv": "a|4|four\nb|hi\nc|x|y\n"},
    "list": {"a.list": "a.wav|anna|EN|The kettle is on.\nx/b.wav|anna|EN|Is it?\n", "a.wav": "-"},
    "keyed": {"a.txt": "u1 the kettle is on\nu2 is it on\n", "u1.wav": "-"},
    "fleurs": {"dev.tsv": "1\ta.wav\tHi.\thi\th i |\t9\tMALE\n1\tb.wav\tHo.\tho\th o |\t9\tMALE\n"},
    "librispeech": {"1-2.trans.txt": "1-2-0 HELLO\n1-2-1 THERE\n"},
    "auto_avsr": {"m.csv": "lrs,lrs_video_seg/a.mp4,25,1 2\nlrs,lrs_video_seg/b.mp4,50,3\n"},
    "input_cfg": {"c.yaml": {"train_ds": {"input_cfg": [_ENTRY, _GROUP]}}, "m.jsonl": _NEMO},
}


def odd_value(rng):
    value = rng.choice([*ODD, [], {}])
    while rng.random() < 0.25:
        value = rng.choice([[value], [value, rng.choice(ODD)], {rng.choice(KEYS): value}])
    return value


def places_in(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places_in(node[key])


def with_odd_value(rng, value):
    """The same structure, with one part replaced, dropped or added."""
    value = json.loads(json.dumps(value))
    (node, key), chance = rng.choice(list(places_in(value))), rng.random()
    if chance < 0.1:
        del node[key]
    else:
        node[rng.choice(KEYS) if chance < 0.25 and isinstance(node, dict) else key] = odd_value(rng)
    return value


def with_odd_bytes(rng, data):
    for _ in range(rng.choice([1, 1, 2, 3])):
        # Signs mean most at the start of a word, and a tar is mostly padding.
        start = rng.choice([0, *(found.end() for found in re.finditer(rng.choice([rb"[^\0]", rb"[\s,]"]), data))])
        stop = start + rng.choice([0, 0, 0, 1, 1, 4, 20, 10**6])
        data = data[:start] + rng.choice([b"", b"", data[start:stop] * 2, *SIGNS]) + data[stop:]
    return data


def as_bytes(content):
    if isinstance(content, tuple):
        with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
            for name, data in ((name, as_bytes(data)) for name, data in content):
                (member := tarfile.TarInfo(name)).size = len(data)
                archive.addfile(member, io.BytesIO(data))
        return file.getvalue().rstrip(b"\0") + bytes(1536)
    if isinstance(content, list):
        return "".join(f"{json.dumps(row)}\n" for row in content).encode()
    if isinstance(content, bytes | str):
        return content if isinstance(content, bytes) else content.encode()
    return json.dumps(content, indent=1).encode()


def damaged(rng, content):
    if isinstance(content, tuple) and rng.random() < 0.7:
        place = rng.randrange(len(content))
        return (*content[:place], (content[place][0], damaged(rng, content[place][1])), *content[place + 1 :])
    if isinstance(content, dict | list) and rng.random() < 0.7:
        return with_odd_value(rng, content)
    return with_odd_bytes(rng, as_bytes(content))


def assert_is_clear(error, *places):
    message = str(error)
    assert any(str(place) in message for place in places), message
    assert not re.search(r"Traceback|object at 0x|object has no attribute|pydantic|NoneType", message), message


def damaged_manifests(draw, folder):
    rng = draw(randoms)
    files = dict(CORPORA[kind := rng.choice(list(CORPORA))])
    name = rng.choice([*files, next(iter(files))])
    files[name] = damaged(rng, files[name])
    for name, content in files.items():
        (folder / name).write_bytes(as_bytes(content))
    path = folder / next(iter(files))
    try:
        rows = read(path)
    except PrepError as error:
        return assert_is_clear(error, folder)
    rows.validate(full=True)
    ids = column(rows, columns.ID)
    assert len(set(ids) - {None}) == len(rows), ids
    for row in (row for row in rows.to_pylist() if not row.get(columns.PROBLEM)):
        assert all(0 <= (row.get(name) or 0) < math.inf for name in (columns.OFFSET, columns.DURATION)), row
    if kind == "jsonl" and path.read_bytes().startswith(b'{"a'):
        lines = re.split("\r\n?|\n", path.read_bytes().decode())
        assert len(rows) == sum(bool(line.lstrip("\ufeff").strip()) for line in lines)
    # Whatever types the values took, a version must be able to hold them.
    return version_id(rows, pa.table(dict.fromkeys(["id", "split", "stage", "reason"], pa.nulls(0))), {})


_SPLITS = {
    "train": ["a.csv", {"path": "b.csv", "columns": {"text": "said"}, "where": {"a": 1}, "tags": {"lang": "en"}}],
    "dev": {"from": "train", "share": 0.1, "by": "speaker"},
    "test": {"path": ["c.csv"], "root": "x", "swap_prefix": {"/old": "new"}, "encoding": "cp1252", "training": False},
    "tars": {"path": "d.json", "tars": "x.tar", "header": ["audio"], "delimiter": ";", "format": "table"},
}
_PIPELINE = """\
name: corpus
splits:
  train: &a {path: a.csv, tags: {lang: en}}
  test:
    - b.csv
stages:
  - clean_text: {strip: punctuation}
  - load_audio:
      sample_rate: 16000
  - tokenize
exports:
  - {format: nemo, path: out}
"""
_SETTINGS = ["name", "splits", "train", "stages", "0", "9", "²", "load_audio", "sample_rate", "path", "exports", ""]


def damaged_pipelines(draw, folder):
    rng = draw(randoms)
    path, overrides, step = folder / "p.yaml", [], rng.choice([0, 0, 1, 1, 2, 3, 3])
    pipeline = {
        "name": "a",
        "output": "b",
        "splits": _SPLITS,
        "exports": [{"format": "lhotse", "path": "o", "root": "r"}],
    }
    pipeline |= {"stages": ["load_audio"], "max_unreadable": 0.5}
    if step == 0:
        path.write_bytes(with_odd_bytes(rng, _PIPELINE.encode()))
    elif step == 1:
        path.write_text(json.dumps(with_odd_value(rng, pipeline)))
    elif step == 2:
        path.write_text(_PIPELINE)
        overrides = [f"{'.'.join(rng.choices(_SETTINGS, k=rng.randint(1, 4)))}={json.dumps(odd_value(rng))}"]
    else:
        stage = rng.choice(sorted(stage_names()))
        names = [field.alias or name for name, field in stage_class(stage).model_fields.items()] or KEYS
        path.write_text(json.dumps(pipeline | {"stages": [{stage: {rng.choice(names): odd_value(rng)}}]}))
    try:
        loaded = load_pipeline(path, parse_overrides(overrides))
        read_exports(loaded, loaded.settings.output)
    except PrepError as error:
        return assert_is_clear(error, path, "--set")
    # As version.json holds it.
    return json.dumps(loaded.resolved(), ensure_ascii=False).encode()


PROPERTIES = [tables_read_back, json_lines_read_back, kaldi_reads_back, damaged_manifests, damaged_pipelines]


def check(holds, examples, number, on_fault=None):
    """Try a property. With `on_fault`, which takes the error and the folder, it goes on after each."""
    phases = [Phase.generate] if on_fault else [Phase.generate, Phase.shrink]

    @seed(number)
    @settings(max_examples=examples, deadline=None, database=None, phases=phases, suppress_health_check=[*HealthCheck])
    @given(st.data())
    def attempt(data):
        with tempfile.TemporaryDirectory() as folder:
            try:
                holds(data.draw, Path(folder))
            except Exception as error:
                if on_fault is None or type(error).__module__.startswith("hypothesis"):
                    raise
                on_fault(error, Path(folder))

    attempt()
