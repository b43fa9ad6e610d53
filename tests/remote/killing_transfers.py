"""Pushes, pulls and gcs that are killed at random moments. benchmarks/kills.py runs the long form."""

import json
import random
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter

import numpy as np
import soundfile
from corpora import build
from remote.conftest import Bucket
from store.projects import call

import prep

KINDS = ("gc of a bucket", "push to a bucket", "gc on disk", "push to a folder", "pull")
# Starting up takes longer than the work, and a kill there would show nothing.
CHILD = """
import prep.api.sync, prep.cli, prep.config.retention, prep.store.gc.disk, prep.store.gc.bucket
prep.io.remote.objects.find("s3://corpora")
print(flush=True)
prep.cli.main()
"""


def succeed(*arguments):
    ran = call(*arguments, "--json")
    assert ran.exit_code == 0, ran.output
    return json.loads(ran.stdout)


class Scene:
    """Two versions, of which the newer has withdrawn every third clip of the older, so gc rewrites every pack."""

    def __init__(self, folder, s3, count):
        self.folder, self.s3, self.store = folder, s3, folder / "build"
        self.clips = {str(n): np.random.default_rng(n).integers(-9000, 9000, 24000, np.int16) for n in range(count)}
        for name, clip in self.clips.items():
            soundfile.write(folder / f"{name}.wav", clip, 16000)
        rows = [{"id": name, "audio": f"{name}.wav", "text": "a b"} for name in self.clips]
        choices = rows, [row for number, row in enumerate(rows) if number % 3]
        self.keeps = {build(folder, kept).version: [row["id"] for row in kept] for kept in choices}
        self.old, self.new = (f"corpus@{version}" for version in self.keeps)

    def set_up(self, kind):
        """The command to kill, and the store that it changes."""
        self.bucket, target = Bucket(self.s3), self.folder / "target"
        shutil.rmtree(target, ignore_errors=True)
        if kind == "gc on disk":
            shutil.copytree(self.store, target)
        for version in (self.old, self.new) if kind in ("gc of a bucket", "pull") else ():
            prep.push(version, self.bucket.url, store=self.store)
        target = self.bucket.url if kind.endswith("bucket") else target
        if kind == "pull":
            return ["pull", self.bucket.url, self.new, "--store", target], target
        if kind.startswith("gc"):
            return ["gc", target, "--keep-last", 1], target
        return ["push", self.new, target, "--store", self.store], target

    def check_versions(self, target):
        """Every version that is visible verifies, and has its samples. Returns their ids."""
        in_bucket, store = target == self.bucket.url, target
        if in_bucket:
            shutil.rmtree(store := self.folder / "check", ignore_errors=True)
            ids = [name.split("/")[1] for name in self.bucket.names("versions") if name.endswith("/version.json")]
        else:
            ids = [path.name for path in target.glob("versions/corpus/" + "[0-9a-f]" * 16)]
        for version in ids:
            if in_bucket:
                prep.pull(target, f"corpus@{version}", store=store)
            assert succeed("verify", store / "versions/corpus" / version)["ok"]
            rows = prep.load(f"corpus@{version}", store=store)["train"]
            assert rows["id"] == self.keeps[version]
            assert all(np.array_equal(row["audio"] * 32768, self.clips[row["id"]]) for row in rows)
        return [f"corpus@{version}" for version in ids]

    def clips_in(self, target):
        """Those that a search of every byte of a store finds."""
        if target == self.bucket.url:
            contents = list(map(self.bucket.get, self.bucket.names()))
        else:
            contents = [path.read_bytes() for path in target.rglob("*") if path.is_file()]
        return {name for name, clip in self.clips.items() if any(clip[:12].tobytes() in data for data in contents)}


def _run(command, seconds=None):
    """How long the work took, or None if the kill after `seconds` landed."""
    with subprocess.Popen([sys.executable, "-c", CHILD, *map(str, command)], stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        started = time.perf_counter()
        if seconds is not None:
            time.sleep(seconds)
            child.kill()
        # What it prints comes when the work is done, and long before it exits.
        is_done = bool(child.stdout.readline())
        took = time.perf_counter() - started
        child.communicate()
    assert child.returncode in (0, -signal.SIGKILL)
    return took if is_done else None


def kill_transfers(folder, s3, kills, seed, kinds=KINDS, clips=36):
    """Returns how many kills of each kind landed. The environment must lead to the server that `s3` is a client of."""
    folder.mkdir(exist_ok=True)
    rng, scene, seconds, landed = random.Random(seed), Scene(folder, s3, clips), {}, Counter()
    while landed.total() < kills:
        kind = kinds[landed.total() % len(kinds)]
        command, target = scene.set_up(kind)
        if took := _run([*command, "--json"], rng.uniform(0, seconds[kind]) if kind in seconds else None):
            seconds[kind] = min(took, seconds.get(kind, took))
        else:
            landed[kind] += 1
        assert scene.new in scene.check_versions(target) or not kind.startswith("gc")
        succeed(*command)
        assert scene.check_versions(target) == [scene.new]
        assert scene.clips_in(target) == set(scene.keeps[scene.new.partition("@")[2]])
    return landed
