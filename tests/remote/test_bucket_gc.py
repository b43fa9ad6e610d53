"""`prep gc` on a bucket, alone and beside pushes and pulls."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from corpora import build, write_clips
from killing import wait_for
from remote.conftest import Bucket
from remote.test_repacking import in_bucket, in_folder, samples
from store.projects import call, call_json

import prep
from prep.api.sync import gc_bucket
from prep.core.errors import PrepError
from prep.io.remote import leases, remnants
from prep.io.remote.client import RemoteError

FOREIGN = "alone-" + "0" * 32


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Six rows of two speakers, and then those of one."""
    folder = tmp_path_factory.mktemp("built")
    rows = [row | {"speaker": "ab"[n % 2]} for n, row in enumerate(write_clips(folder, 6, seconds=0.2))]
    return [build(folder, kept) for kept in (rows, rows[::2])]


@pytest.fixture
def pushed(built, bucket):
    for version in built:
        prep.push(version, bucket.url)
    return [f"corpus@{version.version}" for version in built]


def test_a_dry_run_tells_what_gc_does(built, pushed, bucket, proxy, tmp_path):
    for name in ("packs/mine.arrow", "files/notes.txt"):
        bucket.put(name, b"mine")
    proxy.clear()
    asked = call_json("gc", bucket.url, "--holding-speaker", "b", "--holding-id", "clip0", "--dry-run")["holding"]
    assert {one["version"]: len(one["ids"]) for one in asked} == dict(zip(pushed, (4, 1), strict=True))
    dry = call_json("gc", bucket.url, "--keep-last", 1, "--dry-run")
    assert not proxy.seen("^(PUT|POST|DELETE)")
    before = sum(len(bucket.get(name)) for name in bucket.names() if "versions/" not in name)
    done = call_json("gc", bucket.url, "--keep-last", 1, "--holding-speaker", "b")
    assert (done["deleted"], done["compacted_packs"], done["holding"]) == (pushed[:1], 1, [])
    assert done["freed_bytes"] == before - sum(len(bucket.get(n)) for n in bucket.names() if "versions/" not in n)
    assert (dry["deleted"], dry["freed_bytes"]) == (pushed[:1], pytest.approx(done["freed_bytes"], rel=0.01))
    assert bucket.get("packs/mine.arrow") == bucket.get("files/notes.txt") == b"mine"
    bucket.delete("packs/mine.arrow")
    assert in_bucket(bucket) == samples(built[1])
    assert call_json("gc", bucket.url)["freed_bytes"] == 0
    assert not prep.push(built[1], bucket.url).files


def test_tags_are_spared_and_latest_moves(built, pushed, bucket, tmp_path):
    bucket.put("versions/corpus/tags/paper", f"{built[0].version}\n".encode())
    assert call_json("gc", bucket.url, "--keep-last", 1)["deleted"] == []
    with pytest.raises(PrepError, match="has the tag 'paper'"):
        call("gc", bucket.url, "--delete", built[0].path)
    assert call_json("gc", "--store", bucket.url, "--delete", "corpus@latest")["deleted"] == pushed[1:]
    assert prep.pull(bucket.url, "corpus", store=tmp_path).version == built[0].version


def test_a_damaged_version_loses_nothing(built, pushed, bucket):
    key = f"versions/corpus/{built[0].version}/version.json"
    bucket.put(key, bucket.get(key)[:-9])
    with pytest.raises(PrepError, match="cannot tell which media"):
        call("gc", bucket.url)
    prep.push(built[0], bucket.url)
    for name in bucket.names("files"):
        bucket.delete(f"files/{name}")
    assert "Left as it is" in call_json("gc", bucket.url, "--delete", pushed[0])["notes"][0]
    assert in_bucket(bucket) == samples(built[0])


def test_damage_outside_its_indexes_keeps_no_dropped_row_in_a_version(built, pushed, bucket):
    files = json.loads(bucket.get(f"versions/corpus/{built[1].version}/version.json"))["files"]
    bucket.delete(f"files/{files['report.html'][0]['xxh3']}")
    assert call_json("gc", bucket.url, "--delete", pushed[0])["notes"] == []
    assert in_bucket(bucket) == samples(built[1])


def test_a_sound_copy_is_not_deleted_in_favour_of_a_damaged_one(built, pushed, bucket, server, tmp_path):
    other = Bucket(server[0])
    prep.push(build(tmp_path, write_clips(tmp_path, 1, seconds=0.2), name="one"), other.url)
    for name in other.names():
        data = other.get(name)
        bucket.put(name, data[:999] + b"rot" + data[1002:] if name.startswith("packs/") else data)
    call("gc", bucket.url, "--delete", pushed[0])
    assert len(list(prep.load(prep.pull(bucket.url, pushed[1], store=tmp_path / "pulled"))["train"])) == 3


@pytest.mark.parametrize("beside", ["version.json", "index/load_audio/entries"])
def test_the_packs_of_a_copied_version_or_cache_are_no_store(bucket, beside):
    names = [beside, f"packs/{'0' * 32}.arrow"]
    for name in names:
        bucket.put(name, b"copied")
    with pytest.raises(PrepError, match="no store"):
        call("gc", bucket.url)
    assert bucket.names() == sorted(names)


