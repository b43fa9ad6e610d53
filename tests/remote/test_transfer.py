"""`prep push` and `prep pull`."""

import json
import shutil
from pathlib import Path

import pytest
from corpora import build, command, write_clips
from store.projects import ids, project, run

import prep
from prep.cli import maintenance, versions
from prep.core.errors import PrepError
from prep.store.drafts import render_manifest
from prep.store.gc.disk import collect_garbage
from prep.store.refs import Refs
from prep.store.sync import payloads
from prep.store.verify import verify
from prep.store.versions import Version

STAGES = ["load_audio", "tokenize"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Two versions. The second has the first's pack and one more."""
    folder = tmp_path_factory.mktemp("built")
    rows = write_clips(folder, 5, seconds=0.2)
    return [build(folder, rows[:count], STAGES) for count in (3, 5)]


@pytest.fixture
def own(built, tmp_path):
    """Copies of their folders, in a store that a test may change."""
    shutil.copytree(built[0].path.parents[2], tmp_path / "own")
    return [tmp_path / "own/versions/corpus" / result.version for result in built]


def contents(version):
    """All of a version but where its payloads lie."""
    assert not verify(version).damaged_files
    opened = Version.open(version)
    rows = [row | {"audio": opened.read(row["audio"]).tobytes()} for row in opened.rows("train").to_pylist()]
    files = {name: (version / name).read_bytes() for name in opened.info["files"] if not name.endswith(".arrow")}
    return rows, files, opened.info | {"files": None, "checksum": None}


def pulled(store, result):
    return contents(store / "versions/corpus" / result.version)


def packs(version):
    return Version.open(version).packs()


def damage(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.unlink()
    path.write_bytes(data)
    return bytes(data)


def test_only_missing_packs_cross_the_network(built, bucket, proxy, tmp_path):
    first, second = built
    prep.push(first, bucket.url)
    before = bucket.names("packs")
    prep.pull(bucket.url, "corpus", store=tmp_path)
    proxy.clear()
    sent, fetched = prep.push(second, bucket.url), prep.pull(f"{bucket.url}/corpus", store=tmp_path)
    (extra,) = set(bucket.names("packs")) - set(before)
    for verb in ("PUT", "GET"):
        assert [request.line.rpartition("/")[2] for request in proxy.seen(rf"{verb} [^?]*/packs/")] == [extra]
    assert (sent.packs, fetched.packs, fetched.version) == (1, 1, second.version)
    assert [pulled(tmp_path, result) for result in built] == [contents(result.path) for result in built]
    assert prep.load(fetched)["train"][4]["audio"].tobytes() == prep.load(second)["train"][4]["audio"].tobytes()
    proxy.clear()
    assert not prep.push(second, bucket.url).new
    assert not prep.pull(bucket.url, "corpus", store=tmp_path).new
    assert not proxy.seen(r"PUT|GET [^?]*/(packs|files)/")


@pytest.mark.usefixtures("checking_server")
def test_passing_faults_change_nothing(built, bucket, proxy, tmp_path):
    faults = [proxy.spoil("PUT .*/packs/", kind, times=1) for kind in ("flipped", "busy", "reset")]
    faults += [proxy.spoil(r"GET [^?]*/packs/", kind, times=1) for kind in ("flipped", "broken", "cut")]
    faults += [proxy.spoil(r"GET [^?]*/version\.json", "flipped", times=1)]
    prep.push(built[1], bucket.url)
    prep.pull(bucket.url, "corpus", store=tmp_path)
    assert pulled(tmp_path, built[1]) == contents(built[1].path)
    assert all(fault.hits for fault in faults)


def test_a_stopped_transfer_shows_no_version_and_is_resumed(built, bucket, proxy, impatient, tmp_path, monkeypatch):
    monkeypatch.setattr(payloads, "THREADS", 1)
    monkeypatch.setattr(payloads, "_LEAST_BYTES", 16000)
    proxy.spoil("PUT .*/packs/", "reset", skip=1)
    with pytest.raises(PrepError, match="cannot be reached"):
        prep.push(built[1], bucket.url)
    assert not bucket.names("versions")
    proxy.clear()
    assert prep.push(built[1], bucket.url).packs == 1
    proxy.spoil(r"GET [^?]*/packs/", "cut", skip=1)
    with pytest.raises(PrepError, match="cannot be reached"):
        prep.pull(bucket.url, "corpus", store=tmp_path)
    assert not list(tmp_path.glob("versions/*/*"))
    proxy.clear()
    assert prep.pull(bucket.url, "corpus", store=tmp_path).packs == 1
    assert pulled(tmp_path, built[1]) == contents(built[1].path)


def test_damage_never_spreads_and_is_mended(own, built, bucket, tmp_path):
    pack = tmp_path / "own/packs" / min(packs(own[0]))
    bad = damage(pack)
    with pytest.raises(PrepError, match=f"{pack.name} is damaged"):
        prep.push(own[0], bucket.url)
    assert not bucket.names("versions") + bucket.names("packs")
    prep.push(built[0], bucket.url)
    bucket.put(f"packs/{bucket.names('packs')[0]}", bad)
    with pytest.raises(PrepError, match="push --check"):
        prep.pull(bucket.url, "corpus", store=tmp_path)
    bucket.put(f"packs/{bucket.names('packs')[0]}", bad[:9])
    with pytest.raises(PrepError, match="push --check"):
        prep.pull(bucket.url, "corpus", store=tmp_path)
    bucket.put(f"packs/{bucket.names('packs')[0]}", bad)
    assert not list(tmp_path.glob("versions/*/*"))
    assert prep.push(built[0], bucket.url, check=True).files == 1
    assert prep.pull(bucket.url, "corpus", store=tmp_path / "own").new
    assert contents(own[0]) == contents(built[0].path)


@pytest.mark.usefixtures("checking_server")
def test_a_pack_that_is_sent_in_parts(built, bucket, proxy, tmp_path, monkeypatch):
    """A real one is over 100 MB, so the sizes are scaled down to S3's least for a part."""
    from s3fs import S3FileSystem

    monkeypatch.setattr("prep.store.sync.source._HELD_BYTES", 10 << 20)
    monkeypatch.setattr(S3FileSystem._pipe_file, "__defaults__", (5 << 20, None, "overwrite"))
    large = build(tmp_path, write_clips(tmp_path, 1, seconds=60), [{"load_audio": {"sample_rate": 96000}}])
    fault = proxy.spoil("partNumber=2", "flipped", times=1)
    prep.push(large, bucket.url)
    prep.pull(bucket.url, "corpus", store=tmp_path / "there")
    assert (fault.hits, pulled(tmp_path / "there", large)) == (1, contents(large.path))


def test_a_version_that_is_compacted_while_it_is_pushed(bucket, proxy, tmp_path):
    rows = write_clips(tmp_path, 4, seconds=0.2)
    whole, part = build(tmp_path, rows), build(tmp_path, rows[:1])
    before = packs(part.path)
    proxy.spoil("PUT .*/leases/", lambda: collect_garbage(tmp_path / "build", lambda: [whole.path], False), times=1)
    prep.push(part, bucket.url)
    assert packs(part.path) != before
    prep.pull(bucket.url, "corpus", store=tmp_path / "there")
    assert pulled(tmp_path / "there", part) == contents(part.path)
    collect_garbage(tmp_path / "there", list, False)
    assert not verify(tmp_path / "there/versions/corpus" / part.version).damaged_files


def test_latest_tags_and_previews(own, built, bucket, tmp_path, capsys):
    old, new = (result.version for result in built)
    maintenance.tag(str(own[0]), "paper")
    prep.push(own[1], bucket.url)
    prep.push(own[0], bucket.url)
    assert prep.pull(bucket.url, "corpus", store=tmp_path).version == new
    assert prep.pull(bucket.url, "corpus@paper", store=tmp_path).version == old
    assert (Refs(tmp_path, "corpus").latest_id(), Refs(tmp_path, "corpus").tags()) == (new, {"paper": old})
    maintenance.tag(str(own[1]), "paper", move=True)
    assert "stays with" in prep.push(own[1], bucket.url).notes[0]
    preview = prep.run(built[0].path.parents[3] / "pipeline.yaml", limit=1, output=tmp_path / "own", workers=0)
    prep.push(preview, bucket.url)
    prep.pull(bucket.url, f"corpus@{preview.version[:6]}", store=tmp_path)
    assert Refs(tmp_path, "corpus").is_marked(preview.version, "preview")
    capsys.readouterr()
    versions.versions(Path(bucket.url), as_json=True)
    listed = json.loads(capsys.readouterr().out)["versions"]
    assert [(one["version"], one["latest"], one["tags"], one["preview"]) for one in listed] == [
        (old, False, ["paper"], False),
        (new, True, [], False),
        (preview.version, False, [], True),
    ]


def test_a_manifest_that_prep_did_not_write_is_refused(built, bucket, tmp_path):
    prep.push(built[0], bucket.url)
    key = f"versions/corpus/{built[0].version}/version.json"
    info = json.loads(bucket.get(key))
    state = info["files"]["rejected.jsonl"]
    changes = [({"files": {name: state}}, "outside") for name in ("../../../../../x", f"{tmp_path}/x")]
    changes += [({"splits": {"../x": {}}}, "outside"), ({"format": 99}, "Upgrade"), ({"id": "0" * 16}, "damaged")]
    changes += [({"files": {"packs/x.arrow": state}}, "damaged"), ({"files": {"x": []}}, "damaged")]
    for change, cause in changes:
        bucket.put(key, render_manifest(info | change))
        with pytest.raises(PrepError, match=cause):
            prep.pull(bucket.url, "corpus", store=tmp_path / "a/store")
    assert not list(tmp_path.iterdir())


def test_the_commands_and_their_mistakes(built, bucket, tmp_path):
    advice = command("push", built[0].path, bucket.url).stdout.partition("prep ")[2]
    done = json.loads(command(*advice.split(), "--json", cwd=tmp_path).stdout)
    assert done["path"] == str(tmp_path / "build/versions/corpus" / built[0].version)
    for arguments, cause in [
        ((bucket.url, "corpsu"), "Did you mean 'corpus'"),
        ((bucket.url, "corpus@ffff"), "no version ffff"),
        ((f"{bucket.url}/elsewhere", "corpus"), "Nothing was pushed"),
        ((str(tmp_path), "corpus"), "Nothing was pushed"),
    ]:
        with pytest.raises(PrepError, match=cause):
            prep.pull(*arguments, store=tmp_path)
    with pytest.raises(PrepError, match="no such bucket"):
        prep.push(built[0], "s3://no-such-bucket/store")


def test_a_store_is_never_taken_to_be_a_folder_called_s3(built, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pipeline, address = built[0].path.parents[3] / "pipeline.yaml", "s3://corpora/store"
    for call in (
        lambda: prep.run(pipeline, output=address),
        lambda: prep.run(pipeline, overrides={"output": address}),
        lambda: prep.pull(address, "corpus", store=address),
    ):
        with pytest.raises(PrepError, match="prep pull"):
            call()
    assert not list(tmp_path.iterdir())


def test_a_secret_that_a_version_holds_is_not_pushed(bucket, tmp_path):
    version = Version.open(build(tmp_path, write_clips(tmp_path, 1), ["load_audio", "tokenize"]).path)
    info = json.loads(json.dumps(version.info))
    info["pipeline"]["stages"][1]["tokenize"]["options"] = {"token": "open-sesame"}
    (version.path / "version.json").write_bytes(render_manifest(info))
    assert "was not sent" in prep.push(version, bucket.url).notes[0]
    assert not [name for name in bucket.names() if b"sesame" in bucket.get(name)]
    assert prep.pull(bucket.url, "corpus", store=tmp_path / "pulled").version == version.id

    (version.path / "tokenizer/tokenizer_config.json").write_text('{"use_auth_token": "open-sesame"}')
    with pytest.raises(prep.PrepError, match="holds a secret option"):
        prep.push(version, bucket.url)


def test_each_file_pushes_and_pulls_its_own_version(bucket, tmp_path):
    public, private = project(tmp_path / "public"), project(tmp_path / "private", 7)
    ours = run(public)
    run(private)
    prep.push(private, bucket.url)
    pushed = prep.push(public, bucket.url)
    assert pushed.version == ours.version
    assert "has the same name" in pushed.notes[0]
    elsewhere = project(tmp_path / "far/away", splits={"train": "/not/here.csv"})
    prep.pull(bucket.url, "pipeline", store=elsewhere)
    assert ids(elsewhere) == [0, 1, 2]
