"""Corpora in a bucket. The reference is always the same corpus on disk."""

import json
import subprocess
import sys
import threading

import pytest
import soundfile
from corpora import build, command, rejected, voice, write_clips, write_pipeline
from PIL import Image
from remote.seaweed import KEY, READER_KEY, READER_SECRET, SECRET
from typer.testing import CliRunner

import prep
from prep.cli import app
from prep.core.errors import PrepError
from prep.io.remote import objects
from prep.sources.discovery.survey import survey_corpus

CLIPS = 8


def run(folder, source, stages=("load_audio",), workers=0, **settings):
    folder.mkdir(parents=True, exist_ok=True)
    pipeline = {"name": "corpus", "splits": {"train": source}, "stages": stages, **settings}
    (folder / "remote.yaml").write_text(json.dumps(pipeline))
    return prep.run(folder / "remote.yaml", workers=workers)


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    rows = write_clips(folder / "corpus", CLIPS, "flac")
    return folder / "corpus", build(folder / "corpus", rows, output=folder / "build")


@pytest.fixture
def manifest(bucket, local):
    bucket.upload(local[0])
    return f"{bucket.url}/train.jsonl"


def test_the_version_is_the_local_one_and_a_rerun_downloads_no_media(manifest, local, proxy, tmp_path):
    first = run(tmp_path, manifest, workers=2)
    assert (first.version, first.decoded["audio"]) == (local[1].version, CLIPS)
    assert len(proxy.seen(r"GET \S*\.flac$")) == CLIPS
    proxy.clear()
    again = run(tmp_path, manifest)
    assert (again.version, again.new) == (first.version, False)
    assert not proxy.seen(r"\.flac$")


def test_an_object_replaced_by_one_of_the_same_size_is_noticed(bucket, tmp_path):
    for seed in (1, 2):
        soundfile.write(tmp_path / "a.wav", voice(seed), 16000)
        bucket.put("a.wav", (tmp_path / "a.wav").read_bytes())
        remote = build(tmp_path / "remote", [{"id": "a", "audio": f"{bucket.url}/a.wav"}])
        assert remote.version == build(tmp_path, [{"id": "a", "audio": "a.wav"}]).version


def test_an_object_replaced_during_the_run_is_never_cached_under_its_old_tag(manifest, bucket, local, proxy, tmp_path):
    proxy.spoil(r"GET .*/3\.flac", lambda: bucket.put("3.flac", (local[0] / "5.flac").read_bytes()), times=1)
    rows = prep.load(run(tmp_path, manifest))["train"]
    assert rows[3]["audio"].tobytes() == rows[5]["audio"].tobytes()
    bucket.put("3.flac", (local[0] / "3.flac").read_bytes())
    assert run(tmp_path, manifest).version == local[1].version


def test_downloads_overlap(bucket, proxy, tmp_path):
    rows = write_clips(tmp_path / "clips", 4, seconds=0.1)
    bucket.upload(tmp_path / "clips")
    together = threading.Barrier(4, timeout=20)
    proxy.spoil(r"GET \S*\.wav$", together.wait, times=4)
    build(tmp_path, [row | {"audio": f"{bucket.url}/{row['audio']}"} for row in rows])
    assert not together.broken


@pytest.mark.parametrize("kind", ["busy", "broken", "reset", "cut", "flipped"])
def test_passing_faults_change_nothing(manifest, local, proxy, tmp_path, kind):
    patterns = [r"GET .*train\.jsonl", r"GET .*/2\.flac", r"GET .*/6\.flac"]
    patterns += [] if kind == "flipped" else ["list-type"] if kind == "cut" else ["list-type", "HEAD "]
    faults = [proxy.spoil(pattern, kind, times=1) for pattern in patterns]
    assert run(tmp_path, manifest).version == local[1].version
    assert all(fault.hits for fault in faults)


@pytest.mark.parametrize("kind", ["broken", "reset", "cut", "denied"])
def test_an_outage_stops_the_run_and_costs_no_row(manifest, local, proxy, impatient, tmp_path, kind):
    proxy.spoil(r"GET .*/7\.flac", kind)
    with pytest.raises(PrepError, match=r"7\.flac.*(cannot be reached|refused)") as raised:
        run(tmp_path, manifest, max_unreadable=1)
    assert KEY not in str(raised.value)
    assert not list(tmp_path.glob("build/versions/*/*"))
    proxy.clear()
    assert run(tmp_path, manifest).version == local[1].version


