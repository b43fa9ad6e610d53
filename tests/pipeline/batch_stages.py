"""An extractor that takes batches, for tests here and on Ray."""

import json
import os
import signal
import sys
import threading
import time
from pathlib import Path
from typing import ClassVar

import pyarrow as pa

import prep


class Batched(prep.RowExtractor):
    """Gives each row its peak, misbehaves where a row's id says so, and logs its calls."""

    version: ClassVar = 1
    measurements: ClassVar = {"peak": pa.float32()}
    log: str
    model: str = "a name"
    gpu: bool = False
    rows: int = 4
    elements: int = 1 << 23
    meet: int = 1
    """How many workers each waits for."""

    @property
    def resources(self):
        return prep.Resources(self.gpu, self.rows, self.elements)

    def inputs(self):
        return ("id", "audio")

    def note(self, **facts):
        facts |= {"pid": os.getpid(), "gpu": os.environ.get("CUDA_VISIBLE_DEVICES")}
        with open(self.log + ".jsonl", "a") as file:
            print(json.dumps(facts), file=file)

    def setup(self):
        if self.model == "broken":
            raise OSError("no such model")
        self.note(setup=True, spawned="--multiprocessing-fork" in sys.orig_argv)
        # A lock stands for a model: it cannot be sent from the driver.
        self.model, self.lock = abs, threading.Lock()
        deadline = time.monotonic() + 60
        while Path(self.log + ".jsonl").read_text().count("setup") < self.meet and time.monotonic() < deadline:
            time.sleep(0.02)

    def extract_batch(self, batch):
        ids = [row["id"] for row in batch]
        self.note(
            ids=ids, lengths=[len(row["audio"]) for row in batch], threads=[t.name for t in threading.enumerate()]
        )
        with self.lock:
            peaks = [float(self.model(row["audio"]).max()) for row in batch]
        for row in batch:
            row["audio"] *= 0
        if "crash" in ids:
            os.kill(os.getpid(), signal.SIGKILL)
        if "hang" in ids:
            time.sleep(60)
        if "raise" in ids:
            raise ValueError("a bad row")
        if "unreadable" in ids:
            raise prep.Unreadable("raised", "by the batch")
        results = [prep.Extracted(None, {"peak": peak}) for peak in peaks]
        if "short" in ids and len(ids) > 1:
            return results[1:]
        return [
            prep.Unreadable("given", "in its place") if id == "reject" else given
            for id, given in zip(ids, results, strict=True)
        ]


def calls(folder):
    """The log's calls of `setup`, and those of `extract_batch`."""
    lines = [json.loads(line) for line in (folder / "log.jsonl").read_text().splitlines()]
    return [line for line in lines if "setup" in line], [line for line in lines if "ids" in line]
