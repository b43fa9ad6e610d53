"""Builds that are killed at random moments. benchmarks/kills.py runs the long form."""

import json
import os
import random
import shutil
import signal
import subprocess
import time
from collections import Counter
from contextlib import suppress

import psutil
import soundfile
from corpora import PREP, voice, write_pipeline

import prep
from prep.store.verify import verify

STAGES = ["clean_text", "load_audio", "tokenize", "estimate_buckets"]


def write_slow_corpus(folder, count=150):
    """Each row decodes a whole lossy file, so a run lasts long enough to be hit."""
    folder.mkdir(parents=True, exist_ok=True)
    soundfile.write(folder / "talk.ogg", voice(1, 4, 48000), 48000)
    for number in range(count):
        os.link(folder / "talk.ogg", folder / f"{number}.ogg")
    rows = [{"audio": f"{n}.ogg", "offset": n / 1000, "duration": 0.5 + n % 9 / 9, "text": "a b"} for n in range(count)]
    return write_pipeline(folder, rows, STAGES)


def start(pipeline, *options):
    """The driver leads a process group, by which its workers can be found after it has gone."""
    command = [*PREP, "run", pipeline, "--workers", "2", "--json", *options]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True)


def group_of(driver):
    members = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, ProcessLookupError):
            if os.getpgid(process.pid) == driver.pid and process.status() != psutil.STATUS_ZOMBIE:
                members.append(process)
    return members


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.003)


def kill_at_random(folder, kills, seed):
    """Half the kills hit the driver and half a worker. Returns how many of each kind landed, and when."""
    rng, pipeline, store = random.Random(seed), write_slow_corpus(folder), folder / "build"
    started = time.perf_counter()
    clean = prep.run(pipeline, output=folder / "clean", workers=2).version
    seconds = time.perf_counter() - started
    landed = Counter()
    while landed.total() < kills:
        shutil.rmtree(store, ignore_errors=True)
        target = "worker" if landed.total() % 2 else "driver"
        with start(pipeline) as driver:
            # Publishing is over in milliseconds, so some kills wait for it.
            publishing = target == "driver" and rng.random() < 0.4
            wait_for((store / ("versions" if publishing else "tmp")).exists)
            time.sleep(rng.uniform(0, 0.04 if publishing else seconds))
            victims = [process for process in group_of(driver) if (process.pid == driver.pid) == (target == "driver")]
            with suppress(psutil.NoSuchProcess):
                if victims:
                    rng.choice(victims).send_signal(signal.SIGKILL)
                    landed[f"{target} while publishing" if publishing else target] += 1
            output, errors = driver.communicate()
        wait_for(lambda driver=driver: not group_of(driver), seconds=3)
        if target == "worker":
            assert driver.returncode == 0, errors
            assert json.loads(output)["version"] == clean
        for version in store.glob("versions/*/" + "[0-9a-f]" * 16):
            assert verify(version).damaged_files == []
        rerun = prep.run(pipeline, workers=2)
        assert (rerun.version, verify(rerun.path).damaged_files) == (clean, [])
    return landed