def test_a_long_wait_is_told_once(manifest, proxy, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("prep.io.remote.client._QUIET_PAUSE", 0)
    monkeypatch.setattr("prep.io.remote.client._told_at", -1e9)
    proxy.spoil(r"GET .*train\.jsonl", "broken", times=2)
    run(tmp_path, manifest, stages=[])
    told = caplog.text
    assert (told.count("Still trying"), KEY in told) == (1, False)


def test_etags_that_are_no_md5_cost_one_more_download(bucket, proxy, monkeypatch):
    """As with encryption by KMS."""
    monkeypatch.setattr(objects, "_opaque", set())
    monkeypatch.setattr(objects, "as_info", lambda details: objects.Info(details["size"], "0" * 32))
    for name in "abc":
        bucket.put(name, name.encode())
    assert [objects.read(f"{bucket.url}/{name}") for name in "abc"] == [b"a", b"b", b"c"]
    assert len(proxy.seen("GET")) == 4


def test_buckets_are_estimated_from_a_manifest_in_a_bucket(bucket):
    bucket.put("m.jsonl", "".join(f'{{"duration": {seconds}, "text": "a"}}\n' for seconds in range(1, 9)).encode())
    done = CliRunner().invoke(app, ["buckets", f"{bucket.url}/m.jsonl", "-b", "2", "--json"], catch_exceptions=False)
    assert json.loads(done.stdout)["rows"] == 8


def test_missing_and_damaged_objects_cost_their_rows_until_they_are_mended(manifest, bucket, local, tmp_path):
    bucket.delete("1.flac")
    bucket.put("2.flac", b"no audio")
    lost = rejected(run(tmp_path, manifest, max_unreadable=0.5))
    assert {name: row["reason"] for name, row in lost.items()} == {"clip1": "missing", "clip2": "undecodable"}
    bucket.upload(local[0])
    mended = run(tmp_path, manifest)
    assert (mended.version, mended.decoded["audio"]) == (local[1].version, 2)


def test_names_with_odd_signs(bucket, tmp_path):
    names = ["two words.wav", "a+b.wav", "50%20.wav", "what?.wav", "#1.wav", "[x]*.wav", "開始.wav", "a@b:c.wav"]
    (tmp_path / "corpus").mkdir()
    for seed, name in enumerate(names):
        soundfile.write(tmp_path / "corpus" / name, voice(seed, 0.1), 16000)
    expected = build(tmp_path / "corpus", [{"audio": name} for name in names], output=tmp_path / "local")
    bucket.upload(tmp_path / "corpus")
    assert run(tmp_path, f"{bucket.url}/train.jsonl").version == expected.version


def test_segments_of_a_recording_too_large_to_hold(bucket, proxy, tmp_path, monkeypatch):
    for module in ("io.fetched", "runner.extraction.fetching"):
        monkeypatch.setattr(f"prep.{module}.IN_MEMORY_BYTES", 1000)
    soundfile.write(tmp_path / "long.wav", voice(1, 5), 16000)
    rows = [{"id": str(start), "audio": "long.wav", "offset": start, "duration": 0.5} for start in range(4)]
    bucket.put("long.wav", (tmp_path / "long.wav").read_bytes())
    faults = [proxy.spoil(r"GET .*long\.wav", kind, times=1) for kind in ("cut", "flipped")]
    remote = build(tmp_path / "remote", [row | {"audio": f"{bucket.url}/long.wav"} for row in rows])
    assert remote.version == build(tmp_path, rows).version
    assert all(fault.hits for fault in faults)


def test_frames_and_transcript_files(bucket, tmp_path):
    write_clips(tmp_path / "corpus", 1, seconds=0.4)
    (tmp_path / "corpus/frames").mkdir()
    for number in range(1, 11):
        Image.new("L", (8, 8), 20 * number).save(tmp_path / f"corpus/frames/{number}.png")
    (tmp_path / "corpus/0.txt").write_text("hello")
    (tmp_path / "corpus/test.csv").write_text("audio,video,text_path\n0.wav,frames,0.txt\n")
    bucket.upload(tmp_path / "corpus")
    stages = ["load_audio", {"load_video": {"size": 8}}]
    expected = run(tmp_path / "local", str(tmp_path / "corpus/test.csv"), stages, 0)
    assert run(tmp_path, f"{bucket.url}/test.csv", stages).version == expected.version


def test_kaldi_librispeech_and_bare_folders(bucket, local, tmp_path):
    clip = (local[0] / "0.flac").read_bytes()
    files = {
        "kaldi/wav.scp": b"a a.flac\n",
        "kaldi/text": b"a hello\n",
        "kaldi/a.flac": clip,
        "libri/train-clean/1/2/1-2.trans.txt": b"1-2-0000 HELLO\n",
        "libri/train-clean/1/2/1-2-0000.flac": clip,
        "bare/deep/a.flac": clip,
        "bare/deep/a.txt": b"hello\n",
    }
    for name, data in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data)
        bucket.put(name, data)
    for place in ("kaldi", "libri/train-clean", "bare", "bare/**/*.flac"):
        assert run(tmp_path, f"{bucket.url}/{place}").version == run(tmp_path, str(tmp_path / place)).version
    assert list(survey_corpus(f"{bucket.url}/libri").splits) == ["train"]


