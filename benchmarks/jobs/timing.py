"""A benchmark: one job done by `prep` and by a peer or a floor, in turn."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jobs.inputs import Inputs

# Users' libraries are compiled when they are installed. Compiling them at each start would double a short command.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

PREP = str(Path(sys.executable).with_name("prep"))

Side = Callable[[Path], Any]
"""Does the job once. It is given a path that does not exist yet, for its output."""


@dataclass(frozen=True)
class Sides:
    amount: str
    """The size of the input, such as "3,600 rows"."""
    ours: Side
    peers: dict[str, Side] | None = None
    """Other tools that do the job. The fastest counts."""
    floors: dict[str, Side] | None = None
    """Work that no tool could skip."""
    agree: Callable[[Any, Any], bool] | None = None
    """Whether our result and a peer's show that both did the job. It is not timed."""


JOBS: dict[str, Callable[[Inputs], Sides]] = {}


def benchmark(name: str) -> Callable[[Callable[[Inputs], Sides]], Callable[[Inputs], Sides]]:
    """`name` is a kind and then what is timed: "command verify", "source kaldi", "stage mfcc", "export nemo"."""
    return lambda prepare: JOBS.setdefault(name, prepare)


def process(*command: object) -> str:
    """The output of a command that must succeed."""
    ran = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if ran.returncode:
        raise RuntimeError(f"{command} failed:\n{ran.stderr}")
    return ran.stdout


def python(code: str, *arguments: object) -> str:
    """For a peer of a command, which must also pay for its start."""
    return process(sys.executable, "-c", code, *arguments)


def median_seconds(sides: Sides, scratch: Path, repeats: int, patience: float) -> dict[str, float]:
    """By side, with ours under "prep". A side is not repeated once it has taken `patience` seconds in all."""
    named = {"prep": sides.ours, **(sides.peers or {}), **(sides.floors or {})}
    seconds: dict[str, list[float]] = {name: [] for name in named}
    for repeat in range(repeats):
        results = {}
        for number, (name, side) in enumerate(named.items()):
            if sum(seconds[name]) > patience:
                continue
            # Otherwise this side would pay for writing out what the last one left in the page cache.
            os.sync()
            (scratch / "outputs").mkdir(exist_ok=True)
            started = time.perf_counter()
            results[name] = side(scratch / "outputs" / str(number))
            seconds[name].append(time.perf_counter() - started)
            if repeat == 0 and sides.agree and name in (sides.peers or {}):
                if not sides.agree(results["prep"], results[name]):
                    raise RuntimeError(f"prep and {name} disagree.")
            elif repeat or not sides.agree:
                shutil.rmtree(scratch / "outputs")
        shutil.rmtree(scratch / "outputs", ignore_errors=True)
    return {name: statistics.median(times) for name, times in seconds.items()}
