"""`prep verify`, `prep gc` and tags."""

import errno
import json
import os
import shutil
import subprocess

import numpy as np
import pytest
import soundfile
from corpora import PREP, ROOT, build, write_clips
from typer.testing import CliRunner

import prep
from prep.cli import app
from prep.store import drafts
from prep.store.locking import working_in
from prep.store.verify import verify
from prep.store.versions import Version

STAGES = ["load_audio", "tokenize"]
LONG_ONLY = [*STAGES, {"filter_length": {"min_seconds": 0.59}}]


def call(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def call_json(*arguments):
    return json.loads(call(*arguments, "--json").stdout)


def flip(path, position):
    path.chmod(0o644)
    with open(path, "r+b") as file:
        file.seek(position)
        byte = file.read(1)[0]
        file.seek(position)
        file.write(bytes([byte ^ 1]))


def flip_in_row(version, number):
    reference = Version.open(version.path).rows("train")["audio"][number].as_py()
    flip(Version.open(version.path).locate("packs") / reference["pack"], reference["offset"] + 100)


def pack_bytes(store):
    return sum({path.stat().st_ino: path.stat().st_size for path in store.glob("**/packs/*")}.values())


def assert_sound(version, folder, rows=None):
    assert verify(version.path).damaged_files == []
    for row in rows or prep.load(version)["train"]:
        np.testing.assert_array_equal(row["audio"], soundfile.read(folder / f"{row['id'][4:]}.wav")[0])


def test_one_changed_bit_in_any_file_is_found_and_mended(tmp_path):
    rows = [*write_clips(tmp_path, 3), {"audio": "gone.wav", "text": "a"}]
    result = build(tmp_path, rows, STAGES, max_unreadable=0.5)
    names = [str(path.relative_to(result.path)) for path in result.path.rglob("*") if path.is_file()]
    names += [f"packs/{name}" for name in Version.open(result.path).packs()]
    assert call_json("verify", result.path)["files"] == len(names) > 8
    for name in names:
        flip(Version.open(result.path).locate(name), 1)
        assert call_json("verify", result.path)["damaged_files"] == [name]
        again = build(tmp_path, rows, STAGES, max_unreadable=0.5)
        assert (again.version, again.decoded["audio"]) == (result.version, 0)
        assert_sound(result, tmp_path)


def test_a_damaged_row_is_named_never_served_and_alone_decoded_again(tmp_path):
    # No other test has these clips, so this process knows no sound copy of their pack.
    rows = write_clips(tmp_path, 6, seconds=0.437)
    other, result = build(tmp_path, rows), build(tmp_path, rows, STAGES)
    reader = prep.load(result)["train"]
    flip_in_row(result, 4)
    assert len(reader[3]["audio"])
    with pytest.raises(prep.PrepError, match="damaged"):
        reader[4]

    checked = call("verify", tmp_path / "pipeline.yaml")
    assert checked.exit_code == 1
    assert [line.split() for line in checked.stdout.splitlines() if "clip" in line] == [["clip4", "train", "audio"]]
    assert [version["damaged"] for version in call_json("versions", tmp_path / "build")["versions"]] == [True, True]
    assert build(tmp_path, rows, STAGES).decoded["audio"] == 1
    assert build(tmp_path, rows).decoded["audio"] == 0
    assert_sound(other, tmp_path)
    assert_sound(result, tmp_path, reader)


def test_a_copy_of_format_1_outside_its_store_is_verified_too(tmp_path):
    copy = shutil.copytree(ROOT / "tests/store/formats/1", tmp_path / "copy")
    assert call("verify", copy).exit_code == 0
    (copy / "packs" / Version.open(copy).rows("test")["audio"][0]["pack"].as_py()).unlink()
    assert [row["id"] for row in call_json("verify", copy)["damaged_rows"]] == ["go", "zoom", "back", "turn"]


@pytest.mark.parametrize("hard_links", [True, False])
def test_gc_compacts_under_a_reader(tmp_path, monkeypatch, hard_links):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    if not hard_links:
        monkeypatch.setattr(os, "link", refuse)
    rows, store = write_clips(tmp_path, 21), tmp_path / "build"
    result = build(tmp_path, rows, LONG_ONLY)
    reader = prep.load(result)["train"].map(lambda row: {"n": 1})
    before = pack_bytes(store)
    planned = call_json("gc", store, "--dry-run")
    assert pack_bytes(store) == before

    assert call_json("gc", store) == planned | {"dry_run": False}
    payload = sum(2 * len(row["audio"]) for row in reader)
    assert payload < pack_bytes(store) < 1.05 * payload
    assert planned["freed_bytes"] == pytest.approx(before - pack_bytes(store), rel=0.02)
    assert_sound(result, tmp_path, reader)
    assert_sound(result, tmp_path)
    assert call_json("gc", store)["freed_bytes"] == 0
    again = build(tmp_path, rows, LONG_ONLY)
    assert (again.version, again.decoded["audio"]) == (result.version, 21 - len(reader))


def test_gc_keeps_what_any_version_needs(tmp_path):
    rows = write_clips(tmp_path, 14)
    everything, some = build(tmp_path, rows, STAGES), build(tmp_path, rows, LONG_ONLY)
    assert call_json("gc", tmp_path / "build")["freed_bytes"] == 0
    assert build(tmp_path, rows, STAGES).decoded["audio"] == 0
    assert call_json("gc", tmp_path / "pipeline.yaml", "--delete", "corpus@latest")["deleted"] == [
        f"corpus@{everything.version}"
    ]
    assert not everything.path.exists()
    assert len(prep.load(tmp_path / "pipeline.yaml")["train"]) == some.splits["train"]["kept"]
    assert_sound(some, tmp_path)


def test_gc_never_deletes_a_tagged_version(tmp_path):
    rows, store = write_clips(tmp_path, 5), tmp_path / "build"
    first, second, third, last = (build(tmp_path, rows[:count]) for count in (2, 3, 4, 5))
    preview = prep.run(tmp_path / "pipeline.yaml", limit=1, workers=0)
    assert call("tag", first.path, "paper").exit_code == 0
    assert len(prep.load("corpus@paper", store=store)["train"]) == 2
    assert "Add --move" in str(call("tag", second.path, "paper").exception)
    assert "cannot be a tag" in str(call("tag", second.path, "../x").exception)
    assert "has the tag 'paper'" in str(call("gc", store, "--delete", first.path).exception)

    assert call_json("gc", store)["deleted"] == []
    assert call_json("gc", store, "--keep-last", 2)["deleted"] == [f"corpus@{second.version}"]
    assert call_json("gc", store, "--previews")["deleted"] == [f"corpus@{preview.version}"]
    assert call("tag", first.path, "paper", "--remove").exit_code == 0
    assert set(call_json("gc", store, "--keep-last", 1)["deleted"]) == {f"corpus@{v.version}" for v in (first, third)}
    assert_sound(last, tmp_path)


def test_gc_leaves_alone_what_it_cannot_read(tmp_path):
    result = build(tmp_path, write_clips(tmp_path, 14), LONG_ONLY)
    before = pack_bytes(tmp_path / "build")
    (result.path / "version.json").write_text('{"format": 99}')
    assert "format 99" in call_json("gc", tmp_path / "build", "--keep-last", 1)["notes"][0]
    assert pack_bytes(tmp_path / "build") == before
    assert "no store" in str(call("gc", tmp_path).exception)


def test_gc_waits_for_a_build(tmp_path):
    build(tmp_path, write_clips(tmp_path, 14), LONG_ONLY)
    before = pack_bytes(tmp_path / "build")
    with working_in(tmp_path / "build"):
        gc = subprocess.Popen([*PREP, "gc", tmp_path / "build"], stderr=subprocess.PIPE, text=True)
        assert "Waiting for the builds" in gc.stderr.readline()
        assert pack_bytes(tmp_path / "build") == before
    gc.communicate()
    assert pack_bytes(tmp_path / "build") < before


def test_a_version_is_sound_after_every_step_of_compaction(tmp_path, monkeypatch):
    rows = write_clips(tmp_path, 14)
    result = build(tmp_path, {"train": rows, "more": rows[::-1]}, LONG_ONLY)
    replace, steps = os.replace, []

    def replace_and_check(source, target):
        replace(source, target)
        assert_sound(result, tmp_path)
        steps.append(os.path.basename(target))

    monkeypatch.setattr(drafts.os, "replace", replace_and_check)
    assert call("gc", tmp_path / "build").exit_code == 0
    assert steps.count("version.json") == steps.count("data-00000-of-00001.arrow") == 2


def test_a_store_may_share_its_folder_with_the_users_own_files(tmp_path):
    names = [
        "tmp/experiment/model.pt",
        f"tmp/{'0' * 32}/lock",
        "cache/packs/mine.arrow",
        "packs/mine.arrow",
        "cache/index/notes.txt",
    ]
    own = [tmp_path / name for name in [*names, "cache/index/search/terms.arrow", "cache/stamps/today"]]
    for path in own:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    result = build(tmp_path, write_clips(tmp_path, 14), LONG_ONLY, output=".")
    call("tag", result.path, "paper")
    (result.path.parent / "tags/.DS_Store").write_bytes(b"\0\0\0\1Bud1\xff")
    assert call_json("gc", tmp_path)["compacted_packs"]
    assert [path.read_text() for path in own] == ["mine"] * len(own)
    assert os.listdir(tmp_path / "tmp/experiment") == ["model.pt"]


def test_gc_does_not_follow_a_link_into_another_store(tmp_path):
    rows = write_clips(tmp_path, 14)
    theirs, ours = build(tmp_path, rows, LONG_ONLY, output="theirs"), build(tmp_path, rows[:2])
    call("tag", theirs.path, "paper")
    (ours.path.parent / theirs.version).symlink_to(theirs.path)
    before = (theirs.path / "version.json").read_bytes()
    cleared = call_json("gc", tmp_path / "build", "--keep-last", 1)
    assert (cleared["deleted"], "is a link" in cleared["notes"][0]) == ([], True)
    assert (theirs.path / "version.json").read_bytes() == before


def test_a_slip_in_a_name_deletes_nothing(tmp_path):
    result = build(tmp_path, write_clips(tmp_path, 1))
    for name, message in {"corpus@": "nothing after the @", f"corpus@{result.version[0]}": "no version"}.items():
        assert message in str(call("gc", tmp_path / "build", "--delete", name).exception)
    assert "cannot be a tag" in str(call("tag", result.path, "0123456789abcdef").exception)
    assert_sound(result, tmp_path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("version.json", b'"sample_rate": 16000'),
        ("version.json", b'"created'),
        ("version.json", b'"files'),
        ("splits/train/data-00000-of-00001.arrow", b"Clip, 1"),
    ],
)
def test_damage_that_still_parses_is_not_served_and_a_run_mends_it(tmp_path, name, text):
    rows, store = write_clips(tmp_path, 2), tmp_path / "build"
    result = build(tmp_path, rows)
    flip(result.path / name, (result.path / name).read_bytes().index(text) + len(text) - 1)
    for use in prep.load, lambda version: prep.export_version(version, tmp_path / "out", "nemo", workers=0):
        with pytest.raises(prep.PrepError, match="damaged"):
            use(result.path)
    assert [call(command, store).exit_code for command in ("versions", "gc")] == [0, 0]
    assert build(tmp_path, rows).decoded["audio"] == 0
    assert prep.load(result)["train"][1]["text"] == "Clip, 1!"
    assert_sound(result, tmp_path)