def test_init_writes_a_pipeline_that_runs(manifest, local, tmp_path):
    assert command("init", manifest, cwd=tmp_path).returncode == 0
    assert prep.run(tmp_path / "pipeline.yaml", workers=0).splits["train"]["kept"] == CLIPS


def test_credentials_that_may_read_and_not_list_are_enough(bucket, local, sign_in, tmp_path):
    bucket.upload(local[0], "clips/")
    bucket.put("train.jsonl", (local[0] / "train.jsonl").read_bytes().replace(b'"audio": "', b'"audio": "clips/'))
    sign_in(READER_KEY, READER_SECRET)
    assert run(tmp_path, f"{bucket.url}/train.jsonl").version == local[1].version


def test_mistakes_are_named(manifest, bucket, sign_in, tmp_path):
    for source, cause in [
        (f"{bucket.url}/trian.jsonl", "Did you mean 'train.jsonl'"),
        (f"{bucket.url}/*.csv", "no file matches"),
        ("s3://no-such-bucket/train.jsonl", "no such bucket"),
    ]:
        with pytest.raises(PrepError, match=cause):
            run(tmp_path, source)
    sign_in(KEY, "a-mistyped-secret")
    with pytest.raises(PrepError, match="access was refused"):
        run(tmp_path, manifest)


def test_credentials_reach_no_version_report_or_log(bucket, manifest, proxy, tmp_path, capfd, caplog):
    caplog.set_level("INFO", "prep")
    signed = f"{proxy.endpoint}/corpora/a.flac?X-Amz-Credential={KEY}&X-Amz-Signature=hidden"
    rows = [
        {"audio": f"{bucket.url}/0.flac", "origin": signed, "more": {"links": [signed]}},
        {"audio": f"{bucket.url.replace('://', f'://{KEY}:{SECRET}@')}/1.flac"},
        {"audio": signed},
    ]
    result = build(tmp_path, rows, max_unreadable=1)
    assert result.splits["train"]["kept"] == 2
    with pytest.raises(PrepError, match="given with credentials") as raised:
        run(tmp_path, manifest.replace("://", f"://{KEY}:{SECRET}@"))
    written = [path.read_bytes() for path in (tmp_path / "build").rglob("*") if path.is_file()]
    written += [repr((result, raised.value, capfd.readouterr(), caplog.text)).encode()]
    assert not [word for word in (KEY, SECRET, "Signature=") for data in written if word.encode() in data]


def test_a_local_run_imports_no_client(tmp_path):
    pipeline = write_pipeline(tmp_path, write_clips(tmp_path, 1), exports=[{"format": "nemo", "path": "out"}])
    script = f"import prep, sys; prep.run({str(pipeline)!r}, workers=0); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "prep.io.remote.client" in loaded
    assert not {"fsspec", "s3fs", "botocore", "aiohttp"} & set(loaded)
