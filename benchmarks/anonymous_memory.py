"""The peak of a command's own anonymous memory (RssAnon), which leaves out mapped files. It needs Linux."""

import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

_EVERY_SECONDS = 0.01


class Usage(NamedTuple):
    seconds: float
    megabytes: float
    disk_gigabytes: float
    """The most by which the disk's free space fell."""
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.megabytes:.0f} MB of memory, {self.disk_gigabytes:.1f} GB of disk"


def watched(folder: Path, *command: object) -> Usage:
    """`folder` is on the disk that the command writes to."""
    started, peak, free = time.perf_counter(), 0, shutil.disk_usage(folder).free
    least_free = free
    with tempfile.TemporaryFile("w+") as output, subprocess.Popen(list(map(str, command)), stdout=output) as process:
        while process.poll() is None:
            if found := re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                peak = max(peak, int(found[1]) * 1024)
            least_free = min(least_free, shutil.disk_usage(folder).free)
            time.sleep(_EVERY_SECONDS)
        if process.returncode:
            sys.exit(f"{command} ended with status {process.returncode}.")
        output.seek(0)
        return Usage(time.perf_counter() - started, peak / 1e6, (free - least_free) / 1e9, output.read())