def test_unfinished_uploads_are_aborted_and_versioning_is_told(built, pushed, bucket, server):
    s3, prefix = server[0], bucket.url.rpartition("/")[2]
    keys = [f"{prefix}/packs/{'a' * 32}.arrow", f"{prefix}/packs/mine"]
    for key in keys:
        upload = s3.create_multipart_upload(Bucket="corpora", Key=key)["UploadId"]
        s3.upload_part(Bucket="corpora", Key=key, UploadId=upload, PartNumber=1, Body=b"samples")
    assert call_json("gc", bucket.url)["notes"] == []
    assert [one["Key"] for one in s3.list_multipart_uploads(Bucket="corpora", Prefix=prefix)["Uploads"]] == keys[1:]
    s3.create_bucket(Bucket="versioned")
    s3.put_bucket_versioning(Bucket="versioned", VersioningConfiguration={"Status": "Enabled"})
    assert remnants.keeps_versions("s3://versioned/store")


def test_a_pull_follows_what_gc_moves(built, pushed, bucket, proxy, tmp_path):
    fault = proxy.spoil("GET [^?]*/packs/", lambda: erase(bucket, pushed[0]), times=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("prep.store.sync.payloads._RANGE_THREADS", 1)
        prep.pull(bucket.url, "corpus", store=tmp_path)
    assert (fault.hits, in_folder(tmp_path), in_bucket(bucket)) == (1, samples(built[1]), samples(built[1]))


def erase(bucket, version):
    return gc_bucket(bucket.url, [version], None, False, False, None)


@pytest.mark.parametrize("first", ["push", "gc"])
def test_a_push_and_a_gc_wait_for_each_other(built, bucket, proxy, tmp_path, first):
    """The push relies on the pack that the gc would delete."""
    prep.push(built[0], bucket.url)
    commands = {
        "push": lambda: prep.push(built[1], bucket.url),
        "gc": lambda: erase(bucket, f"corpus@{built[0].version}"),
    }
    run = commands.pop(first)
    with ThreadPoolExecutor(1) as pool:
        second = []

        def interrupt():
            listed = len(proxy.seen("prefix=[^&]*/leases/"))
            second.append(pool.submit(*commands.values()))
            wait_for(lambda: second[0].done() or len(proxy.seen("prefix=[^&]*/leases/")) > listed + 1)

        proxy.spoil("PUT .*/version.json" if first == "push" else "DELETE .*/packs/", interrupt, times=1)
        run()
        second[0].result()
    prep.pull(bucket.url, "corpus", store=tmp_path)
    assert in_bucket(bucket) == in_folder(tmp_path) == samples(built[1])


def test_a_lease_from_elsewhere_counts_while_it_changes(bucket, monkeypatch):
    now = [0.0]

    def sleep(_):
        now[0] += 25
        if now[0] <= 100:
            bucket.put(FOREIGN, str(now[0]).encode())

    monkeypatch.setattr(leases, "time", SimpleNamespace(time=time.time, monotonic=lambda: now[0], sleep=sleep))
    bucket.put(FOREIGN, b"first")
    assert 160 < leases.under_lease(bucket.url, lambda _: now[0], alone=False, waiting_for="gc") <= 200
    assert not bucket.names()


def test_a_holder_that_slept_changes_nothing_and_starts_over(bucket, monkeypatch):
    slept = []

    def work(lease):
        if not slept:
            slept.append(lease.name)
        lease.write(f"{bucket.url}/by-{lease.name}", b"x")

    monkeypatch.setattr(
        leases, "time", SimpleNamespace(time=lambda: time.time() + 31 * len(slept), monotonic=time.monotonic)
    )
    leases.under_lease(f"{bucket.url}/leases", work, alone=True, waiting_for="a push")
    (written,) = bucket.names()
    assert written != f"by-{slept[0]}"


def test_a_role_that_cannot_delete_can_push(built, bucket, proxy):
    proxy.spoil("^DELETE", "denied")
    prep.push(built[0], bucket.url)
    assert [bucket.get(f"leases/{name}") for name in bucket.names("leases")] == [b""]
    proxy.clear()
    assert erase(bucket, "corpus@latest").dropped_packs == 1


def test_a_gc_that_stops_between_writes_is_finished_by_the_next(built, bucket, proxy, impatient, server, tmp_path):
    for stop in range(1, 5):
        bucket = Bucket(server[0])
        for version in built:
            prep.push(version, bucket.url)
        proxy.spoil("^(PUT|DELETE) .*/(packs|files|versions)/", "reset", skip=stop)
        with pytest.raises(RemoteError):
            gc_bucket(bucket.url, [], 1, False, False, None)
        proxy.clear()
        prep.pull(bucket.url, "corpus", store=tmp_path / str(stop))
        gc_bucket(bucket.url, [], 1, False, False, None)
        assert in_bucket(bucket) == in_folder(tmp_path / str(stop)) == samples(built[1])


def test_the_lease_of_a_process_that_died_here_costs_no_wait(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(leases, "time", SimpleNamespace(time=time.time, monotonic=time.monotonic, sleep=pytest.fail))
    bucket.put(FOREIGN, b"first")
    leases._local_lock_file(FOREIGN).touch()
    assert leases.under_lease(bucket.url, lambda _: len(bucket.names()), alone=False, waiting_for="gc") == 1
    assert not bucket.names() + list(tmp_path.iterdir())
