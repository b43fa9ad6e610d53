"""What a push or a pull carries, and the folder that a push makes."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import soundfile
from corpora import ROOT, build, write_clips
from store.projects import call, call_json

import prep
from prep.core.errors import PrepError
from prep.store.packs import PackWriter
from prep.store.repack import PAYLOADS
from prep.store.sync import payloads
from prep.store.versions import Version


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Twelve rows, the same with other text, and every third of them."""
    folder = tmp_path_factory.mktemp("built")
    rows = write_clips(folder, 12, seconds=0.2)
    return [build(folder, kept) for kept in (rows, [row | {"text": "other"} for row in rows], rows[::3])]


def stored(packs):
    """The payloads in these packs, as Arrow itself reads them."""
    return sorted(data for pack in packs for data in pa.ipc.open_stream(pack).read_all()["payload"].to_pylist())


def in_bucket(bucket):
    return stored(bucket.get(f"packs/{name}") for name in bucket.names("packs"))


def in_folder(store):
    return stored(path.read_bytes() for path in store.rglob("packs/*"))


def samples(version):
    folder = version.path.parents[3]
    names = (name.removeprefix("clip") for name in prep.load(version)["train"]["id"])
    return sorted(soundfile.read(folder / f"{name}.wav", dtype="int16")[0].tobytes() for name in names)


def test_a_push_sends_its_own_media_once(built, bucket):
    whole, edited, part = built
    prep.push(part, bucket.url)
    assert in_bucket(bucket) == samples(part)
    prep.push(whole, bucket.url)
    assert in_bucket(bucket) == samples(whole)
    assert prep.push(edited, bucket.url).packs == 0
    assert not bucket.names("leases")


def test_a_pull_fetches_its_own_media_once(built, bucket, proxy, tmp_path):
    whole, edited, part = built
    assert [prep.push(version, bucket.url).packs for version in built] == [1, 0, 0]
    for version, is_new in ((part, True), (whole, True), (edited, False)):
        assert bool(prep.pull(bucket.url, f"corpus@{version.version}", store=tmp_path).packs) == is_new
        assert in_folder(tmp_path) == samples(version)
    assert sum(request.received for request in proxy.seen("GET [^?]*/packs/")) < 1.02 * sum(map(len, samples(whole)))


def test_pushed_packs_hold_neighbours_of_one_split_by_length(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(payloads, "_LEAST_BYTES", 20000)
    rows = write_clips(tmp_path, 11, seconds=0.2)[::-1]
    prep.push(build(tmp_path, {"train": rows[:7], "test": rows[7:]}), bucket.url)
    version, seen = Version.open(Path(prep.pull(bucket.url, store=tmp_path / "there"))), []
    for split in version.splits:
        references = version.rows(split)["audio"].to_pylist()
        for pack in dict.fromkeys(reference["pack"] for reference in references):
            places = [number for number, reference in enumerate(references) if reference["pack"] == pack]
            assert places == list(range(places[0], places[-1] + 1))
            sizes = [
                reference["size"] for reference in sorted((references[at] for at in places), key=lambda r: r["offset"])
            ]
            assert sizes == sorted(sizes)
            assert sum(sizes[:-1]) < 20000
            seen.append(pack)
    assert sorted(seen) == bucket.names("packs")
    assert len(seen) > 3


def test_a_pack_made_in_memory_is_the_one_that_a_run_writes(tmp_path):
    writer = PackWriter(tmp_path)
    references = [writer.add(np.arange(size, dtype=np.uint8), None) for size in (5, 0, 64, 9)]
    path, written = writer.close(), pa.Table.from_pylist(references, PAYLOADS)
    pack = payloads.make_pack(written, path.parent)
    assert (pack.data, pack.payloads) == (path.read_bytes(), written)


def test_a_pushed_folder_opens_wherever_it_is_moved(built, tmp_path, monkeypatch):
    part = built[2]
    monkeypatch.chdir(tmp_path)
    assert "prep.load" in call("push", part.path, "copy").stdout
    (tmp_path / "copy").rename(moved := tmp_path / "moved")
    assert in_folder(moved) == samples(part)
    assert np.array_equal(prep.load(moved)["train"][3]["audio"], prep.load(part)["train"][3]["audio"])
    assert call_json("verify", moved)["ok"]
    assert [one["version"] for one in call_json("versions", moved)["versions"]] == [part.version]
    assert call_json("pull", moved)["version"] == call_json("pull", moved, "corpus")["version"] == part.version
    assert in_folder(tmp_path / "build") == samples(part)
    for command in (("export", moved, "out", "--format", "nemo", "--workers", 0), ("report", moved), ("gc", moved)):
        assert call(*command).exit_code == 0
    assert len(list(tmp_path.glob("out/**/*.wav"))) == 4
    again = prep.run({"name": "again", "splits": {"train": str(moved)}, "stages": ["clean_text"]}, workers=0)
    assert prep.load(again)["train"]["id"] == prep.load(part)["train"]["id"]


def test_a_folder_stands_for_its_last_push(built, tmp_path, monkeypatch):
    whole, _, part = built
    monkeypatch.chdir(part.path.parents[3])
    prep.push(whole, tmp_path)
    done = call_json("push", tmp_path)
    assert (done["version"], done["packs"], len(prep.load(tmp_path)["train"])) == (part.version, 0, 4)
    assert f"also holds corpus@{whole.version}" in done["notes"][0]
    assert not prep.push(whole, tmp_path).new
    assert len(prep.load(tmp_path)["train"]) == 12
    call_json("gc", tmp_path, "--delete", f"corpus@{whole.version}")
    assert (len(prep.load(tmp_path)["train"]), in_folder(tmp_path)) == (4, samples(part))


def test_what_a_stopped_push_left_in_a_folder_goes(built, tmp_path):
    prep.push(built[0], tmp_path)
    shutil.rmtree(tmp_path / "versions")
    prep.push(built[2], tmp_path)
    assert in_folder(tmp_path) == samples(built[2])


def test_a_version_of_format_1_is_pushed_from_anywhere(bucket, tmp_path):
    old = shutil.copytree(ROOT / "tests/store/formats/1", tmp_path / "anywhere")
    prep.push(old, bucket.url)
    for copy in (prep.push(old, tmp_path / "copy"), prep.pull(bucket.url, store=tmp_path / "pulled")):
        assert copy.version == json.loads((old / "version.json").read_text())["id"]
        for split, rows in prep.load(old).items():
            np.testing.assert_equal(list(prep.load(copy)[split]), list(rows))


def test_the_guard_holds_for_a_folder(built, tmp_path):
    version, store = built[0].path, built[0].path.parents[2]
    call("export", version, tmp_path / "export", "--format", "nemo", "--workers", 0)
    for name in ("file", "mine/packs", "saved/dataset_dict.json"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("mine")
    before = sorted([*tmp_path.rglob("*"), *store.rglob("*")])
    causes = {version: "is a version", version / "x": "inside a version", store / "packs/x": "prep manages"}
    causes |= {store: "holds this version", "export": "in the export", "export/x": "in the export"}
    causes |= {"file": "is a file", "file/x": "is a file", "mine": "in the way", "saved": "saved dataset"}
    for place, cause in causes.items():
        with pytest.raises(PrepError, match=cause):
            prep.push(version, tmp_path / place)
    assert sorted([*tmp_path.rglob("*"), *store.rglob("*")]) == before
