"""How `prep gc` grows with the store, when one row of every pack is deleted and so every pack is rewritten.

python benchmarks/gc_scaling.py [PACKS ...]      by default 250 1000 2500. TMPDIR chooses the disk.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile
from jobs.timing import PREP

import prep
from prep.store.cache import Cache
from prep.store.gc.disk import follow_payloads
from prep.store.locking import working_in
from prep.store.repack import Places, copy_payloads, payloads_in
from prep.store.versions import Version

ROWS_PER_PACK, ROW_SECONDS, RATE = 8, 0.25, 16000


def build(folder: Path, numbers: list[int]) -> Version:
    rows = ({"id": str(n), "audio": "all.wav", "offset": n * ROW_SECONDS, "duration": ROW_SECONDS} for n in numbers)
    (folder / "train.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    (folder / "gc.yaml").write_text("{splits: {train: train.jsonl}, stages: [load_audio]}")
    return Version.open(prep.run(folder / "gc.yaml").path)


def spread(version: Version, store: Path) -> None:
    """Put the rows into small packs, as many runs over a growing corpus do."""
    payloads = payloads_in([version.rows("train")])
    with working_in(store, alone=True) as scratch:
        cache, moves = Cache(store, scratch), []
        for start in range(0, len(payloads), ROWS_PER_PACK):
            pack, moved = copy_payloads(payloads.slice(start, ROWS_PER_PACK), version.reader, scratch)
            cache.add_pack(pack)
            moves.append(moved)
        places = Places(moves)
        follow_payloads(version, places, cache)
        for _, index in cache.indexes():
            index.rewrite(places.follow)


def timed_gc(*arguments: object) -> str:
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    done = json.loads(subprocess.check_output([PREP, "gc", *map(str, arguments), "--json"]))
    wall, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return f"{done['compacted_packs']:,} rewritten in {wall:.2f} s ({cpu:.2f} s of CPU)"


def main() -> None:
    for packs in map(int, sys.argv[1:] or (250, 1000, 2500)):
        with tempfile.TemporaryDirectory() as made:
            folder, rows = Path(made), packs * ROWS_PER_PACK
            noise = np.random.default_rng(0).integers(-8000, 8000, int(rows * ROW_SECONDS * RATE), np.int16)
            soundfile.write(folder / "all.wav", noise, RATE)
            spread(build(folder, list(range(rows))), folder / "build")
            timed_gc(folder / "build")
            build(folder, [number for number in range(rows) if number % ROWS_PER_PACK])
            erasing = timed_gc(folder / "build", "--keep-last", 1)
            print(f"{packs:,} packs: {erasing}; then {timed_gc(folder / 'build')}", flush=True)


if __name__ == "__main__":
    main()
