"""Copied beside a pipeline file, as a user's module would be."""

import ctypes
import os
import resource
import time
from pathlib import Path
from typing import ClassVar

import pyarrow as pa

import prep


class Probe(prep.RowExtractor):
    """Measures each row, misbehaves where a row's id says so, and leaves a mark of the process that ran it."""

    version: ClassVar = 1
    measurements: ClassVar = {"energy": pa.float64()}
    marks: Path

    def inputs(self):
        return ("id", "audio")

    def extract(self, values):
        name = values["id"]
        (self.marks / f"{name}-{os.getpid()}").touch()
        print("chatter from a stage")
        if name == "crash":
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            ctypes.string_at(0)
        if name == "hang":
            ctypes.PyDLL(None).pause()
        if name == "complain":
            raise prep.PrepError("The probe needs a model.")
        while (self.marks.parent / "hold").exists():
            time.sleep(0.02)
        return prep.Extracted(None, {"energy": float((values["audio"].astype(float) ** 2).sum())})
