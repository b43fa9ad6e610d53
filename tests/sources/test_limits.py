"""Input past a limit is refused, and no name in an archive or a manifest leads a write out of its folder."""

import gzip
import io
import json
import tarfile

import pytest
from corpora import build, write_clips

import prep
from prep.core import columns
from prep.core.errors import PrepError
from prep.sources import limits
from prep.store.drafts import render_manifest


def tar_of(path, members):
    with tarfile.open(path, "w") as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(data, str):
                info.type, info.linkname = tarfile.SYMTYPE, data
            else:
                info.size = len(data)
            archive.addfile(info, io.BytesIO(data) if info.size else None)
    return path


@pytest.mark.parametrize(
    ("name", "first", "line"),
    [
        ("m.csv", "audio,text", "a.wav,%s"),
        ("m.jsonl", '{"audio": "a.wav"}', '{"audio": "b.wav", "text": "%s"}'),
        ("wav.scp", "a a.wav", "b %s"),
    ],
)
def test_a_line_may_reach_the_limit_and_not_pass_it(read, save, monkeypatch, name, first, line):
    monkeypatch.setattr(limits, "LINE_CHARACTERS", 1000)
    room = 1000 - len(line % "")
    assert read(save(name, f"{first}\n{line % ('é' * room)}\n"))[-1].get(columns.PROBLEM) is None
    for ending in ("", "\n", f"\n{first}\n"):
        with pytest.raises(PrepError, match=rf"{name}:2: the line is longer than the 1,000"):
            read(save(name, f"{first}\n{line % ('é' * (room + 1))}{ending}"))


def test_a_small_file_that_unpacks_without_end(read, save, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 1 << 20)
    with pytest.raises(PrepError, match="unpacks to over"):
        read(save("m.csv.gz", gzip.compress(b"audio,text\n" + b"a.wav,a\n" * 300_000)))


@pytest.mark.parametrize("name", ["m.csv", "m.jsonl"])
def test_too_many_columns(read, save, name):
    names = ["audio", *(f"c{number}" for number in range(limits.COLUMNS))]
    with pytest.raises(PrepError, match=rf"{name}:1: there are 1,001 columns"):
        read(save(name, ",".join(names) + "\n" if name == "m.csv" else json.dumps(dict.fromkeys(names, "a"))))


def test_the_widest_table_is_read(read, save):
    names = [f"c{number}" for number in range(limits.COLUMNS - 1)]
    (row,) = read(save("m.csv", f"audio,{','.join(names)}\na.wav,{','.join(names)}\n"))
    assert [row[name] for name in names] == names


def test_names_in_an_archive_write_nothing_outside_the_store_or_the_export(tmp_path):
    home = tmp_path / "a/b/c"
    write_clips(home, 1, seconds=0.1)
    clip = (home / "0.wav").read_bytes()
    names = ["../../up.wav", f"{tmp_path}/absolute.wav", "link/through.wav", "x/../../../deep.wav"]
    tar_of(home / "shard.tar", {"link": str(tmp_path), "alias.wav": str(home / "0.wav")} | dict.fromkeys(names, clip))
    (home / "p.yaml").write_text("splits: {train: shard.tar}\nstages: [load_audio]\n")
    before = set(tmp_path.rglob("*"))
    version = prep.run(home / "p.yaml", workers=0)
    assert version.splits["train"]["kept"] == len(names)
    for number, options in enumerate([{"format": "nemo"}, {"format": "lhotse", "shar": True}, {"format": "fairseq"}]):
        prep.export_version(version, home / f"out/{number}", workers=0, **options)
    assert {path.relative_to(home).parts[0] for path in set(tmp_path.rglob("*")) - before} == {"build", "out"}


def test_an_edited_version_cannot_lead_an_export_out_of_its_folder(tmp_path):
    version = build(tmp_path, write_clips(tmp_path, 1, seconds=0.1)).path
    info = json.loads((version / "version.json").read_bytes())
    info["files"]["../latest"] = [{"bytes": 17, "xxh3": ""}]
    (version / "version.json").write_bytes(render_manifest(info))
    with pytest.raises(PrepError, match="outside its folder"):
        prep.export_version(version, tmp_path / "out", "nemo")


def test_a_webdataset_sample_with_two_texts(read, tmp_path):
    members = {"a.wav": b"-", "a.txt": b"four", "a.json": b'{"text": "4"}', "b.wav": b"-", "b.txt": b"two\nlines"}
    members |= {"b.json": b'{"text": "two\\nlines"}', "c.wav": b"-", "c.txt": b"only", "c.json": b'{"text": null}'}
    path = tar_of(tmp_path / "a.tar", members)
    assert [(row["text"], row["txt"]) for row in read(path)] == [("4", "four"), ("two\nlines", None), ("only", None)]
    assert [row["text"] for row in read(path, columns={"text": "txt"})] == ["four", "two lines", "only"]


def test_objects_keyed_by_words_stay_text_and_take_no_column_for_each(read, save):
    counts = [{f"word{number}": 1} for number in range(2 * limits.COLUMNS)]
    rows = read(save("m.jsonl", "".join(json.dumps({"audio": "a.wav", "counts": one}) + "\n" for one in counts)))
    assert [json.loads(row["counts"]) for row in rows] == counts