def test_a_version_restored_from_a_copy_loses_its_mark(tmp_path):
    rows = write_clips(tmp_path, 2)
    build(tmp_path, rows[1:])
    result = build(tmp_path, rows)
    copy = shutil.copytree(result.path, tmp_path / "backup/versions/speech/monday")
    shutil.copytree(tmp_path / "build/packs", tmp_path / "backup/packs")
    flip_in_row(result, 0)
    assert call("verify", result.path).exit_code == 1
    shutil.rmtree(result.path)
    assert "moved or deleted" in str(call("verify", tmp_path / "pipeline.yaml").exception)
    shutil.copytree(copy, result.path)
    shutil.copytree(tmp_path / "backup/packs", tmp_path / "build/packs", dirs_exist_ok=True)
    assert call("verify", result.path).exit_code == 0
    assert not call_json("versions", tmp_path / "build")["versions"][-1]["damaged"]

    flip(copy / "report.html", 1)
    assert "Copy it again" in str(call("verify", copy).exception)
    assert sorted(os.listdir(tmp_path / "backup")) == ["packs", "versions"]


def test_compaction_never_swaps_a_sound_pack_for_a_damaged_one(tmp_path):
    rows = write_clips(tmp_path, 14)
    first = build(tmp_path, rows, LONG_ONLY)
    call("gc", tmp_path / "build")
    flip_in_row(first, 0)
    # Its compacted pack will have the name of the damaged one.
    elsewhere = build(tmp_path, rows, LONG_ONLY, name="other", output="elsewhere")
    copy = shutil.copytree(elsewhere.path, tmp_path / "build/versions/other" / elsewhere.version)
    shutil.copytree(tmp_path / "elsewhere/packs", tmp_path / "build/packs", dirs_exist_ok=True)
    assert call_json("gc", tmp_path / "build")["compacted_packs"]
    assert Version.open(copy).packs() == Version.open(first.path).packs()
    assert verify(copy).damaged_files == []
    with pytest.raises(prep.PrepError, match=f"such as other@{elsewhere.version}"):
        prep.load("other", store=tmp_path / "build")
